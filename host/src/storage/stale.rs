//! Files that are no longer as a dataset was opened with, on disk or on a server.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use crate::runtime::sync::{PerProcess, lock};
use crate::{Error, ErrorKind};

pub(super) const OPEN_AGAIN: &str = "open the dataset again, or train on a copy that nothing writes to";

/// An outage, so that no sample is substituted for it.
pub(super) fn stale(file: impl Into<PathBuf>, cause: &str, remedy: &str) -> Error {
    let error = Error::new(ErrorKind::Io(io::ErrorKind::StaleNetworkFileHandle), cause);
    error.in_file(file).with_remedy(remedy).into_outage()
}

/// Files that an error has asked the user to restore, and that may therefore change.
#[derive(Default)]
pub(super) struct Mendable(PerProcess<Mutex<HashSet<PathBuf>>>);

impl Mendable {
    /// `file` is as an error names it, which may be an entry of an archive.
    pub fn insert(&self, file: &Path) {
        lock(self.0.get()).extend(file.ancestors().map(PathBuf::from));
    }

    pub fn contains(&self, file: &Path) -> bool {
        lock(self.0.get()).contains(file)
    }
}
