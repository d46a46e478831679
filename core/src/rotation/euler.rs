//! Euler angles, in SciPy's sequences and ranges.

use std::f64::consts::{FRAC_PI_2, PI, TAU};
use std::fmt;

use super::{Rotation, Vector};

/// A middle angle this near to gimbal lock leaves the other two only their sum or difference.
const LOCK_RADIANS: f64 = 1e-7;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EulerSequence {
    /// From 0 for x to 2 for z.
    axes: [usize; 3],
    /// Each turn is about an axis that the turns before it have moved.
    is_intrinsic: bool,
}

impl EulerSequence {
    /// From three letters such as `xyz`, which are upper case for intrinsic turns.
    pub(super) fn parse(letters: &str) -> Option<Self> {
        let is_intrinsic = letters.starts_with(char::is_uppercase);
        let alphabet = if is_intrinsic { "XYZ" } else { "xyz" };
        let axes: Vec<usize> = letters.chars().map(|letter| alphabet.find(letter)).collect::<Option<_>>()?;
        let axes: [usize; 3] = axes.try_into().ok()?;
        (axes[0] != axes[1] && axes[1] != axes[2]).then_some(Self { axes, is_intrinsic })
    }

    /// Intrinsic turns are the extrinsic ones in reverse.
    fn as_extrinsic<T>(self, mut values: [T; 3]) -> [T; 3] {
        if self.is_intrinsic {
            values.reverse();
        }
        values
    }

    pub(super) fn rotation(self, angles: Vector) -> Rotation {
        let turns = [0, 1, 2].map(|turn| {
            let (sine, w) = libm::sincos(angles[turn] / 2.0);
            Rotation { xyz: [0, 1, 2].map(|axis| if axis == self.axes[turn] { sine } else { 0.0 }), w }
        });
        let [first, second, third] = self.as_extrinsic(turns);
        third * second * first
    }

    /// By the method of Bernardes and Viollet (2022), which stays exact near gimbal lock. In the lock, the last angle is 0.
    pub(super) fn angles(self, Rotation { xyz, w }: Rotation) -> Vector {
        let [first, second, third] = self.as_extrinsic(self.axes);
        let repeats_axis = first == third;
        let other = 3 - first - second;
        let parity = if second == (first + 1) % 3 { 1.0 } else { -1.0 };
        let [a, b, c, d] = [w, xyz[first], xyz[second], parity * xyz[other]];
        let [a, b, c, d] = if repeats_axis { [a, b, c, d] } else { [a - c, b + d, c + a, d - b] };

        let middle = 2.0 * libm::atan2(libm::hypot(c, d), libm::hypot(a, b));
        let mut half_sum = libm::atan2(b, a);
        let mut half_difference = libm::atan2(d, c);
        let zeroing = if self.is_intrinsic { 1.0 } else { -1.0 };
        if middle <= LOCK_RADIANS {
            half_difference = zeroing * half_sum;
        } else if middle >= PI - LOCK_RADIANS {
            half_sum = zeroing * half_difference;
        }
        let [earliest, latest] = [half_sum - half_difference, half_sum + half_difference];
        let angles =
            if repeats_axis { [earliest, middle, latest] } else { [earliest, middle - FRAC_PI_2, parity * latest] };
        self.as_extrinsic(angles.map(|angle| libm::remainder(angle, TAU) + 0.0))
    }
}

impl fmt::Display for EulerSequence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let alphabet = if self.is_intrinsic { ['X', 'Y', 'Z'] } else { ['x', 'y', 'z'] };
        f.write_str(&String::from_iter(self.axes.map(|axis| alphabet[axis])))
    }
}
