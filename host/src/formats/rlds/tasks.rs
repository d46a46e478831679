//! The tasks of all shards as one sorted list, whose positions are the labels of the field `task`.

use std::collections::BTreeMap;
use std::sync::Mutex;

use crate::runtime::sync::lock;

/// Shards open side by side, and most repeat the tasks of others. Each text is held once, under a passing number.
#[derive(Default)]
pub(super) struct FoundTasks(Mutex<BTreeMap<String, u32>>);

impl FoundTasks {
    /// Returns the passing number of each.
    pub fn add(&self, texts: Vec<String>) -> Vec<u32> {
        let mut numbers = lock(&self.0);
        let number = |text| {
            let next = numbers.len() as u32;
            *numbers.entry(text).or_insert(next)
        };
        texts.into_iter().map(number).collect()
    }

    /// Also returns the label of each passing number.
    pub fn into_sorted(self) -> (Vec<String>, Vec<u32>) {
        let numbers = std::mem::take(&mut *lock(&self.0));
        let mut labels = vec![0; numbers.len()];
        for (label, &number) in (0..).zip(numbers.values()) {
            labels[number as usize] = label;
        }
        (numbers.into_keys().collect(), labels)
    }
}

/// `tasks` are sorted.
pub(super) fn label(tasks: &[String], text: &str) -> Option<u32> {
    tasks.binary_search_by(|task| task.as_str().cmp(text)).ok().map(|label| label as u32)
}
