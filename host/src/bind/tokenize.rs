//! Token ids from a `tokenizer.json`.

use std::collections::{BTreeMap, BTreeSet};

use crate::runtime::Context;
use crate::runtime::panics::decoding;
use crate::storage::Location;
use crate::{Error, Result};

/// Each text's ids, with the tokenizer's special tokens and without its padding or truncation.
pub(super) fn tokenize(
    file: &Location,
    texts: BTreeSet<String>,
    context: &Context,
) -> Result<BTreeMap<String, Vec<u32>>> {
    let json = file.read_text(context)?;
    decoding(file, || {
        let refused = |error| {
            Error::data(
                file,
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
