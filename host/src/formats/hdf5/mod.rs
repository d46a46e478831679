//! HDF5 episodes: in groups as SPiRL, robomimic and ManiSkill have them, a file each as ALOHA writes them, or flat as
//! in D4RL.

mod array;
mod chunks;
mod columns;
mod doubts;
mod element;
mod file;
mod filters;
mod flat;
mod groups;
mod header;
mod layout;
mod links;
mod masks;
mod names;
mod numbered;
mod recordings;
mod source;
mod steps;
mod survey;
mod tasks;
mod tree;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use epifeed_core::{Catalog, Dtype, Field, FieldKind};

use self::columns::{Column, Contents};
pub(crate) use self::layout::Division;
use self::recordings::Recording;
use self::source::Hdf5;
use self::tasks::Tasks;
use super::Choices;
use crate::runtime::Context;
use crate::source::Source;
use crate::storage::Location;
use crate::{Error, Result};

pub(super) const EXTENSIONS: &[&str] = &["h5", "hdf5", "hdf"];

/// What a dataset of HDF5 files is opened from.
pub(crate) struct Files<'a> {
    /// Episodes are named by their paths from here.
    pub root: &'a Location,
    pub files: &'a [Location],
    /// Those that lie among the files. They are not read.
    pub videos: &'a [Location],
    pub division: Division,
    /// Where episodes disagree on a field, those that will be read decide.
    pub choices: &'a Choices,
}

pub(crate) fn open(given: &Files, context: &Context) -> Result<Arc<dyn Source>> {
    let Files { root, files, .. } = *given;
    let surveys = recordings::survey_all(files, &given.division, &files.first().unwrap_or(root).for_reads(context))?;
    let readable = surveys.iter().filter(|survey| survey.recordings.iter().any(|found| found.contents.is_ok()));
    let layouts = BTreeSet::from_iter(readable.map(|survey| survey.layout.to_string()));
    let mut catalog = Catalog::default();
    let mut tasks = Tasks::default();
    let recordings = recordings::list(root, files, surveys, &mut tasks, &mut catalog, context)?;

    let mut columns = describe_arrays(&recordings, given.choices, &mut catalog, context)?;
    // Every sample carries `task`, so an array of text is that only where it serves every step and nothing else does.
    let is_unfit_task = |Column { field, .. }: &mut Column| {
        field.name == Field::TASK && field.dtype == Dtype::Text && (tasks.has_texts() || !field.lengths.is_empty())
    };
    if columns.extract_if(.., is_unfit_task).next().is_some() && !tasks.has_texts() {
        catalog.unavailable.insert(Field::TASK.into(), "some episodes or steps lack it".into());
    }
    catalog.fields = columns.iter().map(|column| column.field.clone()).collect();
    tasks.describe(&mut catalog);
    note_unread_videos(given, &mut catalog);
    Ok(Arc::new(Hdf5::new(catalog, recordings, columns, layouts.into_iter().collect())))
}

/// An array that is no field is noted in the catalog.
fn describe_arrays(
    recordings: &[Recording],
    choices: &Choices,
    catalog: &mut Catalog,
    context: &Context,
) -> Result<Vec<Column>> {
    let wanted: Option<BTreeSet<&i64>> = choices.episodes.as_ref().map(BTreeSet::from_iter);
    let excluded = BTreeSet::from_iter(&choices.excluded);
    let will_be_read =
        |number: &i64| wanted.as_ref().is_none_or(|wanted| wanted.contains(number)) && !excluded.contains(number);
    let is_wanted = |recording: &Recording| {
        catalog.episodes[recording.episodes.clone()].iter().any(|episode| will_be_read(&episode.number))
    };
    let are_wanted = Vec::from_iter(recordings.iter().map(is_wanted));
    let names = BTreeSet::from_iter(recordings.iter().flat_map(|recording| &recording.arrays).flat_map(BTreeMap::keys));
    let mut columns = Vec::new();
    for name in names {
        let contents = Contents::probe(name, recordings, context)?;
        match columns::column(name, contents, recordings, &are_wanted, &catalog.episodes) {
            Ok(column) => columns.push(column),
            Err(misfit) => drop(catalog.unavailable.insert(name.clone(), misfit.to_string())),
        }
    }
    Ok(columns)
}

/// Nothing says which frame of such a video belongs to which row, as with a raw DROID episode's cameras.
fn note_unread_videos(given: &Files, catalog: &mut Catalog) {
    // ALOHA renders each file's pictures as a video that is named after it, for people to look at.
    let has_pictures = catalog.fields.iter().any(|field| field.kind == FieldKind::Picture);
    let stems = BTreeSet::from_iter(given.files.iter().filter_map(Location::file_stem));
    let is_rendering = |video: &&Location| {
        let stem = video.file_stem().unwrap_or_default();
        has_pictures && stems.contains(stem.strip_suffix("_video").unwrap_or(stem))
    };
    let mut unread = given.videos.iter().filter(|video| !is_rendering(video));
    if let Some(first) = unread.next() {
        let cause = format!("this video and {} more lie among the HDF5 files, and are not read", unread.count());
        let oddity = Error::data(first, cause, "if they are cameras, convert the dataset to LeRobot's format");
        catalog.unavailable.insert(first.name_from(given.root), oddity.to_string());
    }
}
