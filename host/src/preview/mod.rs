//! What the preview page fetches: the catalog, raw rows and decoded frames. The page makes the samples itself.

mod export;
mod http;
mod routes;

use std::path::{Path, PathBuf};

use epifeed_core::{Field, FieldKind};
use serde_json::{Value, json};

pub(crate) use self::export::Export;
pub(crate) use self::http::Server;
pub(crate) use self::routes::Live;
use crate::feed::Member;
use crate::parallel::Crew;
use crate::source::{Item, Source, has_items};
use crate::watch::{Severity, Watch};
use crate::{Error, ErrorKind, Recipe, Result};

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
fn site(member: &Member, episodes: &[u32], watch: &Watch) -> Value {
    let Member { source, catalog, recipe, .. } = member;
    let tasks = catalog.fields.iter().enumerate().find_map(|(position, field)| match &field.kind {
        FieldKind::Labels(texts) if field.name == Field::TASK => Some((position, texts)),
        _ => None,
    });
    // A block at a time, since a table's column is read whole however few rows are asked for.
    let mut labels = vec![None; episodes.len()];
    let segments = tasks.and_then(|(field, _)| Some((field, source.segments(field, episodes, watch).ok()?)));
    for (field, segment) in
        segments.iter().flat_map(|(field, segments)| segments.iter().map(move |segment| (*field, segment)))
    {
        let Ok(bytes) = source.read_rows(field, segment.rows.clone(), watch) else { continue };
        for episode in &segment.episodes {
            let first = segment.slice(&bytes, source.episodes().rows(*episode as usize)).first_chunk();
            labels[episodes.partition_point(|other| other < episode)] =
                first.map(|label| u32::from_le_bytes(*label) as usize);
        }
    }
    let listed = episodes.iter().zip(labels).map(|(&position, label)| {
        let (episode, name) = (catalog.episodes[position as usize], catalog.names.get(position as usize));
        let task = tasks.zip(label).and_then(|((_, texts), label)| texts.get(label));
        json!({"position": position, "number": episode.number, "steps": episode.steps, "name": name, "task": task})
    });
    json!({
        "version": SITE_VERSION, "format": source.format(), "catalog": catalog, "recipe": recipe,
        "episodes": listed.collect::<Value>(),
    })
}

/// All of an episode's rows of a field that is no picture. Free text comes as a JSON list.
fn column(source: &(dyn Source + 'static), field: usize, episode: usize, watch: &Watch) -> Result<Vec<u8>> {
    let (stored, rows) = (&source.catalog().fields[field], source.rows_of(field, episode));
    if stored.kind == FieldKind::Picture || (rows.end - rows.start).saturating_mul(row_bytes(stored)) > MAX_COLUMN_BYTES
    {
        return Err(Error::usage(format!("{:?} is a picture, or too large to preview an episode of", stored.name)));
    }
    if !has_items(stored) {
        return if rows.is_empty() { Ok(Vec::new()) } else { source.read_rows(field, rows, watch) };
    }
    let mut texts = Vec::new();
    let mut keep = |_, item: Item| {
        if let Item::Text(text) = item {
            texts.push(String::from_utf8_lossy(text).into_owned());
        }
        Ok(())
    };
    source.read_all_items(field, rows, &mut keep, watch)?;
    Ok(json!(texts).to_string().into())
}

fn row_bytes(field: &Field) -> u64 {
    crate::grid::byte_count(&field.shape, field.dtype).max(size_of::<u32>() as u64)
}

/// `check.json`. Files are named from the dataset's folder, as an export may be published.
fn findings(dataset: &Path, episodes: Option<&[u32]>, crew: &Crew) -> Result<Vec<u8>> {
    let root: PathBuf = crate::files::absolute(dataset)?.with_file_name("");
    let report = crate::check::check(dataset, episodes, crew)?;
    let findings = report.findings.iter().map(|(severity, error)| {
        json!({
            "severity": if *severity == Severity::Fault { "fault" } else { "note" }, "episode": error.episode(),
            "file": error.file().map(|file| file.strip_prefix(&root).unwrap_or(file).to_string_lossy()),
            "cause": error.cause(), "remedy": error.remedy(),
        })
    });
    Ok(json!({"findings": findings.collect::<Value>()}).to_string().into())
}
