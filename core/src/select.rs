//! Which episodes a recipe uses, and which of their steps are anchors.

use std::collections::BTreeSet;

use crate::draw::Draws;
use crate::error::require;
use crate::recipe::{AnchorRule, Filter, Part, Split};
use crate::{Catalog, Error, Recipe, Result};

/// Keeps every sum of a step and an offset far from overflowing.
const MAX_STEPS: u64 = 1 << 48;

impl Recipe {
    /// The catalog positions of the episodes that pass `episodes`, `split` and the length filters.
    pub fn candidate_episodes(&self, catalog: &Catalog) -> Result<Vec<u32>> {
        let stored: BTreeSet<i64> = catalog.episodes.iter().map(|episode| episode.number).collect();
        if stored.len() != catalog.episodes.len() || catalog.steps() > MAX_STEPS {
            return Err(Error::Data("the dataset repeats an episode number, or claims over 2^48 steps".into()));
        }
        let listed: Option<BTreeSet<i64>> = self.episodes.as_ref().map(|numbers| numbers.iter().copied().collect());
        if let Some(unknown) = listed.as_ref().and_then(|listed| listed.difference(&stored).next()) {
            let range = stored.first().zip(stored.last()).map_or(String::new(), |(a, b)| format!(", from {a} to {b}"));
            let count = stored.len();
            return Err(Error::Recipe(format!(
                "episodes: there is no episode {unknown}; the dataset has {count}{range}"
            )));
        }
        let part = self.split.as_ref().map(|split| split.members(&stored)).transpose()?;
        let lengths = self.filter.min_length.unwrap_or(0)..=self.filter.max_length.unwrap_or(u64::MAX);
        let kept = (0..).zip(&catalog.episodes).filter(|(_, episode)| {
            lengths.contains(&episode.steps)
                && [&listed, &part].into_iter().flatten().all(|set| set.contains(&episode.number))
        });
        Ok(kept.map(|(position, _)| position).collect())
    }
}

impl Split {
    /// Splits the whole dataset, so that no subset or filter moves an episode to the other part.
    fn members(&self, stored: &BTreeSet<i64>) -> Result<BTreeSet<i64>> {
        require!((0.0..1.0).contains(&self.validation), "split.validation: give a share from 0 up to 1, such as 0.1");
        let mut numbers: Vec<i64> = stored.iter().copied().collect();
        numbers.sort_by_cached_key(|&number| Draws::new("split", &[self.seed, number as u64]).word());
        let asked = libm::round(self.validation * numbers.len() as f64) as usize;
        let held_out = asked.max(usize::from(self.validation > 0.0)).min(numbers.len().saturating_sub(1));
        let (validation, train) = numbers.split_at(held_out);
        Ok(if self.part == Part::Train { train } else { validation }.iter().copied().collect())
    }
}

/// The anchors of a recipe, numbered in stored order.
#[derive(Debug)]
pub(crate) struct Anchors {
    /// Catalog positions of the episodes that have anchors.
    pub episodes: Vec<u32>,
    /// The number of each such episode's first anchor.
    firsts: Vec<u64>,
    dropped_first: u64,
    pub len: u64,
}

impl Anchors {
    pub fn new(catalog: &Catalog, recipe: &Recipe) -> Result<Self> {
        require!(
            !recipe.filter.reads_data(),
            "filter: the host must turn filters on tasks and columns into `episodes`"
        );
        let (dropped_first, dropped_last) = (recipe.anchors.drop_first, recipe.anchors.drop_last);
        let mut anchors = Self { episodes: Vec::new(), firsts: Vec::new(), dropped_first, len: 0 };
        for position in recipe.candidate_episodes(catalog)? {
            let count =
                catalog.episodes[position as usize].steps.saturating_sub(dropped_first.saturating_add(dropped_last));
            if count > 0 {
                anchors.episodes.push(position);
                anchors.firsts.push(anchors.len);
                anchors.len += count;
            }
        }
        if catalog.steps() == 0 {
            return Err(Error::Data("the dataset has no steps; record or download an episode first".into()));
        }
        let keys = [
            ("`episodes` or `filter`", recipe.episodes.is_some()),
            ("`split`, which holds out nothing of a lone episode", recipe.split.is_some()),
            ("the lengths in `filter`", recipe.filter != Filter::default()),
            ("`anchors`", recipe.anchors != AnchorRule::default()),
        ];
        let given: Vec<&str> = keys.iter().filter(|(_, given)| *given).map(|(key, _)| *key).collect();
        require!(anchors.len > 0, "the recipe leaves no samples; loosen {}", given.join(", or "));
        Ok(anchors)
    }

    pub fn first_of(&self, episode: u32) -> u64 {
        self.firsts.get(self.episodes.partition_point(|&known| known < episode)).copied().unwrap_or(self.len)
    }

    /// The catalog position of a sample's episode, and its step. `sample` is below `len`.
    pub fn locate(&self, sample: u64) -> (u32, u64) {
        let slot = self.firsts.partition_point(|&first| first <= sample) - 1;
        (self.episodes[slot], sample - self.firsts[slot] + self.dropped_first)
    }
}
