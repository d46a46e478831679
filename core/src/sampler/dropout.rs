//! Which steps are dropped.

use super::schema::Output;
use super::token::{Anchor, PlannedBatch};
use crate::error::{Result, require};
use crate::fill::FillValue;
use crate::recipe::Dropout;

#[derive(Debug)]
pub(super) struct StepDropout {
    chance: f64,
    shared: bool,
    label: String,
    pub fill_value: FillValue,
    pub flags: Output,
}

impl StepDropout {
    pub fn new(rule: &Dropout, name: &str, fill_value: FillValue, flags: Output) -> Result<Self> {
        require!((0.0..=1.0).contains(&rule.chance), "drop.chance: give a chance from 0 to 1");
        Ok(Self { chance: rule.chance, shared: rule.shared, label: format!("drop:{name}"), fill_value, flags })
    }

    pub fn for_evaluation(self) -> Self {
        Self { chance: 0.0, ..self }
    }

    /// Writes 1 for each dropped position of one anchor, and 0 for the others.
    pub fn mark(&self, planned: &PlannedBatch, anchor: &Anchor, flags: &mut [u8]) {
        let mut draws = planned.draws(&self.label, anchor);
        if self.shared {
            flags.fill(draws.chance(self.chance).into());
        } else {
            flags.fill_with(|| draws.chance(self.chance).into());
        }
    }
}
