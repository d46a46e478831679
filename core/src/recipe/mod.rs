//! The recipe: which fields a sample holds and what is done to them. See `docs/recipes.md`.

mod augment;
mod clips;
mod conditions;
mod filter;
mod forms;
mod hints;
mod mixture;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use self::augment::Augment;
pub use self::clips::{ClipStart, Clips, MaskTokens, RandomLength, Short, Subsample, Variants};
pub use self::conditions::{Choose, Dropout, Embed, Noise, SkipStill, Statistic, Substitute, Summary, Tokenize};
pub use self::filter::{Condition, Filter, Steps, marked_runs};
pub use self::forms::{Dimension, Pad, Sequence, StatsSource};
pub use self::mixture::{BlockShuffle, Member};
use crate::catalog::{Catalog, Field};
use crate::dtype::Dtype;
use crate::error::{Error, Result, require, suggest};
pub use crate::lists::{Names, Numbers};
pub use crate::pixel::options::{Brighten, Channels, Crop, CropMode, Fit, Layout, Prescale, ResizeFilter};

const VERSION: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table of recipe keys")]
#[non_exhaustive]
pub struct Recipe {
    pub version: Option<u32>,
    /// How files divide into episodes, where their format leaves that open. Only the host reads it.
    pub episode_layout: Option<String>,
    /// Stored episode numbers. Their order and repeats do not matter.
    pub episodes: Option<Vec<i64>>,
    pub filter: Filter,
    pub split: Option<Split>,
    /// By the start of their names, the share that each group of episodes is cut down to.
    pub mix: Option<BTreeMap<String, f64>>,
    /// Only this many episodes, the first that are left.
    pub limit: Option<u64>,
    /// How often each sample comes up in an epoch, each time with fresh draws.
    pub repeat: Option<u32>,
    /// By stored episode number, the relative chance of each of its samples. Others have 1.
    pub episode_weights: Option<BTreeMap<i64, f64>>,
    /// Absent: as many as the datasets have.
    pub epoch_samples: Option<u64>,
    pub block_shuffle: Option<BlockShuffle>,
    /// Makes this a mixture. Parsing moves the shared keys into each member.
    pub datasets: Option<Vec<Member>>,
    pub anchors: AnchorRule,
    pub clips: Option<Clips>,
    /// Steps a second, for data that states none.
    pub fps: Option<f64>,
    /// Where fields that name no statistics of their own get them.
    pub stats: Option<StatsSource>,
    /// Absent: one step of every field.
    pub fields: Option<BTreeMap<String, FieldRecipe>>,
    /// For a drop-in, and no key: cameras whose windows, if they are alike, become the one output `images`.
    #[doc(hidden)]
    #[serde(skip)]
    pub stacked: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { validation = 0.1, part = \"train\" }")]
#[non_exhaustive]
pub struct Split {
    /// The share of episodes held out.
    pub validation: f64,
    /// The share of a second part that is held out.
    #[serde(default)]
    pub test: f64,
    pub part: Part,
    /// Apart from the loader's seed, so that a new run keeps its validation set.
    #[serde(default)]
    pub seed: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Part {
    Train,
    Validation,
    Test,
}

/// Steps at an episode's ends that are no anchors. They still appear inside windows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table such as { drop_last = 7 }")]
#[non_exhaustive]
pub struct AnchorRule {
    pub drop_first: u64,
    pub drop_last: u64,
    /// Unlike the others, the steps that this skips are padding in windows too.
    pub skip_still: Option<SkipStill>,
}

/// The steps that make one field of a sample, in the order in which they apply.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table of field keys, which may be empty")]
#[non_exhaustive]
pub struct FieldRecipe {
    /// The stored field, or several to join. Absent: the one of the same name.
    pub from: Option<Names>,
    /// Values in place of a stored field.
    pub constant: Option<Numbers>,
    pub summary: Option<Summary>,
    pub offsets: Option<Sequence<i64>>,
    pub seconds: Option<Sequence<f64>>,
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
    pub relative: Option<Relative>,
    pub divide: Option<Numbers>,
    pub noise: Option<Noise>,
    pub normalize: Option<Normalize>,
    pub stats: Option<StatsSource>,
    pub stats_per: Option<StatsPer>,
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
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Normalize {
    MinMax,
    MeanStd,
    Quantile,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StatsPer {
    Element,
    /// One value for each entry of the last axis, as suits point clouds and pictures.
    Channel,
}

/// Subtracts the anchor step of another field from every step of this one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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
}

impl Recipe {
    pub fn from_json(text: &str) -> Result<Self> {
        let value = serde_json::from_str(text).map_err(|error| Error::Recipe(format!("not valid JSON: {error}")))?;
        Self::from_value(value)
    }

