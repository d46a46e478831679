//! From the declared features, and what the files really hold, to the catalog's fields.

use epifeed_core::{Catalog, Dtype, Field, FieldKind};
use serde_json::{Value, json};

use super::camera::{Camera, undeclared_cameras};
use super::content::Content;
use super::depth::{DepthCodes, DepthUnit};
use super::episodes::Declared;
use super::info::{Info, setting};
use super::json::whole_number;
use super::levels::squeezed;
use super::parquet::Table;
use super::tables::Tables;
use super::tasks::Tasks;
use crate::codecs::grid::element_count;
use crate::error::UnlessOutage;
use crate::runtime::{Context, Severity};
use crate::{Error, Result};

/// Columns that every table should have, whether or not they are declared.
const STANDARD: [&str; 5] = ["timestamp", "frame_index", "episode_index", "index", "task_index"];
/// The dtypes under which byte strings with no annotation count as text.
const TEXT_DTYPES: [&str; 7] = ["string", "large_string", "str", "text", "utf8", "json", "object"];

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

impl Storage {
    /// Whether the field is converted to millimetres.
    pub fn is_depth(&self) -> bool {
        matches!(self, Self::Images(Some(_)) | Self::Video(Camera { depth: Some(_), .. }))
    }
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
        } else if !column.starts_with("__index_level_") {
            let oddity = Error::data(
                info.location(),
                format!("the tables have a column {column:?} that is not among the features"),
                "declare it to use it",
            );
            catalog.unavailable.insert(column.into(), oddity.to_string());
        }
    }
    for (name, video) in undeclared_cameras(info, declared, context).unless_outage()?.unwrap_or_default() {
        let cause = format!("there are videos of {name:?}, which is not among the features");
        catalog.unavailable.insert(name, Error::data(video, cause, "declare it to use it").to_string());
    }

    let mut storage = Vec::new();
    for (name, feature) in &features {
        let described = if feature["dtype"] == "video" {
            let depth = is_depth(feature).then(|| DepthCodes::new(feature));
            Camera::new(info, declared, name, depth, context)?
                .map(|camera| (picture(name, feature), Storage::Video(camera)))
                .inspect_err(|absent| context.record(Severity::Fault, absent.clone()))
        } else {
            column_field(info, tables, name, feature, context)?
        };
        match described {
            Ok((field, stored)) => {
                catalog.fields.push(field);
                storage.push(stored);
            }
            // Every sample has these two anyway, so their columns are not missed.
            Err(_) if name == Field::EPISODE_INDEX || name == Field::FRAME_INDEX => {}
            Err(reason) => drop(catalog.unavailable.insert(name.clone(), reason.to_string())),
        }
    }
    if catalog.find(Field::TASK).is_err()
        && let Some((tasks, texts)) = Tasks::read(info, declared, tables, context)?
    {
        catalog.unavailable.remove(Field::TASK);
        catalog.fields.push(Field::new(Field::TASK, Dtype::Text, &[], FieldKind::Labels(texts)));
        storage.push(Storage::Tasks(tasks));
    }
    Ok(storage)
}

/// Forks of LeRobot have a dtype for depth pictures, in place of the setting.
fn is_depth(feature: &Value) -> bool {
    setting(feature, "is_depth_map") == true || feature["dtype"] == "depth"
}

fn stated_shape(feature: &Value) -> Vec<u64> {
    feature["shape"].as_array().into_iter().flatten().filter_map(whole_number::<u64>).collect()
}

fn picture(name: &str, feature: &Value) -> Field {
    let [height, width] = match stated_shape(feature)[..] {
        [1 | 3 | 4, height, width @ 5..=u64::MAX] | [height, width, _] | [height, width] => [height, width],
        _ => [0, 0],
    };
    let (dtype, channels) = if is_depth(feature) { (Dtype::Float32, 1) } else { (Dtype::Uint8, 3) };
    Field::new(name, dtype, &[height, width, channels], FieldKind::Picture)
}

