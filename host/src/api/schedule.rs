//! A loader's settings that decide its order.

use epifeed_core::{Shard, Span};

use crate::feed::{Request, Samples};

/// Which samples go into which batches. Start from `Schedule::default()` and set what you need.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Schedule {
    pub batch_size: u32,
    pub seed: u64,
    pub shuffle: bool,
    /// Drop an epoch's last step if it is not full. Otherwise a lone rank's last batch is short,
    /// and several ranks fill theirs from the start of the order.
    pub drop_last: bool,
    pub rank: u32,
    pub world_size: u32,
    /// For evaluation: several ranks do not fill the last step, and so may differ by one batch.
    pub each_once: bool,
    /// How many samples with damaged or missing data this loader may replace before it stops.
    pub max_substitutions: u64,
}

impl Default for Schedule {
    fn default() -> Self {
        Self {
            batch_size: 32,
            seed: 0,
            shuffle: true,
            drop_last: false,
            rank: 0,
            world_size: 1,
            each_once: false,
            max_substitutions: 0,
        }
    }
}

impl Schedule {
    pub(super) fn shard(&self) -> Shard {
        let Self { batch_size, rank, world_size, drop_last, each_once, .. } = *self;
        Shard { batch_size, rank, world_size, drop_last, each_once }
    }

    pub(super) fn request(&self, epoch: u64, span: Span) -> Request {
        let samples = Samples::Positions { shuffle: self.shuffle, start: span.start, count: span.count };
        Request { seed: self.seed, epoch, samples }
    }
}
