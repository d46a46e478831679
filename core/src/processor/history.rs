//! The rows of one input that a robot has passed in this episode.

use std::collections::BTreeMap;

#[derive(Debug, Default)]
pub(super) struct History {
    /// By step: the first, and those that some window still reaches.
    pub rows: BTreeMap<u64, Vec<u8>>,
    pub goal: Option<Vec<u8>>,
}

impl History {
    pub fn first_step(&self) -> Option<u64> {
        self.rows.keys().next().copied()
    }

    /// Keeps the first row, which `at = "first"` needs.
    pub fn forget_before(&mut self, step: u64) {
        while let Some(&second) = self.rows.keys().nth(1).filter(|&&second| second < step) {
            self.rows.remove(&second);
        }
    }
}
