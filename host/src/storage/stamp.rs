//! Texts that change whenever a file does, so that what was made from it can be kept from run to run.

use std::path::Path;

use super::file::Target;
use super::snapshot::Version;
use super::{Handle, Location};

impl Location {
    /// Of a file on disk within this one's dataset. Nothing, if a change might go unseen.
    pub(super) fn stamp_on_disk(&self, file: &Path, version: Version) -> Option<String> {
        // A dataset may still hold the old bytes, and what comes of those must not be kept under the new stamp.
        version.stamp().filter(|_| self.snapshot.iter().all(|snapshot| snapshot.is_untouched(file, version)))
    }
}

impl Handle {
    /// Names the file and its version. Nothing, if a change might go unseen or reading the file would be refused.
    pub(super) fn stamp(&self) -> Option<String> {
        let location = &self.location;
        let version = match &self.target {
            Target::Remote(object) | Target::Downloaded(object, _) => object.stamp()?,
            Target::Local(version) => {
                location.snapshot.iter().try_for_each(|snapshot| snapshot.admit(&location.path, *version)).ok()?;
                location.stamp_on_disk(&location.path, *version)?
            }
        };
        Some(format!("{:?} {version}", location.without_links()))
    }
}
