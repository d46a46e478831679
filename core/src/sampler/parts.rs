//! The pieces of a window, each of which one read serves.

use super::offsets::{Moment, require_near};
use super::token::{Anchor, PlannedBatch};
use crate::error::{Result, require};
use crate::recipe::{At, Boundary};
use crate::window::{Clipped, Run, runs};

/// Which steps a [`WindowPart`] holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Place {
    /// Consecutive ones, from this offset.
    Offset(i64),
    /// A blend of the step at this offset and the next, which has this share.
    Blend(i64, f64),
    Boundary(Boundary),
    /// One that is drawn among these offsets.
    Future([i64; 2]),
}

impl Place {
    /// An evaluation takes the middle of the offsets that training draws among.
    pub fn new(at: At, is_evaluation: bool) -> Result<Self> {
        match at {
            At::Offset(offset) => require_near(offset).map(|()| Self::Offset(offset)),
            At::Boundary(boundary) => Ok(Self::Boundary(boundary)),
            At::Future { future: [low, high] } => {
                require!(0 <= low && low <= high, "future: give [low, high] in steps from 0 on, the lower first");
                require_near(high)?;
                Ok(Self::Future(if is_evaluation { [low.midpoint(high); 2] } else { [low, high] }))
            }
        }
    }

    /// The steps from an anchor to the first one here.
    #[inline]
    pub fn offset(self, planned: &PlannedBatch, anchor: &Anchor) -> i64 {
        let to_last = anchor.end as i64 - 1 - anchor.step as i64;
        match self {
            Self::Offset(offset) | Self::Blend(offset, _) => offset,
            Self::Boundary(Boundary::First) => anchor.first as i64 - anchor.step as i64,
            Self::Boundary(Boundary::Last) => to_last,
            Self::Future([low, _]) if low >= to_last => to_last,
            // The label names no field, so that all with these offsets get one step.
            Self::Future([low, high]) => {
                let mut draws = planned.draws(&format!("future {low} {high}"), anchor);
                low + draws.below((high.min(to_last) - low + 1) as u64) as i64
            }
        }
    }
}

/// Positions of a window that one read serves.
#[derive(Clone, Copy, Debug)]
pub(super) struct WindowPart {
    pub place: Place,
    pub len: u32,
    /// It only brings the window up to its `length`. Its place is that of the window's last position.
    pub is_filler: bool,
}

impl WindowPart {
    pub fn lone(place: Place) -> Self {
        Self { place, len: 1, is_filler: false }
    }

    /// That of the second row, where two were read for a blend.
    pub fn share(&self, clipped: Clipped) -> f64 {
        match self.place {
            Place::Blend(_, share) if clipped.count == 2 => share,
            _ => 0.0,
        }
    }
}

/// With `by_row`, each part is one position.
pub(super) fn parts_of(moments: &[Moment], length: usize, by_row: bool) -> Vec<WindowPart> {
    let lone = |&Moment { offset, share }: &Moment| {
        WindowPart::lone(if share > 0.0 { Place::Blend(offset, share) } else { Place::Offset(offset) })
    };
    let filler = WindowPart { is_filler: true, ..lone(&moments[moments.len() - 1]) };
    let fillers = length - moments.len();
    if by_row || moments.iter().any(|moment| moment.share > 0.0) {
        return moments.iter().map(lone).chain(std::iter::repeat_n(filler, fillers)).collect();
    }
    let runs = runs(&Vec::from_iter(moments.iter().map(|moment| moment.offset))).into_iter();
    let parts = runs.map(|Run { offset, len }| WindowPart { len, ..WindowPart::lone(Place::Offset(offset)) });
    parts.chain((fillers > 0).then_some(WindowPart { len: fillers as u32, ..filler })).collect()
}
