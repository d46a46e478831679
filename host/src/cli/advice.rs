//! Which setting would speed up the run that `bench` has measured.

use epifeed_core::Recipe;

use crate::api::Dataset;
use crate::runtime::Engine;
use crate::runtime::meter::{Reading, Stage};
use crate::storage::Location;

/// A stage with a smaller share of the work is not worth tuning.
const TELLING_SHARE: f64 = 0.3;

pub(super) fn advice(dataset: &Dataset, reading: &Reading, samples: u64, shuffled: bool) -> Vec<String> {
    let Dataset { feed, options, .. } = dataset;
    let total: f64 = reading.seconds.iter().sum();
    let weighs = |stage: Stage| reading.seconds[stage as usize] > TELLING_SHARE * total;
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
    let slowest_storage = feed.read_ahead_location();
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let megabytes = |bytes: u64| format!("{:.1} MB", bytes as f64 / 1e6);

    let rules = [
        (
            reads && fits && samples < 2 * dataset.samples(),
            format!("all {} of decoded data fit in the cache, so later epochs will decode nothing", megabytes(needed)),
        ),
        (
            reads && !fits && needed < options.memory_share() / 2,
            format!("raise cache_bytes to {needed}, which holds all of the decoded data"),
        ),
        (
            reads && !fits && shuffled && pool_bytes == 0,
            format!(
                "the cache holds {} of {}; with `block_shuffle` in the recipe and room for size x blocks steps of {step_bytes} bytes, each frame is decoded about once an epoch",
                megabytes(budget),
                megabytes(needed)
            ),
        ),
        (
            reads && !fits && shuffled && pool_bytes > budget,
            format!(
                "the open blocks take {}; raise cache_bytes to that, or lower block_shuffle.blocks",
                megabytes(pool_bytes)
            ),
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
            weighs(Stage::Reading) && (slowest_storage.is_some() || needed > 0),
            slowest_storage.unwrap_or(&Location::default()).advice_on_slow_reads().into(),
        ),
        (options.engine == Engine::Wasm, "the native engine is faster, and gives the same bytes".into()),
        (dataset.threads() < cores && !feed.is_resident(), format!("raise `threads`; there are {cores} cores")),
    ];
    let advice: Vec<String> = rules.into_iter().filter_map(|(applies, text)| applies.then_some(text)).collect();
    if advice.is_empty() {
        vec!["no setting stands out; what is left takes more cores or smaller samples".into()]
    } else {
        advice
    }
}
