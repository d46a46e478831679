//! The statistics that LeRobot's writer left, read only if someone asks.

use std::collections::BTreeMap;
use std::path::PathBuf;

use epifeed_core::recipe::Numbers;
use epifeed_core::stats::Stats;
use once_cell::race::OnceBox;
use serde_json::Value;

use super::depth::DepthUnit;
use super::episodes::read_json_lines;
use super::info::{Info, Version};
use crate::stats::parse_entry;
use crate::{Result, files, storage};

type Entries = BTreeMap<String, Value>;

#[derive(Default)]
pub(super) struct StoredStats(OnceBox<(BTreeMap<String, Stats>, PathBuf)>);

impl StoredStats {
    pub fn of(&self, info: &Info, name: &str) -> Result<Option<(Stats, PathBuf)>> {
        let (all, path) = self.0.get_or_try_init(|| read(info).map(Box::new))?;
        let unit = info.features.get(name).map_or(1.0, |feature| f64::from(DepthUnit::new(feature).0));
        let in_millimetres = |stats: &Stats| {
            Stats::from_fn(|entry| {
                let factor = if Stats::NAMES[entry] == "count" { 1.0 } else { unit };
                stats.entries()[entry].map(|numbers| Numbers(numbers.0.iter().map(|value| value * factor).collect()))
            })
        };
        Ok(all.get(name).map(|stats| (in_millimetres(stats), path.clone())))
    }
}

fn read(info: &Info) -> Result<(BTreeMap<String, Stats>, PathBuf)> {
    let [by_episode, whole] = ["meta/episodes_stats.jsonl", "meta/stats.json"].map(|name| info.root.join(name));
    if info.version == Version::V21 && storage::is_file(&by_episode) {
        #[derive(serde::Deserialize)]
        struct Line {
            stats: Entries,
        }
        let mut parts: BTreeMap<String, Vec<Stats>> = BTreeMap::new();
        for (name, entry) in read_json_lines::<Line>(&by_episode)?.into_iter().flat_map(|line| line.stats) {
            parts.entry(name).or_default().push(parse_entry(&entry));
        }
        return Ok((
            parts.into_iter().filter_map(|(name, parts)| Some((name, Stats::pooled(&parts)?))).collect(),
            by_episode,
        ));
    }
    let entries: Entries = if storage::is_file(&whole) { files::read_json(&whole)? } else { Entries::new() };
    Ok((entries.into_iter().map(|(name, entry)| (name, parse_entry(&entry))).collect(), whole))
}
