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

mod batch;
mod buffer;
mod cache_file;
mod check;
mod cli;
mod cluster;
mod convert;
mod dataset;
mod engine;
mod episodes;
mod error;
mod feed;
mod files;
mod formats;
mod grid;
mod image;
mod language;
mod loader;
mod machine;
mod meter;
mod npz;
mod options;
mod panics;
mod parallel;
mod preview;
mod recipe_file;
mod recording;
mod source;
mod stack;
mod state;
mod stats;
mod storage;
mod sync;
mod video;
mod watch;

pub use epifeed_core::{Dtype, Recipe, Tensor};
pub use ndarray;

pub use self::batch::{Batch, Buffer, Element};
pub use self::dataset::Dataset;
pub use self::error::{Error, ErrorKind, Result};
pub use self::feed::Substitution;
pub use self::loader::{Loader, Pass, Schedule};
pub use self::options::{Engine, Options};
pub use self::recipe_file::read_recipe;
pub use self::state::State;
pub use self::watch::Observer;

/// What the command and the Python package are built from. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use epifeed_core::sequence::{sequence_rows, sequences};
    pub use epifeed_core::stats::AffineFit;
    pub use epifeed_core::{Pick, Shuffle};

    pub use crate::buffer::{ChunkBuffer, Taken};
    pub use crate::cli::{Terminal, run as run_command};
    pub use crate::cluster::{Cluster, run_task};
    pub use crate::convert::Conversion;
    pub use crate::files::read_text;
    pub use crate::formats::zarr::{
        Encoder, Group, Sink, Staged, Store, Writer, compressor, folders_among, open_store,
    };
    pub use crate::language::Embedding;
    pub use crate::loader::Position;
    pub use crate::recording::Recording;
    pub use crate::stack::Stacker;
    pub use crate::sync::PerProcess;
}
