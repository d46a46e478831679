//! openpi's `norm_stats.json`.

use epifeed_core::recipe::Numbers;
use epifeed_core::stats::Stats;
use serde_json::{Map, Value};

use super::lacking;
use crate::Result;
use crate::source::parse_stats;
use crate::stats::Subject;

/// openpi's names for LeRobot's columns.
const OPENPI_NAMES: [(&str, &str); 2] = [("observation.state", "state"), ("action", "actions")];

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
