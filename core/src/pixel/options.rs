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
    /// A picture is brightened if its mean level is at most this share of white, from 0 to 1.
    pub below: f64,
    /// The factor by which such a picture's levels are multiplied.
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
    /// Where the box lies. `"center"` or `"centre"` takes the middle, and `"random"` takes any place.
    /// `"random-resized"` also draws the box's area and shape, and resizes it to `size`.
    pub mode: CropMode,
    /// The `[height, width]` of the result. It may exceed the picture's only for `"random-resized"`.
    pub size: [u32; 2],
    /// For `"random-resized"`, the range of the share of the area that is kept. The default is `[0.08, 1.0]`.
    pub scale: Option<[f64; 2]>,
    /// For `"random-resized"`, the range of the box's width over its height. The default is 3/4 to 4/3.
    pub ratio: Option<[f64; 2]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum CropMode {
    #[serde(alias = "centre")]
    Center,
    Random,
    RandomResized,
}
