//! Paths and small files.

use std::env;
use std::io::Write;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use crate::error::AtPath;
use crate::{Error, Result, storage};

/// Of metadata, which is parsed in memory. The statistics of a million episodes fit.
pub(crate) const MAX_TEXT_BYTES: u64 = 1 << 30;

/// Expands a leading `~`, and anchors the path so that a later change of directory does no harm.
pub(crate) fn absolute(path: &Path) -> Result<PathBuf> {
    if storage::is_remote(path) {
        return storage::normalize_url(path);
    }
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
pub fn read_text(path: &Path) -> Result<String> {
    decode_text(path, &storage::read(path, MAX_TEXT_BYTES)?)
}

pub(crate) fn decode_text(path: &Path, bytes: &[u8]) -> Result<String> {
    refuse_lfs_pointer(path, bytes)?;
    let text = str::from_utf8(bytes).map_err(|_| Error::data(path, "the text is not UTF-8", "save it as UTF-8"))?;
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
    let start = storage::File::open(path).and_then(|file| file.bytes(0..file.length().min(64)).at(path));
    start.and_then(|start| refuse_lfs_pointer(path, &start)).err().unwrap_or_else(|| Error::damaged(path, cause))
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

/// As [`absolute`], for something that is to be written.
pub(crate) fn destination(path: &Path) -> Result<PathBuf> {
    if storage::is_remote(path) {
        return Err(Error::usage("object storage is only read").with_remedy("write to a path, and upload the result"));
    }
    absolute(path)
}

/// Replaces a file in one step, so that nobody reads half of it.
pub(crate) fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    let path = destination(path)?;
    let mut builder = tempfile::Builder::new();
    builder.prefix(".epifeed-").permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
    let mut file = builder.tempfile_in(path.with_file_name("")).at(&path)?;
    file.write_all(bytes).at(&path)?;
    file.persist(&path).map(drop).map_err(|error| Error::io(&path, &error.error))
}

pub(crate) fn sha256(bytes: &[u8]) -> String {
    epifeed_core::hex(&<sha2::Sha256 as sha2::Digest>::digest(bytes))
}

pub(crate) fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|found| extensions.iter().any(|extension| found.eq_ignore_ascii_case(extension)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn non_finite_numbers_become_null_outside_text() {
        let parsed: serde_json::Value = parse_json(Path::new("x"), r#"{"NaN \" é": [NaN, -Infinity, 1]}"#).unwrap();
        assert_eq!(parsed, serde_json::json!({"NaN \" é": [null, null, 1]}));
    }
}
