//! Reading NumPy's npz archives by position. Nothing in them is ever unpickled.
//!
//! Errors are plain causes. The caller knows the file and the record.

mod encode;

use std::io::{Read, Seek};
use std::ops::Range;

use epifeed_core::Dtype;
use zip::{CompressionMethod, ZipArchive};

pub(crate) use self::encode::{encode, numpy_type};
use super::grid::byte_count;

const MAX_MEMBERS: usize = 1 << 10;
const MAX_BYTES: u64 = 1 << 32;

/// One array of an archive.
#[derive(Clone, Debug)]
pub(crate) struct Member {
    pub dtype: Dtype,
    pub shape: Vec<u64>,
    /// These follow from `shape`, which lies elsewhere in memory and would cost each read a cache miss.
    rows: u64,
    row_bytes: u64,
    /// Its npy file's bytes in the archive, and the length of that file's header.
    stored: Range<u64>,
    header: u32,
    checksum: u32,
    deflated: bool,
    big_endian: bool,
    column_major: bool,
    /// The value of an array without axes, such as a label, which came with the header and passed the checksum.
    scalar: Option<[u8; 8]>,
}

/// A member's name without `.npy`, and the member or why it cannot be read though sound.
pub(crate) type Named = (String, Result<Member, String>);

pub(crate) fn members(archive: impl Read + Seek) -> Result<Vec<Named>, String> {
    let mut archive = ZipArchive::new(archive).map_err(|error| format!("it is not an npz archive ({error})"))?;
    let count = archive.len();
    if count > MAX_MEMBERS {
        return Err(format!("it has over {MAX_MEMBERS} arrays"));
    }
    let member = |index| {
        let mut entry = archive.by_index(index).map_err(|error| error.to_string())?;
        let name = entry.name().trim_end_matches(".npy").to_owned();
        let (header, text) = header(&mut entry).ok_or_else(|| format!("{name:?} is not an npy array"))?;
        let start = entry.data_start().unwrap_or_default();
        let member = describe(&text).and_then(|(dtype, big_endian, column_major, shape)| {
            let bytes = byte_count(&shape, dtype);
            // Deflate packs at most 1,032 bytes into one.
            if bytes > MAX_BYTES.min(entry.compressed_size().saturating_mul(1032))
                || bytes + u64::from(header) != entry.size()
            {
                return Err(format!("its {} bytes do not make the shape {shape:?}", entry.size()));
            }
            let stored = start..start.saturating_add(entry.compressed_size());
            let checksum = entry.crc32();
            let deflated = entry.compression() != CompressionMethod::Stored;
            let scalar = shape.is_empty().then(|| scalar(&mut entry, dtype)).flatten();
            let rows = shape.first().copied().unwrap_or(1);
            let row_bytes = byte_count(shape.get(1..).unwrap_or_default(), dtype);
            Ok(Member {
                dtype,
                shape,
                rows,
                row_bytes,
                stored,
                header,
                checksum,
                deflated,
                big_endian,
                column_major,
                scalar,
            })
        });
        Ok((name, member))
    };
    (0..count).map(member).collect()
}

/// Reading to the end has the checksum verified.
fn scalar(rest: &mut impl Read, dtype: Dtype) -> Option<[u8; 8]> {
    let mut value = [0; 8];
    rest.read_exact(&mut value[..dtype.size()]).ok()?;
    (rest.read(&mut [0]).ok()? == 0).then_some(value)
}

/// The length of an npy file's header, and the dict in it.
fn header(file: &mut impl Read) -> Option<(u32, String)> {
    let mut start = [0; 12];
    file.read_exact(&mut start).ok()?;
    let (prefix, length) = match start {
        [0x93, b'N', b'U', b'M', b'P', b'Y', 1, _, a, b, _, _] => (10, u16::from_le_bytes([a, b])),
        [0x93, b'N', b'U', b'M', b'P', b'Y', 2 | 3, _, a, b, 0, 0] => (12, u16::from_le_bytes([a, b])),
        _ => return None,
    };
    let mut text = start[prefix..].to_vec();
    text.resize(usize::from(length).max(2), 0);
    file.read_exact(&mut text[12 - prefix..]).ok()?;
    Some((prefix as u32 + u32::from(length), String::from_utf8(text).ok()?))
}

