//! Reading an array by rows. zarrs decodes each chunk, on the calling thread.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use epifeed_core::Dtype;
use serde_json::Value;
use zarrs::array::{ArrayBytes, ArrayShardedExt, ArrayShardedReadableExt, ArrayShardedReadableExtCache};
use zarrs::plugin::ExtensionName;
use zarrs::storage::byte_range::ByteRange;

use super::Store;
use super::adapter::{Adapter, Chunks};
use super::picture_codec::PictureCodec;
use crate::codecs::grid::{byte_count, copy_overlap, element_count};
use crate::runtime::Context;
use crate::runtime::machine::machine_memory;
use crate::runtime::panics::decoding;
use crate::storage::{Extent, Location, Slot, Tag, sha256};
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
    /// A digest of all but its chunks that decides a row. Its length is left out, as added episodes change no row.
    encoding: String,
    chunks: Arc<Chunks>,
    /// Without storage, which each read brings.
    inner: zarrs::array::Array<()>,
}

/// The array as one read sees it.
struct View {
    inner: zarrs::array::Array<Adapter>,
    adapter: Arc<Adapter>,
    shards: ArrayShardedReadableExtCache,
}

impl Array {
    /// The inner error says why a sound array is of a kind that cannot be read.
    pub fn open(store: &Arc<dyn Store>, path: &str, context: &Context) -> Result<Result<Self>> {
        let missing = || Error::damaged(store.name(path), "there is no array here");
        let (key, metadata) = super::array_metadata(&**store, path, context)?.ok_or_else(missing)?;
        decoding(store.name(&key), || Self::with_metadata(store, path, &key, metadata))
    }

    fn with_metadata(store: &Arc<dyn Store>, path: &str, key: &str, metadata: Value) -> Result<Result<Self>> {
        let location = store.name(key);
        let unsupported = |cause: String| {
            Ok(Err(Error::data(&location, cause, "store it as numbers, compressed with Blosc, zstd or gzip")))
        };
        // zarrs sees picture chunks already decoded, and so as if they had no compressor.
        let codec = PictureCodec::from_config(&metadata["compressor"]);
        let mut plain = metadata.clone();
        if codec.is_some() {
            plain["compressor"] = Value::Null;
        }
        if let Err(cause) = super::chain::substitute(&mut plain) {
            return unsupported(cause);
        }
        let parsed = serde_json::from_value(plain)
            .map_err(|_| Error::damaged(&location, "this is not a zarr array's metadata"))?;

        let inner = match zarrs::array::Array::new_with_metadata(Arc::new(()), &format!("/{path}"), parsed) {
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
        if element_count(&across) > MAX_CHUNKS_A_ROW {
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
        let stored_bytes = super::numcodecs::packed_bound(byte_count(
            &Vec::from_iter(outer.iter().map(|side| side.get())),
            Dtype::Float64,
        ));
        let chunks = Arc::new(Chunks {
            store: store.clone(),
            metadata_key: key.into(),
            most_bytes: stored_bytes.min(MAX_CHUNK_BYTES),
            picture: codec.map(|codec| (codec, chunk_bytes as usize)),
        });
        let mut encoding = metadata.clone();
        encoding["shape"] = shape.get(1..).into();
        // zarr-python adds the separator when it appends, and the chunks' names show it anyway.
        encoding["dimension_separator"] = Value::Null;
        encoding["attributes"] = Value::Null;
        encoding.sort_all_objects();
        let encoding = sha256(format!("{path} {encoding}").as_bytes());
        Ok(Ok(Self { dtype, shape, chunk, metadata, path: path.into(), encoding, chunks, inner }))
    }

    fn view(&self, context: &Context) -> View {
        let adapter = Adapter::new(&self.chunks, context);
        let inner = self.inner.with_storage(adapter.clone());
        View { shards: ArrayShardedReadableExtCache::new(&inner), inner, adapter }
    }

    pub fn location(&self) -> Location {
        self.chunks.store.location(&self.path).unwrap_or_default()
    }

    /// The rows that share chunks with `row`.
    pub fn block(&self, row: u64) -> Range<u64> {
        let start = row - row % self.chunk[0];
        start..start.saturating_add(self.chunk[0]).min(self.shape[0])
    }

    /// The array has at least one axis, and `rows` lie within it.
    pub fn read(&self, rows: Range<u64>, context: &Context) -> Result<Vec<u8>> {
        let shape = [&[rows.end - rows.start], &self.shape[1..]].concat();
        let bytes = byte_count(&shape, self.dtype);
        if bytes > machine_memory() {
            let cause = format!("reading {shape:?} of it at once would take more than this machine's memory");
            return Err(Error::data(
                self.chunks.store.name(&self.path),
                cause,
                "check its shape, or store it in smaller chunks",
            ));
        }
        let mut out = Vec::new();
        let view = self.view(context);
        for indices in self.chunks_of(&rows) {
            context.check()?;
            let chunk = self.decode(&indices, &view, context)?;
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
    pub fn read_scalar(&self, context: &Context) -> Result<Vec<u8>> {
        self.decode(&[], &self.view(context), context)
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

    fn decode(&self, indices: &[u64], view: &View, context: &Context) -> Result<Vec<u8>> {
        let store = &self.chunks.store;
        let name = store.name(&self.key(indices));
        let damaged = |cause: String| match store.location(&self.key(indices)) {
            Some(file) => file.unreadable(&cause, context).relocated(&name),
            None => Error::damaged(&name, cause),
        };
        let options = super::encoder::one_thread();
        let mut bytes = decoding(&name, || {
            let chunk: std::result::Result<ArrayBytes, _> = if view.inner.is_exclusively_sharded() {
                view.inner.retrieve_subchunk_opt(&view.shards, indices, &options)
            } else {
                view.inner.retrieve_chunk_opt(indices, &options)
            };
            view.adapter.check()?;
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

    /// Where the chunks of these rows lie. A shard's index is read to find out.
    pub fn extents(&self, rows: Range<u64>, context: &Context) -> Result<Vec<Extent>> {
        let view = self.view(context);
        let mut extents = Vec::new();
        for indices in self.chunks_of(&rows) {
            let in_shard =
                view.inner.is_exclusively_sharded().then(|| view.inner.subchunk_byte_range(&view.shards, &indices));
            view.adapter.check()?;
            let range = match in_shard {
                Some(Ok(Some(ByteRange::FromStart(start, Some(length))))) => Some(start..start.saturating_add(length)),
                Some(_) => continue,
                None => None,
            };
            extents.extend(self.chunks.store.extent(&self.key(&indices), range, context)?);
        }
        Ok(extents)
    }

    /// What each of `rows` is made from. They share a block. Nothing for a store in memory, or if a chunk is absent.
    pub fn provenance(&self, rows: &[u64], context: &Context) -> Result<Vec<Slot>> {
        let block = self.block(rows[0]);
        let files = self.chunks_of(&block).map(|indices| self.chunks.store.location(&self.key(&indices)));
        let Some(mut files) = files.collect::<Option<Vec<_>>>() else { return Ok(Vec::new()) };
        files.dedup();
        Ok(Tag::look_up(&files, &self.encoding, context)?.map(|tag| tag.slots(rows, 0)).unwrap_or_default())
    }

    pub fn first_absent_chunk(&self, rows: Range<u64>, context: &Context) -> Result<Option<PathBuf>> {
        for key in self.chunks_of(&rows).map(|indices| self.key(&indices)) {
            if self.chunks.store.size(&key, context)?.is_none() {
                return Ok(Some(self.chunks.store.name(&key)));
            }
        }
        Ok(None)
    }
}
