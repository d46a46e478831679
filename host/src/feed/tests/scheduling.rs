use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Barrier, mpsc};
use std::thread;

use super::source::{BLOCK_ROWS, PICTURE_BYTES, ROWS};
use super::*;
use crate::runtime::sync::lock;
use crate::{Error, ErrorKind};

fn digest(batches: impl IntoIterator<Item = Result<Batch>>) -> String {
    batches.into_iter().fold(String::new(), |digest, batch| batch.unwrap().digest(&digest).unwrap())
}

#[test]
fn batches_are_the_same_bytes_on_any_threads_and_within_any_limits() {
    let lone = Setup::new(TestSource::sound(), WINDOWS, 1, 0, AMPLE);
    let requests = lone.requests(3, 1, 48);
    let batches = lone.run(&requests);
    let mut rows = Vec::from_iter(batches.iter().flatten().flat_map(checked_rows));
    let tasks = batches.iter().flatten().flat_map(|batch| batch.texts("task").unwrap());
    assert!(tasks.eq(rows.iter().map(|row| ["lift", "put down"][*row as usize % 2])));
    rows.sort_unstable();
    assert!(rows.into_iter().eq(0..ROWS));

    let expected = digest(batches);
    for threads in THREADS {
        for (cache_bytes, row_bytes) in [(0, 1), (20 * PICTURE_BYTES, 30 * PICTURE_BYTES), (AMPLE, AMPLE)] {
            let setup = Setup::new(TestSource::sound(), WINDOWS, threads, cache_bytes, row_bytes);
            assert_eq!(digest(setup.run(&requests)), expected, "{threads} threads, {cache_bytes}, {row_bytes}");
            let one_by_one = requests.iter().map(|request| setup.batcher.batch(request.clone(), &setup.context));
            assert_eq!(digest(one_by_one), expected, "{threads} threads, {cache_bytes}, {row_bytes}");
        }
    }
}

#[test]
fn one_batch_decodes_on_every_thread_and_on_no_more() {
    for threads in THREADS {
        let all_decoding = Barrier::new(threads);
        let begun = AtomicUsize::new(0);
        let running = AtomicUsize::new(0);
        let (sender, counts) = mpsc::channel();
        let source = TestSource::with_hook(move |row, _| {
            sender.send(running.fetch_add(1, SeqCst) + 1).unwrap();
            if row % BLOCK_ROWS == 0 && begun.fetch_add(1, SeqCst) < threads {
                all_decoding.wait();
            }
            running.fetch_sub(1, SeqCst);
            Ok(())
        });
        let setup = Setup::new(source, FRAMES, threads, AMPLE, AMPLE);
        let batch = setup.run(&setup.requests(0, 1, ROWS as u32)).remove(0).unwrap();
        assert_eq!(checked_rows(&batch).len(), ROWS as usize);
        assert_eq!(counts.try_iter().max(), Some(threads));
    }
}

#[test]
fn earlier_batches_go_first() {
    let setup = Setup::new(TestSource::sound(), FRAMES, 1, 0, AMPLE);
    let block = |block: u64| Samples::Positions { shuffle: false, start: block * BLOCK_ROWS, count: BLOCK_ROWS as u32 };
    let order = [9, 2, 30, 5, 17, 0, 40];
    setup.run(&order.map(|number| Request { seed: 0, epoch: 0, samples: block(number) }));
    assert!(lock(&setup.probe.decodes).iter().map(|rows| rows[0] / BLOCK_ROWS).eq(order));
}

#[test]
fn decoded_rows_in_flight_stay_within_their_limit_even_in_one_large_batch() {
    const LIMIT: u64 = 20;
    // An episode's first samples read fewer rows than the others.
    let history = r#"{"fields": {"camera": {"offsets": [-7, -6, -5, -4, -3, -2, -1, 0], "pad": "zero"}}}"#;
    for (threads, recipe) in THREADS.into_iter().flat_map(|threads| [(threads, FRAMES), (threads, history)]) {
        let cache = Arc::new(std::sync::OnceLock::<std::sync::Weak<crate::feed::cache::Cache>>::new());
        let watched = cache.clone();
        let (sender, held) = mpsc::channel();
        let source = TestSource::with_hook(move |_, _| {
            sender.send(watched.get().unwrap().upgrade().unwrap().entry_count()).unwrap();
            Ok(())
        });
        let setup = Setup::new(source, recipe, threads, 0, LIMIT * PICTURE_BYTES);
        cache.set(Arc::downgrade(&setup.batcher.cache)).unwrap();
        let batches = setup.run(&setup.requests(0, 2, ROWS as u32));
        assert!(
            batches
                .iter()
                .map(|batch| batch.as_ref().unwrap().array::<u8>("camera").unwrap().shape()[0])
                .eq([ROWS as usize; 2])
        );
        assert!((1..=LIMIT as usize).contains(&held.try_iter().max().unwrap()), "{threads} threads");
    }
}

