//! A dataset of the Hugging Face Hub, at one commit.
//!
//! Listings say which files there are, so only reading a file that nobody has downloaded takes a request of its own.
//!
//! These requests count against the Hub's rate limits. Large files come from another host, which does not count.
//!
//! - Resolving the revision, at each opening, unless the URL has the commit.
//! - Listing a folder, page by page, once for each commit. The cache folder keeps the result.
//! - Asking for a file's address, once for each file, and again when the address has expired.
//! - Reading a small file that Git itself holds, such as `meta/info.json`, each time.
//!
//! Offline, the listing is the one that an earlier run left in the cache folder, or else the download's
//! `trees/COMMIT.json`. A listed file that was not downloaded is then an error. Without either, only the downloaded
//! files are known, and the lack of one shows only if the format's own metadata names it, as LeRobot's and RLDS's do.

mod addresses;
mod api;
mod client;
mod copies;
mod name;
mod tree;

use std::io;
use std::path::PathBuf;

use http::header::{ETAG, LAST_MODIFIED};
use http::{HeaderMap, StatusCode};
use once_cell::race::OnceBox;

use self::addresses::Addresses;
use self::client::Client;
use self::copies::Copies;
use self::name::{Name, is_commit};
pub(super) use self::name::{SCHEME, leading_parts};
use self::tree::{Listing, Listings, Node, Scope, parent};
use super::listing::Children;
use super::message::{Reply, Request};
use super::refusal::{TRY_AGAIN, failure};
use super::remote::Object;
use super::s3::escape_key;
use super::settings::{is_on, variable};
use super::{CacheFile, sha256};
use crate::runtime::{Context, Recent};
use crate::{Error, ErrorKind, Result};

/// Of the listings in the cache folder. Raise it when their bytes or their meaning change.
const CACHE_VERSION: u32 = 1;
const GO_ONLINE: &str = "download it with `hf download --repo-type dataset`, or unset HF_HUB_OFFLINE";

pub(super) struct Repository {
    name: Name,
    client: Client,
    is_offline: bool,
    copies: Copies,
    commit: OnceBox<String>,
    listings: Listings,
    /// Threads that need one listing wait for one load.
    loads: Recent<Scope, ()>,
    addresses: Addresses,
}

fn object(path: &str, node: &Node) -> Option<Object> {
    let Node::File { length, hash } = node else { return None };
    Some(Object { path: path.into(), length: *length, tag: Some(hash.clone()), time: None, is_settled: true })
}

impl Repository {
    /// Makes no request.
    pub fn new(origin: &str) -> Result<Self> {
        let name = Name::parse(origin)?;
        Ok(Self {
            copies: Copies::of(name.id().unwrap_or_default()),
            name,
            client: Client::new()?,
            is_offline: is_on(variable("HF_HUB_OFFLINE")),
            commit: OnceBox::new(),
            listings: Listings::default(),
            loads: Recent::new(usize::MAX),
            addresses: Addresses::default(),
        })
    }

    pub fn url_without_revision(&self) -> String {
        self.name.url_without_revision()
    }

    /// Nothing for an owner's folder, which has no commits.
    pub fn url_at_commit(&self, context: &Context) -> Result<Option<String>> {
        let url = || Ok(format!("{}@{}", self.url_without_revision(), self.commit(context)?));
        self.name.id().is_ok().then(url).transpose()
    }

    /// LeRobot's plain folder, where that is all there is to read.
    pub fn stand_in(&self) -> Option<&PathBuf> {
        let is_open_to_it = self.is_offline && self.name.id().is_ok() && self.name.written_revision.is_none();
        self.copies
            .plain_folder
            .as_ref()
            .filter(|_| is_open_to_it && self.copies.commit_of(self.name.revision()).is_none())
    }

    fn commit(&self, context: &Context) -> Result<&str> {
        let resolve = || {
            let (id, revision) = (self.name.id()?, self.name.revision());
            if self.is_offline {
                return self.copies.commit_of(revision).ok_or_else(|| self.not_downloaded());
            }
            if is_commit(revision) {
                return Ok(revision.into());
            }
            self.client.commit_of(id, revision, context).map_err(|error| self.offering_copies(error))
        };
        Ok(self.commit.get_or_try_init(|| resolve().map(Box::new))?)
    }

    fn not_downloaded(&self) -> Error {
        let cause = format!("HF_HUB_OFFLINE is set, and the revision {:?} was not downloaded", self.name.revision());
        let others = Vec::from_iter(self.copies.revisions());
        let offer = format!("name one that was, as in NAME@REVISION ({}); or ", others.join(", "));
        failure(io::ErrorKind::NotFound, cause, format!("{}{GO_ONLINE}", if others.is_empty() { "" } else { &offer }))
    }

    /// A copy may be out of date, so only the user can choose it over a Hub that cannot be reached.
    fn offering_copies(&self, error: Error) -> Error {
        let has_copy = || self.copies.plain_folder.is_some() || !self.copies.revisions().is_empty();
        if error.kind() == ErrorKind::Io(io::ErrorKind::ConnectionAborted) && has_copy() {
            return error.with_remedy(format!("set HF_HUB_OFFLINE=1 to read what was downloaded, or {TRY_AGAIN}"));
        }
        error
    }

