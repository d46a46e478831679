//! From picks to the rows that they need.

use super::Sampler;
use super::compile::Source;
use crate::draw::Draws;
use crate::{Error, Pick, Result};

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

/// A sample's place in the data.
#[derive(Clone, Copy, Debug)]
pub(super) struct Anchor {
    pub episode_number: i64,
    pub episode_steps: u64,
    pub step: u64,
    occurrence: u64,
}

/// A token, opened. It is the seed and the epoch, then three words a sample.
pub(super) struct Planned {
    seed: u64,
    epoch: u64,
    pub anchors: Vec<Anchor>,
}

impl Planned {
    /// Keyed by the stored episode and step, so that a subset or filter moves no draw.
    pub fn draws(&self, label: &str, anchor: &Anchor) -> Draws {
        Draws::new(label, &[self.seed, self.epoch, anchor.episode_number as u64, anchor.step, anchor.occurrence])
    }
}

impl Sampler {
    /// Says which rows a batch of these picks needs.
    pub fn plan(&self, seed: u64, epoch: u64, picks: &[Pick]) -> Result<Plan> {
        if let Some(Pick { sample, .. }) = picks.iter().find(|pick| pick.sample >= self.samples()) {
            return Err(Error::Data(format!("there is no sample {sample} among {}", self.samples())));
        }
        let places: Vec<(u32, u64)> = picks.iter().map(|pick| self.anchors.locate(pick.sample)).collect();
        let mut words = Vec::with_capacity(2 + 3 * picks.len());
        words.extend([seed, epoch].map(u64::to_le_bytes));
        for (&(episode, step), pick) in places.iter().zip(picks) {
            words.extend([episode.into(), step, pick.occurrence].map(u64::to_le_bytes));
        }

        let reads_a_sample =
            self.pipelines.iter().map(|field| field.references.len() + field.runs.len() * field.sources.len());
        let mut reads = Vec::with_capacity(picks.len() * reads_a_sample.sum::<usize>());
        for pipeline in &self.pipelines {
            for &(episode, step) in &places {
                let mut read = |sources: &[Source], start, count| {
                    reads.extend(sources.iter().map(|source| Read { input: source.input, episode, start, count }));
                };
                read(&pipeline.references, step, 1);
                for run in &pipeline.runs {
                    let clipped = run.clip(step, self.episodes[episode as usize].steps, pipeline.pad);
                    if clipped.count > 0 {
                        read(&pipeline.sources, clipped.start, clipped.count);
                    }
                }
            }
        }
        Ok(Plan { reads, token: words.into_flattened() })
    }

    pub(super) fn open_token(&self, token: &[u8]) -> Result<Planned> {
        let foreign = || Error::Data("the plan was not made by a sampler of this catalog".into());
        let ([seed, epoch, rest @ ..], []) = token.as_chunks::<8>() else { return Err(foreign()) };
        let (samples, []) = rest.as_chunks::<3>() else { return Err(foreign()) };
        let mut anchors = Vec::with_capacity(samples.len());
        for sample in samples {
            let [episode, step, occurrence] = sample.map(u64::from_le_bytes);
            let episode = usize::try_from(episode).ok().and_then(|position| self.episodes.get(position));
            let episode = episode.filter(|episode| step < episode.steps).ok_or_else(foreign)?;
            anchors.push(Anchor { episode_number: episode.number, episode_steps: episode.steps, step, occurrence });
        }
        Ok(Planned { seed: u64::from_le_bytes(*seed), epoch: u64::from_le_bytes(*epoch), anchors })
    }
}