/// The type of numbers that NumPy writes as `f4`, say, after the byte order.
pub(crate) fn dtype_of_code(code: &str) -> Option<Dtype> {
    Some(match code {
        "b1" => Dtype::Bool,
        "u1" => Dtype::Uint8,
        "u2" => Dtype::Uint16,
        "u4" => Dtype::Uint32,
        "u8" => Dtype::Uint64,
        "i1" => Dtype::Int8,
        "i2" => Dtype::Int16,
        "i4" => Dtype::Int32,
        "i8" => Dtype::Int64,
        "f2" => Dtype::Float16,
        "f4" => Dtype::Float32,
        "f8" => Dtype::Float64,
        _ => return None,
    })
}

/// The type, whether it is big-endian, whether the first axis varies fastest, and the shape.
fn describe(header: &str) -> Result<(Dtype, bool, bool, Vec<u64>), String> {
    let value = |key: &str| Some(header.split_once(&format!("'{key}':"))?.1.trim_start());
    let code = value("descr").and_then(|text| text.strip_prefix('\'')?.split('\'').next()).unwrap_or("a structure");
    let dtype =
        code.get(1..).and_then(dtype_of_code).ok_or_else(|| format!("its type {code} is not one of numbers"))?;
    let sides = value("shape").and_then(|text| text.strip_prefix('(')?.split(')').next()).ok_or("it has no shape")?;
    let shape =
        sides.split(',').map(str::trim).filter(|side| !side.is_empty()).map(|side| side.trim_end_matches('L').parse());
    let shape = shape.collect::<Result<_, _>>().map_err(|_| format!("its shape is ({sides})"))?;
    Ok((dtype, code.starts_with('>'), value("fortran_order").is_some_and(|text| text.starts_with("True")), shape))
}

impl Member {
    /// Whether some rows can be had without reading all.
    pub fn is_plain(&self) -> bool {
        !self.deflated && !self.column_major
    }

    /// Where these rows lie among the array's values.
    fn byte_range(&self, rows: &Range<u64>) -> Range<u64> {
        rows.start * self.row_bytes..rows.end * self.row_bytes
    }

    /// The checksum covers the whole array, so it is verified only when all of it is read.
    fn is_read_in_part(&self, rows: &Range<u64>) -> bool {
        self.is_plain() && *rows != (0..self.rows)
    }

    /// The bytes of the archive that [`Self::decode`] needs for these rows.
    pub fn stored_range(&self, rows: &Range<u64>) -> Range<u64> {
        let values = self.stored.start + u64::from(self.header);
        let wanted = self.byte_range(rows);
        match self.scalar {
            Some(_) => 0..0,
            None if self.is_read_in_part(rows) => values + wanted.start..values + wanted.end,
            None => self.stored.clone(),
        }
    }

    /// Little-endian and row-major. An array without axes has one row.
    pub fn decode(&self, rows: Range<u64>, stored: Vec<u8>) -> Result<Vec<u8>, String> {
        let header = u64::from(self.header);
        let wanted = self.byte_range(&rows);
        let mut bytes = if let Some(value) = self.scalar {
            value[..self.dtype.size()].into()
        } else if self.is_read_in_part(&rows) {
            stored
        } else {
            let mut whole = stored;
            let size = (header + self.rows * self.row_bytes) as usize;
            if self.deflated {
                let mut out = vec![0; size];
                libdeflater::Decompressor::new()
                    .deflate_decompress(&whole, &mut out)
                    .map_err(|error| error.to_string())?;
                whole = out;
            }
            if whole.len() != size || libdeflater::crc32(&whole) != self.checksum {
                return Err("it fails its checksum".into());
            }
            whole.drain(..header as usize);
            if self.column_major {
                whole = self.row_major(&whole)?;
            }
            whole.truncate(wanted.end as usize);
            whole.drain(..wanted.start as usize);
            whole
        };
        match self.dtype {
            Dtype::Bool => bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0)),
            dtype if self.big_endian => bytes.chunks_exact_mut(dtype.size()).for_each(<[u8]>::reverse),
            _ => {}
        }
        Ok(bytes)
    }

    fn row_major(&self, bytes: &[u8]) -> Result<Vec<u8>, String> {
        let axes = self.shape.len();
        let reversed: Vec<usize> =
            self.shape.iter().rev().map(|&side| side as usize).chain([self.dtype.size()]).collect();
        let view = ndarray::ArrayViewD::from_shape(reversed, bytes).map_err(|error| error.to_string())?;
        Ok(view.permuted_axes((0..axes).rev().chain([axes]).collect::<Vec<_>>()).iter().copied().collect())
    }
}
