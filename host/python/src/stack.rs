//! Stacking for collators.

use std::sync::Arc;

use epifeed::{Dtype, Tensor};
use numpy::PyReadonlyArray1;
use pyo3::prelude::*;

use crate::arrays::to_object;
use crate::calls::Messenger;

#[pyclass(frozen)]
pub struct Stacker {
    inner: epifeed::internal::Stacker,
    messenger: Arc<Messenger>,
}

#[pymethods]
impl Stacker {
    #[new]
    fn new(py: Python<'_>) -> PyResult<Self> {
        let (messenger, options) = Messenger::with_options(None, None);
        Ok(Self { inner: messenger.call(py, || epifeed::internal::Stacker::new(&options))?, messenger })
    }

    fn join<'py>(&self, py: Python<'py>, parts: Vec<PyReadonlyArray1<u8>>) -> PyResult<Bound<'py, PyAny>> {
        let parts = parts.iter().map(PyReadonlyArray1::as_slice).collect::<Result<Vec<_>, _>>()?;
        let bytes = self.messenger.call(py, || self.inner.join(&parts))?;
        to_object(py, Tensor { name: "".into(), dtype: Dtype::Uint8, shape: vec![bytes.as_ref().len() as u64], bytes })
    }
}
