//! The compressors, filters and checksums of Python's numcodecs, each as a step from bytes to bytes.

mod checksum;
mod numbers;

use std::borrow::Cow;

use serde_json::Value;

use self::checksum::Checksum;
use self::numbers::{Arithmetic, Element, Filter};
use crate::codecs::compression::{Compression, unshuffle};
use crate::codecs::lzma::{Coder, Lzma};

const TOO_LONG: &str = "it holds more bytes than a chunk has";

#[derive(Clone, Debug)]
pub(super) enum Numcodec {
    Compressor(Compression),
    /// A block that follows its length.
    Lz4,
    Lzma(Lzma),
    Shuffle {
        element_bytes: usize,
    },
    PackBits,
    Numbers(Filter),
    Checksum {
        kind: Checksum,
        leads: bool,
    },
}

impl Numcodec {
    /// Nothing, for a codec or settings that cannot be decoded exactly as numcodecs does it.
    pub fn new(id: &str, settings: &Value) -> Option<Self> {
        let filter = |decoded: &str, stored: &str, arithmetic: Arithmetic| {
            let decoded = Element::parse(settings[decoded].as_str()?)?;
            let stored = if settings[stored].is_null() { decoded } else { Element::parse(settings[stored].as_str()?)? };
            Filter::new(decoded, stored, arithmetic).map(Self::Numbers)
        };
        let checksum = |kind: Checksum, usual: &str| match settings["location"].as_str().unwrap_or(usual) {
            "start" => Some(Self::Checksum { kind, leads: true }),
            "end" => Some(Self::Checksum { kind, leads: false }),
            _ => None,
        };
        match id {
            "blosc" => Some(Self::Compressor(Compression::Blosc)),
            "bz2" => Some(Self::Compressor(Compression::Bzip2)),
            "gzip" => Some(Self::Compressor(Compression::Gzip)),
            "zlib" => Some(Self::Compressor(Compression::Zlib)),
            "zstd" => Some(Self::Compressor(Compression::Zstd)),
            "lz4" => Some(Self::Lz4),
            "lzma" => lzma(settings).map(Self::Lzma),
            "shuffle" => Some(Self::Shuffle { element_bytes: settings["elementsize"].as_u64()? as usize }),
            "packbits" => Some(Self::PackBits),
            "astype" => filter("decode_dtype", "encode_dtype", Arithmetic::Cast),
            "quantize" => filter("dtype", "astype", Arithmetic::Cast),
            "delta" => filter("dtype", "astype", Arithmetic::RunningSum),
            "fixedscaleoffset" => {
                let scale = settings["scale"].as_f64().filter(|&scale| scale != 0.0)?;
                let offset = settings["offset"].as_f64()?;
                filter("dtype", "astype", Arithmetic::Unscale { scale, offset })
            }
            "adler32" => checksum(Checksum::Adler32, "start"),
            "crc32" => checksum(Checksum::Crc32, "start"),
            "crc32c" => checksum(Checksum::Crc32c, "end"),
            "fletcher32" => checksum(Checksum::Fletcher32, "end"),
            _ => None,
        }
    }

    /// The most that encoding makes of so many bytes.
    pub fn stored_bound(&self, bytes: u64) -> u64 {
        match self {
            Self::Compressor(_) | Self::Lz4 | Self::Lzma(_) => packed_bound(bytes),
            Self::Shuffle { .. } => bytes,
            Self::PackBits => bytes.div_ceil(8) + 1,
            Self::Numbers(filter) => filter.stored_bytes(bytes),
            Self::Checksum { .. } => bytes.saturating_add(4),
        }
    }

    /// Refuses what would be longer than `most_bytes`, before allocating for it.
    pub fn decode<'a>(&self, stored: Cow<'a, [u8]>, most_bytes: usize) -> Result<Cow<'a, [u8]>, String> {
        let decoded = match self {
            Self::Compressor(compression) => compression.decompress(&stored, most_bytes)?,
            Self::Lz4 => decompress_lz4(&stored, most_bytes)?,
            Self::Lzma(lzma) => lzma.decompress(&stored, most_bytes)?,
            _ if stored.len() as u64 > self.stored_bound(most_bytes as u64) => return Err(TOO_LONG.into()),
            Self::Shuffle { element_bytes } => unshuffle(&stored, *element_bytes),
            Self::PackBits => unpack_bits(&stored)?,
            Self::Numbers(filter) => filter.decode(&stored)?,
            Self::Checksum { kind, leads } => return kind.verify(stored, *leads),
        };
        Ok(decoded.into())
    }
}

/// The most that any compressor makes of so many bytes.
pub(super) fn packed_bound(bytes: u64) -> u64 {
    bytes.saturating_mul(2).saturating_add(1 << 20)
}

/// The numbers are those of Python's `lzma` module.
fn lzma(settings: &Value) -> Option<Lzma> {
    const FORMAT_RAW: u64 = 3;
    const FILTER_DELTA: u64 = 3;
    const FILTER_LZMA1: u64 = 0x4000_0000_0000_0001;
    const FILTER_LZMA2: u64 = 0x21;
    if settings["format"] != FORMAT_RAW {
        return Some(Lzma::File);
    }
    let (last, others) = settings["filters"].as_array()?.split_last()?;
    let bits = |key: &str, usual: u64| Some(last[key].as_u64().unwrap_or(usual)).filter(|&bits| bits <= 4);
    let coder = match last["id"].as_u64()? {
        FILTER_LZMA1 => {
            Coder::Lzma1 { lc: bits("lc", 3)? as u32, lp: bits("lp", 0)? as u32, pb: bits("pb", 2)? as u32 }
        }
        FILTER_LZMA2 => Coder::Lzma2,
        _ => return None,
    };
    let distance = |filter: &Value| {
        let distance = filter["dist"].as_u64().unwrap_or(1);
        (filter["id"] == FILTER_DELTA && (1..=256).contains(&distance)).then_some(distance as usize)
    };
    let deltas: Vec<usize> = others.iter().map(distance).collect::<Option<_>>()?;
    // liblzma chains at most four filters.
    (deltas.len() < 4).then_some(Lzma::Raw { deltas, coder })
}

fn decompress_lz4(stored: &[u8], most_bytes: usize) -> Result<Vec<u8>, String> {
    let (length, block) = stored.split_first_chunk::<4>().ok_or("it has no LZ4 header")?;
    let length = u32::from_le_bytes(*length) as usize;
    if length > most_bytes {
        return Err(TOO_LONG.into());
    }
    Compression::Lz4Block.decompress(block, length)
}

/// The first byte says how many bits of the last are padding.
fn unpack_bits(stored: &[u8]) -> Result<Vec<u8>, String> {
    let [padding @ 0..=7, packed @ ..] = stored else { return Err("it does not hold packed bits".into()) };
    let mut bits: Vec<u8> = packed.iter().flat_map(|&byte| (0..8).rev().map(move |bit| (byte >> bit) & 1_u8)).collect();
    bits.truncate(bits.len().saturating_sub(usize::from(*padding)));
    Ok(bits)
}
