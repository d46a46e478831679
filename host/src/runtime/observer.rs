//! Who hears of warnings and progress.

use std::sync::Mutex;

use crate::Error;

/// Hears from a dataset or loader, on any of its threads.
pub trait Observer: Send + Sync {
    /// Something is odd, but the data handed out is right. Each kind of oddity is reported once.
    /// Where substitution is allowed, so is each substitution.
    fn warning(&self, text: &str) {
        eprintln!("warning: {text}");
    }

    fn progress(&self, _task: &str, _done: u64, _total: u64) {}

    /// Asked often during waits and long work. `true` ends the call with
    /// [`ErrorKind::Interrupted`](crate::ErrorKind::Interrupted).
    fn interrupted(&self) -> bool {
        false
    }
}

/// Prints warnings to standard error.
pub(super) struct DefaultObserver;

impl Observer for DefaultObserver {}

/// How much an oddity matters to `check`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Severity {
    /// The dataset is wrong, though epifeed may still read it rightly.
    Fault,
    /// Worth knowing, but no reason to fail.
    Note,
}

pub(crate) type Findings = Mutex<Vec<(Severity, Error)>>;
