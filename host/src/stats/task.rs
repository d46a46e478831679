//! A pass over a field on a cluster. Parts are cut and merged just as on one machine, so the bits are the same.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Subject;
use super::compute::{Pass, Tally, Units};
use crate::cluster::{Run, Spread, Work};
use crate::feed::measured_catalog;
use crate::parallel::Crew;
use crate::{Recipe, Result, formats};

const MAX_TASKS: usize = 512;

#[derive(Serialize, Deserialize)]
pub(crate) struct Task {
    /// As JSON. Its one field is the subject.
    recipe: String,
    pass: Pass,
    units: Range<usize>,
}

impl Task {
    pub fn perform(self, run: &Run, crew: &Crew) -> Result<Vec<Tally>> {
        let source = run.opened(|| formats::open(&run.path, crew), |source| &**source)?;
        let (recipe, source) = (Recipe::from_json(&self.recipe)?, &**source);
        let first = recipe
            .candidate_episodes(source.catalog())?
            .into_iter()
            .find(|&at| !source.episodes().rows(at as usize).is_empty());
        let catalog = measured_catalog(source, &recipe, first, crew)?;
        let mut tallies = Vec::new();
        for (name, field) in recipe.fields.iter().flatten() {
            let subject = Subject::new(source, &catalog, &recipe, name, field)?;
            self.pass
                .run(&subject, &Units::of(&subject, crew)?, self.units.clone(), crew, |tally| tallies.push(tally))?;
        }
        Ok(tallies)
    }
}

impl Pass {
    /// As [`Self::run`], for all `units`.
    pub(super) fn run_through(
        &self,
        spread: &Spread,
        subject: &Subject,
        units: usize,
        crew: &Crew,
        mut consume: impl FnMut(Tally),
    ) -> Result<()> {
        let mut recipe = Recipe::default();
        (recipe.fps, recipe.episodes) = (subject.fps, subject.episodes.clone());
        recipe.fields = Some([(subject.name.clone(), subject.steps.clone())].into());
        let (recipe, size) = (recipe.to_json(), units.div_ceil(MAX_TASKS));
        let task = |start: usize| {
            Work::Stats(Task { recipe: recipe.clone(), pass: self.clone(), units: start..units.min(start + size) })
        };
        spread.run(&subject.task(), (0..units).step_by(size).map(task).collect(), &crew.watch, |tallies: Vec<Tally>| {
            tallies.into_iter().for_each(&mut consume);
            Ok(())
        })
    }
}
