//! Which episodes a recipe uses, and which of their steps are anchors.

use std::collections::BTreeSet;

use crate::catalog::Catalog;
use crate::draw::Draws;
use crate::error::{Error, Result, require};
use crate::order::Pick;
use crate::recipe::{AnchorRule, Filter, Part, Recipe, Split};

/// Keeps every sum of a step and an offset far from overflowing.
pub(crate) const MAX_STEPS: u64 = 1 << 48;

impl Recipe {
    /// The catalog positions of the episodes that pass `episodes`, `exclude`, `split` and the length filters.
    #[doc(hidden)]
    pub fn candidate_episodes(&self, catalog: &Catalog) -> Result<Vec<u32>> {
        let mut stored: Vec<i64> = catalog.episodes.iter().map(|episode| episode.number).collect();
        stored.sort_unstable();
        stored.dedup();
        let variants = catalog.variants() as usize;
        let is_regular = catalog.episodes.chunk_by(|a, b| a.number == b.number).all(|group| group.len() == variants);
        if !is_regular || stored.len() * variants != catalog.episodes.len() || catalog.steps() > MAX_STEPS {
            return Err(Error::Data("the dataset repeats an episode number, or claims over 2^48 steps".into()));
        }
        let known = |key: &str, numbers: &Option<Vec<i64>>| {
            if let Some(unknown) = numbers.iter().flatten().find(|number| stored.binary_search(number).is_err()) {
                let ends = stored.first().zip(stored.last());
                let range = ends.map_or(String::new(), |(first, last)| format!(", from {first} to {last}"));
                let count = stored.len();
                return Err(Error::Recipe(format!(
                    "{key}: there is no episode {unknown}; the dataset has {count}{range}"
                )));
            }
            Ok(numbers.as_ref().map(|numbers| BTreeSet::from_iter(numbers.iter().copied())))
        };
        let listed = known("episodes", &self.episodes)?;
        let excluded = known("exclude", &self.exclude)?.unwrap_or_default();
        let part = self.split.as_ref().map(|split| split.members(&stored)).transpose()?;
        let lengths = self.filter.min_length.unwrap_or(0)..=self.filter.max_length.unwrap_or(u64::MAX);
        let named: Option<BTreeSet<&String>> = self.filter.names.as_ref().map(|names| names.0.iter().collect());
        require!(named.is_none() || !catalog.names.is_empty(), "filter.names: this dataset's episodes have no names");
        let kept = (0..).zip(&catalog.episodes).filter(|&(position, episode)| {
            let all_variants = &catalog.episodes[position as usize / variants * variants..][..variants];
            all_variants.iter().all(|variant| lengths.contains(&variant.steps))
                && named
                    .as_ref()
                    .is_none_or(|named| catalog.names.get(position as usize).is_some_and(|name| named.contains(name)))
                && [&listed, &part].into_iter().flatten().all(|set| set.contains(&episode.number))
                && !excluded.contains(&episode.number)
        });
        Ok(kept.map(|(position, _)| position).collect())
    }

    /// Applies `mix` and `limit` to episodes, each given as the catalog positions of its variants.
    fn cut_down(&self, episodes: &mut Vec<&[u32]>, catalog: &Catalog) -> Result<()> {
        if let Some(mix) = &self.mix {
            let sums_to_one = (mix.values().sum::<f64>() - 1.0).abs() <= 1e-9;
            require!(sums_to_one && mix.values().all(|&share| share >= 0.0), "mix: give shares that add up to 1");
            require!(!catalog.names.is_empty(), "mix: this dataset's episodes have no names");
            // Of several matching starts, the longest comes last.
            let group_of = |variants: &[u32]| {
                let name = catalog.names.get(variants[0] as usize)?;
                mix.keys().rposition(|start| name.starts_with(start))
            };
            let mut counts = vec![0.0; mix.len()];
            let mut total = f64::INFINITY;
            episodes.iter().filter_map(|variants| group_of(variants)).for_each(|group| counts[group] += 1.0);
            for ((start, share), count) in mix.iter().zip(&counts).filter(|((_, share), _)| **share > 0.0) {
                require!(*count > 0.0, "mix: no episode that is left has a name that starts with {start:?}");
                total = total.min(count / share);
            }
            let mut room: Vec<u64> = mix.values().map(|share| (total * share + 1e-9) as u64).collect();
            episodes.retain(|variants| {
                let Some(room) = group_of(variants).map(|group| &mut room[group]) else { return false };
                room.checked_sub(1).map(|left| *room = left).is_some()
            });
        }
        episodes.truncate(self.limit.map_or(usize::MAX, |limit| usize::try_from(limit).unwrap_or(usize::MAX)));
        Ok(())
    }
}

