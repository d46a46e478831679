//! Decoded rows on a local disk, shared by all processes that name the same folder and kept from run to run.
//!
//! A [`Shelf`] holds one field of one dataset as one preparation leaves it. It is a folder of a few large files, its
//! [`part`]s. An entry is found by its row's number and checked against its [`Tag`], so nothing is loaded on opening
//! and no memory is kept for an entry. Readers take no lock. A writer locks its part, and the [`ledger`] just to reserve
//! its bytes.
//!
//! # The format, version 1
//!
//! All lies in `epifeed-1` within the user's folder. A release ignores the folders of other versions, so those must be
//! deleted by hand. Numbers are little-endian.
//!
//! - `SHELF/` is a shelf. Its name is the first 32 hexadecimal digits of a SHA-256 of the dataset's path or URL, the
//!   selection of its episodes, the field and the preparation. Indexes and lengths of videos have shelves too, so that
//!   a later run need not scan the files. The index of an MPEG-TS file includes its packets.
//! - `SHELF/label.json` has the `dataset` and the `contents`, for listing. The file's time is when the shelf was last
//!   used.
//! - `SHELF/ROW.rows` is the part with the entries from that row on. Parts begin at the rows 0, 1,024 and 4,096, and
//!   then at each multiple of 16,384.
//! - `ledger` has the length of all parts together, and then its complement, in 8 bytes each.
//! - `user-*.shelves` names the shelves that one process has open, one a line. It is locked for as long as they are.
//!
//! A part begins with a table of 32-byte cells, and the entries follow in the order in which they came. The first cell
//! holds the bytes of discarded entries and the file's length, in 8 bytes each. Each row then has a cell, which is
//! zeros if it has no entry. Otherwise it holds:
//!
//! - a tag of the source file's version and of the row's place in that file, in 16 bytes;
//! - the entry's offset in 8 bytes, and its length in 4;
//! - a CRC-32C of the tag and the entry, in 4 bytes. It is compared at each read, and finds accidents but not
//!   forgeries.
//!
//! An entry is one step of one field, kept without loss. A picture's ends with a byte that is 0 for the prepared
//! picture and 1 for the decoder's planes, as `feed/entry.rs` describes.

mod inventory;
mod ledger;
mod locked;
mod part;
mod shelf;
mod tag;
#[cfg(test)]
mod tests;
mod users;

