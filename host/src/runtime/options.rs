//! Settings that change speed and memory, never a byte of a sample.

use std::path::PathBuf;
use std::sync::Arc;
use std::{env, thread};

use super::context::Context;
use super::launch::{Launch, local_processes};
use super::machine::machine_memory;
use super::observer::{DefaultObserver, Observer};
use crate::{Error, Result};

const MAX_THREADS: usize = 1024;

/// Where the core runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Engine {
    /// Linked into this process
    #[default]
    Native,
    /// As a WebAssembly component with no imports, a memory cap and an execution limit
    Wasm,
}

impl std::str::FromStr for Engine {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "native" => Ok(Self::Native),
            "wasm" => Ok(Self::Wasm),
            _ => Err(Error::usage(format!("there is no engine {name:?}")).with_remedy("choose \"native\" or \"wasm\"")),
        }
    }
}

/// Start from `Options::default()` and set what you need.
#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    pub engine: Engine,
    /// Absent: this process's share of the cores.
    pub threads: Option<usize>,
    /// The most that decoded pictures and large rows may take, beyond the batches in flight.
    /// Absent: a quarter of this process's share of the memory.
    pub cache_bytes: Option<u64>,
    /// A folder on a local disk that keeps them for all epochs, processes and runs.
    /// The default is what `EPIFEED_DISK_CACHE` names, or none.
    pub disk_cache: Option<PathBuf>,
    /// The most that this folder may hold, where 0 turns the disk cache off. Absent: half of the room on its disk.
    pub disk_cache_bytes: Option<u64>,
    /// How many processes share the machine. The default is what torchrun, Slurm or MPI has said, or 1.
    /// Cores that a launcher has bound to one of them are not divided again.
    pub processes: usize,
    pub observer: Arc<dyn Observer>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            engine: Engine::Native,
            threads: None,
            cache_bytes: None,
            disk_cache: env::var_os("EPIFEED_DISK_CACHE").filter(|folder| !folder.is_empty()).map(PathBuf::from),
            disk_cache_bytes: None,
            processes: local_processes(),
            observer: Arc::new(DefaultObserver),
        }
    }
}

impl Options {
    #[doc(hidden)]
    pub fn context(&self) -> Result<Context> {
        let cores = || thread::available_parallelism().map_or(1, usize::from);
        let launch = Launch::from_environment()?;
        let share = || launch.share_of_cores(cores(), self.processes.max(1)).clamp(1, MAX_THREADS);
        let threads = self.threads.unwrap_or_else(share);
        if !(1..=MAX_THREADS).contains(&threads) {
            return Err(Error::usage(format!("threads must be from 1 to {MAX_THREADS}, not {threads}")));
        }
        Ok(Context::new(threads, self.observer.clone()))
    }

    pub(crate) fn memory_share(&self) -> u64 {
        machine_memory() / self.processes.max(1) as u64
    }

    pub(crate) fn cache_budget(&self) -> u64 {
        self.cache_bytes.unwrap_or_else(|| self.memory_share() / 4)
    }
}
