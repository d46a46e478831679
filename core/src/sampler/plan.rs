//! From picks to the rows that they need.

use super::bind::Sampler;
use super::pipeline::Pipeline;
use super::rows::Source;
use super::token::{Anchor, PlannedBatch};
use crate::clip::Clip;
use crate::draw::{Draws, mix};
use crate::error::{Error, Result};
use crate::order::Pick;
use crate::window::Clipped;

/// Consecutive rows of one input, all inside one episode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Read {
    /// An index into [`Sampler::inputs`].
    pub input: u32,
    /// A position in the catalog, not a stored episode number.
    pub episode: u32,
    /// The first step, counted from the episode's start.
    pub start: u64,
    pub count: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    /// [`Sampler::assemble`] takes their rows in this order.
    pub reads: Vec<Read>,
    /// Opaque: which samples these are, and the key of their draws.
    pub token: Vec<u8>,
}

impl Sampler {
    /// Says which rows a batch of these picks needs.
    pub fn plan(&self, seed: u64, epoch: u64, picks: &[Pick]) -> Result<Plan> {
        if let Some(Pick { sample, .. }) = picks.iter().find(|pick| pick.sample >= self.samples()) {
            return Err(Error::Data(format!("there is no sample {sample} among {}", self.samples())));
        }
        // What an evaluation has to draw, such as a token mask, is the same in every run and epoch.
        let [seed, epoch] = if self.is_evaluation { [0, 0] } else { [seed, epoch] };
        let planned = PlannedBatch { seed, epoch, anchors: self.anchors_of(seed, epoch, picks) };
        let reads_per_anchor = self
            .pipelines
            .iter()
            .map(|field| field.references().len() + field.window.parts.len() * field.sources.len());
        let mut reads = Vec::with_capacity(planned.anchors.len() * reads_per_anchor.sum::<usize>());
        self.pipelines.iter().for_each(|pipeline| pipeline.plan(&planned, &mut reads));
        Ok(Plan { reads, token: planned.token() })
    }

    fn anchors_of(&self, seed: u64, epoch: u64, picks: &[Pick]) -> Vec<Anchor> {
        let mut anchors = Vec::with_capacity(picks.len() * self.anchors_per_sample());
        for pick in picks {
            let (sample, occurrence) = self.anchors.unrepeated(*pick);
            let Some(clip_sampler) = &self.clip_sampler else {
                let (episode, step) = self.anchors.locate(sample);
                anchors.push(self.anchor(episode, step, self.episodes[episode as usize].steps, occurrence));
                continue;
            };
            let variants = self.anchors.variants(sample);
            let episode_number = self.episodes[variants[0] as usize].number;
            let first = anchors.len();
            let draws = |label: &str| Draws::new(label, &[seed, epoch, episode_number as u64, occurrence]);
            clip_sampler.draw(variants, draws, |Clip { episode, start, end }| {
                // Two clips with one start still draw apart.
                let occurrence = occurrence ^ mix((anchors.len() - first) as u64);
                anchors.push(self.anchor(episode, start, end, occurrence));
            });
        }
        anchors
    }

    #[inline]
    fn anchor(&self, episode: u32, step: u64, end: u64, occurrence: u64) -> Anchor {
        let stored = self.episodes[episode as usize];
        let first = self.anchors.start_of(episode).min(step);
        Anchor {
            episode,
            episode_number: stored.number,
            episode_steps: stored.steps,
            step,
            first,
            end,
            occurrence,
            is_live: false,
        }
    }

    pub(super) fn anchors_per_sample(&self) -> usize {
        self.clip_sampler.as_ref().and_then(|clip_sampler| clip_sampler.axis).unwrap_or(1) as usize
    }

    pub(super) fn open_token(&self, token: &[u8]) -> Result<PlannedBatch> {
        let foreign = || Error::Data("the plan was not made by a sampler of this catalog".into());
        let ([seed, epoch, rest @ ..], []) = token.as_chunks::<8>() else { return Err(foreign()) };
        let (places, []) = rest.as_chunks::<4>() else { return Err(foreign()) };
        let mut anchors = Vec::with_capacity(places.len());
        for place in places {
            let [episode, step, end, occurrence] = place.map(u64::from_le_bytes);
            let stored = usize::try_from(episode).ok().and_then(|position| self.episodes.get(position));
            stored.filter(|stored| step < stored.steps && end <= stored.steps).ok_or_else(foreign)?;
            anchors.push(self.anchor(episode as u32, step, end, occurrence));
        }
        if !anchors.len().is_multiple_of(self.anchors_per_sample()) {
            return Err(foreign());
        }
        Ok(PlannedBatch { seed: u64::from_le_bytes(*seed), epoch: u64::from_le_bytes(*epoch), anchors })
    }
}

impl Pipeline {
    /// Appends the field's reads. For each anchor, those of `relative` come first.
    pub(super) fn plan(&self, planned: &PlannedBatch, reads: &mut Vec<Read>) {
        if let Some(run) = self.single_run() {
            let input = self.sources[0].input;
            for anchor in self.window.anchors(&planned.anchors) {
                let Clipped { start, count, .. } = self.window.clip(run, anchor);
                if count > 0 {
                    reads.push(Read { input, episode: anchor.episode, start, count });
                }
            }
            return;
        }
        let mut dropped = Vec::new();
        for anchor in self.window.anchors(&planned.anchors) {
            let mut read = |sources: &[Source], start, count| {
                let episode = anchor.episode;
                reads.extend(sources.iter().map(|source| Read { input: source.input, episode, start, count }));
            };
            read(self.references(), anchor.step, 1);
            read(&self.episode_sources, 0, self.window.whole(anchor));
            self.draw_drops(planned, anchor, &mut dropped);
            for (position, &part) in self.window.parts.iter().enumerate() {
                let clipped = self.window.locate(part, planned, anchor);
                if clipped.count > 0 && !self.skips(position, &dropped) {
                    read(&self.sources, clipped.start, clipped.count);
                }
            }
        }
    }
}
