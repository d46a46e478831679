//! Datasets bound to a recipe.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use epifeed_core::recipe::StatsSource;
use epifeed_core::stats::Stats;
use epifeed_core::{Catalog, Mixture, Recipe, Sampler};

use super::embed::Embedder;
use super::resolve::resolve;
use crate::codecs::video::{DecoderPool, VideoReader};
use crate::formats::Choices;
use crate::runtime::{Context, Severity};
use crate::source::Source;
use crate::stats::{self, Membership};
use crate::storage::{DatasetCache, DiskCache, Location, Storage};
use crate::{Error, ErrorKind, Result, formats};

/// One dataset with its own recipe.
pub(crate) struct BoundDataset {
    pub source: Arc<dyn Source>,
    /// With the true sizes of pictures.
    pub catalog: Catalog,
    /// With literal statistics, and `episodes` in place of filters that read data.
    pub recipe: Recipe,
    pub sampler: Arc<Sampler>,
    /// In a mixture, how warnings name it.
    pub label: Option<Arc<str>>,
    /// As it was opened. Nowhere, if a drop-in has chosen its episodes.
    pub location: Location,
    pub disk: Option<DatasetCache>,
}

/// A whole recipe with its datasets.
pub(crate) struct Binding {
    /// One, unless the recipe has `datasets`.
    pub datasets: Vec<BoundDataset>,
    /// Resolved, as the datasets' own are.
    pub recipe: Recipe,
    /// The linked core, for what the host must know.
    pub mixture: Arc<Mixture>,
    pub embedders: Vec<Embedder>,
}

/// One of a recipe's datasets, before it is opened.
#[derive(Clone, Copy)]
pub(crate) struct UnboundDataset<'a> {
    pub location: &'a Location,
    pub recipe: &'a Recipe,
    pub membership: Option<Membership<'a>>,
}

impl UnboundDataset<'_> {
    /// `source` is what lies at its location.
    pub fn bind(
        self,
        source: Arc<dyn Source>,
        disk: Option<DatasetCache>,
        storage: &mut Storage,
        context: &Context,
    ) -> Result<BoundDataset> {
        let Self { location, recipe, membership } = self;
        let bound = BoundDataset::new(source, recipe, membership, disk, storage, context)
            .map(|bound| BoundDataset { location: location.clone(), ..bound });
        bound.map_err(|error| if error.kind() == ErrorKind::Data { error.in_file(location) } else { error })
    }
}

impl BoundDataset {
    fn new(
        source: Arc<dyn Source>,
        recipe: &Recipe,
        membership: Option<Membership>,
        disk: Option<DatasetCache>,
        storage: &mut Storage,
        context: &Context,
    ) -> Result<Self> {
        let (catalog, recipe) = resolve(&*source, recipe, membership, storage, context)?;
        let sampler = Arc::new(Sampler::new(&catalog, &recipe)?);
        for input in sampler.inputs() {
            source.require_files(input.field, sampler.episodes(), context)?;
        }
        Ok(Self { source, catalog, recipe, sampler, label: None, location: Location::default(), disk })
    }

    /// Each field's resolved statistics, by its name.
    fn stats_mut(&mut self) -> impl Iterator<Item = (&str, &mut Stats)> {
        self.recipe.fields.iter_mut().flatten().filter_map(|(name, field)| match &mut field.stats {
            Some(StatsSource::Literal(stats)) => Some((name.as_str(), &mut **stats)),
            _ => None,
        })
    }
}

impl Binding {
    /// For a mixture, `path` is the folder that its paths start from.
    pub fn open(path: &Path, recipe: &Recipe, disk: Option<&Arc<DiskCache>>, context: &Context) -> Result<Self> {
        let decoders = DecoderPool::for_sampling(recipe.members().len());
        Self::open_each(path, recipe, context, |unbound, storage, context| {
            let UnboundDataset { location, recipe, .. } = unbound;
            let disk = disk.map(|disk| disk.dataset(location, recipe.episode_layout.clone().unwrap_or_default()));
            let reader = VideoReader::new(&decoders, disk.as_ref());
            unbound.bind(formats::open(location, &Choices::of(recipe), &reader, context)?, disk, storage, context)
        })
    }

