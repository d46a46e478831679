//! Getting a batch's rows into the cache, a block at a time, with the work shared between threads.

use std::sync::Arc;

use epifeed_core::{Plan, Read};

use super::Feed;
use super::cache::{Cache, Key, Lease, Row};
use super::member::Supply;
use crate::Result;
use crate::meter::{self, Stage};
use crate::parallel::Crew;
use crate::source::Item;
use crate::storage;
use crate::watch::Watch;

/// Fewer take less time than starting a thread does.
const DIRECT_READS_A_THREAD: usize = 64;

impl Feed {
    /// Loads the tables that a plan needs, and returns the rows of each of its other reads.
    pub(super) fn read(&self, plan: &Plan, lease: &Lease, threads: usize, watch: &Watch) -> Result<Vec<Row>> {
        self.tables.load(&plan.reads, watch)?;
        let cached = self.gather(lease, watch)?;
        let reads = plan.reads.iter().filter(|read| self.tables.rows(read).is_none());
        let direct = Vec::from_iter(reads.clone().filter(|read| !self.is_cached(read.input)));
        let crew = Crew { threads: threads.min(direct.len() / DIRECT_READS_A_THREAD), watch: watch.clone() };
        let direct = crew.share(&direct, |read, watch| {
            let supply @ Supply { source, input, .. } = &self.supplies[read.input as usize];
            meter::timed(Stage::Decoding, || source.read_rows(input.field, supply.rows(read), watch).map(Arc::new))
        });
        // The cache holds rows apart, and the core wants those of one read side by side.
        let (mut direct, mut rest) = (direct?.into_iter(), &cached[..]);
        let rows = reads.map(|read| {
            if !self.is_cached(read.input) {
                return direct.next().expect("read above");
            }
            match rest.split_off(..read.count as usize).expect("one entry for each key") {
                [row] => row.clone(),
                rows => Arc::new(rows.iter().map(|row| &row[..]).collect::<Vec<_>>().concat()),
            }
        });
        Ok(rows.collect())
    }

    /// Has the whole crew open the files of one batch, which would otherwise fall to one thread.
    /// Failures come again in the real read.
    pub(super) fn index_files(&self, lease: &Lease, crew: &Crew) {
        let index = |key: &Key, watch: &Watch| {
            let Supply { source, input, .. } = &self.supplies[key.input as usize];
            meter::timed(Stage::Reading, || source.block(input.field, key.row, watch).map(drop))
        };
        let mut keys = lease.missing();
        keys.dedup_by_key(|key| (key.input, self.supplies[key.input as usize].source.episodes().of_row(key.row)));
        crew.ordered("", &keys, index, Ok).ok();
    }

    /// Brings what a plan needs out of object storage, many requests at a time, and returns its size.
    /// Bad data is left for the real read to find.
    pub(super) fn fetch_ahead(&self, plan: &Plan, cache: &Cache, watch: &Watch) -> Result<u64> {
        let is_needed = |read: &&Read| {
            let supply = &self.supplies[read.input as usize];
            let is_missing = || supply.rows(read).any(|row| !cache.has(Key { input: read.input, row }));
            supply.is_remote && if self.is_cached(read.input) { is_missing() } else { self.tables.rows(read).is_none() }
        };
        let extents = |read: &&Read, watch: &Watch| {
            let supply @ Supply { source, input, .. } = &self.supplies[read.input as usize];
            if self.tables.holds(read.input) {
                self.tables.load(&[**read], watch).ok();
                return Ok(Vec::new());
            }
            let blocks = source.blocks(input.field, supply.rows(read), watch).unwrap_or_default();
            Ok(blocks
                .into_iter()
                .flat_map(|block| source.extents(input.field, block, watch).unwrap_or_default())
                .collect())
        };
        let (reads, crew) = (
            Vec::from_iter(plan.reads.iter().filter(is_needed)),
            Crew { threads: storage::REQUESTS, watch: watch.clone() },
        );
        storage::fetch_ahead(crew.map("", &reads, extents)?.into_iter().flatten().collect(), &crew)
    }

    /// Returns one row for each of the lease's keys.
    ///
    /// A thread decodes the blocks that no other has claimed, and waits for the rest.
    pub(super) fn gather(&self, lease: &Lease, watch: &Watch) -> Result<Vec<Row>> {
        loop {
            if let Some(rows) = lease.rows() {
                return Ok(rows);
            }
            let (seen, missing) = (lease.cache.releases(), lease.missing());
            let mut rest = &missing[..];
            while let [first, ..] = *rest {
                watch.check()?;
                let supply = &self.supplies[first.input as usize];
                let block = meter::timed(Stage::Reading, || supply.source.block(supply.input.field, first.row, watch))?;
                let count = rest.iter().take_while(|key| key.input == first.input && key.row < block.end).count();
                let ours = rest.split_off(..count).expect("counted above");
                let Some(mut claim) = lease.cache.claim(first, block.clone()) else { continue };
                claim.rows.retain(|&row| supply.uses(row));
                let decode = |rows: &[u64]| {
                    let work = || meter::timed(Stage::Decoding, || self.decode(first.input, rows, lease.cache, watch));
                    if !supply.input.is_picture() {
                        return work();
                    }
                    let is_encoded = supply.source.is_encoded(supply.input.field);
                    meter::counting_frames(if is_encoded { rows.len() as u64 } else { block.end - block.start }, work)
                };
                // Damage in a row that we only meant to keep for later must not fail this batch.
                if let Err(error) = decode(&claim.rows) {
                    if claim.rows.len() <= ours.len() {
                        return Err(error);
                    }
                    decode(&ours.iter().map(|key| key.row).collect::<Vec<_>>())?;
                }
            }
            if !lease.missing().is_empty() {
                lease.cache.wait_for_release(seen);
            }
        }
    }

    /// `rows` ascend, share a block, and are at least one.
    fn decode(&self, input: u32, rows: &[u64], cache: &Cache, watch: &Watch) -> Result<()> {
        let supply = &self.supplies[input as usize];
        let (source, field) = (&supply.source, supply.input.field);
        if supply.has_items {
            let mut keep = |row, item: Item| {
                let bytes = match item {
                    Item::Frame(frame) => meter::timed(Stage::Resizing, || self.core.prepare(input, frame))?,
                    Item::Text(text) => text.into(),
                };
                cache.insert(Key { input, row }, bytes);
                Ok(())
            };
            return source.read_items(field, rows, &mut keep, watch);
        }
        let span = rows[0]..rows[rows.len() - 1] + 1;
        let bytes = source.read_rows(field, span.clone(), watch)?;
        let row_bytes = bytes.len() / (span.end - span.start) as usize;
        for &row in rows {
            cache.insert(Key { input, row }, bytes[(row - span.start) as usize * row_bytes..][..row_bytes].into());
        }
        Ok(())
    }
}
