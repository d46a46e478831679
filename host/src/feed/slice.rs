//! The tasks that make a batch. Each slice of its samples loads what it lacks, and then writes its part of the tensors.
//!
//! A task that finds its block being decoded does not wait. It leaves a retry behind, and frees its thread.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use epifeed_core::{Plan, Tensor};

use super::batcher::Batcher;
use super::cache::{Key, Lease};
use super::memory::BatchMemory;
use super::rows::Loaded;
use crate::engine::{Batch, Buffer};
use crate::runtime::panics::catch_panic;
use crate::runtime::sync::lock;
use crate::runtime::{Context, Priority, Spawner};
use crate::{Error, Result};

/// What the tasks of all batches work with.
pub(super) struct Workspace {
    pub batcher: Arc<Batcher>,
    pub spawner: Spawner,
    /// For tasks that wait for the disk cache, and so leave the cores to others.
    pub disk_spawner: Spawner,
    pub context: Context,
}

/// The scheduler, as its tasks see it.
pub(super) trait Listener: Send + Sync {
    fn workspace(&self) -> &Workspace;
    fn rows_released(self: Arc<Self>, row_bytes: u64);
    fn batch_ended(&self, number: u64, batch: Result<Batch>);
}

/// Orders the steps of a batch, so that of several damaged blocks it names the same one on any threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    Table(u32),
    Block(Key),
    Assembly(usize),
}

/// A batch whose slices are being made.
pub(super) struct PendingBatch {
    number: u64,
    listener: Arc<dyn Listener>,
    memory: BatchMemory,
    state: Mutex<Progress>,
}

struct Progress {
    /// Each slice's tensors, once it has made them.
    slices: Vec<Vec<Tensor<Buffer>>>,
    unfinished: usize,
    /// That of the earliest step.
    failure: Option<(Step, Error)>,
}

/// A slice that has been planned, and holds nothing yet.
pub(super) struct PlannedSlice {
    batch: Arc<PendingBatch>,
    position: usize,
    plan: Plan,
    keys: Vec<Key>,
    pub row_bytes: u64,
}

/// A slice whose rows stay in the cache until it has been assembled.
pub(super) struct Slice {
    batch: Arc<PendingBatch>,
    position: usize,
    plan: Plan,
    row_bytes: u64,
    lease: Mutex<Option<Lease>>,
    unfinished_loads: AtomicUsize,
    has_failed: AtomicBool,
    loaded: Mutex<Loaded>,
}

enum Load {
    Table(u32),
    /// Consecutive rows of one input, which the disk cache may have.
    Disk(Vec<Key>),
    /// The same, with the entries that it had of them.
    Entries(Vec<Key>, Vec<(Key, Vec<u8>)>),
    /// Sorted, and of one episode of one input.
    Rows(Vec<Key>),
}

#[derive(PartialEq)]
enum Loading {
    Done,
    /// It goes on in another task: its next step, or a retry for when someone else's load has ended.
    Deferred,
}

impl PendingBatch {
    /// A batch of one slice for each plan, of that many samples.
    pub fn slices(number: u64, plans: Vec<(Plan, usize)>, listener: Arc<dyn Listener>) -> Vec<PlannedSlice> {
        let batcher = listener.workspace().batcher.clone();
        let memory = BatchMemory::new(plans.iter().map(|(_, samples)| *samples).collect());

        let slices = plans.iter().map(|_| Vec::new()).collect();
        let state = Mutex::new(Progress { slices, unfinished: plans.len(), failure: None });
        let batch = Arc::new(Self { number, listener, memory, state });
        let slices = plans.into_iter().enumerate().map(|(position, (plan, _))| {
            let keys = batcher.keys(&plan);
            let row_bytes = batcher.row_bytes(&plan, &keys);
            PlannedSlice { batch: batch.clone(), position, plan, keys, row_bytes }
        });
        slices.collect()
    }

