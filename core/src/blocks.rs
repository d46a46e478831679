//! The block shuffle: a permutation that draws from a few runs of neighbouring samples at a time.

use crate::draw::Draws;
use crate::recipe::BlockShuffle;
use crate::shuffle::Shuffle;

/// The shuffled blocks form one sequence, which is cut into lanes. Positions take turns among the lanes,
/// so blocks open one by one and not in bursts, and a rank keeps to its own lanes.
pub(crate) struct Blocks {
    len: u64,
    size: u64,
    lanes: u64,
    /// Moves the cuts between blocks from epoch to epoch.
    turn: u64,
    whole_blocks: Shuffle,
    within_whole: Shuffle,
    within_last: Shuffle,
}

impl Blocks {
    /// `len`, and both numbers of `rule`, are at least 1.
    pub fn new(len: u64, rule: BlockShuffle, seed: u64, epoch: u64) -> Self {
        let size = u64::from(rule.size);
        let mut draws = Draws::new("block shuffle", &[seed, epoch]);
        let [whole_blocks, within_whole, within_last] =
            [len / size, size, len % size].map(|len| Shuffle::keyed(len, &mut draws));
        let lanes = u64::from(rule.blocks).min(len);
        Self { len, size, lanes, turn: draws.below(len), whole_blocks, within_whole, within_last }
    }

    pub fn at(&self, position: u64) -> u64 {
        let lane = position % self.lanes;
        let longer_lanes = self.len % self.lanes;
        let place = lane * (self.len / self.lanes) + lane.min(longer_lanes) + position / self.lanes;
        let block = place / self.size;
        let offset = place % self.size;
        let sample = if block < self.len / self.size {
            self.whole_blocks.at(block) * self.size + self.within_whole.varied(block).at(offset)
        } else {
            block * self.size + self.within_last.at(offset)
        };
        (sample + self.turn) % self.len
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_shape_is_permuted() {
        let mut draws = Draws::new("test", &[]);
        for _ in 0..500 {
            let len = 1 + draws.below(400);
            let rule = BlockShuffle { size: 1 + draws.below(40) as u32, blocks: 1 + draws.below(40) as u32 };
            let blocks = Blocks::new(len, rule, draws.word(), 0);
            let mut samples: Vec<u64> = (0..len).map(|position| blocks.at(position)).collect();
            samples.sort_unstable();
            assert!(samples.into_iter().eq(0..len), "{len} {rule:?}");
        }
    }
}
