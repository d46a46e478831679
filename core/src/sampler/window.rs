//! Which steps of an episode a field holds, and what stands in for those that are not there.

use super::offsets::{MAX_STEPS, expand, moments};
use super::parts::{Place, WindowPart, parts_of};
use super::token::{Anchor, PlannedBatch};
use crate::catalog::Field;
use crate::clip::ClipSampler;
use crate::error::{Result, require};
use crate::recipe::{FieldRecipe, Sequence};
use crate::window::{Clipped, Run};

/// What all fields of a sample share.
#[derive(Clone, Copy)]
pub(super) struct SampleRules<'a> {
    pub fps: Option<f64>,
    pub clip_sampler: Option<&'a ClipSampler>,
    pub is_evaluation: bool,
}

#[derive(Debug)]
pub(super) struct Window {
    pub parts: Vec<WindowPart>,
    pub repeats_edge: bool,
    /// The clip axis and the time axis, as far as the field has them.
    pub axes: Vec<u64>,
    /// It may hold other steps than the anchor, and so has flags for those that are padding.
    pub marks_padding: bool,
    /// 1, or the clips of a sample for a field that takes only the first.
    every: usize,
    /// The rows of each episode, where the stored fields lack some.
    lengths: Vec<u64>,
    /// A window may go one row past an episode's last step. A clip may not.
    reaches_final_row: bool,
}

impl Window {
    /// With `by_row`, each read is for one position.
    pub fn new(recipe: &FieldRecipe, stored: &[&Field], rules: SampleRules, by_row: bool) -> Result<Self> {
        let mut steps = moments(recipe, rules.fps)?;
        let is_constant =
            stored.iter().all(|field| field.per_episode || field.name == Field::TASK) || recipe.summary.is_some();
        if let Some(clip_sampler) = rules.clip_sampler {
            require!(recipe.at.is_none(), "at: this applies only without `clips`");
            if steps.is_none() && !is_constant {
                let whole = Sequence::Range { start: 0, stop: clip_sampler.length().into() };
                steps = Some(expand(&whole).map_err(|error| error.under("clips.length"))?);
            }
            let stride = clip_sampler.step() as i64;
            require!(
                steps.iter().flatten().all(|step| step.offset.abs() < 1 << 30),
                "offsets: these lie too far from the clip"
            );
            require!(recipe.between.is_none() || stride == 1, "between: this applies only to clips without a stride");
            steps.iter_mut().flatten().for_each(|step| step.offset *= stride);
        }
        let own_length = steps.as_ref().map_or(1, Vec::len);
        let length = recipe.length.map_or(own_length, |length| length as usize);
        require!(
            (own_length..=MAX_STEPS as usize).contains(&length),
            "length: give from the window's own {own_length} steps to {MAX_STEPS}"
        );
        let parts = match (recipe.at, &steps) {
            (Some(at), _) => {
                vec![WindowPart::lone(Place::new(at, rules.is_evaluation).map_err(|error| error.under("at"))?)]
            }
            (None, Some(steps)) => parts_of(steps, length, by_row),
            (None, None) => vec![WindowPart::lone(Place::Offset(0))],
        };

        let mut lengths: Vec<u64> = Vec::new();
        for field in stored.iter().filter(|field| !field.lengths.is_empty()) {
            lengths.resize(field.lengths.len(), u64::MAX);
            lengths.iter_mut().zip(&field.lengths).for_each(|(least, &rows)| *least = rows.min(*least));
        }
        let has_final_row = !stored.is_empty() && stored.iter().all(|field| field.has_final_row);
        let clips = rules.clip_sampler.and_then(|clip_sampler| clip_sampler.axis);
        Ok(Self {
            parts,
            repeats_edge: recipe.pad == Default::default(),
            axes: steps.iter().flat_map(|_| clips.into_iter().chain([length as u64])).collect(),
            marks_padding: steps.is_some() || recipe.at.is_some(),
            every: if steps.is_some() { 1 } else { clips.unwrap_or(1) as usize },
            lengths,
            reaches_final_row: has_final_row && rules.clip_sampler.is_none(),
        })
    }

    /// Positions a clip or window.
    pub fn len(&self) -> usize {
        self.axes.last().map_or(1, |&steps| steps as usize)
    }

    /// The positions before those that `length` adds.
    pub fn own_len(&self) -> usize {
        self.parts.iter().filter(|part| !part.is_filler).map(|part| part.len as usize).sum()
    }

    /// The whole window, if it is consecutive steps at a fixed offset.
    pub fn as_run(&self) -> Option<Run> {
        let [WindowPart { place: Place::Offset(offset), len, .. }] = self.parts[..] else { return None };
        Some(Run { offset, len })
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

    /// Lays a part over an anchor's episode.
    #[inline]
    pub fn locate(&self, part: WindowPart, planned: &PlannedBatch, anchor: &Anchor) -> Clipped {
        let offset = part.place.offset(planned, anchor);
        let as_padding = |read: Clipped| Clipped {
            before: 0,
            inside: 0,
            count: if self.repeats_edge { read.count } else { 0 },
            ..read
        };
        let clipped = match part.place {
            Place::Blend(..) => match self.clip(Run { offset, len: 2 }, anchor) {
                both @ Clipped { inside: 2, .. } => Clipped { inside: 1, ..both },
                edge => as_padding(edge),
            },
            _ => self.clip(Run { offset, len: if part.is_filler { 1 } else { part.len } }, anchor),
        };
        if part.is_filler { as_padding(clipped) } else { clipped }
    }

    #[inline]
    pub fn clip(&self, run: Run, anchor: &Anchor) -> Clipped {
        let start = anchor.step.wrapping_add_signed(run.offset);
        let is_inside = (anchor.first..anchor.end).contains(&start) && anchor.end - start >= run.len.into();
        if is_inside && self.marks_padding && self.lengths.is_empty() {
            return Clipped { before: 0, inside: run.len, start, count: run.len };
        }
        // A field without a window is read even for a clip that has no steps.
        let end = if self.marks_padding { anchor.end } else { anchor.step + 1 };
        let end = self.rows(anchor.episode).filter(|_| self.marks_padding).map_or(end, |rows| rows.min(end));
        let end = end + u64::from(self.reaches_final_row && end == anchor.episode_steps);
        // A field that ends before the episode's first step has only its own edge to repeat.
        let first = anchor.first.min(end.saturating_sub(1));
        let clipped = run.clip(anchor.step - first, end - first, self.repeats_edge);
        Clipped { start: clipped.start + first, ..clipped }
    }

    /// [`Self::mark_padding`] for a batch, few of whose windows have any.
    pub fn mark_all_padding(&self, planned: &PlannedBatch, flags: &mut [u8]) {
        flags.fill(0);
        for (flags, anchor) in flags.chunks_exact_mut(self.len()).zip(&planned.anchors) {
            if self.parts.iter().any(|&part| self.locate(part, planned, anchor).inside < part.len) {
                self.mark_padding(planned, anchor, flags);
            }
        }
    }

    /// Writes 1 for each padded position of one anchor, and 0 for the others.
    pub fn mark_padding(&self, planned: &PlannedBatch, anchor: &Anchor, mut flags: &mut [u8]) {
        for &part in &self.parts {
            let own = flags.split_off_mut(..part.len as usize).expect("sized from the parts");
            self.locate(part, planned, anchor).mark_padding(own);
        }
    }
}
