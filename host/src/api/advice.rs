//! Which setting would speed up a run.

use epifeed_core::Recipe;

use super::report::Monitor;
use crate::runtime::Engine;
use crate::runtime::meter::{Count, Stage};
use crate::storage::{Location, describe_bytes};

/// A stage with a smaller share of the work is not worth tuning.
const TELLING_SHARE: f64 = 0.3;

impl Monitor {
    /// Nothing, if one of the caches has room for all of the decoded data.
    pub(super) fn disk_cache_advice(&self) -> Option<String> {
        if self.feed.cacheable_bytes() <= self.options.cache_budget() {
            return None;
        }
        let needed = describe_bytes(self.feed.shelvable_bytes());
        let Some(disk) = self.feed.disk_cache() else {
            let held = describe_bytes(self.options.cache_budget());
            let remedy = "set disk_cache to a folder on a local disk with that much room";
            return Some(format!(
                "memory holds {held} of the {needed} of decoded data; {remedy}, and each frame is decoded only once"
            ));
        };
        if disk.has_failed() {
            return Some(format!("the disk_cache could not be written; give it a disk with room for {needed}"));
        }
        let budget = describe_bytes(disk.budget());
        let remedy = "raise disk_cache_bytes, or choose a larger disk";
        disk.has_filled_up()
            .then(|| format!("the disk_cache is full at {budget}, and the decoded data takes {needed}; {remedy}"))
    }

    fn advice_on_slow_reads(&self) -> &'static str {
        if self.meter.total(Count::RowsFromDisk) > self.meter.total(Count::RowsFromDataset) {
            return "reading the disk cache is the limit; put it on a faster disk, or choose a smaller `resize`";
        }
        self.feed.read_ahead_location().unwrap_or(&Location::default()).advice_on_slow_reads()
    }

    /// For a run that has been through this many whole `epochs`.
    pub(super) fn advice(&self, epochs: u64) -> Vec<String> {
        let Self { feed, options, meter, .. } = self;
        let weighs = |stage: Stage| meter.share(stage) > TELLING_SHARE;
        let recipes: Vec<&Recipe> = feed.datasets().iter().map(|bound| &bound.recipe).collect();
        let mut fields = recipes.iter().flat_map(|recipe| recipe.fields.iter().flat_map(|fields| fields.values()));
        let needed = feed.cacheable_bytes();
        let budget = options.cache_budget();
        let reads = needed > 0 && !weighs(Stage::Assembling);
        let fits = needed <= budget;
        let step_bytes = needed / feed.datasets().iter().map(|bound| bound.sampler.samples()).sum::<u64>();
        let pool_bytes = recipes.iter().filter_map(|recipe| recipe.block_shuffle);
        let pool_bytes: u64 = pool_bytes
            .map(|rule| (u64::from(rule.size) * u64::from(rule.blocks)).saturating_mul(step_bytes))
            .fold(0, u64::saturating_add);
        let keeps_size = feed.datasets().iter().any(|bound| {
            let outputs = bound.sampler.outputs();
            let fields = bound.recipe.fields_of(&bound.catalog);
            outputs.iter().any(|output| output.picture.is_some() && fields[&*output.name].resize.is_none())
        });
        let [needed_size, budget_size, pool_size] = [needed, budget, pool_bytes].map(describe_bytes);
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let disk_cache_advice = self.disk_cache_advice();
        // Whether later epochs will decode again.
        let repeats = reads && disk_cache_advice.is_some();
        let is_filling_disk =
            feed.disk_cache().is_some() && disk_cache_advice.is_none() && meter.total(Count::RowsFromDataset) > 0;

        let rules = [
            (
                reads && fits && epochs < 2,
                format!("all {needed_size} of decoded data fit in the cache, so later epochs will decode nothing"),
            ),
            (repeats, disk_cache_advice.unwrap_or_default()),
            (
                reads && !fits && is_filling_disk && epochs < 2,
                "the disk cache is being filled, so later epochs and runs will be faster; `epifeed cache fill` does \
                 that ahead of time"
                    .into(),
            ),
            (
                reads && !fits && needed < options.memory_share() / 2,
                format!("raise cache_bytes to {needed}, which holds all of the decoded data"),
            ),
            (
                repeats && self.is_shuffled && pool_bytes == 0,
                format!(
                    "the cache holds {budget_size} of {needed_size}; with `block_shuffle` in the recipe and room for \
                     size x blocks steps of {step_bytes} bytes, each frame is decoded about once an epoch"
                ),
            ),
            (
                repeats && self.is_shuffled && pool_bytes > budget,
                format!("the open blocks take {pool_size}; raise cache_bytes to that, or lower block_shuffle.blocks"),
            ),
            (
                keeps_size && (!fits || weighs(Stage::Assembling)),
                "set `resize`: pictures are cached and copied at that size".into(),
            ),
            (
                weighs(Stage::Assembling)
                    && fields.clone().any(|field| field.augment.is_some() && field.prescale.is_none()),
                "set `prescale`, so that `augment` works on smaller pictures".into(),
            ),
            (
                weighs(Stage::Assembling)
                    && fields.any(|field| {
                        field.resize.is_some()
                            && (field.mean.is_some() || field.normalize.is_some() || field.dtype.is_some())
                    }),
                "leave pictures as uint8 and normalise them on the GPU, which moves a quarter of the bytes".into(),
            ),
            (
                weighs(Stage::Reading) && (feed.read_ahead_location().is_some() || needed > 0),
                self.advice_on_slow_reads().into(),
            ),
            (options.engine == Engine::Wasm, "the native engine is faster, and gives the same bytes".into()),
            (self.threads < cores && !feed.is_resident(), format!("raise `threads`; there are {cores} cores")),
        ];
        let advice: Vec<String> = rules.into_iter().filter_map(|(applies, text)| applies.then_some(text)).collect();
        if advice.is_empty() {
            vec!["no setting stands out; what is left takes more cores or smaller samples".into()]
        } else {
            advice
        }
    }
}
