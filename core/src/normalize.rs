//! The three normalisations and their inverses.

use std::ops::Range;

use crate::dtype::Dtype;
use crate::error::{Error, Result, require};
use crate::lists::Numbers;
use crate::recipe::Normalize;
use crate::stats::Stats;

/// Keeps a constant dimension from dividing by zero. The value is LeRobot's.
const EPSILON: f64 = 1e-8;

/// A dimension whose spread is below this counts as constant, as in Diffusion Policy.
const FLAT_SPREAD: f64 = 1e-4;

/// For `if_constant`. It is above the rounding of a float32 rotation, and below any real motion.
const NO_SPREAD: f64 = 1e-6;

/// Maps a field's values to the range that a model sees, and back.
#[derive(Clone, Debug)]
pub struct Normalizer {
    mode: Normalize,
    /// For each dimension, the value to subtract and the spread to divide by.
    dimensions: Vec<(f64, f64)>,
    /// Consecutive elements that share a dimension: a plane's size for `chw` pictures, otherwise 1.
    stride: usize,
    /// The dimensions of one step, where each step of a window has its own.
    per_step: Option<usize>,
    if_constant: Option<f64>,
    clip: Option<[f64; 2]>,
}

impl Normalizer {
    /// `entering` is the type of the values that will be normalised.
    pub fn new(mode: Normalize, stats: &Stats, count: usize, stride: usize, entering: Dtype) -> Result<Self> {
        let column = |name: &str, numbers: &Option<Numbers>| -> Result<Vec<f64>> {
            let Some(Numbers(values)) = numbers else {
                return Err(Error::Recipe(format!("the statistics lack {name:?}; give it, or use \"computed\" ones")));
            };
            let given = values.len();
            require!(given == 1 || given == count, "{name:?} has {given} values for {count} dimensions");
            require!(values.iter().all(|x| x.is_finite()), "{name:?} is not finite; check the data for NaN");
            Ok(values.iter().copied().cycle().take(count).collect())
        };
        let (origins, others) = match mode {
            Normalize::MinMax => (column("min", &stats.min)?, column("max", &stats.max)?),
            Normalize::Quantile => (column("q01", &stats.q01)?, column("q99", &stats.q99)?),
            Normalize::MeanStd => (column("mean", &stats.mean)?, column("std", &stats.std)?),
        };
        let mut dimensions = Vec::with_capacity(count);
        for (origin, other) in origins.into_iter().zip(others) {
            let spread = if mode == Normalize::MeanStd { other } else { other - origin };
            require!(spread >= 0.0, "the statistics give dimension {} a negative spread", dimensions.len());
            // Dividing by EPSILON would blow up the gap between a decimal and its nearest float32.
            let narrowed = spread == 0.0 && entering == Dtype::Float32;
            dimensions.push((if narrowed { f64::from(origin as f32) } else { origin }, spread));
        }
        Ok(Self { mode, dimensions, stride, per_step: None, if_constant: None, clip: None })
    }

    /// For a window of `steps` that have `width` values each. Statistics of one step stand for every step.
    pub(crate) fn for_steps(
        mode: Normalize,
        stats: &Stats,
        steps: usize,
        width: usize,
        entering: Dtype,
    ) -> Result<Self> {
        let repeated =
            |Numbers(values): &Numbers| Numbers(values.repeat(if values.len() == width { steps } else { 1 }));
        let stats = Stats::from_fn(|entry| stats.entries()[entry].map(repeated));
        Ok(Self { per_step: Some(width), ..Self::new(mode, &stats, steps * width, 1, entering)? })
    }

    /// Gives the positions that pad a window the statistics of its last step.
    pub(crate) fn padded_to(mut self, positions: usize) -> Self {
        if let Some(width) = self.per_step {
            while self.dimensions.len() < positions * width {
                self.dimensions.extend_from_within(self.dimensions.len() - width..);
            }
        }
        self
    }

    /// Takes the recipe's keys of these names.
    pub(crate) fn with_bounds(self, if_constant: Option<f64>, clip: Option<[Option<f64>; 2]>) -> Result<Self> {
        let clip = clip.map(|[low, high]| [low.unwrap_or(f64::NEG_INFINITY), high.unwrap_or(f64::INFINITY)]);
        require!(clip.is_none_or(|[low, high]| low < high), "clip: give [low, high], the lower first");
        Ok(Self { if_constant, clip, ..self })
    }

    /// Whether each step of a window has statistics of its own.
    pub(crate) fn is_per_step(&self) -> bool {
        self.per_step.is_some()
    }

