//! A field's statistics: computed, cached, stored by the dataset's writer, or saved in a file.

mod compute;
mod pooled;
mod published;
mod saved;
mod task;
mod warnings;

use std::path::PathBuf;

use epifeed_core::recipe::{
    Channels, FieldRecipe, Normalize, Numbers, Pad, Sequence, StatsPer, StatsSource, StatsWindows,
};
use epifeed_core::stats::Stats;
use epifeed_core::{Catalog, Dtype, Output, Recipe, Sampler};

pub(crate) use self::pooled::pool;
pub(crate) use self::published::openpi;
pub(crate) use self::saved::{Entry, mixture_file};
pub(crate) use self::task::StatsTask;
use crate::codecs::grid::element_count;
use crate::runtime::Context;
use crate::runtime::tasks::TaskRunner;
use crate::source::Source;
use crate::storage::{CacheFile, Storage, sha256};
use crate::{Error, Result};

/// Raise it when computed values change, so that cached ones are not used.
const METHOD: u32 = 2;

/// Columns that writers renumber when they cut or merge datasets, and that nobody normalises.
pub(crate) const BOOKKEEPING: [&str; 5] = ["index", "episode_index", "frame_index", "task_index", "timestamp"];

/// Beyond this, statistics for each element take much memory and mean little.
const MAX_DIMENSIONS: usize = 1 << 16;

/// The most elements that statistics of a last axis are repeated for. Larger arrays need `stats_per = "channel"`.
const MAX_REPEATED: u64 = 1 << 22;

/// Whether statistics of a matrix have one value for each entry of its last axis, as LeRobot keeps them.
pub(crate) fn is_by_last_axis(stats: &Stats, shape: &[u64]) -> bool {
    let [_, .., last] = shape else { return false };
    let mut entries = Stats::NAMES.into_iter().zip(stats.entries()).filter(|(name, _)| *name != "count");
    entries.all(|(_, numbers)| numbers.is_none_or(|numbers| numbers.0.len() as u64 == *last))
}

/// Repeats statistics that go by the last axis of `shape`, so that each element has its own.
fn by_element(stats: Stats, shape: &[u64]) -> Stats {
    // A single value stands for all dimensions as it is.
    let [outer @ .., last @ 2..=u64::MAX] = shape else { return stats };
    let repeats = element_count(outer);
    if !is_by_last_axis(&stats, shape) || repeats.saturating_mul(*last) > MAX_REPEATED {
        return stats;
    }
    Stats::from_fn(|entry| {
        let repeats = if Stats::NAMES[entry] == "count" { 1 } else { repeats as usize };
        stats.entries()[entry].map(|numbers| Numbers(numbers.0.repeat(repeats)))
    })
}

/// One dataset's place in a mixture.
#[derive(Clone, Copy)]
pub(crate) struct Membership<'a> {
    pub position: usize,
    /// As the recipe gives it.
    pub path: &'a str,
}

/// The values that enter a field's `normalize`, over the whole dataset or some of its episodes.
pub(crate) struct Subject<'a> {
    source: &'a (dyn Source + 'static),
    name: String,
    steps: FieldRecipe,
    mode: Normalize,
    /// A field that only drops to its mean is not harmed by a constant dimension.
    warns: bool,
    /// Nor is one that says what such a dimension becomes.
    has_if_constant: bool,
    /// The recipe's own rate, which gives `seconds` their meaning.
    fps: Option<f64>,
    /// Absent: all.
    episodes: Option<Vec<i64>>,
    /// Where the work is done, if not here.
    pub runner: Option<&'a (dyn TaskRunner + 'static)>,
    pub membership: Option<Membership<'a>>,
    /// Those values of its stored fields that it takes. Absent: all.
    picks: Option<Vec<usize>>,
    /// Makes those values as its one field, [`Self::VALUES`].
    sampler: Sampler,
    output: Output,
    /// The shape of each statistic.
    shape: Vec<u64>,
}

impl<'a> Subject<'a> {
    const VALUES: &'static str = "values";

