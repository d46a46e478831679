//! Gaussian, mean, median and motion blur. The kernels and borders are those of OpenCV and imgaug.

use serde::{Deserialize, Serialize};

use super::operation::{Between, Operation, within};
use crate::draw::Draws;
use crate::error::{Result, require};
use crate::pixel::planes::Planes;
use crate::pixel::taps::fixed_weights;
use crate::pixel::weighted_sum::{HALF, TapPair, WeightedSum};
use crate::simd::{Kernel, Simd, vectorized};

const MAX_KERNEL: u32 = 101;
/// A window's count must fit a byte.
const MAX_MEDIAN: u32 = 15;
/// Pixels whose medians are searched for together.
const MEDIAN_BLOCK: usize = 128;

/// Flipping this bit orders levels as signed bytes, which compare in one instruction.
const SIGN: u8 = 0x80;

/// Blurs a picture with a kernel of a random kind and size. Sizes are in the pixels before `resize`. Borders are
/// mirrored without repeating the edge, except that the median repeats it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, expecting = "a table such as { kinds = [\"gaussian\"] }")]
#[non_exhaustive]
pub struct Blur {
    /// The chance that a frame is blurred when its turn comes. In a list of steps, the step's own `chance` multiplies
    /// it. The default is 0.5.
    pub chance: f64,
    /// A list from which one is drawn, of `"gaussian"`, `"mean"`, `"median"` and `"motion"`. Repeat a kind to make it
    /// likelier. The default has each once, but `"motion"` three times.
    pub kinds: Vec<BlurKind>,
    /// The range of the Gaussian's deviation, up to 30. Its kernel is 3.3 deviations wide, at least 5, and odd. The
    /// default is `[0, 3]`.
    pub sigma: Between,
    /// The range of the side of the mean's window, up to 15. The default is `[2, 7]`.
    pub mean_size: [u32; 2],
    /// The range of the side of the median's window, up to 15. An even size gains 1. The default is `[3, 11]`.
    pub median_size: [u32; 2],
    /// The range of the motion streak's length, from 2 to 101. An even size gains 1. The default is `[3, 36]`.
    pub motion_size: [u32; 2],
    /// The range of the motion streak's angle, in degrees clockwise from upright. The default is `[0, 360]`.
    pub angle: Between,
    /// The range of the weight of the streak's upper end, from 0 to 1. The weights of its two ends add up to 1. The
    /// default is `[0, 1]`.
    pub direction: Between,
}

