//! A feed with a cache and buffers of its own, as one dataset or loader has in one process.

use std::collections::VecDeque;
use std::iter;
use std::sync::Arc;

use epifeed_core::{Pick, Plan, Read, Tensor};

use super::cache::Cache;
use super::memory::BatchMemory;
use super::opened::Feed;
use super::read_ahead::read_ahead;
use super::request::Request;
use super::rows::Loaded;
use super::scheduler::{InFlight, Scheduler};
use crate::Result;
use crate::engine::{Batch, Buffer, BufferPool};
use crate::runtime::meter::Stage;
use crate::runtime::panics::catch_panic;
use crate::runtime::{Context, TaskQueue};

pub(crate) struct Batcher {
    pub(super) feed: Arc<Feed>,
    pub(super) cache: Arc<Cache>,
    pub(super) buffers: Arc<BufferPool>,
    pub(super) in_flight: InFlight,
    /// Each thread that is inside [`Self::batch`] holds a clone.
    caller: Arc<()>,
}

impl Batcher {
    pub fn new(feed: &Arc<Feed>, cache_bytes: u64, in_flight: InFlight, spare_buffers: usize) -> Arc<Self> {
        Self::with_cache(feed, feed.new_cache(cache_bytes), in_flight, spare_buffers)
    }

    /// For a few batches only: decodes nothing that they do not need, even if there is room.
    pub fn for_few_batches(feed: &Arc<Feed>, cache_bytes: u64, in_flight: InFlight) -> Arc<Self> {
        Self::with_cache(feed, Cache::new(cache_bytes, u64::MAX, 1), in_flight, in_flight.batches)
    }

    fn with_cache(feed: &Arc<Feed>, cache: Cache, in_flight: InFlight, spare_buffers: usize) -> Arc<Self> {
        let buffers = BufferPool::new(spare_buffers);
        Arc::new(Self { feed: feed.clone(), cache: Arc::new(cache), buffers, in_flight, caller: Arc::default() })
    }

    /// Makes a batch that no prefetcher has foreseen. The calling thread works too.
    pub fn batch(self: &Arc<Self>, request: Request, context: &Context) -> Result<Batch> {
        // Callers that come at once divide the threads.
        let caller = self.caller.clone();
        let context = &context.with_parallelism(context.parallelism() / (Arc::strong_count(&caller) - 1));
        let batch = catch_panic(|| self.batch_without_loading(&request, context));
        if let Some(batch) = batch.inspect_err(|error| self.feed.allow_mending(error))? {
            return Ok(batch);
        }
        if self.feed.read_ahead_location().is_some() {
            read_ahead(self, &self.feed.plan(&request)?.reads, context)?;
        }
        let queue = TaskQueue::with_working_owner(context.parallelism());
        let in_flight = InFlight { batches: 1, ..self.in_flight };
        Scheduler::start(self, Box::new(iter::once(request)), None, in_flight, queue, context).next(context)?
    }

    /// Where no row has to be loaded first, scheduling would take a good part of the batch's time. Nothing, elsewhere.
    fn batch_without_loading(&self, request: &Request, context: &Context) -> Result<Option<Batch>> {
        let slices = self.slice_count(request.size(), 1, context);
        if slices == 1 {
            let plan = self.feed.plan(request)?;
            if !self.keys(&plan).is_empty() || !self.feed.tables.unread_parts(&plan.reads).is_empty() {
                return Ok(None);
            }
            let tensors =
                self.assemble(&plan, None, Loaded::default(), &mut |_, length| self.buffers.take(length), context)?;
            return self.finish(tensors, context).map(Some);
        }
        if !self.feed.has_nothing_to_load() {
            return Ok(None);
        }
        let picks = request.picks(&*self.feed.core)?;
        let parts = Vec::from_iter(even_parts(&picks, slices).enumerate());
        let memory = BatchMemory::new(parts.iter().map(|(_, picks)| picks.len()).collect());
        let make = |&(position, picks): &(usize, &[Pick]), context: &Context| {
            let plan = self.feed.core.plan(request.seed, request.epoch, picks)?;
            self.assemble(&plan, None, Loaded::default(), &mut memory.allocator(position, self), context)
        };
        self.join(context.map("", &parts, make)?, context).map(Some)
    }

