//! The keys that change 8-bit colour pictures before they are resized.

use serde::{Deserialize, Serialize};

pub use crate::pixel::augment::Augment;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Channels {
    #[default]
    Rgb,
    /// The pictures were stored with red and blue exchanged.
    Bgr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected the short side's length, or [height, width]")]
pub enum Prescale {
    ShortSide(u32),
    Size([u32; 2]),
}

/// Multiplies the levels of a picture whose mean is at most `below`, as a share of white.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { below = 0.15, gain = 1.75 }")]
#[non_exhaustive]
pub struct Brighten {
    pub below: f64,
    pub gain: f64,
}
