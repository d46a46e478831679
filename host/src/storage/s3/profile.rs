//! AWS's two files of settings, as boto3 reads them.
//!
//! They are `~/.aws/credentials` and `~/.aws/config`, unless `AWS_SHARED_CREDENTIALS_FILE` and `AWS_CONFIG_FILE` name
//! others. The profile is `AWS_PROFILE`, `AWS_DEFAULT_PROFILE` or `default`.

use std::collections::BTreeMap;

use crate::storage::settings::{first_variable, settings_file, variable};
use crate::{Error, Result};

pub(super) const KEYS: [&str; 3] = ["aws_access_key_id", "aws_secret_access_key", "aws_session_token"];

/// A nested setting is named by both of its keys, as in `s3.addressing_style`.
pub(super) type Section = BTreeMap<String, String>;

pub(super) struct Profiles {
    /// Of the profile in use.
    pub name: String,
    config: BTreeMap<String, Section>,
    credentials: BTreeMap<String, Section>,
}

impl Profiles {
    pub fn read() -> Result<Self> {
        let named = first_variable(&["AWS_PROFILE", "AWS_DEFAULT_PROFILE"]);
        let profiles = Self {
            name: named.clone().unwrap_or_else(|| "default".into()),
            config: parse(&settings_file("AWS_CONFIG_FILE", ".aws/config")),
            credentials: parse(&settings_file("AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials")),
        };
        if named.is_some() && variable("AWS_ACCESS_KEY_ID").is_none() && profiles.profile(&profiles.name).is_none() {
            return Err(unusable(&profiles.name, "is in neither of AWS's files", "correct AWS_PROFILE"));
        }
        Ok(profiles)
    }

    /// From both files.
    pub fn profile(&self, name: &str) -> Option<Section> {
        let titled = format!("profile {name}");
        let config = self.config.get(&titled).or(self.config.get(name));
        let credentials = self.credentials.get(name).or(self.credentials.get(&titled));
        if config.is_none() && credentials.is_none() {
            return None;
        }
        let mut profile = config.cloned().unwrap_or_default();
        let credentials = credentials.cloned().unwrap_or_default();
        // Keys never come half from each file, and those in the file of settings are the last resort.
        let has_process = [&profile, &credentials].iter().any(|section| section.contains_key("credential_process"));
        if has_process || credentials.contains_key(KEYS[0]) {
            profile.retain(|key, _| !KEYS.contains(&key.as_str()));
        }
        profile.extend(credentials);
        Some(profile)
    }

    /// A setting of the profile in use.
    pub fn get(&self, key: &str) -> Option<String> {
        self.profile(&self.name)?.remove(key)
    }

    /// As [`Self::get`], unless the variable of that name is set: `AWS_CA_BUNDLE` for `ca_bundle`.
    pub fn setting(&self, key: &str) -> Option<String> {
        variable(&format!("AWS_{}", key.to_uppercase())).or_else(|| self.get(key))
    }

    /// A setting from the `services` section that the profile in use names.
    pub fn of_services(&self, key: &str) -> Result<Option<String>> {
        let Some(name) = self.get("services") else { return Ok(None) };
        let missing = || unusable(&self.name, "names services that have no section", &format!("add [services {name}]"));
        Ok(self.config.get(&format!("services {name}")).ok_or_else(missing)?.get(key).cloned())
    }
}

pub(super) fn unusable(profile: &str, cause: &str, remedy: &str) -> Error {
    Error::usage(format!("the profile {profile:?} {cause}")).with_remedy(remedy)
}

/// The sections by their titles. A line that is indented further than a key goes on with that key's value.
fn parse(text: &str) -> BTreeMap<String, Section> {
    let mut sections = BTreeMap::<String, Section>::new();
    let mut title = String::new();
    // With its indentation.
    let mut open_key: Option<(String, usize)> = None;
    for line in text.lines() {
        let indent = line.len() - line.trim_start().len();
        let line = line.trim();
        if line.is_empty() || line.starts_with(['#', ';']) {
            continue;
        }
        let section = sections.entry(title.clone()).or_default();
        if let Some((outer, _)) = open_key.as_ref().filter(|(_, outer)| indent > *outer) {
            if let Some(value) = section.get_mut(outer) {
                value.push('\n');
                value.push_str(line);
            } else if let Some((key, Some(value))) = key_and_value(line) {
                section.insert(format!("{outer}.{key}"), value);
            }
        } else if let Some((words, _)) = line.strip_prefix('[').and_then(|line| line.split_once(']')) {
            title = shlex::split(words).map_or_else(|| words.to_owned(), |words| words.join(" "));
            sections.entry(title.clone()).or_default();
            open_key = None;
        } else if let Some((key, value)) = key_and_value(line) {
            section.extend(value.map(|value| (key.clone(), value)));
            open_key = Some((key, indent));
        }
    }
    sections
}

/// An empty value is none. A comment may follow a value, unless that is a command.
fn key_and_value(line: &str) -> Option<(String, Option<String>)> {
    let (key, value) = line.split_once(['=', ':'])?;
    let key = key.trim().to_lowercase();
    let comment = [" #", " ;", "\t#", "\t;"].into_iter().filter_map(|mark| value.find(mark)).min();
    let end = comment.filter(|_| key != "credential_process").unwrap_or(value.len());
    let value = value[..end].trim();
    Some((key, (!value.is_empty()).then(|| value.to_owned())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_settings_continuations_and_comments_are_told_apart() {
        let text = "[profile \"a b\"] ; ours\n Region: x # near\n s3 =\n   region = y\n; region = z\n \
                    credential_process = run #1\n   --more";
        let expected = [("credential_process", "run #1\n--more"), ("region", "x"), ("s3.region", "y")];
        let expected = Section::from(expected.map(|(key, value)| (key.to_owned(), value.to_owned())));
        assert_eq!(parse(text)["profile a b"], expected);
    }
}
