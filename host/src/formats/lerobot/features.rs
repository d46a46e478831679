//! From the declared features, and what the files really hold, to the catalog's fields.

use epifeed_core::{Catalog, Dtype, Field, FieldKind};
use serde_json::{Value, json};

use super::depth::{DepthCodes, DepthUnit};
use super::episodes::Declared;
use super::info::{Info, setting};
use super::tables::Tables;
use super::tasks::Tasks;
use super::timeline::Camera;
use crate::error::UnlessOutage;
use crate::runtime::{Context, Severity};
use crate::{Error, Result};

/// Columns that every table should have, whether or not they are declared.
const STANDARD: [&str; 5] = ["timestamp", "frame_index", "episode_index", "index", "task_index"];

/// How a field is stored.
pub(super) enum Storage {
    Numbers,
    Strings,
    /// Lists of structs, handed out as JSON text.
    Records,
    /// Picture files inside the table, of depth if there is a unit.
    Images(Option<DepthUnit>),
    Video(Camera),
    Tasks(Tasks),
}

/// Adds the fields to the catalog, and returns how each is stored.
pub(super) fn describe(
    info: &Info,
    declared: &[Declared],
    tables: &Tables,
    catalog: &mut Catalog,
    context: &Context,
) -> Result<Vec<Storage>> {
    let mut features = info.features.clone();
    for column in tables.column_names().filter(|column| !info.features.contains_key(*column)) {
        if STANDARD.contains(&column) {
            features.insert(column.into(), json!({"shape": [1]}));
        } else if !column.starts_with("__") && column != Field::TASK {
            let oddity = Error::data(
                info.location(),
                format!("the tables have a column {column:?} that is not among the features"),
                "declare it to use it",
            );
            catalog.unavailable.insert(column.into(), oddity.to_string());
            context.record(Severity::Note, oddity);
        }
    }

    let mut storage = Vec::new();
    for (name, feature) in &features {
        match field(info, declared, tables, name, feature, context)? {
            Ok((field, stored)) => {
                catalog.fields.push(field);
                storage.push(stored);
            }
            Err(absent) => {
                // Every sample has these two anyway, so their columns are not missed.
                if name != Field::EPISODE_INDEX && name != Field::FRAME_INDEX {
                    catalog.unavailable.insert(name.clone(), absent.to_string());
                }
                context.record(Severity::Fault, absent);
            }
        }
    }
    if catalog.find(Field::TASK).is_err()
        && let Some((tasks, texts)) = Tasks::read(info, declared, tables, context)?
    {
        catalog.fields.push(Field::new(Field::TASK, Dtype::Text, &[], FieldKind::Labels(texts)));
        storage.push(Storage::Tasks(tasks));
    }
    Ok(storage)
}

/// The inner error says why a declared feature is nowhere in the files.
fn field(
    info: &Info,
    declared: &[Declared],
    tables: &Tables,
    name: &str,
    feature: &Value,
    context: &Context,
) -> Result<Result<(Field, Storage)>> {
    let stated_dtype = feature["dtype"].as_str().unwrap_or_default();
    let is_depth = setting(feature, "is_depth_map") == true;
    let stated_shape: Vec<u64> = feature["shape"].as_array().into_iter().flatten().filter_map(Value::as_u64).collect();
    let picture = || {
        let [height, width] = match stated_shape[..] {
            [1 | 3 | 4, height, width @ 5..=u64::MAX] | [height, width, _] | [height, width] => [height, width],
            _ => [0, 0],
        };
        let (dtype, channels) = if is_depth { (Dtype::Float32, 1) } else { (Dtype::Uint8, 3) };
        Field::new(name, dtype, &[height, width, channels], FieldKind::Picture)
    };
    let text = || Field::new(name, Dtype::Text, &[], FieldKind::Array);
    if stated_dtype == "video" {
        let depth = is_depth.then(|| DepthCodes::new(feature));
        return Ok(Camera::new(info, declared, name, depth, context)?.map(|camera| (picture(), Storage::Video(camera))));
    }

    let Some(dtype) = tables
        .dtype(name)
        .or((stated_dtype == "language" && tables.column_names().any(|column| column == name)).then_some(Dtype::Text))
    else {
        let cause = format!("{name:?} is declared, but no table has such a column of numbers, text or pictures");
        return Ok(Err(Error::data(info.location(), cause, "remove the feature, or restore the tables")));
    };
    Ok(Ok(match (stated_dtype, dtype) {
        ("language", _) => (text(), Storage::Records),
        ("image", Dtype::Text) => (picture(), Storage::Images(is_depth.then(|| DepthUnit::new(feature)))),
        (_, Dtype::Text) => (text(), Storage::Strings),
        _ => {
            // A first row that cannot be read is reported when someone reads it.
            let stored_shape = tables
                .shape(name, context)
                .unless_outage()?
                .ok()
                .filter(|shape| !shape.contains(&0))
                .unwrap_or_else(|| stated_shape.clone());
            let agrees = stored_shape.iter().product::<u64>()
                == stated_shape.iter().fold(1u64, |product, &side| product.saturating_mul(side));
            if !agrees || (stated_dtype != dtype.name() && !stated_dtype.is_empty()) {
                let cause = format!(
                    "{name:?} is declared as {stated_dtype} {stated_shape:?}, but stored as {dtype} {stored_shape:?}"
                );
                context.warn(Severity::Note, name, Error::data(info.location(), cause, "epifeed goes by the table"));
            }
            let shape = if agrees && stored_shape.len() < 2 { stated_shape } else { stored_shape };
            let mut field = Field::new(name, dtype, if shape == [1] { &[] } else { &shape }, FieldKind::Array);
            field.names = Some(flat_names(&feature["names"]))
                .filter(|names| names.len() as u64 == field.elements())
                .unwrap_or_default();
            (field, Storage::Numbers)
        }
    }))
}

/// Writers give `names` as a list, a list in a list, a list under some key, or each name with its position.
fn flat_names(names: &Value) -> Vec<String> {
    match names {
        Value::String(name) => vec![name.clone()],
        Value::Array(parts) => parts.iter().flat_map(flat_names).collect(),
        Value::Object(parts) if parts.values().all(Value::is_u64) => {
            let mut numbered: Vec<_> = parts.iter().map(|(name, position)| (position.as_u64(), name.clone())).collect();
            numbered.sort();
            numbered.into_iter().map(|(_, name)| name).collect()
        }
        Value::Object(parts) => parts.values().flat_map(flat_names).collect(),
        _ => Vec::new(),
    }
}
