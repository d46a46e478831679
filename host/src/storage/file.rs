//! Files, read whole or by position, so that threads and forked workers do not disturb each other.

use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, mem};

use super::connection::Connection;
use super::downloads::Extent;
use super::remote::{Object, if_found};
use super::snapshot::Version;
use super::stale::stale;
use super::{Location, local};
use crate::error::AtPath;
use crate::runtime::Context;
use crate::runtime::meter::Stage;
use crate::{Error, Result};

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
    Local(fs::File, Version),
    Remote(Arc<Connection>, Arc<Object>),
}

/// The way back to a file, which holds no descriptor. Within a dataset it leads to the same version only.
#[derive(Clone, Debug)]
pub(crate) struct Handle {
    pub location: Location,
    pub(super) target: Target,
}

#[derive(Clone, Debug)]
pub(super) enum Target {
    Local(Version),
    Remote(Arc<Object>),
    /// With the place that another program has downloaded it to.
    Downloaded(Arc<Object>, PathBuf),
}

impl Location {
    pub(crate) fn handle(&self, context: &Context) -> Result<Handle> {
        let target = match &self.connection {
            Some(connection) => {
                let object = connection.object(&self.path, context)?.ok_or_else(|| self.not_found())?;
                match connection.copy_of(&object, context)? {
                    Some(copy) => Target::Downloaded(object, copy),
                    None => Target::Remote(object),
                }
            }
            None => Target::Local(Version::of(&fs::metadata(&self.path).at(self)?)),
        };
        Ok(Handle { location: self.clone(), target })
    }

    pub(crate) fn open(&self, context: &Context) -> Result<File> {
        if self.connection.is_some() { self.handle(context)?.open() } else { self.open_on_disk() }
    }

    fn open_on_disk(&self) -> Result<File> {
        let (file, found) = local::open(&self.path)?;
        let version = Version::of(&found);
        self.snapshot.iter().try_for_each(|snapshot| snapshot.admit(&self.path, version))?;
        let contents = Contents::Local(file, version);
        Ok(File(Arc::new(OpenFile { location: self.clone(), contents, length: version.length })))
    }

    /// Fails if a file of a dataset is no longer what it was.
    fn require_version(&self, before: Version, now: impl FnOnce() -> Result<Version>) -> Result<()> {
        self.snapshot.as_ref().map_or(Ok(()), |snapshot| snapshot.require_same(&self.path, before, now()?))
    }

    /// A whole file of at most `limit` bytes, or nothing if there is none.
    pub(crate) fn read_if_present(&self, limit: u64, context: &Context) -> Result<Option<Vec<u8>>> {
        context.timed(Stage::Reading, || {
            let file = match &self.connection {
                Some(connection) if !self.is_downloaded(context)? => {
                    let Some(bytes) = connection.read_whole(&self.path, limit, context)? else { return Ok(None) };
                    return require_within(self, bytes.len() as u64, limit).map(|()| Some(bytes.into()));
                }
                Some(_) => Some(self.open(context)?),
                None => local::if_present(&self.path, self.open_on_disk())?,
            };
            let Some(file) = file else { return Ok(None) };
            require_within(self, file.length(), limit)?;
            file.bytes(0..file.length(), context).map(Some)
        })
    }

