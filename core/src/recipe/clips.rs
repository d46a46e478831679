//! The keys for samples that are drawn from whole episodes.

use serde::{Deserialize, Serialize};

/// How a sample's clips are drawn from its episode.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a table such as { length = 16 }")]
#[non_exhaustive]
pub struct Clips {
    /// The number of steps in a clip.
    pub length: u32,
    /// The distance between a clip's steps, up to 4,096. The default is 1. With any stride, a clip may start at any
    /// step.
    pub stride: Option<u32>,
    /// Where clips start. In an episode with T usable steps, the last possible start is
    /// `D = max(T - 1 - (length - 1) * stride, 0)`.
    ///
    /// With `"random"`, the default, each start from 0 to D is equally likely. With `"even"`, clip i starts at
    /// `floor(D * i / (count - 1))`, and a lone clip at 0. An evaluation always takes `"even"`.
    #[serde(default)]
    pub start: ClipStart,
    /// The number of clips in a sample, up to 4,096. It adds a clip axis before the time axis, even for 1. By default a
    /// sample has one clip and no such axis.
    pub count: Option<u32>,
    /// How many steps a random clip may start from the start of the one before it, whatever the stride. It needs a
    /// `count` above 1. By default each clip may start anywhere.
    pub within: Option<u32>,
    /// Which variants of an episode supply the clips, where a folder of LMDB databases holds several. `variant_index`
    /// gives each clip's database. Variants may differ in length, and in a recipe without `clips` every step of every
    /// variant is a sample.
    ///
    /// With `"random"`, the default, a sample has the clips and values of one variant, and each is equally likely. An
    /// evaluation takes the first. With `"all"`, it has `count` clips of each variant in turn, on one axis, and values
    /// without that axis are the first variant's.
    #[serde(default)]
    pub variants: Variants,
    /// Keeps only every nth step of an episode, before a clip is drawn. The other keys then count kept steps, but
    /// `frame_index` is still a stored step. Unlike `stride`, it lets a clip start only at a multiple of n. By default
    /// every step is kept.
    pub subsample: Option<Subsample>,
    /// A stored field with one number a step. Clips start early enough to end by its last step that is not zero, and
    /// zeros before that step are ignored. By default every step is valid.
    ///
    /// It limits only the start. If there are fewer valid steps than a clip has, the clip goes on into the stored steps
    /// after them, and those are not marked as padding. Read the field too, or set `short = "refuse"`.
    pub valid: Option<String>,
    /// What to do with an episode that is shorter than a clip. The default, `"pad"`, pads it, and `"refuse"` makes it
    /// an error on opening. To leave such episodes out, use `filter.min_length`.
    #[serde(default)]
    pub short: Short,
    /// Moves a random stretch of each clip to its front, and pads the rest. By default, and in an evaluation, clips are
    /// whole.
    ///
    /// Let e be the clip's last valid position, counted from 0. A length n is drawn from `min` to e, and then a first
    /// position from 0 to `e - n`. As in SPiRL, position e itself is never used, so no clip is full. If e is below
    /// `min`, positions 0 to e are kept.
    pub random_length: Option<RandomLength>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ClipStart {
    #[default]
    Random,
    /// The clips are evenly spaced from the first possible start to the last. A lone clip starts at 0.
    Even,
}

/// What to do with several variants of one episode, such as its crops and flips.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Variants {
    /// One variant supplies all of a sample's clips.
    #[default]
    Random,
    /// Each variant in turn supplies `count` clips.
    All,
}

/// The steps of an episode that clips are drawn from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a table such as { every = 3 }")]
#[non_exhaustive]
pub struct Subsample {
    /// Keeps step 0 and each step whose number is a multiple of this, which is at most 4,096.
    pub every: u32,
    /// How many rows are never kept, at the end of the shortest field that the recipe reads. The default is 0.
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
    /// The fewest steps that are kept, unless the clip has fewer. It is at least 1.
    pub min: u32,
}

/// Hides some of a clip's tokens, and gives their true values as labels.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a table such as { blocks = 5, token = 8196 }")]
#[non_exhaustive]
pub struct MaskTokens {
    /// Hides this many random boxes of each clip, up to 1,024. They may overlap. Give either this or `rate`.
    ///
    /// In a clip of F steps of H by W tokens, a box's sides are drawn from 1 up to 2F/3, H/2 and W/2, rounded down but
    /// at least 1. F includes padding. The box then lies anywhere that it fits. Five boxes cover 14.5% of a clip of 5
    /// by 16 by 16 on average.
    pub blocks: Option<u32>,
    /// Each token's own chance of being hidden, from 0 to 1. Give either this or `blocks`.
    pub rate: Option<f64>,
    /// The id that replaces a hidden token.
    pub token: i64,
    /// The number of different tokens. With it, 80% of what is chosen gets `token`, 10% gets random ids below this
    /// number, and 10% is left as it is. The labels stay the same. By default all that is chosen gets `token`.
    ///
    /// With `rate`, each token draws one of those three outcomes. With `blocks`, each box draws one outcome for all of
    /// its tokens, and later boxes overwrite earlier ones.
    pub vocabulary: Option<u32>,
}
