//! The little of H.264's syntax that says which packets can be skipped and where decoding can begin.

const SLICE: u8 = 1;
const IDR_SLICE: u8 = 5;
/// Supplemental information, delimiters and filler, which no later picture needs.
const INCIDENTAL: [u8; 3] = [6, 9, 12];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Traits {
    /// Only slices that nothing refers to, and no parameter sets.
    pub disposable: bool,
    /// Empties the decoder's store of references.
    pub idr: bool,
    /// Every slice is intra-coded. Encoders that refresh gradually flag keyframes that are not.
    pub intra: bool,
}

/// `headers` are the stream's codec headers, which say how a packet's units are framed.
pub(super) fn traits(packet: &[u8], headers: &[u8]) -> Traits {
    let units = match headers {
        [1, _, _, _, lengths, ..] => length_prefixed(packet, usize::from(lengths & 3) + 1),
        _ => Some(start_coded(packet)),
    };
    let units = units.unwrap_or_default();
    let kind = |unit: &[u8]| unit[0] & 31;
    let slices: Vec<&[u8]> = units.iter().copied().filter(|unit| matches!(kind(unit), SLICE | IDR_SLICE)).collect();
    if slices.is_empty() {
        return Traits::default();
    }
    Traits {
        disposable: units.iter().all(|unit| unit[0] == SLICE || INCIDENTAL.contains(&kind(unit))),
        idr: slices.iter().all(|slice| kind(slice) == IDR_SLICE),
        intra: slices.iter().all(|slice| slice_type(slice) % 5 == 2),
    }
}

fn length_prefixed(mut packet: &[u8], length_bytes: usize) -> Option<Vec<&[u8]>> {
    let mut units = Vec::new();
    while !packet.is_empty() {
        let length = packet.split_off(..length_bytes)?.iter().fold(0, |length, &byte| length << 8 | usize::from(byte));
        units.extend(Some(packet.split_off(..length)?).filter(|unit| !unit.is_empty()));
    }
    Some(units)
}

/// Each unit runs on to the packet's end, which does no harm as only its first bytes are read.
fn start_coded(packet: &[u8]) -> Vec<&[u8]> {
    packet
        .windows(4)
        .enumerate()
        .filter(|(_, window)| window[..3] == [0, 0, 1])
        .map(|(at, _)| &packet[at + 3..])
        .collect()
}

/// The second Exp-Golomb number of a slice header.
fn slice_type(slice: &[u8]) -> u64 {
    let mut bits = (1..9).fold(0u64, |bits, at| bits << 8 | u64::from(slice.get(at).copied().unwrap_or(0)));
    let mut next = || {
        let length = (2 * bits.leading_zeros() + 1).min(63);
        let number = (bits >> (64 - length)).saturating_sub(1);
        bits <<= length;
        number
    };
    next();
    next()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slices_are_told_apart_in_both_framings() {
        const AVC: &[u8] = &[1, 100, 0, 31, 0xff];
        let with = |disposable, idr, intra| Traits { disposable, idr, intra };
        assert_eq!(traits(&[0, 0, 0, 2, 0x65, 0x88], AVC), with(false, true, true));
        assert_eq!(traits(&[0, 0, 0, 2, 0x41, 0x88], AVC), with(false, false, true));
        assert_eq!(traits(&[0, 0, 0, 1, 0x06, 0, 0, 0, 2, 0x01, 0x9e], AVC), with(true, false, false));
        assert_eq!(traits(&[0, 0, 0, 1, 0x09, 0xf0, 0, 0, 1, 0x01, 0x9e], &[]), with(true, false, false));
        assert_eq!(traits(&[0, 0, 0, 1, 0x68, 0, 0, 0, 2, 0x01, 0x9e], AVC), with(false, false, false));
        assert_eq!(traits(&[0, 0, 0, 9, 0x01, 0x9e], AVC), Traits::default());
    }
}
