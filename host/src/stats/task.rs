//! A pass over a field, cut into tasks. Parts are cut and merged just as on one machine, so the bits are the same.

use std::ops::Range;

use epifeed_core::Recipe;
use serde::{Deserialize, Serialize};

use super::Subject;
use super::compute::{Pass, Tally, Units};
use crate::Result;
use crate::runtime::Context;
use crate::runtime::tasks::{Task, TaskRunner};
use crate::source::Source;

const MAX_TASKS: usize = 512;

#[derive(Serialize, Deserialize)]
pub(crate) struct StatsTask {
    /// As JSON. Its one field is the subject.
    recipe: String,
    pass: Pass,
    units: Range<usize>,
}

impl Task for StatsTask {
    const KIND: &str = "stats";
    type Output = Vec<Tally>;
}

impl StatsTask {
    pub fn perform(self, source: &(dyn Source + 'static), context: &Context) -> Result<Vec<Tally>> {
        let subject = Subject::of_recipe(source, &Recipe::from_json(&self.recipe)?, context)?;
        let mut tallies = Vec::new();
        self.pass.run(&subject, &Units::of(&subject, context)?, self.units, context, |tally| tallies.push(tally))?;
        Ok(tallies)
    }
}

impl Pass {
    /// As [`Self::run`], for all `units`.
    pub(super) fn hand_out(
        &self,
        runner: &(dyn TaskRunner + 'static),
        subject: &Subject,
        units: usize,
        context: &Context,
        mut consume: impl FnMut(Tally),
    ) -> Result<()> {
        let recipe = subject.to_recipe().to_json();
        let size = units.div_ceil(MAX_TASKS);
        let task = |start: usize| StatsTask {
            recipe: recipe.clone(),
            pass: self.clone(),
            units: start..units.min(start + size),
        };
        let tasks = Vec::from_iter((0..units).step_by(size).map(task));
        runner.run(&subject.label(), &tasks, context, |tallies| {
            tallies.into_iter().for_each(&mut consume);
            Ok(())
        })
    }
}
