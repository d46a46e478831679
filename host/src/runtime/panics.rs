//! Panics, turned into errors.

use std::cell::Cell;
use std::panic;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::{Error, ErrorKind, Result};

thread_local! {
    /// Whether a panic on this thread is a library's way of refusing a file.
    static DECODING: Cell<bool> = const { Cell::new(false) };
}

fn panic_text(payload: &(dyn std::any::Any + Send)) -> &str {
    let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
    text.unwrap_or("no message")
}

/// Turns a panic into an error, so that a worker's death cannot leave the consumer waiting.
pub(crate) fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    panic::catch_unwind(panic::AssertUnwindSafe(work)).unwrap_or_else(|payload| {
        Err(Error::new(ErrorKind::Engine, format!("internal failure: {}", panic_text(&*payload))))
    })
}

/// Runs a library that is known to panic on some damaged files. Such a panic is not printed.
pub(crate) fn decoding<T>(file: impl Into<PathBuf>, work: impl FnOnce() -> Result<T>) -> Result<T> {
    // Not a `Once`, on which a process that was forked meanwhile would wait for ever.
    static HOOKED: AtomicBool = AtomicBool::new(false);
    if !HOOKED.load(Ordering::Relaxed) && !HOOKED.swap(true, Ordering::Relaxed) {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !DECODING.get() {
                usual(info)
            }
        }));
    }
    let outer = DECODING.replace(true);
    let result = panic::catch_unwind(panic::AssertUnwindSafe(work));
    DECODING.set(outer);
    result.unwrap_or_else(|payload| {
        Err(Error::damaged(file, format!("it cannot be decoded ({})", panic_text(&*payload))))
    })
}
