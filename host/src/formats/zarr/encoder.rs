//! Describing a new zarr v2 array, and compressing its chunks.

use std::sync::Arc;

use epifeed_core::Dtype;
use serde_json::{Value, json};
use zarrs::array::{ArrayToBytesCodecTraits, CodecOptions};
use zarrs::storage::store::MemoryStore;

use super::array::MAX_CHUNK_BYTES;
use super::picture_codec::PictureCodec;
use crate::codecs::grid::{byte_count, copy_overlap};
use crate::codecs::npz::numpy_type;
use crate::runtime::panics::catch_panic;
use crate::{Error, ErrorKind, Result};

/// About what Diffusion Policy aims for.
const USUAL_CHUNK_BYTES: u64 = 2_000_000;

pub struct Encoder {
    pub(crate) path: String,
    pub(crate) shape: Vec<u64>,
    pub(crate) chunk: Vec<u64>,
    pub(crate) metadata: Value,
    dtype: Dtype,
    picture: Option<PictureCodec>,
    inner: zarrs::array::Array<MemoryStore>,
}

impl Encoder {
    /// `compressor` is a numcodecs configuration or null. Without `chunk`, chunks are whole rows and about 2 MB.
    pub fn new(path: &str, dtype: Dtype, shape: &[u64], chunk: Option<&[u64]>, compressor: &Value) -> Result<Self> {
        let mut usual: Vec<u64> = shape.iter().map(|&side| side.max(1)).collect();
        if let [rows, row @ ..] = &mut usual[..] {
            *rows = (USUAL_CHUNK_BYTES / byte_count(row, dtype).max(1)).clamp(1, *rows);
        }
        let chunk = chunk.map_or(usual, |chunk| chunk.iter().map(|&side| side.max(1)).collect());
        if chunk.len() != shape.len() || byte_count(&chunk, dtype) > MAX_CHUNK_BYTES {
            return Err(Error::usage(format!("{path} of shape {shape:?} cannot have chunks of {chunk:?}"))
                .with_remedy("give one size an axis, for at most 4 GiB a chunk"));
        }
        let fill = if dtype == Dtype::Bool { json!(false) } else { json!(0) };
        let metadata = json!({
            "chunks": chunk, "compressor": compressor, "dtype": numpy_type(dtype), "fill_value": fill,
            "filters": null, "order": "C", "shape": shape, "zarr_format": 2,
        });

        let picture = PictureCodec::from_config(compressor);
        let mut plain = metadata.clone();
        if picture.is_some() {
            PictureCodec::size_of(&chunk, dtype).map_err(|cause| refusal(path, cause))?;
            plain["compressor"] = Value::Null;
        }
        let parsed = serde_json::from_value(plain).map_err(|_| refusal(path, format!("{compressor} has no id")))?;
        let inner = zarrs::array::Array::new_with_metadata(Arc::new(MemoryStore::new()), "/", parsed)
            .map_err(|error| refusal(path, error))?;
        Ok(Self { path: path.into(), shape: shape.into(), chunk, metadata, dtype, picture, inner })
    }

    /// The rows that share chunks.
    pub fn block_rows(&self) -> u64 {
        self.chunk.first().copied().unwrap_or(1)
    }

    pub(crate) fn row_bytes(&self) -> u64 {
        byte_count(self.shape.get(1..).unwrap_or_default(), self.dtype)
    }

