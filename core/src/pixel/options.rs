//! The values of a recipe's keys for pictures.

use serde::{Deserialize, Serialize};

/// The longest side of a picture that a recipe may ask for.
pub(crate) const MAX_SIDE: u32 = 16_384;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Channels {
    #[default]
    Rgb,
    /// The pictures were stored with red and blue exchanged.
    Bgr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(untagged, expecting = "expected the short side's length, or [height, width]")]
pub enum Prescale {
    ShortSide(u32),
    Size([u32; 2]),
}

/// Multiplies the levels of a picture whose mean is at most `below`, as a share of white.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a table such as { below = 0.15, gain = 1.75 }")]
#[non_exhaustive]
pub struct Brighten {
    pub below: f64,
    pub gain: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ResizeFilter {
    #[default]
    Bilinear,
    Bicubic,
    Area,
    Nearest,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Fit {
    #[default]
    Stretch,
    /// Keep the aspect ratio, scale to cover the target, and cut out the middle.
    Cover,
    /// Centre the picture on a square of `background`, and stretch that.
    Square,
    /// Keep the aspect ratio, scale to fit inside the target, and centre that on `background`.
    Contain,
}

impl Fit {
    pub(crate) fn has_margins(self) -> bool {
        matches!(self, Self::Square | Self::Contain)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Flip {
    /// Left and right change places.
    Horizontal,
    Vertical,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Layout {
    #[default]
    Hwc,
    Chw,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a table such as { mode = \"random\", size = [84, 84] }")]
#[non_exhaustive]
pub struct Crop {
    pub mode: CropMode,
    /// Height and width of the result.
    pub size: [u32; 2],
    /// The range of the share of the area that `random-resized` keeps.
    pub scale: Option<[f64; 2]>,
    /// The range of its width over its height.
    pub ratio: Option<[f64; 2]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[cfg_attr(test, schemars(transform = crate::recipe::schema::alias("centre")))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum CropMode {
    #[serde(alias = "centre")]
    Center,
    Random,
    RandomResized,
}
