//! The native halves of `Dataset` and `Loader`.

use std::path::PathBuf;
use std::sync::Arc;

use epifeed::internal::{Location, Pick, Position, load_recipe};
use epifeed::{Error, ErrorKind, Recipe, Schedule};
use numpy::{IntoPyArray, PyArrayDyn, PyReadonlyArray2, PyReadonlyArrayDyn};
use pyo3::exceptions::{PyRuntimeError, PyStopIteration};
use pyo3::prelude::*;
use pyo3::pyclass::{PyTraverseError, PyVisit};
use pyo3::types::PyDict;

use crate::arrays::to_dict;
use crate::calls::{Disk, PythonObserver, to_python};
use crate::processor::Processor;

/// Reads a recipe file, and returns it as JSON.
#[pyfunction]
pub fn read_recipe(py: Python<'_>, path: PathBuf) -> PyResult<String> {
    let (observer, options) = PythonObserver::with_options(None, None);
    observer.call(py, || Ok(load_recipe(&path, &options.context()?)?.to_json()))
}

/// All three recipes are JSON.
#[pyfunction]
pub fn evaluation_recipe(py: Python<'_>, given: &str, resolved: &str, part: Option<&str>) -> PyResult<String> {
    let derive = || Recipe::from_json(given)?.for_evaluation(&Recipe::from_json(resolved)?, part);
    derive().map(|recipe| recipe.to_json()).map_err(|error| to_python(py, &error.into()))
}

#[pyfunction]
pub fn require_disk_cache(py: Python<'_>, disk: Disk) -> PyResult<()> {
    let (observer, options) = PythonObserver::with_caches(None, None, disk);
    observer.call(py, || epifeed::Dataset::require_disk_cache(&options))
}

#[pyfunction]
pub fn anchored(py: Python<'_>, url: PathBuf) -> PyResult<String> {
    let (observer, options) = PythonObserver::with_options(None, None);
    observer.call(py, || Ok(Location::parse(url)?.anchored(&options.context()?)?.to_string_lossy().into()))
}

#[pyfunction]
pub fn read_text(py: Python<'_>, path: PathBuf) -> PyResult<String> {
    let (observer, options) = PythonObserver::with_options(None, None);
    observer.call(py, || Location::parse(path)?.read_text(&options.context()?))
}

#[pyclass(frozen)]
pub struct Dataset {
    pub inner: epifeed::Dataset,
    pub observer: Arc<PythonObserver>,
}

#[pymethods]
impl Dataset {
    #[new]
    #[expect(clippy::too_many_arguments, reason = "they are those of `Opened`")]
    fn new(
        py: Python<'_>,
        path: PathBuf,
        recipe: &str,
        engine: &str,
        threads: Option<usize>,
        cache_bytes: Option<u64>,
        local_ranks: Option<usize>,
        disk: Disk,
    ) -> PyResult<Self> {
        let (observer, mut options) = PythonObserver::with_caches(threads, cache_bytes, disk);
        // `local_ranks` is only a guess, so a launcher's word goes first.
        if options.processes == 1 {
            options.processes = local_ranks.unwrap_or(1);
        }
        let inner = observer.call(py, || {
            options.engine = engine.parse()?;
            epifeed::Dataset::open(path, &Recipe::from_json(recipe)?, &options)
        })?;
        Ok(Self { inner, observer })
    }

    fn for_worker(&self, py: Python<'_>, workers: usize) -> PyResult<Self> {
        Ok(Self { inner: self.observer.call(py, || self.inner.for_worker(workers))?, observer: self.observer.clone() })
    }

    fn samples(&self) -> u64 {
        self.inner.samples()
    }

    /// The threads and the cache's bytes.
    fn resources(&self) -> (usize, u64) {
        (self.inner.threads(), self.inner.cache_bytes())
    }

    fn resolved_recipe(&self) -> String {
        self.inner.resolved_recipe().to_json()
    }

    fn is_mixture(&self) -> bool {
        self.inner.resolved_recipe().datasets.is_some()
    }

    fn episodes(&self) -> Vec<Vec<i64>> {
        self.inner.episodes()
    }

    /// As JSON, with an entry for each dataset.
    fn info(&self, py: Python<'_>) -> PyResult<String> {
        self.observer.call(py, || Ok(serde_json::json!(self.inner.info()?).to_string()))
    }

    fn processor(&self, py: Python<'_>, dataset: Option<usize>) -> PyResult<Processor> {
        self.observer.call(py, || self.inner.processor(dataset)).map(Processor::from)
    }

    fn pinned_at(&self) -> Option<i128> {
        self.inner.pinned_at()
    }

    fn pin_at(&self, time: Option<i128>) {
        time.into_iter().for_each(|time| self.inner.pin_at(time));
    }

    /// One for each dataset of a mixture.
    fn fingerprints(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        self.observer.call(py, || self.inner.fingerprints())
    }

