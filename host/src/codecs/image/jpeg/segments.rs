//! A JPEG file's markers, and what follows each (ITU-T T.81, annex B).

pub(super) const BASELINE_FRAME: u8 = 0xc0;
pub(super) const EXTENDED_FRAME: u8 = 0xc1;
pub(super) const HUFFMAN_TABLES: u8 = 0xc4;
pub(super) const FIRST_RESTART: u8 = 0xd0;
pub(super) const LAST_RESTART: u8 = 0xd7;
const START: u8 = 0xd8;
pub(super) const END: u8 = 0xd9;
pub(crate) const SCAN: u8 = 0xda;
pub(super) const QUANTIZATION_TABLES: u8 = 0xdb;
pub(super) const RESTART_INTERVAL: u8 = 0xdd;
pub(super) const APP0: u8 = 0xe0;
pub(crate) const APP1: u8 = 0xe1;
pub(super) const APP2: u8 = 0xe2;

pub(crate) struct Segment<'a> {
    pub marker: u8,
    /// Without the two bytes of its length. Some markers have none.
    pub body: Option<&'a [u8]>,
    /// Up to the next marker: coded data after a scan's header or a restart, and otherwise spare bytes.
    pub trailing: &'a [u8],
}

/// Stops with the marker `last`, which comes bare, or before a segment that overruns the file.
pub(crate) fn segments(mut file: &[u8], last: u8) -> impl Iterator<Item = Segment<'_>> {
    std::iter::from_fn(move || {
        // Any number of 255s may lead up to a marker.
        let (&marker, mut rest) = file[file.iter().position(|&byte| byte != 0xff)?..].split_first()?;
        let body = match marker {
            FIRST_RESTART..=LAST_RESTART | START => None,
            _ if marker == last => {
                file = &[];
                return Some(Segment { marker, body: None, trailing: &[] });
            }
            _ => {
                let length = u16::from_be_bytes(*rest.first_chunk::<2>()?);
                Some(rest.split_off(..usize::from(length))?.get(2..)?)
            }
        };
        let next = rest.windows(2).position(|pair| pair[0] == 0xff && !matches!(pair[1], 0 | 0xff));
        let (trailing, rest) = rest.split_at(next.unwrap_or(rest.len()));
        let fill = trailing.iter().rev().take_while(|&&byte| byte == 0xff).count();
        file = rest;
        Some(Segment { marker, body, trailing: &trailing[..trailing.len() - fill] })
    })
}
