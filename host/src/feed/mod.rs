//! From plans to batches: datasets bound to a recipe, and the reading that serves them.

mod cache;
mod gather;
mod member;
mod resolve;
mod stream;
mod substitute;
mod tables;

use std::path::Path;
use std::sync::Arc;

use epifeed_core::{Mixture, Plan, Read};

pub(crate) use self::cache::Cache;
use self::cache::{Key, Lease};
pub(crate) use self::member::Member;
use self::member::Supply;
pub(crate) use self::resolve::{left_out, measured_catalog};
pub(crate) use self::stream::{Job, Stream};
pub use self::substitute::Substitution;
use self::tables::Tables;
use crate::batch::{Batch, Pool};
use crate::engine::Core;
use crate::language::Embedder;
use crate::meter::{self, Stage};
use crate::parallel::Crew;
use crate::watch::Watch;
use crate::{Error, Options, Recipe, Result, files, storage, video};

/// All that does not change once the datasets are open. Any number of threads and forked processes share it.
pub(crate) struct Feed {
    /// One, unless the recipe has `datasets`.
    pub members: Vec<Member>,
    /// Resolved, as the members' own are.
    pub recipe: Recipe,
    /// The linked core, for what the host must know. Samples come from `core`.
    pub mixture: Arc<Mixture>,
    pub core: Arc<dyn Core>,
    /// One for each input.
    supplies: Vec<Supply>,
    tables: Tables,
    embedders: Vec<Embedder>,
}

impl Feed {
    pub fn open(path: &Path, recipe: &Recipe, options: &Options, crew: &Crew) -> Result<Self> {
        let Some(listed) = &recipe.datasets else {
            return Self::lone(Member::open(path, recipe, crew)?, options, crew);
        };
        let (root, mut resolved, mut members) = (files::absolute(path)?, listed.clone(), Vec::new());
        let blame = |dataset: usize| move |error: Error| error.under(&format!("datasets[{dataset}]"));
        // A mistyped path should show before any statistics are computed.
        let find = |own: &Path| {
            let path = if own.starts_with("~") || storage::is_remote(own) { own.into() } else { root.join(own) };
            if storage::is_remote(&path) { Ok(path) } else { storage::require(&files::absolute(&path)?).map(|()| path) }
        };
        let paths = listed.iter().enumerate().map(|(at, entry)| find(Path::new(&entry.path)).map_err(blame(at)));
        for (dataset, (entry, path)) in resolved.iter_mut().zip(paths.collect::<Result<Vec<_>>>()?).enumerate() {
            let member = Member::open(&path, &entry.recipe, crew).map_err(blame(dataset))?;
            // Each open file and decoder counts against the process's limits.
            member.source.videos().inspect(|videos| videos.keep_at_most(3 * video::IDLE_CURSORS / listed.len()));
            entry.recipe = member.recipe.clone();
            members.push(member);
        }
        let mut recipe = recipe.clone();
        recipe.datasets = Some(resolved);
        Self::new(members, recipe, options, crew)
    }

    pub fn lone(member: Member, options: &Options, crew: &Crew) -> Result<Self> {
        let recipe = member.recipe.clone();
        Self::new(vec![member], recipe, options, crew)
    }

    fn new(members: Vec<Member>, recipe: Recipe, options: &Options, crew: &Crew) -> Result<Self> {
        let samplers: Vec<_> = members.iter().map(|member| member.sampler.clone()).collect();
        let mixture = Arc::new(Mixture::over(&samplers, &recipe)?);
        let supplies: Vec<Supply> = members.iter().flat_map(Member::supplies).collect();
        if supplies.iter().any(|supply| supply.input.is_picture()) {
            crate::batch::keep_working_memory();
        }
        let tables = crew.watch.attend(|| Tables::new(&supplies, options.memory_share() / 4, &crew.watch))?;
        let catalogs: Vec<_> = members.iter().map(|member| &member.catalog).collect();
        let core = options.engine.start(&mixture, &catalogs, &recipe)?;
        let mut embedded = std::collections::BTreeMap::new();
        for (name, field) in members.iter().flat_map(|member| member.recipe.fields.iter().flatten()) {
            if *embedded.entry(name).or_insert(&field.embed) != &field.embed {
                return Err(Error::usage(format!("fields.{name}: `embed` must be the same for every dataset")));
            }
        }
        let embedders = embedded.into_iter().filter_map(|(name, rule)| Some(Embedder::new(name, rule.as_ref()?)));
        let embedders = embedders.collect::<Result<_>>()?;
        Ok(Self { members, recipe, mixture, core, supplies, tables, embedders })
    }

    pub fn sample_bytes(&self) -> u64 {
        self.mixture.sample_bytes() + self.embedders.iter().map(Embedder::sample_bytes).sum::<u64>()
    }

    pub fn is_remote(&self) -> bool {
        self.members.iter().any(|member| member.is_remote)
    }

    fn is_cached(&self, input: u32) -> bool {
        !self.tables.holds(input) && !self.supplies[input as usize].is_direct
    }

