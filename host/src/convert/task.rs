//! A conversion on a cluster. Workers decode and compress, and the driver alone writes.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

use super::pipeline::Job;
use super::{Conversion, Settings};
use crate::cluster::{Run, Spread, Work};
use crate::formats::zarr::{Sink, Writer};
use crate::sync::lock;
use crate::{Options, Result};

/// Before compression. A task's result is held in memory.
const TASK_BYTES: u64 = 128 << 20;
/// Even a small dataset is cut into about this many.
const LEAST_TASKS: u64 = 16;

/// Keys and their bytes.
type Chunks = Vec<(String, Vec<u8>)>;

#[derive(Serialize, Deserialize)]
pub(crate) struct Task {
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

impl Task {
    pub fn perform(self, run: &Run, options: &Options) -> Result<Chunks> {
        let settings = Settings { encode_threads: Some(1), ..self.settings };
        let conversion =
            run.opened(|| Conversion::new(&run.path, settings, options), |conversion| &*conversion.source)?;
        let jobs: Vec<Job> = self.jobs.into_iter().map(|(column, rows)| (&conversion.columns[column], rows)).collect();
        let chunks = Arc::<Mutex<Chunks>>::default();
        conversion.pump(&jobs, &Writer::new(Box::new(chunks.clone()), options)?)?;
        Ok(std::mem::take(&mut lock(&chunks)))
    }
}

impl Conversion {
    pub(super) fn pump_through(&self, spread: &Spread, jobs: &[Job], writer: &Writer) -> Result<()> {
        let bytes = |(column, rows): &Job| (rows.end - rows.start) * column.array.row_bytes();
        let enough = TASK_BYTES.min(jobs.iter().map(bytes).sum::<u64>() / LEAST_TASKS);
        let (mut tasks, mut filled) = (Vec::<Task>::new(), u64::MAX);
        for job @ (column, rows) in jobs {
            if filled > enough {
                tasks.push(Task { settings: self.settings.clone(), jobs: Vec::new() });
                filled = 0;
            }
            let position = self.columns.partition_point(|earlier| earlier.position < column.position);
            tasks.last_mut().expect("pushed above").jobs.push((position, rows.clone()));
            filled += bytes(job);
        }
        spread.run("Converting", tasks.into_iter().map(Work::Convert).collect(), &self.crew.watch, |chunks: Chunks| {
            chunks.iter().try_for_each(|(key, bytes)| writer.put_encoded(key, bytes))
        })
    }
}
