//! Building a video's index.

use epifeed_core::pixel::Orientation;
use serde::{Deserialize, Serialize};

use super::cursor::load_packet;
use super::ffmpeg::{Decoder, Demuxed, Demuxer};
use super::frames::{Frames, Shown};
use super::index::{Entry, Index, Packet, Place};
use super::{h264, orientation};
use crate::runtime::Context;
use crate::storage::{File, Handle};
use crate::{Error, Result};

const REMUX: &str = "copy it into an MP4 with `ffmpeg -i INPUT -c copy OUTPUT.mp4`";
const MAX_HELD_BYTES: usize = 1 << 30;
/// The most that a container puts between a packet's stated position and its bytes.
const MAX_PACKET_HEADER: usize = 64;
/// Room for the parameter sets and messages that precede a picture in its packet.
const MAX_MESSAGE_BYTES: u32 = 16 << 10;

/// What the container says of a packet.
#[derive(Clone, Copy)]
struct Stamp {
    pts: Option<i64>,
    dts: Option<i64>,
    key: bool,
    open: bool,
    /// Cut off by the edit list, though later pictures may need it.
    hidden: bool,
}

impl Stamp {
    fn of(packet: &Demuxed, traits: Option<h264::Traits>) -> Self {
        Self {
            pts: packet.pts,
            dts: packet.dts,
            key: traits.map_or(packet.key, |traits| traits.idr || (packet.key && traits.intra)),
            open: traits.is_some_and(|traits| !traits.idr),
            hidden: packet.discard,
        }
    }
}

