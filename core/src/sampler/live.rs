//! One field at a robot's present step, made by the same code as a batch.

use std::borrow::Cow;

use super::bind::Sampler;
use super::parts::{Place, WindowPart};
use super::picture::Picture;
use super::pipeline::{Convert, Pipeline};
use super::plan::Read;
use super::rows::{Rows, Source};
use super::schema::{Input, Output};
use super::token::{Anchor, PlannedBatch};
use crate::catalog::elements;
use crate::error::Result;
use crate::pixel::Frame;
use crate::recipe::Boundary;
use crate::tensor::Tensor;

/// Which steps a field holds, as seen from the present one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reach {
    /// None more than so many back, but for the episode's first.
    Past(u64),
    /// One that stands for what the episode is to achieve.
    Goal,
    /// Some that have not come yet.
    Future,
}

#[derive(Clone, Copy)]
pub(crate) struct LiveField<'a>(&'a Pipeline);

/// An evaluation's fields, for steps that come one at a time.
#[derive(Debug)]
pub(crate) struct LiveSampler {
    pipelines: Vec<Pipeline>,
    pub inputs: Vec<LiveInput>,
}

#[derive(Debug)]
pub(crate) struct LiveInput {
    /// The position of the stored field in the catalog.
    pub field: usize,
    picture: Option<Picture>,
}

impl LiveSampler {
    /// Gives each picture field an input of its own, which does all of its steps. Those draw nothing here, so a frame
    /// goes through them once, and not again for each window that holds it.
    pub fn new(evaluation: Sampler) -> Self {
        let plain = |input: &Input| LiveInput { field: input.field, picture: None };
        let mut inputs = Vec::from_iter(evaluation.inputs().iter().map(plain));
        let mut pipelines = evaluation.pipelines;
        for pipeline in &mut pipelines {
            let Some(picture) = pipeline.picture.take() else { continue };
            let source = &mut pipeline.sources[0];
            let field = inputs[source.input as usize].field;
            let row_bytes = elements(&picture.shape()) as usize * source.dtype.size();
            *source = Source { input: inputs.len() as u32, row_bytes, varies: false, ..*source };
            inputs.push(LiveInput { field, picture: Some(picture) });
        }
        Self { pipelines, inputs }
    }

    pub fn fields(&self) -> impl Iterator<Item = LiveField<'_>> {
        self.pipelines.iter().map(LiveField)
    }
}

impl LiveInput {
    /// Turns a frame into its row.
    pub fn prepare(&self, frame: &Frame) -> Result<Vec<u8>> {
        let picture = self.picture.as_ref().expect("fields of pictures read only their own inputs");
        let prepared = picture.preparation.apply(frame)?;
        let planned = present(0, 0);
        let finished = match picture.finish(&prepared, "", &planned, &planned.anchors[0], 0)? {
            Cow::Owned(finished) => Some(finished),
            Cow::Borrowed(_) => None,
        };
        Ok(finished.unwrap_or(prepared))
    }
}

fn inputs(sources: &[Source]) -> impl Iterator<Item = u32> + Clone {
    sources.iter().map(|source| source.input)
}

/// `first` is the step at which the field's history begins.
fn present(step: u64, first: u64) -> PlannedBatch {
    let end = step + 1;
    let anchor =
        Anchor { episode: 0, episode_number: 0, episode_steps: end, step, first, end, occurrence: 0, is_live: true };
    PlannedBatch { seed: 0, epoch: 0, anchors: vec![anchor] }
}

impl<'a> LiveField<'a> {
    pub fn name(self) -> &'a str {
        &self.0.values.name
    }

    /// The inputs that give its own steps.
    pub fn sources(self) -> impl Iterator<Item = u32> + Clone {
        inputs(&self.0.sources)
    }

    /// The inputs whose present step it is relative to.
    pub fn references(self) -> impl Iterator<Item = u32> + Clone {
        inputs(self.0.references())
    }

    pub fn reach(self) -> Reach {
        let mut back = 0;
        for &WindowPart { place, len, is_filler } in &self.0.window.parts {
            let (earliest, latest) = match place {
                _ if is_filler => continue,
                Place::Offset(offset) => (offset, offset + i64::from(len) - 1),
                Place::Blend(offset, _) => (offset, offset + 1),
                Place::Boundary(Boundary::First) => continue,
                Place::Boundary(Boundary::Last) | Place::Future(_) if self.0.sources.is_empty() => {
                    return Reach::Future;
                }
                Place::Boundary(Boundary::Last) | Place::Future(_) => return Reach::Goal,
            };
            if latest > 0 {
                return Reach::Future;
            }
            back = earliest.unsigned_abs().max(back);
        }
        if matches!(self.0.convert, Convert::Boundary(Boundary::Last)) { Reach::Future } else { Reach::Past(back) }
    }

    /// The rows that it needs at `step`, with those of [`Self::references`] first.
    pub fn reads(self, step: u64, first: u64) -> Vec<Read> {
        let mut reads = Vec::new();
        self.0.plan(&present(step, first), &mut reads);
        reads
    }

    /// Its tensors at `step`, without a batch axis. `rows` has an entry for each of [`Self::reads`].
    pub fn tensors(self, step: u64, first: u64, rows: &[&[u8]]) -> Result<Vec<Tensor>> {
        let planned = present(step, first);
        let new = |output: &Output, length: Option<usize>| {
            let bytes = vec![0; length.unwrap_or(output.bytes() as usize)];
            Ok(Tensor { name: output.name.clone(), dtype: output.dtype, shape: output.shape.clone(), bytes })
        };
        let mut tensors = Vec::from_iter(self.0.value_tensors(&planned, &mut Rows(rows), new)?.into_iter().flatten());
        self.0.add_marks(&planned, new, &mut tensors)?;
        // Nothing says how far away a robot's goal is.
        tensors.retain(|tensor| self.0.offset.as_ref().is_none_or(|offset| offset.name != tensor.name));
        Ok(tensors)
    }

    /// Takes values with any leading axes, and a row of each of [`Self::references`]. Returns the stored shape and values.
    pub fn restore(self, shape: &[u64], values: Vec<f64>, references: &[&[u8]]) -> Result<(Vec<u64>, Vec<f64>)> {
        self.0.restore(shape, values, references)
    }
}