use std::io;
use std::io::{PipeReader, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

pub(crate) use self::inventory::{Inventory, ShelfSummary};
use self::ledger::Ledger;
pub(crate) use self::shelf::{Shelf, Slot};
pub(crate) use self::tag::Tag;
use self::users::Claims;
use super::Location;
use super::local::{self, open_to_read, open_to_write};
use crate::runtime::{Context, Options};
use crate::{Error, Result};

/// Within the user's folder. Its number is the version of the format, and goes up when the layout changes. A release
/// that decodes or prepares the same bytes to other values raises `PICTURE_REVISION` instead, and so uses new shelves.
const ROOT: &str = "epifeed-1";
/// How long nothing is written after a failure, or at least after the cache was found full.
const PAUSE: Duration = Duration::from_secs(10);

pub(crate) struct DiskCache {
    root: PathBuf,
    budget: u64,
    claims: Claims,
    opened: Instant,
    /// In milliseconds from `opened`.
    paused_until: AtomicU64,
    has_filled_up: AtomicBool,
    has_failed: AtomicBool,
    /// A pipe that holds one byte. Forked workers share it, and only the one that gets the byte warns.
    warning: PipeReader,
}

/// One dataset's share of the cache.
#[derive(Clone)]
pub(crate) struct DatasetCache {
    cache: Arc<DiskCache>,
    dataset: String,
    /// Tells apart the ways of numbering one dataset's rows.
    selection: String,
}

impl DiskCache {
    /// Nothing, if the options ask for none. Fails if the folder cannot be written.
    pub fn open(options: &Options, context: &Context) -> Result<Option<Arc<Self>>> {
        let Some(folder) = options.disk_cache.as_ref().filter(|_| options.disk_cache_bytes != Some(0)) else {
            return Ok(None);
        };
        let folder = local::destination(folder).map_err(|error| error.with_remedy(CHOOSE_ANOTHER))?;
        let cache = Self::open_in(folder.join(ROOT), options.disk_cache_bytes, context);
        context.check()?;
        Ok(Some(Arc::new(cache.map_err(|error| unusable(&folder, &error))?)))
    }

    /// The folder remembers no budget, so one that holds more than this `budget` is swept at once. The default is half
    /// of the disk's free space and of what the cache holds, together.
    fn open_in(root: PathBuf, budget: Option<u64>, context: &Context) -> io::Result<Self> {
        let mut ledger = Ledger::lock(&root, context)?;
        let held = ledger.recount()?;
        // The default never shrinks what a larger budget has let in.
        let budget = budget.map_or_else(|| free_bytes(&root).map(|free| held.max(held.midpoint(free))), Ok)?;
        if held > budget {
            ledger.sweep(budget)?;
        }
        let (warning, mut writer) = io::pipe()?;
        writer.write_all(&[0])?;
        // A child that was forked just now holds the other end, so a second read might wait.
        rustix::fs::fcntl_setfl(&warning, rustix::fs::OFlags::NONBLOCK)?;
        Ok(Self {
            warning,
            claims: Claims::new(&root)?,
            root,
            budget,
            opened: Instant::now(),
            paused_until: 0.into(),
            has_filled_up: false.into(),
            has_failed: false.into(),
        })
    }

    pub fn folder(&self) -> &Path {
        self.root.parent().unwrap_or(&self.root)
    }

    pub fn budget(&self) -> u64 {
        self.budget
    }

    /// Whether an entry has been turned away for the budget.
    pub fn has_filled_up(&self) -> bool {
        self.has_filled_up.load(Ordering::Relaxed)
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed.load(Ordering::Relaxed)
    }

    /// `selection` stands for the episodes, if they are not all that `location` holds.
    /// The drop-ins for RDT, SPiRL and VIMPAC give their lists of files or keys, so adding one file starts afresh.
    /// Their entries are listed under the folder that holds all of the files.
    pub fn dataset(self: &Arc<Self>, location: &Location, selection: String) -> DatasetCache {
        DatasetCache { cache: self.clone(), dataset: location.without_links().display().to_string(), selection }
    }

    fn takes_entries(&self) -> bool {
        self.opened.elapsed().as_millis() as u64 >= self.paused_until.load(Ordering::Relaxed)
    }

    fn is_paused_by_failure(&self) -> bool {
        self.has_failed() && !self.takes_entries()
    }

    fn pause(&self, time: Duration) {
        self.paused_until.fetch_max((self.opened.elapsed() + time).as_millis() as u64, Ordering::Relaxed);
    }

    /// Frees up to `wanted` bytes of the budget, from what nobody uses.
    ///
    /// Entries in use are never evicted for others. A shuffled epoch needs each as often as any other, so those that
    /// came first hit as often as any choice would, and nothing is written twice.
    fn make_room(&self, ledger: &mut Ledger, wanted: u64) -> io::Result<()> {
        if ledger.used + wanted > self.budget {
            let start = Instant::now();
            self.claims.renew(&self.root)?;
            ledger.sweep(self.budget.saturating_sub(wanted))?;
            if ledger.used + wanted > self.budget {
                self.has_filled_up.store(true, Ordering::Relaxed);
                self.pause(PAUSE.max(100 * start.elapsed()));
            }
        }
        Ok(())
    }

    /// A failure after opening only costs time.
    fn note_failure(&self, error: &io::Error, context: &Context) {
        self.pause(PAUSE);
        if !self.has_failed.swap(true, Ordering::Relaxed) && (&self.warning).read_exact(&mut [0]).is_ok() {
            let remedy = "what it lacks is decoded again, so make room on that disk or choose another folder";
            context.warn_every_time(&unusable(self.folder(), error).with_remedy(remedy).to_string());
        }
    }
}

impl DatasetCache {
    pub fn whole(&self) -> &Arc<DiskCache> {
        &self.cache
    }

    /// `contents` is for people to read. `method` holds all else that decides an entry's bytes, beside its tag.
    pub fn shelf(&self, contents: &str, method: &str) -> Shelf {
        Shelf::new(self, contents, method)
    }
}

const CHOOSE_ANOTHER: &str = "give disk_cache a folder on a local disk that you can write to";

fn unusable(folder: &Path, error: &io::Error) -> Error {
    let cause = format!("the disk cache cannot be written: {error}");
    let remedy = if error.kind() == io::ErrorKind::TimedOut { "end or resume that process" } else { CHOOSE_ANOTHER };
    Error::new(crate::ErrorKind::Io(error.kind()), cause).in_file(folder).with_remedy(remedy)
}

fn free_bytes(folder: &Path) -> io::Result<u64> {
    let disk = rustix::fs::statvfs(folder)?;
    Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
}
