//! The thread pool, cancelling, progress, and this process's share of the machine.

mod cancel;
mod context;
mod launch;
mod load_cell;
pub(crate) mod machine;
pub(crate) mod meter;
mod observer;
mod options;
pub(crate) mod panics;
mod parallel;
pub(crate) mod platform;
mod queue;
mod recent;
mod scoped;
mod share;
pub(crate) mod signals;
pub(crate) mod sync;
pub(crate) mod tasks;
mod thread_pool;

pub use self::context::Context;
pub(crate) use self::load_cell::LoadCell;
pub use self::observer::Observer;
pub(crate) use self::observer::{Findings, Severity, Transcript, Warning};
pub use self::options::{Engine, Options};
pub(crate) use self::queue::{Priority, Spawner, TaskQueue};
pub(crate) use self::recent::Recent;
pub(crate) use self::scoped::with_helpers;
pub(crate) use self::share::Resource;
pub(crate) use self::thread_pool::spawn_failed;
