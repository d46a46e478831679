//! Random changes of colour and geometry, in integer arithmetic, and the lists of steps that apply them.

mod affine;
mod blur;
mod flip;
mod jitter;
mod noise;
mod operation;
mod sharpness;
mod steps;
mod zoom;

pub(crate) use self::affine::Affine;
pub(crate) use self::blur::Blur;
pub(crate) use self::jitter::Jitter;
pub(crate) use self::noise::PixelNoise;
pub(crate) use self::operation::within;
pub(crate) use self::sharpness::Sharpness;
pub(crate) use self::steps::{Augmentation, Augmenter, Scope, Step, Transform};
pub(crate) use self::zoom::Zoom;
