//! `epifeed._native`. It converts arguments and results, and delegates all else to the host.

mod arrays;
mod calls;
mod collate;
mod diffusion_policy;
mod feeds;
mod lerobot;
mod processor;
mod ray;
mod rdt;
mod recordings;
mod stores;

use std::ffi::OsString;

use pyo3::prelude::*;

/// Runs the `epifeed` command and returns its exit status.
#[pyfunction]
fn run_command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| epifeed::internal::run_command(arguments, Some(std::sync::Arc::new(ray::Ray))))
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::collate::{Stacker, pad_ragged};
    #[pymodule_export]
    use super::diffusion_policy::{Group, Layout, Writer, convert, fit_affine, sequence_rows, sequences, unread_value};
    #[pymodule_export]
    use super::feeds::{
        Dataset, Loader, Pass, anchored, evaluation_recipe, read_recipe, read_text, require_disk_cache,
    };
    #[pymodule_export]
    use super::lerobot::{lerobot_metadata, lerobot_stats};
    #[pymodule_export]
    use super::processor::Processor;
    #[pymodule_export]
    use super::ray::run_task;
    #[pymodule_export]
    use super::rdt::{ChunkBuffer, read_embedding};
    #[pymodule_export]
    use super::recordings::{Recording, shuffled};
    #[pymodule_export]
    use super::run_command;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
