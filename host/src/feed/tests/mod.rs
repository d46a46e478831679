//! The scheduler and the cache together, over a dataset in memory, on 1 to 64 threads.

mod caching;
mod scaling;
mod scheduling;
mod source;

use std::sync::Arc;

use epifeed_core::Recipe;

use self::source::{Probe, STEPS, TestSource, level};
use super::{Batcher, Feed, InFlight, Prefetcher, Request, Samples};
use crate::Result;
use crate::bind::Binding;
use crate::engine::Batch;
use crate::runtime::{Context, Options};

const THREADS: [usize; 5] = [1, 2, 5, 16, 64];
const AMPLE: u64 = 1 << 40;
const WINDOWS: &str = r#"{"fields": {"camera": {"offsets": [-1, 0]}, "row": {}, "task": {}}}"#;
const FRAMES: &str = r#"{"fields": {"camera": {}, "row": {}}}"#;

struct Setup {
    probe: Arc<Probe>,
    batcher: Arc<Batcher>,
    context: Context,
}

impl Setup {
    fn new(source: TestSource, recipe: &str, threads: usize, cache_bytes: u64, row_bytes: u64) -> Self {
        let probe = source.probe.clone();
        let context = Context::for_test(threads);
        let binding =
            Binding::of_source(Arc::new(source), &Recipe::from_json(recipe).unwrap(), None, &context).unwrap();
        let feed = Feed::new(binding, &Options::default(), &context).unwrap();
        let in_flight = InFlight { batches: threads + 2, row_bytes };
        Self { probe, batcher: Batcher::new(&feed, cache_bytes, in_flight, 4), context }
    }

    fn requests(&self, seed: u64, epochs: u64, size: u32) -> Vec<Request> {
        let samples = self.batcher.feed.samples();
        let starts = (0..epochs).flat_map(|epoch| (0..samples).step_by(size as usize).map(move |start| (epoch, start)));
        let request = |(epoch, start)| {
            let count = size.min((samples - start) as u32);
            Request { seed, epoch, samples: Samples::Positions { shuffle: true, start, count } }
        };
        starts.map(request).collect()
    }

    fn prefetch(&self, requests: &[Request]) -> Prefetcher {
        Prefetcher::start(&self.batcher, Vec::from(requests).into_iter(), &self.context)
    }

    fn run(&self, requests: &[Request]) -> Vec<Result<Batch>> {
        let prefetcher = self.prefetch(requests);
        requests.iter().map(|_| prefetcher.next().unwrap()).collect()
    }
}

/// The batch's rows, once each picture has been found to be that of its row.
fn checked_rows(batch: &Batch) -> Vec<u64> {
    let rows = Vec::from_iter(batch.array::<i64>("row").unwrap().iter().map(|&row| row as u64));
    let camera = batch.array::<u8>("camera").unwrap();
    for (&row, sample) in rows.iter().zip(camera.outer_iter()) {
        let levels = sample.as_slice().unwrap();
        let has_window = sample.ndim() == 4 && row % STEPS > 0;
        assert_eq!([levels[0], levels[levels.len() - 1]], [level(row - u64::from(has_window)), level(row)]);
    }
    rows
}
