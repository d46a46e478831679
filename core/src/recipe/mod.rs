//! The recipe: which fields a sample holds and what is done to them. See `docs/reference/recipe.md`.
//!
//! The doc comments on its types become the descriptions in its JSON Schema, so they are written for users. Run
//! `pixi run schema` after changing one.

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
mod schema;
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

/// A recipe says which episodes are used, which fields a sample holds, and what is done to each field.
///
/// A sample is built around one step of one episode, which is called its anchor, or else around a clip. An unknown key
/// is an error, and so is a key that cannot apply. An empty file gives a warning, since it asks for every field.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, expecting = "a table of recipe keys")]
#[non_exhaustive]
pub struct Recipe {
    /// The version of the recipe format. The default is 1, and any other is refused.
    pub version: Option<u32>,
    /// How HDF5 files divide into episodes, such as `"groups:data/demo_*"` or `"file"`. By default it is told from each
    /// file's structure, and `epifeed inspect` shows what was chosen.
    pub episode_layout: Option<String>,
    /// The stored numbers of the episodes to use. Their order and repeats do not matter, and a number that the dataset
    /// lacks is an error. By default all episodes are used.
    pub episodes: Option<Vec<i64>>,
    /// The stored numbers of episodes to leave out. By default none is left out.
    pub exclude: Option<Vec<i64>>,
    /// Keeps only the episodes that pass every test in this table. By default there are no tests.
    pub filter: Filter,
    /// Divides the episodes at random into parts for training, validation and testing, and uses one part. By default
    /// nothing is held out.
    ///
    /// The split is made over the whole dataset, so no subset or filter moves an episode to another part. Adding
    /// episodes to the dataset can. The splits that an RLDS dataset stores are chosen in its path, and this key divides
    /// the chosen one.
    pub split: Option<Split>,
    /// Cuts groups of episodes down to shares that add up to 1. A group is given by how its episodes' names begin, as
    /// in `{ "real/" = 0.25, "sim/" = 0.75 }`. If several beginnings match a name, the longest counts. By default
    /// nothing is cut.
    ///
    /// The shares count episodes and not steps, and no episode is repeated. The first episodes of each group are kept,
    /// as many as the scarcest group allows, and episodes in no group are dropped. This applies after `episodes`,
    /// `exclude`, `split` and `filter`, and before `limit`.
    pub mix: Option<BTreeMap<String, f64>>,
    /// Keeps only this many episodes, which are the first in stored order of those that the other keys leave. By
    /// default there is no limit.
    pub limit: Option<u64>,
    /// How often each sample comes up in an epoch, each time with fresh random draws. The default is 1.
    pub repeat: Option<u32>,
    /// A table from stored episode numbers to weights of 0 or more. Other episodes have the weight 1. It works in a
    /// plain recipe, or in a dataset of a mixture.
    ///
    /// A weight scales the chance of each of the episode's samples, so to give all episodes the same share, weight each
    /// by one over its length. It changes neither the length of an epoch nor the dataset's share of a mixture. With the
    /// weights scaled to a mean of 1 over the samples, a sample of weight 2.3 comes two or three times in each pass
    /// over its dataset, and 2.3 times on average.
    pub episode_weights: Option<BTreeMap<i64, f64>>,
    /// The number of samples in an epoch. The default is the number that the datasets have together. It also works
    /// without `datasets`.
    ///
    /// With this key, `episode_weights` or a dataset's `weight`, the order is one endless stream, and an epoch is its
    /// next `epoch_samples` positions. A dataset is shuffled afresh each time that it has been gone through, wherever
    /// in an epoch that falls. Item i of a `Dataset` is then position i of the epoch's shuffled order, so a
    /// `DataLoader` keeps the weights, and you must call `set_epoch` before each epoch.
    pub epoch_samples: Option<u64>,
    /// Shuffles in blocks of neighbouring samples, for data that is larger than the caches. By default the shuffle is
    /// uniform.
    pub block_shuffle: Option<BlockShuffle>,
    /// Makes the recipe a mixture of from 1 to 4,096 datasets, none of which may be a mixture itself. By default a
    /// recipe is for one dataset.
    ///
    /// Each entry has a `path`, which is relative to the loader's path unless it is absolute, begins with `~` or is a
    /// URL. It may also have a `weight`, a list of `absent` fields, and recipe keys of its own.
    ///
    /// Every key outside `datasets` is shared and applies to each dataset separately, except `epoch_samples` and
    /// `version`. `fps` cannot be shared. A dataset's own key replaces the shared one whole, so to drop a part of a
    /// table such as `filter`, give the rest of it again. Only `fields` is merged, key by key within each field. There,
    /// a dataset's `offsets`, `seconds` or `at` replaces whichever of them is shared.
    ///
    /// To do without a shared key, at the top or in a field, a dataset sets it to `false`. Do the same for the keys
    /// that depend on it, such as `clip` beside `normalize = false`. For `constant` and `choose`, `false` is a value
    /// like any other. To drop a whole field, list it in `absent`.
    ///
    /// All datasets must give the same names, dtypes and shapes, and the same `embed`. Only `task` and `variant_index`
    /// may be missing from some, and are then `""` and 0. Samples gain `dataset_index`, an int64 that counts this list
    /// from 0, and `episode_index` is the stored number within that dataset.
    ///
    /// Where a field is absent, it holds empty text, or zeros that are not normalised. `NAME_is_absent` is then true,
    /// and so is `NAME_is_pad` if the field has a window. `NAME_mask` is false and `NAME_labels` is -100. With `embed`,
    /// the empty text gets its own embedding and a true mask, as a dropped text does.
    ///
    /// Without weights or `epoch_samples`, an epoch has every sample once, and `shuffle=False` gives one dataset after
    /// another. With them, the datasets take turns, even under `shuffle=False`, where each keeps its stored order.
    pub datasets: Option<Vec<Member>>,
    /// Which steps of an episode are anchors, that is, have a sample built around them. By default every step is one.
    /// It cannot be used with `clips`.
    pub anchors: AnchorRule,
    /// Makes one sample of each episode, in place of one of each step. The fields then hold a stretch of that episode,
    /// which is drawn anew in each epoch and for each copy that `repeat` makes. `frame_index` is the clip's first
    /// stored step. It is off by default.
    ///
    /// `NAME_is_pad` marks the steps that a clip lacks. `task`, and a field with one value an episode, get no time or
    /// clip axis. A recipe with clips has no processor, and cannot have `anchors`, `at`, or a field with `relative`
    /// that needs statistics.
    pub clips: Option<Clips>,
    /// The steps a second, by which `seconds` is counted. The default is the rate that the dataset states. It overrides
    /// that rate, and resamples nothing. In a mixture, set it in each dataset that needs it.
    pub fps: Option<f64>,
    /// The source of statistics for the fields that name none. It takes the same values as a field's `stats`, and the
    /// default is `"computed"`.
    pub stats: Option<StatsSource>,
    /// The episodes that computed and pooled statistics cover.
    ///
    /// With `"dataset"`, the default, they cover every episode, in all splits of an RLDS dataset. Recipes that choose
    /// different episodes then agree, but a damaged episode stops them all.
    ///
    /// With `"episodes"`, they cover the episodes that samples come from. Each counts once and with all of its steps,
    /// whatever `anchors` and `episode_weights` say. Validate through `loader.evaluation(part="validation")`, which
    /// keeps the statistics of training, since a second recipe would compute those of its own episodes.
    pub stats_over: Option<StatsOver>,
    /// If true, every sample comes once and in stored order, and nothing is random. The default is false.
    ///
    /// Weights, `epoch_samples`, `repeat` and `block_shuffle` are then off. Each key that draws says what it does in an
    /// evaluation. With `stats_over = "episodes"`, such a recipe would compute statistics of its own episodes, so name
    /// the saved ones of training in `stats`.
    pub evaluation: Option<bool>,
    /// The fields of a sample, each with a table of its keys. Only these fields are read, and an empty table gives one
    /// step as it is stored. By default a sample has one step of every stored field. In TOML, quote a name that has
    /// dots or slashes, as in `[fields."observation.state"]`.
    ///
    /// A sample also has the int64 values `episode_index`, which is the episode's stored number, and `frame_index`,
    /// which is the anchor's step counted from 0. It has `task` if the data has task text.
    pub fields: Option<BTreeMap<String, FieldRecipe>>,
    /// For a drop-in, and no key: cameras whose windows, if they are alike, become the one output `images`.
    #[doc(hidden)]
    #[serde(skip)]
    pub stacked: Vec<String>,
}

