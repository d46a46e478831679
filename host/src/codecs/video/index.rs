//! A video's packets, and which frame each becomes.
//!
//! Three numberings appear. A *packet* is counted in decoding order. A *rank* counts every decoded
//! picture in display order. A *frame* counts only the pictures that the edit list lets through.

use std::ops::Range;
use std::sync::Arc;

use epifeed_core::pixel::Orientation;
use once_cell::race::OnceBox;
use serde::{Deserialize, Serialize};

use super::ffmpeg::Codec;
use super::frames::Frames;
use super::h264;
use crate::storage::{Extent, Handle, Location, Tag};

/// Where a packet's bytes are.
#[derive(Clone, Copy, Debug)]
pub(super) enum Place {
    File(u64),
    /// An offset into [`Index::held`], for containers that split packets up.
    Held(u32),
}

/// In 16 bytes, as there is one for every frame of a dataset.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Packet {
    /// A position in the file, or the complement of an offset into [`Index::held`].
    place: i64,
    /// Its complement for a keyframe.
    size: i32,
    /// `u32::MAX` for none.
    rank: u32,
}

impl Packet {
    /// FFmpeg's positions and sizes are signed, and so leave us a bit.
    pub fn new(place: Place, size: u32, key: bool) -> Self {
        let place = match place {
            Place::File(position) => position as i64,
            Place::Held(offset) => !i64::from(offset),
        };
        Self { place, size: if key { !(size as i32) } else { size as i32 }, rank: u32::MAX }
    }

    pub fn place(self) -> Place {
        u64::try_from(self.place).map_or(Place::Held(!self.place as u32), Place::File)
    }

    pub fn size(self) -> u32 {
        self.size.max(!self.size) as u32
    }

    /// As the container says. Some decoders take any other packet as a difference.
    pub fn is_key(self) -> bool {
        self.size < 0
    }

    /// Absent if decoding it gives no picture.
    pub fn rank(self) -> Option<u32> {
        Some(self.rank).filter(|&rank| rank != u32::MAX)
    }

    /// Returns the rank that it had.
    pub fn replace_rank(&mut self, rank: u32) -> Option<u32> {
        std::mem::replace(self, Self { rank, ..*self }).rank()
    }
}

/// A packet at which decoding can begin.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Entry {
    pub packet: u32,
    /// Pictures of lower rank need an earlier entry, even if their packets come later.
    pub rank: u32,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Index {
    #[serde(skip)]
    pub(super) file: Handle,
    /// Of the file, once it has one.
    #[serde(skip)]
    pub(super) tag: OnceBox<Tag>,
    /// It was made from the container's header alone, which may call a packet a keyframe that is none.
    pub(super) is_skimmed: bool,
    /// The index made from the packets themselves, once that has been tried.
    #[serde(skip)]
    pub(super) thorough: OnceBox<Option<Arc<Index>>>,
    pub(super) codec: Codec,
    /// The container's, or else the one that the first keyframe states.
    pub(super) orientation: Orientation,
    /// Whether a packet may state another, which holds up to the next entry. A container's turn overrules it.
    pub(super) packets_may_turn: bool,
    /// Seconds a tick, as numerator and denominator.
    pub(super) time_base: [i32; 2],
    pub(super) packets: Vec<Packet>,
    pub(super) held: Vec<u8>,
    /// Ascending in packet and rank. The first serves rank 0.
    pub(super) entries: Vec<Entry>,
    /// At least one.
    pub(super) frames: Frames,
    /// The packets from which other codec headers apply, if the file changes them.
    pub(super) headers: Vec<(u32, Vec<u8>)>,
    /// Likewise for palettes that the container holds.
    pub(super) palettes: Vec<(u32, Vec<u8>)>,
}

impl Index {
    pub fn location(&self) -> &Location {
        &self.file.location
    }

    /// What the file's frames are made from.
    pub fn tag(&self) -> Option<Tag> {
        self.tag.get_or_try_init(|| Tag::of([&self.file], "frames").map(Box::new).ok_or(())).ok().copied()
    }

    /// FFmpeg's name for the codec.
    pub fn codec_name(&self) -> &'static str {
        self.codec.name()
    }

    /// Whether the video is grey though its frames come as YUV, which is how FFmpeg decodes grey H.264.
    pub fn is_grey_in_yuv(&self) -> bool {
        self.codec.is_h264() && h264::is_monochrome(&self.codec.headers)
    }

    pub fn frame_count(&self) -> u32 {
        self.frames.count()
    }

    /// When a frame is shown, with the edit list applied and no start time taken off.
    pub fn seconds(&self, frame: u32) -> f64 {
        self.frames.at(frame).ticks as f64 * f64::from(self.time_base[0]) / f64::from(self.time_base[1])
    }

    /// The first frame that is shown at or after a time, or the frame count.
    pub fn first_frame_from(&self, seconds: f64) -> u32 {
        let ticks = seconds * f64::from(self.time_base[1]) / f64::from(self.time_base[0]);
        self.frames.count_while(|frame| (frame.ticks as f64) < ticks)
    }

    /// Frames a keyframe, rounded down.
    pub fn mean_interval(&self) -> usize {
        self.frame_count() as usize / self.entries.len()
    }

    pub fn is_keyframe(&self, frame: u32) -> bool {
        self.interval(frame).start == frame
    }

    /// The position in `entries` from which a frame is decoded.
    pub(super) fn entry(&self, frame: u32) -> usize {
        self.entries.partition_point(|entry| entry.rank <= self.frames.at(frame).rank) - 1
    }

    /// The frames that are decoded from the same entry as this one.
    pub fn interval(&self, frame: u32) -> Range<u32> {
        let first_from = |entry: usize| match self.entries.get(entry) {
            Some(entry) => self.frames.count_while(|frame| frame.rank < entry.rank),
            None => self.frame_count(),
        };
        let entry = self.entry(frame);
        first_from(entry)..first_from(entry + 1)
    }

    /// The bytes from a frame's entry to the next.
    pub fn extent(&self, frame: u32) -> Option<Extent> {
        let entry = self.entry(frame);
        let end = self.entries.get(entry + 1).map_or(self.packets.len(), |next| next.packet as usize);
        let first = self.packets[self.entries[entry].packet as usize];
        let last = self.packets[end - 1];
        let Place::File(start) = first.place() else { return None };
        let Place::File(last_start) = last.place() else { return None };
        self.file.extent(start..last_start.saturating_add(last.size().into()))
    }

    pub(super) fn memory(&self) -> usize {
        let lists = size_of_val(&self.packets[..]) + size_of_val(&self.entries[..]) + self.frames.memory();
        500 + 1024 * self.palettes.len() + self.held.len() + self.codec.headers.len() + lists
    }
}
