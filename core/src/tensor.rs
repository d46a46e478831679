use std::sync::Arc;

use crate::catalog::elements;
use crate::dtype::Dtype;
use crate::error::{Error, Result};
use crate::fill::repeat_into;

/// One named part of a batch. The batch axis comes first, and `B` holds the bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tensor<B = Vec<u8>> {
    pub name: Arc<str>,
    pub dtype: Dtype,
    pub shape: Vec<u64>,
    pub bytes: B,
}

impl<B: AsRef<[u8]>> Tensor<B> {
    /// The values of a text tensor, in row-major order.
    pub fn texts(&self) -> Result<Vec<&str>> {
        let mut rest = self.bytes.as_ref();
        let mut texts = Vec::new();
        while !rest.is_empty() {
            let (length, tail) = rest.split_first_chunk().ok_or_else(|| self.malformed())?;
            let (text, tail) =
                tail.split_at_checked(u32::from_le_bytes(*length) as usize).ok_or_else(|| self.malformed())?;
            texts.push(str::from_utf8(text).map_err(|_| self.malformed())?);
            rest = tail;
        }
        if texts.len() as u64 != elements(&self.shape) {
            return Err(self.malformed());
        }
        Ok(texts)
    }

    /// Fails for text, and unless the bytes fit the shape.
    pub(crate) fn require_numbers(&self) -> Result<()> {
        if self.dtype == Dtype::Text {
            return Err(Error::Data(format!("{:?} is text; pass numbers", self.name)));
        }
        let length = elements(&self.shape).saturating_mul(self.dtype.size() as u64);
        if self.bytes.as_ref().len() as u64 == length { Ok(()) } else { Err(self.malformed()) }
    }

    /// The bytes of each sample.
    #[doc(hidden)]
    pub fn samples(&self) -> Result<Vec<&[u8]>> {
        let (&count, sample_shape) = self.shape.split_first().ok_or_else(|| self.malformed())?;
        let elements = elements(sample_shape);
        let mut rest = self.bytes.as_ref();
        let mut texts = if self.dtype == Dtype::Text { self.texts()? } else { Vec::new() }.into_iter();
        let samples = (0..count).map(|_| {
            let text_bytes: usize = texts.by_ref().take(elements as usize).map(|text| 4 + text.len()).sum();
            let length = elements.saturating_mul(self.dtype.size() as u64) + text_bytes as u64;
            rest.split_off(..usize::try_from(length).ok()?)
        });
        let samples = samples.collect::<Option<Vec<_>>>();
        samples.filter(|_| rest.is_empty()).ok_or_else(|| self.malformed())
    }

    fn malformed(&self) -> Error {
        Error::Data(format!("the bytes of {:?} are not {} of shape {:?}", self.name, self.dtype, self.shape))
    }
}

/// Gives each part `length` rows, filling with `pad` after its own, and marks its own in `mask`. None has more.
pub fn pad_ragged(
    parts: impl Iterator<Item = impl AsRef<[u8]>>,
    row_bytes: usize,
    pad: &[u8],
    length: usize,
    out: &mut [u8],
    mask: &mut [u8],
) {
    for ((part, out), mask) in parts.zip(out.chunks_exact_mut(length * row_bytes)).zip(mask.chunks_exact_mut(length)) {
        let (own, padding) = out.split_at_mut(part.as_ref().len());
        own.copy_from_slice(part.as_ref());
        repeat_into(pad, padding);
        mask.fill(0);
        mask[..own.len() / row_bytes].fill(1);
    }
}

pub(crate) fn push_text(bytes: &mut Vec<u8>, text: &[u8]) {
    bytes.extend((text.len() as u32).to_le_bytes());
    bytes.extend(text);
}
