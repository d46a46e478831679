//! Remembering the results of costly loads.

use std::collections::HashMap;
use std::hash::Hash;
use std::mem;
use std::sync::{Arc, Mutex};

use once_cell::race::OnceBox;

use super::context::Context;
use super::launch::local_processes;
use super::load_cell::LoadCell;
use super::machine::machine_memory;
use super::sync::{PerProcess, lock};
use crate::Result;

/// Remembers the results of recent costly loads, up to a total weight.
pub(crate) struct Recent<K, V> {
    limit: usize,
    /// A second limit, which is divided among all that hold a clone of the token.
    shared: Option<(usize, Arc<()>)>,
    generations: PerProcess<Mutex<Generations<K, V>>>,
}

/// When `new` holds half the limit it becomes `old`, and what was not used meanwhile is dropped.
struct Generations<K, V> {
    new: HashMap<K, Arc<LoadCell<Arc<V>>>>,
    old: HashMap<K, Arc<LoadCell<Arc<V>>>>,
    weight: usize,
}

impl<K, V> Default for Generations<K, V> {
    fn default() -> Self {
        Self { new: HashMap::new(), old: HashMap::new(), weight: 0 }
    }
}

impl<K: Clone + Eq + Hash, V> Recent<K, V> {
    pub fn new(limit: usize) -> Self {
        Self { limit, shared: None, generations: PerProcess::default() }
    }

    /// Weighed in bytes, up to this fraction of the machine's memory, and less where many datasets are open.
    /// All such caches together, which hold the indexes of videos, tables and chunks, get a quarter of the memory
    /// divided by the processes that share the machine.
    pub fn of_bytes(fraction: usize) -> Self {
        static SHARERS: OnceBox<Arc<()>> = OnceBox::new();
        let memory = machine_memory() as usize;
        let shared = Some((memory / local_processes() / 4, SHARERS.get_or_init(Box::default).clone()));
        Self { shared, ..Self::new(memory / fraction) }
    }

    /// Threads that ask for the same key wait for one load. A failure is not remembered.
    pub fn get(
        &self,
        key: &K,
        context: &Context,
        load: impl FnOnce() -> Result<V>,
        weigh: impl FnOnce(&V) -> usize,
    ) -> Result<Arc<V>> {
        let generations = self.generations.get();
        let (cell, mut unweighed) = {
            let mut generations = lock(generations);
            if let Some(cell) = generations.new.get(key) {
                (cell.clone(), false)
            } else {
                let cell = generations.old.remove(key).unwrap_or_default();
                generations.new.insert(key.clone(), cell.clone());
                (cell, true)
            }
        };
        let value = cell.get_or_load(context, || {
            unweighed = true;
            load().map(Arc::new)
        })?;
        if unweighed {
            let mut generations = lock(generations);
            generations.weight += weigh(value);
            let share = self.shared.as_ref().map(|(limit, token)| limit / (Arc::strong_count(token) - 1));
            if generations.weight > self.limit.min(share.unwrap_or(usize::MAX)) / 2 {
                *generations = Generations { old: mem::take(&mut generations.new), ..Generations::default() };
            }
        }
        Ok(value.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn those_that_share_a_limit_each_keep_less() {
        let token = Arc::new(());
        let sharing = || Recent { shared: Some((8, token.clone())), ..Recent::new(100) };
        let reloads = |recent: &Recent<u32, ()>| {
            let mut loads = 0;
            for key in [1, 2, 3, 4, 1] {
                recent.get(&key, &Context::for_test(1), || Ok(()).inspect(|()| loads += 1), |()| 1).unwrap();
            }
            loads - 4
        };
        assert_eq!(reloads(&sharing()), 0);
        assert_eq!(reloads(&[(); 4].map(|()| sharing())[0]), 1);
    }

    #[test]
    fn recent_keeps_what_is_in_use_and_forgets_the_rest() {
        let recent = Recent::new(8);
        let mut loads = Vec::new();
        for key in (1..=20).flat_map(|key| [0, key]).chain([1]) {
            let load = || {
                loads.push(key);
                Ok(key)
            };
            assert_eq!(*recent.get(&key, &Context::for_test(1), load, |_| 1).unwrap(), key);
        }
        assert_eq!(loads, (0..=20).chain([1]).collect::<Vec<_>>());
    }
}
