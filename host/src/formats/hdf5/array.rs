//! One HDF5 dataset, read by rows. Only the chunks that hold them are inflated, on the calling thread.

use std::ops::Range;

use epifeed_core::Dtype;
use hdf5_pure::{Chunk, Dataset, Datatype, DatatypeByteOrder, Layout};

use super::file::Hdf5File;
use crate::Result;
use crate::codecs::grid::{byte_count, copy_overlap};
use crate::runtime::Context;
use crate::runtime::machine::machine_memory;

const DEFLATE: u16 = 1;
const SHUFFLE: u16 = 2;
const LZF: u16 = 32000;
/// Rows that lie side by side are read in blocks of about this size.
const BLOCK_BYTES: u64 = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Element {
    Number {
        dtype: Dtype,
        big_endian: bool,
    },
    /// A string of this many bytes.
    Fixed(u32),
    /// A reference to bytes in a heap, whose addresses count from this one.
    Variable(u64),
    /// The array is virtual, or has a layout that the library does not know.
    Unreadable,
    Other,
}

#[derive(Clone, Debug)]
enum Storage {
    Contiguous(u64),
    Chunked(Vec<u64>),
    /// Inside its header, or never written.
    Other,
}

#[derive(Clone, Debug)]
pub(super) struct Array {
    /// Its path in the file.
    pub key: String,
    pub element: Element,
    pub shape: Vec<u64>,
    storage: Storage,
}

/// Every chunk of an array, in row-major order, and the filters that they went through.
pub(super) struct Chunks {
    filters: Vec<u16>,
    places: Vec<Chunk>,
}

impl Chunks {
    pub fn memory(&self) -> usize {
        100 * (1 + self.places.len())
    }
}

fn element(datatype: &Datatype, base: u64) -> Element {
    let number = |name: String, order: &DatatypeByteOrder| match (Dtype::from_name(&name), order) {
        (None, _) | (_, DatatypeByteOrder::Vax) => Element::Other,
        (Some(dtype), order) => Element::Number { dtype, big_endian: *order == DatatypeByteOrder::BigEndian },
    };
    match datatype {
        Datatype::FixedPoint { size: size @ 1..=8, byte_order, layout }
            if u32::from(layout.bit_precision) == 8 * size =>
        {
            number(format!("{}int{}", if layout.signed { "" } else { "u" }, 8 * size), byte_order)
        }
        Datatype::FloatingPoint { size, byte_order, layout }
            if [(2, 10), (4, 23), (8, 52)].contains(&(*size, layout.mantissa_size)) =>
        {
            number(format!("float{}", 8 * size), byte_order)
        }
        // h5py stores bool so.
        Datatype::Enumeration { size: 1, members, .. }
            if members.iter().map(|member| &member.name).eq(["FALSE", "TRUE"]) =>
        {
            Element::Number { dtype: Dtype::Bool, big_endian: false }
        }
        Datatype::Enumeration { base_type, .. } => element(base_type, base),
        Datatype::String { size, .. } | Datatype::Opaque { size, .. } => Element::Fixed(*size),
        Datatype::VariableLength { base_type, .. } if matches!(**base_type, Datatype::FixedPoint { size: 1, .. }) => {
            Element::Variable(base)
        }
        _ => Element::Other,
    }
}

impl Array {
    pub fn new(key: String, dataset: &Dataset, file: &hdf5_pure::File) -> std::result::Result<Self, hdf5_pure::Error> {
        let shape = dataset.shape()?;
        let superblock = file.superblock();
        let element = match dataset.datatype().map(|datatype| element(&datatype, superblock.base_address.get())) {
            Ok(Element::Variable(_)) if (superblock.offset_size, superblock.length_size) != (8, 8) => Element::Other,
            found => found.unwrap_or(Element::Other),
        };
        let mut array = Self { key, element, shape, storage: Storage::Other };
        let bytes = array.row_bytes().saturating_mul(array.rows());
        let Some(layout) = dataset.layout().ok().filter(|layout| !matches!(layout, Layout::Virtual)) else {
            return Ok(Self { element: Element::Unreadable, ..array });
        };
        array.storage = match layout {
            Layout::Contiguous { address: Some(address), size } if size >= bytes => Storage::Contiguous(address),
            Layout::Chunked { chunk_shape, .. }
                if chunk_shape.len() == array.shape.len() && !chunk_shape.contains(&0) =>
            {
                Storage::Chunked(chunk_shape)
            }
            _ => Storage::Other,
        };
        Ok(array)
    }

