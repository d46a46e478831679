//! Prepared pictures and large rows, kept within a byte budget.
//!
//! Rows that a batch in flight needs are leased, and stay whatever the budget. Of the others, the
//! one needed latest goes first. Streams say when that is; a row with no known use ranks behind all
//! that have one, and among those the longest unused goes first.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{Arc, Condvar, Mutex, OnceLock};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::sync::{lock, wait_briefly};

/// The most future uses to remember, at some 50 bytes each.
const MAX_FORESIGHT: u64 = 1 << 20;
/// Looking further ahead than this many cachefuls of uses hardly saves another decode.
const FORESIGHT_CACHEFULS: u64 = 16;
/// At 16 bytes each.
const MAX_SHELVED_ROWS: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Key {
    pub input: u32,
    pub row: u64,
}

pub(super) type Row = Arc<Vec<u8>>;

/// What a row of this many bytes counts against the budget, with its bookkeeping.
pub(super) fn weight(bytes: usize) -> u64 {
    bytes as u64 + 160
}

#[derive(Default)]
struct Entry {
    row: Option<Row>,
    leases: u32,
    /// Its place in `idle`, while it has no lease.
    due: u64,
}

#[derive(Default)]
struct State {
    entries: FxHashMap<Key, Entry>,
    /// Rows without a lease, by when they are needed next. Empty if nothing is ever evicted.
    idle: BTreeSet<(u64, Key)>,
    idle_bytes: u64,
    /// Coming uses, each with the number of its batch.
    future: BTreeSet<(Key, u64)>,
    clock: u64,
    /// The first row of each block that a thread is decoding.
    claims: FxHashSet<Key>,
    /// Counts released claims, so that a waiter misses none.
    releases: u64,
}

pub(crate) struct Cache {
    budget: u64,
    /// All that could ever be cached fits, so whatever is decoded is kept.
    keeps_all: bool,
    /// How many coming uses are worth knowing.
    foresight: usize,
    /// If all is kept, each input's rows by number, to be had without a lock or a lease.
    shelves: Vec<Vec<OnceLock<Row>>>,
    state: Mutex<State>,
    released: Condvar,
}

impl Cache {
    /// `total` is the weight of all rows, and `lightest` that of the smallest.
    pub(super) fn new(budget: u64, total: u64, lightest: u64) -> Self {
        let keeps_all = total <= budget;
        let foresight =
            if keeps_all { 0 } else { (budget / lightest).saturating_mul(FORESIGHT_CACHEFULS).min(MAX_FORESIGHT) };
        Self {
            budget,
            keeps_all,
            foresight: foresight as usize,
            shelves: Vec::new(),
            state: Mutex::default(),
            released: Condvar::new(),
        }
    }

    /// `rows` is the most that each input can have. Those of episodes that are left out take a place too.
    pub(super) fn with_shelves(mut self, rows: &[u64]) -> Self {
        if self.keeps_all && rows.iter().sum::<u64>() <= MAX_SHELVED_ROWS {
            self.shelves = rows.iter().map(|&rows| vec![OnceLock::new(); rows as usize]).collect();
        }
        self
    }

    fn shelf(&self, key: Key) -> Option<&OnceLock<Row>> {
        self.shelves.get(key.input as usize)?.get(key.row as usize)
    }

    /// A row that is there for good.
    pub(super) fn shelved(&self, key: Key) -> Option<&[u8]> {
        Some(self.shelf(key)?.get()?)
    }

    /// For a few batches only: decodes nothing that they do not need, even if there is room.
    pub fn frugal(budget: u64) -> Self {
        Self::new(budget, u64::MAX, 1)
    }

    pub(super) fn wants_foresight(&self) -> bool {
        self.foresight > 0 && lock(&self.state).future.len() < self.foresight
    }

