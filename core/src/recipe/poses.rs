//! The keys that say which dimensions of a vector are poses. See `docs/poses.md`.

use serde::{Deserialize, Serialize};

use super::forms::Dimension;
use crate::rotation::RotationForm;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a table such as { rotation = [3, 4, 5], stored = \"euler-xyz\" }")]
#[non_exhaustive]
pub struct Pose {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub position: Option<Vec<Dimension>>,
    pub rotation: Vec<Dimension>,
    pub stored: RotationForm,
    /// The form that samples hold. Absent: the stored one.
    #[serde(rename = "as", default, skip_serializing_if = "Option::is_none")]
    pub sampled: Option<RotationForm>,
}

/// A pose within the field that `relative.to` names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a table such as { rotation = [3, 4, 5, 6], stored = \"quat-xyzw\" }")]
#[non_exhaustive]
pub struct ReferencePose {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub position: Option<Vec<Dimension>>,
    pub rotation: Vec<Dimension>,
    pub stored: RotationForm,
}

/// Whose axes a relative pose is given in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum PoseFrame {
    #[default]
    World,
    /// Those of the reference pose.
    Local,
}
