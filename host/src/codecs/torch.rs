//! A text's embedding from a file of `torch.save`, read without running any of its pickle.

use std::io::{BufReader, Read};

use epifeed_core::Dtype;
use zip::ZipArchive;

use super::pickle::{Pickle, Value};
use crate::runtime::Context;
use crate::storage::Location;
use crate::{Error, Result};

const MAX_PICKLE_BYTES: u64 = 1 << 24;
const MAX_BYTES: u64 = 1 << 30;
/// Torch's class of storage, its name for the type, and an element's bytes.
const STORAGES: [(&str, &str, usize); 4] = [
    ("torch.BFloat16Storage", "bfloat16", 2),
    ("torch.HalfStorage", "float16", 2),
    ("torch.FloatStorage", "float32", 4),
    ("torch.DoubleStorage", "float64", 8),
];

pub struct Embedding {
    /// As torch names it.
    pub dtype: &'static str,
    /// Tokens, and values a token.
    pub shape: [u64; 2],
    pub bytes: Vec<u8>,
}

/// A tensor as a view of a storage.
struct View<'a> {
    key: &'a str,
    dtype: &'static str,
    element_bytes: usize,
    offset: u64,
    shape: Vec<u64>,
    strides: Vec<u64>,
}

/// The tensor that the pickle is, or that it has under `embeddings`.
fn view(pickle: &Pickle) -> Option<View<'_>> {
    let entry = |items: &[usize]| {
        items.as_chunks().0.iter().find(|[key, _]| pickle.text(*key) == Some("embeddings")).map(|[_, value]| *value)
    };
    let tensor = pickle.items(pickle.root).map_or(Some(pickle.root), entry)?;
    let Value::Call { function, arguments } = pickle.values[tensor] else { return None };
    let &[storage, offset, shape, strides, ..] = pickle.items(arguments)? else { return None };
    let Value::Persistent(storage) = &pickle.values[storage] else { return None };
    if pickle.text(function)? != "torch._utils._rebuild_tensor_v2" {
        return None;
    }
    let &[_, class, key, ..] = pickle.items(*storage)? else { return None };
    let (_, dtype, element_bytes) = STORAGES.into_iter().find(|(name, ..)| pickle.text(class) == Some(name))?;
    let counts = |list| pickle.items(list)?.iter().map(|&item| pickle.count(item)).collect::<Option<Vec<u64>>>();
    Some(View {
        key: pickle.text(key)?,
        dtype,
        element_bytes,
        offset: pickle.count(offset)?,
        shape: counts(shape)?,
        strides: counts(strides)?,
    })
}

impl Embedding {
    /// The file holds a tensor, bare or under `embeddings`. Of three axes, the first's first entry is taken.
    pub fn read(file: &Location, context: &Context) -> Result<Self> {
        file.open(context)?.parse(context, |reader| {
            let refused =
                |cause: &str| Error::data(file, cause, "save a float tensor of [tokens, width] with torch.save");
            let mut archive = ZipArchive::new(BufReader::new(reader.clone()))
                .map_err(|error| reader.unreadable(format!("this is not a whole file of torch.save ({error})")))?;
            let top = archive
                .file_names()
                .find_map(|name| name.strip_suffix("data.pkl"))
                .map(str::to_owned)
                .unwrap_or_default();
            let mut entry = |name: &str, limit: u64| {
                let mut bytes = Vec::new();
                let read = archive
                    .by_name(&format!("{top}{name}"))
                    .map_err(std::io::Error::from)
                    .and_then(|entry| entry.take(limit).read_to_end(&mut bytes));
                read.map(|_| bytes)
                    .map_err(|error| Error::damaged(file, format!("its {name} cannot be read ({error})")))
            };
            if entry("byteorder", 8).is_ok_and(|order| order != b"little") {
                return Err(refused("it was saved on a big-endian machine"));
            }
            let pickle = Pickle::parse(&entry("data.pkl", MAX_PICKLE_BYTES)?)
                .ok_or_else(|| refused("its pickle cannot be read"))?;
            let view =
                view(&pickle).ok_or_else(|| refused("it holds no float tensor, bare or under \"embeddings\""))?;
            let (([rows, columns], [down, across]) | ([1..=u64::MAX, rows, columns], [_, down, across])) =
                (&view.shape[..], &view.strides[..])
            else {
                return Err(refused(&format!("its tensor has the shape {:?}", view.shape)));
            };
            let storage = entry(&format!("data/{}", view.key), MAX_BYTES)?;
            let size = view.element_bytes;
            if rows.saturating_mul(*columns).saturating_mul(size as u64) > MAX_BYTES || *columns == 0 {
                return Err(refused(&format!("its tensor has the shape {:?}", view.shape)));
            }
            // Neighbours in the storage are copied a row at a time.
            let run = if *across == 1 { *columns } else { 1 };
            let mut bytes = Vec::new();
            for (row, column) in
                (0..*rows).flat_map(|row| (0..*columns).step_by(run as usize).map(move |column| (row, column)))
            {
                let start = view
                    .offset
                    .saturating_add(row.saturating_mul(*down))
                    .saturating_add(column.saturating_mul(*across));
                let part = storage
                    .get((start as usize).saturating_mul(size)..)
                    .and_then(|rest| rest.get(..run as usize * size));
                bytes.extend(part.ok_or_else(|| Error::damaged(file, "its tensor reaches past its storage"))?);
            }
            Ok(Self { dtype: view.dtype, shape: [*rows, *columns], bytes })
        })
    }

    /// NumPy has no bfloat16, which is the upper half of a float32.
    pub(crate) fn into_float32(self) -> Vec<u8> {
        match Dtype::from_name(self.dtype) {
            Some(dtype) => dtype.cast(self.bytes, Dtype::Float32),
            None => self.bytes.as_chunks().0.iter().flat_map(|&[low, high]| [0, 0, low, high]).collect(),
        }
    }
}
