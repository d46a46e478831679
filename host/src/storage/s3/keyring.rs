//! Keeping a bucket's keys, and renewing them before they expire.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use object_store::aws::AwsCredential;
use once_cell::race::OnceBox;

use super::source::Source;
use crate::Result;
use crate::runtime::sync::{PerProcess, lock};
use crate::runtime::{Context, LoadCell};
use crate::storage::transport::Transport;

/// Keys are renewed this long before they expire, or halfway there if that is later.
const MARGIN: Duration = Duration::from_secs(300);

pub(super) struct Keys {
    pub credential: AwsCredential,
    renew_at: Option<SystemTime>,
    is_retired: AtomicBool,
}

impl Keys {
    pub fn new(credential: AwsCredential, expiry: Option<SystemTime>) -> Self {
        let margin = |expiry: SystemTime| MARGIN.min(expiry.duration_since(SystemTime::now()).unwrap_or_default() / 2);
        Self { credential, renew_at: expiry.map(|expiry| expiry - margin(expiry)), is_retired: AtomicBool::new(false) }
    }

    /// For keys that the server calls expired before their time.
    pub fn retire(&self) {
        self.is_retired.store(true, Relaxed);
    }

    fn is_fresh(&self) -> bool {
        !self.is_retired.load(Relaxed) && self.renew_at.is_none_or(|time| SystemTime::now() < time)
    }
}

pub(super) struct Keyring {
    source: Source,
    /// To the issuer of the keys.
    transport: Transport,
    /// Behind no lock, so that a forked child goes on with them.
    first: OnceBox<Arc<Keys>>,
    /// Threads that need keys at the same time wait on the cell for one fetch.
    latest: PerProcess<Mutex<Arc<LoadCell<Arc<Keys>>>>>,
}

impl Keyring {
    pub fn new(source: Source, transport: Transport) -> Self {
        Self { source, transport, first: OnceBox::new(), latest: PerProcess::default() }
    }

    pub fn can_renew(&self) -> bool {
        !matches!(self.source, Source::Fixed { .. })
    }

    pub fn keys(&self, context: &Context) -> Result<Arc<Keys>> {
        if let Some(keys) = self.first.get().filter(|keys| keys.is_fresh()) {
            return Ok(keys.clone());
        }
        let fetch = || self.source.fetch(&self.transport, context).map(Arc::new);
        let cell = lock(self.latest.get()).clone();
        let keys = cell.get_or_load(context, fetch)?;
        self.first.get_or_init(|| Box::new(keys.clone()));
        if keys.is_fresh() {
            return Ok(keys.clone());
        }
        let next = {
            let mut latest = lock(self.latest.get());
            if Arc::ptr_eq(&*latest, &cell) {
                *latest = Arc::default();
            }
            latest.clone()
        };
        next.get_or_load(context, fetch).cloned()
    }
}
