//! An HDF5 file read by position. hdf5-pure parses its structure, in safe Rust and without a lock.

use super::links::{LinkSpotter, Links};
use crate::runtime::Context;
use crate::storage::{File, Location};
use crate::{Error, Result};

/// Open for the length of one piece of work.
pub(super) struct Hdf5File<'a> {
    file: File,
    context: &'a Context,
}

impl<'a> Hdf5File<'a> {
    pub fn open(location: &Location, context: &'a Context) -> Result<Self> {
        Ok(Self { file: location.open(context)?, context })
    }

    pub fn location(&self) -> &Location {
        self.file.location()
    }

    pub fn length(&self) -> u64 {
        self.file.length()
    }

    /// `key` says what the bytes belong to.
    pub fn bytes(&self, key: &str, start: u64, count: u64) -> Result<Vec<u8>> {
        if start.checked_add(count).is_none_or(|end| end > self.length()) {
            return Err(self.damaged(key, "it reaches past the end of the file"));
        }
        self.file.bytes(start..start + count, self.context)
    }

    pub fn damaged(&self, key: &str, cause: impl std::fmt::Display) -> Error {
        Error::damaged(self.location(), format!("{:?} cannot be read: {cause}", if key.is_empty() { "/" } else { key }))
    }

    pub fn parse<T>(&self, work: impl FnOnce(&hdf5_pure::File) -> Result<T>) -> Result<T> {
        self.parse_noting(None, work)
    }

    pub fn parse_noting<T>(&self, links: Option<Links>, work: impl FnOnce(&hdf5_pure::File) -> Result<T>) -> Result<T> {
        self.file.parse(self.context, |reader| {
            let refused = |cause| reader.unreadable(format!("this is not a whole HDF5 file ({cause})"));
            let parsed = hdf5_pure::File::from_source(LinkSpotter { reader: reader.clone(), links })
                .map_err(|error| refused(error.to_string()))?;
            let end = parsed.superblock().eof_address;
            if end > self.length() {
                return Err(refused(format!("it has {} of its {end} bytes", self.length())));
            }
            work(&parsed)
        })
    }

    /// The bytes that a variable-length value refers to: its length, a heap's address and its number there.
    pub fn heap_object(&self, key: &str, base: u64, reference: &[u8]) -> Result<Vec<u8>> {
        const HEADER: u64 = 16;
        let word = |bytes: &[u8]| bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
        let length = word(&reference[..4]);
        let number = word(&reference[12..]);
        if length == 0 {
            return Ok(Vec::new());
        }
        let heap = base.saturating_add(word(&reference[4..12]));
        let header = self.bytes(key, heap, HEADER)?;
        let mut at = heap + HEADER;
        let end = heap.saturating_add(word(&header[8..]));
        while header.starts_with(b"GCOL") && at.saturating_add(HEADER) <= end {
            let object = self.bytes(key, at, HEADER)?;
            match (word(&object[..2]), word(&object[8..])) {
                (found, size) if found == number && size >= length => return self.bytes(key, at + HEADER, length),
                (0, _) => break,
                (_, size) => at = (at + HEADER).saturating_add(size.saturating_add(7) & !7),
            }
        }
        Err(self.damaged(key, "a value is missing from its heap"))
    }
}
