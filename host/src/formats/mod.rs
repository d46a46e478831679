//! The formats, and telling them apart by their files.

mod lerobot;
mod raw_recording;
pub(crate) mod replay_buffer;
mod videos;
pub(crate) mod zarr;

use std::fs;
use std::path::Path;
use std::sync::Arc;

use crate::error::AtPath;
use crate::parallel::Crew;
use crate::source::Source;
use crate::{Error, Result, files, video};

struct Format {
    recognises: fn(&Path) -> bool,
    open: fn(&Path, &Crew) -> Result<Arc<dyn Source>>,
}

/// Formats with a mark of their own. A folder without one may still be a folder of videos.
const FORMATS: [Format; 3] = [
    Format { recognises: lerobot::recognises, open: lerobot::open },
    Format { recognises: raw_recording::recognises, open: raw_recording::open },
    Format { recognises: replay_buffer::recognises, open: replay_buffer::open },
];

const EXPECTED: &str =
    "give a LeRobot dataset, a zarr replay buffer, a raw Diffusion Policy recording, a video or a folder of videos";

fn format_of(path: &Path) -> Option<&'static Format> {
    FORMATS.iter().find(|format| (format.recognises)(path))
}

/// `path` is absolute.
pub(crate) fn open(path: &Path, crew: &Crew) -> Result<Arc<dyn Source>> {
    let is_folder = fs::metadata(path).at(path)?.is_dir();
    if let Some(format) = format_of(path) {
        return (format.open)(path, crew);
    }
    let unknown = || Error::data(path, "this is no dataset that epifeed knows", EXPECTED);
    if !is_folder {
        return if files::has_extension(path, video::EXTENSIONS) {
            videos::open(vec![path.into()], crew)
        } else {
            Err(unknown())
        };
    }

    // Downloads often unpack into a folder with the dataset one level down.
    let entries = files::list(path)?;
    let has_videos = entries.iter().any(|entry| files::has_extension(entry, video::EXTENSIONS));
    match &entries.iter().filter(|entry| format_of(entry).is_some()).collect::<Vec<_>>()[..] {
        [only] if !has_videos => return open(only, crew),
        [first, ..] if !has_videos => {
            return Err(Error::data(
                path,
                "this folder holds several datasets",
                format!("name one, such as {}", first.display()),
            ));
        }
        _ => {}
    }
    let found = files::find(path, video::EXTENSIONS)?;
    // Another dataset's videos are not episodes of this one.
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
    if found.is_empty() { Err(unknown()) } else { videos::open(found, crew) }
}
