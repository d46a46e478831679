//! Faults and warnings as the page lists them. Files are named from the dataset's folder, as an export may be published.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::formats::Choices;
use crate::runtime::{Context, Severity, Warning};
use crate::storage::Location;
use crate::tools::check::check;
use crate::{Error, Result};

pub(super) fn finding(severity: Severity, error: &Error, dataset: &Location) -> Value {
    let root = PathBuf::from(dataset.parent());
    let name = |file: &Path| {
        let below = file.strip_prefix(&root).ok().map(Path::as_os_str).or(file.file_name());
        below.map(|name| name.to_string_lossy().into_owned())
    };
    // A cause may quote another error, with its file.
    let whole = PathBuf::from(dataset);
    let cause = error.cause().replace(&*whole.to_string_lossy(), &dataset.file_name().to_string_lossy());
    json!({
        "severity": if severity == Severity::Fault { "fault" } else { "note" }, "episode": error.episode(),
        "file": error.file().and_then(name), "cause": cause, "remedy": error.remedy(),
    })
}

/// `subject` names the dataset of a mixture.
pub(super) fn warning(Warning { subject, oddity, .. }: &Warning, root: &Location) -> Value {
    let mut warning = finding(Severity::Note, oddity, root);
    warning["subject"] = subject.as_deref().into();
    warning
}

/// `check.json`, of these episodes or of all.
pub(super) fn of_check(
    dataset: &Location,
    choices: &Choices,
    episodes: Option<&[u32]>,
    context: &Context,
) -> Result<Vec<u8>> {
    let report = check(dataset, choices, episodes, context)?;
    let findings = report.findings.iter().map(|(severity, error)| finding(*severity, error, dataset));
    Ok(json!({"findings": findings.collect::<Value>()}).to_string().into())
}
