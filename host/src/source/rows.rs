//! Cutting a source's rows into the pieces that are best read in one go.

use std::ops::Range;

use epifeed_core::FieldKind;

use super::{Deliver, Item, Source};
use crate::Result;
use crate::runtime::Context;

/// Episodes whose rows of a field are best read in one go.
#[derive(Clone, Debug)]
pub(crate) struct Segment {
    pub episodes: Vec<u32>,
    pub rows: Range<u64>,
}

impl dyn Source {
    /// Those of an episode's rows that a field has, with its final row if it has one.
    pub fn rows_of(&self, field: usize, episode: usize) -> Range<u64> {
        let stored = &self.catalog().fields[field];
        let rows = self.episodes().rows(episode);
        match stored.lengths.get(episode) {
            Some(length) if rows.start + length < rows.end => rows.start..rows.start + length,
            _ if stored.has_final_row => self.episodes().span(episode),
            _ => rows,
        }
    }

    /// As [`Self::rows_of`], without a final row.
    pub fn step_rows_of(&self, field: usize, episode: usize) -> Range<u64> {
        let rows = self.rows_of(field, episode);
        rows.start..rows.end.min(self.episodes().rows(episode).end)
    }

    /// Groups ascending, non-empty episodes so that few blocks of a field of numbers are decoded twice.
    pub fn segments(&self, field: usize, episodes: &[u32], context: &Context) -> Result<Vec<Segment>> {
        /// Past this size, decoding one block twice is a small share of the work.
        const AMPLE_BYTES: u64 = 4 << 20;
        let stored = &self.catalog().fields[field];
        let row_bytes = stored.elements().saturating_mul(stored.dtype.size() as u64);
        let mut segments: Vec<Segment> = Vec::new();
        for &episode in episodes {
            let rows = self.episodes().span(episode as usize);
            if let Some(last) = segments.last_mut() {
                let block_end = self.block(field, last.rows.end - 1, context)?.end;
                let ample = (last.rows.end - last.rows.start).saturating_mul(row_bytes) >= AMPLE_BYTES;
                if rows.end <= block_end || (rows.start < block_end && !ample) {
                    last.episodes.push(episode);
                    last.rows.end = rows.end;
                    continue;
                }
            }
            segments.push(Segment { episodes: vec![episode], rows });
        }
        Ok(segments)
    }

    /// Passes on every row of `rows` of a field of pictures or free text, a block at a time.
    pub fn read_all_items(
        &self,
        field: usize,
        rows: Range<u64>,
        deliver: &mut Deliver,
        context: &Context,
    ) -> Result<()> {
        for block in self.blocks(field, rows, context)? {
            context.check()?;
            self.read_as_items(field, &Vec::from_iter(block), deliver, context)?;
        }
        Ok(())
    }

    /// These rows of a field of free text or labels.
    pub fn read_texts(&self, field: usize, rows: Range<u64>, context: &Context) -> Result<Vec<String>> {
        if let FieldKind::Labels(texts) = &self.catalog().fields[field].kind {
            let text = |label: &[u8; 4]| texts.get(u32::from_le_bytes(*label) as usize).cloned().unwrap_or_default();
            return Ok(self.read_rows(field, rows, context)?.as_chunks().0.iter().map(text).collect());
        }
        let mut texts = Vec::new();
        let mut keep = |_, item: Item| {
            if let Item::Text(text) = item {
                texts.push(String::from_utf8_lossy(text).into_owned());
            }
            Ok(())
        };
        self.read_all_items(field, rows, &mut keep, context)?;
        Ok(texts)
    }

    /// Cuts `rows` where one block ends and the next begins.
    pub fn blocks(&self, field: usize, mut rows: Range<u64>, context: &Context) -> Result<Vec<Range<u64>>> {
        let mut blocks = Vec::new();
        while !rows.is_empty() {
            let end = self.block(field, rows.start, context)?.end.min(rows.end);
            blocks.push(std::mem::replace(&mut rows.start, end)..end);
        }
        Ok(blocks)
    }
}

impl Segment {
    /// An episode's part of the segment's `bytes`.
    pub fn slice<'a>(&self, bytes: &'a [u8], rows: Range<u64>) -> &'a [u8] {
        let row_bytes = bytes.len() / (self.rows.end - self.rows.start) as usize;
        &bytes[(rows.start - self.rows.start) as usize * row_bytes..(rows.end - self.rows.start) as usize * row_bytes]
    }
}
