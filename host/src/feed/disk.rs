//! Which entries of the disk cache an input's rows are, and getting them from there.
//!
//! When a keyframe interval or chunk is decoded, all of its steps in the recipe's episodes are kept. Still pictures,
//! such as those of RLDS, are kept one by one. A warning that comes of decoding is not repeated when the entry is read.

use std::collections::BTreeSet;

use epifeed_core::Input;

use super::batcher::Batcher;
use super::cache::Key;
use super::entry::row_of;
use super::input::BoundInput;
use super::rows::Block;
use crate::Result;
use crate::bind::BoundDataset;
use crate::codecs::video::ffmpeg_version;
use crate::error::UnlessOutage;
use crate::runtime::Context;
use crate::storage::{Shelf, Slot};

/// Raise it when decoding or preparing gives other values for the same bytes, so that older pictures are not used.
const PICTURE_REVISION: u32 = 2;

/// Recipes that prepare a field alike get the same one.
/// The name that `from` gives it plays no part, nor whether the dataset is in a mixture. With `augment`, neither do
/// `resize`, `fit`, `background`, `filter` and `layout`, since the picture is kept before those steps. Another
/// `episode_layout` has other shelves, and so has another FFmpeg for encoded pictures.
pub(super) fn shelf_of(dataset: &BoundDataset, input: &Input) -> Option<Shelf> {
    let field = &dataset.catalog.fields[input.field];
    let is_encoded = dataset.source.layout(input.field).is_encoded;
    let (contents, form) = match input.preparation() {
        Some(preparation) => (
            format!("{}, {}", field.name, preparation.describe()),
            format!("{} {PICTURE_REVISION}", preparation.row_identity()),
        ),
        None => (field.name.clone(), format!("{:?}", field.shape)),
    };
    let decoder = if is_encoded && input.is_picture() { ffmpeg_version() } else { String::new() };
    Some(dataset.disk.as_ref()?.shelf(&contents, &format!("{} {form} {decoder}", field.dtype)))
}

impl BoundInput {
    /// Of those of `rows` that the disk cache can keep. They ascend and share a block.
    fn slots(&self, rows: &[u64], context: &Context) -> Result<Vec<Slot>> {
        if self.shelf.is_none() || rows.is_empty() {
            return Ok(Vec::new());
        }
        self.source.provenance(self.input.field, rows, &context.about(self.label.as_ref()))
    }

    /// Whether the disk cache lists all of `rows`, which ascend and share a block.
    pub(super) fn is_on_disk(&self, rows: &[u64], context: &Context) -> Result<bool> {
        let slots = self.slots(rows, context)?;
        Ok(self
            .shelf
            .as_ref()
            .is_some_and(|shelf| slots.len() == rows.len() && shelf.lacking(&slots, context).is_empty()))
    }

    /// For a block that must be decoded for `needed` rows: all of the rows to decode, and the slots to fill with them.
    /// Those that are `wanted` for later are decoded too, unless the disk has them.
    pub(super) fn plan_decode(
        &self,
        block: &Block,
        needed: &[u64],
        wanted: Vec<u64>,
        context: &Context,
    ) -> Result<(Vec<u64>, Vec<Slot>)> {
        let mut rows = BTreeSet::from_iter(wanted.into_iter().chain(needed.iter().copied()));
        let Some(shelf) = &self.shelf else { return Ok((Vec::from_iter(rows), Vec::new())) };
        let takes_whole_block = shelf.takes_entries() && !self.source.layout(self.input.field).has_stills;
        let candidates = match takes_whole_block {
            true => Vec::from_iter(block.rows.clone().filter(|&row| self.uses(row))),
            false => Vec::from_iter(rows.iter().copied()),
        };
        let slots = self.slots(&candidates, context)?;
        let lacking = shelf.lacking(&slots, context);
        rows.retain(|row| slots.binary_search_by_key(row, |slot| slot.row).is_err());
        rows.extend(lacking.iter().map(|slot| slot.row).chain(needed.iter().copied()));
        Ok((Vec::from_iter(rows), lacking))
    }
}

impl Batcher {
    /// The entries that the disk has of those of `keys` that are not in memory. They are sorted, and of one input.
    pub(super) fn read_entries(&self, keys: &[Key], context: &Context) -> Result<Vec<(Key, Vec<u8>)>> {
        let input = keys[0].input;
        let bound = self.input(input);
        let Some(shelf) = &bound.shelf else { return Ok(Vec::new()) };
        let mut missing = &self.cache.missing(keys)[..];
        let mut slots = Vec::new();
        while !missing.is_empty() {
            let block = self.split_block(&mut missing, context);
            let found =
                block.and_then(|block| bound.slots(&Vec::from_iter(block.needed.iter().map(|key| key.row)), context));
            // Bad data is left for the decoder, so that it is reported as it is without a disk cache.
            let Ok(found) = found.unless_outage()? else { break };
            slots.extend(found);
        }
        let mut entries = Vec::new();
        shelf.read(&slots, |row, entry| entries.push((Key { input, row }, entry)), context);
        Ok(entries)
    }

    /// Puts their rows in memory, and counts them.
    pub(super) fn keep_entries(&self, entries: Vec<(Key, Vec<u8>)>, context: &Context) -> u64 {
        let mut count = 0;
        for (key, entry) in entries {
            if let Some(row) = row_of(entry, self.preparer(key.input).as_deref(), context) {
                self.keep(key, row);
                count += 1;
            }
        }
        count
    }
}
