//! Telling whether a dataset's files on disk are still those that it was opened with.
//!
//! A file that opening reads, or that a recipe looks up, is known by its version. The others, such as a zarr's chunks, are
//! too many to look at then. They go by their times, and by a witness: a file nearby that opening did see.

use std::collections::HashMap;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock, RwLock};
use std::time::{Duration, Instant, SystemTime};
use std::{mem, thread};

use super::stale::{Mendable, OPEN_AGAIN, stale};
use crate::runtime::platform::file_clock;
use crate::runtime::sync::lock;
use crate::{Error, Result};

/// File times move in ticks, so a second write within one leaves no trace.
pub(super) const TICK: Duration = Duration::from_millis(20);

/// In nanoseconds since 1970.
pub(crate) type Time = i128;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Version {
    pub length: u64,
    modified: Time,
    inode: u64,
    /// When its contents, name, owner or permissions last changed.
    touched: Time,
    /// Where the file system keeps it. Unlike `modified`, a copy cannot carry it over.
    created: Option<Time>,
    /// Its mode, owner and group.
    access: [u32; 3],
    has_other_names: bool,
}

impl Version {
    pub fn of(file: &Metadata) -> Self {
        let time = |seconds: i64, nanoseconds: i64| Time::from(seconds) * 1_000_000_000 + Time::from(nanoseconds);
        Self {
            length: file.len(),
            modified: time(file.mtime(), file.mtime_nsec()),
            inode: file.ino(),
            touched: time(file.ctime(), file.ctime_nsec()),
            created: file.created().ok().map(since_1970),
            access: [file.mode(), file.uid(), file.gid()],
            has_other_names: file.nlink() > 1,
        }
    }

    fn at(path: &Path) -> Option<Self> {
        fs::metadata(path).ok().as_ref().map(Self::of)
    }

    /// Nothing, while the file is too new for a further write to show.
    ///
    /// Files that were written together may differ in their inodes alone, and renaming a folder changes none of their times.
    pub fn stamp(self) -> Option<String> {
        let is_settled = self.touched < since_1970(SystemTime::now() - TICK);
        is_settled.then(|| format!("{} {} {} {}", self.length, self.modified, self.touched, self.inode))
    }

    /// `chmod` touches a file and keeps its inode, and some mounts renumber inodes without touching them.
    pub fn has_same_contents(self, other: Self) -> bool {
        (self.length, self.modified) == (other.length, other.modified)
            && (self.inode == other.inode || self.touched == other.touched)
    }

    pub fn is_touched_since(self, time: SystemTime) -> bool {
        self.touched > since_1970(time)
    }

    /// A copy may bring along a time that lies ahead, which alone is no change.
    fn is_modified_since(self, time: Time) -> bool {
        self.modified > time && self.touched > time
    }

    /// A write changes the file's time, and a rename its folder's. `chmod` and a new hard link change neither.
    fn is_unchanged_since(self, time: Time, path: &Path) -> bool {
        let is_folder_unchanged = || path.parent().and_then(Self::at).is_some_and(|folder| folder.modified <= time);
        self.touched <= time || (self.modified <= time && self.created <= Some(time) && is_folder_unchanged())
    }
}

fn since_1970(time: SystemTime) -> Time {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |time| time.as_nanos() as Time)
}

/// Returns once any change to a file gets a later time than `time`, or after a [`TICK`] if a server's clock is ahead.
fn wait_for_file_clock_to_pass(time: Time) {
    let began = Instant::now();
    while since_1970(file_clock()) <= time && began.elapsed() < TICK {
        thread::sleep(Duration::from_micros(250));
    }
}

/// A symbolic link may be pointed at a file whose own times are old.
fn is_linked_since(time: Time, path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|link| link.is_symlink() && Version::of(&link).is_modified_since(time))
}

struct Witness {
    file: PathBuf,
    version: Version,
    folder: Option<Version>,
}

impl Witness {
    /// `cp -p` onto a file leaves the same times as `chmod` or a hard link does. Those show on the file itself, or else
    /// they are going through the whole tree.
    fn explains_touch(&self, file: Version, own_now: Version, folder_now: Option<Version>) -> bool {
        let is_only_touched =
            |(then, now): (Version, Version)| now.touched > then.touched && now.modified == then.modified;
        file.access != self.version.access
            || file.has_other_names
            || is_only_touched((self.version, own_now))
            || self.folder.zip(folder_now).is_some_and(is_only_touched)
    }
}

#[derive(Default)]
struct Seen {
    files: HashMap<PathBuf, Version>,
    /// By folder: the first file that was seen at any depth below it.
    witnesses: HashMap<PathBuf, Witness>,
    /// When opening began. A file server's clock may be ahead of ours, so no file that was seen is newer.
    time: Time,
}

pub(super) struct Snapshot {
    root: PathBuf,
    opening: Mutex<Seen>,
    /// What `opening` came to. It takes no lock, which a fork could leave held.
    opened: OnceLock<Seen>,
    /// Files that were looked up later, and showed no change. Nobody waits for this lock, as the times can stand in.
    looked_up: RwLock<HashMap<PathBuf, Version>>,
    /// When another process opened the dataset, if this one goes on with its work.
    first_opened: OnceLock<Time>,
    pub mendable: Mendable,
}

impl Snapshot {
    pub fn begin(root: &Path) -> Self {
        let opening = Mutex::new(Seen { time: since_1970(SystemTime::now()), ..Seen::default() });
        Self {
            root: root.into(),
            opening,
            opened: OnceLock::new(),
            looked_up: RwLock::default(),
            first_opened: OnceLock::new(),
            mendable: Mendable::default(),
        }
    }

