//! Episodes that follow one another in the same arrays, as in D4RL.

use super::array::Array;
use super::file::Hdf5File;
use super::layout::{Layout, Marks};
use super::names::{says_of_episodes, says_part};
use super::tree::Arrays;
use crate::{Error, Result};

/// Where a file's rows are cut.
pub(super) struct Cuts {
    pub layout: Layout,
    /// Each episode's steps.
    pub lengths: Vec<u64>,
    /// What is meant if the flags only say that a task is done.
    pub alternative: Option<Layout>,
}

impl Marks {
    fn is_usual(self, path: &str) -> bool {
        const END_FLAGS: &[&str] = &[
            "terminals",
            "timeouts",
            "terminal",
            "timeout",
            "terminations",
            "truncations",
            "terminated",
            "truncated",
            "dones",
            "done",
            "is_last",
            "is_terminal",
        ];
        const COUNTERS: &[&str] =
            &["frame_index", "frame_idx", "step", "steps", "step_index", "step_idx", "timestep", "timesteps"];
        let (group, name) = path.rsplit_once('/').unwrap_or(("", path));
        let name = name.strip_prefix("next.").unwrap_or(name);
        match self {
            Self::Ids => says_of_episodes(name, &["id", "idx", "index"]),
            Self::Ends => name == "episode_ends",
            Self::StartFlags => ["is_first", "episode_start", "episode_starts"].contains(&name),
            Self::Counter => COUNTERS.contains(&name) && !says_part(group),
            // A gripper may be done many times in an episode.
            Self::EndFlags => END_FLAGS.contains(&name) && !says_part(group),
        }
    }

    fn fits(self, array: &Array, steps: u64) -> bool {
        let has_single_numbers = array.element.dtype().is_some() && matches!(array.shape[..], [_] | [_, 1]);
        has_single_numbers && (self == Self::Ends || array.rows() == steps)
    }

    /// The rows at which an episode begins or the last one ends, in any order.
    fn boundaries(self, values: &[f64]) -> Vec<u64> {
        let flagged = || (0u64..).zip(values).filter(|(_, flag)| **flag != 0.0).map(|(row, _)| row);
        let changes = || (1u64..).zip(values.array_windows()).filter(|(_, [a, b])| a != b);
        match self {
            Self::Ids => changes().map(|(row, _)| row).collect(),
            Self::Counter => changes().filter(|(_, [a, b])| b < a && *b == values[0]).map(|(row, _)| row).collect(),
            Self::Ends => values.iter().map(|&end| end as u64).collect(),
            Self::StartFlags => flagged().collect(),
            Self::EndFlags => flagged().map(|row| row + 1).collect(),
        }
    }
}

/// By the arrays with the usual names. Nothing, if they show one episode.
///
/// `Marks::is_usual` has those names. End flags that are set only on the file's last rows mean
/// one episode whose task stayed done. Runs of flags, or a lone flag before the last row, cut the file with a warning.
pub(super) fn by_structure(file: &Hdf5File, arrays: &Arrays, steps: u64) -> Result<Option<Cuts>> {
    for marks in Marks::ALL {
        let usual = arrays.iter().filter(|(path, array)| marks.is_usual(path) && marks.fits(array, steps));
        let names = Vec::from_iter(usual.map(|(path, _)| path.clone()));
        // Unlike flags, these can say outright that there is one episode.
        let has_last_word = !names.is_empty() && matches!(marks, Marks::Ids | Marks::Ends);
        let cuts = cut(file, arrays, steps, marks, names)?;
        // A task that stays done flags every step from its success to the end of the one episode.
        let stays_done = marks == Marks::EndFlags && cuts.lengths.iter().skip(1).all(|&length| length == 1);
        if cuts.lengths.len() > 1 && !stays_done {
            return Ok(Some(cuts));
        }
        if has_last_word {
            break;
        }
    }
    Ok(None)
}

/// Cuts wherever any of the arrays that `names` gives says so.
pub(super) fn cut(file: &Hdf5File, arrays: &Arrays, steps: u64, marks: Marks, names: Vec<String>) -> Result<Cuts> {
    let mut boundaries = vec![0];
    for name in &names {
        let unfit = || {
            let cause = format!("{name:?} is absent, or does not divide the file's {steps} rows into episodes");
            Error::data(file.location(), cause, "name other arrays in `episode_layout`, or set it to \"file\"")
        };
        let array = arrays.get(name).filter(|array| marks.fits(array, steps)).ok_or_else(unfit)?;
        let own = marks.boundaries(&array.numbers(file)?);
        if marks == Marks::Ends && !(own.is_sorted() && own.last() == Some(&steps)) {
            return Err(unfit());
        }
        boundaries.extend(own);
    }
    let is_end_marked = boundaries.contains(&steps);
    boundaries.push(steps);
    boundaries.sort_unstable();
    boundaries.dedup();
    let lengths: Vec<u64> = boundaries.array_windows().map(|[start, end]| end - start).collect();
    // A task may stay done for a while, and a recording may go on after its one success.
    let has_runs = lengths.iter().skip(1).any(|&length| length == 1);
    let is_in_doubt = marks == Marks::EndFlags && (has_runs || (lengths.len() == 2 && !is_end_marked));
    let alternative = is_in_doubt.then(|| by_time_limits(&names));
    Ok(Cuts { layout: Layout::Flat(marks, names), lengths, alternative })
}

/// In D4RL's mazes only the time limit ends an episode, and `terminals` is set at every step near the goal.
fn by_time_limits(flags: &[String]) -> Layout {
    let limits = flags.iter().filter(|name| name.contains("timeout") || name.contains("truncat"));
    let limits = Vec::from_iter(limits.cloned());
    if (1..flags.len()).contains(&limits.len()) { Layout::Flat(Marks::EndFlags, limits) } else { Layout::File }
}
