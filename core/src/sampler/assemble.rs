//! From a plan and its rows to a batch.

use super::compile::{Pipeline, Source};
use super::convert::{Convert, decode_row};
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
        let mut batch = Vec::with_capacity(2 + 3 * self.pipelines.len());
        let mut add = |output: &Output, bytes: Option<usize>, write: &mut dyn FnMut(&mut [u8]) -> Result<()>| {
            let fixed = usize::try_from(output.bytes().saturating_mul(anchors.len() as u64));
            let length = bytes.or(fixed.ok()).ok_or_else(|| Error::Data("the batch is too large".into()))?;
            let mut bytes = allocate(length);
            write(bytes.as_mut())?;
            let shape = [&[anchors.len() as u64][..], &output.shape].concat();
            batch.push(Tensor { name: output.name.clone(), dtype: output.dtype, shape, bytes });
            Ok(())
        };

        for pipeline in &self.pipelines {
            if let Convert::Text(labels) = &pipeline.convert {
                let texts = pipeline.texts(labels.as_deref(), anchors, &mut rows)?;
                add(&pipeline.values, Some(texts.len()), &mut |out| {
                    out.copy_from_slice(&texts);
                    Ok(())
                })?;
            } else {
                add(&pipeline.values, None, &mut |out| pipeline.write_values(&planned, &mut rows, out))?;
            }
            if let Some(output) = &pipeline.is_pad {
                add(output, None, &mut |out| {
                    pipeline.write_padding_flags(anchors, out);
                    Ok(())
                })?;
            }
            if let Some(output) = &pipeline.mask {
                let real = elements(&pipeline.unpadded_shape);
                add(output, None, &mut |out| {
                    out.iter_mut()
                        .zip((0..output.shape[0]).cycle())
                        .for_each(|(flag, slot)| *flag = u8::from(slot < real));
                    Ok(())
                })?;
            }
        }
        let indices: [fn(&Anchor) -> i64; 2] = [|anchor| anchor.episode_number, |anchor| anchor.step as i64];
        for (output, index) in self.indices.iter().zip(indices) {
            add(output, None, &mut |out| {
                out.as_chunks_mut()
                    .0
                    .iter_mut()
                    .zip(anchors)
                    .for_each(|(out, anchor)| *out = index(anchor).to_le_bytes());
                Ok(())
            })?;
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
        for anchor in &planned.anchors {
            if !self.references.is_empty() {
                decode_row(&self.references, rows.take(&self.references, 1)?, 0, &mut scratch.reference);
            }
            // One box serves the whole window, so that the crop adds no motion.
            let crop = crop.as_ref().map(|(cropper, label)| (cropper, cropper.draw(|| planned.draws(label, anchor))));
            for run in &self.runs {
                let clipped = run.clip(anchor.step, anchor.episode_steps, self.pad);
                let out = out.split_off_mut(..run.len as usize * self.step_bytes).expect("sized from the runs");
                clipped.fill(out, self.step_bytes, self.pad, |out| {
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
                            next(source.row_bytes)
                                .copy_from_slice(&rows[index * source.row_bytes..][..source.row_bytes]);
                        }
                    }
                    out.fill(0);
                }
            }
        }
    }

    fn texts(&self, labels: Option<&[String]>, anchors: &[Anchor], rows: &mut Rows) -> Result<Vec<u8>> {
        let mut texts = Vec::new();
        for anchor in anchors {
            for run in &self.runs {
                if run.clip(anchor.step, anchor.episode_steps, self.pad).count == 0 {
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

    fn write_padding_flags(&self, anchors: &[Anchor], mut out: &mut [u8]) {
        for anchor in anchors {
            for run in &self.runs {
                let flags = out.split_off_mut(..run.len as usize).expect("sized from the runs");
                run.clip(anchor.step, anchor.episode_steps, self.pad).mark_padding(flags);
            }
        }
    }
}

#[derive(Default)]
struct Scratch {
    values: Vec<f64>,
    reference: Vec<f64>,
}
