//! The metadata in LeRobot's own terms, for the drop-ins that hand it on.

use epifeed_core::FieldKind;
use serde_json::{Map, Value, json};

use super::info::{Info, setting};
use super::{LeRobot, episodes, stored_stats, tasks};
use crate::Result;
use crate::codecs::video::VideoReader;
use crate::runtime::Context;
use crate::storage::Location;

/// `info.json`, the tasks and the listed episodes as they are stored, beside the fields and lengths that were found.
pub fn describe(root: &Location, context: &Context) -> Result<Value> {
    let LeRobot { info, catalog, storage, .. } = LeRobot::open(root, &VideoReader::for_one_pass(), context)?;
    let context = &root.for_reads(context);
    let fields = catalog.fields.iter().zip(&storage).map(|(field, stored)| {
        let is_picture = field.kind == FieldKind::Picture;
        let unit = info.features.get(&field.name).map(|feature| setting(feature, "depth_unit"));
        let found =
            json!({"dtype": field.dtype, "is_picture": is_picture, "is_depth": stored.is_depth(), "depth_unit": unit});
        (field.name.clone(), found)
    });
    let fields: Map<String, Value> = fields.collect();
    let mut listed = episodes::listed_rows(&info, context)?;
    let found = catalog.episodes.iter().map(|episode| {
        let row = listed.remove(&episode.number);
        json!({"number": episode.number, "steps": episode.steps, "listed": row})
    });
    let found: Vec<Value> = found.collect();
    let texts = tasks::listed(&info, context)?;
    Ok(json!({
        "info": info.json, "fields": fields, "unavailable": catalog.unavailable, "tasks": texts, "episodes": found,
    }))
}

/// The stored statistics by feature, which may be none.
pub fn describe_stats(root: &Location, context: &Context) -> Result<Value> {
    let entries = stored_stats::entries(&Info::read(root, context)?, context)?;
    Ok(Value::Object(entries.into_iter().collect()))
}
