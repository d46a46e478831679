//! Filling the disk cache ahead of training, in stored order.
//!
//! Only the tables of entries are looked at, so an entry with changed bytes counts as present. Training finds it by its
//! checksum, and replaces it.

use std::ops::Range;

use epifeed_core::pixel::{Frame, Preparation};
use serde::{Deserialize, Serialize};

use crate::codecs::video::ffmpeg_version;
use crate::feed::{BoundInput, Decoded, Prepare, decode_rows};
use crate::runtime::Context;
use crate::runtime::tasks::{Task, TaskRunner, other_release};
use crate::source::Source;
use crate::storage::{self, Shelf, Slot};
use crate::{Error, Result};

/// A job ends with the first block that takes it past either, so that its downloads and its result fit in memory.
const JOB_ROWS: u64 = 128;
const JOB_BYTES: u64 = 32 << 20;

/// Runs of rows that are decoded by one thread.
type Job = Vec<Range<u64>>;

/// What the disk cache lacks of one input.
pub(crate) struct Fill<'a> {
    bound: &'a BoundInput,
    shelf: &'a Shelf,
    jobs: Vec<Job>,
    /// Rows whose files give no sure sign of a change.
    pub unfit_rows: u64,
}

fn row_count(runs: &[Range<u64>]) -> u64 {
    runs.iter().map(|run| run.end - run.start).sum()
}

impl<'a> Fill<'a> {
    /// Nothing, if the input has no place in a disk cache. This indexes its videos.
    pub fn survey(bound: &'a BoundInput, context: &Context) -> Result<Option<Self>> {
        let Some(shelf) = &bound.shelf else { return Ok(None) };
        let BoundInput { source, sampler, input, .. } = bound;
        let job_rows = (JOB_BYTES / bound.usual_row_bytes.max(1) as u64).min(JOB_ROWS);
        let mut fill = Self { bound, shelf, jobs: Vec::new(), unfit_rows: 0 };
        let survey_episode = |&episode: &u32, context: &Context| {
            let rows = source.rows_of(input.field, episode as usize);
            let slots = slots_of(&**source, input.field, std::slice::from_ref(&rows), context)?;
            let mut blocks = Vec::new();
            for run in shelf.lacking(&slots, context).chunk_by(|a, b| a.row + 1 == b.row) {
                blocks.extend(source.blocks(input.field, run[0].row..run[run.len() - 1].row + 1, context)?);
            }
            Ok((blocks, rows.end - rows.start - slots.len() as u64))
        };
        let label = format!("Looking for {} in the cache", fill.name());
        bound.location.for_reads(context).stream(
            &label,
            sampler.episodes(),
            survey_episode,
            |(blocks, unfit_rows)| {
                fill.unfit_rows += unfit_rows;
                blocks.into_iter().for_each(|block| fill.add(block, job_rows));
                Ok(())
            },
        )?;
        Ok(Some(fill))
    }

    fn add(&mut self, block: Range<u64>, job_rows: u64) {
        match self.jobs.last_mut().filter(|job| row_count(job) < job_rows) {
            // A chunk that several episodes share is then decoded once.
            Some(job) => match job.last_mut().filter(|run| run.end == block.start) {
                Some(run) => run.end = block.end,
                None => job.push(block),
            },
            None => self.jobs.push(vec![block]),
        }
    }

    fn name(&self) -> &str {
        &self.bound.source.catalog().fields[self.bound.input.field].name
    }

    pub fn lacking_rows(&self) -> u64 {
        self.jobs.iter().map(|job| row_count(job)).sum()
    }

