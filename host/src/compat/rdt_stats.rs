//! An entry of RDT's `dataset_stat.json`.

use std::path::Path;

use epifeed_core::Recipe;
use epifeed_core::recipe::{FieldRecipe, Numbers};
use epifeed_core::stats::SparseStats;
use serde_json::{Value, json};

use crate::api::Dataset;
use crate::runtime::Options;
use crate::{Error, Result};

const BATCH: usize = 4096;

/// Of a field's stored values at every anchor of the recipe, divided and in their slots.
pub(crate) fn entry(path: &Path, recipe: &Recipe, field: &str, name: &str, options: &Options) -> Result<Value> {
    let given = recipe.fields.as_ref().and_then(|fields| fields.get(field)).ok_or_else(|| {
        Error::usage(format!("the recipe has no field {field:?}"))
            .with_remedy("name the one that holds the state with --field")
    })?;
    let mut plain = FieldRecipe::default();
    let mut recipe = recipe.clone();
    plain.from = given.from.clone();
    plain.dimensions = given.dimensions.clone();
    plain.poses = given.poses.clone();
    plain.subtract = given.subtract.clone();
    plain.divide = given.divide.clone();
    plain.slots = given.slots.clone();
    plain.width = given.width;
    plain.dtype = Some(epifeed_core::Dtype::Float64);
    recipe.fields = Some([(field.to_owned(), plain)].into());
    recipe.repeat = None;
    recipe.episode_weights = None;
    recipe.epoch_samples = None;
    let dataset = Dataset::open(path, &recipe, options)?;

    let mut stats = None;
    for start in (0..dataset.samples()).step_by(BATCH) {
        dataset.context.progress("Statistics", start as usize, dataset.samples() as usize);
        let batch = dataset.get(&Vec::from_iter((start..dataset.samples()).take(BATCH)), 0, 0)?;
        let values = batch.array::<f64>(field)?;
        let width = (values.len() / batch.size()).max(1);
        stats.get_or_insert_with(|| SparseStats::new(width)).add(values.as_slice().expect("a batch is contiguous"));
    }
    let stats = stats.expect("a dataset has a sample").finish();
    let list = |numbers: Option<Numbers>| numbers.unwrap_or_default().0;
    Ok(json!({
        "dataset_name": name, "state_mean": list(stats.mean), "state_std": list(stats.std),
        "state_min": list(stats.min), "state_max": list(stats.max),
    }))
}
