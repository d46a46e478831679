//! Where a zarr's keys live.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::PathBuf;

use crate::runtime::Context;
use crate::storage::{Extent, Location, MAX_WHOLE_BYTES};
use crate::{Error, Result};

/// Keys are paths with `/` between their parts and none in front.
pub trait Store: Send + Sync {
    /// Refuses a value of over `most` bytes, if it can do so before reading it.
    fn get(&self, key: &str, most: u64, context: &Context) -> Result<Option<Vec<u8>>>;

    /// The keys at any depth below `folder`.
    fn keys(&self, folder: &str, context: &Context) -> Result<Vec<String>>;

    /// The names directly below `group` that have keys below them.
    fn folders(&self, group: &str, context: &Context) -> Result<Vec<String>> {
        Ok(folders_among(self.keys(group, context)?.iter().map(String::as_str), group))
    }

    /// How to name a key in a message.
    fn name(&self, key: &str) -> PathBuf;

    /// The file or folder that changes when a key does. A store in memory has none.
    fn location(&self, _key: &str) -> Option<Location> {
        None
    }

    fn size(&self, key: &str, context: &Context) -> Result<Option<u64>> {
        Ok(self.get(key, MAX_WHOLE_BYTES, context)?.map(|bytes| bytes.len() as u64))
    }

    /// `range` lies within [`Self::size`].
    fn get_range(&self, key: &str, range: Range<u64>, context: &Context) -> Result<Vec<u8>> {
        let whole = self.get(key, MAX_WHOLE_BYTES, context)?;
        let part = whole.and_then(|bytes| Some(bytes.get(range.start as usize..range.end as usize)?.to_vec()));
        part.ok_or_else(|| Error::damaged(self.name(key), "the chunk ends early"))
    }

    /// Fails if a key that was there at opening has gone, as it does when a disk is unmounted, or if `absent` may
    /// have been there too.
    fn require_still(&self, _key: &str, _absent: &str, _context: &Context) -> Result<()> {
        Ok(())
    }

    /// Where a key, or this part of it, lies, if it is worth reading ahead.
    fn extent(&self, _key: &str, _range: Option<Range<u64>>, _context: &Context) -> Result<Option<Extent>> {
        Ok(None)
    }
}

/// [`Store::folders`] for a store that can only list all of its keys.
pub(super) fn folders_among<'a>(keys: impl Iterator<Item = &'a str>, group: &str) -> Vec<String> {
    let names = keys.filter_map(|key| Some(key.strip_prefix(group)?.strip_prefix('/')?.split_once('/')?.0));
    names.collect::<BTreeSet<_>>().into_iter().map(str::to_owned).collect()
}
