//! What a sampler takes from its host, and what it gives back.

use std::sync::Arc;

use serde::Serialize;

use crate::catalog::{Field, elements};
use crate::digest::hex;
use crate::dtype::Dtype;
use crate::pixel::Preparation;
use crate::pixel::options::Layout;

/// The largest sample. Far above real use, and within reach of a 32-bit component.
pub(crate) const MAX_SAMPLE_BYTES: u64 = 1 << 30;

/// A stream of rows that the host supplies. A stored field that is prepared in two ways is two inputs.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Input {
    /// The position of the stored field in the catalog.
    pub field: usize,
    /// Absent where rows vary in length: for free text, and for pictures that are augmented before they are resized.
    pub row_bytes: Option<usize>,
    #[serde(rename = "picture", serialize_with = "opaque")]
    pub(super) preparation: Option<Preparation>,
}

/// A text that is equal for equal preparations, so that hosts can tell which pictures they hold.
fn opaque<S: serde::Serializer>(
    preparation: &Option<Preparation>,
    serializer: S,
) -> std::result::Result<S::Ok, S::Error> {
    let digest = |preparation: Preparation| hex(&<sha2::Sha256 as sha2::Digest>::digest(preparation.identity())[..8]);
    preparation.map(digest).serialize(serializer)
}

impl Input {
    /// The bytes of a row, or a guess where they vary.
    pub fn usual_bytes(&self, field: &Field) -> usize {
        let staged = self
            .preparation
            .and_then(|picture| picture.staging)
            .map(|staging| staging.size([0, 1].map(|axis| field.shape[axis] as u32)));
        self.row_bytes.unwrap_or(staged.map_or(256, |[height, width]| (3 * height as usize * width as usize).max(256)))
    }

    /// Of a picture's row.
    pub fn layout(&self) -> Option<Layout> {
        self.preparation.map(|picture| if self.row_bytes.is_some() { picture.layout } else { Layout::Chw })
    }

    /// All that decides what a frame becomes.
    #[doc(hidden)]
    pub fn preparation(&self) -> Option<Preparation> {
        self.preparation
    }

    /// Whether rows are frames that must pass through `Mixture::prepare`.
    pub fn is_picture(&self) -> bool {
        self.preparation.is_some()
    }
}

/// One entry of a sample. Its shape has no batch axis.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Output {
    pub name: Arc<str>,
    pub dtype: Dtype,
    pub shape: Vec<u64>,
    /// The layout of the last three axes, if they are a picture.
    pub picture: Option<Layout>,
}

impl Output {
    /// Bytes a sample, or 0 for text.
    pub fn bytes(&self) -> u64 {
        elements(&self.shape).saturating_mul(self.dtype.size() as u64)
    }

    pub(crate) fn total_bytes(outputs: &[&Self]) -> u64 {
        outputs.iter().fold(0, |sum, output| sum.saturating_add(output.bytes()))
    }
}
