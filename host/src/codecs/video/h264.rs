//! The little of H.264's syntax that says which packets can be skipped, where decoding can begin, and what is grey.

use super::nal;

const SLICE: u8 = 1;
const IDR_SLICE: u8 = 5;
const SEQUENCE_PARAMETERS: u8 = 7;
/// Profiles below this one state no chroma format.
const HIGH_PROFILE: u8 = 100;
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
    let units = nal::units(packet, length_bytes(headers)).collect::<Option<Vec<_>>>().unwrap_or_default();
    let kind = |unit: &[u8]| unit[0] & 31;
    let slices: Vec<&[u8]> = units.iter().copied().filter(|unit| matches!(kind(unit), SLICE | IDR_SLICE)).collect();
    if slices.is_empty() {
        return Traits::default();
    }
    Traits {
        disposable: units.iter().all(|unit| unit[0] == SLICE || INCIDENTAL.contains(&kind(unit))),
        idr: slices.iter().all(|slice| kind(slice) == IDR_SLICE),
        intra: slices.iter().all(|slice| second_number(&slice[1..]) % 5 == 2),
    }
}

/// The size of the length before each unit, unless units follow start codes.
pub(super) fn length_bytes(headers: &[u8]) -> Option<usize> {
    match headers {
        [1, _, _, _, lengths, ..] => Some(usize::from(lengths & 3) + 1),
        _ => None,
    }
}

/// Whether the stream's codec headers say that it has no chroma.
pub(super) fn is_monochrome(headers: &[u8]) -> bool {
    let mut units = match headers {
        [1, _, _, _, _, _, sets @ ..] => nal::units(sets, Some(2)).flatten(),
        _ => nal::units(headers, None).flatten(),
    };
    let sequence = units.find(|unit| unit[0] & 31 == SEQUENCE_PARAMETERS);
    matches!(sequence, Some([_, HIGH_PROFILE..=u8::MAX, _, _, numbers @ ..]) if second_number(numbers) == 0)
}

/// The second Exp-Golomb number, which is a slice's type or a sequence's chroma format.
fn second_number(bytes: &[u8]) -> u64 {
    let mut bits = (0..8).fold(0u64, |bits, at| bits << 8 | u64::from(bytes.get(at).copied().unwrap_or(0)));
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
