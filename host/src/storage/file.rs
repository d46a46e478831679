//! Files, read whole or by position, so that threads and forked workers do not disturb each other.

use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::{fs, mem};

use super::connection::Connection;
use super::downloads::Extent;
use super::remote::Object;
use super::{Location, local};
use crate::error::AtPath;
use crate::runtime::Context;
use crate::runtime::meter::{self, Stage};
use crate::{Error, ErrorKind, Result};

/// The most that is read of one file at once: a chunk, a picture or metadata.
pub(crate) const MAX_WHOLE_BYTES: u64 = 1 << 32;

/// An open file. Clones share one descriptor.
#[derive(Clone)]
pub(crate) struct File(Arc<OpenFile>);

struct OpenFile {
    location: Location,
    contents: Contents,
    length: u64,
}

enum Contents {
    Local(fs::File),
    Remote(Arc<Connection>, Arc<Object>),
}

/// The way back to a file, which holds no descriptor. In object storage it leads to the same version only.
#[derive(Clone, Debug)]
pub(crate) struct Handle {
    pub location: Location,
    object: Option<Arc<Object>>,
}

impl Location {
    pub(crate) fn handle(&self, context: &Context) -> Result<Handle> {
        let object = match &self.connection {
            Some(connection) => Some(connection.object(&self.path, context)?.ok_or_else(|| self.not_found())?),
            None => None,
        };
        Ok(Handle { location: self.clone(), object })
    }

    pub(crate) fn open(&self, context: &Context) -> Result<File> {
        self.handle(context)?.open()
    }

    /// A whole file of at most `limit` bytes, or nothing if there is none.
    pub(crate) fn read_if_present(&self, limit: u64, context: &Context) -> Result<Option<Vec<u8>>> {
        meter::timed(Stage::Reading, || {
            if let Some(connection) = &self.connection {
                let Some(bytes) = connection.read_whole(&self.path, limit, context)? else { return Ok(None) };
                return require_within(self, bytes.len() as u64, limit).map(|()| Some(bytes.into()));
            }
            let Some((file, found)) = local::if_present(&self.path, local::open(&self.path))? else { return Ok(None) };
            require_within(self, found.len(), limit)?;
            let mut bytes = Vec::with_capacity(found.len() as usize);
            file.take(limit).read_to_end(&mut bytes).map_err(|error| local::read_failure(&self.path, &error))?;
            Ok(Some(bytes))
        })
    }

    pub(crate) fn read(&self, limit: u64, context: &Context) -> Result<Vec<u8>> {
        self.read_if_present(limit, context)?.ok_or_else(|| self.not_found())
    }

    /// As [`Self::read`], for a file that is no part of a dataset, and so may come through a pipe.
    pub(crate) fn read_file_or_pipe(&self, limit: u64, context: &Context) -> Result<Vec<u8>> {
        if self.connection.is_some() {
            return self.read(limit, context);
        }
        let mut bytes = Vec::new();
        fs::File::open(&self.path).and_then(|file| file.take(limit + 1).read_to_end(&mut bytes)).at(self)?;
        require_within(self, bytes.len() as u64, limit).map(|()| bytes)
    }

    /// A file's length in bytes, or nothing if there is none.
    pub(crate) fn size(&self, context: &Context) -> Result<Option<u64>> {
        Ok(match &self.connection {
            Some(connection) => connection.object(&self.path, context)?.map(|object| object.length),
            None => local::if_present(&self.path, fs::metadata(&self.path).at(self))?.map(|found| found.len()),
        })
    }

    /// A link that leads nowhere counts, so that whoever opens it says what was lost.
    pub(crate) fn is_file(&self, context: &Context) -> Result<bool> {
        Ok(match &self.connection {
            Some(connection) => connection.object(&self.path, context)?.is_some(),
            None => local::look_up(&self.path)?.map_or_else(|| self.path.is_symlink(), |found| !found.is_dir()),
        })
    }

    /// Whether something that may be a folder or an archive is the archive. On a server the name decides, since a
    /// look would take the right to list.
    pub(crate) fn is_archive(&self, extensions: &[&str]) -> Result<bool> {
        match self.connection {
            Some(_) => Ok(self.has_extension(extensions)),
            None => Ok(!fs::metadata(&self.path).at(self)?.is_dir()),
        }
    }

