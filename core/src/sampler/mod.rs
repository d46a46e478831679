//! A recipe bound to a catalog: the calls that a host makes for each batch.

mod assemble;
mod bind;
mod compile;
mod dropout;
mod joined;
mod keys;
mod lookup;
mod mask;
mod numbers;
mod offsets;
mod picture;
mod pipeline;
mod plan;
mod rows;
mod schema;
mod stack;
mod text;
mod token;
mod window;
mod write;

pub use self::bind::Sampler;
pub(crate) use self::mask::IGNORED_LABEL;
pub use self::plan::{Plan, Read};
pub use self::schema::{Input, Output};
