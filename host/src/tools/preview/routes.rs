//! The live site. Addresses hold positions and never paths, so no request can name a file.

use std::sync::{Arc, Mutex};

use super::http::{Reply, Request, Server};
use super::open_dataset::OpenDataset;
use super::served::{Invocation, OnDisk, ServedSite};
use super::{PAGE, require_page};
use crate::Result;
use crate::runtime::Context;
use crate::runtime::sync::lock;

const JSON: &str = "application/json";
const BYTES: &str = "application/octet-stream";
const TEXT: &str = "text/plain; charset=utf-8";

type Body = (&'static str, Vec<u8>);

pub(crate) struct Live {
    invocation: Invocation,
    context: Context,
    served: Mutex<Arc<ServedSite>>,
    /// A recipe's statistics may take every core, so only one is resolved at a time.
    resolving: Mutex<()>,
}

impl Live {
    pub fn new(invocation: Invocation, context: Context) -> Result<Self> {
        require_page()?;
        let served = ServedSite::open(&invocation, OnDisk::read(&invocation, None, &context), &[], &context)?;
        Ok(Self { invocation, context, served: Mutex::new(Arc::new(served)), resolving: Mutex::default() })
    }

    pub fn serve(&self, server: &Server) {
        server.serve(|request| self.answer(request));
    }

    fn answer(&self, request: &Request) -> Result<Reply> {
        let served = lock(&self.served).clone();
        if request.stamp.as_ref().is_some_and(|stamp| *stamp != served.stamp) {
            return Ok(Reply::refusal(409, "the server has another dataset or recipe now; reload the page"));
        }
        let parts: Vec<&str> = request.path.split('/').collect();
        let found = match (&parts[..], &request.body) {
            (["resolve"], Some(text)) => {
                let _turn = lock(&self.resolving);
                let resolved =
                    served.resolve_edited(&self.invocation, &String::from_utf8_lossy(text), &self.context)?;
                Some((JSON, resolved.to_string().into()))
            }
            (_, Some(_)) => None,
            (["site.json"], _) => Some((JSON, self.reloaded().site.to_string().into())),
            (["stamp"], _) => Some((TEXT, self.present_stamp().into())),
            (["warnings.json"], _) => Some((JSON, served.read_warnings(&self.invocation)?.to_string().into())),
            ([name], _) if let Some(file) = page_file(name) => Some(file),
            (["datasets", position, parts @ ..], _) => {
                let dataset = position.parse().ok().and_then(|position: usize| served.datasets.get(position));
                dataset.map_or(Ok(None), |dataset| of_dataset(dataset, parts))?
            }
            (parts, _) => of_dataset(&served.datasets[0], parts)?,
        };
        Ok(found.map_or_else(
            || Reply::refusal(404, "the preview has no such address"),
            |(media_type, body)| Reply::found(media_type, body),
        ))
    }

    /// It waits for no other request while the recipe is as it was, so a page can tell a busy server from a lost one.
    fn present_stamp(&self) -> String {
        let served = lock(&self.served).clone();
        let is_same_recipe = self.recipe_on_disk(&served) == served.on_disk;
        if is_same_recipe { served.stamp.clone() } else { self.reloaded().stamp.clone() }
    }

    /// The site of the recipe and the datasets as they are on disk now.
    fn reloaded(&self) -> Arc<ServedSite> {
        let _turn = lock(&self.resolving);
        let served = lock(&self.served).clone();
        let on_disk = self.recipe_on_disk(&served);
        let is_same_recipe = on_disk == served.on_disk;
        let unchanged = Vec::from_iter(served.datasets.iter().filter(|dataset| !dataset.has_changed()).cloned());
        // A refusal is tried again, since its cause may have passed.
        if is_same_recipe && unchanged.len() == served.datasets.len() && !served.is_refusal() {
            return served;
        }
        let next = match ServedSite::open(&self.invocation, on_disk.clone(), &unchanged, &self.context) {
            Ok(opened) => Arc::new(opened),
            Err(_) if is_same_recipe && served.is_refusal() => return served,
            Err(error) => Arc::new(served.refusing(on_disk, &error)),
        };
        lock(&self.served).clone_from(&next);
        next
    }

    fn recipe_on_disk(&self, served: &ServedSite) -> OnDisk {
        OnDisk::read(&self.invocation, Some(&served.on_disk), &self.context)
    }
}

fn of_dataset(dataset: &OpenDataset, parts: &[&str]) -> Result<Option<Body>> {
    let Some((name, rest)) = parts.split_first() else { return Ok(None) };
    let numbers: Option<Vec<usize>> = rest.iter().map(|part| part.parse().ok()).collect();
    Ok(Some(match (*name, numbers.as_deref()) {
        ("check.json", Some([])) => (JSON, dataset.findings()?),
        ("tasks.json", Some([])) => (JSON, dataset.tasks()?),
        ("rows", Some(&[field, episode])) if dataset.has(field, episode) => (BYTES, dataset.column(field, episode)?),
        ("frame", Some(&[field, episode, step])) if dataset.has(field, episode) => {
            (BYTES, dataset.frame(field, episode, step as u64)?)
        }
        _ => return Ok(None),
    }))
}

fn page_file(name: &str) -> Option<Body> {
    let (name, bytes) = PAGE.iter().find(|(known, _)| *known == if name.is_empty() { "index.html" } else { name })?;
    let media_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("txt") => TEXT,
        Some("svg") => "image/svg+xml",
        Some("wasm") => "application/wasm",
        _ => BYTES,
    };
    Some((media_type, bytes.to_vec()))
}
