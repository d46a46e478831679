//! A decoder and its place in a file.

use std::collections::BTreeMap;
use std::sync::Arc;

use epifeed_core::pixel::{Frame, Orientation};

use super::ffmpeg::{Decoder, Picture, Sendable};
use super::frames::Shown;
use super::index::{Index, Place};
use super::{h264, orientation};
use crate::runtime::{Context, meter};
use crate::storage::File;
use crate::{Error, Result};

/// With fewer packets than this behind it, starting again costs less than keeping a decoder aside.
const LEAST_PROGRESS: u32 = 4;

pub(super) struct Cursor {
    index: Arc<Index>,
    file: File,
    decoder: Decoder,
    /// The position in the index's entries from which the decoder was started.
    entry: usize,
    /// Absent before the first start and once the decoder has been drained.
    next_packet: Option<u32>,
    /// That of the latest packet.
    orientation: Orientation,
    /// By rank, the packets that were sent and whose pictures are still to come.
    awaited: BTreeMap<u32, (u32, Orientation)>,
    /// By rank, pictures that came and may yet be wanted.
    ready: BTreeMap<u32, (Picture, Orientation)>,
}

impl Cursor {
    pub fn new(index: &Arc<Index>) -> Result<Self> {
        Self::with_decoder(index, Decoder::new(&index.codec)?)
    }

    fn with_decoder(index: &Arc<Index>, decoder: Decoder) -> Result<Self> {
        let file = index.file.open()?;
        let index = index.clone();
        Ok(Self {
            index,
            file,
            decoder,
            entry: 0,
            next_packet: None,
            orientation: Orientation::default(),
            awaited: BTreeMap::new(),
            ready: BTreeMap::new(),
        })
    }

    /// A decoder remembers headers that it met in packets, so it moves only between files whose
    /// containers give the same ones.
    pub fn can_decode(&self, index: &Arc<Index>) -> bool {
        let settled = |index: &Index| !index.codec.headers.is_empty() && index.headers.is_empty();
        Arc::ptr_eq(&self.index, index) || (self.index.codec == index.codec && settled(index) && settled(&self.index))
    }

    /// `index` passes [`Self::can_decode`].
    pub fn moved_to(self, index: &Arc<Index>) -> Result<Self> {
        if Arc::ptr_eq(&self.index, index) { Ok(self) } else { Self::with_decoder(index, self.decoder) }
    }

    pub fn is_worth_resuming(&self) -> bool {
        self.next_packet.is_some_and(|next| {
            next - self.index.entries[self.entry].packet >= LEAST_PROGRESS && !self.is_at_boundary(next)
        })
    }

    /// Whether `frames` can be had without going back to a keyframe.
    pub fn can_go_on_to(&self, index: &Arc<Index>, frames: &[u32]) -> bool {
        let reachable = |&frame: &u32| {
            let Shown { packet, rank, .. } = index.frames.at(frame);
            let entry = index.entry(frame);
            let ahead = |next: u32| packet >= next && entry >= self.entry && index.entries[entry].packet < next;
            self.ready.contains_key(&rank) || self.awaited.contains_key(&rank) || self.next_packet.is_some_and(ahead)
        };
        Arc::ptr_eq(&self.index, index) && frames.iter().all(reachable)
    }

