//! What folders hold.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::SystemTime;
use std::{fs, io};

use super::remote::Object;
use super::s3::is_stray;
use super::snapshot::Version;
use super::{Location, local};
use crate::error::AtPath;
use crate::runtime::Context;
use crate::{Error, Result};

/// A file below a folder.
pub(crate) struct Entry {
    pub location: Location,
    /// Changes whenever the file does. Absent where that is not certain.
    pub stamp: Option<String>,
}

/// What lies directly in a server's folder.
#[derive(Default)]
pub(super) struct Children {
    pub folders: BTreeSet<PathBuf>,
    pub files: BTreeSet<PathBuf>,
}

/// Dot files, among them the `._*` and `.DS_Store` that macOS leaves.
fn is_hidden(name: &OsStr) -> bool {
    name.as_bytes().starts_with(b".") || name == "__MACOSX"
}

impl Location {
    /// Never true where folders cannot be listed.
    pub(crate) fn is_folder(&self, context: &Context) -> Result<bool> {
        match &self.connection {
            Some(connection) => {
                Ok(connection.can_list()
                    && connection.probed(connection.has_any_below(&self.path, context), context)?)
            }
            None => Ok(local::look_up(&self.path)?.is_some_and(|found| found.is_dir())),
        }
    }

    /// The entries of a folder that are not hidden, in [`natural_order`].
    pub(crate) fn list(&self, context: &Context) -> Result<Vec<Self>> {
        let paths = match &self.connection {
            Some(connection) => {
                let children = connection.children(&self.path, context)?;
                children.folders.union(&children.files).cloned().collect()
            }
            None => {
                let entries = fs::read_dir(&self.path).at(self)?;
                entries.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>().at(self)?
            }
        };
        Ok(self.visible_in_order(paths))
    }

    /// As [`Self::list`], but only the folders, and none where there is no folder.
    pub(crate) fn folders(&self, context: &Context) -> Result<Vec<Self>> {
        if let Some(connection) = &self.connection {
            return Ok(self.visible_in_order(Vec::from_iter(connection.children(&self.path, context)?.folders)));
        }
        let entries = if self.is_folder(context)? { self.list(context)? } else { Vec::new() };
        let mut folders = Vec::new();
        for entry in entries {
            if entry.is_folder(context)? {
                folders.push(entry);
            }
        }
        Ok(folders)
    }

    /// The entries that are worth a closer look. In a bucket each look is a request, so its files are left out.
    pub(crate) fn entries_to_probe(&self, context: &Context) -> Result<Vec<Self>> {
        if self.connection.is_some() { self.folders(context) } else { self.list(context) }
    }

    fn visible_in_order(&self, mut paths: Vec<PathBuf>) -> Vec<Self> {
        paths.retain(|path| !path.file_name().is_some_and(is_hidden));
        paths.sort_by(|a, b| natural_order(a.as_os_str(), b.as_os_str()));
        paths.into_iter().map(|path| self.at(path)).collect()
    }

    /// This file, or every file at any depth below this folder, hidden ones too.
    pub(crate) fn walk(&self, context: &Context) -> Result<Vec<Entry>> {
        if let Some(connection) = &self.connection {
            // In a bucket one name can be both a file and a folder.
            let own = connection.probed(connection.object(&self.path, context), context)?;
            let below = match own {
                Some(_) if !connection.can_list() => Vec::new(),
                Some(_) => connection.probed(connection.descendants(&self.path, context), context)?,
                None => connection.descendants(&self.path, context)?,
            };
            let entry = |object: &Object| Entry { location: self.at(&object.path), stamp: object.stamp() };
            let below = below.iter().filter(|object| !is_stray(&object.path));
            return Ok(own.as_deref().into_iter().chain(below).map(entry).collect());
        }
        let mut files = Vec::new();
        for entry in walkdir::WalkDir::new(&self.path).follow_links(true).sort_by_file_name() {
            let (file, entry) =
                entry.and_then(|entry| Ok((entry.metadata()?, entry))).map_err(io::Error::from).at(self)?;
            if file.is_file() {
                let stamp = self.stamp_on_disk(entry.path(), Version::of(&file));
                files.push(Entry { location: self.at(entry.into_path()), stamp });
            }
        }
        Ok(files)
    }

