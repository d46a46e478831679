use std::path::PathBuf;
use std::sync::Arc;

use serde_json::{Value, json};

use super::{Input, Terminal, print_reports};
use crate::runtime::Severity;
use crate::storage::Location;
use crate::tools::check::{Report, check};
use crate::{Error, Result};

/// Read all of a dataset and list its faults
///
/// Every row is read and every picture decoded. The exit status is 1 if there are faults. Notes are
/// of things that are odd but harmless.
///
/// Faults that spoil an episode are a missing, short or corrupt video, table, chunk or RLDS shard, an absent chunk of
/// pictures, broken episode bounds, and NaN or infinite values. Other faults are a declared camera without files,
/// clocks that disagree, and stored statistics that have the wrong number of dimensions or are off by over about 1% of
/// the range.
///
/// It only notes stored quantiles and statistics of cameras or index columns that are off, fields that samples leave
/// out, a wrongly declared codec, spare frames, pictures of several sizes, and an absent chunk of numbers.
#[derive(clap::Args)]
pub(super) struct Check {
    #[command(flatten)]
    input: Input,
    /// Check each dataset of this mixture. Its other keys are not tried; `epifeed sample` does that
    #[arg(long, value_name = "FILE")]
    recipe: Option<PathBuf>,
    /// Print JSON, in which each fault and note has `file`, `episode`, `cause` and `remedy`
    #[arg(long)]
    json: bool,
}

impl Check {
    /// Returns whether every dataset is sound.
    pub fn run(&self, terminal: &Arc<Terminal>) -> Result<bool> {
        let context = self.input.context(terminal)?;
        let recipe = self.input.recipe(self.recipe.as_ref(), terminal)?;
        let mut reports = Vec::new();
        for (position, dataset) in self.input.datasets(&recipe)?.iter().enumerate() {
            let location = Location::parse(&dataset.path)?;
            let report = dataset.with(&context, |context| check(&location, &dataset.choices(), None, context))?;
            if !self.json {
                dataset.print_heading(position, terminal)?;
                let place =
                    if dataset.label.is_some() { "in its entry of `datasets`" } else { "at the top of the recipe" };
                print_findings(&report, place, terminal)?;
            }
            reports.push(report);
        }
        if self.json {
            print_reports(&recipe, reports.iter().map(to_json).collect(), terminal)?;
        }
        Ok(reports.iter().all(|report| faults_and_notes(report).0.is_empty()))
    }
}

type Findings<'a> = &'a [(Severity, Error)];

fn faults_and_notes(Report { findings, .. }: &Report) -> (Findings<'_>, Findings<'_>) {
    findings.split_at(findings.partition_point(|(severity, _)| *severity == Severity::Fault))
}

fn to_json(report: &Report) -> Value {
    let finding = |(_, error): &(Severity, Error)| {
        let file = error.file().map(|file| file.to_string_lossy());
        json!({"file": file, "episode": error.episode(), "cause": error.cause(), "remedy": error.remedy()})
    };
    let (faults, notes) = faults_and_notes(report);
    json!({
        "sound": faults.is_empty(),
        "episodes": report.episodes,
        "sound_episodes": report.sound_episodes,
        "faults": Value::from_iter(faults.iter().map(finding)),
        "notes": Value::from_iter(notes.iter().map(finding)),
    })
}

/// `place` says where a recipe lists the dataset's episodes.
fn print_findings(report: &Report, place: &str, terminal: &Terminal) -> Result<()> {
    let Report { findings, episodes, sound_episodes } = report;
    for (severity, error) in findings {
        let label = if *severity == Severity::Fault { "fault" } else { "note" };
        let episode = error.episode().map_or(String::new(), |number| format!("episode {number}: "));
        let file = error.file().map_or(String::new(), |file| format!("\n  file:   {}", file.display()));
        let remedy = error.remedy().map_or(String::new(), |remedy| format!("\n  remedy: {remedy}"));
        terminal.print(&format!("{label}: {episode}{}{file}{remedy}", error.cause()))?;
    }
    let (faults, notes) = faults_and_notes(report);
    terminal.print(&format!(
        "faults: {}, notes: {}, episodes that read whole: {} of {episodes}",
        faults.len(),
        notes.len(),
        sound_episodes.len()
    ))?;
    if (1..*episodes).contains(&sound_episodes.len()) {
        terminal.print(&format!("To use only those, put this {place}:\nepisodes = {sound_episodes:?}"))?;
    }
    Ok(())
}
