//! The file that holds a range of a shelf's entries.
//!
//! It has a table with a [`Record`] for each row, and then the entries. `mod.rs` gives the layout.
//! A record is written after its entry, so a writer that is killed leaves only bytes that nothing points to.

use std::io::{self, IoSliceMut};
use std::ops::{Deref, Range};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::{fs, iter};

use rustix::process::{Resource, getrlimit};

use super::locked::Locked;
use super::{Tag, open_to_read, open_to_write};
use crate::runtime::{Context, platform};

pub(super) const CELL_BYTES: usize = 32;
const DISCARDED_BYTES_AT: u64 = 0;
const LENGTH_AT: u64 = 8;
/// The first parts are smaller, so that a small dataset has small tables.
const FIRST_ENDS: [u64; 2] = [1 << 10, 1 << 12];
const ROWS: u64 = 1 << 14;
const EXTENSION: &str = ".rows";
/// Within the system's limit for one read.
const MAX_JOINED: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Record {
    pub tag: Tag,
    offset: u64,
    pub length: u32,
    /// CRC-32C of the tag and the entry.
    checksum: u32,
}

impl Record {
    fn parse(cell: &[u8; CELL_BYTES]) -> Option<Self> {
        let record = Self {
            tag: Tag(u128::from_le_bytes(*cell.first_chunk()?)),
            offset: u64::from_le_bytes(*cell[16..].first_chunk()?),
            length: u32::from_le_bytes(*cell[24..].first_chunk()?),
            checksum: u32::from_le_bytes(*cell.last_chunk()?),
        };
        (record.offset != 0).then_some(record)
    }

    fn cell(self) -> Vec<u8> {
        let Self { tag, offset, length, checksum } = self;
        [&tag.0.to_le_bytes()[..], &offset.to_le_bytes(), &length.to_le_bytes(), &checksum.to_le_bytes()].concat()
    }

    fn end(self) -> u64 {
        self.offset.saturating_add(self.length.into())
    }
}

fn checksum(tag: Tag, entry: &[u8]) -> u32 {
    crc32c::crc32c_append(crc32c::crc32c(&tag.0.to_le_bytes()), entry)
}

/// The rows of the part that holds `row`.
pub(super) fn rows_around(row: u64) -> Range<u64> {
    let start = FIRST_ENDS.into_iter().rfind(|&end| end <= row).unwrap_or(0).max(row - row % ROWS);
    start..FIRST_ENDS.into_iter().find(|&end| end > row).unwrap_or((row - row % ROWS).saturating_add(ROWS))
}

/// A part's file, which may not be there.
pub(super) struct PartPath {
    pub path: PathBuf,
    rows: Range<u64>,
}

impl PartPath {
    pub fn of_row(shelf: &Path, row: u64) -> Self {
        let rows = rows_around(row);
        Self { path: shelf.join(format!("{}{EXTENSION}", rows.start)), rows }
    }

    /// Nothing, unless the file is named as a part is.
    pub fn recognise(file: &Path) -> Option<Self> {
        let first = file.file_name()?.to_str()?.strip_suffix(EXTENSION)?.parse().ok()?;
        Some(Self::of_row(file.parent()?, first)).filter(|part| part.path == file)
    }

    pub fn table_bytes(&self) -> u64 {
        (1 + self.rows.end - self.rows.start) * CELL_BYTES as u64
    }

    pub fn open(&self) -> io::Result<Part<Box<fs::File>>> {
        let file = open_to_read(&self.path)?;
        platform::expect_random_reads(&file);
        Ok(Part { file: Box::new(file), first_row: self.rows.start })
    }

    /// Makes the file if it is not there. Whoever needs the ledger's lock too takes that second.
    pub fn lock(&self, context: &Context) -> io::Result<Part<Locked>> {
        Ok(Part { file: Locked::new(open_to_write(&self.path)?, context)?, first_row: self.rows.start })
    }
}

pub(super) struct Part<F> {
    file: F,
    first_row: u64,
}

