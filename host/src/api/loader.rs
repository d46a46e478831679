//! Batches in a seeded order, for one rank, with a state that can be saved.

use std::collections::{BTreeMap, BTreeSet};
use std::iter;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use epifeed_core::Span;

use super::report::Monitor;
use super::{Dataset, Report, Schedule, State};
use crate::engine::Batch;
use crate::feed::{Batcher, Feed, InFlight, Prefetcher, Substitution};
use crate::runtime::sync::{PerProcess, lock};
use crate::runtime::{Context, Severity};
use crate::{Error, ErrorKind, Result};

/// A batch this small, of rows in memory, is made faster than another thread could hand it over.
const MAX_INLINE_BYTES: u64 = 256 << 10;

/// Where a global step begins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    epoch: u64,
    offset: u64,
}

impl Position {
    fn next_epoch(self) -> Self {
        Self { epoch: self.epoch.wrapping_add(1), offset: 0 }
    }
}

/// What handing out a batch changes in its loader. If this is dropped instead, the batch was never counted.
#[must_use]
pub struct Step {
    from: Position,
    to: Position,
    substitutions: Vec<Substitution>,
}

#[derive(Clone, Copy, Default)]
struct Cursor {
    position: Position,
    /// A pass has handed out a batch here, so the next pass is the next epoch.
    begun: bool,
}

/// What a forked child makes anew.
#[derive(Default)]
struct Running {
    batcher: Option<Arc<Batcher>>,
    /// The prefetcher, and the position of its next batch.
    prefetcher: Option<(Prefetcher, Position)>,
}

/// Work starts with the first batch, goes ahead across epochs, and stops when the loader is dropped.
pub struct Loader {
    feed: Arc<Feed>,
    schedule: Schedule,
    context: Context,
    monitor: Monitor,
    cache_bytes: u64,
    batch_bytes: u64,
    in_flight: InFlight,
    /// As at the start of the run.
    state: State,
    cursor: Mutex<Cursor>,
    /// By epoch and position.
    substitutions: Mutex<BTreeMap<(u64, u64), Substitution>>,
    /// The epoch and position of each substitution that was warned of, though its batch may have to be made again.
    announced: Mutex<BTreeSet<(u64, u64)>>,
    running: PerProcess<Mutex<Running>>,
}

impl Loader {
    pub fn new(dataset: &Dataset, schedule: Schedule) -> Result<Self> {
        let Schedule { batch_size, rank, world_size, .. } = schedule;
        if batch_size == 0 {
            return Err(Error::usage("batch_size must be at least 1"));
        }
        if rank >= world_size {
            return Err(Error::usage(format!("rank must be below world_size, but they are {rank} and {world_size}"))
                .with_remedy("give both, and count ranks from 0"));
        }
        let feed = &dataset.feed;
        if schedule.each_once
            && (schedule.drop_last || schedule.max_substitutions > 0 || feed.binding.mixture.is_weighted())
        {
            let conflict = Error::usage(
                "each_once cannot go with drop_last, max_substitutions, or a recipe with weights or epoch_samples",
            );
            return Err(conflict.with_remedy("leave those out for evaluation"));
        }
        let largest = if world_size == 1 { dataset.samples().min(batch_size.into()) } else { batch_size.into() };
        let batch_bytes = feed.batch_bytes(largest)?;
        let monitor = Monitor::new(dataset, schedule.shuffle, schedule.shard().batches(feed.samples(), 0));
        let loader = Self {
            feed: feed.clone(),
            schedule,
            context: dataset.context.metered(&monitor.meter),
            monitor,
            cache_bytes: dataset.cache_bytes(),
            batch_bytes,
            in_flight: dataset.in_flight(batch_bytes),
            state: State::new(&feed.binding, &schedule),
            cursor: Mutex::default(),
            substitutions: Mutex::default(),
            announced: Mutex::default(),
            running: PerProcess::default(),
        };
        if loader.batches() == 0 && schedule.drop_last {
            let cause = format!("an epoch has no batches, as drop_last drops all of its {} samples", dataset.samples());
            loader.context.warn(Severity::Note, "no batches", Error::usage(cause).with_remedy("lower batch_size"));
        }
        Ok(loader)
    }

    /// The number of batches in a whole epoch: the same on every rank, unless `each_once`.
    pub fn batches(&self) -> u64 {
        self.schedule.shard().batches(self.feed.samples(), 0)
    }

    /// Makes the next pass that epoch. Right after [`Self::load_state`], the loaded epoch keeps its position.
    pub fn set_epoch(&self, epoch: u64) {
        let mut cursor = lock(&self.cursor);
        if cursor.begun || cursor.position.epoch != epoch {
            *cursor = Cursor { position: Position { epoch, offset: 0 }, begun: false };
        }
    }

