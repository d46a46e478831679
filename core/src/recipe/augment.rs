//! The `augment` table: a list of steps, a preset's, or the one that RDT's lottery stands for.

use serde::{Deserialize, Serialize};

use super::steps::{Preset, StepRecipe, compile_steps};
use crate::error::{Error, Result, require};
use crate::pixel::augment::{Augmentation, Augmenter, Blur, Jitter, PixelNoise, Scope, Step, Transform, within};

/// Random changes to a picture, given as a `preset`, as a list of `steps`, or in RDT's form.
///
/// RDT's form has at least one of `jitter`, `noise` and `blur`. Noise and blur go together, in either order. A changed
/// frame gets jitter, or noise and blur, or jitter and then those two, with equal chances. So if both kinds are given,
/// each applies to two thirds of the changed frames.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, expecting = "a table such as { chance = 0.5, noise = {} }")]
#[non_exhaustive]
pub struct Augment {
    /// With `steps` or `preset`, the chance that a sample goes through the list at all, and the sample's fields share
    /// that draw. In RDT's form, the chance that a frame is changed. The default is 1.
    pub chance: Option<f64>,
    /// A trainer's list of steps, in place of `steps`. To change a preset, write its list out.
    ///
    /// `"lerobot"` picks three of these six for each field's window: brightness 0.8 to 1.2, contrast 0.8 to 1.2,
    /// saturation 0.5 to 1.5, hue -0.05 to 0.05, sharpness 0.5 to 1.5, and an affine step that turns by up to 5 degrees
    /// and shifts by up to 5%. That last step is bilinear, where LeRobot's takes the nearest pixel.
    ///
    /// `"groot"` or `"gr00t"` crops to 230/256 of each side, and then jitters with brightness 0.7 to 1.3, contrast 0.6
    /// to 1.4, saturation 0.5 to 1.5 and hue -0.08 to 0.08. Its steps have `group = "groot"`, so one draw serves all
    /// fields that name it. GR00T also resizes to 256 before it crops, with an area filter, and `prescale` does that
    /// bilinearly.
    pub preset: Option<Preset>,
    /// Up to 32 steps, which apply in order and keep the picture's size. A pair `[low, high]` is a uniform draw, and
    /// equal ends fix the value.
    ///
    /// Each kind of step has its own random numbers in each group, so adding a step changes only the draws of later
    /// steps of its kind and group. `rotate` and `affine` are one kind.
    pub steps: Option<Vec<StepRecipe>>,
    /// In RDT's form, makes one draw serve the whole window, including the noise's pattern. By default each frame has
    /// its own.
    pub shared: bool,
    /// In RDT's form, changes brightness, contrast, saturation and hue. It is off by default.
    pub jitter: Option<Jitter>,
    /// In RDT's form, adds noise. It is off by default, and an empty table turns it on with its defaults.
    pub noise: Option<PixelNoise>,
    /// In RDT's form, blurs the picture. It is off by default, and an empty table turns it on with its defaults.
    pub blur: Option<Blur>,
}

impl Augment {
    /// Checks the table, and writes it out as a list.
    pub(crate) fn compile(&self) -> Result<Augmenter> {
        let chance = self.chance.unwrap_or(1.0);
        within("chance", [chance; 2], 0.0, 1.0)?;
        let steps = match (&self.steps, self.preset) {
            (None, None) => return Ok(Augmenter { chance: 1.0, steps: vec![self.lottery_step(chance)?] }),
            (Some(_), Some(_)) => return Err(Error::Recipe("give `steps` or `preset`, not both".into())),
            (Some(steps), None) => steps.clone(),
            (None, Some(preset)) => preset.steps(),
        };
        require!(
            !self.shared && self.jitter.is_none() && self.noise.is_none() && self.blur.is_none(),
            "only `chance` goes with `steps` or `preset`; write the other keys as steps"
        );
        Ok(Augmenter { chance, steps: compile_steps(&steps)? })
    }

