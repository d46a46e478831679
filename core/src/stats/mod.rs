//! Statistics of a field, in at most two passes and bounded memory.
//!
//! A host cuts the rows into parts that do not depend on its thread count, and may work on parts in
//! any order. It merges each part's [`Survey`] in the order of the parts. If [`Survey::finish`] asks
//! for a second pass, it feeds the same rows to any number of [`Histogram`]s and merges those.

mod affine;
mod histogram;
mod levels;
mod sparse;
mod survey;

use serde::{Deserialize, Serialize};

pub use self::affine::AffineFit;
pub use self::histogram::{Brackets, Histogram};
pub use self::levels::Levels;
pub use self::sparse::SparseStats;
pub use self::survey::{Outcome, Survey};
use crate::lists::Numbers;

/// The shares of `q01` to `q99`.
const QUANTILES: [f64; 5] = [0.01, 0.10, 0.50, 0.90, 0.99];

/// The statistics of a field. Each entry has one value for each dimension, and in a recipe one number may stand for
/// all. Give those that `normalize` needs. Computed ones leave out NaN and infinity.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Stats {
    /// The least value, which `"min-max"` maps to -1.
    pub min: Option<Numbers>,
    /// The greatest value, which `"min-max"` maps to 1.
    pub max: Option<Numbers>,
    /// The mean, which `"mean-std"` and `drop.to = "mean"` need.
    pub mean: Option<Numbers>,
    /// The standard deviation, which `"mean-std"` needs. It is that of the population, so its divisor is the count.
    pub std: Option<Numbers>,
    /// The 1% quantile, which `"quantile"` maps to -1.
    pub q01: Option<Numbers>,
    /// The 10% quantile. No normalisation uses it.
    pub q10: Option<Numbers>,
    /// The median. No normalisation uses it, and pooled statistics lack it.
    pub q50: Option<Numbers>,
    /// The 90% quantile. No normalisation uses it.
    pub q90: Option<Numbers>,
    /// The 99% quantile, which `"quantile"` maps to 1.
    pub q99: Option<Numbers>,
    /// How many finite values there were. No normalisation uses it.
    pub count: Option<Numbers>,
}

impl Stats {
    pub const NAMES: [&str; 10] = ["min", "max", "mean", "std", "q01", "q10", "q50", "q90", "q99", "count"];

    /// In the order of [`Self::NAMES`].
    pub fn entries(&self) -> [Option<&Numbers>; 10] {
        let Self { min, max, mean, std, q01, q10, q50, q90, q99, count } = self;
        [min, max, mean, std, q01, q10, q50, q90, q99, count].map(Option::as_ref)
    }

    /// Asks `entry` for each of [`Self::NAMES`], by position.
    pub fn from_fn(entry: impl FnMut(usize) -> Option<Numbers>) -> Self {
        let [min, max, mean, std, q01, q10, q50, q90, q99, count] = std::array::from_fn(entry);
        Self { min, max, mean, std, q01, q10, q50, q90, q99, count }
    }

    fn from_dimensions(dimensions: &[(Moments, [f64; 5])]) -> Self {
        let rows: Vec<[f64; 10]> = dimensions.iter().map(|(moments, quantiles)| moments.row(*quantiles)).collect();
        Self::from_fn(|entry| Some(Numbers(rows.iter().map(|row| row[entry]).collect())))
    }

    /// The ends, mean and deviation of several parts together, each weighted by its first `count`.
    /// Quantiles cannot be pooled. Nothing, if a part lacks one of these or has another width.
    pub fn pooled(parts: &[Self]) -> Option<Self> {
        let mut whole = vec![(Moments::EMPTY, [f64::NAN; 5]); parts.first()?.mean.as_ref()?.0.len()];
        for part in parts {
            let [Some(min), Some(max), Some(mean), Some(std), .., Some(count)] = part.entries() else { return None };
            let count =
                *count.0.first().filter(|_| [min, max, mean, std].iter().all(|entry| entry.0.len() == whole.len()))?;
            for (at, (moments, _)) in whole.iter_mut().enumerate() {
                let squares = std.0[at] * std.0[at] * count;
                moments.merge(&Moments { count, min: min.0[at], max: max.0[at], mean: mean.0[at], squares });
            }
        }
        Some(Self { q01: None, q10: None, q50: None, q90: None, q99: None, ..Self::from_dimensions(&whole) })
    }

