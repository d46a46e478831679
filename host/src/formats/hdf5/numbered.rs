//! Episodes whose arrays lie side by side and have their numbers in their names.

use std::collections::{BTreeMap, BTreeSet};

use super::groups::{Evidence, Verdict};
use super::names::{last_name, says_actions, says_episode, split_numbered_array};
use super::steps::steps;
use super::tree::Arrays;

/// Each number's arrays, by their names without it.
pub(super) fn by_number(arrays: &Arrays) -> BTreeMap<i64, Arrays> {
    let mut episodes = BTreeMap::<i64, Arrays>::new();
    for ((field, number), array) in arrays.iter().filter_map(|(name, array)| Some((split_numbered_array(name)?, array)))
    {
        episodes.entry(number).or_default().insert(field.into(), array.clone());
    }
    episodes
}

pub(super) fn judge(arrays: &Arrays) -> Verdict {
    let is_actions = |path: &str| says_actions(last_name(path));
    let numbered = || arrays.iter().filter_map(|(path, array)| Some((path, split_numbered_array(path)?.0, array)));
    let have_actions = numbered().any(|(_, field, _)| is_actions(field));
    let telling =
        numbered().filter(|(path, field, _)| if have_actions { is_actions(field) } else { says_episode(path) });
    let telling = Vec::from_iter(telling);
    if telling.len() < 2 || arrays.keys().any(|path| is_actions(path)) {
        return Verdict::Parts;
    }
    if have_actions && telling.iter().all(|(path, ..)| says_episode(path)) {
        return Verdict::Episodes;
    }
    let evidence = Evidence {
        lengths: by_number(arrays).values().filter_map(|arrays| steps(arrays, false)).collect(),
        have_actions,
        are_named_as_parts: false,
        mention_parts: false,
        // One number a step is more likely a dimension of one episode's actions.
        look_repeated: telling.iter().all(|(.., array)| array.shape.len() > 1),
    };
    let unnumbered = arrays.iter().filter(|(path, _)| split_numbered_array(path).is_none());
    evidence.verdict(&BTreeSet::from_iter(unnumbered.filter_map(|(_, array)| array.shape.first().copied())))
}
