//! Reading a container's packets in order.

use std::ffi::{CStr, CString};
use std::os::unix::ffi::OsStrExt;
use std::ptr;

use epifeed_core::pixel::Orientation;
use ffmpeg_next::codec::packet::side_data::Type as SideData;
use ffmpeg_next::format::context::Input;
use ffmpeg_next::format::stream::Disposition;
use ffmpeg_next::{Packet, Stream, ffi, media};

use super::decode::out_of_memory;
use super::io::Io;
use super::{Codec, bytes, describe, log};
use crate::codecs::video::boxes;
use crate::runtime::Context;
use crate::storage::{Handle, Location};
use crate::{Error, Result};

/// Playlists and scripts are left out, since they would open other files than the one named.
/// An MP4's data references are not followed either.
const CONTAINERS: &CStr = c"mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,ivf,nut,yuv4mpegpipe";
const CUT_SHORT: &str = "the video is cut short or damaged";

pub struct Demuxer {
    location: Location,
    input: Input,
    /// Dropped after `input`, which reads through it.
    io: Io,
    stream: usize,
    packet: Packet,
    /// The next position in FFmpeg's index, once packets come straight from there.
    next_entry: Option<i32>,
    pub codec: Codec,
    pub orientation: Orientation,
    pub time_base: [i32; 2],
}

pub struct Demuxed<'a> {
    /// Absent when skimming.
    pub bytes: Option<&'a [u8]>,
    pub size: u32,
    /// In the file, at or shortly before the bytes.
    pub position: Option<u64>,
    pub pts: Option<i64>,
    pub dts: Option<i64>,
    pub key: bool,
    pub discard: bool,
    pub new_headers: Option<&'a [u8]>,
    pub palette: Option<&'a [u8]>,
}

/// What an MP4's header lists.
pub struct Listed {
    pub packets: usize,
    /// The decoding time of each packet that the edit list lets through.
    pub shown: Vec<i64>,
}

impl Demuxer {
    /// Of several video streams, it takes the one that FFmpeg ranks best.
    pub fn open(handle: &Handle, context: &Context) -> Result<Self> {
        let location = &handle.location;
        let file = handle.open()?;
        if boxes::fragments_overclaim(&file, context)? {
            return Err(Error::damaged(location, "a fragment claims more frames than the file has bytes"));
        }
        let io = Io::new(file, context).ok_or_else(out_of_memory)?;
        let refused = |code| {
            let cause = format!("this is not a readable video ({})", describe(code));
            io.check().err().unwrap_or_else(|| location.unreadable(cause, context))
        };
        // The name only helps to tell the container.
        let url = CString::new(location.file_name().as_bytes()).map_err(|_| refused(ffi::AVERROR_INVALIDDATA))?;
        let mut container = ptr::null_mut::<ffi::AVFormatContext>();
        let mut options = ptr::null_mut();
        // SAFETY: the strings end in zeros, and `io` outlives the container. FFmpeg frees that on failure, or else `Input` does.
        let mut input = log::quietly(|| unsafe {
            container = ffi::avformat_alloc_context();
            container.as_mut().ok_or_else(out_of_memory)?.pb = io.avio();
            ffi::av_dict_set(&mut options, c"format_whitelist".as_ptr(), CONTAINERS.as_ptr(), 0);
            let code = ffi::avformat_open_input(&mut container, url.as_ptr(), ptr::null(), &mut options);
            ffi::av_dict_free(&mut options);
            if code < 0 { Err(refused(code)) } else { Ok(Input::wrap(container)) }
        })?;

        let is_video = |stream: &Stream| {
            stream.parameters().medium() == media::Type::Video
                && !stream.disposition().contains(Disposition::ATTACHED_PIC)
        };
        let videos: Vec<usize> = input.streams().filter(is_video).map(|stream| stream.index()).collect();
        // Probing decodes pictures, so it is done only where the header does not say enough.
        let stream = if videos.len() == 1 && is_mp4(&input) {
            Some(videos[0])
        } else {
            // SAFETY: the container is open.
            let (code, erred) = log::listen(container.cast(), || unsafe {
                ffi::avformat_find_stream_info(input.as_mut_ptr(), ptr::null_mut())
            });
            if code < 0 || erred {
                return Err(refused(if code < 0 { code } else { ffi::AVERROR_INVALIDDATA }));
            }
            input.streams().best(media::Type::Video).filter(is_video).map(|stream| stream.index())
        };
        io.check()?;
        let stream = stream.and_then(|stream| input.stream(stream));
        let stream = stream
            .ok_or_else(|| Error::data(location, "the file has no video stream", "move it out of the dataset"))?;

        let time_base = [stream.time_base().numerator(), stream.time_base().denominator()];
        // SAFETY: an open stream has parameters, which live as long as `input`.
        let codec = unsafe { Codec::from_parameters(&*(*stream.as_ptr()).codecpar) };
        let matrix = stream.side_data().find(|data| data.kind() == SideData::DisplayMatrix);
        let orientation = matrix.map_or(Some(Orientation::default()), |matrix| orientation(matrix.data()));
        let orientation = orientation.ok_or_else(|| {
            Error::data(location, "the video is turned by other than quarter turns", "encode it upright")
        })?;
        Ok(Self {
            location: location.clone(),
            stream: stream.index(),
            input,
            io,
            packet: Packet::empty(),
            next_entry: None,
            codec,
            orientation,
            time_base,
        })
    }

