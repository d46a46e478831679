//! Weights per episode.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::error::{Result, require};
use crate::sampler::Sampler;

/// Lays the samples along a line, each as long as its weight. Evenly spaced points on that line then
/// meet each sample as often as it is due, to within one.
#[derive(Debug)]
pub(super) struct EpisodeWeights {
    /// Where each episode begins on the line, its weight and its samples. None has the weight 0.
    episodes: Vec<(f64, f64, Range<u64>)>,
    length: f64,
}

impl EpisodeWeights {
    pub fn new(sampler: &Sampler, weights: &BTreeMap<i64, f64>) -> Result<Self> {
        let stored: std::collections::BTreeSet<i64> = sampler.stored_numbers().collect();
        for (number, weight) in weights {
            require!(stored.contains(number), "there is no episode {number}");
            require!((0.0..=1e100).contains(weight), "episode {number} has the weight {weight}; give 0 or more");
        }
        let mut episodes = Vec::new();
        let mut length = 0.0;
        for (number, samples) in sampler.samples_by_episode() {
            let weight = weights.get(&number).copied().unwrap_or(1.0);
            let start = length;
            length += weight * (samples.end - samples.start) as f64;
            episodes.extend((length > start).then_some((start, weight, samples)));
        }
        require!(length > 0.0, "every episode that is left has the weight 0");
        Ok(Self { episodes, length })
    }

    /// The sample at this share of the line, from 0 up to 1.
    pub fn at(&self, share: f64) -> u64 {
        let point = share * self.length;
        let (start, weight, samples) = &self.episodes[self.episodes.partition_point(|(start, ..)| *start <= point) - 1];
        samples.start.saturating_add(((point - start) / weight) as u64).min(samples.end - 1)
    }
}
