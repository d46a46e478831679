use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use super::source::{BLOCK_ROWS, PICTURE_BYTES, ROWS};
use super::*;
use crate::feed::cache::weight;
use crate::runtime::sync::lock;

fn assert_all_was_read_once(setup: &Setup) {
    let mut decoded = lock(&setup.probe.decodes).concat();
    decoded.sort_unstable();
    assert_eq!(decoded, Vec::from_iter(0..ROWS));
    assert_eq!(lock(&setup.probe.decodes).len() as u64, ROWS / BLOCK_ROWS);
    let table_reads = lock(&setup.probe.table_reads);
    assert_eq!(BTreeSet::from_iter(&*table_reads).len(), table_reads.len());
}

#[test]
fn data_that_fits_is_decoded_once_on_any_threads() {
    for threads in THREADS {
        let setup = Setup::new(TestSource::sound(), WINDOWS, threads, AMPLE, AMPLE);
        let batches = setup.run(&setup.requests(0, 3, 32));
        assert_eq!(batches.iter().flatten().flat_map(checked_rows).count(), 3 * ROWS as usize);
        assert_all_was_read_once(&setup);
    }
}

#[test]
fn callers_that_share_a_cache_share_its_decodes() {
    for callers in THREADS {
        let setup = &Setup::new(TestSource::sound(), WINDOWS, 2, AMPLE, AMPLE);
        let requests = setup.requests(0, 1, 4);
        thread::scope(|scope| {
            for own in requests.chunks(requests.len().div_ceil(callers)) {
                let make =
                    |request: &Request| checked_rows(&setup.batcher.batch(request.clone(), &setup.context).unwrap());
                scope.spawn(move || assert_eq!(own.iter().flat_map(make).count(), 4 * own.len()));
            }
        });
        assert_all_was_read_once(setup);
    }
}

#[test]
fn the_cache_fills_its_budget_and_keeps_to_it() {
    for threads in THREADS {
        for capacity in [0, 1, 50] {
            let setup =
                Setup::new(TestSource::sound(), WINDOWS, threads, capacity * weight(PICTURE_BYTES as usize), AMPLE);
            let batches = setup.run(&setup.requests(0, 2, 16));
            assert_eq!(batches.iter().flatten().flat_map(checked_rows).count(), 2 * ROWS as usize);
            assert_eq!(setup.batcher.cache.entry_count() as u64, capacity, "{threads} threads");
        }
    }
}

#[test]
fn a_cache_of_half_the_data_saves_decodes_on_any_threads() {
    for threads in THREADS {
        let budget = ROWS / 2 * weight(PICTURE_BYTES as usize);
        // Few rows in flight, so that the saving is the cache's.
        let setup = Setup::new(TestSource::sound(), FRAMES, threads, budget, 8 * PICTURE_BYTES);
        setup.run(&setup.requests(0, 4, 4));
        let decodes = lock(&setup.probe.decodes).len() as u64;
        assert!(decodes < 4 * ROWS / 3, "{decodes} decodes for {} samples on {threads} threads", 4 * ROWS);
    }
}

#[test]
fn a_large_cache_does_not_make_the_first_small_batch_plan_a_whole_run() {
    // This cache would like to know the next 4,080 uses.
    let setup = Setup::new(TestSource::sound(), FRAMES, 1, (ROWS - 1) * weight(PICTURE_BYTES as usize), AMPLE);
    let furthest = Arc::new(AtomicUsize::new(0));
    let seen = furthest.clone();
    let requests = setup.requests(0, 20, 1).into_iter().enumerate().map(move |(number, request)| {
        seen.fetch_max(number, Ordering::Relaxed);
        request
    });
    Prefetcher::start(&setup.batcher, requests, &setup.context).next().unwrap().unwrap();
    let furthest = furthest.load(Ordering::Relaxed);
    assert!((2000..2500).contains(&furthest), "batch {furthest} was planned");
}
