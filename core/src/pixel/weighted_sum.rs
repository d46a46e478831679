//! The inner loop of resizing and of blurring: a row whose levels are weighted sums of those at fixed distances.

use super::taps::WEIGHT_BITS;
use crate::simd::{Simd, blocks, unrolled};

/// Rounds a sum to the nearest level.
pub(super) const HALF: i32 = 1 << (WEIGHT_BITS - 1);

/// Two distances and their weights, as one instruction multiplies and adds two.
#[derive(Clone, Copy)]
pub(super) struct TapPair {
    pub distances: [usize; 2],
    pub weights: [i16; 2],
}

pub(super) trait TapPairs {
    fn count(&self) -> usize;
    fn pair(&self, index: usize) -> TapPair;
}

impl TapPairs for &[TapPair] {
    #[inline(always)]
    fn count(&self) -> usize {
        self.len()
    }

    #[inline(always)]
    fn pair(&self, index: usize) -> TapPair {
        self[index]
    }
}

pub(super) struct WeightedSum<'a, T> {
    /// From where the distances of the row's first level count.
    pub source: &'a [u8],
    pub taps: T,
    pub first_term: i32,
}

impl<T: TapPairs> WeightedSum<'_, T> {
    /// `out` holds at least a vector.
    #[inline(always)]
    pub fn vector<S: Simd>(&self, simd: S, out: &mut [u8]) {
        match self.taps.count() {
            1 => self.with_fixed_taps::<S, 1>(simd, out),
            2 => self.with_fixed_taps::<S, 2>(simd, out),
            3 => self.with_fixed_taps::<S, 3>(simd, out),
            4 => self.with_fixed_taps::<S, 4>(simd, out),
            _ => {
                for x in blocks(out.len(), S::BYTES) {
                    let mut sums = [simd.splat_i32(self.first_term); 4];
                    for index in 0..self.taps.count() {
                        let TapPair { distances: [first, second], weights } = self.taps.pair(index);
                        let levels = [simd.load(&self.source[first + x..]), simd.load(&self.source[second + x..])];
                        simd.accumulate(&mut sums, simd.pair_up(levels[0], levels[1]), weights);
                    }
                    simd.store(simd.finish(sums, WEIGHT_BITS), &mut out[x..]);
                }
            }
        }
    }

    /// Most resizes have few taps. With no loop over them, their weights and sums stay in registers.
    #[inline(always)]
    fn with_fixed_taps<S: Simd, const PAIRS: usize>(&self, simd: S, out: &mut [u8]) {
        let mut rows: [[&[u8]; 2]; 4] = Default::default();
        let mut weights = [[0; 2]; 4];
        unrolled!(for pair in [0, 1, 2, 3] {
            if pair < PAIRS {
                let TapPair { distances: [first, second], weights: own } = self.taps.pair(pair);
                rows[pair] = [&self.source[first..][..out.len()], &self.source[second..][..out.len()]];
                weights[pair] = own;
            }
        });
        for x in blocks(out.len(), S::BYTES) {
            let mut sums = [simd.splat_i32(self.first_term); 4];
            unrolled!(for pair in [0, 1, 2, 3] {
                if pair < PAIRS {
                    let [first, second] = rows[pair];
                    simd.accumulate(
                        &mut sums,
                        simd.pair_up(simd.load(&first[x..]), simd.load(&second[x..])),
                        weights[pair],
                    );
                }
            });
            simd.store(simd.finish(sums, WEIGHT_BITS), &mut out[x..]);
        }
    }

    pub fn scalar(&self, out: &mut [u8]) {
        for (x, level) in out.iter_mut().enumerate() {
            let pairs = (0..self.taps.count()).map(|index| self.taps.pair(index));
            let terms = pairs.flat_map(|pair| pair.distances.into_iter().zip(pair.weights));
            let sum: i32 =
                terms.map(|(distance, weight)| i32::from(self.source[distance + x]) * i32::from(weight)).sum();
            *level = ((sum + self.first_term) >> WEIGHT_BITS).clamp(0, 255) as u8;
        }
    }
}
