//! Turning, shifting, scaling and shearing about the picture's centre, with bilinear sampling.

use serde::{Deserialize, Serialize};

use super::operation::{Between, Operation, within};
use crate::draw::Draws;
use crate::error::{Result, require};
use crate::pixel::planes::Planes;
use crate::simd::vectorized;

/// Output pixels that are sampled together.
const BLOCK: usize = 64;
/// Of a place in the source. Each block starts from an exact place, so the error of a step never adds up far.
const PLACE_BITS: u32 = 16;
/// Of a bilinear weight on one axis. Two of them and a level fit 32 bits.
const WEIGHT_BITS: u32 = 11;

/// Shears, turns and scales a picture about its centre, and then shifts it, with bilinear sampling. Give at least one
/// of `rotate`, `shift`, `scale` and `shear`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, expecting = "a table such as { rotate = [-5, 5], shift = [0.05, 0.05] }")]
#[non_exhaustive]
pub struct Affine {
    /// The range of the angle, from -360 to 360 degrees clockwise. By default nothing is turned.
    pub rotate: Option<Between>,
    /// The longest shift either way, as shares of `[height, width]`. A shift is rounded to whole pixels. torchvision's
    /// `translate` has the width first. By default nothing is shifted.
    pub shift: Option<[f64; 2]>,
    /// The range of the factor of size, from 0.1 to 10. By default nothing is scaled.
    pub scale: Option<Between>,
    /// The range of the angle of shear along the rows, from -60 to 60 degrees. By default nothing is sheared.
    pub shear: Option<Between>,
    /// The `[red, green, blue]` of what lies outside the picture. The default is black.
    ///
    /// The pixel at the turned picture's edge is a plain blend with this colour. Given a `fill`, even black,
    /// torchvision darkens that pixel, by up to 64 levels.
    pub fill: [u8; 3],
}

impl Affine {
    pub(crate) fn rotation(degrees: Between) -> Self {
        Self { rotate: Some(degrees), ..Self::default() }
    }
}

impl Operation for Affine {
    fn check(&self) -> Result<()> {
        require!(
            *self != Self { fill: self.fill, ..Self::default() },
            "affine: give `rotate`, `shift`, `scale` or `shear`"
        );
        within("rotate", self.rotate.unwrap_or_default(), -360.0, 360.0)?;
        require!(
            self.shift.iter().flatten().all(|share| (0.0..=1.0).contains(share)),
            "affine.shift: give the longest shift as shares of [height, width], each from 0 to 1"
        );
        within("affine.scale", self.scale.unwrap_or([1.0; 2]), 0.1, 10.0)?;
        within("affine.shear", self.shear.unwrap_or_default(), -60.0, 60.0)
    }

    fn apply(&self, picture: &mut Planes, draws: &mut Draws) {
        let mut draw = |[low, high]: Between| draws.between(low, high);
        let angle = draw(self.rotate.unwrap_or_default()).to_radians();
        let most = self.shift.unwrap_or_default();
        let shift = [0, 1].map(|axis| libm::round(draw([-most[axis], most[axis]]) * picture.size[axis] as f64));
        let scale = draw(self.scale.unwrap_or([1.0; 2]));
        let shear = libm::tan(draw(self.shear.unwrap_or_default()).to_radians());

        // The inverse of shearing, then turning, then scaling.
        let (sine, cosine) = libm::sincos(angle);
        let down = [cosine, sine + shear * cosine].map(|step| step / scale);
        let across = [-sine, cosine - shear * sine].map(|step| step / scale);
        let centre = picture.size.map(|side| (side - 1) as f64 / 2.0);
        let origin = [0, 1]
            .map(|axis| centre[axis] - (centre[0] + shift[0]) * down[axis] - (centre[1] + shift[1]) * across[axis]);
        warp(picture, &Mapping { origin, down, across }, self.fill);
    }
}

/// Where in the source each output pixel lies. Pairs are vertical, then horizontal.
struct Mapping {
    /// The place of the top left pixel.
    origin: [f64; 2],
    /// How the place moves from one row to the next.
    down: [f64; 2],
    /// How it moves from one column to the next.
    across: [f64; 2],
}

fn warp(picture: &mut Planes, mapping: &Mapping, fill: [u8; 3]) {
    let width = picture.size[1];
    let source = Bordered::new(picture, fill);
    // Places further out than this stay outside for a whole block, and would overflow.
    let fixed = |place: f64| libm::round(place.clamp(-20_000.0, 20_000.0) * f64::from(1 << PLACE_BITS)) as i32;
    let step = mapping.across.map(fixed);
    let [red, green, blue] = picture.split().map(|plane| plane.chunks_exact_mut(width));
    for (y, ((red, green), blue)) in red.zip(green).zip(blue).enumerate() {
        let blocks = red.chunks_mut(BLOCK).zip(green.chunks_mut(BLOCK)).zip(blue.chunks_mut(BLOCK));
        for (block, ((red, green), blue)) in blocks.enumerate() {
            let start = [0, 1].map(|axis| {
                fixed(
                    mapping.origin[axis]
                        + y as f64 * mapping.down[axis]
                        + (block * BLOCK) as f64 * mapping.across[axis],
                )
            });
            vectorized(
                #[inline(always)]
                || source.sample(start, step, [red, green, blue]),
            );
        }
    }
}

