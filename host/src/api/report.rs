//! What a loader has done so far, how fast, and what would help.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde::{Serialize, Serializer};

use super::Dataset;
use crate::feed::Feed;
use crate::runtime::meter::{Count, Meter, STAGES, Stage};
use crate::runtime::sync::lock;
use crate::runtime::{Context, Options};
use crate::storage::DiskCache;

/// A loop that has waited this long after its first batch, and for this share of its time, is held up by its loader.
const TELLING_WAIT: Duration = Duration::from_secs(2);
const TELLING_WAIT_SHARE: f64 = 0.2;

/// Times count from the first request for a batch. Work and counts include the batches that were made ahead.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub(crate) opening_seconds: f64,
    pub(crate) first_batch_seconds: Option<f64>,
    pub(crate) first_epoch_seconds: Option<f64>,
    pub(crate) samples: u64,
    /// Up to the latest batch.
    pub(crate) seconds: f64,
    pub(crate) samples_per_second: f64,
    pub(crate) waited_seconds: f64,
    pub(crate) threads: usize,
    pub(crate) cache_bytes: u64,
    #[serde(serialize_with = "by_stage")]
    pub(crate) thread_seconds: [f64; STAGES.len()],
    pub(crate) frames_decoded: u64,
    pub(crate) frames_used: u64,
    pub(crate) memory_cache: CacheReport,
    pub(crate) disk_cache: Option<DiskCacheReport>,
    pub(crate) advice: Vec<String>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct CacheReport {
    /// Its budget.
    pub bytes: u64,
    pub hits: u64,
    pub misses: u64,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct DiskCacheReport {
    pub folder: String,
    #[serde(flatten)]
    pub counts: CacheReport,
}

fn by_stage<S: Serializer>(seconds: &[f64; STAGES.len()], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(STAGES.iter().zip(seconds))
}

/// The training loop's side of a run.
#[derive(Clone, Copy, Default)]
struct Timing {
    start: Option<Instant>,
    first_batch: Option<Duration>,
    first_epoch: Option<Duration>,
    latest_batch: Duration,
    waited: Duration,
    batches: u64,
    samples: u64,
    has_warned: bool,
}

impl Timing {
    fn is_held_up(&self) -> bool {
        let first = self.first_batch.unwrap_or_default();
        let waited = self.waited.saturating_sub(first);
        waited > TELLING_WAIT && waited > (self.latest_batch - first).mul_f64(TELLING_WAIT_SHARE)
    }
}

/// Follows one loader's run.
pub(super) struct Monitor {
    pub feed: Arc<Feed>,
    pub options: Options,
    pub threads: usize,
    pub is_shuffled: bool,
    pub meter: Arc<Meter>,
    opening: Duration,
    epoch_batches: u64,
    timing: Mutex<Timing>,
}

impl Monitor {
    pub fn new(dataset: &Dataset, is_shuffled: bool, epoch_batches: u64) -> Self {
        Self {
            feed: dataset.feed.clone(),
            options: dataset.options.clone(),
            threads: dataset.threads(),
            is_shuffled,
            meter: Arc::default(),
            opening: dataset.opening,
            epoch_batches,
            timing: Mutex::default(),
        }
    }

    /// Notes a batch that the loop `asked` for then and gets now. Warns once if a disk cache would save it the wait.
    pub fn note_batch(&self, asked: Instant, samples: usize, context: &Context) {
        let now = Instant::now();
        let mut timing = lock(&self.timing);
        let elapsed = now - *timing.start.get_or_insert(asked);
        timing.latest_batch = elapsed;
        timing.first_batch.get_or_insert(elapsed);
        timing.waited += now - asked;
        timing.samples += samples as u64;
        timing.batches += 1;
        if timing.batches == self.epoch_batches {
            timing.first_epoch = Some(elapsed);
        }
        if !timing.has_warned
            && timing.is_held_up()
            && self.is_bound_by_decoding()
            && !self.has_given_up_disk_cache()
            && let Some(advice) = self.disk_cache_advice()
        {
            timing.has_warned = true;
            drop(timing);
            context.warn_every_time(&format!("the loop is waiting for frames to be decoded: {advice}"));
        }
    }

    fn is_bound_by_decoding(&self) -> bool {
        self.meter.total(Count::FramesDecoded) > 0 && self.meter.share(Stage::Assembling) < 0.5
    }

    /// A user who has turned it off needs no warning, and one whose disk has failed has had it.
    fn has_given_up_disk_cache(&self) -> bool {
        self.options.disk_cache_bytes == Some(0) || self.feed.disk_cache().is_some_and(DiskCache::has_failed)
    }

    pub fn report(&self) -> Report {
        let timing = *lock(&self.timing);
        let seconds = timing.latest_batch.as_secs_f64();
        let [from_memory, from_disk, from_dataset] =
            [Count::RowsFromMemory, Count::RowsFromDisk, Count::RowsFromDataset].map(|count| self.meter.total(count));
        let cache_bytes = self.options.cache_budget();
        Report {
            opening_seconds: self.opening.as_secs_f64(),
            first_batch_seconds: timing.first_batch.map(|time| time.as_secs_f64()),
            first_epoch_seconds: timing.first_epoch.map(|time| time.as_secs_f64()),
            samples: timing.samples,
            seconds,
            samples_per_second: if seconds > 0.0 { timing.samples as f64 / seconds } else { 0.0 },
            waited_seconds: timing.waited.as_secs_f64(),
            threads: self.threads,
            cache_bytes,
            thread_seconds: self.meter.seconds(),
            frames_decoded: self.meter.total(Count::FramesDecoded),
            frames_used: self.meter.total(Count::FramesUsed),
            memory_cache: CacheReport { bytes: cache_bytes, hits: from_memory, misses: from_disk + from_dataset },
            disk_cache: self.feed.disk_cache().map(|disk| DiskCacheReport {
                folder: disk.folder().display().to_string(),
                counts: CacheReport { bytes: disk.budget(), hits: from_disk, misses: from_dataset },
            }),
            advice: if timing.batches > 0 {
                self.advice(timing.batches / self.epoch_batches.max(1))
            } else {
                Vec::new()
            },
        }
    }
}