    /// Takes no request for the file itself.
    fn is_downloaded(&self, context: &Context) -> Result<bool> {
        let is_on_hub = self.connection.as_ref().is_some_and(|connection| connection.repository().is_some());
        let handle = if is_on_hub { if_found(self.handle(context))? } else { None };
        Ok(handle.is_some_and(|handle| matches!(handle.target, Target::Downloaded(..))))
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

    /// Whether reading it again would give nothing, or wait.
    pub(crate) fn is_pipe(&self) -> bool {
        self.connection.is_none() && fs::metadata(&self.path).is_ok_and(|found| !found.is_file() && !found.is_dir())
    }

    /// A file's length in bytes, or nothing if there is none.
    pub(crate) fn size(&self, context: &Context) -> Result<Option<u64>> {
        Ok(match &self.connection {
            Some(connection) => connection.object(&self.path, context)?.map(|object| object.length),
            None => local::if_present(&self.path, fs::metadata(&self.path).at(self))?.map(|found| found.len()),
        })
    }

    /// A link that leads nowhere counts, so that whoever opens it says what was lost. This is a probe: on a server that
    /// answers 403 for what it lacks, a file that is refused does not count.
    pub(crate) fn is_file(&self, context: &Context) -> Result<bool> {
        Ok(match &self.connection {
            Some(connection) => connection.probed(connection.object(&self.path, context), context)?.is_some(),
            None => match local::look_up(&self.path)? {
                Some(found) if found.is_dir() => false,
                Some(found) => {
                    self.snapshot.iter().for_each(|snapshot| snapshot.witness(&self.path, Version::of(&found)));
                    true
                }
                None => self.path.is_symlink(),
            },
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
        match &self.connection {
            None => {
                let found = fs::metadata(&self.path).at(self)?;
                self.snapshot.iter().for_each(|snapshot| snapshot.remember(&self.path, Version::of(&found)));
                Ok(())
            }
            Some(connection) => connection.require(&self.path, context),
        }
    }

    /// Asks afresh for a file that was there at opening. Without it, what seems absent is only out of reach.
    pub(crate) fn require_still(&self, context: &Context) -> Result<()> {
        let is_there = match &self.connection {
            Some(connection) => connection.head(&self.path, context)?.is_some(),
            None => local::if_present(&self.path, self.open_on_disk())?.is_some(),
        };
        if is_there {
            return Ok(());
        }
        Err(stale(self, "no such file or folder", "it was there at opening, so bring the dataset back and go on"))
    }

    /// For a file that is not there. Fails if it may have been there at opening.
    pub(crate) fn require_absent_before(&self) -> Result<()> {
        self.snapshot.iter().try_for_each(|snapshot| snapshot.admit_absence(&self.path))
    }

    /// The whole file, if it is worth reading ahead.
    pub(crate) fn extent(&self, context: &Context) -> Result<Option<Extent>> {
        let Some(connection) = &self.connection else { return Ok(None) };
        Ok((!self.is_downloaded(context)?).then(|| Extent::whole(connection.clone(), self.path.clone())))
    }

    /// Lets a file of this dataset be read anew once it has been restored. `file` is as an error names it.
    pub(crate) fn allow_mending(&self, file: &Path) {
        if let Some(connection) = &self.connection
            && let Ok(path) = file.strip_prefix(connection.origin())
        {
            connection.downloads.get().forget(path);
            connection.cutoff.mendable.insert(path);
        }
        self.snapshot.iter().for_each(|snapshot| snapshot.mendable.insert(file));
    }

    fn not_found(&self) -> Error {
        Error::io(self, &io::ErrorKind::NotFound.into())
    }
}

pub(super) fn require_within(file: impl Into<PathBuf>, length: u64, limit: u64) -> Result<()> {
    if length > limit {
        let cause = format!("it has {length} bytes, and such a file may have {} MiB", limit >> 20);
        return Err(Error::data(file, cause, "check that it is the right file, or store the data in smaller ones"));
    }
    Ok(())
}

/// Leads nowhere, as the default location does.
impl Default for Handle {
    fn default() -> Self {
        Self { location: Location::default(), target: Target::Local(Version::default()) }
    }
}

impl Handle {
    pub fn open(&self) -> Result<File> {
        let location = self.location.clone();
        match (&self.location.connection, &self.target) {
            (Some(connection), Target::Remote(object)) => {
                let contents = Contents::Remote(connection.clone(), object.clone());
                Ok(File(Arc::new(OpenFile { location, contents, length: object.length })))
            }
            (_, Target::Downloaded(object, copy)) => {
                let (file, found) = local::open(copy).map_err(Error::into_outage)?;
                let contents = Contents::Local(file, Version::of(&found));
                Ok(File(Arc::new(OpenFile { location, contents, length: object.length })))
            }
            (_, target) => {
                let file = location.open_on_disk()?;
                if let (Target::Local(before), Contents::Local(_, now)) = (target, &file.0.contents) {
                    location.require_version(*before, || Ok(*now))?;
                }
                Ok(file)
            }
        }
    }

    /// A part of the file, if it is worth reading ahead.
    pub fn extent(&self, range: Range<u64>) -> Option<Extent> {
        let Target::Remote(object) = &self.target else { return None };
        Some(Extent::part(self.location.connection.clone()?, object.clone(), range))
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
        context.timed(Stage::Reading, || match &self.0.contents {
            Contents::Remote(connection, object) => connection.read_at(object, bytes, position, context),
            Contents::Local(file, opened) => {
                let failed = |error| local::read_failure(&self.location().path, &error);
                let count = loop {
                    match file.read_at(bytes, position) {
                        Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                        read => break read.map_err(failed)?,
                    }
                };
                // After the read, so that a writer who began during it is noticed too.
                self.location().require_version(*opened, || Ok(Version::of(&file.metadata().map_err(failed)?)))?;
                Ok(count)
            }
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

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_read_that_the_disk_fails_is_an_outage() {
        let context = Context::for_test(1);
        // It opens like a file, and reading its start gives EIO.
        let file = Location::local("/proc/self/mem").open(&context).unwrap();
        let error = file.read_at(&mut [0], 0, &context).unwrap_err();
        assert!(error.is_outage() && error.to_string().contains("Input/output error"), "{error}");
    }
}
