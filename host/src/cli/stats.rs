use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use epifeed_core::recipe::{StatsOver, StatsSource};
use epifeed_core::{Dtype, FieldKind, Recipe};
use serde_json::{Map, Value};

use super::{Input, Named, Ray, Terminal};
use crate::bind::stats_episodes;
use crate::compat::rdt_stats;
use crate::error::AtPath;
use crate::formats::Choices;
use crate::runtime::Context;
use crate::stats::{self, Entry, Membership, Subject};
use crate::storage::{self, IfBusy, Location, Stage};
use crate::tools::cluster::Cluster;
use crate::{Error, Result};

/// Dimensions of a field that the table shows. The JSON has all.
const SHOWN_DIMENSIONS: usize = 64;

/// One dataset's, by field.
type Entries = BTreeMap<String, Entry>;

/// Compute each field's min, max, mean, std and quantiles
#[derive(clap::Args)]
pub(super) struct Stats {
    #[command(flatten)]
    input: Input,
    /// Take this recipe's fields, with the values that enter their `normalize`. It may be a mixture
    #[arg(long, value_name = "FILE")]
    recipe: Option<PathBuf>,
    /// Only these episodes, such as the sound ones that `check` lists
    #[arg(long, value_name = "0,2,5", value_delimiter = ',')]
    episodes: Option<Vec<i64>>,
    /// Include pictures, which means decoding all of them
    #[arg(long)]
    cameras: bool,
    /// Give RDT's dataset_stat.json entry for this name, over the recipe's anchors. --out keeps a file's other entries
    #[arg(long, value_name = "NAME", requires = "recipe", conflicts_with_all = ["episodes", "cameras", "address"])]
    rdt: Option<String>,
    /// The recipe's field that --rdt describes
    #[arg(long, value_name = "FIELD", default_value = "states", requires = "rdt")]
    field: String,
    /// Make the JSON openpi's norm_stats.json, of the recipe's fields `state` and `actions`
    #[arg(long, requires = "recipe", conflicts_with_all = ["cameras", "rdt"])]
    openpi: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Save the JSON, for a recipe's `stats` to name
    #[arg(long, value_name = "FILE.json")]
    out: Option<PathBuf>,
    #[command(flatten)]
    ray: Ray,
}

impl Stats {
    pub fn run(&self, terminal: &Arc<Terminal>, ray: Option<&Arc<dyn Cluster>>) -> Result<()> {
        let context = self.input.context(terminal)?;
        let mut recipe = self.input.recipe(self.recipe.as_ref(), terminal)?;
        if recipe.datasets.is_some() && (self.episodes.is_some() || self.rdt.is_some()) {
            let refusal = Error::usage("--episodes and --rdt are for one dataset, and the recipe is a mixture");
            return Err(refusal.with_remedy("run it on that dataset, or set stats_over = \"episodes\" in the recipe"));
        }
        if self.openpi {
            if recipe.datasets.is_some() {
                let refusal = Error::usage("--openpi is for one dataset, and the recipe is a mixture");
                return Err(refusal.with_remedy("run it on one dataset, and name its file in the mixture's `stats`"));
            }
            stats::openpi::keep_described_fields(&mut recipe)?;
        }
        if let Some(path) = &self.out {
            storage::require_writable(path)?;
        }
        if let Some(name) = &self.rdt {
            return self.run_for_rdt(name, &recipe, terminal, &context);
        }

        let datasets = self.input.datasets(&recipe)?;
        let of_dataset = |(position, dataset): (usize, &Named)| {
            let membership =
                recipe.datasets.as_ref().map(|members| Membership { position, path: &members[position].path });
            dataset.with(&context, |context| self.compute(dataset, membership, ray, terminal, context))
        };
        let mut tables: Vec<Entries> = datasets.iter().enumerate().map(of_dataset).collect::<Result<_>>()?;
        let computed = tables.iter_mut().enumerate().flat_map(|(position, entries)| {
            entries.iter_mut().map(move |(name, entry)| (position, name.as_str(), &mut entry.stats))
        });
        stats::pool(&recipe, computed, &context)?;

        let to_json = |entries: &Entries| Value::from_iter(entries.iter().map(|(name, entry)| (name, entry.to_json())));
        let json = match &recipe.datasets {
            Some(members) => {
                stats::mixture_file(members.iter().map(|member| &*member.path).zip(tables.iter().map(to_json)))
            }
            None if self.openpi => stats::openpi::file(&tables[0])?,
            None => to_json(&tables[0]),
        };
        let json = format!("{json:#}");
        if let Some(path) = &self.out {
            storage::write_atomically(path, format!("{json}\n").as_bytes())?;
        }
        if self.json {
            return terminal.print(&json);
        }
        for (position, (dataset, entries)) in datasets.iter().zip(&tables).enumerate() {
            dataset.print_heading(position, terminal)?;
            terminal.table(&table(entries))?;
        }
        Ok(())
    }

