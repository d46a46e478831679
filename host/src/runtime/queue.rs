//! Tasks that wait for the pool's threads, with a limit on how many run at once.

use std::collections::BTreeMap;
use std::mem;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use super::context::Context;
use super::panics::catch_panic;
use super::share::{Resource, Share};
use super::sync::{lock, lock_when_ready, wait_briefly};
use super::thread_pool::ThreadPool;
use crate::{Error, Result};

/// The task with the lowest runs first. Equal ones run in the order in which they came.
pub(crate) type Priority = (u64, u64);

type Task = Box<dyn FnOnce() + Send>;

/// Dropping it discards the tasks that have not begun, and waits for those that have.
pub(crate) struct TaskQueue(Spawner);

/// Adds tasks to a queue, from any thread. It does nothing once the queue has been dropped.
#[derive(Clone)]
pub(crate) struct Spawner(Arc<Shared>);

struct Shared {
    /// The most threads to take from the pool.
    limit: usize,
    /// If present, it may allow fewer.
    share: Option<&'static Share>,
    state: Mutex<State>,
    /// What the queue's owner waits on.
    owner: Condvar,
}

#[derive(Default)]
struct State {
    /// By priority and serial number.
    waiting: BTreeMap<(Priority, u64), Task>,
    serial: u64,
    /// Threads taken from the pool, and those of them that are inside a task.
    workers: usize,
    running: usize,
    /// The owner runs tasks too, and is not inside one now.
    owner_is_free: bool,
    owner_is_waiting: bool,
    is_closed: bool,
    /// Why waiting tasks will never run, or what a task left undone.
    failure: Option<Error>,
}

impl TaskQueue {
    /// Runs its tasks on up to `threads` of the pool's.
    pub fn new(threads: usize) -> Self {
        Self::with_share(threads, None)
    }

    /// As [`Self::new`], but it takes fewer while other queues are busy with the same resource.
    pub fn sharing(resource: Resource, threads: usize) -> Self {
        Self::with_share(threads, Some(Share::of(resource)))
    }

    fn with_share(limit: usize, share: Option<&'static Share>) -> Self {
        Self(Spawner(Arc::new(Shared { limit, share, state: Mutex::default(), owner: Condvar::new() })))
    }

    /// The owner is one of the `threads`, and takes its share in [`Self::wait_for`]. A lone task wakes no other thread.
    pub fn with_working_owner(threads: usize) -> Self {
        let queue = Self::new(threads - 1);
        lock(&queue.0.0.state).owner_is_free = true;
        queue
    }

    pub fn spawner(&self) -> &Spawner {
        &self.0
    }

    /// Waits until `poll` gives a value, which a task brings about and announces with [`Spawner::wake_owner`].
    pub fn wait_for<T>(&self, context: &Context, mut poll: impl FnMut() -> Option<T>) -> Result<T> {
        let shared = &self.0.0;
        let mut may_start = true;
        loop {
            context.check()?;
            let mut state = lock(&shared.state);
            if let Some(value) = poll() {
                return Ok(value);
            }
            state.failure.clone().map_or(Ok(()), Err)?;
            // Other queues may have left threads while all of this one's tasks are long.
            if may_start && shared.count_worker_in(&mut state) {
                drop(state);
                may_start = shared.start_worker();
            } else if state.owner_is_free
                && let Some((_, task)) = state.waiting.pop_first()
            {
                state.owner_is_free = false;
                shared.run(state, task).owner_is_free = true;
            } else {
                state.owner_is_waiting = true;
                wait_briefly(&shared.owner, state).owner_is_waiting = false;
            }
        }
    }

    /// Fails if no thread could be started.
    pub fn require_started(&self) -> Result<()> {
        lock(&self.0.0.state).failure.clone().map_or(Ok(()), Err)
    }
}

impl Drop for TaskQueue {
    fn drop(&mut self) {
        let shared = &self.0.0;
        let mut state = lock(&shared.state);
        state.is_closed = true;
        let discarded = mem::take(&mut state.waiting);
        drop(state);
        let state = lock_when_ready(&shared.state, |state| state.running == 0);
        drop(shared.owner.wait_while(state, |state| state.running > 0).unwrap_or_else(PoisonError::into_inner));
        drop(discarded);
    }
}

impl Spawner {
    pub fn spawn(&self, priority: Priority, task: impl FnOnce() + Send + 'static) {
        let shared = &self.0;
        let mut state = lock(&shared.state);
        if state.is_closed {
            return;
        }
        state.serial += 1;
        let place = (priority, state.serial);
        state.waiting.insert(place, Box::new(task));
        if state.owner_is_free && state.owner_is_waiting {
            shared.owner.notify_one();
        }
        if shared.count_worker_in(&mut state) {
            drop(state);
            shared.start_worker();
        }
    }

    pub fn wake_owner(&self) {
        let is_waiting = lock(&self.0.state).owner_is_waiting;
        if is_waiting {
            self.0.owner.notify_one();
        }
    }
}

impl Shared {
    /// Whether there is work and room for one more, which the caller must then start.
    fn count_worker_in(&self, state: &mut State) -> bool {
        let takers = state.workers - state.running + usize::from(state.owner_is_free);
        let is_added = state.waiting.len() > takers
            && state.workers < self.limit
            && self.share.is_none_or(|share| share.try_add(self.limit, state.workers));
        state.workers += usize::from(is_added);
        is_added
    }

