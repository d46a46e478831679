//! Machines with many cores, simulated by a source whose decoding sleeps. `pixi run scaling` prints the rates.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use epifeed_core::Pick;

use super::source::TestSource;
use super::*;

/// As a picture of a long keyframe interval may take.
const DECODING: Duration = Duration::from_millis(20);
/// Small, so that this machine's own cores are not the limit.
const THUMBNAILS: &str = r#"{"fields": {"camera": {"resize": [2, 2], "filter": "nearest"}, "row": {}}}"#;

/// How many decodes are under way, and the most that have been.
#[derive(Default)]
struct Busy {
    now: AtomicUsize,
    most: AtomicUsize,
}

/// A loader over so many episodes that hardly two samples share a block.
fn sleeping_loader(threads: usize, decoding: Duration, busy: &Arc<Busy>) -> Setup {
    let busy = busy.clone();
    let source = TestSource::with_hook(move |_, _| {
        busy.most.fetch_max(busy.now.fetch_add(1, SeqCst) + 1, SeqCst);
        thread::sleep(decoding);
        busy.now.fetch_sub(1, SeqCst);
        Ok(())
    });
    Setup::new(source.with_episodes(100_000), THUMBNAILS, threads, 0, AMPLE)
}

/// Batches of samples that lie in different episodes.
fn spread_requests(batches: u64, size: u64) -> Vec<Request> {
    let picks = |batch| (batch * size..(batch + 1) * size).map(|at| Pick { sample: at * STEPS, occurrence: 0 });
    (0..batches).map(|batch| Request { seed: 0, epoch: 0, samples: Samples::Picks(picks(batch).collect()) }).collect()
}

/// Samples a second of all `loaders` together, start-up included, and the most decodes that ran at once.
fn measure(loaders: usize, threads: usize, requests: &[Request], decoding: Duration) -> (f64, usize) {
    let busy = Arc::default();
    let setups = Vec::from_iter((0..loaders).map(|_| sleeping_loader(threads, decoding, &busy)));
    let start = Instant::now();
    let samples: usize = thread::scope(|scope| {
        let run = |setup: &Setup| setup.run(requests).into_iter().map(|batch| batch.unwrap().size()).sum::<usize>();
        let runs = Vec::from_iter(setups.iter().map(|setup| scope.spawn(move || run(setup))));
        runs.into_iter().map(|run| run.join().unwrap()).sum()
    });
    (samples as f64 / start.elapsed().as_secs_f64(), busy.most.load(SeqCst))
}

#[test]
fn four_loaders_decode_on_one_pool_of_threads() {
    // The pool is as large as the largest loader asks, and other tests ask for 64.
    let threads = thread::available_parallelism().unwrap().get().max(64);
    let (_, most) = measure(4, threads, &spread_requests(threads as u64, 8), Duration::from_millis(5));
    assert!(most <= threads + 3, "{most} decodes at once");
}

#[test]
#[ignore = "a benchmark"]
fn scaling() {
    for size in [8, 1024] {
        let (alone, _) = measure(1, 1, &spread_requests(256_u64.div_ceil(size), size), DECODING);
        let (rate, most) = measure(1, 64, &spread_requests(16_384 / size, size), DECODING);
        let gain = rate / alone;
        println!("batches of {size}: {alone:.1}/s on 1 thread, {rate:.0}/s on 64 ({gain:.1}x), {most} decodes at once");
    }
    let (rate, most) = measure(4, 64, &spread_requests(512, 8), DECODING);
    println!("four loaders of 64 threads: {rate:.0}/s together, {most} decodes at once");
}
