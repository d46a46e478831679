//! Where a zarr's keys live. Folders and zips are read by position, with no lock or shared cursor.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use zip::ZipArchive;

use crate::error::AtPath;
use crate::storage::{self, Extent, File, Handle, Positioned};
use crate::{Error, ErrorKind, Result, files};

/// Keys are paths with `/` between their parts and none in front.
pub trait Store: Send + Sync {
    /// Refuses a value of over `most` bytes, if it can do so before reading it.
    fn get_within(&self, key: &str, most: u64) -> Result<Option<Vec<u8>>>;

    fn get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        self.get_within(key, storage::MAX_WHOLE_BYTES)
    }

    /// The keys at any depth below `folder`.
    fn keys(&self, folder: &str) -> Result<Vec<String>>;

    /// The names directly below `group` that have keys below them.
    fn folders(&self, group: &str) -> Result<Vec<String>>;

    /// How to name a key in a message.
    fn locate(&self, key: &str) -> PathBuf;

    /// The file or folder that changes when a key does.
    fn on_disk(&self, key: &str) -> PathBuf {
        self.locate(key)
    }

    fn size(&self, key: &str) -> Result<Option<u64>> {
        Ok(self.get(key)?.map(|bytes| bytes.len() as u64))
    }

    /// `range` lies within [`Self::size`].
    fn get_range(&self, key: &str, range: Range<u64>) -> Result<Vec<u8>> {
        let part = self.get(key)?.and_then(|bytes| Some(bytes.get(range.start as usize..range.end as usize)?.to_vec()));
        part.ok_or_else(|| Error::damaged(&self.locate(key), "the chunk ends early"))
    }

    /// Fails if a key that was there at opening has gone, as it does when a disk is unmounted.
    fn require_still(&self, _key: &str) -> Result<()> {
        Ok(())
    }

    /// Where a key, or this part of it, lies in object storage.
    fn extent(&self, _key: &str, _range: Option<Range<u64>>) -> Option<Extent> {
        None
    }
}

pub fn open_store(path: &Path) -> Result<Arc<dyn Store>> {
    Ok(match storage::is_remote(path) {
        true if !files::has_extension(path, &["zip"]) => Arc::new(super::remote::Remote(path.into())),
        false if fs::metadata(path).at(path)?.is_dir() => Arc::new(Folder(path.into())),
        _ => Arc::new(Zip::open(path)?),
    })
}

pub(super) fn keys_below(root: &Path, folder: &str) -> Result<Vec<String>> {
    let files = storage::walk(&root.join(folder))?;
    Ok(files.iter().filter_map(|file| Some(file.path.strip_prefix(root).ok()?.to_str()?.to_owned())).collect())
}

pub(super) fn folder_names(group: &Path) -> Result<Vec<String>> {
    Ok(storage::folders(group)?.iter().filter_map(|path| Some(path.file_name()?.to_str()?.to_owned())).collect())
}

struct Folder(PathBuf);

impl Folder {
    /// A dangling link is a chunk that was lost, not one that was never written.
    fn if_present<T>(&self, key: &str, read: impl FnOnce(&Path) -> Result<T>) -> Result<Option<T>> {
        let path = self.locate(key);
        match read(&path) {
            Err(error)
                if matches!(error.kind(), ErrorKind::Io(io::ErrorKind::NotFound | io::ErrorKind::NotADirectory))
                    && !path.is_symlink() =>
            {
                Ok(None)
            }
            result => result.map(Some),
        }
    }
}

impl Store for Folder {
    fn get_within(&self, key: &str, most: u64) -> Result<Option<Vec<u8>>> {
        self.if_present(key, |path| storage::read(path, most))
    }

    fn keys(&self, folder: &str) -> Result<Vec<String>> {
        keys_below(&self.0, folder)
    }

    fn folders(&self, group: &str) -> Result<Vec<String>> {
        folder_names(&self.locate(group))
    }

    fn locate(&self, key: &str) -> PathBuf {
        self.0.join(key)
    }

