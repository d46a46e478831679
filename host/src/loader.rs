//! Batches in a seeded order, for one rank, with a state that can be saved.

use std::iter;
use std::sync::{Arc, Mutex};

use epifeed_core::{Shard, Span};
use serde::{Deserialize, Serialize};

use crate::batch::Pool;
use crate::feed::{Cache, Feed, Job, Stream};
use crate::files::sha256;
use crate::parallel::Crew;
use crate::sync::{PerProcess, lock};
use crate::watch::Severity;
use crate::{Batch, Dataset, Error, ErrorKind, Result};

const STATE_VERSION: u32 = 1;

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
}

impl Default for Schedule {
    fn default() -> Self {
        Self { batch_size: 32, seed: 0, shuffle: true, drop_last: false, rank: 0, world_size: 1 }
    }
}

impl Schedule {
    fn shard(&self) -> Shard {
        Shard { batch_size: self.batch_size, rank: self.rank, world_size: self.world_size, drop_last: self.drop_last }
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

/// How far a run has come. It is the same on every rank, and loads into any world or batch size.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    version: u32,
    epoch: u64,
    /// Positions of the epoch's global order that have been handed out.
    position: u64,
    seed: u64,
    shuffle: bool,
    samples: u64,
    /// Digests, so that a state from another run is refused.
    episodes: String,
    fields: String,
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
    cursor: Mutex<Cursor>,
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
        let largest = if world_size == 1 { dataset.samples().min(batch_size.into()) } else { batch_size.into() };
        let batch_bytes = feed.batch_bytes(largest)?;
        let depth = (crew.threads + 2).min((dataset.options.memory_share() / 8 / batch_bytes).max(2) as usize);
        let pool = Pool::new((depth + 2) * feed.sampler.inputs().len());
        let cache_bytes = dataset.options.cache_budget();
        let (cursor, runtime) = Default::default();
        let loader = Self { feed, schedule, crew, cache_bytes, batch_bytes, depth, pool, cursor, runtime };
        if loader.batches() == 0 {
            let cause = format!("an epoch has no batches, as drop_last drops all of its {} samples", dataset.samples());
            loader.crew.watch.warn(Severity::Note, "no batches", Error::usage(cause).with_remedy("lower batch_size"));
        }
        Ok(loader)
    }

    /// The number of batches in a whole epoch, the same on every rank.
    pub fn batches(&self) -> u64 {
        self.schedule.shard().batches(self.feed.sampler.samples(), 0)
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
        let (batch, to) = match self.schedule.shard().span(self.feed.sampler.samples(), from.offset) {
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
        if self.batch_bytes <= MAX_INLINE_BYTES && self.feed.is_resident() {
            *stream = None;
            return self.feed.batch(
                &self.feed.plan(self.schedule.job(position.epoch, span))?,
                cache,
                &self.pool,
                &self.crew,
            );
        }

        let (schedule, samples) = (self.schedule, self.feed.sampler.samples());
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
        let batch = running.next(&self.crew.watch);
        match (&batch, following(&(position, span))) {
            (Ok(_), Some((after, _))) => *next = after,
            (Err(error), _) if error.kind() == ErrorKind::Interrupted => {}
            _ => *stream = None,
        }
        batch
    }

    /// Counts the batches handed out, not those made ahead.
    pub fn state(&self) -> State {
        let (Feed { catalog, recipe, sampler, .. }, Position { epoch, offset }) =
            (&*self.feed, lock(&self.cursor).position);
        let episodes = sampler.episodes().iter().map(|&episode| catalog.episodes[episode as usize]);
        let words =
            episodes.flat_map(|episode| [episode.number as u64, episode.steps]).chain([recipe.anchors.drop_first]);
        let fields = recipe.fields_of(catalog).into_iter().map(|(name, mut field)| {
            field.stats = None;
            (name, field.settings())
        });
        let mut fields = serde_json::Value::from_iter(fields);
        if let Some(clips) = &recipe.clips {
            // No field can have this name, as every sample has it.
            fields[epifeed_core::Field::FRAME_INDEX] = clips.settings();
        }
        let short_digest = |bytes: &[u8]| sha256(bytes)[..16].to_owned();
        State {
            version: STATE_VERSION,
            epoch,
            position: offset,
            seed: self.schedule.seed,
            shuffle: self.schedule.shuffle,
            samples: sampler.samples(),
            episodes: short_digest(&words.flat_map(u64::to_le_bytes).collect::<Vec<_>>()),
            fields: short_digest(fields.to_string().as_bytes()),
        }
    }

    /// Makes the next pass go on from a saved state. A state of another seed, dataset or recipe is refused.
    pub fn load_state(&self, saved: &State) -> Result<()> {
        let ours = self.state();
        if saved.version != STATE_VERSION {
            return Err(
                Error::usage(format!("the state is of version {}", saved.version)).with_remedy("upgrade epifeed")
            );
        }
        let differences = [
            (saved.seed != ours.seed, format!("its seed is {}, not {}", saved.seed, ours.seed)),
            (saved.shuffle != ours.shuffle, format!("its shuffle is {}, not {}", saved.shuffle, ours.shuffle)),
            (saved.samples != ours.samples, format!("it has {} samples, not {}", saved.samples, ours.samples)),
            (saved.episodes != ours.episodes, "its episodes or anchors differ".into()),
            (saved.fields != ours.fields, "its recipe's fields or clips differ".into()),
            (saved.position > saved.samples, format!("its position {} lies past the epoch's end", saved.position)),
        ];
        let differences: Vec<String> =
            differences.into_iter().filter_map(|(differs, text)| differs.then_some(text)).collect();
        if !differences.is_empty() {
            let error = Error::usage(format!("the state is from another run: {}", differences.join(", and ")));
            return Err(error.with_remedy("open the loader as it was then, or start an epoch afresh with set_epoch"));
        }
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
