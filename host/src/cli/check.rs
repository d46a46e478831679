use std::sync::Arc;

use serde_json::{Value, json};

use super::{Input, Terminal};
use crate::Result;
use crate::runtime::Severity;
use crate::tools::check::{Report, check};

/// Read all of a dataset and list its faults
///
/// Every row is read and every picture decoded. The exit status is 1 if there are faults. Notes are
/// of things that are odd but harmless.
#[derive(clap::Args)]
pub(super) struct Check {
    #[command(flatten)]
    input: Input,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Check {
    /// Returns whether the dataset is sound.
    pub fn run(&self, terminal: &Arc<Terminal>) -> Result<bool> {
        let Report { findings, episodes, sound_episodes } =
            check(&self.input.location()?, &self.input.choices(), None, &self.input.context(terminal)?)?;
        let (faults, notes) = findings.split_at(findings.partition_point(|(severity, _)| *severity == Severity::Fault));
        if self.json {
            let list = |findings: &[(Severity, crate::Error)]| -> Value {
                let file = |error: &crate::Error| error.file().map(|file| file.to_string_lossy().into_owned());
                findings.iter().map(|(_, error)| json!({"file": file(error), "episode": error.episode(), "cause": error.cause(), "remedy": error.remedy()})).collect()
            };
            let report = json!({"sound": faults.is_empty(), "episodes": episodes, "sound_episodes": sound_episodes, "faults": list(faults), "notes": list(notes)});
            terminal.print(&format!("{report:#}"))?;
            return Ok(faults.is_empty());
        }

        for (severity, error) in &findings {
            let label = if *severity == Severity::Fault { "fault" } else { "note" };
            let episode = error.episode().map_or(String::new(), |number| format!("episode {number}: "));
            let file = error.file().map_or(String::new(), |file| format!("\n  file:   {}", file.display()));
            let remedy = error.remedy().map_or(String::new(), |remedy| format!("\n  remedy: {remedy}"));
            terminal.print(&format!("{label}: {episode}{}{file}{remedy}", error.cause()))?;
        }
        terminal.print(&format!(
            "faults: {}, notes: {}, episodes that read whole: {} of {episodes}",
            faults.len(),
            notes.len(),
            sound_episodes.len()
        ))?;
        if (1..episodes).contains(&sound_episodes.len()) {
            terminal.print(&format!(
                "To use only those, put this at the top of the recipe:\nepisodes = {sound_episodes:?}"
            ))?;
        }
        Ok(faults.is_empty())
    }
}
