//! The B-tree of an LMDB 0.9 file, with every offset checked. liblmdb trusts its pages, and crashes on damaged ones.

use std::ops::Range;

use crate::error::UnlessOutage;
use crate::runtime::Context;
use crate::storage::{KeptFile, Location};
use crate::{Error, Result};

const MAGIC: u64 = 0xbeef_c0de;
const VERSION: u64 = 1;
const PAGE_HEADER: usize = 16;
const NODE_HEADER: usize = 8;
const META_BYTES: u64 = 152;
const BRANCH: u64 = 1;
const LEAF: u64 = 2;
/// A node whose value lies on pages of its own.
const LARGE: u64 = 1;
const MAX_DEPTH: u64 = 32;

pub(super) struct Database {
    pub file: KeptFile,
}

/// A key, and where its value lies in the file.
pub(super) type Entry = (Vec<u8>, Range<u64>);

fn number(bytes: &[u8], at: usize, size: usize) -> Option<u64> {
    Some(bytes.get(at..at + size)?.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)))
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct MetaPage {
    transaction: u64,
    page_size: u64,
    flags: u64,
    depth: u64,
    entries: u64,
    root: u64,
}

impl MetaPage {
    fn parse(bytes: &[u8]) -> Option<Self> {
        let page = Self {
            transaction: number(bytes, 144, 8)?,
            page_size: number(bytes, 40, 4)?,
            flags: number(bytes, 92, 2)?,
            depth: number(bytes, 94, 2)?,
            entries: number(bytes, 120, 8)?,
            root: number(bytes, 128, 8)?,
        };
        (number(bytes, 16, 4)? == MAGIC && number(bytes, 20, 4)? == VERSION).then_some(page)
    }
}

impl Database {
    /// `location` is the folder that holds `data.mdb`, or such a file. No lock file is made or read.
    pub fn open(location: &Location, context: &Context) -> Result<Self> {
        let inner = location.join("data.mdb");
        let is_folder = inner.is_file(context)? || !location.is_file(context)?;
        Ok(Self { file: KeptFile::new(if is_folder { &inner } else { location }, context)? })
    }

    pub fn location(&self) -> &Location {
        &self.file.handle.location
    }

    pub fn bytes(&self, range: Range<u64>, context: &Context) -> Result<Vec<u8>> {
        let file = self.file.open()?;
        if range.start > range.end || range.end > file.length() {
            return Err(Error::damaged(self.location(), "the database is cut short"));
        }
        file.bytes(range, context)
    }

    /// The page at this position, if it is one of the two that describe the database.
    fn meta_page(&self, position: u64, context: &Context) -> Result<Option<MetaPage>> {
        let bytes = self.bytes(position..position + META_BYTES, context).unless_outage()?;
        Ok(bytes.ok().and_then(|bytes| MetaPage::parse(&bytes)))
    }

    /// Every entry of the main database, in the order of its keys.
    pub fn entries(&self, context: &Context) -> Result<Vec<Entry>> {
        let refused = || self.location().unreadable("this is not a whole LMDB 0.9 database", context);
        let first = self.meta_page(0, context)?.filter(|meta| (256..=1 << 16).contains(&meta.page_size));
        let first = first.ok_or_else(refused)?;
        let page_size = first.page_size;
        let second = self.meta_page(page_size, context)?.ok_or_else(refused)?;
        let MetaPage { flags, depth, entries: count, root, .. } = first.max(second);
        if flags != 0 {
            return Err(Error::data(
                self.location(),
                "its keys repeat or are not text",
                "write it with LMDB's default flags",
            ));
        }

        let mut entries = Vec::<Entry>::new();
        let mut pages = Vec::from_iter((count > 0).then_some((root, depth.min(MAX_DEPTH))));
        while let Some((page, levels)) = pages.pop() {
            context.check()?;
            let start = page.saturating_mul(page_size);
            let bytes = self.bytes(start..start.saturating_add(page_size), context)?;
            let mut parse = || {
                let kind = number(&bytes, 10, 2)? & 0x6f;
                let nodes = (number(&bytes, 12, 2)? as usize).checked_sub(PAGE_HEADER)? / 2;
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
                    let size = number(&bytes, at, 4)?;
                    let after_key = at + NODE_HEADER + number(&bytes, at + 6, 2)? as usize;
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
                Error::damaged(self.location(), format!("page {page} is damaged, or holds a named database"))
            })?;
        }
        if entries.len() as u64 != count {
            return Err(Error::damaged(
                self.location(),
                format!("the database has {} of its {count} records", entries.len()),
            ));
        }
        Ok(entries)
    }
}
