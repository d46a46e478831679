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
    /// The rows between one episode's last step and the next one's first: 1 where fields have a final row, or else 0.
    final_rows: u64,
}

impl Episodes {
    pub fn new(episodes: &[Episode]) -> Self {
        Self::with_final_rows(episodes, false)
    }

    /// With `has_final_rows`, each episode has a row after its steps, for [`Field::has_final_row`](epifeed_core::Field).
    pub fn with_final_rows(episodes: &[Episode], has_final_rows: bool) -> Self {
        let final_rows = u64::from(has_final_rows);
        let ends = episodes.iter().scan(0u64, |end, episode| {
            *end = end.saturating_add(episode.steps).saturating_add(final_rows);
            Some(*end)
        });
        Self {
            numbers: episodes.iter().map(|episode| episode.number).collect(),
            starts: [0].into_iter().chain(ends).collect(),
            final_rows,
        }
    }

    /// Those of its steps.
    pub fn rows(&self, episode: usize) -> Range<u64> {
        self.starts[episode]..(self.starts[episode + 1] - self.final_rows).max(self.starts[episode])
    }

    /// Its rows with the final one, if there are such.
    pub fn span(&self, episode: usize) -> Range<u64> {
        self.starts[episode]..self.starts[episode + 1]
    }

    /// A row's number if final rows are not counted.
    pub fn step_of_row(&self, row: u64) -> u64 {
        row - self.final_rows * self.of_row(row) as u64
    }

    /// The runs of rows that hold these steps, which count through all episodes.
    pub fn rows_of_steps(&self, steps: Range<u64>) -> Vec<Range<u64>> {
        if self.final_rows == 0 {
            return vec![steps];
        }
        let runs = (0..self.numbers.len()).map(|episode| {
            let rows = self.rows(episode);
            let skipped = self.final_rows * episode as u64;
            rows.start.max(steps.start + skipped)..rows.end.min(steps.end + skipped)
        });
        runs.filter(|run| !run.is_empty()).collect()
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
            let own = self.span(episode);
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

    /// As [`Self::blame`], if the rows lie within one episode.
    pub fn blame_rows(&self, rows: &Range<u64>) -> impl Fn(Error) -> Error + use<> {
        let episode = self.of_row(rows.start);
        let number = (rows.end <= self.span(episode).end).then(|| self.numbers[episode]);
        move |error| number.into_iter().fold(error, Error::in_episode)
    }
}
