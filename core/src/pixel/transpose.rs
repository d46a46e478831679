//! Swapping rows and columns, which also turns the resizer's vertical pass into a horizontal one.

use super::channels::reorder;
use super::frame::Orientation;
use super::grid::Grid;
use crate::simd::{Kernel, LANE, Simd, blocks, unrolled};

struct Transpose<'a> {
    source: &'a Grid<'a>,
    out: &'a mut [u8],
    out_stride: usize,
}

impl Kernel for Transpose<'_> {
    #[inline(always)]
    fn vector<S: Simd>(self, simd: S) {
        let Grid { rows, row_bytes, stride, .. } = *self.source;
        if rows < LANE || row_bytes < S::BYTES {
            return self.scalar();
        }
        let source: &[u8] = &self.source.bytes;
        for left in blocks(row_bytes, S::BYTES) {
            for top in blocks(rows, LANE) {
                let mut tile = [simd.splat_i32(0); LANE];
                unrolled!(for y in 0..16 {
                    let at = (top + y) * stride + left;
                    tile[y] = simd.load(&source[at..at + S::BYTES]);
                });
                // Four perfect shuffles transpose each lane's 16 by 16 bytes.
                unrolled!(for _round in [0, 1, 2, 3] {
                    let before = tile;
                    unrolled!(for pair in [0, 1, 2, 3, 4, 5, 6, 7] {
                        [tile[2 * pair], tile[2 * pair + 1]] = simd.zip_bytes(before[pair], before[pair + LANE / 2]);
                    });
                });
                for lane in 0..S::BYTES / LANE {
                    unrolled!(for x in 0..16 {
                        let at = (left + lane * LANE + x) * self.out_stride + top;
                        simd.store_lane(tile[x], lane, &mut self.out[at..at + LANE]);
                    });
                }
            }
        }
    }

    fn row_bytes(&self) -> usize {
        self.source.row_bytes
    }

    fn scalar(self) {
        for (y, row) in self.source.iter().enumerate() {
            for (x, &byte) in row.iter().enumerate() {
                self.out[x * self.out_stride + y] = byte;
            }
        }
    }
}

pub(super) fn transpose_into(source: &Grid, out: &mut [u8], out_stride: usize) {
    Transpose { source, out, out_stride }.run();
}

/// Transposes single bytes.
pub(super) fn transpose(source: &Grid) -> Grid<'static> {
    let mut out = vec![0; source.rows * source.row_bytes];
    transpose_into(source, &mut out, source.rows);
    Grid::packed(out, source.row_bytes)
}

/// Transposes pixels of three bytes, by way of their planes.
fn transpose_colours(source: &Grid) -> Grid<'static> {
    // Each stored column has become three rows, one a channel.
    let mut bytes = transpose(source).into_packed();
    for row in bytes.chunks_exact_mut(3 * source.rows) {
        row.copy_from_slice(&reorder(row, 3, 1, false));
    }
    Grid::packed(bytes, source.row_bytes / 3)
}

/// Turns a grid of whole pixels upright.
pub(super) fn orient(mut grid: Grid, pixel_bytes: usize, orientation: Orientation) -> Grid {
    if orientation.transpose && pixel_bytes == 1 {
        grid = transpose(&grid);
    } else if orientation.transpose && pixel_bytes == 3 {
        grid = transpose_colours(&grid);
    } else if orientation.transpose {
        let columns = grid.row_bytes / pixel_bytes;
        let column = |x: usize| grid.iter().flat_map(move |row| &row[x * pixel_bytes..][..pixel_bytes]);
        grid = Grid::packed((0..columns).flat_map(column).copied().collect::<Vec<u8>>(), columns);
    }
    if orientation.flip_rows {
        grid = Grid::packed(grid.iter().rev().collect::<Vec<_>>().concat(), grid.rows);
    }
    if orientation.flip_columns {
        let rows = grid.rows;
        let row_bytes = grid.row_bytes;
        let mut bytes = grid.into_packed();
        bytes.chunks_exact_mut(row_bytes).for_each(<[u8]>::reverse);
        if pixel_bytes > 1 {
            bytes.chunks_exact_mut(pixel_bytes).for_each(<[u8]>::reverse);
        }
        grid = Grid::packed(bytes, rows);
    }
    grid
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::draw::Draws;

    #[test]
    fn vector_equals_scalar() {
        let mut draws = Draws::new("test", &[]);
        for _ in 0..200 {
            let rows = 1 + draws.below(70) as usize;
            let row_bytes = 1 + draws.below(110) as usize;
            let source =
                Grid { bytes: draws.bytes(rows * (row_bytes + 3)).into(), stride: row_bytes + 3, rows, row_bytes };
            let mut want = vec![0; rows * row_bytes];
            Transpose { source: &source, out: &mut want, out_stride: rows }.scalar();
            assert_eq!(transpose(&source).into_packed(), want, "{rows} by {row_bytes}");
        }
    }

    #[test]
    fn quarter_turns_keep_pixels_whole() {
        let clockwise = Orientation { transpose: true, flip_rows: false, flip_columns: true };
        let anticlockwise = Orientation { transpose: true, flip_rows: true, flip_columns: false };
        let grid = Grid::packed(vec![1, 2, 3, 4, 5, 6, 7, 8], 2);
        assert_eq!(orient(grid.clone(), 1, clockwise).into_packed(), [5, 1, 6, 2, 7, 3, 8, 4]);
        assert_eq!(orient(grid.clone(), 2, clockwise).into_packed(), [5, 6, 1, 2, 7, 8, 3, 4]);
        assert_eq!(orient(grid, 2, anticlockwise).into_packed(), [3, 4, 7, 8, 1, 2, 5, 6]);
    }
}
