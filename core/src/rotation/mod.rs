//! Rotations in three dimensions, and the forms that datasets and policies write them in.
//!
//! This is our own code on `libm`, since samples must keep their bytes on every host and in every release.

mod euler;
mod form;

use std::ops::Mul;

pub use self::form::RotationForm;

pub(crate) type Vector = [f64; 3];

/// Values that are shorter than this have no direction to speak of.
const LEAST_LENGTH: f64 = 1e-12;

/// A quaternion of length 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Rotation {
    xyz: Vector,
    w: f64,
}

fn dot<const N: usize>(a: [f64; N], b: [f64; N]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn cross(a: Vector, b: Vector) -> Vector {
    [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]]
}

/// Nothing, for values without a direction or that are not finite.
fn unit<const N: usize>(values: [f64; N]) -> Option<[f64; N]> {
    let length = libm::sqrt(dot(values, values));
    (length > LEAST_LENGTH && length.is_finite()).then(|| values.map(|value| value / length))
}

impl Rotation {
    fn from_quaternion(xyzw: [f64; 4]) -> Option<Self> {
        let [x, y, z, w] = unit(xyzw)?;
        Some(Self { xyz: [x, y, z], w })
    }

    /// Of its two quaternions, the one whose first part that is not zero, from `w` on, is positive.
    fn quaternion(self) -> [f64; 4] {
        let [x, y, z] = self.xyz;
        let leading = [self.w, x, y, z].into_iter().find(|&part| part != 0.0).unwrap_or(1.0);
        // Adding zero turns -0 into 0.
        [x, y, z, self.w].map(|part| part * leading.signum() + 0.0)
    }

    /// From an axis times an angle in radians.
    fn from_rotation_vector(vector: Vector) -> Self {
        let angle = libm::sqrt(dot(vector, vector));
        let (sine, w) = libm::sincos(angle / 2.0);
        let scale = if angle > LEAST_LENGTH { sine / angle } else { 0.5 };
        Self { xyz: vector.map(|part| part * scale), w }
    }

    /// Its angle is at most a half turn.
    fn rotation_vector(self) -> Vector {
        let [xyz @ .., w] = self.quaternion();
        let sine = libm::sqrt(dot(xyz, xyz));
        let scale = if sine > LEAST_LENGTH { 2.0 * libm::atan2(sine, w) / sine } else { 2.0 };
        xyz.map(|part| part * scale)
    }

    /// From a matrix's first two rows, which are made orthonormal in their order.
    fn from_rows(first: Vector, second: Vector) -> Option<Self> {
        let first = unit(first)?;
        let third = unit(cross(first, unit(second)?))?;
        let m = [first, cross(third, first), third];
        // Each row here is the quaternion times one of its own parts. The one with the largest part is the most exact.
        let trace = m[0][0] + m[1][1] + m[2][2];
        let [wx, wy, wz] = [m[2][1] - m[1][2], m[0][2] - m[2][0], m[1][0] - m[0][1]];
        let [xy, xz, yz] = [m[0][1] + m[1][0], m[0][2] + m[2][0], m[1][2] + m[2][1]];
        let [xx, yy, zz] = [0, 1, 2].map(|axis| 1.0 - trace + 2.0 * m[axis][axis]);
        let multiples = [[xx, xy, xz, wx], [xy, yy, yz, wy], [xz, yz, zz, wz], [wx, wy, wz, 1.0 + trace]];
        let largest = (0..4).max_by(|&a, &b| multiples[a][a].total_cmp(&multiples[b][b]))?;
        Self::from_quaternion(multiples[largest])
    }

    fn rows(self) -> [Vector; 3] {
        let Self { xyz: [x, y, z], w } = self;
        [
            [1.0 - 2.0 * (y * y + z * z), 2.0 * (x * y - z * w), 2.0 * (x * z + y * w)],
            [2.0 * (x * y + z * w), 1.0 - 2.0 * (x * x + z * z), 2.0 * (y * z - x * w)],
            [2.0 * (x * z - y * w), 2.0 * (y * z + x * w), 1.0 - 2.0 * (x * x + y * y)],
        ]
    }

    pub fn inverse(self) -> Self {
        Self { xyz: self.xyz.map(|part| -part), w: self.w }
    }

    pub fn apply(self, vector: Vector) -> Vector {
        self.rows().map(|row| dot(row, vector))
    }

    /// The rotation `share` of the way to `other`, along the shortest arc.
    pub fn towards(self, other: Self, share: f64) -> Self {
        let arc = (self.inverse() * other).rotation_vector();
        self * Self::from_rotation_vector(arc.map(|part| part * share))
    }
}

impl Mul for Rotation {
    type Output = Self;

    /// As their matrices multiply: `other` applies first.
    fn mul(self, other: Self) -> Self {
        let across = cross(self.xyz, other.xyz);
        Self {
            xyz: [0, 1, 2].map(|axis| self.w * other.xyz[axis] + other.w * self.xyz[axis] + across[axis]),
            w: self.w * other.w - dot(self.xyz, other.xyz),
        }
    }
}
