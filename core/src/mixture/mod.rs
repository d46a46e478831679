//! A whole recipe: the samplers of its datasets, and the weights that order them. Most have one and no weights.

mod chances;
mod collate;
mod interleave;
mod order;

use std::collections::BTreeMap;
use std::sync::Arc;

use self::chances::Chances;
use self::collate::Column;
use self::interleave::Interleave;
use crate::draw::Draws;
use crate::error::require;
use crate::pixel::Frame;
use crate::select::MAX_STEPS;
use crate::{Catalog, Error, Input, Output, Pick, Plan, Read, Recipe, Result, Sampler, Tensor};

/// Weights become whole numbers that add up to about this.
const WEIGHT_UNITS: f64 = (1u64 << 48) as f64;

#[derive(Debug)]
struct Strand {
    sampler: Arc<Sampler>,
    /// Samples and inputs are numbered through the datasets in turn.
    first_sample: u64,
    first_input: u32,
    chances: Option<Chances>,
}

#[derive(Debug)]
pub struct Mixture {
    members: Vec<Strand>,
    interleave: Interleave,
    /// In an epoch, and in all datasets together.
    samples: u64,
    stored_samples: u64,
    is_weighted: bool,
    /// The recipe has `datasets`, so samples say which one they are from.
    is_labelled: bool,
    /// Empty unless labelled.
    columns: Vec<Column>,
}

fn foreign_plan() -> Error {
    Error::Data("the plan or its rows do not belong to this mixture".into())
}

impl Mixture {
    /// Takes one catalog for each of [`Recipe::members`].
    pub fn new(catalogs: &[Catalog], recipe: &Recipe) -> Result<Self> {
        let recipes = recipe.members();
        if catalogs.len() != recipes.len() {
            return Err(Error::Data(format!("there are {} catalogs for {} datasets", catalogs.len(), recipes.len())));
        }
        let samplers =
            catalogs.iter().zip(recipes).map(|(catalog, recipe)| Sampler::new(catalog, recipe).map(Arc::new));
        Self::over(&samplers.collect::<Result<Vec<_>>>()?, recipe)
    }

    /// Takes the sampler of each of [`Recipe::members`].
    #[doc(hidden)]
    pub fn over(samplers: &[Arc<Sampler>], recipe: &Recipe) -> Result<Self> {
        let listed = recipe.datasets.as_deref().unwrap_or_default();
        let (mut members, mut stored_samples, mut inputs) = (Vec::new(), 0, 0);
        for (dataset, (sampler, own)) in samplers.iter().zip(recipe.members()).enumerate() {
            let key =
                if listed.is_empty() { String::new() } else { format!("datasets[{dataset}]: ") } + "episode_weights";
            let chances = own.episode_weights.as_ref().map(|weights| Chances::new(sampler, weights));
            let chances = chances.transpose().map_err(|error| error.under(&key))?;
            members.push(Strand {
                sampler: sampler.clone(),
                first_sample: stored_samples,
                first_input: inputs,
                chances,
            });
            (stored_samples, inputs) = (stored_samples + sampler.samples(), inputs + sampler.inputs().len() as u32);
        }
        let samples = recipe.epoch_samples.unwrap_or(stored_samples);
        require!((1..=MAX_STEPS).contains(&samples), "epoch_samples: give from 1 to 2^48");

        let weights: Vec<f64> = listed.iter().filter_map(|member| member.weight).collect();
        require!(weights.is_empty() || weights.len() == listed.len(), "datasets: give each a `weight`, or none");
        let total: f64 = weights.iter().sum();
        require!(
            total.is_finite() && weights.iter().all(|&weight| weight > 0.0),
            "datasets: give finite weights above 0"
        );
        let interleave = if weights.is_empty() {
            Interleave::new(samplers.iter().map(|sampler| sampler.samples()))
        } else {
            Interleave::new(weights.iter().map(|weight| ((weight / total * WEIGHT_UNITS) as u64).max(1)))
        };
        let is_weighted = !weights.is_empty()
            || recipe.epoch_samples.is_some()
            || members.iter().any(|member| member.chances.is_some());
        let columns = if listed.is_empty() { Vec::new() } else { collate::columns(samplers, listed)? };
        Ok(Self { members, interleave, samples, stored_samples, is_weighted, is_labelled: !listed.is_empty(), columns })
    }

    /// The number of samples in an epoch: at least 1.
    pub fn samples(&self) -> u64 {
        self.samples
    }

    /// Whether an epoch may repeat some samples and leave out others.
    pub fn is_weighted(&self) -> bool {
        self.is_weighted
    }

