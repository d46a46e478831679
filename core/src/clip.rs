//! Choosing the clips of a sample from a whole episode.
//!
//! Starts are drawn among the steps that `subsample` keeps, called *kept steps* here.

use crate::catalog::Catalog;
use crate::draw::Draws;
use crate::error::{Error, Result, require};
use crate::recipe::{ClipStart, Clips, Short, Variants};

const MAX_CLIPS: u64 = 1 << 12;
const MAX_STRIDE: u32 = 1 << 12;

#[derive(Debug)]
pub(crate) struct ClipSampler {
    rule: Clips,
    every: u64,
    stride: u64,
    /// For each episode of the catalog, how many steps are kept.
    kept: Vec<u64>,
    /// For each, the runs of stored steps that `valid` marks. Empty without that key.
    valid: Vec<Vec<[u64; 2]>>,
    /// Where one variant supplies a sample. Otherwise that is the first.
    draws_variant: bool,
    /// Clips a sample, if they have an axis.
    pub axis: Option<u64>,
}

/// The stored steps of one clip: from `start`, in strides, while below `end`.
pub(crate) struct Clip {
    pub episode: u32,
    pub start: u64,
    pub end: u64,
}

impl ClipSampler {
    /// `fields` are the stored fields that the recipe reads.
    pub fn new(rule: &Clips, catalog: &Catalog, fields: &[usize]) -> Result<Self> {
        let every = rule.subsample.map_or(1, |subsample| subsample.every);
        let stride = rule.stride.unwrap_or(1);
        require!(rule.length >= 1, "length: a clip has at least 1 step");
        require!(
            [every, stride].iter().all(|step| (1..=MAX_STRIDE).contains(step)),
            "`stride` and `subsample.every` must be from 1 to {MAX_STRIDE}"
        );
        require!(
            rule.within.is_none() || (rule.start == ClipStart::Random && rule.count > Some(1)),
            "within: this applies only to several random clips"
        );
        require!(rule.random_length.is_none_or(|length| length.min >= 1), "random_length.min: it must be at least 1");
        let variants = (rule.variants == Variants::All).then(|| catalog.variants());
        let axis = variants.or(rule.count.map(|_| 1)).map(|variants| variants * u64::from(rule.count.unwrap_or(1)));
        require!(axis.is_none_or(|clips| (1..=MAX_CLIPS).contains(&clips)), "count: give from 1 to {MAX_CLIPS}");
        require!(
            rule.valid.is_none() || catalog.valid_steps.len() == catalog.episodes.len(),
            "valid: the host must give each episode's `valid_steps` in the catalog"
        );

        let kept = catalog.episodes.iter().enumerate().map(|(position, episode)| {
            let Some(subsample) = rule.subsample else { return episode.steps };
            let rows = fields.iter().filter_map(|&field| catalog.fields[field].lengths.get(position).copied());
            let shortest = rows.filter(|&rows| rows > 0).fold(episode.steps, u64::min);
            shortest.saturating_sub(subsample.drop_last.into()).div_ceil(every.into())
        });
        let valid = if rule.valid.is_some() { catalog.valid_steps.clone() } else { Vec::new() };
        Ok(Self {
            rule: rule.clone(),
            every: every.into(),
            stride: stride.into(),
            kept: kept.collect(),
            valid,
            draws_variant: true,
            axis,
        })
    }

    /// Spaces the clips evenly, and keeps them whole.
    pub fn for_evaluation(mut self) -> Self {
        self.rule.start = ClipStart::Even;
        self.rule.random_length = None;
        self.draws_variant = false;
        self
    }

    /// Stored steps from one position of a clip to the next.
    pub fn step(&self) -> u64 {
        self.every * self.stride
    }

    pub fn length(&self) -> u32 {
        self.rule.length
    }

    /// The kept steps from a clip's first position to its last.
    fn span(&self) -> u64 {
        u64::from(self.rule.length - 1) * self.stride + 1
    }

    /// The last valid one among `count` kept steps `stride` apart from `first`, counted from 0. Without any, 0.
    fn last_valid(&self, episode: u32, first: u64, count: u64, stride: u64) -> u64 {
        let Some(runs) = self.valid.get(episode as usize) else { return count.saturating_sub(1) };
        let origin = first * self.every;
        let step = stride * self.every;
        let within = runs.iter().rev().filter(|&&[_, end]| end > origin && count > 0).find_map(|&[start, end]| {
            let last = ((end - 1 - origin) / step).min(count - 1);
            (origin + last * step >= start).then_some(last)
        });
        within.unwrap_or(0)
    }

    fn usable(&self, episode: u32) -> u64 {
        let kept = self.kept[episode as usize];
        kept.min(self.last_valid(episode, 0, kept, 1) + 1)
    }

