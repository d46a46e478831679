//! One field's part of a batch.

use super::mask::TokenMasking;
use super::numbers::Scratch;
use super::pipeline::{Convert, Pipeline};
use super::rows::{Rows, Source};
use super::stack::Places;
use super::text::Text;
use super::token::{Anchor, PlannedBatch};
use crate::catalog::elements;
use crate::error::{Error, Result};
use crate::fill::repeat_into;
use crate::window::Run;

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
            if let Convert::Arithmetic(arithmetic) = &self.convert {
                if !self.references.is_empty() {
                    scratch.set_reference(&self.references, rows.take(&self.references, 1)?);
                }
                if !self.episode_sources.is_empty() {
                    let count = self.window.whole(anchor);
                    arithmetic.summarize(
                        &self.episode_sources,
                        rows.take(&self.episode_sources, count)?,
                        count,
                        &mut scratch,
                    );
                }
                scratch.noise =
                    arithmetic.has_noise().then(|| planned.draws(&format!("state noise:{}", self.values.name), anchor));
            }
            self.draw_drops(planned, anchor, &mut dropped);
            let mut flags = dropped.iter();
            for (position, &run) in self.window.runs.iter().enumerate() {
                let out = places.next(run.len as usize * self.step_bytes);
                if !self.skips(position, &dropped) {
                    let clipped = self.window.clip(run, anchor);
                    clipped.fill(out, self.step_bytes, self.fill_value.as_ref(), |out| {
                        let rows = rows.take(&self.sources, clipped.count)?;
                        if let Some(steps) = &self.picture {
                            let picture = steps.finish(rows[0], &self.values.name, planned, anchor, position)?;
                            let source = Source { row_bytes: picture.len(), ..self.sources[0] };
                            self.write_steps(&[source], &[&picture], &mut scratch, out);
                        } else {
                            self.write_steps(&self.sources, rows, &mut scratch, out);
                        }
                        Ok(())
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

    #[inline]
    fn write_steps(&self, sources: &[Source], rows: &[&[u8]], scratch: &mut Scratch, out: &mut [u8]) {
        match &self.convert {
            Convert::Copy if rows.len() == 1 && rows[0].len() == out.len() => out.copy_from_slice(rows[0]),
            Convert::Widen if rows.len() == 1 && rows[0].len() / sources[0].dtype.size() == out.len() / 8 => {
                sources[0].dtype.widen(rows[0], out)
            }
            Convert::Lookup(lookup) => lookup.write(rows[0], out),
            _ if out.is_empty() => {}
            Convert::Arithmetic(arithmetic) => {
                for (index, out) in out.chunks_exact_mut(self.step_bytes).enumerate() {
                    arithmetic.compute(sources, rows, index, self.normalizer.as_ref(), scratch);
                    self.store(&scratch.values, out);
                }
            }
            convert => {
                for (index, mut out) in out.chunks_exact_mut(self.step_bytes).enumerate() {
                    let mut next = |bytes: usize| out.split_off_mut(..bytes).expect("`width` holds every source");
                    for (source, rows) in sources.iter().zip(rows) {
                        let row = &rows[index * source.row_bytes..][..source.row_bytes];
                        match convert {
                            Convert::Widen => source.dtype.widen(row, next(row.len() / source.dtype.size() * 8)),
                            _ => next(row.len()).copy_from_slice(row),
                        }
                    }
                    out.fill(0);
                }
            }
        }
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
            for (position, &run) in self.window.runs.iter().enumerate() {
                if self.window.clip(run, anchor).count == 0 {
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
    pub(super) fn write_slot_flags(&self, width: usize, out: &mut [u8]) {
        let mut flags = vec![0; width];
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
            self.window.mark_padding(anchor, &mut padded);
            masking.apply(tokens.as_chunks_mut().0, labels.as_chunks_mut().0, &padded, planned.draws(&label, anchor));
        }
    }
}
