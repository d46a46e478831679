//! Augmentation as an ordered list of steps, each with its chance and the scope of its draws.

use super::blur::Blur;
use super::jitter::Jitter;
use super::noise::PixelNoise;
use super::operation::Operation;
use crate::draw::Draws;
use crate::error::Result;
use crate::pixel::planes::Planes;

#[derive(Clone, Debug)]
pub(crate) enum Augmentation {
    Jitter(Jitter),
    Noise(PixelNoise),
    Blur(Blur),
}

impl Augmentation {
    /// Its recipe key and its kernel. The key also labels its draws, so a new augmentation moves no others.
    fn row(&self) -> (&'static str, &dyn Operation) {
        match self {
            Self::Jitter(jitter) => ("jitter", jitter as &dyn Operation),
            Self::Noise(noise) => ("noise", noise as &dyn Operation),
            Self::Blur(blur) => ("blur", blur as &dyn Operation),
        }
    }

    pub fn check(&self) -> Result<()> {
        self.row().1.check()
    }

    /// `draws` gives the stream for a label.
    pub fn apply(&self, picture: &mut Planes, draws: impl FnOnce(&str) -> Draws) {
        let (key, operation) = self.row();
        operation.apply(picture, &mut draws(key));
    }
}

/// What a step does, once its chance has come up.
#[derive(Clone, Debug)]
pub(crate) enum Transform {
    Apply(Augmentation),
    /// All of these, in order.
    Sequence(Vec<Transform>),
    /// One of these, with equal chances. There is at least one.
    OneOf(Vec<Transform>),
}

impl Transform {
    /// Passes the augmentations that `choices` selects to `chosen`, in order.
    fn choose(&self, choices: &mut Draws, chosen: &mut dyn FnMut(&Augmentation)) {
        match self {
            Self::Apply(augmentation) => chosen(augmentation),
            Self::Sequence(parts) => {
                for part in parts {
                    part.choose(choices, chosen);
                }
            }
            Self::OneOf(options) => {
                let option = choices.below(options.len() as u64) as usize;
                options[option].choose(choices, chosen);
            }
        }
    }
}

/// The pictures that share a step's draws.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Scope {
    Frame,
    Window,
}

impl Scope {
    /// The label of a stream, for the frame at a position of a field's window. Frames with equal labels draw alike.
    fn label(self, key: &str, field: &str, position: usize) -> String {
        match self {
            Self::Frame => format!("{key} {position}:{field}"),
            Self::Window => format!("{key} 0:{field}"),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Step {
    /// Labels the stream that gives first the chance and then the transform's choices. No augmentation may have it too.
    pub(crate) key: &'static str,
    pub(crate) chance: f64,
    pub(crate) scope: Scope,
    pub(crate) transform: Transform,
}

/// Takes the frame at a position of a field's window through the steps. Nothing, if they leave it as it is.
///
/// `draws` gives the sample's stream for a label.
pub(crate) fn apply_steps(
    steps: &[Step],
    size: [usize; 2],
    levels: &[u8],
    field: &str,
    position: usize,
    draws: impl Fn(&str) -> Draws,
) -> Option<Planes> {
    let mut picture: Option<Planes> = None;
    for step in steps {
        let stream = |key: &str| draws(&step.scope.label(key, field, position));
        let mut choices = stream(step.key);
        if choices.chance(step.chance) {
            step.transform.choose(&mut choices, &mut |augmentation: &Augmentation| {
                augmentation.apply(picture.get_or_insert_with(|| Planes { size, levels: levels.to_vec() }), stream);
            });
        }
    }
    picture
}
