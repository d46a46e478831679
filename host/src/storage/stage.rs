//! Writing a file or folder beside its destination, so that it appears whole or not at all.
//!
//! The work lies in a hidden `.NAME.partial` folder, which a failure or an interruption removes. A kill leaves it, and
//! the next run with the same destination clears it. Without `flock`, two writers of one are not kept apart.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::local;
use crate::error::AtPath;
use crate::runtime::platform;
use crate::{Error, ErrorKind, Result};

/// How often a run makes the hidden folder again, when one that is ending removes it just then.
const MAX_ATTEMPTS: u32 = 100;

/// What to do while another process writes the same destination.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum IfBusy {
    Refuse,
    Wait,
}

/// One process's claim to a destination. Dropping it clears away all that has not been moved into place.
pub(crate) struct Stage {
    destination: PathBuf,
    /// Hidden, with `lock`, `new`, and for a moment `old`. A killed run leaves it for the next to clear.
    folder: PathBuf,
    /// Absent only while dropping.
    lock: Option<File>,
    /// A folder within the result that is removed first, so that what a kill leaves half removed does not open.
    index: Option<&'static str>,
}

impl Stage {
    /// Makes the folders above the destination, and clears what a killed run has left.
    pub fn claim(destination: &Path, if_busy: IfBusy, index: Option<&'static str>) -> Result<Self> {
        let destination = local::destination(destination)?;
        // Through a link, it is the target that is replaced.
        let destination = destination.canonicalize().unwrap_or(destination);
        let name = destination.file_name().unwrap_or_default().to_string_lossy();
        let folder = destination.with_file_name(format!(".{name}.partial"));
        let Some(lock) = lock_folder(&folder, if_busy).at(&destination)? else {
            let busy = Error::new(ErrorKind::Io(io::ErrorKind::ResourceBusy), "another process is writing this");
            return Err(busy.in_file(&destination).with_remedy("wait for it, or choose another path"));
        };
        let device = lock.metadata().at(&destination)?.dev();
        let stage = Self { destination, folder, lock: Some(lock), index };
        if stage.holds_the_only_copy() {
            fs::rename(stage.replaced(), &stage.destination).at(&stage.destination)?;
        }
        stage.clear().at(&stage.destination)?;
        if fs::metadata(&stage.destination).is_ok_and(|found| found.is_dir() && found.dev() != device) {
            let refusal = Error::usage("a mount point cannot be replaced in one step");
            return Err(refusal.in_file(&stage.destination).with_remedy("give a path inside it"));
        }
        Ok(stage)
    }

    pub fn destination(&self) -> &Path {
        &self.destination
    }

    /// Where the result is written. Nothing is there at first.
    pub fn fresh(&self) -> PathBuf {
        self.folder.join("new")
    }

    fn replaced(&self) -> PathBuf {
        self.folder.join("old")
    }

    /// Writes a file of a result that is a folder.
    pub fn put(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let path = self.fresh().join(name);
        let written = fs::write(&path, bytes).or_else(|error| match error.kind() {
            io::ErrorKind::NotFound => {
                fs::create_dir_all(path.with_file_name("")).and_then(|()| fs::write(&path, bytes))
            }
            _ => Err(error),
        });
        written.at(&self.destination)
    }

    /// Flushes the result, and moves it into the place of whatever is at the destination.
    pub fn commit(&self) -> Result<()> {
        self.take_place().at(&self.destination)
    }

    fn take_place(&self) -> io::Result<()> {
        let fresh = self.fresh();
        let is_folder = fresh.is_dir();
        match &self.lock {
            Some(lock) if is_folder => platform::sync_file_system(lock)?,
            _ => File::open(&fresh)?.sync_all()?,
        }
        let Ok(replaced) = fs::metadata(&self.destination) else { return fs::rename(fresh, &self.destination) };
        fs::set_permissions(&fresh, replaced.permissions())?;
        if is_folder {
            // After a kill that leaves the destination at `old`, the next run puts it back.
            platform::replace_folder(&fresh, &self.destination, &self.replaced())
        } else {
            fs::rename(fresh, &self.destination)
        }
    }

    fn holds_the_only_copy(&self) -> bool {
        self.replaced().exists() && !self.destination.exists()
    }

    fn clear(&self) -> io::Result<()> {
        for path in [self.fresh(), self.replaced()] {
            if path.is_dir() {
                let index = self.index.map(|index| path.join(index));
                if let Some(index) = index.filter(|index| !index.parent().is_some_and(Path::is_symlink)) {
                    fs::remove_dir_all(index).ok();
                }
                fs::remove_dir_all(path)?;
            } else if path.exists() {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        if !self.holds_the_only_copy() && self.clear().is_ok() {
            fs::remove_file(self.folder.join("lock")).ok();
            // NFS keeps a removed file in its folder for as long as it is open.
            self.lock = None;
            fs::remove_dir(&self.folder).ok();
        }
    }
}

/// Makes the folder and locks a file in it. Nothing, if another process holds that and this one is not to wait.
fn lock_folder(folder: &Path, if_busy: IfBusy) -> io::Result<Option<File>> {
    use io::ErrorKind::{AlreadyExists, NotFound};
    let path = folder.join("lock");
    let mut attempts = 0;
    loop {
        let file = match fs::create_dir_all(folder).and_then(|()| File::create(&path)) {
            Err(error) if matches!(error.kind(), AlreadyExists | NotFound) && attempts < MAX_ATTEMPTS => {
                attempts += 1;
                continue;
            }
            opened => opened?,
        };
        let locked = if if_busy == IfBusy::Wait { file.lock().map_err(TryLockError::Error) } else { file.try_lock() };
        match locked {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) if error.kind() == io::ErrorKind::Interrupted => continue,
            // Some network file systems have no locks at all, which is no reason to refuse.
            Err(TryLockError::Error(_)) => return Ok(Some(file)),
        }
        // The last holder removes the file before it lets go, and a lock on a removed file keeps nobody out.
        let held = file.metadata().map(|held| held.ino());
        match (held, fs::metadata(&path)) {
            (Ok(held), Ok(named)) if named.ino() == held => return Ok(Some(file)),
            (_, Err(error)) if error.kind() != NotFound => return Err(error),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn writers_that_wait_take_turns_and_leave_only_the_result() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("count");
        let add_one = || {
            let stage = Stage::claim(&path, IfBusy::Wait, None).unwrap();
            let mut bytes = fs::read(&path).unwrap_or_default();
            bytes.push(1);
            fs::write(stage.fresh(), bytes).unwrap();
            stage.commit().unwrap();
        };
        thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| (0..5).for_each(|_| add_one()));
            }
        });
        assert_eq!(fs::read(&path).unwrap().len(), 40);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
