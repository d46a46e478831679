//! A folder or zip that is written beside its destination, and takes its place in one step.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use zip::write::{SimpleFileOptions, ZipWriter};

use super::{EPISODE_ENDS, Sink};
use crate::error::AtPath;
use crate::formats::zarr;
use crate::runtime::sync::lock;
use crate::runtime::{Context, platform};
use crate::storage::{self, Location};
use crate::{Error, ErrorKind, Result};

/// What a new buffer replaces in a folder. Anything else there is kept.
const REPLACED: [&str; 5] = ["data", "meta", ".zgroup", ".zmetadata", "zarr.json"];

pub struct Staged {
    destination: PathBuf,
    overwrite: bool,
    /// A hidden folder with `new`, and for a moment `old`. A killed run leaves it for the next to clear.
    stage: PathBuf,
    /// Locked for as long as this run lives.
    claim: File,
    zip: Option<Mutex<Option<ZipWriter<BufWriter<File>>>>>,
}

impl Staged {
    /// A name that ends in `.zip` makes a zip.
    pub fn new(destination: &Path, overwrite: bool, context: &Context) -> Result<Self> {
        let is_zip = Location::local(destination).has_extension(&["zip"]);
        let destination = storage::destination(destination)?;
        // Through a link, it is the target that is replaced.
        let destination = destination.canonicalize().unwrap_or(destination);
        let name = destination.file_name().unwrap_or_default().to_string_lossy();
        let stage = destination.with_file_name(format!(".{name}.partial"));
        fs::create_dir_all(&stage).at(&destination)?;
        let claim = File::create(stage.join("lock")).at(&destination)?;
        // Some network file systems have no locks at all, which is no reason to refuse.
        if let Err(fs::TryLockError::WouldBlock) = claim.try_lock() {
            let busy = Error::new(ErrorKind::Io(io::ErrorKind::ResourceBusy), "another process is writing this");
            return Err(busy.in_file(&destination).with_remedy("wait for it, or choose another path"));
        }
        if stage.join("old").exists() && !destination.exists() {
            fs::rename(stage.join("old"), &destination).at(&destination)?;
        }
        let mut staged = Self { destination, overwrite, stage, claim, zip: None };
        staged.clear().at(&staged.destination)?;
        staged.require_replaceable(is_zip, context)?;
        if is_zip {
            let file = File::create(staged.fresh()).at(&staged.destination)?;
            staged.zip = Some(Mutex::new(Some(ZipWriter::new(BufWriter::new(file)))));
        }
        Ok(staged)
    }

    pub(crate) fn destination(&self) -> &Path {
        &self.destination
    }

    fn fresh(&self) -> PathBuf {
        self.stage.join("new")
    }

    fn require_replaceable(&self, is_zip: bool, context: &Context) -> Result<()> {
        let path = &self.destination;
        let Ok(found) = fs::metadata(path) else { return Ok(()) };
        let is_empty = if found.is_dir() { fs::read_dir(path).at(path)?.next().is_none() } else { found.len() == 0 };
        let is_buffer = || {
            let store = zarr::open_store(&Location::local(path), context);
            store.and_then(|store| zarr::is_group(&*store, context)).unwrap_or(false)
        };
        let (cause, remedy) = if found.is_dir() && found.dev() != self.claim.metadata().at(path)?.dev() {
            ("a mount point cannot be replaced in one step", "give a path inside it")
        } else if (if is_zip { !found.is_file() } else { !found.is_dir() }) || !(is_empty || is_buffer()) {
            ("something other than a zarr of this kind is there", "choose another path, or remove it")
        } else if !is_empty && !self.overwrite {
            (
                "it exists already",
                "choose another path, or overwrite it with --overwrite (in Python, if_exists='replace')",
            )
        } else {
            return Ok(());
        };
        Err(Error::usage(cause).in_file(path).with_remedy(remedy))
    }

    /// Removes `episode_ends` first, so that what a kill leaves half removed does not open.
    fn clear(&self) -> io::Result<()> {
        for path in ["new", "old"].map(|name| self.stage.join(name)) {
            if path.is_dir() {
                if !path.join("meta").is_symlink() {
                    fs::remove_dir_all(path.join(EPISODE_ENDS)).ok();
                }
                fs::remove_dir_all(path)?;
            } else if path.exists() {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }

    /// Links the destination's other entries into the new folder.
    fn keep_others(&self) -> io::Result<()> {
        let walk = walkdir::WalkDir::new(&self.destination).min_depth(1).into_iter();
        for entry in
            walk.filter_entry(|entry| entry.depth() > 1 || !REPLACED.iter().any(|name| entry.file_name() == *name))
        {
            let entry = entry?;
            let copy = self.fresh().join(entry.path().strip_prefix(&self.destination).map_err(io::Error::other)?);
            if entry.file_type().is_dir() {
                fs::create_dir(copy)?;
            } else if fs::hard_link(entry.path(), &copy).is_err() {
                fs::copy(entry.path(), copy)?;
            }
        }
        Ok(())
    }

    fn take_place(&self) -> io::Result<()> {
        let fresh = self.fresh();
        let destination = &self.destination;
        if let Ok(replaced) = fs::metadata(destination) {
            fs::set_permissions(&fresh, replaced.permissions())?;
        }
        if let Some(zip) = self.zip.as_ref().and_then(|zip| lock(zip).take()) {
            zip.finish()?.into_inner()?.sync_all()?;
            return fs::rename(fresh, destination);
        }
        if destination.exists() {
            self.keep_others()?;
        }
        platform::sync_file_system(&self.claim)?;
        if !destination.exists() {
            return fs::rename(fresh, destination);
        }
        // After a kill that leaves the destination at `old`, the next run puts it back.
        platform::replace_folder(&fresh, destination, &self.stage.join("old"))
    }
}

impl Sink for Staged {
    fn put(&self, key: &str, bytes: &[u8]) -> Result<()> {
        let write = || {
            if let Some(zip) = &self.zip {
                let mut zip = lock(zip);
                let zip = zip.as_mut().ok_or_else(|| io::Error::other("the zip is closed"))?;
                let stored = SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
                zip.start_file(key, stored.large_file(bytes.len() >= u32::MAX as usize))?;
                return zip.write_all(bytes);
            }
            let path = self.fresh().join(key);
            fs::write(&path, bytes).or_else(|error| match error.kind() {
                io::ErrorKind::NotFound => {
                    fs::create_dir_all(path.with_file_name("")).and_then(|()| fs::write(path, bytes))
                }
                _ => Err(error),
            })
        };
        write().at(&self.destination)
    }

    fn commit(&self, context: &Context) -> Result<()> {
        // Something may have appeared there while we wrote.
        self.require_replaceable(self.zip.is_some(), context)?;
        self.take_place().at(&self.destination)
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        self.zip.take();
        let holds_the_only_copy = self.stage.join("old").exists() && !self.destination.exists();
        if !holds_the_only_copy && self.clear().is_ok() {
            fs::remove_file(self.stage.join("lock")).and_then(|()| fs::remove_dir(&self.stage)).ok();
        }
    }
}
