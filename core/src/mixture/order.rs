//! A mixture's order: one endless stream, of which each epoch is the next stretch.
//!
//! It is computed for each position, so resuming replays nothing. Each dataset goes through its samples in passes,
//! which ignore the ends of epochs and are each shuffled afresh.

use std::collections::BTreeMap;

use super::Mixture;
use crate::draw::{Draws, mix};
use crate::order::{Permutation, Pick};

/// Turns are shuffled among this many neighbours, or a rank could get the same dataset at every step.
/// Two passes over a dataset can overlap by as much.
const SHUFFLED_TURNS: u64 = 16;

/// One pass over a dataset's samples.
struct Pass {
    number: u64,
    permutation: Permutation,
    /// Where between two slots the points of `episode_weights` lie.
    phase: f64,
}

impl Mixture {
    /// `count` picks from position `start` of an epoch. Positions past its end wrap to its start.
    pub fn order(&self, seed: u64, epoch: u64, shuffle: bool, start: u64, count: u32) -> Vec<Pick> {
        if !self.is_weighted && !self.is_labelled {
            return self.members[0].sampler.order(seed, epoch, shuffle, start, count);
        }
        let turn_key = Draws::new("turns", &[seed, epoch]).word();
        let mut passes = BTreeMap::new();
        let picks = (0..count.into()).map(|offset: u64| {
            let position = start.wrapping_add(offset);
            let wraps = position / self.samples;
            let mut position = position % self.samples;
            if self.is_evaluation || (!shuffle && !self.is_weighted) {
                return Pick { sample: self.stored_sample(position), occurrence: wraps };
            }
            if shuffle && position | (SHUFFLED_TURNS - 1) < self.samples {
                position ^= mix(turn_key ^ (position / SHUFFLED_TURNS)) % SHUFFLED_TURNS;
            }
            let (dataset, turn) =
                self.interleave.at(u128::from(epoch) * u128::from(self.samples) + u128::from(position));
            let member = &self.members[dataset];
            let len = member.sampler.samples();
            let number = (turn / u128::from(len)) as u64;
            let place = (turn % u128::from(len)) as u64;
            if passes.get(&dataset).is_none_or(|pass: &Pass| pass.number != number) {
                let seed = self.seed_of(dataset, seed);
                let phase = Draws::new("episode weights", &[seed, number]).between(0.0, 1.0);
                passes.insert(
                    dataset,
                    Pass { number, permutation: member.sampler.permutation(seed, number, shuffle), phase },
                );
            }
            let pass = &passes[&dataset];
            let slot = pass.permutation.at(place);
            let (sample, occurrence) = match &member.episode_weights {
                Some(episode_weights) => (episode_weights.at((slot as f64 + pass.phase) / len as f64), turn as u64),
                None => (slot, if self.is_weighted { number } else { 0 }),
            };
            Pick {
                sample: member.first_sample + sample,
                occurrence: if self.is_weighted { occurrence ^ mix(wraps) } else { wraps },
            }
        });
        picks.collect()
    }

    /// What stands in for a sample that cannot be read: one of the same dataset, with draws of its own.
    pub fn substitute(&self, seed: u64, epoch: u64, pick: Pick, attempt: u32) -> Pick {
        let member = &self.members[self.dataset_of(pick.sample)];
        let mut draws = Draws::new("substitute", &[seed, epoch, pick.sample, pick.occurrence, attempt.into()]);
        let sample = match &member.episode_weights {
            Some(episode_weights) => episode_weights.at(draws.between(0.0, 1.0)),
            None => draws.below(member.sampler.samples()),
        };
        Pick { sample: member.first_sample + sample, occurrence: draws.word() }
    }
}
