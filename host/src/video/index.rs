//! A video's packets, and which frame each becomes.
//!
//! Three numberings appear. A *packet* is counted in decoding order. A *rank* counts every decoded
//! picture in display order. A *frame* counts only the pictures that the edit list lets through.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use epifeed_core::pixel::Orientation;
use once_cell::race::OnceBox;

use super::ffmpeg::Codec;
use crate::storage::{Extent, Handle};

/// Where a packet's bytes are.
#[derive(Clone, Copy, Debug)]
pub(super) enum Place {
    File(u64),
    /// An offset into [`Index::held`], for containers that split packets up.
    Held(u32),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Packet {
    pub place: Place,
    pub size: u32,
    /// Absent if decoding it gives no picture.
    pub rank: Option<u32>,
    /// As the container says. Some decoders take any other packet as a difference.
    pub key: bool,
}

/// A packet at which decoding can begin.
#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    pub packet: u32,
    /// Pictures of lower rank need an earlier entry, even if their packets come later.
    pub rank: u32,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Shown {
    pub packet: u32,
    pub rank: u32,
    pub ticks: i64,
}

#[derive(Debug)]
pub(crate) struct Index {
    pub path: PathBuf,
    pub(super) file: Handle,
    /// It was made from the container's header alone, which may call a packet a keyframe that is none.
    pub(super) is_skimmed: bool,
    /// The index made from the packets themselves, once that has been tried.
    pub(super) thorough: OnceBox<Option<Arc<Index>>>,
    pub(super) codec: Codec,
    pub(super) orientation: Orientation,
    /// Seconds a tick, as numerator and denominator.
    pub(super) time_base: [i32; 2],
    pub(super) packets: Vec<Packet>,
    pub(super) held: Vec<u8>,
    /// Ascending in packet and rank. The first serves rank 0.
    pub(super) entries: Vec<Entry>,
    /// At least one.
    pub(super) frames: Vec<Shown>,
    /// The packets from which other codec headers apply, if the file changes them.
    pub(super) headers: Vec<(u32, Vec<u8>)>,
    /// Likewise for palettes that the container holds.
    pub(super) palettes: Vec<(u32, Vec<u8>)>,
}

impl Index {
    /// FFmpeg's name for the codec.
    pub fn codec_name(&self) -> &'static str {
        self.codec.name()
    }

    pub fn frame_count(&self) -> u32 {
        self.frames.len() as u32
    }

    /// When a frame is shown, with the edit list applied and no start time taken off.
    pub fn seconds(&self, frame: u32) -> f64 {
        self.frames[frame as usize].ticks as f64 * f64::from(self.time_base[0]) / f64::from(self.time_base[1])
    }

    /// The first frame that is shown at or after a time, or the frame count.
    pub fn first_frame_from(&self, seconds: f64) -> u32 {
        let ticks = seconds * f64::from(self.time_base[1]) / f64::from(self.time_base[0]);
        self.frames.partition_point(|frame| (frame.ticks as f64) < ticks) as u32
    }

    /// Frames a keyframe, rounded down.
    pub fn mean_interval(&self) -> usize {
        self.frames.len() / self.entries.len()
    }

    pub fn is_keyframe(&self, frame: u32) -> bool {
        self.interval(frame).start == frame
    }

    /// The position in `entries` from which a frame is decoded.
    pub(super) fn entry(&self, frame: u32) -> usize {
        self.entries.partition_point(|entry| entry.rank <= self.frames[frame as usize].rank) - 1
    }

    /// The frames that are decoded from the same entry as this one.
    pub(super) fn interval(&self, frame: u32) -> Range<u32> {
        let first_from = |entry: usize| match self.entries.get(entry) {
            Some(entry) => self.frames.partition_point(|frame| frame.rank < entry.rank) as u32,
            None => self.frame_count(),
        };
        let entry = self.entry(frame);
        first_from(entry)..first_from(entry + 1)
    }

    /// The bytes from a frame's entry to the next.
    pub(super) fn extent(&self, frame: u32) -> Option<Extent> {
        let entry = self.entry(frame);
        let end = self.entries.get(entry + 1).map_or(self.packets.len(), |next| next.packet as usize);
        let (first, last) = (self.packets[self.entries[entry].packet as usize], self.packets[end - 1]);
        let (Place::File(start), Place::File(last_start)) = (first.place, last.place) else { return None };
        self.file.extent(start..last_start.saturating_add(last.size.into()))
    }

    pub(super) fn memory(&self) -> usize {
        let lists = size_of_val(&self.packets[..]) + size_of_val(&self.entries[..]) + size_of_val(&self.frames[..]);
        500 + 1024 * self.palettes.len() + self.held.len() + self.codec.headers.len() + lists
    }
}
