//! The frames that a video shows. A large dataset has hundreds of millions, so the usual case takes no memory.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Shown {
    pub packet: u32,
    pub rank: u32,
    pub ticks: i64,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Frames {
    /// Every packet, in order and at a steady rate.
    Regular {
        count: u32,
        first_ticks: i64,
        period: i64,
    },
    Listed(Box<[Shown]>),
}

impl Frames {
    pub fn new(shown: Vec<Shown>) -> Self {
        if let [first, second, ..] = shown[..] {
            let period = second.ticks.wrapping_sub(first.ticks);
            let regular = Self::Regular { count: shown.len() as u32, first_ticks: first.ticks, period };
            if regular.iter().eq(shown.iter().copied()) {
                return regular;
            }
        }
        Self::Listed(shown.into())
    }

    pub fn count(&self) -> u32 {
        match self {
            Self::Regular { count, .. } => *count,
            Self::Listed(shown) => shown.len() as u32,
        }
    }

    pub fn at(&self, frame: u32) -> Shown {
        match *self {
            Self::Regular { first_ticks, period, .. } => {
                Shown { packet: frame, rank: frame, ticks: first_ticks.wrapping_add(period.wrapping_mul(frame.into())) }
            }
            Self::Listed(ref shown) => shown[frame as usize],
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Shown> {
        (0..self.count()).map(|frame| self.at(frame))
    }

    /// As [`slice::partition_point`].
    pub fn count_while(&self, holds: impl Fn(Shown) -> bool) -> u32 {
        let mut low = 0;
        let mut high = self.count();
        while low < high {
            let middle = u32::midpoint(low, high);
            (low, high) = if holds(self.at(middle)) { (middle + 1, high) } else { (low, middle) };
        }
        low
    }

    pub fn memory(&self) -> usize {
        if let Self::Listed(shown) = self { size_of_val(&shown[..]) } else { 0 }
    }
}
