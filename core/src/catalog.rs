//! What a host tells the core about a dataset. It says nothing of formats or files.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::dtype::Dtype;
use crate::error::{Error, Result, suggest};
use crate::lists::Names;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Catalog {
    /// In stored order. Neighbours with one number are variants of one episode, and every episode has as many.
    pub episodes: Vec<Episode>,
    pub fields: Vec<Field>,
    /// Steps a second, where the data states one rate.
    pub fps: Option<f64>,
    /// Fields that the dataset declares but cannot deliver, each with the reason.
    pub unavailable: BTreeMap<String, String>,
    /// Each episode's name, such as its file or its key, where the format has names.
    pub names: Vec<String>,
    /// Each episode's runs of steps that `clips.valid` marks, or that `anchors.skip_still` leaves.
    pub valid_steps: Vec<Vec<[u64; 2]>>,
    /// Named parts of vectors, such as `action.left_arm`. A recipe may name one in place of a field.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub groups: BTreeMap<String, Group>,
}

/// Consecutive dimensions of a stored field.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Group {
    pub field: String,
    pub start: u64,
    /// Excluded.
    pub stop: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Episode {
    /// The stored number, which samples report as `episode_index`. Numbers may have gaps.
    pub number: i64,
    pub steps: u64,
}

/// Something with one value a step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    pub dtype: Dtype,
    /// Of one step. A picture's is height, width, channels; its size may be 0 by 0 if it is resized.
    pub shape: Vec<u64>,
    #[serde(default)]
    pub kind: FieldKind,
    /// The names of a vector's dimensions, where the data has them.
    #[serde(default)]
    pub names: Vec<String>,
    /// The rows that it has in each episode, if some lack their last or all. Empty: one a step.
    #[serde(default)]
    pub lengths: Vec<u64>,
    /// It has a row more than there are steps: what was observed after the last one. Only a window reaches it.
    #[serde(default)]
    pub has_final_row: bool,
    /// It has one value an episode, which every row repeats.
    #[serde(default)]
    pub per_episode: bool,
    /// For each label, other wordings in groups, where the data has them.
    #[serde(default)]
    pub wordings: Vec<Vec<Names>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FieldKind {
    /// A row is the step's elements, or for text its UTF-8.
    #[default]
    Array,
    /// A row is what `prepare` made of the step's frame.
    Picture,
    /// Text from a short list. A row is a `u32` index into it.
    Labels(Vec<String>),
}

impl Field {
    /// The text field that every sample carries where the data has it.
    pub const TASK: &str = "task";
    pub const EPISODE_INDEX: &str = "episode_index";
    pub const FRAME_INDEX: &str = "frame_index";

    pub fn new(name: &str, dtype: Dtype, shape: &[u64], kind: FieldKind) -> Self {
        Self {
            name: name.into(),
            dtype,
            shape: shape.into(),
            kind,
            names: Vec::new(),
            lengths: Vec::new(),
            has_final_row: false,
            per_episode: false,
            wordings: Vec::new(),
        }
    }

    /// A stored array, which counts as a picture if it is shaped like one.
    pub fn stored_array(name: &str, dtype: Dtype, shape: &[u64]) -> Self {
        // Small float arrays of this shape are poses and the like.
        let least_side = if dtype == Dtype::Uint8 { 1 } else { 16 };
        let picture = matches!(*shape, [height, width, 1 | 3 | 4] if height.min(width) >= least_side);
        Self::new(name, dtype, shape, if picture { FieldKind::Picture } else { FieldKind::Array })
    }

    /// The shape that its numbers have as a picture, where a recipe takes them for one. Depth often has no channel axis.
    #[doc(hidden)]
    pub fn shape_as_picture(&self) -> Option<[u64; 3]> {
        match *self.shape {
            _ if self.kind != FieldKind::Array || self.dtype == Dtype::Text => None,
            [height, width] => Some([height, width, 1]),
            [height, width, channels @ (1 | 3 | 4)] => Some([height, width, channels]),
            _ => None,
        }
    }

    /// Elements a step, saturating so that an absurd shape fails the size checks.
    pub fn elements(&self) -> u64 {
        elements(&self.shape)
    }
}

pub(crate) fn elements(shape: &[u64]) -> u64 {
    shape.iter().fold(1, |product, &side| product.saturating_mul(side))
}

impl Catalog {
    pub fn steps(&self) -> u64 {
        self.episodes.iter().fold(0, |sum, episode| sum.saturating_add(episode.steps))
    }

    /// How many variants each episode has.
    pub fn variants(&self) -> u64 {
        self.episodes.chunk_by(|a, b| a.number == b.number).next().map_or(1, |variants| variants.len() as u64)
    }

    /// Of these catalog positions, those all of whose variants passed. `passed` has a flag for each.
    #[doc(hidden)]
    pub fn passing_episodes(&self, episodes: &[u32], passed: &[bool]) -> Vec<u32> {
        let number = |position: u32| self.episodes[position as usize].number;
        let failed = episodes.iter().zip(passed).filter(|(_, passed)| !**passed);
        let failed: BTreeSet<i64> = failed.map(|(&position, _)| number(position)).collect();
        episodes.iter().copied().filter(|&position| !failed.contains(&number(position))).collect()
    }

    pub(crate) fn is_consistent(&self) -> bool {
        let lists =
            self.fields.iter().map(|field| field.lengths.len()).chain([self.names.len(), self.valid_steps.len()]);
        lists.into_iter().all(|entries| entries == 0 || entries == self.episodes.len())
    }

    /// An episode, for a message.
    pub(crate) fn describe(&self, position: u32) -> String {
        let number = self.episodes[position as usize].number;
        match self.names.get(position as usize) {
            Some(name) => format!("episode {number} ({name})"),
            None => format!("episode {number}"),
        }
    }

    /// The group of this name, unless a field has the name too.
    #[doc(hidden)]
    pub fn group(&self, name: &str) -> Option<&Group> {
        self.groups.get(name).filter(|_| self.fields.iter().all(|field| field.name != name))
    }

    /// The position of the field that is, or holds, what a recipe's `from` or `relative.to` names.
    #[doc(hidden)]
    pub fn find_source(&self, name: &str) -> Result<usize> {
        self.find_among(self.group(name).map_or(name, |group| &group.field), self.groups.keys())
    }

    /// The position of a field in `fields`.
    pub fn find(&self, name: &str) -> Result<usize> {
        self.find_among(name, [].into_iter())
    }

    /// `others` are further names to suggest.
    fn find_among<'a>(&'a self, name: &str, others: impl Iterator<Item = &'a String>) -> Result<usize> {
        if let Some(position) = self.fields.iter().position(|field| field.name == name) {
            return Ok(position);
        }
        if let Some(reason) = self.unavailable.get(name) {
            return Err(Error::Data(format!("the field {name:?} cannot be read: {reason}")));
        }
        let known = self.fields.iter().map(|field| &field.name).chain(others).map(String::as_str);
        Err(Error::Recipe(format!("the dataset has no field {name:?}; {}", suggest(name, known))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_failed_variant_takes_its_episode_out() {
        let episodes = [4, 4, 7, 7, 9, 9].map(|number| Episode { number, steps: 1 });
        let catalog = Catalog { episodes: episodes.into(), ..Catalog::default() };
        assert_eq!(catalog.passing_episodes(&[2, 3, 4, 5], &[true, false, true, true]), [4, 5]);
    }
}
