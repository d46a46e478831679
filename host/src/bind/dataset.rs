//! Datasets bound to a recipe.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use epifeed_core::{Catalog, Mixture, Recipe, Sampler};

use super::embed::Embedder;
use super::resolve::resolve;
use crate::codecs::video::{DecoderPool, VideoReader};
use crate::formats::Choices;
use crate::runtime::Context;
use crate::source::Source;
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

impl BoundDataset {
    fn open(
        location: &Location,
        recipe: &Recipe,
        storage: &mut Storage,
        decoders: &DecoderPool,
        disk: Option<&Arc<DiskCache>>,
        context: &Context,
    ) -> Result<Self> {
        let disk = disk.map(|disk| disk.dataset(location, recipe.episode_layout.clone().unwrap_or_default()));
        let source =
            formats::open(location, &Choices::of(recipe), &VideoReader::new(decoders, disk.as_ref()), context)?;
        let bound =
            Self::new(source, recipe, disk, storage, context).map(|bound| Self { location: location.clone(), ..bound });
        bound.map_err(|error| if error.kind() == ErrorKind::Data { error.in_file(location) } else { error })
    }

    fn new(
        source: Arc<dyn Source>,
        recipe: &Recipe,
        disk: Option<DatasetCache>,
        storage: &mut Storage,
        context: &Context,
    ) -> Result<Self> {
        let (catalog, recipe) = resolve(&*source, recipe, storage, context)?;
        let sampler = Arc::new(Sampler::new(&catalog, &recipe)?);
        for input in sampler.inputs() {
            source.require_files(input.field, sampler.episodes(), context)?;
        }
        Ok(Self { source, catalog, recipe, sampler, label: None, location: Location::default(), disk })
    }
}

impl Binding {
    /// For a mixture, `path` is the folder that its paths start from.
    pub fn open(path: &Path, recipe: &Recipe, disk: Option<&Arc<DiskCache>>, context: &Context) -> Result<Self> {
        let storage = &mut Storage::default();
        let root = storage.locate(path)?;
        let decoders = DecoderPool::for_sampling(recipe.members().len());
        let Some(listed) = &recipe.datasets else {
            return Self::lone(BoundDataset::open(&root, recipe, storage, &decoders, disk, context)?, storage, context);
        };

        let blame = |dataset: usize| move |error: Error| error.under(&format!("datasets[{dataset}]"));
        // A mistyped path should show before any statistics are computed.
        let mut find = |given: &str| {
            let location = storage.locate(&root.resolve_given(Path::new(given)))?;
            if location.can_list() {
                location.require(context)?;
            }
            Ok(location)
        };
        let locations = listed.iter().enumerate().map(|(dataset, entry)| find(&entry.path).map_err(blame(dataset)));
        let locations = locations.collect::<Result<Vec<_>>>()?;

        let mut resolved = recipe.clone();
        let mut datasets = Vec::new();
        for (entry, location) in resolved.datasets.iter_mut().flatten().zip(&locations) {
            let label = Arc::from(format!("datasets[{}] ({})", datasets.len(), entry.path));
            let bound =
                BoundDataset::open(location, &entry.recipe, storage, &decoders, disk, &context.about(Some(&label)));
            let bound = BoundDataset { label: Some(label), ..bound.map_err(blame(datasets.len()))? };
            entry.recipe = bound.recipe.clone();
            datasets.push(bound);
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
        Self::lone(BoundDataset::new(source, recipe, disk, storage, context)?, storage, context)
    }

    fn lone(dataset: BoundDataset, storage: &mut Storage, context: &Context) -> Result<Self> {
        let recipe = dataset.recipe.clone();
        Self::new(vec![dataset], recipe, storage, context)
    }

    fn new(datasets: Vec<BoundDataset>, recipe: Recipe, storage: &mut Storage, context: &Context) -> Result<Self> {
        let samplers: Vec<_> = datasets.iter().map(|dataset| dataset.sampler.clone()).collect();
        let mixture = Arc::new(Mixture::over(&samplers, &recipe)?);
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
