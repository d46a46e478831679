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
        let Some(members) = &self.datasets else { return self.of_dataset_for_evaluation(resolved, part, true) };
        let is_evaluation = members.iter().any(|member| member.recipe.is_evaluation());
        let mut members = members.clone();
        for (member, resolved) in members.iter_mut().zip(resolved.datasets.iter().flatten()) {
            let own = &member.recipe;
            let has_samples = if part.is_some() { own.has_parts() } else { own.is_evaluation() == is_evaluation };
            member.recipe = own.of_dataset_for_evaluation(&resolved.recipe, part, has_samples)?;
            member.path.clone_from(&resolved.path);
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

    fn of_dataset_for_evaluation(&self, resolved: &Self, part: Option<&str>, has_samples: bool) -> Result<Self> {
        let mut recipe = Self {
            fields: resolved.fields.clone(),
            stats: None,
            stats_over: None,
            evaluation: Some(has_samples),
            ..self.clone()
        };
        match (part, &mut recipe.split, &mut recipe.filter.mask) {
            (Some(part), Some(split), _) => {
                split.part = Part::deserialize(serde_json::Value::from(part))
                    .map_err(|error| Error::Recipe(format!("part: {}", reword(&error.to_string()))))?;
            }
            (Some(part), None, Some(mask)) => *mask = sibling_mask(mask, part)?,
            _ => {}
        }
        Ok(recipe)
    }
}

/// robomimic names the two parts of a mask `NAME_train` and `NAME_valid`, and those of a whole file `train` and `valid`.
fn sibling_mask(mask: &str, part: &str) -> Result<String> {
    let ending = match part {
        "train" => "train",
        "validation" | "valid" => "valid",
        other => return Ok(other.into()),
    };
    let stem = mask.strip_suffix("train").or_else(|| mask.strip_suffix("valid"));
    stem.filter(|stem| !stem.ends_with(char::is_alphanumeric)).map(|stem| format!("{stem}{ending}")).ok_or_else(|| {
        Error::Recipe(format!(
            "part: the mask {mask:?} is no part of a pair, so it may share episodes with {part:?}; train on one such \
             as \"{mask}_train\", or add a `split`"
        ))
    })
}
