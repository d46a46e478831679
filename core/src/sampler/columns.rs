//! Where a field's values lie in the rows that are read for it.

use std::ops::Range;

use super::rows::Source;
use crate::dtype::Dtype;

/// Consecutive values of one source.
#[derive(Debug)]
struct Piece {
    source: usize,
    dtype: Dtype,
    row_bytes: usize,
    bytes: Range<usize>,
}

#[derive(Debug)]
pub(super) struct Columns {
    pieces: Vec<Piece>,
    /// The values are all of one source's row, in its order.
    pub is_one_row: bool,
}

/// One step among the rows that were read for a field.
#[derive(Clone, Copy)]
pub(super) struct StoredStep<'a> {
    pub columns: &'a Columns,
    pub rows: &'a [&'a [u8]],
    pub index: usize,
    /// How far towards the next row it lies.
    pub share: f64,
}

impl Columns {
    /// `picks` count through the sources side by side. Absent: all.
    pub fn new(sources: &[Source], picks: Option<&[usize]>) -> Self {
        let whole = |(source, &Source { dtype, row_bytes, .. }): (usize, &Source)| Piece {
            source,
            dtype,
            row_bytes,
            bytes: 0..row_bytes,
        };
        let Some(picks) = picks else {
            return Self { pieces: sources.iter().enumerate().map(whole).collect(), is_one_row: sources.len() == 1 };
        };
        let mut pieces: Vec<Piece> = Vec::new();
        for &pick in picks {
            let mut source = 0;
            let mut position = pick;
            while let Some(beyond) = position.checked_sub(sources[source].row_bytes / sources[source].dtype.size()) {
                position = beyond;
                source += 1;
            }
            let size = sources[source].dtype.size();
            let bytes = position * size..(position + 1) * size;
            match pieces.last_mut() {
                Some(last) if last.source == source && last.bytes.end == bytes.start => last.bytes.end = bytes.end,
                _ => pieces.push(Piece { bytes, ..whole((source, &sources[source])) }),
            }
        }
        Self { pieces, is_one_row: false }
    }

    /// The values of row `index`, a piece at a time. `rows` has an entry for each source.
    #[inline]
    pub fn of_row<'a>(&self, rows: &[&'a [u8]], index: usize) -> impl Iterator<Item = (Dtype, &'a [u8])> {
        let row = move |piece: &Piece| &rows[piece.source][index * piece.row_bytes..];
        self.pieces.iter().map(move |piece| (piece.dtype, &row(piece)[piece.bytes.clone()]))
    }

    /// Replaces `values` with those of row `index`.
    pub fn decode(&self, rows: &[&[u8]], index: usize, values: &mut Vec<f64>) {
        values.clear();
        self.of_row(rows, index).for_each(|(dtype, bytes)| dtype.decode(bytes, values));
    }

    /// As [`Self::decode`], without rounding, and with nothing for a value that is no integer.
    pub fn integers(&self, rows: &[&[u8]], index: usize) -> Vec<Option<i128>> {
        let mut values = Vec::new();
        for (dtype, bytes) in self.of_row(rows, index) {
            if dtype.is_integer() {
                values.extend(dtype.integers(bytes).map(Some));
            } else {
                values.resize(values.len() + bytes.len() / dtype.size(), None);
            }
        }
        values
    }

    pub fn has_wide_integers(&self) -> bool {
        self.pieces.iter().any(|piece| piece.dtype.is_wide_integer())
    }
}
