//! YUV to RGB in fixed point, and deep samples to bytes.

use super::frame::Matrix;
use super::grid::Grid;
use crate::simd::{Kernel, Simd, blocks, unrolled};

/// The most that leaves the largest weight, about 2.14, inside an `i16`.
const FRACTION_BITS: i32 = 13;

/// The weights of Y, U and V and the constant term, for one of red, green and blue.
#[derive(Clone, Copy, Debug)]
struct Mix {
    weights: [i16; 3],
    bias: i32,
}

fn mixes(matrix: Matrix, full_range: bool) -> [Mix; 3] {
    let (red, blue) = match matrix {
        Matrix::Bt601 => (0.299, 0.114),
        Matrix::Bt709 => (0.2126, 0.0722),
        Matrix::Bt2020 => (0.2627, 0.0593),
        Matrix::Smpte240 => (0.212, 0.087),
        Matrix::Fcc => (0.30, 0.11),
    };
    let (black, luma_gain, chroma_gain) = if full_range { (0, 1.0, 1.0) } else { (16, 255.0 / 219.0, 255.0 / 224.0) };
    let from_v = 2.0 * (1.0 - red);
    let from_u = 2.0 * (1.0 - blue);
    let green = 1.0 - red - blue;
    [[0.0, from_v], [-from_u * blue / green, -from_v * red / green], [from_u, 0.0]].map(|[u, v]| {
        let exact = [luma_gain, u * chroma_gain, v * chroma_gain];
        let weights = exact.map(|weight| libm::round(weight * f64::from(1 << FRACTION_BITS)) as i16);
        let [y, u, v] = weights.map(i32::from);
        Mix { weights, bias: (1 << (FRACTION_BITS - 1)) - black * y - 128 * (u + v) }
    })
}

struct YuvToRgb<'a> {
    yuv: [&'a Grid<'a>; 3],
    mixes: [Mix; 3],
    /// Three planes.
    out: &'a mut [u8],
}

impl Kernel for YuvToRgb<'_> {
    #[inline(always)]
    fn vector<S: Simd>(self, simd: S) {
        let Grid { rows, row_bytes: width, .. } = *self.yuv[0];
        if width < S::BYTES {
            return self.scalar();
        }
        let mixes = self.mixes;
        for row in 0..rows {
            let y = self.yuv[0].row(row);
            let u = self.yuv[1].row(row);
            let v = self.yuv[2].row(row);
            for x in blocks(width, S::BYTES) {
                let luma = simd.load(&y[x..]);
                let v = simd.load(&v[x..]);
                let with_u = simd.pair_up(luma, simd.load(&u[x..]));
                let with_v = simd.pair_up(luma, v);
                unrolled!(for channel in [0, 1, 2] {
                    let Mix { weights, bias } = mixes[channel];
                    let mut sums = [simd.splat_i32(bias); 4];
                    simd.accumulate(&mut sums, with_u, [weights[0], weights[1]]);
                    simd.accumulate(&mut sums, with_v, [0, weights[2]]);
                    simd.store(simd.finish(sums, FRACTION_BITS), &mut self.out[(channel * rows + row) * width + x..]);
                });
            }
        }
    }

    fn row_bytes(&self) -> usize {
        self.yuv[0].row_bytes
    }

    fn scalar(self) {
        let Grid { rows, row_bytes: width, .. } = *self.yuv[0];
        for (line, out) in self.out.chunks_exact_mut(width).enumerate() {
            let Mix { weights, bias } = self.mixes[line / rows];
            let yuv = self.yuv.map(|plane| plane.row(line % rows));
            for (x, byte) in out.iter_mut().enumerate() {
                let sum: i32 = (0..3).map(|plane| i32::from(yuv[plane][x]) * i32::from(weights[plane])).sum();
                *byte = ((sum + bias) >> FRACTION_BITS).clamp(0, 255) as u8;
            }
        }
    }
}

/// Converts three planes of one size to planes of red, green and blue.
pub(super) fn yuv_to_rgb(yuv: [&Grid; 3], matrix: Matrix, full_range: bool) -> Vec<u8> {
    let mut out = vec![0; 3 * yuv[0].rows * yuv[0].row_bytes];
    YuvToRgb { yuv, mixes: mixes(matrix, full_range), out: &mut out }.run();
    out
}

/// Rounds `u16` samples of 9 to 16 bits to bytes. Limited range scales by a power of two, and full
/// range takes the largest code to 255.
pub(super) fn to_bytes(grid: &Grid, bits: u32, full_range: bool) -> Grid<'static> {
    let largest = (1u32 << bits) - 1;
    let gain = if full_range { ((255 << 23) + largest / 2) / largest } else { 1 << (31 - bits) };
    let mut out: Vec<u8> = Vec::with_capacity(grid.rows * grid.row_bytes / 2);
    for row in grid.iter() {
        let samples = row.as_chunks().0.iter().map(|&sample| u32::from(u16::from_le_bytes(sample)).min(largest));
        // Clamping as signed keeps clear of the miscompiled unsigned `min` before a narrow on simd128.
        out.extend(samples.map(|sample| (((sample * gain + (1 << 22)) >> 23) as i32).clamp(0, 255) as u8));
    }
    Grid::packed(out, grid.rows)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::draw::Draws;

    #[test]
    fn vector_equals_scalar() {
        let mut draws = Draws::new("test", &[]);
        for matrix in [Matrix::Bt601, Matrix::Bt709, Matrix::Bt2020, Matrix::Smpte240, Matrix::Fcc] {
            for width in 1..100 {
                let planes = [(); 3].map(|()| Grid::packed(draws.bytes(3 * width), 3));
                let yuv = planes.each_ref();
                let full_range = width % 2 == 0;
                let mut want = vec![0; 9 * width];
                YuvToRgb { yuv, mixes: mixes(matrix, full_range), out: &mut want }.scalar();
                assert_eq!(yuv_to_rgb(yuv, matrix, full_range), want, "{matrix:?}, width {width}");
            }
        }
    }

    #[test]
    fn colour_bars() {
        let convert = |yuv: [u8; 3], matrix, full_range| {
            yuv_to_rgb(yuv.map(|sample| Grid::packed(vec![sample], 1)).each_ref(), matrix, full_range)
        };
        assert_eq!(convert([16, 128, 128], Matrix::Bt601, false), [0, 0, 0]);
        assert_eq!(convert([235, 128, 128], Matrix::Bt709, false), [255, 255, 255]);
        assert_eq!(convert([81, 90, 240], Matrix::Bt601, false), [254, 0, 0]);
        assert_eq!(convert([173, 42, 26], Matrix::Bt709, false), [0, 255, 1]);
        assert_eq!(convert([29, 255, 107], Matrix::Bt601, true), [0, 0, 254]);
    }

    #[test]
    fn deep_samples_keep_black_grey_and_white() {
        let convert = |samples: &[u16], bits, full_range| {
            let grid = Grid::packed(samples.iter().flat_map(|sample| sample.to_le_bytes()).collect::<Vec<u8>>(), 1);
            to_bytes(&grid, bits, full_range).into_packed()
        };
        assert_eq!(convert(&[64, 512, 940, 1023, 60_000], 10, false), [16, 128, 235, 255, 255]);
        assert_eq!(convert(&[0, 512, 1020, 1023], 10, true), [0, 128, 254, 255]);
        assert_eq!(convert(&[0, 257, 65_535], 16, true), [0, 1, 255]);
    }
}
