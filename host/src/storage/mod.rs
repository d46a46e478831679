//! Reading files, whether on disk or in object storage.
//!
//! A URL travels as a [`Path`], so that formats join names to it and errors show it like any other.

mod buffer;
mod file;
mod listing;
mod remote;
mod settings;

use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

pub(crate) use self::buffer::{BUFFER_BYTES, Extent, fetch_ahead};
pub(crate) use self::file::{File, Handle, Positioned};
pub(crate) use self::listing::{Entry, can_list, find, folders, list, walk};
pub(crate) use self::remote::{Connections, REQUESTS, connect, normalize_url, object};
use crate::error::AtPath;
use crate::{Error, ErrorKind, Result, meter, watch};

/// The most that is read of one file at once: a chunk, a picture or metadata.
pub(crate) const MAX_WHOLE_BYTES: u64 = 1 << 32;

pub(crate) fn is_remote(path: &Path) -> bool {
    let text = path.as_os_str().as_bytes();
    let scheme = text.iter().position(|&byte| byte == b':').filter(|&end| text[end..].starts_with(b"://"));
    scheme.is_some_and(|end| end > 1 && text[..end].iter().all(u8::is_ascii_alphanumeric))
}

/// Joins a name that metadata gave. In a web address it would otherwise be taken to hold escapes.
pub(crate) fn join(folder: &Path, name: &str) -> PathBuf {
    if can_list(folder) { folder.join(name) } else { folder.join(name.replace('%', "%25")) }
}

fn not_found(path: &Path) -> Error {
    Error::io(path, &io::ErrorKind::NotFound.into())
}

/// A failed request reads as "no" here, and [`Watch::attend`](crate::watch::Watch::attend) reports it.
/// A link that leads nowhere counts, so that whoever opens it says what was lost.
pub(crate) fn is_file(path: &Path) -> bool {
    if is_remote(path) {
        return object(path).is_ok_and(|object| object.is_some());
    }
    path.metadata().map_or_else(|_| path.is_symlink(), |found| !found.is_dir())
}

/// Never true where folders cannot be listed.
pub(crate) fn is_folder(path: &Path) -> bool {
    if is_remote(path) { can_list(path) && remote::has_any(path).unwrap_or(false) } else { path.is_dir() }
}

/// Fails unless there is a file or folder.
pub(crate) fn require(path: &Path) -> Result<()> {
    if !is_remote(path) {
        return fs::metadata(path).at(path).map(drop);
    }
    if object(path)?.is_some() || is_folder(path) { Ok(()) } else { Err(not_found(path)) }
}

/// Asks afresh for a file that was there at opening. Without it, what seems absent is only out of reach.
pub(crate) fn require_still(path: &Path) -> Result<()> {
    if if is_remote(path) { remote::head(path)?.is_some() } else { path.exists() } {
        return Ok(());
    }
    // Of the kind `NotFound`, it would count as one bad sample.
    let gone = Error::new(ErrorKind::Io(io::ErrorKind::StaleNetworkFileHandle), "no such file or folder").in_file(path);
    Err(watch::outage(gone.with_remedy("it was there at opening, so bring the dataset back and go on")))
}

/// A whole file of at most `limit` bytes.
pub(crate) fn read(path: &Path, limit: u64) -> Result<Vec<u8>> {
    meter::timed(meter::Stage::Reading, || {
        if is_remote(path) {
            let bytes = buffer::whole(path, limit)?.ok_or_else(|| not_found(path))?;
            return require_within(path, bytes.len() as u64, limit).map(|()| bytes.into());
        }
        let (file, length) = file::open_local(path)?;
        require_within(path, length, limit)?;
        let mut bytes = Vec::with_capacity(length as usize);
        file.take(limit).read_to_end(&mut bytes).inspect_err(|error| file::note_failure(path, error)).at(path)?;
        Ok(bytes)
    })
}

pub(crate) fn require_within(path: &Path, length: u64, limit: u64) -> Result<()> {
    if length > limit {
        let cause = format!("it has {length} bytes, and such a file may have {} MiB", limit >> 20);
        return Err(Error::data(path, cause, "check that it is the right file, or store the data in smaller ones"));
    }
    Ok(())
}
