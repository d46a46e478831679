//! A conversion cut into tasks. Workers decode and compress, and the driver alone writes.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

use super::pipeline::Job;
use super::{Conversion, Settings};
use crate::Result;
use crate::formats::replay_buffer::{Sink, Writer};
use crate::runtime::sync::lock;
use crate::runtime::tasks::{Task, TaskRunner};

/// Before compression. A task's result is held in memory.
const TASK_BYTES: u64 = 128 << 20;
/// Even a small dataset is cut into about this many.
const LEAST_TASKS: u64 = 16;

/// Keys and their bytes.
type Chunks = Vec<(String, Vec<u8>)>;

#[derive(Serialize, Deserialize)]
pub(crate) struct ConvertTask {
    settings: Settings,
    /// Each is a column's position and some of its rows.
    jobs: Vec<(usize, Range<u64>)>,
}

impl Sink for Arc<Mutex<Chunks>> {
    fn put(&self, key: &str, bytes: &[u8]) -> Result<()> {
        lock(self).push((key.into(), bytes.into()));
        Ok(())
    }
}

impl Task for ConvertTask {
    const KIND: &str = "convert";
    type Output = Chunks;
}

impl ConvertTask {
    /// For a worker's own conversion.
    pub fn settings(&self) -> Settings {
        Settings { encode_threads: Some(1), ..self.settings.clone() }
    }

    pub fn perform(self, conversion: &Conversion) -> Result<Chunks> {
        let jobs: Vec<Job> = self.jobs.into_iter().map(|(column, rows)| (&conversion.columns[column], rows)).collect();
        let chunks = Arc::<Mutex<Chunks>>::default();
        conversion.transcode(&jobs, &Writer::new(Box::new(chunks.clone()), &conversion.context))?;
        Ok(std::mem::take(&mut lock(&chunks)))
    }
}

impl Conversion {
    pub(super) fn hand_out(&self, runner: &(dyn TaskRunner + 'static), jobs: &[Job], writer: &Writer) -> Result<()> {
        let bytes = |(column, rows): &Job| (rows.end - rows.start) * column.array.row_bytes();
        let enough = TASK_BYTES.min(jobs.iter().map(bytes).sum::<u64>() / LEAST_TASKS);
        let mut tasks = Vec::<ConvertTask>::new();
        let mut filled = u64::MAX;
        for job @ (column, rows) in jobs {
            if filled > enough {
                tasks.push(ConvertTask { settings: self.settings.clone(), jobs: Vec::new() });
                filled = 0;
            }
            let position = self.columns.partition_point(|earlier| earlier.position < column.position);
            tasks.last_mut().expect("pushed above").jobs.push((position, rows.clone()));
            filled += bytes(job);
        }
        runner.run("Converting", &tasks, &self.context, |chunks| {
            chunks.iter().try_for_each(|(key, bytes)| writer.put_encoded(key, bytes))
        })
    }
}
