//! The turn that a picture file states, found where Pillow's `exif_transpose` finds it.
//!
//! As there, metadata that cannot be parsed states no turn.

use std::io::Cursor;

use epifeed_core::pixel::Orientation;
use tiff::tags::Tag;

use super::{Kind, jpeg};
use crate::codecs::compression::Compression;

const EXIF_PREFIX: &[u8] = b"Exif\0\0";
const ORIENTATION_TAG: u32 = 274;
const XMP_TAG: u16 = 700;
/// The most that a PNG's compressed text may come to.
const MAX_TEXT_BYTES: usize = 1 << 20;

pub(super) fn stated(kind: Kind, file: &[u8]) -> Orientation {
    let number = match kind {
        Kind::Png => in_png(file),
        Kind::Jpeg => in_jpeg(file),
        Kind::WebP => in_webp(file),
        Kind::Tiff => in_tiff(file),
    };
    let number = number.unwrap_or(1);
    Orientation {
        transpose: matches!(number, 5..=8),
        flip_rows: matches!(number, 3 | 4 | 7 | 8),
        flip_columns: matches!(number, 2 | 3 | 6 | 7),
    }
}

fn in_jpeg(file: &[u8]) -> Option<u32> {
    let headers = jpeg::segments(file, jpeg::SCAN).filter(|header| header.marker == jpeg::APP1);
    let bodies: Vec<&[u8]> = headers.filter_map(|header| header.body).collect();
    let exif = bodies.iter().copied().find(|body| body.starts_with(EXIF_PREFIX));
    exif.and_then(in_exif).or_else(|| bodies.into_iter().find_map(in_xmp))
}

/// The png crate would inflate the picture again to reach the chunks after it.
fn in_png(file: &[u8]) -> Option<u32> {
    let mut exif = None;
    let mut xmp = None;
    let mut rest = file.get(8..)?;
    while let Some((length, chunk)) = rest.split_first_chunk::<4>()
        && let Some((name, chunk)) = chunk.split_first_chunk::<4>()
        && let Some((body, after)) = chunk.split_at_checked(u32::from_be_bytes(*length) as usize)
    {
        let profile = body.strip_prefix(b"Raw profile type exif\0");
        match (name, profile) {
            (b"IEND", _) => break,
            (b"eXIf", _) => exif = in_exif(body),
            (b"tEXt", Some(text)) => exif = exif.or_else(|| in_raw_profile(text)),
            (b"zTXt", Some([0, stored @ ..])) => {
                exif = exif.or_else(|| in_raw_profile(&Compression::Zlib.decompress(stored, MAX_TEXT_BYTES).ok()?));
            }
            (b"iTXt", _) if body.starts_with(b"XML:com.adobe.xmp\0") => xmp = in_xmp(body),
            _ => {}
        }
        rest = after.get(4..).unwrap_or_default();
    }
    exif.or(xmp)
}

fn in_webp(file: &[u8]) -> Option<u32> {
    let mut decoder = image_webp::WebPDecoder::new(Cursor::new(file)).ok()?;
    decoder.set_memory_limit(file.len());
    let exif = decoder.exif_metadata().ok().flatten();
    exif.and_then(|exif| in_exif(&exif)).or_else(|| in_xmp(&decoder.xmp_metadata().ok()??))
}

fn in_tiff(file: &[u8]) -> Option<u32> {
    let mut decoder = tiff::decoder::Decoder::new(Cursor::new(file)).ok()?;
    let number = decoder.find_tag_unsigned::<u32>(Tag::Orientation).ok().flatten();
    number.or_else(|| in_xmp(&decoder.get_tag_u8_vec(Tag::from_u16_exhaustive(XMP_TAG)).ok()?))
}

/// ImageMagick's form of EXIF: three lines of heading, and then hexadecimal digits.
fn in_raw_profile(text: &[u8]) -> Option<u32> {
    let lines = text.split(|&byte| byte == b'\n').skip(3);
    let digits: Vec<u32> = lines.flatten().filter_map(|&digit| char::from(digit).to_digit(16)).collect();
    let exif: Vec<u8> = digits.as_chunks::<2>().0.iter().map(|&[high, low]| (16 * high + low) as u8).collect();
    in_exif(&exif)
}

/// EXIF is laid out as a TIFF file, but has no picture, without which the tiff crate opens none.
fn in_exif(exif: &[u8]) -> Option<u32> {
    const LONG: u32 = 4;
    let exif = exif.strip_prefix(EXIF_PREFIX).unwrap_or(exif);
    let is_big_endian = exif.starts_with(b"MM");
    let number = |start: usize, length: usize| {
        let bytes = exif.get(start..)?.get(..length)?.iter();
        let append = |number: u32, byte: &u8| (number << 8) | u32::from(*byte);
        Some(if is_big_endian { bytes.fold(0, append) } else { bytes.rfold(0, append) })
    };
    let directory = number(4, 4)? as usize;
    let mut entries = (0..number(directory, 2)? as usize).map(|entry| directory + 2 + 12 * entry);
    let entry = entries.find(|&entry| number(entry, 2) == Some(ORIENTATION_TAG))?;
    number(entry + 8, if number(entry + 2, 2)? == LONG { 4 } else { 2 })
}

fn in_xmp(xmp: &[u8]) -> Option<u32> {
    String::from_utf8_lossy(xmp).split("tiff:Orientation").skip(1).find_map(|after| {
        let value = after.strip_prefix("=\"").or_else(|| after.strip_prefix('>'))?;
        value.chars().next()?.to_digit(10)
    })
}
