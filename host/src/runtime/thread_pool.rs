//! The one pool of threads that a process has. Work reaches it through a [`TaskQueue`](super::TaskQueue).
//!
//! A thread starts when none is idle, and ends after a moment without work. So the pool's size follows the queues'
//! limits and [shares](super::share), and a program that has stopped reading holds no threads.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use once_cell::race::OnceBox;

use super::sync::{PerProcess, lock};
use crate::{Error, ErrorKind, Result};

const KEEP_ALIVE: Duration = Duration::from_millis(500);

type Job = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub(super) struct ThreadPool {
    state: Mutex<State>,
    job_added: Condvar,
}

#[derive(Default)]
struct State {
    /// No more than there are idle threads.
    jobs: VecDeque<Job>,
    idle_threads: usize,
}

impl ThreadPool {
    pub fn global() -> &'static Self {
        static POOL: OnceBox<PerProcess<ThreadPool>> = OnceBox::new();
        POOL.get_or_init(Box::default).get()
    }

    /// Starts `job` at once, on an idle thread or a new one.
    pub fn execute(&'static self, job: Job) -> Result<()> {
        let mut state = lock(&self.state);
        if state.jobs.len() < state.idle_threads {
            state.jobs.push_back(job);
            drop(state);
            self.job_added.notify_one();
            return Ok(());
        }
        drop(state);
        let work = move || std::iter::once(job).chain(std::iter::from_fn(|| self.next_job())).for_each(|job| job());
        thread::Builder::new().name("epifeed".into()).spawn(work).map(drop).map_err(spawn_failed)
    }

    fn next_job(&self) -> Option<Job> {
        let mut state = lock(&self.state);
        state.idle_threads += 1;
        let waited = self.job_added.wait_timeout_while(state, KEEP_ALIVE, |state| state.jobs.is_empty());
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        state.idle_threads -= 1;
        state.jobs.pop_front()
    }
}

pub(crate) fn spawn_failed(error: std::io::Error) -> Error {
    Error::new(ErrorKind::Io(error.kind()), format!("cannot start a thread: {error}")).with_remedy("lower `threads`")
}
