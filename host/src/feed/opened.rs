//! All that does not change once the datasets are open, and the sizes that follow from it.

use std::sync::Arc;

use epifeed_core::{Pick, Plan};

use super::cache::{self, Cache};
use super::disk::shelf_of;
use super::input::BoundInput;
use super::request::Request;
use super::tables::Tables;
use crate::bind::{Binding, BoundDataset, Embedder};
use crate::engine::{self, Core};
use crate::runtime::machine::machine_memory;
use crate::runtime::{Context, Options, platform};
use crate::storage::{DiskCache, Location, Shelf};
use crate::{Error, Result};

/// A read from a file takes about as long as copying this many bytes.
const READ_COST_BYTES: u64 = 16 << 10;

/// Any number of threads and forked processes share it.
pub(crate) struct Feed {
    pub binding: Binding,
    /// Samples come from here, and not from the binding's linked core.
    pub core: Arc<dyn Core>,
    pub(super) inputs: Vec<BoundInput>,
    pub(super) tables: Tables,
    /// About one sample's work in the dataset where it is most, as the bytes that could be copied in that time.
    pub(super) sample_work_bytes: u64,
}

fn is_cached(tables: &Tables, input: u32, bound: &BoundInput) -> bool {
    !tables.holds(input) && !bound.is_direct
}

impl Feed {
    pub fn new(binding: Binding, options: &Options, context: &Context) -> Result<Arc<Self>> {
        let mut inputs: Vec<BoundInput> = (binding.datasets.iter())
            .flat_map(|dataset| dataset.sampler.inputs().iter().map(|input| BoundInput::new(dataset, input)))
            .collect();
        if inputs.iter().any(|bound| bound.input.is_picture()) {
            platform::keep_freed_memory();
        }
        let tables = Tables::new(&inputs, options.memory_share() / 4, context)?;
        let owners = binding.datasets.iter().flat_map(|dataset| dataset.sampler.inputs().iter().map(move |_| dataset));
        for ((number, bound), dataset) in (0..).zip(&mut inputs).zip(owners) {
            if is_cached(&tables, number, bound) {
                bound.shelf = shelf_of(dataset, &bound.input);
            }
        }
        let catalogs: Vec<_> = binding.datasets.iter().map(|dataset| &dataset.catalog).collect();
        let core = engine::start(options.engine, &binding.mixture, &catalogs, &binding.recipe)?;
        let mut feed = Self { binding, core, inputs, tables, sample_work_bytes: 0 };
        feed.sample_work_bytes = feed.estimate_sample_work()?;
        Ok(Arc::new(feed))
    }

    /// From the plan of each dataset's middle sample.
    fn estimate_sample_work(&self) -> Result<u64> {
        let mut most = 0;
        let mut first = 0;
        for dataset in self.datasets() {
            let sample = first + dataset.sampler.samples() / 2;
            let plan = self.binding.mixture.plan(0, 0, &[Pick { sample, occurrence: 0 }])?;
            let reads = plan.reads.iter().filter(|read| !self.tables.holds(read.input)).count() as u64;
            let copied = self.bytes_beyond_tables(&plan).max(self.sample_bytes());
            most = copied.saturating_add(reads * READ_COST_BYTES).max(most);
            first += dataset.sampler.samples();
        }
        Ok(most)
    }

    /// Of the rows that a plan reads, by the largest that each input has had so far.
    pub(super) fn bytes_beyond_tables(&self, plan: &Plan) -> u64 {
        let reads = plan.reads.iter().filter(|read| !self.tables.holds(read.input));
        reads
            .map(|read| u64::from(read.count).saturating_mul(self.inputs[read.input as usize].largest_row_bytes()))
            .fold(0, u64::saturating_add)
    }

    pub fn datasets(&self) -> &[BoundDataset] {
        &self.binding.datasets
    }

    /// In an epoch.
    pub fn samples(&self) -> u64 {
        self.binding.mixture.samples()
    }

    pub fn sample_bytes(&self) -> u64 {
        self.binding.mixture.sample_bytes() + self.binding.embedders.iter().map(Embedder::sample_bytes).sum::<u64>()
    }

