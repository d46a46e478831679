//! Samples by index.

use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use epifeed_core::{Pick, Processor, Recipe, Sampler};
use ndarray::{ArrayD, ArrayViewD, Axis, CowArray};

use super::Info;
use crate::bind::Binding;
use crate::engine::Batch;
use crate::feed::{Batcher, Feed, InFlight, Request, Samples};
use crate::runtime::sync::PerProcess;
use crate::runtime::{Context, Options};
use crate::storage::DiskCache;
use crate::{Error, Result};

/// Enough for a batch of samples that were made one by one. No more are ever kept than were in use at once.
const SPARE_BUFFERS: usize = 128;

/// Recorded episodes bound to a recipe. It can be shared between threads and used after a fork.
pub struct Dataset {
    pub(crate) feed: Arc<Feed>,
    pub(crate) options: Options,
    pub(crate) context: Context,
    /// How long it took to open.
    pub(super) opening: Duration,
    batcher: PerProcess<OnceLock<Arc<Batcher>>>,
}

impl Dataset {
    /// Recognises the format from the files, checks the recipe against them, and computes or
    /// loads the statistics that it needs. Nothing is written into the dataset.
    pub fn open(path: impl AsRef<Path>, recipe: &Recipe, options: &Options) -> Result<Self> {
        let context = options.context()?;
        let start = Instant::now();
        let disk = DiskCache::open(options, &context)?;
        let dataset = Self::new(Binding::open(path.as_ref(), recipe, disk.as_ref(), &context)?, options, context)?;
        Ok(Self { opening: start.elapsed(), ..dataset })
    }

    pub(crate) fn new(binding: Binding, options: &Options, context: Context) -> Result<Self> {
        let feed = Feed::new(binding, options, &context)?;
        Ok(Self { feed, options: options.clone(), context, opening: Duration::ZERO, batcher: PerProcess::default() })
    }

    /// Fails as opening a dataset would, if the disk cache of these options cannot be used.
    #[doc(hidden)]
    pub fn require_disk_cache(options: &Options) -> Result<()> {
        DiskCache::open(options, &options.context()?).map(drop)
    }

    /// The same dataset for one of `workers` processes that divide this one's cores and memory.
    #[doc(hidden)]
    pub fn for_worker(&self, workers: usize) -> Result<Self> {
        let options = Options { processes: self.options.processes.saturating_mul(workers), ..self.options.clone() };
        Ok(Self {
            feed: self.feed.clone(),
            context: options.context()?,
            options,
            opening: self.opening,
            batcher: PerProcess::default(),
        })
    }

    /// The number of samples in an epoch: at least 1.
    pub fn samples(&self) -> u64 {
        self.feed.samples()
    }

    /// The recipe with literal statistics, and `episodes` in place of filters that read data.
    ///
    /// For an evaluation, open the recipe that `recipe.for_evaluation(dataset.resolved_recipe(), Some("validation"))`
    /// gives, and run it under a `Schedule` with `each_once` and without `shuffle`. `None` as the part keeps the
    /// episodes.
    pub fn resolved_recipe(&self) -> &Recipe {
        &self.feed.binding.recipe
    }

    /// For each dataset of the recipe, the stored numbers of the episodes that samples come from.
    pub fn episodes(&self) -> Vec<Vec<i64>> {
        let datasets = self.feed.datasets().iter().enumerate();
        let numbers = datasets.map(|(position, dataset)| {
            self.feed.binding.mixture.draws_from(position).then(|| dataset.sampler.episode_numbers())
        });
        numbers.map(Option::unwrap_or_default).collect()
    }

    /// For each dataset of the recipe, what `epifeed inspect --json` prints.
    #[doc(hidden)]
    pub fn info(&self) -> Result<Vec<serde_json::Value>> {
        self.feed.datasets().iter().map(|dataset| Ok(Info::new(&*dataset.source, &self.context)?.to_json())).collect()
    }

    /// The recipe's work for a robot, which needs no dataset. A mixture needs the `dataset` whose robot that is.
    pub fn processor(&self, dataset: Option<usize>) -> Result<Processor> {
        let position = self.chosen(dataset)?;
        let bound = &self.feed.datasets()[position];
        Ok(Processor::new(&bound.catalog, &bound.recipe, &self.feed.binding.mixture, position)?)
    }

    /// The threads that read and decode.
    pub fn threads(&self) -> usize {
        self.context.threads()
    }

    /// The budget of each loader's cache, and of this dataset's own.
    pub fn cache_bytes(&self) -> u64 {
        self.options.cache_budget()
    }

    pub(crate) fn in_flight(&self, batch_bytes: u64) -> InFlight {
        InFlight::within(self.options.memory_share(), batch_bytes, self.threads())
    }

