//! Feeding a whole dataset to the core's statistics, on several threads and in bounded memory.
//!
//! Values are cut into parts by episode and step alone, and parts are merged in order. So neither
//! the thread count nor the format's chunking changes a bit of the result.

use std::ops::Range;
use std::sync::Mutex;

use epifeed_core::stats::{Levels, Outcome, Stats, Survey};
use epifeed_core::{Dtype, Sampler};

use super::Subject;
use crate::Result;
use crate::parallel::Crew;
use crate::source::{Item, Segment};
use crate::sync::lock;
use crate::watch::Watch;

/// About the size of a part.
const PART_BYTES: u64 = 256 << 10;

pub(super) fn compute(subject: &Subject, crew: &Crew) -> Result<Stats> {
    let (width, dtype) = (subject.dimensions(), subject.output.dtype);
    let task = format!("Statistics of {}", subject.name);
    if subject.output.picture.is_some() && dtype == Dtype::Uint8 {
        return Ok(tally(subject, &task, crew, || Levels::new(width), Levels::add, Levels::merge)?.finish());
    }
    let decode = |bytes: &[u8]| {
        let mut values = Vec::new();
        dtype.decode(bytes, &mut values);
        values
    };
    let rows = subject.sampler.samples().saturating_mul(subject.output.bytes() / (width * dtype.size()) as u64);
    let mut whole = Survey::new(width, rows);
    let survey = |first_row, bytes: &[u8]| {
        let mut part = Survey::new(width, rows);
        part.add(&decode(bytes), first_row);
        part
    };
    scan(subject, &task, crew, survey, |part| whole.merge(part))?;
    Ok(match whole.finish() {
        Outcome::Done(stats) => *stats,
        Outcome::SecondPass(brackets) => {
            let add =
                |histogram: &mut epifeed_core::stats::Histogram, bytes: &[u8]| histogram.add(&brackets, &decode(bytes));
            tally(subject, &task, crew, || brackets.histogram(), add, |ours, theirs| ours.merge(theirs))?
                .finish(&brackets)
        }
    })
}

/// For counts, where order does not matter: each thread adds to whichever tally is free.
fn tally<T: Send>(
    subject: &Subject,
    task: &str,
    crew: &Crew,
    new: impl Fn() -> T + Sync,
    add: impl Fn(&mut T, &[u8]) + Sync,
    merge: impl Fn(&mut T, &T),
) -> Result<T> {
    let free = Mutex::new(Vec::new());
    let count = |_, bytes: &[u8]| {
        let taken = lock(&free).pop();
        let mut tally = taken.unwrap_or_else(&new);
        add(&mut tally, bytes);
        lock(&free).push(tally);
    };
    scan(subject, task, crew, count, |()| {})?;
    let mut total = new();
    lock(&free).iter().for_each(|tally| merge(&mut total, tally));
    Ok(total)
}

/// Passes each part's first row and bytes to `visit`, and its results to `consume` in order.
fn scan<T: Send>(
    subject: &Subject,
    task: &str,
    crew: &Crew,
    visit: impl Fn(u64, &[u8]) -> T + Sync,
    mut consume: impl FnMut(T),
) -> Result<()> {
    let Subject { source, sampler, .. } = subject;
    let (field, consume) = (sampler.inputs()[0].field, |results: Vec<T>| {
        results.into_iter().for_each(&mut consume);
        Ok(())
    });
    if subject.output.picture.is_some() {
        let pictures = |&episode: &u32, watch: &Watch| {
            let mut results = Vec::new();
            let mut deliver = |row, item: Item| {
                if let Item::Frame(frame) = item {
                    results.push(visit(row, &sampler.prepare(0, frame)?));
                }
                Ok(())
            };
            source.read_all_items(field, source.episodes().rows(episode as usize), &mut deliver, watch)?;
            Ok(results)
        };
        return crew.ordered(task, sampler.episodes(), pictures, consume);
    }

    let segments = source.segments(field, sampler.episodes(), &crew.watch)?;
    let part_rows = (PART_BYTES / subject.output.bytes()).max(1);
    let numbers = |segment: &Segment, watch: &Watch| {
        let columns = sampler.inputs().iter().map(|input| source.read_rows(input.field, segment.rows.clone(), watch));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let episodes = segment.episodes.iter().map(|&episode| source.episodes().rows(episode as usize));
        let parts = episodes.flat_map(|rows| {
            rows.clone().step_by(part_rows as usize).map(move |start| start..rows.end.min(start + part_rows))
        });
        // With fewer segments than threads, the spare ones share a segment's parts.
        let crew = Crew { threads: crew.threads / segments.len(), watch: watch.clone() };
        crew.map("", &parts.collect::<Vec<_>>(), |rows, _| {
            Ok(visit(rows.start, &values(subject, segment, &columns, rows.clone())?))
        })
    };
    crew.ordered(task, &segments, numbers, consume)
}

/// The values of the samples anchored at `rows`, without their padded steps.
fn values(subject: &Subject, segment: &Segment, columns: &[Vec<u8>], rows: Range<u64>) -> Result<Vec<u8>> {
    let sampler: &Sampler = &subject.sampler;
    let episode = subject.source.episodes().of_row(rows.start);
    let first = sampler.first_sample(episode as u32) + rows.start - subject.source.episodes().rows(episode).start;
    let plan = sampler.plan(0, 0, &sampler.order(0, 0, false, first, (rows.end - rows.start) as u32))?;
    let read = plan.reads.iter().map(|read| {
        let start = subject.source.episodes().rows(read.episode as usize).start + read.start;
        segment.slice(&columns[read.input as usize], start..start + u64::from(read.count))
    });
    let mut batch = sampler.assemble(&plan.token, &read.collect::<Vec<_>>(), |length| vec![0; length])?;
    let mut take = |name: &str| Some(batch.swap_remove(batch.iter().position(|tensor| &*tensor.name == name)?).bytes);
    let values = take(Subject::VALUES).expect("the one field");
    let Some(padded) = take(&format!("{}_is_pad", Subject::VALUES)) else { return Ok(values) };
    let steps = values.chunks_exact(values.len() / padded.len()).zip(padded);
    Ok(steps.filter(|(_, padded)| *padded == 0).map(|(step, _)| step).collect::<Vec<_>>().concat())
}
