//! Paths, small text files, and the folder for caches.

use std::cmp::Ordering;
use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use epifeed_core::recipe::StatsSource;
use serde::de::DeserializeOwned;

use crate::error::AtPath;
use crate::{Error, Recipe, Result};

/// Expands a leading `~`, and anchors the path so that a later change of directory does no harm.
pub(crate) fn absolute(path: &Path) -> Result<PathBuf> {
    match (path.strip_prefix("~"), env::home_dir()) {
        (Ok(rest), Some(home)) => Ok(home.join(rest)),
        _ => {
            let whole: PathBuf = std::path::absolute(path).at(path)?.components().collect();
            // Only the system knows where `..` leads, as what comes before it may be a link.
            let climb = whole.ancestors().find(|ancestor| ancestor.ends_with(".."));
            let direct = climb.and_then(|climb| Some(climb.canonicalize().ok()?.join(whole.strip_prefix(climb).ok()?)));
            Ok(direct.map_or_else(|| whole.clone(), |direct| direct.components().collect()))
        }
    }
}

/// Reads UTF-8, with or without a byte order mark.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    let bytes = fs::read(path).at(path)?;
    refuse_lfs_pointer(path, &bytes)?;
    let text = str::from_utf8(&bytes).map_err(|_| Error::data(path, "the text is not UTF-8", "save it as UTF-8"))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

/// `start` is the beginning of the file.
pub(crate) fn refuse_lfs_pointer(path: &Path, start: &[u8]) -> Result<()> {
    if start.starts_with(b"version https://git-lfs") {
        return Err(Error::data(path, "this is a Git LFS pointer, not the data", "run `git lfs pull`"));
    }
    Ok(())
}

/// Explains a file that its reader refused, looking first for the commonest reasons.
pub(crate) fn unreadable(path: &Path, cause: impl std::fmt::Display) -> Error {
    let mut start = Vec::new();
    let read = fs::File::open(path)
        .and_then(|file| std::io::Read::read_to_end(&mut std::io::Read::take(file, 64), &mut start));
    read.at(path).and_then(|_| refuse_lfs_pointer(path, &start)).err().unwrap_or_else(|| Error::damaged(path, cause))
}

/// Parses JSON as Python writes it, taking its bare `NaN` and `Infinity` as null.
pub(crate) fn parse_json<T: DeserializeOwned>(path: &Path, text: &str) -> Result<T> {
    let parsed =
        serde_json::from_str(text).or_else(|error| serde_json::from_str(&null_non_finite(text)).map_err(|_| error));
    parsed
        .map_err(|error| Error::data(path, format!("the JSON is not as expected: {error}"), "mend or restore the file"))
}

fn null_non_finite(text: &str) -> String {
    let (mut out, mut rest, mut quoted) = (String::new(), text, false);
    while let Some(next) = rest.chars().next() {
        let word = ["NaN", "-Infinity", "Infinity"].into_iter().find(|word| !quoted && rest.starts_with(word));
        let escaped = if quoted && next == '\\' { rest[1..].chars().next().map_or(0, char::len_utf8) } else { 0 };
        let (head, tail) = rest.split_at(word.map_or(next.len_utf8() + escaped, str::len));
        out += if word.is_some() { "null" } else { head };
        (rest, quoted) = (tail, quoted != (next == '"'));
    }
    out
}

pub(crate) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    parse_json(path, &read_text(path)?)
}

/// Reads a recipe in TOML or JSON. Files that it names are looked for beside it.
pub fn read_recipe(path: impl AsRef<Path>) -> Result<Recipe> {
    let path = absolute(path.as_ref())?;
    parse_recipe(&read_text(&path)?, &path).map_err(|error| error.in_file(&path))
}

/// `path` is where the text's file is, or would be.
pub(crate) fn parse_recipe(text: &str, path: &Path) -> Result<Recipe> {
    let mut recipe = if text.trim_start().starts_with('{') {
        Recipe::from_json(text)?
    } else {
        Recipe::from_value(
            toml::from_str(text)
                .map_err(|error| Error::usage(format!("not valid TOML: {}", error.to_string().trim())))?,
        )?
    };
    for file in named_files(&mut recipe).filter(|file| !file.starts_with('~')) {
        *file = path.with_file_name("").join(&file).to_string_lossy().into_owned();
    }
    Ok(recipe)
}

