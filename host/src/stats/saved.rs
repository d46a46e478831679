//! Saved statistics, as `epifeed stats --out` writes them and a recipe's `stats` names them.
//!
//! Version 1 of a dataset's file is a JSON object with an entry under each field's name. An entry has these keys:
//!
//! - `version` is 1. A later version is refused.
//! - `of` has the field's keys that decide its values, such as `from` and `relative`. So statistics of absolute actions
//!   are refused for relative ones, and those of one window for another. It does not record the episodes. An entry
//!   without `of`, such as one of LeRobot's `stats.json`, is taken at its name.
//! - `min`, `max`, `mean`, `std`, `q01`, `q10`, `q50`, `q90`, `q99` and `count` are each a list in the shape of one
//!   step, or of its last axis where statistics go by channel. With `stats_per = "step"`, each is a list of those.
//!   Pooled statistics have no `q50`.
//!
//! A mixture's file holds such an object for each dataset, in the order of the recipe's `datasets`:
//!
//! ```text
//! {"version": 1, "datasets": [
//!   {"path": "arm.zarr", "fields": {"action": ENTRY}},
//!   {"path": "robot", "fields": {"action": ENTRY}}
//! ]}
//! ```
//!
//! `path` is as the recipe gives it, and pooled statistics are repeated under each dataset of the pool. A dataset finds
//! its own entries by its `path`, so datasets may be reordered or dropped. A path that is listed twice goes by its
//! position. `"FILE.json#PATH"` takes the entries of that path, in a mixture or in a recipe for one dataset.

use epifeed_core::recipe::FieldRecipe;
use epifeed_core::stats::Stats;

use serde_json::{Map, Value, json};

use super::{Subject, published};
use crate::runtime::Context;
use crate::source::parse_stats;
use crate::storage::Location;
use crate::{Error, Result};

const VERSION: u32 = 1;

/// The settings that change what a field's values mean. A picture's size hardly does.
fn meaning(steps: &FieldRecipe) -> Value {
    let mut steps = steps.clone();
    steps.resize = None;
    steps.filter = None;
    steps.fit = None;
    steps.turn = None;
    steps.settings()
}

/// A field's statistics, with what a file says of them.
pub(crate) struct Entry {
    pub stats: Stats,
    of: Value,
    pub(super) shape: Vec<u64>,
}

impl Subject<'_> {
    pub fn entry(&self, stats: Stats) -> Entry {
        Entry { stats, of: meaning(&self.steps), shape: self.shape.clone() }
    }
}

impl Entry {
    /// Values are nested in the field's shape.
    pub fn to_json(&self) -> Value {
        fn nest(values: &[f64], shape: &[u64]) -> Value {
            match shape {
                [] | [_] => json!(values),
                [outer, inner @ ..] => {
                    values.chunks(values.len() / *outer as usize).map(|part| nest(part, inner)).collect()
                }
            }
        }
        let values = Stats::NAMES
            .into_iter()
            .zip(self.stats.entries())
            .filter_map(|(name, numbers)| Some((name, nest(&numbers?.0, &self.shape))));
        [("version", VERSION.into()), ("of", self.of.clone())].into_iter().chain(values).collect()
    }
}

/// Takes each dataset's path, as the recipe gives it, and its entries.
pub(crate) fn mixture_file<'a>(datasets: impl Iterator<Item = (&'a str, Value)>) -> Value {
    let datasets = Value::from_iter(datasets.map(|(path, fields)| json!({"path": path, "fields": fields})));
    json!({"version": VERSION, "datasets": datasets})
}

/// A file's path, and the name after it that chooses among what it holds.
pub(super) fn split_entry(named: &str) -> (&str, Option<&str>) {
    match named.find(".json#") {
        Some(at) => (&named[..at + ".json".len()], Some(&named[at + ".json#".len()..])),
        None => (named, None),
    }
}

fn require_version(file: &Location, version: Option<&Value>) -> Result<()> {
    match version.filter(|version| **version != VERSION) {
        Some(version) => Err(Error::data(file, format!("the statistics are of version {version}"), "upgrade epifeed")),
        None => Ok(()),
    }
}

/// `chosen` is the name that the recipe gives after the file's.
pub(super) fn read(subject: &Subject, file: &Location, chosen: Option<&str>, context: &Context) -> Result<Stats> {
    let entries: Map<String, Value> = file.read_json(context)?;
    if let Some(Value::Array(datasets)) = entries.get("datasets") {
        require_version(file, entries.get("version"))?;
        return find(subject, file, of_dataset(subject, datasets, chosen).map_err(|error| error.in_file(file))?);
    }
    let blame = |error: Error| error.under(&format!("fields.{}: stats", subject.name)).in_file(file);
    if let Some(found) = published::find(subject, &entries, chosen).map_err(blame)? {
        return Ok(found);
    }
    if let Some(chosen) = chosen {
        let refusal = Error::usage(format!("\"#{chosen}\" chooses nothing, as these statistics go by field"));
        return Err(refusal.in_file(file).with_remedy("name the file alone"));
    }
    find(subject, file, &entries)
}

/// The entries of the subject's dataset, among those of a mixture.
fn of_dataset<'a>(subject: &Subject, datasets: &'a [Value], chosen: Option<&str>) -> Result<&'a Map<String, Value>> {
    let path = chosen.or(subject.membership.map(|member| member.path));
    // A mixture may list one path twice.
    let in_place = subject.membership.and_then(|member| datasets.get(member.position));
    let found = in_place.into_iter().chain(datasets).find(|dataset| dataset["path"].as_str() == path);
    found.and_then(|dataset| dataset["fields"].as_object()).ok_or_else(|| {
        let paths = Vec::from_iter(datasets.iter().filter_map(|dataset| dataset["path"].as_str())).join(", ");
        Error::usage(format!("these are the statistics of a mixture of {paths}"))
            .with_remedy("save them anew, or name one of those after the file, as in \"FILE.json#PATH\"")
    })
}

fn find(subject: &Subject, file: &Location, entries: &Map<String, Value>) -> Result<Stats> {
    entries.values().try_for_each(|entry| require_version(file, entry.get("version")))?;
    let find = |name: &str, steps: &FieldRecipe, by_name: bool| {
        let described = entries
            .get(name)
            .into_iter()
            .chain(entries.values())
            .find(|entry| entry.get("of") == Some(&meaning(steps)));
        let entry = described.or(entries.get(name).filter(|entry| by_name && entry.get("of").is_none()));
        entry.map(parse_stats).ok_or_else(|| {
            let cause = format!("there are no statistics here of {name:?} as the recipe makes it");
            Error::usage(cause)
                .in_file(file)
                .with_remedy("save them with `epifeed stats DATASET --recipe RECIPE --out FILE`")
        })
    };
    let as_stored = subject.changing_key().is_none();
    find(&subject.name, &subject.steps, as_stored && subject.picks.is_none()).or_else(|missing| {
        let by_parts = subject.joined(|name| find(name, &FieldRecipe::default().before_normalizing(name), true));
        by_parts.ok().filter(|_| as_stored && subject.steps.stats_per.is_none()).ok_or(missing)
    })
}
