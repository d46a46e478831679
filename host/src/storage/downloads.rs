//! Bytes from object storage that were fetched ahead of their use, or along with others.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use bytes::Bytes;

use super::connection::Connection;
use super::file::MAX_WHOLE_BYTES;
use super::remote::{Object, if_found, is_range_ignored};
use crate::runtime::sync::lock;
use crate::runtime::{Context, LoadCell, Severity};
use crate::{Error, Result};

/// For each bucket or server. What came first goes first.
pub(crate) const DOWNLOAD_BYTES: u64 = 256 << 20;
/// The largest file that is fetched whole from a server that ignores ranges. It must not push out all else.
pub(super) const MAX_UNRANGED_BYTES: u64 = DOWNLOAD_BYTES / 2;
/// A request costs about as much as this many bytes, so none asks for fewer, and ranges this near are merged.
const LEAST_BYTES: u64 = 64 << 10;
/// Requests grow up to this size, by merging and while a file is read from front to back.
const AMPLE_BYTES: u64 = 8 << 20;
/// Parts may overlap, so the last one to begin before a byte is not the only one that can hold it.
const OVERLAPS: usize = 8;
const BOOKKEEPING_BYTES: u64 = 400;

/// Bytes that will be read.
pub struct Extent {
    connection: Arc<Connection>,
    key: Key,
}

impl Extent {
    pub(super) fn whole(connection: Arc<Connection>, path: PathBuf) -> Self {
        Self { connection, key: Key::Whole(path) }
    }

    pub(super) fn part(connection: Arc<Connection>, object: Arc<Object>, range: Range<u64>) -> Self {
        let end = range.end.min(object.length);
        Self { connection, key: Key::Part(object, range.start, end) }
    }

    fn is_worth_fetching(&self) -> bool {
        let Key::Part(ref object, start, end) = self.key else { return true };
        let held = self.connection.downloads.get().parts_before(object, start);
        start < end && end - start <= DOWNLOAD_BYTES / 8 && held.iter().all(|part| part.end < end)
    }

    /// Takes in the extent that follows it in order, if one request can serve both.
    fn absorb(&mut self, next: &Self) -> bool {
        match (&mut self.key, &next.key) {
            _ if !Arc::ptr_eq(&self.connection, &next.connection) => false,
            (Key::Part(object, start, end), Key::Part(other, from, to))
                if other == object && (*to <= *end || (*from <= *end + LEAST_BYTES && *to - *start <= AMPLE_BYTES)) =>
            {
                *end = (*end).max(*to);
                true
            }
            (key, next) => key == next,
        }
    }

    /// Returns its size.
    fn fetch(&self, context: &Context) -> Result<u64> {
        let bytes = match &self.key {
            Key::Whole(path) => self.connection.read_whole(path, MAX_WHOLE_BYTES, context)?.unwrap_or_default(),
            Key::Part(object, start, end) => self.connection.read_part(object, *start..*end, context)?,
        };
        Ok(bytes.len() as u64)
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Whole(PathBuf),
    /// With its start and end.
    Part(Arc<Object>, u64, u64),
}

impl Key {
    fn path(&self) -> &Path {
        match self {
            Self::Whole(path) => path,
            Self::Part(object, ..) => &object.path,
        }
    }
}

#[derive(Default)]
pub(super) struct Downloads {
    held: Mutex<Held>,
    /// The server has ignored a range.
    takes_whole_files: AtomicBool,
}

#[derive(Default)]
struct Held {
    /// Those who need bytes that are on their way wait on the cell.
    slots: BTreeMap<Key, Arc<LoadCell<Bytes>>>,
    arrivals: VecDeque<(Key, u64)>,
    bytes: u64,
}

impl Downloads {
    /// The nearest parts of an object that begin at or before `position`.
    fn parts_before(&self, object: &Arc<Object>, position: u64) -> Vec<Range<u64>> {
        let held = lock(&self.held);
        let parts = held.slots.range(Key::Part(object.clone(), 0, 0)..=Key::Part(object.clone(), position, u64::MAX));
        let range = |(key, _): (&Key, _)| if let Key::Part(_, start, end) = *key { start..end } else { 0..0 };
        parts.rev().take(OVERLAPS).map(range).collect()
    }

