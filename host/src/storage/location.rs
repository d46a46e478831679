//! Where a file or folder is, and the way there.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::connection::{Connection, below};
use super::hub::{self, Repository};
use super::local;
use super::snapshot::{Snapshot, Time};
use crate::runtime::Context;
use crate::runtime::machine::max_open_files;
use crate::{Error, Result};

/// The fewest requests that one piece of work keeps under way.
const LEAST_REQUESTS: usize = 32;

/// The connections of one dataset or mixture. Each has the settings that held when it was first needed.
#[derive(Default)]
pub(crate) struct Storage {
    /// By bucket or host.
    connections: HashMap<String, Arc<Connection>>,
}

/// A place on disk or on a server. The default is nowhere, for data that is only in memory.
#[derive(Clone, Default)]
pub struct Location {
    pub(super) connection: Option<Arc<Connection>>,
    /// On disk, within a dataset that is open.
    pub(super) snapshot: Option<Arc<Snapshot>>,
    /// On a server, from its top and without a leading slash.
    pub(super) path: PathBuf,
}

impl Storage {
    /// Takes a path or a URL as a user gave it. A later change of directory does not move the result.
    pub fn locate(&mut self, given: &Path) -> Result<Location> {
        if !is_url(given) {
            return Ok(Location::local(local::absolute(given)?));
        }
        let (origin, path) = split_url(given)?;
        let connection = match self.connections.get(&origin) {
            Some(connection) => connection.clone(),
            None => Arc::new(Connection::new(&origin)?),
        };
        self.connections.insert(origin, connection.clone());
        if let Some(folder) = connection.repository().and_then(Repository::stand_in) {
            return Ok(Location::local(below(folder, &path)));
        }
        Ok(Location { connection: Some(connection), snapshot: None, path })
    }
}

pub(super) fn is_url(given: &Path) -> bool {
    let text = given.as_os_str().as_bytes();
    let scheme = text.iter().position(|&byte| byte == b':').filter(|&end| text[end..].starts_with(b"://"));
    scheme.is_some_and(|end| end > 1 && text[..end].iter().all(u8::is_ascii_alphanumeric))
}

/// Whether what a user gave means nothing without a folder to start from.
pub(crate) fn is_relative(given: &Path) -> bool {
    given.is_relative() && !given.starts_with("~") && !is_url(given)
}

/// Checks a URL, and returns what names its connection, and its path without dots or a trailing slash.
fn split_url(url: &Path) -> Result<(String, PathBuf)> {
    let (scheme, rest) =
        url.to_str().and_then(|url| url.split_once("://")).ok_or_else(|| Error::usage("a URL must be UTF-8"))?;
    let scheme = scheme.to_lowercase();
    let (rest, split) =
        rest.split_at(rest.rfind('#').filter(|&at| is_split_name(&rest[at + 1..])).unwrap_or(rest.len()));
    let (host, key) = rest.split_once('/').unwrap_or((rest, ""));
    let is_web = match &*scheme {
        "https" | "http" => true,
        "s3" | "gs" | "hf" => false,
        _ => {
            let refusal = Error::usage(format!("{scheme}:// cannot be read"));
            return Err(refusal.with_remedy("use a path, s3://, gs://, hf:// or https://"));
        }
    };
    // The URL is left out of the message, as this is where secrets go.
    if host.contains('@') || (is_web && rest.contains(['?', '#', '@']) && !is_revision(rest)) {
        let refusal = Error::usage("a dataset's URL may hold no login, query or fragment");
        return Err(refusal.with_remedy(
            "put the login in ~/.netrc or the AWS_* variables, write @ as %40, and give a split only by its name",
        ));
    }
    if host.is_empty() || !host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._:[]".contains(&byte)) {
        return Err(Error::usage("the URL names no bucket or host").with_remedy("write it as s3://bucket/folder"));
    }
    let mut parts = vec![host];
    for part in key.split('/').filter(|part| !matches!(*part, "" | ".")) {
        if part == ".." { parts.truncate((parts.len() - 1).max(1)) } else { parts.push(part) }
    }
    let (origin, path) = parts.split_at(if scheme == "hf" { hub::leading_parts(&parts) } else { 1 });
    Ok((format!("{scheme}://{}", origin.join("/")), (path.join("/") + split).into()))
}

/// A final `#NAME` of this form names a split, and so is not refused as a fragment.
fn is_split_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

/// An `@` in the path, unless a password with a slash in it has put it there.
fn is_revision(rest: &str) -> bool {
    let port = rest.split('/').next().and_then(|host| host.rsplit_once(':'));
    !rest.contains(['?', '#']) && port.is_none_or(|(_, port)| port.parse::<u16>().is_ok())
}

