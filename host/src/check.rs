//! Reading all of a dataset to list what is wrong with it.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use epifeed_core::recipe::{FieldRecipe, Pad, ResizeFilter, Sequence};
use epifeed_core::stats::{Levels, Stats};
use epifeed_core::{Dtype, Field, FieldKind, Sampler};

use crate::parallel::Crew;
use crate::source::{Item, Segment, Source, has_items};
use crate::stats::{BOOKKEEPING, Subject};
use crate::sync::lock;
use crate::watch::{Findings, Severity, Watch};
use crate::{Error, Recipe, Result, files, formats};

pub(crate) struct Report {
    /// Faults first, then by episode.
    pub findings: Vec<(Severity, Error)>,
    pub episodes: usize,
    /// The episodes whose every row could be read and holds only finite numbers.
    pub sound_episodes: Vec<i64>,
}

/// Reads the episodes at these positions, or all. Fails only if there is nothing at the path, or on an interruption.
pub(crate) fn check(path: &Path, only: Option<&[u32]>, crew: &Crew) -> Result<Report> {
    let (path, oddities) = (files::absolute(path)?, Arc::new(Findings::default()));
    let crew = Crew { watch: crew.watch.collecting(oddities.clone()), ..crew.clone() };
    let (mut failures, mut numbers) = (Vec::new(), Vec::new());
    match formats::open(&path, &crew) {
        // Nothing is known of a dataset that is not there, or out of reach.
        Err(error) if error.file() == Some(&path) && error.is_not_found() => return Err(error),
        Err(error)
            if crate::storage::is_remote(&path) && error.kind() != crate::ErrorKind::Data && !error.is_not_found() =>
        {
            return Err(error);
        }
        Err(error) => failures.push(error),
        Ok(source) => {
            let chosen = (0..)
                .zip(&source.catalog().episodes)
                .filter(|(at, _)| only.is_none_or(|only| only.binary_search(at).is_ok()));
            numbers.extend(chosen.map(|(_, episode)| episode.number));
            failures = read_everything(&*source, only, &crew)?;
            if source.catalog().steps() == 0 {
                failures.push(Error::data(&path, "the dataset has no steps", "record or download an episode"));
            }
        }
    }
    crew.watch.check()?;

    numbers.dedup();
    let spoilt: BTreeSet<i64> = failures.iter().filter_map(Error::episode).collect();
    let mut findings = lock(&oddities).clone();
    findings.extend(failures.into_iter().map(|error| (Severity::Fault, error)));
    findings.sort_by_cached_key(|(severity, error)| (*severity, error.episode(), error.to_string()));
    findings.dedup();
    findings.retain(|(_, error)| only.is_none() || error.episode().is_none_or(|number| numbers.contains(&number)));
    Ok(Report {
        findings,
        episodes: numbers.len(),
        sound_episodes: numbers.into_iter().filter(|number| !spoilt.contains(number)).collect(),
    })
}

/// Returns the errors that spoil episodes. Lesser faults go to the watch.
fn read_everything(source: &(dyn Source + 'static), only: Option<&[u32]>, crew: &Crew) -> Result<Vec<Error>> {
    let episodes = only.map_or_else(|| source.episodes().occupied(), Vec::from);
    let audit = |&episode: &u32, watch: &Watch| {
        Ok(source.audit(episode as usize, watch).map_err(source.episodes().blame(episode as usize)).err())
    };
    let mut failures: Vec<Error> = crew.map("Checking episodes", &episodes, audit)?.into_iter().flatten().collect();
    for (position, field) in source.catalog().fields.iter().enumerate().filter(|_| !episodes.is_empty()) {
        let checker = FieldCheck { source, position, field, crew };
        let (found, computed) =
            if has_items(field) { checker.items(&episodes)? } else { (checker.numbers(&episodes)?, None) };
        if found.is_empty()
            && only.is_none()
            && let Err(error) = checker.compare_stored_stats(computed)
        {
            failures.push(error);
        }
        failures.extend(found);
    }
    Ok(failures)
}

struct FieldCheck<'a> {
    source: &'a (dyn Source + 'static),
    position: usize,
    field: &'a Field,
    crew: &'a Crew,
}

