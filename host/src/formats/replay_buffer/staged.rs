//! A folder or zip that is written beside its destination, and takes its place in one step.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::sync::Mutex;

use zip::write::{SimpleFileOptions, ZipWriter};

use super::{EPISODE_ENDS, Sink};
use crate::error::AtPath;
use crate::formats::zarr;
use crate::runtime::Context;
use crate::runtime::sync::lock;
use crate::storage::{IfBusy, Location, Stage};
use crate::{Error, Result};

/// What a new buffer replaces in a folder. Anything else there is kept.
const REPLACED: [&str; 5] = ["data", "meta", ".zgroup", ".zmetadata", "zarr.json"];

pub struct Staged {
    /// Before `stage`, so that it is closed before that is cleared.
    zip: Option<Mutex<Option<ZipWriter<BufWriter<File>>>>>,
    stage: Stage,
    overwrite: bool,
}

impl Staged {
    /// A name that ends in `.zip` makes a zip.
    pub fn new(destination: &Path, overwrite: bool, context: &Context) -> Result<Self> {
        let is_zip = Location::local(destination).has_extension(&["zip"]);
        let stage = Stage::claim(destination, IfBusy::Refuse, Some(EPISODE_ENDS))?;
        let mut staged = Self { zip: None, stage, overwrite };
        staged.require_replaceable(is_zip, context)?;
        if is_zip {
            let file = File::create(staged.stage.fresh()).at(staged.destination())?;
            staged.zip = Some(Mutex::new(Some(ZipWriter::new(BufWriter::new(file)))));
        }
        Ok(staged)
    }

    pub(crate) fn destination(&self) -> &Path {
        self.stage.destination()
    }

    fn require_replaceable(&self, is_zip: bool, context: &Context) -> Result<()> {
        let path = self.destination();
        let Ok(found) = fs::metadata(path) else {
            if path.is_symlink() && !is_zip {
                let refusal = Error::usage("this is a link that leads nowhere");
                return Err(refusal.in_file(path).with_remedy("choose another path, or remove it"));
            }
            return Ok(());
        };
        let is_empty = if found.is_dir() { fs::read_dir(path).at(path)?.next().is_none() } else { found.len() == 0 };
        let is_buffer = || {
            let store = zarr::open_store(&Location::local(path), context);
            store.and_then(|store| zarr::is_group(&*store, context)).unwrap_or(false)
        };
        let is_same_kind = if is_zip { found.is_file() } else { found.is_dir() };
        let (cause, remedy) = if !is_same_kind || !(is_empty || is_buffer()) {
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

    /// Links the destination's other entries into the new folder.
    fn keep_others(&self) -> io::Result<()> {
        let walk = walkdir::WalkDir::new(self.destination()).min_depth(1).into_iter();
        for entry in
            walk.filter_entry(|entry| entry.depth() > 1 || !REPLACED.iter().any(|name| entry.file_name() == *name))
        {
            let entry = entry?;
            let name = entry.path().strip_prefix(self.destination()).map_err(io::Error::other)?;
            let copy = self.stage.fresh().join(name);
            if entry.file_type().is_dir() {
                fs::create_dir(copy)?;
            } else if fs::hard_link(entry.path(), &copy).is_err() {
                fs::copy(entry.path(), copy)?;
            }
        }
        Ok(())
    }

    /// Adds what the result lacks after its last key.
    fn complete(&self) -> io::Result<()> {
        if let Some(zip) = self.zip.as_ref().and_then(|zip| lock(zip).take()) {
            return zip.finish()?.flush();
        }
        if self.destination().exists() { self.keep_others() } else { Ok(()) }
    }
}

impl Sink for Staged {
    fn put(&self, key: &str, bytes: &[u8]) -> Result<()> {
        let Some(zip) = &self.zip else { return self.stage.put(key, bytes) };
        let write = || -> io::Result<()> {
            let mut zip = lock(zip);
            let zip = zip.as_mut().ok_or_else(|| io::Error::other("the zip is closed"))?;
            let stored = SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
            zip.start_file(key, stored.large_file(bytes.len() >= u32::MAX as usize))?;
            zip.write_all(bytes)
        };
        write().at(self.destination())
    }

    fn commit(&self, context: &Context) -> Result<()> {
        // Something may have appeared there while we wrote.
        self.require_replaceable(self.zip.is_some(), context)?;
        self.complete().at(self.destination())?;
        self.stage.commit()
    }
}