    /// Fails unless there is a file or folder.
    pub(crate) fn require(&self, context: &Context) -> Result<()> {
        match self.connection {
            None => fs::metadata(&self.path).at(self).map(drop),
            Some(_) if self.is_file(context)? || self.is_folder(context)? => Ok(()),
            Some(_) => Err(self.not_found()),
        }
    }

    /// Asks afresh for a file that was there at opening. Without it, what seems absent is only out of reach.
    pub(crate) fn require_still(&self, context: &Context) -> Result<()> {
        let is_there = match &self.connection {
            Some(connection) => connection.head(&self.path, context)?.is_some(),
            None => self.path.exists(),
        };
        if is_there {
            return Ok(());
        }
        let gone = Error::new(ErrorKind::Io(io::ErrorKind::StaleNetworkFileHandle), "no such file or folder");
        Err(gone
            .in_file(self)
            .with_remedy("it was there at opening, so bring the dataset back and go on")
            .into_outage())
    }

    /// The whole file, if it is worth reading ahead.
    pub(crate) fn extent(&self) -> Option<Extent> {
        self.connection.clone().map(|connection| Extent::whole(connection, self.path.clone()))
    }

    fn not_found(&self) -> Error {
        Error::io(self, &io::ErrorKind::NotFound.into())
    }
}

pub(super) fn require_within(file: impl Into<std::path::PathBuf>, length: u64, limit: u64) -> Result<()> {
    if length > limit {
        let cause = format!("it has {length} bytes, and such a file may have {} MiB", limit >> 20);
        return Err(Error::data(file, cause, "check that it is the right file, or store the data in smaller ones"));
    }
    Ok(())
}

impl Handle {
    pub fn open(&self) -> Result<File> {
        let (contents, length) = match self.location.connection.as_ref().zip(self.object.as_ref()) {
            Some((connection, object)) => (Contents::Remote(connection.clone(), object.clone()), object.length),
            None => local::open(&self.location.path).map(|(file, found)| (Contents::Local(file), found.len()))?,
        };
        Ok(File(Arc::new(OpenFile { location: self.location.clone(), contents, length })))
    }

    /// A part of the file, if it is worth reading ahead.
    pub fn extent(&self, range: Range<u64>) -> Option<Extent> {
        Some(Extent::part(self.location.connection.clone()?, self.object.clone()?, range))
    }
}

impl File {
    pub fn location(&self) -> &Location {
        &self.0.location
    }

    /// In bytes, as it was at opening.
    pub fn length(&self) -> u64 {
        self.0.length
    }

    /// May read less than there is.
    pub fn read_at(&self, bytes: &mut [u8], position: u64, context: &Context) -> Result<usize> {
        meter::timed(Stage::Reading, || match &self.0.contents {
            Contents::Remote(connection, object) => connection.read_at(object, bytes, position, context),
            Contents::Local(file) => loop {
                match file.read_at(bytes, position) {
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                    read => break read.map_err(|error| local::read_failure(&self.location().path, &error)),
                }
            },
        })
    }

    pub fn read_exact_at(&self, mut bytes: &mut [u8], mut position: u64, context: &Context) -> Result<()> {
        while !bytes.is_empty() {
            let count = self.read_at(bytes, position, context)?;
            if count == 0 {
                return Err(self.ends_early());
            }
            bytes = &mut mem::take(&mut bytes)[count..];
            position += count as u64;
        }
        Ok(())
    }

    /// Checks the range against the file's length before allocating.
    pub fn bytes(&self, range: Range<u64>, context: &Context) -> Result<Vec<u8>> {
        if range.start > range.end || range.end > self.length() {
            return Err(self.ends_early());
        }
        let mut bytes = vec![0; (range.end - range.start) as usize];
        self.read_exact_at(&mut bytes, range.start, context).map(|()| bytes)
    }

    fn ends_early(&self) -> Error {
        Error::io(self.location(), &io::ErrorKind::UnexpectedEof.into())
    }
}
