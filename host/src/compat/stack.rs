//! Joining large arrays faster than one thread can copy them into fresh memory.

use std::sync::{Arc, Mutex};

use crate::Result;
use crate::engine::{Buffer, BufferPool};
use crate::runtime::sync::lock;
use crate::runtime::{Context, Options};

pub struct Stacker {
    context: Context,
    pool: Arc<BufferPool>,
}

impl Stacker {
    pub fn new(options: &Options) -> Result<Self> {
        // A training loop holds one batch while the next is made.
        Ok(Self { context: options.context()?, pool: BufferPool::new(2) })
    }

    /// The parts, end to end.
    pub fn join(&self, parts: &[&[u8]]) -> Result<Buffer> {
        let mut whole = self.pool.take(parts.iter().map(|part| part.len()).sum());
        let mut rest = whole.as_mut();
        let places =
            parts.iter().map(|&part| (part, Mutex::new(rest.split_off_mut(..part.len()).expect("summed above"))));
        let places: Vec<_> = places.collect();
        self.context.map("", &places, |(part, place), _| {
            lock(place).copy_from_slice(part);
            Ok(())
        })?;
        Ok(whole)
    }
}
