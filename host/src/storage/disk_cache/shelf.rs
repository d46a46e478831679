//! Reading and adding the entries of one field.

use std::io::{self, Write};
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;
use std::{fs, iter};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::inventory::{LABEL, Label, NAME_LENGTH};
use super::ledger::Ledger;
use super::locked::Locked;
use super::part::{CELL_BYTES, Part, PartPath, Record, rows_around};
use super::{DatasetCache, DiskCache, Tag, open_to_read, open_to_write};
use crate::Result;
use crate::runtime::Context;
use crate::runtime::meter::Stage;
use crate::runtime::tasks::{decode, encode};
use crate::storage::sha256;

/// A writer gathers about this much, so that rows which are decoded together lie together.
const GATHERED_BYTES: usize = 4 << 20;

/// Where an entry belongs, and what it must have been made from. Lists of slots ascend by row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Slot {
    pub row: u64,
    pub tag: Tag,
}

type Entry = (Slot, Vec<u8>);

/// Where new entries may find room.
#[derive(Clone, Copy, PartialEq)]
enum Room {
    Free,
    ByEviction,
}

/// It fails nobody. What cannot be read is absent, and what cannot be written is left out.
pub(crate) struct Shelf {
    cache: Arc<DiskCache>,
    folder: PathBuf,
    label: Label,
}

fn share_a_part(a: &Slot, b: &Slot) -> bool {
    rows_around(a.row).contains(&b.row)
}

/// The record that lies in each slot, whatever its tag. The slots share a part.
fn records_in(part: &Part<impl Deref<Target = fs::File>>, slots: &[Slot]) -> Vec<Option<Record>> {
    let first = slots[0].row;
    let records = part.records(first..slots[slots.len() - 1].row + 1).unwrap_or_default();
    slots.iter().map(|slot| *records.get((slot.row - first) as usize)?).collect()
}

impl Shelf {
    pub(super) fn new(DatasetCache { cache, dataset, selection }: &DatasetCache, contents: &str, method: &str) -> Self {
        let key = format!("{:?}", [dataset, selection, contents, method]);
        let name = &sha256(key.as_bytes())[..NAME_LENGTH];
        cache.claims.add(name);
        let label = Label { dataset: dataset.clone(), contents: contents.into() };
        let shelf = Self { cache: cache.clone(), folder: cache.root.join(name), label };
        shelf.write_label().ok();
        shelf
    }

    /// The most that a shelf takes for `rows` of this size, in a dataset of `total_rows`.
    pub fn most_bytes(rows: u64, row_bytes: usize, total_rows: u64) -> u64 {
        let tables = rows_around(total_rows).end.saturating_mul(CELL_BYTES as u64 + 1);
        rows.saturating_mul(row_bytes as u64 + 1).saturating_add(tables)
    }

    /// Fails while the shelf has no folder, which comes with its first entry.
    fn write_label(&self) -> io::Result<()> {
        let mut file = open_to_write(&self.folder.join(LABEL))?;
        let text = serde_json::to_vec(&self.label)?;
        file.write_all(&text)?;
        file.set_len(text.len() as u64)
    }

    fn part(&self, row: u64) -> PartPath {
        PartPath::of_row(&self.folder, row)
    }

    /// Passes on the entries that are there and sound, each with its row.
    pub fn read(&self, slots: &[Slot], mut deliver: impl FnMut(u64, Vec<u8>), context: &Context) {
        for slots in slots.chunk_by(share_a_part) {
            let mut read = || {
                let Ok(part) = self.part(slots[0].row).open() else { return Vec::new() };
                let found = iter::zip(slots, records_in(&part, slots)).filter_map(|(slot, own)| Some((slot, own?)));
                let (current, mut useless): (Vec<_>, Vec<_>) = found.partition(|(slot, own)| slot.tag == own.tag);
                let entries = part.entries(&Vec::from_iter(current.iter().map(|(_, record)| *record)));
                for ((slot, record), entry) in iter::zip(current, entries) {
                    match entry {
                        Some(entry) => deliver(slot.row, entry),
                        None => useless.push((slot, record)),
                    }
                }
                useless
            };
            let useless = context.timed(Stage::Reading, &mut read);
            self.discard(&useless, context);
        }
    }

    /// The slot's entry, or else what `make` gives, which is then kept if there is room.
    ///
    /// It evicts nothing, since a dataset that is being opened has not yet claimed its other shelves.
    pub fn get_or_make<T: Serialize + DeserializeOwned>(
        &self,
        slot: Slot,
        make: impl FnOnce() -> Result<T>,
        context: &Context,
    ) -> Result<T> {
        let mut found = None;
        self.read(&[slot], |_, entry| found = decode(&entry).ok(), context);
        let keep = |made: &T| self.add(&[(slot, encode(made))], Room::Free, context);
        found.map_or_else(|| make().inspect(keep), Ok)
    }

    /// The slots that lack their entries. This reads only the tables, and so finds no damage.
    pub fn lacking(&self, slots: &[Slot], context: &Context) -> Vec<Slot> {
        let mut lacking = Vec::new();
        for slots in slots.chunk_by(share_a_part) {
            let records = self.part(slots[0].row).open().map(|part| records_in(&part, slots));
            let mut stale = Vec::new();
            for (slot, record) in iter::zip(slots, records.unwrap_or_else(|_| vec![None; slots.len()])) {
                if record.is_none_or(|record| record.tag != slot.tag) {
                    lacking.push(*slot);
                    stale.extend(record.map(|record| (slot, record)));
                }
            }
            self.discard(&stale, context);
        }
        lacking
    }

