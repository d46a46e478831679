//! Taking a sample, which no other consumer then gets.

use std::fs;
use std::io::Cursor;
use std::path::PathBuf;
use std::time::Instant;

use epifeed_core::Tensor;

use super::{Attempt, ChunkBuffer, DIRTY, Lock, try_lock};
use crate::codecs::npz;
use crate::error::AtPath;
use crate::runtime::Severity;
use crate::runtime::panics::decoding;
use crate::storage::{Location, parse_json};
use crate::{Error, Result};

#[derive(serde::Deserialize)]
struct Content {
    dataset_name: String,
    instruction: String,
}

pub struct Taken {
    pub file: PathBuf,
    pub dataset_name: String,
    pub instruction: String,
    pub arrays: Vec<Tensor>,
}

impl ChunkBuffer {
    /// Samples of other datasets than `names` are dropped, as RDT drops them.
    pub fn take(&self, mut index: u64, names: &[String]) -> Result<Taken> {
        let since = Instant::now();
        let lack = ["no sample of these datasets was ready", "start the producer, or check buf_path and the names"];
        loop {
            let ([json, file], locks) = self.patiently(since, lack, || self.claim(index))?;
            let text = Location::local(&json).read_text(&self.context)?;
            let bytes = fs::read(&file).at(&file)?;
            drop(locks);
            let Content { dataset_name, instruction } = parse_json(&json, &text)?;
            if names.contains(&dataset_name) {
                return Ok(Taken {
                    arrays: decoding(&file, || arrays(&bytes).map_err(|cause| damaged(&file, &cause)))?,
                    file,
                    dataset_name,
                    instruction,
                });
            }
            let oddity = Error::data(
                &json,
                format!("{dataset_name:?} is not among the datasets to train on"),
                "its samples are dropped",
            );
            self.context.warn(Severity::Note, &dataset_name, oddity);
            if since.elapsed() >= self.timeout {
                return self.patiently(since, lack, || Ok(Attempt::Nothing));
            }
            index = (index + 1) % (self.chunks * self.slots);
        }
    }

    /// The slot's files are locked before it is marked, or a producer could refill it before it is read.
    fn claim(&self, index: u64) -> Result<Attempt<([PathBuf; 2], [Lock; 2])>> {
        for chunk in (0..self.chunks).map(|step| (index / self.slots + step) % self.chunks) {
            let marks = match self.marks(chunk)? {
                Attempt::Done(marks) => marks,
                Attempt::Busy(file) => return Ok(Attempt::Busy(file)),
                Attempt::Nothing => continue,
            };
            // RDT's producer marks a new chunk clean before it writes the samples.
            let is_written = |slot: &u64| self.files(chunk, *slot).iter().all(|file| file.exists());
            let choose = |slots: &[u64]| slots.get((index % slots.len().max(1) as u64) as usize).copied();
            let clean = marks.slots(true);
            let written = || choose(&clean.iter().copied().filter(is_written).collect::<Vec<_>>());
            let Some(slot) = choose(&clean).filter(is_written).or_else(written) else { continue };
            let [json, npz] = self.files(chunk, slot);
            let Some(first) = try_lock(&json, false)? else { return Ok(Attempt::Busy(json)) };
            let Some(second) = try_lock(&npz, false)? else { return Ok(Attempt::Busy(npz)) };
            marks.set(slot, DIRTY)?;
            return Ok(Attempt::Done(([json, npz], [first, second])));
        }
        Ok(Attempt::Nothing)
    }
}

fn damaged(file: &std::path::Path, cause: &str) -> Error {
    Error::data(file, format!("the sample cannot be read: {cause}"), "its slot is left for the producer to refill")
}

fn arrays(archive: &[u8]) -> std::result::Result<Vec<Tensor>, String> {
    let numbers = npz::members(Cursor::new(archive))?.into_iter().map(|(name, member)| {
        let member = member.map_err(|cause| format!("{name}: {cause}"))?;
        let rows = 0..member.shape.first().copied().unwrap_or(1);
        let part = member.stored_range(&rows);
        let stored = archive.get(part.start as usize..part.end as usize).ok_or("it is cut short")?;
        let bytes = member.decode(rows, stored.into())?;
        Ok(Tensor { name: name.into(), dtype: member.dtype, shape: member.shape, bytes })
    });
    numbers.collect()
}
