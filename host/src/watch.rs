//! How long work reports to its caller, and learns that it should stop.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use crate::storage::Connections;
use crate::sync::{PerProcess, lock};
use crate::{Error, ErrorKind, Result};

/// Hears from a dataset or loader, on any of its threads.
pub trait Observer: Send + Sync {
    /// Something is odd, but the data handed out is right. Each kind of oddity is reported once.
    /// Where substitution is allowed, so is each substitution.
    fn warning(&self, text: &str) {
        eprintln!("warning: {text}");
    }

    fn progress(&self, _task: &str, _done: u64, _total: u64) {}

    /// Asked often during waits and long work. `true` ends the call with [`ErrorKind::Interrupted`].
    fn interrupted(&self) -> bool {
        false
    }
}

/// Prints warnings to standard error.
pub(crate) struct Plain;
impl Observer for Plain {}

/// How much an oddity matters to `check`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// The dataset is wrong, though epifeed may still read it rightly.
    Fault,
    /// Worth knowing, but no reason to fail.
    Note,
}

pub(crate) type Findings = Mutex<Vec<(Severity, Error)>>;

#[derive(Clone)]
pub(crate) struct Watch {
    observer: Arc<dyn Observer>,
    /// Ours is the last; the others belong to the work that ours is part of.
    stops: Vec<Arc<AtomicBool>>,
    topics: Arc<PerProcess<Mutex<BTreeSet<String>>>>,
    /// If present, takes every oddity in place of the observer.
    findings: Option<Arc<Findings>>,
    pub connections: Arc<Connections>,
}

thread_local! {
    /// The watch that this thread works under, and the first outage that it has met.
    static ATTENDED: RefCell<Option<(Watch, Option<Error>)>> = const { RefCell::new(None) };
}

/// Notes a failure of the storage itself, which says nothing about the data.
pub(crate) fn outage(error: Error) -> Error {
    ATTENDED.with_borrow_mut(|attended| {
        attended.iter_mut().for_each(|(_, first)| _ = first.get_or_insert_with(|| error.clone()))
    });
    error
}

pub(crate) fn attended_connections() -> Option<Arc<Connections>> {
    ATTENDED.with_borrow(|attended| attended.as_ref().map(|(watch, _)| watch.connections.clone()))
}

/// [`Watch::check`] for code that runs inside other libraries, and so has no watch at hand. It fails after an outage too.
pub(crate) fn check_attended() -> Result<()> {
    match ATTENDED.with_borrow(Clone::clone) {
        Some((_, Some(first))) => Err(first),
        Some((watch, None)) => watch.check().map_err(outage),
        None => Ok(()),
    }
}

impl Watch {
    /// Runs `work`, and returns any outage in place of its result. Parsers would otherwise take one for
    /// damage, or for a file that is not there.
    pub fn attend<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let outer = ATTENDED.replace(Some((self.clone(), None)));
        let result = crate::panics::catch_panic(work);
        let first = ATTENDED.replace(outer).and_then(|(_, first)| first);
        first.map_or(result, |first| Err(outage(first)))
    }

    pub fn new(observer: Arc<dyn Observer>) -> Self {
        Self { observer, stops: Vec::new(), topics: Arc::default(), findings: None, connections: Arc::default() }
    }

    pub fn collecting(&self, findings: Arc<Findings>) -> Self {
        Self { findings: Some(findings), ..self.clone() }
    }

    /// A watch that [`Self::stop`] ends without ending this one.
    pub fn child(&self) -> Self {
        let mut child = self.clone();
        child.stops.push(Arc::default());
        child
    }

    pub fn stop(&self) {
        self.stops.last().inspect(|stop| stop.store(true, Ordering::Relaxed));
    }

    /// Fails if the work should end.
    pub fn check(&self) -> Result<()> {
        if self.stops.iter().any(|stop| stop.load(Ordering::Relaxed)) || self.observer.interrupted() {
            return Err(Error::new(ErrorKind::Interrupted, "interrupted"));
        }
        Ok(())
    }

    pub fn progress(&self, task: &str, done: usize, total: usize) {
        self.observer.progress(task, done as u64, total as u64);
    }

    /// Warns, however often.
    pub fn tell(&self, text: &str) {
        self.observer.warning(text);
    }

    /// Reports an oddity that is of interest to `check` alone.
    pub fn record(&self, severity: Severity, oddity: Error) {
        self.findings.iter().for_each(|findings| lock(findings).push((severity, oddity.clone())));
    }

    /// Reports an oddity. The observer hears only the first of each `topic`.
    pub fn warn(&self, severity: Severity, topic: &str, oddity: Error) {
        if self.findings.is_some() {
            self.record(severity, oddity);
        } else if lock(self.topics.get()).insert(topic.into()) {
            self.observer.warning(&oddity.to_string());
        }
    }
}
