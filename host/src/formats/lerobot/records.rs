//! A Parquet value of any nesting as JSON.
//!
//! This gives a `language` feature's rows their text, in which tool calls are objects.

use parquet::basic::ConvertedType;
use parquet::errors::{ParquetError, Result};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use parquet::schema::types::{Type, TypePtr};
use serde_json::Value;

use super::claims::ParquetFile;
use crate::storage::parse_json;

/// Every row of a file, with the columns of `projection`.
pub(super) fn read_objects(file: ParquetFile, projection: &Type) -> Result<Vec<Value>> {
    let reader = SerializedFileReader::new(file)?;
    let mut objects = Vec::new();
    for row in reader.get_row_iter(Some(projection.clone()))? {
        objects.push(to_json(&Field::Group(row?), projection)?);
    }
    Ok(objects)
}

/// As the library's own conversion, but values of Parquet's JSON type are parsed, and text needs no annotation.
pub(super) fn to_json(value: &Field, schema: &Type) -> Result<Value> {
    Ok(match value {
        Field::Str(text) if schema.get_basic_info().converted_type() == ConvertedType::JSON => {
            parse_json(schema.name(), text).map_err(|error| ParquetError::General(error.cause().into()))?
        }
        Field::Bytes(bytes) => str::from_utf8(bytes.data()).map_or_else(|_| value.to_json_value(), Value::from),
        Field::ListInternal(list) => {
            let element = element(schema);
            Value::Array(list.elements().iter().map(|value| to_json(value, element)).collect::<Result<_>>()?)
        }
        Field::Group(row) if row.len() == members(schema).len() => {
            let mut object = serde_json::Map::new();
            for ((name, value), member) in row.get_column_iter().zip(members(schema)) {
                object.insert(name.clone(), to_json(value, member)?);
            }
            Value::Object(object)
        }
        _ => value.to_json_value(),
    })
}

fn members(schema: &Type) -> &[TypePtr] {
    if schema.is_group() { schema.get_fields() } else { &[] }
}

/// A list's element lies within a repeated group. In the older forms it is itself what repeats.
fn element(list: &Type) -> &Type {
    let is_annotated = list.get_basic_info().converted_type() == ConvertedType::LIST;
    let Some(repeated) = members(list).first().filter(|_| is_annotated) else { return list };
    let is_older_form = repeated.name() == "array" || repeated.name().ends_with("_tuple");
    match members(repeated) {
        [element] if !is_older_form => element.as_ref(),
        _ => repeated.as_ref(),
    }
}
