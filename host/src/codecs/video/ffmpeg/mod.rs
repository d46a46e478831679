//! Safe wrappers for the parts of FFmpeg that we use.
//!
//! They go to ffmpeg-next's raw bindings where its own wrappers always probe by decoding, panic on
//! paths that are not UTF-8, or hide a field that we need.

#![allow(unsafe_code)]

mod codec;
mod decode;
mod demux;
mod io;
mod log;
mod picture;

pub(super) use self::codec::Codec;
pub(super) use self::decode::{Decoder, Sendable};
pub(super) use self::demux::{Demuxed, Demuxer};
pub(super) use self::picture::Picture;

/// Another version may give other pixels, and number its constants otherwise.
pub(crate) fn ffmpeg_version() -> String {
    format!("{:x} {:x}", ffmpeg_next::codec::version(), ffmpeg_next::format::version())
}

/// FFmpeg's words for a negative return value.
fn describe(code: i32) -> String {
    let mut text = [0u8; 128];
    // SAFETY: the buffer has the length given, and FFmpeg ends what it writes with a zero.
    unsafe { ffmpeg_next::ffi::av_strerror(code, text.as_mut_ptr().cast(), text.len()) };
    std::ffi::CStr::from_bytes_until_nul(&text).map_or(String::new(), |text| text.to_string_lossy().to_lowercase())
}

/// # Safety
/// `data` is null, or points at `len` bytes that outlive `'a`.
unsafe fn bytes<'a>(data: *const u8, len: usize) -> &'a [u8] {
    // SAFETY: the caller's promise.
    if data.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(data, len) } }
}
