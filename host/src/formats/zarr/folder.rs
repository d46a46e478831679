//! A zarr whose keys are the files below a folder.
//!
//! Chunks are too many to look at on opening, so on disk only their times tell whether they have changed since. If a
//! folder has gained or lost a file, two kinds of chunk in it are therefore refused: one whose permissions have
//! changed, and one that is absent, since it may have been removed. A chunk that is overwritten in place and given an
//! old time can pass unnoticed if its permissions or links, or its array's, were set too.

use std::io;
use std::ops::Range;
use std::path::PathBuf;

use serde_json::Value;

use super::store::{Store, folders_among};
use crate::runtime::Context;
use crate::storage::{Extent, Location};
use crate::{Error, ErrorKind, Result};

const METADATA: [&str; 4] = ["zarr.json", ".zarray", ".zgroup", ".zattrs"];

pub(super) struct Folder(pub Location);

impl Folder {
    /// The keys of all metadata, for where folders cannot be listed.
    fn consolidated(&self, context: &Context) -> Result<Vec<String>> {
        let keys =
            |table: &Value, suffix: &str| Some(table.as_object()?.keys().map(|key| format!("{key}{suffix}")).collect());
        let json = |key: &str| super::read_json(self, key, context).map(Option::unwrap_or_default);
        let second_version =
            if self.0.join(".zmetadata").is_file(context)? { json(".zmetadata")? } else { Value::Null };
        let found = match keys(&second_version["metadata"], "") {
            None => keys(&json("zarr.json")?["consolidated_metadata"]["metadata"], "/zarr.json"),
            found => found,
        };
        let remedy = "run zarr.consolidate_metadata on it, or serve it as a zip or from s3://";
        found.ok_or_else(|| {
            Error::data(&self.0, "a web server cannot list the arrays, and no consolidated metadata names them", remedy)
        })
    }

    /// A web server may refuse a file that it lacks. The consolidated metadata tells which metadata exists below the
    /// top, but nothing tells that of a chunk.
    fn is_lacking(&self, key: &str, error: &Error, context: &Context) -> Result<bool> {
        Ok(error.kind() == ErrorKind::Io(io::ErrorKind::PermissionDenied)
            && !self.0.can_list()
            && key.rsplit_once('/').is_some_and(|(_, name)| METADATA.contains(&name))
            && !self.consolidated(context)?.iter().any(|known| known == key))
    }
}

impl Store for Folder {
    fn get(&self, key: &str, most: u64, context: &Context) -> Result<Option<Vec<u8>>> {
        match self.0.join(key).read_if_present(most, context) {
            Err(error) if self.is_lacking(key, &error, context)? => Ok(None),
            result => result,
        }
    }

    fn keys(&self, folder: &str, context: &Context) -> Result<Vec<String>> {
        Ok(self.0.join(folder).walk(context)?.iter().map(|file| file.location.name_from(&self.0)).collect())
    }

    fn folders(&self, group: &str, context: &Context) -> Result<Vec<String>> {
        if !self.0.can_list() {
            return Ok(folders_among(self.consolidated(context)?.iter().map(String::as_str), group));
        }
        let folders = self.0.join(group).folders(context)?;
        Ok(folders.iter().filter_map(|folder| Some(folder.file_name().to_str()?.to_owned())).collect())
    }

    fn name(&self, key: &str) -> PathBuf {
        self.0.join(key).into()
    }

    fn location(&self, key: &str) -> Option<Location> {
        Some(self.0.join(key))
    }

    fn size(&self, key: &str, context: &Context) -> Result<Option<u64>> {
        self.0.join(key).size(context)
    }

    fn get_range(&self, key: &str, range: Range<u64>, context: &Context) -> Result<Vec<u8>> {
        self.0.join(key).open(context)?.bytes(range, context)
    }

    fn require_still(&self, key: &str, absent: &str, context: &Context) -> Result<()> {
        self.0.join(key).require_still(context)?;
        self.0.join(absent).require_absent_before()
    }

    fn extent(&self, key: &str, range: Option<Range<u64>>, context: &Context) -> Result<Option<Extent>> {
        let file = self.0.join(key);
        Ok(match range {
            Some(range) => file.handle(context)?.extent(range),
            None => file.extent(context)?,
        })
    }
}
