//! The statistics that openpi and GR00T keep with their checkpoints.
//!
//! They do not say which values they describe, so they are taken at their names.

use epifeed_core::recipe::Numbers;
use epifeed_core::stats::Stats;
use serde_json::{Map, Value};

use super::Subject;
use crate::source::parse_stats;
use crate::{Error, Result};

/// openpi's names for LeRobot's columns.
const OPENPI_NAMES: [(&str, &str); 2] = [("observation.state", "state"), ("action", "actions")];
const GROOT_SECTIONS: [&str; 3] = ["state", "action", "relative_action"];

/// Nothing, if the file is of neither kind. `chosen` is the name that the recipe gives after the file's.
pub(super) fn find(subject: &Subject, file: &Map<String, Value>, chosen: Option<&str>) -> Option<Result<Stats>> {
    if let Some(Value::Object(entries)) = file.get("norm_stats") {
        return Some(of_openpi(subject, entries, chosen));
    }
    let embodiments = Vec::from_iter(file.iter().filter_map(|(name, entry)| Some((name.as_str(), sections(entry)?))));
    if !embodiments.is_empty() {
        return Some(of_checkpoint(subject, &embodiments, chosen));
    }
    // A dataset's `relative_stats.json` is that one section alone.
    let groups = subject.groups().filter(|_| subject.steps.relative.is_some())?;
    let entries = groups.iter().map(|(_, group)| file.get(*group).filter(|entry| entry.get("of").is_none()));
    Some(side_by_side(subject, &entries.collect::<Option<Vec<_>>>()?))
}

fn lacking<'a>(what: String, known: impl Iterator<Item = &'a str>) -> Error {
    let remedy = format!("name one of {} after the file, as in \"FILE.json#NAME\"", Vec::from_iter(known).join(", "));
    Error::usage(what).with_remedy(remedy)
}

fn of_openpi(subject: &Subject, entries: &Map<String, Value>, chosen: Option<&str>) -> Result<Stats> {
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

/// An embodiment's groups by section. Older checkpoints keep them one level down.
fn sections(embodiment: &Value) -> Option<&Value> {
    let sections = embodiment.get("statistics").unwrap_or(embodiment);
    let has_groups =
        |name: &&str| sections[*name].as_object().is_some_and(|groups| groups.values().any(Value::is_object));
    GROOT_SECTIONS.iter().any(has_groups).then_some(sections)
}

fn of_checkpoint(subject: &Subject, embodiments: &[(&str, &Value)], chosen: Option<&str>) -> Result<Stats> {
    let names = || embodiments.iter().map(|(name, _)| *name);
    let sections = match (chosen, embodiments) {
        (None, [(_, only)]) => only,
        (None, _) => return Err(lacking("GR00T's statistics are of several embodiments".into(), names())),
        (Some(chosen), _) => {
            let found = embodiments.iter().find(|(name, _)| *name == chosen);
            &found.ok_or_else(|| lacking(format!("GR00T's statistics have no embodiment {chosen:?}"), names()))?.1
        }
    };
    let groups = subject.groups().ok_or_else(|| {
        Error::usage(format!("GR00T's statistics go by group, and {:?} is not made of whole groups", subject.name))
            .with_remedy("name them in `from`, as in [\"action.left_arm\", \"action.left_hand\"]")
    })?;
    let relative = if subject.steps.relative.is_some() { "relative_" } else { "" };
    let entries = groups.iter().map(|(section, group)| {
        sections[format!("{relative}{section}")].get(group).ok_or_else(|| {
            Error::usage(format!("GR00T's statistics have no group {group:?} in \"{relative}{section}\"")).with_remedy(
                "give relative groups and absolute ones fields of their own, or use \"computed\" statistics",
            )
        })
    });
    side_by_side(subject, &entries.collect::<Result<Vec<_>>>()?)
}

/// Joins the statistics of groups, step by step where they have a row for each.
fn side_by_side(subject: &Subject, entries: &[&Value]) -> Result<Stats> {
    let steps = if subject.steps.has_stats_per_step() { subject.shape[0] as usize } else { 1 };
    for entry in entries {
        let rows =
            Stats::NAMES.iter().find_map(|name| entry[name].as_array().filter(|rows| rows.iter().any(Value::is_array)));
        let given = rows.map_or(1, Vec::len);
        if given != steps {
            let cause = format!("{:?} needs statistics of {steps} steps, and these are of {given}", subject.name);
            let remedy =
                "those of relative groups need stats_per = \"step\" and a window of their length, and others do not";
            return Err(Error::usage(cause).with_remedy(remedy));
        }
    }
    let parts = Vec::from_iter(entries.iter().map(|entry| parse_stats(entry)));
    Ok(Stats::from_fn(|position| {
        let columns: Vec<&Numbers> = parts.iter().map(|part| part.entries()[position]).collect::<Option<_>>()?;
        let of_step =
            |step| columns.iter().flat_map(move |Numbers(all)| &all[all.len() / steps * step..][..all.len() / steps]);
        (Stats::NAMES[position] != "count").then(|| Numbers((0..steps).flat_map(of_step).copied().collect()))
    }))
}

impl Subject<'_> {
    /// The section and the name of each group that it is made of, if it is whole groups alone.
    fn groups(&self) -> Option<Vec<(&str, &str)>> {
        let names = &self.steps.from.as_ref().filter(|_| self.steps.dimensions.is_none())?.0;
        names.iter().map(|name| self.source.catalog().group(name).and(name.split_once('.'))).collect()
    }
}
