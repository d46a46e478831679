//! All that decides a value in an epifeed batch, with no files, clock, threads or OS randomness.
//!
//! A host describes each dataset in a [`Catalog`] and binds a [`Recipe`] to them in a [`Mixture`]. Then,
//! for each batch, it calls [`Mixture::order`] and [`Mixture::plan`], reads the rows that the plan
//! names (pictures pass through [`Mixture::prepare`]), and calls [`Mixture::assemble`]. A [`Sampler`]
//! does the same for one dataset, and knows no weights.
//!
//! The same calls are exported through `wit/epifeed.wit` when the crate is built for WebAssembly.

mod blocks;
mod catalog;
mod clip;
#[cfg(target_arch = "wasm32")]
mod component;
mod digest;
mod draw;
mod dtype;
mod error;
mod mixture;
mod normalize;
mod order;
pub mod pixel;
pub mod recipe;
mod sampler;
mod select;
pub mod sequence;
pub mod stats;
mod tensor;
mod window;

pub use catalog::{Catalog, Episode, Field, FieldKind};
pub use digest::{digest, hex};
pub use dtype::Dtype;
pub use error::{Error, Result};
pub use mixture::Mixture;
pub use normalize::Normalizer;
pub use order::{Pick, Shard, Shuffle, Span};
pub use recipe::Recipe;
pub use sampler::{Input, Output, Plan, Read, Sampler};
pub use tensor::{Tensor, pad_ragged};
