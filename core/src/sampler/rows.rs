//! The rows that a host has read, as each field takes them.

use crate::dtype::Dtype;
use crate::error::{Error, Result};

/// An input as one pipeline reads it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Source {
    pub input: u32,
    pub dtype: Dtype,
    /// 0 where rows vary in length.
    pub row_bytes: usize,
    pub varies: bool,
}

/// The rows not yet used, in the order of the plan's reads.
pub(super) struct Rows<'a>(pub &'a [&'a [u8]]);

impl<'a> Rows<'a> {
    /// `count` rows of each source.
    #[inline]
    pub fn take(&mut self, sources: &[Source], count: u32) -> Result<&'a [&'a [u8]]> {
        let taken = self.0.split_off(..sources.len()).ok_or_else(Self::mismatch)?;
        let fits = |(source, rows): (&Source, &&[u8])| source.varies || rows.len() == source.row_bytes * count as usize;
        if sources.iter().zip(taken).all(fits) { Ok(taken) } else { Err(Self::mismatch()) }
    }

    #[cold]
    pub fn mismatch() -> Error {
        Error::Data("the rows differ in number or size from those that the plan asked for".into())
    }
}
