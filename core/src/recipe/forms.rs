//! Recipe values that can be written in more than one form.
//!
//! Each has a visitor of its own, since serde's untagged enums lose the name of a misspelt key.

use std::fmt;
use std::marker::PhantomData;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::stats::Stats;

/// A list, or a range whose `stop` is excluded.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Sequence<T> {
    List(Vec<T>),
    Range { start: T, stop: T },
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Sequence<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Bounds<T> {
            start: T,
            stop: T,
        }
        struct Form<T>(PhantomData<T>);
        impl<'de, T: Deserialize<'de>> Visitor<'de> for Form<T> {
            type Value = Sequence<T>;
            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a list such as [-1, 0], or { start = 0, stop = 16 }")
            }
            fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self::Value, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(list)).map(Sequence::List)
            }
            fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Self::Value, A::Error> {
                let Bounds { start, stop } = Bounds::deserialize(MapAccessDeserializer::new(table))?;
                Ok(Sequence::Range { start, stop })
            }
        }
        deserializer.deserialize_any(Form(PhantomData))
    }
}

/// A dimension of a vector, by position (negative: from the end) or by its stored name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a dimension's position or name")]
pub enum Dimension {
    Position(i64),
    Name(String),
}

/// What stands at the steps of a window that its episode lacks.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Pad {
    /// The nearest step: `"edge"`.
    #[default]
    Edge,
    /// A number, as the sample is to hold it. `"zero"` is 0.
    Value(f64),
    /// A picture of the field's `background`.
    Background,
}

impl Serialize for Pad {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match *self {
            Self::Edge => serializer.serialize_str("edge"),
            Self::Background => serializer.serialize_str("background"),
            Self::Value(0.0) => serializer.serialize_str("zero"),
            Self::Value(value) => serializer.serialize_f64(value),
        }
    }
}

impl<'de> Deserialize<'de> for Pad {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "expected \"edge\", \"zero\", \"background\" or a number")]
        enum Form {
            Word(String),
            Value(f64),
        }
        match Form::deserialize(deserializer)? {
            Form::Word(word) if word == "edge" => Ok(Self::Edge),
            Form::Word(word) if word == "zero" => Ok(Self::Value(0.0)),
            Form::Word(word) if word == "background" => Ok(Self::Background),
            Form::Word(word) => Err(de::Error::unknown_variant(&word, &["edge", "zero", "background"])),
            Form::Value(value) => Ok(Self::Value(value + 0.0)),
        }
    }
}

/// Where the statistics for `normalize` come from. A host turns the first three into the last.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum StatsSource {
    /// From the whole dataset: `"computed"`.
    Computed,
    /// Those that the dataset's writer left: `"stored"`.
    Stored,
    /// Any other text is the path of a JSON file.
    File(String),
    Literal(Box<Stats>),
}

impl Serialize for StatsSource {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Computed => serializer.serialize_str("computed"),
            Self::Stored => serializer.serialize_str("stored"),
            Self::File(path) => serializer.serialize_str(path),
            Self::Literal(stats) => stats.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for StatsSource {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Form;
        impl<'de> Visitor<'de> for Form {
            type Value = StatsSource;
            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("\"computed\", \"stored\", the path of a .json file, or a table of values")
            }
            fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
                match text {
                    "computed" => Ok(StatsSource::Computed),
                    "stored" => Ok(StatsSource::Stored),
                    path if path.contains(['.', '/']) => Ok(StatsSource::File(path.into())),
                    word => Err(E::unknown_variant(word, &["computed", "stored", "PATH.json"])),
                }
            }
            fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Self::Value, A::Error> {
                Box::deserialize(MapAccessDeserializer::new(table)).map(StatsSource::Literal)
            }
        }
        deserializer.deserialize_any(Form)
    }
}
