//! Requests to S3 and to web servers, made from threads that may block.

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use object_store::client::HttpError;
use object_store::path::Path as Key;
use object_store::{GetOptions, GetResult, ObjectMeta, ObjectStore, ObjectStoreExt};
use once_cell::race::OnceBox;
use tokio::runtime::Runtime;

use super::buffer::Buffer;
use super::settings::{self, Client};
use super::{Entry, can_list};
use crate::sync::{PerProcess, Recent, lock};
use crate::{Error, ErrorKind, Result, watch};

/// Requests that one piece of work keeps under way.
pub(crate) const REQUESTS: usize = 32;
const REMEMBERED_OBJECTS: usize = 1 << 17;
const CHECK_PERIOD: Duration = Duration::from_millis(50);

/// One version of an object.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Object {
    pub(super) path: PathBuf,
    pub length: u64,
    /// Its tag, or else its time, or else nothing.
    version: Option<String>,
}

/// A bucket or a web server.
pub(crate) struct Origin {
    client: Client,
    runtime: Arc<Runtime>,
    objects: Recent<PathBuf, Object>,
    pub(super) buffer: Buffer,
}

/// The origins that one dataset has used, by name. It keeps their settings, whatever is opened later.
pub(crate) type Connections = PerProcess<Mutex<HashMap<String, Arc<Origin>>>>;

/// The latest of each name, for work that has none of its own yet.
#[derive(Default)]
struct Origins {
    runtime: Option<Arc<Runtime>>,
    by_name: HashMap<String, Arc<Origin>>,
}

/// Checks a URL that a user gave, and returns it without dots or a trailing slash.
pub(crate) fn normalize_url(path: &Path) -> Result<PathBuf> {
    let (scheme, rest) =
        path.to_str().and_then(|url| url.split_once("://")).ok_or_else(|| Error::usage("a URL must be UTF-8"))?;
    let (scheme, (host, key)) = (scheme.to_lowercase(), rest.split_once('/').unwrap_or((rest, "")));
    if !["s3", "https", "http"].contains(&&*scheme) {
        return Err(Error::usage(format!("{scheme}:// cannot be read")).with_remedy("use a path, s3:// or https://"));
    }
    // The URL is left out of the message, as this is where secrets go.
    if host.contains('@') || (scheme != "s3" && rest.contains(['?', '#', '@']) && !is_revision(rest)) {
        let refusal = Error::usage("a dataset's URL may hold no login, query or fragment");
        return Err(refusal.with_remedy("put the login in ~/.netrc or the AWS_* variables, and write @ as %40"));
    }
    let mut parts = Vec::new();
    for part in key.split('/').filter(|part| !matches!(*part, "" | ".")) {
        if part == ".." { _ = parts.pop() } else { parts.push(part) }
    }
    if host.is_empty() || !host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._:[]".contains(&byte)) {
        return Err(Error::usage("the URL names no bucket or host").with_remedy("write it as s3://bucket/folder"));
    }
    let url = PathBuf::from(format!("{scheme}://{}", [&[host][..], &parts].concat().join("/")));
    split(&url).map(|_| url.clone())
}

/// An `@` in the path, unless a password with a slash in it has put it there.
fn is_revision(rest: &str) -> bool {
    let port = rest.split('/').next().and_then(|host| host.rsplit_once(':'));
    !rest.contains(['?', '#']) && port.is_none_or(|(_, port)| port.parse::<u16>().is_ok())
}

/// The origin's name, and the key there. A web address may have escapes, and an S3 key is taken as it is.
fn split(path: &Path) -> Result<(&str, Key)> {
    let url = path.to_str().unwrap_or_default();
    let (origin, key) = url.split_at(url.match_indices('/').nth(2).map_or(url.len(), |(at, _)| at));
    let key = key.split('/').filter(|part| !matches!(*part, "" | ".")).collect::<Vec<_>>().join("/");
    let key = if can_list(path) { Key::parse(key) } else { Key::from_url_path(key) };
    Ok((origin, key.map_err(|error| Error::data(path, error, "rename it"))?))
}

fn origin_named(name: &str, afresh: bool) -> Result<Arc<Origin>> {
    static ORIGINS: OnceBox<PerProcess<Mutex<Origins>>> = OnceBox::new();
    let origins = &mut *lock(ORIGINS.get_or_init(Box::default).get());
    if let Some(origin) = origins.by_name.get(name).filter(|_| !afresh) {
        return Ok(origin.clone());
    }
    let runtime = match &origins.runtime {
        Some(runtime) => runtime.clone(),
        None => {
            let mut builder = tokio::runtime::Builder::new_multi_thread();
            let runtime = builder.worker_threads(2).thread_name("epifeed-net").enable_all().build();
            origins.runtime.insert(Arc::new(runtime.map_err(crate::parallel::spawn_failed)?)).clone()
        }
    };
    let client = settings::client(name).map_err(|error| error.in_file(Path::new(name)))?;
    let origin = Origin { client, runtime, objects: Recent::new(REMEMBERED_OBJECTS), buffer: Buffer::default() };
    Ok(origins.by_name.entry(name.into()).insert_entry(Arc::new(origin)).get().clone())
}

