//! Samples by index.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use epifeed_core::Pick;
use ndarray::{ArrayD, ArrayViewD, Axis, CowArray};

use crate::batch::Pool;
use crate::feed::{Cache, Feed};
use crate::parallel::Crew;
use crate::sync::PerProcess;
use crate::{Batch, Error, Options, Recipe, Result};

/// Enough for a batch of samples that were made one by one. No more are ever kept than were in use at once.
const SPARE_BUFFERS: usize = 128;

/// Recorded episodes bound to a recipe. It can be shared between threads and used after a fork.
pub struct Dataset {
    pub(crate) feed: Arc<Feed>,
    pub(crate) options: Options,
    pub(crate) crew: Crew,
    cache: PerProcess<OnceLock<Cache>>,
    pool: Arc<Pool>,
}

impl Dataset {
    /// Recognises the format from the files, checks the recipe against them, and computes or
    /// loads the statistics that it needs. Nothing is written into the dataset.
    pub fn open(path: impl AsRef<Path>, recipe: &Recipe, options: &Options) -> Result<Self> {
        let crew = options.crew()?;
        Ok(Self::over(Arc::new(Feed::open(path.as_ref(), recipe, options, &crew)?), options.clone(), crew))
    }

    pub(crate) fn over(feed: Arc<Feed>, options: Options, crew: Crew) -> Self {
        Self { feed, options, crew, cache: PerProcess::default(), pool: Pool::new(SPARE_BUFFERS) }
    }

    /// The same dataset for one of `workers` processes that divide this one's cores and memory.
    #[doc(hidden)]
    pub fn for_worker(&self, workers: usize) -> Result<Self> {
        let options = Options { processes: self.options.processes.saturating_mul(workers), ..self.options.clone() };
        let crew = options.crew()?;
        Ok(Self::over(self.feed.clone(), options, crew))
    }

    /// The number of samples in an epoch: at least 1.
    pub fn samples(&self) -> u64 {
        self.feed.mixture.samples()
    }

    /// The recipe with literal statistics, and `episodes` in place of filters that read data.
    pub fn resolved_recipe(&self) -> &Recipe {
        &self.feed.recipe
    }

    /// The threads that read and decode.
    pub fn threads(&self) -> usize {
        self.crew.threads
    }

    /// The budget of each loader's cache, and of this dataset's own.
    pub fn cache_bytes(&self) -> u64 {
        self.options.cache_budget()
    }

    /// The samples with these indices in stored order, as one batch. `seed` and `epoch` key their draws.
    /// Under a recipe with weights, the indices are positions in the epoch's shuffled order instead.
    pub fn get(&self, indices: &[u64], seed: u64, epoch: u64) -> Result<Batch> {
        if let Some(index) = indices.iter().find(|&&index| index >= self.samples()) {
            return Err(Error::usage(format!("there is no sample {index} among {}", self.samples())));
        }
        let pick = |&index: &u64| match self.feed.mixture.is_weighted() {
            true => self.feed.core.order(seed, epoch, true, index, 1).map(|picks| picks[0]),
            false => Ok(Pick { sample: index, occurrence: 0 }),
        };
        self.get_picks(&indices.iter().map(pick).collect::<Result<Vec<_>>>()?, seed, epoch)
    }

    #[doc(hidden)]
    pub fn get_picks(&self, picks: &[Pick], seed: u64, epoch: u64) -> Result<Batch> {
        self.feed.batch_bytes(picks.len() as u64)?;
        self.feed.batch(&self.feed.core.plan(seed, epoch, picks)?, self.cache(), &self.pool, &self.crew)
    }

    /// For each key, a batch of one sample that it chooses and keys the draws of. Threads share the work.
    #[doc(hidden)]
    pub fn get_any(&self, keys: &[u64], seed: u64, epoch: u64) -> Result<Vec<Batch>> {
        self.feed.batch_bytes(keys.len() as u64)?;
        self.crew.map("", keys, |&occurrence, watch| {
            let pick = Pick { sample: self.feed.members[0].sampler.any_sample(&[seed, epoch, occurrence]), occurrence };
            let crew = Crew { threads: self.crew.threads / keys.len(), watch: watch.clone() };
            self.feed.batch(&self.feed.core.plan(seed, epoch, &[pick])?, self.cache(), &self.pool, &crew)
        })
    }

    #[doc(hidden)]
    pub fn preload(&self) -> Result<()> {
        self.feed.preload(self.cache(), &self.crew)
    }

    fn cache(&self) -> &Cache {
        self.cache.get().get_or_init(|| self.feed.new_cache(self.options.cache_budget()))
    }

    #[doc(hidden)]
    pub fn is_picture(&self, field: &str) -> bool {
        self.feed.mixture.outputs().iter().any(|output| &*output.name == field && output.picture.is_some())
    }

    /// Applies a field's `divide` and normalisation to values with any leading axes, such as a robot's live state.
    /// The levels of an 8-bit picture run from 0 to 1 here. A mixture needs the `dataset` whose statistics apply.
    pub fn normalize(&self, field: &str, values: ArrayViewD<f64>, dataset: Option<usize>) -> Result<ArrayD<f64>> {
        self.map_values(field, values, dataset, false)
    }

    /// Undoes both, such as for a policy's output. Padding from `width` is dropped.
    pub fn unnormalize(&self, field: &str, values: ArrayViewD<f64>, dataset: Option<usize>) -> Result<ArrayD<f64>> {
        self.map_values(field, values, dataset, true)
    }

    fn map_values(
        &self,
        field: &str,
        values: ArrayViewD<f64>,
        dataset: Option<usize>,
        is_inverse: bool,
    ) -> Result<ArrayD<f64>> {
        let members = &self.feed.members;
        let member = dataset.or((members.len() == 1).then_some(0)).and_then(|dataset| members.get(dataset));
        let member = member.ok_or_else(|| {
            Error::usage("each dataset has its own statistics")
                .with_remedy(format!("give `dataset`, from 0 to {}", members.len() - 1))
        })?;
        let Some(step) = member.sampler.normalized_shape(field) else {
            return Err(Error::usage(format!("the recipe normalises no field {field:?}")));
        };
        let step: Vec<usize> = step.iter().map(|&side| side as usize).collect();
        let mut values = CowArray::from(values);
        if let Some(slots) = values.shape().last().and_then(|&len| member.sampler.slots(field, len, is_inverse)) {
            values = values.select(Axis(values.ndim() - 1), &slots).into();
        }
        if !values.shape().ends_with(&step) {
            return Err(Error::usage(format!(
                "values of {field:?} must end in the shape {step:?}, not {:?}",
                values.shape()
            )));
        }
        let mut flat: Vec<f64> = values.iter().copied().collect();
        member.sampler.map_values(field, &mut flat, is_inverse);
        ArrayD::from_shape_vec(values.raw_dim(), flat).map_err(Error::usage)
    }
}
