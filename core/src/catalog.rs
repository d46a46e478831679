//! What a host tells the core about a dataset. It says nothing of formats or files.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::error::suggest;
use crate::{Dtype, Error, Result};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Catalog {
    /// In stored order.
    pub episodes: Vec<Episode>,
    pub fields: Vec<Field>,
    /// Steps a second, where the data states one rate.
    pub fps: Option<f64>,
    /// Fields that the dataset declares but cannot deliver, each with the reason.
    pub unavailable: BTreeMap<String, String>,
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
        Self { name: name.into(), dtype, shape: shape.into(), kind, names: Vec::new() }
    }

    /// A stored array, which counts as a picture if it is shaped like one.
    pub fn stored_array(name: &str, dtype: Dtype, shape: &[u64]) -> Self {
        // Small float arrays of this shape are poses and the like.
        let least_side = if dtype == Dtype::Uint8 { 1 } else { 16 };
        let picture = matches!(*shape, [height, width, 1 | 3 | 4] if height.min(width) >= least_side);
        Self::new(name, dtype, shape, if picture { FieldKind::Picture } else { FieldKind::Array })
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

    /// The position of a field in `fields`.
    pub fn find(&self, name: &str) -> Result<usize> {
        if let Some(position) = self.fields.iter().position(|field| field.name == name) {
            return Ok(position);
        }
        if let Some(reason) = self.unavailable.get(name) {
            return Err(Error::Data(format!("the field {name:?} cannot be read: {reason}")));
        }
        let known = self.fields.iter().map(|field| field.name.as_str());
        Err(Error::Recipe(format!("the dataset has no field {name:?}; {}", suggest(name, known))))
    }
}
