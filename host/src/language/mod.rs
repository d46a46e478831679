//! Text as models take it: token ids from a `tokenizer.json`, or embeddings from `.pt` files.

mod embed;
mod pickle;
mod torch;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

pub(crate) use self::embed::Embedder;
pub use self::torch::Embedding;
use crate::panics::decoding;
use crate::{Error, Result, files};

/// Each text's ids, with the tokenizer's special tokens and without its padding or truncation.
pub(crate) fn tokenize(file: &str, texts: BTreeSet<String>) -> Result<BTreeMap<String, Vec<u32>>> {
    let path = files::absolute(Path::new(file))?;
    let json = files::read_text(&path)?;
    decoding(&path, || {
        let refused = |error| {
            Error::data(
                &path,
                format!("the tokenizer cannot be used: {error}"),
                "give a tokenizer.json of Hugging Face's",
            )
        };
        let mut tokenizer: tokenizers::Tokenizer = json.parse().map_err(refused)?;
        tokenizer.with_padding(None).with_truncation(None).map_err(refused)?;
        let ids = |text: String| Ok((text.clone(), tokenizer.encode(text, true).map_err(refused)?.get_ids().to_vec()));
        texts.into_iter().map(ids).collect()
    })
}
