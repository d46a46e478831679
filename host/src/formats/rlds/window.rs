//! A shard's bytes by their positions, so that one parser serves a record in memory and one that is skipped through.

use std::fmt::Display;
use std::ops::Range;

use crate::runtime::Context;
use crate::storage::File;
use crate::{Error, Result};

/// Enough for the headers of several short entries.
pub(super) const PAGE_BYTES: u64 = 4 << 10;
/// Long stretches are read in pieces of this size.
pub(super) const PIECE_BYTES: u64 = 4 << 20;

/// Holds the bytes that were read last.
pub(super) struct Window<'a> {
    pub file: &'a File,
    context: &'a Context,
    /// No read is shorter, unless the file ends.
    pub least_bytes: u64,
    start: u64,
    bytes: Vec<u8>,
}

impl<'a> Window<'a> {
    pub fn new(file: &'a File, least_bytes: u64, context: &'a Context) -> Self {
        Self { file, context, least_bytes, start: 0, bytes: Vec::new() }
    }

    pub fn get(&mut self, range: Range<u64>) -> Result<&[u8]> {
        if range.is_empty() {
            return Ok(&[]);
        }
        if range.start < self.start || range.end > self.start + self.bytes.len() as u64 {
            self.context.check()?;
            let end = range.end.max(self.file.length().min(range.start + self.least_bytes));
            self.bytes = self.file.bytes(range.start..end, self.context)?;
            self.start = range.start;
        }
        Ok(&self.bytes[(range.start - self.start) as usize..(range.end - self.start) as usize])
    }

    /// Passes `visit` each piece of a range that may be too long to hold, with its position.
    pub fn visit_pieces(&mut self, range: Range<u64>, mut visit: impl FnMut(u64, &[u8])) -> Result<()> {
        for start in range.clone().step_by(PIECE_BYTES as usize) {
            visit(start, self.get(start..range.end.min(start + PIECE_BYTES))?);
        }
        Ok(())
    }

    pub fn damaged(&self, cause: impl Display) -> Error {
        Error::damaged(self.file.location(), cause)
    }

    /// As [`Self::damaged`], where the file may be no shard at all.
    pub fn unreadable(&self, cause: impl Display) -> Error {
        self.file.location().unreadable(cause, self.context)
    }
}
