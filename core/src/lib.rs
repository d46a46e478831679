//! All that decides a value in an epifeed batch, with no files, clock, threads or OS randomness.
//!
//! A host describes each dataset in a [`Catalog`] and binds a [`Recipe`] to them in a [`Mixture`]. Then,
//! for each batch, it calls [`Mixture::order`] and [`Mixture::plan`], reads the rows that the plan
//! names (pictures pass through [`Mixture::prepare`]), and calls [`Mixture::assemble`].
//!
//! On a robot, a [`Processor`] makes the same values of live steps, and turns predictions into commands.
//!
//! The same calls are exported through `wit/epifeed.wit` when the crate is built for WebAssembly.
//! Items that are hidden from this documentation serve epifeed's own host, and may change in any release.

mod blocks;
mod catalog;
mod clip;
#[cfg(target_arch = "wasm32")]
mod component;
mod digest;
mod draw;
mod dtype;
mod error;
mod fill;
mod lists;
mod mixture;
mod normalize;
mod order;
pub mod pixel;
mod processor;
#[doc(hidden)]
pub mod recipe;
mod rotation;
mod sampler;
mod select;
#[doc(hidden)]
pub mod sequence;
mod shuffle;
mod simd;
#[doc(hidden)]
pub mod stats;
mod tensor;
mod window;

pub use catalog::{Catalog, Episode, Field, FieldKind, Group};
pub use digest::digest;
pub use dtype::Dtype;
pub use error::{Error, Result};
pub use mixture::Mixture;
pub use order::Pick;
pub use processor::Processor;
#[doc(inline)]
pub use recipe::Recipe;
pub use sampler::{Input, Output, Plan, Read};
pub use tensor::Tensor;
#[doc(hidden)]
pub use {
    digest::hex,
    normalize::Normalizer,
    order::{Shard, Span},
    sampler::Sampler,
    shuffle::Shuffle,
    tensor::pad_ragged,
};
