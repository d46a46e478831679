//! The native half of `compat.diffusion_policy`. Arrays cross as flat bytes, and descriptions as JSON.

use std::path::PathBuf;
use std::sync::Arc;

use epifeed::internal::{self, AffineFit, Conversion, Encoder, Terminal};
use epifeed::{Dtype, Error, ErrorKind, Options};
use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1, PyReadwriteArray1};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use crate::calls::{Disk, PythonObserver, parse, to_python};
use crate::stores::Place;

#[pyclass(frozen)]
pub struct Group {
    inner: internal::Group,
    observer: Arc<PythonObserver>,
}

#[pymethods]
impl Group {
    #[new]
    fn new(
        py: Python<'_>,
        place: Place,
        threads: Option<usize>,
        cache_bytes: Option<u64>,
        disk: Disk,
    ) -> PyResult<Self> {
        let (observer, options) = PythonObserver::with_caches(threads, cache_bytes, disk);
        Ok(Self { inner: observer.call(py, || place.into_group(&options))?, observer })
    }

    fn paths(&self) -> Vec<&String> {
        self.inner.paths().collect()
    }

    fn pinned_at(&self) -> Option<i128> {
        self.inner.pinned_at()
    }

    fn pin_at(&self, time: i128) {
        self.inner.pin_at(time);
    }

    fn attributes(&self, py: Python<'_>) -> PyResult<String> {
        self.observer.call(py, || Ok(self.inner.attributes()?.to_string()))
    }

    fn describe(&self, py: Python<'_>, path: &str) -> PyResult<String> {
        self.inner.describe(path).map(|layout| layout.to_string()).map_err(|error| to_python(py, &error))
    }

    fn take(
        &self,
        path: &str,
        rows: PyReadonlyArray1<u64>,
        mut out: PyReadwriteArray1<u8>,
        alone: bool,
    ) -> PyResult<()> {
        let py = rows.py();
        let rows = rows.as_slice()?;
        let out = out.as_slice_mut()?;
        self.observer.call(py, || self.inner.take(path, rows, out, alone))
    }
}

/// A new array's layout.
#[pyclass(frozen)]
pub struct Layout(Encoder);

#[pymethods]
impl Layout {
    #[new]
    fn new(
        py: Python<'_>,
        path: &str,
        dtype: &str,
        shape: Vec<u64>,
        chunk: Option<Vec<u64>>,
        compressor: &str,
    ) -> PyResult<Self> {
        let unknown =
            || Error::new(ErrorKind::Usage, format!("{path} is of type {dtype}; only numbers can be written"));
        let encoder = Dtype::from_name(dtype)
            .ok_or_else(unknown)
            .and_then(|dtype| Encoder::new(path, dtype, &shape, chunk.as_deref(), &internal::compressor(compressor)?));
        encoder.map(Self).map_err(|error| to_python(py, &error))
    }

    fn block_rows(&self) -> u64 {
        self.0.block_rows()
    }
}

#[pyclass]
pub struct Writer {
    inner: Option<internal::Writer>,
    observer: Arc<PythonObserver>,
}

impl Writer {
    fn with(&self, py: Python<'_>, work: impl FnOnce(&internal::Writer) -> epifeed::Result<()> + Send) -> PyResult<()> {
        let closed = || Error::new(ErrorKind::Usage, "the writer is closed");
        self.observer.call(py, || work(self.inner.as_ref().ok_or_else(closed)?))
    }
}

#[pymethods]
impl Writer {
    #[new]
    fn new(py: Python<'_>, place: Place, overwrite: bool) -> PyResult<Self> {
        let (observer, options) = PythonObserver::with_options(None, None);
        let inner = observer.call(py, || {
            let context = options.context()?;
            Ok(internal::Writer::new(place.into_sink(overwrite, &context)?, &context))
        })?;
        Ok(Self { inner: Some(inner), observer })
    }

    fn declare(&self, py: Python<'_>, layout: &Layout) -> PyResult<()> {
        self.with(py, |writer| writer.declare(&layout.0))
    }

    fn write_rows(&self, py: Python<'_>, layout: &Layout, start: u64, rows: PyReadonlyArray1<u8>) -> PyResult<()> {
        let rows = rows.as_slice()?;
        self.with(py, |writer| writer.write_rows(&layout.0, start, rows))
    }

    fn copy(&self, py: Python<'_>, group: &Group, path: &str) -> PyResult<()> {
        self.with(py, |writer| writer.copy(group.inner.store(), path))
    }

    fn finish(&self, py: Python<'_>, episode_ends: Vec<u64>, attributes: &str) -> PyResult<()> {
        self.with(py, |writer| writer.finish(&episode_ends, &parse(attributes)?))
    }

    /// Clears away what was written and not finished.
    fn close(&mut self, py: Python<'_>) {
        py.detach(|| drop(self.inner.take()));
    }
}

#[pyfunction]
pub fn convert(py: Python<'_>, path: PathBuf, place: Place, settings: &str, threads: Option<usize>) -> PyResult<()> {
    let observer = Arc::new(PythonObserver::showing(Terminal::default()));
    let mut options = Options::default();
    options.threads = threads;
    options.observer = observer.clone();
    observer.call(py, || {
        let conversion = Conversion::new(&path, parse(settings)?, &options)?;
        match place {
            Place::Path(destination) => conversion.write_to_path(&destination, true),
            keys => conversion.write(keys.into_sink(true, &options.context()?)?),
        }
    })
}

#[pyfunction]
pub fn sequences(
    py: Python<'_>,
    episodes: Vec<[u64; 2]>,
    length: u32,
    pads: [i64; 2],
) -> PyResult<Bound<'_, PyArray1<i64>>> {
    let windows = internal::sequences(&episodes, length, pads).map_err(|error| to_python(py, &error.into()))?;
    Ok(windows.into_flattened().into_pyarray(py))
}

#[pyfunction]
pub fn sequence_rows(
    py: Python<'_>,
    window: [i64; 4],
    length: u32,
    first_rows: u64,
) -> PyResult<Bound<'_, PyArray1<i64>>> {
    let rows = internal::sequence_rows(window, length, first_rows).map_err(|error| to_python(py, &error.into()))?;
    Ok(rows.into_pyarray(py))
}

/// An `int` unless the array holds floats, as NumPy would write a `float` into text as "0.0".
#[pyfunction]
pub fn unread_value(py: Python<'_>, is_float: bool) -> PyResult<Bound<'_, PyAny>> {
    let value = internal::unread_value(is_float);
    if is_float { value.into_bound_py_any(py) } else { (value as i64).into_bound_py_any(py) }
}

#[pyfunction]
pub fn fit_affine(
    values: PyReadonlyArray1<f32>,
    width: usize,
    limits: Option<[f64; 2]>,
    least_spread: f64,
    with_offset: bool,
) -> PyResult<Vec<[f32; 2]>> {
    let py = values.py();
    let values = values.as_slice()?;
    py.detach(|| AffineFit { limits, least_spread, with_offset }.fit(values, width))
        .map_err(|error| to_python(py, &error.into()))
}
