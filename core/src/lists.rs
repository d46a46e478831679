//! Lists that may be written as a single value. Catalogs, statistics and recipes all hold them.

use serde::{Deserialize, Deserializer, Serialize};

/// One text or a list of them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Names(pub Vec<String>);

impl<'de> Deserialize<'de> for Names {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "expected a text or a list of texts")]
        enum Form {
            One(String),
            Many(Vec<String>),
        }
        Ok(Self(match Form::deserialize(deserializer)? {
            Form::One(name) => vec![name],
            Form::Many(names) => names,
        }))
    }
}

/// A number, a truth value, or nested lists of them, flattened. Null stands for NaN, as JSON has none.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Numbers(pub Vec<f64>);

impl<'de> Deserialize<'de> for Numbers {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "expected a number or a list of numbers")]
        enum Form {
            Number(Option<f64>),
            Truth(bool),
            List(Vec<Numbers>),
        }
        Ok(Self(match Form::deserialize(deserializer)? {
            Form::Number(number) => vec![number.unwrap_or(f64::NAN)],
            Form::Truth(truth) => vec![truth.into()],
            Form::List(parts) => parts.into_iter().flat_map(|part| part.0).collect(),
        }))
    }
}
