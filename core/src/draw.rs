//! Random numbers that depend on their key alone.
//!
//! Each random choice has its own ChaCha8 stream, keyed by a hash. A sample's key has the seed, the epoch, the stored
//! episode number, the anchor's step, and which time the sample has come up. Its label names the operation and the
//! field, unless several fields share the draw, as they do a future goal's. In a mixture, each dataset's index goes
//! into its seed.
//!
//! Ranges are our own code on `u64`, because `rand` may change its values between versions.

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};
use sha2::{Digest, Sha256};

pub(crate) struct Draws(ChaCha8Rng);

impl Draws {
    /// The stream for one use. Each use has its own label, so adding one moves no other's draws.
    pub fn new(label: &str, key: &[u64]) -> Self {
        let mut hash = Sha256::new();
        hash.update((label.len() as u64).to_le_bytes());
        hash.update(label);
        for part in key {
            hash.update(part.to_le_bytes());
        }
        Self(ChaCha8Rng::from_seed(hash.finalize().into()))
    }

    pub fn word(&mut self) -> u64 {
        self.0.next_u64()
    }

    /// Uniform on `0..bound`, by Lemire's multiply and reject. `bound` is at least 1.
    pub fn below(&mut self, bound: u64) -> u64 {
        let rejected = bound.wrapping_neg() % bound;
        loop {
            let product = u128::from(self.word()) * u128::from(bound);
            if product as u64 >= rejected {
                return (product >> 64) as u64;
            }
        }
    }

    /// Uniform on `[low, high)`.
    pub fn between(&mut self, low: f64, high: f64) -> f64 {
        low + (high - low) * ((self.word() >> 11) as f64 / (1u64 << 53) as f64)
    }

    pub fn chance(&mut self, chance: f64) -> bool {
        self.between(0.0, 1.0) < chance
    }

    /// A standard normal value, by Box and Muller's method.
    pub fn normal(&mut self) -> f64 {
        let radius = libm::sqrt(-2.0 * libm::log(1.0 - self.between(0.0, 1.0)));
        radius * libm::cos(self.between(0.0, std::f64::consts::TAU))
    }

    pub fn fill(&mut self, bytes: &mut [u8]) {
        self.0.fill_bytes(bytes);
    }

    #[cfg(test)]
    pub fn bytes(&mut self, count: usize) -> Vec<u8> {
        let mut bytes = vec![0; count];
        self.0.fill_bytes(&mut bytes);
        bytes
    }
}

/// The finaliser of SplitMix64: every input bit reaches every output bit.
pub(crate) fn mix(mut word: u64) -> u64 {
    word = (word ^ (word >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    word = (word ^ (word >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ (word >> 31)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_and_keys_give_unrelated_streams() {
        let keys = [("a", [0, 1]), ("a", [1, 0]), ("b", [0, 1])];
        let words = keys.map(|(label, key)| Draws::new(label, &key).word());
        assert!(words[0] != words[1] && words[0] != words[2]);
        assert_eq!(words[0], Draws::new("a", &[0, 1]).word());
    }

    #[test]
    fn ranges_are_even() {
        let mut draws = Draws::new("test", &[]);
        let mut counts = [0; 7];
        for _ in 0..7000 {
            counts[draws.below(7) as usize] += 1;
            assert!((2.0..3.0).contains(&draws.between(2.0, 3.0)));
        }
        assert!(counts.iter().all(|count| (880..1120).contains(count)), "{counts:?}");
    }
}
