//! Keeps FFmpeg quiet during our calls, and hears the errors that demuxers report only by logging.
//!
//! The Matroska demuxer, for one, logs a truncated file or a damaged cluster and carries on.

use std::cell::Cell;
use std::ffi::{c_char, c_int, c_void};

use ffmpeg_next::ffi;

thread_local! {
    /// The context that this thread is calling, and whether it has logged an error.
    static LISTENING: Cell<Option<(*const c_void, bool)>> = const { Cell::new(None) };
}

/// The type of a `va_list` argument differs between processors, hence the parameter.
unsafe extern "C" fn hear<Arguments>(context: *mut c_void, level: c_int, format: *const c_char, arguments: Arguments) {
    match LISTENING.get() {
        Some((ours, erred)) => LISTENING.set(Some((ours, erred || (ours == context && level <= ffi::AV_LOG_ERROR)))),
        // SAFETY: FFmpeg's own arguments go on unchanged, and `Arguments` is the type that it takes.
        None => unsafe { ffi::av_log_default_callback(context, level, format, std::mem::transmute_copy(&arguments)) },
    }
}

/// Runs `call` in silence, and says whether `context` logged an error meanwhile.
pub(super) fn listen<T>(context: *const c_void, call: impl FnOnce() -> T) -> (T, bool) {
    // SAFETY: this stores a function pointer, and `hear` passes on whatever is not ours.
    unsafe { ffi::av_log_set_callback(Some(hear)) };
    LISTENING.set(Some((context, false)));
    let result = call();
    (result, LISTENING.take().is_some_and(|(_, erred)| erred))
}

pub(super) fn quietly<T>(call: impl FnOnce() -> T) -> T {
    listen(std::ptr::null(), call).0
}
