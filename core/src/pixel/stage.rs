//! Pictures that are changed between decoding and resizing, held meanwhile as planes of red, green and blue.

use super::channels::reorder;
use super::square::resize_squared;
use super::{Encoding, Frame, FrameFormat, MAX_SIDE, Plane, Preparation};
use crate::recipe::{Brighten, Channels, Fit, Layout, Prescale, ResizeFilter};
use crate::{Error, Result};

/// The steps before resizing that draw nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Staging {
    pub channels: Channels,
    pub prescale: Option<Prescale>,
    pub brighten: Option<Brighten>,
    /// The colour that pads the picture to a square.
    pub square: Option<[u8; 3]>,
    /// Random steps come next, so a row is the staged picture and resizing waits for assembly.
    pub deferred: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Planes {
    /// Height and width.
    pub size: [usize; 2],
    pub levels: Vec<u8>,
}

impl Planes {
    pub fn split(&mut self) -> [&mut [u8]; 3] {
        let (red, rest) = self.levels.split_at_mut(self.size[0] * self.size[1]);
        let (green, blue) = rest.split_at_mut(red.len());
        [red, green, blue]
    }

    /// The levels, then the height and width as `u32`.
    pub(super) fn into_row(mut self) -> Vec<u8> {
        self.levels.reserve_exact(8);
        self.levels.extend(self.size.iter().flat_map(|&side| (side as u32).to_le_bytes()));
        self.levels
    }

    /// The size and levels of what [`Self::into_row`] made.
    pub fn open_row(row: &[u8]) -> Result<([usize; 2], &[u8])> {
        let opened = row.split_last_chunk::<8>().and_then(|(levels, sides)| {
            let size = [0, 1].map(|axis| u32::from_le_bytes(sides.as_chunks().0[axis]));
            let fits = size.iter().all(|side| (1..=MAX_SIDE).contains(side));
            (fits && levels.len() == 3 * size[0] as usize * size[1] as usize)
                .then(|| (size.map(|side| side as usize), levels))
        });
        opened.ok_or_else(|| Error::Data("a row is not a picture that `prepare` made".into()))
    }
}

impl Staging {
    fn prescaled(&self, [height, width]: [u32; 2]) -> [u32; 2] {
        let long = |side: u32| {
            (u64::from(side) * u64::from(height.max(width)) / u64::from(height.min(width).max(1))).min(1 << 30) as u32
        };
        match self.prescale {
            None => [height, width],
            Some(Prescale::Size(size)) => size,
            Some(Prescale::ShortSide(side)) if height <= width => [side, long(side)],
            Some(Prescale::ShortSide(side)) => [long(side), side],
        }
    }

    /// The size that a stored frame has when it comes to be resized.
    pub fn size(&self, stored: [u32; 2]) -> [u32; 2] {
        let size = self.prescaled(stored);
        if self.square.is_some() { [size[0].max(size[1]); 2] } else { size }
    }

    pub(super) fn stage(&self, frame: &Frame, preparation: &Preparation) -> Result<Planes> {
        let size = self.prescaled(frame.format.upright_size());
        if !size.iter().all(|side| (1..=MAX_SIDE).contains(side)) {
            return Err(Error::Data(format!(
                "a picture would be {}x{}; set `prescale` to a smaller size",
                size[1], size[0]
            )));
        }
        let plain = Preparation {
            size,
            fit: Some(Fit::Stretch),
            filter: ResizeFilter::Bilinear,
            layout: Layout::Chw,
            ..*preparation
        };
        let mut picture = Planes { size: size.map(|side| side as usize), levels: plain.direct(frame)? };
        if self.channels == Channels::Bgr {
            let [red, _, blue] = picture.split();
            red.swap_with_slice(blue);
        }
        if let Some(Brighten { below, gain }) = self.brighten {
            let sum: u64 = picture
                .levels
                .chunks(1 << 16)
                .map(|part| u64::from(part.iter().map(|&x| u32::from(x)).sum::<u32>()))
                .sum();
            if sum as f64 / (picture.levels.len() as f64 * 255.0) <= below {
                let table: [u8; 256] = std::array::from_fn(|level| (level as f64 * gain) as u8);
                picture.levels.iter_mut().for_each(|level| *level = table[usize::from(*level)]);
            }
        }
        Ok(picture)
    }

    /// Pads and resizes a staged picture.
    pub fn finish(&self, size: [usize; 2], levels: &[u8], preparation: &Preparation) -> Result<Vec<u8>> {
        let shown = if self.square.is_some() { [size[0].max(size[1]); 2] } else { size };
        let ([height, width], encoding) = (shown.map(|side| side as u32), Encoding::Rgb { bits: 8 });
        let planes = levels.chunks_exact(size[0] * size[1]).map(|bytes| Plane { bytes, stride: size[1] }).collect();
        let frame = Frame { format: FrameFormat { height, width, encoding, orientation: Default::default() }, planes };
        let Some(colour) = self.square else { return preparation.direct(&frame) };
        preparation.check(&frame)?;
        let planes =
            resize_squared(size, levels, colour, preparation.size.map(|side| side as usize), preparation.filter);
        Ok(if preparation.layout == Layout::Chw { planes } else { reorder(&planes, 3, 1, false) })
    }
}
