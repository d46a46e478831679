//! One episode that a caller holds, such as what a user's own callback returned.

use std::ops::Range;

use epifeed_core::{Catalog, Episode, Field, Tensor};

use crate::codecs::grid::byte_count;
use crate::runtime::Context;
use crate::source::{Deliver, Episodes, FieldLayout, Source, deliver_stored};
use crate::storage::Location;
use crate::{Error, Result};

pub(crate) struct Memory {
    catalog: Catalog,
    episodes: Episodes,
    arrays: Vec<Vec<u8>>,
}

impl Memory {
    /// The first axis of each array counts its rows, and the longest gives the episode's steps.
    pub fn new(name: &str, arrays: Vec<Tensor>) -> Result<Self> {
        let steps = arrays.iter().filter_map(|array| array.shape.first().copied()).max().unwrap_or(0);
        let field = |array: &Tensor| match array.shape.split_first() {
            Some((&rows, row)) if byte_count(&array.shape, array.dtype) == array.bytes.len() as u64 => Ok(Field {
                lengths: Vec::from_iter((rows < steps).then_some(rows)),
                ..Field::stored_array(&array.name, array.dtype, row)
            }),
            _ => Err(Error::usage(format!("{name}: {:?} has the shape {:?}, and no rows", array.name, array.shape))),
        };
        let fields = arrays.iter().map(field).collect::<Result<_>>()?;
        let catalog = Catalog {
            episodes: vec![Episode { number: 0, steps }],
            fields,
            names: vec![name.into()],
            ..Catalog::default()
        };
        let arrays = arrays.into_iter().map(|array| array.bytes).collect();
        Ok(Self { episodes: Episodes::new(&catalog.episodes), catalog, arrays })
    }
}

impl Source for Memory {
    fn format(&self) -> &'static str {
        "memory"
    }

    fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    fn episodes(&self) -> &Episodes {
        &self.episodes
    }

    fn layout(&self, _: usize) -> FieldLayout {
        FieldLayout { is_direct: true, has_one_location: true, ..FieldLayout::default() }
    }

    fn location(&self, _: usize, _: usize) -> Result<Location> {
        Ok(Location::default())
    }

    fn block(&self, _: usize, row: u64, _: &Context) -> Result<Range<u64>> {
        Ok(row..row + 1)
    }

    fn read_rows(&self, field: usize, rows: Range<u64>, _: &Context) -> Result<Vec<u8>> {
        let stored = &self.catalog.fields[field];
        let array = &self.arrays[field];
        let [start, end] = [rows.start, rows.end].map(|row| (row * byte_count(&stored.shape, stored.dtype)) as usize);
        let mut bytes = array[start.min(array.len())..end.min(array.len())].to_vec();
        bytes.resize(end - start, 0);
        Ok(bytes)
    }

    fn read_items(&self, field: usize, rows: &[u64], deliver: &mut Deliver, context: &Context) -> Result<()> {
        deliver_stored(self, field, rows, deliver, context)
    }
}
