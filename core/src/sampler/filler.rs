//! What stands in for a step that is padded or dropped, and which steps are dropped.

use super::Output;
use super::plan::{Anchor, Planned};
use crate::error::require;
use crate::recipe::Dropout;
use crate::window::repeat_into;
use crate::{Dtype, Error, Result};

/// A step is cut into equal parts, and each repeats its own bytes. Only planes of colour need several.
#[derive(Clone, Debug)]
pub(crate) struct Filler(pub Vec<Vec<u8>>);

impl Filler {
    pub fn of_values(key: &str, values: &[f64], dtype: Dtype) -> Result<Self> {
        let (mut bytes, mut stored) = (vec![0; values.len() * dtype.size()], Vec::new());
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

#[derive(Debug)]
pub(super) struct Dropper {
    chance: f64,
    shared: bool,
    label: String,
    pub filler: Filler,
    pub flags: Output,
}

impl Dropper {
    pub fn new(rule: &Dropout, name: &str, filler: Filler, flags: Output) -> Result<Self> {
        require!((0.0..=1.0).contains(&rule.chance), "drop.chance: give a chance from 0 to 1");
        Ok(Self { chance: rule.chance, shared: rule.shared, label: format!("drop:{name}"), filler, flags })
    }

    /// Writes 1 for each dropped position of one anchor, and 0 for the others.
    pub fn mark(&self, planned: &Planned, anchor: &Anchor, flags: &mut [u8]) {
        let mut draws = planned.draws(&self.label, anchor);
        if self.shared {
            flags.fill(draws.chance(self.chance).into());
        } else {
            flags.fill_with(|| draws.chance(self.chance).into());
        }
    }
}