pub(super) fn origin(path: &Path) -> Result<Arc<Origin>> {
    let name = split(path)?.0;
    let own = watch::attended_connections().map(|connections| kept(&connections, name));
    own.unwrap_or_else(|| origin_named(name, false)).map_err(watch::outage)
}

fn kept(connections: &Connections, name: &str) -> Result<Arc<Origin>> {
    let mut connections = lock(connections.get());
    if !connections.contains_key(name) {
        connections.insert(name.into(), origin_named(name, true)?);
    }
    Ok(connections[name].clone())
}

/// Reads the settings anew, and knows nothing of the objects there, which may have been replaced since.
pub(crate) fn connect(path: &Path, connections: &Connections) -> Result<()> {
    kept(connections, split(path)?.0).map(drop)
}

/// Nothing, if there is no such object.
fn request<T>(path: &Path, send: impl AsyncFn(&dyn ObjectStore, &Key) -> object_store::Result<T>) -> Result<Option<T>> {
    let (origin, (_, key)) = (origin(path)?, split(path)?);
    let Client { store, retry, .. } = &origin.client;
    let mut attempts = std::pin::pin!(async {
        let mut retries = 0..retry.max_retries as u32;
        loop {
            // object_store retries a request, but gives up on a body that breaks off unless the object has a tag.
            match (send(&**store, &key).await, retries.next()) {
                (Err(error), Some(done)) if is_broken_body(&error) => {
                    tokio::time::sleep(retry.backoff.init_backoff * (1 << done.min(6))).await
                }
                (result, _) => return result,
            }
        }
    });
    loop {
        watch::check_attended()?;
        match origin.runtime.block_on(async { tokio::time::timeout(CHECK_PERIOD, &mut attempts).await }) {
            Ok(Ok(value)) => return Ok(Some(value)),
            Ok(Err(object_store::Error::NotFound { .. })) => return Ok(None),
            Ok(Err(error)) => return Err(watch::outage(explain(path, &error))),
            Err(_) => {}
        }
    }
}

fn is_broken_body(error: &object_store::Error) -> bool {
    // The type of a listing's error is private.
    matches!(error, object_store::Error::Generic { source, .. }
        if source.is::<HttpError>() || source.to_string().starts_with("Error getting list response body"))
}

/// A tagged object's body has had its retries, so its error is wrapped to get no more.
async fn body(reply: GetResult) -> object_store::Result<Bytes> {
    let is_tagged = reply.meta.e_tag.is_some();
    let wrap = |error| object_store::Error::Generic { store: "resumed", source: Box::new(error) };
    reply.bytes().await.map_err(|error| if is_tagged { wrap(error) } else { error })
}

/// A server's reply may quote the request's credentials, so of a reply only the status is passed on.
fn explain(path: &Path, error: &object_store::Error) -> Error {
    let chain = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    let (whole, root) = (error.to_string(), chain.last().map(ToString::to_string).unwrap_or_default());
    let status = whole.split_once("status code: ").and_then(|(_, rest)| rest.split(':').next());
    let (kind, cause, remedy) = match status {
        _ if matches!(error, object_store::Error::NotSupported { .. }) => (
            io::ErrorKind::Unsupported,
            "the server does not answer range requests".into(),
            "use one that does, or copy the dataset",
        ),
        _ if whole.contains("/api/token") || whole.contains("/meta-data/") => (
            io::ErrorKind::PermissionDenied,
            "no credentials were found".into(),
            "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or for a public bucket AWS_SKIP_SIGNATURE=true",
        ),
        _ if whole.contains("redirect without LOCATION") => {
            (io::ErrorKind::Other, "the bucket is in another region".into(), "set AWS_REGION")
        }
        Some(status) if status.starts_with("401") || status.starts_with("403") => (
            io::ErrorKind::PermissionDenied,
            format!("the server answered {status}"),
            "check the credentials (AWS_* or ~/.netrc), and that they may both list and read",
        ),
        Some(status) if status.starts_with("404") => {
            (io::ErrorKind::NotFound, "there is no such bucket".into(), "check its name and the endpoint")
        }
        Some(status) => (io::ErrorKind::Other, format!("the server answered {status}"), TRY_AGAIN),
        None => {
            let root = root.split('<').next().unwrap_or_default();
            (io::ErrorKind::ConnectionAborted, format!("the request failed, and so did its retries: {root}"), TRY_AGAIN)
        }
    };
    Error::new(ErrorKind::Io(kind), cause).in_file(path).with_remedy(remedy)
}

