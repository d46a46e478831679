//! The Hub's two calls: the commit of a revision, and the listing of a folder.

use std::collections::HashSet;

use http::Method;
use http::header::LINK;
use serde::Deserialize;
use url::Url;

use super::client::{Client, odd_reply};
use super::name::is_commit;
use super::tree::{Listing, Node, Scope};
use crate::Result;
use crate::runtime::Context;
use crate::storage::message::{Reply, Request};
use crate::storage::s3::escape_key;

const MAX_REPLY_BYTES: u64 = 256 << 20;

#[derive(Deserialize)]
struct Revision {
    sha: String,
}

#[derive(Deserialize)]
struct Listed {
    #[serde(rename = "type")]
    kind: String,
    path: String,
    #[serde(default)]
    size: u64,
    oid: Option<String>,
    lfs: Option<LargeFile>,
}

#[derive(Deserialize)]
struct LargeFile {
    oid: String,
}

/// The address of the next page, which may be relative.
fn next_link(reply: &Reply) -> Option<&str> {
    let headers = reply.headers.get_all(LINK).into_iter().filter_map(|header| header.to_str().ok());
    let mut links = headers.flat_map(|header| header.split('<')).filter_map(|link| link.split_once('>'));
    links.find(|(_, parameters)| parameters.replace('"', "").contains("rel=next")).map(|(address, _)| address)
}

impl Client {
    fn call(&self, url: Url, context: &Context) -> Result<(Url, Reply)> {
        let request = Request { method: Method::GET, target: String::new(), range: None, limit: MAX_REPLY_BYTES };
        let (url, reply) = self.send(url, &request, context)?;
        Ok((url, reply.decoded(MAX_REPLY_BYTES)?))
    }

    pub fn commit_of(&self, id: &str, revision: &str, context: &Context) -> Result<String> {
        // Without `expand`, the reply would name every file.
        let escaped = escape_key(revision).replace('/', "%2F");
        let (_, reply) = self.call(self.url(&format!("/api/datasets/{id}/revision/{escaped}?expand=sha")), context)?;
        if !reply.is_whole_file() {
            return Err(self.refusal(&reply, id, revision));
        }
        let commit = serde_json::from_str(&reply.text()).ok().map(|Revision { sha }| sha);
        commit.filter(|commit| is_commit(commit)).ok_or_else(|| odd_reply("names no commit"))
    }

    /// It is empty if there is no such folder.
    pub fn list(&self, id: &str, commit: &str, scope: &Scope, context: &Context) -> Result<Listing> {
        let folder = format!("/api/datasets/{id}/tree/{commit}/{}", escape_key(&scope.folder));
        let mut next = Some(self.url(&format!("{}?recursive={}", folder.trim_end_matches('/'), scope.is_deep)));
        let mut listing = Listing::new(scope.clone());
        let mut followed = HashSet::new();
        while let Some(page) = next {
            if !followed.insert(page.clone()) {
                return Err(odd_reply("leads back to an earlier page of the listing"));
            }
            let (page, reply) = self.call(page, context)?;
            if reply.lacks_entry() && followed.len() == 1 {
                break;
            }
            if !reply.is_whole_file() {
                return Err(self.refusal(&reply, id, commit));
            }
            let entries: Vec<Listed> = serde_json::from_str(&reply.text()).map_err(|_| odd_reply("is no listing"))?;
            for Listed { kind, path, size, oid, lfs } in entries {
                // A gated dataset shows asterisks for its hashes to those who have no access.
                let is_hash = |hash: &String| hash.bytes().all(|byte| byte.is_ascii_hexdigit());
                let hash =
                    lfs.map(|large| large.oid).into_iter().chain(oid).find(is_hash).unwrap_or_else(|| commit.into());
                let node = if kind == "directory" { Node::Folder } else { Node::File { length: size, hash } };
                if !listing.insert(path, node) {
                    return Err(odd_reply("lists files from outside the folder"));
                }
            }
            next =
                next_link(&reply).map(|link| page.join(link)).transpose().map_err(|_| odd_reply("has a bad link"))?;
        }
        Ok(listing)
    }
}