    /// Of `scope`, only `fps` and `episodes` count.
    pub fn new(
        source: &'a (dyn Source + 'static),
        catalog: &Catalog,
        scope: &Recipe,
        name: &str,
        field: &FieldRecipe,
    ) -> Result<Self> {
        let mut steps = field.before_normalizing(name);
        // With a window, the rows that a field lacks are marked as padding, and so left out.
        let is_short =
            |name: &String| catalog.find_source(name).is_ok_and(|field| !catalog.fields[field].lengths.is_empty());
        if steps.sources(name).iter().any(is_short) && steps.stats_windows != Some(StatsWindows::Padded) {
            steps.pad = Pad::Value(0.0);
            if !steps.has_window() && steps.at.is_none() {
                steps.offsets = Some(Sequence::List(vec![0]));
            }
        }
        let mut catalog = catalog.clone();
        let mut recipe = Recipe::default();
        let fps = scope.fps;
        recipe.episodes = scope.episodes.clone();
        recipe.fps = fps;
        recipe.fields = Some([(Self::VALUES.into(), steps.clone())].into());
        // Every sample would otherwise read the task too.
        catalog.fields.iter_mut().filter(|field| field.dtype == Dtype::Text).for_each(|field| field.name.clear());
        let sampler = Sampler::new(&catalog, &recipe).map_err(|error| Self::renamed(error, name))?;
        let output =
            (*sampler.outputs().iter().find(|output| &*output.name == Self::VALUES).expect("the one field")).clone();
        let step = &output.shape[usize::from(steps.has_window())..];
        let per_channel = output.picture.is_some() || steps.stats_per == Some(StatsPer::Channel);
        let mut shape =
            if per_channel || step.is_empty() { vec![step.last().copied().unwrap_or(1)] } else { step.into() };
        if steps.has_stats_per_step() {
            shape.insert(0, output.shape[0]);
        }
        let mode = field.normalize.unwrap_or(Normalize::MinMax);
        Ok(Self {
            source,
            name: name.into(),
            picks: steps.picks(name, &catalog)?,
            steps,
            mode,
            warns: field.normalize.is_some() || !field.needs_stats(),
            has_if_constant: field.if_constant.is_some(),
            fps,
            episodes: scope.episodes.clone(),
            runner: None,
            membership: None,
            sampler,
            output,
            shape,
        })
    }

    /// The recipe whose one field is this.
    fn to_recipe(&self) -> Recipe {
        let mut recipe = Recipe::default();
        recipe.fps = self.fps;
        recipe.episodes = self.episodes.clone();
        recipe.fields = Some([(self.name.clone(), self.steps.clone())].into());
        recipe
    }

    /// Undoes [`Self::to_recipe`]. Unless the recipe chooses episodes, the result covers the dataset's other splits too.
    fn of_recipe(source: &'a (dyn Source + 'static), recipe: &Recipe, context: &Context) -> Result<Self> {
        let all_splits = if recipe.episodes.is_none() { source.with_other_splits(context)? } else { None };
        let source = all_splits.map_or(source, |all| &**all);
        let mut episodes = recipe.candidate_episodes(source.catalog())?.into_iter();
        let first = episodes.find(|&at| !source.episodes().rows(at as usize).is_empty());
        let catalog = source.measured_catalog(recipe, first, context)?;
        let field = recipe.fields.iter().flatten().next();
        let (name, field) = field.ok_or_else(|| Error::usage("the recipe has no field to describe"))?;
        Self::new(source, &catalog, recipe, name, field)
    }

    /// Makes an error of the sampler speak of the field as the user knows it.
    fn renamed(error: epifeed_core::Error, name: &str) -> epifeed_core::Error {
        let rename = |text: String| text.replacen(&format!("fields.{}", Self::VALUES), &format!("fields.{name}"), 1);
        match error {
            epifeed_core::Error::Recipe(text) => epifeed_core::Error::Recipe(rename(text)),
            epifeed_core::Error::Data(text) => epifeed_core::Error::Data(rename(text)),
        }
    }

    /// For a progress bar.
    fn label(&self) -> String {
        format!("Statistics of {}", self.name)
    }

    fn dimensions(&self) -> usize {
        self.shape.iter().product::<u64>() as usize
    }

    /// Whether there is anything to compute, and not too much.
    pub fn is_tractable(&self) -> bool {
        (1..=MAX_DIMENSIONS).contains(&self.dimensions())
    }

    pub fn obtain(&self, origin: &StatsSource, storage: &mut Storage, context: &Context) -> Result<Stats> {
        let (stats, file) = match origin {
            StatsSource::Literal(stats) => return Ok((**stats).clone()),
            StatsSource::Stored => (self.stored(context)?, self.source.metadata_location().map(PathBuf::from)),
            StatsSource::File(named) => {
                let (path, entry) = saved::split_entry(named);
                let stats = saved::read(self, &storage.locate(path.as_ref())?, entry, context)?;
                (by_element(stats, &self.shape), Some(PathBuf::from(path)))
            }
            _ => (self.computed(context)?, None),
        };
        if let Some(file) = file.filter(|_| self.warns) {
            let unfit = |error| Error::from(error).under(&format!("fields.{}: stats", self.name)).in_file(&file);
            epifeed_core::Normalizer::new(self.mode, &stats, self.dimensions(), 1, Dtype::Float64).map_err(unfit)?;
        }
        // A dimension that is constant here may move in the datasets that it is pooled with.
        let is_final = *origin != StatsSource::Pooled || self.membership.is_none();
        if self.warns && is_final {
            self.require_every_step(&stats)?;
            warnings::warn_of_flat_dimensions(&self.name, &stats, self.mode, self.has_if_constant, context);
        }
        if self.warns {
            self.warn_of_values_left_out(
                &stats,
                matches!(origin, StatsSource::Computed | StatsSource::Pooled),
                context,
            );
        }
        Ok(stats)
    }

    /// Joins and picks the stored fields' statistics as `from` and `dimensions` do their values.
    fn joined(&self, mut of_field: impl FnMut(&str) -> Result<Stats>) -> Result<Stats> {
        let catalog = self.source.catalog();
        let is_per_channel = self.output.picture.is_some() || self.steps.stats_per == Some(StatsPer::Channel);
        let mut parts = Vec::new();
        let mut width = 0;
        for name in self.steps.sources(&self.name) {
            let stored = &catalog.fields[catalog.find_source(&name)?];
            let stats = of_field(&stored.name)?;
            parts.push(if is_per_channel && self.picks.is_none() { stats } else { by_element(stats, &stored.shape) });
            width += stored.elements() as usize;
        }
        let picked = |values: Vec<f64>| match &self.picks {
            Some(picks) if values.len() == width => {
                picks.iter().take(self.dimensions()).map(|&at| values[at]).collect()
            }
            _ => values,
        };
        Ok(Stats::from_fn(|entry| {
            let columns = parts
                .iter()
                .map(|part| part.entries()[entry].map(|numbers| &numbers.0[..]))
                .collect::<Option<Vec<_>>>();
            columns.filter(|_| Stats::NAMES[entry] != "count").map(|columns| Numbers(picked(columns.concat())))
        }))
    }

    /// A key after which statistics of the stored values no longer fit.
    fn changing_key(&self) -> Option<&'static str> {
        let keys = [
            ("poses", self.steps.poses.is_some()),
            ("relative", self.steps.relative.is_some()),
            ("subtract", self.steps.subtract.is_some()),
            ("divide", self.steps.divide.is_some()),
            ("channels", self.steps.channels == Some(Channels::Bgr)),
            ("brighten", self.steps.brighten.is_some()),
            ("stats_per", self.steps.has_stats_per_step()),
            ("stats_windows", self.steps.stats_windows.is_some()),
        ];
        keys.into_iter().find_map(|(key, is_set)| is_set.then_some(key))
    }

    fn stored(&self, context: &Context) -> Result<Stats> {
        let refuse = |cause: String| {
            Error::usage(format!("fields.{}: {cause}", self.name)).with_remedy("use stats = \"computed\"")
        };
        if let Some(key) = self.changing_key() {
            return Err(refuse(format!("stored statistics are of the values before `{key}`")));
        }
        let stats = self.joined(|name| {
            let stored = self.source.stored_stats(self.source.catalog().find(name)?, context)?;
            stored.map(|(stats, _)| stats).ok_or_else(|| {
                let refusal = refuse(format!("the dataset stores no statistics of {name:?}"));
                self.source.metadata_location().iter().fold(refusal, |refusal, folder| refusal.in_file(folder))
            })
        })?;
        if self.output.picture.is_some() && !stats.flat_dimensions(self.mode).is_empty() {
            return Err(refuse("the stored statistics give this camera no spread, so they cannot be right".into()));
        }
        Ok(stats)
    }

    /// From the cache, if no file behind them has changed since they were computed.
    pub fn computed(&self, context: &Context) -> Result<Stats> {
        if !self.is_tractable() {
            let cause = format!(
                "fields.{}: statistics take from 1 to {MAX_DIMENSIONS} dimensions, not {}",
                self.name,
                self.dimensions()
            );
            return Err(Error::usage(cause).with_remedy("set stats_per = \"channel\""));
        }
        let remedy = "statistics are computed from every episode, so mend it, or leave it out and set stats_over = \
                      \"episodes\", or save those of the sound ones with `epifeed stats --episodes` and name the \
                      file in the recipe's `stats`";
        let is_beyond_recipe = |error: &Error| error.is_bad_data() && self.episodes.is_none();
        let whole = |error: Error| if is_beyond_recipe(&error) { error.with_remedy(remedy) } else { error };
        if self.episodes.is_none() && self.source.with_other_splits(context)?.is_some() {
            let of_all_splits = Self::of_recipe(self.source, &self.to_recipe(), context).map_err(whole)?;
            return Self { runner: self.runner, ..of_all_splits }.computed(context);
        }
        let fields = Vec::from_iter(self.sampler.inputs().iter().map(|input| input.field));
        let files = self.source.identity(&fields, self.sampler.episodes(), context).map_err(whole)?;
        let key = (
            METHOD,
            self.source.catalog(),
            self.sampler.episodes(),
            self.steps.settings(),
            &self.output.shape,
            self.fps.map(f64::to_bits),
            &files,
        );
        let cache = files
            .as_ref()
            .map(|_| CacheFile::shared(&format!("stats-{}", sha256(serde_json::json!(key).to_string().as_bytes()))));
        if let Some(stats) = cache.as_ref().and_then(|cache| serde_json::from_slice(&cache.read()?).ok()) {
            return Ok(stats);
        }
        let stats = compute::compute(self, context).map_err(whole)?;
        if let Some(cache) = cache {
            cache.write(serde_json::json!(stats).to_string().as_bytes());
        }
        Ok(stats)
    }
}
