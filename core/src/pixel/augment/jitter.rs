//! Brightness, contrast, saturation and hue, as Pillow defines them for 8-bit pictures.

use serde::{Deserialize, Serialize};

use super::operation::{Between, Operation, within};
use crate::draw::Draws;
use crate::error::{Result, require};
use crate::pixel::planes::Planes;
use crate::simd::vectorized;

const FACTOR_BITS: i32 = 16;

/// Random changes of colour. Give at least one, and those that are given apply in a random order. Brightness, contrast
/// and saturation follow Pillow's `ImageEnhance`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, expecting = "a table such as { brightness = [0.7, 1.3] }")]
#[non_exhaustive]
pub struct Jitter {
    /// The range of a factor from 0 to 16, where 0 gives black and 1 changes nothing. It is off by default.
    pub brightness: Option<Between>,
    /// The range of a factor from 0 to 16, where 0 gives the frame's mean grey and 1 changes nothing. It is off by
    /// default.
    pub contrast: Option<Between>,
    /// The range of a factor from 0 to 16, where 0 gives each pixel's grey and 1 changes nothing. It is off by default.
    pub saturation: Option<Between>,
    /// The range of a shift of hue, in turns of the colour wheel from -0.5 to 0.5. It is off by default.
    ///
    /// It works in Pillow's 8-bit HSV, so going there and back changes levels a little even at 0. torchvision uses
    /// floats, and in the presets' ranges differs by up to 18 levels, and by under 2 on average.
    pub hue: Option<Between>,
}

impl Operation for Jitter {
    fn check(&self) -> Result<()> {
        require!(*self != Self::default(), "jitter: give `brightness`, `contrast`, `saturation` or `hue`");
        for (key, range) in
            [("brightness", self.brightness), ("contrast", self.contrast), ("saturation", self.saturation)]
        {
            within(&format!("jitter.{key}"), range.unwrap_or_default(), 0.0, 16.0)?;
        }
        within("jitter.hue", self.hue.unwrap_or_default(), -0.5, 0.5)
    }

    fn apply(&self, picture: &mut Planes, draws: &mut Draws) {
        type Change = fn(&mut Planes, f64);
        let steps: [(Option<Between>, Change); 4] =
            [(self.brightness, brightness), (self.contrast, contrast), (self.saturation, saturation), (self.hue, hue)];
        let mut steps = Vec::from(steps);
        while !steps.is_empty() {
            let (range, step) = steps.remove(draws.below(steps.len() as u64) as usize);
            let [low, high] = range.unwrap_or_default();
            let amount = draws.between(low, high);
            if range.is_some() {
                step(picture, amount);
            }
        }
    }
}

/// The point `factor` of the way from `base` to `level`, truncated.
#[inline(always)]
pub(super) fn mix(base: i32, level: u8, factor: i32) -> u8 {
    (((base << FACTOR_BITS) + factor * (i32::from(level) - base)) >> FACTOR_BITS).clamp(0, 255) as u8
}

/// Rounded up, so that a product that is a whole number is not truncated to the one below.
pub(super) fn fixed(factor: f64) -> i32 {
    libm::ceil(factor * f64::from(1 << FACTOR_BITS)) as i32
}

#[inline(always)]
fn luma(red: u8, green: u8, blue: u8) -> i32 {
    (19_595 * i32::from(red) + 38_470 * i32::from(green) + 7_471 * i32::from(blue) + 0x8000) >> 16
}

fn mix_all(levels: &mut [u8], base: i32, factor: i32) {
    vectorized(
        #[inline(always)]
        || {
            for level in levels {
                *level = mix(base, *level, factor);
            }
        },
    );
}

fn brightness(picture: &mut Planes, factor: f64) {
    mix_all(&mut picture.levels, 0, fixed(factor));
}

fn contrast(picture: &mut Planes, factor: f64) {
    let width = picture.size[1];
    let [red, green, blue] = picture.split();
    let mut sum = 0;
    vectorized(
        #[inline(always)]
        || {
            for ((red, green), blue) in red.chunks(width).zip(green.chunks(width)).zip(blue.chunks(width)) {
                let mut of_row = 0;
                for ((&red, &green), &blue) in red.iter().zip(green).zip(blue) {
                    of_row += luma(red, green, blue);
                }
                sum += of_row as u64;
            }
        },
    );
    let pixels = red.len() as u64;
    mix_all(&mut picture.levels, ((2 * sum + pixels) / (2 * pixels)) as i32, fixed(factor));
}

