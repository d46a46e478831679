//! Diffusion Policy's replay buffer: a zarr group with `data/<key>` and `meta/episode_ends`.

mod notes;
mod staged;
mod writer;

use std::ops::Range;
use std::sync::Arc;

use epifeed_core::pixel::Frame;
use epifeed_core::{Catalog, Episode, Field, FieldKind};

pub(crate) use self::notes::{NOTES, Notes};
pub use self::staged::Staged;
pub use self::writer::{Sink, Writer};
use super::first_file;
use super::zarr::{self, Array, Store};
use crate::runtime::{Context, Severity};
use crate::source::{Deliver, Episodes, FieldLayout, Item, Source};
use crate::storage::{Extent, Location, Slot};
use crate::{Error, ErrorKind, Result};

pub(crate) const EPISODE_ENDS: &str = "meta/episode_ends";

const MAX_EPISODES: u64 = 1 << 24;

pub(crate) struct ReplayBuffer {
    pub catalog: Catalog,
    pub episodes: Episodes,
    /// One for each field.
    pub arrays: Vec<Array>,
    pub store: Arc<dyn Store>,
}

/// A zarr group, as a folder or a zip.
pub(super) fn recognises(location: &Location, context: &Context) -> Result<bool> {
    Ok((location.has_extension(&["zip"]) && location.is_file(context)?)
        || first_file(location, &[".zgroup", "zarr.json", ".zarray"], context)?.is_some()
        || location.join(EPISODE_ENDS).is_folder(context)?)
}

pub(super) fn open(location: &Location, context: &Context) -> Result<Arc<dyn Source>> {
    Ok(Arc::new(ReplayBuffer::open(&zarr::open_store(location, context)?, context)?))
}

impl ReplayBuffer {
    pub fn open(store: &Arc<dyn Store>, context: &Context) -> Result<Self> {
        let ends = episode_ends(store, context)?;
        let steps = ends.last().copied().unwrap_or(0);
        let lengths = ends.iter().scan(0, |start, &end| Some(end - std::mem::replace(start, end)));
        let mut catalog = Catalog {
            episodes: (0..).zip(lengths).map(|(number, steps)| Episode { number, steps }).collect(),
            ..Catalog::default()
        };

        let mut arrays = Vec::new();
        let mut misfits = Vec::new();
        for name in zarr::array_names(&**store, "data", context)? {
            match Array::open(store, &format!("data/{name}"), context)? {
                Ok(array) if array.shape.first() == Some(&steps) => {
                    catalog.fields.push(Field::stored_array(&name, array.dtype, &array.shape[1..]));
                    arrays.push(array);
                }
                Ok(array) => misfits.push(format!("data/{name} has the shape {:?}", array.shape)),
                Err(unsupported) => {
                    catalog.unavailable.insert(name, unsupported.to_string());
                    context.record(Severity::Note, unsupported);
                }
            }
        }
        if !misfits.is_empty() {
            let cause = format!("episode_ends stops at row {steps}, but {}", misfits.join(", and "));
            return Err(Error::data(
                store.name(EPISODE_ENDS),
                cause,
                "cut the arrays and episode_ends to the last whole episode",
            ));
        }
        if let Some(notes) = zarr::meta_attributes(&**store, context)?.get(NOTES) {
            Notes::parse(notes, &store.name("meta/.zattrs"))?.apply(&mut catalog);
        }
        Ok(Self { episodes: Episodes::new(&catalog.episodes), catalog, arrays, store: store.clone() })
    }

    fn absent_chunk(&self, field: usize, rows: Range<u64>, context: &Context) -> Result<Option<Error>> {
        Ok(self.arrays[field].first_absent_chunk(rows, context)?.map(|chunk| {
            let cause =
                format!("a chunk of {:?} is absent, and reads as the fill value", self.catalog.fields[field].name);
            Error::data(&chunk, cause, "unless those rows really are all that value, copy the dataset again")
        }))
    }
}