    fn compute(
        &self,
        dataset: &Named,
        membership: Option<Membership>,
        ray: Option<&Arc<dyn Cluster>>,
        terminal: &Terminal,
        context: &Context,
    ) -> Result<Entries> {
        let mut recipe = dataset.recipe.clone();
        let choices = match &self.episodes {
            None if recipe.stats_over == Some(StatsOver::Episodes) => Choices::of(&recipe),
            listed => Choices { episodes: listed.clone(), ..dataset.choices() },
        };
        let path = storage::Location::parse(&dataset.path)?.anchored(context)?;
        let source = Named { path: path.clone(), label: None, ..*dataset }.open(&choices, context)?;
        let runner = self.ray.runner(ray, &path, choices, &*source)?;
        recipe.episodes = match &self.episodes {
            None => stats_episodes(&*source, &recipe, context)?,
            listed => listed.clone(),
        };
        let mut fields = recipe.fields_of(source.catalog());
        let short = source.catalog().fields.iter().filter(|field| recipe.fields.is_none() && !field.lengths.is_empty());
        fields.extend(short.map(|field| (field.name.clone(), Default::default())));
        fields.retain(|_, field| field.is_stored() && field.summary.is_none());
        fields.retain(|name, field| {
            let stored = field
                .sources(name)
                .first()
                .and_then(|first| source.catalog().find(first).ok())
                .map(|at| &source.catalog().fields[at]);
            // A field that does not exist stays, to be refused by name.
            stored.is_none_or(|stored| {
                stored.dtype != Dtype::Text
                    && (stored.kind != FieldKind::Picture || self.cameras || field.normalize.is_some())
            })
        });
        recipe.fields = Some(fields.clone());
        let is_listed = |&episode: &u32| {
            recipe.episodes.as_ref().is_none_or(|listed| listed.contains(&source.episodes().number(episode as usize)))
        };
        let catalog =
            source.measured_catalog(&recipe, source.episodes().occupied().into_iter().find(is_listed), context)?;

        let mut entries = Entries::new();
        for (name, field) in &fields {
            let mut subject = Subject::new(&*source, &catalog, &recipe, name, field)?;
            subject.runner = runner.as_deref();
            subject.membership = membership;
            if !subject.is_tractable() && field.normalize.is_none() {
                terminal.message(&format!(
                    "leaving out {name:?}, which has no values or too many; a recipe can set stats_per = \"channel\""
                ));
                continue;
            }
            let origin = match recipe.stats_source(field) {
                StatsSource::Pooled if field.needs_stats() => StatsSource::Pooled,
                _ => StatsSource::Computed,
            };
            entries.insert(
                name.clone(),
                subject.entry(subject.obtain(&origin, &mut storage::Storage::default(), context)?),
            );
        }
        if fields.is_empty() {
            terminal.message("there are no fields of numbers; add --cameras for pictures");
        }
        Ok(entries)
    }

    fn run_for_rdt(&self, name: &str, recipe: &Recipe, terminal: &Arc<Terminal>, context: &Context) -> Result<()> {
        let compute =
            || rdt_stats::entry(&self.input.dataset, recipe, &self.field, name, &self.input.options(terminal));
        let Some(path) = &self.out else {
            let entries = Map::from_iter([(name.to_owned(), compute()?)]);
            return terminal.print(&format!("{:#}", Value::Object(entries)));
        };
        // A file that cannot be added to is refused before the work.
        saved_entries(&storage::destination(path)?, context)?;
        let entry = compute()?;
        // Runs for other datasets may have saved theirs meanwhile, or be doing so now.
        let stage = Stage::claim(path, IfBusy::Wait, None)?;
        let mut entries = saved_entries(stage.destination(), context)?;
        entries.insert(name.to_owned(), entry);
        let json = format!("{:#}", Value::Object(entries));
        fs::write(stage.fresh(), format!("{json}\n")).at(stage.destination())?;
        stage.commit()?;
        drop(stage);
        terminal.print(&json)
    }
}

fn table(entries: &Entries) -> Vec<[String; 8]> {
    let mut rows = vec![["field", "min", "max", "mean", "std", "q01", "q50", "q99"].map(String::from)];
    for (name, Entry { stats, .. }) in entries {
        let columns = [&stats.min, &stats.max, &stats.mean, &stats.std, &stats.q01, &stats.q50, &stats.q99];
        let count = stats.width();
        rows.extend((0..count.min(SHOWN_DIMENSIONS)).map(|at| {
            let label = if count == 1 { name.clone() } else { format!("{name}[{at}]") };
            let cell = |column: usize| columns[column].as_ref().map_or(String::new(), |numbers| rounded(numbers.0[at]));
            std::array::from_fn(|column| if column == 0 { label.clone() } else { cell(column - 1) })
        }));
        if count > SHOWN_DIMENSIONS {
            rows.push(std::array::from_fn(|column| {
                if column == 0 { format!("({} more)", count - SHOWN_DIMENSIONS) } else { String::new() }
            }));
        }
    }
    rows
}

fn saved_entries(path: &Path, context: &Context) -> Result<Map<String, Value>> {
    if path.try_exists().at(path)? { Location::local(path).read_json(context) } else { Ok(Map::new()) }
}

/// To five digits or so, keeping whole numbers whole.
fn rounded(value: f64) -> String {
    match value.abs() {
        _ if value.fract() == 0.0 && value.abs() < 1e15 => format!("{value}"),
        size @ 1e-3..1e15 => format!("{value:.0$}", (4.0 - size.log10().floor()).clamp(1.0, 6.0) as usize),
        _ => format!("{value:.3e}"),
    }
}
