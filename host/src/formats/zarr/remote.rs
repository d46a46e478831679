//! A zarr's folder in object storage.

use std::ops::Range;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{Store, folders_among};
use crate::error::AtPath;
use crate::storage::{self, Extent, File, Handle};
use crate::{Error, Result, files};

pub(super) struct Remote(pub PathBuf);

impl Remote {
    /// The keys of all metadata, for where folders cannot be listed.
    fn consolidated(&self) -> Result<Vec<String>> {
        let keys =
            |table: &Value, suffix: &str| Some(table.as_object()?.keys().map(|key| format!("{key}{suffix}")).collect());
        let json = |key: &str| {
            let path = self.locate(key);
            if storage::is_file(&path) { files::read_json::<Value>(&path) } else { Ok(Value::Null) }
        };
        let found = match keys(&json(".zmetadata")?["metadata"], "") {
            None => keys(&json("zarr.json")?["consolidated_metadata"]["metadata"], "/zarr.json"),
            found => found,
        };
        let remedy = "run zarr.consolidate_metadata on it, or serve it as a zip or from s3://";
        found.ok_or_else(|| {
            Error::data(&self.0, "a web server cannot list the arrays, and no consolidated metadata names them", remedy)
        })
    }
}

impl Store for Remote {
    fn get_within(&self, key: &str, most: u64) -> Result<Option<Vec<u8>>> {
        match storage::read(&self.locate(key), most) {
            Err(error) if error.is_not_found() => Ok(None),
            bytes => bytes.map(Some),
        }
    }

    fn keys(&self, folder: &str) -> Result<Vec<String>> {
        super::store::keys_below(&self.0, folder)
    }

    fn folders(&self, group: &str) -> Result<Vec<String>> {
        if storage::can_list(&self.0) {
            return super::store::folder_names(&self.locate(group));
        }
        Ok(folders_among(self.consolidated()?.iter().map(String::as_str), group))
    }

    fn locate(&self, key: &str) -> PathBuf {
        storage::join(&self.0, key)
    }

    fn size(&self, key: &str) -> Result<Option<u64>> {
        Ok(storage::object(&self.locate(key))?.map(|object| object.length))
    }

    fn get_range(&self, key: &str, range: Range<u64>) -> Result<Vec<u8>> {
        let path: &Path = &self.locate(key);
        File::open(path)?.bytes(range).at(path)
    }

    fn require_still(&self, key: &str) -> Result<()> {
        storage::require_still(&self.locate(key))
    }

    fn extent(&self, key: &str, range: Option<Range<u64>>) -> Option<Extent> {
        match range {
            Some(range) => Handle::new(&self.locate(key)).ok()?.extent(range),
            None => Some(Extent::Whole(self.locate(key))),
        }
    }
}
