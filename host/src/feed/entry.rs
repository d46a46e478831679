//! Rows as the memory cache holds them, and their entries in the disk cache.
//!
//! Numbers and text are their own entries. A picture's ends with a byte that says which of two forms precedes it: the
//! prepared row, or the decoder's planes, then a [`FrameHeader`] as JSON, then that one's length as a `u16`.
//! The planes are kept if they take at most 60% of the prepared row, and are then prepared again at each read.
//! For 640x480 video, that took a first epoch from 520 to 620 samples a second, and later ones from the disk from 1,320
//! to 1,380. Where the page cache holds all entries, prepared rows would be faster, at 3,600 against 2,300.
//!
//! Entries are not compressed, since reading a 224x224 picture takes only 0.15 ms of a core. LZ4 shrinks it by 1.1x, or
//! the differences between its rows by 1.3x, and adds 0.05 ms. zstd shrinks those by 1.9x, and adds 0.14 ms. A much
//! slower disk, or one that many more cores share, would favour compression.

use epifeed_core::pixel::{Frame, FrameFormat, Plane};
use serde::{Deserialize, Serialize};

use crate::runtime::Context;
use crate::runtime::meter::Stage;
use crate::source::{Item, Source, has_items};
use crate::{Error, ErrorKind, Result};

const PREPARED: u8 = 0;
const PLANES: u8 = 1;

/// Turns a frame into a picture's row.
pub(crate) type Prepare<'a> = dyn Fn(&Frame) -> Result<Vec<u8>> + 'a;

#[derive(Serialize, Deserialize)]
struct FrameHeader {
    format: FrameFormat,
    /// The length and stride of each.
    planes: Vec<(usize, usize)>,
}

/// A row that has just been decoded.
pub(crate) struct Decoded<'a> {
    pub bytes: Vec<u8>,
    /// What a picture was prepared from.
    frame: Option<&'a Frame<'a>>,
}

impl Decoded<'_> {
    pub fn entry(&self) -> Vec<u8> {
        let Some(frame) = self.frame else { return self.bytes.clone() };
        let mut parts = Vec::from_iter(frame.planes.iter().map(|plane| plane.bytes));
        // Preparing a frame again costs nearly as much as reading half of its picture.
        if 5 * parts.iter().map(|plane| plane.len()).sum::<usize>() > 3 * self.bytes.len() {
            return [&self.bytes[..], &[PREPARED]].concat();
        }
        let planes = frame.planes.iter().map(|plane| (plane.bytes.len(), plane.stride)).collect();
        let header = serde_json::json!(FrameHeader { format: frame.format, planes }).to_string();
        let header_length = (header.len() as u16).to_le_bytes();
        parts.extend([header.as_bytes(), &header_length, &[PLANES]]);
        parts.concat()
    }
}

/// Undoes [`Decoded::entry`]. Nothing, if the entry is no such thing.
pub(super) fn row_of(mut entry: Vec<u8>, prepare: Option<&Prepare>, context: &Context) -> Option<Vec<u8>> {
    let Some(prepare) = prepare else { return Some(entry) };
    if entry.pop()? == PREPARED {
        return Some(entry);
    }
    let (mut rest, header_length) = entry.split_last_chunk()?;
    let header = rest.split_off(rest.len().checked_sub(u16::from_le_bytes(*header_length).into())?..)?;
    let FrameHeader { format, planes } = serde_json::from_slice(header).ok()?;
    let planes = planes.into_iter().map(|(length, stride)| Some(Plane { bytes: rest.split_off(..length)?, stride }));
    let frame = Frame { format, planes: planes.collect::<Option<_>>()? };
    context.timed(Stage::Resizing, || prepare(&frame)).ok()
}

/// Passes each of `rows` to `keep`. They ascend and share a block. Without `prepare` they are numbers or text.
pub(crate) fn decode_rows(
    source: &dyn Source,
    field: usize,
    rows: &[u64],
    prepare: Option<&Prepare>,
    mut keep: impl FnMut(u64, Decoded),
    context: &Context,
) -> Result<()> {
    let Some((&first, &last)) = rows.first().zip(rows.last()) else { return Ok(()) };
    if prepare.is_none() && !has_items(&source.catalog().fields[field]) {
        let bytes = source.read_rows(field, first..last + 1, context)?;
        let row_bytes = bytes.len() / (last + 1 - first) as usize;
        for &row in rows {
            keep(row, Decoded { bytes: bytes[(row - first) as usize * row_bytes..][..row_bytes].into(), frame: None });
        }
        return Ok(());
    }
    let mut deliver = |row, item: Item| {
        let decoded = match (item, prepare) {
            (Item::Text(text), _) => Decoded { bytes: text.into(), frame: None },
            (Item::Frame(frame), Some(prepare)) => {
                Decoded { bytes: context.timed(Stage::Resizing, || prepare(frame))?, frame: Some(frame) }
            }
            (Item::Frame(_), None) => return Err(Error::new(ErrorKind::Engine, "a picture was not prepared")),
        };
        keep(row, decoded);
        Ok(())
    };
    source.read_as_items(field, rows, &mut deliver, context)
}
