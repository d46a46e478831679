//! Describing a decoded picture to the core.

use std::ffi::CStr;

use epifeed_core::pixel::{Encoding, Frame, FrameFormat, Matrix, Orientation, Plane};
use ffmpeg_next::ffi::{self, AVColorRange, AVColorSpace};

use super::{Codec, bytes};
use crate::{Error, ErrorKind, Result};

const MATRICES: [(AVColorSpace, Matrix); 9] = [
    (AVColorSpace::AVCOL_SPC_BT709, Matrix::Bt709),
    (AVColorSpace::AVCOL_SPC_BT2020_NCL, Matrix::Bt2020),
    (AVColorSpace::AVCOL_SPC_SMPTE240M, Matrix::Smpte240),
    (AVColorSpace::AVCOL_SPC_FCC, Matrix::Fcc),
    (AVColorSpace::AVCOL_SPC_BT470BG, Matrix::Bt601),
    (AVColorSpace::AVCOL_SPC_SMPTE170M, Matrix::Bt601),
    (AVColorSpace::AVCOL_SPC_UNSPECIFIED, Matrix::Bt601),
    (AVColorSpace::AVCOL_SPC_RESERVED, Matrix::Bt601),
    // Some encoders leave the tag at zero, which would mean RGB, on plain YUV.
    (AVColorSpace::AVCOL_SPC_RGB, Matrix::Bt601),
];

pub struct Picture(pub(super) ffmpeg_next::frame::Video);

impl Picture {
    /// The number of the packet that it came from.
    pub fn packet(&self) -> Option<u32> {
        self.0.pts()?.try_into().ok()
    }

    /// The decoder painted over missing parts, or lacked a reference.
    pub fn is_damaged(&self) -> bool {
        self.0.is_corrupt() || self.0.has_decode_errors()
    }

    /// Lends the planes to `visit`, copying them only if the pixel format is not plainly planar.
    pub fn with_frame<T>(
        &self,
        codec: &Codec,
        orientation: Orientation,
        visit: impl FnOnce(&Frame) -> Result<T>,
    ) -> Result<T> {
        // SAFETY: the frame is allocated.
        let raw = unsafe { &*self.0.as_ptr() };
        let layout = descriptor(raw.format).ok_or_else(|| unsupported("an unknown pixel format"))?;
        let encoding = encoding(raw, layout, codec)?;
        let (count, bits, shift) = match encoding {
            Encoding::Yuv { bits, chroma_shift, .. } => (3, bits, chroma_shift),
            Encoding::Rgb { bits } => (3, bits, [0, 0]),
            _ => (1, sample_bits(layout), [0, 0]),
        };
        let height = self.0.height();
        let width = self.0.width();
        let sample_bytes = bits.div_ceil(8) as usize;
        let size = |index: usize| {
            let shift = if index == 0 { [0, 0] } else { shift };
            (height.div_ceil(1 << shift[0]) as usize, width.div_ceil(1 << shift[1]) as usize)
        };
        let plain = !has_flag(layout, ffi::AV_PIX_FMT_FLAG_PAL | ffi::AV_PIX_FMT_FLAG_BE)
            && layout.comp[..count].iter().all(|part| {
                (part.step as usize, part.offset, part.shift) == (sample_bytes, 0, 0)
                    && part.depth as u32 == bits
                    && raw.linesize[part.plane as usize] > 0
            });

        let unpacked: Vec<Vec<u8>> =
            (0..count).filter(|_| !plain).map(|index| unpack(raw, layout, index, size(index), bits)).collect();
        let planes = (0..count).map(|index| {
            let (rows, columns) = size(index);
            let plane = layout.comp[index].plane as usize;
            if let Some(bytes) = unpacked.get(index) {
                return Plane { bytes, stride: columns * sample_bytes };
            }
            let stride = raw.linesize[plane] as usize;
            Plane {
                // SAFETY: a decoded plane has these rows at this stride, and `self` keeps it alive.
                bytes: unsafe { bytes(raw.data[plane], rows.saturating_sub(1) * stride + columns * sample_bytes) },
                stride,
            }
        });
        visit(&Frame { format: FrameFormat { height, width, encoding, orientation }, planes: planes.collect() })
    }
}

/// Nothing, for a number that is none of FFmpeg's pixel formats.
///
/// The library that is loaded may know more formats than the headers did, so the number never becomes an enum.
fn descriptor(format: i32) -> Option<&'static ffi::AVPixFmtDescriptor> {
    // SAFETY: C passes the enum as an int. FFmpeg checks its range, and returns null or an entry of a static table.
    unsafe extern "C" {
        safe fn av_pix_fmt_desc_get(format: std::ffi::c_int) -> Option<&'static ffi::AVPixFmtDescriptor>;
    }
    av_pix_fmt_desc_get(format)
}

fn has_flag(layout: &ffi::AVPixFmtDescriptor, flags: i32) -> bool {
    layout.flags & flags as u64 != 0
}

/// The depth at which the core gets every component: that of the deepest, and at least 8 bits.
fn sample_bits(layout: &ffi::AVPixFmtDescriptor) -> u32 {
    layout.comp[..colours(layout)].iter().map(|part| part.depth as u32).fold(8, u32::max)
}

/// The components other than alpha.
fn colours(layout: &ffi::AVPixFmtDescriptor) -> usize {
    if layout.nb_components >= 3 { 3 } else { 1 }
}

