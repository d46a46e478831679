//! What an entry was made from.
//!
//! - A file on disk goes by its path with links resolved, its inode, its length, its `mtime` and its `ctime`. So
//!   another link to the dataset hits, and a new mount that numbers inodes anew misses.
//! - An object on a server goes by its URL, its length, and its `ETag` or else `Last-Modified`.
//! - A file on the Hub goes by its URL without the revision, and by the length and hash that the Hub lists. So a
//!   download of it hits, and so does a new commit that leaves it alone, unless the episodes before it change in
//!   length.
//!
//! There is no tag, and so no entry, where a change might go unseen. That holds for a file that has changed in the last
//! 20 ms or since the dataset was opened, for an object with neither header or with only a `Last-Modified` of the
//! current second, and for an absent zarr chunk.

use std::fmt;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Slot;
use crate::Result;
use crate::error::UnlessOutage;
use crate::runtime::Context;
use crate::storage::{Handle, Location};

/// Equal only for the same place in the same versions of the same files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Tag(pub(super) u128);

impl Tag {
    /// `part` says what is read of the files, and how. Nothing, if a change to one of them might go unseen.
    pub fn of<'a>(files: impl IntoIterator<Item = &'a Handle>, part: &str) -> Option<Self> {
        let mut digest = Sha256::new();
        for file in files {
            digest.update(file.stamp()?);
            digest.update([0]);
        }
        Some(Self::from_digest(digest.chain_update(part)))
    }

    /// As [`Self::of`], for files that have yet to be looked up. Reading one that is not there says what is wrong.
    pub fn look_up(files: &[Location], part: &str, context: &Context) -> Result<Option<Self>> {
        let handles = files.iter().map(|file| file.handle(context)).collect::<Result<Vec<_>>>();
        Ok(handles.unless_outage()?.ok().and_then(|handles| Self::of(&handles, part)))
    }

    /// Of the same part, once `step` has been done to it.
    pub fn after(self, step: &str) -> Self {
        Self::from_digest(Sha256::new().chain_update(self.0.to_le_bytes()).chain_update(step))
    }

    fn from_digest(digest: Sha256) -> Self {
        Self(u128::from_le_bytes(digest.finalize().as_chunks().0[0]))
    }

    /// Of one frame or row within that part.
    pub fn at(self, position: u64) -> Self {
        Self(self.0.wrapping_add(position.into()))
    }

    /// Of each of `rows`, where the part begins with the row `origin`.
    pub fn slots(self, rows: &[u64], origin: u64) -> Vec<Slot> {
        rows.iter().map(|&row| Slot { row, tag: self.at(row - origin) }).collect()
    }
}

/// Fit for the name of a file.
impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}
