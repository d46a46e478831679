//! The first pass: exact moments, and a sample of rows that says where the quantiles lie.

use serde::{Deserialize, Serialize};

use super::{Brackets, Moments, QUANTILES, Stats, greater, lesser, quantile};
use crate::draw::mix;

/// Data with at most this many values is kept whole, and its quantiles are exact.
const KEPT_VALUES: u64 = 1 << 21;
/// Even very wide rows keep this many, or the brackets would say nothing.
const LEAST_KEPT_ROWS: u64 = 512;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Survey {
    dimensions: Vec<Moments>,
    /// A row is kept if its hash is at most this.
    threshold: u64,
    kept: Vec<f64>,
}

pub enum Outcome {
    Done(Box<Stats>),
    SecondPass(Brackets),
}

impl Survey {
    /// For rows of `width` values (at least 1), of which the whole field has at most `rows`.
    pub fn new(width: usize, rows: u64) -> Self {
        let wanted = (KEPT_VALUES / width as u64).max(LEAST_KEPT_ROWS);
        let threshold = if rows <= wanted { u64::MAX } else { u64::MAX / rows * wanted };
        Self { dimensions: vec![Moments::EMPTY; width], threshold, kept: Vec::new() }
    }

    /// Adds whole rows. No two calls for one field have the same `key`.
    pub fn add(&mut self, values: &[f64], key: u64) {
        let width = self.dimensions.len();
        // Summing distances from a value of the column keeps a constant column's mean exact.
        let origins: Vec<f64> = (0..width)
            .map(|dimension| {
                values.iter().skip(dimension).step_by(width).copied().find(|x| x.is_finite()).unwrap_or(0.0)
            })
            .collect();
        let mut part = vec![Moments::EMPTY; width];
        for (index, row) in (mix(key) >> 1..).zip(values.chunks_exact(width)) {
            for ((sums, &x), origin) in part.iter_mut().zip(row).zip(&origins).filter(|((_, x), _)| x.is_finite()) {
                sums.count += 1.0;
                sums.mean += x - origin;
                sums.min = lesser(sums.min, x);
                sums.max = greater(sums.max, x);
            }
            if mix(index) <= self.threshold {
                self.kept.extend(row);
            }
        }
        part.iter_mut().zip(&origins).for_each(|(sums, origin)| sums.mean = origin + sums.mean / sums.count.max(1.0));
        for row in values.chunks_exact(width) {
            for (sums, x) in part.iter_mut().zip(row).filter(|(_, x)| x.is_finite()) {
                sums.squares += (x - sums.mean) * (x - sums.mean);
            }
        }
        self.merge_moments(&part);
    }

    fn merge_moments(&mut self, other: &[Moments]) {
        self.dimensions.iter_mut().zip(other).for_each(|(ours, theirs)| ours.merge(theirs));
    }

    pub fn merge(&mut self, other: Self) {
        self.merge_moments(&other.dimensions);
        self.kept.extend(other.kept);
    }

    pub fn finish(self) -> Outcome {
        let width = self.dimensions.len();
        let sorted = (0..width).map(|dimension| {
            let mut column: Vec<f64> =
                self.kept.iter().skip(dimension).step_by(width).copied().filter(|x| x.is_finite()).collect();
            column.sort_unstable_by(f64::total_cmp);
            column
        });
        let columns = self.dimensions.iter().copied().zip(sorted);
        if self.threshold < u64::MAX {
            return Outcome::SecondPass(Brackets::new(columns));
        }
        let exact = |(moments, sorted): (Moments, Vec<f64>)| {
            (moments, QUANTILES.map(|share| quantile(share, moments.count, |rank| sorted[rank as usize])))
        };
        Outcome::Done(Box::new(Stats::from_dimensions(&columns.map(exact).collect::<Vec<_>>())))
    }
}
