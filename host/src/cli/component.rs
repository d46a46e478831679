use std::path::PathBuf;

use crate::{Result, engine, storage};

/// Save the core as a WebAssembly component, for a host of your own
///
/// It is the one that the wasm engine and the preview run. It imports nothing.
#[derive(clap::Args)]
pub(super) struct Component {
    /// The file to write
    #[arg(value_name = "OUT.wasm")]
    out: PathBuf,
}

impl Component {
    pub fn run(&self) -> Result<()> {
        storage::require_writable(&self.out)?;
        storage::write_atomically(&self.out, engine::component_bytes()?)
    }
}
