//! Replacing a batch's texts by the embeddings in the files that they name.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use epifeed_core::recipe::Embed;
use epifeed_core::{Dtype, Tensor};

use super::Embedding;
use crate::batch::{Buffer, Pool};
use crate::sync::Recent;
use crate::{Error, Result, files};

const CACHE_BYTES: usize = 256 << 20;
const MAX_SAMPLE_BYTES: u64 = 1 << 28;

pub(crate) struct Embedder {
    name: String,
    empty: PathBuf,
    /// The working directory at opening, from which texts name their files.
    folder: PathBuf,
    /// Tokens, and values a token.
    shape: [u64; 2],
    /// As float32.
    loaded: Recent<PathBuf, Vec<u8>>,
}

impl Embedder {
    pub fn new(name: &str, rule: &Embed) -> Result<Self> {
        let empty = files::absolute(Path::new(&rule.empty))?;
        let shape = [rule.length.into(), Embedding::read(&empty)?.shape[1]];
        let embedder = Self {
            name: name.into(),
            empty,
            folder: files::absolute(Path::new("."))?,
            shape,
            loaded: Recent::new(CACHE_BYTES),
        };
        if !(1..=MAX_SAMPLE_BYTES).contains(&embedder.sample_bytes()) {
            return Err(Error::usage(format!(
                "fields.{name}.embed.length: give at least 1, for at most 256 MiB a sample"
            )));
        }
        Ok(embedder)
    }

    pub fn sample_bytes(&self) -> u64 {
        crate::grid::byte_count(&self.shape, Dtype::Float32)
    }

    fn load(&self, text: &str) -> Result<Arc<Vec<u8>>> {
        // RDT's producer ends every instruction with a full stop.
        let path =
            if text.is_empty() { self.empty.clone() } else { self.folder.join(text.strip_suffix('.').unwrap_or(text)) };
        let read = || match Embedding::read(&path)? {
            embedding if embedding.shape[0] <= self.shape[0] && embedding.shape[1] == self.shape[1] => {
                Ok(embedding.into_float32())
            }
            Embedding { shape, .. } => {
                let cause = format!("an embedding of {shape:?} does not fit {:?}", self.shape);
                Err(Error::data(&path, cause, "raise `embed.length`, and make all files with one model"))
            }
        };
        self.loaded.get(&path, read, Vec::len)
    }

    /// Also adds the attention mask.
    pub fn apply(&self, batch: &mut Vec<Tensor<Buffer>>, pool: &Arc<Pool>) -> Result<()> {
        let texts =
            batch.remove(batch.iter().position(|tensor| *tensor.name == self.name).expect("the core made the text"));
        let embeddings = texts.texts()?.into_iter().map(|text| self.load(text)).collect::<Result<Vec<_>>>()?;
        let ([length, width], count) = (self.shape, embeddings.len());
        let (mut values, mut mask) =
            (pool.take(count * self.sample_bytes() as usize), pool.take(count * length as usize));
        let parts = embeddings.iter().map(|embedding| &embedding[..]);
        epifeed_core::pad_ragged(parts, 4 * width as usize, &[0], length as usize, values.as_mut(), mask.as_mut());
        let shape = vec![count as u64, length];
        batch.push(Tensor {
            name: texts.name.clone(),
            dtype: Dtype::Float32,
            shape: [&shape[..], &[width]].concat(),
            bytes: values,
        });
        batch.push(Tensor { name: format!("{}_mask", self.name).into(), dtype: Dtype::Bool, shape, bytes: mask });
        batch.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(())
    }
}
