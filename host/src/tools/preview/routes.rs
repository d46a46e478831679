//! The live site. Addresses hold positions and never paths, so no request can name a file.

use std::path::Path;
use std::sync::Mutex;

use epifeed_core::FieldKind;
use once_cell::sync::OnceCell;
use serde_json::json;

use super::http::{Reply, Request, Server};
use super::{PAGE, column, findings, require_page, require_previewable, site};
use crate::api::Dataset;
use crate::bind::{self, Binding};
use crate::runtime::sync::lock;
use crate::source::Item;
use crate::storage::Location;
use crate::{Error, Result};

const JSON: &str = "application/json";
const BYTES: &str = "application/octet-stream";

pub(crate) struct Live {
    dataset: Dataset,
    location: Location,
    /// Where the recipe's paths start from, and the files that it names.
    recipe_folder: Location,
    named_files: Vec<String>,
    site: Vec<u8>,
    findings: OnceCell<Vec<u8>>,
    /// A recipe's statistics may take every core, so only one is resolved at a time.
    resolving: Mutex<()>,
}

impl Live {
    /// `path` and `recipe_file` are as the user typed them, and are those that `dataset` was opened with.
    pub fn new(dataset: Dataset, path: &Path, recipe_file: Option<&Path>) -> Result<Self> {
        let bound = &dataset.feed.datasets()[0];
        require_page().and_then(|()| require_previewable(&bound.recipe))?;
        let every_field = || {
            let tables =
                bound.recipe.fields_of(&bound.catalog).into_keys().map(|name| format!("[fields.{}]\n", json!(name)));
            Ok(tables.collect::<Vec<_>>().join("\n"))
        };
        let beside = Location::parse(recipe_file.unwrap_or(Path::new("recipe.toml")))?;
        let text = recipe_file.map_or_else(every_field, |_| beside.read_text(&dataset.context))?;
        let recipe_folder = beside.parent();
        let named_files = bind::named_files(&mut bind::parse_recipe(&text, &recipe_folder)?)
            .into_iter()
            .map(|file| file.clone())
            .collect();

        let mut site = site(bound, &bound.source.episodes().occupied(), &dataset.context)?;
        site["live"] = true.into();
        site["dataset"] = path.to_string_lossy().into();
        site["recipe_text"] = text.into();
        site["recipe_file"] = recipe_file.map(Path::to_string_lossy).into();
        Ok(Self {
            dataset,
            location: Location::parse(path)?,
            recipe_folder,
            named_files,
            site: site.to_string().into(),
            findings: OnceCell::new(),
            resolving: Mutex::default(),
        })
    }

    pub fn serve(&self, server: &Server) {
        server.serve(|request| self.answer(request));
    }

    fn answer(&self, request: &Request) -> Result<Reply> {
        let source = &*self.dataset.feed.datasets()[0].source;
        let context = &self.dataset.context;
        let parts: Vec<&str> = request.path.split('/').collect();
        let numbers: Option<Vec<usize>> = parts[1..].iter().map(|part| part.parse().ok()).collect();
        let exists = |field: usize, episode: usize| {
            field < source.catalog().fields.len() && episode < source.catalog().episodes.len()
        };
        let (media_type, body) = match (parts[0], numbers.as_deref(), &request.body) {
            ("resolve", Some([]), Some(text)) => (JSON, self.resolve(&String::from_utf8_lossy(text))?),
            ("site.json", Some([]), None) => (JSON, self.site.clone()),
            ("check.json", Some([]), None) => (JSON, self.findings.get_or_try_init(|| self.check())?.clone()),
            ("rows", Some(&[field, episode]), None) if exists(field, episode) => {
                (BYTES, column(source, field, episode, context)?)
            }
            ("frame", Some(&[field, episode, step]), None) if exists(field, episode) => {
                (BYTES, self.frame(field, episode, step as u64)?)
            }
            (name, Some([]), None) if let Some(file) = page_file(name) => file,
            _ => return Ok(Reply::refusal(404, "the preview has no such address")),
        };
        Ok(Reply { status: 200, media_type, body })
    }

    /// On half of the threads, so that the samples need not wait for it.
    fn check(&self) -> Result<Vec<u8>> {
        let context = &self.dataset.context;
        findings(
            &self.location,
            self.dataset.resolved_recipe(),
            None,
            &context.with_parallelism(context.parallelism().div_ceil(2)),
        )
    }

    fn resolve(&self, text: &str) -> Result<Vec<u8>> {
        let mut recipe = bind::parse_recipe(text, &self.recipe_folder)?;
        require_previewable(&recipe)?;
        if bind::named_files(&mut recipe).into_iter().any(|file| !self.named_files.contains(file)) {
            let refusal = Error::usage("an edited recipe may name only the files that the served one names");
            return Err(refusal.with_remedy("put the file in the recipe, and start the preview again"));
        }
        let _turn = lock(&self.resolving);
        let Dataset { feed, context, .. } = &self.dataset;
        if recipe.episode_layout != feed.binding.recipe.episode_layout {
            let refusal = Error::usage("episode_layout: the dataset was opened with another");
            return Err(refusal.with_remedy("start the preview again with this recipe"));
        }
        let binding = Binding::of_source(feed.datasets()[0].source.clone(), &recipe, None, context)?;
        Ok(json!({"catalog": binding.datasets[0].catalog, "recipe": binding.recipe}).to_string().into())
    }

    /// The length of a JSON head as `u32`, the head, and the planes.
    fn frame(&self, field: usize, episode: usize, step: u64) -> Result<Vec<u8>> {
        let source = &*self.dataset.feed.datasets()[0].source;
        let mut body = Vec::new();
        let rows = source.rows_of(field, episode);
        let stored = &source.catalog().fields[field];
        if (stored.kind != FieldKind::Picture && stored.shape_as_picture().is_none()) || step >= rows.end - rows.start {
            return Err(Error::usage(format!("the field has no picture at step {step}")));
        }
        let mut pack = |_, item: Item| {
            if let Item::Frame(frame) = item {
                let planes: Vec<_> = frame
                    .planes
                    .iter()
                    .map(|plane| json!({"stride": plane.stride, "length": plane.bytes.len()}))
                    .collect();
                let head = json!({"format": frame.format, "planes": planes}).to_string();
                body = [&(head.len() as u32).to_le_bytes(), head.as_bytes()].concat();
                frame.planes.iter().for_each(|plane| body.extend(plane.bytes));
            }
            Ok(())
        };
        source.read_as_items(field, &[rows.start + step], &mut pack, &self.dataset.context)?;
        Ok(body)
    }
}

fn page_file(name: &str) -> Option<(&'static str, Vec<u8>)> {
    let (name, bytes) = PAGE.iter().find(|(known, _)| *known == if name.is_empty() { "index.html" } else { name })?;
    let media_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        Some("wasm") => "application/wasm",
        _ => BYTES,
    };
    Some((media_type, bytes.to_vec()))
}
