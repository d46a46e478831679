//! The nesting and the nulls of some rows, as Parquet encodes them beside the values.

use parquet::schema::types::ColumnDescriptor;

use crate::codecs::grid::element_count;

/// There is an entry for each value, each null and each empty list.
#[derive(Clone, Copy)]
pub(super) struct Levels<'a> {
    pub leaf: &'a ColumnDescriptor,
    pub rows: usize,
    pub entries: usize,
    /// For each entry, how much of the path to its value is there. Empty if nothing can be missing.
    pub definitions: &'a [i16],
    /// For each entry, the depth at which its list goes on. 0 begins a row. Empty without lists.
    pub repetitions: &'a [i16],
}

impl Levels<'_> {
    /// For each entry, whether it has a value.
    pub fn present(&self) -> impl Iterator<Item = bool> {
        let whole = self.leaf.max_def_level();
        (0..self.entries).map(move |entry| self.definitions.get(entry).is_none_or(|&level| level == whole))
    }

    /// Whether no list is null or empty, though single values may be null.
    pub fn has_every_list(&self) -> bool {
        let whole = self.leaf.max_def_level();
        let null_value = whole - i16::from(self.leaf.self_type().is_optional());
        self.definitions.iter().all(|&level| level == whole || level == null_value)
    }

    /// The shape that the first row has, unless it is ragged.
    pub fn first_shape(&self) -> Vec<u64> {
        let row = self.repetitions.chunk_by(|_, &next| next != 0).next().unwrap_or_default();
        // The lists begun at a depth or above it are as many as the product of the axes so far.
        let begun = |depth: i16| row.iter().filter(|&&level| level <= depth).count() as u64;
        (1..=self.leaf.max_rep_level()).map(|depth| begun(depth) / begun(depth - 1).max(1)).collect()
    }

    /// Whether every list of every row is as long as `shape` says. A flat list may stand for any shape of its size.
    pub fn all_have(&self, shape: &[u64]) -> bool {
        let width = element_count(shape);
        if width.checked_mul(self.rows as u64) != Some(self.entries as u64) {
            return false;
        }
        let nesting = match self.leaf.max_rep_level() as usize {
            0 => return true,
            1 => vec![width],
            depth if depth == shape.len() => shape.to_vec(),
            _ if squeezed(&self.first_shape()) == squeezed(shape) => self.first_shape(),
            _ => return false,
        };
        let expected = repetitions_of(&nesting);
        self.repetitions.chunks(expected.len()).all(|row| *row == expected[..])
    }
}

/// Without the axes of length 1.
pub(super) fn squeezed(shape: &[u64]) -> Vec<u64> {
    shape.iter().copied().filter(|&side| side != 1).collect()
}

/// Of one row of a shape that has elements.
fn repetitions_of(shape: &[u64]) -> Vec<i16> {
    let mut levels = vec![0];
    for (axis, &side) in shape.iter().enumerate().rev() {
        levels[0] = axis as i16 + 1;
        levels = levels.repeat(side as usize);
    }
    levels[0] = 0;
    levels
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shapes_of_one_size_differ_in_their_repetitions() {
        assert_eq!(repetitions_of(&[4]), [0, 1, 1, 1]);
        assert_eq!(repetitions_of(&[2, 2]), [0, 2, 1, 2]);
        assert_eq!(repetitions_of(&[1, 4]), [0, 2, 2, 2]);
        assert_eq!(repetitions_of(&[2, 1, 2]), [0, 3, 1, 3]);
    }
}
