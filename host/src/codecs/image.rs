//! Still pictures: PNG, JPEG and TIFF files.
//!
//! Errors are plain causes. The caller knows the file and the row.

use std::borrow::Cow;
use std::io::Cursor;

use epifeed_core::Dtype;
use epifeed_core::pixel::Frame;
use tiff::decoder::DecodingResult;

/// The most that one picture may decode to.
const MAX_BYTES: usize = 1 << 30;

/// Whole pixels with no gaps between rows.
pub(crate) struct Image<'a> {
    pub bytes: Cow<'a, [u8]>,
    pub dtype: Dtype,
    /// Height, width and channels.
    pub size: [u32; 3],
}

impl Image<'_> {
    pub fn is_file(start: &[u8]) -> bool {
        matches!(start, [0x89, b'P', b'N', b'G', ..] | [0xff, 0xd8, 0xff, ..])
    }

    /// Tells the format from the file's first bytes.
    pub fn decode(file: &[u8]) -> Result<Image<'static>, String> {
        match file {
            [0x89, b'P', b'N', b'G', ..] => decode_png(file).map_err(|error| error.to_string()),
            [0xff, 0xd8, ..] => decode_jpeg(file),
            [b'I', b'I', ..] | [b'M', b'M', ..] => decode_tiff(file),
            _ => Err("it is not a PNG, JPEG or TIFF file".into()),
        }
    }

    /// Repeats grey, drops alpha, and rounds 16 bits to 8.
    pub fn into_rgb(self) -> Result<Self, String> {
        let [height, width, channels] = self.size;
        let levels = match self.dtype {
            Dtype::Uint8 if channels == 3 => return Ok(self),
            Dtype::Uint8 => self.bytes,
            Dtype::Uint16 => self
                .bytes
                .as_chunks()
                .0
                .iter()
                .map(|&level| ((u32::from(u16::from_le_bytes(level)) + 128) / 257) as u8)
                .collect(),
            other => return Err(format!("it holds {other}, which suits depth but not colour")),
        };
        let rgb = levels
            .chunks_exact(channels as usize)
            .flat_map(|pixel| if channels < 3 { [pixel[0]; 3] } else { [pixel[0], pixel[1], pixel[2]] });
        Ok(Self { bytes: rgb.collect(), dtype: Dtype::Uint8, size: [height, width, 3] })
    }

    pub fn frame(&self) -> Frame<'_> {
        Frame::packed(&self.bytes, self.dtype, self.size)
    }
}

fn decode_png(file: &[u8]) -> Result<Image<'static>, png::DecodingError> {
    let mut decoder = png::Decoder::new(Cursor::new(file));
    decoder.set_transformations(png::Transformations::EXPAND);
    let mut reader = decoder.read_info()?;
    let mut bytes =
        vec![
            0;
            reader.output_buffer_size().filter(|&size| size <= MAX_BYTES).ok_or(png::DecodingError::LimitsExceeded)?
        ];
    let info = reader.next_frame(&mut bytes)?;
    let deep = info.bit_depth == png::BitDepth::Sixteen;
    if deep {
        bytes.chunks_exact_mut(2).for_each(<[u8]>::reverse);
    }
    let dtype = if deep { Dtype::Uint16 } else { Dtype::Uint8 };
    Ok(Image { bytes: bytes.into(), dtype, size: [info.height, info.width, info.color_type.samples() as u32] })
}

/// libjpeg-turbo with its default settings, which is what Pillow and OpenCV use.
fn decode_jpeg(file: &[u8]) -> Result<Image<'static>, String> {
    let header = turbojpeg::read_header(file).map_err(|error| error.to_string())?;
    if 3 * header.width * header.height > MAX_BYTES {
        return Err(format!("it claims to be {}x{}", header.width, header.height));
    }
    let image = turbojpeg::decompress(file, turbojpeg::PixelFormat::RGB).map_err(|error| error.to_string())?;
    Ok(Image { bytes: image.pixels.into(), dtype: Dtype::Uint8, size: [image.height as u32, image.width as u32, 3] })
}

fn decode_tiff(file: &[u8]) -> Result<Image<'static>, String> {
    let read = || {
        let mut decoder = tiff::decoder::Decoder::new(Cursor::new(file))?;
        Ok((decoder.dimensions()?, decoder.colortype()?, decoder.read_image()?))
    };
    let ((width, height), colours, samples) = read().map_err(|error: tiff::TiffError| error.to_string())?;
    let channels = match colours {
        tiff::ColorType::Gray(8..) => 1,
        tiff::ColorType::RGB(8..) => 3,
        tiff::ColorType::RGBA(8..) => 4,
        other => return Err(format!("TIFF pictures of {other:?} are not read")),
    };
    let (dtype, bytes): (_, &[u8]) = match &samples {
        DecodingResult::U8(samples) => (Dtype::Uint8, samples),
        DecodingResult::U16(samples) => (Dtype::Uint16, bytemuck::cast_slice(samples)),
        DecodingResult::I16(samples) => (Dtype::Int16, bytemuck::cast_slice(samples)),
        DecodingResult::U32(samples) => (Dtype::Uint32, bytemuck::cast_slice(samples)),
        DecodingResult::I32(samples) => (Dtype::Int32, bytemuck::cast_slice(samples)),
        DecodingResult::F32(samples) => (Dtype::Float32, bytemuck::cast_slice(samples)),
        DecodingResult::F64(samples) => (Dtype::Float64, bytemuck::cast_slice(samples)),
        _ => return Err("TIFF pictures of this sample type are not read".into()),
    };
    Ok(Image { bytes: bytes.to_vec().into(), dtype, size: [height, width, channels] })
}
