//! Keeping episodes by their length, task or a column's values.

use serde::{Deserialize, Deserializer, Serialize, de};

use super::forms::Dimension;
use crate::catalog::{Field, FieldKind};
use crate::dtype::Dtype;
use crate::error::{Error, Result, require, suggest};
use crate::lists::{Names, Numbers};

/// An episode is kept if it passes every test given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, expecting = "a table such as { min_length = 16 }")]
#[non_exhaustive]
pub struct Filter {
    /// Keeps the episodes that have at least this many steps. By default there is no bound.
    pub min_length: Option<u64>,
    /// Keeps the episodes that have at most this many steps. By default there is no bound.
    pub max_length: Option<u64>,
    /// Keeps the episodes that have this name, or one of this list. A name is a video's path, an LMDB's key, or an HDF5
    /// file's path and group. Names that no episode has are ignored.
    pub names: Option<Names>,
    /// Keeps the episodes in this mask of a robomimic file, such as `"train"` for `mask/train`.
    pub mask: Option<String>,
    /// Keeps the episodes in which some step has exactly this task, or one of this list. A task that the dataset lacks
    /// is an error.
    pub task: Option<Names>,
    /// Keeps the episodes in which some step's task contains this text, or one of this list, in any letter case.
    pub task_contains: Option<Names>,
    /// Conditions on stored values, all of which an episode must meet. By default there are none.
    #[serde(rename = "where")]
    pub conditions: Vec<Condition>,
}

/// A test of one stored number or text at each step of an episode.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a table such as { field = \"success\", equals = true }")]
#[non_exhaustive]
pub struct Condition {
    /// The stored field to test, which holds numbers or text.
    pub field: String,
    /// The dimension to test, by position or stored name. It is needed if the field is a vector.
    pub dimension: Option<Dimension>,
    /// The value must equal this number or boolean, or any of this list.
    #[serde(default, deserialize_with = "numbers_not_text")]
    pub equals: Option<Numbers>,
    /// The value must be at least this. By default there is no bound.
    pub min: Option<f64>,
    /// The value must be at most this. By default there is no bound.
    pub max: Option<f64>,
    /// The field's text must contain this text, or one of this list, in any letter case. It takes the place of
    /// `dimension`, `equals`, `min` and `max`.
    pub contains: Option<Names>,
    /// Which of an episode's steps must meet the condition: `"any"`, `"all"`, `"first"` or `"last"`. The default is
    /// `"any"`.
    #[serde(default)]
    pub steps: Steps,
}

fn numbers_not_text<'de, D: Deserializer<'de>>(given: D) -> std::result::Result<Option<Numbers>, D::Error> {
    Option::deserialize(given).map_err(|error| de::Error::custom(format!("{error}; test text with `contains`")))
}

/// The steps of an episode that must meet a condition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Steps {
    #[default]
    Any,
    All,
    First,
    Last,
}

impl Filter {
    /// Whether deciding takes more than the catalog.
    pub fn reads_data(&self) -> bool {
        self.reads_tasks() || self.mask.is_some() || !self.conditions.is_empty()
    }

    pub fn reads_tasks(&self) -> bool {
        self.task.is_some() || self.task_contains.is_some()
    }

    /// The tests that are left once a host has applied those that read data.
    pub fn without_data(&self) -> Self {
        Self { mask: None, task: None, task_contains: None, conditions: Vec::new(), ..self.clone() }
    }

    /// For each label of the task field, whether it passes the task tests.
    pub fn accepted_tasks(&self, task: &Field) -> Result<Vec<bool>> {
        let FieldKind::Labels(labels) = &task.kind else {
            return Err(Error::Recipe("filter.task: the dataset has no task text".into()));
        };
        for text in self.task.iter().flat_map(|names| &names.0) {
            let known = labels.iter().map(String::as_str);
            require!(labels.contains(text), "filter.task: there is no task {text:?}; {}", suggest(text, known));
        }
        let accepts = |label: &String| {
            self.task.as_ref().is_none_or(|texts| texts.0.contains(label))
                && self.task_contains.as_ref().is_none_or(|parts| contains_any(label, parts))
        };
        Ok(labels.iter().map(accepts).collect())
    }
}

