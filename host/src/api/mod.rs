//! What a program holds: a dataset for samples by index, and a loader for batches in a seeded order.

mod advice;
mod dataset;
mod fingerprint;
mod info;
mod loader;
mod report;
mod schedule;
mod state;

pub use self::dataset::Dataset;
pub(crate) use self::fingerprint::episodes_digest;
pub(crate) use self::info::Info;
pub use self::loader::{Loader, Pass, Position};
pub use self::report::Report;
pub use self::schedule::Schedule;
pub use self::state::State;
