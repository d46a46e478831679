//! A zarr in a zip, read by position, with no lock or shared cursor.
//!
//! An entry's name is only a key. Nothing is unpacked, so no name can lead out of the dataset.

// The zip library cannot check that a directory belongs to a reader.
#![allow(unsafe_code)]

use std::io::{self, Read};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use zip::ZipArchive;
use zip::read::{ZipArchiveMetadata, ZipFile};

use super::store::Store;
use crate::runtime::Context;
use crate::storage::{Extent, KeptFile, Location, Reader};
use crate::{Error, Result};

pub(super) struct Zip {
    file: KeptFile,
    directory: Arc<ZipArchiveMetadata>,
    /// Empty, unless the zip was made of the group's folder rather than of its contents.
    top: String,
}

impl Zip {
    pub fn open(location: &Location, context: &Context) -> Result<Self> {
        let file = KeptFile::new(location, context)?;
        let (directory, top) = file.open()?.parse(context, |reader| {
            let refused = |error| reader.unreadable(format!("this is not a whole zip ({error})"));
            let archive = ZipArchive::new(reader.clone()).map_err(refused)?;
            let names = archive.file_names().filter(|name| !name.starts_with("__MACOSX"));
            let tops = names.filter_map(|name| Some(name.split_once("meta/episode_ends/")?.0));
            Ok((archive.metadata(), tops.min_by_key(|top| top.len()).unwrap_or_default().to_owned()))
        })?;
        Ok(Self { file, directory, top })
    }

    fn with_archive<T>(&self, context: &Context, read: impl FnOnce(ZipArchive<Reader>) -> Result<T>) -> Result<T> {
        self.file.open()?.parse(context, |reader| {
            // SAFETY: the directory was read from this file, and the storage refuses another version of it.
            read(unsafe { ZipArchive::unsafe_new_with_metadata(reader, self.directory.clone()) })
        })
    }

    fn with_entry<T>(
        &self,
        key: &str,
        context: &Context,
        read: impl FnOnce(ZipFile<Reader>) -> io::Result<T>,
    ) -> Result<Option<T>> {
        self.with_archive(context, |mut archive| {
            let Some(entry) = archive.index_for_name(&format!("{}{key}", self.top)) else { return Ok(None) };
            let result = archive.by_index(entry).map_err(io::Error::from).and_then(read);
            result
                .map(Some)
                .map_err(|error| Error::damaged(self.name(key), format!("the entry cannot be read ({error})")))
        })
    }
}

impl Store for Zip {
    fn get(&self, key: &str, most: u64, context: &Context) -> Result<Option<Vec<u8>>> {
        self.with_entry(key, context, |entry| {
            if entry.size() > most {
                return Err(io::Error::other(format!("it claims {} bytes", entry.size())));
            }
            let mut bytes = Vec::with_capacity(entry.compressed_size().min(1 << 26) as usize);
            // One byte more than the size reaches the end, where the checksum is verified.
            let limit = entry.size() + 1;
            entry.take(limit).read_to_end(&mut bytes)?;
            Ok(bytes)
        })
    }

    fn keys(&self, folder: &str, context: &Context) -> Result<Vec<String>> {
        let start = format!("{folder}/");
        self.with_archive(context, |archive| {
            let names = archive.file_names().filter_map(|name| name.strip_prefix(&self.top));
            Ok(names.filter(|key| key.starts_with(&start) && !key.ends_with('/')).map(str::to_owned).collect())
        })
    }

    fn name(&self, key: &str) -> PathBuf {
        PathBuf::from(&self.file.handle.location).join(key)
    }

    fn location(&self, _: &str) -> Option<Location> {
        Some(self.file.handle.location.clone())
    }

    fn size(&self, key: &str, context: &Context) -> Result<Option<u64>> {
        self.with_entry(key, context, |entry| Ok(entry.size()))
    }

    fn extent(&self, key: &str, _: Option<Range<u64>>, context: &Context) -> Result<Option<Extent>> {
        let stored = self.with_entry(key, context, |entry| {
            Ok(entry.data_start().map(|start| start..start.saturating_add(entry.compressed_size())))
        })?;
        Ok(stored.flatten().and_then(|range| self.file.handle.extent(range)))
    }
}
