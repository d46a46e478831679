//! A raw Diffusion Policy recording: `replay_buffer.zarr` beside `videos/<episode>/<camera>.mp4`.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use epifeed_core::{Catalog, Dtype, Field, FieldKind};

use super::replay_buffer::ReplayBuffer;
use super::zarr;
use crate::parallel::Crew;
use crate::source::{Deliver, Episodes, Source};
use crate::storage::{self, Extent};
use crate::video::{self, Index, Timeline, Videos};
use crate::watch::Watch;
use crate::{Error, Result, files};

pub(crate) const BUFFER: &str = "replay_buffer.zarr";
/// Steps for which a video's last frame may stand in once the video has run out.
const MAX_HELD_STEPS: usize = 10;

struct RawRecording {
    root: PathBuf,
    /// Its fields come first in the catalog, then the cameras.
    buffer: ReplayBuffer,
    catalog: Catalog,
    /// Each camera's number and its files by episode.
    cameras: Vec<(u64, BTreeMap<u64, PathBuf>)>,
    /// Seconds a step, or why that is not known.
    period: Result<f64>,
    videos: Videos,
}

pub(super) fn recognises(path: &Path) -> bool {
    storage::is_folder(&path.join(BUFFER)) && storage::is_folder(&path.join("videos"))
}

pub(super) fn open(root: &Path, crew: &Crew) -> Result<Arc<dyn Source>> {
    let buffer = ReplayBuffer::open(&zarr::open_store(&root.join(BUFFER))?, &crew.watch)?;
    let numbered = |path: PathBuf| {
        let stem = path.file_stem()?.to_str().filter(|stem| stem.bytes().all(|byte| byte.is_ascii_digit()))?;
        Some((stem.parse::<u64>().ok()?, path))
    };
    let mut cameras: BTreeMap<u64, BTreeMap<u64, PathBuf>> = BTreeMap::new();
    let folders = storage::folders(&root.join("videos"))?.into_iter().filter(|path| path.extension().is_none());
    for (episode, folder) in
        folders.filter_map(numbered).filter(|(episode, _)| *episode < buffer.catalog.episodes.len() as u64)
    {
        for (camera, file) in
            storage::list(&folder)?.into_iter().filter(|file| files::has_extension(file, &["mp4"])).filter_map(numbered)
        {
            cameras.entry(camera).or_default().insert(episode, file);
        }
    }

    let period = period(&buffer, &root.join(BUFFER).join("data/timestamp"), &crew.watch);
    let mut catalog = Catalog { fps: period.as_ref().ok().map(|period| rate(*period)), ..buffer.catalog.clone() };
    for camera in cameras.keys() {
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
    let videos = Videos::new(buffer.episodes.clone());
    Ok(Arc::new(RawRecording {
        root: root.into(),
        buffer,
        catalog,
        cameras: cameras.into_iter().collect(),
        period,
        videos,
    }))
}

/// The first two timestamps of the first episode that has two decide for the whole recording.
fn period(buffer: &ReplayBuffer, location: &Path, watch: &Watch) -> Result<f64> {
    let refuse =
        |cause: String| Error::data(location, cause, "frames are matched to steps by `timestamp`, so mend that array");
    let field = buffer.catalog.find("timestamp").map_err(|_| refuse("the recording has no timestamps".into()))?;
    let Some(episode) = buffer.catalog.episodes.iter().position(|episode| episode.steps >= 2) else { return Ok(0.1) };
    let (start, mut times) = (buffer.episodes.rows(episode).start, Vec::new());
    buffer.arrays[field].dtype.decode(&buffer.read_rows(field, start..start + 2, watch)?, &mut times);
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
    fn camera(&self, field: usize) -> Option<&(u64, BTreeMap<u64, PathBuf>)> {
        self.cameras.get(field.checked_sub(self.buffer.arrays.len())?)
    }
}

impl Timeline for RawRecording {
    fn videos(&self) -> &Videos {
        &self.videos
    }

    fn video(&self, field: usize, episode: usize) -> Result<PathBuf> {
        self.period.clone()?;
        let (camera, files) = self.camera(field).expect("only cameras have videos");
        Ok(files
            .get(&(episode as u64))
            .cloned()
            .unwrap_or_else(|| self.root.join(format!("videos/{episode}/{camera}.mp4"))))
    }

    /// Step k gets the first frame whose slot is k or later. The arithmetic is the original's, so
    /// that a recording gives the frames that its converted copies hold.
    fn frames(&self, _: usize, episode: usize, index: &Index, _: &Watch) -> Result<Vec<u32>> {
        let (period, steps, count) =
            (self.period.clone()?, self.catalog.episodes[episode].steps as usize, index.frame_count());
        let mut frames = Vec::new();
        for frame in 0..count {
            let slots_reached = ((index.seconds(frame) / period + 1e-5).floor() + 1.0) as usize;
            frames.resize(slots_reached.clamp(frames.len(), steps), frame);
        }
        if steps - frames.len() > MAX_HELD_STEPS {
            return Err(Error::damaged(
                &index.path,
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

    fn location(&self, field: usize, episode: usize) -> Result<PathBuf> {
        if self.camera(field).is_some() { self.video(field, episode) } else { self.buffer.location(field, episode) }
    }

    fn videos(&self) -> Option<&Videos> {
        Some(&self.videos)
    }

    fn extents(&self, field: usize, block: Range<u64>, watch: &Watch) -> Result<Vec<Extent>> {
        match self.camera(field) {
            Some(_) => video::extents(self, field, block, watch),
            None => self.buffer.extents(field, block, watch),
        }
    }

    fn block(&self, field: usize, row: u64, watch: &Watch) -> Result<Range<u64>> {
        if self.camera(field).is_some() {
            video::block(self, field, row, watch)
        } else {
            self.buffer.block(field, row, watch)
        }
    }

    fn read_rows(&self, field: usize, rows: Range<u64>, watch: &Watch) -> Result<Vec<u8>> {
        self.buffer.read_rows(field, rows, watch)
    }

    fn read_items(&self, field: usize, rows: &[u64], deliver: &mut Deliver, watch: &Watch) -> Result<()> {
        match self.camera(field) {
            Some(_) => video::read(self, field, rows, deliver, watch),
            None => self.buffer.read_items(field, rows, deliver, watch),
        }
    }

    fn has_one_location(&self, field: usize) -> bool {
        self.camera(field).is_none()
    }

    fn is_encoded(&self, field: usize) -> bool {
        self.camera(field).is_some()
    }

    fn zarr_store(&self) -> Option<&Arc<dyn zarr::Store>> {
        self.buffer.zarr_store()
    }

    fn audit(&self, episode: usize, watch: &Watch) -> Result<()> {
        self.buffer.audit(episode, watch)
    }
}