impl Split {
    /// Splits the whole dataset, so that no subset or filter moves an episode to the other part.
    fn members(&self, stored: &[i64]) -> Result<BTreeSet<i64>> {
        require!((0.0..1.0).contains(&self.validation), "split.validation: give a share from 0 up to 1, such as 0.1");
        require!(
            (0.0..1.0 - self.validation).contains(&self.test),
            "split.test: give a share that leaves some to train on"
        );
        require!(self.part != Part::Test || self.test > 0.0, "split.test: give the share of the test part");
        let mut numbers = stored.to_vec();
        numbers.sort_by_cached_key(|&number| Draws::new("split", &[self.seed, number as u64]).word());
        let mut train = &numbers[..];
        let [validation, test] = [self.validation, self.test].map(|share| {
            let asked = (libm::round(share * numbers.len() as f64) as usize).max(usize::from(share > 0.0));
            train.split_off(..asked.min(train.len().saturating_sub(1))).unwrap_or_default()
        });
        let part = match self.part {
            Part::Train => train,
            Part::Validation => validation,
            Part::Test => test,
        };
        Ok(part.iter().copied().collect())
    }
}

/// The samples of a recipe, numbered in stored order: its anchors, or with `clips` its episodes.
#[derive(Debug)]
pub(crate) struct Anchors {
    /// Catalog positions of the episodes that have samples.
    pub episodes: Vec<u32>,
    /// The number of each such episode's first anchor. With `clips`, where each sample's variants begin among them.
    firsts: Vec<u64>,
    /// For each episode of the catalog, the steps that `skip_still` skips. Empty without it.
    starts: Vec<u64>,
    dropped_first: u64,
    /// Samples before `repeat`.
    pub distinct: u64,
    pub len: u64,
}