    /// Compresses the rows of one block, and passes on the key and bytes of each of its chunks.
    pub(crate) fn encode_block(
        &self,
        block: u64,
        rows: &[u8],
        verify: bool,
        mut put: impl FnMut(&str, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut store = |indices: &[u64], raw: &[u8]| {
            let name: Vec<String> = indices.iter().map(u64::to_string).collect();
            let key = format!("{}/{}", self.path, name.join("."));
            let encoded = catch_panic(|| self.encode(raw).map_err(|cause| refusal(&self.path, cause)))?;
            if verify && !self.reads_back(&encoded, raw) {
                return Err(Error::new(ErrorKind::Engine, format!("{key} does not read back as it was written"))
                    .with_remedy("choose another compressor"));
            }
            put(&key, &encoded)
        };
        if self.shape.is_empty() {
            return store(&[0], rows);
        }
        let held = [&[rows.len() as u64 / self.row_bytes().max(1)], &self.shape[1..]].concat();
        let mut ranges: Vec<_> = held.iter().zip(&self.chunk).map(|(side, chunk)| 0..side.div_ceil(*chunk)).collect();
        ranges[0] = block..block + 1;
        for indices in zarrs::array::ArraySubset::new_with_ranges(&ranges).indices() {
            if held == self.chunk {
                return store(&indices, rows);
            }
            let mut origin: Vec<i64> =
                indices.iter().zip(&self.chunk).map(|(at, side)| -((at * side) as i64)).collect();
            origin[0] = 0;
            let mut raw = vec![0; byte_count(&self.chunk, self.dtype) as usize];
            copy_overlap(rows, &held, &origin, &mut raw, &self.chunk);
            store(&indices, &raw)?;
        }
        Ok(())
    }

    fn encode(&self, raw: &[u8]) -> std::result::Result<Vec<u8>, String> {
        if let Some(codec) = self.picture {
            return codec.encode(raw, &self.chunk, self.dtype);
        }
        let array = &self.inner;
        let shape = self.nonzero_chunk();
        let encoded = array.codecs().encode(raw.into(), &shape, array.data_type(), array.fill_value(), &one_thread());
        encoded.map(|bytes| bytes.into_owned()).map_err(|error| error.to_string())
    }

    /// A lossy picture need only decode to the right size.
    fn reads_back(&self, encoded: &[u8], raw: &[u8]) -> bool {
        let array = &self.inner;
        let shape = self.nonzero_chunk();
        match self.picture {
            Some(codec) => codec.decode(encoded, raw.len()).is_ok_and(|back| codec.is_lossy() || back == raw),
            None => array
                .codecs()
                .decode(encoded.into(), &shape, array.data_type(), array.fill_value(), &one_thread())
                .is_ok_and(|back| back.into_fixed().is_ok_and(|back| *back == *raw)),
        }
    }

    fn nonzero_chunk(&self) -> Vec<std::num::NonZeroU64> {
        self.chunk.iter().filter_map(|&side| side.try_into().ok()).collect()
    }
}

/// More than one would start rayon's global pool, whose threads do not survive a fork.
pub(super) fn one_thread() -> CodecOptions {
    CodecOptions::default().with_concurrent_target(1).with_chunk_concurrent_minimum(1)
}

fn refusal(path: &str, cause: impl std::fmt::Display) -> Error {
    Error::usage(format!("{path} cannot be compressed: {cause}"))
        .with_remedy("choose Blosc, zstd, gzip or none, or for pictures JPEG 2000 or JPEG XL")
}

/// A compressor's configuration from its short name, or from its JSON.
pub fn compressor(name: &str) -> Result<Value> {
    let blosc =
        |cname, shuffle| json!({"id": "blosc", "cname": cname, "clevel": 5, "shuffle": shuffle, "blocksize": 0});
    // Diffusion Policy's reader wants exactly these keys.
    let jpeg2000 = |level: Value| {
        json!({
            "id": "imagecodecs_jpeg2k", "level": level, "codecformat": null, "colorspace": null, "tile": null,
            "reversible": null, "bitspersample": null, "resolutions": null, "numthreads": null, "verbose": 0,
        })
    };
    Ok(match name {
        "none" => Value::Null,
        "lz4" => blosc("lz4", 0),
        "zstd" => blosc("zstd", 2),
        "jpeg2k" => jpeg2000(json!(50)),
        "jpeg2k-lossless" => jpeg2000(Value::Null),
        "jpegxl" => json!({"id": "imagecodecs_jpegxl", "lossless": true}),
        _ => serde_json::from_str(name).ok().filter(|config: &Value| config["id"].is_string()).ok_or_else(|| {
            Error::usage(format!("there is no compressor {name:?}"))
                .with_remedy("choose none, lz4, zstd, jpeg2k, jpeg2k-lossless or jpegxl, or give a numcodecs config")
        })?,
    })
}
