//! Paths and files on this machine.

use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{env, fs};

use super::location::is_url;
use crate::error::{AtPath, UnlessOutage};
use crate::{Error, Result};

/// Expands a leading `~`, and anchors the path so that a later change of directory does no harm.
pub(super) fn absolute(path: &Path) -> Result<PathBuf> {
    match (path.strip_prefix("~"), env::home_dir()) {
        (Ok(rest), Some(home)) => Ok(home.join(rest)),
        _ => {
            let whole: PathBuf = std::path::absolute(path).at(path)?.components().collect();
            // Only the system knows where `..` leads, as what comes before it may be a link.
            let climb = whole.ancestors().find(|ancestor| ancestor.ends_with(".."));
            let direct = climb.and_then(|climb| Some(climb.canonicalize().ok()?.join(whole.strip_prefix(climb).ok()?)));
            Ok(direct.map_or_else(|| whole.clone(), |direct| direct.components().collect()))
        }
    }
}

/// The absolute path of something that is to be written.
pub(crate) fn destination(path: &Path) -> Result<PathBuf> {
    if is_url(path) {
        return Err(Error::usage("object storage is only read").with_remedy("write to a path, and upload the result"));
    }
    absolute(path)
}

/// Fails if [`write_atomically`] would, as far as that can be told before the work that makes the bytes.
pub(crate) fn require_writable(path: &Path) -> Result<()> {
    let path = destination(path)?;
    match fs::metadata(&path) {
        Ok(found) if !found.is_file() => {
            let refusal = Error::new(crate::ErrorKind::Io(io::ErrorKind::InvalidInput), "this is not a regular file");
            Err(refusal.in_file(&path).with_remedy("give the path of a file to write"))
        }
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(Error::io(&path, &error)),
        _ => tempfile::tempfile_in(path.with_file_name("")).map(drop).map_err(|error| {
            Error::io(&path, &error).with_remedy("make its folder, or choose one that you can write to")
        }),
    }
}

/// Replaces a file in one step, so that nobody reads half of it.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    write_with_mode(&destination(path)?, bytes, 0o666)
}

/// The umask applies to `mode`.
pub(super) fn write_with_mode(path: &Path, bytes: &[u8], mode: u32) -> Result<()> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".epifeed-").permissions(fs::Permissions::from_mode(mode));
    let mut file = builder.tempfile_in(path.with_file_name("")).at(path)?;
    file.write_all(bytes).at(path)?;
    file.persist(path).map(drop).map_err(|error| Error::io(path, &error.error))
}

/// Opens a regular file. Opening a pipe would wait for a writer, and a device may never end.
pub(super) fn open(path: &Path) -> Result<(fs::File, fs::Metadata)> {
    let flags = rustix::fs::OFlags::NONBLOCK.bits() as i32;
    let file = fs::OpenOptions::new().read(true).custom_flags(flags).open(path).at(path)?;
    let found = file.metadata().at(path)?;
    if found.is_dir() {
        return Err(Error::io(path, &io::ErrorKind::IsADirectory.into()));
    }
    if !found.is_file() {
        let cause = "this is a pipe, socket or device, not a regular file";
        return Err(Error::data(path, cause, "put the real file in its place"));
    }
    Ok((file, found))
}

/// What is at `path`, or nothing if this user can see nothing there.
pub(super) fn look_up(path: &Path) -> Result<Option<fs::Metadata>> {
    Ok(fs::metadata(path).at(path).unless_outage()?.ok())
}

/// Turns the error of a file that is not there into nothing. A link that leads nowhere stands for one that was lost.
pub(super) fn if_present<T>(path: &Path, result: Result<T>) -> Result<Option<T>> {
    use io::ErrorKind::{NotADirectory, NotFound};
    match result {
        Err(error) if matches!(error.kind(), crate::ErrorKind::Io(NotFound | NotADirectory)) && !path.is_symlink() => {
            Ok(None)
        }
        result => result.map(Some),
    }
}

/// An open file that cannot be read means a failing disk, but an absurd position is the data's own fault.
pub(super) fn read_failure(path: &Path, error: &io::Error) -> Error {
    let failure = Error::io(path, error);
    if error.kind() == io::ErrorKind::InvalidInput { failure } else { failure.into_outage() }
}

/// For a cache's files. Others may write to their folder, so a link is not followed and a pipe is not waited for.
fn open_in_shared_folder(path: &Path, options: &mut fs::OpenOptions) -> io::Result<fs::File> {
    use rustix::fs::OFlags;
    options.custom_flags((OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32).open(path)
}

pub(super) fn open_to_read(path: &Path) -> io::Result<fs::File> {
    open_in_shared_folder(path, fs::File::options().read(true))
}

pub(super) fn open_to_write(path: &Path) -> io::Result<fs::File> {
    open_in_shared_folder(path, fs::File::options().read(true).write(true).create(true))
}
