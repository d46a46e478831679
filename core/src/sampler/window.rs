//! Which steps of an episode a field holds, and what stands in for those that are not there.

use super::offsets::{expand, offsets};
use super::token::Anchor;
use crate::catalog::Field;
use crate::clip::ClipSampler;
use crate::error::{Result, require};
use crate::recipe::{FieldRecipe, Sequence};
use crate::window::{Clipped, Run, runs};

/// What all fields of a sample share.
#[derive(Clone, Copy)]
pub(super) struct Timing<'a> {
    pub fps: Option<f64>,
    pub clip_sampler: Option<&'a ClipSampler>,
}

#[derive(Debug)]
pub(super) struct Window {
    pub runs: Vec<Run>,
    pub repeats_edge: bool,
    /// The clip axis and the time axis, as far as the field has them.
    pub axes: Vec<u64>,
    pub has_time_axis: bool,
    /// 1, or the clips of a sample for a field that takes only the first.
    every: usize,
    /// The rows of each episode, where the stored fields lack some.
    lengths: Vec<u64>,
    /// A window may go one row past an episode's last step. A clip may not.
    reaches_final_row: bool,
}

impl Window {
    /// With `by_row`, each read is of one row.
    pub fn new(recipe: &FieldRecipe, stored: &[&Field], timing: Timing, by_row: bool) -> Result<Self> {
        let mut steps = offsets(recipe, timing.fps)?;
        let is_constant =
            stored.iter().all(|field| field.per_episode || field.name == Field::TASK) || recipe.summary.is_some();
        if let Some(clip_sampler) = timing.clip_sampler {
            if steps.is_none() && !is_constant {
                let whole = Sequence::Range { start: 0, stop: clip_sampler.length().into() };
                steps = Some(expand(&whole).map_err(|error| error.under("clips.length"))?);
            }
            let stride = clip_sampler.step() as i64;
            require!(
                steps.iter().flatten().all(|step| step.abs() < 1 << 30),
                "offsets: these lie too far from the clip"
            );
            steps.iter_mut().flatten().for_each(|step| *step *= stride);
        }

        let mut lengths: Vec<u64> = Vec::new();
        for field in stored.iter().filter(|field| !field.lengths.is_empty()) {
            lengths.resize(field.lengths.len(), u64::MAX);
            lengths.iter_mut().zip(&field.lengths).for_each(|(least, &rows)| *least = rows.min(*least));
        }
        let has_final_row = !stored.is_empty() && stored.iter().all(|field| field.has_final_row);
        let clips = timing.clip_sampler.and_then(|clip_sampler| clip_sampler.axis);
        Ok(Self {
            runs: runs(steps.as_deref().unwrap_or(&[0]), if by_row { 1 } else { u32::MAX }),
            repeats_edge: recipe.pad == Default::default(),
            axes: steps.iter().flat_map(|steps| clips.into_iter().chain([steps.len() as u64])).collect(),
            has_time_axis: steps.is_some(),
            every: if steps.is_some() { 1 } else { clips.unwrap_or(1) as usize },
            lengths,
            reaches_final_row: has_final_row && timing.clip_sampler.is_none(),
        })
    }

    /// Positions a clip or window.
    pub fn len(&self) -> usize {
        self.axes.last().map_or(1, |&steps| steps as usize)
    }

    /// The rows that an episode's stored fields have, if not one a step.
    pub fn rows(&self, episode: u32) -> Option<u64> {
        self.lengths.get(episode as usize).copied()
    }

    /// All rows that the field has in an anchor's episode.
    pub fn whole(&self, anchor: &Anchor) -> u32 {
        self.rows(anchor.episode).unwrap_or(anchor.episode_steps).min(u32::MAX.into()) as u32
    }

    /// Those of a batch's anchors that the field has a window at.
    pub fn anchors<'a>(&self, all: &'a [Anchor]) -> impl Iterator<Item = &'a Anchor> + use<'a> {
        all.iter().step_by(self.every)
    }

    #[inline]
    pub fn clip(&self, run: Run, anchor: &Anchor) -> Clipped {
        let start = anchor.step.wrapping_add_signed(run.offset);
        let is_inside = (anchor.first..anchor.end).contains(&start) && anchor.end - start >= run.len.into();
        if is_inside && self.has_time_axis && self.lengths.is_empty() {
            return Clipped { before: 0, inside: run.len, start, count: run.len };
        }
        // A field without a window is read even for a clip that has no steps.
        let end = if self.has_time_axis { anchor.end } else { anchor.step + 1 };
        let end = self.rows(anchor.episode).filter(|_| self.has_time_axis).map_or(end, |rows| rows.min(end));
        let end = end + u64::from(self.reaches_final_row && end == anchor.episode_steps);
        // A field that ends before the episode's first step has only its own edge to repeat.
        let first = anchor.first.min(end.saturating_sub(1));
        let clipped = run.clip(anchor.step - first, end - first, self.repeats_edge);
        Clipped { start: clipped.start + first, ..clipped }
    }

    /// [`Self::mark_padding`] for a batch, few of whose windows have any.
    pub fn mark_all_padding(&self, anchors: &[Anchor], flags: &mut [u8]) {
        flags.fill(0);
        for (flags, anchor) in flags.chunks_exact_mut(self.len()).zip(anchors) {
            if self.runs.iter().any(|&run| self.clip(run, anchor).inside < run.len) {
                self.mark_padding(anchor, flags);
            }
        }
    }

    /// Writes 1 for each padded position of one anchor, and 0 for the others.
    pub fn mark_padding(&self, anchor: &Anchor, mut flags: &mut [u8]) {
        for &run in &self.runs {
            self.clip(run, anchor).mark_padding(flags.split_off_mut(..run.len as usize).expect("sized from the runs"));
        }
    }
}
