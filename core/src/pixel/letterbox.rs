//! Fitting a whole picture inside a target, between margins.

use crate::fill::repeat_into;

/// The size that keeps the aspect ratio and fits inside the target. The arithmetic is openpi's, rounding included, so
/// that pictures line up with those that its checkpoints were trained on.
pub(super) fn contained(stored: [u32; 2], target: [u32; 2]) -> [u32; 2] {
    let [down, across] = [0, 1].map(|axis| f64::from(stored[axis]) / f64::from(target[axis]));
    [0, 1].map(|axis| ((f64::from(stored[axis]) / down.max(across)) as u32).clamp(1, target[axis]))
}

/// Centres a picture of `size` on one of `target`. `margins` has one pixel for each of its planes.
pub(super) fn centred(picture: &[u8], size: [u32; 2], target: [u32; 2], margins: &[&[u8]]) -> Vec<u8> {
    let pixel_bytes = margins[0].len();
    let [top, left] = [0, 1].map(|axis| ((target[axis] - size[axis]) / 2) as usize);
    let row_bytes = size[1] as usize * pixel_bytes;
    let stride = target[1] as usize * pixel_bytes;
    let mut out = vec![0; margins.len() * target[0] as usize * stride];
    let planes = picture.chunks_exact(size[0] as usize * row_bytes);
    for ((plane, out), margin) in planes.zip(out.chunks_exact_mut(target[0] as usize * stride)).zip(margins) {
        repeat_into(margin, out);
        for (row, out) in plane.chunks_exact(row_bytes).zip(out.chunks_exact_mut(stride).skip(top)) {
            out[left * pixel_bytes..][..row_bytes].copy_from_slice(row);
        }
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_round_down_and_the_odd_margin_comes_last() {
        assert_eq!(contained([480, 640], [224, 224]), [168, 224]);
        assert_eq!(contained([1080, 1919], [224, 224]), [126, 223]);
        assert_eq!(contained([1, 1000], [8, 8]), [1, 8]);
        assert_eq!(centred(&[1, 2], [1, 1], [1, 4], &[&[8], &[9]]), [8, 1, 8, 8, 9, 2, 9, 9]);
    }
}
