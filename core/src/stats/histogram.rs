//! The second pass: fine histograms of the narrow ranges in which the quantiles lie.
//!
//! A histogram from the least to the greatest value would be ruined by a single outlier.

use serde::{Deserialize, Serialize};

use super::{Moments, QUANTILES, Stats, greater, lesser, quantile};

/// Bins in one histogram, over all dimensions and quantiles, unless that leaves a bracket too few.
const TOTAL_BINS: usize = 1 << 20;
/// A bracket reaches this many standard errors to each side, so about one in a billion misses.
const REACH: f64 = 6.0;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Bracket {
    low: f64,
    high: f64,
    bins_per_unit: f64,
}

/// For each dimension and quantile, the range to look at closely.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Brackets {
    dimensions: Vec<(Moments, [Bracket; 5])>,
    bins: usize,
}

/// Its ends make ties and discrete values come out exact.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Bin {
    count: u64,
    min: f64,
    max: f64,
}

/// Counts and extremes only, so the order of adding and merging changes nothing.
#[derive(Debug, Serialize, Deserialize)]
pub struct Histogram {
    /// For each dimension and quantile, the values below its bracket.
    below: Vec<[u64; 5]>,
    bins: Vec<Bin>,
}

impl Brackets {
    /// Takes each dimension's moments and its sorted sample.
    pub(super) fn new(columns: impl ExactSizeIterator<Item = (Moments, Vec<f64>)>) -> Self {
        let bins = (TOTAL_BINS / (QUANTILES.len() * columns.len())).clamp(32, 2048);
        let bracket = |share: f64, moments: &Moments, sample: &[f64]| {
            let count = sample.len() as f64;
            let rank = share * count;
            let margin = REACH * (libm::sqrt(count * share * (1.0 - share)) + 1.0);
            let low = if rank > margin { sample[(rank - margin) as usize] } else { moments.min };
            let high = sample.get((rank + margin) as usize).copied().unwrap_or(moments.max);
            Bracket { low, high, bins_per_unit: if high > low { bins as f64 / (high - low) } else { 0.0 } }
        };
        let dimensions =
            columns.map(|(moments, sample)| (moments, QUANTILES.map(|share| bracket(share, &moments, &sample))));
        Self { dimensions: dimensions.collect(), bins }
    }

    pub fn histogram(&self) -> Histogram {
        let width = self.dimensions.len();
        let empty = Bin { count: 0, min: f64::INFINITY, max: f64::NEG_INFINITY };
        Histogram { below: vec![[0; 5]; width], bins: vec![empty; width * QUANTILES.len() * self.bins] }
    }
}

impl Bin {
    fn merge(&mut self, other: Self) {
        *self = Self {
            count: self.count + other.count,
            min: lesser(self.min, other.min),
            max: greater(self.max, other.max),
        };
    }
}

impl Histogram {
    /// Adds whole rows.
    pub fn add(&mut self, brackets: &Brackets, values: &[f64]) {
        for row in values.chunks_exact(self.below.len()) {
            let dimensions = row.iter().zip(&brackets.dimensions).zip(&mut self.below).enumerate();
            for (dimension, ((&x, (_, ranges)), below)) in dimensions.filter(|(_, ((x, _), _))| x.is_finite()) {
                for (which, range) in ranges.iter().enumerate() {
                    below[which] += u64::from(x < range.low);
                    if (x >= range.low) & (x <= range.high) {
                        let bin = (((x - range.low) * range.bins_per_unit) as usize).min(brackets.bins - 1);
                        self.bins[(dimension * QUANTILES.len() + which) * brackets.bins + bin].merge(Bin {
                            count: 1,
                            min: x,
                            max: x,
                        });
                    }
                }
            }
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.below
            .as_flattened_mut()
            .iter_mut()
            .zip(other.below.as_flattened())
            .for_each(|(ours, theirs)| *ours += theirs);
        self.bins.iter_mut().zip(&other.bins).for_each(|(ours, &theirs)| ours.merge(theirs));
    }

    pub fn finish(&self, brackets: &Brackets) -> Stats {
        let mut histograms = self.bins.chunks_exact(brackets.bins);
        let dimensions = brackets.dimensions.iter().zip(&self.below).map(|((moments, ranges), below)| {
            let quantiles = std::array::from_fn(|which| {
                let bins = histograms.next().expect("one for each dimension and quantile");
                quantile(QUANTILES[which], moments.count, |rank| match rank.checked_sub(below[which]) {
                    Some(rank) => value_at(bins, rank).unwrap_or(ranges[which].high),
                    None => ranges[which].low,
                })
            });
            (*moments, quantiles)
        });
        Stats::from_dimensions(&dimensions.collect::<Vec<_>>())
    }
}

/// The value of a rank, taking each bin's values as evenly spread between its ends.
fn value_at(bins: &[Bin], mut rank: u64) -> Option<f64> {
    for bin in bins {
        if rank < bin.count {
            return Some(bin.min + (bin.max - bin.min) * (rank as f64 / (bin.count - 1).max(1) as f64));
        }
        rank -= bin.count;
    }
    None
}
