//! The formats, and telling them apart by their files.

pub(crate) mod hdf5;
mod lerobot;
pub(crate) mod lmdb;
pub(crate) mod memory;
mod raw_recording;
pub(crate) mod replay_buffer;
mod videos;
pub(crate) mod zarr;

use std::path::Path;
use std::sync::Arc;

use crate::parallel::Crew;
use crate::source::Source;
use crate::{Error, Result, files, storage, video};

struct Format {
    recognises: fn(&Path) -> bool,
    open: fn(&Path, &Crew) -> Result<Arc<dyn Source>>,
}

/// Formats with a mark of their own. A folder without one may still be a folder of HDF5 files or of videos.
const FORMATS: [Format; 4] = [
    Format { recognises: lmdb::recognises, open: lmdb::open },
    Format { recognises: lerobot::recognises, open: lerobot::open },
    Format { recognises: raw_recording::recognises, open: raw_recording::open },
    Format { recognises: replay_buffer::recognises, open: replay_buffer::open },
];

const EXPECTED: &str = "give a LeRobot dataset, a zarr replay buffer, a raw Diffusion Policy recording, an LMDB, HDF5 files, a video or a folder of videos";

fn format_of(path: &Path) -> Option<&'static Format> {
    FORMATS.iter().find(|format| (format.recognises)(path))
}

/// `path` is absolute.
pub(crate) fn open(path: &Path, crew: &Crew) -> Result<Arc<dyn Source>> {
    if storage::is_remote(path) {
        storage::connect(path)?;
    }
    crew.watch.attend(|| recognise(path, crew))
}

fn recognise(path: &Path, crew: &Crew) -> Result<Arc<dyn Source>> {
    let extensions = [video::EXTENSIONS, hdf5::EXTENSIONS].concat();
    if storage::can_list(path) {
        storage::require(path)?;
    }
    let is_folder =
        if storage::can_list(path) { storage::is_folder(path) } else { !files::has_extension(path, &extensions) };
    if let Some(format) = format_of(path) {
        return (format.open)(path, crew);
    }
    let unknown = || Error::data(path, "this is no dataset that epifeed knows", EXPECTED);
    if !is_folder {
        return if files::has_extension(path, video::EXTENSIONS) {
            videos::open(&path.with_file_name(""), vec![path.into()], crew)
        } else if files::has_extension(path, hdf5::EXTENSIONS) {
            hdf5::open(&path.with_file_name(""), &[path.into()], crew)
        } else {
            Err(unknown())
        };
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
    // ALOHA leaves videos beside its HDF5 files, for people to look at.
    let (tables, videos): (Vec<_>, Vec<_>) =
        storage::find(path, &extensions)?.into_iter().partition(|file| files::has_extension(file, hdf5::EXTENSIONS));
    let found = if tables.is_empty() { &videos } else { &tables };
    // Another dataset's files are not episodes of this one.
    let mut folders: Vec<&Path> =
        found.iter().flat_map(|video| video.ancestors().skip(1).take_while(|folder| *folder != path)).collect();
    folders.sort_unstable();
    folders.dedup();
    if let Some(inner) = folders.into_iter().find(|folder| format_of(folder).is_some()) {
        return Err(Error::data(
            path,
            "this folder holds other datasets",
            format!("name one, such as {}", inner.display()),
        ));
    }
    match (tables.is_empty(), videos.is_empty()) {
        (false, _) => hdf5::open(path, &tables, crew),
        (true, false) => videos::open(path, videos, crew),
        (true, true) => Err(unknown()),
    }
}
