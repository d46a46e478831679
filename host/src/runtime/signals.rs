//! Letting a command clear away what it has half written before a signal ends it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::{flag, low_level};

use super::{Observer, Options};
use crate::Result;

struct Interruptible {
    observer: Arc<dyn Observer>,
    is_ending: Arc<AtomicBool>,
}

impl Observer for Interruptible {
    fn warning(&self, text: &str) {
        self.observer.warning(text);
    }

    fn progress(&self, task: &str, done: u64, total: u64) {
        self.observer.progress(task, done, total);
    }

    fn interrupted(&self) -> bool {
        self.is_ending.load(Ordering::SeqCst) || self.observer.interrupted()
    }
}

/// Ctrl-C or SIGTERM interrupts `work`, and ends the process once that has returned. A second signal ends it at once.
///
/// The handlers stay for the rest of the process, so this is for the command alone.
pub(crate) fn with_clean_stop<T>(options: Options, work: impl FnOnce(&Options) -> Result<T>) -> Result<T> {
    let is_ending = Arc::new(AtomicBool::new(false));
    let caught = Arc::new(AtomicUsize::new(0));
    for signal in [SIGINT, SIGTERM] {
        // They run in this order. Without them the signal kills, and the next run clears up.
        flag::register_conditional_default(signal, is_ending.clone())
            .and_then(|_| flag::register_usize(signal, caught.clone(), signal as usize))
            .and_then(|_| flag::register(signal, is_ending.clone()))
            .ok();
    }
    let observer = Arc::new(Interruptible { observer: options.observer.clone(), is_ending: is_ending.clone() });
    let outcome = work(&Options { observer, ..options });
    is_ending.store(true, Ordering::SeqCst);
    let signal = caught.load(Ordering::SeqCst);
    if signal != 0 {
        // A shell stops its script only if the command died of the signal.
        low_level::emulate_default_handler(signal as i32).ok();
    }
    outcome
}