#[test]
fn no_more_batches_are_begun_than_may_be_in_flight() {
    for threads in THREADS {
        let setup = Setup::new(TestSource::sound(), FRAMES, threads, 0, AMPLE);
        let row =
            |start| Request { seed: 0, epoch: 0, samples: Samples::Positions { shuffle: false, start, count: 1 } };
        let prefetcher = setup.prefetch(&Vec::from_iter((0..ROWS).map(row)));
        for taken in 1..=100 {
            prefetcher.next().unwrap().unwrap();
            let furthest = lock(&setup.probe.decodes).concat().into_iter().max().unwrap();
            assert!(furthest < taken + threads as u64 + 2, "row {furthest} after {taken} on {threads} threads");
        }
    }
}

#[test]
fn damage_that_no_sample_reads_fails_no_batch() {
    let recipe = r#"{"anchors": {"drop_first": 2}, "fields": {"camera": {}, "row": {}}}"#;
    for (seed, threads) in (0..).zip(THREADS.repeat(6)) {
        let setup = Setup::new(TestSource::damaged_at(|row| row % STEPS == 1), recipe, threads, AMPLE, AMPLE);
        let batches = setup.run(&setup.requests(seed, 1, 32));
        assert_eq!(batches.into_iter().flat_map(|batch| checked_rows(&batch.unwrap())).count(), 240);
    }
}

#[test]
fn damage_between_two_rows_of_a_chunk_fails_neither() {
    for threads in THREADS {
        let setup =
            Setup::new(TestSource::damaged_at(|row| row == 5), r#"{"fields": {"cloud": {}}}"#, threads, 0, AMPLE);
        let picks = [4, 7].map(|sample| epifeed_core::Pick { sample, occurrence: 0 });
        let batch =
            setup.run(&[Request { seed: 0, epoch: 0, samples: Samples::Picks(picks.into()) }]).remove(0).unwrap();
        assert!(batch.array::<u8>("cloud").unwrap().outer_iter().map(|cloud| cloud[0]).eq([4, 7].map(level)));
    }
}

#[test]
fn just_the_batches_that_read_damage_fail_and_each_names_its_first() {
    let is_damaged = |row| row % 37 == 5;
    let sound = Setup::new(TestSource::sound(), FRAMES, 1, 0, AMPLE);
    let requests = sound.requests(1, 2, 48);
    let first_damaged = |batch: &Batch| checked_rows(batch).into_iter().filter(|&row| is_damaged(row)).min();
    let expected = Vec::from_iter(sound.run(&requests).iter().flatten().map(first_damaged));
    assert!(expected.contains(&None) && expected.iter().any(Option::is_some));
    for threads in THREADS {
        for cache_bytes in [0, AMPLE] {
            let setup = Setup::new(TestSource::damaged_at(is_damaged), FRAMES, threads, cache_bytes, AMPLE);
            let named =
                setup.run(&requests).into_iter().map(|batch| batch.err().map(|error| error.cause().parse().unwrap()));
            assert_eq!(Vec::from_iter(named), expected, "{threads} threads");
        }
    }
}

#[test]
fn after_an_outage_a_batch_asks_for_no_more_and_a_later_try_succeeds() {
    for threads in THREADS {
        let is_down = Arc::new(AtomicBool::new(true));
        let seen = is_down.clone();
        let outage = || Error::new(ErrorKind::Io(std::io::ErrorKind::TimedOut), "no answer").into_outage();
        let source = TestSource::with_hook(move |_, _| if seen.load(SeqCst) { Err(outage()) } else { Ok(()) });
        let setup = Setup::new(source, FRAMES, threads, AMPLE, AMPLE);
        let requests = setup.requests(0, 1, ROWS as u32);
        assert_eq!(setup.run(&requests).remove(0).unwrap_err(), outage());
        assert!(lock(&setup.probe.decodes).len() <= 2 * threads);
        is_down.store(false, SeqCst);
        assert_eq!(checked_rows(&setup.run(&requests).remove(0).unwrap()).len(), ROWS as usize);
    }
}

#[test]
fn a_panic_in_a_decoder_fails_its_batch_alone() {
    for threads in THREADS {
        let source = TestSource::with_hook(|row, _| if row == 0 { panic!("a fault of ours") } else { Ok(()) });
        let setup = Setup::new(source, FRAMES, threads, 0, AMPLE);
        let block =
            |start| Request { seed: 0, epoch: 0, samples: Samples::Positions { shuffle: false, start, count: 4 } };
        let kinds = setup.run(&[4, 0, 8].map(block)).into_iter().map(|batch| batch.err().map(|error| error.kind()));
        assert_eq!(Vec::from_iter(kinds), [None, Some(ErrorKind::Engine), None]);
    }
}

#[test]
fn dropping_a_prefetcher_ends_stalled_reads_and_frees_all_that_it_held() {
    for threads in THREADS {
        let (sender, stalled) = mpsc::channel();
        let source = TestSource::with_hook(move |_, context| {
            sender.send(()).unwrap();
            loop {
                context.check()?;
                thread::yield_now();
            }
        });
        let setup = Setup::new(source, WINDOWS, threads, 0, 40 * PICTURE_BYTES);
        let prefetcher = setup.prefetch(&setup.requests(0, 3, 32));
        stalled.recv().unwrap();
        drop(prefetcher);
        assert_eq!((setup.batcher.cache.entry_count(), Arc::strong_count(&setup.batcher)), (0, 1));
    }
}
