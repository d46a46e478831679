use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use epifeed_core::Recipe;

use super::{Input, Terminal};
use crate::runtime::signals::with_clean_stop;
use crate::runtime::{Options, platform};
use crate::tools::preview::{Export, Invocation, Live, Server};
use crate::{Error, Result};

const USUAL_PORT: u16 = 8150;

/// Look at episodes and samples in a browser
///
/// The page runs the same core as training does, and shows the digest that `epifeed sample` prints.
/// The address goes to standard output. Ctrl-C ends the server.
#[derive(clap::Args)]
pub(super) struct Preview {
    #[command(flatten)]
    input: Input,
    /// A TOML or JSON recipe, which the page lets you edit [default: one step of every field]
    #[arg(long, value_name = "FILE")]
    recipe: Option<PathBuf>,
    /// 0 is any free port [default: 8150, or any if that is taken]
    #[arg(long, value_name = "P")]
    port: Option<u16>,
    /// The address to listen on. Whoever can reach it can read the dataset
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1")]
    host: String,
    /// Do not start a browser
    #[arg(long)]
    no_open: bool,
    /// Write a static site that works from any file server, in place of serving
    #[arg(long, value_name = "DIR", conflicts_with_all = ["port", "host"])]
    export: Option<PathBuf>,
    /// The episodes to export [default: all that the recipe uses]
    #[arg(long, value_name = "0,2,5", value_delimiter = ',', requires = "export")]
    episodes: Option<Vec<i64>>,
    /// Refuse an export of more megabytes than this
    #[arg(long, value_name = "N", default_value_t = 500.0, requires = "export")]
    max_mb: f64,
}

impl Preview {
    pub fn run(&self, terminal: &Arc<Terminal>) -> Result<()> {
        let options = self.input.options(terminal);
        match &self.export {
            Some(destination) => with_clean_stop(options, |options| self.write_export(destination, options, terminal)),
            None => self.serve(&options, terminal),
        }
    }

    fn exported_recipe(&self, terminal: &Arc<Terminal>) -> Result<Recipe> {
        let mut recipe = self.input.recipe(self.recipe.as_ref(), terminal)?;
        if self.episodes.is_some() && recipe.datasets.is_some() {
            let refusal = Error::usage("--episodes is for one dataset, and the recipe is a mixture");
            return Err(refusal.with_remedy("set `episodes` in the recipe's `datasets`"));
        }
        recipe.episodes = self.episodes.clone().or(recipe.episodes);
        Ok(recipe)
    }

    fn write_export(&self, destination: &Path, options: &Options, terminal: &Arc<Terminal>) -> Result<()> {
        let stage = Export::claim(destination)?;
        let opened = Export::open(&self.input.dataset, &self.exported_recipe(terminal)?, &options.context()?);
        let export = opened.map_err(|error| match error.episode() {
            Some(_) if self.recipe.is_none() => {
                error.with_remedy("give the sound --episodes, as `epifeed check` lists")
            }
            _ => error,
        })?;
        let limit = (self.max_mb * 1e6) as u64;
        let estimate = export.estimate()?;
        terminal.message(&format!("the export will take about {:.1} MB", estimate as f64 / 1e6));
        Export::require_within(estimate, limit)?;
        let written = export.write(&stage, limit)?;
        terminal.print(&format!("wrote {:.1} MB to {}", written as f64 / 1e6, destination.display()))
    }

    fn serve(&self, options: &Options, terminal: &Arc<Terminal>) -> Result<()> {
        let invocation = Invocation {
            dataset: self.input.dataset.clone(),
            recipe_file: self.recipe.clone(),
            episode_layout: self.input.episode_layout.clone(),
        };
        let live = Live::new(invocation, options.context()?)?;
        let server = match self.port {
            Some(port) => Server::bind(&self.host, port)?,
            None => Server::bind(&self.host, USUAL_PORT).or_else(|_| Server::bind(&self.host, 0))?,
        };
        let address = format!("http://{}/", server.address);
        terminal.print(&address)?;
        if !self.no_open {
            // Without a desktop there is nothing to open, and the printed address is enough.
            let mut opener = Command::new(platform::OPENER);
            opener.arg(&address).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
            std::thread::spawn(move || opener.status());
        }
        live.serve(&server);
        Ok(())
    }
}
