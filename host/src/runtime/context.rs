//! What every piece of long work is handed: its threads, whom to report to, and when to stop.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use super::cancel::Cancel;
use super::meter::Meter;
use super::observer::{Findings, Observer, Severity, Transcript, Warning};
use super::sync::{PerProcess, lock};
use crate::{Error, ErrorKind, Result};

#[derive(Clone)]
pub struct Context {
    threads: usize,
    parallelism: usize,
    cancel: Cancel,
    reporter: Arc<Reporter>,
    /// The dataset of a mixture that its warnings are about.
    subject: Option<Arc<str>>,
    meter: Option<Arc<Meter>>,
    transcript: Option<Arc<Transcript>>,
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
        let reporter = Arc::new(reporter);
        let cancel = Cancel::default();
        Self { threads, parallelism: threads, cancel, reporter, subject: None, meter: None, transcript: None }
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

    /// A context whose warnings also go to `transcript`, even those that the observer has heard before.
    pub(crate) fn transcribed(&self, transcript: &Arc<Transcript>) -> Self {
        Self { transcript: Some(transcript.clone()), ..self.clone() }
    }

    /// A context whose warnings name `subject`, and do not count as repeats of another subject's.
    pub(crate) fn about(&self, subject: Option<&Arc<str>>) -> Cow<'_, Self> {
        subject
            .map_or(Cow::Borrowed(self), |subject| Cow::Owned(Self { subject: Some(subject.clone()), ..self.clone() }))
    }

    /// A context whose work is charged to `meter`.
    pub(crate) fn metered(&self, meter: &Arc<Meter>) -> Self {
        Self { meter: Some(meter.clone()), ..self.clone() }
    }

    pub(crate) fn meter(&self) -> Option<&Meter> {
        self.meter.as_deref()
    }

    /// A context that can be cancelled without this one.
    pub(crate) fn child(&self) -> Self {
        Self { cancel: self.cancel.child(), ..self.clone() }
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
            return self.record(severity, oddity);
        }
        let subject = self.subject.as_ref().map_or(String::new(), |subject| format!("{subject}: "));
        let topic = format!("{subject}{topic}");
        if let Some(transcript) = &self.transcript {
            transcript.add(Warning { topic: topic.clone(), subject: self.subject.clone(), oddity: oddity.clone() });
        }
        if lock(self.reporter.topics.get()).insert(topic) {
            self.reporter.observer.warning(&format!("{subject}{oddity}"));
        }
    }

    pub(crate) fn warn_every_time(&self, text: &str) {
        self.reporter.observer.warning(text);
    }

    /// Reports an oddity that is of interest to `check` alone.
    pub(crate) fn record(&self, severity: Severity, oddity: Error) {
        if let Some(findings) = &self.reporter.findings {
            let mut findings = lock(findings);
            let finding = (severity, oddity);
            // Each block of a file may bring out the same oddity.
            if findings.last() != Some(&finding) {
                findings.push(finding);
            }
        }
    }
}

#[cfg(test)]
impl Context {
    pub(crate) fn for_test(threads: usize) -> Self {
        Self::new(threads, Arc::new(super::observer::DefaultObserver))
    }
}
