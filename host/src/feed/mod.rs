//! From plans to batches: a dataset bound to a recipe, and the reading that serves it.

mod cache;
mod gather;
mod resolve;
mod stream;
mod tables;

use std::path::Path;
use std::sync::Arc;

use epifeed_core::{Catalog, Input, Plan, Read, Sampler};

pub(crate) use self::cache::Cache;
use self::cache::{Key, Lease};
pub(crate) use self::resolve::{left_out, measured_catalog};
pub(crate) use self::stream::{Job, Stream};
use self::tables::Tables;
use crate::batch::{Batch, Pool};
use crate::engine::Core;
use crate::language::Embedder;
use crate::parallel::Crew;
use crate::source::{Source, has_items};
use crate::watch::Watch;
use crate::{Error, Options, Recipe, Result, files, formats};

/// All that does not change once a dataset is open. Any number of threads and forked processes share it.
pub(crate) struct Feed {
    pub source: Arc<dyn Source>,
    pub catalog: Catalog,
    /// With literal statistics, and `episodes` in place of filters that read data.
    pub recipe: Recipe,
    /// The linked core, for what the host must know. Samples come from `core`.
    pub sampler: Arc<Sampler>,
    pub core: Arc<dyn Core>,
    tables: Tables,
    /// For each input, whether its rows are read afresh for every sample.
    direct: Vec<bool>,
    embedders: Vec<Embedder>,
}

impl Feed {
    pub fn open(path: &Path, recipe: &Recipe, options: &Options, crew: &Crew) -> Result<Self> {
        let path = files::absolute(path)?;
        let feed = Self::bind(formats::open(&path, crew)?, recipe, options, crew);
        feed.map_err(|error| if error.kind() == crate::ErrorKind::Data { error.in_file(&path) } else { error })
    }

    pub fn bind(source: Arc<dyn Source>, recipe: &Recipe, options: &Options, crew: &Crew) -> Result<Self> {
        let (catalog, recipe) = resolve::resolve(&*source, recipe, crew)?;
        let sampler = Arc::new(Sampler::new(&catalog, &recipe)?);
        for input in sampler.inputs() {
            source.require_files(input.field, sampler.episodes())?;
        }
        if sampler.inputs().iter().any(Input::is_picture) {
            crate::batch::keep_working_memory();
        }
        let is_direct = |input: &Input| !has_items(&catalog.fields[input.field]) && source.is_direct(input.field);
        let direct: Vec<bool> = sampler.inputs().iter().map(is_direct).collect();
        let tables = Tables::new(&*source, &sampler, &direct, options.memory_share() / 4, &crew.watch)?;
        let core = options.engine.start(&sampler, &catalog, &recipe)?;
        let embedded =
            recipe.fields.iter().flatten().filter_map(|(name, field)| Some(Embedder::new(name, field.embed.as_ref()?)));
        let embedders = embedded.collect::<Result<_>>()?;
        Ok(Self { source, catalog, recipe, sampler, core, tables, direct, embedders })
    }

    pub fn sample_bytes(&self) -> u64 {
        self.sampler.sample_bytes() + self.embedders.iter().map(Embedder::sample_bytes).sum::<u64>()
    }

    fn is_cached(&self, input: u32) -> bool {
        !self.tables.holds(input) && !self.direct[input as usize]
    }

    /// Reads all that any sample could need, so that a cache with room for it never misses.
    pub fn preload(&self, cache: &Cache, crew: &Crew) -> Result<()> {
        let load = |&episode: &u32, watch: &Watch| {
            let reads = (0..).zip(self.sampler.inputs()).map(|(input, stored)| {
                let rows = self.source.rows_of(stored.field, episode as usize);
                Read { input, episode, start: 0, count: (rows.end - rows.start) as u32 }
            });
            let plan = Plan { reads: reads.collect(), token: Vec::new() };
            self.tables.load(&*self.source, &plan.reads, watch)?;
            self.gather(&cache.lease(self.keys(&plan), None), watch).map(drop)
        };
        crew.ordered("Preloading", self.sampler.episodes(), load, Ok)
    }