    /// Whether one of the first `limit` files and folders here has changed since `time`. Never, if they are remote.
    pub(crate) fn is_touched_since(&self, time: SystemTime, limit: usize) -> bool {
        let Some(root) = self.real_path() else { return false };
        let entries = walkdir::WalkDir::new(root).follow_links(true).into_iter().take(limit).flatten();
        entries.flat_map(|entry| entry.metadata()).any(|file| Version::of(&file).is_touched_since(time))
    }

    /// The files at any depth below this folder that are not hidden and have one of the extensions, in
    /// [`natural_order`].
    pub(crate) fn find(&self, extensions: &[&str], context: &Context) -> Result<Vec<Self>> {
        let Some(connection) = &self.connection else { return self.find_on_disk(extensions) };
        let objects = connection.descendants(&self.path, context)?;
        let mut found = Vec::from_iter(objects.into_iter().map(|object| self.at(object.path)));
        let depth = self.path.iter().count();
        found.retain(|file| file.has_extension(extensions) && !file.path.iter().skip(depth).any(is_hidden));
        if let Some(stray) = found.iter().find(|file| is_stray(&file.path)) {
            return Err(Error::data(stray, "its key has a part that is empty or a dot", "rename or remove the object"));
        }
        found.sort_by(|a, b| {
            let differing = a.path.iter().zip(&b.path).find(|(a, b)| a != b);
            differing.map_or_else(|| a.path.cmp(&b.path), |(a, b)| natural_order(a, b))
        });
        Ok(found)
    }

    fn find_on_disk(&self, extensions: &[&str]) -> Result<Vec<Self>> {
        let walk = walkdir::WalkDir::new(&self.path).follow_links(true);
        let walk = walk.sort_by(|a, b| natural_order(a.file_name(), b.file_name()));
        let mut found = Vec::new();
        for entry in walk.into_iter().filter_entry(|entry| entry.depth() == 0 || !is_hidden(entry.file_name())) {
            match entry {
                Ok(entry) if entry.file_type().is_dir() => {}
                Ok(entry) => {
                    found.extend(Some(self.at(entry.into_path())).filter(|file| file.has_extension(extensions)))
                }
                Err(error) => {
                    let lost = self.at(error.path().unwrap_or(&self.path));
                    // A dangling link matters only if it stands for one of the files looked for.
                    if error.io_error().is_some_and(|io| io.kind() != io::ErrorKind::NotFound)
                        || lost.has_extension(extensions)
                    {
                        let cause = error.into_io_error().unwrap_or_else(|| io::Error::other("a loop of links"));
                        return Err(Error::io(lost, &cause));
                    }
                }
            }
        }
        Ok(found)
    }
}

/// By bytes, but with runs of digits compared as numbers: `2.mp4` comes before `10.mp4`.
fn natural_order(a: &OsStr, b: &OsStr) -> Ordering {
    fn key(name: &OsStr) -> impl Iterator<Item = (u8, usize, &[u8])> {
        name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit()).map(|run| {
            let digits = &run[run.iter().take_while(|&&digit| digit == b'0').count()..];
            if run[0].is_ascii_digit() { (b'0', digits.len(), digits) } else { (run[0], 0, run) }
        })
    }
    key(a).cmp(key(b)).then_with(|| a.cmp(b))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::snapshot::TICK;

    #[test]
    fn numbers_in_names_sort_by_value() {
        let mut names = ["b", "a10", "a9x", "a009", "a9", "10", "2", "a"].map(OsStr::new);
        names.sort_by(|a, b| natural_order(a, b));
        assert_eq!(names, ["2", "10", "a", "a009", "a9", "a9x", "a10", "b"]);
    }

    #[test]
    fn a_file_that_changed_after_opening_has_no_stamp() {
        let folder = tempfile::tempdir().unwrap();
        let context = crate::runtime::Options::default().context().unwrap();
        let file = Location::local(folder.path().join("a"));
        let write = |text: &str| {
            std::thread::sleep(2 * TICK);
            fs::write(&file.path, text).unwrap();
            std::thread::sleep(2 * TICK);
        };
        let has_stamp = |file: &Location| file.walk(&context).unwrap()[0].stamp.is_some();
        write("old");
        let pinned = file.pinning(|pinned| Ok(pinned.clone())).unwrap();
        assert!(has_stamp(&pinned));
        write("new");
        assert!(!has_stamp(&pinned) && has_stamp(&file));
    }
}
