//! The units of which the packets of H.264 and HEVC are made.

/// A packet's units, none of them empty. A unit that overruns the packet comes as `None`, and is the last.
///
/// Each follows its length in `length_bytes` bytes, or without that a start code. A unit after a start code runs on to
/// the packet's end, which spares a search when only its first bytes are read.
pub(super) fn units(mut packet: &[u8], length_bytes: Option<usize>) -> impl Iterator<Item = Option<&[u8]>> {
    let units = std::iter::from_fn(move || {
        let Some(length_bytes) = length_bytes else {
            let start = packet.windows(3).position(|window| window == [0, 0, 1])?;
            packet = &packet[start + 3..];
            return Some(Some(packet));
        };
        if packet.is_empty() {
            return None;
        }
        let (unit, rest) = split_first_unit(packet, length_bytes).unzip();
        packet = rest.unwrap_or_default();
        Some(unit)
    });
    units.filter(|unit| unit.is_none_or(|unit| !unit.is_empty()))
}

fn split_first_unit(packet: &[u8], length_bytes: usize) -> Option<(&[u8], &[u8])> {
    let (length, rest) = packet.split_at_checked(length_bytes)?;
    rest.split_at_checked(length.iter().fold(0, |length, &byte| length << 8 | usize::from(byte)))
}

/// A unit up to the next start code, without the bytes that keep it from looking like one.
pub(super) fn unescape(unit: &[u8]) -> Vec<u8> {
    let mut plain = Vec::new();
    let mut zeros = 0;
    for &byte in unit {
        match (zeros, byte) {
            (2.., 0 | 1) => break,
            (2.., 3) => {}
            _ => plain.push(byte),
        }
        zeros = if byte == 0 { zeros + 1 } else { 0 };
    }
    plain
}