const TRY_AGAIN: &str = "check the server and the network, and try again";

impl Object {
    fn new(path: PathBuf, found: &ObjectMeta) -> Self {
        let time = Some(found.last_modified.timestamp()).filter(|&time| time != 0).map(|time| time.to_string());
        Self { path, length: found.size, version: found.e_tag.clone().or(time) }
    }

    pub(super) fn entry(&self) -> Entry {
        Entry {
            path: self.path.clone(),
            stamp: self.version.as_ref().map(|version| format!("{} {version}", self.length)),
        }
    }

    /// `range` is not empty, and lies within the object.
    pub(super) fn fetch(&self, range: Range<u64>) -> Result<Bytes> {
        let fetched = request(&self.path, async |store, key| {
            let reply = store.get_opts(key, GetOptions::new().with_range(Some(range.clone()))).await?;
            Ok((Self::new(self.path.clone(), &reply.meta), body(reply).await?))
        });
        let cause = match fetched? {
            Some((found, bytes)) if found == *self && bytes.len() as u64 == range.end - range.start => {
                return Ok(bytes);
            }
            Some(_) => "the object has changed since it was opened",
            None => "the object has gone since it was opened",
        };
        let changed = Error::new(ErrorKind::Io(io::ErrorKind::StaleNetworkFileHandle), cause).in_file(&self.path);
        Err(watch::outage(changed.with_remedy("put it back, or open the dataset again")))
    }
}

/// Asks the server each time.
pub(super) fn head(path: &Path) -> Result<Option<Object>> {
    if split(path)?.1.is_root() {
        return Ok(None);
    }
    Ok(request(path, async |store, key| store.head(key).await)?.map(|found| Object::new(path.into(), &found)))
}

/// Remembers the objects that it has found.
pub(crate) fn object(path: &Path) -> Result<Option<Arc<Object>>> {
    let load = || head(path)?.ok_or_else(|| super::not_found(path));
    match origin(path)?.objects.get(&path.into(), load, |_| 1) {
        Err(error) if error.is_not_found() => Ok(None),
        found => found.map(Some),
    }
}

pub(super) fn get(path: &Path, limit: u64) -> Result<Option<Bytes>> {
    let fetched = request(path, async |store, key| {
        let reply = store.get(key).await?;
        Ok((reply.meta.size, if reply.meta.size <= limit { body(reply).await? } else { Bytes::new() }))
    });
    fetched?.map(|(length, bytes)| super::require_within(path, length, limit).map(|()| bytes)).transpose()
}

/// A missing bucket is an error.
fn listing<T>(folder: &Path, send: impl AsyncFn(&dyn ObjectStore, &Key) -> object_store::Result<T>) -> Result<T> {
    if !can_list(folder) {
        let remedy = "name a lone file, a LeRobot dataset or a zarr with consolidated metadata, or use s3://";
        return Err(Error::data(folder, "a web server's folders cannot be listed", remedy));
    }
    request(folder, send)?.ok_or_else(|| super::not_found(folder))
}

fn below(folder: &Path, key: &Key) -> Result<PathBuf> {
    Ok(Path::new(split(folder)?.0).join(key.as_ref()))
}

pub(super) fn has_any(folder: &Path) -> Result<bool> {
    listing(folder, async |store, key| Ok(store.list(Some(key)).next().await.transpose()?.is_some()))
}

/// The folders and the files directly in a folder, from every page of the listing.
pub(super) fn children(folder: &Path) -> Result<[Vec<PathBuf>; 2]> {
    let listed = listing(folder, async |store, key| store.list_with_delimiter(Some(key)).await)?;
    let paths = |keys: Vec<Key>| {
        let paths = keys.iter().map(|key| below(folder, key)).collect::<Result<Vec<_>>>()?;
        Ok::<_, Error>(paths.into_iter().filter(|path| path != folder).collect())
    };
    Ok([paths(listed.common_prefixes)?, paths(listed.objects.into_iter().map(|found| found.location).collect())?])
}

pub(super) fn descendants(folder: &Path) -> Result<Vec<Entry>> {
    let listed: Vec<ObjectMeta> = listing(folder, async |store, key| store.list(Some(key)).try_collect().await)?;
    listed.iter().map(|found| Ok(Object::new(below(folder, &found.location)?, found).entry())).collect()
}
