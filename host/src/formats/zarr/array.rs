//! Reading an array by rows. zarrs decodes each chunk, on the calling thread.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use epifeed_core::Dtype;
use serde_json::Value;
use zarrs::array::{ArrayBytes, ArrayShardedExt, ArrayShardedReadableExt, ArrayShardedReadableExtCache};
use zarrs::plugin::ExtensionName;
use zarrs::storage::byte_range::{ByteRange, ByteRangeIterator};
use zarrs::storage::{MaybeBytes, MaybeBytesIterator, ReadableStorageTraits, StorageError, StoreKey};

use super::Store;
use super::picture_codec::PictureCodec;
use crate::grid::{byte_count, copy_overlap};
use crate::machine::machine_memory;
use crate::panics::decoding;
use crate::storage::Extent;
use crate::watch::Watch;
use crate::{Error, Result};

pub(super) const MAX_CHUNK_BYTES: u64 = crate::storage::MAX_WHOLE_BYTES;
const MAX_CHUNKS_A_ROW: u64 = 1 << 16;

pub(crate) struct Array {
    pub dtype: Dtype,
    pub shape: Vec<u64>,
    /// The shape of what is decoded in one go: a chunk, or in a shard an inner chunk.
    pub chunk: Vec<u64>,
    /// As stored.
    pub metadata: Value,
    path: String,
    store: Arc<dyn Store>,
    inner: zarrs::array::Array<Adapter>,
}

impl Array {
    /// The inner error says why a sound array is of a kind that cannot be read.
    pub fn open(store: &Arc<dyn Store>, path: &str) -> Result<Result<Self>> {
        let missing = || Error::damaged(&store.locate(path), "there is no array here");
        let (key, metadata) = super::array_metadata(store, path)?.ok_or_else(missing)?;
        decoding(&store.locate(&key), || Self::with_metadata(store, path, &key, metadata))
    }

    fn with_metadata(store: &Arc<dyn Store>, path: &str, key: &str, metadata: Value) -> Result<Result<Self>> {
        let location = store.locate(key);
        let unsupported = |cause: String| {
            Ok(Err(Error::data(&location, cause, "store it as numbers, compressed with Blosc, zstd or gzip")))
        };
        // zarrs sees picture chunks already decoded, and so as if they had no compressor.
        let (codec, mut plain) = (PictureCodec::from_config(&metadata["compressor"]), metadata.clone());
        if codec.is_some() {
            plain["compressor"] = Value::Null;
        }
        super::bounded::substitute(&mut plain);
        let parsed = serde_json::from_value(plain)
            .map_err(|_| Error::damaged(&location, "this is not a zarr array's metadata"))?;
        let adapter = |picture, most_bytes| {
            Arc::new(Adapter { store: store.clone(), metadata_key: key.into(), most_bytes, picture })
        };
        let inner = match zarrs::array::Array::new_with_metadata(adapter(None, 0), &format!("/{path}"), parsed) {
            Ok(inner) => inner,
            Err(error) => return unsupported(error.to_string()),
        };
        let name = inner.data_type().name_v3().unwrap_or_default();
        let Some(dtype) = Dtype::from_name(&name) else {
            return unsupported(format!("the type {name} is not one of numbers"));
        };
        if metadata["chunk_grid"]["name"].as_str().is_some_and(|grid| grid != "regular") {
            return unsupported("the chunks are not of one size".into());
        }
        let encoding = &metadata["chunk_key_encoding"];
        if encoding.as_str().or(encoding["name"].as_str()).is_some_and(|name| !["default", "v2"].contains(&name)) {
            return unsupported("its chunks are not named in one of zarr's two standard ways".into());
        }

        let shape = inner.shape().to_vec();
        let chunk = inner
            .effective_subchunk_shape()
            .filter(|_| inner.is_exclusively_sharded())
            .map_or_else(|| inner.chunk_shape(&vec![0; shape.len()]), Ok);
        let chunk: Vec<u64> =
            chunk.map_err(|error| Error::damaged(&location, error))?.iter().map(|side| side.get()).collect();
        if chunk.len() != shape.len() {
            return Err(Error::damaged(&location, "its chunks and its shape differ in their axes"));
        }
        let across: Vec<u64> = shape.iter().zip(&chunk).skip(1).map(|(side, chunk)| side.div_ceil(*chunk)).collect();
        if byte_count(&across, Dtype::Uint8) > MAX_CHUNKS_A_ROW {
            return Err(Error::data(&location, "a row lies in over 65,536 chunks", "store the array in larger chunks"));
        }
        let chunk_bytes = byte_count(&chunk, dtype);
        if chunk_bytes > MAX_CHUNK_BYTES {
            return Err(Error::data(
                &location,
                format!("a chunk of {chunk:?} is over 4 GiB"),
                "store the array in smaller chunks",
            ));
        }
        let outer = inner.chunk_shape(&vec![0; shape.len()]).unwrap_or_default();
        let stored_bytes = super::bounded::packed_bound(byte_count(
            &Vec::from_iter(outer.iter().map(|side| side.get())),
            Dtype::Float64,
        ));
        let inner = inner
            .with_storage(adapter(codec.map(|codec| (codec, chunk_bytes as usize)), stored_bytes.min(MAX_CHUNK_BYTES)));
        Ok(Ok(Self { dtype, shape, chunk, metadata, path: path.into(), store: store.clone(), inner }))
    }

