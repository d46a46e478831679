//! Work done on several threads and handed over in order.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Condvar, Mutex, OnceLock, PoisonError};
use std::thread;

use crate::panics::catch_panic;
use crate::sync::{lock, wait_briefly};
use crate::watch::Watch;
use crate::{Error, ErrorKind, Result, storage};

/// Carries numbered results from workers to one consumer, with a bound on those under way.
pub(crate) struct Conveyor<T> {
    depth: usize,
    belt: Mutex<Belt<T>>,
    arrived: Condvar,
    freed: Condvar,
}

struct Belt<T> {
    /// One for each ticket that has been issued and not yet taken.
    slots: VecDeque<Option<Result<T>>>,
    taken: usize,
    closed: bool,
}

impl<T> Conveyor<T> {
    pub fn new(depth: usize) -> Self {
        let belt = Belt { slots: VecDeque::new(), taken: 0, closed: false };
        Self { depth, belt: Mutex::new(belt), arrived: Condvar::new(), freed: Condvar::new() }
    }

    /// Waits for room and returns the next number, or nothing once closed.
    pub fn ticket(&self) -> Option<usize> {
        let full = |belt: &mut Belt<T>| belt.slots.len() >= self.depth && !belt.closed;
        let mut belt = self.freed.wait_while(lock(&self.belt), full).unwrap_or_else(PoisonError::into_inner);
        (!belt.closed).then(|| {
            belt.slots.push_back(None);
            belt.taken + belt.slots.len() - 1
        })
    }

    pub fn put(&self, ticket: usize, result: Result<T>) {
        let mut belt = lock(&self.belt);
        let slot = ticket - belt.taken;
        belt.slots[slot] = Some(result);
        drop(belt);
        if slot == 0 {
            self.arrived.notify_one();
        }
    }

    /// Waits for the next result in ticket order.
    pub fn take(&self, watch: &Watch) -> Result<T> {
        loop {
            watch.check()?;
            let mut belt = lock(&self.belt);
            if !matches!(belt.slots.front(), Some(Some(_))) {
                belt = wait_briefly(&self.arrived, belt);
            }
            if let Some(result) = belt.slots.front_mut().and_then(Option::take) {
                belt.slots.pop_front();
                belt.taken += 1;
                drop(belt);
                self.freed.notify_one();
                return result;
            }
        }
    }

    pub fn close(&self) {
        lock(&self.belt).closed = true;
        self.freed.notify_all();
    }
}

pub(crate) fn worker() -> thread::Builder {
    thread::Builder::new().name("epifeed".into())
}

pub(crate) fn spawn_failed(error: std::io::Error) -> Error {
    Error::new(ErrorKind::Io(error.kind()), format!("cannot start a thread: {error}")).with_remedy("lower `threads`")
}

/// A number of threads and the watch that they obey.
#[derive(Clone)]
pub(crate) struct Crew {
    pub threads: usize,
    pub watch: Watch,
}

impl Crew {
    /// For work that mostly waits for the storage at `path`.
    pub fn for_requests(&self, path: &Path) -> Self {
        let least = if storage::is_remote(path) { storage::REQUESTS } else { 1 };
        Self { threads: self.threads.max(least), watch: self.watch.clone() }
    }

    /// Does `work` for each job and passes the results to `consume` in order, on the calling thread.
    /// The error returned is that of the earliest job that failed, whatever the thread count.
    /// A `task` that is not empty is reported as progress.
    pub fn ordered<J: Sync, T: Send>(
        &self,
        task: &str,
        jobs: &[J],
        work: impl Fn(&J, &Watch) -> Result<T> + Sync,
        mut consume: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        let mut drain = |next: &mut dyn FnMut(&J) -> Result<T>| {
            for (done, job) in jobs.iter().enumerate() {
                if !task.is_empty() {
                    self.watch.progress(task, done, jobs.len());
                }
                consume(next(job)?)?;
            }
            if !task.is_empty() {
                self.watch.progress(task, jobs.len(), jobs.len());
            }
            Ok(())
        };
        if self.threads.min(jobs.len()) <= 1 {
            return drain(&mut |job| self.watch.check().and_then(|()| self.watch.attend(|| work(job, &self.watch))));
        }

        let (conveyor, watch) = (Conveyor::new(3 * self.threads), self.watch.child());
        let run = || {
            while let Some(ticket) = conveyor.ticket().filter(|&ticket| ticket < jobs.len()) {
                conveyor.put(ticket, watch.attend(|| work(&jobs[ticket], &watch)));
            }
        };
        thread::scope(|scope| {
            let result = catch_panic(|| {
                for _ in 0..self.threads.min(jobs.len()) {
                    worker().spawn_scoped(scope, run).map_err(spawn_failed)?;
                }
                drain(&mut |_| conveyor.take(&self.watch))
            });
            watch.stop();
            conveyor.close();
            result
        })
    }

    /// [`Self::map`] for jobs that take microseconds. The calling thread works too, and nobody waits for each result.
    pub fn share<J: Sync, T: Send + Sync>(
        &self,
        jobs: &[J],
        work: impl Fn(&J, &Watch) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let (results, next) = (Vec::from_iter(jobs.iter().map(|_| OnceLock::new())), AtomicUsize::new(0));
        let run = || {
            self.watch.attend(|| {
                while let Some((job, result)) =
                    Some(next.fetch_add(1, Ordering::Relaxed)).and_then(|at| jobs.get(at).zip(results.get(at)))
                {
                    self.watch.check()?;
                    result.get_or_init(|| work(job, &self.watch));
                }
                Ok(())
            })
        };
        thread::scope(|scope| {
            let helpers: Vec<_> = (1..self.threads).map_while(|_| worker().spawn_scoped(scope, run).ok()).collect();
            let own = run().inspect_err(|_| next.store(jobs.len(), Ordering::Relaxed));
            helpers.into_iter().map(|helper| helper.join().expect("`attend` catches panics")).fold(own, Result::and)
        })?;
        results.into_iter().map(|result| result.into_inner().expect("every job was done")).collect()
    }

    /// [`Self::ordered`], collecting the results.
    pub fn map<J: Sync, T: Send>(
        &self,
        task: &str,
        jobs: &[J],
        work: impl Fn(&J, &Watch) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let mut results = Vec::with_capacity(jobs.len());
        self.ordered(task, jobs, work, |result| {
            results.push(result);
            Ok(())
        })?;
        Ok(results)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::watch::Plain;

    #[test]
    fn results_and_errors_come_in_order_on_any_thread_count() {
        let jobs = Vec::from_iter(0..200);
        for threads in [1, 2, 5] {
            let crew = Crew { threads, watch: Watch::new(Arc::new(Plain)) };
            assert_eq!(crew.map("", &jobs, |&job, _| Ok(job)).unwrap(), jobs);
            let failing = crew.map("", &jobs, |&job, _| if job >= 70 { Err(Error::usage(job)) } else { Ok(()) });
            assert_eq!(failing.unwrap_err().cause(), "70");
            assert_eq!(crew.share(&jobs, |&job, _| Ok(job)).unwrap(), jobs);
            let failing = crew.share(&jobs, |&job, _| if job >= 70 { Err(Error::usage(job)) } else { Ok(()) });
            assert_eq!(failing.unwrap_err().cause(), "70");
            let panicking = crew.map("", &jobs, |&job, _| if job == 9 { panic!("job {job}") } else { Ok(()) });
            assert!(panicking.unwrap_err().cause().contains("job 9"));
        }
    }
}