    pub fn from_value(mut value: serde_json::Value) -> Result<Self> {
        // A later version's keys would otherwise be reported as misspellings.
        let version = value.get("version").and_then(|version| version.as_u64()).unwrap_or(VERSION.into());
        require!(version == u64::from(VERSION), "version: this epifeed reads recipes of version {VERSION}; upgrade it");
        hints::refuse_common_mistakes(&value)?;
        if let Some(keys) = value.as_object_mut()
            && let Some(entries) = keys.remove("datasets").filter(|entries| !entries.is_null())
        {
            return mixture::parse(std::mem::take(keys), entries);
        }
        serde_path_to_error::deserialize(value)
            .map_err(|error| Error::Recipe(format!("{}: {}", error.path(), reword(&error.inner().to_string()))))
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a recipe has only string keys")
    }

    /// The keys that differ from their defaults, as JSON.
    #[doc(hidden)]
    pub fn settings(&self) -> serde_json::Value {
        let mut settings = serde_json::json!(self);
        let usual = serde_json::json!(Self::default());
        settings["fields"] = self
            .fields
            .as_ref()
            .map(|fields| serde_json::Value::from_iter(fields.iter().map(|(name, field)| (name, field.settings()))))
            .into();
        settings.as_object_mut().into_iter().for_each(|keys| keys.retain(|key, value| usual[key] != *value));
        without_nulls(&mut settings);
        settings
    }

    /// The listed fields, or every stored one that has a row a step, leaving aside the names that each sample has anyway.
    #[doc(hidden)]
    pub fn fields_of(&self, catalog: &Catalog) -> BTreeMap<String, FieldRecipe> {
        self.fields.clone().unwrap_or_else(|| {
            let whole = catalog.fields.iter().filter(|field| field.lengths.is_empty());
            let names = whole.map(|field| field.name.clone());
            names
                .filter(|name| name != Field::EPISODE_INDEX && name != Field::FRAME_INDEX)
                .map(|name| (name, FieldRecipe::default()))
                .collect()
        })
    }
}

impl FieldRecipe {
    /// The stored fields behind the field `name`.
    pub fn sources(&self, name: &str) -> Vec<String> {
        let own = || Vec::from_iter(self.constant.is_none().then(|| name.to_owned()));
        self.from.as_ref().map_or_else(own, |names| names.0.clone())
    }

    /// Whether it has a key that only pictures take.
    #[doc(hidden)]
    pub fn asks_for_picture(&self) -> bool {
        self.resize.is_some() || self.crop.is_some() || self.layout.is_some()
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

    /// The steps whose result statistics describe: those before `normalize` that draw nothing.
    pub fn before_normalizing(&self, name: &str) -> Self {
        // Only relative values depend on the window.
        let window = self.relative.as_ref().map(|_| self);
        Self {
            from: Some(Names(self.sources(name))),
            offsets: window.and_then(|field| field.offsets.clone()),
            seconds: window.and_then(|field| field.seconds.clone()),
            resize: self.resize,
            filter: self.resize.and(self.filter),
            fit: self.fit,
            channels: self.channels,
            prescale: self.prescale,
            brighten: self.brighten,
            background: self.background.filter(|_| self.fit == Some(Fit::Square)),
            divide: self.divide.clone(),
            relative: self.relative.clone(),
            stats_per: self.stats_per,
            ..Self::default()
        }
    }
}

fn without_nulls(value: &mut serde_json::Value) {
    if let Some(table) = value.as_object_mut() {
        table.retain(|_, entry| !entry.is_null());
        table.sort_keys();
        table.values_mut().for_each(without_nulls);
    }
}

/// Turns serde's "unknown field `a`, expected one of `b`, `c`" into a suggestion.
fn reword(message: &str) -> String {
    let kinds = [("unknown field `", "key"), ("unknown variant `", "value")];
    let reworded = kinds.into_iter().find_map(|(opening, noun)| {
        let (word, known) = message.strip_prefix(opening)?.rsplit_once("`, expected ")?;
        Some(format!("unknown {noun} {word:?}; {}", suggest(word, known.split('`').skip(1).step_by(2))))
    });
    reworded.unwrap_or_else(|| {
        let plain =
            [("missing field", "missing key"), ("u64", COUNT), ("u32", COUNT), ("i64", WHOLE), ("f64", "a number")];
        plain.iter().fold(message.to_owned(), |text, (term, words)| text.replace(term, words))
    })
}

const COUNT: &str = "a whole number, not negative or huge";
const WHOLE: &str = "a whole number";
