use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde_json::json;

use super::{Disk, Input, Ray, Terminal};
use crate::api::Dataset;
use crate::formats::Choices;
use crate::runtime::Options;
use crate::storage::{Inventory, Location, ShelfSummary, describe_bytes};
use crate::tools::cluster::Cluster;
use crate::tools::fill::Fill;
use crate::{Error, ErrorKind, Result};

/// Fill, list or free the disk cache
#[derive(clap::Args)]
pub(super) struct Cache {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    Fill(FillCache),
    /// Show what the disk cache holds, by dataset
    Info {
        #[command(flatten)]
        selection: Selection,
        /// Print JSON: the `bytes` in all, and `shelves`, one for each field in each preparation, with its `dataset`,
        /// `contents`, `entries`, `bytes` and `last_used`
        #[arg(long)]
        json: bool,
    },
    /// Delete what the disk cache holds. A run that is using it goes on, and decodes again
    Clear(Selection),
}

/// Decode all that a recipe's samples need, so that training decodes nothing
///
/// What is there already is left alone, so a fill that was stopped goes on where it was.
/// At the budget it stops with exit status 0. Damaged data, or a disk that takes no more, gives exit status 1, and what
/// was written stays.
#[derive(clap::Args)]
struct FillCache {
    #[command(flatten)]
    input: Input,
    /// The TOML or JSON recipe that training will use [default: one step of every field]
    #[arg(long, value_name = "FILE")]
    recipe: Option<PathBuf>,
    #[command(flatten)]
    disk: Disk,
    #[command(flatten)]
    ray: Ray,
}

#[derive(clap::Args)]
struct Selection {
    /// Only this dataset, or those below this folder, which need not exist any more [default: all]
    dataset: Option<PathBuf>,
    /// The disk cache's folder [default: $EPIFEED_DISK_CACHE]
    #[arg(long, value_name = "FOLDER")]
    disk_cache: Option<PathBuf>,
}

impl Cache {
    pub fn run(&self, terminal: &Arc<Terminal>, ray: Option<&Arc<dyn Cluster>>) -> Result<()> {
        match &self.action {
            Action::Fill(fill) => fill.run(terminal, ray),
            Action::Info { selection, json } => show(&selection.inventory(terminal)?, *json, terminal),
            Action::Clear(selection) => {
                let inventory = selection.inventory(terminal)?;
                let bytes = inventory.bytes();
                if !inventory.is_empty() {
                    inventory.clear(&Options::default().context()?)?;
                }
                terminal.print(&format!("freed {}", describe_bytes(bytes)))
            }
        }
    }
}

fn no_folder() -> Error {
    Error::usage("no disk cache is named").with_remedy("give --disk-cache FOLDER, or set EPIFEED_DISK_CACHE")
}

impl Selection {
    fn inventory(&self, terminal: &Terminal) -> Result<Inventory> {
        let folder = self.disk_cache.clone().or(Options::default().disk_cache).ok_or_else(no_folder)?;
        let dataset = self.dataset.as_ref().map(Location::parse).transpose()?;
        let inventory = Inventory::take(&folder, dataset.as_ref())?;
        if inventory.is_empty() {
            let of = dataset.map_or(String::new(), |dataset| format!(" of {dataset}"));
            terminal.message(&format!("{} holds no entries{of}", folder.display()));
        }
        Ok(inventory)
    }
}

fn show(inventory: &Inventory, as_json: bool, terminal: &Terminal) -> Result<()> {
    let summaries = inventory.summaries();
    let last_used = |shelf: &ShelfSummary| {
        // The format has no room for times before 1970 or after 9999.
        let latest = SystemTime::now() + Duration::from_secs(86_400);
        humantime::format_rfc3339_seconds(shelf.last_used.clamp(SystemTime::UNIX_EPOCH, latest)).to_string()
    };
    if as_json {
        let describe = |shelf: &ShelfSummary| {
            json!({
                "dataset": shelf.dataset, "contents": shelf.contents, "entries": shelf.entries, "bytes": shelf.bytes,
                "last_used": last_used(shelf),
            })
        };
        let shelves = Vec::from_iter(summaries.iter().map(describe));
        return terminal.print(&format!("{:#}", json!({"bytes": inventory.bytes(), "shelves": shelves})));
    }
    for shelves in summaries.chunk_by(|a, b| a.dataset == b.dataset) {
        let dataset = Some(&*shelves[0].dataset).filter(|name| !name.is_empty()).unwrap_or("an unknown dataset");
        terminal.print(&format!("{dataset}: {}", describe_bytes(shelves.iter().map(|shelf| shelf.bytes).sum())))?;
        let row = |shelf: &ShelfSummary| {
            let entries = format!("{} entries", shelf.entries);
            [
                format!("  {}", shelf.contents),
                entries,
                describe_bytes(shelf.bytes),
                format!("used {}", last_used(shelf)),
            ]
        };
        terminal.table(&Vec::from_iter(shelves.iter().map(row)))?;
    }
    terminal.print(&format!("in all: {}", describe_bytes(inventory.bytes())))
}

impl FillCache {
    fn run(&self, terminal: &Arc<Terminal>, ray: Option<&Arc<dyn Cluster>>) -> Result<()> {
        let options = self.disk.added_to(self.input.options(terminal));
        if options.disk_cache_bytes == Some(0) {
            return Err(Error::usage("--disk-cache-bytes is 0, which leaves nothing to fill"));
        }
        options.disk_cache.as_ref().ok_or_else(no_folder)?;
        let dataset =
            Dataset::open(&self.input.dataset, &self.input.recipe(self.recipe.as_ref(), terminal)?, &options)?;
        let Dataset { feed, context, .. } = &dataset;
        let disk = feed.disk_cache().ok_or_else(no_folder)?;
        let rows: u64 = feed.cached_inputs().map(|bound| bound.steps).sum();
        terminal.message(&format!(
            "the recipe's {rows} entries take up to about {}, and {} may hold {}",
            describe_bytes(feed.shelvable_bytes()),
            disk.folder().display(),
            describe_bytes(disk.budget())
        ));

        let mut added = 0;
        let mut unfit = 0;
        for member in feed.datasets() {
            let context = &context.about(member.label.as_ref());
            let path = member.location.anchored(context)?;
            let runner = self.ray.runner(ray, &path, Choices::of(&member.recipe), &*member.source)?;
            for bound in feed.cached_inputs().filter(|bound| Arc::ptr_eq(&bound.sampler, &member.sampler)) {
                let Some(fill) = Fill::survey(bound, context)? else { continue };
                fill.run(runner.as_deref(), context)?;
                added += fill.lacking_rows();
                unfit += fill.unfit_rows;
                if disk.has_failed() {
                    return Err(stopped(disk.folder()));
                }
                if disk.has_filled_up() {
                    return terminal.print(
                        "the cache is full, so training will decode the rest; raise --disk-cache-bytes to hold it all",
                    );
                }
            }
        }
        if unfit > 0 {
            terminal.message(&format!(
                "warning: {unfit} rows are left out, as their files are absent, or a change to them might go unseen"
            ));
        }
        terminal.print(&format!(
            "done: {added} entries were added, and {} were there already",
            rows.saturating_sub(added + unfit)
        ))
    }
}

/// The cause has been given as a warning.
fn stopped(folder: &Path) -> Error {
    let error = Error::new(ErrorKind::Io(std::io::ErrorKind::Other), "the disk cache was not filled");
    error.in_file(folder).with_remedy("run this again, which keeps what is there")
}
