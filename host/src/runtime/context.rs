//! What every piece of long work is handed: its threads, whom to report to, and when to stop.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use super::cancel::Cancel;
use super::observer::{Findings, Observer, Severity};
use super::sync::{PerProcess, lock};
use crate::{Error, ErrorKind, Result};

#[derive(Clone)]
pub struct Context {
    threads: usize,
    parallelism: usize,
    cancel: Cancel,
    reporter: Arc<Reporter>,
}

struct Reporter {
    observer: Arc<dyn Observer>,
    /// What the observer has been warned of.
    topics: PerProcess<Mutex<BTreeSet<String>>>,
    /// If present, takes every oddity in place of the observer.
    findings: Option<Arc<Findings>>,
}

impl Context {
    pub(super) fn new(threads: usize, observer: Arc<dyn Observer>) -> Self {
        let reporter = Reporter { observer, topics: PerProcess::default(), findings: None };
        Self { threads, parallelism: threads, cancel: Cancel::default(), reporter: Arc::new(reporter) }
    }

    /// The `threads` of the options. The numbers of decoders and requests follow it.
    pub(crate) fn threads(&self) -> usize {
        self.threads
    }

    /// How many tasks this piece of work may run at once.
    pub(crate) fn parallelism(&self) -> usize {
        self.parallelism
    }

    pub(crate) fn with_parallelism(&self, parallelism: usize) -> Self {
        Self { parallelism: parallelism.max(1), ..self.clone() }
    }

    /// A context whose oddities go to `findings`.
    pub(crate) fn collecting(&self, findings: Arc<Findings>) -> Self {
        let observer = self.reporter.observer.clone();
        let reporter = Reporter { observer, topics: PerProcess::default(), findings: Some(findings) };
        Self { reporter: Arc::new(reporter), ..self.clone() }
    }

    /// A context that can be cancelled without this one.
    pub(crate) fn child(&self) -> Self {
        Self { cancel: self.cancel.child(), reporter: self.reporter.clone(), ..*self }
    }

    pub(crate) fn cancel(&self) {
        self.cancel.set();
    }

    /// Fails if the work should end.
    pub(crate) fn check(&self) -> Result<()> {
        if self.cancel.is_set() || self.reporter.observer.interrupted() {
            return Err(Error::new(ErrorKind::Interrupted, "interrupted"));
        }
        Ok(())
    }

    /// Work without a `label` shows no progress.
    pub(crate) fn progress(&self, label: &str, done: usize, total: usize) {
        if !label.is_empty() {
            self.reporter.observer.progress(label, done as u64, total as u64);
        }
    }

    /// Reports an oddity. The observer hears only the first of each `topic`.
    pub(crate) fn warn(&self, severity: Severity, topic: &str, oddity: Error) {
        if self.reporter.findings.is_some() {
            self.record(severity, oddity);
        } else if lock(self.reporter.topics.get()).insert(topic.into()) {
            self.reporter.observer.warning(&oddity.to_string());
        }
    }

    pub(crate) fn warn_every_time(&self, text: &str) {
        self.reporter.observer.warning(text);
    }

    /// Reports an oddity that is of interest to `check` alone.
    pub(crate) fn record(&self, severity: Severity, oddity: Error) {
        if let Some(findings) = &self.reporter.findings {
            lock(findings).push((severity, oddity));
        }
    }
}

#[cfg(test)]
impl Context {
    pub(crate) fn for_test(threads: usize) -> Self {
        Self::new(threads, Arc::new(super::observer::DefaultObserver))
    }
}
