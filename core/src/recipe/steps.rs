//! Augmentation as a recipe writes it out, and the trainers' lists by name.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::error::{Error, Result, require};
use crate::pixel::augment::{
    Affine, Augmentation, Blur, Jitter, PixelNoise, Scope, Sharpness, Step, Transform, Zoom, within,
};
use crate::pixel::options::Flip;

/// In a list, and in the `of` of one step.
const MAX_STEPS: usize = 32;

/// One step of augmentation. It has exactly one of `jitter`, `noise`, `blur`, `sharpness`, `flip`, `rotate`, `affine`,
/// `crop` and `of`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, expecting = "a table such as { rotate = [-5, 5], chance = 0.5 }")]
#[non_exhaustive]
pub struct StepRecipe {
    /// Changes brightness, contrast, saturation and hue.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jitter: Option<Jitter>,
    /// Adds noise. An empty table takes the defaults.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub noise: Option<PixelNoise>,
    /// Blurs the picture. An empty table takes the defaults, under which half of the pictures are blurred.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blur: Option<Blur>,
    /// Sharpens by a factor drawn from `[low, high]`, within 0 to 16. 0 gives a smoothed copy, and 1 changes nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sharpness: Option<Sharpness>,
    /// Mirrors the picture, `"horizontal"` or `"vertical"`, by default half of the time. Actions and states are not
    /// mirrored with it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flip: Option<Flip>,
    /// Turns the picture about its centre by an angle drawn from `[low, high]`, in degrees clockwise. The corners
    /// become black. The angles of torchvision's `rotate` are anticlockwise.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rotate: Option<[f64; 2]>,
    /// Shears, turns, scales and shifts the picture.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub affine: Option<Affine>,
    /// Keeps this share of each side, from anywhere in the picture, and resizes that part back bilinearly.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub crop: Option<Zoom>,
    /// How many of the steps in `of` apply. All choices are equally likely. The default is 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pick: Option<u32>,
    /// Up to 32 steps, of which `pick` are chosen at random and apply in the list's order. Its entries take no
    /// `chance`, `per`, `group` or `of`, so set the first three beside this key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub of: Option<Vec<StepRecipe>>,
    /// The chance that the step applies. The default is 0.5 for `flip`, and otherwise 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chance: Option<f64>,
    /// The default, `"window"`, draws once for the field's whole window, including the noise's pattern. `"frame"` draws
    /// anew for each frame, and cannot be used with `group`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub per: Option<Per>,
    /// A name that makes steps of one kind draw alike in all fields that give it, once for each sample. Use it to give
    /// cameras the same lighting, for example. By default each field draws for itself.
    ///
    /// If a list has several steps of one kind in a group, its first draws like the other fields' first, and so on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Per {
    Frame,
    Window,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Preset {
    Lerobot,
    #[serde(alias = "gr00t")]
    Groot,
}

impl Preset {
    pub(super) fn steps(self) -> Vec<StepRecipe> {
        let steps = match self {
            Self::Lerobot => json!([{"pick": 3, "of": [
                {"jitter": {"brightness": [0.8, 1.2]}},
                {"jitter": {"contrast": [0.8, 1.2]}},
                {"jitter": {"saturation": [0.5, 1.5]}},
                {"jitter": {"hue": [-0.05, 0.05]}},
                {"sharpness": [0.5, 1.5]},
                {"affine": {"rotate": [-5, 5], "shift": [0.05, 0.05]}},
            ]}]),
            Self::Groot => json!([
                {"crop": 230.0 / 256.0, "group": "groot"},
                {
                    "jitter": {
                        "brightness": [0.7, 1.3], "contrast": [0.6, 1.4], "saturation": [0.5, 1.5], "hue": [-0.08, 0.08],
                    },
                    "group": "groot",
                },
            ]),
        };
        serde_json::from_value(steps).expect("a preset is a valid list")
    }
}

/// Numbers the uses of each key apart for each group, so that a step of another kind or group moves no draw.
#[derive(Default)]
struct StreamKeys(BTreeMap<(&'static str, Option<String>), u32>);

impl StreamKeys {
    fn next(&mut self, key: &'static str, group: &Option<String>) -> String {
        let uses = self.0.entry((key, group.clone())).or_default();
        *uses += 1;
        format!("{key} #{uses}")
    }
}

pub(super) fn compile_steps(steps: &[StepRecipe]) -> Result<Vec<Step>> {
    require!((1..=MAX_STEPS).contains(&steps.len()), "steps: give from 1 to {MAX_STEPS}");
    let mut keys = StreamKeys::default();
    let compile = |(position, step): (usize, &StepRecipe)| {
        step.compile(&mut keys).map_err(|error| error.under(&format!("steps[{position}]")))
    };
    steps.iter().enumerate().map(compile).collect()
}

impl StepRecipe {
    fn compile(&self, keys: &mut StreamKeys) -> Result<Step> {
        // A certain flip would be missing from evaluation, and from the robot.
        let chance = self.chance.unwrap_or(if self.flip.is_some() { 0.5 } else { 1.0 });
        within("chance", [chance; 2], 0.0, 1.0)?;
        let scope = match (&self.group, self.per) {
            (Some(_), Some(Per::Frame)) => {
                return Err(Error::Recipe("a `group` draws once for whole windows; leave out `per`".into()));
            }
            (Some(group), _) => Scope::Group(group.clone()),
            (None, Some(Per::Frame)) => Scope::Frame,
            (None, _) => Scope::Window,
        };
        let (key, transform) = match &self.of {
            Some(options) => (keys.next("pick", &self.group), self.picking(options, keys)?),
            None => {
                require!(self.pick.is_none(), "pick: list the steps to pick from in `of`");
                let augmentation = self.augmentation()?;
                let key = keys.next(augmentation.key(), &self.group);
                (key.clone(), Transform::Apply(key, augmentation))
            }
        };
        Ok(Step { key: format!("chance of {key}"), chance, scope, transform })
    }

    fn picking(&self, options: &[Self], keys: &mut StreamKeys) -> Result<Transform> {
        require!(self.augmentations().is_empty(), "give `of` or one augmentation, not both");
        require!((1..=MAX_STEPS).contains(&options.len()), "of: give from 1 to {MAX_STEPS}");
        let count = self.pick.unwrap_or(1) as usize;
        require!((1..=options.len()).contains(&count), "pick: give from 1 to {}, as many as `of` has", options.len());
        let mut apply = |option: &Self| {
            let Self { pick: None, of: None, chance: None, per: None, group: None, .. } = option else {
                return Err(Error::Recipe("give an augmentation alone; set the other keys beside `of`".into()));
            };
            let augmentation = option.augmentation()?;
            Ok(Transform::Apply(keys.next(augmentation.key(), &self.group), augmentation))
        };
        let options = options.iter().enumerate();
        let options = options.map(|(at, option)| apply(option).map_err(|error| error.under(&format!("of[{at}]"))));
        Ok(Transform::Pick(count, options.collect::<Result<_>>()?))
    }

    fn augmentations(&self) -> Vec<Augmentation> {
        let given = [
            self.jitter.clone().map(Augmentation::Jitter),
            self.noise.clone().map(Augmentation::Noise),
            self.blur.clone().map(Augmentation::Blur),
            self.sharpness.map(Augmentation::Sharpness),
            self.flip.map(Augmentation::Flip),
            self.rotate.map(Affine::rotation).map(Augmentation::Affine),
            self.affine.clone().map(Augmentation::Affine),
            self.crop.map(Augmentation::Zoom),
        ];
        given.into_iter().flatten().collect()
    }

    fn augmentation(&self) -> Result<Augmentation> {
        let Ok([augmentation]) = <[Augmentation; 1]>::try_from(self.augmentations()) else {
            return Err(Error::Recipe(
                "a step has one of `jitter`, `noise`, `blur`, `sharpness`, `flip`, `rotate`, `affine`, `crop` and `of`"
                    .into(),
            ));
        };
        augmentation.check()?;
        Ok(augmentation)
    }
}
