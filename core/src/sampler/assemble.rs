//! From a plan and its rows to a batch.

use super::bind::Sampler;
use super::pipeline::{Convert, Pipeline};
use super::rows::Rows;
use super::schema::Output;
use super::token::{Anchor, PlannedBatch};
use crate::catalog::elements;
use crate::error::{Error, Result};
use crate::tensor::{Tensor, push_text};

impl Sampler {
    /// Builds a batch, sorted by name, from one slice of rows for each read of the plan.
    ///
    /// `allocate` returns a buffer of the given length. It may hold anything: every byte is written.
    pub fn assemble<B: AsMut<[u8]>>(
        &self,
        token: &[u8],
        rows: &[&[u8]],
        mut allocate: impl FnMut(usize) -> B,
    ) -> Result<Vec<Tensor<B>>> {
        self.assemble_into(token, rows, |_, length| allocate(length))
    }

    /// As [`Self::assemble`], but `place` is told which output the buffer is for.
    pub(crate) fn assemble_into<B: AsMut<[u8]>>(
        &self,
        token: &[u8],
        rows: &[&[u8]],
        mut place: impl FnMut(&Output, usize) -> B,
    ) -> Result<Vec<Tensor<B>>> {
        let planned = self.open_token(token)?;
        let anchors = &planned.anchors[..];
        let mut rows = Rows(rows);
        let samples = (anchors.len() / self.anchors_per_sample()) as u64;
        let mut batch = Vec::with_capacity(3 + 3 * self.pipelines.len());
        let mut new = |output: &Output, bytes: Option<usize>| {
            let fixed = usize::try_from(output.bytes().saturating_mul(samples));
            let length = bytes.or(fixed.ok()).ok_or_else(|| Error::Data("the batch is too large".into()))?;
            let shape = [&[samples][..], &output.shape].concat();
            Ok::<_, Error>(Tensor {
                name: output.name.clone(),
                dtype: output.dtype,
                shape,
                bytes: place(output, length),
            })
        };

        let mut stacked = self.stack.as_ref().map(|stack| new(&stack.output, None)).transpose()?;
        for pipeline in &self.pipelines {
            if let Some((stack, tensor)) = self.stack.as_ref().zip(stacked.as_mut())
                && let Some(position) = stack.position(&pipeline.values)
            {
                pipeline.write_runs(
                    &planned,
                    &mut rows,
                    stack.places(position, pipeline.step_bytes, tensor.bytes.as_mut()),
                )?;
            } else {
                batch.extend(pipeline.value_tensors(&planned, &mut rows, &mut new)?.into_iter().flatten());
            }
            pipeline.add_marks(&planned, &mut new, &mut batch)?;
        }
        batch.extend(stacked);
        let indices: [&dyn Fn(&Anchor) -> i64; 3] =
            [&|anchor| anchor.episode_number, &|anchor| anchor.step as i64, &|anchor| {
                (anchor.episode % self.variants).into()
            }];
        for (output, index) in self.indices.iter().zip(indices) {
            let mut tensor = new(output, None)?;
            let every = self.anchors_per_sample() / elements(&output.shape) as usize;
            let slots = tensor.bytes.as_mut().as_chunks_mut().0.iter_mut().zip(anchors.iter().step_by(every));
            slots.for_each(|(slot, anchor)| *slot = index(anchor).to_le_bytes());
            batch.push(tensor);
        }
        if !rows.0.is_empty() {
            return Err(Rows::mismatch());
        }
        batch.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(batch)
    }
}

impl Pipeline {
    /// Its values, and any mask and labels. `new` makes an output's tensor, of a given length if it is text.
    pub(super) fn value_tensors<B: AsMut<[u8]>>(
        &self,
        planned: &PlannedBatch,
        rows: &mut Rows<'_>,
        mut new: impl FnMut(&Output, Option<usize>) -> Result<Tensor<B>>,
    ) -> Result<[Option<Tensor<B>>; 3]> {
        let mut mask = self.mask.as_ref().map(|output| new(output, None)).transpose()?;
        let mut values;
        if let Convert::Text(text) = &self.convert {
            let texts = self.texts(text, planned, rows)?;
            if let Some((tokens, mask)) = text.tokens.as_ref().zip(mask.as_mut()) {
                values = new(&self.values, None)?;
                tokens.write(&texts, values.bytes.as_mut(), mask.bytes.as_mut());
            } else {
                let mut bytes = Vec::new();
                texts.iter().for_each(|text| push_text(&mut bytes, text.as_bytes()));
                values = new(&self.values, Some(bytes.len()))?;
                values.bytes.as_mut().copy_from_slice(&bytes);
            }
        } else {
            values = new(&self.values, None)?;
            self.write_values(planned, rows, values.bytes.as_mut())?;
            mask.iter_mut().for_each(|mask| self.write_slot_flags(mask.bytes.as_mut()));
        }
        let mut labels = None;
        if let Some((masking, output)) = &self.masking {
            let labels = labels.insert(new(output, None)?);
            self.mask_tokens(masking, planned, values.bytes.as_mut(), labels.bytes.as_mut());
        }
        Ok([Some(values), mask, labels])
    }

    /// Appends the tensors that say what its steps are: padding, dropped, or how far ahead.
    pub(super) fn add_marks<B: AsMut<[u8]>>(
        &self,
        planned: &PlannedBatch,
        mut new: impl FnMut(&Output, Option<usize>) -> Result<Tensor<B>>,
        batch: &mut Vec<Tensor<B>>,
    ) -> Result<()> {
        if let Some(output) = &self.is_pad {
            let mut flags = new(output, None)?;
            self.window.mark_all_padding(planned, flags.bytes.as_mut());
            batch.push(flags);
        }
        if let Some(dropout) = &self.dropout {
            let mut flags = new(&dropout.flags, None)?;
            let windows = flags.bytes.as_mut().chunks_exact_mut(self.window.len());
            for (flags, anchor) in windows.zip(self.window.anchors(&planned.anchors)) {
                dropout.mark(planned, anchor, flags);
            }
            batch.push(flags);
        }
        if let Some(output) = &self.offset {
            let mut offsets = new(output, None)?;
            for (slot, anchor) in offsets.bytes.as_mut().as_chunks_mut().0.iter_mut().zip(&planned.anchors) {
                *slot = self.window.parts[0].place.offset(planned, anchor).to_le_bytes();
            }
            batch.push(offsets);
        }
        Ok(())
    }
}
