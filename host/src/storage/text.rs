//! Text and JSON in small files.

use std::path::PathBuf;

use serde::de::DeserializeOwned;

use super::Location;
use crate::runtime::Context;
use crate::{Error, Result};

/// Of metadata, which is parsed in memory. The statistics of a million episodes fit.
pub(crate) const MAX_TEXT_BYTES: u64 = 1 << 30;

impl Location {
    /// Reads UTF-8, with or without a byte order mark.
    pub fn read_text(&self, context: &Context) -> Result<String> {
        decode_text(self, &self.read(MAX_TEXT_BYTES, context)?)
    }

    pub(crate) fn read_json<T: DeserializeOwned>(&self, context: &Context) -> Result<T> {
        parse_json(self, &self.read_text(context)?)
    }

    /// Explains a file that its parser refused, looking first for the commonest reasons.
    pub(crate) fn unreadable(&self, cause: impl std::fmt::Display, context: &Context) -> Error {
        let start = self.open(context).and_then(|file| file.bytes(0..file.length().min(64), context));
        start.and_then(|start| refuse_lfs_pointer(self, &start)).err().unwrap_or_else(|| Error::damaged(self, cause))
    }
}

pub(crate) fn decode_text(file: &Location, bytes: &[u8]) -> Result<String> {
    refuse_lfs_pointer(file, bytes)?;
    let text = str::from_utf8(bytes).map_err(|_| Error::data(file, "the text is not UTF-8", "save it as UTF-8"))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

/// `start` is the beginning of the file.
pub(crate) fn refuse_lfs_pointer(file: impl Into<PathBuf>, start: &[u8]) -> Result<()> {
    if start.starts_with(b"version https://git-lfs") {
        return Err(Error::data(file, "this is a Git LFS pointer, not the data", "run `git lfs pull`"));
    }
    Ok(())
}

/// Parses JSON as Python writes it, taking its bare `NaN` and `Infinity` as null.
pub(crate) fn parse_json<T: DeserializeOwned>(file: impl Into<PathBuf>, text: &str) -> Result<T> {
    let parsed =
        serde_json::from_str(text).or_else(|error| serde_json::from_str(&null_non_finite(text)).map_err(|_| error));
    parsed
        .map_err(|error| Error::data(file, format!("the JSON is not as expected: {error}"), "mend or restore the file"))
}

fn null_non_finite(text: &str) -> String {
    let mut out = String::new();
    let mut rest = text;
    let mut quoted = false;
    while let Some(next) = rest.chars().next() {
        let word = ["NaN", "-Infinity", "Infinity"].into_iter().find(|word| !quoted && rest.starts_with(word));
        let escaped = if quoted && next == '\\' { rest[1..].chars().next().map_or(0, char::len_utf8) } else { 0 };
        let (head, tail) = rest.split_at(word.map_or(next.len_utf8() + escaped, str::len));
        out += if word.is_some() { "null" } else { head };
        rest = tail;
        quoted = quoted != (next == '"');
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn non_finite_numbers_become_null_outside_text() {
        let parsed: serde_json::Value = parse_json("x", r#"{"NaN \" é": [NaN, -Infinity, 1]}"#).unwrap();
        assert_eq!(parsed, serde_json::json!({"NaN \" é": [null, null, 1]}));
    }
}