    /// As [`Self::open`], where `bind` is given each dataset in turn.
    pub fn open_each(
        path: &Path,
        recipe: &Recipe,
        context: &Context,
        mut bind: impl FnMut(UnboundDataset, &mut Storage, &Context) -> Result<BoundDataset>,
    ) -> Result<Self> {
        let storage = &mut Storage::default();
        let root = storage.locate(path)?;
        let Some(listed) = &recipe.datasets else {
            let dataset = bind(UnboundDataset { location: &root, recipe, membership: None }, storage, context)?;
            return Self::lone(dataset, storage, context);
        };

        let blame = |dataset: usize| move |error: Error| error.under(&format!("datasets[{dataset}]"));
        // A mistyped path should show before any statistics are computed.
        let mut find = |given: &str| {
            let location = storage.locate(&root.resolve_given(Path::new(given)))?;
            formats::require(&location, context).map(|()| location)
        };
        let locations = listed.iter().enumerate().map(|(dataset, entry)| find(&entry.path).map_err(blame(dataset)));
        let locations = locations.collect::<Result<Vec<_>>>()?;

        let mut datasets = Vec::new();
        for (position, (entry, location)) in listed.iter().zip(&locations).enumerate() {
            let label = Arc::from(entry.label(position));
            let membership = Some(Membership { position, path: &entry.path });
            let context = &context.about(Some(&label));
            let bound = bind(UnboundDataset { location, recipe: &entry.recipe, membership }, storage, context);
            datasets.push(BoundDataset { label: Some(label), ..bound.map_err(blame(position))? });
        }

        let computed = datasets
            .iter_mut()
            .enumerate()
            .flat_map(|(position, dataset)| dataset.stats_mut().map(move |(name, stats)| (position, name, stats)));
        stats::pool(recipe, computed, context)?;
        let mut resolved = recipe.clone();
        for (position, (entry, dataset)) in resolved.datasets.iter_mut().flatten().zip(&mut datasets).enumerate() {
            let given = &entry.recipe;
            if given.fields.iter().flatten().any(|(_, field)| *given.stats_source(field) == StatsSource::Pooled) {
                let sampler = Sampler::new(&dataset.catalog, &dataset.recipe).map_err(Error::from);
                dataset.sampler = Arc::new(sampler.map_err(blame(position))?);
            }
            entry.recipe = dataset.recipe.clone();
            // A pickle or a checkpoint must find the same commit of a dataset on the Hub.
            let anchored = dataset.location.anchored(context)?;
            if anchored != PathBuf::from(&dataset.location) {
                entry.path = anchored.to_string_lossy().into();
            }
        }
        Self::new(datasets, resolved, storage, context)
    }

    /// For a dataset that is open already.
    pub fn of_source(
        source: Arc<dyn Source>,
        recipe: &Recipe,
        disk: Option<DatasetCache>,
        context: &Context,
    ) -> Result<Self> {
        let storage = &mut Storage::default();
        Self::lone(BoundDataset::new(source, recipe, None, disk, storage, context)?, storage, context)
    }

    fn lone(dataset: BoundDataset, storage: &mut Storage, context: &Context) -> Result<Self> {
        let recipe = dataset.recipe.clone();
        Self::new(vec![dataset], recipe, storage, context)
    }

    fn new(datasets: Vec<BoundDataset>, recipe: Recipe, storage: &mut Storage, context: &Context) -> Result<Self> {
        let samplers: Vec<_> = datasets.iter().map(|dataset| dataset.sampler.clone()).collect();
        let mixture = Arc::new(Mixture::over(&samplers, &recipe)?);
        for (_, dataset) in datasets.iter().enumerate().filter(|(position, _)| !mixture.draws_from(*position)) {
            let oddity = Error::usage("it gives no samples to this evaluation");
            let oddity = oddity.with_remedy("to evaluate a part of it, give it a `split` or a `filter.mask`");
            context.about(dataset.label.as_ref()).warn(Severity::Note, "not evaluated", oddity);
        }
        let mut rules = BTreeMap::new();
        for (name, field) in datasets.iter().flat_map(|dataset| dataset.recipe.fields.iter().flatten()) {
            if *rules.entry(name).or_insert(&field.embed) != &field.embed {
                return Err(Error::usage(format!("fields.{name}: `embed` must be the same for every dataset")));
            }
        }
        let embedders =
            rules.into_iter().filter_map(|(name, rule)| Some(Embedder::new(name, rule.as_ref()?, storage, context)));
        let embedders = embedders.collect::<Result<_>>()?;
        Ok(Self { datasets, recipe, mixture, embedders })
    }
}
