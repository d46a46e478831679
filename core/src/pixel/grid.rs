use std::borrow::Cow;

use super::frame::Plane;
use crate::error::{Error, Result};

/// Rows of bytes whose bounds have been checked.
#[derive(Clone, Debug)]
pub(super) struct Grid<'a> {
    pub bytes: Cow<'a, [u8]>,
    pub stride: usize,
    pub rows: usize,
    pub row_bytes: usize,
}

impl<'a> Grid<'a> {
    /// `rows` and `row_bytes` are at least 1.
    pub fn over(plane: Plane<'a>, rows: usize, row_bytes: usize) -> Result<Self> {
        let needed = (rows - 1).checked_mul(plane.stride).and_then(|start| start.checked_add(row_bytes));
        if plane.stride < row_bytes || needed.is_none_or(|needed| needed > plane.bytes.len()) {
            let given = plane.bytes.len();
            return Err(Error::Data(format!("a plane of {given} bytes cannot hold {rows} rows of {row_bytes} bytes")));
        }
        Ok(Self { bytes: plane.bytes.into(), stride: plane.stride, rows, row_bytes })
    }

    /// Takes rows with no gaps between them.
    pub fn packed(bytes: impl Into<Cow<'a, [u8]>>, rows: usize) -> Self {
        let bytes: Cow<'a, [u8]> = bytes.into();
        let row_bytes = bytes.len() / rows;
        Self { bytes, stride: row_bytes, rows, row_bytes }
    }

    #[inline(always)]
    pub fn row(&self, index: usize) -> &[u8] {
        &self.bytes[index * self.stride..][..self.row_bytes]
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        (0..self.rows).map(|index| self.row(index))
    }

    /// The rows with no gaps between them.
    pub fn into_packed(self) -> Vec<u8> {
        match self.bytes {
            Cow::Owned(bytes) if bytes.len() == self.rows * self.row_bytes => bytes,
            Cow::Borrowed(bytes) if self.stride == self.row_bytes => bytes[..self.rows * self.row_bytes].into(),
            _ => self.iter().collect::<Vec<_>>().concat(),
        }
    }
}