    pub fn on_disk(&self) -> PathBuf {
        self.store.on_disk(&self.path)
    }

    /// The rows that share chunks with `row`.
    pub fn block(&self, row: u64) -> Range<u64> {
        let start = row - row % self.chunk[0];
        start..start.saturating_add(self.chunk[0]).min(self.shape[0])
    }

    /// The array has at least one axis, and `rows` lie within it.
    pub fn read(&self, rows: Range<u64>, watch: &Watch) -> Result<Vec<u8>> {
        let shape = [&[rows.end - rows.start], &self.shape[1..]].concat();
        let bytes = byte_count(&shape, self.dtype);
        if bytes > machine_memory() {
            let cause = format!("reading {shape:?} of it at once would take more than this machine's memory");
            return Err(Error::data(
                &self.store.locate(&self.path),
                cause,
                "check its shape, or store it in smaller chunks",
            ));
        }
        let (mut out, shards) = (Vec::new(), ArrayShardedReadableExtCache::new(&self.inner));
        for indices in self.chunks_of(&rows) {
            watch.check()?;
            let chunk = self.decode(&indices, &shards)?;
            if shape == self.chunk && rows.start.is_multiple_of(self.chunk[0]) {
                return Ok(chunk);
            }
            out.resize(bytes as usize, 0);
            // The corners of the overlap, within the chunk and within the result.
            let mut origin: Vec<i64> =
                indices.iter().zip(&self.chunk).map(|(index, side)| (index * side) as i64).collect();
            origin[0] -= rows.start as i64;
            copy_overlap(&chunk, &self.chunk, &origin, &mut out, &shape);
        }
        Ok(out)
    }

    /// The one value of an array without axes.
    pub fn read_scalar(&self) -> Result<Vec<u8>> {
        self.decode(&[], &ArrayShardedReadableExtCache::new(&self.inner))
    }

    /// The indices of the chunks that hold `rows`.
    fn chunks_of(&self, rows: &Range<u64>) -> impl Iterator<Item = Vec<u64>> {
        let mut ranges: Vec<Range<u64>> =
            self.shape.iter().zip(&self.chunk).map(|(side, chunk)| 0..side.div_ceil(*chunk)).collect();
        ranges[0] = if rows.is_empty() { 0..0 } else { rows.start / self.chunk[0]..rows.end.div_ceil(self.chunk[0]) };
        zarrs::array::ArraySubset::new_with_ranges(&ranges).indices().into_iter().map(|indices| indices.to_vec())
    }

    /// The key of the chunk or shard that holds a chunk.
    fn key(&self, indices: &[u64]) -> String {
        let outer = self.inner.chunk_shape(&vec![0; indices.len()]).unwrap_or_default();
        let shard: Vec<u64> = indices
            .iter()
            .zip(&self.chunk)
            .zip(outer.iter())
            .map(|((index, side), outer)| index * side / outer.get())
            .collect();
        self.inner.chunk_key(&shard).as_str().into()
    }

