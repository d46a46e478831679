//! Results that are kept on disk from one run to the next.

use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::{env, fs};

use super::{local, sha256};

/// An entry of the cache folder, which is outside every dataset and safe to delete.
pub(crate) struct CacheFile {
    path: Option<PathBuf>,
    /// Absent: anyone who can read it may use it.
    owner: Option<u32>,
}

impl CacheFile {
    pub fn shared(name: &str) -> Self {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let usual = || variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
        let folder = variable("EPIFEED_CACHE_DIR").or_else(|| Some(usual()?.join("epifeed")));
        Self { path: folder.and_then(|folder| local::absolute(&folder.join(name)).ok()), owner: None }
    }

    /// For code, which is read only if no other user can have written it. A checksum cannot show that.
    #[cfg_attr(not(feature = "wasm"), allow(dead_code))]
    pub fn private(name: &str) -> Self {
        let owner = rustix::process::geteuid().as_raw();
        // Users who share a folder would otherwise keep replacing each other's entry.
        Self { owner: Some(owner), ..Self::shared(&format!("{name}-{owner}")) }
    }

    /// The stored bytes, if they are there and match their checksum.
    pub fn read(&self) -> Option<Vec<u8>> {
        let (mut file, found) = local::open(self.path.as_ref()?).ok()?;
        if self.owner.is_some_and(|owner| !self.is_private_to(owner, &found)) {
            return None;
        }
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).ok()?;
        let checksum = bytes.split_off(bytes.len().checked_sub(64)?);
        (checksum == sha256(&bytes).as_bytes()).then_some(bytes)
    }

    /// `opened` describes the open file, which nobody can swap. A link, or a file that others may read, could be any
    /// file of the owner's that someone has put under this name.
    fn is_private_to(&self, owner: u32, opened: &fs::Metadata) -> bool {
        let named = self.path.as_ref().and_then(|path| path.symlink_metadata().ok());
        let is_no_link = named.is_some_and(|named| (named.dev(), named.ino()) == (opened.dev(), opened.ino()));
        opened.uid() == owner && opened.mode() & 0o077 == 0 && opened.nlink() == 1 && is_no_link
    }

    /// A cache that cannot be written only costs time, so failure is not reported.
    pub fn write(&self, bytes: &[u8]) {
        if let Some(path) = &self.path
            && fs::create_dir_all(path.with_file_name("")).is_ok()
        {
            let mode = if self.owner.is_some() { 0o600 } else { 0o666 };
            local::write_with_mode(path, &[bytes, sha256(bytes).as_bytes()].concat(), mode).ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn a_private_entry_is_refused_if_another_user_could_have_written_it() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("entry");
        let us = rustix::process::geteuid().as_raw();
        let read = |name: &str, owner| CacheFile { path: Some(folder.path().join(name)), owner }.read();
        CacheFile { path: Some(path.clone()), owner: Some(us) }.write(b"code");
        assert_eq!(read("entry", Some(us)).unwrap(), b"code");
        assert_eq!(read("entry", Some(us + 1)), None, "another owner");

        symlink(&path, folder.path().join("soft")).unwrap();
        assert_eq!(read("soft", Some(us)), None);
        for mode in [0o620, 0o602] {
            fs::set_permissions(&path, fs::Permissions::from_mode(mode)).unwrap();
            assert_eq!(read("entry", Some(us)), None, "{mode:o}");
            assert_eq!(read("entry", None).unwrap(), b"code");
        }
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
        fs::hard_link(&path, folder.path().join("hard")).unwrap();
        assert_eq!(read("hard", Some(us)), None);
    }
}
