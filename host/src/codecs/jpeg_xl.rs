//! JPEG XL: jxl-oxide reads any stream, and zune writes lossless ones.

use epifeed_core::Dtype;
use jxl_oxide::{AllocTracker, JxlImage};
use zune_core::bit_depth::BitDepth;
use zune_core::colorspace::ColorSpace;
use zune_core::options::EncoderOptions;

use super::image::Image;

/// Decodes to 8 or 16 bits a sample, whichever comes to `bytes`. Several frames follow one another.
pub(crate) fn decode(stored: &[u8], bytes: usize) -> Result<Vec<u8>, String> {
    // The decoder works in floats, with several buffers a channel.
    let limit = AllocTracker::with_limit(bytes.saturating_mul(64).saturating_add(1 << 26));
    let image = JxlImage::builder().alloc_tracker(limit).read(stored).map_err(|error| error.to_string())?;
    let depth = image.image_header().metadata.bit_depth;
    if !matches!(depth, jxl_oxide::image::BitDepth::IntegerSample { bits_per_sample: 8 | 16 })
        || !image.is_loading_done()
    {
        return Err("the stream is cut short, or its samples are not of 8 or 16 bits".into());
    }
    let mut out = Vec::new();
    for frame in 0..image.num_loaded_keyframes() {
        let render = image.render_frame(frame).map_err(|error| error.to_string())?;
        let mut stream = render.stream();
        let count = stream.width() as usize * stream.height() as usize * stream.channels() as usize;
        if out.len() + count > bytes {
            return Err(format!(
                "it holds a picture of {}x{}, which is larger than the chunk",
                stream.width(),
                stream.height()
            ));
        }
        if depth.bits_per_sample() == 8 {
            let start = out.len();
            out.resize(start + count, 0);
            stream.write_to_buffer(&mut out[start..]);
        } else {
            let mut samples = vec![0u16; count];
            stream.write_to_buffer(&mut samples);
            out.extend(bytemuck::cast_slice(&samples));
        }
    }
    Ok(out)
}

pub(crate) fn encode(image: &Image) -> Result<Vec<u8>, String> {
    let [height, width, channels] = image.size.map(|side| side as usize);
    let colours = [ColorSpace::Luma, ColorSpace::LumaA, ColorSpace::RGB, ColorSpace::RGBA][channels - 1];
    let depth = if image.dtype == Dtype::Uint8 { BitDepth::Eight } else { BitDepth::Sixteen };
    let mut out = Vec::new();
    let encoder = zune_jpegxl::JxlSimpleEncoder::new(&image.bytes, EncoderOptions::new(width, height, colours, depth));
    encoder.encode(&mut out).map_err(|error| format!("{error:?}"))?;
    Ok(out)
}
