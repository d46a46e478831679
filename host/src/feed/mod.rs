//! From plans to batches: reading ahead, and the memory and disk caches.
//!
//! The [`scheduler`] plans the coming batches and cuts each into slices of a few samples. A [`slice`] has tasks of the
//! thread pool load the [`rows`] that it lacks, and the last of them assembles its part of the batch.
//!
//! Each loader has one memory cache for all of its datasets. Nothing is planned or read under the cache's or the
//! scheduler's lock. Its tasks run on a queue of up to `threads` threads, those of earlier batches first, so that a
//! single large batch uses every core. A second queue reads the disk cache, and for a server a third fetches ahead.

mod batcher;
mod cache;
mod claims;
mod disk;
mod entry;
mod input;
mod memory;
mod opened;
mod prefetcher;
mod read_ahead;
mod request;
mod rows;
mod scheduler;
mod slice;
mod substitute;
mod tables;
#[cfg(test)]
mod tests;

pub(crate) use self::batcher::Batcher;
pub(crate) use self::entry::{Decoded, Prepare, decode_rows};
pub(crate) use self::input::BoundInput;
pub(crate) use self::opened::Feed;
pub(crate) use self::prefetcher::Prefetcher;
pub(crate) use self::request::{Request, Samples};
pub(crate) use self::scheduler::InFlight;
pub use self::substitute::Substitution;
