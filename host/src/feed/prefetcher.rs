//! Making a known sequence of batches ahead of the consumer.

use std::sync::Arc;

use super::batcher::Batcher;
use super::cache::Cache;
use super::read_ahead::ReadAhead;
use super::request::Request;
use super::scheduler::Scheduler;
use crate::Result;
use crate::engine::Batch;
use crate::runtime::{Context, Resource, TaskQueue};

/// Dropping it stops the work, and waits for the tasks that are running.
pub(crate) struct Prefetcher {
    read_ahead: Option<ReadAhead>,
    scheduler: Scheduler,
    _future: ForgetFuture,
    context: Context,
}

/// Batch numbers mean nothing once the scheduler that gave them has stopped, so this is dropped after it.
struct ForgetFuture(Arc<Cache>);

impl Drop for ForgetFuture {
    fn drop(&mut self) {
        self.0.forget_future();
    }
}

impl Prefetcher {
    pub fn start(
        batcher: &Arc<Batcher>,
        requests: impl Iterator<Item = Request> + Clone + Send + 'static,
        context: &Context,
    ) -> Self {
        let context = context.child();
        let again = || Box::new(requests.clone());
        let read_ahead = batcher.feed.read_ahead_location().map(|_| ReadAhead::start(batcher, again(), &context));
        let queue = TaskQueue::sharing(Resource::Cores, context.parallelism());
        let scheduler = Scheduler::start(batcher, again(), Some(again()), batcher.in_flight, queue, &context);
        Self { read_ahead, scheduler, _future: ForgetFuture(batcher.cache.clone()), context }
    }

    /// As [`Scheduler::next`].
    pub fn next(&self) -> Result<Result<Batch>> {
        let batch = self.scheduler.next(&self.context)?;
        if let Some(read_ahead) = &self.read_ahead {
            read_ahead.batch_taken();
        }
        Ok(batch)
    }
}

impl Drop for Prefetcher {
    fn drop(&mut self) {
        // A task of one queue may be waiting for a request of the other.
        self.context.cancel();
    }
}