impl Location {
    /// As [`Storage::locate`], on a connection of its own.
    pub fn parse(given: impl AsRef<Path>) -> Result<Self> {
        Storage::default().locate(given.as_ref())
    }

    pub(crate) fn local(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), ..Self::default() }
    }

    /// Opens a dataset here. From then on, the locations that `open` has made refuse files that have changed.
    pub(crate) fn pinning<T>(&self, open: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        if self.connection.is_some() || self.snapshot.is_some() {
            return open(self);
        }
        let snapshot = Arc::new(Snapshot::begin(&self.path));
        let opened = open(&Self { snapshot: Some(snapshot.clone()), ..self.clone() });
        snapshot.finish();
        opened
    }

    /// As [`Self::pinning`], for a dataset of files that may lie anywhere.
    pub(crate) fn pinning_all<T>(locations: &[Self], open: impl FnOnce(&[Self]) -> Result<T>) -> Result<T> {
        Self::local("/").pinning(|disk| {
            let pinned = |location: &Self| Self { snapshot: disk.snapshot.clone(), ..location.clone() };
            open(&Vec::from_iter(locations.iter().map(pinned)))
        })
    }

    /// When the dataset on disk that this belongs to was first opened.
    pub(crate) fn pinned_at(&self) -> Option<Time> {
        self.snapshot.as_ref()?.time()
    }

    /// Pins that dataset's files as they were at an earlier time.
    pub(crate) fn pin_at(&self, time: Time) {
        self.snapshot.iter().for_each(|snapshot| snapshot.backdate(time));
    }

    /// Another path on the same disk or server.
    pub(super) fn at(&self, path: impl Into<PathBuf>) -> Self {
        Self { connection: self.connection.clone(), snapshot: self.snapshot.clone(), path: path.into() }
    }

    /// `name` is taken as it is written, though in a web address it would hold escapes.
    pub(crate) fn join(&self, name: &str) -> Self {
        self.at(if self.can_list() { self.path.join(name) } else { self.path.join(name.replace('%', "%25")) })
    }

    /// What a user means by `given` when starting from this folder, as they would type it in full.
    pub(crate) fn resolve_given(&self, given: &Path) -> PathBuf {
        if is_relative(given) { PathBuf::from(self).join(given) } else { given.into() }
    }

    /// The top of a disk or server is its own parent.
    pub(crate) fn parent(&self) -> Self {
        self.at(self.path.parent().unwrap_or(&self.path))
    }

    /// If its name ends in `#NAME`: the place without that ending, and the name.
    pub(crate) fn without_suffix(&self) -> Option<(Self, String)> {
        let name = self.file_name().as_bytes();
        let mark = name.iter().rposition(|&byte| byte == b'#')?;
        let path = self.path.with_file_name(OsStr::from_bytes(&name[..mark]));
        Some((self.at(PathBuf::from_iter(path.components())), String::from_utf8_lossy(&name[mark + 1..]).into()))
    }

    /// The deepest place that is or holds each of them, where the first lies.
    pub(crate) fn common_ancestor(locations: &[Self]) -> Self {
        let Some(first) = locations.first() else { return Self::default() };
        let holds_all = |top: &&Path| locations.iter().all(|location| location.path.starts_with(top));
        first.at(first.path.ancestors().find(holds_all).unwrap_or(&first.path))
    }

    /// The folders between `root` and this file, the nearest first.
    pub(crate) fn folders_below(&self, root: &Self) -> impl Iterator<Item = Self> {
        self.path.ancestors().skip(1).take_while(|folder| *folder != root.path).map(|folder| self.at(folder))
    }

    pub(crate) fn file_name(&self) -> &OsStr {
        self.path.file_name().unwrap_or_default()
    }

    pub(crate) fn file_stem(&self) -> Option<&str> {
        self.path.file_stem()?.to_str()
    }

    pub(crate) fn extension(&self) -> Option<&OsStr> {
        self.path.extension()
    }

    /// In upper or lower case.
    pub(crate) fn has_extension(&self, extensions: &[&str]) -> bool {
        self.extension().is_some_and(|found| extensions.iter().any(|extension| found.eq_ignore_ascii_case(extension)))
    }

    /// Its path from `root`, or the whole of it if it lies elsewhere.
    pub(crate) fn name_from(&self, root: &Self) -> String {
        let below = self.path.strip_prefix(&root.path).ok().filter(|_| self.origin() == root.origin());
        below.map_or_else(|| self.to_string(), |below| below.to_string_lossy().into())
    }

    /// Web servers have no one way to list a folder.
    pub(crate) fn can_list(&self) -> bool {
        self.connection.as_ref().is_none_or(|connection| connection.can_list())
    }

    /// Its path on this machine without links, if it is there.
    pub(crate) fn real_path(&self) -> Option<PathBuf> {
        self.connection.is_none().then(|| self.path.canonicalize().ok()).flatten()
    }

    /// As a user would give it to find the same files later. On the Hub, it names the commit in place of the revision.
    #[doc(hidden)]
    pub fn anchored(&self, context: &Context) -> Result<PathBuf> {
        let Some(connection) = &self.connection else { return Ok(self.into()) };
        let top = connection.ask_repository("".as_ref(), |repository, _| repository.url_at_commit(context))?;
        Ok(top.flatten().map_or_else(|| self.into(), |top| below(top, &self.path)))
    }

    /// The same by whichever link or revision it was reached, and whether or not it is still there.
    pub(super) fn without_links(&self) -> PathBuf {
        if let Some(repository) = self.connection.as_ref().and_then(|connection| connection.repository()) {
            return below(repository.url_without_revision(), &self.path);
        }
        let below_real = |top: &Path| Some(self.at(top).real_path()?.join(self.path.strip_prefix(top).ok()?));
        self.path.ancestors().find_map(below_real).map_or_else(|| self.into(), |path| path.components().collect())
    }

    /// Whether reads are worth announcing to [`download`](super::download). On disk the system reads ahead.
    pub(crate) fn wants_read_ahead(&self) -> bool {
        self.connection.is_some()
    }

    /// For work that reads here: with as many more threads as it takes to hide the waits.
    pub(crate) fn for_reads(&self, context: &Context) -> Context {
        // Each request holds a socket, and a loader downloads several batches at once.
        let requests = || context.threads().max(LEAST_REQUESTS).min(max_open_files() / 8);
        let requests = if self.connection.is_some() { requests() } else { 1 };
        context.with_parallelism(context.parallelism().max(requests))
    }

    /// As [`Self::for_reads`], for work that only looks files up. On disk that costs less than handing it to a thread.
    pub(crate) fn for_lookups(&self, context: &Context) -> Context {
        self.for_reads(&context.with_parallelism(1))
    }

    /// What to tell someone whose loader waits for reads here.
    pub(crate) fn advice_on_slow_reads(&self) -> &'static str {
        match self.connection {
            Some(_) => "the network is the limit; raise `threads` above the cores, or copy the dataset to a local disk",
            None => "the disk is the limit; raise `threads` above the cores, or use a faster one",
        }
    }

    fn origin(&self) -> &str {
        self.connection.as_ref().map_or("", |connection| connection.origin())
    }

    fn sort_key(&self) -> (&str, &OsStr) {
        (self.origin(), self.path.as_os_str())
    }
}