pub(crate) fn episode_ends(store: &Arc<dyn Store>, context: &Context) -> Result<Vec<u64>> {
    let location = store.name(EPISODE_ENDS);
    if !zarr::is_array(&**store, EPISODE_ENDS, context)? {
        let remedy =
            "give the group that holds `data` and `meta/episode_ends`; if a conversion was cut short, run it again";
        return Err(Error::data(store.name(""), "this is not a replay buffer, as it has no meta/episode_ends", remedy));
    }
    let array = Array::open(store, EPISODE_ENDS, context)??;
    let bad = |cause: &str| {
        Error::data(&location, format!("episode_ends {cause}"), "store each episode's end row, in ascending order")
    };
    let &[count] = &array.shape[..] else { return Err(bad("must have one axis")) };
    if count > MAX_EPISODES {
        return Err(Error::damaged(
            &location,
            format!("episode_ends claims {count} episodes, and at most 2^24 are read"),
        ));
    }
    let mut ends = Vec::new();
    array.dtype.decode(&array.read(0..count, context)?, &mut ends);
    let mut previous = 0.0;
    for (episode, &end) in ends.iter().enumerate() {
        if end < previous || end.fract() != 0.0 {
            return Err(bad(&format!("goes from {previous} to {end}")).in_episode(episode as i64));
        }
        previous = end;
    }
    Ok(ends.into_iter().map(|end| end as u64).collect())
}

impl Source for ReplayBuffer {
    fn format(&self) -> &'static str {
        "zarr"
    }

    fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    fn episodes(&self) -> &Episodes {
        &self.episodes
    }

    fn layout(&self, _: usize) -> FieldLayout {
        FieldLayout { has_one_location: true, ..FieldLayout::default() }
    }

    fn location(&self, field: usize, _: usize) -> Result<Location> {
        Ok(self.arrays[field].location())
    }

    fn block(&self, field: usize, row: u64, _: &Context) -> Result<Range<u64>> {
        Ok(self.arrays[field].block(row))
    }

    fn read_rows(&self, field: usize, rows: Range<u64>, context: &Context) -> Result<Vec<u8>> {
        self.arrays[field].read(rows, context)
    }

    fn read_items(&self, field: usize, rows: &[u64], deliver: &mut Deliver, context: &Context) -> Result<()> {
        let Some((&first, &last)) = rows.first().zip(rows.last()) else { return Ok(()) };
        let array = &self.arrays[field];
        let [_, height, width, channels] = *array.shape else {
            return Err(Error::new(ErrorKind::Engine, "only pictures are read as items"));
        };
        let bytes = array.read(first..last + 1, context)?;
        let row_bytes = bytes.len() / (last + 1 - first) as usize;
        // Only a picture of one value can come of an absent chunk, so others cost no look at the store.
        let is_flat = |picture: &[u8]| picture[array.dtype.size()..] == picture[..row_bytes - array.dtype.size()];
        if (bytes.chunks_exact(row_bytes).any(is_flat) || array.chunk[1..] != array.shape[1..])
            && let Some(absent) = self.absent_chunk(field, first..last + 1, context)?
        {
            context.warn(Severity::Note, "absent chunk", absent);
        }
        let size = [height, width, channels].map(|side| side as u32);
        rows.iter().try_for_each(|&row| {
            let picture = &bytes[(row - first) as usize * row_bytes..][..row_bytes];
            deliver(row, Item::Frame(&Frame::packed(picture, array.dtype, size)))
        })
    }

    fn extents(&self, field: usize, block: Range<u64>, context: &Context) -> Result<Vec<Extent>> {
        self.arrays[field].extents(block, context)
    }

    fn provenance(&self, field: usize, rows: &[u64], context: &Context) -> Result<Vec<Slot>> {
        self.arrays[field].provenance(rows, context)
    }

    /// Zarr reads an absent chunk as its fill value. That is right for a column of zeros, which
    /// writers leave out, but a picture of one colour more likely comes of an incomplete copy.
    fn audit(&self, episode: usize, context: &Context) -> Result<()> {
        for (position, field) in self.catalog.fields.iter().enumerate() {
            if let Some(oddity) = self.absent_chunk(position, self.episodes.rows(episode), context)? {
                if field.kind == FieldKind::Picture {
                    return Err(oddity);
                }
                context.warn(Severity::Note, "absent chunk", oddity.in_episode(self.episodes.number(episode)));
            }
        }
        Ok(())
    }
}