    /// Whether a step could still change how the batch ends. After an outage it would only wait for the same retries.
    fn needs(&self, step: Step) -> bool {
        lock(&self.state).failure.as_ref().is_none_or(|(failed, error)| step < *failed && !error.is_outage())
    }

    fn fail(&self, step: Step, error: Error) {
        let failure = &mut lock(&self.state).failure;
        if failure.as_ref().is_none_or(|(failed, _)| step < *failed) {
            *failure = Some((step, error));
        }
    }

    fn add_slice(&self, position: usize, tensors: Vec<Tensor<Buffer>>) {
        let mut state = lock(&self.state);
        state.slices[position] = tensors;
        state.unfinished -= 1;
        if state.unfinished > 0 {
            return;
        }
        let slices = std::mem::take(&mut state.slices);
        let failure = state.failure.take();
        drop(state);
        let Workspace { batcher, context, .. } = self.listener.workspace();
        let batch = failure.map_or_else(|| catch_panic(|| batcher.join(slices, context)), |(_, error)| Err(error));
        self.listener.batch_ended(self.number, batch);
    }
}

impl PlannedSlice {
    /// From now on, whoever decodes one of its blocks keeps its rows too.
    pub fn lease(self) -> Slice {
        let Self { batch, position, plan, keys, row_bytes } = self;
        let lease = batch.listener.workspace().batcher.cache.lease(keys, Some(batch.number));
        let lease = Mutex::new(Some(lease));
        Slice {
            batch,
            position,
            plan,
            row_bytes,
            lease,
            unfinished_loads: 0.into(),
            has_failed: false.into(),
            loaded: Mutex::default(),
        }
    }
}

impl Slice {
    fn workspace(&self) -> &Workspace {
        self.batch.listener.workspace()
    }

    /// Planning comes before all of these, at 0.
    fn priority(&self) -> Priority {
        (self.batch.number + 1, self.position as u64)
    }

    pub fn start(self) {
        let batcher = &self.workspace().batcher;
        let missing = lock(&self.lease).as_ref().map(Lease::missing).unwrap_or_default();
        let episode = |key: &Key| (key.input, batcher.input(key.input).source.episodes().of_row(key.row));
        let tables = batcher.feed.tables.unread_parts(&self.plan.reads).into_iter().map(Load::Table);
        let mut loads = Vec::from_iter(tables);
        for keys in missing.chunk_by(|a, b| episode(a) == episode(b)) {
            match batcher.input(keys[0].input).shelf {
                Some(_) => loads.extend(keys.chunk_by(|a, b| a.row + 1 == b.row).map(|run| Load::Disk(run.into()))),
                None => loads.push(Load::Rows(keys.into())),
            }
        }

        let slice = Arc::new(self);
        if loads.is_empty() {
            return slice.spawn_assembly();
        }
        slice.unfinished_loads.store(loads.len(), Ordering::Relaxed);
        loads.into_iter().for_each(|load| slice.spawn(load));
    }

    /// The load is counted among the unfinished already.
    fn spawn(self: &Arc<Self>, load: Load) {
        let slice = self.clone();
        let Workspace { spawner, disk_spawner, .. } = self.workspace();
        let spawner = if matches!(load, Load::Disk(_)) { disk_spawner } else { spawner };
        spawner.spawn(self.priority(), move || slice.run(load));
    }

    /// For a load that another one leaves over.
    fn spawn_further(self: &Arc<Self>, keys: &[Key]) {
        if !keys.is_empty() {
            self.unfinished_loads.fetch_add(1, Ordering::Relaxed);
            self.spawn(Load::Rows(keys.into()));
        }
    }

    /// Loads run a slice a thread ahead, so that a batch does not end with one thread assembling what all have loaded.
    fn spawn_assembly(self: &Arc<Self>) {
        let Workspace { spawner, context, .. } = self.workspace();
        let (batch, position) = self.priority();
        let slice = self.clone();
        spawner.spawn((batch, position + context.parallelism() as u64), move || slice.assemble());
    }

