//! The way to one bucket, web server or dataset of the Hugging Face Hub.
//!
//! A web server or a bucket may redirect a request. A redirect to another host drops the login, but not an S3 session
//! token. If that host then redirects to itself, it gets the login too. The Hub's client follows its own rule.

use std::path::{Path, PathBuf};

use http::header::CONTENT_ENCODING;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::absence::Evidence;
use super::cutoff::Cutoff;
use super::downloads::Downloads;
use super::gcs::GoogleBucket;
use super::hub::{self, Repository};
use super::listing::Children;
use super::message::{Reply, Request, http_request};
use super::remote::Object;
use super::s3::{self, Bucket};
use super::transport::Transport;
use super::{netrc, settings};
use crate::runtime::sync::PerProcess;
use crate::runtime::{Context, Recent};
use crate::{Error, Result};

const REMEMBERED_OBJECTS: usize = 1 << 17;
/// What a path cannot hold and the URL parser would not escape, but take for something else or drop.
const UNFIT_FOR_A_PATH: &AsciiSet = &CONTROLS.add(b' ').add(b'#').add(b'?').add(b'\\').add(b'^').add(b'|');

pub(super) struct Connection {
    /// Such as `s3://bucket` or `https://host`.
    origin: String,
    server: Server,
    pub evidence: Evidence,
    pub cutoff: Cutoff,
    pub objects: Recent<PathBuf, Object>,
    pub downloads: PerProcess<Downloads>,
}

enum Server {
    S3(Box<Bucket>),
    Google(Box<GoogleBucket>),
    Hub(Box<Repository>),
    Web(Box<Transport>),
}

impl Server {
    fn new(origin: &str) -> Result<Self> {
        if let Some(name) = origin.strip_prefix("s3://") {
            return Ok(Self::S3(Box::new(Bucket::new(name)?)));
        }
        if let Some(name) = origin.strip_prefix("gs://") {
            return Ok(Self::Google(Box::new(GoogleBucket::new(name)?)));
        }
        if origin.starts_with(hub::SCHEME) {
            return Ok(Self::Hub(Box::new(Repository::new(origin)?)));
        }
        let top = http_request(http::Method::HEAD, origin)?;
        let login = netrc::login(top.uri().host().unwrap_or_default().trim_matches(['[', ']']));
        Ok(Self::Web(Box::new(Transport::for_server(origin, settings::client_options(login)?)?)))
    }
}

impl Connection {
    /// Reads the settings, and knows nothing yet of the objects there.
    pub fn new(origin: &str) -> Result<Self> {
        let server = Server::new(origin).map_err(|error| error.in_file(origin))?;
        Ok(Self {
            origin: origin.into(),
            evidence: Evidence::new(matches!(server, Server::Hub(_))),
            server,
            cutoff: Cutoff::default(),
            objects: Recent::new(REMEMBERED_OBJECTS),
            downloads: PerProcess::default(),
        })
    }

    pub fn origin(&self) -> &str {
        &self.origin
    }

    pub fn can_list(&self) -> bool {
        !matches!(self.server, Server::Web(_))
    }

    pub fn url(&self, path: &Path) -> PathBuf {
        below(&self.origin, path)
    }

    pub fn repository(&self) -> Option<&Repository> {
        if let Server::Hub(repository) = &self.server { Some(repository) } else { None }
    }

    /// On the Hub, asks its repository about a path. Any failure is an outage, and names `path`.
    pub fn ask_repository<T>(
        &self,
        path: &Path,
        question: impl FnOnce(&Repository, &str) -> Result<T>,
    ) -> Result<Option<T>> {
        let Some(repository) = self.repository() else { return Ok(None) };
        question(repository, &self.key(path)?).map(Some).map_err(|error| error.in_file(self.url(path)).into_outage())
    }

    /// Where a file lies on this machine too, so that reading it takes no request.
    pub fn copy_of(&self, file: &Object, context: &Context) -> Result<Option<PathBuf>> {
        let copy = self.ask_repository(&file.path, |repository, _| repository.copy_of(file, context))?.flatten();
        if let (None, Some(repository)) = (&copy, self.repository()) {
            repository.require_online().map_err(|error| error.in_file(self.url(&file.path)))?;
        }
        Ok(copy)
    }

    pub fn has_any_below(&self, folder: &Path, context: &Context) -> Result<bool> {
        let listed = self.ask_repository(folder, |repository, key| repository.is_folder(key, context))?;
        listed.map_or_else(|| self.has_keys_below(folder, context), Ok)
    }

    pub fn children(&self, folder: &Path, context: &Context) -> Result<Children> {
        let listed = self.ask_repository(folder, |repository, key| repository.children(key, context))?;
        listed.map_or_else(|| self.keys_in(folder, context), Ok)
    }

    pub fn descendants(&self, folder: &Path, context: &Context) -> Result<Vec<Object>> {
        let listed = self.ask_repository(folder, |repository, key| repository.descendants(key, context))?;
        listed.map_or_else(|| self.keys_below(folder, context), Ok)
    }

    /// The path with single slashes between its names.
    pub fn key(&self, path: &Path) -> Result<String> {
        let parts = path.to_str().unwrap_or_default().split('/').filter(|part| !matches!(*part, "" | "."));
        let parts = Vec::from_iter(parts);
        if parts.contains(&"..") {
            return Err(Error::data(self.url(path), "a path on a server cannot hold `..`", "rename it"));
        }
        Ok(parts.join("/"))
    }

    /// As a request names it. A web address keeps the escapes that it has, and a bucket's key has none.
    pub fn target(&self, path: &Path) -> Result<String> {
        let key = self.key(path)?;
        Ok(format!("/{}", if self.can_list() { s3::escape_key(&key) } else { complete_escapes(&key) }))
    }

    /// Any failure is an outage, and names `path`.
    pub fn send(&self, path: &Path, request: &Request, context: &Context) -> Result<Reply> {
        let reply = match &self.server {
            // A bucket sends an object as it was stored, however its uploader has labelled it.
            Server::S3(bucket) => bucket.send(request, context).map(|mut reply| {
                reply.headers.remove(CONTENT_ENCODING);
                reply
            }),
            Server::Google(bucket) => bucket.send(request, context),
            Server::Hub(repository) => repository.send(&self.key(path)?, request, context),
            Server::Web(transport) => transport.send(|| request.to_http(&self.origin), request.limit, context),
        };
        reply.inspect(|reply| self.cutoff.record(reply)).map_err(|error| error.in_file(self.url(path)).into_outage())
    }
}

/// The top itself has no slash at its end.
pub(super) fn below(top: impl Into<PathBuf>, path: &Path) -> PathBuf {
    if path.as_os_str().is_empty() { top.into() } else { top.into().join(path) }
}

/// Escapes what must be, among it a `%` that begins no escape.
fn complete_escapes(path: &str) -> String {
    let mut pieces = path.split('%');
    let mut whole = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let is_escape = piece.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
        whole += if is_escape { "%" } else { "%25" };
        whole += piece;
    }
    utf8_percent_encode(&whole, UNFIT_FOR_A_PATH).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_web_address_keeps_its_escapes_and_gets_those_that_it_lacks() {
        assert_eq!(complete_escapes("refs%2Fpr/%2B+ é#/100%"), "refs%2Fpr/%2B+%20%C3%A9%23/100%25");
    }
}
