//! Batches, and views of their tensors.

use epifeed_core::{Dtype, Tensor};
use ndarray::{ArrayViewD, ArrayViewMutD, IxDyn};

use super::buffer::Buffer;
use crate::{Error, Result};

/// A Rust type that tensors can be viewed as.
pub trait Element: bytemuck::CheckedBitPattern + bytemuck::NoUninit {
    const DTYPE: Dtype;
}

macro_rules! elements {
    ($($type:ty => $dtype:ident),*) => {
        $(impl Element for $type {
            const DTYPE: Dtype = Dtype::$dtype;
        })*
    };
}
elements!(bool => Bool, u8 => Uint8, u16 => Uint16, u32 => Uint32, u64 => Uint64, i8 => Int8, i16 => Int16, i32 => Int32,
    i64 => Int64, half::f16 => Float16, f32 => Float32, f64 => Float64);

/// Named tensors whose first axis counts the samples. It is the caller's to keep and change.
#[derive(Debug)]
pub struct Batch(pub(crate) Vec<Tensor<Buffer>>);

impl Batch {
    /// The number of samples.
    pub fn size(&self) -> usize {
        self.0.first().map_or(0, |tensor| tensor.shape[0] as usize)
    }

    /// Sorted by name.
    pub fn tensors(&self) -> &[Tensor<Buffer>] {
        &self.0
    }

    pub fn into_tensors(self) -> Vec<Tensor<Buffer>> {
        self.0
    }

    /// Fails if there is no such tensor, or if `T` is not its element type.
    pub fn array<T: Element>(&self, name: &str) -> Result<ArrayViewD<'_, T>> {
        let tensor = &self.0[self.position(name, T::DTYPE)?];
        let elements = bytemuck::checked::try_cast_slice(tensor.bytes.as_ref()).map_err(Error::usage)?;
        ArrayViewD::from_shape(dimensions(&tensor.shape), elements).map_err(Error::usage)
    }

    pub fn array_mut<T: Element>(&mut self, name: &str) -> Result<ArrayViewMutD<'_, T>> {
        let position = self.position(name, T::DTYPE)?;
        let Tensor { shape, bytes, .. } = &mut self.0[position];
        let elements = bytemuck::checked::try_cast_slice_mut(bytes.as_mut()).map_err(Error::usage)?;
        ArrayViewMutD::from_shape(dimensions(shape), elements).map_err(Error::usage)
    }

    /// The values of a text tensor such as `task`.
    pub fn texts(&self, name: &str) -> Result<Vec<&str>> {
        Ok(self.0[self.position(name, Dtype::Text)?].texts()?)
    }

    /// Extends a digest ("" at first) by these samples, as `epifeed sample` does.
    pub fn digest(&self, previous: &str) -> Result<String> {
        Ok(epifeed_core::digest(previous, &self.0)?)
    }

    fn position(&self, name: &str, dtype: Dtype) -> Result<usize> {
        self.0.iter().position(|tensor| &*tensor.name == name && tensor.dtype == dtype).ok_or_else(|| {
            let held: Vec<_> = self.0.iter().map(|tensor| format!("{} ({})", tensor.name, tensor.dtype)).collect();
            Error::usage(format!("the batch has no {name:?} of {dtype}"))
                .with_remedy(format!("it holds {}", held.join(", ")))
        })
    }
}

fn dimensions(shape: &[u64]) -> IxDyn {
    IxDyn(&shape.iter().map(|&side| side as usize).collect::<Vec<_>>())
}
