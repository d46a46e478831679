//! What a plan's token holds: where each sample lies, and the key of its draws.

use crate::draw::Draws;

/// The place in the data of a sample, or of one of its clips.
#[derive(Clone, Copy, Debug)]
pub(super) struct Anchor {
    /// A position in the catalog.
    pub episode: u32,
    pub episode_number: i64,
    pub episode_steps: u64,
    pub step: u64,
    /// Steps before this are padding.
    pub first: u64,
    /// So are steps from here on.
    pub end: u64,
    pub occurrence: u64,
    /// It is a robot's present step, in no dataset.
    pub is_live: bool,
}

/// A token, opened. It is the seed and the epoch, then four words an anchor.
pub(super) struct PlannedBatch {
    pub seed: u64,
    pub epoch: u64,
    pub anchors: Vec<Anchor>,
}

impl PlannedBatch {
    /// Keyed by the stored episode and step, so that a subset or filter moves no draw.
    pub fn draws(&self, label: &str, anchor: &Anchor) -> Draws {
        Draws::new(label, &[self.seed, self.epoch, anchor.episode_number as u64, anchor.step, anchor.occurrence])
    }

    pub fn token(&self) -> Vec<u8> {
        let mut words = Vec::with_capacity(2 + 4 * self.anchors.len());
        words.extend([self.seed, self.epoch].map(u64::to_le_bytes));
        for anchor in &self.anchors {
            words.extend([anchor.episode.into(), anchor.step, anchor.end, anchor.occurrence].map(u64::to_le_bytes));
        }
        words.into_flattened()
    }
}
