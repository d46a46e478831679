//! Still pictures: PNG, JPEG, WebP and TIFF files.
//!
//! Errors are plain causes. The caller knows the file and the row.

mod jpeg;
mod orientation;

use std::borrow::Cow;
use std::io::Cursor;

use epifeed_core::Dtype;
use epifeed_core::pixel::{Frame, Orientation};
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

#[derive(Clone, Copy)]
enum Kind {
    Png,
    Jpeg,
    WebP,
    Tiff,
}

impl Kind {
    fn of(file: &[u8]) -> Result<Self, String> {
        let other = match file {
            [0x89, b'P', b'N', b'G', ..] => return Ok(Self::Png),
            [0xff, 0xd8, 0xff, ..] => return Ok(Self::Jpeg),
            [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => return Ok(Self::WebP),
            [b'I', b'I', ..] | [b'M', b'M', ..] => return Ok(Self::Tiff),
            [b'B', b'M', ..] => "BMP",
            [b'G', b'I', b'F', b'8', ..] => "GIF",
            [b'P', b'1'..=b'7', b'\n' | b'\r' | b' ', ..] => "Netpbm",
            [_, _, _, _, b'f', b't', b'y', b'p', ..] => "AVIF or HEIF",
            [_, _, _, _, b'j', b'P', b' ', b' ', ..] | [0xff, 0x4f, 0xff, 0x51, ..] => "JPEG 2000",
            [_, _, _, _, b'J', b'X', b'L', b' ', ..] | [0xff, 0x0a, ..] => "JPEG XL",
            _ => return Err("it is not a PNG, JPEG, WebP or TIFF file".into()),
        };
        Err(format!("it is in {other} format, and must be stored as PNG, JPEG, WebP or TIFF"))
    }
}

impl Image<'_> {
    /// TIFF is left out, as plain numbers too easily begin as it does.
    pub fn is_file(start: &[u8]) -> bool {
        matches!(Kind::of(start), Ok(Kind::Png | Kind::Jpeg | Kind::WebP))
    }

    /// Tells the format from the file's first bytes. The picture is as stored, whatever turn the file states.
    pub fn decode(file: &[u8]) -> Result<Image<'static>, String> {
        match Kind::of(file)? {
            Kind::Png => decode_png(file).map_err(|error| error.to_string()),
            Kind::Jpeg => jpeg::decode(file),
            Kind::WebP => decode_webp(file),
            Kind::Tiff => decode_tiff(file),
        }
    }

    /// The turn that a file's EXIF orientation states. Anything but a picture file states none.
    pub fn stated_orientation(file: &[u8]) -> Orientation {
        Kind::of(file).map(|kind| orientation::stated(kind, file)).unwrap_or_default()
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

    /// As [`Self::frame`], for the core to turn upright.
    pub fn turned_frame(&self, orientation: Orientation) -> Frame<'_> {
        let mut frame = self.frame();
        frame.format.orientation = orientation;
        frame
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

/// Of an animation, the first frame.
fn decode_webp(file: &[u8]) -> Result<Image<'static>, String> {
    // A lossy picture has no end marker, so only the stated length shows that all of it is there.
    if let [_, _, _, _, a, b, c, d, contents @ ..] = file
        && contents.len() < u32::from_le_bytes([*a, *b, *c, *d]) as usize
    {
        return Err("the WebP file is cut short".into());
    }
    let mut decoder = image_webp::WebPDecoder::new(Cursor::new(file)).map_err(|error| error.to_string())?;
    let (width, height) = decoder.dimensions();
    let length = decoder.output_buffer_size().filter(|&length| length <= MAX_BYTES);
    let mut bytes = vec![0; length.ok_or_else(|| format!("it claims to be {width}x{height}"))?];
    decoder.read_image(&mut bytes).map_err(|error| error.to_string())?;
    let channels = if decoder.has_alpha() { 4 } else { 3 };
    Ok(Image { bytes: bytes.into(), dtype: Dtype::Uint8, size: [height, width, channels] })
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
