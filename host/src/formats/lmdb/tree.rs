//! The B-tree of an LMDB 0.9 file, with every offset checked. liblmdb trusts its pages, and crashes on damaged ones.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::error::AtPath;
use crate::storage::{self, File, Positioned};
use crate::watch::Watch;
use crate::{Error, Result, files};

const MAGIC: u64 = 0xbeef_c0de;
const PAGE_HEADER: usize = 16;
const NODE_HEADER: usize = 8;
const META_BYTES: u64 = 152;
const BRANCH: u64 = 1;
const LEAF: u64 = 2;
/// A node whose value lies on pages of its own.
const LARGE: u64 = 1;
const MAX_DEPTH: u64 = 32;

pub(super) struct Database {
    pub path: PathBuf,
    file: Arc<File>,
}

/// A key, and where its value lies in the file.
pub(super) type Entry = (Vec<u8>, Range<u64>);

fn number(bytes: &[u8], at: usize, size: usize) -> Option<u64> {
    Some(bytes.get(at..at + size)?.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)))
}

impl Database {
    /// `path` is the folder that holds `data.mdb`, or such a file. No lock file is made or read.
    pub fn open(path: &Path) -> Result<Self> {
        let path = Some(path.join("data.mdb"))
            .filter(|inner| storage::is_file(inner) || !storage::is_file(path))
            .unwrap_or(path.into());
        Ok(Self { file: Arc::new(File::open(&path)?), path })
    }

    pub fn bytes(&self, range: Range<u64>) -> Result<Vec<u8>> {
        if range.start > range.end || range.end > self.file.length() {
            return Err(Error::damaged(&self.path, "the database is cut short"));
        }
        self.file.bytes(range).at(&self.path)
    }

    /// Every entry of the main database, in the order of its keys.
    pub fn entries(&self, watch: &Watch) -> Result<Vec<Entry>> {
        let meta = |at: u64| {
            let bytes = self.bytes(at..at + META_BYTES).ok().filter(|bytes| number(bytes, 16, 4) == Some(MAGIC))?;
            let [version, page_size, flags, depth, count, root, transaction] =
                [(20, 4), (40, 4), (92, 2), (94, 2), (120, 8), (128, 8), (144, 8)]
                    .map(|(at, size)| number(&bytes, at, size));
            Some((transaction?, [page_size?, flags?, depth?, count?, root?])).filter(|_| version == Some(1))
        };
        let first = meta(0).filter(|(_, [page_size, ..])| (256..=1 << 16).contains(page_size));
        let both = first.zip(first.and_then(|(_, [page_size, ..])| meta(page_size)));
        let (first, second) =
            both.ok_or_else(|| files::unreadable(&self.path, "this is not a whole LMDB 0.9 database"))?;
        let (page_size, (_, [_, flags, depth, count, root])) = (first.1[0], first.max(second));
        if flags != 0 {
            return Err(Error::data(
                &self.path,
                "its keys repeat or are not text",
                "write it with LMDB's default flags",
            ));
        }

        let (mut entries, mut pages) =
            (Vec::<Entry>::new(), Vec::from_iter((count > 0).then_some((root, depth.min(MAX_DEPTH)))));
        while let Some((page, levels)) = pages.pop() {
            watch.check()?;
            let start = page.saturating_mul(page_size);
            let bytes = self.bytes(start..start.saturating_add(page_size))?;
            let mut parse = || {
                let (kind, nodes) =
                    (number(&bytes, 10, 2)? & 0x6f, (number(&bytes, 12, 2)? as usize).checked_sub(PAGE_HEADER)? / 2);
                if number(&bytes, 0, 8)? != page || nodes == 0 || kind != if levels > 1 { BRANCH } else { LEAF } {
                    return None;
                }
                let below = pages.len();
                for node in 0..nodes {
                    let at = number(&bytes, PAGE_HEADER + 2 * node, 2)? as usize;
                    if kind == BRANCH {
                        pages.insert(below, (number(&bytes, at, 6)?, levels - 1));
                        continue;
                    }
                    let (size, after_key) =
                        (number(&bytes, at, 4)?, at + NODE_HEADER + number(&bytes, at + 6, 2)? as usize);
                    let key = bytes.get(at + NODE_HEADER..after_key)?;
                    let value = match number(&bytes, at + 4, 2)? {
                        0 => bytes.get(after_key..after_key + size as usize).map(|_| start + after_key as u64)?,
                        LARGE => {
                            number(&bytes, after_key, 8)?.checked_mul(page_size)?.checked_add(PAGE_HEADER as u64)?
                        }
                        _ => return None,
                    };
                    // Keys that must ascend also end any loop of pages.
                    if entries.last().is_some_and(|(last, _)| last[..] >= *key) {
                        return None;
                    }
                    entries.push((key.into(), value..value.checked_add(size)?));
                }
                Some(())
            };
            parse().ok_or_else(|| {
                Error::damaged(&self.path, format!("page {page} is damaged, or holds a named database"))
            })?;
        }
        if entries.len() as u64 != count {
            return Err(Error::damaged(
                &self.path,
                format!("the database has {} of its {count} records", entries.len()),
            ));
        }
        Ok(entries)
    }

    /// A value as a file of its own.
    pub fn value(&self, range: Range<u64>) -> Positioned {
        Positioned::new(self.file.clone(), range)
    }
}
