//! Separable resizing: a vertical pass, then the same pass on the transposed picture.

use super::frame::Orientation;
use super::grid::Grid;
use super::options::ResizeFilter;
use super::taps::{Axis, Taps, WEIGHT_BITS};
use super::transpose::{orient, transpose};
use crate::dtype::Dtype;
use crate::simd::{Kernel, Simd, blocks, unrolled};

const HALF: i32 = 1 << (WEIGHT_BITS - 1);

/// Makes each output row a weighted sum of input rows.
struct BlendRows<'a> {
    source: &'a Grid<'a>,
    taps: &'a Taps,
    /// The level that gets whatever an output's weights lack of 1.
    background: u8,
    out: &'a mut [u8],
}

#[inline(always)]
fn first_term(weights: &[i16], background: u8) -> i32 {
    let lacking = || (1 << WEIGHT_BITS) - weights.iter().map(|&weight| i32::from(weight)).sum::<i32>();
    if background == 0 { HALF } else { HALF + i32::from(background) * lacking() }
}

impl BlendRows<'_> {
    /// Takes one or two `VECTORS` of a row at a time, which share their weights and their checks of bounds.
    #[inline(always)]
    fn blend<S: Simd, const VECTORS: usize>(self, simd: S) {
        let Grid { row_bytes, stride, .. } = *self.source;
        let source: &[u8] = &self.source.bytes;
        let block = VECTORS * S::BYTES;
        for (output, out) in self.out.chunks_exact_mut(row_bytes).enumerate() {
            let (first, weights) = self.taps.of(output);
            let (pairs, odd) = weights.as_chunks::<2>();
            let start = simd.splat_i32(first_term(weights, self.background));
            for x in blocks(row_bytes, block) {
                let mut sums = [[start; 4]; VECTORS];
                let mut at = first * stride + x;
                for &pair in pairs {
                    add_rows(
                        simd,
                        &mut sums,
                        [&source[at..at + block], &source[at + stride..at + stride + block]],
                        pair,
                    );
                    at += 2 * stride;
                }
                if let [weight] = *odd {
                    add_rows(simd, &mut sums, [&source[at..at + block]; 2], [weight, 0]);
                }
                let out = &mut out[x..x + block];
                unrolled!(for vector in [0, 1] {
                    if vector < VECTORS {
                        simd.store(simd.finish(sums[vector], WEIGHT_BITS), &mut out[vector * S::BYTES..]);
                    }
                });
            }
        }
    }
}

#[inline(always)]
fn add_rows<S: Simd>(simd: S, sums: &mut [[S::Vector; 4]], [upper, lower]: [&[u8]; 2], weights: [i16; 2]) {
    unrolled!(for vector in [0, 1] {
        if let Some(sums) = sums.get_mut(vector) {
            let x = vector * S::BYTES;
            simd.accumulate(sums, simd.pair_up(simd.load(&upper[x..]), simd.load(&lower[x..])), weights);
        }
    });
}

impl Kernel for BlendRows<'_> {
    #[inline(always)]
    fn vector<S: Simd>(self, simd: S) {
        match self.source.row_bytes / S::BYTES {
            0 => self.scalar(),
            1 => self.blend::<S, 1>(simd),
            _ => self.blend::<S, 2>(simd),
        }
    }

    fn row_bytes(&self) -> usize {
        self.source.row_bytes
    }

    fn scalar(self) {
        for (output, out) in self.out.chunks_exact_mut(self.source.row_bytes).enumerate() {
            let (first, weights) = self.taps.of(output);
            let start = first_term(weights, self.background);
            for (x, byte) in out.iter_mut().enumerate() {
                let terms =
                    (first..).zip(weights).map(|(y, &weight)| i32::from(self.source.row(y)[x]) * i32::from(weight));
                *byte = ((terms.sum::<i32>() + start) >> WEIGHT_BITS).clamp(0, 255) as u8;
            }
        }
    }
}

pub(super) fn blend_into(source: &Grid, taps: &Taps, background: u8, out: &mut [u8]) {
    BlendRows { source, taps, background, out }.run();
}

fn blend_rows(source: &Grid, taps: &Taps, dtype: Dtype) -> Grid<'static> {
    let mut out = vec![0; taps.len() * source.row_bytes];
    if dtype == Dtype::Uint8 {
        blend_into(source, taps, 0, &mut out);
    } else {
        blend_wide_rows(source, taps, dtype, &mut out);
    }
    Grid::packed(out, taps.len())
}

