//! Lending the pool's threads a closure that borrows from the caller.

// The pool's threads outlive any borrow, and only a wait shows that they have stopped using it.
#![allow(unsafe_code)]

use super::queue::TaskQueue;
use crate::Result;

/// Runs `own` while up to `helpers` threads each run `help`, and returns once all have ended.
///
/// A helper that has not begun when `own` ends never does, so `own` must finish whatever they have left.
pub(crate) fn with_helpers<T>(helpers: usize, help: &(dyn Fn() + Sync), own: impl FnOnce() -> Result<T>) -> Result<T> {
    // SAFETY: only the tasks of `queue` get this reference. The queue is dropped before this function returns or
    // unwinds, which discards the tasks that have not begun and waits for the others.
    let help = unsafe { std::mem::transmute::<&(dyn Fn() + Sync), &'static (dyn Fn() + Sync)>(help) };
    let queue = TaskQueue::new(helpers);
    for _ in 0..helpers {
        queue.spawner().spawn((0, 0), help);
        queue.require_started()?;
    }
    own()
}
