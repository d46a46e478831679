//! The steps of a picture field that draw nothing, whose result a host may cache.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::channels::reorder;
use super::colour::{to_bytes, yuv_to_rgb};
use super::frame::{Encoding, Frame, FrameFormat, Matrix, Orientation, Plane};
use super::grid::Grid;
use super::letterbox::{centred, contained};
use super::options::{Channels, Fit, Layout, MAX_SIDE, ResizeFilter};
use super::planes::Planes;
use super::resize::resize;
use super::square::resize_squared;
use super::stage::Staging;
use super::taps::Axis;
use super::transpose::orient;
use crate::dtype::Dtype;
use crate::error::{Error, Result};

/// The longest side of a stored frame.
const MAX_STORED_SIDE: u32 = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Preparation {
    pub(crate) dtype: Dtype,
    pub(crate) channels: u32,
    /// Height and width of the result.
    pub(crate) size: [u32; 2],
    /// Absent: frames must already have `size`.
    pub(crate) fit: Option<Fit>,
    pub(crate) filter: ResizeFilter,
    pub(crate) layout: Layout,
    pub(crate) staging: Option<Staging>,
    /// The recipe's `turn` and `flip`.
    pub(crate) turn: Option<Orientation>,
    /// The colour around a contained picture. Absent: zeros.
    pub(crate) margin: Option<[u8; 3]>,
}

impl Preparation {
    /// The size of what [`Self::apply`] returns, or 0 if that varies.
    pub(crate) fn row_bytes(&self) -> u64 {
        let fixed = !self.is_deferred();
        [self.size[0], self.size[1], self.channels, fixed.into()].map(u64::from).iter().product::<u64>()
            * self.dtype.size() as u64
    }

    /// Exported previews store a digest of this, so a new option may add to it only where that option is set.
    pub(crate) fn identity(&self) -> String {
        let Self { dtype, channels, size, fit, filter, layout, staging, turn, margin } = self;
        let turn = turn.map_or(String::new(), |turn| format!(", turn: {turn:?}"));
        let margin = margin.map_or(String::new(), |margin| format!(", margin: {margin:?}"));
        format!(
            "Preparation {{ dtype: {dtype:?}, channels: {channels}, size: {size:?}, fit: {fit:?}, filter: {filter:?}, \
             layout: {layout:?}, staging: {staging:?}{turn}{margin} }}"
        )
    }

    /// For people to tell the results of two preparations apart.
    pub fn describe(&self) -> String {
        let mut words = Vec::from_iter(self.turn.map(|_| "turned or flipped".to_owned()));
        if let Some(Staging { channels, prescale, brighten, .. }) = self.staging {
            words.extend((channels != Channels::default()).then(|| format!("{channels:?}")));
            words.extend(prescale.map(|prescale| format!("prescale {}", json!(prescale))));
            words.extend(brighten.map(|_| "brightened".into()));
        }
        if self.is_deferred() {
            words.push("before augment".into());
        } else {
            words.push(format!("{:?} {:?}", self.size, self.layout));
            words.extend(self.fit.filter(|&fit| fit != Fit::default()).map(|fit| format!("{fit:?}")));
            words.extend((self.filter != ResizeFilter::default()).then(|| format!("{:?}", self.filter)));
        }
        words.join(", ").to_lowercase()
    }

    fn is_deferred(&self) -> bool {
        self.staging.is_some_and(|staging| staging.deferred)
    }

    /// Equal for all preparations that give the same rows. Under `augment`, the later steps have no part in them.
    pub fn row_identity(&self) -> String {
        let Some(staging) = self.staging.filter(|staging| staging.deferred) else { return json!(self).to_string() };
        json!([self.dtype, self.channels, self.turn, Staging { square: None, ..staging }]).to_string()
    }

    pub fn apply(&self, frame: &Frame) -> Result<Vec<u8>> {
        let orientation = frame.format.orientation.followed_by(self.turn.unwrap_or_default());
        let frame = &Frame { format: FrameFormat { orientation, ..frame.format }, planes: frame.planes.clone() };
        let Some(staging) = self.staging else { return self.direct(frame) };
        let picture = self.stage(staging, frame)?;
        if staging.deferred { Ok(picture.into_row()) } else { self.finish(picture.size, &picture.levels) }
    }

    /// Decodes a frame to planes and takes it through `staging`.
    fn stage(&self, staging: Staging, frame: &Frame) -> Result<Planes> {
        let size = staging.prescaled(frame.format.upright_size());
        if !size.iter().all(|side| (1..=MAX_SIDE).contains(side)) {
            return Err(Error::Data(format!(
                "a picture would be {}x{}; set `prescale` to a smaller size",
                size[1], size[0]
            )));
        }
        let plain =
            Preparation { size, fit: Some(Fit::Stretch), filter: ResizeFilter::Bilinear, layout: Layout::Chw, ..*self };
        let mut picture = Planes { size: size.map(|side| side as usize), levels: plain.direct(frame)? };
        staging.correct(&mut picture);
        Ok(picture)
    }

