//! One dataset bound to its recipe.

use std::path::Path;
use std::sync::Arc;

use epifeed_core::{Catalog, Input, Sampler};

use super::resolve::resolve;
use crate::parallel::Crew;
use crate::source::{Source, has_items};
use crate::{ErrorKind, Recipe, Result, files, formats, storage};

pub(crate) struct Member {
    pub source: Arc<dyn Source>,
    pub catalog: Catalog,
    /// With literal statistics, and `episodes` in place of filters that read data.
    pub recipe: Recipe,
    pub sampler: Arc<Sampler>,
    pub is_remote: bool,
}

/// Where the rows of one input come from.
pub(super) struct Supply {
    pub source: Arc<dyn Source>,
    pub sampler: Arc<Sampler>,
    pub input: Input,
    pub has_items: bool,
    /// Its rows are read afresh for every sample.
    pub is_direct: bool,
    pub is_remote: bool,
    pub usual_bytes: usize,
}

impl Member {
    pub fn open(path: &Path, recipe: &Recipe, crew: &Crew) -> Result<Self> {
        let path = files::absolute(path)?;
        let member = Self::bind(formats::open(&path, crew)?, recipe, crew);
        let member =
            member.map_err(|error| if error.kind() == ErrorKind::Data { error.in_file(&path) } else { error })?;
        Ok(Self { is_remote: storage::is_remote(&path), ..member })
    }

    pub fn bind(source: Arc<dyn Source>, recipe: &Recipe, crew: &Crew) -> Result<Self> {
        let (catalog, recipe) = crew.watch.attend(|| resolve(&*source, recipe, crew))?;
        let sampler = Arc::new(Sampler::new(&catalog, &recipe)?);
        for input in sampler.inputs() {
            crew.watch.attend(|| source.require_files(input.field, sampler.episodes(), crew))?;
        }
        Ok(Self { source, catalog, recipe, sampler, is_remote: false })
    }

    pub(super) fn supplies(&self) -> impl Iterator<Item = Supply> {
        self.sampler.inputs().iter().map(|input| {
            let field = &self.catalog.fields[input.field];
            Supply {
                source: self.source.clone(),
                sampler: self.sampler.clone(),
                input: input.clone(),
                has_items: has_items(field),
                is_direct: !has_items(field) && self.source.is_direct(input.field),
                is_remote: self.is_remote,
                usual_bytes: input.usual_bytes(field),
            }
        })
    }
}

impl Supply {
    /// Where a read's rows lie among the dataset's.
    pub fn rows(&self, read: &epifeed_core::Read) -> std::ops::Range<u64> {
        let start = self.source.episodes().rows(read.episode as usize).start + read.start;
        start..start + u64::from(read.count)
    }

    /// A chunk may reach into episodes that the recipe leaves out.
    pub fn uses(&self, row: u64) -> bool {
        self.sampler.episodes().binary_search(&(self.source.episodes().of_row(row) as u32)).is_ok()
    }

    /// Of the episodes that samples come from.
    pub fn steps(&self) -> u64 {
        let rows = self.sampler.episodes().iter().map(|&episode| self.source.episodes().rows(episode as usize));
        rows.map(|rows| rows.end - rows.start).sum()
    }
}
