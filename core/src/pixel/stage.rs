//! What is done to a picture between decoding and resizing.

use serde::{Deserialize, Serialize};

use super::options::{Brighten, Channels, Prescale};
use super::planes::Planes;

/// The steps before resizing that draw nothing.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Staging {
    pub channels: Channels,
    pub prescale: Option<Prescale>,
    pub brighten: Option<Brighten>,
    /// The colour that pads the picture to a square.
    pub square: Option<[u8; 3]>,
    /// Random steps come next, so a row is the staged picture and resizing waits for assembly.
    pub deferred: bool,
}

impl Staging {
    pub(super) fn prescaled(&self, [height, width]: [u32; 2]) -> [u32; 2] {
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

    /// Puts the channels in order, and brightens a dark picture.
    pub(super) fn correct(&self, picture: &mut Planes) {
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
    }
}
