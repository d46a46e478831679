//! The episodes of all files, numbered and named.

use std::ops::Range;
use std::sync::Arc;

use epifeed_core::{Catalog, Episode};

use super::array::Array;
use super::file::Hdf5File;
use super::layout::{Division, Layout};
use super::names::split_number;
use super::survey::{Found, Survey, survey};
use super::tasks::Tasks;
use super::tree::Arrays;
use crate::Result;
use crate::error::UnlessOutage;
use crate::runtime::{Context, Severity};
use crate::storage::Location;

/// Arrays with the same steps: one episode, or in a flat file several in a row.
pub(super) struct Recording {
    pub file: Arc<Location>,
    /// Positions in the catalog.
    pub episodes: Range<usize>,
    pub steps: u64,
    /// One that cannot be read has one step that fails, so that it is refused and not skipped.
    pub arrays: Result<Arrays>,
    /// A label of the field `task`.
    pub task: u32,
}

impl Recording {
    pub fn array(&self, name: &str) -> Option<&Array> {
        self.arrays.as_ref().ok()?.get(name)
    }

    pub fn is_flat(&self) -> bool {
        self.episodes.len() > 1
    }
}

pub(super) fn survey_all(files: &[Location], division: &Division, context: &Context) -> Result<Vec<Survey>> {
    let survey_one = |file: &Location, division: &Division, context: &Context| {
        let surveyed = Hdf5File::open(file, context).and_then(|file| survey(&file, division));
        Ok(surveyed.unless_outage()?.unwrap_or_else(Survey::failed))
    };
    let mut surveys = context.map("Reading HDF5 files", files, |file, context| survey_one(file, division, context))?;

    // A file's only group is an episode if its fields would otherwise be named unlike those of other files.
    let mut of_lone_groups = surveys.iter().filter_map(|survey| survey.lone_group.as_ref()).map(|(path, _)| path);
    let lone_groups_differ = of_lone_groups.next().is_some_and(|first| of_lone_groups.any(|other| other != first));
    if lone_groups_differ || surveys.iter().any(|survey| matches!(survey.layout, Layout::Groups(_))) {
        for (file, survey) in files.iter().zip(&mut surveys) {
            if let Some((_, layout)) = survey.lone_group.take() {
                *survey = survey_one(file, &Division::Given(layout), context)?;
            }
        }
    }
    for doubt in surveys.iter().filter_map(|survey| survey.doubt.clone()) {
        context.warn(Severity::Note, "episode layout", doubt);
    }
    Ok(surveys)
}

/// Adds the episodes and their names, which are their paths from `root`, to the catalog.
///
/// Files and groups come in the order of their names, with numbers compared by value.
pub(super) fn list(
    root: &Location,
    files: &[Location],
    surveys: Vec<Survey>,
    tasks: &mut Tasks,
    catalog: &mut Catalog,
    context: &Context,
) -> Result<Vec<Recording>> {
    let mut recordings = Vec::new();
    let mut stored_numbers = Vec::new();
    let mut steps = Vec::new();
    for (file, survey) in files.iter().zip(surveys) {
        let shared = Arc::new(file.clone());
        let file_name = file.name_from(root);
        let file_number = file.file_stem().and_then(|stem| split_number(stem).1);
        let is_alone = survey.recordings.len() == 1;
        for Found { path, number, contents } in survey.recordings {
            let lengths = contents.as_ref().map_or(&[1][..], |(lengths, _)| lengths);
            let episodes = steps.len()..steps.len() + lengths.len();
            let name = if path.is_empty() { file_name.clone() } else { format!("{file_name}/{path}") };
            if lengths.len() > 1 {
                catalog.names.extend((0..lengths.len()).map(|position| format!("{name}/{position}")));
                stored_numbers.push(None);
            } else {
                catalog.names.push(name);
                stored_numbers.push(if files.len() == 1 {
                    number.or(file_number)
                } else {
                    file_number.filter(|_| is_alone)
                });
            }
            steps.extend(lengths);
            recordings.push(Recording {
                file: shared.clone(),
                episodes,
                steps: lengths.iter().sum(),
                arrays: contents.map(|(_, arrays)| arrays),
                task: tasks.label(file, survey.task.clone(), context)?,
            });
        }
    }
    if let Some(Err(error)) = recordings.first().map(|first| &first.arrays)
        && recordings.iter().all(|recording| recording.arrays.is_err())
    {
        return Err(error.clone());
    }
    // The stored numbers serve if they tell the episodes apart.
    let numbers: Option<Vec<i64>> = stored_numbers.into_iter().collect();
    let numbers = numbers.filter(|numbers| numbers.is_sorted_by(|a, b| a < b));
    let numbers = numbers.unwrap_or_else(|| (0..steps.len() as i64).collect());
    catalog.episodes = numbers.into_iter().zip(steps).map(|(number, steps)| Episode { number, steps }).collect();
    Ok(recordings)
}
