//! Getting a plan's rows into the cache a block at a time, and from there into the core.

use std::borrow::Cow;
use std::ops::Range;

use epifeed_core::{Plan, Read, Tensor};

use super::batcher::Batcher;
use super::cache::{Key, Lease, LeasedRows};
use super::input::BoundInput;
use crate::Result;
use crate::engine::{Allocate, Buffer};
use crate::runtime::Context;
use crate::runtime::meter::{self, Stage};
use crate::source::Item;

/// A chunk or keyframe interval of one input.
pub(super) struct Block {
    pub input: u32,
    pub rows: Range<u64>,
    /// The rows of it that a sample reads. They ascend.
    pub needed: Vec<Key>,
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
        let rows = meter::timed(Stage::Reading, || bound.source.block(bound.input.field, first.row, context))?;
        let count = keys.partition_point(|key| key.input == first.input && key.row < rows.end);
        Ok(Block { input: first.input, rows, needed: keys.split_off(..count).expect("counted above").into() })
    }

    /// Decodes a block's needed rows into the cache, and with them those that other samples are waiting for or will need.
    pub(super) fn load_block(&self, block: &Block, context: &Context) -> Result<()> {
        let still_needed = || Vec::from_iter(self.cache.missing(&block.needed).iter().map(|key| key.row));
        let needed = still_needed();
        if needed.is_empty() {
            return Ok(());
        }
        let mut rows = self.cache.wanted_rows(block.input, block.rows.clone());
        rows.retain(|&row| self.input(block.input).uses(row));
        rows.extend(&needed);
        rows.sort_unstable();
        rows.dedup();
        let is_one_run = rows.len() == needed.len() && needed.is_sorted_by(|a, b| a + 1 == *b);
        match self.decode(block, &rows, context) {
            // Damage in a row that this slice does not read must not fail it, even between two that it does.
            Err(error) if !error.is_outage() && !is_one_run => {
                still_needed().chunk_by(|a, b| a + 1 == *b).try_for_each(|run| self.decode(block, run, context))
            }
            decoded => decoded,
        }
    }

    /// `rows` ascend, and lie in the block.
    fn decode(&self, block: &Block, rows: &[u64], context: &Context) -> Result<()> {
        let Some((&first, &last)) = rows.first().zip(rows.last()) else { return Ok(()) };
        let bound @ BoundInput { source, input, .. } = self.input(block.input);
        let context = &context.about(bound.label.as_ref());
        let keep = |row, bytes: Vec<u8>| {
            bound.note_row(bytes.len());
            self.cache.insert(Key { input: block.input, row }, bytes);
        };
        let read_items = || {
            let mut deliver = |row, item: Item| {
                let bytes = match item {
                    Item::Frame(frame) => meter::timed(Stage::Resizing, || self.feed.core.prepare(block.input, frame))?,
                    Item::Text(text) => text.into(),
                };
                keep(row, bytes);
                Ok(())
            };
            source.read_as_items(input.field, rows, &mut deliver, context)
        };
        let read_numbers = || {
            let bytes = source.read_rows(input.field, first..last + 1, context)?;
            let row_bytes = bytes.len() / (last + 1 - first) as usize;
            rows.iter().for_each(|&row| keep(row, bytes[(row - first) as usize * row_bytes..][..row_bytes].into()));
            Ok(())
        };
        let work = || meter::timed(Stage::Decoding, || if bound.has_items { read_items() } else { read_numbers() });
        if !input.is_picture() {
            return work();
        }
        let is_encoded = source.layout(input.field).is_encoded;
        meter::counting_frames(if is_encoded { rows.len() as u64 } else { block.rows.end - block.rows.start }, work)
    }

    /// Makes a plan's tensors. Its parts of the tables have been read, and its keys are resident or in the lease.
    pub(super) fn assemble(
        &self,
        plan: &Plan,
        lease: Option<&Lease>,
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
        meter::note_used(|| plan.reads.iter().filter(|read| self.input(read.input).input.is_picture()).count());
        let rows = Vec::from_iter(rows.iter().map(|rows| &rows[..]));
        meter::timed(Stage::Assembling, || self.feed.core.assemble(&plan.token, &rows, allocate))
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
            return meter::timed(Stage::Decoding, read).map(Cow::Owned);
        }
        let cached = |row| {
            let key = Key { input: read.input, row };
            self.cache.resident(key).or_else(|| leased.get(key)).expect("its block was loaded")
        };
        // The cache holds rows apart, and the core wants those of one read side by side.
        Ok(if read.count == 1 { cached(rows.start).into() } else { Vec::from_iter(rows.map(cached)).concat().into() })
    }
}
