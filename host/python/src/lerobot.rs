//! A LeRobot dataset's metadata, as JSON.

use std::path::PathBuf;

use epifeed::internal::{Location, describe_lerobot, describe_lerobot_stats};
use pyo3::prelude::*;

use crate::calls::PythonObserver;

#[pyfunction]
pub fn lerobot_metadata(py: Python<'_>, path: PathBuf) -> PyResult<String> {
    let (observer, options) = PythonObserver::with_options(None, None);
    observer.call(py, || Ok(describe_lerobot(&Location::parse(path)?, &options.context()?)?.to_string()))
}

#[pyfunction]
pub fn lerobot_stats(py: Python<'_>, path: PathBuf) -> PyResult<String> {
    let (observer, options) = PythonObserver::with_options(None, None);
    observer.call(py, || Ok(describe_lerobot_stats(&Location::parse(path)?, &options.context()?)?.to_string()))
}
