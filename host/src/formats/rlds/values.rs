//! The rows of one column of one record, read by their offsets.

use std::ops::Range;
use std::sync::Arc;

use epifeed_core::Dtype;

use super::example::{FLOAT_BYTES, read_values};
use super::features::{Column, Encoding};
use super::offsets::Offsets;
use super::shard::Shard;
use super::window::Window;
use super::wire::take_varint;
use crate::codecs::compression::Compression;
use crate::runtime::Context;
use crate::{Error, Result};

/// The most that zlib can shrink by.
const MAX_ZLIB_RATIO: usize = 1032;

/// A column that fits its declaration. Its rows count from the record's first.
pub(super) struct StoredColumn<'a> {
    pub column: &'a Column,
    pub shard: &'a Shard,
    /// Of the record's contents.
    pub origin: u64,
    pub table: Arc<Vec<Offsets>>,
    /// In the table.
    pub position: usize,
}

impl StoredColumn<'_> {
    /// The bytes of the shard that hold these rows.
    pub fn stretch(&self, rows: Range<u64>) -> Range<u64> {
        let within = self.table[self.position].stretch(self.column, rows);
        self.origin + within.start..self.origin + within.end
    }

    pub fn damaged(&self, row: u64, cause: &str) -> Error {
        Error::damaged(&self.shard.location, format!("{:?}, step {row}: {cause}", self.column.key))
    }

    /// TensorFlow's strings may hold any bytes.
    pub fn text<'s>(&self, row: u64, string: &'s [u8]) -> Result<&'s str> {
        str::from_utf8(string).map_err(|_| {
            let cause = format!("{:?}, step {row}: it is not text in UTF-8", self.column.key);
            Error::data(&self.shard.location, cause, "leave the episode out of the recipe")
        })
    }

    /// Passes each row of a column of strings to `visit`, with its number.
    pub fn strings(
        &self,
        rows: Range<u64>,
        mut visit: impl FnMut(u64, &[u8]) -> Result<()>,
        context: &Context,
    ) -> Result<()> {
        let file = self.shard.file()?;
        let mut window = Window::new(&file, 0, context);
        let mut unread = rows.clone();
        let changed = |row| self.damaged(row, "it is no longer where it was when the record was first read");
        read_values(&mut window, self.stretch(rows.clone()), |string| {
            visit(unread.next().ok_or_else(|| changed(rows.start))?, string)
        })?;
        unread.next().map_or(Ok(()), |row| Err(changed(row)))
    }

    /// In the field's type.
    pub fn numbers(&self, rows: Range<u64>, context: &Context) -> Result<Vec<u8>> {
        let dtype = self.column.field.dtype;
        let count = ((rows.end - rows.start) * self.column.values_a_row()) as usize;
        let malformed = || self.damaged(rows.start, "its numbers are not well-formed");
        match self.column.encoding {
            Encoding::Floats => {
                let (packed, skipped) = self.packed(rows.clone(), context)?;
                let size = FLOAT_BYTES as usize;
                let own = packed.get(skipped * size..(skipped + count) * size).ok_or_else(malformed)?;
                Ok(Dtype::Float32.cast(own.into(), dtype))
            }
            Encoding::Varints => {
                let (packed, skipped) = self.packed(rows.clone(), context)?;
                integers(&packed, skipped, count, dtype).ok_or_else(malformed)
            }
            _ => {
                let mut out = Vec::new();
                let append =
                    |row, string: &[u8]| self.append_array(string, &mut out).map_err(|cause| self.damaged(row, &cause));
                self.strings(rows.clone(), append, context).map(|()| out)
            }
        }
    }

    /// Packed numbers that hold these rows, and how many of them come before the first.
    fn packed(&self, rows: Range<u64>, context: &Context) -> Result<(Vec<u8>, usize)> {
        let file = self.shard.file()?;
        let stretch = self.stretch(rows.clone());
        if !matches!(self.table[self.position], Offsets::Scattered(_)) {
            return Ok((file.bytes(stretch, context)?, 0));
        }
        let mut packed = Vec::new();
        read_values(&mut Window::new(&file, 0, context), stretch, |numbers| {
            packed.extend_from_slice(numbers);
            Ok(())
        })?;
        Ok((packed, (rows.start * self.column.values_a_row()) as usize))
    }

    /// `string` is one row. An error is a plain cause.
    fn append_array(&self, string: &[u8], out: &mut Vec<u8>) -> std::result::Result<(), String> {
        let wanted = self.column.row_bytes() as usize;
        let before = out.len();
        match self.column.encoding {
            Encoding::Zlib => {
                out.extend(Compression::Zlib.decompress(string, wanted.min(string.len() * MAX_ZLIB_RATIO))?)
            }
            _ => out.extend_from_slice(string),
        }
        match out.len() - before {
            found if found == wanted => Ok(()),
            found => Err(format!("it has {found} bytes, and its shape in features.json calls for {wanted}")),
        }
    }
}

/// Each is an int64, which is cut down to the type as TensorFlow's cast does it.
fn integers(mut packed: &[u8], skipped: usize, count: usize, dtype: Dtype) -> Option<Vec<u8>> {
    for _ in 0..skipped {
        take_varint(&mut packed)?;
    }
    let mut out = Vec::with_capacity(count * dtype.size());
    for _ in 0..count {
        let value = take_varint(&mut packed)?;
        let value = if dtype == Dtype::Bool { u64::from(value != 0) } else { value };
        out.extend_from_slice(&value.to_le_bytes()[..dtype.size()]);
    }
    Some(out)
}