    /// Refuses a batch that could not be allocated, before trying.
    pub fn batch_bytes(&self, samples: u64) -> Result<u64> {
        // Planning takes memory for every sample, however small it is.
        let bytes = samples.saturating_mul(self.sample_bytes() + 128);
        if bytes > crate::options::machine_memory() / 4 || samples > u32::MAX.into() {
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

    /// An empty cache that knows how much this feed could put in it.
    pub fn new_cache(&self, budget: u64) -> Cache {
        let steps: u64 =
            self.sampler.episodes().iter().map(|&episode| self.catalog.episodes[episode as usize].steps).sum();
        let cached = (0..).zip(self.sampler.inputs()).filter(|(input, _)| self.is_cached(*input));
        let sizes: Vec<u64> =
            cached.map(|(_, input)| cache::weight(input.usual_bytes(&self.catalog.fields[input.field]))).collect();
        // Pictures that keep their stored size may be larger than the first, so nothing says that all fit.
        let vary = self.sampler.inputs().iter().any(|input| input.is_picture() && input.row_bytes.is_none());
        Cache::new(
            budget,
            if vary { u64::MAX } else { steps.saturating_mul(sizes.iter().sum()) },
            sizes.into_iter().min().unwrap_or(1),
        )
    }

    /// Whether batches can be made without reading anything.
    pub fn is_resident(&self) -> bool {
        self.tables.is_complete()
    }

    /// The cache entries that a plan needs, in the order of its reads.
    fn keys(&self, plan: &Plan) -> Vec<Key> {
        let cached = plan.reads.iter().filter(|read| self.is_cached(read.input));
        let keys = cached.flat_map(|read| {
            let start = self.source.episodes().rows(read.episode as usize).start + read.start;
            (start..start + u64::from(read.count)).map(|row| Key { input: read.input, row })
        });
        keys.collect()
    }

    /// Makes a batch that no stream has foreseen, decoding on up to `threads` threads.
    pub fn batch(&self, plan: &Plan, cache: &Cache, pool: &Arc<Pool>, crew: &Crew) -> Result<Batch> {
        let lease = cache.lease(self.keys(plan), None);
        let missing = lease.missing();
        // Starting a thread is worth it only for another camera or sample, not for the next frame.
        let stretches = missing.chunk_by(|a, b| a.input == b.input && b.row - a.row < 16).count();
        if stretches.min(crew.threads) > 1 {
            crew.map("", &vec![(); stretches.min(crew.threads)], |(), watch| self.gather(&lease, watch))?;
        }
        self.finish(plan, &lease, pool, &crew.watch)
    }

    fn finish(&self, plan: &Plan, lease: &Lease, pool: &Arc<Pool>, watch: &Watch) -> Result<Batch> {
        self.tables.load(&*self.source, &plan.reads, watch)?;
        let cached = self.gather(lease, watch)?;
        // The cache holds rows apart, and the core wants those of one read side by side.
        let mut rest = &cached[..];
        let of_reads = plan.reads.iter().filter(|read| !self.tables.holds(read.input)).map(|read| {
            if self.direct[read.input as usize] {
                let start = self.source.episodes().rows(read.episode as usize).start + read.start;
                let field = self.sampler.inputs()[read.input as usize].field;
                return self.source.read_rows(field, start..start + u64::from(read.count), watch).map(Arc::new);
            }
            Ok(match rest.split_off(..read.count as usize).expect("one entry for each key") {
                [row] => row.clone(),
                rows => Arc::new(rows.iter().map(|row| &row[..]).collect::<Vec<_>>().concat()),
            })
        });
        let of_reads = of_reads.collect::<Result<Vec<_>>>()?;
        let mut of_reads = of_reads.iter();
        let rows = plan
            .reads
            .iter()
            .map(|read| self.tables.rows(read).unwrap_or_else(|| of_reads.next().expect("gathered above")));
        let mut batch = self.core.assemble(&plan.token, &rows.collect::<Vec<_>>(), pool)?;
        self.embedders.iter().try_for_each(|embedder| embedder.apply(&mut batch, pool))?;
        Ok(Batch(batch))
    }
}
