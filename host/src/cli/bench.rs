use std::sync::Arc;
use std::time::Instant;

use super::{Sampling, Terminal};
use crate::{Error, Loader, Observer, Result, Schedule};

/// Measure how fast a Loader gives batches
///
/// The first epoch, which decodes, is reported apart from later ones, which may come from the cache.
#[derive(clap::Args)]
pub(super) struct Bench {
    #[command(flatten)]
    sampling: Sampling,
    /// Samples in a batch
    #[arg(long, value_name = "B", default_value_t = 32)]
    batch_size: u32,
    /// How long to run, opening aside
    #[arg(long, value_name = "S", default_value_t = 5.0)]
    seconds: f64,
    /// The budget for decoded pictures; 0 keeps none [default: a quarter of the memory]
    #[arg(long, value_name = "BYTES")]
    cache_bytes: Option<u64>,
    /// Take samples in stored order
    #[arg(long)]
    no_shuffle: bool,
}

impl Bench {
    pub fn run(&self, terminal: &Arc<Terminal>) -> Result<()> {
        if !(self.seconds > 0.0 && self.seconds.is_finite()) {
            return Err(Error::usage("--seconds must be a positive number"));
        }
        let opening = Instant::now();
        let dataset = self.sampling.open(self.cache_bytes, terminal)?;
        let schedule = Schedule {
            batch_size: self.batch_size,
            seed: self.sampling.seed,
            shuffle: !self.no_shuffle,
            ..Schedule::default()
        };
        let loader = Loader::new(&dataset, schedule)?;
        let mut rows = vec![["opening".into(), format!("{:.3} s", opening.elapsed().as_secs_f64())]];

        let (start, mut samples, mut elapsed, mut first_epoch) = (Instant::now(), 0, 0.0, None);
        for batch in std::iter::repeat_with(|| loader.pass()).flatten() {
            let size = batch?.size() as u64;
            elapsed = start.elapsed().as_secs_f64();
            if samples == 0 {
                rows.push(["first batch".into(), format!("{elapsed:.3} s")]);
            }
            samples += size;
            if samples == dataset.samples() {
                first_epoch = Some(elapsed);
            }
            terminal.progress("Measuring", (elapsed * 1e3) as u64, (self.seconds * 1e3) as u64);
            if elapsed >= self.seconds {
                break;
            }
        }

        let rate = |samples: u64, seconds: f64| {
            let (rate, bytes) = (samples as f64 / seconds, dataset.feed.sample_bytes() as f64);
            format!("{rate:.0} samples/s, {:.0} MB/s ({samples} samples in {seconds:.2} s)", rate * bytes / 1e6)
        };
        rows.push(["first epoch".into(), rate(samples.min(dataset.samples()), first_epoch.unwrap_or(elapsed))]);
        if let Some(seconds) = first_epoch.filter(|_| samples > dataset.samples()) {
            rows.push(["later epochs".into(), rate(samples - dataset.samples(), elapsed - seconds)]);
        }
        rows.push(["threads".into(), dataset.crew.threads.to_string()]);
        terminal.table(&rows)
    }
}
