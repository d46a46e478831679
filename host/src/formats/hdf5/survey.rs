//! Finding the episodes in a file, and each one's arrays and length.

use std::collections::BTreeMap;

use hdf5_pure::Group;

use super::array::Array;
use super::file::Hdf5File;
use super::links::Links;
use crate::{Error, Result};

/// What groups that are episodes are called, before their numbers.
const GROUP_NAMES: [&str; 6] = ["traj", "traj_", "demo_", "demo", "episode_", "ep_"];
/// Arrays that have one row a step wherever they occur. The first that an episode has gives its length.
const CLOCKS: [&str; 4] = ["pad_mask", "observations/qpos", "actions", "action"];
/// In SPiRL's files `actions` may lack its last row.
const SPIRL_CLOCKS: [&str; 3] = ["pad_mask", "states", "images"];
/// Hard links can make a loop of groups.
const MAX_DEPTH: usize = 8;
/// More missing trajectories than this mean that the count itself is damaged.
const MAX_MISSING: usize = 1 << 10;
const MAX_ENTRIES: usize = 1 << 12;

pub(super) struct Found {
    /// Its group's path, which is empty for a whole file.
    pub group: String,
    pub number: Option<i64>,
    pub task: Option<String>,
    /// Its steps, and its arrays by their paths within its group.
    pub contents: Result<(u64, BTreeMap<String, Array>)>,
}

/// By number.
pub(super) fn episodes(file: &Hdf5File) -> Result<Vec<Found>> {
    let links = Links::default();
    file.parse_noting(Some(links.clone()), |parsed| {
        let damaged = |error| file.damaged("/", error);
        let root = parsed.root();
        let data = parsed.group("data").ok();
        let task = data.as_ref().and_then(task_of);
        let mut groups = BTreeMap::new();
        for (prefix, parent) in [("", Some(&root)), ("data/", data.as_ref())] {
            links.take();
            let before = groups.len();
            for (name, group) in parent.map(Group::iter_groups).transpose().map_err(damaged)?.into_iter().flatten() {
                if let Some(number) = episode_number(&name) {
                    groups.insert((Some(number), format!("{prefix}{name}")), Some(group));
                }
            }
            let could_be_episode =
                |name: &String| episode_number(name).is_some() || (name.is_empty() && groups.len() > before);
            if let Some(name) = links.take().into_iter().find(could_be_episode) {
                let cause = if name.is_empty() { format!("a group in \"/{prefix}\"") } else { format!("{name:?}") };
                let cause = format!("{cause} is a link, which epifeed does not follow");
                return Err(Error::data(
                    file.location(),
                    cause,
                    "open the files that hold the episodes, or copy them into this one",
                ));
            }
        }
        let declared =
            parsed.dataset("traj_per_file").ok().map(|count| count.read_i64().map_err(damaged)).transpose()?;
        if let Some(declared) = declared {
            let &[count @ 0..=0xff_ffff] = &declared[..] else {
                return Err(file.damaged("traj_per_file", "it is no count"));
            };
            if count as usize > groups.len() + MAX_MISSING {
                return Err(
                    file.damaged("traj_per_file", format!("it is {count}, but there are {} groups", groups.len()))
                );
            }
            let keys = (0..count).map(|number| (Some(number), format!("traj{number}")));
            groups = keys.map(|key| (key.clone(), groups.remove(&key).flatten())).collect();
        } else if groups.is_empty() {
            groups.insert((None, String::new()), Some(root));
        }

        let found = groups.into_iter().map(|((number, path), group)| {
            let contents = || {
                let missing = || file.damaged(&path, "traj_per_file counts it, but it is not there");
                let mut arrays = BTreeMap::new();
                let mut room = MAX_ENTRIES;
                collect(parsed, &group.ok_or_else(missing)?, [&path, ""], &mut arrays, &mut room)
                    .map_err(|error| file.damaged(&path, error))?;
                let steps =
                    steps(&arrays, path.starts_with("traj") && !path.starts_with("traj_")).ok_or_else(|| {
                        let remedy = "store arrays with a row a step, at the top or in groups such as data/demo_0";
                        Error::data(file.location(), format!("there are no arrays with rows in \"/{path}\""), remedy)
                    })?;
                Ok((steps, arrays))
            };
            Found { contents: contents(), group: path, number, task: task.clone() }
        });
        Ok(found.collect())
    })
}

fn episode_number(name: &str) -> Option<i64> {
    let (word, digits) = name.split_at(name.trim_end_matches(|letter: char| letter.is_ascii_digit()).len());
    digits.parse().ok().filter(|_| GROUP_NAMES.contains(&word))
}

/// LIBERO keeps a file's instruction in JSON.
fn task_of(data: &Group) -> Option<String> {
    let problem: serde_json::Value = serde_json::from_str(data.attrs().ok()?.get("problem_info")?.as_str()?).ok()?;
    Some(problem["language_instruction"].as_str()?.trim_matches('"').into())
}

/// `within` is empty or ends in a slash.
fn collect(
    file: &hdf5_pure::File,
    group: &Group,
    [episode, within]: [&str; 2],
    arrays: &mut BTreeMap<String, Array>,
    room: &mut usize,
) -> std::result::Result<(), String> {
    let take = |room: &mut usize| {
        *room = room.checked_sub(1).ok_or_else(|| format!("it has over {MAX_ENTRIES} groups and arrays"))?;
        Ok::<_, String>(())
    };
    for (name, dataset) in group.iter_datasets().map_err(|error| error.to_string())? {
        take(room)?;
        let key = format!("{episode}/{within}{name}").trim_start_matches('/').to_owned();
        let array = Array::new(key, &dataset, file).map_err(|error| format!("{within}{name}: {error}"))?;
        arrays.insert(format!("{within}{name}"), array);
    }
    if within.matches('/').count() < MAX_DEPTH {
        for (name, inner) in group.iter_groups().map_err(|error| error.to_string())? {
            take(room)?;
            collect(file, &inner, [episode, &format!("{within}{name}/")], arrays, room)?;
        }
    }
    Ok(())
}

/// Without a known array to go by, the commonest number of rows, and of two such the greater.
fn steps(arrays: &BTreeMap<String, Array>, is_spirl: bool) -> Option<u64> {
    let clocks = SPIRL_CLOCKS.iter().filter(|_| is_spirl).chain(&CLOCKS);
    let known = clocks.filter_map(|name| arrays.get(*name)?.shape.first().copied()).next();
    let mut counts: BTreeMap<u64, usize> = BTreeMap::new();
    arrays.values().filter_map(|array| array.shape.first()).for_each(|&rows| *counts.entry(rows).or_default() += 1);
    // A lone row is more likely a starting state than a step.
    known.or(counts.into_iter().max_by_key(|&(rows, count)| (rows > 1, count, rows)).map(|(rows, _)| rows))
}
