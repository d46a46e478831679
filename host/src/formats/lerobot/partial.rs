//! Telling a download that has only a dataset's videos from a folder of videos.

use super::v1;
use crate::runtime::Context;
use crate::storage::Location;
use crate::{Error, Result};

/// Fails if videos that were found below `root` lie in the folder `videos` of a dataset of any version.
///
/// As a folder of videos, each camera would be an episode of its own, and a shared file one long episode.
///
/// To read them as plain videos anyway, name the folder `videos` or one within it.
pub(in crate::formats) fn refuse_partial_download(
    root: &Location,
    files: &[Location],
    context: &Context,
) -> Result<()> {
    if let Some(video) = files.iter().find(|file| has_default_path(&file.name_from(root))) {
        return Err(Error::data(
            video.parent().parent().parent().parent(),
            "these are the videos of a LeRobot dataset, without its meta/info.json",
            "download `meta` and `data` too; for the videos alone, name the folder `videos`",
        ));
    }
    v1::refuse_videos(root, files, context)
}

/// Whether a path ends as LeRobot's own templates of v2 or v3 do.
fn has_default_path(path: &str) -> bool {
    let Some((stem, _)) = path.rsplit_once('.') else { return false };
    let parts: Vec<&str> = stem.split('/').collect();
    let [.., "videos", outer, inner, name] = parts[..] else { return false };
    (is_numbered(outer, "chunk-") && is_numbered(name, "episode_"))
        || (is_numbered(inner, "chunk-") && is_numbered(name, "file-"))
}

fn is_numbered(name: &str, prefix: &str) -> bool {
    name.strip_prefix(prefix).is_some_and(|number| number.parse::<u64>().is_ok())
}
