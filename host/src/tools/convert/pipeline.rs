//! Decoding threads feed encoding threads through a bounded queue, so memory does not grow with the dataset.

use std::ops::Range;
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Mutex, OnceLock};

use super::Conversion;
use super::columns::{Column, Rows};
use crate::formats::replay_buffer::Writer;
use crate::runtime::panics::catch_panic;
use crate::runtime::sync::lock;
use crate::runtime::{Context, with_helpers};
use crate::source::Item;
use crate::{Error, ErrorKind, Result};

/// What of a column is decoded in one go: a camera's rows, or another column's steps.
pub(super) type Job<'a> = (&'a Column, Range<u64>);

/// The rows of one block of an output array.
struct Block<'a> {
    column: &'a Column,
    number: u64,
    bytes: Vec<u8>,
}

impl Conversion {
    pub(super) fn transcode<'a>(&self, jobs: &[Job<'a>], writer: &Writer) -> Result<()> {
        let inflight = self.settings.max_inflight.unwrap_or(5 * self.encode_threads).clamp(1, 1 << 16);
        let (sender, receiver) = mpsc::sync_channel::<Block>(inflight - 1);
        let receiver = Mutex::new(receiver);
        let failure = OnceLock::new();
        let context = self.context.child();
        // After a failure the queue is still emptied, so that no decoder waits for room for ever.
        let encode = || {
            let next = || lock(&receiver).recv().ok();
            for Block { column, number, bytes } in std::iter::from_fn(next).filter(|_| context.check().is_ok()) {
                let verify = self.settings.verify;
                if let Err(error) = catch_panic(|| writer.write_block(&column.array, number, &bytes, verify)) {
                    failure.set(error).ok();
                    context.cancel();
                }
            }
        };
        let decoded = with_helpers(self.encode_threads, &encode, || {
            let decode =
                |(column, rows): &Job<'a>, context: &Context| self.decode(column, rows.clone(), &sender, context);
            let decoded = context.stream("Converting", jobs, decode, Ok).inspect_err(|_| context.cancel());
            drop(sender);
            encode();
            decoded
        });
        // An interruption makes the encoders drop blocks, even if every decoder had finished by then.
        failure.into_inner().map_or(decoded, Err).and_then(|()| self.context.check())
    }

    /// For a camera, each keyframe interval or chunk of the source. For other columns, each block of the result.
    pub(super) fn jobs(&self) -> Result<Vec<Job<'_>>> {
        let mut jobs = Vec::new();
        let mut clips = Vec::new();
        for column in &self.columns {
            if let Rows::Pictures(_) = column.rows {
                clips.extend(self.source.episodes().occupied().into_iter().map(|episode| (column, episode)));
            } else {
                let steps = self.steps();
                let rows = column.array.block_rows();
                jobs.extend((0..steps).step_by(rows as usize).map(|start| (column, start..steps.min(start + rows))));
            }
        }
        // This reads every video's index, so a short one is refused before the long work starts.
        let of_clips = self.context.map("Indexing", &clips, |&(column, episode), context| {
            let blocks = self.source.blocks(column.position, self.source.episodes().rows(episode as usize), context)?;
            Ok(blocks.into_iter().map(|rows| (column, rows)).collect::<Vec<_>>())
        })?;
        jobs.extend(of_clips.into_iter().flatten());
        Ok(jobs)
    }

    fn decode<'a>(
        &'a self,
        column: &'a Column,
        rows: Range<u64>,
        queue: &SyncSender<Block<'a>>,
        context: &Context,
    ) -> Result<()> {
        let episodes = self.source.episodes();
        let send = |step: u64, bytes| {
            let block = Block { column, number: step / column.array.block_rows(), bytes };
            queue.send(block).map_err(|_| Error::new(ErrorKind::Engine, "the encoders have stopped"))
        };
        match &column.rows {
            Rows::Stored if column.field.dtype.size() > 0 && column.field.elements() == 0 => Ok(()),
            Rows::Stored => {
                let read = |run| self.source.read_rows(column.position, run, context);
                let runs = episodes.rows_of_steps(rows.clone()).into_iter().map(read);
                send(rows.start, runs.collect::<Result<Vec<_>>>()?.concat())
            }
            Rows::Labels(labels) => {
                send(rows.start, bytemuck::cast_slice(&labels[rows.start as usize..rows.end as usize]).into())
            }
            Rows::Pictures(sampler) => {
                let mut prepare = |row, item: Item| {
                    let Item::Frame(frame) = item else { unreachable!("a camera gives frames") };
                    let picture = sampler.prepare(0, frame).map_err(|error| match Error::from(error) {
                        error if error.remedy().is_some_and(|remedy| remedy.contains("`resize`")) => {
                            error.with_remedy(format!("give {:?} a resolution", column.field.name))
                        }
                        error => error,
                    });
                    send(episodes.step_of_row(row), picture?)
                };
                self.source.read_items(column.position, &Vec::from_iter(rows), &mut prepare, context)
            }
        }
    }
}
