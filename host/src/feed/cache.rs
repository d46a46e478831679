//! Prepared pictures and large rows, kept within a byte budget.
//!
//! Rows that a batch in flight needs are leased, and stay whatever the budget. Of the others, the
//! one needed latest goes first. A scheduler says when that is; a row with no known use ranks behind all
//! that have one, and among those the longest unused goes first.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};

use rustc_hash::FxHashMap;

use super::claims::Claims;
use crate::runtime::sync::lock;

/// The most future uses to remember, at some 50 bytes each.
const MAX_FORESIGHT: u64 = 1 << 20;
/// Looking further ahead than this many cachefuls of uses hardly saves another decode.
const FORESIGHT_CACHEFULS: u64 = 16;
/// At 16 bytes each.
const MAX_RESIDENT_SLOTS: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Key {
    pub input: u32,
    pub row: u64,
}

type Row = Arc<Vec<u8>>;

/// What a row of this many bytes counts against the budget, with its bookkeeping.
pub fn weight(bytes: usize) -> u64 {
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
}

pub(super) struct Cache {
    budget: u64,
    /// All that could ever be cached fits, so whatever is decoded is kept.
    keeps_all: bool,
    /// How many coming uses are worth knowing.
    foresight: usize,
    /// If all is kept, each input's rows by number, to be had without a lock or a lease.
    resident: Vec<Vec<OnceLock<Row>>>,
    state: Mutex<State>,
    /// By the first row of each block that is being decoded.
    pub claims: Claims<Key>,
}

impl Cache {
    /// `total` is the weight of all rows, and `lightest` that of the smallest.
    pub fn new(budget: u64, total: u64, lightest: u64) -> Self {
        let keeps_all = total <= budget;
        let foresight =
            if keeps_all { 0 } else { (budget / lightest).saturating_mul(FORESIGHT_CACHEFULS).min(MAX_FORESIGHT) };
        Self {
            budget,
            keeps_all,
            foresight: foresight as usize,
            resident: Vec::new(),
            state: Mutex::default(),
            claims: Claims::default(),
        }
    }

    /// `rows` is the most that each input can have. Those of episodes that are left out take a place too.
    pub fn with_resident_slots(mut self, rows: &[u64]) -> Self {
        if self.keeps_all && rows.iter().sum::<u64>() <= MAX_RESIDENT_SLOTS {
            self.resident = rows.iter().map(|&rows| vec![OnceLock::new(); rows as usize]).collect();
        }
        self
    }

    fn slot(&self, key: Key) -> Option<&OnceLock<Row>> {
        self.resident.get(key.input as usize)?.get(key.row as usize)
    }

    /// A row that is there for good.
    pub fn resident(&self, key: Key) -> Option<&[u8]> {
        Some(self.slot(key)?.get()?)
    }

    pub fn wants_foresight(&self) -> bool {
        self.foresight > 0 && lock(&self.state).future.len() < self.foresight
    }

