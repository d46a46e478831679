//! A part of a file with a cursor of its own, so that clones, threads and forked workers do not disturb each other.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

#[derive(Clone)]
pub(crate) struct Positioned {
    file: Arc<File>,
    part: Range<u64>,
    position: u64,
}

impl Positioned {
    pub fn new(file: Arc<File>, part: Range<u64>) -> Self {
        Self { file, part, position: 0 }
    }
}

impl Read for Positioned {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let at = self.part.start.saturating_add(self.position).min(self.part.end);
        let count = (self.part.end - at).min(buffer.len() as u64) as usize;
        self.file.read_at(&mut buffer[..count], at).inspect(|&count| self.position += count as u64)
    }
}

impl Seek for Positioned {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(step) => self.position.checked_add_signed(step),
            SeekFrom::End(step) => (self.part.end - self.part.start).checked_add_signed(step),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
