//! The `epifeed` command. Results go to standard output, and all else to standard error.

mod bench;
mod cache;
mod check;
mod component;
mod contact_sheet;
mod convert;
mod inspect;
mod preview;
mod recipe_template;
mod sample;
mod stats;
mod terminal;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand};
use epifeed_core::Recipe;
use serde_json::Value;

pub use self::terminal::Terminal;
use crate::api::Dataset;
use crate::bind::{load_recipe, with_episode_layout};
use crate::codecs::video::VideoReader;
use crate::formats::Choices;
use crate::runtime::tasks::TaskRunner;
use crate::runtime::{Context, Engine, Options};
use crate::source::Source;
use crate::storage::Location;
use crate::tools::cluster::{Cluster, ClusterRunner};
use crate::{Error, ErrorKind, Result, formats};

const BAD_DATA: u8 = 1;
const BAD_USAGE: u8 = 2;

/// Seeded training batches from recorded episodes, read in place
#[derive(Parser)]
#[command(
    name = "epifeed",
    bin_name = "epifeed",
    version,
    after_help = "Exit status: 0 on success, 1 for bad data, 2 for bad usage."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Inspect(inspect::Inspect),
    Sample(sample::Sample),
    Stats(stats::Stats),
    Check(check::Check),
    Preview(preview::Preview),
    Convert(convert::Convert),
    Bench(bench::Bench),
    Cache(cache::Cache),
    Component(component::Component),
}

/// The arguments of every command.
#[derive(Args)]
struct Input {
    /// A LeRobot or RLDS dataset, a zarr replay buffer, a raw Diffusion Policy recording, an LMDB, or HDF5 files or
    /// videos, as a path or an s3://, gs://, hf:// or https:// URL. PATH#NAME chooses a split of RLDS. For a mixture,
    /// the folder that its paths start from
    dataset: PathBuf,
    /// How HDF5 files divide into episodes, in the words that `inspect` shows; wins over the recipe's [default: told
    /// from their structure]
    #[arg(long, value_name = "LAYOUT")]
    episode_layout: Option<String>,
    /// Threads for reading and decoding [default: one for each core of this process's share]
    #[arg(long, value_name = "T")]
    threads: Option<usize>,
}

/// The arguments of the commands that make samples.
#[derive(Args)]
struct Sampling {
    #[command(flatten)]
    input: Input,
    /// A TOML or JSON recipe [default: one step of every field]
    #[arg(long, value_name = "FILE")]
    recipe: Option<PathBuf>,
    /// Keys the order and every random choice
    #[arg(long, value_name = "S", default_value_t = 0)]
    seed: u64,
    /// Where the core runs; both give the same bytes
    #[arg(long, default_value = "native", value_parser = PossibleValuesParser::new(["native", "wasm"]).try_map(|name| name.parse::<Engine>()))]
    engine: Engine,
    #[command(flatten)]
    disk: Disk,
}

/// The arguments of the commands that fill the disk cache.
#[derive(Args)]
struct Disk {
    /// A folder on a local disk that keeps decoded pictures for all epochs, ranks and runs [default:
    /// $EPIFEED_DISK_CACHE]
    #[arg(long, value_name = "FOLDER")]
    disk_cache: Option<PathBuf>,
    /// The most that it may hold; 0 turns it off [default: half of the room on its disk]
    #[arg(long, value_name = "BYTES", value_parser = byte_count)]
    disk_cache_bytes: Option<u64>,
}

/// The argument of the commands that a cluster can share.
#[derive(Args)]
struct Ray {
    /// Spread the work over a Ray cluster, with the same result. Its nodes need the dataset at the same path or URL
    #[arg(long = "ray", value_name = "ADDRESS", num_args = 0..=1, require_equals = true, default_missing_value = "auto")]
    address: Option<String>,
}

/// Sizes are often written as 4e9.
fn byte_count(text: &str) -> std::result::Result<u64, &'static str> {
    let written_short = || text.parse::<f64>().ok().filter(|bytes| *bytes >= 0.0 && bytes.fract() == 0.0);
    text.parse().ok().or_else(|| Some(written_short()? as u64)).ok_or("give a whole number, such as 500000 or 4e9")
}

impl Input {
    fn options(&self, terminal: &Arc<Terminal>) -> Options {
        Options { threads: self.threads, disk_cache: None, observer: terminal.clone(), ..Options::default() }
    }

    fn context(&self, terminal: &Arc<Terminal>) -> Result<Context> {
        self.options(terminal).context()
    }

    fn location(&self) -> Result<Location> {
        Location::parse(&self.dataset)
    }

    /// The recipe in `file`, or the default, with this command's layout.
    fn recipe(&self, file: Option<&PathBuf>, terminal: &Arc<Terminal>) -> Result<Recipe> {
        let context = self.context(terminal)?;
        let recipe =
            file.map_or_else(|| Ok(Recipe::default()), |file| load_recipe(file, &context)).map_err(Error::usage)?;
        with_episode_layout(recipe, self.episode_layout.as_deref())
    }