impl Default for Blur {
    fn default() -> Self {
        use BlurKind::{Gaussian, Mean, Median, Motion};
        Self {
            chance: 0.5,
            kinds: vec![Gaussian, Mean, Median, Motion, Motion, Motion],
            sigma: [0.0, 3.0],
            mean_size: [2, 7],
            median_size: [3, 11],
            motion_size: [3, 36],
            angle: [0.0, 360.0],
            direction: [0.0, 1.0],
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum BlurKind {
    Gaussian,
    Mean,
    Median,
    Motion,
}

impl Operation for Blur {
    fn check(&self) -> Result<()> {
        require!(!self.kinds.is_empty(), "blur.kinds: list at least one");
        within("blur.chance", [self.chance; 2], 0.0, 1.0)?;
        within("blur.sigma", self.sigma, 0.0, 30.0)?;
        within("blur.mean_size", self.mean_size.map(f64::from), 1.0, MAX_MEDIAN.into())?;
        within("blur.median_size", self.median_size.map(f64::from), 1.0, MAX_MEDIAN.into())?;
        within("blur.motion_size", self.motion_size.map(f64::from), 2.0, MAX_KERNEL.into())?;
        within("blur.angle", self.angle, -360.0, 360.0)?;
        within("blur.direction", self.direction, 0.0, 1.0)
    }

    fn apply(&self, picture: &mut Planes, draws: &mut Draws) {
        if !draws.chance(self.chance) {
            return;
        }
        let kind = self.kinds[draws.below(self.kinds.len() as u64) as usize];
        let mut size = |[low, high]: [u32; 2]| low as usize + draws.below(u64::from(high - low) + 1) as usize;
        match kind {
            BlurKind::Gaussian => gaussian(picture, draws.between(self.sigma[0], self.sigma[1])),
            BlurKind::Mean => mean(picture, size(self.mean_size)),
            BlurKind::Median => median(picture, size(self.median_size) | 1),
            BlurKind::Motion => {
                let size = size(self.motion_size) | 1;
                let [angle, direction] = [self.angle, self.direction].map(|[low, high]| draws.between(low, high));
                motion(picture, size, angle, direction);
            }
        }
    }
}

/// A plane with `margin` rows and columns around it, taken from the places that `place` gives.
fn bordered(
    plane: &[u8],
    [height, width]: [usize; 2],
    margin: [usize; 2],
    place: fn(isize, usize) -> usize,
) -> Vec<u8> {
    let mut out = Vec::with_capacity((height + 2 * margin[0]) * (width + 2 * margin[1]) + MEDIAN_BLOCK);
    let [down, across] = margin.map(|side| side as isize);
    for y in -down..height as isize + down {
        let row = &plane[place(y, height) * width..][..width];
        out.extend((-across..0).map(|x| row[place(x, width)]));
        out.extend(row);
        out.extend((0..across).map(|x| row[place(width as isize + x, width)]));
    }
    out
}

/// Without repeating the edge.
fn mirrored(at: isize, len: usize) -> usize {
    let period = (2 * len - 2).max(1);
    let at = at.rem_euclid(period as isize) as usize;
    at.min(period - at)
}

/// Makes each pixel a weighted sum of those at fixed distances in a bordered plane.
struct Correlate<'a> {
    source: &'a [u8],
    stride: usize,
    taps: &'a [TapPair],
    width: usize,
    out: &'a mut [u8],
}

impl Kernel for Correlate<'_> {
    #[inline(always)]
    fn vector<S: Simd>(self, simd: S) {
        if self.width < S::BYTES {
            return self.scalar();
        }
        for (y, out) in self.out.chunks_exact_mut(self.width).enumerate() {
            WeightedSum { source: &self.source[y * self.stride..], taps: self.taps, first_term: HALF }
                .vector(simd, out);
        }
    }

    fn row_bytes(&self) -> usize {
        self.width
    }

    fn scalar(self) {
        for (y, out) in self.out.chunks_exact_mut(self.width).enumerate() {
            WeightedSum { source: &self.source[y * self.stride..], taps: self.taps, first_term: HALF }.scalar(out);
        }
    }
}

/// `kernel` has `columns` a row, and need not add up to 1. It starts half its size, rounded down, before the pixel.
fn correlate(picture: &mut Planes, kernel: &[f64], columns: usize) {
    let size = picture.size;
    let margin = [kernel.len() / columns / 2, columns / 2];
    let stride = size[1] + 2 * margin[1];
    let weights = fixed_weights(kernel).enumerate().filter(|&(_, weight)| weight != 0);
    let weights: Vec<(usize, i16)> =
        weights.map(|(at, weight)| (at / columns * stride + at % columns, weight)).collect();
    let pair = |pair: &[(usize, i16)]| {
        let second = pair.get(1).copied().unwrap_or_default();
        TapPair { distances: [pair[0].0, second.0], weights: [pair[0].1, second.1] }
    };
    let taps: Vec<_> = weights.chunks(2).map(pair).collect();
    for out in picture.split() {
        Correlate { source: &bordered(out, size, margin, mirrored), stride, taps: &taps, width: size[1], out }.run();
    }
}

fn gaussian(picture: &mut Planes, sigma: f64) {
    if sigma > 0.001 {
        let width = (3.3 * sigma).max(5.0) as usize | 1;
        let distances = (0..width).map(|at| (at as f64 - (width / 2) as f64) / sigma);
        let kernel: Vec<f64> = distances.map(|distance| libm::exp(-distance * distance / 2.0)).collect();
        correlate(picture, &kernel, width);
        correlate(picture, &kernel, 1);
    }
}

fn mean(picture: &mut Planes, size: usize) {
    correlate(picture, &vec![1.0; size * size], size);
}

/// `size` is odd. The streak runs down the middle column, and is then turned clockwise.
fn motion(picture: &mut Planes, size: usize, degrees: f64, direction: f64) {
    let middle = (size / 2) as f64;
    let (sine, cosine) = libm::sincos(degrees * (std::f64::consts::PI / 180.0));
    let streak = |row: f64| {
        let share = direction + (1.0 - 2.0 * direction) * row / (size - 1) as f64;
        if (0.0..size as f64).contains(&row) { libm::floor(255.0 * share) } else { 0.0 }
    };
    let turned = (0..size * size).map(|at| {
        let y = (at / size) as f64 - middle;
        let x = (at % size) as f64 - middle;
        let across = cosine * x + sine * y;
        let along = cosine * y - sine * x + middle;
        let row = libm::floor(along);
        let past = along - libm::floor(along);
        libm::round((1.0 - across.abs()).max(0.0) * (streak(row) * (1.0 - past) + streak(row + 1.0) * past))
    });
    correlate(picture, &turned.collect::<Vec<_>>(), size);
}

/// `size` is odd. Each median is found bit by bit, by counting the pixels of its window below a trial level.
fn median(picture: &mut Planes, size: usize) {
    let [height, width] = picture.size;
    let half = (size * size / 2) as u8;
    let stride = width + size - 1;
    for out in picture.split() {
        let mut source =
            bordered(out, [height, width], [size / 2; 2], |at, len| at.clamp(0, len as isize - 1) as usize);
        source.extend([0; MEDIAN_BLOCK]);
        source.iter_mut().for_each(|level| *level ^= SIGN);
        vectorized(
            #[inline(always)]
            || {
                for (y, out) in out.chunks_exact_mut(width).enumerate() {
                    for (block, out) in out.chunks_mut(MEDIAN_BLOCK).enumerate() {
                        let found = medians(&source[y * stride + block * MEDIAN_BLOCK..], stride, size, half);
                        out.copy_from_slice(&found[..out.len()]);
                    }
                }
            },
        );
    }
}

#[inline(always)]
fn medians(source: &[u8], stride: usize, size: usize, half: u8) -> [u8; MEDIAN_BLOCK] {
    let mut found = [0u8; MEDIAN_BLOCK];
    for bit in (0..8).rev() {
        let mut trial = found;
        let mut counts = [0u8; MEDIAN_BLOCK];
        for level in &mut trial {
            *level = (*level | 1 << bit) ^ SIGN;
        }
        for row in 0..size {
            for levels in source[row * stride..][..size - 1 + MEDIAN_BLOCK].array_windows::<MEDIAN_BLOCK>() {
                for at in 0..MEDIAN_BLOCK {
                    counts[at] = counts[at].wrapping_add(u8::from((levels[at] as i8) < trial[at] as i8));
                }
            }
        }
        for at in 0..MEDIAN_BLOCK {
            found[at] |= u8::from(counts[at] <= half) << bit;
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random_picture(draws: &mut Draws, most: u64) -> Planes {
        let size = [(); 2].map(|()| 1 + draws.below(most) as usize);
        Planes { size, levels: draws.bytes(3 * size[0] * size[1]) }
    }

    fn blurred(size: [usize; 2], plane: &[u8], blur: impl Fn(&mut Planes)) -> Vec<u8> {
        let mut picture = Planes { size, levels: plane.repeat(3) };
        blur(&mut picture);
        picture.levels[2 * plane.len()..].into()
    }

    #[test]
    fn known_values() {
        assert_eq!(blurred([1, 4], &[0, 40, 80, 200], |picture| mean(picture, 2)), [20, 20, 60, 140]);
        assert_eq!(
            blurred([1, 7], &[0, 0, 0, 255, 0, 0, 0], |picture| gaussian(picture, 1.0)),
            [0, 14, 62, 103, 62, 14, 0]
        );
        assert_eq!(blurred([5, 1], &[0, 0, 255, 0, 0], |picture| motion(picture, 3, 0.0, 1.0)), [0, 0, 85, 170, 0]);
        assert_eq!(blurred([1, 5], &[0, 0, 255, 0, 0], |picture| motion(picture, 3, 90.0, 1.0)), [0, 170, 85, 0, 0]);
    }

    #[test]
    fn vector_equals_scalar() {
        let mut draws = Draws::new("test", &[]);
        for width in 1..100 {
            let source = draws.bytes(4 * 110);
            let taps = [([0, 115], [9000, -2000]), ([3, 222], [5000, 4384])]
                .map(|(distances, weights)| TapPair { distances, weights });
            let mut got = vec![0; 2 * width];
            let mut want = vec![0; 2 * width];
            Correlate { source: &source, stride: 110, taps: &taps, width, out: &mut got }.run();
            Correlate { source: &source, stride: 110, taps: &taps, width, out: &mut want }.scalar();
            assert_eq!(got, want);
        }
    }

    #[test]
    fn the_median_is_the_middle_of_the_sorted_window() {
        let mut draws = Draws::new("test", &[]);
        for size in [1, 3, 7, 15] {
            let original = random_picture(&mut draws, 90);
            let [height, width] = original.size;
            let mut picture = original.clone();
            median(&mut picture, size);
            for at in 0..height * width {
                let near =
                    |centre: usize, step: usize, len: usize| (centre + step).saturating_sub(size / 2).min(len - 1);
                let mut window: Vec<u8> = (0..size * size)
                    .map(|cell| {
                        original.levels
                            [near(at / width, cell / size, height) * width + near(at % width, cell % size, width)]
                    })
                    .collect();
                window.sort_unstable();
                assert_eq!(picture.levels[at], window[size * size / 2]);
            }
        }
    }
}
