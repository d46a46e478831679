//! Each thread keeps its last decompressor. A new one asks the processor for its features, which in a virtual machine
//! adds a twentieth to the time of a small picture.
//!
//! A decompressor remembers the tables of earlier files, and would lend them to one that lacks its own. So it is used
//! again only for a file that begins with the very same tables.

use std::cell::Cell;

use turbojpeg::Decompressor;

use super::segments::{BASELINE_FRAME, HUFFMAN_TABLES, QUANTIZATION_TABLES, SCAN, segments};

thread_local! {
    static LAST: Cell<Option<(Vec<u8>, Decompressor)>> = const { Cell::new(None) };
}

/// Runs `decode` with a decompressor that is as good as new for `file`.
pub(super) fn with_decompressor<T>(
    file: &[u8],
    decode: impl FnOnce(&mut Decompressor) -> Result<T, String>,
) -> Result<T, String> {
    let tables = leading_tables(file);
    let mut decompressor = match LAST.take() {
        Some((known, decompressor)) if tables.as_ref() == Some(&known) => decompressor,
        _ => Decompressor::new().map_err(|error| error.to_string())?,
    };
    let decoded = decode(&mut decompressor)?;
    LAST.set(tables.map(|tables| (tables, decompressor)));
    Ok(decoded)
}

/// Nothing, unless the file is baseline. A progressive one defines more tables between its scans.
fn leading_tables(file: &[u8]) -> Option<Vec<u8>> {
    let mut tables = Vec::new();
    let mut is_baseline = false;
    for segment in segments(file, SCAN) {
        is_baseline |= segment.marker == BASELINE_FRAME;
        if matches!(segment.marker, HUFFMAN_TABLES | QUANTIZATION_TABLES) {
            tables.push(segment.marker);
            tables.extend_from_slice(segment.body?);
        }
    }
    is_baseline.then_some(tables)
}
