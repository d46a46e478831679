//! The two ways to run the core, behind one trait.
//!
//! Both are built from one crate. The native engine is linked in, and writes straight into the batch's buffers. The
//! `wasm` engine takes about 10 s to compile the component on its first use. A trap in it is an ordinary error, and the
//! process goes on. File parsers, decoders, tokenizers and statistics run natively under either engine.

mod batch;
mod buffer;
#[cfg(feature = "wasm")]
mod compiled;
#[cfg(feature = "wasm")]
mod wasm;

use std::sync::Arc;

use epifeed_core::pixel::Frame;
use epifeed_core::{Catalog, Mixture, Pick, Plan, Recipe, Tensor};

pub use self::batch::{Batch, Element};
pub use self::buffer::Buffer;
pub(crate) use self::buffer::BufferPool;
use crate::Result;
use crate::runtime::Engine;

const COMPONENT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/epifeed_core.wasm"));

pub(crate) fn component_bytes() -> Result<&'static [u8]> {
    if COMPONENT.is_empty() {
        let remedy = "install Rust's wasm32-unknown-unknown target, and build again with the `wasm` feature";
        return Err(crate::Error::usage("this build has no component").with_remedy(remedy));
    }
    Ok(COMPONENT)
}

/// Gives the memory for the output of this name and length. It may hold anything.
pub(crate) type Allocate<'a> = dyn FnMut(&str, usize) -> Buffer + 'a;

/// The calls of `wit/epifeed.wit` that a feed makes, from any number of threads.
pub(crate) trait Core: Send + Sync {
    fn order(&self, seed: u64, epoch: u64, shuffle: bool, start: u64, count: u32) -> Result<Vec<Pick>>;
    fn substitute(&self, seed: u64, epoch: u64, pick: Pick, attempt: u32) -> Result<Pick>;
    fn plan(&self, seed: u64, epoch: u64, picks: &[Pick]) -> Result<Plan>;
    fn prepare(&self, input: u32, frame: &Frame) -> Result<Vec<u8>>;
    fn assemble(&self, token: &[u8], rows: &[&[u8]], allocate: &mut Allocate) -> Result<Vec<Tensor<Buffer>>>;
}

impl Core for Mixture {
    fn order(&self, seed: u64, epoch: u64, shuffle: bool, start: u64, count: u32) -> Result<Vec<Pick>> {
        Ok(Mixture::order(self, seed, epoch, shuffle, start, count))
    }

    fn substitute(&self, seed: u64, epoch: u64, pick: Pick, attempt: u32) -> Result<Pick> {
        Ok(Mixture::substitute(self, seed, epoch, pick, attempt))
    }

    fn plan(&self, seed: u64, epoch: u64, picks: &[Pick]) -> Result<Plan> {
        Ok(Mixture::plan(self, seed, epoch, picks)?)
    }

    fn prepare(&self, input: u32, frame: &Frame) -> Result<Vec<u8>> {
        Ok(Mixture::prepare(self, input, frame)?)
    }

    fn assemble(&self, token: &[u8], rows: &[&[u8]], allocate: &mut Allocate) -> Result<Vec<Tensor<Buffer>>> {
        Ok(self.assemble_into(token, rows, |output, length| allocate(&output.name, length))?)
    }
}

/// `mixture` is the linked core, opened on the same catalogs and recipe.
#[cfg_attr(not(feature = "wasm"), expect(unused_variables))]
pub(crate) fn start(
    engine: Engine,
    mixture: &Arc<Mixture>,
    catalogs: &[&Catalog],
    recipe: &Recipe,
) -> Result<Arc<dyn Core>> {
    match engine {
        Engine::Native => Ok(mixture.clone()),
        #[cfg(feature = "wasm")]
        Engine::Wasm => Ok(Arc::new(wasm::Sandbox::new(mixture, catalogs, recipe, wasm::Limits::DEFAULT)?)),
        #[cfg(not(feature = "wasm"))]
        Engine::Wasm => {
            Err(crate::Error::usage("this build has no wasm engine").with_remedy("build with the `wasm` feature"))
        }
    }
}
