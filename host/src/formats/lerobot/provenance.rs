//! What the rows of a field are made from, for the disk cache.

use super::LeRobot;
use super::features::Storage;
use super::parquet::Table;
use crate::Result;
use crate::error::UnlessOutage;
use crate::formats::cameras;
use crate::runtime::Context;
use crate::storage::{Slot, Tag};

impl LeRobot {
    /// As [`Source::provenance`](crate::source::Source::provenance).
    pub(super) fn slots(&self, field: usize, rows: &[u64], context: &Context) -> Result<Vec<Slot>> {
        let column = &self.catalog.fields[field].name;
        let (slots, conversion) = match &self.storage[field] {
            Storage::Video(camera) => {
                let conversion = camera.depth.as_ref().map(|codes| codes.settings.clone());
                (cameras::provenance(self, field, rows, context)?, conversion)
            }
            Storage::Images(unit) => (self.image_slots(column, rows, context)?, unit.map(|unit| unit.0.to_string())),
            Storage::Numbers | Storage::Strings | Storage::Records => (self.cell_slots(column, rows, context)?, None),
            // These come of the metadata too, and are never worth keeping.
            Storage::Tasks(_) => (Vec::new(), None),
        };
        let converted = |tag: Tag| conversion.as_ref().map_or(tag, |conversion| tag.after(conversion));
        Ok(slots.into_iter().map(|Slot { row, tag }| Slot { row, tag: converted(tag) }).collect())
    }

    fn cell_slots(&self, column: &str, rows: &[u64], context: &Context) -> Result<Vec<Slot>> {
        let first = self.tables.ask_cell(column, None, rows[0], context, Table::tag)?.flatten();
        Ok(first.map(|first| first.slots(rows, rows[0])).unwrap_or_default())
    }

    /// A table that may lack a picture may name its file, which then counts too.
    fn image_slots(&self, column: &str, rows: &[u64], context: &Context) -> Result<Vec<Slot>> {
        let cells = self.cell_slots(column, rows, context)?;
        let is_full = |member| self.tables.ask_cell(column, Some(member), rows[0], context, Table::is_full);
        if cells.is_empty() || is_full("bytes")? == Some(true) || is_full("path")?.is_none() {
            return Ok(cells);
        }
        let paths = self.tables.read_binary(column, Some("path"), rows[0]..rows[rows.len() - 1] + 1, context);
        let Ok(paths) = paths.unless_outage()? else { return Ok(Vec::new()) };
        let mut slots = Vec::new();
        for Slot { row, tag } in cells {
            let path = paths[(row - rows[0]) as usize].as_ref();
            let tag = match path.and_then(|path| self.info.inside(&String::from_utf8_lossy(path)).ok()) {
                Some(file) if file.is_file(context)? => Tag::look_up(&[file], &format!("{tag:?}"), context)?,
                _ => Some(tag),
            };
            slots.extend(tag.map(|tag| Slot { row, tag }));
        }
        Ok(slots)
    }
}
