//! Undoing the filters that a chunk went through.

use hdf5_reader::FilterRegistry;
use hdf5_reader::filters::{
    FILTER_DEFLATE, FILTER_FLETCHER32, FILTER_LZ4, FILTER_NBIT, FILTER_SCALEOFFSET, FILTER_SHUFFLE, FILTER_SZIP,
};
use hdf5_reader::messages::filter_pipeline::FilterDescription;

use crate::codecs::compression::{Compression, unshuffle};

/// A chunk's mask has a bit for each.
pub(super) const MAX_FILTERS: usize = 32;

/// One of the filters that are registered with The HDF Group.
#[derive(Clone, Debug)]
pub(super) enum Filter {
    Compression(Compression),
    Shuffle,
    Lzf,
    Lz4,
    /// One that the library undoes.
    Other(FilterDescription),
}

impl Filter {
    /// The error reads on from the array's name.
    pub fn new(stored: FilterDescription) -> Result<Self, String> {
        Ok(match stored.id {
            FILTER_DEFLATE => Self::Compression(Compression::Zlib),
            307 => Self::Compression(Compression::Bzip2),
            32001 => Self::Compression(Compression::Blosc),
            32015 => Self::Compression(Compression::Zstd),
            32000 => Self::Lzf,
            FILTER_LZ4 => Self::Lz4,
            FILTER_SHUFFLE => Self::Shuffle,
            FILTER_FLETCHER32 | FILTER_SZIP | FILTER_NBIT | FILTER_SCALEOFFSET => Self::Other(stored),
            id => {
                let name = stored.name.as_deref().and_then(|name| name.split([';', ':']).next()).unwrap_or("unnamed");
                return Err(format!(
                    "went through the filter {id} ({name:?}), which epifeed lacks; `h5repack --filter=GZIP=4` rewrites that"
                ));
            }
        })
    }

    fn undo(&self, stored: &[u8], element_bytes: usize, most_bytes: usize) -> Result<Vec<u8>, String> {
        match self {
            Self::Compression(compression) => compression.decompress(stored, most_bytes),
            Self::Shuffle => Ok(unshuffle(stored, element_bytes)),
            Self::Lzf => unpack_lzf(stored, most_bytes).ok_or_else(|| "it is not LZF".into()),
            Self::Lz4 => unpack_lz4(stored, most_bytes).ok_or_else(|| "it is not LZ4".into()),
            Self::Other(description) => FilterRegistry::new()
                .apply_with_limit(description, stored, element_bytes, Some(most_bytes))
                .map_err(|error| error.to_string()),
        }
    }
}

/// A set bit of `skipped` marks a filter that the writer left out for this chunk.
pub(super) fn unfilter(
    mut bytes: Vec<u8>,
    filters: &[Filter],
    skipped: u32,
    element_bytes: usize,
    chunk_bytes: usize,
) -> Result<Vec<u8>, String> {
    // A filter that ran before another may have added a little.
    let most_bytes = chunk_bytes + chunk_bytes / 16 + 1024;
    for (_, filter) in filters.iter().enumerate().rev().filter(|(bit, _)| skipped >> bit & 1 == 0) {
        bytes = filter.undo(&bytes, element_bytes, most_bytes)?;
    }
    if bytes.len() == chunk_bytes { Ok(bytes) } else { Err(format!("it has {} of {chunk_bytes} bytes", bytes.len())) }
}

/// The sizes of the whole and of a block, then each block after its stored size. The library reads only one block.
fn unpack_lz4(mut packed: &[u8], most_bytes: usize) -> Option<Vec<u8>> {
    fn size(packed: &mut &[u8], bytes: usize) -> Option<usize> {
        Some(packed.split_off(..bytes)?.iter().fold(0, |size, &byte| size << 8 | usize::from(byte)))
    }
    let total = size(&mut packed, 8).filter(|&total| total <= most_bytes)?;
    let block_bytes = size(&mut packed, 4)?;
    let mut out = Vec::with_capacity(total);
    while out.len() < total {
        let plain_bytes = block_bytes.min(total - out.len());
        let stored_bytes = size(&mut packed, 4)?;
        let stored = packed.split_off(..stored_bytes)?;
        if stored_bytes == plain_bytes {
            out.extend_from_slice(stored);
        } else {
            out.append(&mut Compression::Lz4Block.decompress(stored, plain_bytes).ok()?);
        }
    }
    Some(out)
}

/// LZF is runs of literal bytes and copies from earlier output.
fn unpack_lzf(mut packed: &[u8], most_bytes: usize) -> Option<Vec<u8>> {
    let mut out = vec![0; most_bytes];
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
    out.truncate(end);
    Some(out)
}
