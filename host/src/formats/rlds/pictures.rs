//! Picture files, in the type and with the channels that `features.json` declares. Errors are plain causes.

use epifeed_core::{Dtype, Field};

use crate::codecs::image::Image;

const OPAQUE: u16 = u16::MAX;

/// The file's first bytes tell JPEG from PNG, whatever is declared.
pub(super) fn decode(file: &[u8], field: &Field) -> Result<Image<'static>, String> {
    let image = Image::decode(file)?;
    let [height, width, stored_channels] = image.size;
    let channels = field.shape[2] as u32;
    let size = [height, width, channels];
    match (image.dtype, field.dtype) {
        (stored, declared) if stored == declared && stored_channels == channels => Ok(image),
        // The four bytes of a pixel are one float.
        (Dtype::Uint8, Dtype::Float32) if stored_channels == 4 => Ok(Image { dtype: Dtype::Float32, size, ..image }),
        (Dtype::Uint8 | Dtype::Uint16, Dtype::Uint8 | Dtype::Uint16) => {
            Ok(Image { bytes: converted(&image, field.dtype, channels as usize).into(), dtype: field.dtype, size })
        }
        (stored, declared) => Err(format!(
            "it has {stored_channels} channels of {stored}, and features.json declares {channels} of {declared}"
        )),
    }
}

/// As TensorFlow's decoders do it. Grey is repeated or weighed together, and 16 bits lose their low byte.
fn converted(image: &Image, dtype: Dtype, channels: usize) -> Vec<u8> {
    let level_bytes = image.dtype.size();
    let pixels = image.bytes.chunks_exact(level_bytes * image.size[2] as usize);
    let mut out = Vec::with_capacity(pixels.len() * channels * dtype.size());
    for pixel in pixels {
        // A byte is both halves of its 16-bit level.
        let level =
            |channel: usize| u16::from_le_bytes([pixel[channel * level_bytes], pixel[(channel + 1) * level_bytes - 1]]);
        let mut levels = match image.size[2] {
            1 => [level(0), level(0), level(0), OPAQUE],
            2 => [level(0), level(0), level(0), level(1)],
            3 => [level(0), level(1), level(2), OPAQUE],
            _ => [0, 1, 2, 3].map(level),
        };
        if channels == 1 {
            let [red, green, blue, _] = levels.map(u32::from);
            levels[0] = ((299 * red + 587 * green + 114 * blue) / 1000) as u16;
        }
        for level in &levels[..channels] {
            out.extend_from_slice(&level.to_le_bytes()[2 - dtype.size()..]);
        }
    }
    out
}
