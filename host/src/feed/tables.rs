//! Small columns, kept in memory as flat arrays so that a window is one slice.
//!
//! Each segment is read when first needed. From then on reading it takes no lock, and forked
//! workers share its pages.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use epifeed_core::Read;
use once_cell::race::OnceBox;

use super::member::Supply;
use crate::Result;
use crate::meter::{self, Stage};
use crate::source::{Segment, Source};
use crate::sync::{PerProcess, lock};
use crate::watch::Watch;

/// Larger rows, such as point clouds, go through the cache like pictures.
const MAX_ROW_BYTES: usize = 4096;
const LOCKS: usize = 32;

struct Part {
    source: Arc<dyn Source>,
    field: usize,
    segment: Segment,
    bytes: OnceBox<Vec<u8>>,
    /// It holds bad data. Its rows are read sample by sample, so that only those that touch the damage fail.
    is_spoilt: AtomicBool,
}

struct Column {
    row_bytes: usize,
    /// For each episode of the catalog that the recipe uses, its part and its first row there.
    places: Vec<(u32, u64)>,
}

pub(super) struct Tables {
    /// For each input, its column if it is held here.
    columns: Vec<Option<Column>>,
    parts: Vec<Part>,
    loaded: AtomicUsize,
    /// Keep threads from reading the same part twice.
    loading: PerProcess<[Mutex<()>; LOCKS]>,
}

impl Tables {
    /// Takes on the small columns that are not direct, while they fit in `budget`.
    pub fn new(supplies: &[Supply], mut budget: u64, watch: &Watch) -> Result<Self> {
        let (mut columns, mut parts) = (Vec::new(), Vec::new());
        for Supply { source, sampler, input, has_items, is_direct, .. } in supplies {
            let small = input.row_bytes.filter(|&bytes| bytes <= MAX_ROW_BYTES && !is_direct && !has_items);
            let segments = small.map_or(Ok(Vec::new()), |_| source.segments(input.field, sampler.episodes(), watch))?;
            let rows: u64 = segments.iter().map(|segment| segment.rows.end - segment.rows.start).sum();
            let Some(row_bytes) = small.filter(|&bytes| rows.saturating_mul(bytes as u64) <= budget) else {
                columns.push(None);
                continue;
            };
            budget -= rows * row_bytes as u64;
            let mut places = vec![(0, 0); source.catalog().episodes.len()];
            for segment in segments {
                for &episode in &segment.episodes {
                    let first = source.episodes().rows(episode as usize).start - segment.rows.start;
                    places[episode as usize] = (parts.len() as u32, first);
                }
                let (bytes, is_spoilt) = Default::default();
                parts.push(Part { source: source.clone(), field: input.field, segment, bytes, is_spoilt });
            }
            columns.push(Some(Column { row_bytes, places }));
        }
        Ok(Self { columns, parts, loaded: AtomicUsize::new(0), loading: PerProcess::default() })
    }

    pub fn holds(&self, input: u32) -> bool {
        self.columns[input as usize].is_some()
    }

    fn is_loaded(&self) -> bool {
        self.loaded.load(Ordering::Acquire) == self.parts.len()
    }

    /// Whether every input is held here and has been read.
    pub fn is_complete(&self) -> bool {
        self.is_loaded() && self.columns.iter().all(Option::is_some)
    }

    /// Reads the parts that `reads` need.
    pub fn load(&self, reads: &[Read], watch: &Watch) -> Result<()> {
        if self.is_loaded() {
            return Ok(());
        }
        let needed = reads
            .iter()
            .filter_map(|read| Some(self.columns[read.input as usize].as_ref()?.places[read.episode as usize].0));
        // First those that no other thread is busy with, then the rest.
        for (number, patient) in needed.clone().map(|part| (part, false)).chain(needed.map(|part| (part, true))) {
            let Part { source, field, segment, bytes, is_spoilt } = &self.parts[number as usize];
            let is_settled = || bytes.get().is_some() || is_spoilt.load(Ordering::Acquire);
            if is_settled() {
                continue;
            }
            let mutex = &self.loading.get()[number as usize % LOCKS];
            let guard = if patient { Some(lock(mutex)) } else { mutex.try_lock().ok() };
            if guard.is_some() && !is_settled() {
                watch.check()?;
                let read = || watch.attend(|| source.read_rows(*field, segment.rows.clone(), watch));
                match meter::timed(Stage::Decoding, read) {
                    Err(error) if error.is_bad_data() => is_spoilt.store(true, Ordering::Release),
                    rows => {
                        bytes.set(Box::new(rows?)).ok();
                        self.loaded.fetch_add(1, Ordering::Release);
                    }
                }
            }
        }
        Ok(())
    }

    /// A read's rows, if its input is held here and has been loaded.
    #[inline]
    pub fn rows(&self, read: &Read) -> Option<&[u8]> {
        let Column { row_bytes, places } = self.columns[read.input as usize].as_ref()?;
        let (part, first) = places[read.episode as usize];
        Some(
            &self.parts[part as usize].bytes.get()?[(first + read.start) as usize * row_bytes..]
                [..read.count as usize * row_bytes],
        )
    }
}
