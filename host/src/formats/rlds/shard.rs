//! One file of records, and what the cache folder keeps of it.
//!
//! The index and the records' tables of offsets lie under `rlds-1` there, and serve for as long as the shard is the
//! same. A table takes up to 5 bytes a step and 32 bytes an episode for each field. If the folder cannot be written,
//! each run does that work again.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use super::features::{Column, Schema};
use super::index::{Index, Record};
use super::info::ListedShard;
use super::offsets::{Offsets, build_table};
use super::window::{PAGE_BYTES, Window};
use crate::error::UnlessOutage;
use crate::runtime::Context;
use crate::storage::{CacheFile, Extent, File, KeptFile, Location, Tag};
use crate::{Error, Result};

/// Of the index and the tables in the cache folder. Raise it when their bytes or their meaning change.
const CACHE_VERSION: u32 = 1;

pub(super) struct Shard {
    pub location: Location,
    records: Vec<std::result::Result<Record, Arc<Error>>>,
    file: Result<KeptFile>,
    /// Of this version of the file, as it is read by this schema.
    tag: Option<Tag>,
    /// Each table has a place of its own in it, which follows from the index. Absent if the index could not be kept.
    tables: Option<CacheFile>,
}

impl Shard {
    /// Also returns the texts that its records' tasks are positions in. `reading` stands for the schema.
    /// Fails only on an outage.
    pub fn open(
        listed: &ListedShard,
        schema: &Schema,
        reading: &str,
        context: &Context,
    ) -> Result<(Self, Vec<String>)> {
        let ListedShard { location, episodes } = listed;
        let file = KeptFile::new(location, context).unless_outage()?;
        let tag = file.as_ref().ok().and_then(|file| Tag::of([&file.handle], &format!("{episodes} {reading}")));
        let cache = |kind: &str| Some(CacheFile::shared(&format!("rlds-{CACHE_VERSION}/{}.{kind}", tag?)));
        let kept = cache("index").and_then(|cache| Index::from_bytes(&cache.read()?));
        let (index, is_kept) = match (kept, &file) {
            (Some(index), _) => (index, true),
            (None, Ok(file)) => {
                let index = Index::build(&mut Window::new(&*file.open()?, PAGE_BYTES, context), schema, *episodes)?;
                let is_kept = cache("index").zip(index.to_bytes()).is_some_and(|(cache, bytes)| cache.write(&bytes));
                (index, is_kept)
            }
            (None, Err(error)) => (Index::failed(error.clone(), *episodes), false),
        };
        let tables = cache("tables").filter(|_| is_kept);
        Ok((Self { location: location.clone(), records: index.records, file, tag, tables }, index.texts))
    }

    /// Makes its records' tasks positions in another list.
    pub fn renumber_tasks(&mut self, positions: &[u32]) {
        for record in self.records.iter_mut().flatten() {
            record.task = positions.get(record.task as usize).copied().unwrap_or_default();
        }
    }

    pub fn record(&self, position: usize) -> Result<&Record> {
        self.records[position].as_ref().map_err(|error| Error::clone(error))
    }

    /// A record that cannot be read has one step that fails, so that it is refused and not skipped.
    pub fn steps(&self) -> impl Iterator<Item = u64> {
        self.records.iter().map(|record| record.as_ref().map_or(1, |record| record.steps.into()))
    }

    pub fn file(&self) -> Result<Cow<'_, File>> {
        self.file.as_ref().map_err(Error::clone)?.open()
    }

    pub fn extent(&self, range: Range<u64>) -> Option<Extent> {
        self.file.as_ref().ok()?.handle.extent(range)
    }

    /// Nothing, if a change to the file might go unseen.
    pub fn tag(&self) -> Option<Tag> {
        self.tag
    }

    pub fn keeps_tables(&self) -> bool {
        self.tables.is_some()
    }

    /// The offsets of the `chosen` columns of a record, whose predecessors here have `earlier_steps` in all.
    pub fn table(
        &self,
        position: usize,
        earlier_steps: u64,
        columns: &[Column],
        chosen: Range<usize>,
        context: &Context,
    ) -> Result<Vec<Offsets>> {
        let record = self.record(position)?;
        let steps = u64::from(record.steps);
        let room =
            |columns: &[Column], steps| columns.iter().map(|it| Offsets::most_stored_bytes(it, steps)).sum::<u64>();
        // A record's room is a fixed part and a part for each step.
        let fixed = room(columns, 0);
        let start =
            position as u64 * fixed + (room(columns, earlier_steps) - fixed) + room(&columns[..chosen.start], steps);
        let slot = start..start + room(&columns[chosen.clone()], steps);

        let kept = self.tables.as_ref().and_then(|tables| postcard::from_bytes(&tables.read_slot(slot.clone())?).ok());
        if let Some(table) = kept {
            return Ok(table);
        }
        let file = self.file()?;
        let table =
            build_table(&mut Window::new(&file, PAGE_BYTES, context), record.contents(), steps, &columns[chosen])?;
        if let Some((tables, bytes)) = self.tables.as_ref().zip(postcard::to_allocvec(&table).ok()) {
            tables.write_slot(slot, &bytes);
        }
        Ok(table)
    }
}
