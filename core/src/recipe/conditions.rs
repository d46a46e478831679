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
    pub chance: f64,
    /// Absent: zeros.
    pub to: Option<Substitute>,
    /// One draw serves the whole window.
    #[serde(default)]
    pub shared: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(untagged, expecting = "expected \"mean\", a number or a list of numbers")]
pub enum Substitute {
    Statistic(Statistic),
    /// As the sample is to hold them, repeated along the step.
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
    pub snr: f64,
    /// Absent: the standard deviation over the sample's episode.
    pub std: Option<Numbers>,
}

/// What a field holds in place of its anchor's step: a figure of each dimension over the whole episode.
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
    pub field: String,
    pub threshold: f64,
}

/// Other wordings of a text, in groups. A group is drawn, and then one of its texts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(untagged, expecting = "expected true, or a table from each text to a list of its wordings")]
pub enum Choose {
    /// Whether to use those that the dataset stores.
    Stored(bool),
    Given(BTreeMap<String, Vec<Names>>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, expecting = "a table such as { file = \"tokenizer.json\" }")]
#[non_exhaustive]
pub struct Tokenize {
    /// A host turns this into `ids`.
    pub file: Option<String>,
    pub ids: Option<BTreeMap<String, Vec<u32>>>,
    /// Absent: that of the longest text.
    pub length: Option<u32>,
    pub pad: i64,
}

/// Takes each text as the path of a `.pt` file, which a host reads once the core has made the text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a table such as { empty = \"empty.pt\", length = 64 }")]
#[non_exhaustive]
pub struct Embed {
    /// The file for "".
    pub empty: String,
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
