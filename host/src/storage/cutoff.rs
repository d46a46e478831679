//! Telling whether an object that opening did not look at, such as a zarr's chunk, was written since.
//!
//! Both times are the server's own. Only a bucket's are trusted: a web server may date a file by its own copy of it.

use std::path::Path;
use std::time::{Duration, SystemTime};

use http::header::DATE;
use once_cell::race::OnceBox;

use super::connection::Connection;
use super::message::Reply;
use super::stale::{Mendable, OPEN_AGAIN, stale};
use crate::Result;

/// The times are whole seconds, and may come from different machines.
const SLACK: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Cutoff {
    /// Of the first reply.
    time: OnceBox<SystemTime>,
    pub mendable: Mendable,
}

impl Cutoff {
    pub fn record(&self, reply: &Reply) {
        if self.time.get().is_none()
            && let Some(now) = reply.header(DATE).as_deref().and_then(parse_time)
        {
            self.time.get_or_init(|| Box::new(now));
        }
    }

    fn excludes(&self, path: &Path, written: SystemTime) -> bool {
        self.time.get().is_some_and(|time| written > *time + SLACK) && !self.mendable.contains(path)
    }
}

impl Connection {
    /// `written` is the object's `Last-Modified`.
    pub fn require_older_than_opening(&self, path: &Path, written: Option<&str>) -> Result<()> {
        if self.can_list() && written.and_then(parse_time).is_some_and(|time| self.cutoff.excludes(path, time)) {
            return Err(stale(self.url(path), "the object has changed since the dataset was opened", OPEN_AGAIN));
        }
        Ok(())
    }
}

pub(super) fn parse_time(text: &str) -> Option<SystemTime> {
    httpdate::parse_http_date(text).ok()
}
