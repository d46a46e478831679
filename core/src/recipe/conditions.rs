//! The keys for what a policy is conditioned on: dropping it, adding noise to it, and wording it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::catalog::Field;
use crate::lists::{Names, Numbers};

/// Replaces steps at random: numbers by `to`, pictures by `background`, and text by "".
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a table such as { chance = 0.1 }")]
#[non_exhaustive]
pub struct Dropout {
    /// The chance that a step is replaced, from 0 to 1.
    pub chance: f64,
    /// What replaces numbers. The default is 0. One number, or a list for a whole step, goes into the sample as it is,
    /// so give it as it should be after `normalize` and `slots`.
    ///
    /// `"mean"` takes the mean from the field's statistics. That is normalised, clipped and placed as a step is, and
    /// gets no noise. It cannot be used with `stats_per = "step"`.
    pub to: Option<Substitute>,
    /// If true, one draw drops or keeps the whole window. By default each step has its own draw.
    #[serde(default)]
    pub shared: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(untagged, expecting = "expected \"mean\", a number or a list of numbers")]
pub enum Substitute {
    Statistic(Statistic),
    /// The numbers as the sample is to hold them. A shorter list is repeated along the step.
    Values(Numbers),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Statistic {
    Mean,
}

/// Gaussian noise, `snr` decibels below each dimension's spread.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a table such as { snr = 40 }")]
#[non_exhaustive]
pub struct Noise {
    /// The ratio of signal to noise, in decibels. The noise has the deviation `std / 10^(snr / 20)`.
    pub snr: f64,
    /// The deviation of the signal, as one number or one for each dimension. The default is the deviation over the
    /// sample's episode, of the values after `subtract` and `divide`.
    pub std: Option<Numbers>,
}

/// A figure of each dimension over the whole episode, which a field holds in place of its anchor's step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Summary {
    Mean,
    Std,
    Rms,
}

/// An episode begins at the step before the first at which `field` has moved by more than `threshold`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a table such as { field = \"state\", threshold = 0.01 }")]
#[non_exhaustive]
pub struct SkipStill {
    /// The stored field of numbers that shows whether the robot has moved.
    pub field: String,
    /// The robot has moved at a step if some dimension differs from step 0 by more than this, in stored units and at
    /// the stored precision.
    pub threshold: f64,
}

/// Other wordings of a text, in groups. A group is drawn, and then one of its texts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(untagged, expecting = "expected true, or a table from each text to a list of its wordings")]
pub enum Choose {
    /// Whether to use the wordings that the dataset stores.
    Stored(bool),
    Given(BTreeMap<String, Vec<Names>>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, expecting = "a table such as { file = \"tokenizer.json\" }")]
#[non_exhaustive]
pub struct Tokenize {
    /// The path of a Hugging Face `tokenizer.json`, relative to the recipe's file, or for a dict to the working
    /// directory. The ids include the special tokens. The file's own padding and truncation are ignored. A resolved
    /// recipe has `ids` in its place.
    pub file: Option<String>,
    /// In place of `file`, a table from every possible text, including `""`, to its ids.
    pub ids: Option<BTreeMap<String, Vec<u32>>>,
    /// Pads the ids on the right to this length. A longer text is an error on opening. The default is the length of the
    /// dataset's longest text.
    pub length: Option<u32>,
    /// The id that pads. The default is 0.
    pub pad: i64,
}

/// Takes each text as the path of a `.pt` file, which is read once `choose` and `drop` have settled the text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a table such as { empty = \"empty.pt\", length = 64 }")]
#[non_exhaustive]
pub struct Embed {
    /// The `.pt` file for the text `""`, which is what a dropped text becomes. It is relative to the recipe's file, or
    /// for a dict to the working directory.
    pub empty: String,
    /// Pads each embedding with zeros to this many tokens. A longer embedding is an error when it is read.
    pub length: u32,
}

impl SkipStill {
    /// The first step that counts, given an episode's rows. Nothing, if it never moves.
    pub fn first_step(&self, field: &Field, rows: &[u8]) -> Option<u64> {
        let mut values = Vec::new();
        field.dtype.decode(rows, &mut values);
        // In the stored precision, so that a difference on the threshold falls as it does in NumPy.
        let stored = |x: f64| field.dtype.at_precision(x);
        let mut rows = values.chunks_exact((field.elements() as usize).max(1));
        let first = rows.next()?;
        let has_moved =
            |row: &[f64]| row.iter().zip(first).any(|(x, start)| stored(x - start).abs() > stored(self.threshold));
        rows.position(has_moved).map(|step| step as u64)
    }
}
