use std::sync::Arc;
use std::time::Instant;

use serde_json::json;

use super::{Sampling, Terminal, byte_count};
use crate::api::{Dataset, Loader, Report, Schedule};
use crate::runtime::Observer;
use crate::runtime::meter::STAGES;
use crate::{Error, Result};

/// Measure how fast a Loader gives batches, where the time goes, and what would help
///
/// The first epoch, which decodes, is reported apart from later ones, which may come from the cache.
///
/// The row `frames` counts those decoded for each that a sample used. Above 1, frames are decoded again or on the way
/// to others. `memory cache` is the share of pictures and large rows that a batch found in memory, and `disk cache` the
/// share of the others that it found on disk. A stage counts as a limit if it takes over 30% of the threads' work.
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
    /// Run this many whole epochs instead
    #[arg(long, value_name = "N", conflicts_with = "seconds", value_parser = clap::value_parser!(u64).range(1..))]
    epochs: Option<u64>,
    /// The budget for decoded pictures; 0 keeps none [default: a quarter of the memory]
    #[arg(long, value_name = "BYTES", value_parser = byte_count)]
    cache_bytes: Option<u64>,
    /// Take samples in stored order
    #[arg(long)]
    no_shuffle: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Bench {
    pub fn run(&self, terminal: &Arc<Terminal>) -> Result<()> {
        if !(self.seconds > 0.0 && self.seconds.is_finite()) {
            return Err(Error::usage("--seconds must be a positive number"));
        }
        let dataset = self.sampling.open(self.cache_bytes, terminal)?;
        let schedule = Schedule {
            batch_size: self.batch_size,
            seed: self.sampling.seed,
            shuffle: !self.no_shuffle,
            ..Schedule::default()
        };
        let loader = Loader::new(&dataset, schedule)?;
        self.drain(&loader, &dataset, terminal)?;
        let report = loader.report();
        if self.json {
            terminal.print(&format!("{:#}", json!(report)))
        } else {
            terminal.table(&rows(report, &dataset))
        }
    }

    fn drain(&self, loader: &Loader, dataset: &Dataset, terminal: &Terminal) -> Result<()> {
        let start = Instant::now();
        let mut samples = 0;
        for batch in std::iter::repeat_with(|| loader.pass()).flatten() {
            samples += batch?.size() as u64;
            let (done, total) = match self.epochs {
                Some(epochs) => (samples, epochs.saturating_mul(dataset.samples())),
                None => (start.elapsed().as_millis() as u64, (self.seconds * 1e3) as u64),
            };
            terminal.progress("Measuring", done, total);
            if done >= total {
                break;
            }
        }
        Ok(())
    }
}

fn rows(report: Report, dataset: &Dataset) -> Vec<[String; 2]> {
    let Report { samples, seconds: end, first_epoch_seconds: first_epoch, thread_seconds, .. } = report;
    let rate = |samples: u64, seconds: f64| {
        let rate = samples as f64 / seconds;
        let bytes = dataset.feed.sample_bytes() as f64;
        format!("{rate:.0} samples/s, {:.0} MB/s ({samples} samples in {seconds:.2} s)", rate * bytes / 1e6)
    };
    let mut rows = vec![
        ["opening".into(), format!("{:.3} s", report.opening_seconds)],
        ["first batch".into(), format!("{:.3} s", report.first_batch_seconds.unwrap_or(end))],
        ["first epoch".into(), rate(samples.min(dataset.samples()), first_epoch.unwrap_or(end))],
    ];
    if let Some(seconds) = first_epoch.filter(|_| samples > dataset.samples()) {
        rows.push(["later epochs".into(), rate(samples - dataset.samples(), end - seconds)]);
    }
    rows.push(["threads".into(), report.threads.to_string()]);
    let total = thread_seconds.iter().sum::<f64>().max(f64::MIN_POSITIVE);
    for (stage, seconds) in STAGES.into_iter().zip(thread_seconds) {
        rows.push([stage.into(), format!("{:.0}% of the threads' work ({seconds:.2} s)", 100.0 * seconds / total)]);
    }
    if let (decoded, used @ 1..) = (report.frames_decoded, report.frames_used) {
        let share = decoded as f64 / used as f64;
        rows.push(["frames".into(), format!("{share:.2} decoded for each used ({decoded} for {used})")]);
    }
    let caches =
        [("memory cache", Some(report.memory_cache)), ("disk cache", report.disk_cache.map(|disk| disk.counts))];
    for (name, cache) in caches {
        if let Some((hits, asked @ 1..)) = cache.map(|cache| (cache.hits, cache.hits + cache.misses)) {
            rows.push([name.into(), format!("{:.0}% hits ({hits} of {asked})", 100.0 * hits as f64 / asked as f64)]);
        }
    }
    rows.extend(report.advice.into_iter().map(|text| ["advice".into(), text]));
    rows
}