    fn lottery_step(&self, chance: f64) -> Result<Step> {
        let colour = [self.jitter.clone().map(Augmentation::Jitter)];
        let corruption = [self.noise.clone().map(Augmentation::Noise), self.blur.clone().map(Augmentation::Blur)];
        let colour: Vec<Augmentation> = colour.into_iter().flatten().collect();
        let corruption: Vec<Augmentation> = corruption.into_iter().flatten().collect();
        require!(
            !colour.is_empty() || !corruption.is_empty(),
            "give `jitter` or `noise` or `blur`, or else `steps` or `preset`"
        );
        colour.iter().chain(&corruption).try_for_each(Augmentation::check)?;

        let scope = if self.shared { Scope::Window } else { Scope::Frame };
        Ok(Step { key: "choice".into(), chance, scope, transform: lottery(&colour, &corruption) })
    }
}

/// The order of the options fixes what each draw means, so changing it changes samples.
fn lottery(colour: &[Augmentation], corruption: &[Augmentation]) -> Transform {
    let only_colour = sequence(colour.iter());
    let only_corruption = Transform::OneOf(vec![sequence(corruption.iter().rev()), sequence(corruption.iter())]);
    let both = Transform::Sequence(vec![only_colour.clone(), only_corruption.clone()]);
    // An empty group yields to the other, so that a chosen frame always changes.
    Transform::OneOf(vec![
        if colour.is_empty() { both.clone() } else { only_colour },
        if corruption.is_empty() { both.clone() } else { only_corruption },
        both,
    ])
}

fn sequence<'a>(augmentations: impl Iterator<Item = &'a Augmentation>) -> Transform {
    let apply = |augmentation: &Augmentation| Transform::Apply(augmentation.key().into(), augmentation.clone());
    Transform::Sequence(augmentations.map(apply).collect())
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;
    use crate::draw::Draws;
    use crate::pixel::Planes;

    /// The lottery drawn directly, with no list.
    fn reference(table: &Augment, original: &Planes, position: usize, draws: impl Fn(&str) -> Draws) -> Option<Planes> {
        let position = if table.shared { 0 } else { position };
        let stream = |key: &str| draws(&format!("{key} {position}:camera"));
        let mut choices = stream("choice");
        if !choices.chance(table.chance.unwrap_or(1.0)) {
            return None;
        }
        let mut colour = Vec::from_iter(table.jitter.clone().map(|jitter| ("jitter", Augmentation::Jitter(jitter))));
        let mut corruption = Vec::from_iter(table.noise.clone().map(|noise| ("noise", Augmentation::Noise(noise))));
        corruption.extend(table.blur.clone().map(|blur| ("blur", Augmentation::Blur(blur))));
        match choices.below(3) {
            0 if !colour.is_empty() => corruption.clear(),
            1 if !corruption.is_empty() => colour.clear(),
            _ => {}
        }
        if choices.below(2) == 0 {
            corruption.reverse();
        }
        let mut picture = original.clone();
        for (key, augmentation) in colour.into_iter().chain(corruption) {
            augmentation.apply(&mut picture, &mut stream(key));
        }
        Some(picture)
    }

    fn assert_draws_alike(table: &Augment) {
        let augmenter = table.compile().unwrap();
        let original = Planes { size: [4, 5], levels: Draws::new("test", &[]).bytes(60) };
        for seed in 0..200_u64 {
            let position = (seed % 3) as usize;
            let labels: RefCell<Vec<String>> = RefCell::default();
            let draws = |label: &str| {
                labels.borrow_mut().push(label.to_owned());
                Draws::new(label, &[seed])
            };
            let want = reference(table, &original, position, draws);
            let wanted_labels = labels.take();
            let got = augmenter.apply(original.size, &original.levels, "camera", position, draws);
            assert_eq!(labels.take(), wanted_labels, "seed {seed}, {table:?}");
            assert_eq!(got, want, "seed {seed}, {table:?}");
        }
    }

    #[test]
    fn the_list_draws_as_the_lottery_does() {
        let jitter = Jitter { brightness: Some([0.5, 1.5]), ..Jitter::default() };
        for subset in 1..8_u8 {
            for (chance, shared) in [(None, false), (None, true), (Some(0.5), false), (Some(0.5), true)] {
                assert_draws_alike(&Augment {
                    chance,
                    shared,
                    jitter: (subset & 1 != 0).then(|| jitter.clone()),
                    noise: (subset & 2 != 0).then(PixelNoise::default),
                    blur: (subset & 4 != 0).then(Blur::default),
                    ..Augment::default()
                });
            }
        }
    }

    #[test]
    fn a_table_without_an_augmentation_is_refused() {
        assert!(Augment::default().compile().unwrap_err().to_string().starts_with("give `jitter` or `noise`"));
    }
}
