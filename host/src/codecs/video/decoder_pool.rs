//! Decoders that are kept between reads, each with one open file. A thread that is decoding holds one more.

use std::sync::{Arc, Mutex};

use super::cursor::Cursor;
use super::index::Index;
use crate::Result;
use crate::runtime::Context;
use crate::runtime::machine::max_open_files;
use crate::runtime::sync::{PerProcess, lock};

/// Clones share their decoders, so that the datasets of a mixture have one limit.
#[derive(Clone)]
pub(crate) struct DecoderPool {
    idle: Arc<PerProcess<Mutex<Vec<Cursor>>>>,
    /// It keeps this many, and `per_thread` more for each thread.
    fixed: usize,
    per_thread: usize,
    /// A share of the limit on open files.
    most: usize,
}

impl DecoderPool {
    /// For samples, which may go on from where a camera's last one stopped.
    pub fn for_sampling(datasets: usize) -> Self {
        Self::new(10 * datasets.min(3), 2)
    }

    /// For work that reads each keyframe interval once, and so resumes no decoder.
    pub(super) fn for_one_pass() -> Self {
        Self::new(0, 1)
    }

    fn new(fixed: usize, per_thread: usize) -> Self {
        Self { idle: Arc::default(), fixed, per_thread, most: max_open_files() / 4 }
    }

    fn limit(&self, context: &Context) -> usize {
        (self.fixed + self.per_thread * context.threads()).min(self.most)
    }

    /// The decoder that has least to do before it can give `frames`.
    pub(super) fn take(&self, index: &Arc<Index>, frames: &[u32], context: &Context) -> Result<Cursor> {
        let reused = {
            let mut idle = lock(self.idle.get());
            let under_way = idle.iter().rposition(|cursor| cursor.can_go_on_to(index, frames));
            // One that stopped inside a keyframe interval may yet be resumed, so it is taken last.
            let full = idle.len() >= self.limit(context);
            let spent = || idle.iter().rposition(|cursor| cursor.can_decode(index) && !cursor.is_worth_resuming());
            let oldest = || idle.iter().position(|cursor| full && cursor.can_decode(index));
            under_way.or_else(spent).or_else(oldest).map(|position| idle.remove(position))
        };
        reused.map_or_else(|| Cursor::new(index), |cursor| cursor.moved_to(index))
    }

    pub(super) fn put_back(&self, cursor: Cursor, context: &Context) {
        let mut idle = lock(self.idle.get());
        idle.push(cursor);
        let surplus = (idle.len() > self.limit(context)).then(|| idle.remove(0));
        drop(idle);
        drop(surplus);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_follows_the_threads_up_to_a_share_of_the_open_files() {
        let pool = DecoderPool { most: 256, ..DecoderPool::for_sampling(1) };
        assert_eq!([1, 2, 64, 200].map(|threads| pool.limit(&Context::for_test(threads))), [12, 14, 138, 256]);
    }
}
