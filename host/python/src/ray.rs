//! Ray as the host's cluster, by way of `epifeed.ray`.

use epifeed::internal::{self, Cluster};
use epifeed::{Error, ErrorKind, Result};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

pub struct Ray;

impl Cluster for Ray {
    fn run(&self, address: &str, tasks: Vec<Vec<u8>>, consume: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        Python::attach(|py| {
            let failed = |error: PyErr| {
                let kind = if error.is_instance_of::<PyValueError>(py) { ErrorKind::Usage } else { ErrorKind::Engine };
                Error::new(kind, error.value(py))
            };
            let results =
                py.import("epifeed.ray").and_then(|ray| ray.call_method1("_run_tasks", (address, tasks))?.try_iter());
            for result in results.map_err(failed)? {
                let bytes = result.and_then(|result| Ok(result.cast_into::<PyBytes>()?)).map_err(failed)?;
                consume(bytes.as_bytes())?;
            }
            Ok(())
        })
    }
}

#[pyfunction]
pub fn run_task(py: Python<'_>, task: &[u8]) -> Vec<u8> {
    py.detach(|| internal::run_task(task))
}