    /// Refuses a batch that could not be allocated, before trying.
    pub fn batch_bytes(&self, samples: u64) -> Result<u64> {
        // Planning takes memory for every sample, however small it is.
        let bytes = samples.saturating_mul(self.sample_bytes() + 128);
        if bytes > machine_memory() / 4 || samples > u32::MAX.into() {
            let megabytes = bytes / 1_000_000;
            let cause =
                format!("a batch of {samples} would take {megabytes} MB, over a quarter of this machine's memory");
            let remedy = "lower batch_size, or ask for fewer `offsets` or a smaller `resize`";
            return Err(Error::usage(cause).with_remedy(remedy));
        }
        Ok(bytes)
    }

    /// The whole batch in one plan.
    pub(super) fn plan(&self, request: &Request) -> Result<Plan> {
        self.core.plan(request.seed, request.epoch, &request.picks(&*self.core)?)
    }

    /// Whether batches can be made without reading anything.
    pub fn is_resident(&self) -> bool {
        self.tables.is_complete()
    }

    /// Whether all rows are in memory, or are read from a local disk as they are assembled.
    pub(super) fn has_nothing_to_load(&self) -> bool {
        self.tables.is_loaded() && self.cached_inputs().next().is_none() && self.read_ahead_location().is_none()
    }

    /// An error of bad data tells the user to restore a file, so the next read of it may find other bytes.
    pub(super) fn allow_mending(&self, error: &Error) {
        if let Some(file) = error.file().filter(|_| error.is_bad_data()) {
            self.locations().for_each(|location| location.allow_mending(file));
        }
    }

    /// For each input, one of the places that it is read from.
    pub fn locations(&self) -> impl Iterator<Item = &Location> {
        self.inputs.iter().map(|input| &input.location)
    }

    /// A place that the inputs are read from, if there is one where reading ahead pays.
    pub fn read_ahead_location(&self) -> Option<&Location> {
        self.locations().find(|location| location.wants_read_ahead())
    }

    pub(super) fn is_cached(&self, input: u32) -> bool {
        is_cached(&self.tables, input, &self.inputs[input as usize])
    }

    /// Those whose rows go through the caches.
    pub fn cached_inputs(&self) -> impl Iterator<Item = &BoundInput> {
        (0..).zip(&self.inputs).filter(|(input, _)| self.is_cached(*input)).map(|(_, bound)| bound)
    }

    /// The one that all of its datasets share.
    pub fn disk_cache(&self) -> Option<&DiskCache> {
        Some(self.datasets()[0].disk.as_ref()?.whole())
    }

    /// About how much this feed could put in a cache.
    pub fn cacheable_bytes(&self) -> u64 {
        self.cached_inputs()
            .map(|bound| bound.steps.saturating_mul(cache::weight(bound.usual_row_bytes)))
            .fold(0, u64::saturating_add)
    }

    /// As [`Self::cacheable_bytes`], for the disk cache.
    pub fn shelvable_bytes(&self) -> u64 {
        let bytes =
            |bound: &BoundInput| Shelf::most_bytes(bound.steps, bound.usual_row_bytes, bound.source.episodes().total());
        self.cached_inputs().map(bytes).fold(0, u64::saturating_add)
    }

    pub(super) fn new_cache(&self, budget: u64) -> Cache {
        // Pictures that keep their stored size may be larger than the first, so nothing says that all fit.
        let vary = self.cached_inputs().any(|bound| bound.input.is_picture() && bound.input.row_bytes.is_none());
        let total = if vary { u64::MAX } else { self.cacheable_bytes() };
        let lightest = self.cached_inputs().map(|bound| cache::weight(bound.usual_row_bytes)).min();
        let rows = (0..)
            .zip(&self.inputs)
            .map(|(input, bound)| if self.is_cached(input) { bound.source.episodes().total() } else { 0 });
        Cache::new(budget, total, lightest.unwrap_or(1)).with_resident_slots(&rows.collect::<Vec<_>>())
    }
}
