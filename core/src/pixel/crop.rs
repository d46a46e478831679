//! Centre, random and random resized crops of prepared pictures.

use super::frame::Plane;
use super::grid::Grid;
use super::options::{Crop, CropMode, Layout, MAX_SIDE};
use super::prepare::Preparation;
use super::resize::resize;
use super::taps::Axis;
use crate::draw::Draws;
use crate::error::{Result, require};

/// Tries at a random resized box before falling back to the middle, as in torchvision.
const ATTEMPTS: usize = 10;

#[derive(Clone, Debug)]
pub(crate) struct CropTransform {
    picture: Preparation,
    mode: CropMode,
    pub size: [u32; 2],
    scale: [f64; 2],
    ratio: [f64; 2],
    /// The box that stands in for the draw, in an evaluation.
    fixed: Option<Region>,
}

/// A box within a picture. Pairs are vertical, then horizontal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Region {
    corner: [u32; 2],
    size: [u32; 2],
}

impl CropTransform {
    pub fn new(crop: &Crop, picture: Preparation) -> Result<Self> {
        let size = crop.size;
        let [height, width] = picture.size;
        require!(size.iter().all(|side| (1..=MAX_SIDE).contains(side)), "size: each side must be from 1 to {MAX_SIDE}");
        if crop.mode != CropMode::RandomResized {
            require!(size[0] <= height && size[1] <= width, "size: {size:?} exceeds the picture's [{height}, {width}]");
            require!(
                crop.scale.is_none() && crop.ratio.is_none(),
                "`scale` and `ratio` need mode = \"random-resized\""
            );
        }
        let scale = crop.scale.unwrap_or([0.08, 1.0]);
        let ratio = crop.ratio.unwrap_or([3.0 / 4.0, 4.0 / 3.0]);
        require!(
            0.0 < scale[0] && scale[0] <= scale[1] && scale[1] <= 1.0,
            "scale: give [low, high], above 0 and at most 1"
        );
        require!(0.0 < ratio[0] && ratio[0] <= ratio[1] && ratio[1].is_finite(), "ratio: give [low, high], above 0");
        Ok(Self { picture, mode: crop.mode, size, scale, ratio, fixed: None })
    }

    /// Takes every box from the centre. A resized one gets the middle of its ranges, which is the scale that training
    /// saw on average.
    pub fn for_evaluation(self) -> Self {
        let [height, width] = self.picture.size.map(f64::from);
        let area = height * width * (self.scale[0] + self.scale[1]) / 2.0;
        let ratio = libm::sqrt(self.ratio[0]) * libm::sqrt(self.ratio[1]);
        let rows = libm::sqrt(area / ratio).min(height).min(width / ratio);
        let middling = [rows, rows * ratio].map(|side| (libm::round(side) as u32).max(1));
        let size = if self.mode == CropMode::RandomResized { middling } else { self.size };
        Self { fixed: Some(self.centred(size)), ..self }
    }

    /// Chooses the box for one sample.
    pub fn draw(&self, draws: impl FnOnce() -> Draws) -> Region {
        self.fixed.unwrap_or_else(|| match self.mode {
            CropMode::Center => self.centred(self.size),
            CropMode::Random => self.anywhere(self.size, &mut draws()),
            CropMode::RandomResized => self.random_resized(&mut draws()),
        })
    }

    fn centred(&self, size: [u32; 2]) -> Region {
        Region { corner: [0, 1].map(|axis| (self.picture.size[axis] - size[axis]) / 2), size }
    }

    fn anywhere(&self, size: [u32; 2], draws: &mut Draws) -> Region {
        Region {
            corner: [0, 1].map(|axis| draws.below(u64::from(self.picture.size[axis] - size[axis]) + 1) as u32),
            size,
        }
    }

