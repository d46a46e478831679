//! Windows of one length that slide over each episode, with bounded padding at its ends.
//!
//! These are the windows of Diffusion Policy's `SequenceSampler`, for hosts that hold the rows themselves.

use crate::error::{Result, require};
use crate::window::Run;

/// The first and end row that a window holds, then the first and end position that they take in it.
pub type Sequence = [i64; 4];

/// Every window of the episodes, each given as its first and end row. Pads are clamped to `0..length`.
pub fn sequences(episodes: &[[u64; 2]], length: u32, pads: [i64; 2]) -> Result<Vec<Sequence>> {
    require!(length >= 1, "sequence_length must be at least 1");
    let [before, after] = pads.map(|pad| pad.clamp(0, i64::from(length) - 1));
    let mut windows = Vec::new();
    for &[first, end] in episodes.iter().filter(|[first, end]| first < end) {
        let steps = end - first;
        windows.extend((-before..=steps as i64 - i64::from(length) + after).map(|offset| {
            let clipped = Run { offset, len: length }.clip(0, steps, true);
            let row = (first + clipped.start) as i64;
            let position = i64::from(clipped.before);
            [row, row + i64::from(clipped.inside), position, position + i64::from(clipped.inside)]
        }));
    }
    Ok(windows)
}

/// The row for each position of a window, up to the first that lies beyond its `first_rows` stored rows.
pub fn sequence_rows([first, end, position, _]: Sequence, length: u32, first_rows: u64) -> Result<Vec<i64>> {
    require!(0 <= first && first < end && position >= 0, "indices: rows {first} to {end} are no window");
    let steps = (0..i64::from(length)).map(|at| (at - position).clamp(0, end - first - 1));
    Ok(steps.take_while(|&step| (step as u64) < first_rows).map(|step| first + step).collect())
}

/// What stands in a window for the rows beyond `first_rows`.
#[doc(hidden)]
pub fn unread_value(is_float: bool) -> f64 {
    if is_float { f64::NAN } else { 0.0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_stay_inside_their_episodes() {
        let windows = sequences(&[[0, 3], [3, 3], [3, 4]], 3, [1, 9]).unwrap();
        assert_eq!(windows, [[0, 2, 1, 3], [0, 3, 0, 3], [1, 3, 0, 2], [2, 3, 0, 1], [3, 4, 1, 2], [3, 4, 0, 1]]);
        assert!(sequences(&[[0, 3]], 4, [0, -2]).unwrap().is_empty());
    }

    #[test]
    fn first_rows_counts_stored_rows_not_positions() {
        let rows = |first_rows| sequence_rows([10, 12, 1, 3], 5, first_rows).unwrap();
        assert_eq!([rows(0), rows(1), rows(2)], [vec![], vec![10, 10], vec![10, 10, 11, 11, 11]]);
    }

    #[test]
    fn unread_rows_are_nan_where_the_type_has_one() {
        assert!(unread_value(true).is_nan());
        assert_eq!(unread_value(false), 0.0);
    }
}
