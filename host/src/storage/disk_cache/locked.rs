//! Taking turns at a file with other threads and processes.

use std::fs::{self, TryLockError};
use std::ops::Deref;
use std::time::{Duration, Instant};
use std::{io, thread};

use crate::runtime::Context;

/// A holder that has written nothing for this long may have been stopped.
const PATIENCE: Duration = Duration::from_secs(10);
const SHORTEST_RETRY: Duration = Duration::from_micros(100);
const LONGEST_RETRY: Duration = Duration::from_millis(20);

/// The file is opened anew for each lock, which so keeps out other threads too.
pub(super) struct Locked(fs::File);

impl Locked {
    pub fn new(file: fs::File, context: &Context) -> io::Result<Self> {
        let start = Instant::now();
        let mut last_write = (None, start);
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(Self(file)),
                Err(TryLockError::Error(error)) => return Err(error),
                Err(TryLockError::WouldBlock) => context.check().map_err(|_| io::ErrorKind::Interrupted)?,
            }
            let written = Some(file.metadata()?.modified()?);
            if written != last_write.0 {
                last_write = (written, Instant::now());
            } else if last_write.1.elapsed() > PATIENCE {
                return Err(io::Error::new(io::ErrorKind::TimedOut, "another process keeps it locked"));
            }
            thread::sleep((start.elapsed() / 8).clamp(SHORTEST_RETRY, LONGEST_RETRY));
        }
    }
}

impl Deref for Locked {
    type Target = fs::File;

    fn deref(&self) -> &fs::File {
        &self.0
    }
}

impl Drop for Locked {
    /// Closing would not do, as a child that was forked meanwhile holds the file open too.
    fn drop(&mut self) {
        self.0.unlock().ok();
    }
}
