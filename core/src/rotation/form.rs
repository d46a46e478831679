//! Reading and writing a rotation as a few numbers.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::euler::EulerSequence;
use super::{Rotation, Vector, cross, dot};
use crate::error::suggest;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
#[non_exhaustive]
pub enum RotationForm {
    Euler(EulerSequence),
    RotationVector,
    QuaternionXyzw,
    QuaternionWxyz,
    /// The matrix's first two rows.
    TwoRows,
    TwoColumns,
    /// Row by row.
    Matrix,
}

const NAMES: [(RotationForm, &str); 6] = [
    (RotationForm::RotationVector, "rotvec"),
    (RotationForm::QuaternionXyzw, "quat-xyzw"),
    (RotationForm::QuaternionWxyz, "quat-wxyz"),
    (RotationForm::TwoRows, "rot6d-rows"),
    (RotationForm::TwoColumns, "rot6d-columns"),
    (RotationForm::Matrix, "matrix"),
];

impl RotationForm {
    /// How many numbers it takes.
    pub(crate) fn width(self) -> usize {
        match self {
            Self::Euler(_) | Self::RotationVector => 3,
            Self::QuaternionXyzw | Self::QuaternionWxyz => 4,
            Self::TwoRows | Self::TwoColumns => 6,
            Self::Matrix => 9,
        }
    }

    /// Takes [`Self::width`] values, which need not have length 1 or be at right angles, as a policy's seldom are.
    /// Nothing, if they are no rotation even so.
    pub(crate) fn read(self, values: &[f64]) -> Option<Rotation> {
        if !values.iter().all(|value| value.is_finite()) {
            return None;
        }
        let vectors: &[Vector] = values.as_chunks().0;
        match self {
            Self::Euler(sequence) => Some(sequence.rotation(vectors[0])),
            Self::RotationVector => Some(Rotation::from_rotation_vector(vectors[0])).filter(|turn| turn.w.is_finite()),
            Self::QuaternionXyzw => Rotation::from_quaternion([0, 1, 2, 3].map(|at| values[at])),
            Self::QuaternionWxyz => Rotation::from_quaternion([1, 2, 3, 0].map(|at| values[at])),
            Self::TwoRows => Rotation::from_rows(vectors[0], vectors[1]),
            Self::TwoColumns => Rotation::from_rows(vectors[0], vectors[1]).map(Rotation::inverse),
            Self::Matrix => {
                let determinant = dot(cross(vectors[0], vectors[1]), vectors[2]);
                Rotation::from_rows(vectors[0], vectors[1]).filter(|_| determinant > 0.0)
            }
        }
    }

    /// Fills [`Self::width`] values.
    pub(crate) fn write(self, rotation: Rotation, out: &mut [f64]) {
        match self {
            Self::Euler(sequence) => out.copy_from_slice(&sequence.angles(rotation)),
            Self::RotationVector => out.copy_from_slice(&rotation.rotation_vector()),
            Self::QuaternionXyzw => out.copy_from_slice(&rotation.quaternion()),
            Self::QuaternionWxyz => {
                let [x, y, z, w] = rotation.quaternion();
                out.copy_from_slice(&[w, x, y, z]);
            }
            Self::TwoRows => out.copy_from_slice(rotation.rows()[..2].as_flattened()),
            Self::TwoColumns => out.copy_from_slice(rotation.inverse().rows()[..2].as_flattened()),
            Self::Matrix => out.copy_from_slice(rotation.rows().as_flattened()),
        }
    }
}

impl fmt::Display for RotationForm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Euler(sequence) => write!(f, "euler-{sequence}"),
            _ => f.write_str(NAMES.iter().find(|(form, _)| form == self).map_or("", |(_, name)| name)),
        }
    }
}

impl From<RotationForm> for String {
    fn from(form: RotationForm) -> Self {
        form.to_string()
    }
}

impl TryFrom<String> for RotationForm {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        if let Some(letters) = name.strip_prefix("euler-") {
            return EulerSequence::parse(letters).map(Self::Euler).ok_or_else(|| {
                format!(
                    "{name:?} is no sequence; give three of x, y and z with no two alike in a row, in lower case for \
                     fixed axes and in upper case for moving ones"
                )
            });
        }
        NAMES.iter().find(|(_, known)| *known == name).map(|&(form, _)| form).ok_or_else(|| {
            let known = ["euler-xyz", "euler-XYZ"].into_iter().chain(NAMES.map(|(_, name)| name));
            format!("unknown form {name:?}; {}", suggest(&name, known))
        })
    }
}
