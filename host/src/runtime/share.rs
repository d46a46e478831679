//! Dividing the pool's threads among the loaders of a process that are at work at the same time.
//!
//! Each loader gets a part in proportion to its own `threads`.

use std::sync::Mutex;

use once_cell::race::OnceBox;

use super::Options;
use super::sync::{PerProcess, lock};

/// What a queue's tasks spend their time on.
#[derive(Clone, Copy)]
pub(crate) enum Resource {
    Cores,
    Disk,
}

/// The queues that use one resource. Together they get this process's share of the cores, or as many threads as the
/// largest of them asks for if that is more. Each gets at least one, so a stalled server stops no other loader.
pub(super) struct Share {
    least_threads: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The limit of each queue that has a thread.
    limits: Vec<usize>,
    threads: usize,
}

impl Default for Share {
    fn default() -> Self {
        Self::of_threads(Options::default().context().map_or(1, |context| context.threads()))
    }
}

impl Share {
    pub fn of(resource: Resource) -> &'static Self {
        static SHARES: OnceBox<PerProcess<[Share; 2]>> = OnceBox::new();
        &SHARES.get_or_init(Box::default).get()[resource as usize]
    }

    fn of_threads(least_threads: usize) -> Self {
        Self { least_threads, state: Mutex::default() }
    }

    /// The threads of all queues, and those of a busy one with this limit.
    fn portions(&self, state: &State, limit: usize) -> (usize, usize) {
        let whole = state.limits.iter().copied().fold(self.least_threads, usize::max);
        (whole, (whole * limit).div_ceil(state.limits.iter().sum()))
    }

    /// Whether a queue that has `threads` may add one, which is then counted.
    pub fn try_add(&self, limit: usize, threads: usize) -> bool {
        let state = &mut *lock(&self.state);
        if threads == 0 {
            state.limits.push(limit);
        }
        let (whole, own) = self.portions(state, limit);
        let may_add = threads == 0 || (threads < own && state.threads < whole);
        state.threads += usize::from(may_add);
        may_add
    }

    /// Whether a queue that has `threads` should leave one to the others.
    pub fn is_exceeded(&self, limit: usize, threads: usize) -> bool {
        threads > self.portions(&lock(&self.state), limit).1
    }

    /// A queue has given up a thread, and has `threads` left.
    pub fn remove(&self, limit: usize, threads: usize) {
        let state = &mut *lock(&self.state);
        state.threads -= 1;
        if threads == 0
            && let Some(position) = state.limits.iter().position(|&own| own == limit)
        {
            state.limits.swap_remove(position);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Lets queues with endless work take and leave threads in turn, and returns what each ends with.
    fn settled(cores: usize, limits: &[usize]) -> Vec<usize> {
        let share = Share::of_threads(cores);
        let mut held = vec![0; limits.len()];
        for _ in 0..3 {
            for (&limit, threads) in limits.iter().zip(&mut held) {
                while *threads > 0 && share.is_exceeded(limit, *threads) {
                    *threads -= 1;
                    share.remove(limit, *threads);
                }
                while *threads < limit && share.try_add(limit, *threads) {
                    *threads += 1;
                }
            }
        }
        held
    }

    #[test]
    fn busy_queues_divide_one_pool() {
        assert_eq!(settled(64, &[64, 64, 64, 64]), [16, 16, 16, 16]);
        assert_eq!(settled(2, &[64]), [64]);
        assert_eq!(settled(64, &[2, 2, 2, 2]), [2, 2, 2, 2]);
        assert_eq!(settled(8, &[24, 8]), [18, 6]);
        assert_eq!(settled(2, &[2, 2, 2, 2]), [1, 1, 1, 1]);
    }
}
