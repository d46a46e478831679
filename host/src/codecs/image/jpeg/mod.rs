//! JPEG, through libjpeg-turbo with its default settings, which is what Pillow and OpenCV use.
//!
//! libjpeg only warns of a picture that is cut short or corrupt, and paints over what it lacks. It also warns of
//! quirks that do no harm, and tells only its first warning. So every warning is an error here, and a file that draws
//! one is tried again without those quirks.

mod decompressor;
mod scan;
mod segments;
mod tidy;

use epifeed_core::Dtype;
use turbojpeg::{Colorspace, Decompressor, PixelFormat};

use self::decompressor::with_decompressor;
pub(super) use self::segments::{APP1, SCAN, segments};
use super::{Image, MAX_BYTES};

pub(super) fn decode(file: &[u8]) -> Result<Image<'static>, String> {
    decode_strictly(file).or_else(|cause| decode_strictly(&tidy::without_quirks(file).ok_or(cause)?))
}

fn decode_strictly(file: &[u8]) -> Result<Image<'static>, String> {
    with_decompressor(file, |decompressor| decompress(decompressor, file))
}

fn decompress(decompressor: &mut Decompressor, file: &[u8]) -> Result<Image<'static>, String> {
    let header = decompressor.read_header(file).map_err(|error| error.to_string())?;
    let is_cmyk = matches!(header.colorspace, Colorspace::CMYK | Colorspace::YCCK);
    let format = if is_cmyk { PixelFormat::CMYK } else { PixelFormat::RGB };
    if format.size() * header.width * header.height > MAX_BYTES {
        return Err(format!("it claims to be {}x{}", header.width, header.height));
    }
    let pitch = format.size() * header.width;
    let pixels = vec![0; pitch * header.height];
    let mut image = turbojpeg::Image { pixels, width: header.width, pitch, height: header.height, format };
    decompressor.decompress(file, image.as_deref_mut()).map_err(|error| error.to_string())?;
    let rgb = if is_cmyk { cmyk_to_rgb(&image.pixels) } else { image.pixels };
    Ok(Image { bytes: rgb.into(), dtype: Dtype::Uint8, size: [image.height as u32, image.width as u32, 3] })
}

/// As Pillow converts it: with Adobe's polarity, in which 255 is no ink, and with no colour profile.
fn cmyk_to_rgb(cmyk: &[u8]) -> Vec<u8> {
    let to_rgb = |&[cyan, magenta, yellow, black]: &[u8; 4]| {
        [cyan, magenta, yellow].map(|ink| ((u32::from(ink) * u32::from(black) + 127) / 255) as u8)
    };
    cmyk.as_chunks::<4>().0.iter().flat_map(to_rgb).collect()
}
