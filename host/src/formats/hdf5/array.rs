//! One HDF5 dataset, read by rows. Only the chunks that hold them are inflated, on the calling thread.

use std::ops::Range;
use std::sync::Arc;

use epifeed_core::Dtype;
use hdf5_reader::io::Cursor;
use hdf5_reader::messages::layout::DataLayout;
use hdf5_reader::messages::{MSG_DATA_LAYOUT, MSG_DATATYPE, MSG_EXTERNAL_FILES};

use super::chunks::{Chunking, Chunks};
use super::element::Element;
use super::file::{Hdf5File, Parsed, Structure, invalid};
use super::filters::{Filter, MAX_FILTERS, unfilter};
use super::header::{Header, message};
use crate::Result;
use crate::codecs::grid::{copy_overlap, element_count};
use crate::runtime::machine::machine_memory;

/// Rows that lie side by side are read in blocks of about this size.
const BLOCK_BYTES: u64 = 256 << 10;

#[derive(Clone, Debug)]
enum Storage {
    Contiguous(u64),
    Chunked(Arc<Chunking>),
    InHeader(Arc<[u8]>),
    NeverWritten,
}

#[derive(Clone, Debug)]
pub(super) struct Array {
    /// Its path in the file.
    pub key: String,
    pub element: Element,
    pub shape: Vec<u64>,
    storage: Storage,
    /// One element, which stands for those that were never written. Empty: zeros.
    fill_value: Vec<u8>,
}

impl Array {
    /// `cause` reads on from its name.
    pub fn unreadable(key: &str, cause: String) -> Self {
        let element = Element::Unreadable(cause);
        Self { key: key.into(), element, shape: Vec::new(), storage: Storage::NeverWritten, fill_value: Vec::new() }
    }

    pub fn new(key: &str, header: &Header, structure: &Structure) -> Parsed<Self> {
        const VIRTUAL: u8 = 3;
        let space = message!(header, MSG_DATASPACE, Dataspace)?.ok_or_else(|| invalid("it has no shape"))?;
        let shape = space.dims;
        let unreadable = |cause: String| Ok(Self { shape: shape.clone(), ..Self::unreadable(key, cause) });
        let stored_layout = header.stored(MSG_DATA_LAYOUT).unwrap_or_default();
        if header.has(MSG_EXTERNAL_FILES) || matches!(stored_layout, [(4..), VIRTUAL, ..]) {
            return unreadable("keeps its values in other files; `h5repack --layout=CONTI` brings them in".into());
        }
        let element = element(key, header, structure);
        if let Element::Unreadable(cause) = element {
            return unreadable(cause);
        }
        let filters = message!(header, MSG_FILTER_PIPELINE, FilterPipeline)?.map(|pipeline| pipeline.filters);
        let filters: Vec<Filter> = match filters.into_iter().flatten().map(Filter::new).collect() {
            Ok(filters) => filters,
            Err(cause) => return unreadable(cause),
        };

        let superblock = structure.superblock();
        let bytes = element_count(&shape).saturating_mul(element.bytes());
        let layout = message!(header, MSG_DATA_LAYOUT, DataLayout)?.ok_or_else(|| invalid("it has no layout"))?;
        let storage = match layout.layout {
            DataLayout::Contiguous { address, .. } if Cursor::is_undefined_offset(address, superblock.offset_size) => {
                Storage::NeverWritten
            }
            DataLayout::Contiguous { address, size } if size >= bytes => {
                Storage::Contiguous(address.saturating_add(superblock.base_address))
            }
            DataLayout::Compact { data } if data.len() as u64 >= bytes => Storage::InHeader(data.into()),
            DataLayout::Chunked { address, dims, chunk_indexing, .. }
                if dims.len() >= shape.len() && !dims.contains(&0) && filters.len() <= MAX_FILTERS =>
            {
                Storage::Chunked(Arc::new(Chunking {
                    // Newer layouts add the size of an element.
                    shape: dims[..shape.len()].iter().map(|&side| side.into()).collect(),
                    filters,
                    filters_edges: !matches!(stored_layout, [(4..), _, flags, ..] if flags & 1 != 0),
                    index: chunk_indexing,
                    index_address: address,
                    largest_array: space.max_dims.unwrap_or_else(|| shape.clone()),
                }))
            }
            _ => return Err(invalid("its layout does not fit its shape")),
        };
        let fill_value = match message!(header, MSG_FILL_VALUE, FillValue)? {
            None => message!(header, MSG_FILL_VALUE_OLD, FillValue)?,
            newer => newer,
        };
        let fill_value = fill_value.and_then(|fill| fill.value).filter(|fill| fill.len() as u64 == element.bytes());
        Ok(Self { key: key.into(), element, shape, storage, fill_value: fill_value.unwrap_or_default() })
    }

    pub fn rows(&self) -> u64 {
        self.shape.first().copied().unwrap_or(0)
    }

    pub fn row_bytes(&self) -> u64 {
        element_count(self.shape.get(1..).unwrap_or_default()).saturating_mul(self.element.bytes())
    }

    /// The rows that are read together with `row`, which is one of them.
    pub fn block(&self, row: u64) -> Range<u64> {
        let rows = match (&self.storage, &self.element) {
            (_, Element::Variable { .. }) => 1,
            (Storage::Chunked(chunking), _) => chunking.shape[0],
            _ => (BLOCK_BYTES / self.row_bytes().max(1)).max(1),
        };
        row - row % rows..(row - row % rows).saturating_add(rows).min(self.rows())
    }