    pub(crate) fn forward_one(&self, dimension: usize, x: f64) -> f64 {
        let (origin, spread) = self.dimensions[dimension];
        let y = match (self.mode, self.if_constant) {
            (_, Some(constant)) if spread < NO_SPREAD => constant,
            (Normalize::MeanStd, _) => (x - origin) / (spread + EPSILON),
            _ => 2.0 * (x - origin) / nonzero(spread) - 1.0,
        };
        self.clip.map_or(y, |[low, high]| y.clamp(low, high))
    }

    fn inverse_one(&self, dimension: usize, y: f64) -> f64 {
        let (origin, spread) = self.dimensions[dimension];
        match self.mode {
            _ if self.if_constant.is_some() && spread < NO_SPREAD => origin,
            Normalize::MeanStd => y * (spread + EPSILON) + origin,
            _ => (y + 1.0) * nonzero(spread) / 2.0 + origin,
        }
    }

    /// Normalises whole steps in place, or whole windows where each step has its own statistics.
    pub fn forward(&self, values: &mut [f64]) {
        self.forward_from(0, values);
    }

    /// As [`Self::forward`], for steps from this position of a window.
    pub(crate) fn forward_from(&self, position: usize, values: &mut [f64]) {
        self.map(position * self.per_step.unwrap_or(0), values, Self::forward_one);
    }

    /// Undoes [`Self::forward`], but for its clipping.
    pub fn inverse(&self, values: &mut [f64]) {
        self.map(0, values, Self::inverse_one);
    }

    fn map(&self, first: usize, values: &mut [f64], apply: impl Fn(&Self, usize, f64) -> f64) {
        for (dimension, group) in (first..self.dimensions.len()).cycle().zip(values.chunks_mut(self.stride)) {
            group.iter_mut().for_each(|value| *value = apply(self, dimension, *value));
        }
    }
}

impl Stats {
    /// Dimensions in which the spread that `mode` divides by is nothing, or so small that
    /// normalising mostly magnifies noise.
    pub fn flat_dimensions(&self, mode: Normalize) -> Vec<usize> {
        self.dimensions_with_spread(mode, f64::NEG_INFINITY..FLAT_SPREAD)
    }

    /// Those of [`Self::flat_dimensions`] that `if_constant` does not take care of.
    pub fn nearly_flat_dimensions(&self, mode: Normalize) -> Vec<usize> {
        self.dimensions_with_spread(mode, NO_SPREAD..FLAT_SPREAD)
    }

    fn dimensions_with_spread(&self, mode: Normalize, range: Range<f64>) -> Vec<usize> {
        let gaps = |low: &Option<Numbers>, high: &Option<Numbers>| {
            Some(low.as_ref()?.0.iter().zip(&high.as_ref()?.0).map(|(low, high)| high - low).collect::<Vec<_>>())
        };
        let spreads = match mode {
            Normalize::MinMax => gaps(&self.min, &self.max),
            Normalize::Quantile => gaps(&self.q01, &self.q99),
            Normalize::MeanStd => self.std.clone().map(|std| std.0),
        };
        (0..).zip(spreads.unwrap_or_default()).filter(|(_, spread)| range.contains(spread)).map(|(at, _)| at).collect()
    }
}

fn nonzero(spread: f64) -> f64 {
    if spread == 0.0 { EPSILON } else { spread }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn normalizer(mode: Normalize) -> Normalizer {
        let stats = r#"{"min": [0, 0.1], "max": [8, 0.1], "q01": [2, 0.1], "q99": [4, 0.1],
                        "mean": [1, 0.1], "std": [2, 0]}"#;
        Normalizer::new(mode, &serde_json::from_str(stats).unwrap(), 2, 1, Dtype::Float32).unwrap()
    }

    #[test]
    fn known_values_and_their_inverses() {
        let stored = [6.0, f64::from(0.1f32)];
        let cases =
            [(Normalize::MinMax, [0.5, -1.0]), (Normalize::Quantile, [3.0, -1.0]), (Normalize::MeanStd, [2.5, 0.0])];
        for (mode, want) in cases {
            let mut values = stored;
            normalizer(mode).forward(&mut values);
            assert_eq!(values.map(|x| x as f32), want, "{mode:?}");
            normalizer(mode).inverse(&mut values);
            assert!((values[0] - stored[0]).abs() < 1e-12 && values[1] == stored[1], "{mode:?}");
        }
    }

    #[test]
    fn a_constant_dimension_is_flat() {
        let stats: Stats = serde_json::from_str(r#"{"min": [0, 0.1, null], "max": [100, 0.1, null]}"#).unwrap();
        assert_eq!(stats.flat_dimensions(Normalize::MinMax), [1]);
    }
}
