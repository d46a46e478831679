//! Small columns, kept in memory as flat arrays so that a window is one slice.
//!
//! Each segment is read when first needed. From then on reading it takes no lock, and forked
//! workers share its pages.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use epifeed_core::Read;
use once_cell::race::OnceBox;

use super::claims::Claims;
use super::input::BoundInput;
use crate::Result;
use crate::runtime::Context;
use crate::runtime::meter::Stage;
use crate::runtime::sync::PerProcess;
use crate::source::{Segment, Source};

/// Larger rows, such as point clouds, go through the cache like pictures.
const MAX_ROW_BYTES: usize = 4096;

struct Part {
    source: Arc<dyn Source>,
    field: usize,
    segment: Segment,
    bytes: OnceBox<Vec<u8>>,
    /// It holds bad data. Its rows are read sample by sample, so that only those that touch the damage fail.
    is_damaged: AtomicBool,
}

impl Part {
    fn is_unread(&self) -> bool {
        self.bytes.get().is_none() && !self.is_damaged.load(Ordering::Acquire)
    }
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
    claims: PerProcess<Claims<u32>>,
}

impl Tables {
    /// Takes on the small columns that are not direct, while they fit in `budget`.
    pub fn new(inputs: &[BoundInput], mut budget: u64, context: &Context) -> Result<Self> {
        let mut columns = Vec::new();
        let mut parts = Vec::new();
        for BoundInput { source, sampler, input, has_items, is_direct, .. } in inputs {
            let small = input.row_bytes.filter(|&bytes| bytes <= MAX_ROW_BYTES && !is_direct && !has_items);
            let segments =
                small.map_or(Ok(Vec::new()), |_| source.segments(input.field, sampler.episodes(), context))?;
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
                let field = input.field;
                parts.push(Part {
                    source: source.clone(),
                    field,
                    segment,
                    bytes: OnceBox::new(),
                    is_damaged: false.into(),
                });
            }
            columns.push(Some(Column { row_bytes, places }));
        }
        Ok(Self { columns, parts, loaded: AtomicUsize::new(0), claims: PerProcess::default() })
    }

    pub fn holds(&self, input: u32) -> bool {
        self.columns[input as usize].is_some()
    }

    pub fn is_loaded(&self) -> bool {
        self.loaded.load(Ordering::Acquire) == self.parts.len()
    }

    /// Whether every input is held here and has been read.
    pub fn is_complete(&self) -> bool {
        self.is_loaded() && self.columns.iter().all(Option::is_some)
    }

    /// By the numbers of parts.
    pub fn claims(&self) -> &Claims<u32> {
        self.claims.get()
    }

    /// The parts that `reads` need and nobody has read, sorted and each once.
    pub fn unread_parts(&self, reads: &[Read]) -> Vec<u32> {
        if self.is_loaded() {
            return Vec::new();
        }
        let part = |read: &Read| Some(self.columns[read.input as usize].as_ref()?.places[read.episode as usize].0);
        let mut unread =
            Vec::from_iter(reads.iter().filter_map(part).filter(|&part| self.parts[part as usize].is_unread()));
        unread.sort_unstable();
        unread.dedup();
        unread
    }

    /// Reads a part, unless that has been done.
    pub fn load(&self, part: u32, context: &Context) -> Result<()> {
        let part = &self.parts[part as usize];
        if !part.is_unread() {
            return Ok(());
        }
        match context.timed(Stage::Decoding, || part.source.read_rows(part.field, part.segment.rows.clone(), context)) {
            Err(error) if error.is_bad_data() => part.is_damaged.store(true, Ordering::Release),
            rows => {
                let is_first = part.bytes.set(Box::new(rows?)).is_ok();
                self.loaded.fetch_add(usize::from(is_first), Ordering::Release);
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
