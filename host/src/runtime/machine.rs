//! The memory and open files that this process may use. The standard library already does the same for cores.

use once_cell::race::OnceBox;
use rustix::process::{Resource, getrlimit};

use super::platform;

pub(crate) fn machine_memory() -> u64 {
    static BYTES: OnceBox<u64> = OnceBox::new();
    *BYTES.get_or_init(|| Box::new(platform::usable_memory().max(1 << 28)))
}

pub(crate) fn max_open_files() -> usize {
    getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize)
}
