//! A value that several threads may ask for, and one of them loads.

use std::sync::{Condvar, Mutex, OnceLock};

use super::context::Context;
use super::sync::{lock, wait_briefly};
use crate::Result;

/// Unlike those of a once cell, its waiters still notice when their work is cancelled or interrupted.
pub(crate) struct LoadCell<T> {
    value: OnceLock<T>,
    is_loading: Mutex<bool>,
    load_ended: Condvar,
}

/// The sole right to load, which a panic gives up too.
struct Turn<'a, T>(&'a LoadCell<T>);

impl<T> Default for LoadCell<T> {
    fn default() -> Self {
        Self { value: OnceLock::new(), is_loading: Mutex::new(false), load_ended: Condvar::new() }
    }
}

impl<T> LoadCell<T> {
    /// A failure is not remembered, so the next in line tries again.
    pub fn get_or_load(&self, context: &Context, load: impl FnOnce() -> Result<T>) -> Result<&T> {
        if let Some(value) = self.value.get() {
            return Ok(value);
        }
        let _turn = self.wait_for_turn(context)?;
        match self.value.get() {
            Some(value) => Ok(value),
            None => load().map(|value| self.value.get_or_init(|| value)),
        }
    }

    fn wait_for_turn(&self, context: &Context) -> Result<Turn<'_, T>> {
        loop {
            let mut is_loading = lock(&self.is_loading);
            if !*is_loading {
                *is_loading = true;
                return Ok(Turn(self));
            }
            drop(wait_briefly(&self.load_ended, is_loading));
            context.check()?;
        }
    }
}

impl<T> Drop for Turn<'_, T> {
    fn drop(&mut self) {
        *lock(&self.0.is_loading) = false;
        self.0.load_ended.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use super::*;
    use crate::{Error, ErrorKind};

    #[test]
    fn many_threads_share_the_first_load_that_succeeds() {
        let cell = LoadCell::default();
        let loads = AtomicUsize::new(0);
        let load = || Some(loads.fetch_add(1, SeqCst)).filter(|&number| number > 0).ok_or(Error::usage("failed"));
        let ask = |_: &(), context: &Context| Ok(cell.get_or_load(context, load).ok().copied());
        let mut values = Context::for_test(64).map("", &[(); 64], ask).unwrap();
        values.sort_unstable();
        assert_eq!(values, [vec![None], vec![Some(1); 63]].concat());
    }

    #[test]
    fn a_waiter_can_be_cancelled_while_the_load_stalls() {
        let cell = LoadCell::default();
        let waiter = Context::for_test(1);
        waiter.cancel();
        let stall = || Ok(cell.get_or_load(&waiter, || unreachable!()).unwrap_err().kind());
        assert_eq!(cell.get_or_load(&Context::for_test(1), stall), Ok(&ErrorKind::Interrupted));
    }
}
