//! A processor's file: the fields of a recipe, and as much of the catalog as they need. See
//! `docs/guides/deployment.md`.
//!
//! Version 1 is one JSON object with these keys:
//!
//! - `format` is `"epifeed-processor"`.
//! - `version` is 1. A file of a later version is refused.
//! - `fps` is the steps a second, or null if neither the dataset nor the recipe states a rate.
//! - `sources` lists the stored fields that it takes. Each is a catalog's field, as in `core/src/catalog.rs`, and has
//!   at least a `name`, a `dtype` and the `shape` of one step.
//! - `groups` has the stored `field`, `start` and `stop` of each group that a field names.
//! - `fields` has each field's recipe keys, with statistics and token ids written out. Random keys stay, and act as in
//!   an evaluation.
//! - `fixed` lists what a mixture gives every sample of this dataset. Each entry has a `name`, a `dtype`, a `shape`,
//!   and the `value` of every element.
//!
//! It holds nothing of an episode's history. This file turns `{"q": [1, 6]}` into a `state` with two steps of
//! `[-0.5, 0.5]`:
//!
//! ```json
//! {
//!   "format": "epifeed-processor",
//!   "version": 1,
//!   "fps": 10,
//!   "sources": [{ "name": "q", "dtype": "float32", "shape": [2] }],
//!   "groups": {},
//!   "fields": {
//!     "state": { "from": "q", "offsets": [-1, 0], "normalize": "min-max", "stats": { "min": [0, 0], "max": [4, 8] } }
//!   },
//!   "fixed": []
//! }
//! ```

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::catalog::{Catalog, Episode, Field, FieldKind, Group, elements};
use crate::dtype::Dtype;
use crate::error::{Error, Result, require};
use crate::fill::repeat_into;
use crate::recipe::{FieldRecipe, Recipe};
use crate::sampler::{LiveSampler, MAX_SAMPLE_BYTES, Output, Sampler};
use crate::tensor::Tensor;

const FORMAT: &str = "epifeed-processor";
const VERSION: u64 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Saved {
    format: String,
    version: u64,
    fps: Option<f64>,
    pub sources: Vec<Field>,
    pub groups: BTreeMap<String, Group>,
    /// Each field's recipe keys, with literal statistics.
    fields: BTreeMap<String, Value>,
    fixed: Vec<Fixed>,
}

/// What a mixture gives every sample of one dataset: its index, and what stands in for the fields that it lacks.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Fixed {
    name: String,
    dtype: Dtype,
    shape: Vec<u64>,
    /// Of every element. Text is empty.
    value: f64,
}

/// These take a whole episode, its number, or files beside the dataset.
fn needs_dataset(field: &FieldRecipe) -> bool {
    field.summary.is_some() || field.mask_tokens.is_some() || field.embed.is_some()
}

impl Saved {
    /// `recipe` is resolved, and of one dataset. `fixed` has outputs, each with the one element that fills it.
    pub fn new<'a>(
        catalog: &Catalog,
        recipe: &Recipe,
        fixed: impl Iterator<Item = (&'a Output, &'a [u8])>,
    ) -> Result<Self> {
        require!(
            recipe.clips.is_none(),
            "clips: a processor works a step at a time; give the fields `offsets` in their place"
        );
        let mut fields = recipe.sample_fields(catalog);
        fields.retain(|_, field| !needs_dataset(field));

        let mut groups = BTreeMap::new();
        // By position in the catalog: whether some field looks its texts up.
        let mut needs_labels = BTreeMap::<usize, bool>::new();
        for (name, field) in &fields {
            let references = field.relative.iter().flat_map(|rule| rule.to.0.clone());
            for source in field.sources(name).into_iter().chain(references) {
                *needs_labels.entry(catalog.find_source(&source)?).or_default() |=
                    field.choose.is_some() || field.tokenize.is_some();
                groups.extend(catalog.group(&source).map(|group| (source.clone(), group.clone())));
            }
        }
        let source = |(position, needs_labels): (usize, bool)| {
            let stored = &catalog.fields[position];
            let field = Field { lengths: Vec::new(), has_final_row: false, ..stored.clone() };
            let is_plain_text = matches!(stored.kind, FieldKind::Labels(_)) && !needs_labels;
            if is_plain_text { Field { kind: FieldKind::Array, wordings: Vec::new(), ..field } } else { field }
        };
        let fixed = fixed.map(|(output, element)| {
            let mut values = Vec::new();
            output.dtype.decode(element, &mut values);
            let value = values.first().copied().unwrap_or(0.0);
            Fixed { name: output.name.to_string(), dtype: output.dtype, shape: output.shape.clone(), value }
        });
        Ok(Self {
            format: FORMAT.into(),
            version: VERSION,
            fps: recipe.fps.or(catalog.fps),
            sources: needs_labels.into_iter().map(source).collect(),
            groups,
            fields: fields.into_iter().map(|(name, field)| (name, field.settings())).collect(),
            fixed: fixed.collect(),
        })
    }

    pub fn from_json(text: &str) -> Result<Self> {
        let foreign = |cause: String| {
            Error::Data(format!("this is no saved processor: {cause}; give a file that a processor's `save` wrote"))
        };
        let value: Value = serde_json::from_str(text).map_err(|error| foreign(error.to_string()))?;
        if value["format"] != FORMAT {
            return Err(foreign(format!("its `format` is not {FORMAT:?}")));
        }
        if let Some(version) = value.get("version").filter(|version| **version != VERSION) {
            return Err(Error::Data(format!("the processor is of version {version}; upgrade epifeed")));
        }
        serde_path_to_error::deserialize(value).map_err(|error| foreign(error.to_string()))
    }

    pub fn to_json(&self) -> String {
        format!("{:#}\n", json!(self))
    }

    /// The evaluation of its fields, over these stored ones.
    pub fn sampler(&self, sources: &[Field]) -> Result<LiveSampler> {
        let catalog = Catalog {
            episodes: vec![Episode { number: 0, steps: 1 }],
            fields: sources.into(),
            fps: self.fps,
            groups: self.groups.clone(),
            ..Catalog::default()
        };
        let recipe = Recipe::from_value(json!({"fields": self.fields, "evaluation": true}))?;
        require!(
            !recipe.fields.iter().flatten().any(|(_, field)| needs_dataset(field))
                && sources.iter().all(|source| source.lengths.is_empty()),
            "a processor has no use for `summary`, `mask_tokens`, `embed` or `lengths`; save it anew"
        );
        Sampler::new(&catalog, &recipe).map(LiveSampler::new)
    }

    pub fn fixed_tensors(&self) -> Result<Vec<Tensor>> {
        let mut room = MAX_SAMPLE_BYTES;
        let tensor = |Fixed { name, dtype, shape, value }: &Fixed| {
            // Empty text is its length alone.
            let mut element = vec![0; if *dtype == Dtype::Text { size_of::<u32>() } else { dtype.size() }];
            dtype.encode(&[*value], &mut element);
            let length = elements(shape).saturating_mul(element.len() as u64);
            require!(length <= room, "fixed: {name:?} is larger than a sample may be; save the processor anew");
            room -= length;
            let mut bytes = vec![0; length as usize];
            repeat_into(&element, &mut bytes);
            Ok(Tensor { name: name.as_str().into(), dtype: *dtype, shape: shape.clone(), bytes })
        };
        self.fixed.iter().map(tensor).collect()
    }
}