/// How errors name it: a path, or a URL.
impl From<&Location> for PathBuf {
    fn from(location: &Location) -> Self {
        match &location.connection {
            Some(connection) => connection.url(&location.path),
            None => location.path.clone(),
        }
    }
}

impl From<Location> for PathBuf {
    fn from(location: Location) -> Self {
        Self::from(&location)
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        PathBuf::from(self).display().fmt(f)
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        PathBuf::from(self).fmt(f)
    }
}

impl PartialEq for Location {
    fn eq(&self, other: &Self) -> bool {
        self.sort_key() == other.sort_key()
    }
}

impl Eq for Location {}

impl PartialOrd for Location {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Location {
    fn cmp(&self, other: &Self) -> Ordering {
        self.sort_key().cmp(&other.sort_key())
    }
}

impl Hash for Location {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.sort_key().hash(state);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_web_address_is_tidied_and_names_are_escaped_into_it() {
        let root = Location::parse("HTTP://127.0.0.1:9/a/./b/../set/").unwrap();
        let file = root.join("50%/x.MP4");
        assert_eq!(file.to_string(), "http://127.0.0.1:9/a/set/50%25/x.MP4");
        assert_eq!(file.name_from(&root), "50%25/x.MP4");
        assert_eq!(file.name_from(&Location::default()), file.to_string());
        assert_eq!(Vec::from_iter(file.folders_below(&root)), [root.join("50%")]);
        assert_eq!(root.parent().parent().parent().to_string(), "http://127.0.0.1:9");
        assert!(file.has_extension(&["mp4"]));
    }

    #[test]
    fn only_locations_of_one_storage_share_a_connection() {
        let mut storage = Storage::default();
        let mut connection = |url: &str| storage.locate(Path::new(url)).unwrap().connection.unwrap();
        let first = connection("http://127.0.0.1:9/a");
        assert!(Arc::ptr_eq(&first, &connection("http://127.0.0.1:9/b")));
        assert!(!Arc::ptr_eq(&first, &connection("http://127.0.0.1:10/a")));
        assert!(!Arc::ptr_eq(&first, &Location::parse("http://127.0.0.1:9/a").unwrap().connection.unwrap()));
    }
}
