//! Getting a plan's rows into the cache a block at a time, and from there into the core.

use std::borrow::Cow;
use std::ops::Range;

use epifeed_core::pixel::Frame;
use epifeed_core::{Plan, Read, Tensor};

use super::batcher::Batcher;
use super::cache::{Key, Lease, LeasedRows};
use super::entry::{Decoded, Prepare, decode_rows};
use super::input::BoundInput;
use crate::Result;
use crate::engine::{Allocate, Buffer};
use crate::runtime::Context;
use crate::runtime::meter::{Count, Stage};
use crate::storage::Slot;

/// A chunk or keyframe interval of one input.
pub(super) struct Block {
    pub input: u32,
    pub rows: Range<u64>,
    /// The rows of it that a sample reads. They ascend.
    pub needed: Vec<Key>,
}

/// How many of a slice's rows were not in memory.
#[derive(Clone, Copy, Default)]
pub(super) struct Loaded {
    pub from_disk: u64,
    pub decoded: u64,
}

impl Batcher {
    pub(super) fn input(&self, input: u32) -> &BoundInput {
        &self.feed.inputs[input as usize]
    }

    /// The cache entries that a plan needs and that are not resident, sorted and each once.
    pub(super) fn keys(&self, plan: &Plan) -> Vec<Key> {
        if self.feed.is_resident() {
            return Vec::new();
        }
        let cached = plan.reads.iter().filter(|read| self.feed.is_cached(read.input));
        let keys = cached.flat_map(|read| self.input(read.input).rows(read).map(|row| Key { input: read.input, row }));
        let mut keys: Vec<Key> = keys.filter(|&key| self.cache.resident(key).is_none()).collect();
        keys.sort_unstable();
        keys.dedup();
        keys
    }

    /// The most that a slice holds of rows while it is made. `keys` are the plan's.
    pub(super) fn row_bytes(&self, plan: &Plan, keys: &[Key]) -> u64 {
        let leased = keys.iter().map(|key| self.input(key.input).largest_row_bytes());
        // These are read or joined into memory of their own.
        let copied = plan
            .reads
            .iter()
            .filter(|read| !self.feed.tables.holds(read.input) && (read.count > 1 || self.input(read.input).is_direct));
        leased.chain(copied.map(|read| u64::from(read.count) * self.input(read.input).largest_row_bytes())).sum()
    }

    /// Takes from sorted `keys` the first, and those that are decoded with it. This may index a video.
    pub(super) fn split_block(&self, keys: &mut &[Key], context: &Context) -> Result<Block> {
        let first = keys[0];
        let bound = self.input(first.input);
        let context = &context.about(bound.label.as_ref());
        let rows = context.timed(Stage::Reading, || bound.source.block(bound.input.field, first.row, context))?;
        let count = keys.partition_point(|key| key.input == first.input && key.row < rows.end);
        Ok(Block { input: first.input, rows, needed: keys.split_off(..count).expect("counted above").into() })
    }

    /// Decodes a block's needed rows into the caches, and with them those that other samples wait for or will need.
    pub(super) fn load_block(&self, block: &Block, context: &Context) -> Result<Loaded> {
        // Another task or process may have decoded them while this one waited for its turn.
        let from_disk = self.keep_entries(self.read_entries(&block.needed, context)?, context);
        let still_needed = || Vec::from_iter(self.cache.missing(&block.needed).iter().map(|key| key.row));
        let needed = still_needed();
        let loaded = Loaded { from_disk, decoded: needed.len() as u64 };
        if needed.is_empty() {
            return Ok(loaded);
        }
        let bound = self.input(block.input);
        let mut wanted = self.cache.wanted_rows(block.input, block.rows.clone());
        wanted.retain(|&row| bound.uses(row));
        let (rows, slots) = bound.plan_decode(block, &needed, wanted, context)?;
        let is_one_run = rows.len() == needed.len() && needed.is_sorted_by(|a, b| a + 1 == *b);
        let decode = |rows: &[u64]| self.decode(block, rows, &slots, context);
        match decode(&rows) {
            // Damage in a row that this slice does not read must not fail it, even between two that it does.
            Err(error) if !error.is_outage() && !is_one_run => {
                still_needed().chunk_by(|a, b| a + 1 == *b).try_for_each(decode)?
            }
            decoded => decoded?,
        }
        Ok(loaded)
    }

