//! Replies that a web server compresses, though every request asks it not to.
//!
//! A file that comes in gzip is downloaded whole, as from a server that ignores ranges. Other compression is refused.

use std::io;

use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, TRANSFER_ENCODING};

use super::message::Reply;
use super::refusal::failure;
use crate::Result;

/// Uploaders put other words there too, such as `utf-8`, which change no byte.
const CODINGS: [&str; 6] = ["gzip", "x-gzip", "deflate", "br", "zstd", "compress"];
const GZIP_MARK: [u8; 2] = [0x1f, 0x8b];
/// The most that deflate can shrink by.
const MAX_RATIO: u64 = 1032;

impl Reply {
    fn codings(&self) -> Vec<&'static str> {
        let named = self.header(CONTENT_ENCODING).unwrap_or_default().to_lowercase();
        named.split(',').filter_map(|name| CODINGS.into_iter().find(|known| *known == name.trim())).collect()
    }

    /// Whether its body, length and range are not those of the file itself.
    pub fn is_encoded(&self) -> bool {
        self.status.is_success() && !self.codings().is_empty()
    }

    /// A whole file as it would have come uncompressed. One of over `limit` bytes stays encoded, and has no body.
    pub fn decoded(mut self, limit: u64) -> Result<Self> {
        let Some(packed) = self.body.clone().filter(|_| self.is_whole_file() && self.is_encoded()) else {
            return Ok(self);
        };
        let codings = self.codings();
        let unreadable = || {
            let cause =
                format!("the server has compressed the file with {}, which could not be undone", codings.join(", "));
            failure(io::ErrorKind::Other, cause, "have it send files as they are, or copy the dataset")
        };
        if !matches!(codings[..], ["gzip" | "x-gzip"]) {
            return Err(unreadable());
        }
        // Otherwise only the label is wrong.
        if packed.starts_with(&GZIP_MARK) {
            let length = packed.last_chunk::<4>().map(|length| u64::from(u32::from_le_bytes(*length)));
            let length = length.filter(|&length| length <= packed.len() as u64 * MAX_RATIO).ok_or_else(unreadable)?;
            if length > limit {
                return Ok(Self { body: None, ..self });
            }
            let mut plain = vec![0; length as usize];
            if libdeflater::Decompressor::new().gzip_decompress(&packed, &mut plain).ok() != Some(plain.len()) {
                return Err(unreadable());
            }
            self.headers.remove(TRANSFER_ENCODING);
            self.headers.insert(CONTENT_LENGTH, length.into());
            self.body = Some(plain.into());
        }
        self.headers.remove(CONTENT_ENCODING);
        Ok(self)
    }
}