    /// Reads all that any sample of the first dataset could need, so that a cache with room for it never misses.
    pub fn preload(&self, context: &Context) -> Result<()> {
        let dataset = &self.feed.datasets()[0];
        let load = |&episode: &u32, context: &Context| {
            let reads = (0..).zip(dataset.sampler.inputs()).map(|(input, stored)| {
                let rows = dataset.source.rows_of(stored.field, episode as usize);
                Read { input, episode, start: 0, count: (rows.end - rows.start) as u32 }
            });
            let plan = Plan { reads: reads.collect(), token: Vec::new() };
            self.feed
                .tables
                .unread_parts(&plan.reads)
                .into_iter()
                .try_for_each(|part| self.feed.tables.load(part, context))?;
            let mut keys = &self.keys(&plan)[..];
            while !keys.is_empty() {
                context.check()?;
                let block = self.split_block(&mut keys, context)?;
                self.load_block(&block, context)?;
            }
            Ok(())
        };
        context.stream("Preloading", dataset.sampler.episodes(), load, Ok)
    }

    /// The last step of every batch.
    pub(super) fn finish(&self, mut tensors: Vec<Tensor<Buffer>>, context: &Context) -> Result<Batch> {
        for embedder in &self.feed.binding.embedders {
            context.timed(Stage::Assembling, || embedder.apply(&mut tensors, &self.buffers, context))?;
        }
        Ok(Batch(tensors))
    }

    /// Cuts one of `batches` in flight into slices, and gives each one's plan and its number of samples.
    pub(super) fn plan_slices(
        &self,
        request: &Request,
        batches: usize,
        context: &Context,
    ) -> Result<Vec<(Plan, usize)>> {
        let core = &*self.feed.core;
        // While some slices are assembled, as many more should be loading.
        let share = (self.in_flight.row_bytes / (2 * context.parallelism() as u64)).max(1);
        let picks = request.picks(core)?;
        let mut unplanned = VecDeque::from_iter(even_parts(&picks, self.slice_count(picks.len(), batches, context)));
        let mut slices = Vec::new();
        while let Some(picks) = unplanned.pop_front() {
            let plan = core.plan(request.seed, request.epoch, picks)?;
            match self.feed.bytes_beyond_tables(&plan).div_ceil(share).min(picks.len() as u64) {
                0 | 1 => slices.push((plan, picks.len())),
                count => even_parts(picks, count as usize).rev().for_each(|part| unplanned.push_front(part)),
            }
        }
        Ok(slices)
    }

    /// The fewest slices of one of `batches` in flight: enough for every thread, if the work is worth it.
    fn slice_count(&self, samples: usize, batches: usize, context: &Context) -> usize {
        /// Less work than this takes no longer than handing it to another thread.
        const LEAST_SLICE_WORK_BYTES: u64 = 1 << 20;
        /// With no other batch to turn to, threads end together only if their last slices are small.
        const LONE_SLICES_A_THREAD: usize = 4;
        // Where other batches keep the threads busy, slices only shorten the wait, and so must be larger to pay.
        let least_work = LEAST_SLICE_WORK_BYTES * batches.clamp(1, 4) as u64;
        let worthwhile = self.feed.sample_work_bytes.saturating_mul(samples as u64) / least_work;
        let threads = context.parallelism();
        let most = if batches == 1 && threads > 1 { LONE_SLICES_A_THREAD * threads } else { threads };
        worthwhile.min(most.min(samples) as u64).max(1) as usize
    }
}

fn even_parts(picks: &[Pick], count: usize) -> impl DoubleEndedIterator<Item = &[Pick]> {
    (0..count).map(move |part| &picks[part * picks.len() / count..(part + 1) * picks.len() / count])
}