fn contains_any(text: &str, parts: &Names) -> bool {
    let text = text.to_lowercase();
    parts.0.iter().any(|part| text.contains(&part.to_lowercase()))
}

impl Steps {
    /// `met` has an entry for each step of an episode.
    fn are_met(self, mut met: impl DoubleEndedIterator<Item = bool>) -> bool {
        match self {
            Self::Any => met.any(|met| met),
            Self::All => met.all(|met| met),
            Self::First => met.next() == Some(true),
            Self::Last => met.next_back() == Some(true),
        }
    }
}

impl Condition {
    /// For one with `contains`: returns the test, which takes all of an episode's texts of `field`.
    #[doc(hidden)]
    pub fn bind_text(&self, field: &Field) -> Result<impl Fn(&[String]) -> bool + Sync + use<>> {
        let name = &field.name;
        require!(field.dtype == Dtype::Text, "filter.where: `contains` is for text, and {name:?} holds none");
        require!(
            self.equals.is_none() && self.min.is_none() && self.max.is_none() && self.dimension.is_none(),
            "filter.where: {name:?} holds text; give only `contains` and `steps`"
        );
        let parts = self.contains.clone().unwrap_or(Names(Vec::new()));
        let steps = self.steps;
        Ok(move |texts: &[String]| steps.are_met(texts.iter().map(|text| contains_any(text, &parts))))
    }

    /// Returns the test, which takes all of an episode's rows of `field`.
    pub fn bind(&self, field: &Field) -> Result<impl Fn(&[u8]) -> bool + Sync + use<>> {
        let name = &field.name;
        let width = field.elements() as usize;
        require!(
            field.kind == FieldKind::Array && field.dtype != Dtype::Text && width > 0,
            "filter.where: {name:?} does not hold numbers; test text with `contains`"
        );
        require!(
            self.equals.is_some() || self.min.is_some() || self.max.is_some(),
            "filter.where: give `equals`, `min` or `max` for {name:?}"
        );
        require!(
            width == 1 || self.dimension.is_some(),
            "filter.where: {name:?} has {width} values a step; name a `dimension`"
        );
        let column = match &self.dimension {
            Some(dimension) => dimension.position(width, &field.names).map_err(|error| error.under("filter.where"))?,
            None => 0,
        };
        let dtype = field.dtype;
        let steps = self.steps;
        // A float32 column never equals the decimal 0.1, only its nearest float32.
        let stored = |x: f64| dtype.at_precision(x);
        let range = stored(self.min.unwrap_or(f64::NEG_INFINITY))..=stored(self.max.unwrap_or(f64::INFINITY));
        let equals: Option<Vec<f64>> = self.equals.as_ref().map(|values| values.0.iter().map(|&x| stored(x)).collect());
        Ok(move |rows: &[u8]| {
            let mut values = Vec::new();
            dtype.decode(rows, &mut values);
            steps.are_met(values.chunks_exact(width).map(|row| {
                range.contains(&row[column]) && equals.as_ref().is_none_or(|any| any.contains(&row[column]))
            }))
        })
    }
}

/// The runs of steps at which an episode's rows of a column of single numbers are not zero.
pub fn marked_runs(field: &Field, rows: &[u8]) -> Result<Vec<[u64; 2]>> {
    require!(
        field.kind == FieldKind::Array && field.dtype != Dtype::Text && field.elements() == 1,
        "clips.valid: {:?} does not hold one number a step",
        field.name
    );
    let mut values = Vec::new();
    let mut runs = Vec::new();
    let mut start = 0;
    field.dtype.decode(rows, &mut values);
    for run in values.chunk_by(|a, b| (*a != 0.0) == (*b != 0.0)) {
        runs.extend((run[0] != 0.0).then_some([start, start + run.len() as u64]));
        start += run.len() as u64;
    }
    Ok(runs)
}
