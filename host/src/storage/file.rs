//! A file that is read by position, so that threads and forked workers do not disturb each other.

use std::fs;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::buffer::{self, Extent};
use super::remote::{self, Object};
use crate::error::AtPath;
use crate::{Error, Result, meter, watch};

pub(crate) struct File {
    contents: Contents,
    length: u64,
}

enum Contents {
    Local(fs::File, PathBuf),
    Remote(Arc<Object>),
}

/// The way back to a file, which holds no descriptor. In object storage it leads to the same version only.
#[derive(Clone, Debug)]
pub(crate) struct Handle {
    pub path: PathBuf,
    object: Option<Arc<Object>>,
}

/// Opening a pipe would wait for a writer, and a device may never end.
pub(super) fn open_local(path: &Path) -> Result<(fs::File, u64)> {
    let flags = rustix::fs::OFlags::NONBLOCK.bits() as i32;
    let file = fs::OpenOptions::new().read(true).custom_flags(flags).open(path).at(path)?;
    let found = file.metadata().at(path)?;
    if found.is_dir() {
        return Err(Error::io(path, &io::ErrorKind::IsADirectory.into()));
    }
    if !found.is_file() {
        return Err(Error::data(
            path,
            "this is a pipe, socket or device, not a regular file",
            "put the real file in its place",
        ));
    }
    Ok((file, found.len()))
}

/// Keeps a parser from taking a failing disk for damage. An absurd position is the data's own fault.
pub(super) fn note_failure(path: &Path, error: &io::Error) {
    if !matches!(error.kind(), io::ErrorKind::Interrupted | io::ErrorKind::InvalidInput) {
        watch::outage(Error::io(path, error));
    }
}

impl Handle {
    pub fn new(path: &Path) -> Result<Self> {
        let object = super::is_remote(path).then(|| remote::object(path)?.ok_or_else(|| super::not_found(path)));
        Ok(Self { path: path.into(), object: object.transpose()? })
    }

    pub fn open(&self) -> Result<File> {
        Ok(match &self.object {
            Some(object) => File { length: object.length, contents: Contents::Remote(object.clone()) },
            None => {
                let (file, length) = open_local(&self.path)?;
                File { contents: Contents::Local(file, self.path.clone()), length }
            }
        })
    }

    /// Nothing on disk, where the system does its own reading ahead.
    pub fn extent(&self, range: Range<u64>) -> Option<Extent> {
        self.object.clone().map(|object| Extent::Part(object, range))
    }
}

impl File {
    pub fn open(path: &Path) -> Result<Self> {
        Handle::new(path)?.open()
    }

    /// In bytes, as it was at opening.
    pub fn length(&self) -> u64 {
        self.length
    }

    /// May read less than there is.
    pub fn read_at(&self, bytes: &mut [u8], position: u64) -> io::Result<usize> {
        meter::timed(meter::Stage::Reading, || match &self.contents {
            Contents::Local(file, path) => file.read_at(bytes, position).inspect_err(|error| note_failure(path, error)),
            Contents::Remote(object) => buffer::read_at(object, bytes, position).map_err(io::Error::other),
        })
    }

    pub fn read_exact_at(&self, mut bytes: &mut [u8], mut position: u64) -> io::Result<()> {
        while !bytes.is_empty() {
            match self.read_at(bytes, position) {
                Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok(count) => (bytes, position) = (&mut bytes[count..], position + count as u64),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Checks the range against the file's length before allocating.
    pub fn bytes(&self, range: Range<u64>) -> io::Result<Vec<u8>> {
        if range.start > range.end || range.end > self.length {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let mut bytes = vec![0; (range.end - range.start) as usize];
        self.read_exact_at(&mut bytes, range.start).map(|()| bytes)
    }
}

/// A part of a file with a cursor of its own.
#[derive(Clone)]
pub(crate) struct Positioned {
    file: Arc<File>,
    part: Range<u64>,
    position: u64,
}

impl Positioned {
    pub fn whole(file: File) -> Self {
        Self { part: 0..file.length, file: Arc::new(file), position: 0 }
    }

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
