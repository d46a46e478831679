//! Mirroring a picture in place.

use super::operation::Operation;
use crate::draw::Draws;
use crate::error::Result;
use crate::pixel::options::Flip;
use crate::pixel::planes::Planes;
use crate::simd::vectorized;

impl Operation for Flip {
    fn check(&self) -> Result<()> {
        Ok(())
    }

    fn apply(&self, picture: &mut Planes, _: &mut Draws) {
        let width = picture.size[1];
        match self {
            Self::Horizontal => vectorized(
                #[inline(always)]
                || {
                    for row in picture.levels.chunks_exact_mut(width) {
                        row.reverse();
                    }
                },
            ),
            Self::Vertical => {
                for plane in picture.split() {
                    let mut rows = plane.chunks_exact_mut(width);
                    while let (Some(upper), Some(lower)) = (rows.next(), rows.next_back()) {
                        upper.swap_with_slice(lower);
                    }
                }
            }
        }
    }
}
