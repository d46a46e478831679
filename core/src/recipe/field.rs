//! The keys of one field.

use serde::{Deserialize, Serialize};

use super::{At, Between, Boundary, Dimensions, Pose, PoseFrame, ReferencePose};
use super::{
    Augment, Choose, Dimension, Dropout, Embed, MaskTokens, Noise, Pad, Sequence, StatsSource, Substitute, Summary,
    Tokenize, without_nulls,
};
use crate::dtype::Dtype;
use crate::lists::{Names, Numbers};
use crate::pixel::options::{Brighten, Channels, Crop, Fit, Flip, Layout, Prescale, ResizeFilter};

/// The steps that make one field of a sample, in the order in which they apply.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, expecting = "a table of field keys, which may be empty")]
#[non_exhaustive]
pub struct FieldRecipe {
    /// The stored field, or several to join. Absent: the one of the same name.
    pub from: Option<Names>,
    pub dimensions: Option<Dimensions>,
    /// Values in place of a stored field.
    pub constant: Option<Numbers>,
    /// A truth value in place of a stored field.
    pub is: Option<Boundary>,
    pub summary: Option<Summary>,
    pub offsets: Option<Sequence<i64>>,
    pub seconds: Option<Sequence<f64>>,
    pub between: Option<Between>,
    /// Positions that the window is padded to.
    pub length: Option<u32>,
    pub at: Option<At>,
    /// Degrees, clockwise.
    pub turn: Option<u32>,
    pub flip: Option<Flip>,
    pub channels: Option<Channels>,
    pub prescale: Option<Prescale>,
    pub brighten: Option<Brighten>,
    pub augment: Option<Augment>,
    pub background: Option<[u8; 3]>,
    pub resize: Option<[u32; 2]>,
    pub filter: Option<ResizeFilter>,
    pub fit: Option<Fit>,
    pub layout: Option<Layout>,
    pub crop: Option<Crop>,
    pub poses: Option<Vec<Pose>>,
    pub relative: Option<Relative>,
    pub subtract: Option<Numbers>,
    pub divide: Option<Numbers>,
    pub noise: Option<Noise>,
    pub normalize: Option<Normalize>,
    pub stats: Option<StatsSource>,
    pub stats_per: Option<StatsPer>,
    pub stats_windows: Option<StatsWindows>,
    /// What a dimension without spread is normalised to.
    pub if_constant: Option<f64>,
    /// An end that is absent does not clip. TOML's `inf` arrives so.
    pub clip: Option<[Option<f64>; 2]>,
    pub mean: Option<Numbers>,
    pub std: Option<Numbers>,
    pub dtype: Option<Dtype>,
    pub width: Option<u32>,
    pub slots: Option<Vec<u32>>,
    pub choose: Option<Choose>,
    pub pad: Pad,
    pub drop: Option<Dropout>,
    pub tokenize: Option<Tokenize>,
    pub embed: Option<Embed>,
    pub mask_tokens: Option<MaskTokens>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Normalize {
    MinMax,
    MeanStd,
    Quantile,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum StatsPer {
    Element,
    /// One value for each entry of the last axis, as suits point clouds and pictures.
    Channel,
    /// One value for each element at each step of the window.
    Step,
}

/// What computed statistics make of windows that reach outside their episode. Absent: the padding is left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum StatsWindows {
    /// The repeated steps count, as in openpi.
    Padded,
    /// Such a window is left out, as in GR00T.
    Whole,
}

/// Takes every step of a field relative to the anchor step of another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a table such as { to = \"state\", absolute = [6] }")]
#[non_exhaustive]
pub struct Relative {
    /// The stored field, or several to join.
    pub to: Names,
    /// Dimensions of this field to leave as they are.
    #[serde(default)]
    pub absolute: Vec<Dimension>,
    /// For each of the other dimensions, the one of `to` to subtract. Absent: the same position.
    pub columns: Option<Vec<Dimension>>,
    /// Absent: the world's.
    pub frame: Option<PoseFrame>,
    /// For each of the field's poses, where `to` has it. Absent: in the same places and form.
    pub poses: Option<Vec<ReferencePose>>,
}

impl FieldRecipe {
    /// The stored fields behind the field `name`.
    pub fn sources(&self, name: &str) -> Vec<String> {
        let own = || Vec::from_iter(self.is_stored().then(|| name.to_owned()));
        self.from.as_ref().map_or_else(own, |names| names.0.clone())
    }

    /// Whether its values come from the dataset, and not from the recipe or the step's place.
    #[doc(hidden)]
    pub fn is_stored(&self) -> bool {
        self.constant.is_none() && self.is.is_none()
    }

    /// Whether it has a time axis of its own.
    #[doc(hidden)]
    pub fn has_window(&self) -> bool {
        self.offsets.is_some() || self.seconds.is_some()
    }

    #[doc(hidden)]
    pub fn has_stats_per_step(&self) -> bool {
        self.stats_per == Some(StatsPer::Step)
    }

    /// Whether it has a key that only pictures take.
    #[doc(hidden)]
    pub fn asks_for_picture(&self) -> bool {
        self.resize.is_some()
            || self.crop.is_some()
            || self.layout.is_some()
            || self.turn.is_some()
            || self.flip.is_some()
    }

    pub(crate) fn drops_to_mean(&self) -> bool {
        self.drop.as_ref().is_some_and(|drop| matches!(drop.to, Some(Substitute::Statistic(_))))
    }

    pub fn needs_stats(&self) -> bool {
        self.normalize.is_some() || self.drops_to_mean()
    }

    /// The keys that are set, as JSON. Keys added by later releases leave it as it is.
    pub fn settings(&self) -> serde_json::Value {
        let mut settings = serde_json::json!(self);
        if self.pad == Pad::default() {
            settings["pad"].take();
        }
        without_nulls(&mut settings);
        settings
    }

    /// The steps whose result statistics describe: those before `normalize` that draw nothing. The window counts only
    /// where the values or their grouping depend on it.
    pub fn before_normalizing(&self, name: &str) -> Self {
        let window_counts = self.relative.is_some() || self.has_stats_per_step() || self.stats_windows.is_some();
        let window = window_counts.then_some(self);
        Self {
            from: Some(Names(self.sources(name))),
            dimensions: self.dimensions.clone(),
            offsets: window.and_then(|field| field.offsets.clone()),
            seconds: window.and_then(|field| field.seconds.clone()),
            between: window.and_then(|field| field.between),
            at: window.and_then(|field| field.at),
            turn: self.turn,
            resize: self.resize,
            filter: self.resize.and(self.filter),
            fit: self.fit,
            channels: self.channels,
            prescale: self.prescale,
            brighten: self.brighten,
            background: self.background.filter(|_| self.fit.is_some_and(Fit::has_margins)),
            subtract: self.subtract.clone(),
            divide: self.divide.clone(),
            poses: self.poses.clone(),
            relative: self.relative.clone(),
            stats_per: self.stats_per,
            stats_windows: self.stats_windows,
            ..Self::default()
        }
    }
}
