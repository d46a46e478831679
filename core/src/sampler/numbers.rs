//! The arithmetic on one step of a field, in `f64`.

use std::mem;

use super::columns::{Columns, StoredStep};
use super::poses::{Flaw, PoseLayout};
use super::relative::{Reference, Relation};
use crate::draw::Draws;
use crate::dtype::Dtype;
use crate::error::{Result, require};
use crate::lists::Numbers;
use crate::normalize::Normalizer;
use crate::recipe::{FieldRecipe, Summary};
use crate::rotation::Rotation;

#[derive(Debug)]
pub(super) struct Arithmetic {
    pub poses: Option<PoseLayout>,
    pub relation: Option<Relation>,
    pub units: Units,
    /// The noise's share of the spread, and the spread unless it is the episode's.
    noise: Option<(f64, Option<Vec<f64>>)>,
    constant: Option<Vec<f64>>,
    summary: Option<Summary>,
    /// The type that values have on entering the normalisation.
    entering: Dtype,
}

/// A field's `subtract` and `divide`. Each has a number for every value of a step, or none.
#[derive(Clone, Debug)]
pub(super) struct Units {
    zeros: Vec<f64>,
    divisors: Vec<f64>,
}

impl Units {
    /// Takes any number of steps, as [`Self::undo`] does.
    pub fn apply(&self, values: &mut [f64]) {
        values.iter_mut().zip(self.zeros.iter().cycle()).for_each(|(value, zero)| *value -= zero);
        values.iter_mut().zip(self.divisors.iter().cycle()).for_each(|(value, divisor)| *value /= divisor);
    }

    pub fn undo(&self, values: &mut [f64]) {
        values.iter_mut().zip(self.divisors.iter().cycle()).for_each(|(value, divisor)| *value *= divisor);
        values.iter_mut().zip(self.zeros.iter().cycle()).for_each(|(value, zero)| *value += zero);
    }
}

/// What one anchor's steps share, and room to work in.
#[derive(Default)]
pub(super) struct Scratch {
    pub values: Vec<f64>,
    rotations: Vec<Rotation>,
    spare_values: Vec<f64>,
    spare_rotations: Vec<Rotation>,
    pub reference: Reference,
    /// The episode's summary, or its spread for the noise.
    of_episode: Vec<f64>,
    pub noise: Option<Draws>,
}

impl Arithmetic {
    /// `width` counts a step's values once its poses have their new form.
    pub fn new(
        recipe: &FieldRecipe,
        poses: Option<PoseLayout>,
        relation: Option<Relation>,
        width: usize,
        entering: Dtype,
    ) -> Result<Self> {
        let repeated = |key: &str, Numbers(values): &Numbers| {
            require!(
                !values.is_empty() && width.is_multiple_of(values.len()),
                "{key}: give one number, or one for each of {width} dimensions"
            );
            require!(values.iter().all(|value| value.is_finite()), "{key}: give finite numbers");
            Ok(values.repeat(width / values.len()))
        };
        let given = |key, numbers: &Option<Numbers>| numbers.as_ref().map_or(Ok(Vec::new()), |it| repeated(key, it));
        let units = Units { zeros: given("subtract", &recipe.subtract)?, divisors: given("divide", &recipe.divide)? };
        require!(!units.divisors.contains(&0.0), "divide: no divisor may be 0");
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
        Ok(Self { poses, relation, units, noise: noise.transpose()?, constant, summary: recipe.summary, entering })
    }

    pub fn for_evaluation(self) -> Self {
        Self { noise: None, ..self }
    }

    pub fn has_noise(&self) -> bool {
        self.noise.is_some()
    }

    /// Whether [`Self::summarize`] must see all of a sample's episode.
    pub fn needs_episode(&self) -> bool {
        self.summary.is_some() || matches!(self.noise, Some((_, None)))
    }