fn name(layout: &ffi::AVPixFmtDescriptor) -> &CStr {
    // SAFETY: a descriptor's name is a static C string.
    unsafe { CStr::from_ptr(layout.name) }
}

/// The stream's own tags come first, then the container's. Untagged YUV is BT.601 in limited range.
fn encoding(raw: &ffi::AVFrame, layout: &ffi::AVPixFmtDescriptor, codec: &Codec) -> Result<Encoding> {
    if has_flag(layout, ffi::AV_PIX_FMT_FLAG_PAL) {
        return Ok(Encoding::Rgb { bits: 8 });
    }
    let bits = sample_bits(layout);
    let exotic = ffi::AV_PIX_FMT_FLAG_HWACCEL | ffi::AV_PIX_FMT_FLAG_BAYER | ffi::AV_PIX_FMT_FLAG_FLOAT;
    // FFmpeg before 6.1 has no flag for XYZ.
    if has_flag(layout, exotic)
        || name(layout).to_bytes().starts_with(b"xyz")
        || bits > 16
        || (bits > 8 && has_flag(layout, ffi::AV_PIX_FMT_FLAG_BITSTREAM))
    {
        return Err(unsupported(&format!("the pixel format {:?}", name(layout))));
    }
    // FFmpeg takes grey to span the full range whatever its tag says, and so writes such levels under any tag.
    if colours(layout) == 1 {
        return Ok(Encoding::Gray { bits, full_range: true });
    }
    if has_flag(layout, ffi::AV_PIX_FMT_FLAG_RGB) {
        return Ok(Encoding::Rgb { bits });
    }
    let stated = |own: u32, containers: u32, unspecified: u32| if own == unspecified { containers } else { own };
    let matrix = stated(raw.colorspace as u32, codec.matrix, AVColorSpace::AVCOL_SPC_UNSPECIFIED as u32);
    let Some(&(_, matrix)) = MATRICES.iter().find(|(known, _)| *known as u32 == matrix) else {
        return Err(unsupported(&format!("the colour matrix {matrix} of ITU-T H.273")));
    };
    let range = stated(raw.color_range as u32, codec.range, AVColorRange::AVCOL_RANGE_UNSPECIFIED as u32);
    let chroma_shift = [layout.log2_chroma_h, layout.log2_chroma_w].map(u32::from);
    Ok(Encoding::Yuv { bits, full_range: range == AVColorRange::AVCOL_RANGE_JPEG as u32, matrix, chroma_shift })
}

/// Copies one component of a packed, big-endian or palette picture into a plane of its own, of `bits` a sample.
fn unpack(
    raw: &ffi::AVFrame,
    layout: &ffi::AVPixFmtDescriptor,
    index: usize,
    (rows, columns): (usize, usize),
    bits: u32,
) -> Vec<u8> {
    let sample_bytes = bits.div_ceil(8) as usize;
    let palette = has_flag(layout, ffi::AV_PIX_FMT_FLAG_PAL);
    let mut plane = Vec::with_capacity(rows * columns * sample_bytes);
    let mut line = vec![0u16; columns];
    for y in 0..rows {
        let component = if palette { 0 } else { index as i32 };
        // SAFETY: the component exists and has this row and this many columns, for which `line` has room.
        unsafe {
            let data = raw.data.as_ptr().cast_mut().cast();
            let strides = raw.linesize.as_ptr();
            ffi::av_read_image_line2(
                line.as_mut_ptr().cast(),
                data,
                strides,
                layout,
                0,
                y as i32,
                component,
                columns as i32,
                0,
                2,
            );
        }
        if palette {
            // SAFETY: the second plane of a palette picture is 256 words of alpha, red, green and blue.
            let colours = unsafe { bytes(raw.data[1], 1024) }.as_chunks::<4>().0;
            plane.extend(
                line.iter().map(|&entry| u32::from_ne_bytes(colours[usize::from(entry)]).to_be_bytes()[1 + index]),
            );
        } else {
            stretch(&mut line, layout.comp[index].depth as u32, bits);
            // In this one format a set bit is black.
            if name(layout) == c"monow" {
                line.iter_mut().for_each(|sample| *sample ^= 0xff);
            }
            plane.extend(line.iter().flat_map(|sample| sample.to_le_bytes().into_iter().take(sample_bytes)));
        }
    }
    plane
}

/// Repeats each sample's `depth` bits until they fill `bits`, so that white stays white.
fn stretch(samples: &mut [u16], depth: u32, bits: u32) {
    if depth == bits {
        return;
    }
    for sample in samples {
        let leading = *sample << (bits - depth);
        *sample = (0..bits).step_by(depth as usize).fold(0, |level, shift| level | (leading >> shift));
    }
}

fn unsupported(what: &str) -> Error {
    Error::new(ErrorKind::Data, format!("the video uses {what}"))
        .with_remedy("encode it again as yuv420p in BT.601 or BT.709")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_that_is_no_pixel_format_has_no_descriptor() {
        assert!([-1, 100_000, i32::MAX].into_iter().all(|format| descriptor(format).is_none()));
        assert_eq!(descriptor(ffi::AVPixelFormat::AV_PIX_FMT_YUV420P as i32).unwrap().log2_chroma_w, 1);
    }
}
