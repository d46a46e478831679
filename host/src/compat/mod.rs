//! What only the drop-ins for other loaders need.

mod rdt_buffer;
pub(crate) mod rdt_stats;
mod recording;
mod stack;
mod zarr_group;

pub use self::rdt_buffer::{ChunkBuffer, Taken};
pub use self::recording::Recording;
pub use self::stack::Stacker;
pub use self::zarr_group::Group;
