//! Between episodes and the rows of a whole dataset.

use std::ops::Range;

use epifeed_core::Episode;

use crate::Error;

/// Where each episode lies among the dataset's rows.
#[derive(Clone, Debug)]
pub(crate) struct Episodes {
    numbers: Vec<i64>,
    /// One more than there are episodes.
    starts: Vec<u64>,
}

impl Episodes {
    pub fn new(episodes: &[Episode]) -> Self {
        let ends = episodes.iter().scan(0u64, |end, episode| {
            *end = end.saturating_add(episode.steps);
            Some(*end)
        });
        Self {
            numbers: episodes.iter().map(|episode| episode.number).collect(),
            starts: [0].into_iter().chain(ends).collect(),
        }
    }

    pub fn rows(&self, episode: usize) -> Range<u64> {
        self.starts[episode]..self.starts[episode + 1]
    }

    pub fn total(&self) -> u64 {
        self.starts.last().copied().unwrap_or(0)
    }

    pub fn of_row(&self, row: u64) -> usize {
        self.starts.partition_point(|&start| start <= row) - 1
    }

    /// Each episode that has some of `rows`, and those steps of it.
    pub fn split(&self, mut rows: Range<u64>) -> impl Iterator<Item = (usize, Range<u64>)> {
        std::iter::from_fn(move || {
            let episode = (!rows.is_empty()).then(|| self.of_row(rows.start))?;
            let own = self.rows(episode);
            let start = std::mem::replace(&mut rows.start, own.end.min(rows.end));
            Some((episode, start - own.start..rows.start - own.start))
        })
    }

    pub fn number(&self, episode: usize) -> i64 {
        self.numbers[episode]
    }

    /// The positions of the episodes that have steps.
    pub fn occupied(&self) -> Vec<u32> {
        (0..self.numbers.len())
            .filter(|&episode| !self.rows(episode).is_empty())
            .map(|episode| episode as u32)
            .collect()
    }

    /// For `map_err`: names the episode in an error.
    pub fn blame(&self, episode: usize) -> impl Fn(Error) -> Error + Copy + use<> {
        let number = self.numbers[episode];
        move |error| error.in_episode(number)
    }
}