    /// One epoch, or what is left of a loaded one. The pass after it is the next epoch, even if
    /// this one is left early.
    pub fn pass(&self) -> Pass<'_> {
        Pass { loader: self, position: Some(self.begin_pass()) }
    }

    #[doc(hidden)]
    pub fn begin_pass(&self) -> Position {
        let mut cursor = lock(&self.cursor);
        if cursor.begun {
            *cursor = Cursor { position: cursor.position.next_epoch(), begun: false };
        }
        cursor.position
    }

    /// The batch at a pass's position, or nothing at the epoch's end. The state moves only with [`Self::commit`].
    #[doc(hidden)]
    pub fn make(&self, from: Position) -> Result<(Option<Batch>, Step)> {
        let Some(span) = self.schedule.shard().span(self.feed.samples(), from.offset) else {
            return Ok((None, Step { from, to: from.next_epoch(), substitutions: Vec::new() }));
        };
        let asked = Instant::now();
        let (batch, substitutions) = self.batch_at(from, span)?;
        self.monitor.note_batch(asked, batch.size(), &self.context);
        Ok((Some(batch), Step { from, to: Position { offset: span.next, ..from }, substitutions }))
    }

    /// Counts a batch as handed out, and returns the pass's next position.
    #[doc(hidden)]
    pub fn commit(&self, Step { from, to, substitutions }: Step) -> Position {
        for substitution in substitutions {
            lock(&self.substitutions).insert((substitution.epoch, substitution.position), substitution);
        }
        // A pass that a later one has overtaken no longer moves the loader.
        let mut cursor = lock(&self.cursor);
        if cursor.position == from {
            *cursor = Cursor { position: to, begun: to.epoch == from.epoch };
        }
        to
    }

    fn batch_at(&self, position: Position, span: Span) -> Result<(Batch, Vec<Substitution>)> {
        let Running { batcher, prefetcher } = &mut *lock(self.running.get());
        let batcher = batcher.get_or_insert_with(|| {
            // The training loop holds a batch or two beyond those in flight.
            let spare_buffers = (self.in_flight.batches + 2) * self.feed.binding.mixture.outputs().len();
            Batcher::new(&self.feed, self.cache_bytes, self.in_flight, spare_buffers)
        });
        if self.batch_bytes <= MAX_INLINE_BYTES && self.feed.is_resident() {
            *prefetcher = None;
            let batch = batcher.batch(self.schedule.request(position.epoch, span), &self.context);
            return self.or_substituted(batch, position.epoch, span, batcher);
        }

        let schedule = self.schedule;
        let samples = self.feed.samples();
        let step_at = move |at: Position| Some((at, schedule.shard().span(samples, at.offset)?));
        let following = move |&(at, span): &(Position, Span)| {
            step_at(Position { offset: span.next, ..at }).or_else(|| step_at(at.next_epoch()))
        };
        prefetcher.take_if(|(_, next)| *next != position);
        let (ahead, next) = prefetcher.get_or_insert_with(|| {
            let steps = iter::successors(Some((position, span)), following);
            let requests = steps.map(move |(at, span)| schedule.request(at.epoch, span));
            (Prefetcher::start(batcher, requests, &self.context), position)
        });
        let batch = match ahead.next() {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Err(error),
            waited => self.or_substituted(waited.flatten(), position.epoch, span, batcher),
        };
        match following(&(position, span)).filter(|_| batch.is_ok()) {
            Some((after, _)) => *next = after,
            None => *prefetcher = None,
        }
        batch
    }

    /// Substitutions count as their batch is handed out, so reading ahead does not move the point of stopping.
    fn or_substituted(
        &self,
        batch: Result<Batch>,
        epoch: u64,
        span: Span,
        batcher: &Arc<Batcher>,
    ) -> Result<(Batch, Vec<Substitution>)> {
        let budget = self.schedule.max_substitutions;
        let error = match batch {
            Err(error) if budget > 0 && error.is_bad_data() => error,
            batch => return Ok((batch?, Vec::new())),
        };
        let request = self.schedule.request(epoch, span);
        let (batch, mut new) = batcher.batch_with_substitutes(&request, span.start, &self.context)?;
        let all = lock(&self.substitutions);
        new.retain(|substitution| !all.contains_key(&(substitution.epoch, substitution.position)));
        if (all.len() + new.len()) as u64 > budget {
            let remedy = format!(
                "that would pass max_substitutions of {budget}, so run `epifeed check` and leave out the bad episodes"
            );
            return Err(error.with_remedy(remedy));
        }
        drop(all);
        for Substitution { epoch, position, sample, substitute, error } in &new {
            let is_news = lock(&self.announced).insert((*epoch, *position));
            if is_news {
                self.context.warn_every_time(&format!(
                    "sample {substitute} stands in for sample {sample} at position {position} of epoch {epoch}: {error}"
                ));
            }
        }
        Ok((batch, new))
    }

    /// Every sample that has been replaced in the batches handed out so far.
    pub fn substitutions(&self) -> Vec<Substitution> {
        lock(&self.substitutions).values().cloned().collect()
    }

    /// What `epifeed bench --json` prints, for the run so far. It is read through `Serialize`.
    #[doc(hidden)]
    pub fn report(&self) -> Report {
        self.monitor.report()
    }

    /// Counts the batches handed out, not those made ahead.
    pub fn state(&self) -> State {
        let mut state = self.state.clone();
        let Position { epoch, offset } = lock(&self.cursor).position;
        state.epoch = epoch;
        state.position = offset;
        state
    }

    /// Makes the next pass go on from a saved state. A state of another seed, dataset or recipe is refused.
    pub fn load_state(&self, saved: &State) -> Result<()> {
        saved.require_same_run(&self.state)?;
        *lock(&self.cursor) =
            Cursor { position: Position { epoch: saved.epoch, offset: saved.position }, begun: false };
        Ok(())
    }
}

/// The batches of one epoch. It ends after an error, and the loader's state stays at the failed batch.
pub struct Pass<'a> {
    loader: &'a Loader,
    position: Option<Position>,
}

impl Iterator for Pass<'_> {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Self::Item> {
        let (batch, step) = match self.loader.make(self.position.take()?) {
            Ok(made) => made,
            Err(error) => return Some(Err(error)),
        };
        let next = self.loader.commit(step);
        self.position = batch.is_some().then_some(next);
        batch.map(Ok)
    }
}
