//! A raw Diffusion Policy recording: `replay_buffer.zarr` beside `videos/<episode>/<camera>.mp4`.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use epifeed_core::{Catalog, Dtype, Field, FieldKind};

use super::cameras::{self, Cameras, Timeline};
use super::replay_buffer::ReplayBuffer;
use super::zarr;
use crate::codecs::video::{Index, VideoReader};
use crate::error::UnlessOutage;
use crate::runtime::Context;
use crate::source::{Deliver, Episodes, FieldLayout, Source};
use crate::storage::{Extent, Location, Slot};
use crate::{Error, Result};

const BUFFER: &str = "replay_buffer.zarr";
/// Steps for which a video's last frame may stand in once the video has run out.
const MAX_HELD_STEPS: usize = 10;

pub(super) struct RawRecording {
    root: Location,
    /// Its fields come first in the catalog, then the cameras.
    buffer: ReplayBuffer,
    catalog: Catalog,
    /// Each camera's number and its files by episode.
    videos: Vec<(u64, BTreeMap<u64, Location>)>,
    /// Seconds a step, or why that is not known.
    period: Result<f64>,
    cameras: Cameras,
}

pub(super) fn recognises(location: &Location, context: &Context) -> Result<bool> {
    Ok(location.join(BUFFER).is_folder(context)? && location.join("videos").is_folder(context)?)
}

pub(super) fn open(root: &Location, reader: &Arc<VideoReader>, context: &Context) -> Result<Arc<dyn Source>> {
    let buffer = ReplayBuffer::open(&zarr::open_store(&root.join(BUFFER), context)?, context)?;
    let numbered = |entry: Location| {
        let stem = entry.file_stem().filter(|stem| stem.bytes().all(|byte| byte.is_ascii_digit()))?;
        Some((stem.parse::<u64>().ok()?, entry))
    };
    let mut videos: BTreeMap<u64, BTreeMap<u64, Location>> = BTreeMap::new();
    let folders = root.join("videos").folders(context)?.into_iter().filter(|folder| folder.extension().is_none());
    for (episode, folder) in
        folders.filter_map(numbered).filter(|(episode, _)| *episode < buffer.catalog.episodes.len() as u64)
    {
        let files = folder.list(context)?.into_iter().filter(|file| file.has_extension(&["mp4"]));
        for (camera, file) in files.filter_map(numbered) {
            videos.entry(camera).or_default().insert(episode, file);
        }
    }

    let period = period(&buffer, &root.join(BUFFER).join("data/timestamp"), context).unless_outage()?;
    let mut catalog = Catalog { fps: period.as_ref().ok().map(|period| rate(*period)), ..buffer.catalog.clone() };
    for camera in videos.keys() {
        let name = format!("camera_{camera}");
        if catalog.find(&name).is_ok() {
            return Err(Error::data(
                root,
                format!("{name} is both an array and a video"),
                format!("open {BUFFER} itself, or rename the array"),
            ));
        }
        catalog.fields.push(Field::new(&name, Dtype::Uint8, &[0, 0, 3], FieldKind::Picture));
    }
    let videos = videos.into_iter().collect();
    Ok(Arc::new(RawRecording { root: root.clone(), buffer, catalog, videos, period, cameras: Cameras::new(reader) }))
}

/// The first two timestamps of the first episode that has two decide for the whole recording.
fn period(buffer: &ReplayBuffer, location: &Location, context: &Context) -> Result<f64> {
    let refuse =
        |cause: String| Error::data(location, cause, "frames are matched to steps by `timestamp`, so mend that array");
    let field = buffer.catalog.find("timestamp").map_err(|_| refuse("the recording has no timestamps".into()))?;
    let Some(episode) = buffer.catalog.episodes.iter().position(|episode| episode.steps >= 2) else { return Ok(0.1) };
    let start = buffer.episodes.rows(episode).start;
    let mut times = Vec::new();
    buffer.arrays[field].dtype.decode(&buffer.read_rows(field, start..start + 2, context)?, &mut times);
    match times[..] {
        [first, second] if second - first > 0.0 && second.is_finite() && first.is_finite() => Ok(second - first),
        _ => Err(refuse(format!("the first two timestamps, {times:?}, do not increase")).in_episode(episode as i64)),
    }
}

