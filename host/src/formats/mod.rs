//! The formats, and telling them apart by their files.

pub(crate) mod hdf5;
mod lerobot;
pub(crate) mod lmdb;
pub(crate) mod memory;
mod raw_recording;
pub(crate) mod replay_buffer;
mod videos;
pub(crate) mod zarr;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::parallel::Crew;
use crate::source::Source;
use crate::{Error, Result, files, storage, video};

type Opened = Result<Arc<dyn Source>>;

enum Format {
    /// Whether a file or folder bears its mark, and how to open that.
    Marked(fn(&Path) -> bool, fn(&Path, &Crew) -> Opened),
    /// The extensions of its files, and how to open those found below a folder.
    Files(&'static [&'static str], fn(&Path, &[PathBuf], &Crew) -> Opened),
}

/// Marks count first, and otherwise the earlier row: ALOHA leaves videos beside its HDF5 files, for people to look at.
const FORMATS: &[(&str, Format)] = &[
    ("an LMDB", Format::Marked(lmdb::recognises, lmdb::open)),
    ("a LeRobot dataset", Format::Marked(lerobot::recognises, lerobot::open)),
    ("a raw Diffusion Policy recording", Format::Marked(raw_recording::recognises, raw_recording::open)),
    ("a zarr replay buffer", Format::Marked(replay_buffer::recognises, replay_buffer::open)),
    ("HDF5 files", Format::Files(hdf5::EXTENSIONS, hdf5::open)),
    ("a video or a folder of videos", Format::Files(video::EXTENSIONS, videos::open)),
];

fn format_of(path: &Path) -> Option<&'static Format> {
    let mut formats = FORMATS.iter().map(|(_, format)| format);
    formats.find(|format| matches!(format, Format::Marked(recognises, _) if recognises(path)))
}

impl Format {
    fn extensions(&self) -> &'static [&'static str] {
        if let Self::Files(extensions, _) = self { extensions } else { &[] }
    }
}

/// `path` is absolute.
pub(crate) fn open(path: &Path, crew: &Crew) -> Opened {
    if storage::is_remote(path) {
        storage::connect(path, &crew.watch.connections)?;
    }
    crew.watch.attend(|| recognise(path, crew))
}

fn recognise(path: &Path, crew: &Crew) -> Opened {
    let extensions: Vec<&str> = FORMATS.iter().flat_map(|(_, format)| format.extensions()).copied().collect();
    if storage::can_list(path) {
        storage::require(path)?;
    }
    let is_folder =
        if storage::can_list(path) { storage::is_folder(path) } else { !files::has_extension(path, &extensions) };
    if let Some(Format::Marked(_, open)) = format_of(path) {
        return open(path, crew);
    }
    if !is_folder {
        let root = path.with_file_name("");
        return open_files(&root, &[path.into()], crew).unwrap_or_else(|| Err(unknown(path)));
    }

    // Downloads often unpack into a folder with the dataset one level down.
    let entries = storage::list(path)?;
    let has_episodes = entries.iter().any(|entry| files::has_extension(entry, &extensions));
    // Each look at an entry in object storage is a request, and a bucket's files are no datasets.
    let entries = if storage::is_remote(path) { storage::folders(path)? } else { entries };
    match &entries.into_iter().filter(|entry| format_of(entry).is_some()).collect::<Vec<_>>()[..] {
        [only] if !has_episodes => return recognise(only, crew),
        all @ [_, ..] if all.iter().all(|entry| lmdb::recognises(entry)) => {
            return lmdb::open_variants(all, None, crew);
        }
        [first, ..] if !has_episodes => {
            return Err(Error::data(
                path,
                "this folder holds several datasets",
                format!("name one, such as {}", first.display()),
            ));
        }
        _ => {}
    }
    open_files(path, &storage::find(path, &extensions)?, crew).unwrap_or_else(|| Err(unknown(path)))
}

fn unknown(path: &Path) -> Error {
    let names: Vec<&str> = FORMATS.iter().map(|(name, _)| *name).collect();
    Error::data(path, "this is no dataset that epifeed knows", format!("give one of these: {}", names.join(", ")))
}

/// Opens those of `found` that belong to the first format to have any.
fn open_files(root: &Path, found: &[PathBuf], crew: &Crew) -> Option<Opened> {
    FORMATS.iter().find_map(|(_, format)| {
        let Format::Files(extensions, open) = format else { return None };
        let own: Vec<PathBuf> = found.iter().filter(|file| files::has_extension(file, extensions)).cloned().collect();
        (!own.is_empty()).then(|| refuse_inner_datasets(root, &own).and_then(|()| open(root, &own, crew)))
    })
}

/// Another dataset's files are not episodes of this one.
fn refuse_inner_datasets(root: &Path, found: &[PathBuf]) -> Result<()> {
    let folders = found.iter().flat_map(|file| file.ancestors().skip(1).take_while(|folder| *folder != root));
    let Some(inner) = BTreeSet::from_iter(folders).into_iter().find(|folder| format_of(folder).is_some()) else {
        return Ok(());
    };
    Err(Error::data(root, "this folder holds other datasets", format!("name one, such as {}", inner.display())))
}
