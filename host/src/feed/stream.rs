//! Threads that make a known sequence of batches ahead of the consumer.

use std::sync::{Arc, Condvar, Mutex};
use std::thread::JoinHandle;

use epifeed_core::Plan;

use super::cache::Lease;
use super::{Cache, Feed};
use crate::Result;
use crate::batch::{Batch, Pool};
use crate::panics::catch_panic;
use crate::parallel::{Conveyor, Crew, spawn_failed, worker};
use crate::storage::BUFFER_BYTES;
use crate::sync::{lock, wait_briefly};
use crate::watch::Watch;

/// The most uses to look ahead for at a time, so that the first batch does not wait long.
const FORESIGHT_STEP: usize = 1 << 14;
/// Threads that each fetch one coming batch's bytes from object storage, and the most batches that they get ahead.
const SCOUTS: usize = 4;
const SCOUTED_BATCHES: u64 = 16;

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

/// The jobs whose bytes are still to be fetched.
struct Frontier {
    jobs: std::iter::Peekable<Jobs>,
    /// Batches handed out.
    taken: u64,
    /// How many batches beyond those fit in the storage's buffer.
    reach: u64,
}

enum Rows<'a> {
    AtHand(Vec<&'a [u8]>),
    Leased(Lease<'a>),
}

struct Shared {
    feed: Arc<Feed>,
    cache: Arc<Cache>,
    pool: Arc<Pool>,
    agenda: Mutex<Agenda>,
    frontier: Mutex<Frontier>,
    moved: Condvar,
    conveyor: Conveyor<Batch>,
    threads: usize,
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
        let numbered = || Box::new((0u64..).zip(jobs.clone())) as Jobs;
        let agenda = Mutex::new(Agenda { next: numbered(), horizon: numbered() });
        let frontier = Mutex::new(Frontier { jobs: numbered().peekable(), taken: 0, reach: 2 });
        let (conveyor, moved, watch) = (Conveyor::new(depth), Condvar::new(), crew.watch.child());
        let shared =
            Arc::new(Shared { feed, cache, pool, agenda, frontier, moved, conveyor, threads: crew.threads, watch });
        let mut stream = Self { shared, workers: Vec::new() };
        for _ in 0..if stream.shared.feed.is_remote() { SCOUTS } else { 0 } {
            let shared = stream.shared.clone();
            stream.workers.push(worker().spawn(move || shared.scout()).map_err(spawn_failed)?);
        }
        for _ in 0..crew.threads.min(depth) {
            let shared = stream.shared.clone();
            stream.workers.push(worker().spawn(move || shared.work()).map_err(spawn_failed)?);
        }
        Ok(stream)
    }

    /// The next job's batch. Call it no more often than there are jobs.
    pub fn next(&self, watch: &Watch) -> Result<Batch> {
        let batch = self.shared.conveyor.take(watch);
        if self.shared.feed.is_remote() {
            lock(&self.shared.frontier).taken += 1;
            self.shared.moved.notify_all();
        }
        batch
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.shared.watch.stop();
        self.shared.conveyor.close();
        self.shared.moved.notify_all();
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
            let finish = |(plan, rows)| match rows {
                Rows::AtHand(rows) => self.feed.assemble(&plan, &rows, &self.pool),
                Rows::Leased(lease) => self.feed.finish(&plan, &lease, &self.pool, 1, &self.watch),
            };
            self.conveyor.put(ticket, begun.and_then(|begun| catch_panic(|| finish(begun))));
        }
    }

    /// Failures are left to the workers, which meet them again in the batch that they belong to.
    fn scout(&self) {
        let mut frontier = lock(&self.frontier);
        while self.watch.check().is_ok() && frontier.jobs.peek().is_some() {
            let (taken, reach) = (frontier.taken, frontier.reach);
            match frontier.jobs.next_if(|(number, _)| *number < taken + reach) {
                None => frontier = wait_briefly(&self.moved, frontier),
                Some((number, _)) if number < taken => {}
                Some((_, job)) => {
                    drop(frontier);
                    let fetched =
                        self.watch.attend(|| self.feed.fetch_ahead(&self.feed.plan(job)?, &self.cache, &self.watch));
                    frontier = lock(&self.frontier);
                    frontier.reach =
                        fetched.map_or(1, |bytes| (BUFFER_BYTES / 2 / bytes.max(1)).clamp(1, SCOUTED_BATCHES));
                }
            }
        }
    }

    fn begin(&self, number: u64, job: Job, horizon: &mut Jobs) -> Result<(Plan, Rows<'_>)> {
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
        if let Some(rows) = self.feed.at_hand(&plan, &self.cache) {
            return Ok((plan, Rows::AtHand(rows)));
        }
        let lease = self.cache.lease(self.feed.keys(&plan), Some(number));
        if number == 0 {
            self.feed.index_files(&lease, &Crew { threads: self.threads, watch: self.watch.clone() });
        }
        Ok((plan, Rows::Leased(lease)))
    }
}
