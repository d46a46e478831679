//! Seeded training batches from recorded episodes, read in place.
//!
//! ```no_run
//! use epifeed::{Dataset, Loader, Options, Schedule};
//!
//! let recipe = epifeed::read_recipe("recipe.toml")?;
//! let dataset = Dataset::open("pusht.zarr", &recipe, &Options::default())?;
//! let loader = Loader::new(&dataset, Schedule::default())?;
//! for batch in loader.pass() {
//!     let batch = batch?;
//!     let actions: epifeed::ndarray::ArrayViewD<f32> = batch.array("action")?;
//!     println!("{:?}", actions.shape());
//! }
//! # Ok::<(), epifeed::Error>(())
//! ```

// The layers, from the bottom up. Each imports only from those before it, which `tests/layers.rs` checks.
mod error;

mod runtime;

mod storage;

mod codecs;

mod engine;

mod source;

mod formats;

mod stats;

mod bind;

mod feed;

mod api;

mod compat;

mod tools;

mod cli;

pub use epifeed_core::{Dtype, Processor, Recipe, Tensor};
pub use ndarray;

pub use self::api::{Dataset, Loader, Pass, Schedule, State};
pub use self::bind::read_recipe;
pub use self::engine::{Batch, Buffer, Element};
pub use self::error::{Error, ErrorKind, Result};
pub use self::feed::Substitution;
pub use self::runtime::{Engine, Observer, Options};

/// What the command and the Python package are built from. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use epifeed_core::sequence::{sequence_rows, sequences, unread_value};
    pub use epifeed_core::stats::AffineFit;
    pub use epifeed_core::{Pick, Shuffle, pad_ragged};

    pub use crate::api::{Position, Report};
    pub use crate::bind::load_recipe;
    pub use crate::cli::{Terminal, run as run_command};
    pub use crate::codecs::torch::Embedding;
    pub use crate::compat::{ChunkBuffer, Group, Recording, Stacker, Taken};
    pub use crate::formats::lerobot::{describe as describe_lerobot, describe_stats as describe_lerobot_stats};
    pub use crate::formats::replay_buffer::{Sink, Staged, Writer};
    pub use crate::formats::zarr::{Encoder, Store, compressor};
    pub use crate::runtime::Context;
    pub use crate::runtime::sync::PerProcess;
    pub use crate::storage::{Location, write_atomically};
    pub use crate::tools::cluster::{Cluster, run_task};
    pub use crate::tools::convert::Conversion;
}
