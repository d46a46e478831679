//! Episodes that a drop-in has chosen itself, opened once and bound to any number of recipes.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use epifeed_core::{Catalog, Recipe, Tensor};

use crate::api::{Dataset, episodes_digest};
use crate::bind::Binding;
use crate::formats::hdf5::{Division, Files};
use crate::runtime::Options;
use crate::source::{Item, Source, has_items};
use crate::storage::{DatasetCache, DiskCache, Location, Storage, sha256};
use crate::{Result, formats};

pub struct Recording {
    source: Arc<dyn Source>,
    disk: Option<DatasetCache>,
    options: Options,
}

fn locate_all(paths: &[PathBuf]) -> Result<Vec<Location>> {
    let mut storage = Storage::default();
    paths.iter().map(|path| storage.locate(path)).collect()
}

/// The share of the disk cache for just these files and keys, under the name of the folder that holds them all.
fn disk_share(files: &[Location], keys: &[String], options: &Options) -> Result<Option<DatasetCache>> {
    let selection = || sha256(format!("{files:?} {keys:?}").as_bytes());
    Ok(DiskCache::open(options, &options.context()?)?
        .map(|disk| disk.dataset(&Location::common_ancestor(files), selection())))
}

impl Recording {
    /// The episodes of these files in this order, each named by its file and group.
    pub fn of_hdf5(paths: &[PathBuf], options: Options) -> Result<Self> {
        let context = options.context()?;
        let open = |files: &[Location]| {
            let root = &Location::default();
            formats::hdf5::open(
                &Files { root, files, videos: &[], division: Division::ByName, choices: &Default::default() },
                &context,
            )
        };
        let files = locate_all(paths)?;
        Ok(Self { disk: disk_share(&files, &[], &options)?, source: Location::pinning_all(&files, open)?, options })
    }

    /// These records, with a variant from each database.
    pub fn of_lmdb(paths: &[PathBuf], keys: Vec<String>, options: Options) -> Result<Self> {
        let context = options.context()?;
        let databases = locate_all(paths)?;
        let disk = disk_share(&databases, &keys, &options)?;
        let open = |databases: &[Location]| formats::lmdb::open_variants(databases, Some(keys), &context);
        Ok(Self { source: Location::pinning_all(&databases, open)?, disk, options })
    }

    pub fn lmdb_keys(path: &Path, options: &Options) -> Result<Vec<String>> {
        formats::lmdb::keys(&Location::parse(path)?, &options.context()?)
    }

    /// One episode. `name` stands for it in messages.
    pub fn of_arrays(name: &str, arrays: Vec<Tensor>, options: Options) -> Result<Self> {
        Ok(Self { source: Arc::new(formats::memory::Memory::new(name, arrays)?), disk: None, options })
    }

    pub fn catalog(&self) -> &Catalog {
        self.source.catalog()
    }

    /// Of every episode's number, length and name.
    pub fn episodes_digest(&self) -> String {
        episodes_digest(self.catalog(), 0..self.catalog().episodes.len())
    }

    /// How the names of [`Self::of_hdf5`] spell these files.
    pub fn file_names(paths: &[PathBuf]) -> Result<Vec<String>> {
        Ok(locate_all(paths)?.iter().map(Location::to_string).collect())
    }

    /// Fails if the episode at this position could not be opened.
    pub fn require(&self, episode: u32) -> Result<()> {
        self.source.require_opened(episode as usize)
    }

    pub fn bind(&self, recipe: &Recipe) -> Result<Dataset> {
        let context = self.options.context()?;
        Dataset::new(
            Binding::of_source(self.source.clone(), recipe, self.disk.clone(), &context)?,
            &self.options,
            context,
        )
    }

    /// All rows that an episode has of a field, at their stored size.
    pub fn read(&self, field: &str, episode: usize) -> Result<Tensor> {
        let position = self.catalog().find(field)?;
        let context = self.options.context()?;
        let stored = &self.catalog().fields[position];
        let rows = self.source.rows_of(position, episode);
        let mut shape = [&[rows.end - rows.start], &stored.shape[..]].concat();
        let mut bytes = Vec::new();
        if has_items(stored) {
            let mut keep = |_, item: Item| {
                if let Item::Frame(frame) = item {
                    shape[1..3].copy_from_slice(&frame.format.upright_size().map(u64::from));
                    bytes.extend(frame.planes[0].bytes);
                }
                Ok(())
            };
            self.source.read_all_items(position, rows, &mut keep, &context)?;
        } else {
            bytes = self.source.read_rows(position, rows, &context)?;
        }
        Ok(Tensor { name: field.into(), dtype: stored.dtype, shape, bytes })
    }
}
