//! What every format provides. A format knows nothing of sampling.

use std::collections::HashSet;
use std::ffi::OsString;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use epifeed_core::pixel::Frame;
use epifeed_core::stats::Stats;
use epifeed_core::{Catalog, Dtype, Field, FieldKind};

pub(crate) use crate::episodes::Episodes;
use crate::formats::zarr::Store;
use crate::parallel::Crew;
use crate::storage::{self, Extent};
use crate::watch::{Severity, Watch};
use crate::{Error, Result};

/// An open dataset.
///
/// A `field` is a position in the catalog. A `row` counts steps from the start of the dataset,
/// through the episodes in catalog order; [`Episodes`] converts.
pub(crate) trait Source: Send + Sync {
    /// The name that `inspect` reports.
    fn format(&self) -> &'static str;

    /// The size that it gives for an encoded picture is only a claim, and may be 0 by 0.
    fn catalog(&self) -> &Catalog;

    fn episodes(&self) -> &Episodes;

    /// The file or folder that holds a field's rows of an episode, or why there is none.
    fn location(&self, field: usize, episode: usize) -> Result<PathBuf>;

    /// The rows that are decoded together with `row`: its chunk or keyframe interval.
    fn block(&self, field: usize, row: u64, watch: &Watch) -> Result<Range<u64>>;

    /// Consecutive rows of a field of numbers or labels.
    fn read_rows(&self, field: usize, rows: Range<u64>, watch: &Watch) -> Result<Vec<u8>>;

    /// Passes on each of `rows` of a field of pictures or free text. They ascend and share a block.
    fn read_items(&self, field: usize, rows: &[u64], deliver: &mut Deliver, watch: &Watch) -> Result<()>;

    /// Whether a picture's size is known only by decoding one.
    fn is_encoded(&self, _field: usize) -> bool {
        true
    }

    /// Whether reading a few rows costs no more than a look in the cache, so that none need be kept.
    fn is_direct(&self, _field: usize) -> bool {
        false
    }

    /// The statistics that the dataset's writer left for a field, and the file that holds them.
    fn stored_stats(&self, _field: usize) -> Result<Option<(Stats, PathBuf)>> {
        Ok(None)
    }

    /// Files and folders, beyond each [`Self::location`], that decide what the rows hold.
    fn metadata_locations(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    /// The bytes in object storage that reading one [`Self::block`] takes, as far as they can be told.
    fn extents(&self, _field: usize, _block: Range<u64>, _watch: &Watch) -> Result<Vec<Extent>> {
        Ok(Vec::new())
    }

    /// Whether all episodes share a field's [`Self::location`], which opening has found already.
    fn has_one_location(&self, _field: usize) -> bool {
        false
    }

    /// Its decoders, where it keeps some between reads.
    fn videos(&self) -> Option<&crate::video::Videos> {
        None
    }

    /// The replay buffer whose `meta` a conversion carries over.
    fn zarr_store(&self) -> Option<&Arc<dyn Store>> {
        None
    }

    /// Warns of the format's own faults in an episode that reading its fields does not bring out.
    fn audit(&self, _episode: usize, _watch: &Watch) -> Result<()> {
        Ok(())
    }
}

/// Whether a field is read by [`Source::read_items`] rather than [`Source::read_rows`].
pub(crate) fn has_items(field: &Field) -> bool {
    field.kind == FieldKind::Picture || (field.kind == FieldKind::Array && field.dtype == Dtype::Text)
}

/// A type for a field that different episodes store differently.
pub(crate) fn wider(a: Dtype, b: Dtype) -> Dtype {
    match (a, b) {
        _ if a == b => a,
        _ if a.is_float() || b.is_float() => Dtype::Float64,
        (Dtype::Int16, Dtype::Int32) | (Dtype::Int32, Dtype::Int16) => Dtype::Int32,
        _ => Dtype::Int64,
    }
}

pub(crate) fn cast(bytes: Vec<u8>, stored: Dtype, wanted: Dtype) -> Vec<u8> {
    if stored == wanted {
        return bytes;
    }
    let mut values = Vec::new();
    stored.decode(&bytes, &mut values);
    let mut out = vec![0; values.len() * wanted.size()];
    wanted.encode(&values, &mut out);
    out
}

/// [`Source::read_items`] for pictures that [`Source::read_rows`] gives as they are.
pub(crate) fn deliver_stored(
    source: &dyn Source,
    field: usize,
    rows: &[u64],
    deliver: &mut Deliver,
    watch: &Watch,
) -> Result<()> {
    let (stored, Some((&first, &last))) = (&source.catalog().fields[field], rows.first().zip(rows.last())) else {
        return Ok(());
    };
    let bytes = source.read_rows(field, first..last + 1, watch)?;
    let (row_bytes, size) =
        (bytes.len() / (last + 1 - first) as usize, [0, 1, 2].map(|axis| stored.shape[axis] as u32));
    rows.iter().try_for_each(|&row| {
        let picture = &bytes[(row - first) as usize * row_bytes..][..row_bytes];
        deliver(row, Item::Frame(&Frame::packed(picture, stored.dtype, size)))
    })
}

pub(crate) enum Item<'a> {
    Frame(&'a Frame<'a>),
    Text(&'a [u8]),
}

/// Takes a row's number and its item.
pub(crate) type Deliver<'a> = dyn FnMut(u64, Item) -> Result<()> + 'a;

/// Episodes whose rows of a field are best read in one go.
#[derive(Clone, Debug)]
pub(crate) struct Segment {
    pub episodes: Vec<u32>,
    pub rows: Range<u64>,
}

impl dyn Source {
    /// Those of an episode's rows that a field has.
    pub fn rows_of(&self, field: usize, episode: usize) -> Range<u64> {
        let rows = self.episodes().rows(episode);
        self.catalog().fields[field].lengths.get(episode).map_or(rows.clone(), |length| rows.start..rows.start + length)
    }