    /// `rows` ascend, and lie in the block. Those that have one of `slots` go to the disk too.
    fn decode(&self, block: &Block, rows: &[u64], slots: &[Slot], context: &Context) -> Result<()> {
        let BoundInput { source, input, label, shelf, .. } = self.input(block.input);
        let context = &context.about(label.as_ref());
        let mut writer = shelf.as_ref().map(|shelf| shelf.writer(slots, context));
        let keep = |row, decoded: Decoded| {
            writer.iter_mut().for_each(|writer| writer.add(row, || decoded.entry()));
            self.keep(Key { input: block.input, row }, decoded.bytes);
        };
        let prepare = self.preparer(block.input);
        let work = || {
            context
                .timed(Stage::Decoding, || decode_rows(&**source, input.field, rows, prepare.as_deref(), keep, context))
        };
        if !input.is_picture() {
            return work();
        }
        let is_encoded = source.layout(input.field).is_encoded;
        context.counting_frames(if is_encoded { rows.len() as u64 } else { block.rows.end - block.rows.start }, work)
    }

    /// Nothing, unless the input is a picture.
    pub(super) fn preparer(&self, input: u32) -> Option<Box<Prepare<'_>>> {
        let prepare = move |frame: &Frame| self.feed.core.prepare(input, frame);
        self.input(input).input.is_picture().then(|| Box::new(prepare) as Box<Prepare>)
    }

    pub(super) fn keep(&self, key: Key, row: Vec<u8>) {
        self.input(key.input).note_row(row.len());
        self.cache.insert(key, row);
    }

    /// Makes a plan's tensors. Its parts of the tables have been read, and its keys are resident or in the lease.
    pub(super) fn assemble(
        &self,
        plan: &Plan,
        lease: Option<&Lease>,
        loaded: Loaded,
        allocate: &mut Allocate,
        context: &Context,
    ) -> Result<Vec<Tensor<Buffer>>> {
        let leased = lease.map(Lease::rows).unwrap_or_default();
        let mut rows = Vec::with_capacity(plan.reads.len());
        for read in &plan.reads {
            rows.push(match self.feed.tables.rows(read) {
                Some(rows) => Cow::Borrowed(rows),
                None => self.rows_beyond_tables(read, &leased, context)?,
            });
        }
        if context.meter().is_some() && !self.feed.is_resident() {
            self.count_rows(plan, loaded, context);
        }
        let rows = Vec::from_iter(rows.iter().map(|rows| &rows[..]));
        context.timed(Stage::Assembling, || self.feed.core.assemble(&plan.token, &rows, allocate))
    }

    fn count_rows(&self, plan: &Plan, Loaded { from_disk, decoded }: Loaded, context: &Context) {
        let cached = plan.reads.iter().filter(|read| self.feed.is_cached(read.input));
        let pictures = cached.clone().filter(|read| self.input(read.input).input.is_picture());
        let rows: u64 = cached.map(|read| u64::from(read.count)).sum();
        context.count(Count::FramesUsed, pictures.count() as u64);
        context.count(Count::RowsFromMemory, rows.saturating_sub(from_disk + decoded));
        context.count(Count::RowsFromDisk, from_disk);
        context.count(Count::RowsFromDataset, decoded);
    }

    fn rows_beyond_tables<'a>(
        &'a self,
        read: &Read,
        leased: &'a LeasedRows,
        context: &Context,
    ) -> Result<Cow<'a, [u8]>> {
        let bound = self.input(read.input);
        let rows = bound.rows(read);
        if !self.feed.is_cached(read.input) {
            let read = || bound.source.read_rows(bound.input.field, rows, context);
            return context.timed(Stage::Decoding, read).map(Cow::Owned);
        }
        let cached = |row| {
            let key = Key { input: read.input, row };
            self.cache.resident(key).or_else(|| leased.get(key)).expect("its block was loaded")
        };
        // The cache holds rows apart, and the core wants those of one read side by side.
        Ok(if read.count == 1 { cached(rows.start).into() } else { Vec::from_iter(rows.map(cached)).concat().into() })
    }
}
