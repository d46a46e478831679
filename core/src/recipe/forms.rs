//! Recipe values that can be written in more than one form.
//!
//! Each has a visitor of its own, since serde's untagged enums lose the name of a misspelt key.

use std::fmt;
use std::marker::PhantomData;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::error::{Error, require, suggest};
use crate::stats::Stats;

/// A list, or a range whose `stop` is excluded.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Sequence<T> {
    List(Vec<T>),
    /// The range from `start` up to `stop`, which is excluded.
    Range {
        /// The first value of the range.
        start: T,
        /// The end of the range, which is excluded.
        stop: T,
    },
    /// A range of times at a rate of its own. Only `seconds` takes it.
    Paced {
        /// The first time, in seconds from the anchor.
        start: T,
        /// The end of the range, which is excluded.
        stop: T,
        /// How many times a second the range has, from `start` on. The default is the dataset's rate. Times that fall
        /// between steps need `between`.
        rate: f64,
    },
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Sequence<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Bounds<T> {
            start: T,
            stop: T,
            rate: Option<f64>,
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
                let Bounds { start, stop, rate } = Bounds::deserialize(MapAccessDeserializer::new(table))?;
                Ok(match rate {
                    Some(rate) => Sequence::Paced { start, stop, rate },
                    None => Sequence::Range { start, stop },
                })
            }
        }
        deserializer.deserialize_any(Form(PhantomData))
    }
}

/// A dimension of a vector, by its stored name or by its position, which counts from the end if it is negative. A name
/// that two dimensions share is an error, as `y` is in a pose named `x, y, z, r, p, y`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(untagged, expecting = "expected a dimension's position or name")]
pub enum Dimension {
    Position(i64),
    Name(String),
}

impl Dimension {
    /// Its position in a vector of `width` dimensions with these stored names.
    pub(crate) fn position(&self, width: usize, names: &[String]) -> Result<usize, Error> {
        match self {
            Self::Position(given) => {
                let position = if *given < 0 { given + width as i64 } else { *given };
                require!((0..width as i64).contains(&position), "there is no dimension {given} among {width}");
                Ok(position as usize)
            }
            Self::Name(name) => {
                let named = names.iter().take(width).enumerate().filter(|(_, stored)| *stored == name);
                match Vec::from_iter(named.map(|(position, _)| position))[..] {
                    [position] => Ok(position),
                    [] => {
                        let known = names.iter().map(String::as_str).filter(|name| !name.is_empty());
                        Err(Error::Recipe(format!("no dimension is named {name:?}; {}", suggest(name, known))))
                    }
                    ref positions => Err(Error::Recipe(format!(
                        "the dimensions {positions:?} are all named {name:?}; give a position in place of the name"
                    ))),
                }
            }
        }
    }
}

/// Some dimensions of a vector: a list, or a range of positions.
pub type Dimensions = Sequence<Dimension>;

impl Dimensions {
    /// As [`Dimension::position`].
    pub(crate) fn positions(&self, width: usize, names: &[String]) -> Result<Vec<usize>, Error> {
        let positions = match self {
            Self::List(list) => list.iter().map(|dimension| dimension.position(width, names)).collect(),
            Self::Range { start: start @ Dimension::Position(_), stop: Dimension::Position(stop) } => {
                let end = if *stop < 0 { stop + width as i64 } else { *stop };
                require!((0..=width as i64).contains(&end), "`stop` is {stop}, and there are {width} dimensions");
                Ok(Vec::from_iter(start.position(width, names)?..end as usize))
            }
            _ => Err(Error::Recipe("a range has only the positions `start` and `stop`; give names as a list".into())),
        };
        let positions: Vec<usize> = positions?;
        require!(!positions.is_empty(), "pick at least one; a range excludes its `stop`");
        Ok(positions)
    }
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

/// Where the statistics for `normalize` come from. A host turns the others into the last.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum StatsSource {
    /// From the dataset: `"computed"`.
    Computed,
    /// Computed, and then pooled over the datasets of a mixture: `"pooled"`.
    Pooled,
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
            Self::Pooled => serializer.serialize_str("pooled"),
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
                f.write_str("\"computed\", \"pooled\", \"stored\", the path of a .json file, or a table of values")
            }
            fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
                match text {
                    "computed" => Ok(StatsSource::Computed),
                    "pooled" => Ok(StatsSource::Pooled),
                    "stored" => Ok(StatsSource::Stored),
                    path if path.contains(['.', '/']) => Ok(StatsSource::File(path.into())),
                    word => Err(E::unknown_variant(word, &["computed", "pooled", "stored", "PATH.json"])),
                }
            }
            fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Self::Value, A::Error> {
                Box::deserialize(MapAccessDeserializer::new(table)).map(StatsSource::Literal)
            }
        }
        deserializer.deserialize_any(Form)
    }
}