    fn get<'py>(&self, py: Python<'py>, indices: Vec<u64>, seed: u64, epoch: u64) -> PyResult<Bound<'py, PyDict>> {
        to_dict(py, self.observer.call(py, || self.inner.get(&indices, seed, epoch))?)
    }

    /// Each pick is a sample and the occurrence that keys its draws.
    fn get_picks<'py>(
        &self,
        py: Python<'py>,
        picks: PyReadonlyArray2<u64>,
        seed: u64,
        epoch: u64,
    ) -> PyResult<Bound<'py, PyDict>> {
        let picks: Vec<Pick> =
            picks.as_slice()?.as_chunks().0.iter().map(|&[sample, occurrence]| Pick { sample, occurrence }).collect();
        to_dict(py, self.observer.call(py, || self.inner.get_picks(&picks, seed, epoch))?)
    }

    fn get_any<'py>(&self, py: Python<'py>, keys: Vec<u64>, seed: u64, epoch: u64) -> PyResult<Bound<'py, PyDict>> {
        to_dict(py, self.observer.call(py, || self.inner.get_any(&keys, seed, epoch))?)
    }

    fn preload(&self, py: Python<'_>) -> PyResult<()> {
        self.observer.call(py, || self.inner.preload())
    }

    /// `are_bytes` says that the values were uint8.
    fn normalize<'py>(
        &self,
        field: &str,
        values: PyReadonlyArrayDyn<'py, f64>,
        dataset: Option<usize>,
        are_bytes: bool,
    ) -> PyResult<Bound<'py, PyArrayDyn<f64>>> {
        let normalize = if are_bytes { epifeed::Dataset::normalize_bytes } else { epifeed::Dataset::normalize };
        let normalized = normalize(&self.inner, field, values.as_array(), dataset);
        Ok(normalized.map_err(|error| to_python(values.py(), &error))?.into_pyarray(values.py()))
    }

    fn unnormalize<'py>(
        &self,
        field: &str,
        values: PyReadonlyArrayDyn<'py, f64>,
        dataset: Option<usize>,
    ) -> PyResult<Bound<'py, PyArrayDyn<f64>>> {
        let restored = self.inner.unnormalize(field, values.as_array(), dataset);
        Ok(restored.map_err(|error| to_python(values.py(), &error))?.into_pyarray(values.py()))
    }
}

#[pyclass(frozen)]
pub struct Loader {
    inner: epifeed::Loader,
    observer: Arc<PythonObserver>,
}

#[pymethods]
impl Loader {
    /// `schedule` is the batch size, seed, shuffle, drop_last, rank, world size, each_once and max_substitutions.
    #[new]
    fn new(py: Python<'_>, dataset: &Dataset, schedule: (u32, u64, bool, bool, u32, u32, bool, u64)) -> PyResult<Self> {
        let mut own = Schedule::default();
        (
            own.batch_size,
            own.seed,
            own.shuffle,
            own.drop_last,
            own.rank,
            own.world_size,
            own.each_once,
            own.max_substitutions,
        ) = schedule;
        let inner = dataset.observer.call(py, || epifeed::Loader::new(&dataset.inner, own))?;
        Ok(Self { inner, observer: dataset.observer.clone() })
    }

    fn batches(&self) -> u64 {
        self.inner.batches()
    }

    fn set_epoch(&self, epoch: u64) {
        self.inner.set_epoch(epoch);
    }

    fn begin_pass(this: Py<Self>, transforms: Vec<Py<PyAny>>) -> Pass {
        Pass { loader: this, transforms, position: None, is_over: false }
    }

    fn state(&self) -> String {
        serde_json::json!(self.inner.state()).to_string()
    }

    /// As JSON.
    fn substitutions(&self) -> String {
        serde_json::json!(self.inner.substitutions()).to_string()
    }

    /// As JSON.
    fn report(&self) -> String {
        serde_json::json!(self.inner.report()).to_string()
    }

    fn load_state(&self, py: Python<'_>, state: &str) -> PyResult<()> {
        let state = serde_json::from_str(state)
            .map_err(|error| Error::new(ErrorKind::Usage, format!("this is not a Loader's state: {error}")));
        state.and_then(|state| self.inner.load_state(&state)).map_err(|error| to_python(py, &error))
    }
}

/// One epoch. After an error it stays at the batch that failed, so that nothing is skipped.
#[pyclass]
pub struct Pass {
    loader: Py<Loader>,
    /// Called on each batch in turn, before it counts as handed out.
    transforms: Vec<Py<PyAny>>,
    /// Taken at the first batch, since Lightning sets the epoch after it has made the iterator.
    position: Option<Position>,
    is_over: bool,
}

#[pymethods]
impl Pass {
    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__<'py>(&mut self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        if self.is_over {
            return Ok(None);
        }
        let Loader { inner, observer } = self.loader.get();
        let position = *self.position.get_or_insert_with(|| inner.begin_pass());
        let (batch, step) = observer.call(py, || inner.make(position))?;
        let is_over = batch.is_none();
        let batch = batch.map(|batch| self.transformed(to_dict(py, batch)?.into_any())).transpose()?;
        // A signal that has come by now would otherwise be raised with the batch on its way to the caller.
        py.check_signals()?;
        self.position = Some(inner.commit(step));
        self.is_over = is_over;
        Ok(batch)
    }

    /// A transform is often a method of the object that holds this iterator.
    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        for transform in &self.transforms {
            visit.call(transform)?;
        }
        Ok(())
    }

    fn __clear__(&mut self) {
        self.is_over = true;
        self.transforms.clear();
    }
}

impl Pass {
    fn transformed<'py>(&self, mut batch: Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let py = batch.py();
        for transform in &self.transforms {
            batch = transform.bind(py).call1((batch,)).map_err(|error| without_stop_iteration(py, error))?;
        }
        Ok(batch)
    }
}

/// The loop would take a transform's `StopIteration` for the end of the epoch.
fn without_stop_iteration(py: Python<'_>, error: PyErr) -> PyErr {
    if !error.is_instance_of::<PyStopIteration>(py) {
        return error;
    }
    let replacement = PyRuntimeError::new_err("the loader's transform raised StopIteration");
    replacement.set_cause(py, Some(error));
    replacement
}
