//! Steps around an anchor, and what stands in for those outside the episode.

use crate::fill::FillValue;

/// Consecutive offsets, which one read can serve.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Run {
    pub offset: i64,
    pub len: u32,
}

/// A run laid over an episode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Clipped {
    /// Positions that fall before the episode's first step.
    pub before: u32,
    pub inside: u32,
    /// The first step to read.
    pub start: u64,
    /// Steps to read: those inside, or else the edge step if padding repeats it. A blend reads two for one position.
    pub count: u32,
}

pub(crate) fn runs(offsets: &[i64]) -> Vec<Run> {
    let mut runs: Vec<Run> = Vec::new();
    for &offset in offsets {
        match runs.last_mut() {
            Some(run) if run.offset + i64::from(run.len) == offset => run.len += 1,
            _ => runs.push(Run { offset, len: 1 }),
        }
    }
    runs
}

impl Run {
    pub fn clip(self, anchor: u64, steps: u64, repeats_edge: bool) -> Clipped {
        let first = anchor as i64 + self.offset;
        let len = i64::from(self.len);
        let steps = steps as i64;
        let before = (-first).clamp(0, len);
        let inside = (len - before - (first + len - steps).clamp(0, len)) as u32;
        let count = if repeats_edge && steps > 0 { inside.max(1) } else { inside };
        Clipped { before: before as u32, inside, start: first.min(steps - 1).max(0) as u64, count }
    }
}

impl Clipped {
    /// Fills the run's part of a tensor. `write` stores the steps that were read. Without a `filler` to repeat,
    /// padding repeats the nearest of them.
    pub fn fill<E>(
        self,
        out: &mut [u8],
        step_bytes: usize,
        fill_value: Option<&FillValue>,
        write: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let start = if self.inside == 0 { 0 } else { self.before as usize * step_bytes };
        let (head, rest) = out.split_at_mut(start);
        let (read, tail) = rest.split_at_mut(self.count.min(self.inside.max(1)) as usize * step_bytes);
        if self.count > 0 {
            write(read)?;
        }
        if head.is_empty() && tail.is_empty() {
            return Ok(());
        }
        if let Some(fill_value) = fill_value {
            [head, tail].into_iter().for_each(|padding| fill_value.write(padding, step_bytes));
        } else if read.is_empty() {
            tail.fill(0);
        } else {
            let first = &read[..step_bytes];
            let last = &read[read.len() - step_bytes..];
            head.chunks_exact_mut(step_bytes).for_each(|step| step.copy_from_slice(first));
            tail.chunks_exact_mut(step_bytes).for_each(|step| step.copy_from_slice(last));
        }
        Ok(())
    }

    /// Writes 1 for each padded position and 0 for the others.
    pub fn mark_padding(self, flags: &mut [u8]) {
        flags.fill(1);
        flags[self.before as usize..][..self.inside as usize].fill(0);
    }
}
