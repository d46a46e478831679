use serde::{Deserialize, Serialize};

use super::{Moments, QUANTILES, Stats, quantile};

/// Exact statistics of 8-bit pictures in one pass, per channel and on the scale from 0 to 1.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Levels(Vec<u64>);

impl Levels {
    pub fn new(channels: usize) -> Self {
        Self(vec![0; 256 * channels])
    }

    /// Adds whole pixels.
    pub fn add(&mut self, pixels: &[u8]) {
        let channels = self.0.as_chunks_mut::<256>().0;
        for pixel in pixels.chunks_exact(channels.len()) {
            channels.iter_mut().zip(pixel).for_each(|(counts, &level)| counts[usize::from(level)] += 1);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(ours, theirs)| *ours += theirs);
    }

    pub fn finish(&self) -> Stats {
        let channel = |counts: &[u64; 256]| {
            let mut moments = Moments::EMPTY;
            let mut ends = Vec::with_capacity(256);
            for (level, &count) in (0..=255u8).zip(counts) {
                let value = f64::from(level) / 255.0;
                moments.merge(&Moments { count: count as f64, min: value, max: value, mean: value, squares: 0.0 });
                ends.push(moments.count);
            }
            let value_at = |rank: u64| ends.partition_point(|&end| end <= rank as f64) as f64 / 255.0;
            (moments, QUANTILES.map(|share| quantile(share, moments.count, value_at)))
        };
        Stats::from_dimensions(&self.0.as_chunks().0.iter().map(channel).collect::<Vec<_>>())
    }
}
