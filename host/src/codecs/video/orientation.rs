//! The turn that a stream itself states: H.264 and HEVC in a message (annex D of either standard), Motion JPEG in EXIF.
//!
//! FFmpeg attaches it to frames too, but which of them get it depends on what the decoder has seen before.

use epifeed_core::pixel::Orientation;

use super::ffmpeg::Codec;
use super::{h264, nal};
use crate::codecs::image::Image;
use crate::{Error, ErrorKind, Result};

const MOTION_JPEG: &str = "mjpeg";
const H264_MESSAGES: u8 = 6;
const HEVC_MESSAGES: u8 = 39;
const DISPLAY_ORIENTATION: usize = 47;
const QUARTER_TURN: u32 = 1 << 14;

pub(super) fn can_be_stated(codec: &Codec) -> bool {
    codec.is_h264() || codec.is_hevc() || codec.name() == MOTION_JPEG
}

/// The codec passes [`can_be_stated`]. Messages precede the picture, so the start of the packet is enough.
pub(super) fn stated(packet: &[u8], codec: &Codec) -> Result<Option<Orientation>> {
    if codec.name() == MOTION_JPEG {
        return Ok(Some(Image::stated_orientation(packet)));
    }
    let is_hevc = codec.is_hevc();
    let length_bytes = if is_hevc { hevc_length_bytes(&codec.headers) } else { h264::length_bytes(&codec.headers) };
    for unit in nal::units(packet, length_bytes).flatten() {
        let kind = if is_hevc { (unit[0] >> 1) & 63 } else { unit[0] & 31 };
        let header_bytes = match (is_hevc, kind) {
            // A slice of the picture.
            (false, 1..=5) | (true, 0..=31) => break,
            (false, H264_MESSAGES) => 1,
            (true, HEVC_MESSAGES) => 2,
            _ => continue,
        };
        let messages = nal::unescape(unit.get(header_bytes..).unwrap_or_default());
        if let Some(message) = find_message(&messages) {
            return parse(message).map(Some);
        }
    }
    Ok(None)
}

fn hevc_length_bytes(headers: &[u8]) -> Option<usize> {
    match headers {
        [0, 0, 0 | 1, ..] => None,
        _ => headers.get(21).map(|lengths| usize::from(lengths & 3) + 1),
    }
}

fn find_message(mut messages: &[u8]) -> Option<&[u8]> {
    loop {
        let kind = take_number(&mut messages)?;
        let length = take_number(&mut messages)?;
        let message = messages.split_off(..length)?;
        if kind == DISPLAY_ORIENTATION && !message.is_empty() {
            return Some(message);
        }
    }
}

/// The sum of the bytes up to the first that is not 255.
fn take_number(bytes: &mut &[u8]) -> Option<usize> {
    let last = bytes.iter().position(|&byte| byte != 255)?;
    Some(bytes.split_off(..=last)?.iter().copied().map(usize::from).sum())
}

/// Three flags (cancel, mirror across, mirror down) come before 16 bits of an anticlockwise turn, which applies last.
fn parse(message: &[u8]) -> Result<Orientation> {
    let &[first @ 0..=127, second, third, ..] = message else { return Ok(Orientation::default()) };
    let across = first & 0x40 != 0;
    let down = first & 0x20 != 0;
    let angle = (u32::from_be_bytes([0, first, second, third]) >> 5) & 0xffff;
    if !angle.is_multiple_of(QUARTER_TURN) {
        return Err(Error::new(ErrorKind::Data, "the video is turned by other than quarter turns")
            .with_remedy("encode it upright"));
    }
    Ok(match angle / QUARTER_TURN {
        0 => Orientation { transpose: false, flip_rows: down, flip_columns: across },
        1 => Orientation { transpose: true, flip_rows: !across, flip_columns: down },
        2 => Orientation { transpose: false, flip_rows: !down, flip_columns: !across },
        _ => Orientation { transpose: true, flip_rows: across, flip_columns: !down },
    })
}
