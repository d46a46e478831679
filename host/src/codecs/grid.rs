//! Arrays as flat bytes in row-major order.

use epifeed_core::Dtype;

/// Saturates, so that an absurd shape fits nothing.
pub(crate) fn element_count(shape: &[u64]) -> u64 {
    shape.iter().fold(1, |product, &side| product.saturating_mul(side))
}

pub(crate) fn byte_count(shape: &[u64], dtype: Dtype) -> u64 {
    element_count(shape).saturating_mul(dtype.size() as u64)
}

/// Copies the part of `source` that falls within `target` when its first element is laid at `origin`.
pub(crate) fn copy_overlap(
    source: &[u8],
    source_shape: &[u64],
    origin: &[i64],
    target: &mut [u8],
    target_shape: &[u64],
) {
    if source.is_empty() || target.is_empty() {
        return;
    }
    let source_step = source.len() / source_shape[0] as usize;
    let target_step = target.len() / target_shape[0] as usize;
    let start = origin[0].max(0);
    let end = (origin[0] + source_shape[0] as i64).min(target_shape[0] as i64);
    let source = &source[(start - origin[0]) as usize * source_step..(end - origin[0]) as usize * source_step];
    let target = &mut target[start as usize * target_step..end as usize * target_step];
    if source_shape[1..] == target_shape[1..] && origin[1..].iter().all(|&offset| offset == 0) {
        return target.copy_from_slice(source);
    }
    // h5py's own chunks of pictures hold one channel, which would cost a call a byte below.
    if let (1, &[_, channel @ 0..=i64::MAX]) = (source_step, origin) {
        let pixels = target.chunks_exact_mut(target_step).zip(source);
        return pixels.for_each(|(pixel, level)| pixel[channel as usize] = *level);
    }
    for (source, target) in source.chunks_exact(source_step).zip(target.chunks_exact_mut(target_step)) {
        copy_overlap(source, &source_shape[1..], &origin[1..], target, &target_shape[1..]);
    }
}