impl Anchors {
    pub fn new(catalog: &Catalog, recipe: &Recipe) -> Result<Self> {
        require!(
            !recipe.filter.reads_data(),
            "filter: the host must turn filters on tasks and columns into `episodes`"
        );
        require!(
            recipe.clips.is_none() || recipe.anchors == AnchorRule::default(),
            "anchors: this applies only without `clips`"
        );
        let dropped_first = recipe.anchors.drop_first;
        let dropped_last = recipe.anchors.drop_last;
        let mut starts = Vec::new();
        if let Some(rule) = &recipe.anchors.skip_still {
            require!(rule.threshold >= 0.0, "anchors.skip_still.threshold: it may not be negative");
            let given = catalog.valid_steps.len() == catalog.episodes.len();
            require!(given, "anchors.skip_still: the host must give each episode's `valid_steps` in the catalog");
            starts.extend(catalog.valid_steps.iter().map(|runs| runs.first().map_or(u64::MAX, |[start, _]| *start)));
        }
        let count = |position: u32| {
            let dropped = [starts.get(position as usize).copied().unwrap_or(0), dropped_first, dropped_last];
            dropped.into_iter().fold(catalog.episodes[position as usize].steps, u64::saturating_sub)
        };
        let mut candidates = recipe.candidate_episodes(catalog)?;
        candidates.retain(|&position| count(position) > 0);
        let number = |position: &u32| catalog.episodes[*position as usize].number;
        let mut groups: Vec<&[u32]> = candidates.chunk_by(|a, b| number(a) == number(b)).collect();
        recipe.cut_down(&mut groups, catalog)?;

        let episodes = groups.concat();
        let sizes: Vec<u64> = match recipe.clips {
            Some(_) => groups.iter().map(|variants| variants.len() as u64).collect(),
            None => episodes.iter().copied().map(count).collect(),
        };
        let distinct = if recipe.clips.is_some() { sizes.len() as u64 } else { sizes.iter().sum() };
        let firsts = sizes.into_iter().scan(0, |next, size| Some(std::mem::replace(next, *next + size))).collect();
        let repeats = recipe.repeat.filter(|_| !recipe.is_evaluation()).unwrap_or(1);
        let len = distinct.saturating_mul(repeats.into());
        require!(recipe.repeat != Some(0) && len <= MAX_STEPS, "repeat: give at least 1, for at most 2^48 samples");
        let anchors = Self { episodes, firsts, starts, dropped_first, distinct, len };
        if catalog.steps() == 0 {
            return Err(Error::Data("the dataset has no steps; record or download an episode first".into()));
        }
        let keys = [
            ("`episodes` or `filter`", recipe.episodes.is_some()),
            ("`exclude`", recipe.exclude.is_some()),
            ("`split`, which holds out nothing of a lone episode", recipe.split.is_some()),
            ("`limit`", recipe.limit.is_some()),
            ("the lengths or names in `filter`", recipe.filter != Filter::default()),
            ("`anchors`", recipe.anchors != AnchorRule::default()),
        ];
        let given: Vec<&str> = keys.iter().filter(|(_, given)| *given).map(|(key, _)| *key).collect();
        require!(anchors.len > 0, "the recipe leaves no samples; loosen {}", given.join(", or "));
        Ok(anchors)
    }

    /// A pick's sample before `repeat`, and an occurrence that tells its copies apart.
    #[inline]
    pub fn unrepeated(&self, Pick { sample, occurrence }: Pick) -> (u64, u64) {
        if self.len == self.distinct {
            return (sample, occurrence);
        }
        (sample % self.distinct, occurrence.wrapping_mul(self.len / self.distinct).wrapping_add(sample / self.distinct))
    }

    /// With `clips`, the catalog positions of a sample's variants.
    pub fn variants(&self, sample: u64) -> &[u32] {
        let end = self.firsts.get(sample as usize + 1).map_or(self.episodes.len(), |&end| end as usize);
        &self.episodes[self.firsts[sample as usize] as usize..end]
    }

    #[inline]
    pub fn start_of(&self, episode: u32) -> u64 {
        self.starts.get(episode as usize).copied().unwrap_or(0)
    }

    /// Each run of samples before `repeat` that shares an episode, with that episode's catalog position.
    pub fn runs(&self, of_clips: bool) -> impl Iterator<Item = (u32, std::ops::Range<u64>)> {
        self.firsts.iter().enumerate().map(move |(slot, &first)| {
            if of_clips {
                (self.episodes[first as usize], slot as u64..slot as u64 + 1)
            } else {
                (self.episodes[slot], first..self.firsts.get(slot + 1).copied().unwrap_or(self.distinct))
            }
        })
    }

    pub fn first_of(&self, episode: u32) -> u64 {
        self.firsts.get(self.episodes.partition_point(|&known| known < episode)).copied().unwrap_or(self.len)
    }

    /// The catalog position of a sample's episode, and its step. `sample` is below `len`.
    pub fn locate(&self, sample: u64) -> (u32, u64) {
        let slot = self.firsts.partition_point(|&first| first <= sample) - 1;
        (self.episodes[slot], sample - self.firsts[slot] + self.start_of(self.episodes[slot]) + self.dropped_first)
    }
}
