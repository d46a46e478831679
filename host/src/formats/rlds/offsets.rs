//! Where each row of a column lies in its record. No file states that, so it takes a pass over the record.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::example::{FLOAT_BYTES, List, ListKind, find_lists};
use super::features::Column;
use super::record::{self, CHECKSUM_BYTES};
use super::window::{PIECE_BYTES, Window};
use crate::storage::Location;
use crate::{Error, Result};

/// A record up to this size is read whole and verified in its pass. A larger one is walked by its lengths.
const MAX_VERIFIED_BYTES: u64 = 16 << 20;

/// Positions count from the start of the record's contents.
#[derive(Serialize, Deserialize)]
pub(super) enum Offsets {
    /// Floats in one run, which begins here.
    Even(u32),
    /// The start of each row, and the end of the last.
    Listed(Vec<u32>),
    /// A list of numbers that are not packed in one run. It is read whole for any of them.
    Scattered(Range<u32>),
    /// The list has this many values, which is not what the steps call for.
    WrongCount(u32),
    WrongKind,
}

/// Whether the pass over a record of this size verifies it, and so might as well serve every column.
pub(super) fn is_read_whole(contents: &Range<u64>) -> bool {
    contents.end - contents.start <= MAX_VERIFIED_BYTES
}

/// The pass, which gives one entry for each column.
pub(super) fn build_table(
    window: &mut Window,
    contents: Range<u64>,
    steps: u64,
    columns: &[Column],
) -> Result<Vec<Offsets>> {
    if is_read_whole(&contents) {
        window.get(contents.start..contents.end + CHECKSUM_BYTES)?;
        record::verify(window, contents.clone())?;
    }
    let keys = Vec::from_iter(columns.iter().map(|column| &*column.key));
    let lists = find_lists(window, contents.clone(), &keys)?;
    let of_column = |(column, list): (&Column, Option<List>)| {
        let list = list.unwrap_or(List::EMPTY);
        // A request for each string's length would take longer than all of the strings do.
        if window.file.location().wants_read_ahead() && column.list_kind() == ListKind::Strings {
            window.least_bytes = PIECE_BYTES.min(list.bytes.end - list.bytes.start);
        }
        Offsets::find(window, column, &list, contents.start, column.rows(steps))
    };
    columns.iter().zip(lists).map(of_column).collect()
}

impl Offsets {
    fn find(window: &mut Window, column: &Column, list: &List, origin: u64, rows: u64) -> Result<Self> {
        if !list.is_of(column.list_kind()) {
            return Ok(Self::WrongKind);
        }
        let offset = |position: u64| (position - origin) as u32;
        let width = column.values_a_row();
        let mut starts = Vec::new();
        let mut left_in_row = 0;
        let walk = list.walk(window, |position| {
            if left_in_row == 0 && (starts.len() as u64) < rows {
                starts.push(offset(position));
                left_in_row = width;
            }
            left_in_row = left_in_row.saturating_sub(1);
        })?;
        let listed = |end: u64| Self::Listed([&starts[..], &[offset(end)]].concat());
        Ok(match (column.list_kind(), walk.run) {
            _ if walk.values != rows.saturating_mul(width) => Self::WrongCount(walk.values as u32),
            _ if walk.values == 0 => Self::Even(0),
            (ListKind::Strings, _) => listed(list.bytes.end),
            (ListKind::Varints, Some(run)) => listed(run.end),
            (ListKind::Floats, Some(run)) => Self::Even(offset(run.start)),
            (_, None) => Self::Scattered(offset(list.bytes.start)..offset(list.bytes.end)),
        })
    }

    /// The most that a column's offsets take in the cache folder, with their share of a checksum.
    pub fn most_stored_bytes(column: &Column, steps: u64) -> u64 {
        const FIXED_BYTES: u64 = 32;
        const BYTES_AN_OFFSET: u64 = 5;
        FIXED_BYTES + if column.list_kind() == ListKind::Floats { 0 } else { BYTES_AN_OFFSET * column.rows(steps) }
    }

    pub fn memory(&self) -> usize {
        size_of::<Self>() + if let Self::Listed(starts) = self { size_of_val(&starts[..]) } else { 0 }
    }

    /// Fails if the column is not as `features.json` declares it.
    ///
    /// That spoils only this field of this episode. A text that is not UTF-8, or a picture that does not decode, spoils
    /// only its step.
    pub fn require_fit(&self, column: &Column, steps: u64, shard: &Location) -> Result<()> {
        let key = &column.key;
        let cause = match self {
            Self::WrongKind => format!("{key:?} holds another type of values than features.json declares"),
            Self::WrongCount(found) => {
                let wanted = column.rows(steps).saturating_mul(column.values_a_row());
                format!("{key:?} has {found} values, and by features.json an episode of {steps} steps has {wanted}")
            }
            _ => return Ok(()),
        };
        Err(Error::data(
            shard,
            cause,
            "use the features.json that the shards were written with, or leave the episode out",
        ))
    }

    /// The bytes that must be read for some rows of a column that fits.
    pub fn stretch(&self, column: &Column, rows: Range<u64>) -> Range<u64> {
        let start_of = |row: u64| match self {
            Self::Even(first) => u64::from(*first) + row * column.values_a_row() * FLOAT_BYTES,
            Self::Listed(starts) => starts[row as usize].into(),
            _ => 0,
        };
        match self {
            Self::Scattered(list) => list.start.into()..list.end.into(),
            _ => start_of(rows.start)..start_of(rows.end),
        }
    }
}