    /// Pads and resizes a staged picture.
    pub(crate) fn finish(&self, size: [usize; 2], levels: &[u8]) -> Result<Vec<u8>> {
        let square = self.staging.and_then(|staging| staging.square);
        let shown = if square.is_some() { [size[0].max(size[1]); 2] } else { size };
        let [height, width] = shown.map(|side| side as u32);
        let encoding = Encoding::Rgb { bits: 8 };
        let planes = levels.chunks_exact(size[0] * size[1]).map(|bytes| Plane { bytes, stride: size[1] }).collect();
        let frame = Frame { format: FrameFormat { height, width, encoding, orientation: Default::default() }, planes };
        let Some(colour) = square else { return self.direct(&frame) };
        self.check(&frame)?;
        let planes = resize_squared(size, levels, colour, self.size.map(|side| side as usize), self.filter);
        Ok(if self.layout == Layout::Chw { planes } else { reorder(&planes, 3, 1, false) })
    }

    /// Leaves `staging` aside.
    fn direct(&self, frame: &Frame) -> Result<Vec<u8>> {
        self.check(frame)?;
        if self.fit == Some(Fit::Contain) {
            return self.letterboxed(frame);
        }
        let (bytes, is_planar) = match frame.format.encoding {
            Encoding::Packed { .. } => {
                let pixel_bytes = self.channels as usize * self.dtype.size();
                let grid = Self::stored_plane(frame, 0, [0, 0], pixel_bytes)?;
                let placed = self.place(frame, grid, [0, 0], pixel_bytes);
                if self.layout == Layout::Chw && self.channels > 1 && placed.stride == placed.row_bytes {
                    let bytes = &placed.bytes[..placed.rows * placed.stride];
                    return Ok(reorder(bytes, self.channels as usize, self.dtype.size(), true));
                }
                (placed.into_packed(), false)
            }
            Encoding::Rgb { bits } => {
                let plane = |index| Ok(self.plane(frame, index, [0, 0], bits, true)?.into_packed());
                ([plane(0)?, plane(1)?, plane(2)?].concat(), true)
            }
            Encoding::Gray { bits, full_range } => {
                let luma = self.plane(frame, 0, [0, 0], bits, full_range)?;
                let neutral = Grid::packed(vec![128_u8; luma.rows * luma.row_bytes], luma.rows);
                (yuv_to_rgb([&luma, &neutral, &neutral], Matrix::Bt601, full_range), true)
            }
            // Resizing the planes first leaves only the small picture to convert.
            Encoding::Yuv { bits, full_range, matrix, chroma_shift } => {
                let plane = |index, shift| self.plane(frame, index, shift, bits, full_range);
                let planes = [plane(0, [0, 0])?, plane(1, chroma_shift)?, plane(2, chroma_shift)?];
                (yuv_to_rgb(planes.each_ref(), matrix, full_range), true)
            }
        };
        let to_planes = self.layout == Layout::Chw;
        Ok(if is_planar == to_planes || self.channels == 1 {
            bytes
        } else {
            reorder(&bytes, self.channels as usize, self.dtype.size(), to_planes)
        })
    }

    /// Padding comes after resizing, or it would be blended into the picture's edge.
    fn letterboxed(&self, frame: &Frame) -> Result<Vec<u8>> {
        let size = contained(frame.format.upright_size(), self.size);
        let picture = Self { size, fit: Some(Fit::Stretch), ..*self }.direct(frame)?;
        let pixel = self.margin.map_or_else(|| vec![0; self.channels as usize * self.dtype.size()], Vec::from);
        let margins = pixel.chunks_exact(if self.layout == Layout::Chw { self.dtype.size() } else { pixel.len() });
        Ok(centred(&picture, size, self.size, &Vec::from_iter(margins)))
    }

    fn check(&self, frame: &Frame) -> Result<()> {
        let (dtype, channels, planes, bits, shift) = match frame.format.encoding {
            Encoding::Packed { dtype, channels } => (dtype, channels, 1, 8, [0, 0]),
            Encoding::Gray { bits, .. } => (Dtype::Uint8, 3, 1, bits, [0, 0]),
            Encoding::Rgb { bits } => (Dtype::Uint8, 3, 3, bits, [0, 0]),
            Encoding::Yuv { bits, chroma_shift, .. } => (Dtype::Uint8, 3, 3, bits, chroma_shift),
        };
        let [height, width] = frame.format.upright_size();
        let sane = [height, width].iter().all(|side| (1..=MAX_STORED_SIDE).contains(side))
            && (8..=16).contains(&bits)
            && shift.iter().all(|&shift| shift <= 2)
            && frame.planes.len() == planes;
        let fault = if !sane {
            format!("a frame of {} planes cannot be read as {:?}", frame.planes.len(), frame.format)
        } else if (dtype, channels) != (self.dtype, self.channels) {
            format!(
                "a picture has {channels} channels of {dtype} where the field's first has {} of {}; store them alike",
                self.channels, self.dtype
            )
        } else if self.fit.is_none() && [height, width] != self.size {
            format!(
                "a picture is {width}x{height} where the field's first is {}x{}; set `resize` to give them one size",
                self.size[1], self.size[0]
            )
        } else {
            return Ok(());
        };
        Err(Error::Data(fault))
    }

