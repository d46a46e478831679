//! Where one loader's threads spend their time, and where its rows come from.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::Context;

#[derive(Clone, Copy)]
pub(crate) enum Stage {
    Reading,
    Decoding,
    Resizing,
    Assembling,
}

/// In the order of [`Stage`].
///
/// - Reading is waiting for the dataset's disk or server, reading and writing the disk cache, and indexing videos.
/// - Decoding covers video, still pictures, chunks and tables.
/// - Resizing turns a decoded frame into a cached picture, and includes converting its colours.
/// - Assembling is augmenting, cropping, normalising and copying into the batch.
pub(crate) const STAGES: [&str; 4] = ["reading", "decoding", "resizing", "assembling"];

#[derive(Clone, Copy)]
pub(crate) enum Count {
    FramesDecoded,
    FramesUsed,
    /// Rows of the kinds that the caches hold, by where a batch has had them from.
    RowsFromMemory,
    RowsFromDisk,
    RowsFromDataset,
}

thread_local! {
    /// All of this thread's time that some stage has been charged with, and the video frames that it has decoded.
    static CHARGED: Cell<u64> = const { Cell::new(0) };
    static VIDEO_FRAMES: Cell<u64> = const { Cell::new(0) };
}

#[derive(Default)]
pub(crate) struct Meter {
    nanoseconds: [AtomicU64; STAGES.len()],
    counts: [AtomicU64; Count::RowsFromDataset as usize + 1],
}

impl Meter {
    /// In the order of [`Stage`].
    pub fn seconds(&self) -> [f64; STAGES.len()] {
        self.nanoseconds.each_ref().map(|count| count.load(Relaxed) as f64 / 1e9)
    }

    /// Of the time of all stages.
    pub fn share(&self, stage: Stage) -> f64 {
        let seconds = self.seconds();
        seconds[stage as usize] / seconds.iter().sum::<f64>().max(f64::MIN_POSITIVE)
    }

    pub fn total(&self, count: Count) -> u64 {
        self.counts[count as usize].load(Relaxed)
    }
}

impl Context {
    /// Charges the stage with the time of `work`, less that of the stages within it.
    #[inline]
    pub(crate) fn timed<T>(&self, stage: Stage, work: impl FnOnce() -> T) -> T {
        let start = self.meter().map(|meter| (meter, Instant::now(), CHARGED.get()));
        let result = work();
        if let Some((meter, start, before)) = start {
            let elapsed = start.elapsed().as_nanos() as u64;
            let within = CHARGED.replace(before + elapsed) - before;
            meter.nanoseconds[stage as usize].fetch_add(elapsed.saturating_sub(within), Relaxed);
        }
        result
    }

    pub(crate) fn count(&self, count: Count, more: u64) {
        if let Some(meter) = self.meter().filter(|_| more > 0) {
            meter.counts[count as usize].fetch_add(more, Relaxed);
        }
    }

    /// Counts the video frames that `work` decodes, or else `stills`.
    pub(crate) fn counting_frames<T>(&self, stills: u64, work: impl FnOnce() -> T) -> T {
        VIDEO_FRAMES.set(0);
        let result = work();
        self.count(Count::FramesDecoded, Some(VIDEO_FRAMES.get()).filter(|&frames| frames > 0).unwrap_or(stills));
        result
    }
}

pub(crate) fn note_video_frame() {
    VIDEO_FRAMES.set(VIDEO_FRAMES.get() + 1);
}
