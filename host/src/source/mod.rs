//! The trait between the formats and the rest. A format knows nothing of sampling, and the feed nothing of formats.

mod episodes;
mod identity;
mod pictures;
mod rows;
mod stored_stats;

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use epifeed_core::pixel::Frame;
use epifeed_core::stats::Stats;
use epifeed_core::{Catalog, Dtype, Field, FieldKind};

pub(crate) use self::episodes::Episodes;
pub(crate) use self::pictures::deliver_stored;
pub(crate) use self::rows::Segment;
pub(crate) use self::stored_stats::parse_stats;
use crate::runtime::Context;
use crate::storage::{Extent, Location, Slot};
use crate::{Error, Result};

/// An open dataset.
///
/// A `field` is a position in the catalog. A `row` counts steps from the start of the dataset,
/// through the episodes in catalog order, and with any final rows between them; [`Episodes`] converts.
pub(crate) trait Source: Any + Send + Sync {
    /// The name that `inspect` reports.
    fn format(&self) -> &'static str;

    /// How its files were divided into episodes, in the words of the recipe's `episode_layout`. Empty where the format
    /// leaves no choice.
    fn episode_layouts(&self) -> &[String] {
        &[]
    }

    /// Nothing, where the format has no splits.
    fn splits(&self) -> Option<Splits<'_>> {
        None
    }

    /// All splits as one dataset, which computed statistics cover. Nothing, if this is all of it.
    fn with_other_splits(&self, _context: &Context) -> Result<Option<&Arc<dyn Source>>> {
        Ok(None)
    }

    /// The size that it gives for an encoded picture is only a claim, and may be 0 by 0.
    fn catalog(&self) -> &Catalog;

    fn episodes(&self) -> &Episodes;

    fn layout(&self, field: usize) -> FieldLayout;

    /// The file or folder that holds a field's rows of an episode, or why there is none.
    fn location(&self, field: usize, episode: usize) -> Result<Location>;

    /// The rows that are decoded together with `row`: its chunk or keyframe interval.
    fn block(&self, field: usize, row: u64, context: &Context) -> Result<Range<u64>>;

    /// Consecutive rows of a field of numbers or labels.
    fn read_rows(&self, field: usize, rows: Range<u64>, context: &Context) -> Result<Vec<u8>>;

    /// Passes on each of `rows` of a field of pictures or free text. They ascend and share a block.
    fn read_items(&self, field: usize, rows: &[u64], deliver: &mut Deliver, context: &Context) -> Result<()>;

    /// The bytes that reading one [`Self::block`] takes, as far as they can be told and are worth reading ahead.
    fn extents(&self, _field: usize, _block: Range<u64>, _context: &Context) -> Result<Vec<Extent>> {
        Ok(Vec::new())
    }

    /// For the disk cache: what each of `rows` is made from. They ascend and share a block, and there is at least one.
    /// It leaves out a row if a change to that might go unseen.
    fn provenance(&self, _field: usize, _rows: &[u64], _context: &Context) -> Result<Vec<Slot>> {
        Ok(Vec::new())
    }

    /// A file or folder, beyond each [`Self::location`], that decides what the rows hold.
    fn metadata_location(&self) -> Option<Location> {
        None
    }

    /// The statistics that the dataset's writer left for a field, and the file that holds them.
    fn stored_stats(&self, _field: usize, _context: &Context) -> Result<Option<(Stats, Location)>> {
        Ok(None)
    }

    /// For a list of episodes: the label of one's first task, where opening has found it and reading it would cost much.
    fn listed_task(&self, _episode: usize) -> Option<u32> {
        None
    }

    /// For each of these episodes, whether the dataset lists it in its mask of this name.
    fn in_mask(&self, _name: &str, _episodes: &[u32], _context: &Context) -> Result<Vec<bool>> {
        let refusal = Error::usage(format!("filter.mask: the format {} has no masks", self.format()));
        Err(refusal.with_remedy("use `split` or `episodes`"))
    }

    /// Warns of the format's own faults in an episode that reading its fields does not bring out.
    fn audit(&self, _episode: usize, _context: &Context) -> Result<()> {
        Ok(())
    }
}

/// The parts that a dataset's writer has divided it into. `PATH#NAME` chooses one.
pub(crate) struct Splits<'a> {
    pub chosen: &'a str,
    pub all: Vec<&'a str>,
}

/// How a field is stored, as far as that matters to those who read it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct FieldLayout {
    /// Its pictures are video frames or image files, whose size is known only by decoding one.
    pub is_encoded: bool,
    /// Each row is an image file, so decoding one yields no other of its block.
    pub has_stills: bool,
    /// Reading a few rows costs no more than a look in the cache, so none need be kept.
    pub is_direct: bool,
    /// All episodes share its [`Source::location`], which opening has found already.
    pub has_one_location: bool,
}

impl FieldLayout {
    pub const ENCODED: Self = Self { is_encoded: true, has_stills: false, is_direct: false, has_one_location: false };
}

pub(crate) enum Item<'a> {
    Frame(&'a Frame<'a>),
    Text(&'a [u8]),
}

/// Takes a row's number and its item.
pub(crate) type Deliver<'a> = dyn FnMut(u64, Item) -> Result<()> + 'a;

/// Whether a field is read by [`Source::read_items`] rather than [`Source::read_rows`].
pub(crate) fn has_items(field: &Field) -> bool {
    field.kind == FieldKind::Picture || (field.kind == FieldKind::Array && field.dtype == Dtype::Text)
}