    /// When the dataset was first opened. Nothing, until opening is over.
    pub fn time(&self) -> Option<Time> {
        self.first_opened.get().or(self.opened.get().map(|seen| &seen.time)).copied()
    }

    /// From now on, a file that has changed since `time` is refused too.
    pub fn backdate(&self, time: Time) {
        self.first_opened.get_or_init(|| time);
    }

    /// Opening is over. If it took less than a tick, a change straight after it would seem to come from before.
    pub fn finish(&self) {
        let seen = self.opened.get_or_init(|| mem::take(&mut lock(&self.opening)));
        wait_for_file_clock_to_pass(seen.time);
    }

    /// For a file that is there, whether or not it is read.
    pub fn witness(&self, path: &Path, version: Version) {
        if self.opened.get().is_some() {
            return;
        }
        let mut seen = lock(&self.opening);
        seen.time = seen.time.max(version.touched);
        for folder in path.ancestors().skip(1).take_while(|folder| folder.starts_with(&self.root)) {
            if seen.witnesses.contains_key(folder) {
                break;
            }
            seen.witnesses.insert(folder.into(), Witness { file: path.into(), version, folder: Version::at(folder) });
        }
    }

    /// For a file that will be read later.
    pub fn remember(&self, path: &Path, version: Version) {
        if self.opened.get().is_some_and(|seen| !seen.files.contains_key(path) && seen.shows_no_change(path, version))
            && let Ok(mut looked_up) = self.looked_up.try_write()
        {
            looked_up.entry(path.into()).or_insert(version);
        }
    }

    fn is_as_opened(&self, seen: &Seen, path: &Path, version: Version) -> bool {
        let first = self.looked_up.try_read().ok().and_then(|looked_up| looked_up.get(path).copied());
        first.map_or_else(|| seen.shows_no_change(path, version), |first| first.has_same_contents(version))
    }

    /// For a file that is being read. Fails if it has changed since opening.
    pub fn admit(&self, path: &Path, version: Version) -> Result<()> {
        if self.first_opened.get().is_some_and(|&time| is_linked_since(time, path)) && !self.mendable.contains(path) {
            return Err(changed(path));
        }
        let first = match self.opened.get() {
            Some(seen) => match seen.files.get(path) {
                Some(first) => *first,
                None if self.is_as_opened(seen, path, version) || self.mendable.contains(path) => return Ok(()),
                None => return Err(changed(path)),
            },
            None => {
                self.witness(path, version);
                *lock(&self.opening).files.entry(path.into()).or_insert(version)
            }
        };
        self.require_same(path, first, version)
    }

    /// A restored file may be read at the offsets that are known, if its length is the same.
    pub fn require_same(&self, path: &Path, before: Version, now: Version) -> Result<()> {
        let is_as_first_opened = || self.first_opened.get().is_none_or(|&time| now.is_unchanged_since(time, path));
        let is_same = (before.has_same_contents(now) && is_as_first_opened())
            || (before.length == now.length && self.mendable.contains(path));
        if is_same { Ok(()) } else { Err(changed(path)) }
    }

    /// Whether all that was read of this file, or will be, is surely what it holds now. This looks nothing up.
    pub fn is_untouched(&self, path: &Path, version: Version) -> bool {
        self.opened.get().is_none_or(|seen| {
            version.touched <= seen.time && seen.files.get(path).is_none_or(|first| first.has_same_contents(version))
        })
    }

    /// For a file that is not there. Only its folder's time can tell that it has not been removed.
    pub fn admit_absence(&self, path: &Path) -> Result<()> {
        let folder = path.ancestors().skip(1).find_map(Version::at);
        if self.time().zip(folder).is_some_and(|(time, folder)| folder.is_modified_since(time)) {
            let cause = "the file is absent, and its folder has changed since the dataset was opened";
            return Err(stale(path, cause, OPEN_AGAIN));
        }
        Ok(())
    }
}

impl Seen {
    /// For a file that opening did not read.
    fn shows_no_change(&self, path: &Path, version: Version) -> bool {
        if is_linked_since(self.time, path) {
            return false;
        }
        let Some((folder, witness)) = path.ancestors().find_map(|folder| Some((folder, self.witnesses.get(folder)?)))
        else {
            return version.is_unchanged_since(self.time, path);
        };
        let is_untouched = version.touched <= self.time;
        let inode = |folder: Option<Version>| folder.map(|folder| folder.inode);
        match Version::at(&witness.file).filter(|now| now.has_same_contents(witness.version)) {
            Some(now) => {
                is_untouched
                    || (version.is_unchanged_since(self.time, path)
                        && witness.explains_touch(version, now, Version::at(folder)))
            }
            // The dataset has grown, or has been replaced. Only in the first case is its folder the same.
            None => is_untouched && inode(Version::at(folder)) == inode(witness.folder),
        }
    }
}

fn changed(path: &Path) -> Error {
    stale(path, "the file has changed since the dataset was opened", OPEN_AGAIN)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_that_were_written_in_one_tick_have_different_stamps() {
        let [first, second] = [1, 2].map(|inode| Version { length: 9, inode, ..Version::default() }.stamp().unwrap());
        assert_ne!(first, second);
    }

    #[test]
    fn an_unread_file_that_is_replaced_straight_after_opening_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let [chunk, other] = ["chunk", "other"].map(|name| folder.path().join(name));
        for _ in 0..20 {
            fs::write(&chunk, "old").unwrap();
            fs::write(&other, "new").unwrap();
            let snapshot = Snapshot::begin(folder.path());
            snapshot.finish();
            fs::rename(&other, &chunk).unwrap();
            assert!(snapshot.admit(&chunk, Version::at(&chunk).unwrap()).is_err());
        }
    }
}