    /// Groups ascending, non-empty episodes so that few blocks of a field of numbers are decoded twice.
    pub fn segments(&self, field: usize, episodes: &[u32], watch: &Watch) -> Result<Vec<Segment>> {
        /// Past this size, decoding one block twice is a small share of the work.
        const AMPLE_BYTES: u64 = 4 << 20;
        let stored = &self.catalog().fields[field];
        let row_bytes = stored.elements().saturating_mul(stored.dtype.size() as u64);
        let mut segments: Vec<Segment> = Vec::new();
        for &episode in episodes {
            let rows = self.episodes().rows(episode as usize);
            if let Some(last) = segments.last_mut() {
                let block_end = self.block(field, last.rows.end - 1, watch)?.end;
                let ample = (last.rows.end - last.rows.start).saturating_mul(row_bytes) >= AMPLE_BYTES;
                if rows.end <= block_end || (rows.start < block_end && !ample) {
                    last.episodes.push(episode);
                    last.rows.end = rows.end;
                    continue;
                }
            }
            segments.push(Segment { episodes: vec![episode], rows });
        }
        Ok(segments)
    }

    /// Fails if no field of the episode can be read.
    pub fn require_opened(&self, episode: usize) -> Result<()> {
        let mut locations = (0..self.catalog().fields.len()).map(|field| self.location(field, episode));
        match locations.next() {
            Some(Err(error)) if locations.all(|location| location.is_err()) => {
                Err(self.episodes().blame(episode)(error))
            }
            _ => Ok(()),
        }
    }

    /// Fails if a file that holds the field's rows of these episodes is not there.
    pub fn require_files(&self, field: usize, episodes: &[u32], crew: &Crew) -> Result<Vec<PathBuf>> {
        let (mut found, mut seen) = (Vec::new(), HashSet::from([OsString::new()]));
        for &episode in &episodes[..if self.has_one_location(field) { episodes.len().min(1) } else { episodes.len() }] {
            let blame = self.episodes().blame(episode as usize);
            let location = self.location(field, episode as usize).map_err(blame)?;
            if seen.insert(location.as_os_str().to_owned()) {
                found.push((location, blame));
            }
        }
        if let Some((first, _)) = found.first().filter(|_| !self.has_one_location(field)) {
            // On disk, a look costs less than handing it to a thread.
            let crew = Crew { threads: 1, watch: crew.watch.clone() }.for_requests(first);
            crew.ordered("", &found, |(location, blame), _| storage::require(location).map_err(blame), Ok)?;
        }
        Ok(found.into_iter().map(|(location, _)| location).collect())
    }

    /// The height and width of an episode's first picture, found by decoding it.
    pub fn measure(&self, field: usize, episode: usize, watch: &Watch) -> Result<[u64; 2]> {
        let has_some = |episode: &usize| !self.rows_of(field, *episode).is_empty();
        let episode = [episode].into_iter().chain(0..self.catalog().episodes.len()).find(has_some).unwrap_or(episode);
        let mut size = [0; 2];
        let mut note = |_, item: Item| {
            if let Item::Frame(frame) = item {
                size = frame.format.upright_size().map(u64::from);
            }
            Ok(())
        };
        self.read_items(field, &[self.episodes().rows(episode).start], &mut note, watch)?;
        let (stored, location) = (&self.catalog().fields[field], self.location(field, episode)?);
        if stored.shape[..2] != size && stored.shape[..2] != [0, 0] {
            let cause =
                format!("{:?} is declared as {:?}, but its pictures are {size:?}", stored.name, &stored.shape[..2]);
            watch.warn(Severity::Note, &stored.name, Error::data(&location, cause, "the pictures' own size is used"));
        }
        Ok(size)
    }

    /// Passes on every row of `rows` of a field of pictures or free text, a block at a time.
    pub fn read_all_items(&self, field: usize, rows: Range<u64>, deliver: &mut Deliver, watch: &Watch) -> Result<()> {
        for block in self.blocks(field, rows, watch)? {
            watch.check()?;
            self.read_items(field, &Vec::from_iter(block), deliver, watch)?;
        }
        Ok(())
    }

    /// Cuts `rows` where one block ends and the next begins.
    pub fn blocks(&self, field: usize, mut rows: Range<u64>, watch: &Watch) -> Result<Vec<Range<u64>>> {
        let mut blocks = Vec::new();
        while !rows.is_empty() {
            let end = self.block(field, rows.start, watch)?.end.min(rows.end);
            blocks.push(std::mem::replace(&mut rows.start, end)..end);
        }
        Ok(blocks)
    }
}

impl Segment {
    /// An episode's part of the segment's `bytes`.
    pub fn slice<'a>(&self, bytes: &'a [u8], rows: Range<u64>) -> &'a [u8] {
        let row_bytes = bytes.len() / (self.rows.end - self.rows.start) as usize;
        &bytes[(rows.start - self.rows.start) as usize * row_bytes..(rows.end - self.rows.start) as usize * row_bytes]
    }
}
