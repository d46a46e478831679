//! Work cut into tasks for another engine to schedule. Tasks and results are bytes that only one release reads.

use std::any::Any;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::parallel::Crew;
use crate::source::Source;
use crate::sync::lock;
use crate::watch::Watch;
use crate::{Error, ErrorKind, Options, Result, convert, files, stats};

const RELEASE: &str = env!("CARGO_PKG_VERSION");

/// An engine such as Ray.
pub trait Cluster: Send + Sync {
    /// Has [`run_task`] called on each task, and passes the results to `consume` in order.
    fn run(&self, address: &str, tasks: Vec<Vec<u8>>, consume: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()>;
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Work {
    Stats(stats::Task),
    Convert(convert::Task),
}

/// What every task of a run has in common.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Run {
    pub path: PathBuf,
    /// Workers keep a dataset open between tasks, but not from one run to the next.
    started: SystemTime,
    catalog: String,
}

/// A run on a cluster, seen from where it was started.
pub(crate) struct Spread {
    cluster: Arc<dyn Cluster>,
    address: String,
    run: Run,
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(value).expect("tasks and results hold only lists of known length")
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(|_| other_release())
}

fn other_release() -> Error {
    Error::new(ErrorKind::Engine, "a worker has another release of epifeed")
        .with_remedy("install the same on every node")
}

fn catalog_digest(source: &dyn Source) -> String {
    let catalog = source.catalog();
    files::sha256(serde_json::json!([catalog.episodes, catalog.fields]).to_string().as_bytes())
}

impl Spread {
    /// Nothing, without an address.
    pub fn new(
        cluster: Option<&Arc<dyn Cluster>>,
        address: Option<&str>,
        path: &Path,
        source: &dyn Source,
    ) -> Result<Option<Self>> {
        let Some(address) = address else { return Ok(None) };
        let cluster = cluster.cloned().ok_or_else(|| {
            Error::usage("--ray needs the command that comes with the Python package")
                .with_remedy("install the wheel, as docs/install.md describes, and 'ray[data]'")
        })?;
        let path = files::absolute(path)?;
        if path.to_str().is_none() {
            return Err(Error::usage("--ray needs a path in UTF-8").in_file(&path).with_remedy("make a link to it"));
        }
        let run = Run { path, started: SystemTime::now(), catalog: catalog_digest(source) };
        Ok(Some(Self { cluster, address: address.into(), run }))
    }

    /// Passes each task's result to `consume`, in order.
    pub fn run<T: DeserializeOwned>(
        &self,
        name: &str,
        work: Vec<Work>,
        watch: &Watch,
        mut consume: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        let (total, mut done) = (work.len(), 0);
        let tasks = work.iter().map(|work| encode(&(RELEASE, &self.run, work))).collect();
        watch.progress(name, 0, total);
        self.cluster.run(&self.address, tasks, &mut |reply| {
            let result: std::result::Result<&[u8], String> =
                postcard::from_bytes(reply).map_err(|_| other_release())?;
            consume(decode(result.map_err(|text| Error::new(ErrorKind::Engine, format!("on a worker: {text}")))?)?)?;
            done += 1;
            watch.progress(name, done, total);
            Ok(())
        })?;
        if done == total {
            Ok(())
        } else {
            Err(Error::new(ErrorKind::Engine, format!("the cluster did {done} of {total} tasks")))
        }
    }
}

impl Run {
    /// What `open` gave for this run's last task in this process, or else its result now.
    pub fn opened<T: Any + Send + Sync>(
        &self,
        open: impl FnOnce() -> Result<T>,
        source: impl FnOnce(&T) -> &dyn Source,
    ) -> Result<Arc<T>> {
        static LAST: Mutex<Option<(Run, Arc<dyn Any + Send + Sync>)>> = Mutex::new(None);
        let mut last = lock(&LAST);
        let kept = last.take().filter(|(run, _)| run == self).and_then(|(_, opened)| opened.downcast().ok());
        let opened = match kept {
            Some(opened) => opened,
            None => {
                let opened = open()?;
                if catalog_digest(source(&opened)) != self.catalog {
                    return Err(Error::data(
                        &self.path,
                        "the dataset here is not the driver's",
                        "give every node the same one",
                    ));
                }
                Arc::new(opened)
            }
        };
        *last = Some((self.clone(), opened.clone()));
        Ok(opened)
    }
}

/// Does one task on the calling thread. A failure is part of the result.
pub fn run_task(task: &[u8]) -> Vec<u8> {
    let options = Options { threads: Some(1), ..Options::default() };
    let perform = |crew: Crew| {
        crew.watch.attend(|| match decode::<(String, Run, Work)>(task)? {
            (release, ..) if release != RELEASE => Err(other_release()),
            (_, run, Work::Stats(task)) => task.perform(&run, &crew).map(|result| encode(&result)),
            (_, run, Work::Convert(task)) => task.perform(&run, &options).map(|result| encode(&result)),
        })
    };
    encode(&options.crew().and_then(perform).map_err(|error| error.to_string()))
}
