//! Padding to a square and resizing, without ever making the square.

use super::grid::Grid;
use super::options::ResizeFilter;
use super::resize::blend_into;
use super::taps::{Axis, Taps};
use super::transpose::transpose_into;

/// Planes of `size`, centred on a square of `colour` and resized to `target`.
pub(super) fn resize_squared(
    size: [usize; 2],
    levels: &[u8],
    colour: [u8; 3],
    target: [usize; 2],
    filter: ResizeFilter,
) -> Vec<u8> {
    let side = size[0].max(size[1]);
    let [(top, down), (left, across)] = [0, 1].map(|axis| {
        let margin = (side - size[axis]) / 2;
        Taps::shared(Axis::stretch(side, target[axis]), filter).within(margin..margin + size[axis])
    });
    let rows = down.len();
    let columns = across.len();
    let mut blended = vec![0; rows * size[1].max(columns)];
    let mut turned = vec![0; rows * size[1]];
    let mut out = Vec::with_capacity(3 * target[0] * target[1]);
    for (plane, level) in levels.chunks_exact(size[0] * size[1]).zip(colour) {
        let corner = out.len() + top * target[1] + left;
        out.resize(out.len() + target[0] * target[1], level);
        // The nearest pixels of a very thin picture may all be padding.
        if rows > 0 && columns > 0 {
            let lowered = &mut blended[..turned.len()];
            blend_into(&Grid::packed(plane, size[0]), &down, level, lowered);
            transpose_into(&Grid::packed(&*lowered, rows), &mut turned, rows);
            let narrowed = &mut blended[..columns * rows];
            blend_into(&Grid::packed(turned.as_slice(), size[1]), &across, level, narrowed);
            transpose_into(&Grid::packed(&*narrowed, columns), &mut out[corner..], target[1]);
        }
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::draw::Draws;
    use crate::dtype::Dtype;
    use crate::pixel::resize::resize;

    #[test]
    fn it_equals_padding_and_then_resizing() {
        use ResizeFilter::{Area, Bicubic, Bilinear, Nearest};
        let mut draws = Draws::new("test", &[]);
        for round in 0..600 {
            let [height, width, rows, columns] = [(); 4].map(|()| 1 + draws.below(80) as usize);
            let side = height.max(width);
            let filter = [Bilinear, Bicubic, Area, Nearest][round % 4];
            let target = if round % 5 == 0 { [side; 2] } else { [rows, columns] };
            let levels = draws.bytes(3 * height * width);
            let colour = [0, 127, 255];

            let mut want = Vec::new();
            for (plane, level) in levels.chunks(height * width).zip(colour) {
                let mut square = vec![level; side * side];
                for (y, row) in plane.chunks(width).enumerate() {
                    square[((side - height) / 2 + y) * side + (side - width) / 2..][..width].copy_from_slice(row);
                }
                let axes = target.map(|len| Axis::stretch(side, len));
                want.extend(resize(Grid::packed(square, side), Dtype::Uint8, axes, filter).into_packed());
            }
            assert_eq!(resize_squared([height, width], &levels, colour, target, filter), want, "round {round}");
        }
    }
}
