//! Threads that make a known sequence of batches ahead of the consumer.

use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use epifeed_core::Plan;

use super::cache::Lease;
use super::{Cache, Feed};
use crate::Result;
use crate::batch::{Batch, Pool};
use crate::error::catch_panic;
use crate::parallel::{Conveyor, Crew, spawn_failed, worker};
use crate::sync::lock;
use crate::watch::Watch;

/// The most uses to look ahead for at a time, so that the first batch does not wait long.
const FORESIGHT_STEP: usize = 1 << 14;

/// One batch of an epoch's order.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Job {
    pub seed: u64,
    pub epoch: u64,
    pub shuffle: bool,
    pub start: u64,
    pub count: u32,
}

impl Feed {
    pub fn plan(&self, Job { seed, epoch, shuffle, start, count }: Job) -> Result<Plan> {
        self.core.plan(seed, epoch, &self.core.order(seed, epoch, shuffle, start, count)?)
    }
}

type Jobs = Box<dyn Iterator<Item = (u64, Job)> + Send>;

/// The same numbered jobs twice: those to do now, and further on those to tell the cache about.
struct Agenda {
    next: Jobs,
    horizon: Jobs,
}

struct Shared {
    feed: Arc<Feed>,
    cache: Arc<Cache>,
    pool: Arc<Pool>,
    agenda: Mutex<Agenda>,
    conveyor: Conveyor<Batch>,
    watch: Watch,
}

/// Dropping it stops the threads and waits for them.
pub(crate) struct Stream {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
}

impl Stream {
    /// At most `depth` batches are in flight: being made, or made and not yet taken.
    pub fn start(
        feed: Arc<Feed>,
        cache: Arc<Cache>,
        pool: Arc<Pool>,
        jobs: impl Iterator<Item = Job> + Clone + Send + 'static,
        depth: usize,
        crew: &Crew,
    ) -> Result<Self> {
        let agenda = Mutex::new(Agenda { next: Box::new((0..).zip(jobs.clone())), horizon: Box::new((0..).zip(jobs)) });
        let shared =
            Arc::new(Shared { feed, cache, pool, agenda, conveyor: Conveyor::new(depth), watch: crew.watch.child() });
        let mut stream = Self { shared, workers: Vec::new() };
        for _ in 0..crew.threads.min(depth) {
            let shared = stream.shared.clone();
            stream.workers.push(worker().spawn(move || shared.work()).map_err(spawn_failed)?);
        }
        Ok(stream)
    }

    /// The next job's batch. Call it no more often than there are jobs.
    pub fn next(&self, watch: &Watch) -> Result<Batch> {
        self.shared.conveyor.take(watch)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.shared.watch.stop();
        self.shared.conveyor.close();
        self.workers.drain(..).for_each(|worker| drop(worker.join()));
        self.shared.cache.forget_future();
    }
}

impl Shared {
    fn work(&self) {
        loop {
            // Batches lease their rows in order, so whoever decodes a block serves all earlier batches too.
            let mut agenda = lock(&self.agenda);
            let Some((ticket, (number, job))) = self.conveyor.ticket().zip(agenda.next.next()) else { return };
            let begun = catch_panic(|| self.begin(number, job, &mut agenda.horizon));
            drop(agenda);
            let finish = |(plan, lease)| catch_panic(|| self.feed.finish(&plan, &lease, &self.pool, &self.watch));
            self.conveyor.put(ticket, begun.and_then(finish));
        }
    }

    fn begin(&self, number: u64, job: Job, horizon: &mut Jobs) -> Result<(Plan, Lease<'_>)> {
        let mut foreseen = 0;
        while foreseen < FORESIGHT_STEP
            && self.cache.wants_foresight()
            && let Some((later, job)) = horizon.find(|(later, _)| *later > number)
        {
            let keys = self.feed.keys(&self.feed.plan(job)?);
            self.cache.foresee(&keys, later);
            foreseen += keys.len().max(1);
        }
        let plan = self.feed.plan(job)?;
        let lease = self.cache.lease(self.feed.keys(&plan), Some(number));
        Ok((plan, lease))
    }
}
