//! Plans a known sequence of batches, starts as many of their slices as memory allows, and hands them out in order.
//!
//! The planner is one task at a time. It owns the requests, so it plans under no lock. Where it meets a limit it parks,
//! and whoever makes room starts it again.

use std::collections::VecDeque;
use std::iter::{Peekable, Zip};
use std::ops::RangeFrom;
use std::sync::{Arc, Mutex, MutexGuard};

use super::batcher::Batcher;
use super::request::Request;
use super::slice::{Listener, PendingBatch, PlannedSlice, Slice, Workspace};
use crate::Result;
use crate::engine::Batch;
use crate::runtime::panics::catch_panic;
use crate::runtime::sync::lock;
use crate::runtime::{Context, Resource, TaskQueue};

/// The most uses to look ahead for at a time, so that the first batch does not wait long.
const FORESIGHT_STEP: usize = 1 << 14;
/// Planning ahead must stay cheap beside making batches, however small they are. So the horizon begins this many
/// batches away, and moves on by at most so many with each batch.
const FIRST_HORIZON_BATCHES: u64 = 2048;
const HORIZON_PACE_BATCHES: u64 = 32;

/// A solid-state disk reaches its speed only with several reads under way.
const LEAST_DISK_READS: usize = 8;

pub(super) type Requests = Box<dyn Iterator<Item = Request> + Send>;

/// Limits on the work that has begun and has not been handed out.
#[derive(Clone, Copy, Debug)]
pub(crate) struct InFlight {
    pub batches: usize,
    /// For the decoded rows that slices hold. One slice may always go ahead.
    pub row_bytes: u64,
}

impl InFlight {
    /// An eighth of the memory for the batches, and as much for their rows.
    /// Within that there are `threads` + 2 batches, and whatever their size at least 2.
    pub fn within(memory: u64, batch_bytes: u64, threads: usize) -> Self {
        let fitting = (memory / 8 / batch_bytes.max(1)).max(2) as usize;
        Self { batches: fitting.min(threads + 2), row_bytes: memory / 8 }
    }
}

/// Dropping it cancels its tasks, and waits for those that are running.
pub(super) struct Scheduler {
    shared: Arc<Shared>,
    queue: TaskQueue,
    disk_queue: TaskQueue,
}

struct Shared {
    workspace: Workspace,
    limits: InFlight,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// One for each batch in flight, the next to be handed out first.
    batches: VecDeque<Option<Result<Batch>>>,
    handed_out: u64,
    row_bytes: u64,
    parked: Option<Box<Planner>>,
    is_stopped: bool,
}

struct Planner {
    requests: Requests,
    /// The number of the next batch to plan.
    number: u64,
    /// The same requests with their numbers, further on, to tell the cache about.
    horizon: Option<Peekable<Zip<RangeFrom<u64>, Requests>>>,
    /// The slices of the latest batch that have not begun.
    waiting: VecDeque<PlannedSlice>,
}

impl Scheduler {
    /// `horizon` repeats the requests. With it, the cache learns what the coming batches will need.
    pub fn start(
        batcher: &Arc<Batcher>,
        requests: Requests,
        horizon: Option<Requests>,
        limits: InFlight,
        queue: TaskQueue,
        context: &Context,
    ) -> Self {
        let disk_queue = TaskQueue::sharing(Resource::Disk, context.parallelism().max(LEAST_DISK_READS));
        let workspace = Workspace {
            batcher: batcher.clone(),
            spawner: queue.spawner().clone(),
            disk_spawner: disk_queue.spawner().clone(),
            context: context.child(),
        };
        let horizon = horizon.map(|horizon| (0..).zip(horizon).peekable());
        let planner = Planner { requests, number: 0, horizon, waiting: VecDeque::new() };
        let shared = Arc::new(Shared { workspace, limits, state: Mutex::default() });
        shared.spawn_planner(Box::new(planner));
        Self { shared, queue, disk_queue }
    }

