use std::sync::Arc;
use std::time::Instant;

use serde_json::{Value, json};

use super::advice::advice;
use super::{Sampling, Terminal};
use crate::api::{Dataset, Loader, Schedule};
use crate::runtime::Observer;
use crate::runtime::meter::{self, STAGES};
use crate::{Error, Result};

/// Measure how fast a Loader gives batches, where the time goes, and what would help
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
    /// Run this many whole epochs instead
    #[arg(long, value_name = "N", conflicts_with = "seconds", value_parser = clap::value_parser!(u64).range(1..))]
    epochs: Option<u64>,
    /// The budget for decoded pictures; 0 keeps none [default: a quarter of the memory]
    #[arg(long, value_name = "BYTES")]
    cache_bytes: Option<u64>,
    /// Take samples in stored order
    #[arg(long)]
    no_shuffle: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// Times are in seconds from the first request for a batch.
struct Timing {
    first_batch: f64,
    first_epoch: Option<f64>,
    end: f64,
    samples: u64,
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
        let opening = opening.elapsed().as_secs_f64();
        meter::start();
        let timing = self.time(&loader, &dataset, terminal);
        let reading = meter::stop();
        let Timing { first_batch, first_epoch, end, samples } = timing?;
        let advice = advice(&dataset, &reading, samples, schedule.shuffle);
        let threads = dataset.threads();

        if self.json {
            let report = json!({
                "opening_seconds": opening, "first_batch_seconds": first_batch, "first_epoch_seconds": first_epoch,
                "samples": samples, "seconds": end, "samples_per_second": samples as f64 / end, "threads": threads,
                "cache_bytes": dataset.options.cache_budget(), "thread_seconds": Value::from_iter(STAGES.into_iter().zip(reading.seconds)),
                "frames_decoded": reading.frames_decoded, "frames_used": reading.frames_used, "advice": advice,
            });
            return terminal.print(&format!("{report:#}"));
        }
        let rate = |samples: u64, seconds: f64| {
            let rate = samples as f64 / seconds;
            let bytes = dataset.feed.sample_bytes() as f64;
            format!("{rate:.0} samples/s, {:.0} MB/s ({samples} samples in {seconds:.2} s)", rate * bytes / 1e6)
        };
        let mut rows = vec![
            ["opening".into(), format!("{opening:.3} s")],
            ["first batch".into(), format!("{first_batch:.3} s")],
            ["first epoch".into(), rate(samples.min(dataset.samples()), first_epoch.unwrap_or(end))],
        ];
        if let Some(seconds) = first_epoch.filter(|_| samples > dataset.samples()) {
            rows.push(["later epochs".into(), rate(samples - dataset.samples(), end - seconds)]);
        }
        rows.push(["threads".into(), threads.to_string()]);
        let total = reading.seconds.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        for (stage, seconds) in STAGES.into_iter().zip(reading.seconds) {
            rows.push([stage.into(), format!("{:.0}% of the threads' work ({seconds:.2} s)", 100.0 * seconds / total)]);
        }
        if let (decoded, used @ 1..) = (reading.frames_decoded, reading.frames_used) {
            rows.push([
                "frames".into(),
                format!("{:.2} decoded for each used ({decoded} for {used})", decoded as f64 / used as f64),
            ]);
        }
        rows.extend(advice.into_iter().map(|text| ["advice".into(), text]));
        terminal.table(&rows)
    }

    fn time(&self, loader: &Loader, dataset: &Dataset, terminal: &Terminal) -> Result<Timing> {
        let start = Instant::now();
        let mut timing = Timing { first_batch: 0.0, first_epoch: None, end: 0.0, samples: 0 };
        for batch in std::iter::repeat_with(|| loader.pass()).flatten() {
            let size = batch?.size() as u64;
            timing.end = start.elapsed().as_secs_f64();
            if timing.samples == 0 {
                timing.first_batch = timing.end;
            }
            timing.samples += size;
            if timing.samples == dataset.samples() {
                timing.first_epoch = Some(timing.end);
            }
            let (done, total) = match self.epochs {
                Some(epochs) => (timing.samples, epochs.saturating_mul(dataset.samples())),
                None => ((timing.end * 1e3) as u64, (self.seconds * 1e3) as u64),
            };
            terminal.progress("Measuring", done, total);
            if done >= total {
                break;
            }
        }
        Ok(timing)
    }
}