    fn stored_plane<'a>(frame: &Frame<'a>, index: usize, shift: [u32; 2], pixel_bytes: usize) -> Result<Grid<'a>> {
        let rows = frame.format.height.div_ceil(1 << shift[0]);
        let columns = frame.format.width.div_ceil(1 << shift[1]);
        Grid::over(frame.planes[index], rows as usize, columns as usize * pixel_bytes)
    }

    /// One plane of a planar frame, as bytes, upright and at the size of the result.
    fn plane<'a>(
        &self,
        frame: &Frame<'a>,
        index: usize,
        shift: [u32; 2],
        bits: u32,
        full_range: bool,
    ) -> Result<Grid<'a>> {
        let stored = Self::stored_plane(frame, index, shift, bits.div_ceil(8) as usize)?;
        Ok(self.place(frame, if bits > 8 { to_bytes(&stored, bits, full_range) } else { stored }, shift, 1))
    }

    /// Turns a plane upright and brings it to the size of the result.
    fn place<'a>(&self, frame: &Frame, grid: Grid<'a>, mut shift: [u32; 2], pixel_bytes: usize) -> Grid<'a> {
        let orientation = frame.format.orientation;
        let upright = frame.format.upright_size();
        if orientation.transpose {
            shift.reverse();
        }
        let resized = if self.fit == Some(Fit::Cover) {
            covering(upright, self.size)
        } else {
            self.size.map(|side| side as usize)
        };
        let axes = [0, 1].map(|axis| Axis {
            stored: upright[axis].div_ceil(1 << shift[axis]) as usize,
            extent: f64::from(upright[axis]) / f64::from(1 << shift[axis]),
            is_mirrored: [orientation.flip_rows, orientation.flip_columns][axis],
            resized: resized[axis],
            offset: (resized[axis] - self.size[axis] as usize) / 2,
            len: self.size[axis] as usize,
        });
        resize(orient(grid, pixel_bytes, orientation), self.dtype, axes, self.filter)
    }
}

/// The size that keeps the aspect ratio and covers the target. The arithmetic is Diffusion Policy's,
/// rounding included, so that pictures line up with those of datasets that it converted.
fn covering(stored: [u32; 2], target: [u32; 2]) -> [usize; 2] {
    let [stored_height, stored_width] = stored.map(f64::from);
    let [height, width] = target.map(f64::from);
    let size = if stored_width / stored_height >= width / height {
        [height, libm::ceil(height / stored_height * stored_width).max(width)]
    } else {
        [libm::ceil(width / stored_width * stored_height).max(height), width]
    };
    size.map(|side| side as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    const GREY: Preparation = Preparation {
        dtype: Dtype::Uint8,
        channels: 1,
        size: [1, 2],
        fit: Some(Fit::Cover),
        filter: ResizeFilter::Area,
        layout: Layout::Hwc,
        staging: None,
        turn: None,
        margin: None,
    };

    #[test]
    fn cover_keeps_the_middle() {
        assert_eq!(covering([720, 1280], [240, 320]), [240, 427]);
        assert_eq!(covering([108, 192], [50, 112]), [64, 112]);
        assert_eq!(GREY.apply(&Frame::packed(&[1, 2, 3, 4, 5], Dtype::Uint8, [1, 5, 1])).unwrap(), [2, 3]);
    }

    #[test]
    fn frames_that_do_not_fit_are_refused() {
        let message = |preparation: Preparation, frame: Frame| preparation.apply(&frame).unwrap_err().to_string();
        let frame = Frame::packed(&[0; 6], Dtype::Uint8, [2, 3, 1]);
        assert!(message(Preparation { fit: None, ..GREY }, frame.clone()).contains("3x2"));
        assert!(message(Preparation { channels: 3, ..GREY }, frame.clone()).contains("channels"));
        let planes = vec![Plane { bytes: &[0; 5], stride: 3 }];
        assert!(message(GREY, Frame { planes, ..frame }).contains("5 bytes"));
        assert!(message(GREY, Frame::packed(&[], Dtype::Uint8, [0, 3, 1])).contains("cannot be read"));
    }
}
