//! GR00T's `meta/modality.json`, which names the parts of the state and of the action.
//!
//! Of each entry in the sections `state` and `action`, only `start`, `end` and `original_key` are read.

use std::collections::BTreeMap;

use epifeed_core::Group;
use serde::Deserialize;

use super::json::Whole;
use crate::Result;
use crate::error::UnlessOutage;
use crate::runtime::{Context, Severity};
use crate::storage::Location;

const FILE: &str = "meta/modality.json";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Modality {
    state: BTreeMap<String, Slice>,
    action: BTreeMap<String, Slice>,
}

#[derive(Deserialize)]
struct Slice {
    start: Whole<u64>,
    end: Whole<u64>,
    original_key: Option<String>,
}

/// By names such as `state.left_arm`. Samples that name no group do not need the file, so damage to it only warns.
pub(super) fn groups(root: &Location, context: &Context) -> Result<BTreeMap<String, Group>> {
    let file = root.join(FILE);
    let read = if file.is_file(context)? { file.read_json(context).unless_outage()? } else { Ok(Modality::default()) };
    let Modality { state, action } = read.unwrap_or_else(|error| {
        context.warn(Severity::Note, FILE, error.with_remedy("mend it, or no recipe can name its groups"));
        Modality::default()
    });
    let sections = [("state", "observation.state", state), ("action", "action", action)];
    let groups = sections.into_iter().flat_map(|(section, column, slices)| {
        slices.into_iter().map(move |(name, Slice { start, end, original_key })| {
            let field = original_key.unwrap_or_else(|| column.into());
            (format!("{section}.{name}"), Group { field, start: start.0, stop: end.0 })
        })
    });
    Ok(groups.collect())
}
