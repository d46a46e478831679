//! What an `hf://` URL names: a dataset, and one of its revisions.
//!
//! A revision's slashes are written `%2F`, except in `refs/pr/NUMBER` and `refs/convert/NAME`.

use percent_encoding::percent_decode_str;

use crate::{Error, Result};

pub(in crate::storage) const SCHEME: &str = "hf://";
const PREFIX: &str = "hf://datasets";
const DEFAULT_REVISION: &str = "main";

pub(super) struct Name {
    /// `OWNER/NAME`. It lacks one or both in the folder that a mixture's paths start from.
    id: String,
    /// Without its escapes.
    pub written_revision: Option<String>,
}

/// Takes the parts of a URL after `hf://`, and returns how many of them name the dataset and its revision.
pub(in crate::storage) fn leading_parts(parts: &[&str]) -> usize {
    match parts {
        [_, _, name, "pr" | "convert", _, ..] if name.ends_with("@refs") => 5,
        _ => parts.len().min(3),
    }
}

pub(super) fn is_commit(text: &str) -> bool {
    text.len() == 40 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

fn malformed() -> Error {
    Error::usage("the URL names no dataset of the Hugging Face Hub")
        .with_remedy("write it as hf://datasets/OWNER/NAME, with any @REVISION and /PATH after that")
}

impl Name {
    /// `origin` is a URL's [`leading_parts`].
    pub fn parse(origin: &str) -> Result<Self> {
        let rest = origin.strip_prefix(PREFIX).filter(|rest| rest.is_empty() || rest.starts_with('/'));
        let rest = rest.ok_or_else(malformed)?.trim_start_matches('/');
        let (id, revision) = rest.split_once('@').map_or((rest, None), |(id, revision)| (id, Some(revision)));
        let revision = revision.map(|revision| percent_decode_str(revision).decode_utf8_lossy().into_owned());
        // Both become paths in the folders of downloads.
        let is_plain = id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._/".contains(&byte));
        let stays_within = |revision: &String| revision.split('/').all(|part| !matches!(part, "" | "." | ".."));
        if !is_plain || !revision.as_ref().is_none_or(|revision| stays_within(revision) && id.contains('/')) {
            return Err(malformed());
        }
        Ok(Self { id: id.into(), written_revision: revision })
    }

    pub fn id(&self) -> Result<&str> {
        if self.id.contains('/') { Ok(&self.id) } else { Err(malformed()) }
    }

    pub fn revision(&self) -> &str {
        self.written_revision.as_deref().unwrap_or(DEFAULT_REVISION)
    }

    pub fn url_without_revision(&self) -> String {
        format!("{PREFIX}/{}", self.id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_revision_ends_at_a_slash_unless_it_is_one_of_the_hubs_own() {
        let revision = |url: &str| {
            let parts = Vec::from_iter(url.split('/'));
            let origin = format!("hf://{}", parts[..leading_parts(&parts)].join("/"));
            Name::parse(&origin).ok().map(|name| name.revision().to_owned())
        };
        assert_eq!(revision("datasets/lab/set/a@b").unwrap(), "main");
        assert_eq!(revision("datasets/lab/set@refs/pr/7/data").unwrap(), "refs/pr/7");
        assert_eq!(revision("datasets/lab/set@try%2Fthis/pr/7").unwrap(), "try/this");
        assert_eq!(revision("datasets/lab/set@..%2Fother"), None);
        assert_eq!(revision("lab/set"), None);
    }
}
