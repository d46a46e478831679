//! Writing tensors for `numpy.load`.

use std::io::{Cursor, Write};

use epifeed_core::{Dtype, Tensor};
use zip::write::SimpleFileOptions;

use crate::{Error, Result};

pub(crate) fn encode(tensors: &[Tensor]) -> Result<Vec<u8>> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let options = SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored).large_file(true);
    for tensor in tensors {
        let text =
            (tensor.dtype == Dtype::Text).then(|| tensor.texts().map(|texts| fixed_width(&texts))).transpose()?;
        let (description, bytes) = text
            .as_ref()
            .map_or((numpy_type(tensor.dtype), &tensor.bytes), |(width, bytes)| (format!("<U{width}"), bytes));
        let shape: String = tensor.shape.iter().map(|side| format!("{side},")).collect();
        let header = format!("{{'descr': '{description}', 'fortran_order': False, 'shape': ({shape})}}");
        // With the ten bytes before it and its newline, the header ends on a multiple of 64.
        let header = format!("{header:0$}\n", (header.len() + 11).next_multiple_of(64) - 11);
        archive.start_file(format!("{}.npy", tensor.name), options).map_err(Error::usage)?;
        for part in [&b"\x93NUMPY\x01\x00"[..], &(header.len() as u16).to_le_bytes(), header.as_bytes(), bytes] {
            archive.write_all(part).map_err(Error::usage)?;
        }
    }
    Ok(archive.finish().map_err(Error::usage)?.into_inner())
}

/// A number type as NumPy spells it, such as `<f4`.
pub(crate) fn numpy_type(dtype: Dtype) -> String {
    format!("{}{}{}", if dtype.size() == 1 { '|' } else { '<' }, &dtype.name()[..1], dtype.size())
}

/// NumPy's UTF-32 strings, which load without pickling, and their width.
fn fixed_width(texts: &[&str]) -> (usize, Vec<u8>) {
    let width = texts.iter().map(|text| text.chars().count()).max().unwrap_or(0).max(1);
    let characters = texts.iter().flat_map(|text| text.chars().chain(std::iter::repeat('\0')).take(width));
    (width, characters.flat_map(|character| u32::from(character).to_le_bytes()).collect())
}
