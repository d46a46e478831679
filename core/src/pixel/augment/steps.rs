//! Augmentation as an ordered list of steps, each with its chance and the scope of its draws.

use super::affine::Affine;
use super::blur::Blur;
use super::jitter::Jitter;
use super::noise::PixelNoise;
use super::operation::Operation;
use super::sharpness::Sharpness;
use super::zoom::{CentredZoom, Zoom};
use crate::draw::Draws;
use crate::error::Result;
use crate::pixel::options::Flip;
use crate::pixel::planes::Planes;

#[derive(Clone, Debug)]
pub(crate) enum Augmentation {
    Jitter(Jitter),
    Noise(PixelNoise),
    Blur(Blur),
    Sharpness(Sharpness),
    Flip(Flip),
    Affine(Affine),
    Zoom(Zoom),
    /// What an evaluation has in place of a zoom.
    CentredZoom(CentredZoom),
}

impl Augmentation {
    /// Its recipe key and its kernel. The key also labels its draws, so a new augmentation moves no others.
    fn row(&self) -> (&'static str, &dyn Operation) {
        match self {
            Self::Jitter(jitter) => ("jitter", jitter as &dyn Operation),
            Self::Noise(noise) => ("noise", noise as &dyn Operation),
            Self::Blur(blur) => ("blur", blur as &dyn Operation),
            Self::Sharpness(sharpness) => ("sharpness", sharpness as &dyn Operation),
            Self::Flip(flip) => ("flip", flip as &dyn Operation),
            Self::Affine(affine) => ("affine", affine as &dyn Operation),
            Self::Zoom(zoom) => ("crop", zoom as &dyn Operation),
            Self::CentredZoom(zoom) => ("crop", zoom as &dyn Operation),
        }
    }

    pub fn key(&self) -> &'static str {
        self.row().0
    }

    pub fn check(&self) -> Result<()> {
        self.row().1.check()
    }

    pub fn apply(&self, picture: &mut Planes, draws: &mut Draws) {
        self.row().1.apply(picture, draws);
    }
}

/// What a step does, once its chance has come up.
#[derive(Clone, Debug)]
pub(crate) enum Transform {
    /// With the key that labels the augmentation's stream.
    Apply(String, Augmentation),
    /// All of these, in order.
    Sequence(Vec<Transform>),
    /// One of these, with equal chances. There is at least one.
    OneOf(Vec<Transform>),
    /// So many of these, with equal chances and in their order.
    Pick(usize, Vec<Transform>),
}

impl Transform {
    /// Passes the augmentations that `choices` selects to `chosen`, in order and with their keys.
    fn choose(&self, choices: &mut Draws, chosen: &mut dyn FnMut(&str, &Augmentation)) {
        match self {
            Self::Apply(key, augmentation) => chosen(key, augmentation),
            Self::Sequence(parts) => {
                for part in parts {
                    part.choose(choices, chosen);
                }
            }
            Self::OneOf(options) => {
                let option = choices.below(options.len() as u64) as usize;
                options[option].choose(choices, chosen);
            }
            Self::Pick(count, options) => {
                let mut wanted = *count as u64;
                for (passed, option) in options.iter().enumerate() {
                    if choices.below((options.len() - passed) as u64) < wanted {
                        wanted -= 1;
                        option.choose(choices, chosen);
                    }
                }
            }
        }
    }
}

/// The pictures that share a step's draws.
#[derive(Clone, Debug)]
pub(crate) enum Scope {
    Frame,
    Window,
    /// The windows of all fields that give this name.
    Group(String),
}

impl Scope {
    /// The label of a stream, for the frame at a position of a field's window. Frames with equal labels draw alike.
    fn label(&self, key: &str, field: &str, position: usize) -> String {
        match self {
            Self::Frame => format!("{key} {position}:{field}"),
            Self::Window => format!("{key} 0:{field}"),
            Self::Group(group) => format!("{key} group:{group}"),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Step {
    /// Labels the stream that gives first the chance and then the transform's choices. No augmentation may have it too.
    pub(crate) key: String,
    pub(crate) chance: f64,
    pub(crate) scope: Scope,
    pub(crate) transform: Transform,
}

/// A field's whole list.
#[derive(Debug)]
pub(crate) struct Augmenter {
    /// That a sample goes through the list at all. Its fields share the draw, or a group would not draw alike.
    pub(crate) chance: f64,
    pub(crate) steps: Vec<Step>,
}

impl Augmenter {
    /// Keeps only the crops that every training sample has, and centres them, so that things keep their scale.
    pub fn for_evaluation(self) -> Self {
        let is_certain = |step: &Step| self.chance == 1.0 && step.chance == 1.0;
        let centred = |step: Step| match step.transform {
            Transform::Apply(key, Augmentation::Zoom(zoom)) => {
                Some(Step { transform: Transform::Apply(key, Augmentation::CentredZoom(CentredZoom(zoom))), ..step })
            }
            _ => None,
        };
        Self { chance: 1.0, steps: self.steps.into_iter().filter(is_certain).filter_map(centred).collect() }
    }

    /// Takes the frame at a position of a field's window through the steps. Nothing, if they leave it as it is.
    ///
    /// `draws` gives the sample's stream for a label.
    pub fn apply(
        &self,
        size: [usize; 2],
        levels: &[u8],
        field: &str,
        position: usize,
        draws: impl Fn(&str) -> Draws,
    ) -> Option<Planes> {
        if self.chance < 1.0 && !draws("augment").chance(self.chance) {
            return None;
        }
        let mut picture: Option<Planes> = None;
        for step in &self.steps {
            let stream = |key: &str| draws(&step.scope.label(key, field, position));
            let mut choices = stream(&step.key);
            if choices.chance(step.chance) {
                step.transform.choose(&mut choices, &mut |key, augmentation| {
                    let picture = picture.get_or_insert_with(|| Planes { size, levels: levels.to_vec() });
                    augmentation.apply(picture, &mut stream(key));
                });
            }
        }
        picture
    }
}
