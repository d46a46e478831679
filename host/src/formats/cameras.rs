//! Fields whose pictures are the frames of videos, for the formats that have them.

use std::ops::Range;
use std::sync::Arc;

use epifeed_core::pixel::{Encoding, Frame};
use epifeed_core::{Dtype, Field, FieldKind};

use crate::codecs::video::{Index, VideoReader};
use crate::runtime::{Context, Recent, Severity};
use crate::source::{Deliver, Item, Source};
use crate::storage::{Extent, Location, Slot};
use crate::{Error, Result};

/// A format's rule for which frame of which file each step gets.
pub(super) trait Timeline: Source {
    fn cameras(&self) -> &Cameras;

    fn video(&self, field: usize, episode: usize) -> Result<Location>;

    /// The first episode whose frames of this camera lie in the same file.
    fn first_sharing_video(&self, _field: usize, episode: usize) -> usize {
        episode
    }

    /// One frame number for each step of the episode.
    fn frames(&self, field: usize, episode: usize, index: &Index, context: &Context) -> Result<Vec<u32>>;
}

/// What has been learnt of one dataset's videos.
pub(super) struct Cameras {
    reader: Arc<VideoReader>,
    /// By field and episode.
    frames: Recent<(usize, usize), Vec<u32>>,
}

impl Cameras {
    pub fn new(reader: &Arc<VideoReader>) -> Self {
        Self { reader: reader.clone(), frames: Recent::of_bytes(128) }
    }
}

/// An episode's video, and the frame that each of its steps gets.
struct EpisodeVideo {
    index: Arc<Index>,
    frames: Arc<Vec<u32>>,
    episode: usize,
    first_row: u64,
}

impl EpisodeVideo {
    fn at(timeline: &impl Timeline, field: usize, row: u64, context: &Context) -> Result<Self> {
        let cameras = timeline.cameras();
        let episodes = timeline.episodes();
        let episode = episodes.of_row(row);
        let load = || {
            let number = || video_number(timeline, field, episode);
            let index = cameras.reader.index(&timeline.video(field, episode)?, number, context)?;
            let map = || timeline.frames(field, episode, &index, context);
            let frames =
                cameras.frames.get(&(field, episode), context, map, |frames| 100 + size_of_val(&frames[..]))?;
            Ok(Self { index, frames, episode, first_row: episodes.rows(episode).start })
        };
        load().map_err(episodes.blame(episode))
    }

    fn frame(&self, row: u64) -> u32 {
        self.frames[(row - self.first_row) as usize]
    }
}

/// Counts through each episode's cameras, so that it stays the same when episodes are added.
fn video_number(timeline: &impl Timeline, field: usize, episode: usize) -> u64 {
    let fields = &timeline.catalog().fields;
    let cameras = |fields: &[Field]| fields.iter().filter(|field| field.kind == FieldKind::Picture).count();
    (timeline.first_sharing_video(field, episode) * cameras(fields) + cameras(&fields[..field])) as u64
}

/// The run of rows around `row` whose frames share a keyframe.
pub(super) fn block(timeline: &impl Timeline, field: usize, row: u64, context: &Context) -> Result<Range<u64>> {
    let video = EpisodeVideo::at(timeline, field, row, context)?;
    let (before, after) = video.frames.split_at((row - video.first_row) as usize);
    let interval = video.index.interval(after[0]);
    let inside = |frame: &&u32| interval.contains(frame);
    let start = row - before.iter().rev().take_while(inside).count() as u64;
    Ok(start..row + after.iter().take_while(inside).count() as u64)
}

/// Where a [`block`]'s packets lie.
pub(super) fn extents(
    timeline: &impl Timeline,
    field: usize,
    block: Range<u64>,
    context: &Context,
) -> Result<Vec<Extent>> {
    let video = EpisodeVideo::at(timeline, field, block.start, context)?;
    Ok(Vec::from_iter(video.index.extent(video.frame(block.start))))
}

/// Which frame of which file each of `rows` gets. They share a [`block`].
pub(super) fn provenance(timeline: &impl Timeline, field: usize, rows: &[u64], context: &Context) -> Result<Vec<Slot>> {
    let video = EpisodeVideo::at(timeline, field, rows[0], context)?;
    let Some(file) = video.index.tag() else { return Ok(Vec::new()) };
    Ok(rows.iter().map(|&row| Slot { row, tag: file.at(video.frame(row).into()) }).collect())
}

/// Decodes the frames of `rows`, which share a [`block`].
pub(super) fn read(
    timeline: &impl Timeline,
    field: usize,
    rows: &[u64],
    deliver: &mut Deliver,
    context: &Context,
) -> Result<()> {
    let Some(&first) = rows.first() else { return Ok(()) };
    let video = EpisodeVideo::at(timeline, field, first, context)?;
    let mut wanted: Vec<(u32, u64)> = rows.iter().map(|&row| (video.frame(row), row)).collect();
    wanted.sort_unstable();
    // Several rows may get one frame.
    let mut groups = wanted.chunk_by(|a, b| a.0 == b.0);
    let frames = Vec::from_iter(groups.clone().map(|group| group[0].0));
    let mut is_first = true;
    let pass_on = |frame: &Frame| {
        if std::mem::take(&mut is_first) {
            warn_of_lost_bits(&timeline.catalog().fields[field], frame, &video.index, context);
        }
        groups.next().into_iter().flatten().try_for_each(|&(_, row)| deliver(row, Item::Frame(frame)))
    };
    let read = timeline.cameras().reader.read(&video.index, &frames, pass_on, context);
    read.map_err(timeline.episodes().blame(video.episode))
}

/// Deep grey is seldom a picture to look at. It holds depth or heat, which 8 bits ruin.
fn warn_of_lost_bits(camera: &Field, frame: &Frame, video: &Index, context: &Context) {
    let bits = match frame.format.encoding {
        Encoding::Gray { bits, .. } => bits,
        // Encoders that have no grey put 12-bit depth into luma. Colour cameras stop at 10 bits.
        Encoding::Yuv { bits, .. } if bits >= 12 || video.is_grey_in_yuv() => bits,
        _ => return,
    };
    if bits > 8 && camera.dtype == Dtype::Uint8 {
        let name = &camera.name;
        let cause = format!("{name:?} has {bits}-bit video, which is read as 8-bit colour");
        let remedy = "if it is depth, store it as arrays, or in a LeRobot dataset as gray12le with is_depth_map set";
        context.warn(Severity::Note, &format!("deep video {name}"), Error::data(video.location(), cause, remedy));
    }
}
