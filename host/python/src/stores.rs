//! A zarr store that lives in Python, behind the methods of `_stores.Keys`.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use epifeed::internal::{Context, Group, Location, Sink, Staged, Store};
use epifeed::{Error, ErrorKind, Options, Result};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

#[derive(FromPyObject)]
pub enum Place {
    Path(PathBuf),
    Keys(Py<PyAny>),
}

impl Place {
    pub fn into_group(self, options: &Options) -> Result<Group> {
        match self {
            Self::Path(path) => Group::open_at(&Location::parse(path)?, options),
            Self::Keys(keys) => Group::open(Arc::new(Keys::new(keys)), options),
        }
    }

    pub fn into_sink(self, overwrite: bool, context: &Context) -> Result<Box<dyn Sink>> {
        Ok(match self {
            Self::Path(path) => Box::new(Staged::new(&path, overwrite, context)?),
            Self::Keys(keys) => Box::new(Keys::new(keys)),
        })
    }
}

struct Keys {
    object: Py<PyAny>,
    /// Not every store can be written from two threads at once.
    writing: Mutex<()>,
}

impl Keys {
    fn new(object: Py<PyAny>) -> Self {
        Self { object, writing: Mutex::default() }
    }

    fn with<T>(&self, key: &str, work: impl FnOnce(&Bound<PyAny>) -> PyResult<T>) -> Result<T> {
        Python::attach(|py| {
            work(self.object.bind(py)).map_err(|error| {
                let stopped = error.is_instance_of::<pyo3::exceptions::PyKeyboardInterrupt>(py);
                let kind = if stopped { ErrorKind::Interrupted } else { ErrorKind::Io(std::io::ErrorKind::Other) };
                Error::new(kind, format!("the store failed at {key:?}: {error}")).into_outage()
            })
        })
    }
}

impl Store for Keys {
    fn get(&self, key: &str, _: u64, _: &Context) -> Result<Option<Vec<u8>>> {
        self.with(key, |keys| {
            let found: Option<Bound<PyBytes>> = keys.call_method1("get", (key,))?.extract()?;
            Ok(found.map(|bytes| bytes.as_bytes().to_vec()))
        })
    }

    fn keys(&self, folder: &str, _: &Context) -> Result<Vec<String>> {
        self.with(folder, |keys| keys.call_method1("below", (folder,))?.extract())
    }

    fn name(&self, key: &str) -> PathBuf {
        PathBuf::from("<store>").join(key)
    }
}

impl Sink for Keys {
    fn put(&self, key: &str, bytes: &[u8]) -> Result<()> {
        let _writing = self.writing.lock().unwrap_or_else(PoisonError::into_inner);
        self.with(key, |keys| keys.call_method1("put", (key, PyBytes::new(keys.py(), bytes))).map(drop))
    }
}
