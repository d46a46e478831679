//! Feeding a whole dataset to the core's statistics, on several threads and in bounded memory.
//!
//! Values are cut into parts by episode and step alone, and parts are merged in order. So neither
//! the thread count nor the format's chunking changes a bit of the result.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Mutex;

use epifeed_core::recipe::StatsWindows;
use epifeed_core::stats::{Brackets, Histogram, Levels, Outcome, Stats, Survey};
use epifeed_core::{Dtype, Sampler};
use serde::{Deserialize, Serialize};

use super::Subject;
use crate::Result;
use crate::runtime::Context;
use crate::runtime::sync::lock;
use crate::source::{Item, Segment};

/// About the size of a part.
const PART_BYTES: u64 = 256 << 10;

/// What is made of the values in one pass over them.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Pass {
    Levels,
    Survey,
    Histogram(Brackets),
}

/// A pass's result for some of the values. Surveys must be merged in order.
#[derive(Serialize, Deserialize)]
pub(crate) enum Tally {
    Levels(Levels),
    Survey(Survey),
    Histogram(Histogram),
}

/// What is read in one go.
pub(super) enum Units {
    Episodes,
    Segments(Vec<Segment>),
}

impl Units {
    pub fn of(Subject { source, sampler, output, .. }: &Subject, context: &Context) -> Result<Self> {
        if output.picture.is_some() {
            return Ok(Self::Episodes);
        }
        source.segments(sampler.inputs()[0].field, sampler.episodes(), context).map(Self::Segments)
    }
}

pub(super) fn compute(subject: &Subject, context: &Context) -> Result<Stats> {
    let units = Units::of(subject, context)?;
    let count = if let Units::Segments(segments) = &units { segments.len() } else { subject.sampler.episodes().len() };
    let is_8_bit = subject.output.picture.is_some() && subject.output.dtype == Dtype::Uint8;
    let mut pass = if is_8_bit { Pass::Levels } else { Pass::Survey };
    loop {
        let mut whole = pass.empty(subject);
        match subject.runner {
            Some(runner) => pass.hand_out(runner, subject, count, context, |part| whole.merge(part))?,
            None => pass.run(subject, &units, 0..count, context, |part| whole.merge(part))?,
        }
        pass = match (whole, pass) {
            (Tally::Levels(levels), _) => return Ok(levels.finish()),
            (Tally::Histogram(histogram), Pass::Histogram(brackets)) => return Ok(histogram.finish(&brackets)),
            (Tally::Survey(survey), _) => match survey.finish() {
                Outcome::Done(stats) => return Ok(*stats),
                Outcome::SecondPass(brackets) => Pass::Histogram(brackets),
            },
            _ => unreachable!("a pass makes its own kind of tally"),
        };
    }
}

impl Tally {
    fn merge(&mut self, other: Self) {
        match (self, other) {
            (Self::Levels(ours), Self::Levels(theirs)) => ours.merge(&theirs),
            (Self::Survey(ours), Self::Survey(theirs)) => ours.merge(theirs),
            (Self::Histogram(ours), Self::Histogram(theirs)) => ours.merge(&theirs),
            _ => unreachable!("a pass makes one kind of tally"),
        }
    }
}

impl Pass {
    fn empty(&self, subject: &Subject) -> Tally {
        let width = subject.dimensions();
        let rows_a_sample = subject.output.bytes() / (width * subject.output.dtype.size()) as u64;
        match self {
            Self::Levels => Tally::Levels(Levels::new(width)),
            Self::Survey => Tally::Survey(Survey::new(width, subject.sampler.samples().saturating_mul(rows_a_sample))),
            Self::Histogram(brackets) => Tally::Histogram(brackets.histogram()),
        }
    }

    /// Passes the tallies of some of the units to `consume`, in the order in which they are to be merged.
    pub fn run(
        &self,
        subject: &Subject,
        units: &Units,
        chosen: Range<usize>,
        context: &Context,
        mut consume: impl FnMut(Tally),
    ) -> Result<()> {
        // For counts, order does not matter, so each thread adds to whichever tally is free.
        let free = Mutex::new(Vec::new());
        let add = |first_row, bytes: &[u8], padded: &[u8]| {
            let taken = lock(&free).pop();
            let mut tally = taken.unwrap_or_else(|| self.empty(subject));
            let mut values = Vec::new();
            if !matches!(self, Self::Levels) {
                subject.output.dtype.decode(bytes, &mut values);
                leave_out(&mut values, &uncounted_steps(subject, padded), subject.steps.has_stats_per_step());
            }
            match (&mut tally, self) {
                (Tally::Levels(levels), _) => levels.add(bytes),
                (Tally::Histogram(histogram), Self::Histogram(brackets)) => histogram.add(brackets, &values),
                (Tally::Survey(survey), _) => {
                    survey.add(&values, first_row);
                    return Some(tally);
                }
                _ => unreachable!("a pass makes its own kind of tally"),
            }
            lock(&free).push(tally);
            None
        };
        scan(subject, units, chosen, context, add, |tally| tally.into_iter().for_each(&mut consume))?;
        lock(&free).drain(..).for_each(consume);
        Ok(())
    }
}

