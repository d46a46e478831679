//! Rewriting a JPEG file without the quirks of cameras, which change no pixel.

use super::scan::{Scan, Tables};
use super::segments::{
    APP0, APP2, BASELINE_FRAME, END, EXTENDED_FRAME, FIRST_RESTART, HUFFMAN_TABLES, LAST_RESTART, RESTART_INTERVAL,
    SCAN, Segment, segments,
};

/// Nothing, if the file proves to be damaged. Damage that is not noticed here stays in the result.
pub(super) fn without_quirks(file: &[u8]) -> Option<Vec<u8>> {
    let mut tidy = Vec::with_capacity(file.len());
    let mut tables = Tables::standard()?;
    let mut sequential_frame = None;
    let mut restart_interval = 0;
    let mut scan = None;
    for Segment { marker, body, trailing } in segments(file, END) {
        let mut own_body = body.unwrap_or_default().to_vec();
        match marker {
            BASELINE_FRAME | EXTENDED_FRAME => sequential_frame = body,
            HUFFMAN_TABLES => tables.define(&own_body)?,
            RESTART_INTERVAL => restart_interval = u16::from_be_bytes(*own_body.first_chunk::<2>()?),
            // JFIF has had one major version.
            APP0 if own_body.starts_with(b"JFIF\0") => *own_body.get_mut(5)? = 1,
            // A colour profile is not applied, so it does not matter if it is malformed.
            APP2 => continue,
            SCAN => {
                if let Some(frame) = sequential_frame {
                    // A sequential scan holds all coefficients, whichever it says that it holds.
                    *own_body.last_chunk_mut::<3>()? = [0, 63, 0];
                    scan = Some(Scan::new(frame, &own_body, &tables, restart_interval)?);
                }
            }
            _ => {}
        }

        tidy.extend([0xff, marker]);
        if body.is_some() {
            tidy.extend((own_body.len() as u16 + 2).to_be_bytes());
            tidy.extend(own_body);
        }
        match (marker, &mut scan) {
            (END, _) => return Some(tidy),
            (SCAN | FIRST_RESTART..=LAST_RESTART, Some(scan)) => tidy.extend(scan.next_interval(trailing)?),
            (SCAN | FIRST_RESTART..=LAST_RESTART, None) => tidy.extend(without_final_zeros(trailing)),
            _ => {}
        }
    }
    // Some cameras leave out the end marker. Only counting the codes tells that from a file that is cut short.
    tidy.extend([0xff, END]);
    scan?.is_whole_picture().then_some(tidy)
}

/// For scans whose codes we do not follow, such as progressive ones. libjpeg notices if it needed the zeros.
fn without_final_zeros(coded: &[u8]) -> &[u8] {
    let end = coded.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
    // The zero after a 255 tells it from a marker.
    if coded[..end].ends_with(&[0xff]) { coded.get(..=end).unwrap_or(coded) } else { &coded[..end] }
}
