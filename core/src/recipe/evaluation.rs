//! From the recipe of a training run to that of its evaluation.

use serde::Deserialize;

use super::{Part, Recipe, reword};
use crate::error::{Error, Result, require};

impl Recipe {
    /// The recipe that evaluates what this one trains. `resolved` is this one as a host has resolved it, and gives the
    /// statistics. `part` is a part of the `split`, or another of the dataset's masks. Absent: the same episodes.
    ///
    /// In a mixture, a dataset that has no parts gives no samples to the evaluation of one.
    pub fn for_evaluation(&self, resolved: &Self, part: Option<&str>) -> Result<Self> {
        require!(self.members().len() == resolved.members().len(), "the resolved recipe has other datasets");
        require!(
            part.is_none() || self.members().into_iter().any(Self::has_parts),
            "part: the recipe holds nothing out; give it a `split` or a `filter.mask`"
        );
        let Some(members) = &self.datasets else { return self.of_dataset_for_evaluation(resolved, part) };
        let mut members = members.clone();
        for (member, resolved) in members.iter_mut().zip(resolved.members()) {
            member.recipe = member.recipe.of_dataset_for_evaluation(resolved, part)?;
        }
        Ok(Self { datasets: Some(members), ..self.clone() })
    }

    #[doc(hidden)]
    pub fn is_evaluation(&self) -> bool {
        self.evaluation == Some(true)
    }

    fn has_parts(&self) -> bool {
        self.split.is_some() || self.filter.mask.is_some()
    }

    fn of_dataset_for_evaluation(&self, resolved: &Self, part: Option<&str>) -> Result<Self> {
        let mut recipe = Self {
            fields: resolved.fields.clone(),
            stats: None,
            stats_over: None,
            evaluation: Some(part.is_none() || self.has_parts()),
            ..self.clone()
        };
        match (part, &mut recipe.split, &mut recipe.filter.mask) {
            (Some(part), Some(split), _) => {
                split.part = Part::deserialize(serde_json::Value::from(part))
                    .map_err(|error| Error::Recipe(format!("part: {}", reword(&error.to_string()))))?;
            }
            (Some(part), None, Some(mask)) => *mask = sibling_mask(mask, part),
            _ => {}
        }
        Ok(recipe)
    }
}

/// robomimic names the two parts of a mask `NAME_train` and `NAME_valid`, and those of a whole file `train` and `valid`.
fn sibling_mask(mask: &str, part: &str) -> String {
    let stem = mask.strip_suffix("train").or_else(|| mask.strip_suffix("valid")).unwrap_or_default();
    match part {
        "train" => format!("{stem}train"),
        "validation" | "valid" => format!("{stem}valid"),
        other => other.into(),
    }
}
