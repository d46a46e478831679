//! The JPEG 2000 and JPEG XL compressors of Python's imagecodecs.

use epifeed_core::Dtype;
use serde_json::Value;

use crate::codecs::image::Image;
use crate::codecs::jpeg_xl;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum PictureCodec {
    /// With the target PSNR in decibels, or lossless.
    Jpeg2000(Option<f32>),
    /// Always written lossless, whatever quality the configuration asks for.
    JpegXl,
}

impl PictureCodec {
    pub fn from_config(config: &Value) -> Option<Self> {
        match config["id"].as_str()? {
            "imagecodecs_jpeg2k" => {
                let level = config["level"]
                    .as_f64()
                    .filter(|level| (1.0..=1000.0).contains(level) && config["reversible"] != true);
                Some(Self::Jpeg2000(level.map(|level| level as f32)))
            }
            "imagecodecs_jpegxl" => Some(Self::JpegXl),
            _ => None,
        }
    }

    /// Refuses a picture that does not come to `bytes`, before decoding it.
    pub fn decode(self, stored: &[u8], bytes: usize) -> Result<Vec<u8>, String> {
        match self {
            Self::Jpeg2000(_) => epifeed_jpeg2000::decode(stored, bytes),
            Self::JpegXl => jpeg_xl::decode(stored, bytes),
        }
    }

    pub fn is_lossy(self) -> bool {
        matches!(self, Self::Jpeg2000(Some(_)))
    }

    /// The height, width and channels of the picture that a chunk is.
    pub fn size_of(shape: &[u64], dtype: Dtype) -> Result<[u32; 3], String> {
        let size = match (shape, dtype) {
            (&[1, height, width, channels @ 1..=4], Dtype::Uint8 | Dtype::Uint16) => [height, width, channels],
            (&[1, height, width], Dtype::Uint8 | Dtype::Uint16) => [height, width, 1],
            _ => return Err(format!("a chunk must be one picture of uint8 or uint16, not {shape:?} of {dtype}")),
        };
        Ok(size.map(|side| side as u32))
    }

    pub fn encode(self, chunk: &[u8], shape: &[u64], dtype: Dtype) -> Result<Vec<u8>, String> {
        let size = Self::size_of(shape, dtype)?;
        match self {
            Self::Jpeg2000(psnr) => epifeed_jpeg2000::encode(
                &epifeed_jpeg2000::Picture { bytes: chunk, sample_bytes: dtype.size(), size },
                psnr,
            ),
            Self::JpegXl => jpeg_xl::encode(&Image { bytes: chunk.into(), dtype, size }),
        }
    }
}
