//! Reading all of a dataset to list what is wrong with it.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use epifeed_core::recipe::{FieldRecipe, Pad, ResizeFilter, Sequence, StatsPer};
use epifeed_core::stats::{Levels, Stats};
use epifeed_core::{Catalog, Dtype, Field, FieldKind, Recipe, Sampler};

use crate::bind::left_out_fields;
use crate::codecs::video::VideoReader;
use crate::error::UnlessOutage;
use crate::formats::Choices;
use crate::runtime::sync::lock;
use crate::runtime::{Context, Findings, Severity};
use crate::source::{Item, Segment, Source, has_items};
use crate::stats::{BOOKKEEPING, Subject, is_by_last_axis};
use crate::storage::Location;
use crate::{Error, ErrorKind, Result, formats};

pub(crate) struct Report {
    /// Faults first, then by episode.
    pub findings: Vec<(Severity, Error)>,
    pub episodes: usize,
    /// The episodes whose every row could be read and holds only finite numbers.
    pub sound_episodes: Vec<i64>,
}

/// Reads the episodes at these positions, or all. Fails only if there is nothing at the location, or on an outage.
pub(crate) fn check(location: &Location, choices: &Choices, only: Option<&[u32]>, context: &Context) -> Result<Report> {
    let oddities = Arc::new(Findings::default());
    let context = context.collecting(oddities.clone());
    let mut failures = Vec::new();
    let mut numbers = Vec::new();
    match formats::open(location, choices, &VideoReader::for_one_pass(), &context).unless_outage()? {
        // Nothing is known of a dataset that is not there.
        Err(error) if error.file() == Some(&PathBuf::from(location)) && error.is_not_found() => return Err(error),
        Err(error) => failures.push(error),
        Ok(source) => {
            let chosen = (0..)
                .zip(&source.catalog().episodes)
                .filter(|(at, _)| only.is_none_or(|only| only.binary_search(at).is_ok()));
            numbers.extend(chosen.map(|(_, episode)| episode.number));
            note_left_out_fields(location, source.catalog(), &oddities);
            failures = read_everything(&*source, only, &context)?;
            if source.catalog().steps() == 0 {
                failures.push(Error::data(location, "the dataset has no steps", "record or download an episode"));
            }
        }
    }
    context.check()?;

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

/// Lists each array or camera that samples lack unless a recipe names it, if opening has not done so.
fn note_left_out_fields(location: &Location, catalog: &Catalog, findings: &Findings) {
    let mut findings = lock(findings);
    let told = BTreeSet::from_iter(findings.iter().map(|(_, finding)| finding.to_string()));
    for (name, reason) in left_out_fields(catalog).filter(|(_, reason)| !told.contains(reason)) {
        let left_out = Error::new(ErrorKind::Data, format!("{name:?} is left out of samples: {reason}"));
        findings.push((Severity::Note, left_out.in_file(location)));
    }
}

/// Returns the errors that spoil episodes. Lesser faults go to the context.
fn read_everything(source: &(dyn Source + 'static), only: Option<&[u32]>, context: &Context) -> Result<Vec<Error>> {
    let episodes = only.map_or_else(|| source.episodes().occupied(), Vec::from);
    let audit = |&episode: &u32, context: &Context| {
        Ok(source
            .audit(episode as usize, context)
            .map_err(source.episodes().blame(episode as usize))
            .unless_outage()?
            .err())
    };
    let mut failures: Vec<Error> = context.map("Checking episodes", &episodes, audit)?.into_iter().flatten().collect();
    for (position, field) in source.catalog().fields.iter().enumerate().filter(|_| !episodes.is_empty()) {
        let checker = FieldCheck { source, position, field, context };
        let (found, computed) =
            if has_items(field) { checker.items(&episodes)? } else { (checker.numbers(&episodes)?, None) };
        if found.is_empty()
            && only.is_none()
            && let Err(error) = checker.compare_stored_stats(computed).unless_outage()?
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
    context: &'a Context,
}

impl FieldCheck<'_> {
    fn label(&self) -> String {
        format!("Checking {}", self.field.name)
    }

    fn numbers(&self, episodes: &[u32]) -> Result<Vec<Error>> {
        let segments = self.source.segments(self.position, episodes, self.context)?;
        let check = |segment: &Segment, context: &Context| {
            let together = self.source.read_rows(self.position, segment.rows.clone(), context).unless_outage()?;
            let failures = segment.episodes.iter().map(|&episode| {
                let episode = episode as usize;
                let rows = self.source.episodes().span(episode);
                // Reading each episode alone tells which of them a damaged chunk reaches.
                let result = match &together {
                    Ok(bytes) => self.require_finite(episode, segment.slice(bytes, rows)),
                    Err(_) => self
                        .source
                        .read_rows(self.position, rows, context)
                        .and_then(|bytes| self.require_finite(episode, &bytes)),
                };
                result.map_err(self.source.episodes().blame(episode)).unless_outage().map(Result::err)
            });
            failures.filter_map(Result::transpose).collect::<Result<Vec<_>>>()
        };
        Ok(self.context.map(&self.label(), &segments, check)?.concat())
    }

    fn require_finite(&self, episode: usize, bytes: &[u8]) -> Result<()> {
        let mut values = Vec::new();
        if self.field.dtype.is_float() {
            self.field.dtype.decode(bytes, &mut values);
        }
        let Some(first) = values.iter().position(|value| !value.is_finite()) else { return Ok(()) };
        let count = values.iter().filter(|value| !value.is_finite()).count();
        let width = self.field.elements() as usize;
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
        let check = |&episode: &u32, context: &Context| {
            let episode = episode as usize;
            let mut sizes = BTreeSet::new();
            let mut levels = Levels::new(channels);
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
            let read = self.source.require_files(self.position, &[episode as u32], context).and_then(|_| {
                self.source.read_all_items(self.position, self.source.episodes().span(episode), &mut look, context)
            });
            Ok((episode, read.map_err(self.source.episodes().blame(episode)).unless_outage()?.err(), sizes, levels))
        };

        let declared = self.field.shape.first_chunk().map(|size: &[u64; 2]| size.map(|side| side as u32));
        let mut failures = Vec::new();
        let mut total = Levels::new(channels);
        let mut usual = declared.filter(|size| *size != [0, 0]);
        let mut seen = BTreeSet::new();
        self.context.stream(&self.label(), episodes, check, |(episode, failure, sizes, levels)| {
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
                    self.context.record(Severity::Note, self.source.episodes().blame(episode)(oddity));
                }
            }
            Ok(())
        })?;
        Ok((failures, thumbnails.map(|_| total.finish())))
    }

    /// Its first input is this field, cut down to a grid of pixels.
    fn thumbnail_sampler(&self) -> Result<Sampler> {
        let mut field = FieldRecipe::default().before_normalizing(&self.field.name);
        let mut recipe = Recipe::default();
        field.offsets = Some(Sequence::List(vec![0]));
        field.pad = Pad::Value(0.0);
        field.resize = Some([48, 48]);
        field.filter = Some(ResizeFilter::Nearest);
        recipe.fields = Some([(String::new(), field)].into());
        Ok(Sampler::new(self.source.catalog(), &recipe)?)
    }

    fn compare_stored_stats(&self, of_pixels: Option<Stats>) -> Result<()> {
        let Some((stored, file)) = self.source.stored_stats(self.position, self.context)? else { return Ok(()) };
        // Writers take a camera's statistics from a few pixels of a few frames, so only gross errors count.
        let (truth, compared, slack): (_, &[&str], _) = match of_pixels {
            Some(truth) => (truth, &["mean", "std"], 0.05),
            None if self.field.kind == FieldKind::Array && self.field.dtype != Dtype::Text => {
                let mut steps = FieldRecipe::default();
                steps.stats_per = is_by_last_axis(&stored, &self.field.shape).then_some(StatsPer::Channel);
                let subject =
                    Subject::new(self.source, self.source.catalog(), &Recipe::default(), &self.field.name, &steps)?;
                if !subject.is_tractable() {
                    return Ok(());
                }
                (subject.computed(self.context)?, &["min", "max", "mean", "std", "q01", "q99"], 0.01)
            }
            None => return Ok(()),
        };
        let [Some(min), Some(max), ..] = truth.entries() else { return Ok(()) };
        let entries = Stats::NAMES.into_iter().zip(stored.entries().into_iter().zip(truth.entries()));
        for (name, (stored, truth)) in entries.filter(|(name, _)| compared.contains(name)) {
            let Some((stored, truth)) = stored.zip(truth) else { continue };
            let record = |severity, cause: String| {
                let remedy = "leave `stats` at \"computed\", or save new ones with `epifeed stats`";
                self.context.record(severity, Error::data(&file, cause, remedy));
            };
            if stored.0.len() != truth.0.len() {
                let field = &self.field.name;
                let given = stored.0.len();
                let wanted = truth.0.len();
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
