//! Listing a bucket's keys, page by page.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use http::Method;
use serde::Deserialize;

use super::query;
use crate::runtime::Context;
use crate::storage::connection::Connection;
use crate::storage::listing::Children;
use crate::storage::message::Request;
use crate::storage::refusal::failure;
use crate::storage::remote::Object;
use crate::{Error, Result};

const MAX_PAGE_BYTES: u64 = 256 << 20;

/// The parameters that ask for a page.
type Cursor = Vec<(&'static str, String)>;

/// Any other document, such as a proxy's page, would pass for an empty listing.
#[derive(Deserialize)]
enum Document {
    ListBucketResult(Page),
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Page {
    contents: Vec<Listed>,
    common_prefixes: Vec<Prefix>,
    is_truncated: String,
    next_continuation_token: String,
    next_marker: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Listed {
    key: String,
    size: u64,
    #[serde(rename = "ETag")]
    tag: Option<String>,
    last_modified: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Prefix {
    prefix: String,
}

impl Page {
    fn names(&self) -> impl Iterator<Item = &String> {
        let folders = self.common_prefixes.iter().map(|folder| &folder.prefix);
        self.contents.iter().map(|file| &file.key).chain(folders)
    }

    /// Nothing after the last page. A server of the first version gives no token, and goes on from a key.
    fn cursor(&self) -> Option<Cursor> {
        if !self.next_continuation_token.is_empty() {
            return Some(vec![("continuation-token", self.next_continuation_token.clone())]);
        }
        if !self.is_truncated.trim().eq_ignore_ascii_case("true") {
            return None;
        }
        let marker = Some(&self.next_marker).filter(|marker| !marker.is_empty()).or(self.names().max());
        Some(marker.map_or_else(Vec::new, |key| vec![("marker", key.clone()), ("start-after", key.clone())]))
    }
}

/// Whether a key has a part that is empty, `.` or `..`. No path stands for it.
pub(in crate::storage) fn is_stray(key: &Path) -> bool {
    key.to_str().is_none_or(|key| key.split('/').any(|part| matches!(part, "" | "." | "..")))
}

impl Connection {
    /// Hands `visit` every page until it breaks off. A missing bucket is an error.
    fn pages(
        &self,
        folder: &Path,
        is_shallow: bool,
        context: &Context,
        mut visit: impl FnMut(Page) -> ControlFlow<()>,
    ) -> Result<()> {
        if !self.can_list() {
            return Err(self.cannot_list(folder));
        }
        let key = self.key(folder)?;
        let prefix = if key.is_empty() { key } else { format!("{key}/") };
        let mut parameters = vec![("list-type", "2".to_owned()), ("prefix", prefix.clone())];
        parameters.extend(is_shallow.then(|| ("delimiter", "/".to_owned())));
        let mut cursor = Cursor::new();
        let mut followed = BTreeSet::new();
        while followed.insert(cursor.clone()) {
            let page = self.page(folder, &[parameters.clone(), cursor].concat(), context)?;
            if !page.names().all(|name| name.starts_with(&prefix)) {
                return Err(self.bad_listing(folder, "holds keys from outside the folder"));
            }
            let next = page.cursor();
            match (visit(page), next) {
                (ControlFlow::Continue(()), Some(next)) => cursor = next,
                _ => return Ok(()),
            }
        }
        Err(self.bad_listing(folder, "is cut short, and does not lead on to its next page"))
    }

    fn page(&self, folder: &Path, parameters: &[(&str, String)], context: &Context) -> Result<Page> {
        let target = format!("?{}", query(parameters));
        let request = Request { method: Method::GET, target, range: None, limit: MAX_PAGE_BYTES };
        let reply = self.send(folder, &request, context)?;
        if reply.is_absent() {
            let missing =
                failure(io::ErrorKind::NotFound, "there is no such bucket", "check its name and the endpoint");
            return Err(missing.in_file(self.url(folder)));
        }
        if !reply.is_whole_file() {
            return Err(reply.refusal().in_file(self.url(folder)));
        }
        match quick_xml::de::from_str::<Document>(&reply.text()) {
            Ok(Document::ListBucketResult(page)) => Ok(page),
            Err(_) => Err(self.bad_listing(folder, "is not a whole listing in S3's form")),
        }
    }

    fn bad_listing(&self, folder: &Path, fault: &str) -> Error {
        let cause = format!("the server's reply to a listing {fault}");
        failure(io::ErrorKind::Other, cause, "check the endpoint, and any proxy before it").in_file(self.url(folder))
    }

    pub fn has_keys_below(&self, folder: &Path, context: &Context) -> Result<bool> {
        let mut found = false;
        self.pages(folder, false, context, |page| {
            found = page.names().next().is_some();
            if found { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        Ok(found)
    }

    pub fn keys_in(&self, folder: &Path, context: &Context) -> Result<Children> {
        let mut children = Children::default();
        let path = |key: &str| Some(PathBuf::from(key)).filter(|path| !is_stray(path) && path != folder);
        self.pages(folder, true, context, |page| {
            let folders = page.common_prefixes.iter().map(|found| found.prefix.as_str());
            children.folders.extend(folders.filter_map(|key| path(key.strip_suffix('/').unwrap_or(key))));
            children.files.extend(page.contents.iter().filter_map(|found| path(&found.key)));
            ControlFlow::Continue(())
        })?;
        Ok(children)
    }

    /// Stray keys too, but not the empty objects that stand for folders.
    pub fn keys_below(&self, folder: &Path, context: &Context) -> Result<Vec<Object>> {
        // Pages may overlap.
        let mut objects = BTreeMap::new();
        self.pages(folder, false, context, |page| {
            for Listed { key, size, tag, last_modified } in page.contents {
                if !key.ends_with('/') {
                    let tag = tag.filter(|tag| !tag.is_empty());
                    let object =
                        Object { path: PathBuf::from(&key), length: size, tag, time: last_modified, is_settled: false };
                    objects.insert(key, object);
                }
            }
            ControlFlow::Continue(())
        })?;
        Ok(objects.into_values().collect())
    }
}
