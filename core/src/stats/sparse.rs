//! The statistics of RDT's `dataset_stat.json`, whose deviation counts only the rows in which a slot is used.

use super::{Stats, greater, lesser};
use crate::lists::Numbers;

/// A value nearer to zero than this counts as an unused slot.
const UNUSED: f64 = 1e-8;

#[derive(Clone, Copy)]
struct Slot {
    min: f64,
    max: f64,
    sum: f64,
    used: f64,
    used_sum: f64,
    used_squares: f64,
}

pub struct SparseStats {
    slots: Vec<Slot>,
    rows: f64,
}

impl SparseStats {
    /// `width` is at least 1.
    pub fn new(width: usize) -> Self {
        let empty =
            Slot { min: f64::INFINITY, max: f64::NEG_INFINITY, sum: 0.0, used: 0.0, used_sum: 0.0, used_squares: 0.0 };
        Self { slots: vec![empty; width], rows: 0.0 }
    }

    pub fn add(&mut self, values: &[f64]) {
        for row in values.chunks_exact(self.slots.len()) {
            self.rows += 1.0;
            for (slot, &x) in self.slots.iter_mut().zip(row) {
                slot.min = lesser(slot.min, x);
                slot.max = greater(slot.max, x);
                slot.sum += x;
                if x.abs() > UNUSED {
                    slot.used += 1.0;
                    slot.used_sum += x;
                    slot.used_squares += x * x;
                }
            }
        }
    }

    /// It has `min`, `max`, `mean` and `std`.
    pub fn finish(&self) -> Stats {
        let each = |figure: &dyn Fn(&Slot) -> f64| Some(Numbers(self.slots.iter().map(figure).collect()));
        let variance =
            |slot: &Slot| (slot.used_squares - slot.used_sum * slot.used_sum / self.rows) / slot.used.max(1.0);
        Stats {
            min: each(&|slot| slot.min),
            max: each(&|slot| slot.max),
            mean: each(&|slot| slot.sum / self.rows),
            std: each(&|slot| libm::sqrt(variance(slot).max(0.0))),
            ..Stats::default()
        }
    }
}
