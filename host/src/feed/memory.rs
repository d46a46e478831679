//! One batch's memory, divided among its slices and joined again without a copy.

use std::mem;
use std::sync::{Arc, Mutex};

use epifeed_core::{Dtype, Tensor};

use super::batcher::Batcher;
use crate::Result;
use crate::engine::{Batch, Buffer};
use crate::runtime::Context;
use crate::runtime::sync::lock;

/// A slice's part of each tensor whose size is known beforehand.
type Parts = Vec<(Arc<str>, Buffer)>;

pub(super) struct BatchMemory {
    /// Of each slice.
    samples: Vec<usize>,
    /// Taken only when the first slice is assembled, so that it is the memory that the consumer has just let go of,
    /// and may still be in the processor's cache.
    parts: Mutex<Option<Vec<Parts>>>,
}

impl BatchMemory {
    pub fn new(samples: Vec<usize>) -> Self {
        Self { samples, parts: Mutex::default() }
    }

    /// Gives the slice at this position the memory for each output, by name and length.
    pub fn allocator(&self, position: usize, batcher: &Batcher) -> impl FnMut(&str, usize) -> Buffer {
        let mut parts = mem::take(&mut lock(&self.parts).get_or_insert_with(|| self.divide(batcher))[position]);
        move |name, length| match parts.iter().position(|(own, _)| **own == *name) {
            Some(position) => parts.swap_remove(position).1,
            None => batcher.buffers.take(length),
        }
    }

    fn divide(&self, batcher: &Batcher) -> Vec<Parts> {
        let mut divided = Vec::from_iter(self.samples.iter().map(|_| Parts::new()));
        for output in batcher.feed.binding.mixture.outputs().into_iter().filter(|output| output.dtype != Dtype::Text) {
            let sample_bytes = output.bytes() as usize;
            let mut rest = batcher.buffers.take(self.samples.iter().sum::<usize>() * sample_bytes);
            for (parts, samples) in divided.iter_mut().zip(&self.samples) {
                parts.push((output.name.clone(), rest.split_to(samples * sample_bytes)));
            }
        }
        divided
    }
}

impl Batcher {
    /// The batch of these slices' tensors.
    pub(super) fn join(&self, slices: Vec<Vec<Tensor<Buffer>>>, context: &Context) -> Result<Batch> {
        let mut slices = Vec::from_iter(slices.into_iter().map(Vec::into_iter));
        let (first, others) = slices.split_first_mut().expect("a batch has a slice");
        let tensors = first.map(|mut tensor| {
            let parts = Vec::from_iter(others.iter_mut().filter_map(Iterator::next));
            tensor.shape[0] += parts.iter().map(|part| part.shape[0]).sum::<u64>();
            let bytes = self.buffers.join([tensor.bytes].into_iter().chain(parts.into_iter().map(|part| part.bytes)));
            Tensor { bytes, ..tensor }
        });
        self.finish(tensors.collect(), context)
    }
}