fn saturation(picture: &mut Planes, factor: f64) {
    let [red, green, blue] = picture.split();
    let factor = fixed(factor);
    vectorized(
        #[inline(always)]
        move || {
            for ((red, green), blue) in red.iter_mut().zip(green).zip(blue) {
                let grey = luma(*red, *green, *blue);
                *red = mix(grey, *red, factor);
                *green = mix(grey, *green, factor);
                *blue = mix(grey, *blue, factor);
            }
        },
    );
}

/// Exact integer division of the small numbers here. No vector unit divides integers, but all divide floats.
#[inline(always)]
fn quotient(dividend: i32, divisor: i32) -> i32 {
    /// Adding this leaves the nearest whole number in the low bits.
    const ROUNDER: f32 = 12_582_912.0;
    ((dividend as f32 + 0.5) / divisor as f32 - 0.5 + ROUNDER).to_bits() as i32 - ROUNDER.to_bits() as i32
}

/// One channel from 8-bit HSV. `sixths` is six times the hue, plus the channel's offset.
#[inline(always)]
fn channel(sixths: i32, saturation: i32, value: i32) -> u8 {
    let sixths = if sixths >= 1530 { sixths - 1530 } else { sixths };
    let depth = sixths.min(1020 - sixths).clamp(0, 255);
    ((value * (65_025 - saturation * depth) + 32_512) as u32 / 65_025) as u8
}

/// Goes to 8-bit HSV, turns the hue, and comes back.
fn hue(picture: &mut Planes, turns: f64) {
    let [red, green, blue] = picture.split();
    let shift = (255.0 * turns) as i32;
    vectorized(
        #[inline(always)]
        move || {
            for ((red, green), blue) in red.iter_mut().zip(green).zip(blue) {
                let r = i32::from(*red);
                let g = i32::from(*green);
                let b = i32::from(*blue);
                let value = r.max(g).max(b);
                let chroma = value - r.min(g).min(b);
                let around = if value == r {
                    g - b
                } else if value == g {
                    2 * chroma + b - r
                } else {
                    4 * chroma + r - g
                };
                let around = if around < 0 { around + 6 * chroma } else { around };
                let sixths = 6 * ((quotient(255 * around, 6 * chroma.max(1)) + shift) & 255);
                let saturation = quotient(255 * chroma, value.max(1));
                *red = channel(sixths + 1275, saturation, value);
                *green = channel(sixths + 765, saturation, value);
                *blue = channel(sixths + 255, saturation, value);
            }
        },
    );
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of_pixels(step: fn(&mut Planes, f64), amount: f64, pixels: [[u8; 3]; 2]) -> [[u8; 3]; 2] {
        let mut picture = Planes { size: [1, 2], levels: (0..6).map(|at| pixels[at % 2][at / 2]).collect() };
        step(&mut picture, amount);
        [0, 1].map(|pixel| [0, 1, 2].map(|channel| picture.levels[2 * channel + pixel]))
    }

    #[test]
    fn known_values() {
        let pixels = [[200, 100, 0], [10, 10, 10]];
        assert_eq!(of_pixels(brightness, 1.3, pixels), [[255, 130, 0], [13, 13, 13]]);
        assert_eq!(of_pixels(saturation, 0.5, pixels), [[159, 109, 59], [10, 10, 10]]);
        assert_eq!(of_pixels(contrast, 0.5, pixels), [[132, 82, 32], [37, 37, 37]]);
        assert_eq!(of_pixels(hue, 1.0 / 3.0, [[255, 0, 0], [9, 9, 9]]), [[0, 255, 0], [9, 9, 9]]);
    }

    #[test]
    fn the_quotient_is_exact() {
        for divisor in 1..=1530 {
            assert!((0..=divisor).all(|part| quotient(255 * part, divisor) == 255 * part / divisor), "{divisor}");
        }
    }
}
