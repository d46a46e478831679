//! The requests for objects and listings.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use object_store::path::Path as Key;
use object_store::{GetOptions, GetResult, ObjectMeta, ObjectStore, ObjectStoreExt};

use super::connection::Connection;
use super::file::require_within;
use crate::runtime::Context;
use crate::{Error, ErrorKind, Result};

/// One version of an object.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Object {
    pub path: PathBuf,
    pub length: u64,
    /// Its tag, or else its time, or else nothing.
    version: Option<String>,
}

/// What lies directly in a folder.
pub(super) struct Children {
    pub folders: Vec<PathBuf>,
    pub files: Vec<PathBuf>,
}

impl Object {
    fn new(path: impl Into<PathBuf>, found: &ObjectMeta) -> Self {
        let time = Some(found.last_modified.timestamp()).filter(|&time| time != 0).map(|time| time.to_string());
        Self { path: path.into(), length: found.size, version: found.e_tag.clone().or(time) }
    }

    /// Changes whenever the object does. Absent where that is not certain.
    pub fn stamp(&self) -> Option<String> {
        self.version.as_ref().map(|version| format!("{} {version}", self.length))
    }
}

/// A tagged object's body has had its retries, so its error is wrapped to get no more.
async fn body(reply: GetResult) -> object_store::Result<Bytes> {
    let is_tagged = reply.meta.e_tag.is_some();
    let wrap = |error| object_store::Error::Generic { store: "resumed", source: Box::new(error) };
    reply.bytes().await.map_err(|error| if is_tagged { wrap(error) } else { error })
}

/// Lets an absence leave a cache's loader as an error, which is not remembered, and come out as nothing.
pub(super) fn if_found<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_not_found() => Ok(None),
        result => result.map(Some),
    }
}

impl Connection {
    pub fn not_found(&self, path: &Path) -> Error {
        Error::io(self.url(path), &io::ErrorKind::NotFound.into())
    }

    /// Asks the server each time.
    pub fn head(&self, path: &Path, context: &Context) -> Result<Option<Object>> {
        if self.key(path)?.is_root() {
            return Ok(None);
        }
        let found = self.request(path, context, async |store, key| store.head(key).await)?;
        Ok(found.map(|found| Object::new(path, &found)))
    }

    /// Remembers the objects that it has found.
    pub fn object(&self, path: &Path, context: &Context) -> Result<Option<Arc<Object>>> {
        let load = || self.head(path, context)?.ok_or_else(|| self.not_found(path));
        if_found(self.objects.get(&path.into(), context, load, |_| 1))
    }

    pub fn get(&self, path: &Path, limit: u64, context: &Context) -> Result<Option<Bytes>> {
        let fetched = self.request(path, context, async |store, key| {
            let reply = store.get(key).await?;
            Ok((reply.meta.size, if reply.meta.size <= limit { body(reply).await? } else { Bytes::new() }))
        });
        fetched?.map(|(length, bytes)| require_within(self.url(path), length, limit).map(|()| bytes)).transpose()
    }

    /// `range` is not empty, and lies within the object.
    pub fn get_range(&self, object: &Object, range: Range<u64>, context: &Context) -> Result<Bytes> {
        let fetched = self.request(&object.path, context, async |store, key| {
            let reply = store.get_opts(key, GetOptions::new().with_range(Some(range.clone()))).await?;
            Ok((Object::new(&object.path, &reply.meta), body(reply).await?))
        });
        let cause = match fetched? {
            Some((found, bytes)) if found == *object && bytes.len() as u64 == range.end - range.start => {
                return Ok(bytes);
            }
            Some(_) => "the object has changed since it was opened",
            None => "the object has gone since it was opened",
        };
        let changed = Error::new(ErrorKind::Io(io::ErrorKind::StaleNetworkFileHandle), cause);
        Err(changed.in_file(self.url(&object.path)).with_remedy("put it back, or open the dataset again").into_outage())
    }

    /// A missing bucket is an error.
    fn list<T>(
        &self,
        folder: &Path,
        context: &Context,
        send: impl AsyncFn(&dyn ObjectStore, &Key) -> object_store::Result<T>,
    ) -> Result<T> {
        if !self.can_list() {
            let remedy = "name a lone file, a LeRobot dataset or a zarr with consolidated metadata, or use s3://";
            return Err(Error::data(self.url(folder), "a web server's folders cannot be listed", remedy));
        }
        self.request(folder, context, send)?.ok_or_else(|| self.not_found(folder))
    }

    pub fn has_any_below(&self, folder: &Path, context: &Context) -> Result<bool> {
        self.list(folder, context, async |store, key| Ok(store.list(Some(key)).next().await.transpose()?.is_some()))
    }

    /// From every page of the listing.
    pub fn children(&self, folder: &Path, context: &Context) -> Result<Children> {
        let listed = self.list(folder, context, async |store, key| store.list_with_delimiter(Some(key)).await)?;
        let path = |key: &Key| Some(PathBuf::from(key.as_ref())).filter(|path| path != folder);
        Ok(Children {
            folders: listed.common_prefixes.iter().filter_map(path).collect(),
            files: listed.objects.iter().filter_map(|found| path(&found.location)).collect(),
        })
    }

    pub fn descendants(&self, folder: &Path, context: &Context) -> Result<Vec<Object>> {
        let listed: Vec<ObjectMeta> =
            self.list(folder, context, async |store, key| store.list(Some(key)).try_collect().await)?;
        Ok(listed.iter().map(|found| Object::new(found.location.as_ref(), found)).collect())
    }
}
