//! A file as the Parquet library gets it, with the claims checked that it would act on blindly.
//!
//! What is not understood here is left to the library.

use std::io::BufReader;

use bytes::Bytes;
use parquet::errors::{ParquetError, Result};
use parquet::file::reader::{ChunkReader, Length};

use crate::storage::Reader;

const MAX_DEPTH: usize = 64;

/// A file as the Parquet library reads it.
pub(super) struct ParquetFile(pub Reader);

impl ParquetFile {
    fn bytes(&self, range: std::ops::Range<u64>) -> std::io::Result<Vec<u8>> {
        self.0.with_file(|file, context| file.bytes(range, context))
    }

    pub fn footer(&self) -> Option<Vec<u8>> {
        let end = self.len().checked_sub(8)?;
        let tail = self.bytes(end..self.len()).ok()?;
        let length = u32::from_le_bytes(*tail.strip_suffix(b"PAR1")?.first_chunk()?);
        self.bytes(end.checked_sub(length.into())?..end).ok()
    }
}

impl Length for ParquetFile {
    fn len(&self) -> u64 {
        self.0.file().length()
    }
}

impl ChunkReader for ParquetFile {
    type T = BufReader<Reader>;

    fn get_read(&self, start: u64) -> Result<Self::T> {
        Ok(BufReader::new(self.0.part(start.min(self.len())..self.len())))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        Ok(self.bytes(start..start.saturating_add(length as u64))?.into())
    }
}

/// Thrift's compact protocol.
fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let digits = bytes.split_off(..=bytes.iter().take(10).position(|&byte| byte < 128)?)?;
    Some(digits.iter().rev().fold(0, |number, &byte| number << 7 | u64::from(byte & 127)))
}

/// Passes on each whole number of a struct that is not negative, with the field ids that lead to it.
fn numbers(
    bytes: &mut &[u8],
    kind: u8,
    path: &mut Vec<u64>,
    visit: &mut dyn FnMut(&[u64], u64) -> Option<()>,
) -> Option<()> {
    match kind {
        _ if path.len() > 16 => None,
        1 | 2 => Some(()),
        3 => bytes.split_off(..1).map(drop),
        4..=6 => visit(path, varint(bytes)? >> 1),
        8 => varint(bytes).and_then(|length| bytes.split_off(..length as usize)).map(drop),
        9 => {
            let head = *bytes.split_off_first()?;
            let count = if head >> 4 == 15 { varint(bytes)? } else { u64::from(head >> 4) };
            path.push(0);
            (0..count.min(bytes.len() as u64)).try_for_each(|_| numbers(bytes, (head & 15).max(3), path, visit))?;
            path.pop().map(drop)
        }
        12 => {
            let mut id = 0;
            while let Some(head) = Some(*bytes.split_off_first()?).filter(|&head| head != 0) {
                id = if head >> 4 == 0 { varint(bytes)? >> 1 } else { id + u64::from(head >> 4) };
                path.push(id);
                numbers(bytes, head & 15, path, visit)?;
                path.pop();
            }
            visit(&[&path[..], &[0]].concat(), 0)
        }
        _ => None,
    }
}

/// The library follows a schema by recursion.
pub(super) fn schema_is_too_deep(mut footer: &[u8]) -> bool {
    // For each open group, its children still to come.
    let mut open = Vec::<u64>::new();
    let mut children = 0;
    numbers(&mut footer, 12, &mut Vec::new(), &mut |path, number| {
        match path {
            [2, 0, 5] => children = number,
            [2, 0, 0] => {
                open.last_mut().into_iter().for_each(|left| *left = left.saturating_sub(1));
                open.push(std::mem::take(&mut children));
                while open.pop_if(|left| *left == 0).is_some() {}
            }
            [4, ..] => return None,
            _ => {}
        }
        (open.len() <= MAX_DEPTH).then_some(())
    });
    open.len() > MAX_DEPTH
}

/// Looks at each page's header before the library does. The number is the most bytes that a page may have.
///
/// The library still inflates a gzip or Brotli page whole before it compares the size with the header's.
pub(super) struct Pages<R>(pub R, pub u64);

impl<R: ChunkReader> Length for Pages<R> {
    fn len(&self) -> u64 {
        self.0.len()
    }
}

impl<R: ChunkReader> ChunkReader for Pages<R> {
    type T = R::T;

    fn get_read(&self, start: u64) -> Result<R::T> {
        let head = self.0.get_bytes(start, self.len().saturating_sub(start).min(40) as usize)?;
        let mut bytes = 0;
        let mut values = 0;
        numbers(&mut &head[..], 12, &mut Vec::new(), &mut |path, number| {
            match path {
                [2] => bytes = number,
                [7, 1] => values = number,
                _ => {}
            }
            Some(())
        });
        if bytes > self.1 || values > bytes.saturating_mul(8) {
            return Err(ParquetError::General("a page claims more than its column holds".into()));
        }
        self.0.get_read(start)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        self.0.get_bytes(start, length)
    }
}
