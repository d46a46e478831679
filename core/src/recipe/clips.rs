//! The keys for samples that are drawn from whole episodes.

use serde::{Deserialize, Serialize};

/// With these, an epoch has one sample an episode, and each field holds the steps of a clip.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a table such as { length = 16 }")]
#[non_exhaustive]
pub struct Clips {
    pub length: u32,
    /// Steps from one position of a clip to the next. Absent: 1.
    pub stride: Option<u32>,
    #[serde(default)]
    pub start: ClipStart,
    /// Clips a sample. It adds an axis, even for 1.
    pub count: Option<u32>,
    /// How far a random clip may start from the one before it.
    pub within: Option<u32>,
    #[serde(default)]
    pub variants: Variants,
    pub subsample: Option<Subsample>,
    /// A stored column. Clips end by its last step that is not zero.
    pub valid: Option<String>,
    #[serde(default)]
    pub short: Short,
    pub random_length: Option<RandomLength>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ClipStart {
    #[default]
    Random,
    /// Evenly spaced from the first start to the last. A lone clip starts at 0.
    Even,
}

/// What to do with several variants of one episode, such as its crops and flips.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Variants {
    /// One supplies all of a sample's clips.
    #[default]
    Random,
    /// Each in turn supplies `count` clips.
    All,
}

/// Keeps the steps 0, `every`, 2 `every` and so on, before anything is drawn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a table such as { every = 3 }")]
#[non_exhaustive]
pub struct Subsample {
    pub every: u32,
    /// Rows at the end of the shortest field that are never kept.
    #[serde(default)]
    pub drop_last: u32,
}

/// What to do with an episode that is shorter than a clip.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Short {
    #[default]
    Pad,
    Refuse,
}

/// Keeps a random stretch of each clip at its front, and pads the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a table such as { min = 3 }")]
#[non_exhaustive]
pub struct RandomLength {
    pub min: u32,
}

/// Hides some of a clip's tokens, and gives their true values as labels.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a table such as { blocks = 5, token = 8196 }")]
#[non_exhaustive]
pub struct MaskTokens {
    /// How many boxes to hide.
    pub blocks: Option<u32>,
    /// Or each token's own chance.
    pub rate: Option<f64>,
    pub token: i64,
    /// With this, a tenth of what is chosen gets random tokens below it, and a tenth stays as it is.
    pub vocabulary: Option<u32>,
}
