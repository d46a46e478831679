//! Pictures that are stored as arrays, and the true size of those that are not.

use epifeed_core::pixel::Frame;
use epifeed_core::{Catalog, FieldKind, Recipe};

use super::{Deliver, Item, Source, has_items};
use crate::runtime::{Context, Severity};
use crate::{Error, Result};

/// [`Source::read_items`] for pictures that [`Source::read_rows`] gives as they are.
pub(crate) fn deliver_stored(
    source: &dyn Source,
    field: usize,
    rows: &[u64],
    deliver: &mut Deliver,
    context: &Context,
) -> Result<()> {
    let Some((&first, &last)) = rows.first().zip(rows.last()) else { return Ok(()) };
    let stored = &source.catalog().fields[field];
    let bytes = source.read_rows(field, first..last + 1, context)?;
    let row_bytes = bytes.len() / (last + 1 - first) as usize;
    let size = [0, 1, 2].map(|axis| stored.shape.get(axis).map_or(1, |&side| side as u32));
    rows.iter().try_for_each(|&row| {
        let picture = &bytes[(row - first) as usize * row_bytes..][..row_bytes];
        deliver(row, Item::Frame(&Frame::packed(picture, stored.dtype, size)))
    })
}

impl dyn Source {
    /// As [`Source::read_items`], but also for a field of numbers that a recipe takes as pictures.
    pub fn read_as_items(&self, field: usize, rows: &[u64], deliver: &mut Deliver, context: &Context) -> Result<()> {
        if has_items(&self.catalog().fields[field]) {
            self.read_items(field, rows, deliver, context)
        } else {
            deliver_stored(self, field, rows, deliver, context)
        }
    }

    /// The height and width of an episode's first picture, found by decoding it.
    pub fn measure(&self, field: usize, episode: usize, context: &Context) -> Result<[u64; 2]> {
        let has_some = |episode: &usize| !self.rows_of(field, *episode).is_empty();
        let episode = [episode].into_iter().chain(0..self.catalog().episodes.len()).find(has_some).unwrap_or(episode);
        let mut size = [0; 2];
        let mut note = |_, item: Item| {
            if let Item::Frame(frame) = item {
                size = frame.format.upright_size().map(u64::from);
            }
            Ok(())
        };
        self.read_items(field, &[self.episodes().rows(episode).start], &mut note, context)?;
        let stored = &self.catalog().fields[field];
        let location = self.location(field, episode)?;
        if stored.shape[..2] != size && stored.shape[..2] != [0, 0] {
            let cause =
                format!("{:?} is declared as {:?}, but its pictures are {size:?}", stored.name, &stored.shape[..2]);
            let oddity = Error::data(&location, cause, "the pictures' own size is used");
            context.warn(Severity::Note, &format!("size of {}", stored.name), oddity);
        }
        Ok(size)
    }

    /// The catalog as a recipe sees it. One picture of `episode` is decoded from each camera whose stored size it keeps,
    /// and grids of numbers that it resizes, crops or lays out are pictures.
    pub fn measured_catalog(&self, recipe: &Recipe, episode: Option<u32>, context: &Context) -> Result<Catalog> {
        let mut catalog = self.catalog().clone();
        let fields = recipe.fields_of(&catalog);
        let unresized = fields
            .iter()
            .filter(|(_, field)| field.resize.is_none() || field.augment.is_some())
            .flat_map(|(name, field)| field.sources(name));
        let mut cameras: Vec<usize> = unresized.filter_map(|name| catalog.find(&name).ok()).collect();
        cameras.retain(|&field| catalog.fields[field].kind == FieldKind::Picture && self.layout(field).is_encoded);
        // Without an episode there are no samples, and any size lets the core say so.
        let measure = |&field: &usize, context: &Context| {
            episode.map_or(Ok([1, 1]), |episode| self.measure(field, episode as usize, context))
        };
        for (size, field) in context.map("", &cameras, measure)?.into_iter().zip(cameras) {
            catalog.fields[field].shape[..2].copy_from_slice(&size);
        }
        let pictures = fields.iter().filter(|(_, field)| field.asks_for_picture());
        for name in pictures.flat_map(|(name, field)| field.sources(name)) {
            if let Some(field) = catalog.fields.iter_mut().find(|field| field.name == name)
                && let Some(shape) = field.shape_as_picture()
            {
                field.shape = shape.into();
                field.kind = FieldKind::Picture;
            }
        }
        Ok(catalog)
    }
}