impl FieldCheck<'_> {
    fn task(&self) -> String {
        format!("Checking {}", self.field.name)
    }

    fn numbers(&self, episodes: &[u32]) -> Result<Vec<Error>> {
        let segments = self.source.segments(self.position, episodes, &self.crew.watch)?;
        let check = |segment: &Segment, watch: &Watch| {
            let together = self.source.read_rows(self.position, segment.rows.clone(), watch);
            let failures = segment.episodes.iter().filter_map(|&episode| {
                let (episode, rows) = (episode as usize, self.source.episodes().rows(episode as usize));
                // Reading each episode alone tells which of them a damaged chunk reaches.
                let result = match &together {
                    Ok(bytes) => self.require_finite(episode, segment.slice(bytes, rows)),
                    Err(_) => self
                        .source
                        .read_rows(self.position, rows, watch)
                        .and_then(|bytes| self.require_finite(episode, &bytes)),
                };
                result.map_err(self.source.episodes().blame(episode)).err()
            });
            Ok(failures.collect::<Vec<_>>())
        };
        Ok(self.crew.map(&self.task(), &segments, check)?.concat())
    }

    fn require_finite(&self, episode: usize, bytes: &[u8]) -> Result<()> {
        let mut values = Vec::new();
        if self.field.dtype.is_float() {
            self.field.dtype.decode(bytes, &mut values);
        }
        let Some(first) = values.iter().position(|value| !value.is_finite()) else { return Ok(()) };
        let (count, width) = (values.iter().filter(|value| !value.is_finite()).count(), self.field.elements() as usize);
        let cause = format!(
            "{:?} has NaN or infinite values: {count}, the first at step {}, dimension {}",
            self.field.name,
            first / width,
            first % width
        );
        Err(Error::data(
            &self.source.location(self.position, episode)?,
            cause,
            "mend the values, or leave the episode out",
        ))
    }

    /// Decodes every picture or text. For 8-bit pictures, also returns the statistics of a grid of their pixels.
    fn items(&self, episodes: &[u32]) -> Result<(Vec<Error>, Option<Stats>)> {
        let channels = self.field.shape.last().copied().unwrap_or(1) as usize;
        let thumbnails = (self.field.dtype == Dtype::Uint8).then(|| self.thumbnail_sampler()).transpose()?;
        let check = |&episode: &u32, watch: &Watch| {
            let (episode, mut sizes, mut levels) = (episode as usize, BTreeSet::new(), Levels::new(channels));
            let mut look = |_, item: Item| {
                if let Item::Frame(frame) = item {
                    sizes.insert(frame.format.upright_size());
                    thumbnails
                        .as_ref()
                        .map(|sampler| sampler.prepare(0, frame))
                        .transpose()?
                        .inspect(|pixels| levels.add(pixels));
                }
                Ok(())
            };
            let read = self
                .source
                .require_files(self.position, &[episode as u32], &Crew { threads: 1, watch: watch.clone() })
                .and_then(|_| {
                    self.source.read_all_items(self.position, self.source.episodes().rows(episode), &mut look, watch)
                });
            Ok((episode, read.map_err(self.source.episodes().blame(episode)).err(), sizes, levels))
        };

        let declared = self.field.shape.first_chunk().map(|size: &[u64; 2]| size.map(|side| side as u32));
        let (mut failures, mut total, mut usual) =
            (Vec::new(), Levels::new(channels), declared.filter(|size| *size != [0, 0]));
        let mut seen = BTreeSet::new();
        self.crew.ordered(&self.task(), episodes, check, |(episode, failure, sizes, levels)| {
            failures.extend(failure);
            total.merge(&levels);
            for size in sizes.into_iter().filter(|&size| seen.insert(size)) {
                let usual = *usual.get_or_insert(size);
                if size != usual {
                    let cause = format!("{:?} has pictures of {size:?} where {usual:?} was expected", self.field.name);
                    let oddity = Error::data(
                        &self.source.location(self.position, episode)?,
                        cause,
                        "if sizes vary, set `resize`",
                    );
                    self.crew.watch.record(Severity::Note, self.source.episodes().blame(episode)(oddity));
                }
            }
            Ok(())
        })?;
        Ok((failures, thumbnails.map(|_| total.finish())))
    }

    /// Its first input is this field, cut down to a grid of pixels.
    fn thumbnail_sampler(&self) -> Result<Sampler> {
        let (mut field, mut recipe) = (FieldRecipe::default().before_normalizing(&self.field.name), Recipe::default());
        (field.offsets, field.pad) = (Some(Sequence::List(vec![0])), Pad::Value(0.0));
        (field.resize, field.filter) = (Some([48, 48]), Some(ResizeFilter::Nearest));
        recipe.fields = Some([(String::new(), field)].into());
        Ok(Sampler::new(self.source.catalog(), &recipe)?)
    }

    fn compare_stored_stats(&self, of_pixels: Option<Stats>) -> Result<()> {
        let Some((stored, file)) = self.source.stored_stats(self.position)? else { return Ok(()) };
        // Writers take a camera's statistics from a few pixels of a few frames, so only gross errors count.
        let (truth, compared, slack): (_, &[&str], _) = match of_pixels {
            Some(truth) => (truth, &["mean", "std"], 0.05),
            None if self.field.kind == FieldKind::Array && self.field.dtype != Dtype::Text => {
                let subject = Subject::new(
                    self.source,
                    self.source.catalog(),
                    &Recipe::default(),
                    &self.field.name,
                    &FieldRecipe::default(),
                )?;
                if !subject.is_tractable() {
                    return Ok(());
                }
                (subject.computed(self.crew)?, &["min", "max", "mean", "std", "q01", "q99"], 0.01)
            }
            None => return Ok(()),
        };
        let [Some(min), Some(max), ..] = truth.entries() else { return Ok(()) };
        let entries = Stats::NAMES.into_iter().zip(stored.entries().into_iter().zip(truth.entries()));
        for (name, (stored, truth)) in entries.filter(|(name, _)| compared.contains(name)) {
            let Some((stored, truth)) = stored.zip(truth) else { continue };
            let record = |severity, cause: String| {
                let remedy = "leave `stats` at \"computed\", or save new ones with `epifeed stats`";
                self.crew.watch.record(severity, Error::data(&file, cause, remedy));
            };
            if stored.0.len() != truth.0.len() {
                let (field, given, wanted) = (&self.field.name, stored.0.len(), truth.0.len());
                record(
                    Severity::Fault,
                    format!("the stored {name} of {field:?} has {given} values for {wanted} dimensions"),
                );
                break;
            }
            // Writers take deviations from float32 sums of squares, which leaves a few thousandths of the values.
            let rounding = if name == "std" { 5e-3 } else { 1e-4 };
            let is_close = |at: &usize| {
                (stored.0[*at] - truth.0[*at]).abs()
                    <= slack * (max.0[*at] - min.0[*at]) + rounding * max.0[*at].abs() + 1e-5
            };
            let Some(at) = (0..truth.0.len()).find(|at| !is_close(at)) else { continue };
            // LeRobot merges episodes' quantiles by a rule that seldom gives the true ones, and by
            // default trains with ImageNet's statistics in place of a camera's own.
            let expected = name.starts_with('q')
                || self.field.kind == FieldKind::Picture
                || BOOKKEEPING.contains(&&*self.field.name);
            let cause = format!(
                "the stored {name} of {:?} is {:.6} in dimension {at}, but the data's is {:.6}",
                self.field.name, stored.0[at], truth.0[at]
            );
            record(if expected { Severity::Note } else { Severity::Fault }, cause);
            break;
        }
        Ok(())
    }
}