    /// Of datasets that are drawn from with these weights, or else by their counts. The mean and deviation are those of
    /// the mixture. Quantiles cannot be pooled exactly, so each is the outermost of the datasets', as in GR00T.
    /// They are then at least as far apart as those of the joined data, so a small dataset is not taken for outliers.
    /// The counts are added up, and there is no median.
    ///
    /// The parts are computed ones, of one width.
    pub fn mixed(parts: &[(&Self, Option<f64>)]) -> Self {
        let of_dimension = |at: usize| {
            let mut moments = Moments::EMPTY;
            let mut ends = [f64::INFINITY, f64::INFINITY, f64::NEG_INFINITY, f64::NEG_INFINITY];
            let mut total = 0.0;
            for (part, weight) in parts {
                let row = part.entries().map(|entry| entry.and_then(|numbers| numbers.0.get(at).copied()));
                let [min, max, mean, std, q01, q10, _, q90, q99, count] = row.map(|value| value.unwrap_or(f64::NAN));
                let share = weight.filter(|_| count > 0.0).unwrap_or(count);
                moments.merge(&Moments { count: share, min, max, mean, squares: std * std * share });
                ends = [lesser(ends[0], q01), lesser(ends[1], q10), greater(ends[2], q90), greater(ends[3], q99)];
                total += count;
            }
            let [q01, q10, q90, q99] = ends;
            let squares = moments.squares / moments.count * total;
            (Moments { count: total, squares, ..moments }, [q01, q10, f64::NAN, q90, q99])
        };
        let width = parts.first().map_or(0, |(first, _)| first.width());
        Self { q50: None, ..Self::from_dimensions(&Vec::from_iter((0..width).map(of_dimension))) }
    }

    /// The values in its longest entry.
    pub fn width(&self) -> usize {
        self.entries().into_iter().flatten().map(|numbers| numbers.0.len()).max().unwrap_or(0)
    }
}

/// One dimension's count, ends, mean and sum of squared deviations.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Moments {
    count: f64,
    min: f64,
    max: f64,
    mean: f64,
    squares: f64,
}

impl Moments {
    const EMPTY: Self = Self { count: 0.0, min: f64::INFINITY, max: f64::NEG_INFINITY, mean: 0.0, squares: 0.0 };

    /// Chan's update, which stays accurate where the mean dwarfs the spread, as with Unix times.
    fn merge(&mut self, other: &Self) {
        if other.count == 0.0 {
            return;
        }
        let count = self.count + other.count;
        let gap = other.mean - self.mean;
        self.squares += other.squares + gap * gap * (self.count * other.count / count);
        self.mean += gap * (other.count / count);
        self.count = count;
        self.min = lesser(self.min, other.min);
        self.max = greater(self.max, other.max);
    }

    fn row(&self, [q01, q10, q50, q90, q99]: [f64; 5]) -> [f64; 10] {
        if self.count == 0.0 {
            return std::array::from_fn(|entry| if Stats::NAMES[entry] == "count" { 0.0 } else { f64::NAN });
        }
        let std = libm::sqrt(self.squares / self.count);
        // Adding zero turns -0 into 0, which `lesser` and `greater` do not tell apart.
        [self.min, self.max, self.mean, std, q01, q10, q50, q90, q99, self.count].map(|value| value + 0.0)
    }
}

fn lesser(a: f64, b: f64) -> f64 {
    if b < a { b } else { a }
}

fn greater(a: f64, b: f64) -> f64 {
    if b > a { b } else { a }
}