    fn decode(&self, indices: &[u64], shards: &ArrayShardedReadableExtCache) -> Result<Vec<u8>> {
        let location = self.store.locate(&self.key(indices));
        let damaged = |cause: String| {
            let file = self.store.on_disk(&self.key(indices));
            // A store in memory has no file that could say more.
            if file.is_absolute() || crate::storage::is_remote(&file) {
                crate::files::unreadable(&file, &cause).relocated(&location)
            } else {
                Error::damaged(&location, cause)
            }
        };
        let options = super::encoder::one_thread();
        let mut bytes = decoding(&location, || {
            let chunk: std::result::Result<ArrayBytes, _> = if self.inner.is_exclusively_sharded() {
                self.inner.retrieve_subchunk_opt(shards, indices, &options)
            } else {
                self.inner.retrieve_chunk_opt(indices, &options)
            };
            let chunk = chunk.map_err(|error| damaged(format!("the chunk cannot be decoded ({error})")))?;
            Ok(chunk.into_fixed().map_err(|error| damaged(error.to_string()))?.into_owned())
        })?;
        if bytes.len() as u64 != byte_count(&self.chunk, self.dtype) {
            return Err(damaged(format!(
                "the chunk holds {} bytes, which is not {:?} of {}",
                bytes.len(),
                self.chunk,
                self.dtype
            )));
        }
        if self.dtype == Dtype::Bool {
            bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        Ok(bytes)
    }

    /// Where in object storage the chunks of these rows lie. A shard's index is read to find out.
    pub fn extents(&self, rows: Range<u64>) -> Vec<Extent> {
        let shards = ArrayShardedReadableExtCache::new(&self.inner);
        let of_chunk = |indices: Vec<u64>| {
            let range =
                match self.inner.is_exclusively_sharded().then(|| self.inner.subchunk_byte_range(&shards, &indices)) {
                    Some(Ok(Some(ByteRange::FromStart(start, Some(length))))) => {
                        Some(start..start.saturating_add(length))
                    }
                    Some(_) => return None,
                    None => None,
                };
            self.store.extent(&self.key(&indices), range)
        };
        self.chunks_of(&rows).filter_map(of_chunk).collect()
    }

    pub fn first_absent_chunk(&self, rows: Range<u64>) -> Result<Option<PathBuf>> {
        for key in self.chunks_of(&rows).map(|indices| self.key(&indices)) {
            if self.store.size(&key)?.is_none() {
                return Ok(Some(self.store.locate(&key)));
            }
        }
        Ok(None)
    }
}

/// Presents a [`Store`] to zarrs.
struct Adapter {
    store: Arc<dyn Store>,
    metadata_key: String,
    /// Of a stored chunk. A filter may store wider numbers than the array has.
    most_bytes: u64,
    /// The codec of picture chunks, and the bytes that one must decode to.
    picture: Option<(PictureCodec, usize)>,
}

fn storage_error(error: Error) -> StorageError {
    StorageError::Other(error.cause().into())
}

impl Adapter {
    /// An absent chunk reads as the fill value, which must not happen to all of an array that has gone.
    fn confirmed<T>(&self, found: Result<Option<T>>) -> std::result::Result<Option<T>, StorageError> {
        match found {
            Ok(None) => self.store.require_still(&self.metadata_key).map(|()| None),
            found => found,
        }
        .map_err(storage_error)
    }
}

impl ReadableStorageTraits for Adapter {
    fn get(&self, key: &StoreKey) -> std::result::Result<MaybeBytes, StorageError> {
        Ok(match (self.confirmed(self.store.get_within(key.as_str(), self.most_bytes))?, self.picture) {
            (Some(stored), Some((codec, bytes))) => {
                Some(codec.decode(&stored, bytes).map_err(StorageError::Other)?.into())
            }
            (stored, _) => stored.map(Into::into),
        })
    }

    fn get_partial_many<'a>(
        &'a self,
        key: &StoreKey,
        ranges: ByteRangeIterator<'a>,
    ) -> std::result::Result<MaybeBytesIterator<'a>, StorageError> {
        let (Some(size), key) = (self.size_key(key)?, key.clone()) else { return Ok(None) };
        Ok(Some(Box::new(ranges.map(move |range| {
            let (start, end) = match range {
                ByteRange::FromStart(start, length) => {
                    (Some(start), length.map_or(Some(size), |length| start.checked_add(length)))
                }
                ByteRange::Suffix(length) => (size.checked_sub(length), Some(size)),
            };
            let range = start.zip(end).filter(|&(start, end)| start <= end && end <= size);
            let (start, end) = range.ok_or_else(|| StorageError::Other("the shard ends early".into()))?;
            Ok(self.store.get_range(key.as_str(), start..end).map_err(storage_error)?.into())
        }))))
    }

    fn size_key(&self, key: &StoreKey) -> std::result::Result<Option<u64>, StorageError> {
        self.confirmed(self.store.size(key.as_str()))
    }

    fn supports_get_partial(&self) -> bool {
        true
    }
}
