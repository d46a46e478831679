//! Signs that a file holds its episodes in a way that no layout reads.
//!
//! Those ways are a list of lengths such as `ep_len`, arrays of `[episodes, steps, ...]`, episodes that are named under
//! their fields as in `actions/pick`, and a group for each step.

use std::collections::BTreeSet;

use super::names::{last_name, mentions_part, says_actions, says_of_episodes};
use super::tree::Arrays;

/// What the arrays may mean instead, and how to store that so that it is read.
pub(super) struct Doubt {
    pub reading: String,
    pub remedy: &'static str,
}

/// For a file that is taken as one episode.
pub(super) fn of_whole_file(arrays: &Arrays, steps: u64) -> Option<Doubt> {
    listed_episodes(arrays, steps).or_else(|| stacked_episodes(arrays)).or_else(|| episodes_under_fields(arrays))
}

/// For groups that are taken as episodes though nothing calls them so.
pub(super) fn of_groups(groups: &[&Arrays]) -> Option<Doubt> {
    let (name, actions) = groups.first()?.iter().find(|(path, _)| says_actions(path))?;
    let [rows] = actions.shape[..] else { return None };
    let is_one_step = |arrays: &&Arrays| {
        let has_rows_of_values = arrays.values().any(|array| array.shape.len() > 1 && array.rows().abs_diff(rows) <= 1);
        !has_rows_of_values && arrays.get(name).is_some_and(|own| own.shape == actions.shape)
    };
    (groups.len() > 1 && groups.iter().all(is_one_step)).then(|| Doubt {
        reading: format!("each group may be one step, since {name:?} has the shape [{rows}] in all"),
        remedy: "stack the steps into arrays with a row a step",
    })
}

fn listed_episodes(arrays: &Arrays, steps: u64) -> Option<Doubt> {
    let is_listing = |path| says_of_episodes(last_name(path), &["len", "length", "offset", "start"]);
    let (name, _) = arrays.iter().find(|(path, array)| is_listing(path) && (2..steps).contains(&array.rows()))?;
    Some(Doubt {
        reading: format!("{name:?} may list several episodes"),
        remedy: "add an array `episode_ends` with each one's end row",
    })
}

/// Chunks of actions have three axes too, but the observations beside them lack the second.
fn stacked_episodes(arrays: &Arrays) -> Option<Doubt> {
    let (name, actions) = arrays.iter().find(|(path, _)| says_actions(last_name(path)))?;
    let [episodes @ 2..=u64::MAX, steps @ 2..=u64::MAX, ..] = actions.shape[..] else { return None };
    let mut others = arrays.iter().filter(|(path, array)| *path != name && array.rows() == episodes);
    let is_stacked = |shape: &[u64]| shape.get(1).is_none_or(|second| second.abs_diff(steps) <= 1);
    let has_rows_of_values = arrays.values().any(|array| array.shape.len() > 2 && array.shape[1] == steps);
    (has_rows_of_values && others.all(|(_, array)| is_stacked(&array.shape))).then(|| Doubt {
        reading: format!("{name:?} has the shape {:?}, and its first axis may count episodes", actions.shape),
        remedy: "join the first two axes and add an array `episode_ends`",
    })
}

/// `actions/pick`, `actions/place`, `states/pick` and `states/place`.
fn episodes_under_fields(arrays: &Arrays) -> Option<Doubt> {
    let nested = || arrays.iter().filter_map(|(path, array)| Some((path.split_once('/')?, &array.shape)));
    let (actions, others): (Vec<_>, Vec<_>) = nested().partition(|((group, _), _)| says_actions(group));
    let [((group, first), shape), _, ..] = actions[..] else { return None };
    let elsewhere = BTreeSet::from_iter(others.into_iter().map(|((_, name), _)| name));
    let may_be_episode = |name, own| own == shape && elsewhere.contains(name) && !mentions_part(name);
    actions.iter().all(|&((_, name), own)| may_be_episode(name, own)).then(|| Doubt {
        reading: format!("the arrays in {group:?}, such as {first:?}, may be episodes"),
        remedy: "end each one's name with its number",
    })
}