    /// The datasets that a recipe is about: this one, or those of its mixture.
    fn datasets<'a>(&self, recipe: &'a Recipe) -> Result<Vec<Named<'a>>> {
        let Some(members) = &recipe.datasets else {
            return Ok(vec![Named { path: self.dataset.clone(), recipe, label: None }]);
        };
        let root = self.location()?;
        let named = members.iter().enumerate().map(|(position, member)| Named {
            path: root.resolve_given(Path::new(&member.path)),
            recipe: &member.recipe,
            label: Some(member.label(position).into()),
        });
        Ok(named.collect())
    }
}

/// One dataset of a command that goes through it once, without a recipe's samples.
struct Named<'a> {
    path: PathBuf,
    recipe: &'a Recipe,
    /// In a mixture, how messages name it.
    label: Option<Arc<str>>,
}

impl Named<'_> {
    /// For reading all episodes, whichever the recipe chooses.
    fn choices(&self) -> Choices {
        Choices::of_layout(self.recipe.episode_layout.clone())
    }

    fn open(&self, choices: &Choices, context: &Context) -> Result<Arc<dyn Source>> {
        formats::open(&Location::parse(&self.path)?, choices, &VideoReader::for_one_pass(), context)
    }

    /// Does `work` with a context whose warnings name the dataset, as do errors of usage.
    fn with<T>(&self, context: &Context, work: impl FnOnce(&Context) -> Result<T>) -> Result<T> {
        let done = work(&context.about(self.label.as_ref()));
        done.map_err(|error| self.label.iter().fold(error, |error, label| error.under(label)))
    }

    /// Sets a mixture's dataset apart from the one before it.
    fn print_heading(&self, position: usize, terminal: &Terminal) -> Result<()> {
        let gap = if position == 0 { "" } else { "\n" };
        self.label.iter().try_for_each(|label| terminal.print(&format!("{gap}{label}")))
    }
}

/// Prints the one dataset's report, or the list of a mixture's.
fn print_reports(recipe: &Recipe, mut reports: Vec<Value>, terminal: &Terminal) -> Result<()> {
    let printed = if recipe.datasets.is_some() { reports.into() } else { reports.remove(0) };
    terminal.print(&format!("{printed:#}"))
}

impl Ray {
    /// Nothing, without the flag. `source` was opened from `path` with `choices`.
    fn runner(
        &self,
        ray: Option<&Arc<dyn Cluster>>,
        path: &Path,
        choices: Choices,
        source: &dyn Source,
    ) -> Result<Option<Box<dyn TaskRunner>>> {
        let Some(address) = &self.address else { return Ok(None) };
        let cluster = ray.cloned().ok_or_else(|| {
            Error::usage("--ray needs the command that comes with the Python package")
                .with_remedy("install the wheel, as docs/guides/install.md describes, and 'ray[data]'")
        })?;
        Ok(Some(Box::new(ClusterRunner::new(cluster, address, path, choices, source)?)))
    }
}

impl Disk {
    fn added_to(&self, options: Options) -> Options {
        let disk_cache = self.disk_cache.clone().or(Options::default().disk_cache);
        Options { disk_cache, disk_cache_bytes: self.disk_cache_bytes, ..options }
    }
}

impl Sampling {
    fn open(&self, cache_bytes: Option<u64>, terminal: &Arc<Terminal>) -> Result<Dataset> {
        let options = self.disk.added_to(Options { engine: self.engine, cache_bytes, ..self.input.options(terminal) });
        Dataset::open(&self.input.dataset, &self.input.recipe(self.recipe.as_ref(), terminal)?, &options)
    }
}

/// Runs the command with these arguments, the program's name first, and returns its exit status.
/// Without `ray`, the flag of that name is refused.
pub fn run(arguments: impl IntoIterator<Item = OsString>, ray: Option<Arc<dyn Cluster>>) -> u8 {
    let cli = match Cli::try_parse_from(arguments) {
        Ok(cli) => cli,
        Err(error) => {
            error.print().ok();
            return error.exit_code() as u8;
        }
    };
    let terminal = Arc::new(Terminal::default());
    let succeeded = |()| 0;
    let status = match cli.command {
        Command::Inspect(command) => command.run(&terminal).map(succeeded),
        Command::Sample(command) => command.run(&terminal).map(succeeded),
        Command::Stats(command) => command.run(&terminal, ray.as_ref()).map(succeeded),
        Command::Check(command) => command.run(&terminal).map(|sound| if sound { 0 } else { BAD_DATA }),
        Command::Convert(command) => command.run(&terminal, ray.as_ref()).map(succeeded),
        Command::Preview(command) => command.run(&terminal).map(succeeded),
        Command::Component(command) => command.run().map(succeeded),
        Command::Cache(command) => command.run(&terminal, ray.as_ref()).map(succeeded),
        Command::Bench(command) => command.run(&terminal).map(succeeded),
    };
    match status {
        Ok(status) => status,
        // The reader of our output, such as `head`, has seen enough.
        Err(error) if error.kind() == ErrorKind::Io(std::io::ErrorKind::BrokenPipe) => 0,
        Err(error) => {
            terminal.message(&format!("error: {error}"));
            if error.kind() == ErrorKind::Usage { BAD_USAGE } else { BAD_DATA }
        }
    }
}
