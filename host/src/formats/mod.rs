//! The formats, and telling them apart by their files.

mod cameras;
pub(crate) mod hdf5;
pub(crate) mod lerobot;
pub(crate) mod lmdb;
pub(crate) mod memory;
mod raw_recording;
pub(crate) mod replay_buffer;
mod rlds;
mod videos;
pub(crate) mod zarr;

use std::any::Any;
use std::collections::BTreeSet;
use std::sync::Arc;

use epifeed_core::Recipe;
use serde::{Deserialize, Serialize};

use self::hdf5::Division;
use self::raw_recording::RawRecording;
use self::replay_buffer::ReplayBuffer;
use crate::codecs::video::{self, VideoReader};
use crate::runtime::Context;
use crate::source::Source;
use crate::storage::Location;
use crate::{Error, Result};

type Opened = Result<Arc<dyn Source>>;

/// What a user may say of a dataset before it is opened.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Choices {
    /// The recipe's key of this name.
    pub episode_layout: Option<String>,
    /// The numbers of the episodes that will be read. Absent: all.
    pub episodes: Option<Vec<i64>>,
    /// The numbers of those that will not.
    pub excluded: Vec<i64>,
    /// What follows a `#` in the path. [`open`] finds it there.
    pub split: Option<String>,
}

impl Choices {
    /// For reading all episodes.
    pub fn of_layout(episode_layout: Option<String>) -> Self {
        Self { episode_layout, ..Self::default() }
    }

    pub fn of(recipe: &Recipe) -> Self {
        Self {
            episode_layout: recipe.episode_layout.clone(),
            episodes: recipe.episodes.clone(),
            excluded: recipe.exclude.clone().unwrap_or_default(),
            split: None,
        }
    }
}

/// The files that were found below a folder, or the one that was named.
struct Found<'a> {
    root: &'a Location,
    /// Of all formats.
    files: &'a [Location],
    choices: &'a Choices,
}

impl Found<'_> {
    fn with_extensions(&self, extensions: &[&str]) -> Vec<Location> {
        self.files.iter().filter(|file| file.has_extension(extensions)).cloned().collect()
    }
}

enum Format {
    /// A file or folder that bears its mark.
    Marked {
        recognises: fn(&Location, &Context) -> Result<bool>,
        open: fn(&Location, &Choices, &Arc<VideoReader>, &Context) -> Opened,
    },
    /// Files with one of its extensions, found below a folder. `open` gets those beside all that were found.
    Files { extensions: &'static [&'static str], open: fn(&[Location], &Found, &Arc<VideoReader>, &Context) -> Opened },
}

/// Marks count first, and otherwise the earlier row: ALOHA leaves videos beside its HDF5 files, for people to look at.
const FORMATS: &[(&str, Format)] = &[
    ("an LMDB", Format::Marked { recognises: lmdb::recognises, open: |root, _, _, context| lmdb::open(root, context) }),
    (
        "a LeRobot dataset",
        Format::Marked {
            recognises: lerobot::recognises,
            open: |root, _, reader, context| lerobot::open(root, reader, context),
        },
    ),
    (
        "a raw Diffusion Policy recording",
        Format::Marked {
            recognises: raw_recording::recognises,
            open: |root, _, reader, context| raw_recording::open(root, reader, context),
        },
    ),
    (
        "a zarr replay buffer",
        Format::Marked {
            recognises: replay_buffer::recognises,
            open: |root, _, _, context| replay_buffer::open(root, context),
        },
    ),
    (
        "an RLDS dataset",
        Format::Marked {
            recognises: rlds::recognises,
            open: |root, choices, _, context| rlds::open(root, choices, context),
        },
    ),
    (
        "HDF5 files",
        Format::Files {
            extensions: hdf5::EXTENSIONS,
            open: |files, found, _, context| open_hdf5(files, found, context),
        },
    ),
    (
        "a video or a folder of videos",
        Format::Files {
            extensions: video::EXTENSIONS,
            open: |files, found, reader, context| videos::open(found.root, files, reader, context),
        },
    ),
];

fn open_hdf5(files: &[Location], found: &Found, context: &Context) -> Opened {
    let layout = found.choices.episode_layout.as_deref().map(str::parse).transpose()?;
    let files = hdf5::Files {
        root: found.root,
        files,
        videos: &found.with_extensions(video::EXTENSIONS),
        division: layout.map_or(Division::ByStructure, Division::Given),
        choices: found.choices,
    };
    hdf5::open(&files, context)
}

impl Format {
    fn extensions(&self) -> &'static [&'static str] {
        if let Self::Files { extensions, .. } = self { extensions } else { &[] }
    }

    fn by_mark(location: &Location, context: &Context) -> Result<Option<&'static Self>> {
        for (_, format) in FORMATS {
            if let Self::Marked { recognises, .. } = format
                && recognises(location, context)?
            {
                return Ok(Some(format));
            }
        }
        Ok(None)
    }
}

pub(crate) fn open(location: &Location, choices: &Choices, reader: &Arc<VideoReader>, context: &Context) -> Opened {
    let (location, split) = dataset_and_split(location, context)?;
    let choices = &Choices { split, ..choices.clone() };
    let source = location.pinning(|location| recognise_and_open(location, choices, reader, context))?;
    if let Some(split) = choices.split.as_ref().filter(|_| source.splits().is_none()) {
        let refusal = Error::usage(format!("#{split}: the format {} stores no splits", source.format()));
        return Err(refusal.in_file(location).with_remedy("leave it out, and give the recipe a `split`"));
    }
    if choices.episode_layout.is_some() && source.episode_layouts().is_empty() {
        let cause = format!("episode_layout: the format {} says itself where its episodes lie", source.format());
        return Err(Error::usage(cause).with_remedy("leave it out"));
    }
    Ok(source)
}

