//! Cutting out a part of a picture and resizing it back, as GR00T does.

use serde::{Deserialize, Serialize};

use super::operation::Operation;
use crate::draw::Draws;
use crate::dtype::Dtype;
use crate::error::{Result, require};
use crate::pixel::grid::Grid;
use crate::pixel::options::ResizeFilter;
use crate::pixel::planes::Planes;
use crate::pixel::resize::resize;
use crate::pixel::taps::Axis;

/// The share of each side that is kept, anywhere in the picture.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(transparent)]
pub struct Zoom(f64);

/// The same share, from the middle.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CentredZoom(pub Zoom);

impl Zoom {
    /// `corner` gives the box's start on an axis, from the pixels that it leaves over there.
    fn cut(self, picture: &mut Planes, corner: impl FnMut(usize) -> usize) {
        let size = picture.size;
        let kept = size.map(|side| (libm::round(side as f64 * self.0) as usize).max(1));
        let [top, left] = [0, 1].map(|axis| size[axis] - kept[axis]).map(corner);
        let axes = [0, 1].map(|axis| Axis::stretch(kept[axis], size[axis]));
        for plane in picture.split() {
            let bytes = plane[top * size[1] + left..].into();
            let part = Grid { bytes, stride: size[1], rows: kept[0], row_bytes: kept[1] };
            let resized = resize(part, Dtype::Uint8, axes, ResizeFilter::Bilinear).into_packed();
            plane.copy_from_slice(&resized);
        }
    }
}

impl Operation for Zoom {
    fn check(&self) -> Result<()> {
        require!(0.0 < self.0 && self.0 <= 1.0, "crop: give the share of each side to keep, above 0 and at most 1");
        Ok(())
    }

    fn apply(&self, picture: &mut Planes, draws: &mut Draws) {
        // A share of the spare pixels, so that cameras of different sizes in one group move alike.
        self.cut(picture, |spare| (draws.between(0.0, (spare + 1) as f64) as usize).min(spare));
    }
}

impl Operation for CentredZoom {
    fn check(&self) -> Result<()> {
        self.0.check()
    }

    fn apply(&self, picture: &mut Planes, _: &mut Draws) {
        self.0.cut(picture, |spare| spare / 2);
    }
}
