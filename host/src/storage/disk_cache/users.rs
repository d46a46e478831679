//! Which shelves are in use.
//!
//! Each open cache lists its shelves in a file that it keeps locked. The lock ends with its process and that one's
//! forked workers, however they end.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::sync::Mutex;

use super::open_to_read;

const PREFIX: &str = "user-";
const SUFFIX: &str = ".shelves";

pub(super) struct Claims(Mutex<List>);

struct List {
    file: fs::File,
    names: BTreeSet<String>,
}

impl Claims {
    /// The caller holds the ledger's lock, as for all that makes or removes a list.
    pub fn new(root: &Path) -> io::Result<Self> {
        claimed_shelves(root)?;
        Ok(Self(Mutex::new(List { file: new_list(root)?, names: BTreeSet::new() })))
    }

    pub fn add(&self, shelf: &str) {
        // After a fork the lock may be held for good. Then, as on a full disk, the shelf is only unprotected.
        if let Ok(mut list) = self.0.try_lock()
            && list.names.insert(shelf.into())
        {
            list.file.write_all(format!("{shelf}\n").as_bytes()).ok();
        }
    }

    /// Lists the shelves again if the folder has been deleted.
    pub fn renew(&self, root: &Path) -> io::Result<()> {
        let Ok(mut list) = self.0.try_lock() else { return Ok(()) };
        if list.file.metadata()?.nlink() == 0 {
            let names = String::from_iter(list.names.iter().map(|name| format!("{name}\n")));
            list.file = new_list(root)?;
            list.file.write_all(names.as_bytes())?;
        }
        Ok(())
    }
}

fn new_list(root: &Path) -> io::Result<fs::File> {
    let mut builder = tempfile::Builder::new();
    let (file, _) = builder
        .prefix(PREFIX)
        .suffix(SUFFIX)
        .permissions(fs::Permissions::from_mode(0o666))
        .tempfile_in(root)?
        .keep()?;
    file.try_lock()?;
    Ok(file)
}

/// Also removes the lists of caches that have been closed.
pub(super) fn claimed_shelves(root: &Path) -> io::Result<BTreeSet<String>> {
    let mut names = BTreeSet::new();
    for entry in fs::read_dir(root)? {
        let entry = entry?;
        let is_list = entry.file_name().to_str().is_some_and(|name| name.starts_with(PREFIX) && name.ends_with(SUFFIX));
        let Some(mut list) = is_list.then(|| open_to_read(&entry.path()).ok()).flatten() else { continue };
        if list.try_lock_shared().is_ok() {
            fs::remove_file(entry.path()).ok();
            continue;
        }
        let mut listed = Vec::new();
        list.read_to_end(&mut listed)?;
        names.extend(String::from_utf8_lossy(&listed).lines().map(str::to_owned));
    }
    Ok(names)
}
