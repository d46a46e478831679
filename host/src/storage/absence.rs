//! Telling a file that a server lacks from one that it refuses.
//!
//! A bucket that may not be listed answers 403 for both. Only a probe, which looks for something that need not exist,
//! may take that for absence. A file that is read never does.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use once_cell::race::OnceBox;

use super::connection::Connection;
use super::message::Reply;
use super::refusal::{CHECK_LOGIN, failure, is_forbidden};
use crate::runtime::Context;
use crate::{Error, Result};

/// What a server's replies have shown so far.
#[derive(Default)]
pub(super) struct Evidence {
    /// It says so when it lacks a file, and so its 403 is a refusal.
    tells_absence: AtomicBool,
    /// A probe has taken a 403 for absence.
    has_hidden: AtomicBool,
    /// A file that it has served.
    readable: OnceBox<PathBuf>,
}

impl Evidence {
    pub fn new(tells_absence: bool) -> Self {
        Self { tells_absence: tells_absence.into(), ..Self::default() }
    }

    pub fn record(&self, path: &Path, reply: &Reply) {
        if reply.is_absent() {
            self.tells_absence.store(true, Relaxed);
        } else if reply.status.is_success() {
            self.readable.get_or_init(|| Box::new(path.to_owned()));
        }
    }
}

impl Connection {
    /// The result of a probe, which is the default where a 403 stands for absence.
    pub fn probed<T: Default>(&self, found: Result<T>, context: &Context) -> Result<T> {
        let refusal = match found {
            Err(error) if is_forbidden(&error) && !self.evidence.tells_absence.load(Relaxed) => error,
            found => return found,
        };
        // A login that has lapsed gets 403 for everything.
        if let Some(readable) = self.evidence.readable.get()
            && self.head(readable, context)?.is_none()
        {
            return Err(refusal);
        }
        self.evidence.has_hidden.store(true, Relaxed);
        Ok(T::default())
    }

    /// For a web server's folder in which no probe has found a dataset. With a wrong login none would have.
    pub fn cannot_list(&self, folder: &Path) -> Error {
        let cause = "a web server's folders cannot be listed";
        let remedy = "name a lone file, a LeRobot dataset, a version of an RLDS dataset or a zarr with consolidated metadata, or use s3://";
        if !self.evidence.has_hidden.load(Relaxed) {
            return Error::data(self.url(folder), cause, remedy);
        }
        let cause = format!("the server answered 403 Forbidden for the files that mark a dataset, and {cause}");
        failure(io::ErrorKind::PermissionDenied, cause, format!("{CHECK_LOGIN}, or {remedy}")).in_file(self.url(folder))
    }

    /// Fails unless there is a file or folder.
    pub fn require(&self, path: &Path, context: &Context) -> Result<()> {
        let missing = match self.object(path, context) {
            Ok(Some(_)) => return Ok(()),
            Ok(None) => self.not_found(path),
            Err(error) if is_forbidden(&error) => error,
            Err(error) => return Err(error),
        };
        if self.can_list() && self.has_any_below(path, context)? { Ok(()) } else { Err(missing) }
    }
}
