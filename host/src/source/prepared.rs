//! Rows as the caches hold them.

use epifeed_core::pixel::Frame;

use super::{Item, Source, has_items};
use crate::runtime::Context;
use crate::runtime::meter::Stage;
use crate::{Error, ErrorKind, Result};

/// Turns a frame into a picture's row.
pub(crate) type Prepare<'a> = dyn Fn(&Frame) -> Result<Vec<u8>> + 'a;

impl dyn Source {
    /// Passes each of `rows` to `keep`. They ascend and share a block. Without `prepare` they are numbers or text.
    pub fn read_prepared(
        &self,
        field: usize,
        rows: &[u64],
        prepare: Option<&Prepare>,
        mut keep: impl FnMut(u64, Vec<u8>),
        context: &Context,
    ) -> Result<()> {
        let Some((&first, &last)) = rows.first().zip(rows.last()) else { return Ok(()) };
        if prepare.is_none() && !has_items(&self.catalog().fields[field]) {
            let bytes = self.read_rows(field, first..last + 1, context)?;
            let row_bytes = bytes.len() / (last + 1 - first) as usize;
            rows.iter().for_each(|&row| keep(row, bytes[(row - first) as usize * row_bytes..][..row_bytes].into()));
            return Ok(());
        }
        let mut deliver = |row, item: Item| {
            let bytes = match (item, prepare) {
                (Item::Text(text), _) => text.into(),
                (Item::Frame(frame), Some(prepare)) => context.timed(Stage::Resizing, || prepare(frame))?,
                (Item::Frame(_), None) => return Err(Error::new(ErrorKind::Engine, "a picture was not prepared")),
            };
            keep(row, bytes);
            Ok(())
        };
        self.read_as_items(field, rows, &mut deliver, context)
    }
}