/// A random division of the episodes, and the part of it to use.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a table such as { validation = 0.1, part = \"train\" }")]
#[non_exhaustive]
pub struct Split {
    /// The share of episodes to hold out for validation, which is rounded to whole episodes. A share above 0 holds out
    /// at least one, but training always keeps one, so a lone episode goes to training.
    pub validation: f64,
    /// The share of episodes in a second held-out part. It is taken from training, and moves no validation episode. The
    /// default is 0.
    #[serde(default)]
    pub test: f64,
    /// The part to use: `"train"`, `"validation"` or `"test"`.
    pub part: Part,
    /// Seeds the split. The default is 0. The loader's seed has no effect on the split, so that a new run keeps its
    /// validation set.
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
    /// Statistics cover only the episodes that samples come from.
    Episodes,
}

/// The steps at an episode's ends that are not anchors.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, expecting = "a table such as { drop_last = 7 }")]
#[non_exhaustive]
pub struct AnchorRule {
    /// How many steps at the start of each episode are not anchors. They still appear inside windows. The default is 0.
    pub drop_first: u64,
    /// How many steps at the end of each episode are not anchors. They still appear inside windows. The default is 0.
    pub drop_last: u64,
    /// Begins each episode one step before the first step at which the robot has moved. It is off by default.
    ///
    /// The earlier steps are not anchors, and are padding in windows. They still count in `frame_index`, `summary`,
    /// `noise` and statistics. An episode that never moves is an error unless the recipe leaves it out.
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
