//! Diffusion Policy's replay buffer: a zarr group with `data/<key>` and `meta/episode_ends`.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use epifeed_core::pixel::Frame;
use epifeed_core::{Catalog, Dtype, Episode, Field, FieldKind};
use serde_json::Value;

use super::zarr::{self, Array, Store};
use crate::parallel::Crew;
use crate::source::{Deliver, Episodes, Item, Source};
use crate::storage::{self, Extent};
use crate::watch::{Severity, Watch};
use crate::{Error, ErrorKind, Result, files};

pub(crate) const EPISODE_ENDS: &str = "meta/episode_ends";
/// The key in the attributes of `meta` under which `convert` keeps what the original format has no place for.
pub(crate) const NOTES: &str = "epifeed";

const MAX_EPISODES: u64 = 1 << 24;

/// The version of [`Notes`].
const NOTES_VERSION: u32 = 1;

/// What a converted dataset had beyond its arrays.
#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub(crate) struct Notes {
    version: u32,
    fps: Option<f64>,
    /// Each episode's number in the dataset that it came from.
    episode_numbers: Vec<i64>,
    /// For each text field, the texts that its array's values index.
    texts: std::collections::BTreeMap<String, Vec<String>>,
    /// For each vector that had them, the names of its dimensions.
    names: std::collections::BTreeMap<String, Vec<String>>,
}

pub(crate) struct ReplayBuffer {
    pub catalog: Catalog,
    pub episodes: Episodes,
    /// One for each field.
    pub arrays: Vec<Array>,
    store: Arc<dyn Store>,
}

pub(super) fn recognises(path: &Path) -> bool {
    (files::has_extension(path, &["zip"]) && storage::is_file(path))
        || [".zgroup", "zarr.json", ".zarray"].iter().any(|mark| storage::is_file(&path.join(mark)))
        || storage::is_folder(&path.join(EPISODE_ENDS))
}

pub(super) fn open(path: &Path, crew: &Crew) -> Result<Arc<dyn Source>> {
    Ok(Arc::new(ReplayBuffer::open(&zarr::open_store(path)?, &crew.watch)?))
}

impl ReplayBuffer {
    pub fn open(store: &Arc<dyn Store>, watch: &Watch) -> Result<Self> {
        let ends = episode_ends(store, watch)?;
        let steps = ends.last().copied().unwrap_or(0);
        let lengths = ends.iter().scan(0, |start, &end| Some(end - std::mem::replace(start, end)));
        let mut catalog = Catalog {
            episodes: (0..).zip(lengths).map(|(number, steps)| Episode { number, steps }).collect(),
            ..Catalog::default()
        };

        let (mut arrays, mut misfits) = (Vec::new(), Vec::new());
        for name in zarr::array_names(store, "data")? {
            match Array::open(store, &format!("data/{name}"))? {
                Ok(array) if array.shape.first() == Some(&steps) => {
                    catalog.fields.push(Field::stored_array(&name, array.dtype, &array.shape[1..]));
                    arrays.push(array);
                }
                Ok(array) => misfits.push(format!("data/{name} has the shape {:?}", array.shape)),
                Err(unsupported) => {
                    catalog.unavailable.insert(name, unsupported.to_string());
                    watch.record(Severity::Note, unsupported);
                }
            }
        }
        if !misfits.is_empty() {
            let cause = format!("episode_ends stops at row {steps}, but {}", misfits.join(", and "));
            return Err(Error::data(
                &store.locate(EPISODE_ENDS),
                cause,
                "cut the arrays and episode_ends to the last whole episode",
            ));
        }
        if let Some(notes) = zarr::meta_attributes(store)?.get(NOTES) {
            Notes::parse(notes, &store.locate("meta/.zattrs"))?.apply(&mut catalog);
        }
        Ok(Self { episodes: Episodes::new(&catalog.episodes), catalog, arrays, store: store.clone() })
    }

    fn absent_chunk(&self, field: usize, rows: Range<u64>) -> Result<Option<Error>> {
        Ok(self.arrays[field].first_absent_chunk(rows)?.map(|chunk| {
            let cause =
                format!("a chunk of {:?} is absent, and reads as the fill value", self.catalog.fields[field].name);
            Error::data(&chunk, cause, "unless those rows really are all that value, copy the dataset again")
        }))
    }
}

pub(crate) fn episode_ends(store: &Arc<dyn Store>, watch: &Watch) -> Result<Vec<u64>> {
    let location = store.locate(EPISODE_ENDS);
    if !zarr::is_array(store, EPISODE_ENDS)? {
        let remedy =
            "give the group that holds `data` and `meta/episode_ends`; if a conversion was cut short, run it again";
        return Err(Error::data(
            &store.locate(""),
            "this is not a replay buffer, as it has no meta/episode_ends",
            remedy,
        ));
    }
    let array = Array::open(store, EPISODE_ENDS)??;
    let bad = |cause: &str| {
        Error::data(&location, format!("episode_ends {cause}"), "store each episode's end row, in ascending order")
    };
    let (&[count], mut ends) = (&array.shape[..], Vec::new()) else { return Err(bad("must have one axis")) };
    if count > MAX_EPISODES {
        return Err(Error::damaged(
            &location,
            format!("episode_ends claims {count} episodes, and at most 2^24 are read"),
        ));
    }
    array.dtype.decode(&array.read(0..count, watch)?, &mut ends);
    let mut previous = 0.0;
    for (episode, &end) in ends.iter().enumerate() {
        if end < previous || end.fract() != 0.0 {
            return Err(bad(&format!("goes from {previous} to {end}")).in_episode(episode as i64));
        }
        previous = end;
    }
    Ok(ends.into_iter().map(|end| end as u64).collect())
}

