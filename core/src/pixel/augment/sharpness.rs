//! Sharpness as torchvision and Pillow define it: a blend with a smoothed copy, which leaves the border as it is.

use serde::{Deserialize, Serialize};

use super::jitter::{fixed, mix};
use super::operation::{Between, Operation, within};
use crate::draw::Draws;
use crate::error::Result;
use crate::pixel::planes::Planes;
use crate::simd::vectorized;

/// The range of a factor, where 0 gives the smoothed copy and 1 changes nothing.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(transparent)]
pub struct Sharpness(Between);

impl Operation for Sharpness {
    fn check(&self) -> Result<()> {
        within("sharpness", self.0, 0.0, 16.0)
    }

    fn apply(&self, picture: &mut Planes, draws: &mut Draws) {
        sharpen(picture, draws.between(self.0[0], self.0[1]));
    }
}

fn sharpen(picture: &mut Planes, factor: f64) {
    let [height, width] = picture.size;
    if height.min(width) < 3 {
        return;
    }
    let factor = fixed(factor);
    // Rows as they were before they were written over.
    let mut above = vec![0; width];
    let mut middle = vec![0; width];
    let mut columns = vec![0; width];
    for plane in picture.split() {
        above.copy_from_slice(&plane[..width]);
        for y in 1..height - 1 {
            let (out, below) = plane[y * width..][..2 * width].split_at_mut(width);
            middle.copy_from_slice(out);
            vectorized(
                #[inline(always)]
                || sharpen_row([&above, &middle, below], factor, &mut columns, out),
            );
            std::mem::swap(&mut above, &mut middle);
        }
    }
}

/// The smoothed copy weighs a pixel 5 and each of its eight neighbours 1. `columns` is room to work in.
#[inline(always)]
fn sharpen_row([above, middle, below]: [&[u8]; 3], factor: i32, columns: &mut [u16], out: &mut [u8]) {
    for (((sum, &above), &middle), &below) in columns.iter_mut().zip(above).zip(middle).zip(below) {
        *sum = u16::from(above) + u16::from(middle) + u16::from(below);
    }
    let neighbours = columns.iter().zip(&columns[1..]).zip(&columns[2..]);
    for ((out, &level), ((&left, &own), &right)) in out[1..].iter_mut().zip(&middle[1..]).zip(neighbours) {
        let smoothed = (left + own + right + 4 * u16::from(level) + 6) / 13;
        *out = mix(smoothed.into(), level, factor);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_equals_the_definition_at_every_size() {
        let mut draws = Draws::new("test", &[]);
        for _ in 0..200 {
            let [height, width] = [9, 150].map(|most| 1 + draws.below(most) as usize);
            let factor = draws.between(0.0, 3.0);
            let levels = draws.bytes(3 * height * width);
            let mut picture = Planes { size: [height, width], levels: levels.clone() };
            sharpen(&mut picture, factor);
            for (at, (&got, &level)) in picture.levels.iter().zip(&levels).enumerate() {
                let is_inside =
                    (1..height - 1).contains(&(at / width % height)) && (1..width - 1).contains(&(at % width));
                if !is_inside {
                    assert_eq!(got, level);
                    continue;
                }
                let around =
                    [at - width, at, at + width].into_iter().flat_map(|centre| &levels[centre - 1..=centre + 1]);
                let sum = around.map(|&level| f64::from(level)).sum::<f64>() + 4.0 * f64::from(level);
                assert_eq!(got, mix((sum / 13.0).round() as i32, level, fixed(factor)));
            }
        }
    }
}
