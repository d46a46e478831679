//! Which video files a camera has, and which episodes claim each.

use std::collections::HashMap;

use super::depth::DepthCodes;
use super::episodes::Declared;
use super::info::{Info, Slot};
use crate::error::UnlessOutage;
use crate::runtime::Context;
use crate::storage::Location;
use crate::{Error, Result};

pub(super) struct Camera {
    /// Its position among the declared video keys.
    pub key: usize,
    /// In v3, the episodes that claim each file, in ascending order.
    pub claims: HashMap<[i64; 2], Vec<usize>>,
    pub depth: Option<DepthCodes>,
}

impl Camera {
    /// The inner error says that none of its files is there, or that it is not known which they are.
    pub fn new(
        info: &Info,
        declared: &[Declared],
        name: &str,
        depth: Option<DepthCodes>,
        context: &Context,
    ) -> Result<Result<Self>> {
        let key = info.video_keys().position(|key| key == name).expect("it is declared as a video");
        let stretches = || declared.iter().enumerate().filter_map(|(at, episode)| Some((at, episode.videos[key]?)));
        if let Some((episode, assumed)) = stretches().find(|(_, stretch)| stretch.is_assumed) {
            let only = require_only_video(info, &declared[episode].listing, assumed.slot, name, context);
            if let Err(doubt) = only.unless_outage()? {
                return Ok(Err(doubt));
            }
        }

        let mut claims: HashMap<[i64; 2], Vec<usize>> = HashMap::new();
        let mut first = None;
        let mut present = false;
        for (episode, stretch) in stretches() {
            stretch.slot.file.into_iter().for_each(|file| claims.entry(file).or_default().push(episode));
            if !present {
                let video = info.video_path(stretch.slot, name)?;
                present = video.is_file(context)?;
                first.get_or_insert(video);
            }
        }
        if present {
            return Ok(Ok(Self { key, claims, depth }));
        }
        Ok(Err(match first {
            Some(video) => {
                let cause = format!("{name:?} is declared, but this video and all its others are missing");
                Error::data(video, cause, "download the videos, or remove the feature")
            }
            None => {
                let cause = format!("{name:?} is declared, but a file number or a time of each episode is missing");
                Error::data(info.location(), cause, "mend the list of episodes, or remove the feature")
            }
        }))
    }
}

/// Fails if a camera has a video after the `assumed` one. LeRobot numbers them without gaps.
fn require_only_video(info: &Info, listing: &Location, assumed: Slot, name: &str, context: &Context) -> Result<()> {
    let video = info.video_path(assumed, name)?;
    if assumed.file.is_none() {
        return Ok(());
    }
    for next in [[0, 1], [1, 0]] {
        let other = info.video_path(Slot { file: Some(next), ..assumed }, name)?;
        if other != video && other.is_file(context)? {
            let cause = format!("{name:?} has several videos, and no column says which of them holds each episode");
            let remedy = format!("add videos/{name}/chunk_index, file_index, from_timestamp and to_timestamp");
            return Err(Error::data(listing, cause, remedy));
        }
    }
    Ok(())
}

/// The cameras that have a video of the first episode but are no feature, each with that video.
pub(super) fn undeclared_cameras(
    info: &Info,
    declared: &[Declared],
    context: &Context,
) -> Result<Vec<(String, Location)>> {
    let mut found = Vec::new();
    let Some(first) = declared.first() else { return Ok(found) };
    let slot = first.table.unwrap_or(Slot::first(first.number));
    let Some(folder) = info.cameras_folder(slot)?.filter(Location::can_list) else { return Ok(found) };
    for camera in folder.folders(context)? {
        let name = camera.file_name().to_string_lossy().into_owned();
        let video = info.video_path(slot, &name)?;
        if !info.features.contains_key(&name) && video.is_file(context)? {
            found.push((name, video));
        }
    }
    Ok(found)
}
