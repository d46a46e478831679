//! Moving between planes of channels (`chw`) and whole pixels (`hwc`).

use crate::simd::{Kernel, Simd};

/// RGB bytes. The loops are plain, and the compiler vectorises them for the chosen instruction set.
struct ReorderRgb<'a> {
    source: &'a [u8],
    out: &'a mut [u8],
    to_planes: bool,
}

impl Kernel for ReorderRgb<'_> {
    #[inline(always)]
    fn vector<S: Simd>(self, _: S) {
        let count = self.source.len() / 3;
        if self.to_planes {
            let (red, rest) = self.out.split_at_mut(count);
            let (green, blue) = rest.split_at_mut(count);
            for (((pixel, red), green), blue) in self.source.as_chunks::<3>().0.iter().zip(red).zip(green).zip(blue) {
                *red = pixel[0];
                *green = pixel[1];
                *blue = pixel[2];
            }
        } else {
            let (red, rest) = self.source.split_at(count);
            let (green, blue) = rest.split_at(count);
            for (((pixel, red), green), blue) in
                self.out.as_chunks_mut::<3>().0.iter_mut().zip(red).zip(green).zip(blue)
            {
                pixel[0] = *red;
                pixel[1] = *green;
                pixel[2] = *blue;
            }
        }
    }

    fn scalar(self) {
        reorder_any(self.source, self.out, 3, 1, self.to_planes);
    }
}

fn reorder_any(source: &[u8], out: &mut [u8], channels: usize, element_bytes: usize, to_planes: bool) {
    let count = source.len() / (channels * element_bytes);
    for pixel in 0..count {
        for channel in 0..channels {
            let packed = pixel * channels + channel;
            let planar = channel * count + pixel;
            let (from, to) = if to_planes { (packed, planar) } else { (planar, packed) };
            out[to * element_bytes..][..element_bytes]
                .copy_from_slice(&source[from * element_bytes..][..element_bytes]);
        }
    }
}

/// Turns whole pixels into planes, or planes into whole pixels.
pub(super) fn reorder(source: &[u8], channels: usize, element_bytes: usize, to_planes: bool) -> Vec<u8> {
    let mut out = vec![0; source.len()];
    if (channels, element_bytes) == (3, 1) {
        ReorderRgb { source, out: &mut out, to_planes }.run();
    } else {
        reorder_any(source, &mut out, channels, element_bytes, to_planes);
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::draw::Draws;

    #[test]
    fn vector_equals_scalar() {
        let mut draws = Draws::new("test", &[]);
        for count in 1..200 {
            let source = draws.bytes(3 * count);
            let to_planes = count % 2 == 0;
            let mut want = vec![0; 3 * count];
            ReorderRgb { source: &source, out: &mut want, to_planes }.scalar();
            assert_eq!(reorder(&source, 3, 1, to_planes), want);
        }
    }

    #[test]
    fn elements_stay_whole() {
        assert_eq!(reorder(&[1, 2, 3, 4, 5, 6, 7, 8], 2, 2, true), [1, 2, 5, 6, 3, 4, 7, 8]);
        assert_eq!(reorder(&[1, 2, 3, 4, 5, 6], 3, 1, false), [1, 3, 5, 2, 4, 6]);
    }
}
