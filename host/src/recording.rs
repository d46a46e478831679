//! Episodes that a drop-in has chosen itself, opened once and bound to any number of recipes.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use epifeed_core::{Catalog, Tensor};

use crate::feed::{Feed, Member};
use crate::source::{Item, Source, has_items};
use crate::{Dataset, Options, Recipe, Result, formats};

pub struct Recording {
    source: Arc<dyn Source>,
    options: Options,
}

impl Recording {
    /// The episodes of these files in this order, each named by its file and group.
    pub fn of_hdf5(paths: &[PathBuf], options: Options) -> Result<Self> {
        Ok(Self { source: formats::hdf5::open(Path::new(""), paths, &options.crew()?)?, options })
    }

    /// These records, with a variant from each database.
    pub fn of_lmdb(paths: &[PathBuf], keys: Vec<String>, options: Options) -> Result<Self> {
        Ok(Self { source: formats::lmdb::open_variants(paths, Some(keys), &options.crew()?)?, options })
    }

    pub fn lmdb_keys(path: &Path, options: &Options) -> Result<Vec<String>> {
        formats::lmdb::keys(path, &options.crew()?.watch)
    }

    /// One episode. `name` stands for it in messages.
    pub fn of_arrays(name: &str, arrays: Vec<Tensor>, options: Options) -> Result<Self> {
        Ok(Self { source: Arc::new(formats::memory::Memory::new(name, arrays)?), options })
    }

    pub fn catalog(&self) -> &Catalog {
        self.source.catalog()
    }

    /// Fails if the episode at this position could not be opened.
    pub fn require(&self, episode: u32) -> Result<()> {
        self.source.require_opened(episode as usize)
    }

    pub fn bind(&self, recipe: &Recipe) -> Result<Dataset> {
        let crew = self.options.crew()?;
        let feed = Feed::lone(Member::bind(self.source.clone(), recipe, &crew)?, &self.options, &crew)?;
        Ok(Dataset::over(Arc::new(feed), self.options.clone(), crew))
    }

    /// All rows that an episode has of a field, at their stored size.
    pub fn read(&self, field: &str, episode: usize) -> Result<Tensor> {
        let (position, watch) = (self.catalog().find(field)?, self.options.crew()?.watch);
        let stored = &self.catalog().fields[position];
        let rows = self.source.rows_of(position, episode);
        let (mut shape, mut bytes) = ([&[rows.end - rows.start], &stored.shape[..]].concat(), Vec::new());
        if has_items(stored) {
            let mut keep = |_, item: Item| {
                if let Item::Frame(frame) = item {
                    shape[1..3].copy_from_slice(&frame.format.upright_size().map(u64::from));
                    bytes.extend(frame.planes[0].bytes);
                }
                Ok(())
            };
            self.source.read_all_items(position, rows, &mut keep, &watch)?;
        } else {
            bytes = self.source.read_rows(position, rows, &watch)?;
        }
        Ok(Tensor { name: field.into(), dtype: stored.dtype, shape, bytes })
    }
}
