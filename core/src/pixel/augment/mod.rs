//! Colour jitter, noise and blur, in integer arithmetic. The distributions are RDT's.

mod blur;
mod jitter;
mod noise;

use super::Planes;
use crate::Result;
use crate::draw::Draws;
use crate::error::require;
use crate::recipe::{Augment, Between, Blur, BlurKind, Jitter, PixelNoise};

const MAX_KERNEL: u32 = 101;
/// A window's count must fit a byte.
const MAX_MEDIAN: u32 = 15;

impl Augment {
    pub(crate) fn check(&self) -> Result<()> {
        let within = |key: &str, [low, high]: Between, least: f64, most: f64| {
            require!(
                least <= low && low <= high && high <= most,
                "{key}: give values from {least} to {most}, the lower first"
            );
            Ok(())
        };
        require!(
            self.jitter.is_some() || self.noise.is_some() || self.blur.is_some(),
            "give `jitter`, `noise` or `blur`"
        );
        within("chance", [self.chance.unwrap_or(1.0); 2], 0.0, 1.0)?;
        if let Some(Jitter { brightness, contrast, saturation, hue }) = self.jitter {
            require!(
                self.jitter != Some(Jitter::default()),
                "jitter: give `brightness`, `contrast`, `saturation` or `hue`"
            );
            for (key, range) in [("brightness", brightness), ("contrast", contrast), ("saturation", saturation)] {
                within(&format!("jitter.{key}"), range.unwrap_or_default(), 0.0, 16.0)?;
            }
            within("jitter.hue", hue.unwrap_or_default(), -0.5, 0.5)?;
        }
        if let Some(PixelNoise { kinds, level, per_channel }) = &self.noise {
            require!(!kinds.is_empty(), "noise.kinds: list at least one");
            within("noise.level", *level, 0.0, 255.0)?;
            within("noise.per_channel", [*per_channel; 2], 0.0, 1.0)?;
        }
        if let Some(blur) = &self.blur {
            require!(!blur.kinds.is_empty(), "blur.kinds: list at least one");
            within("blur.chance", [blur.chance; 2], 0.0, 1.0)?;
            within("blur.sigma", blur.sigma, 0.0, 30.0)?;
            within("blur.mean_size", blur.mean_size.map(f64::from), 1.0, MAX_MEDIAN.into())?;
            within("blur.median_size", blur.median_size.map(f64::from), 1.0, MAX_MEDIAN.into())?;
            within("blur.motion_size", blur.motion_size.map(f64::from), 2.0, MAX_KERNEL.into())?;
            within("blur.angle", blur.angle, -360.0, 360.0)?;
            within("blur.direction", blur.direction, 0.0, 1.0)?;
        }
        Ok(())
    }

    /// Nothing, for a frame that is left as it is. `draws` gives the frame's stream for a label.
    pub(crate) fn apply(&self, size: [usize; 2], levels: &[u8], draws: impl Fn(&str) -> Draws) -> Option<Planes> {
        let mut choices = draws("choice");
        if !choices.chance(self.chance.unwrap_or(1.0)) {
            return None;
        }
        let mut picture = Planes { size, levels: levels.into() };
        let (kind, blur_first) = (choices.below(3), choices.below(2) == 0);
        let corrupts = self.noise.is_some() || self.blur.is_some();
        if let Some(jitter) = self.jitter.as_ref().filter(|_| kind != 1 || !corrupts) {
            jitter.apply(&mut picture, &mut draws("jitter"));
        }
        if kind != 0 || self.jitter.is_none() {
            for blurs in [blur_first, !blur_first] {
                match (&self.blur, &self.noise) {
                    (Some(blur), _) if blurs => blur.apply(&mut picture, &mut draws("blur")),
                    (_, Some(noise)) if !blurs => noise.apply(&mut picture, &mut draws("noise")),
                    _ => {}
                }
            }
        }
        Some(picture)
    }
}

impl Jitter {
    fn apply(&self, picture: &mut Planes, draws: &mut Draws) {
        type Step = fn(&mut Planes, f64);
        let steps: [(Option<Between>, Step); 4] = [
            (self.brightness, jitter::brightness),
            (self.contrast, jitter::contrast),
            (self.saturation, jitter::saturation),
            (self.hue, jitter::hue),
        ];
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

impl PixelNoise {
    fn apply(&self, picture: &mut Planes, draws: &mut Draws) {
        let kind = self.kinds[draws.below(self.kinds.len() as u64) as usize];
        let (level, per_channel) = (draws.between(self.level[0], self.level[1]), draws.chance(self.per_channel));
        noise::add(picture, kind, level, per_channel, draws);
    }
}

impl Blur {
    fn apply(&self, picture: &mut Planes, draws: &mut Draws) {
        if !draws.chance(self.chance) {
            return;
        }
        let kind = self.kinds[draws.below(self.kinds.len() as u64) as usize];
        let mut size = |[low, high]: [u32; 2]| low as usize + draws.below(u64::from(high - low) + 1) as usize;
        match kind {
            BlurKind::Gaussian => blur::gaussian(picture, draws.between(self.sigma[0], self.sigma[1])),
            BlurKind::Mean => blur::mean(picture, size(self.mean_size)),
            BlurKind::Median => blur::median(picture, size(self.median_size) | 1),
            BlurKind::Motion => {
                let size = size(self.motion_size) | 1;
                let [angle, direction] = [self.angle, self.direction].map(|[low, high]| draws.between(low, high));
                blur::motion(picture, size, angle, direction);
            }
        }
    }
}

#[cfg(test)]
fn random_picture(draws: &mut Draws, most: u64) -> Planes {
    let size = [(); 2].map(|()| 1 + draws.below(most) as usize);
    Planes { size, levels: draws.bytes(3 * size[0] * size[1]) }
}