    pub fn rows(&self) -> u64 {
        self.shape.first().copied().unwrap_or(0)
    }

    fn element_bytes(&self) -> u64 {
        match self.element {
            Element::Number { dtype, .. } => dtype.size() as u64,
            Element::Fixed(size) => size.into(),
            Element::Variable(_) => 16,
            Element::Other | Element::Unreadable => 0,
        }
    }

    pub fn row_bytes(&self) -> u64 {
        byte_count(self.shape.get(1..).unwrap_or_default(), Dtype::Uint8).saturating_mul(self.element_bytes())
    }

    /// The rows that are read together with `row`, which is one of them.
    pub fn block(&self, row: u64) -> Range<u64> {
        let rows = match (&self.storage, self.element) {
            (Storage::Chunked(chunk), Element::Number { .. } | Element::Fixed(_)) => chunk[0],
            (_, Element::Variable(_)) => 1,
            _ => (BLOCK_BYTES / self.row_bytes().max(1)).max(1),
        };
        row - row % rows..(row - row % rows).saturating_add(rows).min(self.rows())
    }

    /// Nothing, if the array is one that the library must read: with another filter, or chunks never written.
    pub fn chunks(&self, file: &Hdf5File) -> Result<Option<Chunks>> {
        let Storage::Chunked(chunk) = &self.storage else { return Ok(None) };
        file.parse(|parsed| {
            let dataset = parsed.dataset(&self.key).map_err(|error| file.damaged(&self.key, error))?;
            // The library reads some indexes that it cannot list, and reports a damaged one when it reads.
            let Ok(mut places) = dataset.chunks() else { return Ok(None) };
            let filters = dataset.filters();
            if places.iter().any(|place| place.address.saturating_add(place.storage_size) > file.length()) {
                return Err(file.damaged(&self.key, "a chunk reaches past the end of the file"));
            }
            let is_on_grid = |place: &Chunk| {
                place.offset.len() == chunk.len()
                    && place
                        .offset
                        .iter()
                        .zip(chunk)
                        .zip(&self.shape)
                        .all(|((at, side), end)| at % side == 0 && at < end)
            };
            places.retain(is_on_grid);
            places.sort_by(|a, b| a.offset.cmp(&b.offset));
            places.dedup_by(|a, b| a.offset == b.offset);
            let grid: Vec<u64> = self.shape.iter().zip(chunk).map(|(side, chunk)| side.div_ceil(*chunk)).collect();
            let known = filters.len() <= 32 && filters.iter().all(|filter| [DEFLATE, SHUFFLE, LZF].contains(filter));
            Ok((known && places.len() as u64 == byte_count(&grid, Dtype::Uint8)).then_some(Chunks { filters, places }))
        })
    }

    /// Whether it is stored other than as one run of bytes.
    pub fn is_irregular(&self) -> bool {
        !matches!(self.storage, Storage::Contiguous(_))
    }

    /// Whether some of its values were never written, and so read as a fill value.
    pub fn has_gaps(&self, file: &Hdf5File) -> Result<bool> {
        file.parse(|parsed| {
            let gaps = || {
                let dataset = parsed.dataset(&self.key)?;
                Ok(match (dataset.layout()?, &self.storage) {
                    (Layout::Contiguous { address: None, .. }, _) => self.rows() > 0 && self.row_bytes() > 0,
                    (_, Storage::Chunked(chunk)) => {
                        let grid: Vec<u64> =
                            self.shape.iter().zip(chunk).map(|(side, chunk)| side.div_ceil(*chunk)).collect();
                        dataset.chunks().is_ok_and(|chunks| (chunks.len() as u64) < byte_count(&grid, Dtype::Uint8))
                    }
                    _ => false,
                })
            };
            gaps().map_err(|error: hdf5_pure::Error| file.damaged(&self.key, error))
        })
    }

