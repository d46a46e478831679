//! The keys for single steps, such as goals, and for times that fall between steps.

use std::fmt;

use serde::de::value::{MapAccessDeserializer, StrDeserializer};
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

/// One end of an episode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Boundary {
    First,
    Last,
}

/// What a time that falls between two steps holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Between {
    Linear,
    Previous,
    /// The nearest step. Of two that are equally near, it is the earlier.
    Nearest,
}

/// The one step that a field holds in place of its anchor's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(untagged, deny_unknown_fields)]
#[non_exhaustive]
pub enum At {
    Offset(i64),
    Boundary(Boundary),
    /// A goal that is drawn from a range of offsets.
    Future {
        /// Draws uniformly among the offsets in `[low, high]`, both included, that lie in the episode. If none does,
        /// the field holds the episode's last step. `NAME_offset` gives the step's distance from the anchor, as int64.
        /// Fields with the same two numbers share the draw.
        ///
        /// An evaluation takes the middle offset, or the last step if the episode ends sooner.
        future: [i64; 2],
    },
}

impl<'de> Deserialize<'de> for At {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Table {
            future: [i64; 2],
        }
        struct Form;
        impl<'de> Visitor<'de> for Form {
            type Value = At;
            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a whole number of steps, \"first\", \"last\", or { future = [1, 50] }")
            }
            fn visit_i64<E: de::Error>(self, offset: i64) -> Result<At, E> {
                Ok(At::Offset(offset))
            }
            fn visit_u64<E: de::Error>(self, offset: u64) -> Result<At, E> {
                Ok(At::Offset(i64::try_from(offset).unwrap_or(i64::MAX)))
            }
            fn visit_str<E: de::Error>(self, word: &str) -> Result<At, E> {
                Boundary::deserialize(StrDeserializer::new(word)).map(At::Boundary)
            }
            fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<At, A::Error> {
                let Table { future } = Table::deserialize(MapAccessDeserializer::new(table))?;
                Ok(At::Future { future })
            }
        }
        deserializer.deserialize_any(Form)
    }
}
