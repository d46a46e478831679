//! Where a zarr's keys live. Folders and zips are read by position, with no lock or shared cursor.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use zip::ZipArchive;

use crate::error::AtPath;
use crate::positioned::Positioned;
use crate::{Error, Result, files};

/// Keys are paths with `/` between their parts and none in front.
pub trait Store: Send + Sync {
    fn get(&self, key: &str) -> Result<Option<Vec<u8>>>;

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
}

pub fn open_store(path: &Path) -> Result<Arc<dyn Store>> {
    if fs::metadata(path).at(path)?.is_dir() {
        Ok(Arc::new(Folder(path.into())))
    } else {
        Ok(Arc::new(Zip::open(path)?))
    }
}

struct Folder(PathBuf);

impl Folder {
    /// A dangling link is a chunk that was lost, not one that was never written.
    fn if_present<T>(&self, key: &str, read: impl FnOnce(&Path) -> io::Result<T>) -> Result<Option<T>> {
        let path = self.locate(key);
        match read(&path) {
            Err(error)
                if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
                    && !path.is_symlink() =>
            {
                Ok(None)
            }
            result => result.map(Some).at(&path),
        }
    }
}

impl Store for Folder {
    fn get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        self.if_present(key, |path| fs::read(path))
    }

    fn keys(&self, folder: &str) -> Result<Vec<String>> {
        let mut keys = Vec::new();
        for entry in walkdir::WalkDir::new(self.locate(folder)).follow_links(true).sort_by_file_name() {
            let entry = entry.map_err(io::Error::from).at(&self.locate(folder))?;
            let key = entry.path().strip_prefix(&self.0).ok().and_then(Path::to_str);
            keys.extend(key.filter(|_| entry.file_type().is_file()).map(str::to_owned));
        }
        Ok(keys)
    }

    fn folders(&self, group: &str) -> Result<Vec<String>> {
        let entries = if self.locate(group).is_dir() { files::list(&self.locate(group))? } else { Vec::new() };
        Ok(entries
            .iter()
            .filter(|path| path.is_dir())
            .filter_map(|path| Some(path.file_name()?.to_str()?.to_owned()))
            .collect())
    }

    fn locate(&self, key: &str) -> PathBuf {
        self.0.join(key)
    }

    fn size(&self, key: &str) -> Result<Option<u64>> {
        self.if_present(key, |path| Ok(fs::metadata(path)?.len()))
    }

    fn get_range(&self, key: &str, range: Range<u64>) -> Result<Vec<u8>> {
        let (path, mut bytes) = (self.locate(key), vec![0; (range.end - range.start) as usize]);
        File::open(&path).and_then(|file| file.read_exact_at(&mut bytes, range.start)).at(&path)?;
        Ok(bytes)
    }
}

struct Zip {
    path: PathBuf,
    archive: ZipArchive<Positioned>,
    /// Empty, unless the zip was made of the group's folder rather than of its contents.
    top: String,
}

impl Zip {
    fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).at(path)?;
        let length = file.metadata().at(path)?.len();
        let archive = ZipArchive::new(Positioned::new(Arc::new(file), 0..length))
            .map_err(|error| files::unreadable(path, format!("this is not a whole zip ({error})")))?;
        let tops = archive
            .file_names()
            .filter(|name| !name.starts_with("__MACOSX"))
            .filter_map(|name| name.split_once("meta/episode_ends/"));
        let top = tops.map(|(top, _)| top).min_by_key(|top| top.len()).unwrap_or_default().to_owned();
        Ok(Self { path: path.into(), archive, top })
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
    fn get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        self.with_entry(key, |entry| {
            if entry.size() > super::array::MAX_CHUNK_BYTES {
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
        self.path.join(key)
    }

    fn on_disk(&self, _: &str) -> PathBuf {
        self.path.clone()
    }

    fn size(&self, key: &str) -> Result<Option<u64>> {
        self.with_entry(key, |entry| Ok(entry.size()))
    }
}

/// [`Store::folders`] for a store that can only list all of its keys.
pub fn folders_among<'a>(keys: impl Iterator<Item = &'a str>, group: &str) -> Vec<String> {
    let names = keys.filter_map(|key| Some(key.strip_prefix(group)?.strip_prefix('/')?.split_once('/')?.0));
    names.collect::<BTreeSet<_>>().into_iter().map(str::to_owned).collect()
}
