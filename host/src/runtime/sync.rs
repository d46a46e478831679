//! Shared state that survives panics and forks.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{mem, process, thread};

use once_cell::race::OnceBox;

/// Locks even after a panic elsewhere, which has been reported as an error already.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Waits for a signal, but no longer than Ctrl-C should go unnoticed.
pub(crate) fn wait_briefly<'a, T>(signal: &Condvar, guard: MutexGuard<'a, T>) -> MutexGuard<'a, T> {
    signal.wait_timeout(guard, Duration::from_millis(50)).unwrap_or_else(PoisonError::into_inner).0
}

/// Locks once `is_ready`, or after about the time that it takes to put a thread to sleep and wake it again.
///
/// For a wait that is often shorter than that, as for the last slice of a small batch.
pub(crate) fn lock_when_ready<T>(mutex: &Mutex<T>, is_ready: impl Fn(&T) -> bool) -> MutexGuard<'_, T> {
    const PATIENCE: Duration = Duration::from_micros(100);
    let mut start = None;
    loop {
        let guard = lock(mutex);
        if is_ready(&guard) || start.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
            return guard;
        }
        drop(guard);
        thread::yield_now();
    }
}

/// A value that starts afresh in a forked child.
///
/// The parent's threads do not exist there, so the locks that they held would never be released
/// and what they were changing may be half changed. The child neither uses nor frees it.
pub struct PerProcess<T> {
    process: u32,
    value: Option<T>,
    forked: OnceBox<Self>,
}

impl<T: Default> Default for PerProcess<T> {
    fn default() -> Self {
        Self { process: process::id(), value: Some(T::default()), forked: OnceBox::new() }
    }
}

impl<T: Default> PerProcess<T> {
    pub fn get(&self) -> &T {
        match (self.forked.get(), &self.value) {
            (None, Some(value)) if self.process == process::id() => value,
            _ => self.forked.get_or_init(Box::default).get(),
        }
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        if self.process != process::id() {
            mem::forget(self.value.take());
        }
    }
}
