//! Frame-exact reading of video files.
//!
//! A file is scanned once into an [`Index`] of its packets. Frames are then decoded from packets
//! read by position, so nothing depends on a container's idea of seeking.

mod cursor;
mod ffmpeg;
mod h264;
mod index;
mod scan;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use self::cursor::Cursor;
pub(crate) use self::index::Index;
pub(crate) use self::scan::summarize;
use crate::Result;
use crate::options::machine_memory;
use crate::source::{Deliver, Episodes, Item};
use crate::sync::{PerProcess, Recent, lock};
use crate::watch::Watch;

pub(crate) const EXTENSIONS: &[&str] = &[
    "mp4", "m4v", "mov", "mkv", "webm", "avi", "ts", "mts", "m2ts", "mpg", "mpeg", "flv", "wmv", "ogv", "3gp", "ivf",
    "nut", "y4m",
];

/// Decoders kept between reads, each with one open file. A thread that is decoding holds one more.
const IDLE_CURSORS: usize = 12;

/// A format's rule for which frame of which file each step gets.
pub(crate) trait Timeline {
    fn videos(&self) -> &Videos;

    fn video(&self, field: usize, episode: usize) -> Result<PathBuf>;

    /// One frame number for each step of the episode.
    fn frames(&self, field: usize, episode: usize, index: &Index, watch: &Watch) -> Result<Vec<u32>>;
}

/// The indexes and decoders of one dataset.
pub(crate) struct Videos {
    episodes: Episodes,
    indexes: Recent<PathBuf, Index>,
    /// By field and episode.
    frames: Recent<(usize, usize), Vec<u32>>,
    idle: PerProcess<Mutex<Vec<Cursor>>>,
    most_idle: AtomicUsize,
}

impl Videos {
    pub fn new(episodes: Episodes) -> Self {
        let memory = machine_memory() as usize;
        Self {
            episodes,
            indexes: Recent::new(memory / 16),
            frames: Recent::new(memory / 128),
            idle: PerProcess::default(),
            most_idle: IDLE_CURSORS.into(),
        }
    }

    pub fn expect_one_pass(&self) {
        self.most_idle.store(1, Ordering::Relaxed);
    }

    fn index(&self, path: &Path, watch: &Watch) -> Result<Arc<Index>> {
        self.indexes.get(&path.to_owned(), || scan::scan(path, watch), Index::memory)
    }

    /// The cursor that has least to do before it can give `frames`.
    fn cursor(&self, index: &Arc<Index>, frames: &[u32]) -> Result<Cursor> {
        let reused = {
            let mut idle = lock(self.idle.get());
            let under_way = idle.iter().rposition(|cursor| cursor.can_go_on_to(index, frames));
            // One that stopped inside a keyframe interval may yet be resumed, so it is taken last.
            let full = idle.len() >= self.most_idle.load(Ordering::Relaxed);
            let spent = || idle.iter().rposition(|cursor| cursor.can_decode(index) && !cursor.is_worth_resuming());
            let oldest = || idle.iter().position(|cursor| full && cursor.can_decode(index));
            under_way.or_else(spent).or_else(oldest).map(|position| idle.remove(position))
        };
        reused.map_or_else(|| Cursor::new(index), |cursor| cursor.moved_to(index))
    }

    fn put_back(&self, cursor: Cursor) {
        let mut idle = lock(self.idle.get());
        idle.push(cursor);
        let surplus = (idle.len() > self.most_idle.load(Ordering::Relaxed)).then(|| idle.remove(0));
        drop(idle);
        drop(surplus);
    }
}

/// An episode's video, and the frame that each of its steps gets.
struct Clip {
    index: Arc<Index>,
    frames: Arc<Vec<u32>>,
    episode: usize,
    first_row: u64,
}

impl Clip {
    fn at(timeline: &impl Timeline, field: usize, row: u64, watch: &Watch) -> Result<Self> {
        let videos = timeline.videos();
        let episode = videos.episodes.of_row(row);
        let load = || {
            let index = videos.index(&timeline.video(field, episode)?, watch)?;
            let map = || timeline.frames(field, episode, &index, watch);
            let frames = videos.frames.get(&(field, episode), map, |frames| 100 + size_of_val(&frames[..]))?;
            Ok(Self { index, frames, episode, first_row: videos.episodes.rows(episode).start })
        };
        load().map_err(videos.episodes.blame(episode))
    }
}

/// The run of rows around `row` whose frames share a keyframe.
pub(crate) fn block(timeline: &impl Timeline, field: usize, row: u64, watch: &Watch) -> Result<Range<u64>> {
    let clip = Clip::at(timeline, field, row, watch)?;
    let (before, after) = clip.frames.split_at((row - clip.first_row) as usize);
    let interval = clip.index.interval(after[0]);
    let inside = |frame: &&u32| interval.contains(frame);
    Ok(row - before.iter().rev().take_while(inside).count() as u64
        ..row + after.iter().take_while(inside).count() as u64)
}

/// Decodes the frames of `rows`, which share a [`block`].
pub(crate) fn read(
    timeline: &impl Timeline,
    field: usize,
    rows: &[u64],
    deliver: &mut Deliver,
    watch: &Watch,
) -> Result<()> {
    let Some(&first) = rows.first() else { return Ok(()) };
    let (videos, clip) = (timeline.videos(), Clip::at(timeline, field, first, watch)?);
    let mut wanted: Vec<(u32, u64)> =
        rows.iter().map(|&row| (clip.frames[(row - clip.first_row) as usize], row)).collect();
    wanted.sort_unstable();
    let mut groups = wanted.chunk_by(|a, b| a.0 == b.0);
    let frames: Vec<u32> = groups.clone().map(|group| group[0].0).collect();

    let mut decode = || {
        let mut cursor = videos.cursor(&clip.index, &frames)?;
        cursor.read(&frames, watch, |frame| {
            groups.next().into_iter().flatten().try_for_each(|&(_, row)| deliver(row, Item::Frame(frame)))
        })?;
        videos.put_back(cursor);
        Ok(())
    };
    decode().map_err(|error: crate::Error| videos.episodes.blame(clip.episode)(error.in_file(&clip.index.path)))
}