/// NumPy's linear rule, given the value of each rank among `count`.
fn quantile(share: f64, count: f64, mut value_at: impl FnMut(u64) -> f64) -> f64 {
    if count == 0.0 {
        return f64::NAN;
    }
    let rank = share * (count - 1.0);
    let low = value_at(rank as u64);
    let high = value_at(libm::ceil(rank) as u64);
    low + (high - low) * (rank - libm::floor(rank))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::draw::Draws;

    fn of_parts(values: &[f64], width: usize, part_rows: usize) -> (Stats, bool) {
        let rows = (values.len() / width) as u64;
        let mut whole = Survey::new(width, rows);
        for (index, part) in values.chunks(part_rows * width).enumerate() {
            let mut survey = Survey::new(width, rows);
            survey.add(part, index as u64);
            whole.merge(survey);
        }
        match whole.finish() {
            Outcome::Done(stats) => (*stats, false),
            Outcome::SecondPass(brackets) => {
                let mut halves = [brackets.histogram(), brackets.histogram()];
                values
                    .chunks(part_rows * width)
                    .enumerate()
                    .for_each(|(index, part)| halves[index % 2].add(&brackets, part));
                let [mut first, second] = halves;
                first.merge(&second);
                (first.finish(&brackets), true)
            }
        }
    }

    fn column(stats: &Stats, dimension: usize) -> [f64; 10] {
        stats.entries().map(|entry| entry.unwrap().0[dimension])
    }

    #[test]
    fn small_data_is_exact_and_skips_what_is_not_finite() {
        let values: Vec<f64> =
            (0..=100).flat_map(|x| [f64::from(x), 0.1, f64::NAN]).chain([f64::INFINITY, 0.1, f64::NAN]).collect();
        let (stats, twice) = of_parts(&values, 3, 7);
        let [min, max, mean, std, quantiles @ .., count] = column(&stats, 0);
        assert_eq!((min, max, quantiles, count, twice), (0.0, 100.0, [1.0, 10.0, 50.0, 90.0, 99.0], 101.0, false));
        assert!((mean - 50.0).abs() < 1e-12 && (std - 850f64.sqrt()).abs() < 1e-12);
        assert_eq!(column(&stats, 1), [0.1, 0.1, 0.1, 0.0, 0.1, 0.1, 0.1, 0.1, 0.1, 102.0]);
        assert!(column(&stats, 2)[0].is_nan());
    }

    #[test]
    fn large_data_survives_outliers_offsets_and_ties() {
        let mut draws = Draws::new("test", &[]);
        let rows = 900_000;
        let row = |index: usize| {
            let x = draws.between(0.0, 1.0);
            [if index == 5 { 1e12 } else { x }, 1.7e9 + x * x, f64::from(x > 0.7), index as f64]
        };
        let values: Vec<f64> = (0..rows).flat_map(row).collect();
        let (stats, twice) = of_parts(&values, 4, 10_000);
        assert!(twice);
        for (dimension, tolerance) in [1e-4, 1e-4, 0.0, 10.0].into_iter().enumerate() {
            let mut sorted: Vec<f64> = values.iter().skip(dimension).step_by(4).copied().collect();
            sorted.sort_by(f64::total_cmp);
            for (share, got) in QUANTILES.into_iter().zip(&column(&stats, dimension)[4..9]) {
                let want = quantile(share, rows as f64, |rank| sorted[rank as usize]);
                assert!((got - want).abs() <= tolerance, "dimension {dimension}, {share}: {got} against {want}");
            }
        }
        assert!((column(&stats, 1)[3] - (4.0f64 / 45.0).sqrt()).abs() < 1e-3);
    }

    #[test]
    fn levels_agree_with_the_general_path() {
        let pixels = Draws::new("test", &[]).bytes(3000);
        let mut levels = Levels::new(3);
        let mut rest = Levels::new(3);
        levels.add(&pixels[..300]);
        rest.add(&pixels[300..]);
        levels.merge(&rest);
        let (want, _) = of_parts(&pixels.iter().map(|&level| f64::from(level) / 255.0).collect::<Vec<_>>(), 3, 100);
        for channel in 0..3 {
            let pairs = column(&levels.finish(), channel).into_iter().zip(column(&want, channel));
            pairs.for_each(|(got, want)| assert!((got - want).abs() < 1e-12, "{got} against {want}"));
        }
    }
}