/// A difference of Unix times is good to about a microsecond, so 10.00001 steps a second means 10.
fn rate(period: f64) -> f64 {
    let rounded = (100.0 / period).round() / 100.0;
    if (1.0 / rounded - period).abs() < 1e-6 { rounded } else { 1.0 / period }
}

impl RawRecording {
    pub fn buffer(&self) -> &ReplayBuffer {
        &self.buffer
    }

    fn camera(&self, field: usize) -> Option<&(u64, BTreeMap<u64, Location>)> {
        self.videos.get(field.checked_sub(self.buffer.arrays.len())?)
    }
}

impl Timeline for RawRecording {
    fn cameras(&self) -> &Cameras {
        &self.cameras
    }

    fn video(&self, field: usize, episode: usize) -> Result<Location> {
        self.period.clone()?;
        let (camera, files) = self.camera(field).expect("only cameras have videos");
        Ok(files
            .get(&(episode as u64))
            .cloned()
            .unwrap_or_else(|| self.root.join(&format!("videos/{episode}/{camera}.mp4"))))
    }

    /// Step k gets the first frame whose slot is k or later. The arithmetic is the original's, so
    /// that a recording gives the frames that its converted copies hold.
    fn frames(&self, _: usize, episode: usize, index: &Index, _: &Context) -> Result<Vec<u32>> {
        let period = self.period.clone()?;
        let steps = self.catalog.episodes[episode].steps as usize;
        let count = index.frame_count();
        let mut frames = Vec::new();
        for frame in 0..count {
            let slots_reached = ((index.seconds(frame) / period + 1e-5).floor() + 1.0) as usize;
            frames.resize(slots_reached.clamp(frames.len(), steps), frame);
        }
        if steps - frames.len() > MAX_HELD_STEPS {
            return Err(Error::damaged(
                index.location(),
                format!("the video covers only {} of the episode's {steps} steps", frames.len()),
            ));
        }
        frames.resize(steps, count - 1);
        Ok(frames)
    }
}

impl Source for RawRecording {
    fn format(&self) -> &'static str {
        "diffusion-policy-raw"
    }

    fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    fn episodes(&self) -> &Episodes {
        &self.buffer.episodes
    }

    fn location(&self, field: usize, episode: usize) -> Result<Location> {
        if self.camera(field).is_some() { self.video(field, episode) } else { self.buffer.location(field, episode) }
    }

    fn layout(&self, field: usize) -> FieldLayout {
        if self.camera(field).is_some() { FieldLayout::ENCODED } else { self.buffer.layout(field) }
    }

    fn extents(&self, field: usize, block: Range<u64>, context: &Context) -> Result<Vec<Extent>> {
        match self.camera(field) {
            Some(_) => cameras::extents(self, field, block, context),
            None => self.buffer.extents(field, block, context),
        }
    }

    fn provenance(&self, field: usize, rows: &[u64], context: &Context) -> Result<Vec<Slot>> {
        match self.camera(field) {
            Some(_) => cameras::provenance(self, field, rows, context),
            None => self.buffer.provenance(field, rows, context),
        }
    }

    fn block(&self, field: usize, row: u64, context: &Context) -> Result<Range<u64>> {
        if self.camera(field).is_some() {
            cameras::block(self, field, row, context)
        } else {
            self.buffer.block(field, row, context)
        }
    }

    fn read_rows(&self, field: usize, rows: Range<u64>, context: &Context) -> Result<Vec<u8>> {
        self.buffer.read_rows(field, rows, context)
    }

    fn read_items(&self, field: usize, rows: &[u64], deliver: &mut Deliver, context: &Context) -> Result<()> {
        match self.camera(field) {
            Some(_) => cameras::read(self, field, rows, deliver, context),
            None => self.buffer.read_items(field, rows, deliver, context),
        }
    }

    fn audit(&self, episode: usize, context: &Context) -> Result<()> {
        self.buffer.audit(episode, context)
    }
}