impl<F: Deref<Target = fs::File>> Part<F> {
    pub fn length(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn cell_offset(&self, row: u64) -> u64 {
        (1 + row - self.first_row) * CELL_BYTES as u64
    }

    /// One for each row. A record whose entry lies beyond the file's end counts as none.
    pub fn records(&self, rows: Range<u64>) -> io::Result<Vec<Option<Record>>> {
        let listed = self.listed_records(rows)?;
        let length = self.length()?;
        Ok(listed.into_iter().map(|record| record.filter(|record| record.end() <= length)).collect())
    }

    fn listed_records(&self, rows: Range<u64>) -> io::Result<Vec<Option<Record>>> {
        let mut cells = vec![[0; CELL_BYTES]; (rows.end - rows.start) as usize];
        self.file.read_at(cells.as_flattened_mut(), self.cell_offset(rows.start))?;
        Ok(cells.iter().map(Record::parse).collect())
    }

    fn word_at(&self, offset: u64) -> io::Result<u64> {
        let mut word = [0; 8];
        self.file.read_at(&mut word, offset)?;
        Ok(u64::from_le_bytes(word))
    }

    pub fn entry_count(&self) -> io::Result<usize> {
        Ok(self.records(rows_around(self.first_row))?.into_iter().flatten().count())
    }

    /// Each record's entry, or nothing where that is damaged. Neighbours in the file are read together.
    pub fn entries(&self, records: &[Record]) -> Vec<Option<Vec<u8>>> {
        let runs = records.chunk_by(|a, b| a.end() == b.offset).flat_map(|run| run.chunks(MAX_JOINED));
        let read = |run: &'_ [Record]| {
            let mut entries = Vec::from_iter(run.iter().map(|record| vec![0; record.length as usize]));
            let mut buffers = Vec::from_iter(entries.iter_mut().map(|entry| IoSliceMut::new(entry)));
            // What a failed or short read leaves out fails its checksum.
            rustix::io::preadv(&*self.file, &mut buffers, run[0].offset).ok();
            let is_sound = |record: &Record, entry: &[u8]| checksum(record.tag, entry) == record.checksum;
            Vec::from_iter(iter::zip(run, entries).map(|(record, entry)| is_sound(record, &entry).then_some(entry)))
        };
        runs.flat_map(read).collect()
    }

    pub fn discarded_bytes(&self) -> io::Result<u64> {
        self.word_at(DISCARDED_BYTES_AT)
    }
}

impl Part<Locked> {
    pub fn is_deleted(&self) -> io::Result<bool> {
        Ok(self.file.metadata()?.nlink() == 0)
    }

    /// The caller holds the ledger's lock.
    pub fn set_length(&self, length: u64) -> io::Result<()> {
        // Past this limit the system would not refuse, but end the process.
        if getrlimit(Resource::Fsize).current.is_some_and(|most| length > most) {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.forget_entries_cut_off()?;
        self.file.set_len(length)?;
        self.file.write_all_at(&length.to_le_bytes(), LENGTH_AT)
    }

    /// Their records would seem sound again once a file that was cut short has grown.
    fn forget_entries_cut_off(&self) -> io::Result<()> {
        let length = self.length()?;
        if self.word_at(LENGTH_AT)? > length {
            let rows = rows_around(self.first_row);
            for (row, record) in iter::zip(rows.clone(), self.listed_records(rows)?) {
                if record.is_some_and(|record| record.end() > length) {
                    self.file.write_all_at(&[0; CELL_BYTES], self.cell_offset(row))?;
                }
            }
        }
        Ok(())
    }

    /// `offset` begins bytes that [`Self::set_length`] has added for this entry.
    pub fn write(&self, row: u64, tag: Tag, entry: &[u8], offset: u64) -> io::Result<()> {
        let length = u32::try_from(entry.len()).map_err(|_| io::ErrorKind::FileTooLarge)?;
        self.file.write_all_at(entry, offset)?;
        let record = Record { tag, offset, length, checksum: checksum(tag, entry) };
        self.file.write_all_at(&record.cell(), self.cell_offset(row))
    }

    /// Forgets a row's entry, unless another has taken its place.
    pub fn discard(&self, row: u64, record: Record) -> io::Result<()> {
        if self.records(row..row + 1)? == [Some(record)] {
            self.file.write_all_at(&[0; CELL_BYTES], self.cell_offset(row))?;
            let wasted = self.discarded_bytes()?.saturating_add(record.length.into());
            self.file.write_all_at(&wasted.to_le_bytes(), DISCARDED_BYTES_AT)?;
        }
        Ok(())
    }
}
