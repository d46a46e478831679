//! The statistics that LeRobot's writer left, read only if someone asks.

use std::collections::BTreeMap;
use std::slice;

use epifeed_core::recipe::Numbers;
use epifeed_core::stats::Stats;
use once_cell::race::OnceBox;
use serde_json::Value;

use super::depth::DepthUnit;
use super::info::{Info, Version};
use super::json::read_json_lines;
use crate::Result;
use crate::runtime::Context;
use crate::source::parse_stats;
use crate::storage::Location;

const WHOLE_FILE: &str = "meta/stats.json";

type Entries = BTreeMap<String, Value>;

#[derive(Default)]
pub(super) struct StoredStats(OnceBox<(BTreeMap<String, Stats>, Location)>);

impl StoredStats {
    /// Those of a camera that `is_depth` come in millimetres, as its pictures do.
    pub fn of(&self, info: &Info, name: &str, is_depth: bool, context: &Context) -> Result<Option<(Stats, Location)>> {
        let (all, file) = self.0.get_or_try_init(|| read(info, context).map(Box::new))?;
        let unit =
            info.features.get(name).filter(|_| is_depth).map_or(1.0, |feature| f64::from(DepthUnit::new(feature).0));
        let in_millimetres = |stats: &Stats| {
            Stats::from_fn(|entry| {
                let factor = if Stats::NAMES[entry] == "count" { 1.0 } else { unit };
                stats.entries()[entry].map(|numbers| Numbers(numbers.0.iter().map(|value| value * factor).collect()))
            })
        };
        Ok(all.get(name).map(|stats| (in_millimetres(stats), file.clone())))
    }
}

fn read(info: &Info, context: &Context) -> Result<(BTreeMap<String, Stats>, Location)> {
    if let Some(file) = file_by_episode(info, context)? {
        return Ok((pool(&file, context)?.0, file));
    }
    let entries = whole_entries(info, context)?;
    Ok((entries.into_iter().map(|(name, entry)| (name, parse_stats(&entry))).collect(), info.root.join(WHOLE_FILE)))
}

/// Each feature's entry, in the stored shapes and units. Those of v2.1 are pooled over its episodes.
pub(super) fn entries(info: &Info, context: &Context) -> Result<Entries> {
    match file_by_episode(info, context)? {
        Some(file) => pooled_entries(&file, context),
        None => whole_entries(info, context),
    }
}

fn file_by_episode(info: &Info, context: &Context) -> Result<Option<Location>> {
    let file = info.root.join("meta/episodes_stats.jsonl");
    Ok((info.version == Version::V21 && file.is_file(context)?).then_some(file))
}

fn whole_entries(info: &Info, context: &Context) -> Result<Entries> {
    let file = info.root.join(WHOLE_FILE);
    if file.is_file(context)? { file.read_json(context) } else { Ok(Entries::new()) }
}

fn pooled_entries(file: &Location, context: &Context) -> Result<Entries> {
    let (pooled, first) = pool(file, context)?;
    let shaped = |(name, stats): (String, Stats)| {
        let present = Stats::NAMES.into_iter().zip(stats.entries()).filter_map(|(stat, numbers)| {
            Some((stat.to_owned(), shaped_like(&first[&name][stat], &mut numbers?.0.iter())))
        });
        let entry = Value::Object(present.collect());
        (name, entry)
    };
    Ok(pooled.into_iter().map(shaped).collect())
}

/// Returns each feature's first entry too.
fn pool(file: &Location, context: &Context) -> Result<(BTreeMap<String, Stats>, Entries)> {
    #[derive(serde::Deserialize)]
    struct Line {
        stats: Entries,
    }
    let mut parts: BTreeMap<String, Vec<Stats>> = BTreeMap::new();
    let mut first = Entries::new();
    for (name, entry) in read_json_lines::<Line>(file, context)?.into_iter().flat_map(|line| line.stats) {
        parts.entry(name.clone()).or_default().push(parse_stats(&entry));
        first.entry(name).or_insert(entry);
    }
    Ok((parts.into_iter().filter_map(|(name, parts)| Some((name, Stats::pooled(&parts)?))).collect(), first))
}

/// The next numbers, nested as `model` is.
fn shaped_like(model: &Value, numbers: &mut slice::Iter<'_, f64>) -> Value {
    match model {
        Value::Array(parts) => Value::Array(parts.iter().map(|part| shaped_like(part, numbers)).collect()),
        _ => numbers.next().map_or(Value::Null, |&number| Value::from(number)),
    }
}
