//! An HDF5 file read by position. hdf5-reader parses its structure, in Rust and without a lock.
//!
//! Files of any `libver` up to HDF5 2.0 are read, with contiguous, compact or chunked storage.

use std::sync::Arc;

use hdf5_reader::{OpenOptions, StorageBuffer};

use crate::runtime::Context;
use crate::storage::{File, Location, Reader};
use crate::{Error, Result};

/// The file's structure, as the library has opened it.
pub(super) type Structure = hdf5_reader::Hdf5File;
/// The caller adds the file and the object to an error.
pub(super) type Parsed<T> = hdf5_reader::error::Result<T>;

pub(super) fn invalid(cause: impl ToString) -> hdf5_reader::error::Error {
    hdf5_reader::error::Error::Other(cause.to_string())
}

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

    pub fn context(&self) -> &'a Context {
        self.context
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

    pub fn parse<T>(&self, work: impl FnOnce(&Structure) -> Result<T>) -> Result<T> {
        self.file.parse(self.context, |reader| {
            let refused = |cause| reader.unreadable(format!("this is not a whole HDF5 file ({cause})"));
            // The library is never asked for an array's values.
            let options = OpenOptions { chunk_cache_bytes: 0, chunk_cache_slots: 1, ..OpenOptions::default() };
            let structure = Structure::from_storage_with_options(Arc::new(Bytes(reader.clone())), options)
                .map_err(|error| refused(error.to_string()))?;
            let end = structure.superblock().eof_address;
            if end > self.length() {
                return Err(refused(format!("it has {} of its {end} bytes", self.length())));
            }
            work(&structure)
        })
    }

    /// The bytes that a variable-length value refers to: its length, a heap's address and its number there.
    ///
    /// The library would read the whole heap, which may hold many pictures.
    pub fn heap_object(&self, key: &str, base: u64, reference: &[u8]) -> Result<Vec<u8>> {
        const HEADER: u64 = 16;
        /// The size of the smallest heap, which holds a hundred short texts.
        const WINDOW: u64 = 4096;
        let word = |bytes: &[u8]| bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
        let length = word(&reference[..4]);
        let number = word(&reference[12..]);
        if length == 0 {
            return Ok(Vec::new());
        }
        let window_at = |at: u64| self.bytes(key, at, self.length().saturating_sub(at).clamp(HEADER, WINDOW));
        let heap = base.saturating_add(word(&reference[4..12]));
        let mut window_start = heap;
        let mut window = window_at(heap)?;
        let end = if window.starts_with(b"GCOL") { heap.saturating_add(word(&window[8..16])) } else { heap };
        let mut at = heap + HEADER;
        while at.saturating_add(HEADER) <= end {
            if at + HEADER > window_start + window.len() as u64 {
                window_start = at;
                window = window_at(at)?;
            }
            let object = &window[(at - window_start) as usize..];
            match (word(&object[..2]), word(&object[8..16])) {
                (found, size) if found == number && size >= length => return self.bytes(key, at + HEADER, length),
                (0, _) => break,
                (_, size) => at = (at + HEADER).saturating_add(size.saturating_add(7) & !7),
            }
        }
        Err(self.damaged(key, "a value is missing from its heap"))
    }
}

/// The file as the library reads it.
struct Bytes(Reader);

impl hdf5_reader::Storage for Bytes {
    fn len(&self) -> u64 {
        self.0.file().length()
    }

    fn read_range(&self, start: u64, length: usize) -> Parsed<StorageBuffer> {
        let range = start..start.saturating_add(length as u64);
        self.0.with_file(|file, context| file.bytes(range, context)).map(StorageBuffer::from_vec).map_err(invalid)
    }
}
