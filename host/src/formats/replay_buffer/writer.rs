//! Writing a replay buffer, which opens only once it is whole.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use epifeed_core::Dtype;
use serde_json::Value;

use super::EPISODE_ENDS;
use crate::formats::zarr::{Array, Encoder, Store, compressor};
use crate::runtime::Context;
use crate::runtime::sync::lock;
use crate::storage::MAX_WHOLE_BYTES;
use crate::{Error, Result};

/// Takes keys from any thread, each once.
pub trait Sink: Send + Sync {
    fn put(&self, key: &str, bytes: &[u8]) -> Result<()>;

    /// Called once, after the last key.
    fn commit(&self, _context: &Context) -> Result<()> {
        Ok(())
    }
}

pub struct Writer {
    sink: Box<dyn Sink>,
    groups: Mutex<BTreeSet<String>>,
    context: Context,
}

impl Writer {
    pub fn new(sink: Box<dyn Sink>, context: &Context) -> Self {
        Self { sink, groups: Mutex::default(), context: context.clone() }
    }

    /// Writes the groups above `path`. Names come from datasets, and must not lead out of the destination.
    fn make_groups(&self, path: &str) -> Result<()> {
        if path.split('/').any(|part| part.is_empty() || part.starts_with('.') || part.contains(['\\', '\0'])) {
            return Err(Error::usage(format!("{path:?} cannot be a name in a zarr")).with_remedy("leave the key out"));
        }
        for group in [""].into_iter().chain(path.match_indices('/').map(|(at, _)| &path[..=at])) {
            if lock(&self.groups).insert(group.into()) {
                self.sink.put(&format!("{group}.zgroup"), br#"{"zarr_format": 2}"#)?;
            }
        }
        Ok(())
    }

    /// Writes an array's metadata.
    pub fn declare(&self, array: &Encoder) -> Result<()> {
        self.make_groups(&array.path)?;
        self.sink.put(&format!("{}/.zarray", array.path), format!("{:#}", array.metadata).as_bytes())
    }

    pub(crate) fn write_block(&self, array: &Encoder, block: u64, rows: &[u8], verify: bool) -> Result<()> {
        array.encode_block(block, rows, verify, |key, bytes| self.sink.put(key, bytes))
    }

    /// A chunk that another writer has compressed.
    pub(crate) fn put_encoded(&self, key: &str, bytes: &[u8]) -> Result<()> {
        self.sink.put(key, bytes)
    }

    /// `rows` begin at row `start`, which begins a block, and end with a block or with the array.
    pub fn write_rows(&self, array: &Encoder, start: u64, rows: &[u8]) -> Result<()> {
        let block_bytes = array.block_rows().saturating_mul(array.row_bytes()).max(1) as usize;
        let blocks: Vec<_> = (start / array.block_rows()..).zip(rows.chunks(block_bytes)).collect();
        self.context.map("", &blocks, |&(block, rows), _| self.write_block(array, block, rows, false)).map(drop)
    }

    /// Copies an array under its own path. One of zarr v2 keeps its bytes, whatever its type.
    pub fn copy(&self, store: &Arc<dyn Store>, path: &str) -> Result<()> {
        if store.size(&format!("{path}/.zarray"), &self.context)?.is_some() {
            self.make_groups(path)?;
            return store.keys(path, &self.context)?.iter().try_for_each(|key| {
                self.context.check()?;
                // A zip's entries are named by whoever made it.
                if key.split('/').any(|part| part == "..") {
                    return Err(Error::damaged(store.name(key), "the name leads out of its array"));
                }
                store.get(key, MAX_WHOLE_BYTES, &self.context)?.map_or(Ok(()), |bytes| self.sink.put(key, &bytes))
            });
        }
        let source = Array::open(store, path, &self.context)??;
        let array = Encoder::new(path, source.dtype, &source.shape, None, &compressor("zstd")?)?;
        self.declare(&array)?;
        let Some(&rows) = source.shape.first() else {
            return self.write_rows(&array, 0, &source.read_scalar(&self.context)?);
        };
        (0..rows).step_by(array.block_rows() as usize).try_for_each(|start| {
            self.write_rows(&array, start, &source.read(start..rows.min(start + array.block_rows()), &self.context)?)
        })
    }

    /// Writes the attributes of `meta`, and last of all the key without which no reader opens the group.
    pub fn finish(&self, episode_ends: &[u64], attributes: &Value) -> Result<()> {
        self.make_groups("data/any")?;
        self.make_groups(EPISODE_ENDS)?;
        if attributes.as_object().is_some_and(|attributes| !attributes.is_empty()) {
            self.sink.put("meta/.zattrs", attributes.to_string().as_bytes())?;
        }
        let shape = [episode_ends.len() as u64];
        let ends = Encoder::new(EPISODE_ENDS, Dtype::Int64, &shape, Some(&shape), &Value::Null)?;
        self.write_rows(&ends, 0, bytemuck::cast_slice(episode_ends))?;
        self.declare(&ends)?;
        self.sink.commit(&self.context)
    }
}
