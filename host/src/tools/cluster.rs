//! Running the tasks of `stats`, `convert` and `cache fill` on a cluster: the driver's side, and the worker's.

use std::any::Any;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::convert::{Conversion, ConvertTask};
use super::fill::FillTask;
use crate::codecs::video::VideoReader;
use crate::formats::Choices;
use crate::runtime::Options;
use crate::runtime::panics::catch_panic;
use crate::runtime::sync::lock;
use crate::runtime::tasks::{Task, TaskRunner, decode, encode, other_release};
use crate::source::Source;
use crate::stats::StatsTask;
use crate::storage::{Location, sha256};
use crate::{Error, ErrorKind, Result, formats};

const RELEASE: &str = env!("CARGO_PKG_VERSION");

/// An engine such as Ray.
pub trait Cluster: Send + Sync {
    /// Has [`run_task`] called on each task, and passes the results to `consume` in order.
    fn run(&self, address: &str, tasks: Vec<Vec<u8>>, consume: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()>;
}

/// What every task of a run has in common.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Run {
    /// A path or a URL, which each worker reaches with its own settings.
    dataset: PathBuf,
    choices: Choices,
    /// Workers keep a dataset open between tasks, but not from one run to the next.
    started: SystemTime,
    catalog_digest: String,
}

#[derive(Serialize, Deserialize)]
struct Message<'a> {
    release: &'a str,
    run: Run,
    kind: &'a str,
    task: &'a [u8],
}

/// A task's encoded output, or the text of its error.
type Reply<Bytes> = std::result::Result<Bytes, String>;

/// A run on a cluster, seen from where it was started.
pub(crate) struct ClusterRunner {
    cluster: Arc<dyn Cluster>,
    address: String,
    run: Run,
}

fn catalog_digest(source: &dyn Source) -> String {
    let catalog = source.catalog();
    sha256(serde_json::json!([catalog.episodes, catalog.fields]).to_string().as_bytes())
}

impl ClusterRunner {
    /// `source` was opened from `path` with `choices`.
    pub fn new(
        cluster: Arc<dyn Cluster>,
        address: &str,
        path: &Path,
        choices: Choices,
        source: &dyn Source,
    ) -> Result<Self> {
        let dataset = PathBuf::from(Location::parse(path)?);
        if dataset.to_str().is_none() {
            return Err(Error::usage("--ray needs a path in UTF-8").in_file(dataset).with_remedy("make a link to it"));
        }
        let run = Run { dataset, choices, started: SystemTime::now(), catalog_digest: catalog_digest(source) };
        Ok(Self { cluster, address: address.into(), run })
    }
}

impl TaskRunner for ClusterRunner {
    fn run_encoded(&self, kind: &str, tasks: &[Vec<u8>], consume: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let message = |task: &Vec<u8>| encode(&Message { release: RELEASE, run: self.run.clone(), kind, task });
        self.cluster.run(&self.address, tasks.iter().map(message).collect(), &mut |reply| {
            let failed = |text| Error::new(ErrorKind::Engine, format!("on a worker: {text}"));
            consume(decode::<Reply<&[u8]>>(reply)?.map_err(failed)?)
        })
    }
}

impl Run {
    /// What `open` gave for this run's last task in this process, or else its result now.
    fn opened<T: Any + Send + Sync>(
        &self,
        open: impl FnOnce() -> Result<T>,
        source: impl FnOnce(&T) -> &dyn Source,
    ) -> Result<Arc<T>> {
        static LAST: Mutex<Option<(Run, Arc<dyn Any + Send + Sync>)>> = Mutex::new(None);
        let kept = lock(&LAST).take().filter(|(run, _)| run == self).and_then(|(_, opened)| opened.downcast().ok());
        let opened = match kept {
            Some(opened) => opened,
            None => {
                let opened = open()?;
                if catalog_digest(source(&opened)) != self.catalog_digest {
                    let cause = "the dataset here is not the driver's";
                    return Err(Error::data(&self.dataset, cause, "give every node the same one"));
                }
                Arc::new(opened)
            }
        };
        *lock(&LAST) = Some((self.clone(), opened.clone()));
        Ok(opened)
    }
}

/// Does one task with one thread. A failure is part of the result.
pub fn run_task(message: &[u8]) -> Vec<u8> {
    let reply: Reply<Vec<u8>> = catch_panic(|| perform(decode(message)?)).map_err(|error| error.to_string());
    encode(&reply)
}

fn perform(Message { release, run, kind, task }: Message) -> Result<Vec<u8>> {
    let options = Options { threads: Some(1), ..Options::default() };
    let context = options.context()?;
    let open = || formats::open(&Location::parse(&run.dataset)?, &run.choices, &VideoReader::for_one_pass(), &context);
    let source = || run.opened(open, |source| &**source);
    match (release, kind) {
        (RELEASE, StatsTask::KIND) => Ok(encode(&decode::<StatsTask>(task)?.perform(&**source()?, &context)?)),
        (RELEASE, FillTask::KIND) => Ok(encode(&decode::<FillTask>(task)?.perform(&**source()?, &context)?)),
        (RELEASE, ConvertTask::KIND) => {
            let task: ConvertTask = decode(task)?;
            let conversion =
                run.opened(|| Conversion::new(&run.dataset, task.settings(), &options), Conversion::source)?;
            Ok(encode(&task.perform(&conversion)?))
        }
        _ => Err(other_release()),
    }
}
