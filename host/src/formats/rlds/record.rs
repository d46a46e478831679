//! TFRecord's framing: a length, the contents, and a checksum after each.

use std::ops::Range;

use super::window::Window;
use crate::Result;

const HEADER_BYTES: u64 = 12;
pub(super) const CHECKSUM_BYTES: u64 = 4;
/// Protobuf's own limit. Offsets within a record therefore fit a `u32`.
const MAX_RECORD_BYTES: u64 = 1 << 31;

fn masked(checksum: u32) -> [u8; 4] {
    checksum.rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}

/// Where the contents lie of the record that begins at `start`.
pub(super) fn contents_at(window: &mut Window, start: u64) -> Result<Range<u64>> {
    let file_length = window.file.length();
    let cut = |window: &Window| window.unreadable(format!("the shard ends within the record at byte {start}"));
    let first = start + HEADER_BYTES;
    if first > file_length {
        return Err(cut(window));
    }
    let (length, checksum) = window.get(start..first)?.split_first_chunk().expect("a header begins with 8 bytes");
    if masked(crc32c::crc32c(length)) != checksum {
        return Err(window.unreadable(format!("the length of the record at byte {start} does not match its checksum")));
    }
    let length = u64::from_le_bytes(*length);
    if length > MAX_RECORD_BYTES {
        return Err(window.damaged(format!("the record at byte {start} has {length} bytes, and one may have 2 GiB")));
    }
    if first + length + CHECKSUM_BYTES > file_length {
        return Err(cut(window));
    }
    Ok(first..first + length)
}

/// Reads all of a record.
pub(super) fn verify(window: &mut Window, contents: Range<u64>) -> Result<()> {
    let mut checksum = 0;
    window.visit_pieces(contents.clone(), |_, piece| checksum = crc32c::crc32c_append(checksum, piece))?;
    if masked(checksum) != window.get(contents.end..contents.end + CHECKSUM_BYTES)? {
        let start = contents.start - HEADER_BYTES;
        return Err(window.damaged(format!("the record at byte {start} does not match its checksum")));
    }
    Ok(())
}
