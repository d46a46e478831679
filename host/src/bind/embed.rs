//! Replacing a batch's texts by the embeddings in the files that they name.

use std::sync::Arc;

use epifeed_core::recipe::Embed;
use epifeed_core::{Dtype, Tensor};

use crate::codecs::grid::byte_count;
use crate::codecs::torch::Embedding;
use crate::engine::{Buffer, BufferPool};
use crate::runtime::{Context, Recent};
use crate::storage::{Location, Storage};
use crate::{Error, Result};

const CACHE_BYTES: usize = 256 << 20;
const MAX_SAMPLE_BYTES: u64 = 1 << 28;

pub(crate) struct Embedder {
    name: String,
    empty: Location,
    /// The working directory at opening, from which texts name their files.
    folder: Location,
    /// Tokens, and values a token.
    shape: [u64; 2],
    /// As float32.
    loaded: Recent<Location, Vec<u8>>,
}

impl Embedder {
    pub fn new(name: &str, rule: &Embed, storage: &mut Storage, context: &Context) -> Result<Self> {
        let empty = storage.locate(rule.empty.as_ref())?;
        let shape = [rule.length.into(), Embedding::read(&empty, context)?.shape[1]];
        let embedder =
            Self { name: name.into(), empty, folder: Location::parse(".")?, shape, loaded: Recent::new(CACHE_BYTES) };
        if !(1..=MAX_SAMPLE_BYTES).contains(&embedder.sample_bytes()) {
            return Err(Error::usage(format!(
                "fields.{name}.embed.length: give at least 1, for at most 256 MiB a sample"
            )));
        }
        Ok(embedder)
    }

    pub fn sample_bytes(&self) -> u64 {
        byte_count(&self.shape, Dtype::Float32)
    }

    fn load(&self, text: &str, context: &Context) -> Result<Arc<Vec<u8>>> {
        // RDT's producer ends every instruction with a full stop.
        let file =
            if text.is_empty() { self.empty.clone() } else { self.folder.join(text.strip_suffix('.').unwrap_or(text)) };
        let read = || match Embedding::read(&file, context)? {
            embedding if embedding.shape[0] <= self.shape[0] && embedding.shape[1] == self.shape[1] => {
                Ok(embedding.into_float32())
            }
            Embedding { shape, .. } => {
                let cause = format!("an embedding of {shape:?} does not fit {:?}", self.shape);
                Err(Error::data(&file, cause, "raise `embed.length`, and make all files with one model"))
            }
        };
        self.loaded.get(&file, context, read, Vec::len)
    }

    /// Also adds the attention mask.
    pub fn apply(&self, batch: &mut Vec<Tensor<Buffer>>, pool: &Arc<BufferPool>, context: &Context) -> Result<()> {
        let texts =
            batch.remove(batch.iter().position(|tensor| *tensor.name == self.name).expect("the core made the text"));
        let embeddings = texts.texts()?.into_iter().map(|text| self.load(text, context)).collect::<Result<Vec<_>>>()?;
        let [length, width] = self.shape;
        let count = embeddings.len();
        let mut values = pool.take(count * self.sample_bytes() as usize);
        let mut mask = pool.take(count * length as usize);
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
