//! Where this process's threads spend their time. It is off unless `epifeed bench` turns it on.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Instant;

#[derive(Clone, Copy)]
pub(crate) enum Stage {
    Reading,
    Decoding,
    Resizing,
    Assembling,
}

/// In the order of [`Stage`].
pub(crate) const STAGES: [&str; 4] = ["reading", "decoding", "resizing", "assembling"];

static IS_ON: AtomicBool = AtomicBool::new(false);
static NANOSECONDS: [AtomicU64; STAGES.len()] = [const { AtomicU64::new(0) }; STAGES.len()];
static DECODED: AtomicU64 = AtomicU64::new(0);
static USED: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// All of this thread's time that some stage has been charged with, and the video frames that it has decoded.
    static CHARGED: Cell<u64> = const { Cell::new(0) };
    static VIDEO_FRAMES: Cell<u64> = const { Cell::new(0) };
}

pub(crate) struct Reading {
    pub seconds: [f64; STAGES.len()],
    pub frames_decoded: u64,
    pub frames_used: u64,
}

pub(crate) fn start() {
    NANOSECONDS.iter().chain([&DECODED, &USED]).for_each(|count| count.store(0, Relaxed));
    IS_ON.store(true, Relaxed);
}

pub(crate) fn stop() -> Reading {
    IS_ON.store(false, Relaxed);
    let seconds = NANOSECONDS.each_ref().map(|count| count.load(Relaxed) as f64 / 1e9);
    Reading { seconds, frames_decoded: DECODED.load(Relaxed), frames_used: USED.load(Relaxed) }
}

/// Charges the stage with the time of `work`, less that of the stages within it.
#[inline]
pub(crate) fn timed<T>(stage: Stage, work: impl FnOnce() -> T) -> T {
    let start = IS_ON.load(Relaxed).then(|| (Instant::now(), CHARGED.get()));
    let result = work();
    if let Some((start, before)) = start {
        let elapsed = start.elapsed().as_nanos() as u64;
        let within = CHARGED.replace(before + elapsed) - before;
        NANOSECONDS[stage as usize].fetch_add(elapsed.saturating_sub(within), Relaxed);
    }
    result
}

pub(crate) fn note_video_frame() {
    VIDEO_FRAMES.set(VIDEO_FRAMES.get() + 1);
}

/// Counts the video frames that `work` decodes, or else `stills`.
pub(crate) fn counting_frames<T>(stills: u64, work: impl FnOnce() -> T) -> T {
    VIDEO_FRAMES.set(0);
    let result = work();
    if IS_ON.load(Relaxed) {
        DECODED.fetch_add(Some(VIDEO_FRAMES.get()).filter(|&frames| frames > 0).unwrap_or(stills), Relaxed);
    }
    result
}

pub(crate) fn note_used(frames: impl FnOnce() -> usize) {
    if IS_ON.load(Relaxed) {
        USED.fetch_add(frames() as u64, Relaxed);
    }
}
