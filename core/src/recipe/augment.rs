//! The keys that change 8-bit colour pictures before they are resized.

use serde::{Deserialize, Serialize};

/// The low and the high end of a uniform draw.
pub type Between = [f64; 2];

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

/// A chosen frame gets jitter, corruption (noise and blur, in either order) or both, with equal chances.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table such as { chance = 0.5, noise = {} }")]
#[non_exhaustive]
pub struct Augment {
    /// Absent: 1.
    pub chance: Option<f64>,
    /// One draw serves the whole window.
    pub shared: bool,
    pub jitter: Option<Jitter>,
    pub noise: Option<PixelNoise>,
    pub blur: Option<Blur>,
}

/// Those that are given apply in a random order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table such as { brightness = [0.7, 1.3] }")]
#[non_exhaustive]
pub struct Jitter {
    pub brightness: Option<Between>,
    pub contrast: Option<Between>,
    pub saturation: Option<Between>,
    /// In turns.
    pub hue: Option<Between>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table such as { level = [0, 12.75] }")]
#[non_exhaustive]
pub struct PixelNoise {
    /// One is drawn.
    pub kinds: Vec<NoiseKind>,
    pub level: Between,
    /// The chance that each channel gets values of its own.
    pub per_channel: f64,
}

impl Default for PixelNoise {
    fn default() -> Self {
        Self {
            kinds: vec![NoiseKind::Gaussian, NoiseKind::Laplace, NoiseKind::Poisson],
            level: [0.0, 12.75],
            per_channel: 0.5,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum NoiseKind {
    Gaussian,
    Laplace,
    Poisson,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table such as { kinds = [\"gaussian\"] }")]
#[non_exhaustive]
pub struct Blur {
    pub chance: f64,
    /// One is drawn, so a kind that is listed twice is twice as likely.
    pub kinds: Vec<BlurKind>,
    pub sigma: Between,
    pub mean_size: [u32; 2],
    pub median_size: [u32; 2],
    pub motion_size: [u32; 2],
    /// In degrees.
    pub angle: Between,
    /// The weight of the streak's first end. Its last has 1 less this.
    pub direction: Between,
}

impl Default for Blur {
    fn default() -> Self {
        use BlurKind::{Gaussian, Mean, Median, Motion};
        Self {
            chance: 0.5,
            kinds: vec![Gaussian, Mean, Median, Motion, Motion, Motion],
            sigma: [0.0, 3.0],
            mean_size: [2, 7],
            median_size: [3, 11],
            motion_size: [3, 36],
            angle: [0.0, 360.0],
            direction: [0.0, 1.0],
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum BlurKind {
    Gaussian,
    Mean,
    Median,
    Motion,
}
