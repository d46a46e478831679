//! Keeping two tasks from loading the same thing, without making either wait.

use std::collections::hash_map::Entry;
use std::hash::Hash;
use std::sync::Mutex;

use rustc_hash::FxHashMap;

use crate::runtime::sync::lock;

type Retry = Box<dyn FnOnce() + Send>;

/// What is being loaded, and who will try again afterwards.
pub(super) struct Claims<K>(Mutex<FxHashMap<K, Vec<Retry>>>);

/// The sole right to load something.
pub(super) struct Claim<'a, K: Copy + Eq + Hash> {
    claims: &'a Claims<K>,
    key: K,
}

impl<K> Default for Claims<K> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Copy + Eq + Hash> Claims<K> {
    /// Nothing, if another task has the claim. Then `retry` is called once that has ended, however it ended.
    pub fn claim(&self, key: K, retry: impl FnOnce() + Send + 'static) -> Option<Claim<'_, K>> {
        match lock(&self.0).entry(key) {
            Entry::Occupied(mut waiting) => {
                waiting.get_mut().push(Box::new(retry));
                None
            }
            Entry::Vacant(free) => {
                free.insert(Vec::new());
                Some(Claim { claims: self, key })
            }
        }
    }
}

impl<K: Copy + Eq + Hash> Drop for Claim<'_, K> {
    fn drop(&mut self) {
        let waiting = lock(&self.claims.0).remove(&self.key);
        waiting.into_iter().flatten().for_each(|retry| retry());
    }
}
