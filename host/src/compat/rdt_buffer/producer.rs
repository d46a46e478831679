//! Filling the slots that consumers have emptied. Unlike RDT's producer, it never touches a clean one.

use std::fs;
use std::io::Write;
use std::ops::Range;
use std::time::Instant;

use epifeed_core::Tensor;

use super::{Attempt, CLEAN, ChunkBuffer, DIRTY, try_lock};
use crate::Result;
use crate::codecs::npz;
use crate::error::AtPath;
use crate::storage::write_atomically;

impl ChunkBuffer {
    /// Writes a sample to a dirty slot of `own`, chunks that no other producer writes, and returns its chunk.
    /// The search begins at chunk `from`, and waits for as long as all are full.
    pub fn put(&self, own: Range<u64>, from: u64, json: &str, arrays: &[Tensor]) -> Result<u64> {
        let since = Instant::now();
        let lack = ["no consumer took a sample", "start the training, or raise the timeout"];
        let contents = [json.as_bytes().to_vec(), npz::encode(arrays)?];
        let (chunk, slot) = self.patiently(since, lack, || {
            for chunk in (from..own.end).chain(own.start..from) {
                match self.marks(chunk)? {
                    Attempt::Done(marks) if let Some(&slot) = marks.slots(false).first() => {
                        return Ok(Attempt::Done((chunk, slot)));
                    }
                    Attempt::Nothing if self.create(chunk)? => return Ok(Attempt::Done((chunk, 0))),
                    _ => {}
                }
            }
            Ok(Attempt::Nothing)
        })?;
        // The slot stays dirty until both files are whole, so a producer that dies here harms nobody.
        for (file, bytes) in self.files(chunk, slot).iter().zip(contents) {
            let _lock = self.patiently(since, lack, || {
                Ok(try_lock(file, true)?.map_or(Attempt::Busy(file.clone()), Attempt::Done))
            })?;
            // Truncating first would make ext4 flush the file, which takes a hundred times as long.
            let mut out = fs::File::options().write(true).create(true).truncate(false).open(file).at(file)?;
            out.write_all(&bytes).and_then(|()| out.set_len(bytes.len() as u64)).at(file)?;
        }
        self.patiently(since, lack, || self.marks(chunk))?.set(slot, CLEAN)?;
        Ok(chunk)
    }

    /// Makes a chunk whose slots are all dirty, unless its lock is held.
    fn create(&self, chunk: u64) -> Result<bool> {
        let path = self.folder(chunk).join("dirty_bit");
        fs::create_dir_all(self.folder(chunk)).at(&path)?;
        let Some(_lock) = try_lock(&path, true)? else { return Ok(false) };
        write_atomically(&path, &vec![DIRTY; self.slots as usize]).map(|()| true)
    }
}