impl Notes {
    pub fn of(catalog: &Catalog) -> Self {
        let texts = catalog.fields.iter().filter_map(|field| match &field.kind {
            FieldKind::Labels(labels) => Some((field.name.clone(), labels.clone())),
            _ => None,
        });
        let named = catalog.fields.iter().filter(|field| !field.names.is_empty());
        Self {
            version: NOTES_VERSION,
            fps: catalog.fps,
            episode_numbers: catalog.episodes.iter().map(|episode| episode.number).collect(),
            texts: texts.collect(),
            names: named.map(|field| (field.name.clone(), field.names.clone())).collect(),
        }
    }

    fn parse(notes: &Value, location: &Path) -> Result<Self> {
        if notes["version"] != NOTES_VERSION {
            return Err(Error::data(
                location,
                format!("the notes that `convert` left here are of version {}", notes["version"]),
                "upgrade epifeed",
            ));
        }
        files::parse_json(location, &notes.to_string())
    }

    /// Other tools may have added or dropped episodes and arrays since, so only what still fits applies.
    fn apply(mut self, catalog: &mut Catalog) {
        catalog.fps = self.fps;
        if self.episode_numbers.len() == catalog.episodes.len() {
            catalog.episodes.iter_mut().zip(self.episode_numbers).for_each(|(episode, number)| episode.number = number);
        }
        for field in &mut catalog.fields {
            field.names = self
                .names
                .remove(&field.name)
                .filter(|names| names.len() as u64 == field.elements())
                .unwrap_or_default();
            if let Some(texts) =
                self.texts.remove(&field.name).filter(|_| field.dtype == Dtype::Int32 && field.shape.is_empty())
            {
                (field.dtype, field.kind) = (Dtype::Text, FieldKind::Labels(texts));
            }
        }
    }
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

    fn location(&self, field: usize, _: usize) -> Result<PathBuf> {
        Ok(self.arrays[field].on_disk())
    }

    fn block(&self, field: usize, row: u64, _: &Watch) -> Result<Range<u64>> {
        Ok(self.arrays[field].block(row))
    }

    fn read_rows(&self, field: usize, rows: Range<u64>, watch: &Watch) -> Result<Vec<u8>> {
        self.arrays[field].read(rows, watch)
    }

    fn read_items(&self, field: usize, rows: &[u64], deliver: &mut Deliver, watch: &Watch) -> Result<()> {
        let (array, Some((&first, &last))) = (&self.arrays[field], rows.first().zip(rows.last())) else {
            return Ok(());
        };
        let [_, height, width, channels] = *array.shape else {
            return Err(Error::new(ErrorKind::Engine, "only pictures are read as items"));
        };
        let bytes = array.read(first..last + 1, watch)?;
        let row_bytes = bytes.len() / (last + 1 - first) as usize;
        // Only a picture of one value can come of an absent chunk, so others cost no look at the store.
        let is_flat = |picture: &[u8]| picture[array.dtype.size()..] == picture[..row_bytes - array.dtype.size()];
        if (bytes.chunks_exact(row_bytes).any(is_flat) || array.chunk[1..] != array.shape[1..])
            && let Some(absent) = self.absent_chunk(field, first..last + 1)?
        {
            watch.warn(Severity::Note, "absent chunk", absent);
        }
        rows.iter().try_for_each(|&row| {
            let picture = &bytes[(row - first) as usize * row_bytes..][..row_bytes];
            deliver(
                row,
                Item::Frame(&Frame::packed(picture, array.dtype, [height, width, channels].map(|side| side as u32))),
            )
        })
    }

    fn is_encoded(&self, _: usize) -> bool {
        false
    }

    fn extents(&self, field: usize, block: Range<u64>, _: &Watch) -> Result<Vec<Extent>> {
        Ok(self.arrays[field].extents(block))
    }

    fn has_one_location(&self, _: usize) -> bool {
        true
    }

    fn zarr_store(&self) -> Option<&Arc<dyn Store>> {
        Some(&self.store)
    }

    /// Zarr reads an absent chunk as its fill value. That is right for a column of zeros, which
    /// writers leave out, but a picture of one colour more likely comes of an incomplete copy.
    fn audit(&self, episode: usize, watch: &Watch) -> Result<()> {
        for (position, field) in self.catalog.fields.iter().enumerate() {
            if let Some(oddity) = self.absent_chunk(position, self.episodes.rows(episode))? {
                if field.kind == FieldKind::Picture {
                    return Err(oddity);
                }
                watch.warn(Severity::Note, "absent chunk", oddity.in_episode(self.episodes.number(episode)));
            }
        }
        Ok(())
    }
}
