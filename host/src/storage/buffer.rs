//! Bytes from object storage that were fetched ahead of their use, or along with others.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use once_cell::sync::OnceCell;

use super::MAX_WHOLE_BYTES;
use super::remote::{self, Object};
use crate::Result;
use crate::parallel::Crew;
use crate::sync::lock;

/// For each bucket or server. What came first goes first.
pub(crate) const BUFFER_BYTES: u64 = 256 << 20;
/// A request costs about as much as this many bytes, so none asks for fewer, and ranges this near are merged.
const LEAST_BYTES: u64 = 64 << 10;
/// Requests grow up to this size, by merging and while a file is read from front to back.
const AMPLE_BYTES: u64 = 8 << 20;
/// Parts may overlap, so the last one to begin before a byte is not the only one that can hold it.
const OVERLAPS: usize = 8;
const BOOKKEEPING_BYTES: u64 = 400;

/// Bytes that will be read.
pub enum Extent {
    Whole(PathBuf),
    Part(Arc<Object>, Range<u64>),
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Whole(PathBuf),
    /// With its start and end.
    Part(Arc<Object>, u64, u64),
}

#[derive(Default)]
pub(super) struct Buffer(Mutex<Held>);

#[derive(Default)]
struct Held {
    /// Those who need bytes that are on their way wait on the cell.
    slots: BTreeMap<Key, Arc<OnceCell<Bytes>>>,
    arrivals: VecDeque<(Key, u64)>,
    bytes: u64,
}

impl Buffer {
    /// The nearest parts of an object that begin at or before `position`.
    fn parts_before(&self, object: &Arc<Object>, position: u64) -> Vec<Range<u64>> {
        let held = lock(&self.0);
        let parts = held.slots.range(Key::Part(object.clone(), 0, 0)..=Key::Part(object.clone(), position, u64::MAX));
        let range = |(key, _): (&Key, _)| if let Key::Part(_, start, end) = *key { start..end } else { 0..0 };
        parts.rev().take(OVERLAPS).map(range).collect()
    }

    fn get(&self, key: Key, fetch: impl FnOnce() -> Result<Bytes>) -> Result<Bytes> {
        let (slot, mut fetched) = (lock(&self.0).slots.entry(key.clone()).or_default().clone(), false);
        let bytes = slot.get_or_try_init(|| fetch().inspect(|_| fetched = true)).cloned();
        let held = &mut *lock(&self.0);
        match &bytes {
            Ok(bytes) if fetched => {
                held.bytes += bytes.len() as u64 + BOOKKEEPING_BYTES;
                held.arrivals.push_back((key, bytes.len() as u64 + BOOKKEEPING_BYTES));
            }
            Ok(_) => {}
            Err(_) => drop(held.slots.remove(&key)),
        }
        while held.bytes > BUFFER_BYTES
            && let Some((oldest, bytes)) = held.arrivals.pop_front()
        {
            held.slots.remove(&oldest);
            held.bytes -= bytes;
        }
        bytes
    }

    fn part(&self, object: &Arc<Object>, range: Range<u64>) -> Result<Bytes> {
        self.get(Key::Part(object.clone(), range.start, range.end), || object.fetch(range))
    }
}

/// An object's absence is never remembered.
pub(super) fn whole(path: &Path, limit: u64) -> Result<Option<Bytes>> {
    let fetch = || remote::get(path, limit)?.ok_or_else(|| super::not_found(path));
    match remote::origin(path)?.buffer.get(Key::Whole(path.into()), fetch) {
        Err(error) if error.is_not_found() => Ok(None),
        bytes => bytes.map(Some),
    }
}

/// Fills the front of `out` from one part.
pub(super) fn read_at(object: &Arc<Object>, out: &mut [u8], position: u64) -> Result<usize> {
    if position >= object.length || out.is_empty() {
        return Ok(0);
    }
    let buffer = &remote::origin(&object.path)?.buffer;
    let earlier = buffer.parts_before(object, position);
    let range = earlier.iter().find(|part| part.contains(&position)).cloned().unwrap_or_else(|| {
        let goes_on = earlier.iter().find(|part| part.end == position).map_or(0, |part| 2 * (part.end - part.start));
        let end = object.length.min(position + goes_on.clamp(LEAST_BYTES, AMPLE_BYTES).max(out.len() as u64));
        // Footers are read from their end.
        position.min(end.saturating_sub(LEAST_BYTES))..end
    });
    let bytes = buffer.part(object, range.clone())?.slice((position - range.start) as usize..);
    let count = bytes.len().min(out.len());
    out[..count].copy_from_slice(&bytes[..count]);
    Ok(count)
}

/// Merges near ranges and fetches them on the crew's threads. Returns their bytes.
pub(crate) fn fetch_ahead(extents: Vec<Extent>, crew: &Crew) -> Result<u64> {
    let mut keys = Vec::new();
    for extent in extents {
        match extent {
            Extent::Whole(path) => keys.push(Key::Whole(path)),
            Extent::Part(object, Range { start, end }) => {
                let (held, end) =
                    (remote::origin(&object.path)?.buffer.parts_before(&object, start), end.min(object.length));
                let is_worth_it =
                    start < end && end - start <= BUFFER_BYTES / 8 && held.iter().all(|part| part.end < end);
                keys.extend(is_worth_it.then_some(Key::Part(object, start, end)));
            }
        }
    }
    keys.sort_unstable();
    keys.dedup_by(|next, last| match (&*next, last) {
        (Key::Part(other, from, to), Key::Part(object, start, end))
            if other == object && (*to <= *end || (*from <= *end + LEAST_BYTES && *to - *start <= AMPLE_BYTES)) =>
        {
            *end = (*end).max(*to);
            true
        }
        (next, last) => *next == *last,
    });
    let fetch = |key: &Key, _: &_| match key {
        Key::Whole(path) => Ok(whole(path, MAX_WHOLE_BYTES)?.map_or(0, |bytes| bytes.len() as u64)),
        Key::Part(object, start, end) => {
            remote::origin(&object.path)?.buffer.part(object, *start..*end).map(|_| end - start)
        }
    };
    Ok(crew.map("", &keys, fetch)?.into_iter().sum())
}