    /// Decodes `frames`, which ascend and share an entry. After an error the cursor must be dropped.
    ///
    /// A `sparing` read decodes only what any read of these frames must, so other packets' damage cannot fail it.
    pub fn read(
        &mut self,
        frames: &[u32],
        sparing: bool,
        context: &Context,
        mut deliver: impl FnMut(&Frame) -> Result<()>,
    ) -> Result<()> {
        let index = self.index.clone();
        if !self.can_go_on_to(&index, frames) {
            self.entry = index.entry(frames[0]);
            let first = index
                .codec
                .is_h264()
                .then(|| load_packet(&index, &self.file, index.entries[self.entry].packet, context));
            let traits = first.transpose()?.map(|mut packet| h264::traits(packet.bytes_mut(), &index.codec.headers));
            if index.is_skimmed && traits.is_some_and(|traits| !traits.idr && !traits.intra) {
                return Err(Error::damaged(
                    index.location(),
                    format!("frame {} cannot be decoded: its keyframe is none", frames[0]),
                ));
            }
            // After any other keyframe, packets may mention earlier pictures, and the decoder will complain of that.
            self.decoder.restart(traits.is_none_or(|traits| traits.idr));
            self.next_packet = Some(index.entries[self.entry].packet);
            self.awaited.clear();
            self.ready.clear();
        }
        let shown = frames.iter().map(|&frame| index.frames.at(frame));
        let ranks: Vec<u32> = shown.clone().map(|frame| frame.rank).collect();
        let last_packet = shown.clone().map(|frame| frame.packet).max().unwrap_or(0);
        // Later pictures are kept too, in case the next read goes on from here.
        let is_kept = |rank: u32| (!sparing && ranks.last() < Some(&rank)) || ranks.binary_search(&rank).is_ok();
        self.ready.retain(|&rank, _| is_kept(rank));

        for (Shown { packet, rank, .. }, frame) in shown.zip(frames) {
            let damaged =
                |cause: &str| Error::damaged(index.location(), format!("frame {frame} cannot be decoded: {cause}"));
            // A picture can leave the decoder before one that it refers to, whose damage shows only then.
            while !self.ready.contains_key(&rank) || self.awaited.values().any(|&(earlier, _)| earlier < packet) {
                context.check()?;
                let next = self.next_packet.ok_or_else(|| damaged("the decoder gave no picture for it"))?;
                let finished = next > last_packet && (sparing || self.is_at_boundary(next));
                self.next_packet = (!finished).then_some(next + 1);
                let sendable = if finished {
                    None
                } else {
                    let stored = *index.packets.get(next as usize).ok_or_else(|| damaged("the packets run out"))?;
                    let expected = stored.rank().filter(|&rank| rank >= index.entries[self.entry].rank);
                    let mut sendable = load_packet(&index, &self.file, next, context)?;
                    self.follow_orientation(next, sendable.bytes_mut())?;
                    if !expected.is_some_and(is_kept)
                        && index.codec.is_h264()
                        && h264::traits(sendable.bytes_mut(), &index.codec.headers).disposable
                    {
                        continue;
                    }
                    let sent = (next, self.orientation);
                    self.awaited.extend(expected.map(|rank| (rank, sent)));
                    meter::note_video_frame();
                    Some(sendable)
                };
                self.decode(sendable.as_ref(), is_kept).map_err(|cause| damaged(&cause))?;
            }
            let (picture, orientation) = self.ready.remove(&rank).expect("the loop above waited for it");
            picture.with_frame(&index.codec, orientation, &mut deliver)?;
        }
        Ok(())
    }

    /// Nothing carries over from the keyframe interval before, since decoding may not have begun there.
    fn follow_orientation(&mut self, packet: u32, bytes: &[u8]) -> Result<()> {
        if self.is_at_boundary(packet) {
            self.orientation = self.index.orientation;
        }
        if self.index.packets_may_turn
            && let Some(stated) = orientation::stated(bytes, &self.index.codec)?
        {
            self.orientation = stated;
        }
        Ok(())
    }

    /// Whether a packet begins another keyframe interval, or lies past the end.
    fn is_at_boundary(&self, packet: u32) -> bool {
        packet as usize == self.index.packets.len()
            || self.index.entries.binary_search_by_key(&packet, |entry| entry.packet).is_ok()
    }

    /// Sends a packet, or drains the decoder, and accounts for the pictures that come out.
    fn decode(&mut self, packet: Option<&Sendable>, is_kept: impl Fn(u32) -> bool) -> std::result::Result<(), String> {
        self.decoder.send(packet)?;
        while let Some(picture) = self.decoder.receive()? {
            let rank = picture.packet().and_then(|packet| self.index.packets.get(packet as usize)?.rank());
            let Some(rank) = rank.filter(|&rank| rank >= self.index.entries[self.entry].rank) else { continue };
            let Some((_, (_, orientation))) = self.awaited.pop_first().filter(|&(first, _)| first == rank) else {
                return Err("the decoder dropped a picture, or the container's times are out of order".into());
            };
            if picture.is_damaged() {
                return Err("it or a picture before it is damaged".into());
            }
            if is_kept(rank) {
                self.ready.insert(rank, (picture, orientation));
            }
        }
        Ok(())
    }
}

pub(super) fn load_packet(index: &Index, file: &File, packet: u32, context: &Context) -> Result<Sendable> {
    let stored = index.packets[packet as usize];
    // Where headers change, every packet carries its own, since decoding may begin anywhere.
    let changed = index.headers.iter().rfind(|(from, _)| *from <= packet).map(|(_, headers)| headers);
    let headers = changed.or((!index.headers.is_empty()).then_some(&index.codec.headers));
    let palette = index.palettes.iter().rfind(|(from, _)| *from <= packet).map(|(_, palette)| &palette[..]);
    let mut sendable = Sendable::new(packet, stored.size(), stored.is_key(), headers.map(Vec::as_slice), palette)?;
    match stored.place() {
        Place::File(position) => file.read_exact_at(sendable.bytes_mut(), position, context)?,
        Place::Held(start) => {
            sendable.bytes_mut().copy_from_slice(&index.held[start as usize..][..stored.size() as usize])
        }
    }
    Ok(sendable)
}
