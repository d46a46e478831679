//! An 8-bit colour picture as planes of red, green and blue, and the row that a host caches it as.

use super::options::MAX_SIDE;
use crate::error::{Error, Result};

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
