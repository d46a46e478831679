//! Telling LeRobot v1, which is not read, from a folder of videos.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::error::UnlessOutage;
use crate::runtime::Context;
use crate::storage::Location;
use crate::{Error, Result};

const INFO: &str = "meta_data/info.json";
/// The folders that lie beside `videos`.
const FOLDERS: [&str; 3] = ["meta_data", "train", "data"];

pub(super) fn has_info(root: &Location, context: &Context) -> Result<bool> {
    let file = root.join(INFO);
    if !file.is_file(context)? {
        return Ok(false);
    }
    let info = file.read_json::<Value>(context).unless_outage()?.unwrap_or_default();
    let has = |key: &str| info.get(key).is_some();
    // The first releases state no version.
    Ok(has("codebase_version") || (has("fps") && has("video")))
}

pub(super) fn refusal(root: &Location) -> Error {
    Error::data(
        root,
        "this is a LeRobot v1.x dataset, or part of one",
        "download a later revision, or convert it to v2.0 with LeRobot; for the videos alone, name the folder `videos`",
    )
}

/// Fails if videos that were found below `root` belong to a partial download, with no info file to say so.
pub(super) fn refuse_videos(root: &Location, files: &[Location], context: &Context) -> Result<()> {
    #[expect(clippy::mutable_key_type, reason = "a location's order leaves out its connection")]
    let cameras: BTreeMap<Location, &str> =
        files.iter().filter_map(|file| Some((file.parent(), camera_of(file)?))).collect();
    for (folder, camera) in cameras {
        if folder == *root || folder.file_name() != "videos" {
            continue;
        }
        let dataset = folder.parent();
        let mut is_v1 = camera.starts_with("observation.");
        for name in FOLDERS {
            is_v1 = is_v1 || dataset.join(name).is_folder(context)?;
        }
        if is_v1 {
            return Err(refusal(&dataset));
        }
    }
    Ok(())
}

/// Videos are named `CAMERA_episode_000000.mp4`.
fn camera_of(video: &Location) -> Option<&str> {
    let (camera, number) = video.file_stem()?.rsplit_once("_episode_")?;
    (number.len() == 6 && number.bytes().all(|byte| byte.is_ascii_digit())).then_some(camera)
}