/// The inner error says why the feature is left out.
fn column_field(
    info: &Info,
    tables: &Tables,
    name: &str,
    feature: &Value,
    context: &Context,
) -> Result<Result<(Field, Storage)>> {
    let Some(content) = tables.content(name) else {
        let cause = format!("{name:?} is declared, but no table has such a column");
        let absent = Error::data(info.location(), cause, "remove the feature, or restore the tables");
        context.record(Severity::Fault, absent.clone());
        return Ok(Err(absent));
    };
    let stated_dtype = feature["dtype"].as_str().unwrap_or("string");
    let text = Field::new(name, Dtype::Text, &[], FieldKind::Array);
    let unread = |what: &str| {
        let remedy = "to use it, store it as numbers or one text a row, or declare picture files as `image`";
        Error::data(info.location(), format!("the column {name:?} holds {what}"), remedy)
    };
    Ok(match (stated_dtype, content) {
        ("language", _) => Ok((text, Storage::Records)),
        (_, Content::Numbers(dtype)) => Ok((array(info, tables, name, feature, dtype, context)?, Storage::Numbers)),
        (_, Content::Other) => Err(unread("neither numbers, text nor pictures")),
        ("image" | "depth", _) => {
            let unit = is_depth(feature).then(|| DepthUnit::new(feature));
            Ok((picture(name, feature), Storage::Images(unit)))
        }
        (_, Content::Files) => Err(unread("files that are not declared as pictures")),
        (_, Content::Bytes) if !TEXT_DTYPES.contains(&stated_dtype) => {
            Err(unread("bytes that are not declared as text"))
        }
        (_, Content::Text | Content::Bytes) => match tables.probe(name, context, Table::begins_with_text)? {
            Some(false) => Err(unread("bytes that are not UTF-8, or several texts a row")),
            _ => Ok((text, Storage::Strings)),
        },
    })
}

/// A column of numbers, which the tables store as `dtype`.
fn array(info: &Info, tables: &Tables, name: &str, feature: &Value, dtype: Dtype, context: &Context) -> Result<Field> {
    let stated_dtype = feature["dtype"].as_str().unwrap_or_default();
    let stated = stated_shape(feature);
    let stored = tables.probe(name, context, Table::shape)?.flatten().unwrap_or_else(|| stated.clone());
    // A flat list takes the declared shape.
    let is_flattened = stored.len() < 2 && element_count(&stored) == element_count(&stated);
    let shapes_agree = is_flattened || squeezed(&stored) == squeezed(&stated);
    if !shapes_agree || (stated_dtype != dtype.name() && !stated_dtype.is_empty()) {
        let cause = format!("{name:?} is declared as {stated_dtype} {stated:?}, but stored as {dtype} {stored:?}");
        let oddity = Error::data(info.location(), cause, "epifeed goes by the table");
        context.warn(Severity::Note, &format!("declaration {name}"), oddity);
    }
    let shape = if is_flattened { stated } else { stored };
    let mut field = Field::new(name, dtype, if shape == [1] { &[] } else { &shape }, FieldKind::Array);
    field.names =
        Some(flat_names(&feature["names"])).filter(|names| names.len() as u64 == field.elements()).unwrap_or_default();
    Ok(field)
}

/// Writers give `names` as a list, a list in a list, a list under some key, or each name with its position.
fn flat_names(names: &Value) -> Vec<String> {
    match names {
        Value::String(name) => vec![name.clone()],
        Value::Array(parts) => parts.iter().flat_map(flat_names).collect(),
        Value::Object(parts) if parts.values().all(|position| whole_number::<u64>(position).is_some()) => {
            let mut numbered: Vec<_> =
                parts.iter().map(|(name, position)| (whole_number::<u64>(position), name.clone())).collect();
            numbered.sort();
            numbered.into_iter().map(|(_, name)| name).collect()
        }
        Value::Object(parts) => parts.values().flat_map(flat_names).collect(),
        _ => Vec::new(),
    }
}
