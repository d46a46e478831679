//! The statistics that LeRobot's writer left, read only if someone asks.

use std::collections::BTreeMap;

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
    let [by_episode, whole] = ["meta/episodes_stats.jsonl", "meta/stats.json"].map(|name| info.root.join(name));
    if info.version == Version::V21 && by_episode.is_file(context)? {
        #[derive(serde::Deserialize)]
        struct Line {
            stats: Entries,
        }
        let mut parts: BTreeMap<String, Vec<Stats>> = BTreeMap::new();
        for (name, entry) in read_json_lines::<Line>(&by_episode, context)?.into_iter().flat_map(|line| line.stats) {
            parts.entry(name).or_default().push(parse_stats(&entry));
        }
        return Ok((
            parts.into_iter().filter_map(|(name, parts)| Some((name, Stats::pooled(&parts)?))).collect(),
            by_episode,
        ));
    }
    let entries: Entries = if whole.is_file(context)? { whole.read_json(context)? } else { Entries::new() };
    Ok((entries.into_iter().map(|(name, entry)| (name, parse_stats(&entry))).collect(), whole))
}
