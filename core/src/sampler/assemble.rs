//! From a plan and its rows to a batch.

use super::compile::{Pipeline, Source};
use super::convert::{Convert, decode_row};
use super::mask::Masker;
use super::plan::{Anchor, Planned};
use super::{Output, Sampler};
use crate::catalog::elements;
use crate::tensor::push_text;
use crate::{Error, Result, Tensor};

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
        let planned = self.open_token(token)?;
        let (anchors, mut rows) = (&planned.anchors[..], Rows(rows));
        let samples = (anchors.len() / self.anchors_a_sample()) as u64;
        let mut batch = Vec::with_capacity(3 + 3 * self.pipelines.len());
        let mut new = |output: &Output, bytes: Option<usize>| {
            let fixed = usize::try_from(output.bytes().saturating_mul(samples));
            let length = bytes.or(fixed.ok()).ok_or_else(|| Error::Data("the batch is too large".into()))?;
            let shape = [&[samples][..], &output.shape].concat();
            Ok::<_, Error>(Tensor { name: output.name.clone(), dtype: output.dtype, shape, bytes: allocate(length) })
        };

        for pipeline in &self.pipelines {
            let mut values;
            if let Convert::Text(labels) = &pipeline.convert {
                let texts = pipeline.texts(labels.as_deref(), anchors, &mut rows)?;
                values = new(&pipeline.values, Some(texts.len()))?;
                values.bytes.as_mut().copy_from_slice(&texts);
            } else {
                values = new(&pipeline.values, None)?;
                pipeline.write_values(&planned, &mut rows, values.bytes.as_mut())?;
            }
            if let Some((masker, output)) = &pipeline.masker {
                let mut labels = new(output, None)?;
                pipeline.mask_tokens(masker, &planned, values.bytes.as_mut(), labels.bytes.as_mut());
                batch.push(labels);
            }
            batch.push(values);
            if let Some(output) = &pipeline.is_pad {
                let mut flags = new(output, None)?;
                let windows = flags.bytes.as_mut().chunks_exact_mut(pipeline.window.len());
                windows.zip(anchors).for_each(|(flags, anchor)| pipeline.window.mark_padding(anchor, flags));
                batch.push(flags);
            }
            if let Some(output) = &pipeline.mask {
                let (mut flags, real) = (new(output, None)?, elements(&pipeline.unpadded_shape));
                let slots = flags.bytes.as_mut().iter_mut().zip((0..output.shape[0]).cycle());
                slots.for_each(|(flag, slot)| *flag = u8::from(slot < real));
                batch.push(flags);
            }
        }
        let indices: [&dyn Fn(&Anchor) -> i64; 3] =
            [&|anchor| anchor.episode_number, &|anchor| anchor.step as i64, &|anchor| {
                (anchor.episode % self.variants).into()
            }];
        for (output, index) in self.indices.iter().zip(indices) {
            let (mut tensor, every) = (new(output, None)?, self.anchors_a_sample() / elements(&output.shape) as usize);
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

/// The rows not yet used, in the order of the plan's reads.
struct Rows<'a>(&'a [&'a [u8]]);

impl<'a> Rows<'a> {
    /// `count` rows of each source.
    #[inline]
    fn take(&mut self, sources: &[Source], count: u32) -> Result<&'a [&'a [u8]]> {
        let taken = self.0.split_off(..sources.len()).ok_or_else(Self::mismatch)?;
        let fits = |(source, rows): (&Source, &&[u8])| {
            rows.len() == source.row_bytes * count as usize
                || (source.dtype == crate::Dtype::Text && source.row_bytes == 0)
        };
        if sources.iter().zip(taken).all(fits) { Ok(taken) } else { Err(Self::mismatch()) }
    }

    #[cold]
    fn mismatch() -> Error {
        Error::Data("the rows differ in number or size from those that the plan asked for".into())
    }
}

impl Pipeline {
    fn write_values(&self, planned: &Planned, rows: &mut Rows, mut out: &mut [u8]) -> Result<()> {
        let mut scratch = Scratch::default();
        let crop = self.cropper.as_ref().map(|cropper| (cropper, format!("crop:{}", self.values.name)));
        let cropped_bytes = elements(&self.unpadded_shape) as usize * self.sources[0].dtype.size();
        let mut cropped = vec![0; if crop.is_some() { cropped_bytes } else { 0 }];
        for anchor in self.window.anchors(&planned.anchors) {
            if !self.references.is_empty() {
                decode_row(&self.references, rows.take(&self.references, 1)?, 0, &mut scratch.reference);
            }
            // One box serves the whole window, so that the crop adds no motion.
            let crop = crop.as_ref().map(|(cropper, label)| (cropper, cropper.draw(|| planned.draws(label, anchor))));
            for &run in &self.window.runs {
                let clipped = self.window.clip(run, anchor);
                let out = out.split_off_mut(..run.len as usize * self.step_bytes).expect("sized from the runs");
                clipped.fill(out, self.step_bytes, self.filler.as_deref(), |out| {
                    let rows = rows.take(&self.sources, clipped.count)?;
                    match crop {
                        None => self.write_steps(&self.sources, rows, &mut scratch, out),
                        Some((cropper, region)) if matches!(self.convert, Convert::Copy) => {
                            cropper.apply(rows[0], region, out)?
                        }
                        Some((cropper, region)) => {
                            cropper.apply(rows[0], region, &mut cropped)?;
                            let source = Source { row_bytes: cropped_bytes, ..self.sources[0] };
                            self.write_steps(&[source], &[&cropped], &mut scratch, out);
                        }
                    }
                    Ok(())
                })?;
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
            convert => {
                for (index, mut out) in out.chunks_exact_mut(self.step_bytes).enumerate() {
                    let mut next = |bytes: usize| out.split_off_mut(..bytes).expect("`width` holds every source");
                    if let Convert::Arithmetic(arithmetic) = convert {
                        decode_row(sources, rows, index, &mut scratch.values);
                        let out = next(scratch.values.len() * self.values.dtype.size());
                        arithmetic.write(self, &mut scratch.values, &scratch.reference, out);
                    } else {
                        for (source, rows) in sources.iter().zip(rows) {
                            let row = &rows[index * source.row_bytes..][..source.row_bytes];
                            match convert {
                                Convert::Widen => source.dtype.widen(row, next(row.len() / source.dtype.size() * 8)),
                                _ => next(row.len()).copy_from_slice(row),
                            }
                        }
                    }
                    out.fill(0);
                }
            }
        }
    }

    fn texts(&self, labels: Option<&[String]>, anchors: &[Anchor], rows: &mut Rows) -> Result<Vec<u8>> {
        let mut texts = Vec::new();
        for anchor in self.window.anchors(anchors) {
            for &run in &self.window.runs {
                if self.window.clip(run, anchor).count == 0 {
                    push_text(&mut texts, b"");
                    continue;
                }
                let row = rows.take(&self.sources, 1)?[0];
                let text = match labels {
                    Some(labels) => {
                        labels.get(u32::from_le(bytemuck::pod_read_unaligned(row)) as usize).map(String::as_str)
                    }
                    None => str::from_utf8(row).ok(),
                };
                let text = text.ok_or_else(|| {
                    let Anchor { episode_number, step, .. } = anchor;
                    Error::Data(format!(
                        "{:?} has no valid text at step {step} of episode {episode_number}",
                        self.values.name
                    ))
                })?;
                push_text(&mut texts, text.as_bytes());
            }
        }
        Ok(texts)
    }

    fn mask_tokens(&self, masker: &Masker, planned: &Planned, tokens: &mut [u8], labels: &mut [u8]) {
        let (label, mut padded) = (format!("mask:{}", self.values.name), vec![0; self.window.len()]);
        let clip_bytes = self.window.len() * self.step_bytes;
        let clips = tokens.chunks_exact_mut(clip_bytes).zip(labels.chunks_exact_mut(clip_bytes));
        for ((tokens, labels), anchor) in clips.zip(self.window.anchors(&planned.anchors)) {
            self.window.mark_padding(anchor, &mut padded);
            masker.apply(tokens.as_chunks_mut().0, labels.as_chunks_mut().0, &padded, planned.draws(&label, anchor));
        }
    }
}

#[derive(Default)]
struct Scratch {
    values: Vec<f64>,
    reference: Vec<f64>,
}