/// Fails if there is nothing to [`open`], as far as a look can tell.
pub(crate) fn require(location: &Location, context: &Context) -> Result<()> {
    if location.can_list() { dataset_and_split(location, context)?.0.require(context) } else { Ok(()) }
}

/// A path that exists as it is written names no split.
fn dataset_and_split(location: &Location, context: &Context) -> Result<(Location, Option<String>)> {
    let exists = |place: &Location| Ok::<_, Error>(place.is_file(context)? || place.is_folder(context)?);
    Ok(match location.without_suffix() {
        Some((dataset, split)) if !location.can_list() || (!exists(location)? && exists(&dataset)?) => {
            (dataset, Some(split))
        }
        _ => (location.clone(), None),
    })
}

fn recognise_and_open(location: &Location, choices: &Choices, reader: &Arc<VideoReader>, context: &Context) -> Opened {
    let extensions: Vec<&str> = FORMATS.iter().flat_map(|(_, format)| format.extensions()).copied().collect();
    let is_folder = if location.can_list() {
        location.require(context)?;
        location.is_folder(context)?
    } else {
        !location.has_extension(&extensions)
    };
    if let Some(Format::Marked { open, .. }) = Format::by_mark(location, context)? {
        return open(location, choices, reader, context);
    }
    if !is_folder {
        let found = Found { root: &location.parent(), files: std::slice::from_ref(location), choices };
        return open_files(&found, reader, context).unwrap_or_else(|| Err(unknown(location)));
    }

    // Downloads often unpack into a folder with the dataset one level down.
    let entries = location.list(context)?;
    let has_episodes = entries.iter().any(|entry| entry.has_extension(&extensions));
    if !has_episodes && let Some(newest) = rlds::newest_version(&entries, context)? {
        return rlds::open(newest, choices, context);
    }
    let mut inner = Vec::new();
    let mut are_databases = true;
    for entry in location.entries_to_probe(context)? {
        if Format::by_mark(&entry, context)?.is_some() {
            are_databases &= lmdb::recognises(&entry, context)?;
            inner.push(entry);
        }
    }
    match &inner[..] {
        [only] if !has_episodes => recognise_and_open(only, choices, reader, context),
        [_, ..] if are_databases => lmdb::open_variants(&inner, None, context),
        [first, ..] if !has_episodes => Err(several_datasets(location, first)),
        _ => {
            let found = Found { root: location, files: &location.find(&extensions, context)?, choices };
            open_files(&found, reader, context).unwrap_or_else(|| open_rlds_below(location, choices, context))
        }
    }
}

/// RLDS lies two levels down, in a folder for its name and one for its version.
fn open_rlds_below(location: &Location, choices: &Choices, context: &Context) -> Opened {
    let mut found = None;
    for named in location.folders(context)? {
        if let Some(newest) = rlds::newest_version(&named.folders(context)?, context)?
            && let Some(first) = found.replace(newest.clone())
        {
            return Err(several_datasets(location, &first.parent()));
        }
    }
    match found {
        Some(newest) => rlds::open(&newest, choices, context),
        None => Err(rlds::missing_metadata(location, &location.list(context)?).unwrap_or_else(|| unknown(location))),
    }
}

fn several_datasets(location: &Location, first: &Location) -> Error {
    Error::data(location, "this folder holds several datasets", format!("name one, such as {first}"))
}

fn unknown(location: &Location) -> Error {
    let names: Vec<&str> = FORMATS.iter().map(|(name, _)| *name).collect();
    Error::data(location, "this is no dataset that epifeed knows", format!("give one of these: {}", names.join(", ")))
}

/// Opens those of `found` that belong to the first format to have any.
fn open_files(found: &Found, reader: &Arc<VideoReader>, context: &Context) -> Option<Opened> {
    FORMATS.iter().find_map(|(_, format)| {
        let Format::Files { extensions, open } = format else { return None };
        let own = found.with_extensions(extensions);
        (!own.is_empty())
            .then(|| refuse_inner_datasets(found.root, &own, context).and_then(|()| open(&own, found, reader, context)))
    })
}

/// Another dataset's files are not episodes of this one.
fn refuse_inner_datasets(root: &Location, found: &[Location], context: &Context) -> Result<()> {
    for folder in BTreeSet::from_iter(found.iter().flat_map(|file| file.folders_below(root))) {
        if Format::by_mark(&folder, context)?.is_some() {
            return Err(Error::data(root, "this folder holds other datasets", format!("name one, such as {folder}")));
        }
    }
    Ok(())
}

/// The first of these names in `folder` that is a file.
fn first_file(folder: &Location, names: &[&str], context: &Context) -> Result<Option<Location>> {
    for file in names.iter().map(|name| folder.join(name)) {
        if file.is_file(context)? {
            return Ok(Some(file));
        }
    }
    Ok(None)
}

/// The replay buffer that a dataset is or holds, whose `meta` a conversion carries over.
pub(crate) fn replay_buffer_of(source: &dyn Source) -> Option<&ReplayBuffer> {
    let source: &dyn Any = source;
    source.downcast_ref().or_else(|| source.downcast_ref().map(RawRecording::buffer))
}
