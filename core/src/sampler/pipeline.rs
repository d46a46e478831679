//! How one field of a sample is made: what planning and assembly both go by.

use super::columns::Columns;
use super::dropout::StepDropout;
use super::lookup::LookupTable;
use super::mask::TokenMasking;
use super::numbers::Arithmetic;
use super::picture::Picture;
use super::relative::Relation;
use super::rows::Source;
use super::schema::Output;
use super::text::Text;
use super::token::{Anchor, PlannedBatch};
use super::window::Window;
use crate::catalog::Catalog;
use crate::error::{Result, require};
use crate::fill::FillValue;
use crate::normalize::Normalizer;
use crate::recipe::{Boundary, Recipe};
use crate::window::Run;

/// From the rows of one step to its values in the batch.
#[derive(Debug)]
pub(super) enum Convert {
    /// The stored bytes, side by side.
    Copy,
    /// Whole numbers as int64.
    Widen,
    Lookup(LookupTable),
    Arithmetic(Box<Arithmetic>),
    /// Whether the step is this end of its episode.
    Boundary(Boundary),
    Text(Text),
}

/// How one field of a sample is made.
#[derive(Debug)]
pub(super) struct Pipeline {
    /// The inputs that are read at each step of the window.
    pub sources: Vec<Source>,
    /// Where the field's values lie in their rows.
    pub columns: Columns,
    /// Those of which the whole episode is read.
    pub episode_sources: Vec<Source>,
    pub window: Window,
    /// Absent where padding repeats the edge.
    pub fill_value: Option<FillValue>,
    pub dropout: Option<StepDropout>,
    pub picture: Option<Picture>,
    pub convert: Convert,
    pub normalizer: Option<Normalizer>,
    /// One step's shape before `poses` and `width` apply.
    pub stored_shape: Vec<u64>,
    /// One step's shape before `width` applies.
    pub unpadded_shape: Vec<u64>,
    /// Where each value goes within `width`, unless they keep their order at its start.
    pub slots: Option<Vec<usize>>,
    /// One step's size in `values`.
    pub step_bytes: usize,
    pub values: Output,
    pub is_pad: Option<Output>,
    /// For a step that is drawn, how far from the anchor it lies.
    pub offset: Option<Output>,
    pub mask: Option<Output>,
    pub masking: Option<(TokenMasking, Output)>,
}

impl Pipeline {
    pub fn arithmetic(&self) -> Option<&Arithmetic> {
        if let Convert::Arithmetic(arithmetic) = &self.convert { Some(arithmetic) } else { None }
    }

    pub fn relation(&self) -> Option<&Relation> {
        self.arithmetic()?.relation.as_ref()
    }

    /// The inputs whose anchor step `relative` goes by.
    pub fn references(&self) -> &[Source] {
        self.relation().map_or(&[], |relation| &relation.sources)
    }

    /// Writes one step's values to their places, and zeros to the rest.
    pub fn store(&self, values: &[f64], out: &mut [u8]) {
        let dtype = self.values.dtype;
        let size = self.values.dtype.size();
        if let Some(slots) = &self.slots {
            out.fill(0);
            slots.iter().zip(values).for_each(|(slot, &value)| dtype.encode(&[value], &mut out[slot * size..][..size]));
        } else {
            let (front, rest) = out.split_at_mut(values.len() * size);
            dtype.encode(values, front);
            rest.fill(0);
        }
    }

    /// Moves the values at the start of a step to their places, if they have some.
    pub fn move_to_slots(&self, step: &mut [u8]) {
        let Some(slots) = &self.slots else { return };
        let size = self.values.dtype.size();
        let packed = step[..slots.len() * size].to_vec();
        step.fill(0);
        for (slot, value) in slots.iter().zip(packed.chunks_exact(size)) {
            step[slot * size..][..size].copy_from_slice(value);
        }
    }

    /// Whether a step's values are one whole row's, in the same order.
    pub fn keeps_row_order(&self) -> bool {
        self.columns.is_one_row && self.slots.is_none()
    }

    pub fn outputs(&self) -> impl Iterator<Item = &Output> {
        let drawn =
            self.masking.iter().map(|(_, labels)| labels).chain(self.dropout.iter().map(|dropout| &dropout.flags));
        [&self.values].into_iter().chain(&self.is_pad).chain(&self.offset).chain(&self.mask).chain(drawn)
    }

    /// A row that an episode lacks may only become padding that is marked as such.
    pub fn require_rows(&self, catalog: &Catalog, episodes: &[u32], recipe: &Recipe) -> Result<()> {
        for &episode in episodes {
            let Some(rows) = self.window.rows(episode) else { break };
            let steps = catalog.episodes[episode as usize].steps;
            require!(
                rows > 0 || (self.window.marks_padding && !self.window.repeats_edge && self.episode_sources.is_empty()),
                "{} has none of it; leave the episode out, or give the field a window and a number as `pad`",
                catalog.describe(episode)
            );
            require!(
                self.window.marks_padding
                    || self.sources.is_empty()
                    || rows.saturating_add(recipe.anchors.drop_last) >= steps,
                "{} has {rows} rows of it for {steps} steps; set `anchors.drop_last`, or give the field `offsets`",
                catalog.describe(episode)
            );
        }
        Ok(())
    }

    /// Leaves a flag for each position of an anchor's window in `dropped`, or nothing without `drop`.
    pub fn draw_drops(&self, planned: &PlannedBatch, anchor: &Anchor, dropped: &mut Vec<u8>) {
        if let Some(dropout) = &self.dropout {
            dropped.resize(self.window.len(), 0);
            dropout.mark(planned, anchor, dropped);
        }
    }

    /// A dropped picture is never decoded. Each of its parts is one position.
    pub fn skips(&self, part: usize, dropped: &[u8]) -> bool {
        self.picture.is_some() && dropped.get(part) == Some(&1)
    }

    /// The usual field, which takes one run of one stored field and draws nothing, has shorter loops of its own.
    pub fn single_run(&self) -> Option<Run> {
        let reads_more = self.sources.len() != 1 || !self.references().is_empty() || !self.episode_sources.is_empty();
        self.window.as_run().filter(|_| !reads_more && self.dropout.is_none())
    }
}
