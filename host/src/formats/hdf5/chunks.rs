//! Where the chunks of an array lie.

use hdf5_reader::btree_v1::{BTreeV1Key, collect_btree_v1_leaves_storage};
use hdf5_reader::chunk_index::{self, ChunkEntry};
use hdf5_reader::extensible_array::collect_extensible_array_chunk_entries_storage;
use hdf5_reader::fixed_array::collect_fixed_array_chunk_entries_storage;
use hdf5_reader::io::Cursor;
use hdf5_reader::messages::layout::ChunkIndexing;
use hdf5_reader::superblock::Superblock;

use super::file::{Parsed, Structure, invalid};
use super::filters::Filter;
use crate::codecs::grid::element_count;

/// What an array's header says of its chunks.
#[derive(Debug)]
pub(super) struct Chunking {
    pub shape: Vec<u64>,
    pub filters: Vec<Filter>,
    /// Chunks that reach past the array's edge may be stored as they are.
    pub filters_edges: bool,
    /// Absent: a B-tree of version 1.
    pub index: Option<ChunkIndexing>,
    pub index_address: u64,
    /// The shape that the array may grow to, by which some indexes count.
    pub largest_array: Vec<u64>,
}

/// The chunks that have been written, in row-major order, with addresses from the start of the file.
#[derive(Default)]
pub(super) struct Chunks {
    pub written: Vec<ChunkEntry>,
    /// Whether any has not.
    pub has_gaps: bool,
}

impl Chunks {
    pub fn memory(&self) -> usize {
        100 * (1 + self.written.len())
    }
}

impl Chunking {
    pub fn bytes(&self, element_bytes: u64) -> u64 {
        element_count(&self.shape).saturating_mul(element_bytes)
    }

    pub fn list(&self, array: &[u64], element_bytes: u64, structure: &Structure) -> Parsed<Chunks> {
        let axes = || self.shape.iter().zip(array);
        let mut written = self.entries(array, element_bytes, structure)?;
        let is_on_grid = |chunk: &ChunkEntry| {
            chunk.offsets.len() == array.len() && chunk.offsets.iter().zip(&self.shape).all(|(at, side)| at % side == 0)
        };
        if !written.iter().all(is_on_grid) {
            return Err(invalid("the index of its chunks is damaged"));
        }
        // An array that has shrunk may still list chunks beyond its edge.
        written.retain(|chunk| chunk.offsets.iter().zip(array).all(|(at, end)| at < end));
        written.sort_by(|a, b| a.offsets.cmp(&b.offsets));
        written.dedup_by(|a, b| a.offsets == b.offsets);
        for chunk in &mut written {
            chunk.address = chunk.address.saturating_add(structure.superblock().base_address);
            let is_on_edge = chunk.offsets.iter().zip(axes()).any(|(at, (side, end))| end - at < *side);
            if self.filters.is_empty() || (is_on_edge && !self.filters_edges) {
                chunk.size = self.bytes(element_bytes);
                chunk.filter_mask = u32::MAX;
            }
        }
        let grid = Vec::from_iter(axes().map(|(side, end)| end.div_ceil(*side)));
        Ok(Chunks { has_gaps: (written.len() as u64) < element_count(&grid), written })
    }

    fn entries(&self, array: &[u64], element_bytes: u64, structure: &Structure) -> Parsed<Vec<ChunkEntry>> {
        let storage = structure.storage();
        let &Superblock { offset_size, length_size, .. } = structure.superblock();
        let address = self.index_address;
        let sides = Vec::from_iter(self.shape.iter().map(|&side| side as u32));
        let rank = sides.len();
        let largest = &self.largest_array[..];
        if Cursor::is_undefined_offset(address, offset_size) {
            return Ok(Vec::new());
        }
        match self.index {
            None => {
                let leaves = collect_btree_v1_leaves_storage(
                    storage,
                    address,
                    offset_size,
                    length_size,
                    Some(rank as u32),
                    &sides,
                    None,
                )?;
                let entry = |(key, address)| match key {
                    BTreeV1Key::RawData { chunk_size, filter_mask, mut offsets } => {
                        offsets.truncate(rank);
                        Ok(ChunkEntry { address, size: chunk_size.into(), filter_mask, offsets })
                    }
                    BTreeV1Key::Group { .. } => Err(invalid("the index of its chunks is damaged")),
                };
                leaves.into_iter().map(entry).collect()
            }
            Some(ChunkIndexing::SingleChunk { filtered_size, filters }) => {
                Ok(vec![chunk_index::single_chunk_entry(address, filtered_size, filters, rank)])
            }
            Some(ChunkIndexing::Implicit) => chunk_index::collect_implicit_chunk_entries(
                address,
                largest,
                &sides,
                element_bytes as usize,
                None,
                storage.len(),
            ),
            Some(ChunkIndexing::FixedArray { .. }) => collect_fixed_array_chunk_entries_storage(
                storage,
                address,
                offset_size,
                length_size,
                largest,
                &sides,
                None,
            ),
            Some(ChunkIndexing::ExtensibleArray { .. }) => collect_extensible_array_chunk_entries_storage(
                storage,
                address,
                offset_size,
                length_size,
                array,
                Some(largest),
                &sides,
                None,
            ),
            Some(ChunkIndexing::BTreeV2) => chunk_index::collect_v2_chunk_entries_storage(
                storage,
                address,
                offset_size,
                length_size,
                rank as u32,
                &sides,
                None,
            ),
        }
    }
}
