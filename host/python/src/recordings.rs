//! Episodes that a drop-in has chosen: listed files, listed records, or arrays of its own.

use std::path::PathBuf;
use std::sync::Arc;

use epifeed::{Recipe, Tensor, internal};
use pyo3::prelude::*;

use crate::arrays::{Flat, Given, flat, tensors};
use crate::calls::{Disk, PythonObserver, to_python};
use crate::feeds::Dataset;

/// Threads, and the cache's bytes.
type Resources = (Option<usize>, Option<u64>);

#[pyclass(frozen)]
pub struct Recording {
    inner: internal::Recording,
    observer: Arc<PythonObserver>,
}

impl Recording {
    fn open(
        py: Python<'_>,
        (threads, cache_bytes): Resources,
        disk: Disk,
        open: impl FnOnce(epifeed::Options) -> epifeed::Result<internal::Recording> + Send,
    ) -> PyResult<Self> {
        let (observer, options) = PythonObserver::with_caches(threads, cache_bytes, disk);
        Ok(Self { inner: observer.call(py, || open(options))?, observer })
    }
}

#[pymethods]
impl Recording {
    #[staticmethod]
    fn of_hdf5(py: Python<'_>, paths: Vec<PathBuf>, resources: Resources, disk: Disk) -> PyResult<Self> {
        Self::open(py, resources, disk, |options| internal::Recording::of_hdf5(&paths, options))
    }

    #[staticmethod]
    fn file_names(py: Python<'_>, paths: Vec<PathBuf>) -> PyResult<Vec<String>> {
        internal::Recording::file_names(&paths).map_err(|error| to_python(py, &error))
    }

    #[staticmethod]
    fn of_lmdb(
        py: Python<'_>,
        paths: Vec<PathBuf>,
        keys: Vec<String>,
        resources: Resources,
        disk: Disk,
    ) -> PyResult<Self> {
        Self::open(py, resources, disk, |options| internal::Recording::of_lmdb(&paths, keys, options))
    }

    #[staticmethod]
    fn lmdb_keys(py: Python<'_>, path: PathBuf) -> PyResult<Vec<String>> {
        let (observer, options) = PythonObserver::with_options(None, None);
        observer.call(py, || internal::Recording::lmdb_keys(&path, &options))
    }

    #[staticmethod]
    fn of_arrays(py: Python<'_>, name: &str, arrays: Vec<Given>, threads: Option<usize>) -> PyResult<Self> {
        let arrays = tensors(arrays)?;
        Self::open(py, (threads, Some(0)), Disk::default(), |options| {
            internal::Recording::of_arrays(name, arrays, options)
        })
    }

    /// As JSON.
    fn catalog(&self) -> String {
        serde_json::json!(self.inner.catalog()).to_string()
    }

    fn episodes_digest(&self) -> String {
        self.inner.episodes_digest()
    }

    /// The position of the first episode that has no steps.
    fn first_empty(&self) -> Option<usize> {
        self.inner.catalog().episodes.iter().position(|episode| episode.steps == 0)
    }

    fn require(&self, py: Python<'_>, episode: u32) -> PyResult<()> {
        self.observer.call(py, || self.inner.require(episode))
    }

    /// The names of the fields, readable or not.
    fn fields(&self) -> Vec<&String> {
        let catalog = self.inner.catalog();
        catalog.fields.iter().map(|field| &field.name).chain(catalog.unavailable.keys()).collect()
    }

    /// The `stacked` cameras come as one array `images`, if they are alike.
    #[pyo3(signature = (recipe, stacked = Vec::new()))]
    fn bind(&self, py: Python<'_>, recipe: &str, stacked: Vec<String>) -> PyResult<Dataset> {
        let inner = self.observer.call(py, || {
            let mut recipe = Recipe::from_json(recipe)?;
            recipe.stacked = stacked;
            self.inner.bind(&recipe)
        })?;
        Ok(Dataset { inner, observer: self.observer.clone() })
    }

    /// All that an episode has of a field.
    fn read<'py>(&self, py: Python<'py>, field: &str, episode: usize) -> PyResult<Flat<'py>> {
        let Tensor { dtype, shape, bytes, .. } = self.observer.call(py, || self.inner.read(field, episode))?;
        Ok(flat(py, dtype.name(), shape, bytes))
    }
}

/// An epoch's order of `count` items.
#[pyfunction]
pub fn shuffled(count: u64, seed: u64, epoch: u64) -> Vec<u64> {
    let shuffle = internal::Shuffle::new(count, seed, epoch);
    (0..count).map(|position| shuffle.at(position)).collect()
}
