//! A whole recipe: the samplers of its datasets, and the weights that order them. Most have one and no weights.

mod collate;
mod interleave;
mod order;
mod weights;

use std::collections::BTreeMap;
use std::sync::Arc;

use self::collate::Column;
use self::interleave::Interleave;
use self::weights::EpisodeWeights;
use crate::catalog::Catalog;
use crate::draw::Draws;
use crate::error::{Error, Result, require};
use crate::order::Pick;
use crate::pixel::Frame;
use crate::recipe::Recipe;
use crate::sampler::{Input, Output, Plan, Read, Sampler};
use crate::select::MAX_STEPS;
use crate::tensor::Tensor;

/// Weights become whole numbers that add up to about this.
const WEIGHT_UNITS: f64 = (1u64 << 48) as f64;

#[derive(Debug)]
struct MemberSampler {
    sampler: Arc<Sampler>,
    /// Samples and inputs are numbered through the datasets in turn.
    first_sample: u64,
    first_input: u32,
    /// Where its samples begin in an unshuffled epoch. An evaluation may leave out datasets before it.
    first_position: u64,
    episode_weights: Option<EpisodeWeights>,
}

#[derive(Debug)]
pub struct Mixture {
    members: Vec<MemberSampler>,
    interleave: Interleave,
    /// In an epoch, and in all datasets together.
    samples: u64,
    stored_samples: u64,
    is_weighted: bool,
    /// Some of its datasets are evaluated, and the others give no samples.
    is_evaluation: bool,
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
        let mut members = Vec::new();
        let is_evaluation = samplers.iter().any(|sampler| sampler.is_evaluation);
        let mut stored_samples = 0;
        let mut positions = 0;
        let mut inputs = 0;
        for (dataset, (sampler, own)) in samplers.iter().zip(recipe.members()).enumerate() {
            let key =
                if listed.is_empty() { String::new() } else { format!("datasets[{dataset}]: ") } + "episode_weights";
            let episode_weights = own.episode_weights.as_ref().filter(|_| !is_evaluation);
            let episode_weights = episode_weights.map(|weights| EpisodeWeights::new(sampler, weights));
            let episode_weights = episode_weights.transpose().map_err(|error| error.under(&key))?;
            members.push(MemberSampler {
                sampler: sampler.clone(),
                first_sample: stored_samples,
                first_input: inputs,
                first_position: positions,
                episode_weights,
            });
            stored_samples += sampler.samples();
            positions += if sampler.is_evaluation == is_evaluation { sampler.samples() } else { 0 };
            inputs += sampler.inputs().len() as u32;
        }
        let samples = recipe.epoch_samples.filter(|_| !is_evaluation).unwrap_or(positions);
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
        let has_weights = !weights.is_empty()
            || recipe.epoch_samples.is_some()
            || members.iter().any(|member| member.episode_weights.is_some());
        let columns = if listed.is_empty() { Vec::new() } else { collate::columns(samplers, listed)? };
        Ok(Self {
            members,
            interleave,
            samples,
            stored_samples,
            is_weighted: has_weights && !is_evaluation,
            is_evaluation,
            is_labelled: !listed.is_empty(),
            columns,
        })
    }

    /// The number of samples in an epoch: at least 1.
    pub fn samples(&self) -> u64 {
        self.samples
    }

    /// Whether an epoch may repeat some samples and leave out others.
    pub fn is_weighted(&self) -> bool {
        self.is_weighted
    }

    /// Whether a dataset has samples in an epoch. In an evaluation, only those that are evaluated do.
    #[doc(hidden)]
    pub fn draws_from(&self, dataset: usize) -> bool {
        self.members[dataset].sampler.is_evaluation == self.is_evaluation
    }

    /// The sample at a position of an epoch that has neither a shuffle nor weights.
    #[doc(hidden)]
    pub fn stored_sample(&self, position: u64) -> u64 {
        let member = &self.members[self.members.partition_point(|member| member.first_position <= position) - 1];
        member.first_sample + position - member.first_position
    }

    /// The outputs that are the same in all of a dataset's samples, each with the one element that fills it.
    pub(crate) fn fixed_outputs(&self, dataset: usize) -> impl Iterator<Item = (&Output, &[u8])> {
        self.columns.iter().filter_map(move |column| Some((&column.output, column.fills[dataset].as_deref()?)))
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
        Output::total_bytes(&self.outputs())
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
        let mut groups = BTreeMap::<usize, Vec<Pick>>::new();
        let mut reads = Vec::new();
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
        token: &[u8],
        rows: &[&[u8]],
        mut allocate: impl FnMut(usize) -> B,
    ) -> Result<Vec<Tensor<B>>> {
        self.assemble_into(token, rows, |_, length| allocate(length))
    }

    /// As [`Self::assemble`], but `place` is told which of [`Self::outputs`] the buffer is for, so that several
    /// threads can each write a slice of one batch. It is called once an output, in no promised order.
    #[doc(hidden)]
    pub fn assemble_into<B: AsMut<[u8]>>(
        &self,
        mut token: &[u8],
        mut rows: &[&[u8]],
        mut place: impl FnMut(&Output, usize) -> B,
    ) -> Result<Vec<Tensor<B>>> {
        if !self.is_labelled {
            return self.members[0].sampler.assemble_into(token, rows, place);
        }
        let word = |token: &mut &[u8]| {
            let bytes = token.split_off(..size_of::<u64>()).and_then(<[u8]>::first_chunk);
            bytes.and_then(|bytes| usize::try_from(u64::from_le_bytes(*bytes)).ok()).ok_or_else(foreign_plan)
        };
        let datasets = (0..word(&mut token)?).map(|_| word(&mut token)).collect::<Result<Vec<_>>>()?;
        let mut parts: BTreeMap<usize, Vec<Tensor>> = datasets.iter().map(|&dataset| (dataset, Vec::new())).collect();
        for (&dataset, part) in &mut parts {
            let reads = word(&mut token)?;
            let length = word(&mut token)?;
            let own = self.members.get(dataset).zip(token.split_off(..length)).zip(rows.split_off(..reads));
            let ((member, token), rows) = own.ok_or_else(foreign_plan)?;
            let assembled = member.sampler.assemble(token, rows, |length| vec![0; length]);
            *part = assembled.map_err(|error| Error::Data(format!("datasets[{dataset}]: {error}")))?;
        }
        if !rows.is_empty() || !token.is_empty() {
            return Err(foreign_plan());
        }
        self.columns.iter().map(|column| column.join(&datasets, &parts, &mut place)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::{Episode, Field, FieldKind};
    use crate::dtype::Dtype;

    #[test]
    fn each_output_is_placed_once() {
        let fields = vec![Field::new("action", Dtype::Uint8, &[2], FieldKind::Array)];
        let catalog = Catalog { episodes: vec![Episode { number: 0, steps: 4 }], fields, ..Catalog::default() };
        for recipe in ["{}", r#"{"datasets": [{"path": "a"}, {"path": "b"}]}"#] {
            let recipe = Recipe::from_json(recipe).unwrap();
            let catalogs = vec![catalog.clone(); recipe.members().len()];
            let mixture = Mixture::new(&catalogs, &recipe).unwrap();
            let plan = mixture.plan(0, 0, &mixture.order(0, 0, true, 0, 3)).unwrap();
            let row: &[u8] = &[7, 9];
            let rows = vec![row; plan.reads.len()];

            let mut placed: Vec<Output> = Vec::new();
            let place = |output: &Output, length: usize| {
                assert_eq!(length as u64, 3 * output.bytes());
                placed.push(output.clone());
                vec![0xff_u8; length]
            };
            let batch = mixture.assemble_into(&plan.token, &rows, place).unwrap();
            placed.sort_by_key(|output| output.name.clone());
            assert_eq!(Vec::from_iter(&placed), mixture.outputs());
            assert_eq!(batch, mixture.assemble(&plan.token, &rows, |length| vec![0_u8; length]).unwrap());
        }
    }
}