    /// The slots share a part.
    fn discard(&self, records: &[(&Slot, Record)], context: &Context) {
        let Some((first, _)) = records.first().filter(|_| !self.cache.is_paused_by_failure()) else { return };
        let discard = || {
            let part = self.part(first.row).lock(context)?;
            records.iter().try_for_each(|(slot, record)| part.discard(slot.row, *record))
        };
        self.note_outcome(discard(), context);
    }

    /// A file that has been deleted is made anew later, and work that was cancelled needs nothing.
    fn note_outcome(&self, outcome: io::Result<()>, context: &Context) {
        if let Some(error) =
            outcome.err().filter(|error| !matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::Interrupted))
        {
            self.cache.note_failure(&error, context);
        }
    }

    /// False while the cache is full or its disk fails. Decoding for its sake is then wasted.
    pub fn takes_entries(&self) -> bool {
        self.cache.takes_entries()
    }

    /// For the entries of these slots, in any order.
    pub fn writer<'a>(&'a self, slots: &'a [Slot], context: &'a Context) -> ShelfWriter<'a> {
        ShelfWriter { shelf: self, slots, context, gathered: Vec::new(), bytes: 0 }
    }

    /// Adds as many as there is room for. They share a part.
    fn add(&self, entries: &[Entry], room: Room, context: &Context) {
        if self.takes_entries() {
            self.note_outcome(context.timed(Stage::Reading, || self.append(entries, room, context)), context);
        }
    }

    fn append(&self, entries: &[Entry], room: Room, context: &Context) -> io::Result<()> {
        let path = self.part(entries[0].0.row);
        let part = path.lock(context).or_else(|error| match error.kind() {
            io::ErrorKind::NotFound => fs::create_dir_all(&self.folder).and_then(|()| path.lock(context)),
            _ => Err(error),
        })?;
        // Another process may have been decoding the same rows.
        let present = records_in(&part, &Vec::from_iter(entries.iter().map(|(slot, _)| *slot)));
        let is_new = |((slot, _), record): &(&Entry, Option<Record>)| record.is_none_or(|own| own.tag != slot.tag);
        let new = Vec::from_iter(iter::zip(entries, present).filter(is_new).map(|(entry, _)| entry));
        let before = part.length()?;
        let start = before.max(path.table_bytes());
        let ends = new.iter().scan(start, |end, (_, entry)| {
            *end += entry.len() as u64;
            Some(*end)
        });
        let ends = Vec::from_iter(ends);
        let granted = self.reserve(&part, &ends, room, context)?;
        match (before, granted) {
            (0, 0) if !part.is_deleted()? => fs::remove_file(&path.path)?,
            (0, _) => self.write_label()?,
            _ => {}
        }

        for ((slot, entry), end) in iter::zip(new, ends).take(granted) {
            let offset = end - entry.len() as u64;
            if let Err(error) = part.write(slot.row, slot.tag, entry, offset) {
                // A full disk must not use up the budget with bytes that it never took.
                Ledger::lock(&self.cache.root, context)
                    .and_then(|mut ledger| part.set_length(offset).and(ledger.recount()))
                    .ok();
                return Err(error);
            }
        }
        Ok(())
    }

    /// Lengthens the part to the last of `ends` that the budget allows, and returns how many that takes in.
    fn reserve(&self, part: &Part<Locked>, ends: &[u64], room: Room, context: &Context) -> io::Result<usize> {
        let Some(last) = ends.last() else { return Ok(0) };
        let before = part.length()?;
        let mut ledger = Ledger::lock(&self.cache.root, context)?;
        if room == Room::ByEviction {
            self.cache.make_room(&mut ledger, last - before)?;
        }
        let granted = ends.partition_point(|end| ledger.used + (end - before) <= self.cache.budget);
        let Some(end) = ends[..granted].last() else { return Ok(0) };
        if part.is_deleted()? {
            return Err(io::ErrorKind::NotFound.into());
        }
        part.set_length(*end)?;
        ledger.set(ledger.used + (end - before)).map(|()| granted)
    }
}

impl Drop for Shelf {
    fn drop(&mut self) {
        open_to_read(&self.folder.join(LABEL)).and_then(|label| label.set_modified(SystemTime::now())).ok();
    }
}

/// Writes what is left when it is dropped.
pub(crate) struct ShelfWriter<'a> {
    shelf: &'a Shelf,
    slots: &'a [Slot],
    context: &'a Context,
    gathered: Vec<Entry>,
    bytes: usize,
}

impl ShelfWriter<'_> {
    /// Passes over a row that is none of its slots'.
    pub fn add(&mut self, row: u64, entry: impl FnOnce() -> Vec<u8>) {
        let Ok(position) = self.slots.binary_search_by_key(&row, |slot| slot.row) else { return };
        let entry = entry();
        self.bytes += entry.len();
        self.gathered.push((self.slots[position], entry));
        if self.bytes >= GATHERED_BYTES {
            self.flush();
        }
    }

    fn flush(&mut self) {
        let Self { shelf, context, gathered, .. } = self;
        gathered.sort_by_key(|(slot, _)| slot.row);
        for entries in gathered.chunk_by(|a, b| share_a_part(&a.0, &b.0)) {
            shelf.add(entries, Room::ByEviction, context);
        }
        gathered.clear();
        self.bytes = 0;
    }
}

impl Drop for ShelfWriter<'_> {
    fn drop(&mut self) {
        self.flush();
    }
}