/// Whether a stream begins with a picture that needs no other, and none is shown before it.
fn starts_cleanly(stamps: &[Stamp]) -> bool {
    stamps
        .first()
        .is_some_and(|first| first.key && stamps.iter().all(|stamp| stamp.pts.is_some() && stamp.pts >= first.pts))
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Summary {
    pub frames: u64,
    /// Frames a second, if the container states one constant rate.
    pub fps: Option<f64>,
}

/// Counts frames, from the header alone where that can be trusted.
pub(super) fn summarize(file: &Handle, context: &Context) -> Result<Summary> {
    /// More than any codec reorders.
    const OPENING_PACKETS: usize = 18;
    let mut demuxer = Demuxer::open(file, context)?;
    demuxer.skim();
    if let Some(listed) = demuxer.listed_frames().filter(|_| demuxer.codec.has_one_picture_a_packet()) {
        let mut opening = Vec::new();
        while opening.len() < OPENING_PACKETS
            && let Some(packet) = demuxer.next_packet()?
        {
            opening.push(Stamp::of(&packet, None));
        }
        if starts_cleanly(&opening) && listed.shown.len() > 1 {
            return Ok(Summary {
                frames: listed.shown.len() as u64,
                fps: steady_rate(&listed.shown, demuxer.time_base),
            });
        }
    }
    let index = scan(file, true, context)?;
    let ticks: Vec<i64> = index.frames.iter().map(|frame| frame.ticks).collect();
    Ok(Summary { frames: ticks.len() as u64, fps: steady_rate(&ticks, index.time_base) })
}

/// Allows a tick of jitter, since some containers round times to milliseconds.
fn steady_rate(ticks: &[i64], [numerator, denominator]: [i32; 2]) -> Option<f64> {
    let period = (*ticks.last()? as f64 - ticks[0] as f64) / (ticks.len() - 1) as f64;
    let steady = ticks.windows(2).all(|pair| (pair[1] as f64 - pair[0] as f64 - period).abs() < 1f64.min(period / 8.0));
    (steady && period > 0.0).then(|| f64::from(denominator) / (period * f64::from(numerator)))
}

/// Reads the whole file, unless it `may_skim` and the header leaves no doubt.
pub(super) fn scan(handle: &Handle, may_skim: bool, context: &Context) -> Result<Index> {
    let video = &handle.location;
    let mut demuxer = Demuxer::open(handle, context)?;
    let file = handle.open()?;
    let listed = demuxer.listed_frames();
    let verbatim = demuxer.stores_packets_verbatim();
    let mut index = Index {
        file: handle.clone(),
        is_skimmed: may_skim && demuxer.skim_whole(context)?,
        tag: Default::default(),
        thorough: Default::default(),
        codec: demuxer.codec.clone(),
        orientation: demuxer.orientation,
        packets_may_turn: demuxer.orientation == Orientation::default() && orientation::can_be_stated(&demuxer.codec),
        time_base: demuxer.time_base,
        packets: Vec::new(),
        held: Vec::new(),
        entries: Vec::new(),
        frames: Frames::new(Vec::new()),
        headers: Vec::new(),
        palettes: Vec::new(),
    };
    let mut stamps = Vec::with_capacity(listed.as_ref().map_or(0, |listed| listed.packets));
    index.packets.reserve_exact(stamps.capacity());
    while let Some(packet) = demuxer.next_packet()? {
        if !index.is_skimmed {
            context.check()?;
        }
        index.headers.extend(packet.new_headers.map(|headers| (stamps.len() as u32, headers.to_vec())));
        index.palettes.extend(packet.palette.map(|palette| (stamps.len() as u32, palette.to_vec())));
        let traits =
            packet.bytes.filter(|_| index.codec.is_h264()).map(|bytes| h264::traits(bytes, &index.codec.headers));
        let position = match packet.position.zip(packet.bytes) {
            _ if verbatim => packet.position,
            Some((stated, bytes)) => locate(&file, stated, bytes, context)?,
            None => None,
        };
        let place = match position {
            Some(position) => Place::File(position),
            None if index.held.len() > MAX_HELD_BYTES => {
                return Err(Error::data(
                    video,
                    "this container is read into memory, and the file is over 1 GiB",
                    REMUX,
                ));
            }
            None => {
                let Some(bytes) = packet.bytes else { return scan(handle, false, context) };
                index.held.extend(bytes);
                Place::Held((index.held.len() - bytes.len()) as u32)
            }
        };
        index.packets.push(Packet::new(place, packet.size, packet.key));
        stamps.push(Stamp::of(&packet, traits));
    }
    if let Some(listed) = listed.filter(|listed| stamps.len() < listed.packets) {
        return Err(Error::damaged(
            video,
            format!("the video ends after {} of its {} packets", stamps.len(), listed.packets),
        ));
    }

    let displayed = match order_by_stamps(&stamps).filter(|_| demuxer.stamps_give_display_order()) {
        Some(displayed) => displayed,
        None if index.is_skimmed => return scan(handle, false, context),
        None => order_by_decoding(&index, &file, &stamps, context)?,
    };
    rank(&mut index, &stamps, &displayed)?;
    if index.packets_may_turn {
        index.orientation = opening_orientation(&index, &file, context)?;
    }
    index.packets.shrink_to_fit();
    index.entries.shrink_to_fit();
    Ok(index)
}

/// A stream may state its turn only once, at its start.
fn opening_orientation(index: &Index, file: &File, context: &Context) -> Result<Orientation> {
    let first = index.packets[index.entries[0].packet as usize];
    let length = first.size().min(MAX_MESSAGE_BYTES);
    let start = match first.place() {
        Place::File(position) => file.bytes(position..position + u64::from(length), context)?,
        Place::Held(offset) => index.held[offset as usize..][..length as usize].to_vec(),
    };
    let stated = orientation::stated(&start, &index.codec).map_err(|error| error.in_file(index.location()))?;
    Ok(stated.unwrap_or_default())
}

/// Finds a packet's bytes in the file, shortly after the position that the container gave.
fn locate(file: &File, position: u64, bytes: &[u8], context: &Context) -> Result<Option<u64>> {
    let end = position.saturating_add((bytes.len() + MAX_PACKET_HEADER) as u64).min(file.length());
    let stored = file.bytes(position.min(end)..end, context)?;
    Ok(stored.windows(bytes.len()).position(|window| window == bytes).map(|offset| position + offset as u64))
}

/// The packets in display order, if their times leave no doubt of it.
fn order_by_stamps(stamps: &[Stamp]) -> Option<Vec<u32>> {
    let mut displayed: Vec<u32> = (0..stamps.len() as u32).collect();
    displayed.sort_by_key(|&packet| stamps[packet as usize].pts);
    let distinct = displayed.windows(2).all(|pair| stamps[pair[0] as usize].pts < stamps[pair[1] as usize].pts);
    // Where an edit list cuts pieces from the middle, the hidden pictures' times overlap the others'.
    let cut_inside = stamps.iter().skip_while(|stamp| stamp.hidden).any(|stamp| stamp.hidden && stamp.key);
    (distinct && starts_cleanly(stamps) && !cut_inside).then_some(displayed)
}

/// The packets in the order in which their pictures leave the decoder, from the first keyframe on.
fn order_by_decoding(index: &Index, file: &File, stamps: &[Stamp], context: &Context) -> Result<Vec<u32>> {
    let damaged = |cause| Error::damaged(index.location(), format!("the video cannot be decoded: {cause}"));
    let first = stamps.iter().position(|stamp| stamp.key).unwrap_or(0);
    let mut decoder = Decoder::new(&index.codec).map_err(|error| error.in_file(index.location()))?;
    decoder.restart(stamps.get(first).is_none_or(|stamp| !stamp.open));
    let mut displayed = Vec::new();
    for packet in first as u32..=stamps.len() as u32 {
        context.check()?;
        let loaded = (packet < stamps.len() as u32).then(|| load_packet(index, file, packet, context)).transpose()?;
        decoder.send(loaded.as_ref()).map_err(damaged)?;
        while let Some(picture) = decoder.receive().map_err(damaged)? {
            displayed.push(
                picture
                    .packet()
                    .filter(|&number| number < stamps.len() as u32)
                    .ok_or_else(|| damaged("a picture belongs to no packet".into()))?,
            );
        }
    }
    Ok(displayed)
}

/// Fills in ranks, entries and frames from the display order.
fn rank(index: &mut Index, stamps: &[Stamp], displayed: &[u32]) -> Result<()> {
    let mut frames = Vec::with_capacity(displayed.len());
    for (rank, &packet) in (0..).zip(displayed) {
        if index.packets[packet as usize].replace_rank(rank).is_some() {
            return Err(Error::data(
                index.location(),
                "one packet holds several pictures",
                "encode the video again, as H.264 or AV1",
            ));
        }
        if !stamps[packet as usize].hidden {
            frames.push(Shown { packet, rank, ticks: 0 });
        }
    }
    if frames.is_empty() {
        return Err(Error::damaged(index.location(), "the video has no frames"));
    }

    // Containers without display times, such as AVI, show the nth picture at the nth decoding time.
    let shown = || frames.iter().map(|frame| stamps[frame.packet as usize]);
    let times =
        shown().map(|stamp| stamp.pts).collect::<Option<Vec<_>>>().or_else(|| shown().map(|stamp| stamp.dts).collect());
    let mut times = times.unwrap_or_else(|| (0..frames.len() as i64).collect());
    times.sort_unstable();
    frames.iter_mut().zip(times).for_each(|(frame, ticks)| frame.ticks = ticks);
    index.frames = Frames::new(frames);

    let first = stamps.iter().position(|stamp| stamp.key).unwrap_or(0);
    index.entries.push(Entry { packet: first as u32, rank: 0 });
    let mut highest = None;
    for (packet, (stamp, stored)) in stamps.iter().zip(&index.packets).enumerate() {
        // An entry serves every picture of its rank and above, so none of those may precede it.
        if let Some(rank) = stored.rank().filter(|_| stamp.key && packet > first && stored.rank() > highest) {
            index.entries.push(Entry { packet: packet as u32, rank });
        }
        highest = highest.max(stored.rank());
    }
    Ok(())
}
