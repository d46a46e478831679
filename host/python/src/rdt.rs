//! RDT's chunk buffer, and its embedding files.

use std::path::PathBuf;
use std::sync::Arc;

use epifeed::internal::{self, Embedding, Location, Taken};
use pyo3::prelude::*;

use crate::arrays::{Flat, Given, flat, tensors};
use crate::calls::PythonObserver;

#[pyclass(frozen)]
pub struct ChunkBuffer {
    inner: internal::ChunkBuffer,
    observer: Arc<PythonObserver>,
}

/// The npz file, the dataset's name, the instruction and the arrays.
type Sample<'py> = (PathBuf, String, String, Vec<(String, Flat<'py>)>);

#[pymethods]
impl ChunkBuffer {
    #[new]
    fn new(py: Python<'_>, root: PathBuf, chunks: u32, slots: u32, seconds: f64) -> PyResult<Self> {
        let (observer, options) = PythonObserver::with_options(None, None);
        Ok(Self {
            inner: observer.call(py, || internal::ChunkBuffer::new(&root, chunks, slots, seconds, &options))?,
            observer,
        })
    }

    fn take<'py>(&self, py: Python<'py>, index: u64, names: Vec<String>) -> PyResult<Sample<'py>> {
        let Taken { file, dataset_name, instruction, arrays } =
            self.observer.call(py, || self.inner.take(index, &names))?;
        let arrays = arrays
            .into_iter()
            .map(|array| (array.name.to_string(), flat(py, array.dtype.name(), array.shape, array.bytes)));
        Ok((file, dataset_name, instruction, arrays.collect()))
    }

    fn put(&self, py: Python<'_>, own: [u64; 2], from: u64, json: &str, arrays: Vec<Given>) -> PyResult<u64> {
        let arrays = tensors(arrays)?;
        self.observer.call(py, || self.inner.put(own[0]..own[1], from, json, &arrays))
    }
}

#[pyfunction]
pub fn read_embedding(py: Python<'_>, path: PathBuf) -> PyResult<Flat<'_>> {
    let (observer, options) = PythonObserver::with_options(Some(1), None);
    let Embedding { dtype, shape, bytes } =
        observer.call(py, || Embedding::read(&Location::parse(path)?, &options.context()?))?;
    Ok(flat(py, dtype, shape.into(), bytes))
}
