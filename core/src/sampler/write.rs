//! One field's part of a batch.

use super::columns::StoredStep;
use super::mask::TokenMasking;
use super::numbers::Scratch;
use super::pipeline::{Convert, Pipeline};
use super::poses::Flaw;
use super::rows::Rows;
use super::stack::Places;
use super::text::Text;
use super::token::{Anchor, PlannedBatch};
use crate::catalog::elements;
use crate::error::{Error, Result};
use crate::fill::repeat_into;
use crate::recipe::Boundary;
use crate::window::Run;

/// The steps that were read for one part of a window.
#[derive(Clone, Copy)]
struct StepsRead<'a> {
    anchor: &'a Anchor,
    /// The first of them, in the episode.
    start: u64,
    /// That of the second, where two are blended.
    share: f64,
    /// Of the part. Wherever it matters, each part is one position of the window.
    position: usize,
}

impl Pipeline {
    fn copy_runs(&self, run: Run, planned: &PlannedBatch, rows: &mut Rows, out: &mut [u8]) -> Result<()> {
        let windows = out.chunks_exact_mut(run.len as usize * self.step_bytes);
        for (anchor, out) in self.window.anchors(&planned.anchors).zip(windows) {
            let clipped = self.window.clip(run, anchor);
            clipped.fill(out, self.step_bytes, self.fill_value.as_ref(), |out| {
                rows.take(&self.sources[..1], clipped.count).map(|rows| out.copy_from_slice(rows[0]))
            })?;
        }
        Ok(())
    }

    pub(super) fn write_values(&self, planned: &PlannedBatch, rows: &mut Rows, out: &mut [u8]) -> Result<()> {
        if let (Some(run), Convert::Copy, None, [source]) =
            (self.single_run(), &self.convert, &self.picture, &self.sources[..])
            && self.keeps_row_order()
            && !source.varies
            && source.row_bytes == self.step_bytes
            && !out.is_empty()
        {
            return self.copy_runs(run, planned, rows, out);
        }
        self.write_runs(planned, rows, Places::packed(out))
    }

    pub(super) fn write_runs(&self, planned: &PlannedBatch, rows: &mut Rows, mut places: Places) -> Result<()> {
        let mut scratch = Scratch::default();
        let mut dropped = Vec::new();
        for anchor in self.window.anchors(&planned.anchors) {
            self.begin_window(planned, anchor, rows, &mut scratch)?;
            self.draw_drops(planned, anchor, &mut dropped);
            let mut flags = dropped.iter();
            for (position, &part) in self.window.parts.iter().enumerate() {
                let out = places.next(part.len as usize * self.step_bytes);
                if !self.skips(position, &dropped) {
                    let clipped = self.window.locate(part, planned, anchor);
                    let read = StepsRead { anchor, start: clipped.start, share: part.share(clipped), position };
                    clipped.fill(out, self.step_bytes, self.fill_value.as_ref(), |out| {
                        let rows = rows.take(&self.sources, clipped.count)?;
                        let Some(steps) = &self.picture else {
                            return self.write_steps(read, rows, &mut scratch, out);
                        };
                        let picture = steps.finish(rows[0], &self.values.name, planned, anchor, position)?;
                        self.write_steps(read, &[&picture], &mut scratch, out)
                    })?;
                }
                if let Some(dropout) = self.dropout.as_ref().filter(|_| self.step_bytes > 0) {
                    let steps =
                        out.chunks_exact_mut(self.step_bytes).zip(&mut flags).filter(|(_, dropped)| **dropped == 1);
                    steps.for_each(|(step, _)| dropout.fill_value.write(step, self.step_bytes));
                }
            }
        }
        Ok(())
    }

    /// Leaves what an anchor's steps share in the scratch.
    fn begin_window(
        &self,
        planned: &PlannedBatch,
        anchor: &Anchor,
        rows: &mut Rows,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let Some(arithmetic) = self.arithmetic() else { return Ok(()) };
        if let Some(relation) = &arithmetic.relation {
            let read = relation.read(rows.take(&relation.sources, 1)?, &mut scratch.reference);
            read.map_err(|flaw| self.flawed(anchor, anchor.step, flaw))?;
        }
        if !self.episode_sources.is_empty() {
            let count = self.window.whole(anchor);
            let summed = arithmetic.summarize(&self.columns, rows.take(&self.episode_sources, count)?, count, scratch);
            summed.map_err(|(step, flaw)| self.flawed(anchor, step as u64, flaw))?;
        }
        scratch.noise =
            arithmetic.has_noise().then(|| planned.draws(&format!("state noise:{}", self.values.name), anchor));
        Ok(())
    }

