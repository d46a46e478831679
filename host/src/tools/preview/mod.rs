//! What the preview page fetches: the catalog, raw rows and decoded frames. The page makes the samples itself.

mod export;
mod http;
mod routes;

use std::path::PathBuf;

use epifeed_core::{Field, FieldKind, Recipe};
use serde_json::{Value, json};

pub(crate) use self::export::Export;
pub(crate) use self::http::Server;
pub(crate) use self::routes::Live;
use super::check::check;
use crate::bind::BoundDataset;
use crate::codecs::grid::byte_count;
use crate::error::UnlessOutage;
use crate::formats::Choices;
use crate::runtime::{Context, Severity};
use crate::source::{Source, has_items};
use crate::storage::Location;
use crate::{Error, ErrorKind, Result};

/// Of `site.json` and the files beside it.
const SITE_VERSION: u32 = 1;
const MAX_COLUMN_BYTES: u64 = 512 << 20;

/// The page's files by name, from `build.rs`. None, where it was built without Node.
const PAGE: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/page.rs"));

fn require_page() -> Result<()> {
    if PAGE.is_empty() {
        let missing = Error::new(ErrorKind::Engine, "this build has no preview page");
        return Err(missing.with_remedy(
            "install Node with npm, run `rustup target add wasm32-unknown-unknown`, and install epifeed again",
        ));
    }
    Ok(())
}

/// The page runs the core alone, and the core reads no files.
fn require_previewable(recipe: &Recipe) -> Result<()> {
    match recipe.fields.iter().flatten().find(|(_, field)| field.embed.is_some()) {
        Some((name, _)) => {
            Err(Error::usage(format!("fields.{name}: the preview cannot read embeddings"))
                .with_remedy("leave out `embed`"))
        }
        None => Ok(()),
    }
}

/// `site.json`, without the keys that say where the dataset and the recipe came from.
fn site(bound: &BoundDataset, episodes: &[u32], context: &Context) -> Result<Value> {
    let BoundDataset { source, catalog, recipe, .. } = bound;
    let tasks = catalog.fields.iter().enumerate().find_map(|(position, field)| match &field.kind {
        FieldKind::Labels(texts) if field.name == Field::TASK => Some((position, texts)),
        _ => None,
    });
    let labels = match tasks {
        Some((field, _)) => first_labels(&**source, field, episodes, context)?,
        None => vec![None; episodes.len()],
    };
    let listed = episodes.iter().zip(labels).map(|(&position, label)| {
        let episode = catalog.episodes[position as usize];
        let name = catalog.names.get(position as usize);
        let task = tasks.zip(label).and_then(|((_, texts), label)| texts.get(label));
        json!({"position": position, "number": episode.number, "steps": episode.steps, "name": name, "task": task})
    });
    Ok(json!({
        "version": SITE_VERSION, "format": source.format(), "catalog": catalog, "recipe": recipe,
        "episodes": listed.collect::<Value>(),
    }))
}

/// Each episode's first label, unless it is damaged.
fn first_labels(
    source: &(dyn Source + 'static),
    field: usize,
    episodes: &[u32],
    context: &Context,
) -> Result<Vec<Option<usize>>> {
    let mut labels = Vec::from_iter(
        episodes.iter().map(|&episode| source.listed_task(episode as usize).map(|label| label as usize)),
    );
    if labels.iter().any(Option::is_some) {
        return Ok(labels);
    }
    // A block at a time, since a table's column is read whole however few rows are asked for.
    for segment in source.segments(field, episodes, context).unless_outage()?.unwrap_or_default() {
        let Ok(bytes) = source.read_rows(field, segment.rows.clone(), context).unless_outage()? else { continue };
        for episode in &segment.episodes {
            let first = segment.slice(&bytes, source.episodes().rows(*episode as usize)).first_chunk();
            labels[episodes.partition_point(|other| other < episode)] =
                first.map(|label| u32::from_le_bytes(*label) as usize);
        }
    }
    Ok(labels)
}

/// All of an episode's rows of a field that is no picture. Free text comes as a JSON list.
fn column(source: &(dyn Source + 'static), field: usize, episode: usize, context: &Context) -> Result<Vec<u8>> {
    let stored = &source.catalog().fields[field];
    let rows = source.rows_of(field, episode);
    if stored.kind == FieldKind::Picture || (rows.end - rows.start).saturating_mul(row_bytes(stored)) > MAX_COLUMN_BYTES
    {
        return Err(Error::usage(format!("{:?} is a picture, or too large to preview an episode of", stored.name)));
    }
    if !has_items(stored) {
        return if rows.is_empty() { Ok(Vec::new()) } else { source.read_rows(field, rows, context) };
    }
    Ok(json!(source.read_texts(field, rows, context)?).to_string().into())
}

fn row_bytes(field: &Field) -> u64 {
    byte_count(&field.shape, field.dtype).max(size_of::<u32>() as u64)
}

/// `check.json`. Files are named from the dataset's folder, as an export may be published.
fn findings(dataset: &Location, recipe: &Recipe, episodes: Option<&[u32]>, context: &Context) -> Result<Vec<u8>> {
    let root = PathBuf::from(dataset.parent());
    let report = check(dataset, &Choices::of(recipe), episodes, context)?;
    let findings = report.findings.iter().map(|(severity, error)| {
        json!({
            "severity": if *severity == Severity::Fault { "fault" } else { "note" }, "episode": error.episode(),
            "file": error.file().map(|file| file.strip_prefix(&root).unwrap_or(file).to_string_lossy()),
            "cause": error.cause(), "remedy": error.remedy(),
        })
    });
    Ok(json!({"findings": findings.collect::<Value>()}).to_string().into())
}
