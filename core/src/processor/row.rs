//! From a value that a robot passes to the row that a dataset would have held.

use crate::catalog::{Field, FieldKind, elements};
use crate::dtype::Dtype;
use crate::error::{Error, Result};
use crate::pixel::Frame;
use crate::sampler::LiveInput;
use crate::tensor::Tensor;

pub(super) fn row_of(given: &Tensor, field: &Field, input: &LiveInput) -> Result<Vec<u8>> {
    if field.dtype == Dtype::Text {
        let text = text_of(given)?;
        let FieldKind::Labels(labels) = &field.kind else { return Ok(text.into()) };
        let label = labels.iter().position(|label| label == text).expect("new texts are added first");
        return Ok((label as u32).to_le_bytes().into());
    }
    given.require_numbers()?;
    if field.kind == FieldKind::Picture {
        return picture_row(given, field, input);
    }
    let are_single_numbers = given.shape.len() <= 1 && elements(&given.shape) == 1 && field.elements() == 1;
    if given.shape != field.shape && !are_single_numbers {
        return Err(wrong_shape(given, &format!("{:?}", field.shape)));
    }
    in_stored_type(given, field.dtype)
}

pub(super) fn text_of(given: &Tensor) -> Result<&str> {
    let texts = if given.dtype == Dtype::Text { given.texts()? } else { Vec::new() };
    let [text] = texts[..] else {
        return Err(Error::Data(format!(
            "{:?} is {} of shape {:?}; pass one text",
            given.name, given.dtype, given.shape
        )));
    };
    Ok(text)
}

fn wrong_shape(given: &Tensor, wanted: &str) -> Error {
    Error::Data(format!("{:?} has the shape {:?}; pass one step, of shape {wanted}", given.name, given.shape))
}

/// Floats are rounded as recording them would have done. Whole numbers must keep their values.
fn in_stored_type(given: &Tensor, dtype: Dtype) -> Result<Vec<u8>> {
    let bytes = given.dtype.cast(given.bytes.clone(), dtype);
    if dtype.is_float() || dtype.cast(bytes.clone(), given.dtype) == given.bytes {
        return Ok(bytes);
    }
    Err(Error::Data(format!("{:?} has values that are no {dtype}; pass them in the dataset's units", given.name)))
}

fn picture_row(given: &Tensor, field: &Field, input: &LiveInput) -> Result<Vec<u8>> {
    let name = &given.name;
    let channels = field.shape[2];
    let size = match *given.shape {
        [height, width, own] if own == channels => [height, width],
        [height, width] if channels == 1 => [height, width],
        _ => return Err(wrong_shape(given, &format!("[height, width, {channels}]"))),
    };
    // Levels from 0 to 1 would pass for a black picture, and depth in metres for none.
    if given.dtype.is_float() != field.dtype.is_float() {
        return Err(Error::Data(format!("{name:?} is {}; pass {}, as the dataset has it", given.dtype, field.dtype)));
    }
    let converted = (given.dtype != field.dtype).then(|| in_stored_type(given, field.dtype)).transpose()?;
    let [height, width] = size.map(|side| u32::try_from(side).unwrap_or(u32::MAX));
    let frame =
        Frame::packed(converted.as_ref().unwrap_or(&given.bytes), field.dtype, [height, width, channels as u32]);
    input.prepare(&frame).map_err(|error| Error::Data(format!("{name:?}: {error}")))
}
