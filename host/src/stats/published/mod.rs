//! The statistics that openpi and GR00T keep with their checkpoints.
//!
//! They do not say which values they describe, so they are taken at their names.

mod groot;
pub(crate) mod openpi;

use epifeed_core::stats::Stats;
use serde_json::{Map, Value};

use super::Subject;
use crate::{Error, Result};

/// Nothing, if the file is of neither kind. `chosen` is the name that the recipe gives after the file's.
pub(super) fn find(subject: &Subject, file: &Map<String, Value>, chosen: Option<&str>) -> Result<Option<Stats>> {
    match file.get("norm_stats") {
        Some(Value::Object(entries)) => openpi::find(subject, entries, chosen).map(Some),
        _ => groot::find(subject, file, chosen),
    }
}

fn lacking<'a>(what: String, known: impl Iterator<Item = &'a str>) -> Error {
    let remedy = format!("name one of {} after the file, as in \"FILE.json#NAME\"", Vec::from_iter(known).join(", "));
    Error::usage(what).with_remedy(remedy)
}
