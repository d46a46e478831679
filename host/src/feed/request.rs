//! Asking for a batch.

use std::borrow::Cow;

use epifeed_core::Pick;

use crate::Result;
use crate::engine::Core;

/// The samples of one batch, and the keys of their draws.
#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub seed: u64,
    pub epoch: u64,
    pub samples: Samples,
}

#[derive(Clone, Debug)]
pub(crate) enum Samples {
    /// Consecutive positions of the epoch's order.
    Positions {
        shuffle: bool,
        start: u64,
        count: u32,
    },
    Picks(Vec<Pick>),
}

impl Request {
    pub(super) fn picks(&self, core: &dyn Core) -> Result<Cow<'_, [Pick]>> {
        Ok(match self.samples {
            Samples::Positions { shuffle, start, count } => {
                core.order(self.seed, self.epoch, shuffle, start, count)?.into()
            }
            Samples::Picks(ref picks) => picks.into(),
        })
    }

    pub(super) fn size(&self) -> usize {
        match &self.samples {
            Samples::Positions { count, .. } => *count as usize,
            Samples::Picks(picks) => picks.len(),
        }
    }
}
