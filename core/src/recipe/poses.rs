//! The keys that say which dimensions of a vector are poses. See `docs/reference/recipe.md`.

use serde::{Deserialize, Serialize};

use super::forms::Dimension;
use crate::rotation::RotationForm;

/// A rotation within a field's vector, and optionally its position.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a table such as { rotation = [3, 4, 5], stored = \"euler-xyz\" }")]
#[non_exhaustive]
pub struct Pose {
    /// The dimensions of x, y and z. Only `relative` uses them, and by default the pose has no position.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub position: Option<Vec<Dimension>>,
    /// The dimensions of the rotation, in the order of its stored form.
    pub rotation: Vec<Dimension>,
    /// The form in which the rotation is stored.
    ///
    /// - `"euler-SEQ"` is three angles in radians, in any of SciPy's 24 sequences. Lower case, as in `"euler-xyz"`,
    ///   turns about fixed axes, and upper case about moving ones.
    /// - `"rotvec"` is the axis times the angle in radians.
    /// - `"quat-xyzw"` and `"quat-wxyz"` are quaternions, which need not have length 1.
    /// - `"rot6d-rows"` is the matrix's first two rows, as in GR00T, and `"rot6d-columns"` is its first two columns,
    ///   one after the other. They are made orthonormal in their order.
    /// - `"matrix"` is all nine values, row by row.
    ///
    /// Values that are no rotation are an error that names the field, episode and step. Those are a zero quaternion,
    /// parallel rows, a reflection, NaN and infinity. The error comes when the step is read, which is on opening if the
    /// field's statistics are computed.
    pub stored: RotationForm,
    /// The form that samples hold, from the same choices as `stored`. The default is the stored form.
    ///
    /// Each rotation is given out in just one way, even where the form does not change. A quaternion has length 1 and a
    /// w of at least 0, and a rotation vector is at most π long. Euler angles have the ranges of SciPy's `as_euler`,
    /// and in gimbal lock the third is 0.
    ///
    /// Those three forms jump at the ends of their ranges, as for a hand that points down with a roll near π. The forms
    /// of six and nine values never jump.
    #[serde(rename = "as", default, skip_serializing_if = "Option::is_none")]
    pub sampled: Option<RotationForm>,
}

/// A pose within the field that `relative.to` names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a table such as { rotation = [3, 4, 5, 6], stored = \"quat-xyzw\" }")]
#[non_exhaustive]
pub struct ReferencePose {
    /// The dimensions of `to` that hold the pose's x, y and z. Give them if the field's position is relative.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub position: Option<Vec<Dimension>>,
    /// The dimensions of `to` that hold the rotation, in the order of its stored form.
    pub rotation: Vec<Dimension>,
    /// The form in which `to` stores the rotation, from the same choices as in the field's own `poses`.
    pub stored: RotationForm,
}

/// Whose axes a relative pose is given in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum PoseFrame {
    #[default]
    World,
    /// The axes are those of the reference pose.
    Local,
}