    fn random_resized(&self, draws: &mut Draws) -> Region {
        let [height, width] = self.picture.size.map(f64::from);
        for _ in 0..ATTEMPTS {
            let area = height * width * draws.between(self.scale[0], self.scale[1]);
            let ratio = libm::exp(draws.between(libm::log(self.ratio[0]), libm::log(self.ratio[1])));
            let size = [area / ratio, area * ratio].map(|square| libm::round(libm::sqrt(square)));
            if (1.0..=height).contains(&size[0]) && (1.0..=width).contains(&size[1]) {
                return self.anywhere(size.map(|side| side as u32), draws);
            }
        }
        let size = [height.min(width / self.ratio[0]), width.min(height * self.ratio[1])];
        self.centred(size.map(|side| (libm::round(side) as u32).max(1)))
    }

    /// Writes the box of a prepared picture to `out`, at the crop's size and in the same layout.
    pub fn apply(&self, picture: &[u8], region: Region, out: &mut [u8]) -> Result<()> {
        let Preparation { dtype, channels, filter, layout, .. } = self.picture;
        let planes = if layout == Layout::Chw { channels as usize } else { 1 };
        let pixel_bytes = channels as usize / planes * dtype.size();
        let stride = self.picture.size[1] as usize * pixel_bytes;
        let [[top, left], boxed, size] = [region.corner, region.size, self.size].map(|pair| pair.map(|x| x as usize));
        for (plane, out) in picture.chunks_exact(picture.len() / planes).zip(out.chunks_exact_mut(out.len() / planes)) {
            let bytes = &plane[top * stride + left * pixel_bytes..];
            let grid = Grid::over(Plane { bytes, stride }, boxed[0], boxed[1] * pixel_bytes)?;
            let grid = resize(grid, dtype, [0, 1].map(|axis| Axis::stretch(boxed[axis], size[axis])), filter);
            out.chunks_exact_mut(grid.row_bytes).zip(grid.iter()).for_each(|(out, row)| out.copy_from_slice(row));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::dtype::Dtype;

    fn transform(crop: &str, size: [u32; 2], layout: Layout) -> CropTransform {
        let picture = Preparation {
            dtype: Dtype::Uint8,
            channels: 2,
            size,
            fit: None,
            filter: Default::default(),
            layout,
            staging: None,
            turn: None,
            margin: None,
        };
        CropTransform::new(&serde_json::from_str(crop).unwrap(), picture).unwrap()
    }

    fn regions(transform: &CropTransform) -> impl Iterator<Item = Region> {
        (0..500).map(|key| transform.draw(|| Draws::new("test", &[key])))
    }

    #[test]
    fn the_centre_is_cut_in_both_layouts() {
        for (layout, want) in [(Layout::Hwc, [8, 9]), (Layout::Chw, [4, 13])] {
            let transform = transform(r#"{"mode": "center", "size": [1, 1]}"#, [3, 3], layout);
            let mut out = [0; 2];
            transform.apply(&Vec::from_iter(0..18), regions(&transform).next().unwrap(), &mut out).unwrap();
            assert_eq!(out, want);
        }
    }

    #[test]
    fn random_crops_reach_every_corner_and_no_further() {
        let transform = transform(r#"{"mode": "random", "size": [4, 4]}"#, [5, 6], Layout::Hwc);
        let corners: BTreeSet<_> = regions(&transform).map(|region| region.corner).collect();
        assert_eq!(Vec::from_iter(corners), [[0, 0], [0, 1], [0, 2], [1, 0], [1, 1], [1, 2]]);
    }

    #[test]
    fn random_resized_boxes_keep_to_their_ranges() {
        let crop = r#"{"mode": "random-resized", "size": [8, 8], "scale": [0.25, 0.5], "ratio": [1, 2]}"#;
        for Region { corner, size: [height, width] } in regions(&transform(crop, [100, 200], Layout::Hwc)) {
            assert!(corner[0] + height <= 100 && corner[1] + width <= 200);
            assert!((4900..10_200).contains(&(height * width)) && height <= width && width <= 2 * height + 1);
        }
        let impossible = transform(crop, [10, 1000], Layout::Hwc);
        assert_eq!(regions(&impossible).next(), Some(Region { corner: [0, 490], size: [10, 20] }));
    }
}
