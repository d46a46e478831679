//! The files behind a field: whether they are there, and whether they have changed.

use std::collections::HashSet;

use super::Source;
use crate::Result;
use crate::error::UnlessOutage;
use crate::runtime::Context;
use crate::storage::{Location, sha256};

impl dyn Source {
    /// Fails if no field of the episode can be read.
    pub fn require_opened(&self, episode: usize) -> Result<()> {
        let mut locations = (0..self.catalog().fields.len()).map(|field| self.location(field, episode));
        match locations.next() {
            Some(Err(error)) if locations.all(|location| location.is_err()) => {
                Err(self.episodes().blame(episode)(error))
            }
            _ => Ok(()),
        }
    }

    /// Fails if a file that holds the field's rows of these episodes is not there. Returns each file once.
    pub fn require_files(&self, field: usize, episodes: &[u32], context: &Context) -> Result<Vec<Location>> {
        let has_one_location = self.layout(field).has_one_location;
        let mut found = Vec::new();
        #[expect(clippy::mutable_key_type, reason = "a location's hash leaves out its connection")]
        let mut seen = HashSet::new();
        for &episode in episodes.iter().take(if has_one_location { 1 } else { usize::MAX }) {
            let blame = self.episodes().blame(episode as usize);
            let location = self.location(field, episode as usize).map_err(blame)?;
            if seen.insert(location.clone()) {
                found.push((location, blame));
            }
        }
        if let Some((first, _)) = found.first().filter(|_| !has_one_location) {
            let lookups = first.for_lookups(context);
            lookups.map("", &found, |(location, blame), context| location.require(context).map_err(blame))?;
        }
        Ok(found.into_iter().map(|(location, _)| location).collect())
    }

    /// For caches: a text that changes whenever the bytes behind these fields of these episodes do.
    /// Nothing, if a change might go unseen.
    pub fn identity(&self, fields: &[usize], episodes: &[u32], context: &Context) -> Result<Option<String>> {
        let mut locations = Vec::from_iter(self.metadata_location());
        for &field in fields {
            locations.extend(self.require_files(field, episodes, context)?);
        }
        let Some(first) = locations.first().filter(|first| first.can_list()) else { return Ok(None) };
        let walked = first.for_lookups(context).map("", &locations, Location::walk);
        let Ok(files) = walked.unless_outage()? else { return Ok(None) };
        let lines = files.into_iter().flatten().map(|file| Some(format!("{:?} {}\n", file.location, file.stamp?)));
        Ok(lines.collect::<Option<String>>().map(|lines| sha256(lines.as_bytes())))
    }
}
