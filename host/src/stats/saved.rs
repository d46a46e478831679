//! Statistics as JSON: one entry a field.
//!
//! Our entries carry a `version`, and say in `of` which values they describe. Entries without
//! these, such as those of LeRobot's `stats.json`, are taken at their name.

use epifeed_core::recipe::FieldRecipe;
use epifeed_core::stats::Stats;

use serde_json::{Map, Value, json};

use super::Subject;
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
    steps.settings()
}

impl Subject<'_> {
    /// Values are nested in the field's shape.
    pub fn entry(&self, stats: &Stats) -> Value {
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
            .zip(stats.entries())
            .filter_map(|(name, numbers)| Some((name, nest(&numbers?.0, &self.shape))));
        [("version", VERSION.into()), ("of", meaning(&self.steps))].into_iter().chain(values).collect()
    }
}

pub(super) fn read(subject: &Subject, file: &Location, context: &Context) -> Result<Stats> {
    let entries: Map<String, Value> = file.read_json(context)?;
    if let Some(version) =
        entries.values().filter_map(|entry| entry.get("version")).find(|version| **version != VERSION)
    {
        return Err(Error::data(file, format!("the statistics are of version {version}"), "upgrade epifeed"));
    }
    let find = |name: &str, steps: &FieldRecipe, by_name: bool| {
        let described = entries.values().find(|entry| entry.get("of") == Some(&meaning(steps)));
        let entry = described.or(entries.get(name).filter(|entry| by_name && entry.get("of").is_none()));
        entry.map(parse_stats).ok_or_else(|| {
            let cause = format!("there are no statistics here of {name:?} as the recipe makes it");
            Error::usage(cause)
                .in_file(file)
                .with_remedy("save them with `epifeed stats DATASET --recipe RECIPE --out FILE`")
        })
    };
    let as_stored = subject.changing_key().is_none();
    find(&subject.name, &subject.steps, as_stored).or_else(|missing| {
        let by_parts = subject.joined(|name| find(name, &FieldRecipe::default().before_normalizing(name), true));
        by_parts.ok().filter(|_| as_stored && subject.steps.stats_per.is_none()).ok_or(missing)
    })
}