    /// Takes `count` rows. A flaw comes with its row.
    pub fn summarize(
        &self,
        columns: &Columns,
        rows: &[&[u8]],
        count: u32,
        scratch: &mut Scratch,
    ) -> std::result::Result<(), (usize, Flaw)> {
        let mut mean_of = |term: &dyn Fn(usize, f64) -> f64| {
            let mut sums = Vec::new();
            for index in 0..count as usize {
                self.read(StoredStep { columns, rows, index, share: 0.0 }, scratch).map_err(|flaw| (index, flaw))?;
                self.reform_and_convert(scratch);
                sums.resize(scratch.values.len(), 0.0);
                sums.iter_mut().zip(&scratch.values).enumerate().for_each(|(at, (sum, &x))| *sum += term(at, x));
            }
            Ok(sums.into_iter().map(|sum| sum / f64::from(count)).collect::<Vec<f64>>())
        };
        scratch.of_episode = match self.summary {
            Some(Summary::Mean) => mean_of(&|_, x| x)?,
            Some(Summary::Rms) => mean_of(&|_, x| x * x)?.into_iter().map(libm::sqrt).collect(),
            _ => {
                let means = mean_of(&|_, x| x)?;
                mean_of(&|at, x| (x - means[at]) * (x - means[at]))?.into_iter().map(libm::sqrt).collect()
            }
        };
        Ok(())
    }

    /// Leaves the step's stored values in the scratch, and the rotations among them.
    fn read(
        &self,
        StoredStep { columns, rows, index, share }: StoredStep,
        scratch: &mut Scratch,
    ) -> std::result::Result<(), Flaw> {
        let Scratch { values, rotations, spare_values: next, spare_rotations: next_rotations, .. } = scratch;
        columns.decode(rows, index, values);
        self.poses.iter().try_for_each(|poses| poses.read_stored(values, rotations))?;
        if share > 0.0 {
            columns.decode(rows, index + 1, next);
            let read = self.poses.iter().try_for_each(|poses| poses.read_stored(next, next_rotations));
            read.map_err(|flaw| format!("in the step after it, {flaw}"))?;
            values.iter_mut().zip(&*next).for_each(|(value, next)| *value += share * (next - *value));
            rotations.iter_mut().zip(&*next_rotations).for_each(|(own, &next)| *own = own.towards(next, share));
        }
        Ok(())
    }

    fn reform_and_convert(&self, Scratch { values, rotations, spare_values, .. }: &mut Scratch) {
        if let Some(poses) = &self.poses {
            poses.write_sampled(values, rotations, spare_values);
            mem::swap(values, spare_values);
        }
        self.units.apply(values);
    }

    /// Leaves the values of the step at this position of its window in the scratch, ready to be stored.
    pub fn compute(
        &self,
        step: StoredStep,
        position: usize,
        normalizer: Option<&Normalizer>,
        scratch: &mut Scratch,
    ) -> std::result::Result<(), Flaw> {
        if self.summary.is_some() {
            scratch.values.clone_from(&scratch.of_episode);
            return Ok(());
        }
        match &self.constant {
            Some(constant) => scratch.values.clone_from(constant),
            None => self.read(step, scratch)?,
        }
        if let Some(relation) = &self.relation {
            relation.apply(&scratch.reference, step, &mut scratch.values, &mut scratch.rotations);
        }
        self.reform_and_convert(scratch);
        let Scratch { values, of_episode, noise, .. } = scratch;
        if let Some(((share, spread), draws)) = self.noise.as_ref().zip(noise.as_mut()) {
            let spread = spread.as_ref().unwrap_or(of_episode);
            values.iter_mut().zip(spread).for_each(|(value, spread)| *value += share * spread * draws.normal());
        }
        if let Some(normalizer) = normalizer {
            // Statistics were taken of values of the entering type, so the same values must enter here.
            if self.entering == Dtype::Float32 {
                values.iter_mut().for_each(|value| *value = f64::from(*value as f32));
            }
            normalizer.forward_from(position, values);
        }
        Ok(())
    }

    /// Undoes `poses` and `relative` for one step.
    pub fn restore(&self, sampled: &[f64], reference: &Reference) -> std::result::Result<Vec<f64>, Flaw> {
        let mut rotations = Vec::new();
        let mut stored = match &self.poses {
            Some(poses) => poses.read_sampled(sampled, &mut rotations)?,
            None => sampled.to_vec(),
        };
        self.relation.iter().for_each(|relation| relation.undo(reference, &mut stored, &mut rotations));
        self.poses.iter().for_each(|poses| poses.write_stored(&rotations, &mut stored));
        Ok(stored)
    }
}