    fn get(&self, key: Key, context: &Context, fetch: impl FnOnce() -> Result<Bytes>) -> Result<Bytes> {
        let slot = lock(&self.held).slots.entry(key.clone()).or_default().clone();
        let mut fetched = false;
        let bytes = slot.get_or_load(context, || fetch().inspect(|_| fetched = true)).cloned();
        let held = &mut *lock(&self.held);
        match &bytes {
            Ok(bytes) if fetched => {
                held.bytes += bytes.len() as u64 + BOOKKEEPING_BYTES;
                held.arrivals.push_back((key, bytes.len() as u64 + BOOKKEEPING_BYTES));
            }
            Ok(_) => {}
            Err(_) => drop(held.slots.remove(&key)),
        }
        while held.bytes > DOWNLOAD_BYTES
            && let Some((oldest, bytes)) = held.arrivals.pop_front()
        {
            held.slots.remove(&oldest);
            held.bytes -= bytes;
        }
        bytes
    }

    /// Drops the bytes of the file that `path` is, or lies in as an entry of a zip does.
    pub fn forget(&self, path: &Path) {
        let held = &mut *lock(&self.held);
        held.slots.retain(|key, _| !path.starts_with(key.path()));
        held.arrivals.retain(|(key, _)| !path.starts_with(key.path()));
        held.bytes = held.arrivals.iter().map(|(_, bytes)| bytes).sum();
    }
}

impl Connection {
    /// An object's absence is never remembered.
    pub fn read_whole(&self, path: &Path, limit: u64, context: &Context) -> Result<Option<Bytes>> {
        let fetch = || self.get(path, limit, context)?.ok_or_else(|| self.not_found(path));
        if_found(self.downloads.get().get(Key::Whole(path.into()), context, fetch))
    }

    fn read_part(&self, object: &Arc<Object>, range: Range<u64>, context: &Context) -> Result<Bytes> {
        let downloads = self.downloads.get();
        let fetch = |range: Range<u64>| {
            let key = Key::Part(object.clone(), range.start, range.end);
            downloads.get(key, context, || self.get_range(object, range, context))
        };
        if object.length > MAX_UNRANGED_BYTES {
            return fetch(range);
        }
        if !downloads.takes_whole_files.load(Relaxed) {
            match fetch(range.clone()) {
                Err(error) if is_range_ignored(&error) => downloads.takes_whole_files.store(true, Relaxed),
                result => return result,
            }
            let cause = "the server does not answer range requests, so its files are downloaded whole, and again once \
                         they have left the buffer";
            let slow = Error::data(self.url(&object.path), cause, "use one that does, or copy the dataset");
            context.warn(Severity::Note, "ignored ranges", slow);
        }
        Ok(fetch(0..object.length)?.slice(range.start as usize..range.end as usize))
    }

    /// Fills the front of `out` from one part.
    pub fn read_at(&self, object: &Arc<Object>, out: &mut [u8], position: u64, context: &Context) -> Result<usize> {
        if position >= object.length || out.is_empty() {
            return Ok(0);
        }
        let earlier = self.downloads.get().parts_before(object, position);
        let range = earlier.iter().find(|part| part.contains(&position)).cloned().unwrap_or_else(|| {
            let goes_on =
                earlier.iter().find(|part| part.end == position).map_or(0, |part| 2 * (part.end - part.start));
            let end = object.length.min(position + goes_on.clamp(LEAST_BYTES, AMPLE_BYTES).max(out.len() as u64));
            // Footers are read from their end.
            position.min(end.saturating_sub(LEAST_BYTES))..end
        });
        let bytes = self.read_part(object, range.clone(), context)?.slice((position - range.start) as usize..);
        let count = bytes.len().min(out.len());
        out[..count].copy_from_slice(&bytes[..count]);
        Ok(count)
    }
}

/// Merges near extents and fetches them, so that reading them takes no request. Returns their bytes.
pub(crate) fn download(mut extents: Vec<Extent>, context: &Context) -> Result<u64> {
    extents.retain(Extent::is_worth_fetching);
    extents.sort_unstable_by(|a, b| (a.connection.origin(), &a.key).cmp(&(b.connection.origin(), &b.key)));
    extents.dedup_by(|next, last| last.absorb(next));
    Ok(context.map("", &extents, Extent::fetch)?.into_iter().sum())
}
