//! From a field's values as a sample holds them back to stored ones.

use super::pipeline::Pipeline;
use super::relative::Reference;
use super::rows::Rows;
use crate::catalog::elements;
use crate::dtype::Dtype;
use crate::error::{Error, Result, require};
use crate::normalize::Normalizer;

impl Pipeline {
    /// A step's shape, with the time axis before it if each step has its own statistics.
    pub fn with_own_steps(&self, step: &[u64]) -> Vec<u64> {
        let is_per_step = self.normalizer.as_ref().is_some_and(Normalizer::is_per_step);
        is_per_step.then_some(self.window.len() as u64).into_iter().chain(step.iter().copied()).collect()
    }

    /// See [`super::Sampler::slots`].
    pub fn own_slots(&self, len: usize, from_a_batch: bool) -> Option<Vec<usize>> {
        let width = *self.values.shape.last()? as usize;
        let own = *self.unpadded_shape.last()? as usize;
        let is_padded = self.mask.is_some() && len == width && (from_a_batch || own != width);
        is_padded.then(|| self.slots.as_deref().map_or_else(|| Vec::from_iter(0..own), Vec::from))
    }

    /// Applies `subtract`, `divide` and the normalisation.
    pub fn scale(&self, values: &mut [f64]) {
        self.arithmetic().iter().for_each(|arithmetic| arithmetic.units.apply(values));
        self.normalizer.iter().for_each(|normalizer| normalizer.forward(values));
    }

    pub fn unscale(&self, values: &mut [f64]) {
        self.normalizer.iter().for_each(|normalizer| normalizer.inverse(values));
        self.arithmetic().iter().for_each(|arithmetic| arithmetic.units.undo(values));
    }

    /// Takes values with any leading axes, and returns the stored ones with their shape. `references` has a row of each
    /// of [`Self::references`].
    pub fn restore(&self, shape: &[u64], values: Vec<f64>, references: &[&[u8]]) -> Result<(Vec<u64>, Vec<f64>)> {
        let name = &self.values.name;
        require!(
            self.values.picture.is_none() && !self.sources.is_empty() && self.sources[0].dtype != Dtype::Text,
            "{name:?} cannot be restored; name a field of stored numbers"
        );
        let step_shape = &self.values.shape[self.window.axes.len()..];
        let wanted = self.with_own_steps(step_shape);
        if !shape.ends_with(&wanted) && !shape.ends_with(&self.with_own_steps(&self.unpadded_shape)) {
            return Err(Error::Data(format!(
                "the values of {name:?} have the shape {shape:?}; they must end in {wanted:?}, as they do in a sample"
            )));
        }
        let given_width = shape.last().map_or(1, |&width| width as usize);
        let mut values = match self.own_slots(given_width, true) {
            Some(slots) => {
                values.chunks(given_width.max(1)).flat_map(|step| slots.iter().map(|&slot| step[slot])).collect()
            }
            None => values,
        };
        self.unscale(&mut values);

        let refuse = |flaw: String| {
            Error::Data(format!("{name:?} cannot be restored: {flaw}; check the prediction and the last observation"))
        };
        if let Some(arithmetic) = self.arithmetic() {
            let mut reference = Reference::default();
            if let Some(relation) = &arithmetic.relation {
                relation.read(Rows(references).take(&relation.sources, 1)?, &mut reference).map_err(refuse)?;
            }
            let steps = values.chunks((elements(&self.unpadded_shape) as usize).max(1)).enumerate();
            let restore = |(at, step)| {
                arithmetic.restore(step, &reference).map_err(|flaw| refuse(format!("in row {at}, {flaw}")))
            };
            values = steps.map(restore).collect::<Result<Vec<_>>>()?.concat();
        }
        // A robot must never be sent a NaN or an infinity, which is what float32 would make of a huge value.
        if let Some(at) = values.iter().position(|&value| !(value as f32).is_finite()) {
            let width = elements(&self.stored_shape) as usize;
            return Err(refuse(format!("in row {}, dimension {} would be {:?}", at / width, at % width, values[at])));
        }
        Ok(([&shape[..shape.len() - step_shape.len()], &self.stored_shape].concat(), values))
    }
}
