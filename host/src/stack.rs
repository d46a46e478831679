//! Joining large arrays faster than one thread can copy them into fresh memory.

use std::sync::{Arc, Mutex};

use crate::batch::Pool;
use crate::parallel::Crew;
use crate::sync::lock;
use crate::{Buffer, Options, Result};

pub struct Stacker {
    crew: Crew,
    pool: Arc<Pool>,
}

impl Stacker {
    pub fn new(options: &Options) -> Result<Self> {
        // A training loop holds one batch while the next is made.
        Ok(Self { crew: options.crew()?, pool: Pool::new(2) })
    }

    /// The parts, end to end.
    pub fn join(&self, parts: &[&[u8]]) -> Result<Buffer> {
        let mut whole = self.pool.take(parts.iter().map(|part| part.len()).sum());
        let mut rest = whole.as_mut();
        let places =
            parts.iter().map(|&part| (part, Mutex::new(rest.split_off_mut(..part.len()).expect("summed above"))));
        let places: Vec<_> = places.collect();
        self.crew.map("", &places, |(part, place), _| {
            lock(place).copy_from_slice(part);
            Ok(())
        })?;
        Ok(whole)
    }
}
