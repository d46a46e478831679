//! Batches as dicts of NumPy arrays that use the batch's own memory.

// NumPy cannot see that the owner keeps the memory alive.
#![allow(unsafe_code)]

use epifeed::{Batch, Buffer, Dtype, Tensor};
use numpy::ndarray::{ArrayViewMutD, IxDyn};
use numpy::{Element, IntoPyArray, PyArray1, PyArrayDyn, PyReadonlyArray1};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString};

/// The `base` of an array. When the last view of the array goes, the buffer returns to its loader.
#[pyclass(frozen)]
struct Owner(#[expect(dead_code, reason = "held for its memory")] Buffer);

/// An array on its way to Python as its dtype, shape and bytes.
pub type Flat<'py> = (&'static str, Vec<u64>, Bound<'py, PyArray1<u8>>);

/// An array of numbers on its way from Python as its name, dtype, shape and bytes.
pub type Given<'py> = (String, String, Vec<u64>, PyReadonlyArray1<'py, u8>);

pub fn flat<'py>(py: Python<'py>, dtype: &'static str, shape: Vec<u64>, bytes: Vec<u8>) -> Flat<'py> {
    (dtype, shape, bytes.into_pyarray(py))
}

pub fn tensors(arrays: Vec<Given>) -> PyResult<Vec<Tensor>> {
    let tensor = |(name, dtype, shape, bytes): Given| {
        let dtype = Dtype::from_name(&dtype).ok_or_else(|| PyValueError::new_err(format!("{name:?} holds {dtype}")))?;
        Ok(Tensor { name: name.into(), dtype, shape, bytes: bytes.as_slice()?.to_vec() })
    };
    arrays.into_iter().map(tensor).collect()
}

/// Text becomes a list of strings, nested if it has a time axis.
pub fn to_dict(py: Python<'_>, batch: Batch) -> PyResult<Bound<'_, PyDict>> {
    let dict = PyDict::new(py);
    for tensor in batch.into_tensors() {
        dict.set_item(PyString::new(py, &tensor.name), to_object(py, tensor)?)?;
    }
    Ok(dict)
}

pub fn to_object(py: Python<'_>, tensor: Tensor<Buffer>) -> PyResult<Bound<'_, PyAny>> {
    match tensor.dtype {
        Dtype::Bool => lend::<bool>(py, tensor),
        Dtype::Uint8 => lend::<u8>(py, tensor),
        Dtype::Uint16 => lend::<u16>(py, tensor),
        Dtype::Uint32 => lend::<u32>(py, tensor),
        Dtype::Uint64 => lend::<u64>(py, tensor),
        Dtype::Int8 => lend::<i8>(py, tensor),
        Dtype::Int16 => lend::<i16>(py, tensor),
        Dtype::Int32 => lend::<i32>(py, tensor),
        Dtype::Int64 => lend::<i64>(py, tensor),
        Dtype::Float16 => lend::<half::f16>(py, tensor),
        Dtype::Float32 => lend::<f32>(py, tensor),
        Dtype::Float64 => lend::<f64>(py, tensor),
        _ => {
            let texts = tensor.texts().map_err(|error| PyValueError::new_err(error.to_string()))?;
            let list = match tensor.shape[..] {
                [_, steps] => PyList::new(py, texts.chunks(steps as usize)),
                [_, clips, steps] => {
                    let clips_of = |sample: &[&str]| PyList::new(py, sample.chunks(steps as usize));
                    PyList::new(py, texts.chunks((clips * steps) as usize).map(clips_of).collect::<PyResult<Vec<_>>>()?)
                }
                _ => PyList::new(py, texts),
            };
            Ok(list?.into_any())
        }
    }
}

fn lend<T: Element + epifeed::Element>(py: Python<'_>, mut tensor: Tensor<Buffer>) -> PyResult<Bound<'_, PyAny>> {
    let shape: Vec<usize> = tensor.shape.iter().map(|&side| side as usize).collect();
    let bytes = tensor.bytes.as_mut();
    assert_eq!(bytes.len(), shape.iter().product::<usize>() * size_of::<T>());
    let start = bytes.as_mut_ptr().cast::<T>();
    let owner = Bound::new(py, Owner(tensor.bytes))?;
    // SAFETY: a buffer is aligned for any element and has the length checked above. Moving it into
    // the owner does not move its bytes, and nothing but the array touches them until the owner goes.
    Ok(unsafe { PyArrayDyn::borrow_from_array(&ArrayViewMutD::from_shape_ptr(IxDyn(&shape), start), owner.into_any()) }
        .into_any())
}