    fn run(self: &Arc<Self>, load: Load) {
        let loading = match load {
            Load::Table(part) => self.attempt(Step::Table(part), || self.load_table(part)),
            Load::Disk(keys) => self.attempt(Step::Block(keys[0]), || self.read_entries(keys)),
            Load::Entries(keys, entries) => self.attempt(Step::Block(keys[0]), || self.keep_entries(&keys, entries)),
            Load::Rows(keys) => self.attempt(Step::Block(keys[0]), || self.load_first_block(&keys)),
        };
        if loading != Some(Loading::Deferred) && self.unfinished_loads.fetch_sub(1, Ordering::AcqRel) == 1 {
            self.spawn_assembly();
        }
    }

    /// Nothing, if the step failed or its batch has.
    fn attempt<T>(&self, step: Step, work: impl FnOnce() -> Result<T>) -> Option<T> {
        let attempt = || catch_panic(|| self.workspace().context.check().and_then(|()| work()));
        let outcome = self.batch.needs(step).then(attempt);
        let value = outcome.and_then(|outcome| outcome.map_err(|error| self.batch.fail(step, error)).ok());
        self.has_failed.fetch_or(value.is_none(), Ordering::Relaxed);
        value
    }

    fn load_table(self: &Arc<Self>, part: u32) -> Result<Loading> {
        let Workspace { batcher, context, .. } = self.workspace();
        let slice = self.clone();
        let Some(_claim) = batcher.feed.tables.claims().claim(part, move || slice.spawn(Load::Table(part))) else {
            return Ok(Loading::Deferred);
        };
        batcher.feed.tables.load(part, context).map(|()| Loading::Done)
    }

    fn read_entries(self: &Arc<Self>, keys: Vec<Key>) -> Result<Loading> {
        let Workspace { batcher, context, .. } = self.workspace();
        let entries = batcher.read_entries(&keys, context)?;
        self.spawn(Load::Entries(keys, entries));
        Ok(Loading::Deferred)
    }

    /// Leaves the rest of `keys` to be decoded.
    fn keep_entries(self: &Arc<Self>, keys: &[Key], entries: Vec<(Key, Vec<u8>)>) -> Result<Loading> {
        let Workspace { batcher, context, .. } = self.workspace();
        let from_disk = batcher.keep_entries(entries, context);
        lock(&self.loaded).from_disk += from_disk;
        self.spawn_further(&batcher.cache.missing(keys));
        Ok(Loading::Done)
    }

    /// Leaves the other blocks of `keys` to another task.
    fn load_first_block(self: &Arc<Self>, mut keys: &[Key]) -> Result<Loading> {
        let Workspace { batcher, context, .. } = self.workspace();
        let block = batcher.split_block(&mut keys, context)?;
        self.spawn_further(keys);
        let slice = self.clone();
        let again = Load::Rows(block.needed.clone());
        let first = Key { input: block.input, row: block.rows.start };
        let Some(_claim) = batcher.cache.claims.claim(first, move || slice.spawn(again)) else {
            return Ok(Loading::Deferred);
        };
        let Loaded { from_disk, decoded } = batcher.load_block(&block, context)?;
        let mut loaded = lock(&self.loaded);
        loaded.from_disk += from_disk;
        loaded.decoded += decoded;
        Ok(Loading::Done)
    }

    fn assemble(&self) {
        let Workspace { batcher, context, .. } = self.workspace();
        let lease = lock(&self.lease).take().expect("a slice is assembled once");
        let work = || {
            let mut allocate = self.batch.memory.allocator(self.position, batcher);
            batcher.assemble(&self.plan, Some(&lease), *lock(&self.loaded), &mut allocate, context)
        };
        let is_loaded = !self.has_failed.load(Ordering::Relaxed);
        let tensors = is_loaded.then(|| self.attempt(Step::Assembly(self.position), work)).flatten();
        drop(lease);
        self.batch.listener.clone().rows_released(self.row_bytes);
        self.batch.add_slice(self.position, tensors.unwrap_or_default());
    }
}
