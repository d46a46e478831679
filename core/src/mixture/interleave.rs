//! Whose turn it is, at any place in an endless stream that keeps to its weights over every stretch.

/// Halves the datasets again and again. At each fork, places go left as evenly as whole numbers allow,
/// so any stretch is off by at most one place for each fork on the way. With three datasets and the shuffling of
/// turns, a stretch is within 4 samples of the weights, which is under 1% of a share of 5% in 10,000.
#[derive(Debug)]
pub(super) struct Interleave {
    /// The sum of the weights before each dataset, and then of all.
    sums: Vec<u128>,
}

impl Interleave {
    /// Each weight is at least 1, and their sum is below 2^63.
    pub fn new(weights: impl Iterator<Item = u64>) -> Self {
        let sums = weights.scan(0, |sum, weight| {
            *sum += u128::from(weight);
            Some(*sum)
        });
        Self { sums: [0].into_iter().chain(sums).collect() }
    }

    /// The dataset, and how many turns it has had before.
    pub fn at(&self, place: u128) -> (usize, u128) {
        let mut first = 0;
        let mut end = self.sums.len() - 1;
        let cycles = place / self.sums[end];
        let mut place = place % self.sums[end];
        while end - first > 1 {
            let middle = first.midpoint(end);
            let left = self.sums[middle] - self.sums[first];
            let total = self.sums[end] - self.sums[first];
            let [before, after] = [place, place + 1].map(|places| (places * left + total / 2) / total);
            (first, end, place) = if after > before { (first, middle, before) } else { (middle, end, place - before) };
        }
        (first, cycles * (self.sums[end] - self.sums[first]) + place)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::draw::Draws;

    #[test]
    fn turns_count_up_and_stay_near_the_weights() {
        let mut draws = Draws::new("test", &[]);
        for count in 1..20 {
            let weights: Vec<u64> = (0..count).map(|_| 1 + draws.below(300)).collect();
            let interleave = Interleave::new(weights.iter().copied());
            let total = weights.iter().sum::<u64>();
            let mut turns = vec![0; count];
            for place in 0..3 * total {
                let (dataset, turn) = interleave.at(place.into());
                assert_eq!(turn, turns[dataset]);
                turns[dataset] += 1;
                assert!((turn as f64 - (place * weights[dataset]) as f64 / total as f64).abs() < 3.0);
            }
            assert!(turns.iter().zip(&weights).all(|(turns, weight)| *turns == 3 * u128::from(*weight)));
        }
    }
}
