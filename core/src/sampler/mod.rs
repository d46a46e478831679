//! A recipe bound to a catalog: the calls that a host makes for each batch.

mod assemble;
mod bind;
mod columns;
mod compile;
mod dropout;
mod joined;
mod keys;
mod live;
mod lookup;
mod mask;
mod normalizing;
mod numbers;
mod offsets;
mod parts;
mod picture;
mod pipeline;
mod plan;
mod poses;
mod queries;
mod relative;
mod restore;
mod rows;
mod schema;
mod stack;
mod text;
mod token;
mod window;
mod write;

pub use self::bind::Sampler;
pub(crate) use self::live::{LiveField, LiveInput, LiveSampler, Reach};
pub(crate) use self::mask::IGNORED_LABEL;
pub use self::plan::{Plan, Read};
pub(crate) use self::schema::MAX_SAMPLE_BYTES;
pub use self::schema::{Input, Output};