    /// The next request's batch. After the outer error, which is of the wait itself, that is still to come.
    /// Call it no more often than there are requests.
    pub fn next(&self, context: &Context) -> Result<Result<Batch>> {
        let poll = || {
            let batch = lock(&self.shared.state).batches.front_mut().and_then(Option::take);
            batch.map(Ok).or_else(|| self.disk_queue.require_started().err().map(Err))
        };
        let batch = self.queue.wait_for(context, poll)??;
        let mut state = lock(&self.shared.state);
        state.batches.pop_front();
        state.handed_out += 1;
        self.shared.resume_planner(state);
        Ok(batch.inspect_err(|error| self.shared.workspace.batcher.feed.allow_mending(error)))
    }
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        self.shared.workspace.context.cancel();
        let mut state = lock(&self.shared.state);
        state.is_stopped = true;
        // Its slices refer to the state that holds it.
        let parked = state.parked.take();
        drop(state);
        drop(parked);
    }
}

impl Shared {
    /// Whether the planner can begin its next slice, or else its next batch.
    fn has_room(&self, state: &State, planner: &Planner) -> bool {
        match planner.waiting.front() {
            Some(slice) => state.row_bytes == 0 || state.row_bytes + slice.row_bytes <= self.limits.row_bytes,
            None => state.batches.len() < self.limits.batches,
        }
    }

    fn resume_planner(self: &Arc<Self>, mut state: MutexGuard<State>) {
        if state.parked.as_ref().is_some_and(|planner| self.has_room(&state, planner))
            && let Some(planner) = state.parked.take()
        {
            drop(state);
            self.spawn_planner(planner);
        }
    }

    fn spawn_planner(self: &Arc<Self>, planner: Box<Planner>) {
        let shared = self.clone();
        self.workspace.spawner.spawn((0, 0), move || shared.run_planner(planner));
    }

    fn run_planner(self: &Arc<Self>, mut planner: Box<Planner>) {
        // A batch's slices all lease their rows before any begins, so that one decode serves them all.
        let mut leased: Vec<Slice> = Vec::new();
        loop {
            let mut state = lock(&self.state);
            if state.is_stopped {
                return;
            }
            if !self.has_room(&state, &planner) {
                state.parked = Some(planner);
                drop(state);
                return leased.into_iter().for_each(Slice::start);
            }
            if let Some(slice) = planner.waiting.pop_front() {
                state.row_bytes += slice.row_bytes;
                drop(state);
                leased.push(slice.lease());
                continue;
            }
            state.batches.push_back(None);
            drop(state);
            leased.drain(..).for_each(Slice::start);
            let Some(request) = planner.requests.next() else { return };
            let number = planner.number;
            let slices = catch_panic(|| {
                self.foresee(&mut planner)?;
                let plans =
                    self.workspace.batcher.plan_slices(&request, self.limits.batches, &self.workspace.context)?;
                Ok(PendingBatch::slices(number, plans, self.clone()))
            });
            planner.number += 1;
            match slices {
                Ok(slices) => planner.waiting = slices.into(),
                Err(error) => self.batch_ended(number, Err(error)),
            }
        }
    }

    fn foresee(&self, planner: &mut Planner) -> Result<()> {
        let batcher = &self.workspace.batcher;
        let Some(horizon) = &mut planner.horizon else { return Ok(()) };
        while horizon.next_if(|(later, _)| *later <= planner.number).is_some() {}
        let furthest = FIRST_HORIZON_BATCHES + HORIZON_PACE_BATCHES * planner.number;
        let mut foreseen = 0;
        while foreseen < FORESIGHT_STEP
            && batcher.cache.wants_foresight()
            && let Some((later, request)) = horizon.next_if(|(later, _)| *later <= furthest)
        {
            let keys = batcher.keys(&batcher.feed.plan(&request)?);
            batcher.cache.foresee(&keys, later);
            foreseen += keys.len().max(1);
        }
        Ok(())
    }
}

impl Listener for Shared {
    fn workspace(&self) -> &Workspace {
        &self.workspace
    }

    fn rows_released(self: Arc<Self>, row_bytes: u64) {
        let mut state = lock(&self.state);
        state.row_bytes -= row_bytes;
        self.resume_planner(state);
    }

    fn batch_ended(&self, number: u64, batch: Result<Batch>) {
        let mut state = lock(&self.state);
        let position = (number - state.handed_out) as usize;
        state.batches[position] = Some(batch);
        drop(state);
        if position == 0 {
            self.workspace.spawner.wake_owner();
        }
    }
}