    fn listing(&self, folder: &str, is_deep: bool, context: &Context) -> Result<&Listing> {
        let scope = Scope { folder: folder.into(), is_deep };
        if let Some(listing) = self.listings.covering(&scope) {
            return Ok(listing);
        }
        let load = || self.load(&scope, context).map(|listing| self.listings.add(listing));
        self.loads.get(&scope, context, load, |()| 0)?;
        Ok(self.listings.covering(&scope).expect("it was loaded"))
    }

    /// A commit never changes, so the cache folder's listing of it saves every later run the Hub's pages.
    fn load(&self, scope: &Scope, context: &Context) -> Result<Listing> {
        let (id, commit) = (self.name.id()?, self.commit(context)?);
        let key = serde_json::json!([self.client.address(), id, commit, scope]).to_string();
        let cache = CacheFile::shared(&format!("hub-{CACHE_VERSION}/{}", sha256(key.as_bytes())));
        if let Some(kept) = cache.read().and_then(|bytes| postcard::from_bytes(&bytes).ok()) {
            return Ok(kept);
        }
        if self.is_offline {
            return Ok(self.copies.noted_listing(commit).unwrap_or_else(|| self.copies.found_listing(commit)));
        }
        let listing = self.client.list(id, commit, scope, context).map_err(|error| self.offering_copies(error))?;
        postcard::to_allocvec(&listing).iter().for_each(|bytes| _ = cache.write(bytes));
        Ok(listing)
    }

    /// A folder is listed whole when it is first looked at, which takes the fewest calls for the dataset in it and none
    /// for the rest of a large repository.
    fn node(&self, path: &str, context: &Context) -> Result<Option<&Node>> {
        let node = match path {
            "" => Some(&Node::Folder),
            _ => self.listing(parent(path), false, context)?.node(path),
        };
        if node == Some(&Node::Folder) {
            self.listing(path, true, context)?;
        }
        Ok(node)
    }

    pub fn object(&self, path: &str, context: &Context) -> Result<Option<Object>> {
        Ok(self.node(path, context)?.and_then(|node| object(path, node)))
    }

    pub fn is_folder(&self, path: &str, context: &Context) -> Result<bool> {
        Ok(self.node(path, context)? == Some(&Node::Folder))
    }

    pub fn children(&self, folder: &str, context: &Context) -> Result<Children> {
        let mut children = Children::default();
        let below = self.listing(folder, false, context)?.below(folder);
        for (path, node) in below.filter(|(path, _)| parent(path) == folder) {
            if *node == Node::Folder { &mut children.folders } else { &mut children.files }.insert(path.into());
        }
        Ok(children)
    }

    pub fn descendants(&self, folder: &str, context: &Context) -> Result<Vec<Object>> {
        if !self.is_folder(folder, context)? {
            return Ok(Vec::new());
        }
        Ok(self.listing(folder, true, context)?.below(folder).filter_map(|(path, node)| object(path, node)).collect())
    }

    /// Where another program has downloaded a file that was listed.
    pub fn copy_of(&self, file: &Object, context: &Context) -> Result<Option<PathBuf>> {
        Ok(self.copies.file(self.commit(context)?, &file.path.to_string_lossy(), file.length))
    }

    /// For a listed file that has no copy. The error is no absence, which a zarr would fill in, and no outage, which
    /// would stop the episodes that were downloaded too.
    pub fn require_online(&self) -> Result<()> {
        if self.is_offline {
            let cause = "HF_HUB_OFFLINE is set, and this file was not downloaded";
            return Err(Error::new(ErrorKind::Io(io::ErrorKind::Other), cause).with_remedy(GO_ONLINE));
        }
        Ok(())
    }

    /// For a file that has no copy. Only the listing says that one is absent.
    pub fn send(&self, path: &str, request: &Request, context: &Context) -> Result<Reply> {
        if self.object(path, context)?.is_none() {
            return Ok(Reply { status: StatusCode::NOT_FOUND, headers: HeaderMap::new(), body: None });
        }
        self.require_online()?;
        let (id, commit) = (self.name.id()?, self.commit(context)?);
        let file = self.client.url(&format!("/datasets/{id}/resolve/{commit}/{}", escape_key(path)));
        let (url, mut reply) = self.addresses.send(&self.client, &file, request, context)?;
        if !reply.status.is_success() {
            let cause = format!("the Hub's file server answered {}", reply.summary());
            let of_server = || failure(io::ErrorKind::Other, cause, TRY_AGAIN);
            return Err(if self.client.is_own(&url) { self.client.refusal(&reply, id, commit) } else { of_server() });
        }
        // The commit fixes the version, and each host has words of its own for it.
        reply.headers.remove(ETAG);
        reply.headers.remove(LAST_MODIFIED);
        Ok(reply)
    }
}
