//! Which setting would speed up the run that `bench` has measured.

use crate::meter::{Reading, Stage};
use crate::{Dataset, Engine, Recipe};

/// A stage with a smaller share of the work is not worth tuning.
const TELLING_SHARE: f64 = 0.3;

pub(super) fn advice(dataset: &Dataset, reading: &Reading, samples: u64, shuffled: bool) -> Vec<String> {
    let Dataset { feed, options, crew, .. } = dataset;
    let total: f64 = reading.seconds.iter().sum();
    let weighs = |stage: Stage| reading.seconds[stage as usize] > TELLING_SHARE * total;
    let recipes: Vec<&Recipe> = feed.members.iter().map(|member| &member.recipe).collect();
    let mut fields = recipes.iter().flat_map(|recipe| recipe.fields.iter().flat_map(|fields| fields.values()));
    let (needed, budget) = (feed.cacheable_bytes(), options.cache_budget());
    let (reads, fits) = (needed > 0 && !weighs(Stage::Assembling), needed <= budget);
    let step_bytes = needed / feed.members.iter().map(|member| member.sampler.samples()).sum::<u64>();
    let pool_bytes = recipes.iter().filter_map(|recipe| recipe.block_shuffle);
    let pool_bytes: u64 = pool_bytes
        .map(|rule| (u64::from(rule.size) * u64::from(rule.blocks)).saturating_mul(step_bytes))
        .fold(0, u64::saturating_add);
    let keeps_size = feed.members.iter().any(|member| {
        let (outputs, fields) = (member.sampler.outputs(), member.recipe.fields_of(&member.catalog));
        outputs.iter().any(|output| output.picture.is_some() && fields[&*output.name].resize.is_none())
    });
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
            weighs(Stage::Reading) && feed.is_remote(),
            "the network is the limit; raise `threads` above the cores, or copy the dataset to a local disk".into(),
        ),
        (
            weighs(Stage::Reading) && !feed.is_remote() && needed > 0,
            "the disk is the limit; raise `threads` above the cores, or use a faster one".into(),
        ),
        (options.engine == Engine::Wasm, "the native engine is faster, and gives the same bytes".into()),
        (crew.threads < cores && !feed.is_resident(), format!("raise `threads`; there are {cores} cores")),
    ];
    let advice: Vec<String> = rules.into_iter().filter_map(|(applies, text)| applies.then_some(text)).collect();
    if advice.is_empty() {
        vec!["no setting stands out; what is left takes more cores or smaller samples".into()]
    } else {
        advice
    }
}
