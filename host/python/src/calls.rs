//! Calling the host without the GIL, and bringing back its errors, warnings and Ctrl-C.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use epifeed::internal::{PerProcess, Terminal};
use epifeed::{Error, ErrorKind, Observer, Options};
use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;

/// How often a waiting call takes the GIL to let Python handle signals.
const SIGNAL_PERIOD: Duration = Duration::from_millis(50);

/// A call from Python that is under way on this thread.
struct Call {
    last_looked: Instant,
    /// What a signal handler or a callback raised.
    raised: Option<PyErr>,
}

thread_local! {
    static CALL: RefCell<Option<Call>> = const { RefCell::new(None) };
}

/// Holds the host's warnings until a Python thread can raise them.
#[derive(Default)]
pub struct PythonObserver {
    warnings: PerProcess<Mutex<VecDeque<String>>>,
    has_warnings: AtomicBool,
    /// Draws the progress of long work.
    terminal: Option<Terminal>,
}

impl Observer for PythonObserver {
    fn warning(&self, text: &str) {
        self.warnings.get().lock().unwrap_or_else(PoisonError::into_inner).push_back(text.into());
        self.has_warnings.store(true, Ordering::Release);
    }

    fn progress(&self, task: &str, done: u64, total: u64) {
        self.terminal.iter().for_each(|terminal| terminal.progress(task, done, total));
    }

    fn interrupted(&self) -> bool {
        // Signal handlers may call into epifeed again, so `CALL` is not borrowed while they run.
        let due = CALL.with_borrow(|call| {
            call.as_ref().is_some_and(|call| call.raised.is_none() && call.last_looked.elapsed() >= SIGNAL_PERIOD)
        });
        if due {
            let raised = Python::attach(|py| py.check_signals()).err();
            CALL.set(Some(Call { last_looked: Instant::now(), raised }));
        }
        CALL.with_borrow(|call| call.as_ref().is_some_and(|call| call.raised.is_some()))
    }
}

impl PythonObserver {
    /// An observer, and options that report to it.
    pub fn with_options(threads: Option<usize>, cache_bytes: Option<u64>) -> (Arc<Self>, Options) {
        let observer = Arc::<Self>::default();
        let mut options = Options::default();
        options.threads = threads;
        options.cache_bytes = cache_bytes;
        options.observer = observer.clone();
        (observer, options)
    }

    /// As [`Self::with_options`], for opening a dataset.
    pub fn with_caches(
        threads: Option<usize>,
        cache_bytes: Option<u64>,
        Disk(folder, budget): Disk,
    ) -> (Arc<Self>, Options) {
        let (observer, mut options) = Self::with_options(threads, cache_bytes);
        options.disk_cache = folder.or(options.disk_cache);
        options.disk_cache_bytes = budget;
        (observer, options)
    }

    pub fn showing(terminal: Terminal) -> Self {
        Self { terminal: Some(terminal), ..Self::default() }
    }

    /// Runs `work` with the GIL released.
    pub fn call<T: Send>(&self, py: Python<'_>, work: impl FnOnce() -> epifeed::Result<T> + Send) -> PyResult<T> {
        let outer = CALL.replace(Some(Call { last_looked: Instant::now(), raised: None }));
        let result = py.detach(work);
        if let Some(raised) = CALL.replace(outer).and_then(|call| call.raised) {
            return Err(raised);
        }
        self.raise_warnings(py)?;
        result.map_err(|error| to_python(py, &error))
    }

    /// If a filter turns one into an error, those behind it wait for the next call.
    fn raise_warnings(&self, py: Python<'_>) -> PyResult<()> {
        if !self.has_warnings.swap(false, Ordering::Acquire) {
            return Ok(());
        }
        let next = || self.warnings.get().lock().unwrap_or_else(PoisonError::into_inner).pop_front();
        let warn =
            |text: String| -> PyResult<()> { py.import("epifeed._errors")?.call_method1("warn", (text,)).map(drop) };
        let outcome = std::iter::from_fn(next).try_for_each(warn);
        if outcome.is_err() {
            self.has_warnings.store(true, Ordering::Release);
        }
        outcome
    }
}

/// The disk cache's folder and budget, as far as the caller has given them.
#[derive(Default, FromPyObject)]
pub struct Disk(Option<PathBuf>, Option<u64>);

/// Reads settings that the package's own Python wrote.
pub fn parse<T: serde::de::DeserializeOwned>(json: &str) -> epifeed::Result<T> {
    serde_json::from_str(json).map_err(|error| Error::new(ErrorKind::Usage, error))
}

pub fn to_python(py: Python<'_>, error: &epifeed::Error) -> PyErr {
    let class = match error.kind() {
        ErrorKind::Interrupted => return PyKeyboardInterrupt::new_err(()),
        ErrorKind::Usage => "UsageError",
        ErrorKind::Data => "DataError",
        ErrorKind::MissingKey => "MissingKeyError",
        ErrorKind::Io(io::ErrorKind::NotFound) => "MissingFileError",
        ErrorKind::Io(io::ErrorKind::TimedOut) => "WaitError",
        ErrorKind::Io(_) => "FileError",
        _ => "EngineError",
    };
    py.import("epifeed._errors")
        .and_then(|errors| errors.call_method1(class, (error.to_string(),)))
        .map_or_else(|failed| failed, PyErr::from_value)
}
