//! Work cut into tasks that something else runs, such as a cluster. Tasks and results travel as bytes.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::context::Context;
use crate::{Error, ErrorKind, Result};

/// A part of a job over one dataset.
pub(crate) trait Task: Serialize + DeserializeOwned {
    /// Tells a worker which type to read.
    const KIND: &str;
    type Output: Serialize + DeserializeOwned;
}

pub(crate) trait TaskRunner: Send + Sync {
    /// Has each encoded task performed, and passes the encoded outputs to `consume` in order.
    fn run_encoded(&self, kind: &str, tasks: &[Vec<u8>], consume: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()>;
}

impl dyn TaskRunner {
    /// Passes each task's output to `consume`, in order.
    pub fn run<T: Task>(
        &self,
        label: &str,
        tasks: &[T],
        context: &Context,
        mut consume: impl FnMut(T::Output) -> Result<()>,
    ) -> Result<()> {
        let mut done = 0;
        context.progress(label, 0, tasks.len());
        self.run_encoded(T::KIND, &Vec::from_iter(tasks.iter().map(encode)), &mut |output| {
            consume(decode(output)?)?;
            done += 1;
            context.progress(label, done, tasks.len());
            Ok(())
        })?;
        if done != tasks.len() {
            return Err(Error::new(ErrorKind::Engine, format!("the cluster did {done} of {} tasks", tasks.len())));
        }
        Ok(())
    }
}

/// Only the same release can read the bytes.
pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(value).expect("tasks and results hold only lists of known length")
}

pub(crate) fn decode<'a, T: serde::Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(|_| other_release())
}

pub(crate) fn other_release() -> Error {
    Error::new(ErrorKind::Engine, "a worker has another release of epifeed")
        .with_remedy("install the same on every node")
}
