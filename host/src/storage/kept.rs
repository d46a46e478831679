//! Files that are read too often to be opened each time, such as an archive or a database.

use std::borrow::Cow;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::{File, Handle, Location};
use crate::Result;
use crate::runtime::Context;
use crate::runtime::machine::max_open_files;

/// Of the whole process.
static KEPT_OPEN: AtomicUsize = AtomicUsize::new(0);

/// It stays open while few others do. A mixture may have more datasets than a process may have open files.
pub(crate) struct KeptFile {
    pub handle: Handle,
    open: Option<File>,
}

impl KeptFile {
    pub fn new(location: &Location, context: &Context) -> Result<Self> {
        let handle = location.handle(context)?;
        let file = handle.open()?;
        let one_more = |count: usize| (count < max_open_files() / 8).then_some(count + 1);
        let has_room = KEPT_OPEN.fetch_update(Ordering::Relaxed, Ordering::Relaxed, one_more).is_ok();
        Ok(Self { handle, open: has_room.then_some(file) })
    }

    pub fn open(&self) -> Result<Cow<'_, File>> {
        self.open.as_ref().map_or_else(|| self.handle.open().map(Cow::Owned), |file| Ok(Cow::Borrowed(file)))
    }
}

impl Drop for KeptFile {
    fn drop(&mut self) {
        KEPT_OPEN.fetch_sub(usize::from(self.open.is_some()), Ordering::Relaxed);
    }
}
