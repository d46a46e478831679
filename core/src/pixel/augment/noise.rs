//! Additive noise. Each value is looked up by 16 random bits in a table of the rounded distribution.

use serde::{Deserialize, Serialize};

use super::operation::{Between, Operation, within};
use crate::draw::Draws;
use crate::error::{Result, require};
use crate::pixel::planes::Planes;
use crate::simd::vectorized;

const ENTRIES: usize = 1 << 16;
/// Values that are drawn at a time.
const STRETCH: usize = 4096;

/// Adds noise of a random kind and strength to a picture.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, expecting = "a table such as { level = [0, 12.75] }")]
#[non_exhaustive]
pub struct PixelNoise {
    /// A list from which one is drawn, of `"gaussian"`, `"laplace"` and `"poisson"`. Poisson values get random signs.
    /// The default has all three.
    pub kinds: Vec<NoiseKind>,
    /// The range of the strength, in levels of 255. It is the Gaussian's deviation, the Laplace's scale or the
    /// Poisson's mean. The default is `[0, 12.75]`.
    pub level: Between,
    /// The chance that each channel gets noise of its own, and not the same as the others. The default is 0.5.
    pub per_channel: f64,
}

impl Default for PixelNoise {
    fn default() -> Self {
        Self {
            kinds: vec![NoiseKind::Gaussian, NoiseKind::Laplace, NoiseKind::Poisson],
            level: [0.0, 12.75],
            per_channel: 0.5,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum NoiseKind {
    Gaussian,
    Laplace,
    Poisson,
}

impl Operation for PixelNoise {
    fn check(&self) -> Result<()> {
        require!(!self.kinds.is_empty(), "noise.kinds: list at least one");
        within("noise.level", self.level, 0.0, 255.0)?;
        within("noise.per_channel", [self.per_channel; 2], 0.0, 1.0)
    }

    fn apply(&self, picture: &mut Planes, draws: &mut Draws) {
        let kind = self.kinds[draws.below(self.kinds.len() as u64) as usize];
        let level = draws.between(self.level[0], self.level[1]);
        let per_channel = draws.chance(self.per_channel);
        add(picture, kind, level, per_channel, draws);
    }
}

/// The negative half, and then the positive one.
fn table(kind: NoiseKind, level: f64) -> Vec<i16> {
    let mut table = Vec::with_capacity(ENTRIES);
    let mut term = libm::exp(-level);
    let mut poisson = 0.0;
    for size in 0..255 {
        let edge = f64::from(size) + 0.5;
        poisson += term;
        term *= level / f64::from(size + 1);
        // The chance of a value of at most this size, either way.
        let share = match kind {
            NoiseKind::Gaussian => libm::erf(edge / (level * std::f64::consts::SQRT_2)),
            NoiseKind::Laplace => 1.0 - libm::exp(-edge / level),
            NoiseKind::Poisson => poisson,
        };
        table.resize((libm::round(share * (ENTRIES / 2) as f64) as usize).clamp(table.len(), ENTRIES / 2), -size);
    }
    table.resize(ENTRIES / 2, -255);
    table.extend_from_within(..);
    table[ENTRIES / 2..].iter_mut().for_each(|value| *value = -*value);
    table
}

fn add(picture: &mut Planes, kind: NoiseKind, level: f64, per_channel: bool, draws: &mut Draws) {
    let table: Box<[i16; ENTRIES]> = table(kind, level).try_into().expect("one entry for each 16 bits");
    let mut bits = [0; 2 * STRETCH];
    let mut noise = [0; STRETCH];
    let [red, green, blue] = picture.split();
    for ((red, green), blue) in red.chunks_mut(STRETCH).zip(green.chunks_mut(STRETCH)).zip(blue.chunks_mut(STRETCH)) {
        for (channel, levels) in [red, green, blue].into_iter().enumerate() {
            if per_channel || channel == 0 {
                let bits = &mut bits[..2 * levels.len()];
                draws.fill(bits);
                for (value, &bits) in noise.iter_mut().zip(bits.as_chunks().0) {
                    *value = table[usize::from(u16::from_le_bytes(bits))];
                }
            }
            vectorized(
                #[inline(always)]
                || {
                    for (level, value) in levels.iter_mut().zip(&noise) {
                        *level = (i16::from(*level) + value).clamp(0, 255) as u8;
                    }
                },
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_table_has_its_distributions_variance() {
        // Rounding adds a twelfth.
        let cases = [
            (NoiseKind::Gaussian, 100.0 + 1.0 / 12.0),
            (NoiseKind::Laplace, 200.0 + 1.0 / 12.0),
            (NoiseKind::Poisson, 110.0),
        ];
        for (kind, variance) in cases {
            let values = table(kind, 10.0);
            let found = values.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>() / ENTRIES as f64;
            assert!((found / variance - 1.0).abs() < 1e-3, "{kind:?}: {found}");
            assert_eq!(values.iter().map(|&value| i64::from(value)).sum::<i64>(), 0);
            assert!(table(kind, 0.0).iter().all(|&value| value == 0));
        }
    }
}
