//! Results that are kept on disk from one run to the next.

use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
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

    /// Returns whether it was written. A cache that cannot be only costs time, so that is no error.
    pub fn write(&self, bytes: &[u8]) -> bool {
        let Some(path) = &self.path else { return false };
        let mode = if self.owner.is_some() { 0o600 } else { 0o666 };
        fs::create_dir_all(path.with_file_name("")).is_ok()
            && local::write_with_mode(path, &[bytes, sha256(bytes).as_bytes()].concat(), mode).is_ok()
    }

    /// For a file of many small results, each with a range of its own: what [`Self::write_slot`] has put there.
    pub fn read_slot(&self, slot: Range<u64>) -> Option<Vec<u8>> {
        let mut stored = vec![0; (slot.end - slot.start) as usize];
        let count = local::open_to_read(self.path.as_ref()?).ok()?.read_at(&mut stored, slot.start).ok()?;
        let (length, rest) = stored[..count].split_first_chunk()?;
        let (checksum, rest) = rest.split_first_chunk()?;
        let bytes = rest.get(..u32::from_le_bytes(*length) as usize).filter(|bytes| !bytes.is_empty())?;
        (*checksum == slot_checksum(slot.start, bytes)).then(|| bytes.into())
    }

    /// The bytes follow their length and checksum, if the slot has room for all. Writers need no lock, since they all
    /// have the same bytes for it.
    pub fn write_slot(&self, slot: Range<u64>, bytes: &[u8]) {
        let stored = [&(bytes.len() as u32).to_le_bytes(), &slot_checksum(slot.start, bytes), bytes].concat();
        if let Some(path) = self.path.as_ref().filter(|_| stored.len() as u64 <= slot.end - slot.start) {
            local::open_to_write(path).and_then(|file| file.write_all_at(&stored, slot.start)).ok();
        }
    }
}

fn slot_checksum(position: u64, bytes: &[u8]) -> [u8; 4] {
    crc32c::crc32c_append(crc32c::crc32c(&position.to_le_bytes()), bytes).to_le_bytes()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn a_slot_gives_only_what_was_written_to_it_whole() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("slots");
        let file = CacheFile { path: Some(path.clone()), owner: None };
        file.write_slot(40..60, b"second");
        file.write_slot(20..40, b"too long for its slot");
        assert_eq!([0..20, 20..40, 40..60].map(|slot| file.read_slot(slot)), [None, None, Some(b"second".into())]);
        local::open_to_write(&path).unwrap().write_all_at(b"S", 48).unwrap();
        assert_eq!(file.read_slot(40..60), None);
    }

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
