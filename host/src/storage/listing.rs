//! What folders hold.

use std::cmp::Ordering;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fs, io};

use super::{is_remote, remote};
use crate::error::AtPath;
use crate::files::has_extension;
use crate::{Error, Result};

/// File times move in ticks, so a second write within one leaves no trace.
const TICK: Duration = Duration::from_millis(20);

/// A file below a folder.
pub(crate) struct Entry {
    pub path: PathBuf,
    /// Changes whenever the file does. Absent where that is not certain.
    pub stamp: Option<String>,
}

/// Web servers have no one way to list a folder.
pub(crate) fn can_list(folder: &Path) -> bool {
    !is_remote(folder) || folder.starts_with("s3:")
}

/// Dot files, among them the `._*` and `.DS_Store` that macOS leaves.
fn is_hidden(name: &OsStr) -> bool {
    name.as_bytes().starts_with(b".") || name == "__MACOSX"
}

fn visible_in_order(mut paths: Vec<PathBuf>) -> Vec<PathBuf> {
    paths.retain(|path| !path.file_name().is_some_and(is_hidden));
    paths.sort_by(|a, b| natural_order(a.as_os_str(), b.as_os_str()));
    paths
}

/// The entries of a folder that are not hidden, in [`natural_order`].
pub(crate) fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    if is_remote(folder) {
        return Ok(visible_in_order(remote::children(folder)?.concat()));
    }
    let entries = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    Ok(visible_in_order(entries.at(folder)?))
}

/// As [`list`], but only the folders, and none where there is no folder.
pub(crate) fn folders(folder: &Path) -> Result<Vec<PathBuf>> {
    if is_remote(folder) {
        return remote::children(folder).map(|[folders, _]| visible_in_order(folders));
    }
    let entries = if folder.is_dir() { list(folder)? } else { Vec::new() };
    Ok(entries.into_iter().filter(|path| path.is_dir()).collect())
}

/// The file at `path`, or every file at any depth below it, hidden ones too.
pub(crate) fn walk(path: &Path) -> Result<Vec<Entry>> {
    if is_remote(path) {
        return match remote::object(path)? {
            Some(object) => Ok(vec![object.entry()]),
            None => remote::descendants(path),
        };
    }
    let (mut files, now) = (Vec::new(), SystemTime::now());
    for entry in walkdir::WalkDir::new(path).follow_links(true).sort_by_file_name() {
        let (file, entry) = entry.and_then(|entry| Ok((entry.metadata()?, entry))).map_err(io::Error::from).at(path)?;
        let settled = file.modified().is_ok_and(|time| now.duration_since(time).is_ok_and(|age| age > TICK));
        let marks = [file.size() as i64, file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()];
        files.extend(
            file.is_file().then(|| Entry { path: entry.into_path(), stamp: settled.then(|| format!("{marks:?}")) }),
        );
    }
    Ok(files)
}

/// The files at any depth below `folder` that are not hidden and have one of the extensions, in [`natural_order`].
pub(crate) fn find(folder: &Path, extensions: &[&str]) -> Result<Vec<PathBuf>> {
    if is_remote(folder) {
        let mut found: Vec<PathBuf> = remote::descendants(folder)?.into_iter().map(|entry| entry.path).collect();
        let depth = folder.iter().count();
        found.retain(|path| has_extension(path, extensions) && !path.iter().skip(depth).any(is_hidden));
        found.sort_by(|a, b| {
            let differing = a.iter().zip(b).find(|(a, b)| a != b);
            differing.map_or_else(|| a.cmp(b), |(a, b)| natural_order(a, b))
        });
        return Ok(found);
    }
    let walk =
        walkdir::WalkDir::new(folder).follow_links(true).sort_by(|a, b| natural_order(a.file_name(), b.file_name()));
    let mut found = Vec::new();
    for entry in walk.into_iter().filter_entry(|entry| entry.depth() == 0 || !is_hidden(entry.file_name())) {
        match entry {
            Ok(entry) if !entry.file_type().is_dir() && has_extension(entry.path(), extensions) => {
                found.push(entry.into_path())
            }
            // A dangling link matters only if it stands for one of the files looked for.
            Err(error)
                if error.io_error().is_some_and(|io| io.kind() != io::ErrorKind::NotFound)
                    || error.path().is_some_and(|path| has_extension(path, extensions)) =>
            {
                let path = error.path().unwrap_or(folder).to_owned();
                return Err(Error::io(
                    &path,
                    &error.into_io_error().unwrap_or_else(|| io::Error::other("a loop of links")),
                ));
            }
            _ => {}
        }
    }
    Ok(found)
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

    #[test]
    fn numbers_in_names_sort_by_value() {
        let mut names = ["b", "a10", "a9x", "a009", "a9", "10", "2", "a"].map(OsStr::new);
        names.sort_by(|a, b| natural_order(a, b));
        assert_eq!(names, ["2", "10", "a", "a009", "a9", "a9x", "a10", "b"]);
    }
}