    /// None, if it is not stored in chunks.
    pub fn chunks(&self, file: &Hdf5File) -> Result<Chunks> {
        let chunking = match &self.storage {
            Storage::Chunked(chunking) => chunking,
            Storage::NeverWritten => {
                return Ok(Chunks { written: Vec::new(), has_gaps: self.rows() > 0 && self.row_bytes() > 0 });
            }
            _ => return Ok(Chunks::default()),
        };
        let list = |structure: &Structure| {
            chunking.list(&self.shape, self.element.bytes(), structure).map_err(|error| file.damaged(&self.key, error))
        };
        let chunks = file.parse(list)?;
        if chunks.written.iter().any(|chunk| chunk.address.saturating_add(chunk.size) > file.length()) {
            return Err(file.damaged(&self.key, "a chunk reaches past the end of the file"));
        }
        Ok(chunks)
    }

    /// Numbers come little-endian. `rows` lie within the array, and `chunks` are its own.
    pub fn read(&self, file: &Hdf5File, chunks: &Chunks, rows: Range<u64>) -> Result<Vec<u8>> {
        let start = rows.start.saturating_mul(self.row_bytes());
        let count = (rows.end - rows.start).saturating_mul(self.row_bytes());
        let chunk_bytes =
            if let Storage::Chunked(chunking) = &self.storage { chunking.bytes(self.element.bytes()) } else { 0 };
        if count.max(chunk_bytes) > machine_memory() / 4 {
            return Err(file.damaged(&self.key, format!("its shape {:?} or its chunks are too large", self.shape)));
        }
        let mut bytes = match &self.storage {
            _ if count == 0 => Vec::new(),
            Storage::Contiguous(address) => file.bytes(&self.key, address.saturating_add(start), count)?,
            Storage::InHeader(bytes) => bytes[start as usize..][..count as usize].into(),
            Storage::NeverWritten => self.filled(count),
            Storage::Chunked(chunking) => {
                let mut out = self.filled(count);
                self.copy_chunks(file, chunking, chunks, rows, &mut out)?;
                out
            }
        };
        match self.element {
            Element::Number { dtype: Dtype::Bool, .. } => {
                bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0))
            }
            Element::Number { dtype, big_endian: true } => {
                bytes.chunks_exact_mut(dtype.size()).for_each(<[u8]>::reverse)
            }
            _ => {}
        }
        Ok(bytes)
    }

    fn filled(&self, bytes: u64) -> Vec<u8> {
        match self.fill_value.len() {
            0 => vec![0; bytes as usize],
            element_bytes => self.fill_value.repeat(bytes as usize / element_bytes),
        }
    }

    fn copy_chunks(
        &self,
        file: &Hdf5File,
        chunking: &Chunking,
        chunks: &Chunks,
        rows: Range<u64>,
        out: &mut [u8],
    ) -> Result<()> {
        let element_bytes = self.element.bytes();
        let chunk_bytes = chunking.bytes(element_bytes) as usize;
        let shape = [&[rows.end - rows.start], &self.shape[1..]].concat();
        let first_row = rows.start - rows.start % chunking.shape[0];
        let from_first = &chunks.written[chunks.written.partition_point(|chunk| chunk.offsets[0] < first_row)..];
        for chunk in from_first.iter().take_while(|chunk| chunk.offsets[0] < rows.end) {
            file.context().check()?;
            let damaged =
                |cause| file.damaged(&self.key, format!("the chunk at {:?} is damaged: {cause}", chunk.offsets));
            let stored = file.bytes(&self.key, chunk.address, chunk.size)?;
            let values = unfilter(stored, &chunking.filters, chunk.filter_mask, element_bytes as usize, chunk_bytes);
            let mut origin: Vec<i64> = chunk.offsets.iter().map(|&at| at as i64).collect();
            origin[0] -= rows.start as i64;
            copy_overlap(&values.map_err(damaged)?, &chunking.shape, &origin, out, &shape);
        }
        Ok(())
    }

    /// The bytes of a string or a file, given the row that holds them or refers to them.
    pub fn contents(&self, file: &Hdf5File, row: &[u8]) -> Result<Vec<u8>> {
        match self.element {
            Element::Variable { base, .. } => file.heap_object(&self.key, base, row),
            _ => Ok(row.into()),
        }
    }

    /// The first `rows` rows, for an array that is read only once.
    pub fn read_start(&self, file: &Hdf5File, rows: u64) -> Result<Vec<u8>> {
        self.read(file, &self.chunks(file)?, 0..rows)
    }

    /// All values of an array of numbers, with or without axes.
    pub fn numbers(&self, file: &Hdf5File) -> Result<Vec<f64>> {
        let dtype = self.element.dtype().ok_or_else(|| file.damaged(&self.key, "it holds no numbers"))?;
        let rows = if self.shape.is_empty() && !matches!(self.storage, Storage::Chunked(_)) { 1 } else { self.rows() };
        let mut numbers = Vec::new();
        dtype.decode(&self.read_start(file, rows)?, &mut numbers);
        Ok(numbers)
    }
}

fn element(key: &str, header: &Header, structure: &Structure) -> Element {
    let read = || {
        let datatype = message!(header, MSG_DATATYPE, Datatype)?.ok_or_else(|| invalid("there is none"))?.datatype;
        let stored = match header.stored(MSG_DATATYPE) {
            Some(own) => own.into(),
            None => structure.dataset(key)?.raw_datatype()?,
        };
        Parsed::Ok(Element::new(&datatype, &stored, structure))
    };
    read().unwrap_or_else(|error| Element::Unreadable(format!("has a type that epifeed cannot read ({error})")))
}