    fn count_worker_out(&self, state: &mut State) {
        state.workers -= 1;
        self.share.inspect(|share| share.remove(self.limit, state.workers));
    }

    /// False if no thread could be started.
    fn start_worker(self: &Arc<Self>) -> bool {
        let shared = self.clone();
        let Err(error) = ThreadPool::global().execute(Box::new(move || shared.work())) else { return true };
        let mut state = lock(&self.state);
        self.count_worker_out(&mut state);
        // Fewer threads than asked for only cost time.
        if state.workers == 0 {
            state.failure = Some(error);
        }
        false
    }

    fn work(self: &Arc<Self>) {
        let mut state = lock(&self.state);
        while !self.share.is_some_and(|share| share.is_exceeded(self.limit, state.workers))
            && let Some((_, task)) = state.waiting.pop_first()
        {
            state.running += 1;
            // Another queue may have left threads since this one's tasks were spawned.
            let has_room = self.count_worker_in(&mut state);
            let task = || {
                if has_room {
                    self.start_worker();
                }
                task();
            };
            state = self.run(state, task);
            state.running -= 1;
        }
        self.count_worker_out(&mut state);
        if state.is_closed {
            self.owner.notify_one();
        }
    }

    /// Gives up the lock for the length of the task.
    fn run<'a>(&'a self, state: MutexGuard<'a, State>, task: impl FnOnce()) -> MutexGuard<'a, State> {
        drop(state);
        let outcome = catch_panic(|| {
            task();
            Ok(())
        });
        let mut state = lock(&self.state);
        state.failure = state.failure.take().or(outcome.err());
        state
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
    use std::sync::{Barrier, mpsc};
    use std::thread;

    use super::*;

    /// Spawns a task for each priority, and waits for all of them.
    fn run_all(queue: &TaskQueue, priorities: &[Priority], work: impl Fn(Priority) + Send + Sync + 'static) {
        let work = Arc::new(work);
        let done = Arc::new(AtomicUsize::new(0));
        for &priority in priorities {
            let work = work.clone();
            let done = done.clone();
            let spawner = queue.spawner().clone();
            queue.spawner().spawn(priority, move || {
                work(priority);
                done.fetch_add(1, SeqCst);
                spawner.wake_owner();
            });
        }
        queue.wait_for(&Context::for_test(1), || (done.load(SeqCst) == priorities.len()).then_some(())).unwrap();
    }

    #[test]
    fn the_lowest_priority_runs_first_and_a_lone_owner_takes_no_thread() {
        let (sender, ran) = mpsc::channel();
        let note = move |priority| sender.send((priority, thread::current().id())).unwrap();
        run_all(&TaskQueue::with_working_owner(1), &[(2, 0), (0, 5), (1, 1), (1, 0)], note);
        let expected = [(0, 5), (1, 0), (1, 1), (2, 0)].map(|priority| (priority, thread::current().id()));
        assert_eq!(Vec::from_iter(ran.try_iter()), expected);
    }

    #[test]
    fn as_many_tasks_run_at_once_as_there_are_threads_and_no_more() {
        for threads in [1, 2, 7, 64] {
            for queue in [TaskQueue::new(threads), TaskQueue::with_working_owner(threads)] {
                let all_running = Barrier::new(threads);
                let running = AtomicUsize::new(0);
                let (sender, counts) = mpsc::channel();
                run_all(&queue, &vec![(0, 0); 3 * threads], move |_| {
                    sender.send(running.fetch_add(1, SeqCst) + 1).unwrap();
                    all_running.wait();
                    running.fetch_sub(1, SeqCst);
                });
                assert_eq!(counts.try_iter().max(), Some(threads));
            }
        }
    }

    #[test]
    fn queues_take_turns_on_the_same_threads() {
        let (sender, ids) = mpsc::channel();
        for _ in 0..400 {
            let sender = sender.clone();
            run_all(&TaskQueue::new(1), &[(0, 0)], move |_| sender.send(thread::current().id()).unwrap());
        }
        // Other tests share the pool, and may have left it many threads.
        assert!(HashSet::<_>::from_iter(ids.try_iter()).len() < 400);
    }

    #[test]
    fn dropping_waits_for_the_running_task_and_discards_the_rest() {
        let queue = TaskQueue::new(1);
        let finished = Arc::new(AtomicUsize::new(0));
        let (sender, started) = mpsc::channel();
        for _ in 0..3 {
            let spawner = queue.spawner().clone();
            let finished = finished.clone();
            let sender = sender.clone();
            queue.spawner().spawn((0, 0), move || {
                sender.send(()).unwrap();
                while !lock(&spawner.0.state).is_closed {
                    thread::yield_now();
                }
                finished.fetch_add(1, SeqCst);
            });
        }
        started.recv().unwrap();
        drop(queue);
        assert_eq!(finished.load(SeqCst), 1);
    }

    #[test]
    fn a_panic_ends_the_wait_with_an_error() {
        let queue = TaskQueue::new(2);
        queue.spawner().spawn((0, 0), || panic!("lost"));
        let error = queue.wait_for(&Context::for_test(1), || None::<()>).unwrap_err();
        assert!(error.cause().contains("lost"), "{error}");
    }
}
