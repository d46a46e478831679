//! Results that are kept on disk from one run to the next.

use std::path::PathBuf;
use std::{env, fs};

use crate::files::{sha256, write_atomically};

/// An entry of the cache folder, which is outside every dataset and safe to delete.
pub(crate) struct CacheFile(Option<PathBuf>);

impl CacheFile {
    pub fn new(name: &str) -> Self {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let shared = || variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
        Self(variable("EPIFEED_CACHE_DIR").or_else(|| Some(shared()?.join("epifeed"))).map(|folder| folder.join(name)))
    }

    /// The stored bytes, if they are there and match their checksum.
    pub fn read(&self) -> Option<Vec<u8>> {
        let mut bytes = fs::read(self.0.as_ref()?).ok()?;
        let checksum = bytes.split_off(bytes.len().checked_sub(64)?);
        (checksum == sha256(&bytes).as_bytes()).then_some(bytes)
    }

    /// A cache that cannot be written only costs time, so failure is not reported.
    pub fn write(&self, bytes: &[u8]) {
        if let Some(path) = &self.0
            && fs::create_dir_all(path.with_file_name("")).is_ok()
        {
            write_atomically(path, &[bytes, sha256(bytes).as_bytes()].concat()).ok();
        }
    }
}
