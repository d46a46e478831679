//! Decompressors that stop at a size which the caller knows, whatever the stream claims.
//!
//! Errors are plain causes. The caller knows the file and the chunk.

use std::io::Read;

use zarrs::array::codec::{blosc_decompress_bytes, blosc_validate};

const TOO_LONG: &str = "it claims more bytes than a chunk has";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Compression {
    Blosc,
    Bzip2,
    Gzip,
    Zlib,
    Zstd,
    /// One block, with no header.
    Lz4Block,
}

impl Compression {
    /// Fails if the result would be longer than `most_bytes`, which may be allocated at once.
    pub(crate) fn decompress(self, stored: &[u8], most_bytes: usize) -> Result<Vec<u8>, String> {
        match self {
            Self::Blosc => decompress_blosc(stored, most_bytes),
            Self::Bzip2 => read_bounded(bzip2::read::BzDecoder::new(stored), most_bytes),
            Self::Gzip => fill(most_bytes, |out| libdeflater::Decompressor::new().gzip_decompress(stored, out)),
            Self::Zlib => fill(most_bytes, |out| libdeflater::Decompressor::new().zlib_decompress(stored, out)),
            Self::Zstd => zstd::bulk::decompress(stored, most_bytes).map_err(|error| error.to_string()),
            Self::Lz4Block => fill(most_bytes, |out| lz4_flex::block::decompress_into(stored, out)),
        }
    }
}

fn decompress_blosc(stored: &[u8], most_bytes: usize) -> Result<Vec<u8>, String> {
    let length = blosc_validate(stored).ok_or("it has no sound Blosc header")?;
    if length > most_bytes {
        return Err(TOO_LONG.into());
    }
    blosc_decompress_bytes(stored, length, 1).map_err(|error| error.to_string())
}

/// `write` returns how much of its buffer it used.
fn fill<E: ToString>(most_bytes: usize, write: impl FnOnce(&mut [u8]) -> Result<usize, E>) -> Result<Vec<u8>, String> {
    let mut out = vec![0; most_bytes];
    let length = write(&mut out).map_err(|error| error.to_string())?;
    out.truncate(length);
    Ok(out)
}

pub(super) fn read_bounded(decoder: impl Read, most_bytes: usize) -> Result<Vec<u8>, String> {
    let mut out = Vec::new();
    decoder.take((most_bytes as u64).saturating_add(1)).read_to_end(&mut out).map_err(|error| error.to_string())?;
    if out.len() > most_bytes { Err(TOO_LONG.into()) } else { Ok(out) }
}

/// Undoes the shuffle that stores the first byte of every element, then every second byte, and so on.
/// Trailing bytes that fill no element stay as they are.
pub(crate) fn unshuffle(bytes: &[u8], element_bytes: usize) -> Vec<u8> {
    let mut out = bytes.to_vec();
    if element_bytes < 2 || bytes.len() < element_bytes {
        return out;
    }
    let count = bytes.len() / element_bytes;
    for (place, plane) in bytes.chunks_exact(count).take(element_bytes).enumerate() {
        for (element, &byte) in out.chunks_exact_mut(element_bytes).zip(plane) {
            element[place] = byte;
        }
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unshuffling_keeps_the_bytes_that_fill_no_element() {
        assert_eq!(unshuffle(&[1, 4, 2, 5, 3, 6, 7, 8], 3), [1, 2, 3, 4, 5, 6, 7, 8]);
        assert_eq!(unshuffle(&[1, 2], 0), [1, 2]);
        assert_eq!(unshuffle(&[1, 2], 4), [1, 2]);
    }

    #[test]
    fn a_stream_that_is_longer_than_its_bound_is_refused() {
        let plain = [7; 100];
        let streams = [
            (Compression::Lz4Block, lz4_flex::block::compress(&plain)),
            (Compression::Zstd, zstd::bulk::compress(&plain, 1).unwrap()),
        ];
        for (compression, stored) in streams {
            assert_eq!(compression.decompress(&stored, 200).unwrap(), plain);
            assert!(compression.decompress(&stored, 99).is_err());
        }
    }
}