    /// Notes that batch number `batch`, later than all foreseen so far, will need these rows.
    pub(super) fn foresee(&self, keys: &[Key], batch: u64) {
        let state = &mut *lock(&self.state);
        for &key in keys {
            state.future.insert((key, batch));
            if let Some(entry) = state.entries.get_mut(&key).filter(|entry| entry.leases == 0 && entry.due > batch) {
                state.idle.remove(&(entry.due, key));
                state.idle.insert((batch, key));
                entry.due = batch;
            }
        }
    }

    /// For when a stream ends, and its batch numbers with it.
    pub(super) fn forget_future(&self) {
        let state = &mut *lock(&self.state);
        state.future.clear();
        for (_, key) in std::mem::take(&mut state.idle).into_iter().rev() {
            state.rest(key);
        }
    }

    /// Holds rows for a batch, whether or not they have been decoded yet.
    pub(super) fn lease(&self, keys: Vec<Key>, batch: Option<u64>) -> Lease<'_> {
        if !keys.is_empty() {
            let state = &mut *lock(&self.state);
            for &key in &keys {
                batch.map(|batch| state.future.remove(&(key, batch)));
                let entry = state.entries.entry(key).or_default();
                if entry.leases == 0 && state.idle.remove(&(entry.due, key)) {
                    state.idle_bytes -= entry.weight();
                }
                entry.leases += 1;
            }
        }
        Lease { cache: self, keys }
    }

    pub(super) fn has(&self, key: Key) -> bool {
        lock(&self.state).has(key)
    }

    /// Claims the block that holds `key`, unless another thread has.
    pub(super) fn claim(&self, key: Key, block: Range<u64>) -> Option<Claim<'_>> {
        let (first, state) = (Key { row: block.start, ..key }, &mut *lock(&self.state));
        if state.has(key) || !state.claims.insert(first) {
            return None;
        }
        let (room, latest) = (self.budget.saturating_sub(state.idle_bytes), state.idle.last().map(|idle| idle.0));
        let has_room = state.idle.first().is_none_or(|(_, other)| room >= state.entries[other].weight());
        let is_wanted = |&row: &u64| match state.entries.get(&Key { row, ..key }) {
            Some(entry) => entry.row.is_none(),
            None => {
                self.keeps_all || state.next_use(Key { row, ..key }).is_some_and(|due| has_room || Some(due) < latest)
            }
        };
        Some(Claim { cache: self, first, rows: block.filter(is_wanted).collect() })
    }

    pub(super) fn insert(&self, key: Key, row: Vec<u8>) {
        let state = &mut *lock(&self.state);
        let entry = state.entries.entry(key).or_default();
        if entry.row.is_none() {
            let row = entry.row.insert(Arc::new(row));
            self.shelf(key).map(|shelf| shelf.set(row.clone()));
            if entry.leases == 0 {
                self.release(state, key);
            }
        }
    }

    /// Keeps or drops an entry that has no lease.
    fn release(&self, state: &mut State, key: Key) {
        if self.keeps_all && state.has(key) {
            return;
        }
        if state.has(key) {
            state.idle_bytes += state.entries[&key].weight();
            state.rest(key);
        } else {
            state.entries.remove(&key);
        }
        while state.idle_bytes > self.budget
            && let Some((_, latest)) = state.idle.pop_last()
        {
            state.idle_bytes -= state.entries.remove(&latest).map_or(0, |entry| entry.weight());
        }
    }

    pub(super) fn releases(&self) -> u64 {
        lock(&self.state).releases
    }

    /// Waits a moment, unless a claim has been released since [`Self::releases`] returned `seen`.
    pub(super) fn wait_for_release(&self, seen: u64) {
        let state = lock(&self.state);
        if state.releases == seen {
            drop(wait_briefly(&self.released, state));
        }
    }
}

impl Entry {
    fn weight(&self) -> u64 {
        self.row.as_ref().map_or(0, |row| weight(row.len()))
    }
}

impl State {
    fn has(&self, key: Key) -> bool {
        self.entries.get(&key).is_some_and(|entry| entry.row.is_some())
    }

