//! What a container says of its video stream.

use std::ffi::CString;

use ffmpeg_next::codec::Id;
use ffmpeg_next::ffi::{self, AVCodecID};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::bytes;

/// All that a decoder is set up from, copied out of the container.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Codec {
    #[serde(serialize_with = "write_id", deserialize_with = "read_id")]
    pub(super) id: AVCodecID,
    pub(super) tag: u32,
    pub(super) size: [i32; 2],
    pub(super) pixel_format: i32,
    pub(super) coded_bits: i32,
    pub(super) reorder_depth: i32,
    /// FFmpeg's numbers for an `AVColorRange` and an `AVColorSpace`.
    pub(super) range: u32,
    pub(super) matrix: u32,
    /// FFmpeg's "extradata".
    pub headers: Vec<u8>,
}

fn write_id<S: Serializer>(id: &AVCodecID, serializer: S) -> Result<S::Ok, S::Error> {
    Id::from(*id).name().serialize(serializer)
}

fn read_id<'de, D: Deserializer<'de>>(deserializer: D) -> Result<AVCodecID, D::Error> {
    let name = CString::new(String::deserialize(deserializer)?).map_err(D::Error::custom)?;
    // SAFETY: the name ends in a zero, and the result is null or one of FFmpeg's static descriptors.
    let descriptor = unsafe { ffi::avcodec_descriptor_get_by_name(name.as_ptr()).as_ref() };
    descriptor.map(|descriptor| descriptor.id).ok_or_else(|| D::Error::custom("FFmpeg has no such codec"))
}

impl Codec {
    /// # Safety
    /// The parameters' extradata is null or has its stated size.
    pub(super) unsafe fn from_parameters(parameters: &ffi::AVCodecParameters) -> Self {
        Self {
            id: parameters.codec_id,
            tag: parameters.codec_tag,
            size: [parameters.height, parameters.width],
            pixel_format: parameters.format,
            coded_bits: parameters.bits_per_coded_sample,
            reorder_depth: parameters.video_delay,
            range: parameters.color_range as u32,
            matrix: parameters.color_space as u32,
            // SAFETY: the caller's promise.
            headers: unsafe { bytes(parameters.extradata, parameters.extradata_size as usize) }.into(),
        }
    }

    pub fn name(&self) -> &'static str {
        Id::from(self.id).name()
    }

    pub fn is_h264(&self) -> bool {
        Id::from(self.id) == Id::H264
    }

    pub fn is_hevc(&self) -> bool {
        Id::from(self.id) == Id::HEVC
    }

    /// Whether an MP4's header is reliable about its packets.
    pub fn is_modern(&self) -> bool {
        matches!(self.id.into(), Id::H264 | Id::HEVC | Id::AV1 | Id::VP9)
    }

    /// True of these codecs in MP4 and Matroska. VP8, for one, has packets that show nothing.
    pub fn has_one_picture_a_packet(&self) -> bool {
        matches!(
            self.id.into(),
            Id::H264 | Id::HEVC | Id::AV1 | Id::VP9 | Id::MPEG4 | Id::MJPEG | Id::FFV1 | Id::PRORES | Id::PNG
        )
    }
}