    /// Reads all that any sample of the first dataset could need, so that a cache with room for it never misses.
    pub fn preload(&self, cache: &Cache, crew: &Crew) -> Result<()> {
        let Member { source, sampler, .. } = &self.members[0];
        let load = |&episode: &u32, watch: &Watch| {
            let reads = (0..).zip(sampler.inputs()).map(|(input, stored)| {
                let rows = source.rows_of(stored.field, episode as usize);
                Read { input, episode, start: 0, count: (rows.end - rows.start) as u32 }
            });
            let plan = Plan { reads: reads.collect(), token: Vec::new() };
            self.tables.load(&plan.reads, watch)?;
            self.gather(&cache.lease(self.keys(&plan), None), watch).map(drop)
        };
        crew.ordered("Preloading", sampler.episodes(), load, Ok)
    }

    /// Refuses a batch that could not be allocated, before trying.
    pub fn batch_bytes(&self, samples: u64) -> Result<u64> {
        // Planning takes memory for every sample, however small it is.
        let bytes = samples.saturating_mul(self.sample_bytes() + 128);
        if bytes > crate::machine::machine_memory() / 4 || samples > u32::MAX.into() {
            let cause = format!(
                "a batch of {samples} would take {} MB, over a quarter of this machine's memory",
                bytes / 1_000_000
            );
            return Err(
                Error::usage(cause).with_remedy("lower batch_size, or ask for fewer `offsets` or a smaller `resize`")
            );
        }
        Ok(bytes)
    }

    fn cached(&self) -> impl Iterator<Item = &Supply> {
        (0..).zip(&self.supplies).filter(|(input, _)| self.is_cached(*input)).map(|(_, supply)| supply)
    }

    /// About how much this feed could put in a cache.
    pub fn cacheable_bytes(&self) -> u64 {
        self.cached()
            .map(|supply| supply.steps().saturating_mul(cache::weight(supply.usual_bytes)))
            .fold(0, u64::saturating_add)
    }

    pub fn new_cache(&self, budget: u64) -> Cache {
        // Pictures that keep their stored size may be larger than the first, so nothing says that all fit.
        let vary = self.cached().any(|supply| supply.input.is_picture() && supply.input.row_bytes.is_none());
        let lightest = self.cached().map(|supply| cache::weight(supply.usual_bytes)).min();
        let rows = (0..)
            .zip(&self.supplies)
            .map(|(input, supply)| if self.is_cached(input) { supply.source.episodes().total() } else { 0 });
        Cache::new(budget, if vary { u64::MAX } else { self.cacheable_bytes() }, lightest.unwrap_or(1))
            .with_shelves(&rows.collect::<Vec<_>>())
    }

    /// Whether batches can be made without reading anything.
    pub fn is_resident(&self) -> bool {
        self.tables.is_complete()
    }

    /// The cache entries that a plan needs, in the order of its reads.
    fn keys(&self, plan: &Plan) -> Vec<Key> {
        let cached = plan.reads.iter().filter(|read| self.is_cached(read.input));
        cached
            .flat_map(|read| self.supplies[read.input as usize].rows(read).map(|row| Key { input: read.input, row }))
            .collect()
    }

    /// A plan's rows, if all are in memory to stay.
    fn at_hand<'a>(&'a self, plan: &Plan, cache: &'a Cache) -> Option<Vec<&'a [u8]>> {
        let mut rows = Vec::with_capacity(plan.reads.len());
        for read in &plan.reads {
            let key = || Key { input: read.input, row: self.supplies[read.input as usize].rows(read).start };
            rows.push(self.tables.rows(read).or_else(|| cache.shelved(key()).filter(|_| read.count == 1))?);
        }
        Some(rows)
    }

    /// Makes a batch that no stream has foreseen, decoding on up to `threads` threads.
    pub fn batch(&self, plan: &Plan, cache: &Cache, pool: &Arc<Pool>, crew: &Crew) -> Result<Batch> {
        if let Some(rows) = self.at_hand(plan, cache) {
            return self.assemble(plan, &rows, pool);
        }
        let lease = cache.lease(self.keys(plan), None);
        let missing = lease.missing();
        if self.is_remote() {
            crew.watch.attend(|| self.fetch_ahead(plan, cache, &crew.watch))?;
        }
        // Starting a thread is worth it only for another camera or sample, not for the next frame.
        let stretches = missing.chunk_by(|a, b| a.input == b.input && b.row - a.row < 16).count();
        if stretches.min(crew.threads) > 1 {
            crew.map("", &vec![(); stretches.min(crew.threads)], |(), watch| self.gather(&lease, watch))?;
        }
        self.finish(plan, &lease, pool, crew.threads, &crew.watch)
    }

    fn finish(&self, plan: &Plan, lease: &Lease, pool: &Arc<Pool>, threads: usize, watch: &Watch) -> Result<Batch> {
        let read = watch.attend(|| self.read(plan, lease, threads, watch))?;
        let mut read = read.iter();
        let rows = plan.reads.iter().map(|of| self.tables.rows(of).unwrap_or_else(|| read.next().expect("read above")));
        self.assemble(plan, &rows.collect::<Vec<_>>(), pool)
    }

    fn assemble(&self, plan: &Plan, rows: &[&[u8]], pool: &Arc<Pool>) -> Result<Batch> {
        meter::note_used(|| {
            plan.reads.iter().filter(|read| self.supplies[read.input as usize].input.is_picture()).count()
        });
        meter::timed(Stage::Assembling, || {
            let mut batch = self.core.assemble(&plan.token, rows, pool)?;
            self.embedders.iter().try_for_each(|embedder| embedder.apply(&mut batch, pool))?;
            Ok(Batch(batch))
        })
    }
}
