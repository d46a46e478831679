//! LZMA in the three forms that Python's `lzma` module writes.

use std::io::Read;

use lzma_rust2::filter::delta::DeltaReader;
use lzma_rust2::{Lzma2Reader, LzmaReader, XzReader};

use super::compression::read_bounded;

/// The largest that liblzma writes with. The decoders' dictionaries grow only with their output.
const DICTIONARY_BYTES: u32 = 3 << 29;

#[derive(Clone, Debug)]
pub(crate) enum Lzma {
    /// An `.xz` or `.lzma` file, whose header has the settings.
    File,
    /// A stream without a header. `deltas` are the distances of the delta filters, in the order of encoding.
    Raw { deltas: Vec<usize>, coder: Coder },
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Coder {
    Lzma1 { lc: u32, lp: u32, pb: u32 },
    Lzma2,
}

impl Lzma {
    /// Fails if the result would be longer than `most_bytes`.
    pub fn decompress(&self, stored: &[u8], most_bytes: usize) -> Result<Vec<u8>, String> {
        read_bounded(self.reader(stored).map_err(|error| error.to_string())?, most_bytes)
    }

    fn reader<'a>(&self, stored: &'a [u8]) -> std::io::Result<Box<dyn Read + 'a>> {
        let mut reader: Box<dyn Read + 'a> = match *self {
            Self::File if stored.starts_with(b"\xfd7zXZ") => Box::new(XzReader::new(stored, true)),
            Self::File => Box::new(LzmaReader::new_mem_limit(stored, u32::MAX, None)?),
            Self::Raw { coder: Coder::Lzma1 { lc, lp, pb }, .. } => {
                Box::new(LzmaReader::new(stored, u64::MAX, lc, lp, pb, DICTIONARY_BYTES, None)?)
            }
            Self::Raw { coder: Coder::Lzma2, .. } => Box::new(Lzma2Reader::new(stored, DICTIONARY_BYTES, None)),
        };
        if let Self::Raw { deltas, .. } = self {
            for &distance in deltas.iter().rev() {
                reader = Box::new(DeltaReader::new(reader, distance));
            }
        }
        Ok(reader)
    }
}
