//! Colour jitter, noise and blur, in integer arithmetic. The distributions are RDT's.

mod blur;
mod jitter;
mod noise;

use serde::{Deserialize, Serialize};

use super::Planes;
use crate::Result;
use crate::draw::Draws;
use crate::error::require;

/// The low and the high end of a uniform draw.
type Between = [f64; 2];

/// The keys of one augmentation.
trait Step {
    fn check(&self) -> Result<()>;
    fn apply(&self, picture: &mut Planes, draws: &mut Draws);
}

#[derive(Clone, Copy, PartialEq)]
enum Group {
    Colour,
    Corruption,
}

/// A chosen frame gets jitter, corruption (noise and blur, in either order) or both, with equal chances.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table such as { chance = 0.5, noise = {} }")]
#[non_exhaustive]
pub struct Augment {
    /// Absent: 1.
    pub chance: Option<f64>,
    /// One draw serves the whole window.
    pub shared: bool,
    pub jitter: Option<jitter::Jitter>,
    pub noise: Option<noise::PixelNoise>,
    pub blur: Option<blur::Blur>,
}

impl Augment {
    /// Every augmentation. Its key also labels its draws, so a new one moves no others.
    fn steps(&self) -> Vec<(&'static str, Group, Option<&dyn Step>)> {
        vec![
            ("jitter", Group::Colour, self.jitter.as_ref().map(|step| step as _)),
            ("noise", Group::Corruption, self.noise.as_ref().map(|step| step as _)),
            ("blur", Group::Corruption, self.blur.as_ref().map(|step| step as _)),
        ]
    }

    pub(crate) fn check(&self) -> Result<()> {
        let (keys, steps): (Vec<_>, Vec<_>) = self.steps().into_iter().map(|(key, _, step)| (key, step)).unzip();
        require!(steps.iter().any(Option::is_some), "give `{}`", keys.join("` or `"));
        within("chance", [self.chance.unwrap_or(1.0); 2], 0.0, 1.0)?;
        steps.into_iter().flatten().try_for_each(Step::check)
    }

    /// Nothing, for a frame that is left as it is. `draws` gives the frame's stream for a label.
    pub(crate) fn apply(&self, size: [usize; 2], levels: &[u8], draws: impl Fn(&str) -> Draws) -> Option<Planes> {
        let mut choices = draws("choice");
        if !choices.chance(self.chance.unwrap_or(1.0)) {
            return None;
        }
        let [mut colour, mut corruption] = [Group::Colour, Group::Corruption].map(|wanted| {
            let given = self.steps().into_iter().filter(|(_, group, _)| *group == wanted);
            Vec::from_iter(given.filter_map(|(key, _, step)| Some((key, step?))))
        });
        match choices.below(3) {
            0 if !colour.is_empty() => corruption.clear(),
            1 if !corruption.is_empty() => colour.clear(),
            _ => {}
        }
        if choices.below(2) == 0 {
            corruption.reverse();
        }
        let mut picture = Planes { size, levels: levels.into() };
        colour.into_iter().chain(corruption).for_each(|(key, step)| step.apply(&mut picture, &mut draws(key)));
        Some(picture)
    }
}

fn within(key: &str, [low, high]: Between, least: f64, most: f64) -> Result<()> {
    require!(least <= low && low <= high && high <= most, "{key}: give values from {least} to {most}, the lower first");
    Ok(())
}

#[cfg(test)]
fn random_picture(draws: &mut Draws, most: u64) -> Planes {
    let size = [(); 2].map(|()| 1 + draws.below(most) as usize);
    Planes { size, levels: draws.bytes(3 * size[0] * size[1]) }
}