    /// `variants` are the catalog positions of one episode's.
    pub fn check(&self, variants: &[u32], catalog: &Catalog) -> Result<()> {
        if self.rule.variants == Variants::All && variants.len() as u64 != catalog.variants() {
            let name = catalog.describe(variants[0]);
            return Err(Error::Data(format!("{name} lacks some of its variants; leave it out of the recipe")));
        }
        match variants.iter().find(|&&episode| self.rule.short == Short::Refuse && self.usable(episode) < self.span()) {
            None => Ok(()),
            Some(&episode) => Err(Error::Data(format!(
                "{} has {} usable steps{}, and a clip needs {}; leave it out, or use shorter clips",
                catalog.describe(episode),
                self.usable(episode),
                self.rule.valid.as_ref().map_or(String::new(), |column| format!(" by {column:?}")),
                self.span(),
            ))),
        }
    }

    /// Passes on a sample's clips. `draws` gives the sample's stream for a label.
    pub fn draw(&self, variants: &[u32], draws: impl Fn(&str) -> Draws, mut clip: impl FnMut(Clip)) {
        let chosen = match self.rule.variants {
            Variants::Random if variants.len() > 1 && self.draws_variant => {
                std::slice::from_ref(&variants[draws("variant").below(variants.len() as u64) as usize])
            }
            Variants::Random => &variants[..1],
            Variants::All => variants,
        };
        let mut starts = (self.rule.start == ClipStart::Random).then(|| draws("clip start"));
        let mut lengths = self.rule.random_length.map(|length| (u64::from(length.min), draws("clip length")));
        let count = u64::from(self.rule.count.unwrap_or(1));
        for &episode in chosen {
            let latest = self.usable(episode).saturating_sub(self.span());
            let mut previous = None::<u64>;
            for number in 0..count {
                let mut start = match (&mut starts, previous.zip(self.rule.within)) {
                    (None, _) => latest * number / (count - 1).max(1),
                    (Some(draws), None) => draws.below(latest + 1),
                    (Some(draws), Some((previous, within))) => {
                        let low = previous.saturating_sub(within.into());
                        low + draws.below(latest.min(previous + u64::from(within)) - low + 1)
                    }
                };
                previous = Some(start);
                let mut positions = (self.kept[episode as usize] - start).div_ceil(self.stride);
                if let Some((least, draws)) = &mut lengths {
                    // As in SPiRL, the last valid position is used only by a clip too short to choose from.
                    let last = self.last_valid(episode, start, positions.min(self.rule.length.into()), self.stride);
                    if last >= *least {
                        positions = *least + draws.below(last - *least + 1);
                        start += self.stride * draws.below(last - positions + 1);
                    } else {
                        positions = positions.min(last + 1);
                    }
                }
                let start = start * self.every;
                clip(Clip { episode, start, end: start + (positions * self.step()).saturating_sub(self.step() - 1) });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::catalog::Episode;

    /// Every list of (start, end) that comes up for one episode.
    fn outcomes(rule: &str, steps: u64, valid: &[[u64; 2]]) -> Vec<Vec<(u64, u64)>> {
        let episodes = vec![Episode { number: 0, steps }];
        let catalog = Catalog { episodes, valid_steps: vec![valid.into()], ..Catalog::default() };
        let clip_sampler = ClipSampler::new(&serde_json::from_str(rule).unwrap(), &catalog, &[]).unwrap();
        let of_key = |key| {
            let mut clips = Vec::new();
            clip_sampler.draw(&[0], |label| Draws::new(label, &[key]), |clip| clips.push((clip.start, clip.end)));
            clips
        };
        (0..400).map(of_key).collect::<BTreeSet<_>>().into_iter().collect()
    }

    #[test]
    fn starts_reach_the_last_whole_clip_and_no_further() {
        assert_eq!(outcomes(r#"{"length": 3, "stride": 2}"#, 7, &[]), [[(0, 7)], [(1, 6)], [(2, 7)]]);
        assert_eq!(outcomes(r#"{"length": 9}"#, 4, &[]), [[(0, 4)]]);
        assert_eq!(outcomes(r#"{"length": 2, "valid": "m"}"#, 9, &[[0, 1], [2, 3]]), [[(0, 9)], [(1, 9)]]);
        assert_eq!(
            outcomes(r#"{"length": 2, "subsample": {"every": 3, "drop_last": 1}}"#, 10, &[]),
            [[(0, 7)], [(3, 7)]]
        );
        assert_eq!(outcomes(r#"{"length": 2, "start": "even", "count": 3}"#, 7, &[]), [[(0, 7), (2, 7), (5, 7)]]);
    }

    #[test]
    fn a_later_clip_stays_near_the_one_before() {
        let pairs = outcomes(r#"{"length": 1, "count": 2, "within": 1}"#, 4, &[]);
        assert!(pairs.len() == 10 && pairs.iter().all(|pair| pair[0].0.abs_diff(pair[1].0) <= 1));
    }

    #[test]
    fn random_lengths_invent_no_step() {
        let rule = r#"{"length": 8, "random_length": {"min": 3}}"#;
        assert_eq!(outcomes(rule, 5, &[]), [[(0, 3)], [(0, 4)], [(1, 4)]]);
        assert_eq!(outcomes(rule, 2, &[]), [[(0, 2)]]);
    }
}