    /// Notes that batch number `batch`, later than all foreseen so far, will need these rows.
    pub fn foresee(&self, keys: &[Key], batch: u64) {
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

    /// For when a scheduler stops, and its batch numbers with it.
    pub fn forget_future(&self) {
        let state = &mut *lock(&self.state);
        state.future.clear();
        for (_, key) in std::mem::take(&mut state.idle).into_iter().rev() {
            state.queue_for_eviction(key);
        }
    }

    /// Holds rows for a batch, whether or not they have been decoded yet. `keys` are sorted.
    pub fn lease(self: &Arc<Self>, keys: Vec<Key>, batch: Option<u64>) -> Lease {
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
        Lease { cache: self.clone(), keys }
    }

    /// Those of `keys` that have not been decoded.
    pub fn missing(&self, keys: &[Key]) -> Vec<Key> {
        let state = (!keys.is_empty()).then(|| lock(&self.state));
        keys.iter().copied().filter(|&key| state.as_ref().is_some_and(|state| !state.has(key))).collect()
    }

    /// Rows that are kept or leased.
    #[cfg(test)]
    pub fn entry_count(&self) -> usize {
        lock(&self.state).entries.len()
    }

    /// The rows of a block that are missing, and are leased or worth keeping for later.
    pub fn wanted_rows(&self, input: u32, block: Range<u64>) -> Vec<u64> {
        let state = &*lock(&self.state);
        let room = self.budget.saturating_sub(state.idle_bytes);
        let latest = state.idle.last().map(|idle| idle.0);
        let has_room = state.idle.first().is_none_or(|(_, other)| room >= state.entries[other].weight());
        let is_wanted = |&row: &u64| match state.entries.get(&Key { input, row }) {
            Some(entry) => entry.row.is_none(),
            None => {
                self.keeps_all || state.next_use(Key { input, row }).is_some_and(|due| has_room || Some(due) < latest)
            }
        };
        block.filter(is_wanted).collect()
    }

    pub fn insert(&self, key: Key, row: Vec<u8>) {
        let state = &mut *lock(&self.state);
        let entry = state.entries.entry(key).or_default();
        if entry.row.is_none() {
            let row = entry.row.insert(Arc::new(row));
            self.slot(key).map(|slot| slot.set(row.clone()));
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
            state.queue_for_eviction(key);
        } else {
            state.entries.remove(&key);
        }
        while state.idle_bytes > self.budget
            && let Some((_, latest)) = state.idle.pop_last()
        {
            state.idle_bytes -= state.entries.remove(&latest).map_or(0, |entry| entry.weight());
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

    fn queue_for_eviction(&mut self, key: Key) {
        self.clock += 1;
        let due = self.next_use(key).unwrap_or(u64::MAX - self.clock);
        self.entries.entry(key).and_modify(|entry| entry.due = due);
        self.idle.insert((due, key));
    }
}

pub(super) struct Lease {
    cache: Arc<Cache>,
    keys: Vec<Key>,
}

/// The decoded rows of a lease, sorted by key.
#[derive(Default)]
pub(super) struct LeasedRows(Vec<(Key, Row)>);

impl LeasedRows {
    pub fn get(&self, key: Key) -> Option<&[u8]> {
        Some(&self.0[self.0.binary_search_by_key(&key, |(key, _)| *key).ok()?].1)
    }
}

impl Lease {
    pub fn rows(&self) -> LeasedRows {
        let state = (!self.keys.is_empty()).then(|| lock(&self.cache.state));
        LeasedRows(self.keys.iter().filter_map(|key| Some((*key, state.as_ref()?.entries[key].row.clone()?))).collect())
    }

    pub fn missing(&self) -> Vec<Key> {
        self.cache.missing(&self.keys)
    }
}

impl Drop for Lease {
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

#[cfg(test)]
mod tests {
    use super::*;

    const ROW: usize = 1000;

    fn key(row: u64) -> Key {
        Key { input: 0, row }
    }

    /// Serves one row a batch from blocks of `block` rows, and returns the rows of each decode.
    fn decodes(capacity: u64, block: u64, uses: &[u64], foreseen: bool) -> Vec<Vec<u64>> {
        let cache = Arc::new(Cache::new(capacity * weight(ROW), 100 * weight(ROW), weight(ROW)));
        (0..).zip(uses).filter(|_| foreseen).for_each(|(batch, &row)| cache.foresee(&[key(row)], batch));
        let mut decodes = Vec::new();
        for (batch, &row) in (0..).zip(uses) {
            let lease = cache.lease(vec![key(row)], Some(batch));
            if !lease.missing().is_empty() {
                let rows = cache.wanted_rows(0, row / block * block..(row / block + 1) * block);
                rows.iter().for_each(|&row| cache.insert(key(row), vec![row as u8; ROW]));
                decodes.push(rows);
            }
            assert_eq!(lease.rows().get(key(row)).unwrap()[0], row as u8);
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
