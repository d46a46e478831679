//! The count of the bytes that the cache holds, and the lock under which it grows and shrinks.

use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::inventory::{ShelfFiles, shelves_in};
use super::locked::Locked;
use super::{open_to_write, users};
use crate::runtime::Context;

/// The file holds the count and its complement.
pub(super) struct Ledger {
    root: PathBuf,
    file: Locked,
    /// The lengths of all parts.
    pub used: u64,
}

impl Ledger {
    /// Makes the folder if it is not there.
    pub fn lock(root: &Path, context: &Context) -> io::Result<Self> {
        let open = || open_to_write(&root.join("ledger"));
        let file = open().or_else(|_| fs::create_dir_all(root).and_then(|()| open()))?;
        let file = Locked::new(file, context)?;
        let mut words = [[0; 8]; 2];
        file.read_at(words.as_flattened_mut(), 0)?;
        let [used, complement] = words.map(u64::from_le_bytes);
        let mut ledger = Self { root: root.into(), file, used };
        if used != !complement {
            ledger.recount()?;
        }
        Ok(ledger)
    }

    pub fn set(&mut self, used: u64) -> io::Result<()> {
        self.used = used;
        self.file.write_all_at([used, !used].map(u64::to_le_bytes).as_flattened(), 0)
    }

    /// Goes by the files, since anybody may have deleted some.
    pub fn recount(&mut self) -> io::Result<u64> {
        self.set(shelves_in(&self.root)?.iter().map(ShelfFiles::bytes).sum())?;
        Ok(self.used)
    }

    /// Deletes parts until at most `target` bytes are left, as far as no process would miss them: first those that are
    /// largely discarded entries, then those of shelves that nobody has open, the longest unused first.
    pub fn sweep(&mut self, target: u64) -> io::Result<()> {
        let mut shelves = shelves_in(&self.root)?;
        shelves.sort_by_key(|shelf| shelf.last_used);
        let claimed = users::claimed_shelves(&self.root)?;
        let mut used: u64 = shelves.iter().map(ShelfFiles::bytes).sum();
        let (open, idle): (Vec<_>, Vec<_>) = shelves.iter().partition(|shelf| claimed.contains(&shelf.name));

        let wasteful = open.iter().flat_map(|shelf| &shelf.parts).filter(|(part, length)| {
            let discarded = part.open().and_then(|part| part.discarded_bytes()).unwrap_or(0);
            discarded > length.saturating_sub(part.table_bytes()) / 4
        });
        for (part, length) in wasteful.chain(idle.iter().flat_map(|shelf| &shelf.parts)) {
            if used <= target {
                break;
            }
            // Another user's file may not be ours to delete.
            if fs::remove_file(&part.path).is_ok() {
                used -= length;
            }
        }
        idle.iter().for_each(|shelf| shelf.remove_if_empty());
        self.set(used)
    }
}
