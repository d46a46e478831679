//! What an MP4's boxes say that FFmpeg does not check, or does not tell.
//!
//! FFmpeg sizes its own tables, and of their counts only those of an MP4's fragments are checked first.

use std::ops::Range;

use crate::Result;
use crate::runtime::Context;
use crate::storage::File;

type Name = [u8; 4];

/// FFmpeg refuses boxes that are nested deeper.
const DEEPEST: u32 = 11;

/// Whether a fragment's run of samples claims more of them than the file has bytes. FFmpeg sizes its index by that.
pub(super) fn fragments_overclaim(file: &File, context: &Context) -> Result<bool> {
    any(file, &[b"moof", b"traf"], context, |name, count| name == b"trun" && count > file.length())
}

/// Whether each of the tracks is shown in decoding order, keeps one codec header, and has no fragments.
pub(super) fn are_plain(file: &File, tracks: usize, context: &Context) -> Result<bool> {
    let mut time_tables = 0;
    let has_more = any(file, &[b"moov", b"trak", b"mdia", b"minf", b"stbl"], context, |name, count| {
        time_tables += usize::from(name == b"stts");
        matches!(name, b"ctts" | b"mvex" | b"moof") || (name == b"stsd" && count != 1)
    })?;
    // A track whose tables were not seen, as in a compressed header, could hold anything.
    Ok(!has_more && time_tables == tracks)
}

/// Tests each box by its name and, if it is a table, its count of entries. Like FFmpeg, it takes any box at any level.
fn any(file: &File, parents: &[&Name], context: &Context, mut test: impl FnMut(&Name, u64) -> bool) -> Result<bool> {
    any_within(file, 0..file.length(), 0, parents, context, &mut test)
}

/// What makes no sense as boxes is left to FFmpeg.
fn any_within(
    file: &File,
    mut span: Range<u64>,
    depth: u32,
    parents: &[&Name],
    context: &Context,
    test: &mut impl FnMut(&Name, u64) -> bool,
) -> Result<bool> {
    while depth <= DEEPEST && span.end.saturating_sub(span.start) >= 8 {
        // FFmpeg reads a table's count even from beyond the end of its box.
        let mut head = [[0; 4]; 6];
        let present = (file.length() - span.start).min(size_of_val(&head) as u64) as usize;
        file.read_exact_at(&mut head.as_flattened_mut()[..present], span.start, context)?;
        let name = &head[1];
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
        if test(name, count)
            || (parents.contains(&name)
                && any_within(file, span.start + header..end, depth + 1, parents, context, test)?)
        {
            return Ok(true);
        }
        span.start = end;
    }
    Ok(false)
}
