//! An epoch's one global order, and each rank's share of it.

use crate::blocks::Blocks;
use crate::shuffle::Shuffle;

/// One place in an epoch's order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pick {
    /// The sample's index in stored order.
    pub sample: u64,
    /// Differs each time that the sample comes up in the epoch, so that it draws afresh.
    pub occurrence: u64,
}

/// The order of one pass over a dataset's samples.
pub(crate) enum Permutation {
    Stored,
    Uniform(Shuffle),
    Blocks(Box<Blocks>),
}

impl Permutation {
    #[inline]
    pub fn at(&self, position: u64) -> u64 {
        match self {
            Self::Stored => position,
            Self::Uniform(shuffle) => shuffle.at(position),
            Self::Blocks(blocks) => blocks.at(position),
        }
    }

    /// Replaces the position in each pick's `sample` by the sample there.
    pub fn apply(&self, mut picks: &mut [Pick]) {
        if let Self::Uniform(shuffle) = self {
            let groups;
            (groups, picks) = picks.as_chunks_mut::<4>();
            for group in groups {
                let cells = shuffle.pass(group.map(|pick| pick.sample));
                for (pick, cell) in group.iter_mut().zip(cells) {
                    pick.sample = if cell < shuffle.len { cell } else { shuffle.at(cell) };
                }
            }
        }
        picks.iter_mut().for_each(|pick| pick.sample = self.at(pick.sample));
    }
}

/// How an epoch's positions are dealt to ranks.
///
/// With W ranks and batches of B, step k of rank r takes the B positions from `P + (k W + r) B`, where P is 0 or the
/// position that was resumed from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    pub batch_size: u32,
    pub rank: u32,
    pub world_size: u32,
    pub drop_last: bool,
    /// Several ranks do not fill the last step, so some may have no part in it.
    pub each_once: bool,
}

/// One rank's batch within a global step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// The first position. With several ranks, the last step may run past the end and wrap.
    pub start: u64,
    pub count: u32,
    /// Where the next global step begins.
    pub next: u64,
}

impl Shard {
    fn stride(&self) -> u64 {
        u64::from(self.batch_size) * u64::from(self.world_size)
    }

    /// The batches that this rank gets from `position` to the end of an epoch of `samples`.
    pub fn batches(&self, samples: u64, position: u64) -> u64 {
        let left = samples.saturating_sub(position);
        if self.each_once {
            return left.saturating_sub(u64::from(self.rank) * u64::from(self.batch_size)).div_ceil(self.stride());
        }
        if self.drop_last { left / self.stride() } else { left.div_ceil(self.stride()) }
    }

    /// This rank's part of the global step that begins at `position`, unless the epoch is over.
    pub fn span(&self, samples: u64, position: u64) -> Option<Span> {
        (self.batches(samples, position) > 0).then(|| {
            let size = u64::from(self.batch_size);
            let left = samples - position;
            let start = position + u64::from(self.rank) * size;
            let fills = self.world_size > 1 && !self.each_once;
            Span {
                start,
                count: if fills { self.batch_size } else { size.min(samples - start) as u32 },
                next: position + self.stride().min(left),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::draw::Draws;

    #[test]
    fn ranks_tile_the_rest_of_the_epoch_with_equal_batch_counts() {
        let mut draws = Draws::new("test", &[]);
        for _ in 0..2000 {
            let samples = 1 + draws.below(60);
            let resumed = draws.below(samples + 1);
            let batch_size = 1 + draws.below(9) as u32;
            let world_size = 1 + draws.below(4) as u32;
            let lead = Shard { batch_size, rank: 0, world_size, drop_last: draws.below(2) == 1, each_once: false };

            let mut position = resumed;
            let mut steps = 0;
            let mut taken = Vec::new();
            while let Some(step) = lead.span(samples, position) {
                for rank in 0..world_size {
                    let span = Shard { rank, ..lead }.span(samples, position).expect("every rank has a batch");
                    assert_eq!(span.next, step.next);
                    taken.extend(span.start..span.start + u64::from(span.count));
                }
                position = step.next;
                steps += 1;
            }

            let end = resumed + taken.len() as u64;
            assert_eq!(steps, lead.batches(samples, resumed));
            assert!(taken.into_iter().eq(resumed..end));
            assert!(end.abs_diff(samples) < lead.stride());
            assert!(if lead.drop_last { end <= samples } else { end == samples || (world_size > 1 && end > samples) });
        }
    }
}
