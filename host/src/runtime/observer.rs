//! Who hears of warnings and progress.

use std::sync::{Arc, Mutex};

use super::sync::lock;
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

/// The first oddity of each topic that a piece of work has warned of, in their order.
#[derive(Default)]
pub(crate) struct Transcript(Mutex<Vec<Warning>>);

#[derive(Clone)]
pub(crate) struct Warning {
    pub(super) topic: String,
    /// The dataset of a mixture that it is about.
    pub subject: Option<Arc<str>>,
    pub oddity: Error,
}

impl Transcript {
    pub(super) fn add(&self, warning: Warning) {
        let mut warnings = lock(&self.0);
        if warnings.iter().all(|earlier| earlier.topic != warning.topic) {
            warnings.push(warning);
        }
    }

    pub fn warnings(&self) -> Vec<Warning> {
        lock(&self.0).clone()
    }
}
