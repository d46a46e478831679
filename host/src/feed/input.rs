//! Where the rows of one of the core's inputs come from.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use epifeed_core::{Input, Read, Sampler};

use crate::bind::BoundDataset;
use crate::source::{Source, has_items};
use crate::storage::{Location, Shelf};

pub(crate) struct BoundInput {
    pub source: Arc<dyn Source>,
    pub sampler: Arc<Sampler>,
    pub input: Input,
    /// How warnings name its dataset.
    pub label: Option<Arc<str>>,
    pub has_items: bool,
    /// Its rows are read afresh for every sample.
    pub is_direct: bool,
    /// Where its first rows lie, which stands for all.
    pub location: Location,
    /// Of the episodes that samples come from.
    pub steps: u64,
    pub usual_row_bytes: usize,
    /// Its place in the disk cache, if there is one and its rows go through the caches.
    pub shelf: Option<Shelf>,
    largest_row_bytes: AtomicUsize,
}

impl BoundInput {
    pub fn new(dataset: &BoundDataset, input: &Input) -> Self {
        let BoundDataset { source, sampler, catalog, label, .. } = dataset;
        let field = &catalog.fields[input.field];
        let first = sampler.episodes().first().and_then(|&episode| source.location(input.field, episode as usize).ok());
        let episodes = sampler.episodes().iter().map(|&episode| source.episodes().rows(episode as usize));
        Self {
            source: source.clone(),
            sampler: sampler.clone(),
            input: input.clone(),
            label: label.clone(),
            has_items: has_items(field),
            is_direct: !has_items(field) && source.layout(input.field).is_direct,
            location: first.unwrap_or_default(),
            steps: episodes.map(|rows| rows.end - rows.start).sum(),
            usual_row_bytes: input.usual_bytes(field),
            shelf: None,
            largest_row_bytes: input.usual_bytes(field).into(),
        }
    }

    /// Where a read's rows lie among the dataset's.
    pub fn rows(&self, read: &Read) -> Range<u64> {
        let start = self.source.episodes().rows(read.episode as usize).start + read.start;
        start..start + u64::from(read.count)
    }

    /// A chunk may reach into episodes that the recipe leaves out, and a field may end before its episode does.
    pub fn uses(&self, row: u64) -> bool {
        let episode = self.source.episodes().of_row(row);
        self.sampler.episodes().binary_search(&(episode as u32)).is_ok()
            && self.source.rows_of(self.input.field, episode).contains(&row)
    }

    /// What to reckon with for a row that has not been read. Pictures that keep their stored size may vary.
    pub fn largest_row_bytes(&self) -> u64 {
        self.largest_row_bytes.load(Ordering::Relaxed) as u64
    }

    pub fn note_row(&self, bytes: usize) {
        if bytes as u64 > self.largest_row_bytes() {
            self.largest_row_bytes.fetch_max(bytes, Ordering::Relaxed);
        }
    }
}
