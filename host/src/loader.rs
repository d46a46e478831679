//! Batches in a seeded order, for one rank, with a state that can be saved.

use std::collections::BTreeMap;
use std::iter;
use std::sync::{Arc, Mutex};

use epifeed_core::{Shard, Span};

use crate::batch::Pool;
use crate::feed::{Cache, Feed, Job, Stream, Substitution};
use crate::parallel::Crew;
use crate::sync::{PerProcess, lock};
use crate::watch::Severity;
use crate::{Batch, Dataset, Error, ErrorKind, Result, State};

/// A batch this small, of rows in memory, is made faster than another thread could hand it over.
const MAX_INLINE_BYTES: u64 = 256 << 10;

/// Which samples go into which batches. Start from `Schedule::default()` and set what you need.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Schedule {
    pub batch_size: u32,
    pub seed: u64,
    pub shuffle: bool,
    /// Drop an epoch's last step if it is not full. Otherwise a lone rank's last batch is short,
    /// and several ranks fill theirs from the start of the order.
    pub drop_last: bool,
    pub rank: u32,
    pub world_size: u32,
    /// For evaluation: several ranks do not fill the last step, and so may differ by one batch.
    pub each_once: bool,
    /// How many samples with damaged or missing data this loader may replace before it stops.
    pub max_substitutions: u64,
}

impl Default for Schedule {
    fn default() -> Self {
        Self {
            batch_size: 32,
            seed: 0,
            shuffle: true,
            drop_last: false,
            rank: 0,
            world_size: 1,
            each_once: false,
            max_substitutions: 0,
        }
    }
}

impl Schedule {
    fn shard(&self) -> Shard {
        let Self { batch_size, rank, world_size, drop_last, each_once, .. } = *self;
        Shard { batch_size, rank, world_size, drop_last, each_once }
    }

    fn job(&self, epoch: u64, span: Span) -> Job {
        Job { seed: self.seed, epoch, shuffle: self.shuffle, start: span.start, count: span.count }
    }
}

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

#[derive(Clone, Copy, Default)]
struct Cursor {
    position: Position,
    /// A pass has handed out a batch here, so the next pass is the next epoch.
    begun: bool,
}

#[derive(Default)]
struct Runtime {
    cache: Option<Arc<Cache>>,
    /// The stream, and the position of its next batch.
    stream: Option<(Stream, Position)>,
}