/// A picture with a pixel in each word, so that one load fetches all channels. It has a border of the fill colour:
/// one pixel before, and two after.
struct Bordered {
    size: [i32; 2],
    stride: usize,
    pixels: Vec<u32>,
}

#[inline(always)]
fn pack(red: u8, green: u8, blue: u8) -> u32 {
    u32::from(red) | u32::from(green) << 8 | u32::from(blue) << 16
}

impl Bordered {
    fn new(picture: &mut Planes, [red, green, blue]: [u8; 3]) -> Self {
        let [height, width] = picture.size;
        let stride = width + 3;
        let mut pixels = vec![pack(red, green, blue); (height + 3) * stride];
        let [red, green, blue] = picture.split().map(|plane| plane.chunks_exact(width));
        vectorized(
            #[inline(always)]
            || {
                for (((out, red), green), blue) in pixels[stride + 1..].chunks_mut(stride).zip(red).zip(green).zip(blue)
                {
                    for (((out, &red), &green), &blue) in out.iter_mut().zip(red).zip(green).zip(blue) {
                        *out = pack(red, green, blue);
                    }
                }
            },
        );
        Self { size: [height as i32, width as i32], stride, pixels }
    }

    /// Fills up to a block of each channel with the levels at `start`, and at each `step` from there.
    #[inline(always)]
    fn sample(&self, start: [i32; 2], step: [i32; 2], out: [&mut [u8]; 3]) {
        const WHOLE: u32 = 1 << WEIGHT_BITS;
        let mut corners = [0_u32; BLOCK];
        let mut downward = [0_u32; BLOCK];
        let mut rightward = [0_u32; BLOCK];
        for at in 0..BLOCK {
            let y = self.within_border(0, start[0] + at as i32 * step[0]);
            let x = self.within_border(1, start[1] + at as i32 * step[1]);
            corners[at] = (y >> WEIGHT_BITS) * self.stride as u32 + (x >> WEIGHT_BITS);
            downward[at] = y % WHOLE;
            rightward[at] = x % WHOLE;
        }

        // Only these loads go pixel by pixel, since not every vector unit can gather.
        let mut upper = [[0_u32; 2]; BLOCK];
        let mut lower = [[0_u32; 2]; BLOCK];
        for at in 0..BLOCK {
            let square = &self.pixels[corners[at] as usize..][..self.stride + 2];
            upper[at].copy_from_slice(&square[..2]);
            lower[at].copy_from_slice(&square[self.stride..]);
        }

        for (channel, out) in out.into_iter().enumerate() {
            let mut levels = [0_u8; BLOCK];
            for at in 0..BLOCK {
                let upper = blend_pair(upper[at], channel, rightward[at]);
                let lower = blend_pair(lower[at], channel, rightward[at]);
                let sum = upper * (WHOLE - downward[at]) + lower * downward[at];
                levels[at] = ((sum + WHOLE * WHOLE / 2) >> (2 * WEIGHT_BITS)) as u8;
            }
            out.copy_from_slice(&levels[..out.len()]);
        }
    }

    /// A place on an axis, counted from the border's start and with the fraction bits of a weight.
    #[inline(always)]
    fn within_border(&self, axis: usize, place: i32) -> u32 {
        const DROPPED: u32 = PLACE_BITS - WEIGHT_BITS;
        let place = (place + (1 << PLACE_BITS) + (1 << DROPPED) / 2) >> DROPPED;
        place.max(0).min((self.size[axis] + 1) << WEIGHT_BITS) as u32
    }
}

/// One channel of two neighbours, `weight` of the way from the first to the second.
#[inline(always)]
fn blend_pair([first, second]: [u32; 2], channel: usize, weight: u32) -> u32 {
    (first >> (8 * channel) & 0xff) * ((1 << WEIGHT_BITS) - weight) + (second >> (8 * channel) & 0xff) * weight
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_stays_within_a_level_of_exact_bilinear_sampling() {
        let mut draws = Draws::new("test", &[]);
        for _ in 0..100 {
            let [height, width] = [20, 200].map(|most| 1 + draws.below(most) as usize);
            let levels = draws.bytes(3 * height * width);
            let [origin, down, across] = [30.0, 2.0, 1.2].map(|most| [(); 2].map(|()| draws.between(-most, most)));
            let fill = [0, 100, 255];
            let mut picture = Planes { size: [height, width], levels: levels.clone() };
            warp(&mut picture, &Mapping { origin, down, across }, fill);

            for (at, &got) in picture.levels.iter().enumerate() {
                let channel = at / (height * width);
                let [y, x] = [0, 1].map(|axis| {
                    origin[axis] + (at / width % height) as f64 * down[axis] + (at % width) as f64 * across[axis]
                });
                let weighted = |[row, column]: [f64; 2]| {
                    let is_inside = (0.0..height as f64).contains(&row) && (0.0..width as f64).contains(&column);
                    let stored = || levels[(channel * height + row as usize) * width + column as usize];
                    f64::from(if is_inside { stored() } else { fill[channel] })
                        * (1.0 - (y - row).abs())
                        * (1.0 - (x - column).abs())
                };
                let corners = [[0.0, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0]];
                let want: f64 =
                    corners.map(|[row, column]| weighted([y.floor() + row, x.floor() + column])).iter().sum();
                assert!((f64::from(got) - want.round()).abs() <= 1.0, "{got} against {want}");
            }
        }
    }
}
