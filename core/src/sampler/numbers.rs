//! The arithmetic on one step of a field, in `f64`.

use super::joined::Subtraction;
use super::rows::Source;
use crate::draw::Draws;
use crate::dtype::Dtype;
use crate::error::{Result, require};
use crate::lists::Numbers;
use crate::normalize::Normalizer;
use crate::recipe::{FieldRecipe, Summary};

#[derive(Debug)]
pub(super) struct Arithmetic {
    subtraction: Subtraction,
    pub divisors: Vec<f64>,
    /// The noise's share of the spread, and the spread unless it is the episode's.
    noise: Option<(f64, Option<Vec<f64>>)>,
    constant: Option<Vec<f64>>,
    summary: Option<Summary>,
    /// The type that values have on entering the normalisation.
    entering: Dtype,
}

/// What one anchor's steps share, and room to work in.
#[derive(Default)]
pub(super) struct Scratch {
    pub values: Vec<f64>,
    reference: Vec<f64>,
    /// The same two without rounding, where they hold 64-bit integers.
    exact_values: Vec<Option<i128>>,
    exact_reference: Vec<Option<i128>>,
    /// The episode's summary, or its spread for the noise.
    of_episode: Vec<f64>,
    pub noise: Option<Draws>,
}

impl Scratch {
    /// Takes the anchor's row of the fields that `relative` subtracts.
    pub fn set_reference(&mut self, sources: &[Source], rows: &[&[u8]]) {
        decode_row(sources, rows, 0, &mut self.reference);
        if sources.iter().any(|source| source.dtype.is_wide_integer()) {
            decode_integers(sources, rows, 0, &mut self.exact_reference);
        }
    }
}

impl Arithmetic {
    /// `width` counts a step's values.
    pub fn new(recipe: &FieldRecipe, subtraction: Subtraction, width: usize, entering: Dtype) -> Result<Self> {
        let repeated = |key: &str, Numbers(values): &Numbers| {
            require!(
                !values.is_empty() && width.is_multiple_of(values.len()),
                "{key}: give one number, or one for each of {width} dimensions"
            );
            require!(values.iter().all(|value| value.is_finite()), "{key}: give finite numbers");
            Ok(values.repeat(width / values.len()))
        };
        let divisors = recipe.divide.as_ref().map(|divide| repeated("divide", divide)).transpose()?.unwrap_or_default();
        require!(!divisors.contains(&0.0), "divide: no divisor may be 0");
        let noise = recipe.noise.as_ref().map(|noise| {
            require!(
                noise.std.iter().flat_map(|std| &std.0).all(|&std| std >= 0.0),
                "noise.std: no spread may be negative or NaN"
            );
            require!((-200.0..=1000.0).contains(&noise.snr), "noise.snr: give decibels from -200 to 1000");
            Ok((libm::exp10(-noise.snr / 20.0), noise.std.as_ref().map(|std| repeated("noise.std", std)).transpose()?))
        });
        require!(
            recipe.constant.as_ref().is_none_or(|constant| !constant.0.is_empty()),
            "constant: give at least one number"
        );
        let constant = recipe.constant.as_ref().map(|constant| constant.0.clone());
        Ok(Self { subtraction, divisors, noise: noise.transpose()?, constant, summary: recipe.summary, entering })
    }

    pub fn has_noise(&self) -> bool {
        self.noise.is_some()
    }

    /// Whether [`Self::summarize`] must see all of a sample's episode.
    pub fn needs_episode(&self) -> bool {
        self.summary.is_some() || matches!(self.noise, Some((_, None)))
    }

    pub fn summarize(&self, sources: &[Source], rows: &[&[u8]], count: u32, scratch: &mut Scratch) {
        let Scratch { values, of_episode, .. } = scratch;
        let mut mean_of = |term: &dyn Fn(usize, f64) -> f64| {
            let mut sums = Vec::new();
            for row in 0..count as usize {
                decode_row(sources, rows, row, values);
                self.divide(values);
                sums.resize(values.len(), 0.0);
                sums.iter_mut().zip(&*values).enumerate().for_each(|(at, (sum, &x))| *sum += term(at, x));
            }
            sums.into_iter().map(|sum| sum / f64::from(count)).collect::<Vec<f64>>()
        };
        *of_episode = match self.summary {
            Some(Summary::Mean) => mean_of(&|_, x| x),
            Some(Summary::Rms) => mean_of(&|_, x| x * x).into_iter().map(libm::sqrt).collect(),
            _ => {
                let means = mean_of(&|_, x| x);
                mean_of(&|at, x| (x - means[at]) * (x - means[at])).into_iter().map(libm::sqrt).collect()
            }
        };
    }

    fn divide(&self, values: &mut [f64]) {
        values.iter_mut().zip(&self.divisors).for_each(|(value, divisor)| *value /= divisor);
    }

    /// Leaves the values of row `index` in the scratch, ready to be stored.
    pub fn compute(
        &self,
        sources: &[Source],
        rows: &[&[u8]],
        index: usize,
        normalizer: Option<&Normalizer>,
        scratch: &mut Scratch,
    ) {
        let Scratch { values, reference, exact_values, exact_reference, of_episode, noise } = scratch;
        match &self.constant {
            _ if self.summary.is_some() => return values.clone_from(of_episode),
            Some(constant) => values.clone_from(constant),
            None => decode_row(sources, rows, index, values),
        }
        for &(dimension, column) in &self.subtraction {
            values[dimension] -= reference[column];
        }
        // Times in nanoseconds have more digits than `f64`, though their differences have not.
        if !exact_reference.is_empty() {
            decode_integers(sources, rows, index, exact_values);
            for &(dimension, column) in &self.subtraction {
                if let Some((value, reference)) = exact_values[dimension].zip(exact_reference[column]) {
                    values[dimension] = (value - reference) as f64;
                }
            }
        }
        self.divide(values);
        if let Some(((share, spread), draws)) = self.noise.as_ref().zip(noise.as_mut()) {
            let spread = spread.as_ref().unwrap_or(of_episode);
            values.iter_mut().zip(spread).for_each(|(value, spread)| *value += share * spread * draws.normal());
        }
        if let Some(normalizer) = normalizer {
            // Statistics were taken of values of the entering type, so the same values must enter here.
            if self.entering == Dtype::Float32 {
                values.iter_mut().for_each(|value| *value = f64::from(*value as f32));
            }
            normalizer.forward(values);
        }
    }
}

/// Replaces `values` with row `index` of each source, side by side.
fn decode_row(sources: &[Source], rows: &[&[u8]], index: usize, values: &mut Vec<f64>) {
    values.clear();
    for (source, rows) in sources.iter().zip(rows) {
        source.dtype.decode(&rows[index * source.row_bytes..][..source.row_bytes], values);
    }
}

/// As [`decode_row`], with nothing for a value that is no integer.
fn decode_integers(sources: &[Source], rows: &[&[u8]], index: usize, values: &mut Vec<Option<i128>>) {
    values.clear();
    for (source, rows) in sources.iter().zip(rows) {
        if source.dtype.is_integer() {
            values.extend(source.dtype.integers(&rows[index * source.row_bytes..][..source.row_bytes]).map(Some));
        } else {
            values.resize(values.len() + source.row_bytes / source.dtype.size(), None);
        }
    }
}