    fn next_use(&self, key: Key) -> Option<u64> {
        self.future.range((key, 0)..=(key, u64::MAX)).next().map(|(_, batch)| *batch)
    }

    /// Puts a row in line for eviction.
    fn rest(&mut self, key: Key) {
        self.clock += 1;
        let due = self.next_use(key).unwrap_or(u64::MAX - self.clock);
        self.entries.entry(key).and_modify(|entry| entry.due = due);
        self.idle.insert((due, key));
    }
}

pub(super) struct Lease<'a> {
    pub cache: &'a Cache,
    keys: Vec<Key>,
}

impl Lease<'_> {
    /// One row for each key, if all have been decoded.
    pub fn rows(&self) -> Option<Vec<Row>> {
        let state = (!self.keys.is_empty()).then(|| lock(&self.cache.state));
        self.keys.iter().map(|key| state.as_ref()?.entries[key].row.clone()).collect()
    }

    /// Sorted, and each once.
    pub fn missing(&self) -> Vec<Key> {
        let state = lock(&self.cache.state);
        let mut missing: Vec<Key> = self.keys.iter().copied().filter(|&key| !state.has(key)).collect();
        drop(state);
        missing.sort_unstable();
        missing.dedup();
        missing
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        let Some(mut state) = (!self.keys.is_empty()).then(|| lock(&self.cache.state)) else { return };
        for &key in &self.keys {
            let entry = state.entries.get_mut(&key).expect("a leased entry stays");
            entry.leases -= 1;
            if entry.leases == 0 {
                self.cache.release(&mut state, key);
            }
        }
    }
}

/// The sole right to decode a block.
pub(super) struct Claim<'a> {
    cache: &'a Cache,
    first: Key,
    /// Its rows that are leased, or worth keeping for later.
    pub rows: Vec<u64>,
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.cache.state);
        state.claims.remove(&self.first);
        state.releases += 1;
        drop(state);
        self.cache.released.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROW: usize = 1000;

    fn key(row: u64) -> Key {
        Key { input: 0, row }
    }

    /// Serves one row a batch from blocks of `block` rows, and returns the rows of each decode.
    fn decodes(capacity: u64, block: u64, uses: &[u64], foreseen: bool) -> Vec<Vec<u64>> {
        let cache = Cache::new(capacity * weight(ROW), 100 * weight(ROW), weight(ROW));
        (0..).zip(uses).filter(|_| foreseen).for_each(|(batch, &row)| cache.foresee(&[key(row)], batch));
        let mut decodes = Vec::new();
        for (batch, &row) in (0..).zip(uses) {
            let lease = cache.lease(vec![key(row)], Some(batch));
            if let Some(claim) = cache.claim(key(row), row / block * block..(row / block + 1) * block) {
                claim.rows.iter().for_each(|&row| cache.insert(key(row), vec![row as u8; ROW]));
                decodes.push(claim.rows.clone());
            }
            assert_eq!(lease.rows().unwrap()[0][0], row as u8);
            drop(lease);
            assert!(lock(&cache.state).entries.len() as u64 <= capacity, "over budget");
        }
        decodes
    }

    #[test]
    fn the_row_needed_latest_goes_first() {
        let cycle = [1, 2, 3, 1, 2, 3, 1, 2, 3];
        assert_eq!(decodes(2, 1, &cycle, true).concat(), [1, 2, 3, 3, 3]);
        assert_eq!(decodes(2, 1, &cycle, false).concat(), cycle, "without foresight, the longest unused");
        assert_eq!(decodes(0, 1, &[1, 1], false).concat(), [1, 1]);
    }

    #[test]
    fn a_block_is_decoded_once_for_all_that_will_need_it() {
        assert_eq!(decodes(4, 10, &[7, 12, 2, 15, 9], true), [vec![2, 7, 9], vec![12, 15]]);
        assert_eq!(decodes(100, 3, &[1, 0, 2], false), [[0, 1, 2]], "all fits, so all is kept");
    }
}
