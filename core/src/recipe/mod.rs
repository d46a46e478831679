//! The recipe: which fields a sample holds and what is done to them. See `docs/recipes.md`.

mod augment;
mod clips;
mod conditions;
mod evaluation;
mod field;
mod filter;
mod forms;
mod hints;
mod mixture;
mod poses;
#[cfg(test)]
pub(crate) mod schema;
mod steps;
mod time;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use self::augment::Augment;
pub use self::clips::{ClipStart, Clips, MaskTokens, RandomLength, Short, Subsample, Variants};
pub use self::conditions::{Choose, Dropout, Embed, Noise, SkipStill, Statistic, Substitute, Summary, Tokenize};
pub use self::field::{FieldRecipe, Normalize, Relative, StatsPer, StatsWindows};
pub use self::filter::{Condition, Filter, Steps, marked_runs};
pub use self::forms::{Dimension, Dimensions, Pad, Sequence, StatsSource};
pub use self::mixture::{BlockShuffle, Member};
pub use self::poses::{Pose, PoseFrame, ReferencePose};
pub use self::time::{At, Between, Boundary};
use crate::catalog::{Catalog, Field};
use crate::dtype::Dtype;
use crate::error::{Error, Result, require, suggest};
pub use crate::lists::{Names, Numbers};
pub use crate::pixel::options::{Brighten, Channels, Crop, CropMode, Fit, Flip, Layout, Prescale, ResizeFilter};

const VERSION: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, expecting = "a table of recipe keys")]
#[non_exhaustive]
pub struct Recipe {
    pub version: Option<u32>,
    /// How files divide into episodes, where their format leaves that open. Only the host reads it.
    pub episode_layout: Option<String>,
    /// Stored episode numbers. Their order and repeats do not matter.
    pub episodes: Option<Vec<i64>>,
    /// Stored numbers of episodes to leave out.
    pub exclude: Option<Vec<i64>>,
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
    /// The episodes that computed statistics cover. Only the host reads it.
    pub stats_over: Option<StatsOver>,
    /// Every sample comes once and in stored order, and nothing is random.
    pub evaluation: Option<bool>,
    /// Absent: one step of every field.
    pub fields: Option<BTreeMap<String, FieldRecipe>>,
    /// For a drop-in, and no key: cameras whose windows, if they are alike, become the one output `images`.
    #[doc(hidden)]
    #[serde(skip)]
    pub stacked: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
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
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Part {
    Train,
    Validation,
    Test,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum StatsOver {
    Dataset,
    /// Those that samples come from.
    Episodes,
}

/// Steps at an episode's ends that are no anchors. They still appear inside windows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, expecting = "a table such as { drop_last = 7 }")]
#[non_exhaustive]
pub struct AnchorRule {
    pub drop_first: u64,
    pub drop_last: u64,
    /// Unlike the others, the steps that this skips are padding in windows too.
    pub skip_still: Option<SkipStill>,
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

    /// Where one of its fields gets its statistics.
    #[doc(hidden)]
    pub fn stats_source<'a>(&'a self, field: &'a FieldRecipe) -> &'a StatsSource {
        field.stats.as_ref().or(self.stats.as_ref()).unwrap_or(&StatsSource::Computed)
    }

    /// [`Self::fields_of`], with the task that every sample carries where the data has one.
    pub(crate) fn sample_fields(&self, catalog: &Catalog) -> BTreeMap<String, FieldRecipe> {
        let mut fields = self.fields_of(catalog);
        if catalog.fields.iter().any(|field| field.name == Field::TASK && field.dtype == Dtype::Text) {
            fields.entry(Field::TASK.into()).or_default();
        }
        fields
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
        let plain = [
            ("missing field", "missing key"),
            ("u64", COUNT),
            ("u32", COUNT),
            ("i64", WHOLE),
            ("u8", "a level from 0 to 255"),
            ("f64", "a number"),
        ];
        plain.iter().fold(message.to_owned(), |text, (term, words)| text.replace(term, words))
    })
}

const COUNT: &str = "a whole number, not negative or huge";
const WHOLE: &str = "a whole number";
