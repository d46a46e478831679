//! RDT's chunk buffer: a folder of samples that a producer keeps fresh while consumers take them.
//!
//! Each chunk's `dirty_bit` has a byte a slot, 0 while its sample may be taken. Every file is guarded
//! by `flock` on a companion that ends in `.lock`, which the system releases when its holder dies.

mod consumer;
mod producer;

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use self::consumer::Taken;
use crate::error::AtPath;
use crate::runtime::{Context, Options};
use crate::{Error, ErrorKind, Result};

const DIRTY: u8 = 1;
const CLEAN: u8 = 0;

pub struct ChunkBuffer {
    root: PathBuf,
    chunks: u64,
    slots: u64,
    timeout: Duration,
    context: Context,
}

/// A held lock. It is released outright, since closing would not do where a fork has copied the descriptor.
struct Lock(File);

impl Drop for Lock {
    fn drop(&mut self) {
        self.0.unlock().ok();
    }
}

enum Attempt<T> {
    Done(T),
    /// Someone holds this file's lock.
    Busy(PathBuf),
    Nothing,
}

/// Nothing, if someone else holds the lock. Only a writer makes the companion.
fn try_lock(data: &Path, exclusive: bool) -> Result<Option<Lock>> {
    let path = data.with_added_extension("lock");
    let file = File::options().read(!exclusive).write(exclusive).create(exclusive).open(&path).at(&path)?;
    match if exclusive { file.try_lock() } else { file.try_lock_shared() } {
        Ok(()) => Ok(Some(Lock(file))),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => {
            Err(Error::io(&path, &error).with_remedy("keep the buffer on a file system with flock"))
        }
    }
}

/// A chunk's bytes, under its exclusive lock.
struct Marks {
    path: PathBuf,
    bytes: Vec<u8>,
    _lock: Lock,
}

impl Marks {
    fn set(&self, slot: u64, mark: u8) -> Result<()> {
        File::options().write(true).open(&self.path).and_then(|file| file.write_all_at(&[mark], slot)).at(&self.path)
    }

    fn slots(&self, clean: bool) -> Vec<u64> {
        (0..).zip(&self.bytes).filter(|(_, mark)| (**mark == CLEAN) == clean).map(|(slot, _)| slot).collect()
    }
}

impl ChunkBuffer {
    /// The folder need not be there yet. `seconds` bounds each call.
    pub fn new(root: &Path, chunks: u32, slots: u32, seconds: f64, options: &Options) -> Result<Self> {
        let timeout =
            Duration::try_from_secs_f64(seconds.min(1e9)).ok().filter(|_| chunks > 0 && slots > 0 && !seconds.is_nan());
        let timeout = timeout.ok_or_else(|| {
            Error::usage("a buffer needs at least one chunk and slot, and a timeout that is not negative")
        })?;
        Ok(Self { root: root.into(), chunks: chunks.into(), slots: slots.into(), timeout, context: options.context()? })
    }

    fn folder(&self, chunk: u64) -> PathBuf {
        self.root.join(format!("chunk_{chunk}"))
    }

    /// A slot's JSON and its npz.
    fn files(&self, chunk: u64, slot: u64) -> [PathBuf; 2] {
        [format!("json_content_{slot}.json"), format!("sample_{slot}.npz")].map(|name| self.folder(chunk).join(name))
    }

    /// Nothing, for a chunk that has not been made yet.
    fn marks(&self, chunk: u64) -> Result<Attempt<Marks>> {
        let path = self.folder(chunk).join("dirty_bit");
        if !path.exists() {
            return Ok(Attempt::Nothing);
        }
        let Some(lock) = try_lock(&path, true)? else { return Ok(Attempt::Busy(path)) };
        let bytes = fs::read(&path).at(&path)?;
        if bytes.len() as u64 != self.slots {
            let cause = format!("the chunk has {} slots, not {}", bytes.len(), self.slots);
            return Err(Error::data(&path, cause, "give the producer's buf_chunk_size"));
        }
        Ok(Attempt::Done(Marks { path, bytes, _lock: lock }))
    }

    /// Tries until `attempt` is done, sleeping between tries. `lack` says what there is none of.
    fn patiently<T>(
        &self,
        since: Instant,
        lack: [&str; 2],
        mut attempt: impl FnMut() -> Result<Attempt<T>>,
    ) -> Result<T> {
        let mut pause = Duration::from_micros(100);
        loop {
            self.context.check()?;
            let (file, cause, remedy) = match attempt()? {
                Attempt::Done(value) => return Ok(value),
                Attempt::Busy(file) => {
                    (file, "it stayed locked", "look for a process that has stopped while holding its lock")
                }
                Attempt::Nothing => (self.root.clone(), lack[0], lack[1]),
            };
            if since.elapsed() >= self.timeout {
                let error =
                    Error::new(ErrorKind::Io(io::ErrorKind::TimedOut), format!("{cause} for {:?}", self.timeout));
                return Err(error.in_file(&file).with_remedy(remedy));
            }
            std::thread::sleep(pause);
            pause = (2 * pause).min(Duration::from_millis(20));
        }
    }
}
