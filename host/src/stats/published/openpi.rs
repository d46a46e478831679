//! openpi's `norm_stats.json`, whose entries have `mean`, `std`, `q01` and `q99`.
//!
//! openpi adds 1e-6 to each spread, and epifeed keeps its own formulas. Normalised values therefore differ by about
//! 1e-6 over the spread, which matters only in a dimension that hardly moves.

use std::collections::BTreeMap;

use epifeed_core::Recipe;
use epifeed_core::recipe::{Numbers, StatsSource};
use epifeed_core::stats::Stats;
use serde_json::{Map, Value, json};

use super::lacking;
use crate::source::parse_stats;
use crate::stats::{Entry, Subject};
use crate::{Error, Result};

/// openpi's names for LeRobot's columns.
const OPENPI_NAMES: [(&str, &str); 2] = [("observation.state", "state"), ("action", "actions")];

/// What openpi's own script describes. Serving refuses a file with any other entry.
const ENTRIES: [&str; 2] = ["state", "actions"];

/// Leaves a recipe with the fields that the file describes, so that nothing else is read.
pub(crate) fn keep_described_fields(recipe: &mut Recipe) -> Result<()> {
    recipe.fields.get_or_insert_default().retain(|name, _| ENTRIES.contains(&name.as_str()));
    for name in ENTRIES {
        let Some(field) = recipe.fields.as_ref().and_then(|fields| fields.get(name)) else {
            let cause = format!("openpi's statistics need a field {name:?}, which the recipe lacks");
            return Err(Error::usage(cause).with_remedy("give the field that name, and its stored one in `from`"));
        };
        // The robot would normalise with other numbers than training did.
        if *recipe.stats_source(field) != StatsSource::Computed {
            let cause = format!("fields.{name}: --openpi computes statistics, and the recipe takes others");
            return Err(
                Error::usage(cause).with_remedy("write the file from the recipe without `stats`, and name it there")
            );
        }
    }
    Ok(())
}

pub(crate) fn file(entries: &BTreeMap<String, Entry>) -> Result<Value> {
    let mut described = Map::new();
    for name in ENTRIES {
        let Some(Entry { stats, .. }) = entries.get(name).filter(|entry| entry.shape.len() == 1) else {
            let cause = format!("fields.{name}: openpi's statistics are of one stored vector for all steps");
            return Err(Error::usage(cause).with_remedy("take it from a vector, without stats_per = \"step\""));
        };
        let [mean, std, q01, q99] = [&stats.mean, &stats.std, &stats.q01, &stats.q99]
            .map(|numbers| numbers.as_ref().map(|Numbers(values)| values));
        described.insert(name.into(), json!({"mean": mean, "std": std, "q01": q01, "q99": q99}));
    }
    Ok(json!({"norm_stats": described}))
}

/// The first entry that has the field's name or a source's, or else openpi's name for one of those. Zeros that pad it
/// are dropped, and any other difference in width is left to be refused.
pub(super) fn find(subject: &Subject, entries: &Map<String, Value>, chosen: Option<&str>) -> Result<Stats> {
    let own = [vec![subject.name.clone()], subject.steps.sources(&subject.name)].concat();
    let renamed = own.iter().filter_map(|name| Some(OPENPI_NAMES.iter().find(|(column, _)| column == name)?.1));
    let names = chosen.map_or_else(|| own.iter().map(String::as_str).chain(renamed).collect(), |name| vec![name]);
    let entry = names.iter().find_map(|name| entries.get(*name)).ok_or_else(|| {
        lacking(format!("openpi's statistics have no entry {:?}", names[0]), entries.keys().map(String::as_str))
    })?;
    // Older checkpoints took them after padding to the model's width, with zeros.
    let unpadded = |Numbers(values): &Numbers| match values.split_at_checked(subject.dimensions()) {
        Some((own, padding)) if padding.iter().all(|value| value.abs() < 1e-9) => Numbers(own.into()),
        _ => Numbers(values.clone()),
    };
    let stats = parse_stats(entry);
    Ok(Stats::from_fn(|position| stats.entries()[position].map(unpadded)))
}
