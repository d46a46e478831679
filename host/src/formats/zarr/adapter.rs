//! A [`Store`] as zarrs reads it.

use std::sync::{Arc, OnceLock};

use zarrs::storage::byte_range::{ByteRange, ByteRangeIterator};
use zarrs::storage::{MaybeBytes, MaybeBytesIterator, ReadableStorageTraits, StorageError, StoreKey};

use super::Store;
use super::picture_codec::PictureCodec;
use crate::runtime::Context;
use crate::{Error, Result};

/// Where one array's chunks are, and what one may hold.
pub(super) struct Chunks {
    pub store: Arc<dyn Store>,
    pub metadata_key: String,
    /// Of a stored chunk. A filter may store wider numbers than the array has.
    pub most_bytes: u64,
    /// The codec of picture chunks, and the bytes that one must decode to.
    pub picture: Option<(PictureCodec, usize)>,
}

/// Serves one read. zarrs passes on only the text of an error, so an outage is kept here.
pub(super) struct Adapter {
    chunks: Arc<Chunks>,
    context: Context,
    outage: OnceLock<Error>,
}

impl Adapter {
    pub fn new(chunks: &Arc<Chunks>, context: &Context) -> Arc<Self> {
        Arc::new(Self { chunks: chunks.clone(), context: context.clone(), outage: OnceLock::new() })
    }

    /// Fails if the store had an outage.
    pub fn check(&self) -> Result<()> {
        self.outage.get().cloned().map_or(Ok(()), Err)
    }

    fn for_zarrs(&self, error: Error) -> StorageError {
        if error.is_outage() {
            self.outage.get_or_init(|| error.clone());
        }
        StorageError::Other(error.cause().into())
    }

    /// An absent chunk reads as the fill value, which must not happen to one that has gone, or whose array has.
    fn confirmed<T>(&self, key: &StoreKey, found: Result<Option<T>>) -> std::result::Result<Option<T>, StorageError> {
        let confirmed = match found {
            Ok(None) => {
                self.chunks.store.require_still(&self.chunks.metadata_key, key.as_str(), &self.context).map(|()| None)
            }
            found => found,
        };
        confirmed.map_err(|error| self.for_zarrs(error))
    }
}

impl ReadableStorageTraits for Adapter {
    fn get(&self, key: &StoreKey) -> std::result::Result<MaybeBytes, StorageError> {
        let stored = self.confirmed(key, self.chunks.store.get(key.as_str(), self.chunks.most_bytes, &self.context))?;
        Ok(match (stored, self.chunks.picture) {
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
        let Some(size) = self.size_key(key)? else { return Ok(None) };
        let key = key.clone();
        Ok(Some(Box::new(ranges.map(move |range| {
            let (start, end) = match range {
                ByteRange::FromStart(start, length) => {
                    (Some(start), length.map_or(Some(size), |length| start.checked_add(length)))
                }
                ByteRange::Suffix(length) => (size.checked_sub(length), Some(size)),
            };
            let range = start.zip(end).filter(|&(start, end)| start <= end && end <= size);
            let (start, end) = range.ok_or_else(|| StorageError::Other("the shard ends early".into()))?;
            let bytes = self.chunks.store.get_range(key.as_str(), start..end, &self.context);
            Ok(bytes.map_err(|error| self.for_zarrs(error))?.into())
        }))))
    }

    fn size_key(&self, key: &StoreKey) -> std::result::Result<Option<u64>, StorageError> {
        self.confirmed(key, self.chunks.store.size(key.as_str(), &self.context))
    }

    fn supports_get_partial(&self) -> bool {
        true
    }
}
