//! The native half of `Processor`.

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use epifeed::internal::write_atomically;
use epifeed::{Error, Tensor};
use pyo3::prelude::*;

use crate::arrays::{Flat, Given, flat, tensors};
use crate::calls::to_python;

#[pyclass(frozen)]
pub struct Processor(Mutex<epifeed::Processor>);

impl From<epifeed::Processor> for Processor {
    fn from(processor: epifeed::Processor) -> Self {
        Self(Mutex::new(processor))
    }
}

impl Processor {
    fn lock(&self) -> MutexGuard<'_, epifeed::Processor> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs `work` with the GIL released, so that a robot's other threads go on.
    fn call<T: Send, E: Into<Error> + Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut epifeed::Processor) -> Result<T, E> + Send,
    ) -> PyResult<T> {
        py.detach(|| work(&mut self.lock())).map_err(|error| to_python(py, &error.into()))
    }
}

fn named(py: Python<'_>, Tensor { name, dtype, shape, bytes }: Tensor) -> (String, Flat<'_>) {
    (name.to_string(), flat(py, dtype.name(), shape, bytes))
}

#[pymethods]
impl Processor {
    #[new]
    fn new(py: Python<'_>, saved: &str) -> PyResult<Self> {
        epifeed::Processor::from_json(saved).map(Self::from).map_err(|error| to_python(py, &error.into()))
    }

    fn to_json(&self) -> String {
        self.lock().to_json()
    }

    fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        self.call(py, |processor| write_atomically(&path, processor.to_json().as_bytes()))
    }

    /// The names of the stored fields that it takes.
    fn sources(&self) -> Vec<String> {
        self.lock().sources().iter().map(|source| source.name.clone()).collect()
    }

    fn reset(&self) {
        self.lock().reset();
    }

    fn observe<'py>(&self, py: Python<'py>, step: Vec<Given>) -> PyResult<Vec<(String, Flat<'py>)>> {
        let step = tensors(step)?;
        let observed = self.call(py, |processor| processor.observe(&step))?;
        Ok(observed.into_iter().map(|tensor| named(py, tensor)).collect())
    }

    fn set_goal(&self, py: Python<'_>, goal: Vec<Given>) -> PyResult<()> {
        let goal = tensors(goal)?;
        self.call(py, |processor| processor.set_goal(&goal))
    }

    fn restore<'py>(&self, py: Python<'py>, predicted: Given) -> PyResult<Flat<'py>> {
        let predicted = tensors(vec![predicted])?;
        Ok(named(py, self.call(py, |processor| processor.restore(&predicted[0]))?).1)
    }
}
