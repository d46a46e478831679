//! From a plan and its rows to a batch.

use super::bind::Sampler;
use super::pipeline::Convert;
use super::rows::Rows;
use super::schema::Output;
use super::token::Anchor;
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

        for pipeline in &self.pipelines {
            let mut mask = pipeline.mask.as_ref().map(|output| new(output, None)).transpose()?;
            let mut values;
            if let Convert::Text(text) = &pipeline.convert {
                let texts = pipeline.texts(text, &planned, &mut rows)?;
                if let Some((tokens, mask)) = text.tokens.as_ref().zip(mask.as_mut()) {
                    values = new(&pipeline.values, None)?;
                    tokens.write(&texts, values.bytes.as_mut(), mask.bytes.as_mut());
                } else {
                    let mut bytes = Vec::new();
                    texts.iter().for_each(|text| push_text(&mut bytes, text.as_bytes()));
                    values = new(&pipeline.values, Some(bytes.len()))?;
                    values.bytes.as_mut().copy_from_slice(&bytes);
                }
            } else {
                values = new(&pipeline.values, None)?;
                pipeline.write_values(&planned, &mut rows, values.bytes.as_mut())?;
                mask.iter_mut().for_each(|mask| pipeline.write_slot_flags(mask.shape[1] as usize, mask.bytes.as_mut()));
            }
            batch.extend(mask);
            if let Some((masking, output)) = &pipeline.masking {
                let mut labels = new(output, None)?;
                pipeline.mask_tokens(masking, &planned, values.bytes.as_mut(), labels.bytes.as_mut());
                batch.push(labels);
            }
            batch.push(values);
            if let Some(output) = &pipeline.is_pad {
                let mut flags = new(output, None)?;
                pipeline.window.mark_all_padding(anchors, flags.bytes.as_mut());
                batch.push(flags);
            }
            if let Some(dropout) = &pipeline.dropout {
                let mut flags = new(&dropout.flags, None)?;
                let windows = flags.bytes.as_mut().chunks_exact_mut(pipeline.window.len());
                windows
                    .zip(pipeline.window.anchors(anchors))
                    .for_each(|(flags, anchor)| dropout.mark(&planned, anchor, flags));
                batch.push(flags);
            }
        }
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