    /// Each with the index of its dataset.
    pub fn inputs(&self) -> impl Iterator<Item = (usize, &Input)> {
        let members = self.members.iter().enumerate();
        members.flat_map(|(dataset, member)| member.sampler.inputs().iter().map(move |input| (dataset, input)))
    }

    /// What a sample holds, sorted by name.
    pub fn outputs(&self) -> Vec<&Output> {
        if self.is_labelled {
            self.columns.iter().map(|column| &column.output).collect()
        } else {
            self.members[0].sampler.outputs()
        }
    }

    /// The size of a sample, leaving text aside.
    pub fn sample_bytes(&self) -> u64 {
        self.outputs().iter().fold(0, |sum, output| sum.saturating_add(output.bytes()))
    }

    fn dataset_of(&self, sample: u64) -> usize {
        self.members.partition_point(|member| member.first_sample <= sample) - 1
    }

    /// Or the same step of the same episode would get the same draws in every dataset.
    fn seed_of(&self, dataset: usize, seed: u64) -> u64 {
        if self.is_labelled { Draws::new("dataset", &[seed, dataset as u64]).word() } else { seed }
    }

    /// Says which rows a batch of these picks needs.
    ///
    /// The token is the number of picks and each one's dataset. Then for each of those datasets, in order, come
    /// the number of its reads, the length of its own token, and that token.
    pub fn plan(&self, seed: u64, epoch: u64, picks: &[Pick]) -> Result<Plan> {
        if !self.is_labelled {
            return self.members[0].sampler.plan(seed, epoch, picks);
        }
        let (mut groups, mut reads) = (BTreeMap::<usize, Vec<Pick>>::new(), Vec::new());
        let mut token = Vec::from((picks.len() as u64).to_le_bytes());
        for &Pick { sample, occurrence } in picks {
            if sample >= self.stored_samples {
                return Err(Error::Data(format!("there is no sample {sample} among {}", self.stored_samples)));
            }
            let dataset = self.dataset_of(sample);
            groups
                .entry(dataset)
                .or_default()
                .push(Pick { sample: sample - self.members[dataset].first_sample, occurrence });
            token.extend((dataset as u64).to_le_bytes());
        }
        for (dataset, picks) in groups {
            let member = &self.members[dataset];
            let plan = member.sampler.plan(self.seed_of(dataset, seed), epoch, &picks)?;
            token.extend([plan.reads.len(), plan.token.len()].map(|count| (count as u64).to_le_bytes()).as_flattened());
            token.extend(plan.token);
            reads.extend(plan.reads.into_iter().map(|read| Read { input: member.first_input + read.input, ..read }));
        }
        Ok(Plan { reads, token })
    }

    /// Turns a frame into the row of a picture input.
    pub fn prepare(&self, input: u32, frame: &Frame) -> Result<Vec<u8>> {
        let member = &self.members[self.members.partition_point(|member| member.first_input <= input) - 1];
        member.sampler.prepare(input - member.first_input, frame)
    }

    /// As [`Sampler::assemble`].
    pub fn assemble<B: AsMut<[u8]>>(
        &self,
        mut token: &[u8],
        mut rows: &[&[u8]],
        mut allocate: impl FnMut(usize) -> B,
    ) -> Result<Vec<Tensor<B>>> {
        if !self.is_labelled {
            return self.members[0].sampler.assemble(token, rows, allocate);
        }
        let word = |token: &mut &[u8]| {
            let bytes = token.split_off(..size_of::<u64>()).and_then(<[u8]>::first_chunk);
            bytes.and_then(|bytes| usize::try_from(u64::from_le_bytes(*bytes)).ok()).ok_or_else(foreign_plan)
        };
        let datasets = (0..word(&mut token)?).map(|_| word(&mut token)).collect::<Result<Vec<_>>>()?;
        let mut parts: BTreeMap<usize, Vec<Tensor>> = datasets.iter().map(|&dataset| (dataset, Vec::new())).collect();
        for (&dataset, part) in &mut parts {
            let (reads, length) = (word(&mut token)?, word(&mut token)?);
            let own = self.members.get(dataset).zip(token.split_off(..length)).zip(rows.split_off(..reads));
            let ((member, token), rows) = own.ok_or_else(foreign_plan)?;
            *part = member.sampler.assemble(token, rows, |length| vec![0; length])?;
        }
        if !rows.is_empty() || !token.is_empty() {
            return Err(foreign_plan());
        }
        self.columns.iter().map(|column| column.join(&datasets, &parts, &mut allocate)).collect()
    }
}
