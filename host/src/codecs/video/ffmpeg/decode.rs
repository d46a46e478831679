//! A single-threaded decoder that reports damage rather than hiding it.

use std::ptr;

use ffmpeg_next::codec::Id;
use ffmpeg_next::packet::{Mut, Ref};
use ffmpeg_next::{Packet, codec, ffi};

use super::{Codec, Picture, describe, log};
use crate::{Error, ErrorKind, Result};

/// 16,384 squared.
const MAX_PIXELS: i64 = 1 << 28;

/// A packet for the decoder. Its number travels with its picture in place of a time.
pub struct Sendable(Packet);

impl Sendable {
    pub fn new(number: u32, size: u32, key: bool, headers: Option<&[u8]>, palette: Option<&[u8]>) -> Result<Self> {
        let mut packet = Packet::new(size as usize);
        packet.set_pts(Some(number.into()));
        if key {
            packet.set_flags(ffmpeg_next::packet::Flags::KEY);
        }
        let side_data = [
            (ffi::AVPacketSideDataType::AV_PKT_DATA_NEW_EXTRADATA, headers),
            (ffi::AVPacketSideDataType::AV_PKT_DATA_PALETTE, palette),
        ];
        let complete = side_data.into_iter().all(|(kind, bytes)| {
            // SAFETY: the side data is written only if it was allocated, at the size asked for.
            bytes.is_none_or(|bytes| unsafe {
                let data = ffi::av_packet_new_side_data(packet.as_mut_ptr(), kind, bytes.len());
                (!data.is_null()).then(|| ptr::copy_nonoverlapping(bytes.as_ptr(), data, bytes.len())).is_some()
            })
        });
        if complete && packet.size() == size as usize { Ok(Self(packet)) } else { Err(out_of_memory()) }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        self.0.data_mut().unwrap_or_default()
    }
}

pub struct Decoder(codec::Context);

impl Decoder {
    pub fn new(codec: &Codec) -> Result<Self> {
        let id = Id::from(codec.id);
        let refused = |cause: String| {
            Error::new(ErrorKind::Data, format!("cannot decode {}: {cause}", id.name()))
                .with_remedy("restore the file, encode it as H.264, or use an FFmpeg that has the decoder")
        };
        // FFmpeg's own AV1 decoder needs a GPU.
        let found = (id == Id::AV1).then(|| ffmpeg_next::decoder::find_by_name("libdav1d")).flatten();
        let found = found
            .or_else(|| ffmpeg_next::decoder::find(id))
            .ok_or_else(|| refused("FFmpeg has no decoder for it".into()))?;
        let mut context = codec::Context::new_with_codec(found);

        // SAFETY: the context is new and ours. It frees the extradata, which FFmpeg's allocator made
        // with the padding that decoders read into. `pix_fmt` is an int, and the value is FFmpeg's.
        let code = log::quietly(|| unsafe {
            let Some(raw) = context.as_mut_ptr().as_mut() else { return ffi::AVERROR_UNKNOWN };
            if !codec.headers.is_empty() {
                raw.extradata =
                    ffi::av_mallocz(codec.headers.len() + ffi::AV_INPUT_BUFFER_PADDING_SIZE as usize).cast();
                if raw.extradata.is_null() {
                    return ffi::AVERROR_UNKNOWN;
                }
                ptr::copy_nonoverlapping(codec.headers.as_ptr(), raw.extradata, codec.headers.len());
                raw.extradata_size = codec.headers.len() as i32;
            }
            (&raw mut raw.pix_fmt).cast::<i32>().write(codec.pixel_format);
            [raw.height, raw.width] = codec.size;
            raw.codec_tag = codec.tag;
            raw.bits_per_coded_sample = codec.coded_bits;
            raw.has_b_frames = codec.reorder_depth;
            raw.thread_count = 1;
            raw.max_pixels = MAX_PIXELS;
            // Older codecs leave the inverse transform open. These choose one that is the same on every processor.
            raw.flags |= ffi::AV_CODEC_FLAG_BITEXACT as i32;
            raw.idct_algo = ffi::FF_IDCT_SIMPLE;
            ffi::avcodec_open2(raw, found.as_ptr(), ptr::null_mut())
        });
        if code < 0 { Err(refused(describe(code))) } else { Ok(Self(context)) }
    }

    /// Forgets all pictures. Unless `strict`, only damage that leaves a mark on a picture is reported.
    pub fn restart(&mut self, strict: bool) {
        // SAFETY: the context is open, and decoders read this setting anew for each packet.
        log::quietly(|| unsafe {
            ffi::avcodec_flush_buffers(self.0.as_mut_ptr());
            (*self.0.as_mut_ptr()).err_recognition = if strict { ffi::AV_EF_EXPLODE | ffi::AV_EF_CRCCHECK } else { 0 };
        });
    }

    /// With no packet, asks for the pictures that are still held back.
    pub fn send(&mut self, packet: Option<&Sendable>) -> std::result::Result<(), String> {
        let packet = packet.map_or(ptr::null(), |packet| packet.0.as_ptr());
        // SAFETY: the pointer is used only while the context is open.
        let context = unsafe { self.0.as_mut_ptr() };
        // SAFETY: the context is open, and the packet is null or alive.
        let (code, erred) = log::listen(context.cast(), || unsafe { ffi::avcodec_send_packet(context, packet) });
        match code {
            ..0 => Err(describe(code)),
            // FFV1 only logs a failed checksum, and paints over the slice. Other decoders log harmless errors.
            _ if erred && self.0.id() == Id::FFV1 => Err("a slice fails its checksum".into()),
            _ => Ok(()),
        }
    }

    pub fn receive(&mut self) -> std::result::Result<Option<Picture>, String> {
        let mut frame = ffmpeg_next::frame::Video::empty();
        // SAFETY: the context is open and the frame is allocated.
        match log::quietly(|| unsafe { ffi::avcodec_receive_frame(self.0.as_mut_ptr(), frame.as_mut_ptr()) }) {
            0.. => Ok(Some(Picture(frame))),
            code if code == ffi::AVERROR_EOF || code == ffi::AVERROR(ffmpeg_next::error::EAGAIN) => Ok(None),
            code => Err(describe(code)),
        }
    }
}

pub(super) fn out_of_memory() -> Error {
    Error::new(ErrorKind::Io(std::io::ErrorKind::OutOfMemory), "no memory for a video packet")
}
