//! A list of jobs done on several threads, with the results in order.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use super::context::Context;
use super::panics::catch_panic;
use super::scoped::with_helpers;
use super::sync::{lock, lock_when_ready, wait_briefly};
use crate::Result;

/// Results that may wait for their turn, for each thread.
const BACKLOG_A_THREAD: usize = 3;

impl Context {
    /// Does `work` for each job, and collects the results. The calling thread works too.
    ///
    /// The error returned is that of the earliest job that failed, whatever the thread count.
    pub(crate) fn map<J: Sync, T: Send>(
        &self,
        label: &str,
        jobs: &[J],
        work: impl Fn(&J, &Context) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let mut results = Vec::with_capacity(jobs.len());
        self.run_in_order(label, jobs, jobs.len(), &work, &mut |result| {
            results.push(result);
            Ok(())
        })?;
        Ok(results)
    }

    /// As [`Self::map`], but holds only a few results at a time, and passes them to `consume` on the calling thread.
    pub(crate) fn stream<J: Sync, T: Send>(
        &self,
        label: &str,
        jobs: &[J],
        work: impl Fn(&J, &Context) -> Result<T> + Sync,
        mut consume: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        self.run_in_order(label, jobs, BACKLOG_A_THREAD * self.parallelism(), &work, &mut consume)
    }

    fn run_in_order<J: Sync, T: Send>(
        &self,
        label: &str,
        jobs: &[J],
        backlog: usize,
        work: &(dyn Fn(&J, &Context) -> Result<T> + Sync),
        consume: &mut dyn FnMut(T) -> Result<()>,
    ) -> Result<()> {
        let threads = self.parallelism().min(jobs.len()).max(1);
        // With fewer jobs than threads, each job may use the spare ones.
        let context = self.child().with_parallelism(self.parallelism() / threads);
        let results = ReorderBuffer::new(jobs.len(), backlog);
        let run = |job: usize| catch_panic(|| context.check().and_then(|()| work(&jobs[job], &context)));
        let mut consume_all = || {
            for done in 0..jobs.len() {
                self.progress(label, done, jobs.len());
                consume(results.next(&run, self)?)?;
            }
            self.progress(label, jobs.len(), jobs.len());
            Ok(())
        };
        with_helpers(threads - 1, &|| results.help(&run), || {
            let outcome = catch_panic(&mut consume_all);
            context.cancel();
            results.close();
            outcome
        })
    }
}

/// Hands out the numbers of jobs, and puts their results back in order.
struct ReorderBuffer<T> {
    backlog: usize,
    state: Mutex<State<T>>,
    front_arrived: Condvar,
    room_made: Condvar,
}

struct State<T> {
    unstarted: std::ops::Range<usize>,
    /// One for each job that has begun and has not been consumed.
    slots: VecDeque<Option<Result<T>>>,
}

impl<T> ReorderBuffer<T> {
    fn new(jobs: usize, backlog: usize) -> Self {
        let state = Mutex::new(State { unstarted: 0..jobs, slots: VecDeque::new() });
        Self { backlog, state, front_arrived: Condvar::new(), room_made: Condvar::new() }
    }

    fn can_start(&self, state: &State<T>) -> bool {
        !state.unstarted.is_empty() && state.slots.len() < self.backlog
    }

    /// Does the next job, without the lock.
    fn run_next(&self, mut state: MutexGuard<State<T>>, run: &dyn Fn(usize) -> Result<T>) {
        let job = state.unstarted.start;
        state.unstarted.start += 1;
        state.slots.push_back(None);
        drop(state);
        let result = run(job);
        let mut state = lock(&self.state);
        // Later jobs cannot change which error comes first.
        if result.is_err() {
            state.unstarted.end = state.unstarted.start;
        }
        let slot = job + state.slots.len() - state.unstarted.start;
        state.slots[slot] = Some(result);
        if slot == 0 {
            self.front_arrived.notify_one();
        }
    }

    fn help(&self, run: &dyn Fn(usize) -> Result<T>) {
        loop {
            let is_full = |state: &mut State<T>| !state.unstarted.is_empty() && !self.can_start(state);
            let state = self.room_made.wait_while(lock(&self.state), is_full).unwrap_or_else(PoisonError::into_inner);
            if state.unstarted.is_empty() {
                return;
            }
            self.run_next(state, run);
        }
    }

    /// The next result in order. While it is not there, does later jobs.
    fn next(&self, run: &dyn Fn(usize) -> Result<T>, context: &Context) -> Result<T> {
        loop {
            let has_work = |state: &State<T>| state.slots.front().is_some_and(Option::is_some) || self.can_start(state);
            let mut state = lock_when_ready(&self.state, has_work);
            if let Some(result) = state.slots.front_mut().and_then(Option::take) {
                state.slots.pop_front();
                self.room_made.notify_one();
                return result;
            }
            if self.can_start(&state) {
                self.run_next(state, run);
            } else {
                drop(wait_briefly(&self.front_arrived, state));
                context.check()?;
            }
        }
    }

    fn close(&self) {
        let mut state = lock(&self.state);
        state.unstarted.end = state.unstarted.start;
        self.room_made.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use super::*;
    use crate::Error;

    #[test]
    fn results_and_errors_come_in_order_on_any_thread_count() {
        let jobs = Vec::from_iter(0..200);
        for context in [1, 2, 5, 64].map(Context::for_test) {
            assert_eq!(context.map("", &jobs, |&job, _| Ok(job)).unwrap(), jobs);
            let failing = context.map("", &jobs, |&job, _| if job >= 70 { Err(Error::usage(job)) } else { Ok(()) });
            assert_eq!(failing.unwrap_err().cause(), "70");
            let panicking = context.map("", &jobs, |&job, _| if job == 9 { panic!("job {job}") } else { Ok(()) });
            assert!(panicking.unwrap_err().cause().contains("job 9"));
        }
    }

    #[test]
    fn a_stream_stays_within_its_backlog() {
        let jobs = Vec::from_iter(0..500);
        for threads in [1, 3, 64] {
            let started = AtomicUsize::new(0);
            let mut consumed = Vec::new();
            let work = |&job: &usize, _: &Context| Ok(job).inspect(|_| _ = started.fetch_add(1, SeqCst));
            let consume = |job| {
                consumed.push(job);
                assert!(started.load(SeqCst) <= consumed.len() + BACKLOG_A_THREAD * threads);
                Ok(())
            };
            Context::for_test(threads).stream("", &jobs, work, consume).unwrap();
            assert_eq!(consumed, jobs);
        }
    }

    #[test]
    fn jobs_divide_the_spare_threads() {
        let inner = |jobs| Context::for_test(8).map("", &vec![(); jobs], |(), context| Ok(context.parallelism()));
        assert_eq!([1, 3, 20].map(|jobs| inner(jobs).unwrap()[0]), [8, 2, 1]);
    }
}