    /// Where an MP4's header says all about its packets, they come without their bytes from now on, and the
    /// rest of the file is not read. Returns whether that is so.
    pub fn skim(&mut self) -> bool {
        let videos = self.input.streams().filter(|stream| stream.parameters().medium() == media::Type::Video).count();
        if videos == 1 && self.codec.is_modern() && self.listed_frames().is_some() {
            // SAFETY: the container is open and has this many streams. With no parser and no other stream,
            // nothing looks at the bytes that are not read.
            unsafe {
                let context = &mut *self.input.as_mut_ptr();
                context.flags |= ffi::AVFMT_FLAG_NOPARSE | ffi::AVFMT_FLAG_NOFILLIN;
                for other in (0..context.nb_streams as usize).filter(|&other| other != self.stream) {
                    (**context.streams.add(other)).discard = ffi::AVDiscard::AVDISCARD_ALL;
                }
            }
            self.io.pretend();
        }
        self.io.pretends()
    }

    /// As [`Self::skim`], for a caller that will go through all packets. Where FFmpeg's index says all that they would,
    /// it stands in for them, which spares several allocations for each.
    pub fn skim_whole(&mut self, context: &Context) -> Result<bool> {
        if self.skim() && boxes::are_plain(self.io.file(), self.input.nb_streams() as usize, context)? {
            self.next_entry = Some(0);
        }
        Ok(self.io.pretends())
    }

    /// Whether a packet's position is exactly where its bytes are.
    pub fn stores_packets_verbatim(&self) -> bool {
        is_mp4(&self.input) && self.codec.has_one_picture_a_packet()
    }

    /// Elsewhere FFmpeg guesses at display times, or a packet may hold part of a picture or none.
    pub fn stamps_give_display_order(&self) -> bool {
        (is_mp4(&self.input) || self.input.format().name().starts_with("matroska"))
            && self.codec.has_one_picture_a_packet()
    }

    /// Nothing, unless this is an MP4 whose header lists all of its packets.
    pub fn listed_frames(&self) -> Option<Listed> {
        let stream = self.input.stream(self.stream).filter(|_| is_mp4(&self.input))?;
        let entries: Vec<_> =
            (0..).map_while(|position| self.index_entry(position)).filter(|entry| entry.size() > 0).collect();
        let shown =
            entries.iter().filter(|entry| entry.flags() & ffi::AVINDEX_DISCARD_FRAME == 0).map(|entry| entry.timestamp);
        // A fragmented file states no frame count, or only that of its first fragment.
        (stream.frames() >= entries.len() as i64 && !entries.is_empty())
            .then(|| Listed { packets: entries.len(), shown: shown.collect() })
    }

    /// Nothing, past the last one.
    fn index_entry(&self, position: i32) -> Option<ffi::AVIndexEntry> {
        // SAFETY: the container is open and has this stream. FFmpeg checks the position, and the entry is copied at once.
        unsafe {
            let stream = *(*self.input.as_ptr()).streams.add(self.stream);
            ffi::avformat_index_get_entry(stream, position).as_ref().copied()
        }
    }

