//! What stands in for a step that is padded or dropped.

use crate::dtype::Dtype;
use crate::error::{Error, Result, require};

/// A step is cut into equal parts, and each repeats its own bytes. Only planes of colour need several.
#[derive(Clone, Debug)]
pub(crate) struct FillValue(pub Vec<Vec<u8>>);

impl FillValue {
    pub fn of_values(key: &str, values: &[f64], dtype: Dtype) -> Result<Self> {
        let mut bytes = vec![0; values.len() * dtype.size()];
        let mut stored = Vec::new();
        dtype.encode(values, &mut bytes);
        dtype.decode(&bytes, &mut stored);
        require!(
            dtype != Dtype::Text || values == [0.0],
            "{key}: text cannot hold a number; use \"zero\" for empty text"
        );
        if let Some((value, _)) =
            values.iter().zip(&stored).find(|(value, stored)| !dtype.is_float() && value != stored)
        {
            return Err(Error::Recipe(format!("{key}: {dtype} cannot hold {value}; set `dtype`")));
        }
        Ok(Self(vec![bytes]))
    }

    pub fn write(&self, steps: &mut [u8], step_bytes: usize) {
        match &self.0[..] {
            [pattern] => repeat_into(pattern, steps),
            patterns => {
                let parts = steps.chunks_exact_mut(step_bytes / patterns.len()).zip(patterns.iter().cycle());
                parts.for_each(|(part, pattern)| repeat_into(pattern, part));
            }
        }
    }
}

/// Fills `out` with copies of `pattern`, doubling what is there.
pub(crate) fn repeat_into(pattern: &[u8], out: &mut [u8]) {
    if pattern.iter().all(|&byte| byte == pattern[0]) {
        return out.fill(pattern.first().copied().unwrap_or(0));
    }
    let mut filled = pattern.len().min(out.len());
    out[..filled].copy_from_slice(&pattern[..filled]);
    while filled < out.len() {
        let count = filled.min(out.len() - filled);
        out.copy_within(..count, filled);
        filled += count;
    }
}
