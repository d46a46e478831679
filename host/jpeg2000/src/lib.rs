//! JPEG 2000 (ITU-T T.800), whose annexes the modules name.
//!
//! For a target PSNR, OpenJPEG codes every bit plane and then throws the costliest ones away. The lossy encoder here
//! finds the quantiser that meets the target first, and so codes only the bits that the file keeps.

mod arithmetic;
mod block;
mod codestream;
mod openjpeg;
mod packet;
mod quantiser;
mod wavelet;

pub use self::openjpeg::decode;
use self::quantiser::Step;

/// One precinct, so that each resolution of a component is one packet.
const MAX_LOSSY_SIDE: u32 = 1 << 15;

/// Annex G: red, green and blue to luma and two chromas.
const COLOUR_TRANSFORM: [[f32; 3]; 3] =
    [[0.299, 0.587, 0.114], [-0.168_736, -0.331_264, 0.5], [0.5, -0.418_688, -0.081_312]];
/// The squared error in red, green and blue that an error of 1 in each of those causes.
const COLOUR_ENERGIES: [f32; 3] = [3.0, 3.258_414, 2.475_594];

/// Whole pixels with no gaps between rows.
pub struct Picture<'a> {
    pub bytes: &'a [u8],
    /// Of a sample: 1, or 2 in little-endian order.
    pub sample_bytes: usize,
    /// Height, width, and from 1 to 4 channels.
    pub size: [u32; 3],
}

/// Writes a JP2 file of one tile and one layer: lossless, or with the 9/7 wavelet at a target PSNR.
pub fn encode(picture: &Picture, psnr: Option<f32>) -> Result<Vec<u8>, String> {
    let [height, width, _] = picture.size;
    match psnr {
        None => openjpeg::encode_lossless(picture),
        Some(psnr) if height.max(width) <= MAX_LOSSY_SIDE => Ok(encode_lossy(picture, psnr)),
        Some(_) => Err(format!("lossy JPEG 2000 takes sides of up to {MAX_LOSSY_SIDE}; choose a lossless compressor")),
    }
}

/// Each level halves the picture, and the last must leave a few pixels.
fn levels_for(height: u32, width: u32) -> usize {
    height.min(width).ilog2().saturating_sub(3).min(5) as usize
}

fn encode_lossy(picture: &Picture, psnr: f32) -> Vec<u8> {
    let [height, width, channels] = picture.size;
    let bits = 8 * picture.sample_bytes as u32;
    let levels = levels_for(height, width);
    let components: Vec<_> =
        planes(picture).into_iter().map(|plane| wavelet::analyse(plane, width as usize, levels)).collect();
    let energies = (0..).map(|channel| *COLOUR_ENERGIES.get(channel).filter(|_| channels >= 3).unwrap_or(&1.0));
    let weighted: Vec<_> = components.iter().map(Vec::as_slice).zip(energies).collect();
    let base = quantiser::coarsest_step(&weighted, bits, psnr);
    let steps: Vec<_> = components[0].iter().map(|band| Step::new(base, band, bits)).collect();

    let mut packets = Vec::new();
    for resolution in 0..=levels {
        for bands in &components {
            let own = (3 * resolution).saturating_sub(2)..=3 * resolution;
            let coded: Vec<_> = own.map(|at| block::code_band(&bands[at], steps[at])).collect();
            packet::write(&coded, &mut packets);
        }
    }
    codestream::jp2_file(picture.size, bits, &steps, &packets)
}

/// Each component's samples, centred on zero.
fn planes(picture: &Picture) -> Vec<Vec<f32>> {
    let channels = picture.size[2] as usize;
    let plane = |channel: usize| {
        if picture.sample_bytes == 1 {
            picture.bytes.chunks_exact(channels).map(|pixel| f32::from(pixel[channel]) - 128.0).collect()
        } else {
            let pixels = picture.bytes.as_chunks().0.chunks_exact(channels);
            pixels.map(|pixel| f32::from(u16::from_le_bytes(pixel[channel])) - 32768.0).collect()
        }
    };
    let mut planes: Vec<Vec<f32>> = (0..channels).map(plane).collect();
    if let [reds, greens, blues, ..] = &mut planes[..] {
        for ((red, green), blue) in reds.iter_mut().zip(greens).zip(blues) {
            [*red, *green, *blue] = COLOUR_TRANSFORM.map(|[r, g, b]| r * *red + g * *green + b * *blue);
        }
    }
    planes
}