/// `padded` and the result have a flag for each step, or none.
fn uncounted_steps<'a>(subject: &Subject, padded: &'a [u8]) -> Cow<'a, [u8]> {
    match subject.steps.stats_windows {
        Some(StatsWindows::Padded) => Cow::Borrowed(&padded[..0]),
        Some(StatsWindows::Whole) => {
            let windows = padded.chunks_exact(subject.output.shape[0] as usize);
            let flags = windows.flat_map(|window| std::iter::repeat_n(u8::from(window.contains(&1)), window.len()));
            Cow::Owned(flags.collect())
        }
        _ => Cow::Borrowed(padded),
    }
}

/// Steps that must keep their places become NaN, which statistics skip.
fn leave_out(values: &mut Vec<f64>, uncounted: &[u8], keeps_places: bool) {
    if !uncounted.contains(&1) {
        return;
    }
    let width = values.len() / uncounted.len();
    if keeps_places {
        let steps = values.chunks_exact_mut(width).zip(uncounted);
        steps.filter(|(_, flag)| **flag == 1).for_each(|(step, _)| step.fill(f64::NAN));
    } else {
        let steps = values.chunks_exact(width).zip(uncounted).filter(|(_, flag)| **flag == 0);
        *values = steps.flat_map(|(step, _)| step).copied().collect();
    }
}

/// Passes each part's first row, bytes and flags of padding to `visit`, and its results to `consume` in order.
fn scan<T: Send>(
    subject: &Subject,
    units: &Units,
    chosen: Range<usize>,
    context: &Context,
    visit: impl Fn(u64, &[u8], &[u8]) -> T + Sync,
    mut consume: impl FnMut(T),
) -> Result<()> {
    let Subject { source, sampler, .. } = subject;
    let label = &subject.label();
    let field = sampler.inputs()[0].field;
    let consume = |results: Vec<T>| {
        results.into_iter().for_each(&mut consume);
        Ok(())
    };
    let Units::Segments(segments) = units else {
        let pictures = |&episode: &u32, context: &Context| {
            let mut results = Vec::new();
            let mut deliver = |row, item: Item| {
                if let Item::Frame(frame) = item {
                    results.push(visit(row, &sampler.prepare(0, frame)?, &[]));
                }
                Ok(())
            };
            source.read_all_items(field, source.episodes().rows(episode as usize), &mut deliver, context)?;
            Ok(results)
        };
        return context.stream(label, &sampler.episodes()[chosen], pictures, consume);
    };

    let segments = &segments[chosen];
    let part_rows = (PART_BYTES / subject.output.bytes()).max(1);
    let numbers = |segment: &Segment, context: &Context| {
        let columns = sampler.inputs().iter().map(|input| source.read_rows(input.field, segment.rows.clone(), context));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let episodes = segment.episodes.iter().map(|&episode| source.episodes().rows(episode as usize));
        let parts = episodes.flat_map(|rows| {
            rows.clone().step_by(part_rows as usize).map(move |start| start..rows.end.min(start + part_rows))
        });
        // With fewer segments than threads, the spare ones share a segment's parts.
        context.map("", &parts.collect::<Vec<_>>(), |rows, _| {
            let [values, padded] = values(subject, segment, &columns, rows.clone())?;
            Ok(visit(rows.start, &values, &padded))
        })
    };
    context.stream(label, segments, numbers, consume)
}

/// The values of the samples anchored at `rows`, and any flags of their padded steps.
fn values(subject: &Subject, segment: &Segment, columns: &[Vec<u8>], rows: Range<u64>) -> Result<[Vec<u8>; 2]> {
    let sampler: &Sampler = &subject.sampler;
    let episode = subject.source.episodes().of_row(rows.start);
    let first = sampler.first_sample(episode as u32) + rows.start - subject.source.episodes().rows(episode).start;
    let plan = sampler.plan(0, 0, &sampler.order(0, 0, false, first, (rows.end - rows.start) as u32))?;
    let read = plan.reads.iter().map(|read| {
        let start = subject.source.episodes().rows(read.episode as usize).start + read.start;
        segment.slice(&columns[read.input as usize], start..start + u64::from(read.count))
    });
    let batch = sampler.assemble(&plan.token, &read.collect::<Vec<_>>(), |length| vec![0; length]);
    let mut batch = batch.map_err(|error| Subject::renamed(error, &subject.name))?;
    let mut take = |name: &str| Some(batch.swap_remove(batch.iter().position(|tensor| &*tensor.name == name)?).bytes);
    let values = take(Subject::VALUES).expect("the one field");
    Ok([values, take(&format!("{}_is_pad", Subject::VALUES)).unwrap_or_default()])
}