pub(crate) fn named_files(recipe: &mut Recipe) -> impl Iterator<Item = &mut String> {
    fn stats_file(source: &mut Option<StatsSource>) -> Option<&mut String> {
        if let Some(StatsSource::File(file)) = source { Some(file) } else { None }
    }
    let of_fields = recipe.fields.iter_mut().flat_map(|fields| fields.values_mut()).flat_map(|field| {
        let tokenizer = field.tokenize.as_mut().and_then(|rule| rule.file.as_mut());
        [stats_file(&mut field.stats), tokenizer, field.embed.as_mut().map(|rule| &mut rule.empty)]
    });
    of_fields.chain([stats_file(&mut recipe.stats)]).flatten()
}

/// Replaces a file in one step, so that nobody reads half of it.
pub(crate) fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    let path = absolute(path)?;
    let mut builder = tempfile::Builder::new();
    builder.prefix(".epifeed-").permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
    let mut file = builder.tempfile_in(path.with_file_name("")).at(&path)?;
    file.write_all(bytes).at(&path)?;
    file.persist(&path).map(drop).map_err(|error| Error::io(&path, &error.error))
}

/// An entry of the cache folder, which is outside every dataset and safe to delete.
pub(crate) struct CacheFile(Option<PathBuf>);

impl CacheFile {
    pub fn new(name: &str) -> Self {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let shared = || variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
        Self(variable("EPIFEED_CACHE_DIR").or_else(|| Some(shared()?.join("epifeed"))).map(|folder| folder.join(name)))
    }

    /// The stored bytes, if they are there and match their checksum.
    pub fn read(&self) -> Option<Vec<u8>> {
        let mut bytes = fs::read(self.0.as_ref()?).ok()?;
        let checksum = bytes.split_off(bytes.len().checked_sub(64)?);
        (checksum == sha256(&bytes).as_bytes()).then_some(bytes)
    }

    /// A cache that cannot be written only costs time, so failure is not reported.
    pub fn write(&self, bytes: &[u8]) {
        if let Some(path) = &self.0
            && fs::create_dir_all(path.with_file_name("")).is_ok()
        {
            write_atomically(path, &[bytes, sha256(bytes).as_bytes()].concat()).ok();
        }
    }
}

pub(crate) fn sha256(bytes: &[u8]) -> String {
    epifeed_core::hex(&<sha2::Sha256 as sha2::Digest>::digest(bytes))
}

/// Dot files, among them the `._*` and `.DS_Store` that macOS leaves.
pub(crate) fn is_hidden(name: &OsStr) -> bool {
    name.as_bytes().starts_with(b".") || name == "__MACOSX"
}

pub(crate) fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|found| extensions.iter().any(|extension| found.eq_ignore_ascii_case(extension)))
}

/// The entries of a folder that are not hidden, in [`natural_order`].
pub(crate) fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).and_then(|entries| entries.collect::<std::io::Result<Vec<_>>>()).at(folder)?;
    let mut paths: Vec<_> =
        entries.iter().filter(|entry| !is_hidden(&entry.file_name())).map(fs::DirEntry::path).collect();
    paths.sort_by(|a, b| natural_order(a.as_os_str(), b.as_os_str()));
    Ok(paths)
}

/// The files at any depth below `folder` that have one of the extensions, in [`natural_order`].
pub(crate) fn find(folder: &Path, extensions: &[&str]) -> Result<Vec<PathBuf>> {
    let walk =
        walkdir::WalkDir::new(folder).follow_links(true).sort_by(|a, b| natural_order(a.file_name(), b.file_name()));
    let mut found = Vec::new();
    for entry in walk.into_iter().filter_entry(|entry| entry.depth() == 0 || !is_hidden(entry.file_name())) {
        match entry {
            Ok(entry) if entry.file_type().is_file() && has_extension(entry.path(), extensions) => {
                found.push(entry.into_path())
            }
            // A dangling link matters only if it stands for one of the files looked for.
            Err(error)
                if error.io_error().is_some_and(|io| io.kind() != std::io::ErrorKind::NotFound)
                    || error.path().is_some_and(|path| has_extension(path, extensions)) =>
            {
                let path = error.path().unwrap_or(folder).to_owned();
                return Err(Error::io(
                    &path,
                    &error.into_io_error().unwrap_or_else(|| std::io::Error::other("a loop of links")),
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

    #[test]
    fn non_finite_numbers_become_null_outside_text() {
        let parsed: serde_json::Value = parse_json(Path::new("x"), r#"{"NaN \" é": [NaN, -Infinity, 1]}"#).unwrap();
        assert_eq!(parsed, serde_json::json!({"NaN \" é": [null, null, 1]}));
    }
}