    /// Numbers come little-endian. `rows` lie within the array, and `chunks` are its own.
    pub fn read(
        &self,
        file: &Hdf5File,
        chunks: Option<&Chunks>,
        rows: Range<u64>,
        context: &Context,
    ) -> Result<Vec<u8>> {
        let count = (rows.end - rows.start).saturating_mul(self.row_bytes());
        let chunk_bytes = match &self.storage {
            Storage::Chunked(chunk) => byte_count(chunk, Dtype::Uint8).saturating_mul(self.element_bytes()),
            _ => 0,
        };
        if count.max(chunk_bytes) > machine_memory() / 4 {
            return Err(file.damaged(&self.key, format!("its shape {:?} or its chunks are too large", self.shape)));
        }
        let mut bytes = match (&self.storage, chunks) {
            _ if count == 0 => Vec::new(),
            (Storage::Contiguous(address), _) => {
                file.bytes(&self.key, address.saturating_add(rows.start * self.row_bytes()), count)?
            }
            (Storage::Chunked(chunk), Some(chunks)) => {
                let mut out = vec![0; count as usize];
                let shape = [&[rows.end - rows.start], &self.shape[1..]].concat();
                let first = rows.start - rows.start % chunk[0];
                let places = &chunks.places[chunks.places.partition_point(|place| place.offset[0] < first)..];
                let mut inflater = libdeflater::Decompressor::new();
                for place in places.iter().take_while(|place| place.offset[0] < rows.end) {
                    context.check()?;
                    let raw = self.unfilter(file, place, &chunks.filters, chunk_bytes as usize, &mut inflater)?;
                    let mut origin: Vec<i64> = place.offset.iter().map(|&at| at as i64).collect();
                    origin[0] -= rows.start as i64;
                    copy_overlap(&raw, chunk, &origin, &mut out, &shape);
                }
                out
            }
            _ => file.parse(|parsed| {
                let read = parsed
                    .dataset(&self.key)
                    .and_then(|dataset| dataset.read_raw_rows(rows.start, rows.end - rows.start));
                read.map_err(|error| {
                    file.damaged(&self.key, error).with_remedy(
                        "restore the file, or if it is sound use gzip or lzf, and one unlimited axis at most",
                    )
                })
            })?,
        };
        if bytes.len() as u64 != count {
            return Err(file.damaged(&self.key, "it holds fewer values than its shape says"));
        }
        match self.element {
            Element::Number { dtype: Dtype::Bool, .. } => {
                bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0))
            }
            Element::Number { dtype, big_endian: true } => {
                bytes.chunks_exact_mut(dtype.size()).for_each(<[u8]>::reverse)
            }
            _ => {}
        }
        Ok(bytes)
    }

    fn unfilter(
        &self,
        file: &Hdf5File,
        place: &Chunk,
        filters: &[u16],
        size: usize,
        inflater: &mut libdeflater::Decompressor,
    ) -> Result<Vec<u8>> {
        let damaged = || file.damaged(&self.key, format!("the chunk at {:?} is damaged", place.offset));
        let mut bytes = file.bytes(&self.key, place.address, place.storage_size)?;
        // A set bit marks a filter that the writer skipped for this chunk.
        for (_, &filter) in filters.iter().enumerate().rev().filter(|(bit, _)| place.filter_mask >> bit & 1 == 0) {
            let mut out = vec![0; size];
            let length = match filter {
                DEFLATE => inflater.zlib_decompress(&bytes, &mut out).ok(),
                LZF => unpack_lzf(&bytes, &mut out),
                _ if bytes.len() != size => None,
                _ => {
                    let width = self.element_bytes() as usize;
                    for (byte, plane) in bytes.chunks_exact(size / width).enumerate() {
                        out[byte..].iter_mut().step_by(width).zip(plane).for_each(|(out, byte)| *out = *byte);
                    }
                    Some(size)
                }
            };
            out.truncate(length.ok_or_else(damaged)?);
            bytes = out;
        }
        if bytes.len() == size { Ok(bytes) } else { Err(damaged()) }
    }
}

/// LZF is runs of literal bytes and copies from earlier output. Returns the length written.
fn unpack_lzf(mut packed: &[u8], out: &mut [u8]) -> Option<usize> {
    let mut end = 0;
    while let Some(&control) = packed.split_off_first() {
        let kind = usize::from(control >> 5);
        let low = usize::from(control & 31);
        if kind == 0 {
            out.get_mut(end..=end + low)?.copy_from_slice(packed.split_off(..=low)?);
            end += low + 1;
            continue;
        }
        let length = 2 + kind + if kind == 7 { usize::from(*packed.split_off_first()?) } else { 0 };
        let start = end.checked_sub((low << 8) + usize::from(*packed.split_off_first()?) + 1)?;
        for at in 0..length {
            *out.get_mut(end + at)? = out[start + at];
        }
        end += length;
    }
    Some(end)
}
