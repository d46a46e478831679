use std::path::PathBuf;
use std::sync::Arc;

use epifeed_core::{FieldKind, Group};

use super::recipe_template::recipe_template;
use super::{Input, Terminal, print_reports};
use crate::Result;
use crate::api::Info;
use crate::runtime::Context;
use crate::source::Source;

/// Show a dataset's format, episodes and fields
///
/// It reads the metadata and one picture of each camera. The first time, it also indexes the shards of RLDS.
#[derive(clap::Args)]
pub(super) struct Inspect {
    #[command(flatten)]
    input: Input,
    /// Show each dataset of this mixture
    #[arg(long, value_name = "FILE")]
    recipe: Option<PathBuf>,
    /// Print JSON, with each episode's number, length and files
    #[arg(long)]
    json: bool,
    /// Print a commented starter recipe for this dataset, as TOML
    #[arg(long, conflicts_with_all = ["recipe", "json"])]
    recipe_template: bool,
}

impl Inspect {
    pub fn run(&self, terminal: &Arc<Terminal>) -> Result<()> {
        let context = self.input.context(terminal)?;
        let recipe = self.input.recipe(self.recipe.as_ref(), terminal)?;
        let mut reports = Vec::new();
        for (position, dataset) in self.input.datasets(&recipe)?.iter().enumerate() {
            dataset.with(&context, |context| {
                let source = dataset.open(&dataset.choices(), context)?;
                warn_of_unopened(&*source, context);
                let info = Info::new(&*source, context)?;
                if self.json {
                    reports.push(info.to_json());
                    return Ok(());
                }
                if self.recipe_template {
                    return terminal.print(&recipe_template(&info.catalog, recipe.episode_layout.as_deref()));
                }
                dataset.print_heading(position, terminal)?;
                print_tables(&info, terminal)
            })?;
        }
        if self.json { print_reports(&recipe, reports, terminal) } else { Ok(()) }
    }
}

/// Each counts as one step, which would pass for a short episode.
fn warn_of_unopened(source: &(dyn Source + 'static), context: &Context) {
    let lone_steps = source.catalog().episodes.iter().enumerate().filter(|(_, episode)| episode.steps == 1);
    let mut failures = lone_steps.filter_map(|(position, _)| source.require_opened(position).err());
    if let Some(first) = failures.next() {
        let count = 1 + failures.count();
        context
            .warn_every_time(&format!("{count} of the episodes cannot be opened, and count as one step each: {first}"));
    }
}

fn print_tables(info: &Info, terminal: &Terminal) -> Result<()> {
    let Info { source, catalog, .. } = info;
    let lengths = || catalog.episodes.iter().map(|episode| episode.steps);
    let spread = lengths().min().zip(lengths().max()).filter(|_| catalog.episodes.len() > 1);
    let mut summary = vec![
        ["format".into(), source.format().into()],
        ["episodes".into(), info.episodes().to_string()],
        [
            "steps".into(),
            format!(
                "{}{}",
                catalog.steps(),
                spread.map_or(String::new(), |(min, max)| format!(" ({min} to {max} an episode)"))
            ),
        ],
    ];
    summary.splice(1..1, source.episode_layouts().iter().map(|layout| ["episode layout".into(), layout.clone()]));
    let split = source.splits().map(|splits| format!("{} (of {})", splits.chosen, splits.all.join(", ")));
    summary.splice(1..1, split.map(|split| ["split".into(), split]));
    summary.extend((catalog.variants() > 1).then(|| ["variants".into(), catalog.variants().to_string()]));
    summary.extend(catalog.fps.map(|fps| ["fps".into(), ((fps * 1000.0).round() / 1000.0).to_string()]));
    summary.extend(
        info.tasks().first().map(|first| ["tasks".into(), format!("{}, such as {first:?}", info.tasks().len())]),
    );
    terminal.table(&summary)?;
    terminal.print("")?;
    let fields = catalog.fields.iter().map(|field| {
        let notes = [
            (field.kind == FieldKind::Picture, "picture"),
            (field.per_episode, "one an episode"),
            (!field.lengths.is_empty(), "lacks some rows"),
            (field.has_final_row, "has a final row"),
        ];
        let notes: Vec<&str> = notes.iter().filter_map(|&(holds, note)| holds.then_some(note)).collect();
        [field.name.clone(), field.dtype.to_string(), format!("{:?}", field.shape), notes.join(", ")]
    });
    terminal
        .table(&[["field", "dtype", "shape", ""].map(String::from)].into_iter().chain(fields).collect::<Vec<_>>())?;
    if !catalog.groups.is_empty() {
        let groups = catalog
            .groups
            .iter()
            .map(|(name, Group { field, start, stop })| [name.clone(), format!("{field}[{start}:{stop}]")]);
        terminal.print("")?;
        terminal.table(&Vec::from_iter([["group", "dimensions"].map(String::from)].into_iter().chain(groups)))?;
    }
    catalog
        .unavailable
        .iter()
        .try_for_each(|(name, reason)| terminal.print(&format!("\n{name} cannot be read: {reason}")))
}
