//! A look at a fragmented MP4 before FFmpeg, which sizes its index by counts that it does not check.

use std::io;
use std::ops::Range;

use crate::storage::File;

/// Whether a run of samples claims more of them than the file has bytes.
pub(super) fn overclaim(file: &File) -> io::Result<bool> {
    within(file, 0..file.length(), &[b"moof", b"traf", b"trun"])
}

/// Follows `names` down through the boxes in `span`. What makes no sense as boxes is left to FFmpeg.
fn within(file: &File, mut span: Range<u64>, names: &[&[u8; 4]]) -> io::Result<bool> {
    while span.end.saturating_sub(span.start) >= 16 {
        let mut head = [[0; 4]; 4];
        file.read_exact_at(head.as_flattened_mut(), span.start)?;
        let [size, _, third, fourth] = head.map(|word| u64::from(u32::from_be_bytes(word)));
        let (header, size) = match size {
            0 => (8, span.end - span.start),
            1 => (16, third << 32 | fourth),
            size => (8, size),
        };
        if size < header {
            break;
        }
        let end = span.start.saturating_add(size).min(span.end);
        let overclaims = match names {
            [name] => head[1] == **name && fourth > file.length(),
            [name, inner @ ..] => head[1] == **name && within(file, span.start + header..end, inner)?,
            [] => false,
        };
        if overclaims {
            return Ok(true);
        }
        span.start = end;
    }
    Ok(false)
}
