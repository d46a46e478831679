//! A picture as its decoder left it.

use serde::{Deserialize, Serialize};

use super::options::Flip;
use crate::dtype::Dtype;

#[derive(Clone, Debug)]
pub struct Frame<'a> {
    pub format: FrameFormat,
    pub planes: Vec<Plane<'a>>,
}

#[derive(Clone, Copy, Debug)]
pub struct Plane<'a> {
    pub bytes: &'a [u8],
    /// Bytes from the start of one row to the start of the next.
    pub stride: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FrameFormat {
    /// As stored, before `orientation` applies.
    pub height: u32,
    pub width: u32,
    pub encoding: Encoding,
    #[serde(default)]
    pub orientation: Orientation,
}

/// In the planar encodings, samples of more than 8 bits are `u16`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Encoding {
    /// One plane of whole pixels, whose values are kept.
    Packed { dtype: Dtype, channels: u32 },
    /// Planes of red, green and blue.
    Rgb { bits: u32 },
    /// One plane of luma, shown as RGB.
    Gray { bits: u32, full_range: bool },
    /// Planes of Y, U and V. The last two are halved `chroma_shift` times: down, then across.
    Yuv { bits: u32, full_range: bool, matrix: Matrix, chroma_shift: [u32; 2] },
}

/// The standard that relates YUV to RGB.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Matrix {
    Bt601,
    Bt709,
    Bt2020,
    Smpte240,
    Fcc,
}

/// How to turn the stored picture upright. The flips apply after the transposition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Orientation {
    pub transpose: bool,
    pub flip_rows: bool,
    pub flip_columns: bool,
}

impl Orientation {
    /// So many quarter turns clockwise, and then a flip.
    pub(crate) fn new(quarter_turns: u32, flip: Option<Flip>) -> Self {
        Self {
            transpose: quarter_turns % 2 == 1,
            flip_rows: matches!(quarter_turns, 2 | 3) ^ (flip == Some(Flip::Vertical)),
            flip_columns: matches!(quarter_turns, 1 | 2) ^ (flip == Some(Flip::Horizontal)),
        }
    }

    /// This one and then `next`, as one.
    pub(super) fn followed_by(self, next: Self) -> Self {
        let flips = [self.flip_rows, self.flip_columns];
        Self {
            transpose: self.transpose ^ next.transpose,
            flip_rows: flips[usize::from(next.transpose)] ^ next.flip_rows,
            flip_columns: flips[usize::from(!next.transpose)] ^ next.flip_columns,
        }
    }

    /// The height and width that a picture of this size gets.
    pub(crate) fn size(self, [height, width]: [u32; 2]) -> [u32; 2] {
        if self.transpose { [width, height] } else { [height, width] }
    }
}

impl<'a> Frame<'a> {
    /// An upright frame of whole pixels with no gaps between rows.
    pub fn packed(bytes: &'a [u8], dtype: Dtype, [height, width, channels]: [u32; 3]) -> Self {
        let encoding = Encoding::Packed { dtype, channels };
        Self {
            format: FrameFormat { height, width, encoding, orientation: Orientation::default() },
            planes: vec![Plane { bytes, stride: width as usize * channels as usize * dtype.size() }],
        }
    }
}

impl FrameFormat {
    /// Height and width once upright.
    pub fn upright_size(&self) -> [u32; 2] {
        self.orientation.size([self.height, self.width])
    }
}
