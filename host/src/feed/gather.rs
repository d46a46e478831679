//! Getting a batch's rows into the cache, a block at a time, with the work shared between threads.

use super::Feed;
use super::cache::{Cache, Key, Lease, Row};
use crate::Result;
use crate::source::{Item, has_items};
use crate::watch::Watch;

impl Feed {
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
                let block = self.source.block(self.sampler.inputs()[first.input as usize].field, first.row, watch)?;
                let count = rest.iter().take_while(|key| key.input == first.input && key.row < block.end).count();
                let ours = rest.split_off(..count).expect("counted above");
                let Some(mut claim) = lease.cache.claim(first, block) else { continue };
                claim.rows.retain(|&row| self.uses(row));
                // Damage in a row that we only meant to keep for later must not fail this batch.
                if let Err(error) = self.decode(first.input, &claim.rows, lease.cache, watch) {
                    if claim.rows.len() <= ours.len() {
                        return Err(error);
                    }
                    self.decode(first.input, &ours.iter().map(|key| key.row).collect::<Vec<_>>(), lease.cache, watch)?;
                }
            }
            if !lease.missing().is_empty() {
                lease.cache.wait_for_release(seen);
            }
        }
    }

    /// A chunk may reach into episodes that the recipe leaves out.
    fn uses(&self, row: u64) -> bool {
        self.sampler.episodes().binary_search(&(self.source.episodes().of_row(row) as u32)).is_ok()
    }

    /// `rows` ascend, share a block, and are at least one.
    fn decode(&self, input: u32, rows: &[u64], cache: &Cache, watch: &Watch) -> Result<()> {
        let field = self.sampler.inputs()[input as usize].field;
        if has_items(&self.catalog.fields[field]) {
            let mut keep = |row, item: Item| {
                let bytes = match item {
                    Item::Frame(frame) => self.core.prepare(input, frame)?,
                    Item::Text(text) => text.into(),
                };
                cache.insert(Key { input, row }, bytes);
                Ok(())
            };
            return self.source.read_items(field, rows, &mut keep, watch);
        }
        let span = rows[0]..rows[rows.len() - 1] + 1;
        let bytes = self.source.read_rows(field, span.clone(), watch)?;
        let row_bytes = bytes.len() / (span.end - span.start) as usize;
        for &row in rows {
            cache.insert(Key { input, row }, bytes[(row - span.start) as usize * row_bytes..][..row_bytes].into());
        }
        Ok(())
    }
}
