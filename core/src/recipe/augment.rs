//! The `augment` table: a list of steps, a preset's, or the one that RDT's lottery stands for.

use serde::{Deserialize, Serialize};

use super::steps::{Preset, StepRecipe, compile_steps};
use crate::error::{Error, Result, require};
use crate::pixel::augment::{Augmentation, Augmenter, Blur, Jitter, PixelNoise, Scope, Step, Transform, within};

/// Without `steps` or `preset` it is a lottery: a chosen frame gets jitter, corruption (noise and blur, in either
/// order) or both, with equal chances.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, expecting = "a table such as { chance = 0.5, noise = {} }")]
#[non_exhaustive]
pub struct Augment {
    /// Absent: 1.
    pub chance: Option<f64>,
    pub preset: Option<Preset>,
    pub steps: Option<Vec<StepRecipe>>,
    /// One draw serves the whole window.
    pub shared: bool,
    pub jitter: Option<Jitter>,
    pub noise: Option<PixelNoise>,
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
