//! A look at a fragmented MP4 before FFmpeg, which sizes its index by counts that it does not check.

use std::io;
use std::ops::Range;

use crate::storage::File;

/// FFmpeg refuses boxes that are nested deeper.
const DEEPEST: u32 = 11;

/// Whether a run of samples claims more of them than the file has bytes.
pub(super) fn overclaim(file: &File) -> io::Result<bool> {
    within(file, 0..file.length(), 0)
}

/// Like FFmpeg, takes a run at any level of a fragment. What makes no sense as boxes is left to FFmpeg.
fn within(file: &File, mut span: Range<u64>, depth: u32) -> io::Result<bool> {
    while depth <= DEEPEST && span.end.saturating_sub(span.start) >= 8 {
        // FFmpeg reads a run's count even from beyond the end of its box.
        let mut head = [[0; 4]; 6];
        let present = (file.length() - span.start).min(size_of_val(&head) as u64) as usize;
        file.read_exact_at(&mut head.as_flattened_mut()[..present], span.start)?;
        let words = head.map(|word| u64::from(u32::from_be_bytes(word)));
        let (header, size, count) = match words[0] {
            0 => (8, span.end - span.start, words[3]),
            1 => (16, words[2] << 32 | words[3], words[5]),
            size => (8, size, words[3]),
        };
        if size < header {
            break;
        }
        let end = span.start.saturating_add(size).min(span.end);
        let overclaims = match &head[1] {
            b"trun" => count > file.length(),
            b"moof" | b"traf" => within(file, span.start + header..end, depth + 1)?,
            _ => false,
        };
        if overclaims {
            return Ok(true);
        }
        span.start = end;
    }
    Ok(false)
}
