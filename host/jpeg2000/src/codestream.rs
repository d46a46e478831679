//! Annexes A and I: the markers of a codestream, and the boxes of the JP2 file around it.

use super::block::BLOCK_SIDE;
use super::quantiser::{GUARD_BITS, Step};

pub(super) const JP2_SIGNATURE: &[u8] = b"\0\0\0\x0cjP  \r\n\x87\n";

const START: [u8; 2] = [0xff, 0x4f];
const START_OF_DATA: [u8; 2] = [0xff, 0x93];
const END: [u8; 2] = [0xff, 0xd9];
const SIZES: u8 = 0x51;
const CODING_STYLE: u8 = 0x52;
const QUANTISATION: u8 = 0x5c;
const START_OF_TILE: u8 = 0x90;

/// `steps` has one for each band, and holds for all components.
pub(super) fn jp2_file(size: [u32; 3], bits: u32, steps: &[Step], packets: &[u8]) -> Vec<u8> {
    let [height, width, channels] = size;
    let boxed = |name: &[u8; 4], parts: &[&[u8]]| {
        let content = parts.concat();
        [&(8 + content.len() as u32).to_be_bytes()[..], name, &content].concat()
    };
    // After the depth: the one compression type, a known colour space, and no rights box.
    let shape = [&height.to_be_bytes()[..], &width.to_be_bytes(), &[0, channels as u8, bits as u8 - 1, 7, 0, 0]];
    let srgb = 16;
    let grey = 17;
    let colours = [1, 0, 0, 0, 0, 0, if channels < 3 { grey } else { srgb }];
    [
        JP2_SIGNATURE,
        &boxed(b"ftyp", &[b"jp2 ", &[0; 4], b"jp2 "]),
        &boxed(b"jp2h", &[&boxed(b"ihdr", &shape), &boxed(b"colr", &[&colours])]),
        &boxed(b"jp2c", &[&START, &headers(size, bits, steps, packets.len()), &START_OF_DATA, packets, &END]),
    ]
    .concat()
}

fn headers([height, width, channels]: [u32; 3], bits: u32, steps: &[Step], packet_bytes: usize) -> Vec<u8> {
    let segment = |marker: u8, parts: &[&[u8]]| {
        let content = parts.concat();
        [&[0xff, marker][..], &(2 + content.len() as u16).to_be_bytes(), &content].concat()
    };
    // The picture, and the one tile: a size and an offset each.
    let area = [width, height, 0, 0].map(u32::to_be_bytes).concat();
    let components = [bits as u8 - 1, 1, 1].repeat(channels as usize);
    // Whole precincts, layer-major order and one layer; then plain blocks and the 9/7 wavelet.
    let levels = steps.len() as u8 / 3;
    let block = BLOCK_SIDE.ilog2() as u8 - 2;
    let style = [0, 0, 0, 1, u8::from(channels >= 3), levels, block, block, 0, 0];
    let step_for_each_band = 2;
    let sizes: Vec<_> =
        steps.iter().flat_map(|step| ((step.exponent << 11 | step.mantissa) as u16).to_be_bytes()).collect();
    // The tile's length counts its own 12 bytes and the next marker.
    let tile_bytes = (12 + START_OF_DATA.len() + packet_bytes) as u32;
    [
        segment(SIZES, &[&[0, 0], &area, &area, &[0, channels as u8], &components]),
        segment(CODING_STYLE, &[&style]),
        segment(QUANTISATION, &[&[(GUARD_BITS << 5) as u8 | step_for_each_band], &sizes]),
        segment(START_OF_TILE, &[&[0, 0], &tile_bytes.to_be_bytes(), &[0, 1]]),
    ]
    .concat()
}
