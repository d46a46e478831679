//! Separable resizing: a vertical pass, then the same pass on the transposed picture.

use std::mem;

use super::frame::Orientation;
use super::grid::Grid;
use super::options::ResizeFilter;
use super::taps::{Axis, Taps, WEIGHT_BITS};
use super::transpose::{orient, transpose};
use super::weighted_sum::{HALF, TapPair, TapPairs, WeightedSum};
use crate::dtype::Dtype;
use crate::simd::{Kernel, Simd};

/// Makes each output row a weighted sum of input rows.
struct BlendRows<'a> {
    source: &'a Grid<'a>,
    taps: &'a Taps,
    /// The level that gets whatever an output's weights lack of 1.
    background: u8,
    out: &'a mut [u8],
}

/// The weights of consecutive rows.
struct RowTaps<'a> {
    weights: &'a [i16],
    stride: usize,
}

impl TapPairs for RowTaps<'_> {
    #[inline(always)]
    fn count(&self) -> usize {
        self.weights.len().div_ceil(2)
    }

    #[inline(always)]
    fn pair(&self, index: usize) -> TapPair {
        let upper = 2 * index * self.stride;
        match self.weights.get(2 * index + 1) {
            Some(&lower) => {
                TapPair { distances: [upper, upper + self.stride], weights: [self.weights[2 * index], lower] }
            }
            None => TapPair { distances: [upper; 2], weights: [self.weights[2 * index], 0] },
        }
    }
}

impl BlendRows<'_> {
    /// That of one output row.
    #[inline(always)]
    fn sum(&self, output: usize) -> WeightedSum<'_, RowTaps<'_>> {
        let (first, weights) = self.taps.of(output);
        let stride = self.source.stride;
        let lacking = || (1 << WEIGHT_BITS) - weights.iter().map(|&weight| i32::from(weight)).sum::<i32>();
        let first_term = if self.background == 0 { HALF } else { HALF + i32::from(self.background) * lacking() };
        WeightedSum { source: &self.source.bytes[first * stride..], taps: RowTaps { weights, stride }, first_term }
    }
}

impl Kernel for BlendRows<'_> {
    #[inline(always)]
    fn vector<S: Simd>(mut self, simd: S) {
        if self.row_bytes() < S::BYTES {
            return self.scalar();
        }
        for (output, out) in mem::take(&mut self.out).chunks_exact_mut(self.row_bytes()).enumerate() {
            self.sum(output).vector(simd, out);
        }
    }

    fn row_bytes(&self) -> usize {
        self.source.row_bytes
    }

    fn scalar(mut self) {
        for (output, out) in mem::take(&mut self.out).chunks_exact_mut(self.row_bytes()).enumerate() {
            self.sum(output).scalar(out);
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
