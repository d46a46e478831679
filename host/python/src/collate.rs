//! Stacking and padding for collators.

use std::sync::Arc;

use epifeed::{Dtype, Tensor};
use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1};
use pyo3::prelude::*;

use crate::arrays::to_object;
use crate::calls::PythonObserver;

type Bytes<'py> = Bound<'py, PyArray1<u8>>;

/// The parts with `length` rows each, filled up with the element `pad`, and a byte that marks each row of their own.
#[pyfunction]
pub fn pad_ragged<'py>(
    py: Python<'py>,
    parts: Vec<PyReadonlyArray1<u8>>,
    row_bytes: usize,
    pad: &[u8],
    length: usize,
) -> PyResult<(Bytes<'py>, Bytes<'py>)> {
    let parts = parts.iter().map(PyReadonlyArray1::as_slice).collect::<Result<Vec<_>, _>>()?;
    let mut values = vec![0; parts.len() * length * row_bytes];
    let mut mask = vec![0; parts.len() * length];
    if !values.is_empty() {
        epifeed::internal::pad_ragged(parts.iter(), row_bytes, pad, length, &mut values, &mut mask);
    }
    Ok((values.into_pyarray(py), mask.into_pyarray(py)))
}

#[pyclass(frozen)]
pub struct Stacker {
    inner: epifeed::internal::Stacker,
    observer: Arc<PythonObserver>,
}

#[pymethods]
impl Stacker {
    #[new]
    fn new(py: Python<'_>) -> PyResult<Self> {
        let (observer, options) = PythonObserver::with_options(None, None);
        Ok(Self { inner: observer.call(py, || epifeed::internal::Stacker::new(&options))?, observer })
    }

    fn join<'py>(&self, py: Python<'py>, parts: Vec<PyReadonlyArray1<u8>>) -> PyResult<Bound<'py, PyAny>> {
        let parts = parts.iter().map(PyReadonlyArray1::as_slice).collect::<Result<Vec<_>, _>>()?;
        let bytes = self.observer.call(py, || self.inner.join(&parts))?;
        to_object(py, Tensor { name: "".into(), dtype: Dtype::Uint8, shape: vec![bytes.as_ref().len() as u64], bytes })
    }
}