    #[cold]
    fn flawed(&self, anchor: &Anchor, step: u64, flaw: Flaw) -> Error {
        let name = &self.values.name;
        Error::Data(match anchor.is_live {
            true => format!("fields.{name}: at step {step} since the reset, {flaw}; check the values that were passed"),
            false => format!(
                "fields.{name}: at step {step} of episode {}, {flaw}; correct `poses`, or leave the episode out",
                anchor.episode_number
            ),
        })
    }

    #[inline]
    fn write_steps(&self, read: StepsRead, rows: &[&[u8]], scratch: &mut Scratch, out: &mut [u8]) -> Result<()> {
        let StepsRead { anchor, start, share, position } = read;
        let columns = &self.columns;
        match &self.convert {
            Convert::Copy if self.keeps_row_order() && rows[0].len() == out.len() => out.copy_from_slice(rows[0]),
            Convert::Widen
                if self.keeps_row_order() && rows[0].len() / self.sources[0].dtype.size() == out.len() / 8 =>
            {
                self.sources[0].dtype.widen(rows[0], out)
            }
            Convert::Lookup(lookup) => lookup.write(rows[0], out),
            _ if out.is_empty() => {}
            Convert::Arithmetic(arithmetic) => {
                for (index, out) in out.chunks_exact_mut(self.step_bytes).enumerate() {
                    let step = StoredStep { columns, rows, index, share };
                    let computed = arithmetic.compute(step, position, self.normalizer.as_ref(), scratch);
                    computed.map_err(|flaw| self.flawed(anchor, start + index as u64, flaw))?;
                    self.store(&scratch.values, out);
                }
            }
            Convert::Boundary(boundary) => {
                let marked = if *boundary == Boundary::First { anchor.first } else { anchor.episode_steps - 1 };
                for (step, out) in (start..).zip(out.chunks_exact_mut(self.step_bytes)) {
                    self.store(&[f64::from(step == marked)], out);
                }
            }
            convert => {
                for (index, out) in out.chunks_exact_mut(self.step_bytes).enumerate() {
                    let mut rest = &mut *out;
                    let mut next = |bytes: usize| rest.split_off_mut(..bytes).expect("`width` holds every value");
                    for (dtype, values) in columns.of_row(rows, index) {
                        match convert {
                            Convert::Widen => dtype.widen(values, next(values.len() / dtype.size() * 8)),
                            _ => next(values.len()).copy_from_slice(values),
                        }
                    }
                    rest.fill(0);
                    self.move_to_slots(out);
                }
            }
        }
        Ok(())
    }

    pub(super) fn texts<'a, 'r: 'a>(
        &self,
        text: &'a Text,
        planned: &PlannedBatch,
        rows: &mut Rows<'r>,
    ) -> Result<Vec<&'a str>> {
        let mut texts = Vec::new();
        let mut dropped = Vec::new();
        let name = &self.values.name;
        for anchor in self.window.anchors(&planned.anchors) {
            self.draw_drops(planned, anchor, &mut dropped);
            for (position, &part) in self.window.parts.iter().enumerate() {
                if self.window.locate(part, planned, anchor).count == 0 {
                    texts.push("");
                    continue;
                }
                let found =
                    text.of_row(rows.take(&self.sources, 1)?[0], || planned.draws(&format!("choose:{name}"), anchor));
                let found = found.ok_or_else(|| {
                    let Anchor { episode_number, step, .. } = anchor;
                    Error::Data(format!("{name:?} has no valid text at step {step} of episode {episode_number}"))
                })?;
                texts.push(if dropped.get(position) == Some(&1) { "" } else { found });
            }
        }
        Ok(texts)
    }

    /// Marks the places within `width` that hold values.
    pub(super) fn write_slot_flags(&self, out: &mut [u8]) {
        let mut flags = vec![0; self.step_bytes / self.values.dtype.size()];
        match &self.slots {
            Some(slots) => slots.iter().for_each(|&slot| flags[slot] = 1),
            None => flags[..elements(&self.unpadded_shape) as usize].fill(1),
        }
        repeat_into(&flags, out);
    }

    pub(super) fn mask_tokens(
        &self,
        masking: &TokenMasking,
        planned: &PlannedBatch,
        tokens: &mut [u8],
        labels: &mut [u8],
    ) {
        let label = format!("mask:{}", self.values.name);
        let mut padded = vec![0; self.window.len()];
        let clip_bytes = self.window.len() * self.step_bytes;
        let clips = tokens.chunks_exact_mut(clip_bytes).zip(labels.chunks_exact_mut(clip_bytes));
        for ((tokens, labels), anchor) in clips.zip(self.window.anchors(&planned.anchors)) {
            self.window.mark_padding(planned, anchor, &mut padded);
            masking.apply(tokens.as_chunks_mut().0, labels.as_chunks_mut().0, &padded, planned.draws(&label, anchor));
        }
    }
}
