//! Downloading the bytes of coming batches, so that the threads that decode seldom wait for a server.
//!
//! Only the chunks, parts of shards, Parquet columns and video packets that the batches need are asked for, and none
//! whose rows the disk cache has.

use std::sync::{Arc, Mutex};

use epifeed_core::Read;

use super::batcher::Batcher;
use super::cache::Key;
use super::request::Request;
use super::scheduler::Requests;
use crate::Result;
use crate::error::UnlessOutage;
use crate::runtime::sync::lock;
use crate::runtime::{Context, Spawner, TaskQueue};
use crate::storage::{self, DOWNLOAD_BYTES, Extent};

/// Batches that are downloaded at once, each with requests in proportion to the threads.
const BATCHES_AT_ONCE: usize = 4;
/// How far downloads may run beyond the batches in flight.
const MAX_LEAD_BATCHES: u64 = 12;

/// Downloads what these reads need, many requests at a time, and returns its size.
/// A file that cannot be indexed is left for the real read to find.
pub(super) fn read_ahead(batcher: &Batcher, reads: &[Read], context: &Context) -> Result<u64> {
    let Some(location) = batcher.feed.read_ahead_location() else { return Ok(0) };
    let context = location.for_lookups(context);
    let tables = &batcher.feed.tables;
    let wants_read_ahead = |read: &&Read| batcher.input(read.input).location.wants_read_ahead();
    let reads = Vec::from_iter(reads.iter().filter(wants_read_ahead).copied());
    context.map("", &tables.unread_parts(&reads), |&part, context| {
        tables.claims().claim(part, || ()).map_or(Ok(()), |_claim| tables.load(part, context))
    })?;

    let is_missing = |read: &&Read| {
        let keys = batcher.input(read.input).rows(read).map(|row| Key { input: read.input, row });
        !tables.holds(read.input) && !batcher.cache.missing(&Vec::from_iter(keys)).is_empty()
    };
    let missing = Vec::from_iter(reads.iter().filter(is_missing));
    let found = context.map("", &missing, |read, context| extents(batcher, read, context).unless_outage())?;
    storage::download(found.into_iter().flatten().flatten().collect(), &context)
}

fn extents(batcher: &Batcher, read: &Read, context: &Context) -> Result<Vec<Extent>> {
    let bound = batcher.input(read.input);
    let context = &context.about(bound.label.as_ref());
    let mut extents = Vec::new();
    for block in bound.source.blocks(bound.input.field, bound.rows(read), context)? {
        if !bound.is_on_disk(&Vec::from_iter(block.clone()), context)? {
            extents.extend(bound.source.extents(bound.input.field, block, context)?);
        }
    }
    Ok(extents)
}

/// Keeps downloading as far beyond the consumer as the storage can hold.
pub(super) struct ReadAhead {
    shared: Arc<Shared>,
    _queue: TaskQueue,
}

struct Shared {
    batcher: Arc<Batcher>,
    spawner: Spawner,
    context: Context,
    window: Mutex<Window>,
}

struct Window {
    requests: Requests,
    /// Batches whose downloads have been queued, and batches handed out.
    queued: u64,
    taken: u64,
    /// How many batches fit in the storage, to judge by the latest.
    reach: u64,
}

impl ReadAhead {
    pub fn start(batcher: &Arc<Batcher>, requests: Requests, context: &Context) -> Self {
        let queue = TaskQueue::new(BATCHES_AT_ONCE);
        let window = Mutex::new(Window { requests, queued: 0, taken: 0, reach: 2 });
        let spawner = queue.spawner().clone();
        let shared = Arc::new(Shared { batcher: batcher.clone(), spawner, context: context.clone(), window });
        shared.advance(|_| ());
        Self { shared, _queue: queue }
    }

    pub fn batch_taken(&self) {
        self.shared.advance(|window| window.taken += 1);
    }
}

impl Shared {
    /// Changes the window, and queues the batches that have come within its reach.
    fn advance(self: &Arc<Self>, change: impl FnOnce(&mut Window)) {
        let mut window = lock(&self.window);
        change(&mut window);
        while window.queued < window.taken + window.reach
            && let Some(request) = window.requests.next()
        {
            let number = window.queued;
            let shared = self.clone();
            self.spawner.spawn((number, 0), move || shared.download(number, &request));
            window.queued += 1;
        }
    }

    /// A failure is left to the batch's own tasks, which meet it again.
    fn download(self: &Arc<Self>, number: u64, request: &Request) {
        if number < lock(&self.window).taken || self.context.check().is_err() {
            return;
        }
        let bytes =
            self.batcher.feed.plan(request).and_then(|plan| read_ahead(&self.batcher, &plan.reads, &self.context));
        let furthest = self.batcher.in_flight.batches as u64 + MAX_LEAD_BATCHES;
        let reach = bytes.map_or(1, |bytes| (DOWNLOAD_BYTES / 2 / bytes.max(1)).clamp(1, furthest));
        self.advance(|window| window.reach = reach);
    }
}