    /// The next packet of the video stream. Damage is an error, never skipped.
    pub fn next_packet(&mut self) -> Result<Option<Demuxed<'_>>> {
        match self.next_entry {
            Some(position) => self.packet_from_index(position),
            None => self.read_packet(),
        }
    }

    fn packet_from_index(&mut self, mut position: i32) -> Result<Option<Demuxed<'_>>> {
        let entry = loop {
            let entry = self.index_entry(position);
            position += 1;
            match entry {
                Some(entry) if entry.size() == 0 => {}
                Some(entry) => break entry,
                None => return Ok(None),
            }
        };
        self.next_entry = Some(position);
        let extent = u64::try_from(entry.pos).ok().zip(u32::try_from(entry.size()).ok());
        let (start, size) = extent
            .filter(|&(start, size)| start + u64::from(size) <= self.io.file().length())
            .ok_or_else(|| Error::damaged(&self.location, CUT_SHORT))?;
        Ok(Some(Demuxed {
            bytes: None,
            size,
            position: Some(start),
            pts: Some(entry.timestamp),
            dts: Some(entry.timestamp),
            key: entry.flags() & ffi::AVINDEX_KEYFRAME != 0,
            discard: entry.flags() & ffi::AVINDEX_DISCARD_FRAME != 0,
            new_headers: None,
            palette: None,
        }))
    }

    fn read_packet(&mut self) -> Result<Option<Demuxed<'_>>> {
        loop {
            self.packet = Packet::empty();
            // SAFETY: the pointer only identifies the container.
            let context = unsafe { self.input.as_ptr() };
            let (read, erred) = log::listen(context.cast(), || self.packet.read(&mut self.input));
            self.io.check()?;
            let ours = read.is_ok() && self.packet.stream() == self.stream && self.packet.size() > 0;
            match read {
                _ if erred || (ours && self.packet.is_corrupt()) => {
                    return Err(Error::damaged(&self.location, CUT_SHORT));
                }
                Ok(()) if ours => break,
                Ok(()) => {}
                Err(ffmpeg_next::Error::Eof) => return Ok(None),
                Err(error) => {
                    return Err(Error::damaged(
                        &self.location,
                        format!("a packet cannot be read ({})", describe(error.into())),
                    ));
                }
            }
        }
        let packet = &self.packet;
        let raw = ffmpeg_next::packet::Ref::as_ptr(packet);
        let side_data = |kind| {
            let mut size = 0;
            // SAFETY: the side data, if any, has the size reported and lives as long as the packet.
            let data = unsafe { bytes(ffi::av_packet_get_side_data(raw, kind, &mut size), size) };
            Some(data).filter(|data| !data.is_empty())
        };
        // SAFETY: the packet is alive.
        let flags = unsafe { (*raw).flags };
        Ok(Some(Demuxed {
            bytes: (!self.io.pretends()).then(|| packet.data().unwrap_or_default()),
            size: packet.size() as u32,
            position: packet.position().try_into().ok(),
            pts: packet.pts(),
            dts: packet.dts(),
            key: packet.is_key(),
            discard: flags & ffi::AV_PKT_FLAG_DISCARD != 0,
            new_headers: side_data(ffi::AVPacketSideDataType::AV_PKT_DATA_NEW_EXTRADATA),
            palette: side_data(ffi::AVPacketSideDataType::AV_PKT_DATA_PALETTE),
        }))
    }
}

fn is_mp4(input: &Input) -> bool {
    input.format().name().starts_with("mov")
}

/// A display matrix shows the stored point (x, y) at (a x + c y, b x + d y).
fn orientation(matrix: &[u8]) -> Option<Orientation> {
    let entries: Vec<i32> = matrix.as_chunks().0.iter().map(|&entry| i32::from_ne_bytes(entry)).collect();
    match *entries {
        [a, 0, _, 0, d, ..] => Some(Orientation { transpose: false, flip_rows: d < 0, flip_columns: a < 0 }),
        [0, b, _, c, 0, ..] => Some(Orientation { transpose: true, flip_rows: b < 0, flip_columns: c < 0 }),
        _ => None,
    }
}
