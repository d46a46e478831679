//! An epoch's one global order, and each rank's share of it.

use crate::blocks::Blocks;
use crate::draw::{Draws, mix};

/// One place in an epoch's order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pick {
    /// The sample's index in stored order.
    pub sample: u64,
    /// Differs each time that the sample comes up in the epoch, so that it draws afresh.
    pub occurrence: u64,
}

/// A keyed permutation of `0..len`, computed per position so that resuming needs no table.
///
/// It is a Feistel network on a grid of `rows` by `2^column_bits` cells that barely covers `len`.
/// A result outside `0..len` is fed back in until one lands inside.
pub struct Shuffle {
    len: u64,
    rows: u64,
    column_bits: u32,
    keys: [[u64; 2]; 4],
}

impl Shuffle {
    pub fn new(len: u64, seed: u64, epoch: u64) -> Self {
        Self::keyed(len, &mut Draws::new("shuffle", &[seed, epoch]))
    }

    pub(crate) fn keyed(len: u64, draws: &mut Draws) -> Self {
        // Feistel networks on very small grids are visibly uneven, hence at least 16 by 16.
        let column_bits = (len.max(1).ilog2() / 2).max(4);
        let rows = len.div_ceil(1 << column_bits).max(16);
        Self { len, rows, column_bits, keys: std::array::from_fn(|_| [draws.word(), draws.word()]) }
    }

    /// Another permutation of the same length, for far less than a new one costs.
    pub(crate) fn varied(&self, variation: u64) -> Self {
        Self { keys: self.keys.map(|keys| keys.map(|key| mix(key ^ variation))), ..*self }
    }

    /// `position` is below `len`, or is a cell that a pass has led to.
    pub fn at(&self, mut position: u64) -> u64 {
        loop {
            [position] = self.pass([position]);
            if position < self.len {
                return position;
            }
        }
    }

    /// One pass through the network. Each round waits for the last, so several cells take little longer than one.
    #[inline(always)]
    fn pass<const CELLS: usize>(&self, cells: [u64; CELLS]) -> [u64; CELLS] {
        let mask = (1 << self.column_bits) - 1;
        let mut places = cells.map(|cell| (cell >> self.column_bits, cell & mask));
        for [row_key, column_key] in self.keys {
            for (row, column) in &mut places {
                *row += ((mix(*column ^ row_key) >> 32) * self.rows) >> 32;
                *row = (*row).min(row.wrapping_sub(self.rows));
            }
            for (row, column) in &mut places {
                *column = (*column ^ mix(*row ^ column_key)) & mask;
            }
        }
        places.map(|(row, column)| (row << self.column_bits) | column)
    }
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
            let (size, left) = (u64::from(self.batch_size), samples - position);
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
    use std::collections::BTreeMap;

    use super::*;

    fn order(len: u64, seed: u64, epoch: u64) -> Vec<u64> {
        let shuffle = Shuffle::new(len, seed, epoch);
        (0..len).map(|position| shuffle.at(position)).collect()
    }

    #[test]
    fn every_length_is_permuted() {
        let mut draws = Draws::new("test", &[]);
        for len in (1..300).chain([1023, 1024, 1025, 65_537]) {
            let mut indices = order(len, draws.word(), draws.word());
            indices.sort_unstable();
            assert!(indices.into_iter().eq(0..len), "{len}");
        }
    }

    #[test]
    fn the_order_is_pinned() {
        assert_eq!(order(10, 0, 0), [9, 3, 2, 1, 8, 7, 0, 6, 5, 4]);
        assert_eq!(Shuffle::new(1 << 40, 7, 3).at(123_456_789), 447_049_592_639);
    }

    #[test]
    fn all_orders_of_four_are_equally_likely() {
        let mut counts = BTreeMap::new();
        for seed in 0..12_000 {
            *counts.entry(order(4, seed, 0)).or_insert(0.0) += 1.0;
        }
        let chi_square: f64 = counts.values().map(|count| (count - 500.0) * (count - 500.0) / 500.0).sum();
        assert!(counts.len() == 24 && chi_square < 60.0, "{chi_square}");
    }

    #[test]
    fn seeds_epochs_and_neighbours_are_unrelated() {
        let (a, b) = (order(20_000, 1, 0), order(20_000, 0, 1));
        assert!(a.iter().zip(&b).filter(|(a, b)| a == b).count() < 10);
        assert!(a.windows(2).filter(|pair| pair[0].abs_diff(pair[1]) <= 10).count() < 50);
    }

    #[test]
    fn ranks_tile_the_rest_of_the_epoch_with_equal_batch_counts() {
        let mut draws = Draws::new("test", &[]);
        for _ in 0..2000 {
            let samples = 1 + draws.below(60);
            let resumed = draws.below(samples + 1);
            let (batch_size, world_size) = (1 + draws.below(9) as u32, 1 + draws.below(4) as u32);
            let lead = Shard { batch_size, rank: 0, world_size, drop_last: draws.below(2) == 1, each_once: false };

            let (mut position, mut steps, mut taken) = (resumed, 0, Vec::new());
            while let Some(step) = lead.span(samples, position) {
                for rank in 0..world_size {
                    let span = Shard { rank, ..lead }.span(samples, position).expect("every rank has a batch");
                    assert_eq!(span.next, step.next);
                    taken.extend(span.start..span.start + u64::from(span.count));
                }
                (position, steps) = (step.next, steps + 1);
            }

            let end = resumed + taken.len() as u64;
            assert_eq!(steps, lead.batches(samples, resumed));
            assert!(taken.into_iter().eq(resumed..end));
            assert!(end.abs_diff(samples) < lead.stride());
            assert!(if lead.drop_last { end <= samples } else { end == samples || (world_size > 1 && end > samples) });
        }
    }
}
