//! Telling whether an object that opening did not look at, such as a zarr's chunk, was written since.
//!
//! Both times are the server's own. Only a bucket's are trusted: a web server may date a file by its own copy of it.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use http::header::DATE;
use once_cell::race::OnceBox;

use super::connection::Connection;
use super::message::Reply;
use super::refusal::failure;
use crate::Result;
use crate::runtime::sync::{PerProcess, lock};

/// The times are whole seconds, and may come from different machines.
const SLACK: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Cutoff {
    /// Of the first reply.
    time: OnceBox<SystemTime>,
    /// Files that an error has asked the user to restore.
    mendable: PerProcess<Mutex<HashSet<PathBuf>>>,
}

impl Cutoff {
    pub fn record(&self, reply: &Reply) {
        if self.time.get().is_none()
            && let Some(now) = reply.header(DATE).as_deref().and_then(parse_time)
        {
            self.time.get_or_init(|| Box::new(now));
        }
    }

    /// `path` may be an entry of an archive.
    pub fn allow_mending(&self, path: &Path) {
        lock(self.mendable.get()).extend(path.ancestors().map(PathBuf::from));
    }

    fn excludes(&self, path: &Path, written: SystemTime) -> bool {
        self.time.get().is_some_and(|time| written > *time + SLACK) && !lock(self.mendable.get()).contains(path)
    }
}

impl Connection {
    /// `written` is the object's `Last-Modified`.
    pub fn require_older_than_opening(&self, path: &Path, written: Option<&str>) -> Result<()> {
        if self.can_list() && written.and_then(parse_time).is_some_and(|time| self.cutoff.excludes(path, time)) {
            let cause = "the object has changed since the dataset was opened";
            let remedy = "open the dataset again, or train on a copy that nothing writes to";
            return Err(failure(io::ErrorKind::StaleNetworkFileHandle, cause, remedy).in_file(self.url(path)));
        }
        Ok(())
    }
}

fn parse_time(text: &str) -> Option<SystemTime> {
    httpdate::parse_http_date(text).ok()
}
