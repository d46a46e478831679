//! What a conversion keeps that the original format has no place for.
//!
//! The notes are a JSON object under the key `epifeed` in the buffer's `meta/.zattrs`. Version 1 has these keys:
//!
//! - `version` is 1. Notes of another version are refused.
//! - `fps` is the steps a second, or null.
//! - `episode_numbers` lists each episode's number in the dataset that it came from. If another tool has changed the
//!   count of episodes since, they are numbered from 0 again.
//! - `texts` maps each text field to its list of texts. The field's array under `data` has one int32 a step, which is a
//!   position in that list.
//! - `names` maps each field whose dimensions have names to the list of them. A list of the wrong length is ignored.

use std::collections::BTreeMap;
use std::path::Path;

use epifeed_core::{Catalog, Dtype, FieldKind};
use serde_json::Value;

use crate::storage::parse_json;
use crate::{Error, Result};

/// Their key in the attributes of `meta`.
pub(crate) const NOTES: &str = "epifeed";
/// The version of [`Notes`].
const NOTES_VERSION: u32 = 1;

/// What a converted dataset had beyond its arrays.
#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub(crate) struct Notes {
    version: u32,
    fps: Option<f64>,
    /// Each episode's number in the dataset that it came from.
    episode_numbers: Vec<i64>,
    /// For each text field, the texts that its array's values index.
    texts: BTreeMap<String, Vec<String>>,
    /// For each vector that had them, the names of its dimensions.
    names: BTreeMap<String, Vec<String>>,
}

impl Notes {
    pub fn of(catalog: &Catalog) -> Self {
        let texts = catalog.fields.iter().filter_map(|field| match &field.kind {
            FieldKind::Labels(labels) => Some((field.name.clone(), labels.clone())),
            _ => None,
        });
        let named = catalog.fields.iter().filter(|field| !field.names.is_empty());
        Self {
            version: NOTES_VERSION,
            fps: catalog.fps,
            episode_numbers: catalog.episodes.iter().map(|episode| episode.number).collect(),
            texts: texts.collect(),
            names: named.map(|field| (field.name.clone(), field.names.clone())).collect(),
        }
    }

    pub(super) fn parse(notes: &Value, location: &Path) -> Result<Self> {
        if notes["version"] != NOTES_VERSION {
            return Err(Error::data(
                location,
                format!("the notes that `convert` left here are of version {}", notes["version"]),
                "upgrade epifeed",
            ));
        }
        parse_json(location, &notes.to_string())
    }

    /// Other tools may have added or dropped episodes and arrays since, so only what still fits applies.
    pub(super) fn apply(mut self, catalog: &mut Catalog) {
        catalog.fps = self.fps;
        if self.episode_numbers.len() == catalog.episodes.len() {
            catalog.episodes.iter_mut().zip(self.episode_numbers).for_each(|(episode, number)| episode.number = number);
        }
        for field in &mut catalog.fields {
            field.names = self
                .names
                .remove(&field.name)
                .filter(|names| names.len() as u64 == field.elements())
                .unwrap_or_default();
            if let Some(texts) =
                self.texts.remove(&field.name).filter(|_| field.dtype == Dtype::Int32 && field.shape.is_empty())
            {
                field.dtype = Dtype::Text;
                field.kind = FieldKind::Labels(texts);
            }
        }
    }
}
