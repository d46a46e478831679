//! JSON Lines, and whole numbers as pandas writes them: `4.0`.

use serde::de::{Deserialize, DeserializeOwned, Deserializer, Error as _};
use serde_json::Value;

use crate::runtime::Context;
use crate::storage::{Location, parse_json};
use crate::{Error, Result};

/// Beyond this, a float may be the rounding of another whole number.
const MAX_EXACT: f64 = (1u64 << 53) as f64;

pub(super) fn read_json_lines<T: DeserializeOwned>(file: &Location, context: &Context) -> Result<Vec<T>> {
    let text = file.read_text(context)?;
    let lines = (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty());
    let parse = |(number, line)| {
        parse_json(file, line)
            .map_err(|error| Error::data(file, format!("line {number}: {}", error.cause()), "mend or restore the file"))
    };
    lines.map(parse).collect()
}

pub(super) fn whole_float(number: f64) -> Option<i64> {
    (number.fract() == 0.0 && number.abs() <= MAX_EXACT).then_some(number as i64)
}

/// Nothing, unless the value is a whole number that fits `T`.
pub(super) fn whole_number<T: TryFrom<i128>>(value: &Value) -> Option<T> {
    let number = match value.as_u64() {
        Some(number) => i128::from(number),
        None => i128::from(value.as_i64().or_else(|| whole_float(value.as_f64()?))?),
    };
    T::try_from(number).ok()
}

/// A member of a line that must be a [`whole_number`].
pub(super) struct Whole<T>(pub T);

impl<'de, T: TryFrom<i128>> Deserialize<'de> for Whole<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        let value = Value::deserialize(deserializer)?;
        match whole_number(&value) {
            Some(number) => Ok(Self(number)),
            None => Err(D::Error::custom(format!("{value} is not a whole number, or is out of range"))),
        }
    }
}