    /// Ends early once the cache takes no more. With a `runner`, its workers decode and this process alone writes.
    pub fn run(&self, runner: Option<&(dyn TaskRunner + 'static)>, context: &Context) -> Result<()> {
        let BoundInput { source, input, .. } = self.bound;
        let label = format!("Caching {}", self.name());
        let preparation = input.preparation();
        let Some(runner) = runner else {
            let fill_here = |job: &Job, context: &Context| {
                self.require_room()?;
                let slots = slots_of(&**source, input.field, job, context)?;
                let mut writer = self.shelf.writer(&slots, context);
                decode(&**source, input.field, preparation, job, |row, entry| writer.add(row, || entry), context)
            };
            return unless_stopped(context.stream(&label, &self.jobs, fill_here, Ok));
        };

        let preparation = serde_json::json!(preparation).to_string();
        let task = |job: &Job| FillTask { field: input.field, preparation: preparation.clone(), job: job.clone() };
        let mut jobs = self.jobs.iter();
        let write = |done: Done| {
            self.require_room()?;
            let slots = slots_of(&**source, input.field, jobs.next().expect("one result for each job"), context)?;
            // A node's own copy may hold other pictures, which every later run here would take for this one's.
            if done.slots != slots || done.decoder != ffmpeg_version() {
                let cause = "a worker has another copy of these files, or another FFmpeg";
                let remedy = "let all nodes read one shared folder or URL with one release, or fill without --ray";
                return Err(Error::data(&self.bound.location, cause, remedy));
            }
            let mut writer = self.shelf.writer(&slots, context);
            done.entries.into_iter().for_each(|(row, entry)| writer.add(row, || entry));
            Ok(())
        };
        unless_stopped(runner.run(&label, &Vec::from_iter(self.jobs.iter().map(task)), context, write))
    }

    fn require_room(&self) -> Result<()> {
        if self.shelf.takes_entries() { Ok(()) } else { Err(no_room()) }
    }
}

fn unless_stopped(outcome: Result<()>) -> Result<()> {
    outcome.or_else(|error| if error == no_room() { Ok(()) } else { Err(error) })
}

/// Only ends the jobs. The cache itself knows why.
fn no_room() -> Error {
    Error::usage("the disk cache takes no more")
}

fn slots_of(source: &dyn Source, field: usize, runs: &[Range<u64>], context: &Context) -> Result<Vec<Slot>> {
    let mut slots = Vec::new();
    for block in blocks_of(source, field, runs, context)? {
        slots.extend(source.provenance(field, &Vec::from_iter(block), context)?);
    }
    Ok(slots)
}

fn blocks_of(source: &dyn Source, field: usize, runs: &[Range<u64>], context: &Context) -> Result<Vec<Range<u64>>> {
    Ok(runs.iter().map(|run| source.blocks(field, run.clone(), context)).collect::<Result<Vec<_>>>()?.concat())
}

/// Passes each row's entry to `keep`.
fn decode(
    source: &dyn Source,
    field: usize,
    preparation: Option<Preparation>,
    job: &Job,
    mut keep: impl FnMut(u64, Vec<u8>),
    context: &Context,
) -> Result<()> {
    let blocks = blocks_of(source, field, job, context)?;
    let location = source.location(field, source.episodes().of_row(job[0].start))?;
    if location.wants_read_ahead() {
        let extents = blocks.iter().map(|block| source.extents(field, block.clone(), context));
        let extents = extents.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
        storage::download(extents, &location.for_lookups(context))?;
    }
    let prepare = preparation.map(|preparation| move |frame: &Frame| Ok(preparation.apply(frame)?));
    let prepare = prepare.as_ref().map(|prepare| prepare as &Prepare);
    blocks.into_iter().try_for_each(|block| {
        context.check()?;
        let keep = |row, decoded: Decoded| keep(row, decoded.entry());
        decode_rows(source, field, &Vec::from_iter(block), prepare, keep, context)
    })
}

/// A job's entries, each with its row, and what the worker made them from.
#[derive(Serialize, Deserialize)]
pub(crate) struct Done {
    entries: Vec<(u64, Vec<u8>)>,
    slots: Vec<Slot>,
    decoder: String,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct FillTask {
    field: usize,
    /// As JSON.
    preparation: String,
    job: Job,
}

impl Task for FillTask {
    const KIND: &str = "fill";
    type Output = Done;
}

impl FillTask {
    pub fn perform(self, source: &dyn Source, context: &Context) -> Result<Done> {
        let preparation = serde_json::from_str(&self.preparation).map_err(|_| other_release())?;
        let slots = slots_of(source, self.field, &self.job, context)?;
        let mut entries = Vec::new();
        decode(source, self.field, preparation, &self.job, |row, entry| entries.push((row, entry)), context)?;
        Ok(Done { entries, slots, decoder: ffmpeg_version() })
    }
}
