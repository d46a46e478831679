//! GR00T's statistics, which go by embodiment, section and group.
//!
//! - A dataset's `meta/relative_stats.json` serves fields with `relative`.
//! - A checkpoint's `statistics.json` serves those from its section `relative_action`, and absolute fields too.
//! - An N1 or N1.5 checkpoint's `experiment_cfg/metadata.json` serves fields of absolute values.
//!
//! A dataset's `meta/stats.json` is LeRobot's, and is not read here.

use epifeed_core::recipe::Numbers;
use epifeed_core::stats::Stats;
use serde_json::{Map, Value};

use super::lacking;
use crate::source::parse_stats;
use crate::stats::Subject;
use crate::{Error, Result};

const SECTIONS: [&str; 3] = ["state", "action", "relative_action"];

/// One of the groups that a field is made of.
struct FieldGroup<'a> {
    /// `state` or `action`.
    section: &'a str,
    name: &'a str,
    width: usize,
    is_relative: bool,
}

/// Nothing, if the file is not GR00T's.
pub(super) fn find(subject: &Subject, file: &Map<String, Value>, chosen: Option<&str>) -> Result<Option<Stats>> {
    let embodiments = Vec::from_iter(file.iter().filter_map(|(name, entry)| Some((name.as_str(), sections(entry)?))));
    if !embodiments.is_empty() {
        let sections = embodiment(&embodiments, chosen)?;
        return joined(subject, &groups_of(subject)?, |section, group| sections[section].get(group)).map(Some);
    }
    // A dataset's `relative_stats.json` is that one section alone.
    let entry = |group: &str| file.get(group).filter(|entry| entry.get("of").is_none());
    let sources = subject.steps.sources(&subject.name);
    let is_listed = |name: &String| {
        subject.source.catalog().group(name).and(name.split_once('.')).and_then(|(_, group)| entry(group)).is_some()
    };
    if subject.steps.relative.is_none() || !sources.iter().any(is_listed) {
        return Ok(None);
    }
    joined(subject, &groups_of(subject)?, |section, group| entry(group).filter(|_| section == "relative_action"))
        .map(Some)
}

/// An embodiment's groups by section. Older checkpoints keep them one level down.
fn sections(embodiment: &Value) -> Option<&Value> {
    let sections = embodiment.get("statistics").unwrap_or(embodiment);
    let has_groups =
        |name: &&str| sections[*name].as_object().is_some_and(|groups| groups.values().any(Value::is_object));
    SECTIONS.iter().any(has_groups).then_some(sections)
}

fn embodiment<'a>(embodiments: &[(&str, &'a Value)], chosen: Option<&str>) -> Result<&'a Value> {
    let names = || embodiments.iter().map(|(name, _)| *name);
    match (chosen, embodiments) {
        (None, [(_, only)]) => Ok(only),
        (None, _) => Err(lacking("GR00T's statistics are of several embodiments".into(), names())),
        (Some(chosen), _) => {
            let found = embodiments.iter().find(|(name, _)| *name == chosen).map(|(_, sections)| *sections);
            found.ok_or_else(|| lacking(format!("GR00T's statistics have no embodiment {chosen:?}"), names()))
        }
    }
}

fn groups_of<'a>(subject: &'a Subject) -> Result<Vec<FieldGroup<'a>>> {
    let catalog = subject.source.catalog();
    let steps = &subject.steps;
    if let Some(key) = steps.subtract.as_ref().map(|_| "subtract").or(steps.divide.as_ref().map(|_| "divide")) {
        let refusal =
            Error::usage(format!("GR00T's statistics are of values in their stored units, and `{key}` changes those"));
        return Err(refusal.with_remedy(format!("leave out `{key}`, or use \"computed\" statistics")));
    }
    let absolute = steps.absolute_dimensions(&subject.name, catalog)?;
    let mut groups = Vec::new();
    let mut first = 0;
    for source in steps.from.iter().flat_map(|names| &names.0) {
        let found = catalog.group(source).zip(source.split_once('.')).filter(|_| steps.dimensions.is_none());
        let (group, (section, name)) = found.ok_or_else(|| {
            Error::usage(format!("GR00T's statistics go by group, and {:?} is not made of whole groups", subject.name))
                .with_remedy("name them in `from`, as in [\"action.left_arm\", \"action.left_hand\"]")
        })?;
        let width = (group.stop - group.start) as usize;
        let moved = (first..first + width).filter(|at| steps.relative.is_some() && !absolute.contains(at)).count();
        if moved != 0 && moved != width {
            let refusal =
                Error::usage(format!("only a part of {source:?} is absolute, and GR00T's statistics go by group"));
            return Err(
                refusal.with_remedy("list all of its dimensions in `absolute` or none, or use \"computed\" statistics")
            );
        }
        groups.push(FieldGroup { section, name, width, is_relative: moved > 0 });
        first += width;
    }
    Ok(groups)
}

/// The groups' statistics side by side. `entry` looks up a section and a group.
///
/// A relative group has a row for each step of the window, before any `length`. A group that is wholly in
/// `relative.absolute` takes its absolute statistics at every step, which only a checkpoint's file has.
fn joined<'a>(
    subject: &Subject,
    groups: &[FieldGroup],
    entry: impl Fn(&str, &str) -> Option<&'a Value>,
) -> Result<Stats> {
    let steps = if subject.steps.has_stats_per_step() { subject.shape[0] as usize } else { 1 };
    let mut parts = Vec::new();
    for &FieldGroup { section, name, width, is_relative } in groups {
        let section = if is_relative { format!("relative_{section}") } else { section.into() };
        let entry = entry(&section, name).ok_or_else(|| {
            Error::usage(format!("GR00T's statistics have no group {name:?} in {section:?}")).with_remedy(
                "make the groups relative that GR00T does, or give them fields of their own with other `stats`",
            )
        })?;
        let table =
            Stats::NAMES.iter().find_map(|name| entry[name].as_array().filter(|rows| rows.iter().any(Value::is_array)));
        let rows = table.map_or(1, Vec::len);
        if rows != steps && (is_relative || rows != 1) {
            let cause = format!("{:?} needs statistics of {steps} steps, and these are of {rows}", subject.name);
            let remedy = "those of relative groups need stats_per = \"step\" and a window of their length";
            return Err(Error::usage(cause).with_remedy(remedy));
        }
        let stats = parse_stats(entry);
        let given = stats.width() / rows;
        // A new form changes a group's width, so with poses only the whole field's is compared.
        if given != width && subject.steps.poses.is_none() {
            let cause = format!("the group {name:?} has {width} dimensions, and its statistics have {given} values");
            return Err(Error::usage(cause).with_remedy("use those of this robot"));
        }
        parts.push((stats, rows));
    }
    Ok(Stats::from_fn(|position| {
        let mut values = Vec::new();
        for step in 0..steps {
            for (stats, rows) in &parts {
                let Numbers(all) = stats.entries()[position].filter(|_| Stats::NAMES[position] != "count")?;
                values.extend(&all[all.len() / rows * (step % rows)..][..all.len() / rows]);
            }
        }
        Some(Numbers(values))
    }))
}
