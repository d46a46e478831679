//! Colour jitter, noise and blur, in integer arithmetic, and the lists of steps that apply them.

mod blur;
mod jitter;
mod noise;
mod operation;
mod steps;

pub(crate) use self::blur::Blur;
pub(crate) use self::jitter::Jitter;
pub(crate) use self::noise::PixelNoise;
pub(crate) use self::operation::within;
pub(crate) use self::steps::{Augmentation, Scope, Step, Transform, apply_steps};
