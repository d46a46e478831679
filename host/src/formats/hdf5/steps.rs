//! How many steps some arrays hold.

use std::collections::BTreeMap;

use super::array::Array;
use super::names::says_actions;
use super::tree::Arrays;

/// Arrays that have one row a step wherever they occur. The first that an episode has gives its length.
const CLOCKS: [&str; 4] = ["pad_mask", "observations/qpos", "actions", "action"];
/// In SPiRL's files `actions` may lack its last row.
const SPIRL_CLOCKS: [&str; 3] = ["pad_mask", "states", "images"];

/// Without a known array to go by, the commonest number of rows, unless that is one more than the actions have.
pub(super) fn steps(arrays: &Arrays, is_spirl: bool) -> Option<u64> {
    let clocks = SPIRL_CLOCKS.iter().filter(|_| is_spirl).chain(&CLOCKS);
    let known = clocks.filter_map(|name| arrays.get(*name)?.shape.first().copied()).next();
    known.or_else(|| {
        let rows = commonest_rows(arrays.values())?;
        let actions = arrays.iter().filter(|(path, _)| path.split('/').any(says_actions)).map(|(_, array)| array);
        Some(commonest_rows(actions).filter(|&steps| steps > 0 && steps == rows.saturating_sub(1)).unwrap_or(rows))
    })
}

/// Of two that are as common, the greater.
fn commonest_rows<'a>(arrays: impl Iterator<Item = &'a Array>) -> Option<u64> {
    let mut counts: BTreeMap<u64, usize> = BTreeMap::new();
    arrays.filter_map(|array| array.shape.first()).for_each(|&rows| *counts.entry(rows).or_default() += 1);
    // A lone row is more likely a starting state than a step.
    counts.into_iter().max_by_key(|&(rows, count)| (rows > 1, count, rows)).map(|(rows, _)| rows)
}
