//! The threads that drive the sockets. They hold no settings, so all connections of a process share them.

use std::sync::{Arc, Mutex, Weak};

use once_cell::race::OnceBox;
use tokio::runtime::{Builder, Runtime};

use crate::Result;
use crate::runtime::sync::{PerProcess, lock};
use crate::runtime::{Context, spawn_failed};

/// Moving and decrypting bytes is a small share of the work of decoding them.
const THREADS_A_NETWORK_THREAD: usize = 4;
const LEAST_NETWORK_THREADS: usize = 2;

/// They end with the last connection that uses them.
pub(super) struct NetworkThreads {
    count: usize,
    /// Taken only on dropping.
    runtime: Option<Runtime>,
}

impl NetworkThreads {
    /// Those that are running, or new ones if they are too few for the context's threads.
    pub fn shared(context: &Context) -> Result<Arc<Self>> {
        static LARGEST: OnceBox<PerProcess<Mutex<Weak<NetworkThreads>>>> = OnceBox::new();
        let count = context.threads().div_ceil(THREADS_A_NETWORK_THREAD).max(LEAST_NETWORK_THREADS);
        let mut largest = lock(LARGEST.get_or_init(Box::default).get());
        if let Some(running) = largest.upgrade().filter(|running| running.count >= count) {
            return Ok(running);
        }
        let runtime = Builder::new_multi_thread().worker_threads(count).thread_name("epifeed-net").enable_all().build();
        let started = Arc::new(Self { count, runtime: Some(runtime.map_err(spawn_failed)?) });
        *largest = Arc::downgrade(&started);
        Ok(started)
    }

    pub fn runtime(&self) -> &Runtime {
        self.runtime.as_ref().expect("it has not been dropped")
    }
}

impl Drop for NetworkThreads {
    fn drop(&mut self) {
        // Otherwise this would wait for any look-up of a name that is under way.
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn their_number_follows_the_threads_and_smaller_needs_share_them() {
        let shared = |threads| NetworkThreads::shared(&Context::for_test(threads)).unwrap();
        let few = shared(1);
        let many = shared(64);
        assert_eq!([&few, &many].map(|network| network.runtime().metrics().num_workers()), [2, 16]);
        assert!(Arc::ptr_eq(&shared(8), &many));
    }
}
