//! Frame-exact reading of video files.
//!
//! A file is scanned once into an [`Index`] of its packets. Frames are then decoded from packets
//! read by position, so nothing depends on a container's idea of seeking.

mod boxes;
mod cursor;
mod ffmpeg;
mod frames;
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
use crate::source::{Deliver, Episodes, Item};
use crate::storage::{Extent, Handle};
use crate::sync::{PerProcess, Recent, lock};
use crate::watch::Watch;
use crate::{ErrorKind, Result};

pub(crate) const EXTENSIONS: &[&str] = &[
    "mp4", "m4v", "mov", "mkv", "webm", "avi", "ts", "mts", "m2ts", "mpg", "mpeg", "flv", "wmv", "ogv", "3gp", "ivf",
    "nut", "y4m",
];

/// Decoders kept between reads, each with one open file. A thread that is decoding holds one more.
pub(crate) const IDLE_CURSORS: usize = 12;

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
        Self {
            episodes,
            indexes: Recent::of_bytes(16),
            frames: Recent::of_bytes(128),
            idle: PerProcess::default(),
            most_idle: IDLE_CURSORS.into(),
        }
    }

    pub fn keep_at_most(&self, decoders: usize) {
        self.most_idle.fetch_min(decoders.max(1), Ordering::Relaxed);
    }

    fn index(&self, path: &Path, watch: &Watch) -> Result<Arc<Index>> {
        let index =
            self.indexes.get(&path.to_owned(), || scan::scan(&Handle::new(path)?, true, watch), Index::memory)?;
        Ok(index.thorough.get().cloned().flatten().unwrap_or(index))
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

/// Where a [`block`]'s packets lie in object storage.
pub(crate) fn extents(timeline: &impl Timeline, field: usize, block: Range<u64>, watch: &Watch) -> Result<Vec<Extent>> {
    let clip = Clip::at(timeline, field, block.start, watch)?;
    Ok(Vec::from_iter(clip.index.extent(clip.frames[(block.start - clip.first_row) as usize])))
}

/// A second opinion on a file whose header has led to a failure. It must show the same frames.
fn thorough_index(index: &Index, watch: &Watch) -> Result<Option<Arc<Index>>> {
    let scan = || match scan::scan(&index.file, false, watch) {
        Err(error) if error.kind() != ErrorKind::Data => Err(error),
        scanned => {
            let packets = |index: &Index| Vec::from_iter(index.frames.iter().map(|frame| frame.packet));
            Ok(Box::new(scanned.ok().filter(|scanned| packets(scanned) == packets(index)).map(Arc::new)))
        }
    };
    if index.is_skimmed { index.thorough.get_or_try_init(scan).cloned() } else { Ok(None) }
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

    // The outer error is the caller's own, and the inner one the video's.
    let mut decode = |index: &Arc<Index>, sparing: bool| {
        let (frames, mut refusal) = (Vec::from_iter(groups.clone().map(|group| group[0].0)), Ok(()));
        let mut cursor = if sparing { Cursor::new(index) } else { videos.cursor(index, &frames) }?;
        let read = cursor.read(&frames, sparing, watch, |frame| {
            refusal = groups.next().into_iter().flatten().try_for_each(|&(_, row)| deliver(row, Item::Frame(frame)));
            refusal.clone()
        });
        refusal.map(|()| read.map(|()| videos.put_back(cursor)))
    };
    // Which frames are lost to damage must not depend on what was read before, so the last try starts afresh.
    let read = decode(&clip.index, false).and_then(|read| match read {
        Err(error) if error.kind() == ErrorKind::Data => {
            decode(&thorough_index(&clip.index, watch)?.unwrap_or_else(|| clip.index.clone()), true)?
        }
        read => read,
    });
    read.map_err(|error| videos.episodes.blame(clip.episode)(error.in_file(&clip.index.path)))
}