/// The same pass for depth maps and float pictures, in `f64` with a fixed order of additions.
fn blend_wide_rows(source: &Grid, taps: &Taps, dtype: Dtype, out: &mut [u8]) {
    let mut sums = vec![0.0; source.row_bytes / dtype.size()];
    let mut values = Vec::new();
    for (output, out) in out.chunks_exact_mut(source.row_bytes).enumerate() {
        let (first, weights) = taps.of(output);
        sums.fill(0.0);
        for (y, &weight) in (first..).zip(weights).filter(|(_, weight)| **weight != 0) {
            values.clear();
            dtype.decode(source.row(y), &mut values);
            let weight = f64::from(weight) / f64::from(1 << WEIGHT_BITS);
            sums.iter_mut().zip(&values).for_each(|(sum, value)| *sum += weight * value);
        }
        dtype.encode(&sums, out);
    }
}

/// Resizes a grid of whole pixels of any number of channels.
pub(super) fn resize(mut grid: Grid, dtype: Dtype, [down, across]: [Axis; 2], filter: ResizeFilter) -> Grid {
    if !down.changes_nothing() {
        grid = blend_rows(&grid, &Taps::shared(down, filter), dtype);
    }
    if across.changes_nothing() {
        return grid;
    }
    let pixel_bytes = grid.row_bytes / across.stored;
    let taps = Taps::shared(across, filter);
    if dtype == Dtype::Uint8 {
        // Transposed, a column's channels are consecutive rows, which can be blended as one.
        let columns = Grid::packed(transpose(&grid).into_packed(), across.stored);
        transpose(&Grid::packed(blend_rows(&columns, &taps, dtype).into_packed(), across.len * pixel_bytes))
    } else {
        let swap = Orientation { transpose: true, ..Default::default() };
        let columns = orient(grid, pixel_bytes, swap);
        orient(blend_rows(&columns, &taps, dtype), pixel_bytes, swap)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::draw::Draws;

    const FILTERS: [ResizeFilter; 4] =
        [ResizeFilter::Bilinear, ResizeFilter::Bicubic, ResizeFilter::Area, ResizeFilter::Nearest];

    fn resize_row(row: &[u8], len: usize, filter: ResizeFilter) -> Vec<u8> {
        let axes = [Axis::stretch(1, 1), Axis::stretch(row.len(), len)];
        resize(Grid::packed(row, 1), Dtype::Uint8, axes, filter).into_packed()
    }

    #[test]
    fn vector_equals_scalar() {
        let mut draws = Draws::new("test", &[]);
        for round in 0..400 {
            let [rows, len, row_bytes] = [40, 40, 200].map(|most| 1 + draws.below(most) as usize);
            // Black and white noise makes the bicubic filter overshoot both ends.
            let harsh = |byte: u8| if round % 3 == 0 { (byte & 1) * 255 } else { byte };
            let source = Grid::packed(draws.bytes(rows * row_bytes).into_iter().map(harsh).collect::<Vec<u8>>(), rows);
            let taps = Taps::new(Axis::stretch(rows, len), FILTERS[round % 4]);
            let mut want = vec![0; len * row_bytes];
            BlendRows { source: &source, taps: &taps, background: 0, out: &mut want }.scalar();
            assert_eq!(blend_rows(&source, &taps, Dtype::Uint8).into_packed(), want, "round {round}");
        }
    }

    #[test]
    fn known_values() {
        assert_eq!(resize_row(&[0, 70, 140, 210], 2, ResizeFilter::Bilinear), [50, 160]);
        assert_eq!(resize_row(&[0, 100], 4, ResizeFilter::Bilinear), [0, 25, 75, 100]);
        assert_eq!(resize_row(&[30, 60, 90], 2, ResizeFilter::Area), [40, 80]);
        assert_eq!(resize_row(&[0, 100], 4, ResizeFilter::Area), [0, 25, 75, 100]);
        assert_eq!(resize_row(&[1, 2, 3, 4, 5, 6], 2, ResizeFilter::Nearest), [2, 5]);
    }

    #[test]
    fn flat_pictures_stay_flat_and_wide_types_agree_with_bytes() {
        let mut draws = Draws::new("test", &[]);
        for round in 0..100 {
            let [height, width, rows, columns] = [(); 4].map(|()| 1 + draws.below(40) as usize);
            let axes = [Axis::stretch(height, rows), Axis::stretch(width, columns)];
            let filter = FILTERS[round % 4];
            let flat = Grid::packed([255, 1, 77].repeat(height * width), height);
            assert_eq!(resize(flat, Dtype::Uint8, axes, filter).into_packed(), [255, 1, 77].repeat(rows * columns));

            let noise: Vec<u8> = draws.bytes(height * width * 3).iter().map(|byte| 96 + byte / 4).collect();
            let widen = |bytes: &[u8]| bytes.iter().flat_map(|&byte| [byte, 0]).collect::<Vec<_>>();
            let wide = resize(Grid::packed(widen(&noise), height), Dtype::Uint16, axes, filter).into_packed();
            assert_eq!(wide, widen(&resize(Grid::packed(noise, height), Dtype::Uint8, axes, filter).into_packed()));
        }
    }
}
