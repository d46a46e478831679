//! A mixture's order: one endless stream, of which each epoch is the next stretch.

use std::collections::BTreeMap;

use super::Mixture;
use crate::Pick;
use crate::draw::{Draws, mix};
use crate::order::Permutation;

/// Turns are shuffled among this many neighbours, or a rank could get the same dataset at every step.
const JUMBLED_TURNS: u64 = 16;

/// One pass over a dataset's samples.
struct Round {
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
        let (jumble, mut rounds) = (Draws::new("turns", &[seed, epoch]).word(), BTreeMap::new());
        let picks = (0..count.into()).map(|offset: u64| {
            let position = start.wrapping_add(offset);
            let (wraps, mut position) = (position / self.samples, position % self.samples);
            if !shuffle && !self.is_weighted {
                return Pick { sample: position, occurrence: wraps };
            }
            if shuffle && position | (JUMBLED_TURNS - 1) < self.samples {
                position ^= mix(jumble ^ (position / JUMBLED_TURNS)) % JUMBLED_TURNS;
            }
            let (dataset, turn) =
                self.interleave.at(u128::from(epoch) * u128::from(self.samples) + u128::from(position));
            let (member, len) = (&self.members[dataset], self.members[dataset].sampler.samples());
            let (number, place) = ((turn / u128::from(len)) as u64, (turn % u128::from(len)) as u64);
            if rounds.get(&dataset).is_none_or(|round: &Round| round.number != number) {
                let seed = self.seed_of(dataset, seed);
                let phase = Draws::new("episode weights", &[seed, number]).between(0.0, 1.0);
                rounds.insert(
                    dataset,
                    Round { number, permutation: member.sampler.permutation(seed, number, shuffle), phase },
                );
            }
            let round = &rounds[&dataset];
            let slot = round.permutation.at(place);
            let (sample, occurrence) = match &member.chances {
                Some(chances) => (chances.at((slot as f64 + round.phase) / len as f64), turn as u64),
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
        let sample = match &member.chances {
            Some(chances) => chances.at(draws.between(0.0, 1.0)),
            None => draws.below(member.sampler.samples()),
        };
        Pick { sample: member.first_sample + sample, occurrence: draws.word() }
    }
}