    fn size(&self, key: &str) -> Result<Option<u64>> {
        self.if_present(key, |path| Ok(fs::metadata(path).at(path)?.len()))
    }

    fn get_range(&self, key: &str, range: Range<u64>) -> Result<Vec<u8>> {
        let path = self.locate(key);
        File::open(&path)?.bytes(range).at(&path)
    }

    fn require_still(&self, key: &str) -> Result<()> {
        storage::require_still(&self.locate(key))
    }
}

struct Zip {
    file: Handle,
    archive: ZipArchive<Positioned>,
    /// Empty, unless the zip was made of the group's folder rather than of its contents.
    top: String,
}

impl Zip {
    fn open(path: &Path) -> Result<Self> {
        let file = Handle::new(path)?;
        let archive = ZipArchive::new(Positioned::whole(file.open()?))
            .map_err(|error| files::unreadable(path, format!("this is not a whole zip ({error})")))?;
        let tops = archive
            .file_names()
            .filter(|name| !name.starts_with("__MACOSX"))
            .filter_map(|name| name.split_once("meta/episode_ends/"));
        let top = tops.map(|(top, _)| top).min_by_key(|top| top.len()).unwrap_or_default().to_owned();
        Ok(Self { file, archive, top })
    }

    fn with_entry<T>(
        &self,
        key: &str,
        read: impl FnOnce(zip::read::ZipFile<Positioned>) -> io::Result<T>,
    ) -> Result<Option<T>> {
        let mut archive = self.archive.clone();
        let Some(entry) = archive.index_for_name(&format!("{}{key}", self.top)) else { return Ok(None) };
        let result = archive.by_index(entry).map_err(io::Error::from).and_then(read);
        result
            .map(Some)
            .map_err(|error| Error::damaged(&self.locate(key), format!("the entry cannot be read ({error})")))
    }
}

impl Store for Zip {
    fn get_within(&self, key: &str, most: u64) -> Result<Option<Vec<u8>>> {
        self.with_entry(key, |entry| {
            if entry.size() > most {
                return Err(io::Error::other(format!("it claims {} bytes", entry.size())));
            }
            // One byte more than the size reaches the end, where the checksum is verified.
            let (limit, mut bytes) =
                (entry.size() + 1, Vec::with_capacity(entry.compressed_size().min(1 << 26) as usize));
            entry.take(limit).read_to_end(&mut bytes)?;
            Ok(bytes)
        })
    }

    fn keys(&self, folder: &str) -> Result<Vec<String>> {
        let (start, names) =
            (format!("{folder}/"), self.archive.file_names().filter_map(|name| name.strip_prefix(&self.top)));
        Ok(names.filter(|key| key.starts_with(&start) && !key.ends_with('/')).map(str::to_owned).collect())
    }

    fn folders(&self, group: &str) -> Result<Vec<String>> {
        Ok(folders_among(self.archive.file_names().filter_map(|name| name.strip_prefix(&self.top)), group))
    }

    fn locate(&self, key: &str) -> PathBuf {
        self.file.path.join(key)
    }

    fn on_disk(&self, _: &str) -> PathBuf {
        self.file.path.clone()
    }

    fn size(&self, key: &str) -> Result<Option<u64>> {
        self.with_entry(key, |entry| Ok(entry.size()))
    }

    fn extent(&self, key: &str, _: Option<Range<u64>>) -> Option<Extent> {
        let mut archive = self.archive.clone();
        let entry = archive.by_index_raw(archive.index_for_name(&format!("{}{key}", self.top))?).ok()?;
        let start = entry.data_start()?;
        self.file.extent(start..start.saturating_add(entry.compressed_size()))
    }
}

/// [`Store::folders`] for a store that can only list all of its keys.
pub fn folders_among<'a>(keys: impl Iterator<Item = &'a str>, group: &str) -> Vec<String> {
    let names = keys.filter_map(|key| Some(key.strip_prefix(group)?.strip_prefix('/')?.split_once('/')?.0));
    names.collect::<BTreeSet<_>>().into_iter().map(str::to_owned).collect()
}
