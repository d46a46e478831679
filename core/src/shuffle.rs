//! The uniform shuffle.

use crate::draw::{Draws, mix};

/// A keyed permutation of `0..len`, computed per position so that resuming needs no table.
///
/// It is a Feistel network on a grid of `rows` by `2^column_bits` cells that barely covers `len`.
/// A result outside `0..len` is fed back in until one lands inside.
pub struct Shuffle {
    pub(crate) len: u64,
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
    pub(crate) fn pass<const CELLS: usize>(&self, cells: [u64; CELLS]) -> [u64; CELLS] {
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
        let a = order(20_000, 1, 0);
        let b = order(20_000, 0, 1);
        assert!(a.iter().zip(&b).filter(|(a, b)| a == b).count() < 10);
        assert!(a.windows(2).filter(|pair| pair[0].abs_diff(pair[1]) <= 10).count() < 50);
    }
}