/// Threads start with the first batch, work ahead across epochs, and stop when the loader is dropped.
pub struct Loader {
    feed: Arc<Feed>,
    schedule: Schedule,
    crew: Crew,
    cache_bytes: u64,
    batch_bytes: u64,
    /// The most batches in flight.
    depth: usize,
    pool: Arc<Pool>,
    /// As at the start of the run.
    state: State,
    cursor: Mutex<Cursor>,
    /// By epoch and position.
    substitutions: Mutex<BTreeMap<(u64, u64), Substitution>>,
    runtime: PerProcess<Mutex<Runtime>>,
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
        let (feed, crew) = (dataset.feed.clone(), dataset.crew.clone());
        if schedule.each_once && (schedule.drop_last || schedule.max_substitutions > 0 || feed.mixture.is_weighted()) {
            let conflict = Error::usage(
                "each_once cannot go with drop_last, max_substitutions, or a recipe with weights or epoch_samples",
            );
            return Err(conflict.with_remedy("leave those out for evaluation"));
        }
        let largest = if world_size == 1 { dataset.samples().min(batch_size.into()) } else { batch_size.into() };
        let batch_bytes = feed.batch_bytes(largest)?;
        let depth = (crew.threads + 2).min((dataset.options.memory_share() / 8 / batch_bytes).max(2) as usize);
        let pool = Pool::new((depth + 2) * feed.mixture.outputs().len());
        let cache_bytes = dataset.options.cache_budget();
        let (state, (cursor, substitutions, runtime)) = (State::new(&feed, &schedule), Default::default());
        let loader =
            Self { feed, schedule, crew, cache_bytes, batch_bytes, depth, pool, state, cursor, substitutions, runtime };
        if loader.batches() == 0 && schedule.drop_last {
            let cause = format!("an epoch has no batches, as drop_last drops all of its {} samples", dataset.samples());
            loader.crew.watch.warn(Severity::Note, "no batches", Error::usage(cause).with_remedy("lower batch_size"));
        }
        Ok(loader)
    }

    /// The number of batches in a whole epoch: the same on every rank, unless `each_once`.
    pub fn batches(&self) -> u64 {
        self.schedule.shard().batches(self.feed.mixture.samples(), 0)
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

    /// The batch at a pass's position, which moves on only if the batch was made.
    #[doc(hidden)]
    pub fn advance(&self, position: &mut Position) -> Result<Option<Batch>> {
        let from = *position;
        let (batch, to) = match self.schedule.shard().span(self.feed.mixture.samples(), from.offset) {
            Some(span) => (Some(self.batch_at(from, span)?), Position { offset: span.next, ..from }),
            None => (None, from.next_epoch()),
        };
        // A pass that a later one has overtaken no longer moves the loader.
        let mut cursor = lock(&self.cursor);
        if cursor.position == from {
            *cursor = Cursor { position: to, begun: batch.is_some() };
        }
        *position = to;
        Ok(batch)
    }

    fn batch_at(&self, position: Position, span: Span) -> Result<Batch> {
        let Runtime { cache, stream } = &mut *lock(self.runtime.get());
        let cache = cache.get_or_insert_with(|| Arc::new(self.feed.new_cache(self.cache_bytes)));
        let job = self.schedule.job(position.epoch, span);
        if self.batch_bytes <= MAX_INLINE_BYTES && self.feed.is_resident() {
            *stream = None;
            return self.or_mended(self.feed.batch(&self.feed.plan(job)?, cache, &self.pool, &self.crew), job, cache);
        }

        let (schedule, samples) = (self.schedule, self.feed.mixture.samples());
        let step_at = move |at: Position| Some((at, schedule.shard().span(samples, at.offset)?));
        let following = move |&(at, span): &(Position, Span)| {
            step_at(Position { offset: span.next, ..at }).or_else(|| step_at(at.next_epoch()))
        };
        if stream.as_ref().is_none_or(|(_, next)| *next != position) {
            *stream = None;
            let jobs =
                iter::successors(Some((position, span)), following).map(move |(at, span)| schedule.job(at.epoch, span));
            *stream = Some((
                Stream::start(self.feed.clone(), cache.clone(), self.pool.clone(), jobs, self.depth, &self.crew)?,
                position,
            ));
        }
        let (running, next) = stream.as_mut().expect("started above");
        let batch = match running.next(&self.crew.watch) {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Err(error),
            batch => self.or_mended(batch, job, cache),
        };
        match following(&(position, span)).filter(|_| batch.is_ok()) {
            Some((after, _)) => *next = after,
            None => *stream = None,
        }
        batch
    }

    /// Substitutions count as their batch is handed out, so reading ahead does not move the point of stopping.
    fn or_mended(&self, batch: Result<Batch>, job: Job, cache: &Cache) -> Result<Batch> {
        let budget = self.schedule.max_substitutions;
        let error = match batch {
            Err(error) if budget > 0 && error.is_bad_data() => error,
            batch => return batch,
        };
        let (batch, mut new) = self.feed.mended(job, cache, &self.pool, &self.crew)?;
        let mut all = lock(&self.substitutions);
        new.retain(|substitution| !all.contains_key(&(substitution.epoch, substitution.position)));
        if (all.len() + new.len()) as u64 > budget {
            let remedy = format!(
                "that would pass max_substitutions of {budget}, so run `epifeed check` and leave out the bad episodes"
            );
            return Err(error.with_remedy(remedy));
        }
        for substitution in new {
            let Substitution { epoch, position, sample, substitute, error } = &substitution;
            self.crew.watch.tell(&format!(
                "sample {substitute} stands in for sample {sample} at position {position} of epoch {epoch}: {error}"
            ));
            all.insert((*epoch, *position), substitution);
        }
        Ok(batch)
    }

    /// Every sample that has been replaced in the batches handed out so far.
    pub fn substitutions(&self) -> Vec<Substitution> {
        lock(&self.substitutions).values().cloned().collect()
    }

    /// Counts the batches handed out, not those made ahead.
    pub fn state(&self) -> State {
        let (mut state, Position { epoch, offset }) = (self.state.clone(), lock(&self.cursor).position);
        (state.epoch, state.position) = (epoch, offset);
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
        let batch = self.loader.advance(self.position.as_mut()?).transpose();
        if !matches!(batch, Some(Ok(_))) {
            self.position = None;
        }
        batch
    }
}
