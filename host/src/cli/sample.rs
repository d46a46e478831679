use std::path::PathBuf;
use std::sync::Arc;

use epifeed_core::Tensor;

use super::{Sampling, Terminal, contact_sheet};
use crate::codecs::npz;
use crate::feed::{Batcher, Prefetcher, Request, Samples};
use crate::runtime::Observer;
use crate::{Error, Result, storage};

/// About how much of the samples is made at a time.
const BATCH_BYTES: u64 = 8 << 20;

/// Make samples of the shuffled order and print their digest
///
/// The last line is a digest of the samples' names, dtypes, shapes and bytes. It is the same for any
/// thread count, engine and machine, and the samples are those that a Loader gives at these positions.
#[derive(clap::Args)]
pub(super) struct Sample {
    #[command(flatten)]
    sampling: Sampling,
    /// Each epoch has its own order and draws
    #[arg(long, value_name = "E", default_value_t = 0)]
    epoch: u64,
    /// The first position in the epoch's order
    #[arg(long, value_name = "I", default_value_t = 0)]
    start: u64,
    /// How many samples, or as many as the epoch has left
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u64).range(1..))]
    count: u64,
    /// Save the samples for numpy.load, stacked along a first axis
    #[arg(long, value_name = "FILE.npz")]
    out: Option<PathBuf>,
    /// Save the samples' pictures side by side, to look at. Each sample is a strip of its picture fields, in order of
    /// name, with all their steps. Pictures that are not uint8 are stretched over their own range
    #[arg(long, value_name = "FILE.png")]
    sheet: Option<PathBuf>,
}

impl Sample {
    pub fn run(&self, terminal: &Arc<Terminal>) -> Result<()> {
        for path in [&self.out, &self.sheet].into_iter().flatten() {
            storage::require_writable(path)?;
        }
        let dataset = self.sampling.open(None, terminal)?;
        let feed = &dataset.feed;
        let samples = dataset.samples();
        if self.start >= samples {
            return Err(Error::usage(format!("--start is {}, but an epoch has {samples} samples", self.start)));
        }
        let end = self.start.saturating_add(self.count).min(samples);
        let keeps = self.out.is_some() || self.sheet.is_some();
        let count = end - self.start;
        let outputs = feed.binding.mixture.outputs();
        if keeps {
            feed.batch_bytes(count).map_err(|error| error.with_remedy("lower --count"))?;
        }
        if self.sheet.is_some() && outputs.iter().all(|output| output.picture.is_none()) {
            return Err(Error::usage("--sheet needs pictures, and the samples have none"));
        }

        let size = (BATCH_BYTES / feed.sample_bytes()).clamp(1, 1024);
        let seed = self.sampling.seed;
        let epoch = self.epoch;
        let request = move |start: u64| {
            let count = size.min(end - start) as u32;
            Request { seed, epoch, samples: Samples::Positions { shuffle: true, start, count } }
        };
        let starts = (self.start..end).step_by(size as usize);
        let in_flight = dataset.in_flight(size * feed.sample_bytes());
        let batcher = Batcher::for_few_batches(feed, dataset.cache_bytes(), in_flight);
        let prefetcher = Prefetcher::start(&batcher, starts.clone().map(request), &dataset.context);

        let mut digest = String::new();
        let mut stacked = Vec::new();
        for start in starts {
            terminal.progress("Sampling", start - self.start, count);
            let batch = prefetcher.next()??;
            digest = batch.digest(&digest)?;
            if stacked.is_empty() {
                stacked.extend(batch.tensors().iter().map(|Tensor { name, dtype, shape, .. }| Tensor {
                    name: name.clone(),
                    dtype: *dtype,
                    shape: [&[count], &shape[1..]].concat(),
                    bytes: Vec::new(),
                }));
            }
            stacked
                .iter_mut()
                .zip(batch.tensors())
                .filter(|_| keeps)
                .for_each(|(all, part)| all.bytes.extend(part.bytes.as_ref()));
        }

        if let Some(path) = &self.out {
            storage::write_atomically(path, &npz::encode(&stacked)?)?;
        }
        if let Some(path) = &self.sheet {
            let layout = |tensor: &Tensor| outputs.iter().find(|output| output.name == tensor.name)?.picture;
            let pictures: Vec<_> = stacked.iter().filter_map(|tensor| Some((tensor, layout(tensor)?))).collect();
            storage::write_atomically(path, &contact_sheet::encode(&pictures)?)?;
        }
        terminal.print(&format!("positions {} to {} of {samples}, epoch {epoch}, seed {seed}", self.start, end - 1))?;
        let rows = stacked
            .iter()
            .map(|tensor| [tensor.name.to_string(), tensor.dtype.to_string(), format!("{:?}", &tensor.shape[1..])]);
        terminal.table(&rows.collect::<Vec<_>>())?;
        terminal.print(&digest)
    }
}