    /// The samples with these indices in stored order, as one batch. `seed` and `epoch` key their draws.
    /// Under a recipe with weights, the indices are positions in the epoch's shuffled order instead.
    pub fn get(&self, indices: &[u64], seed: u64, epoch: u64) -> Result<Batch> {
        if let Some(index) = indices.iter().find(|&&index| index >= self.samples()) {
            return Err(Error::usage(format!("there is no sample {index} among {}", self.samples())));
        }
        let pick = |&index: &u64| match self.feed.binding.mixture.is_weighted() {
            true => self.feed.core.order(seed, epoch, true, index, 1).map(|picks| picks[0]),
            false => Ok(Pick { sample: self.feed.binding.mixture.stored_sample(index), occurrence: 0 }),
        };
        self.get_picks(&indices.iter().map(pick).collect::<Result<Vec<_>>>()?, seed, epoch)
    }

    #[doc(hidden)]
    pub fn get_picks(&self, picks: &[Pick], seed: u64, epoch: u64) -> Result<Batch> {
        self.feed.batch_bytes(picks.len() as u64)?;
        self.batcher().batch(Request { seed, epoch, samples: Samples::Picks(picks.into()) }, &self.context)
    }

    /// For each key, a sample that it chooses and keys the draws of.
    #[doc(hidden)]
    pub fn get_any(&self, keys: &[u64], seed: u64, epoch: u64) -> Result<Batch> {
        let sampler = &self.feed.datasets()[0].sampler;
        let pick = |&occurrence: &u64| Pick { sample: sampler.any_sample(&[seed, epoch, occurrence]), occurrence };
        self.get_picks(&Vec::from_iter(keys.iter().map(pick)), seed, epoch)
    }

    #[doc(hidden)]
    pub fn preload(&self) -> Result<()> {
        self.batcher().preload(&self.context)
    }

    fn batcher(&self) -> &Arc<Batcher> {
        let new = || Batcher::new(&self.feed, self.cache_bytes(), self.in_flight(0), SPARE_BUFFERS);
        self.batcher.get().get_or_init(new)
    }

    /// Applies a field's `subtract`, `divide` and normalisation to values with any leading axes, such as a robot's live state.
    /// The levels of an 8-bit picture run from 0 to 1 here. A mixture needs the `dataset` whose statistics apply.
    pub fn normalize(&self, field: &str, values: ArrayViewD<f64>, dataset: Option<usize>) -> Result<ArrayD<f64>> {
        self.map_values(field, values, dataset, false)
    }

    /// As [`Self::normalize`], for values that were bytes. Those of a picture run from 0 to 255.
    #[doc(hidden)]
    pub fn normalize_bytes(&self, field: &str, values: ArrayViewD<f64>, dataset: Option<usize>) -> Result<ArrayD<f64>> {
        let mut values = values.as_standard_layout().into_owned();
        self.sampler(dataset)?.scale_levels(field, values.as_slice_mut().expect("the layout is standard"));
        self.normalize(field, values.view(), dataset)
    }

    /// Undoes both, such as for a policy's output. Padding from `width` is dropped.
    pub fn unnormalize(&self, field: &str, values: ArrayViewD<f64>, dataset: Option<usize>) -> Result<ArrayD<f64>> {
        self.map_values(field, values, dataset, true)
    }

    fn sampler(&self, dataset: Option<usize>) -> Result<&Sampler> {
        Ok(&self.feed.datasets()[self.chosen(dataset)?].sampler)
    }

    fn chosen(&self, dataset: Option<usize>) -> Result<usize> {
        let count = self.feed.datasets().len();
        dataset.or((count == 1).then_some(0)).filter(|&dataset| dataset < count).ok_or_else(|| {
            Error::usage("each dataset has its own statistics")
                .with_remedy(format!("give `dataset`, from 0 to {}", count - 1))
        })
    }

    fn map_values(
        &self,
        field: &str,
        values: ArrayViewD<f64>,
        dataset: Option<usize>,
        is_inverse: bool,
    ) -> Result<ArrayD<f64>> {
        let sampler = self.sampler(dataset)?;
        let Some(step) = sampler.normalized_shape(field) else {
            return Err(Error::usage(format!("the recipe normalises no field {field:?}")));
        };
        let step: Vec<usize> = step.iter().map(|&side| side as usize).collect();
        let mut values = CowArray::from(values);
        if let Some(slots) = values.shape().last().and_then(|&len| sampler.slots(field, len, is_inverse)) {
            values = values.select(Axis(values.ndim() - 1), &slots).into();
        }
        if !values.shape().ends_with(&step) {
            return Err(Error::usage(format!(
                "values of {field:?} must end in the shape {step:?}, not {:?}",
                values.shape()
            )));
        }
        let mut flat: Vec<f64> = values.iter().copied().collect();
        sampler.map_values(field, &mut flat, is_inverse);
        ArrayD::from_shape_vec(values.raw_dim(), flat).map_err(Error::usage)
    }
}
