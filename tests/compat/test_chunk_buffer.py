"""The chunk buffer: what its writer stores, and its claims under real contention."""

import contextlib
import fcntl
import json
import multiprocessing
import os
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import epifeed
from epifeed.compat.rdt import ChunkBufferWriter
from support.rdt import dataset
from support.writers.rdt import episode, write_project

FORK = multiprocessing.get_context("fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def consumer(chunks=1, slots=2, timeout=0.1):
    config = {"buf_path": "buffer", "buf_num_chunks": chunks, "buf_chunk_size": slots, "buf_timeout": timeout}
    return dataset(config, use_hdf5=False, num_cameras=1, img_history_size=1)


def sample(number):
    """Its number is in both of its files."""
    vectors = dict.fromkeys(["state_vec_mask", "state_std", "state_mean", "state_norm"], np.ones(128))
    return {**vectors, "state_chunk": np.ones((1, 128)), "action_chunk": [[number]], "task": "a" * (1 + number % 13)}


def number_of(item):
    number = int(item["actions"][0, 0])
    assert len(item["input_ids"]) == 3 + number % 13
    return number


def filled(numbers, chunks=1, slots=2, timeout=0.1, name="agilex"):
    writer = ChunkBufferWriter("buffer", chunks, slots, timeout=timeout)
    for number in numbers:
        writer.put(sample(number), name)
    return writer


def marks():
    return list(Path("buffer/chunk_0/dirty_bit").read_bytes())


@contextlib.contextmanager
def running(*works):
    processes = [FORK.Process(target=work) for work in works]
    try:
        for process in processes:
            process.start()
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.join()


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_project(tmp_path)


@pytest.mark.parametrize("output", ["numpy", "torch"])
def test_a_recipes_samples_are_stored_in_the_order_that_rdt_reads(output):
    state = {"from": "observations/qpos", "width": 128}
    past = {"offsets": [-1, 0]}
    fields = {
        "state_chunk": {**state, **past},
        "action_chunk": {"from": "action", "offsets": [0, 1, 200], "width": 128},
        "state_vec_mask": {"constant": [1] * 14, "width": 128},
        "past_frames_1": {"from": "observations/images/cam_high", **past},
        **{
            f"state_{name}": {**state, "summary": kind}
            for name, kind in [("std", "std"), ("mean", "mean"), ("norm", "rms")]
        },
    }
    recipe = {"episodes": [1], "anchors": {"drop_last": 123}, "fields": fields}
    loader = epifeed.Loader("aloha", recipe, batch_size=2, shuffle=False, output=output)
    assert ChunkBufferWriter("buffer", 2, 3).fill(loader, "agilex") == 5
    assert [Path(f"buffer/chunk_{at}/dirty_bit").read_bytes() for at in range(2)] == [b"\0\0\0", b"\0\0\1"]

    content = json.loads(Path("buffer/chunk_0/json_content_0.json").read_text())
    assert content == {"dataset_name": "agilex", "instruction": "lift"}
    stored = episode(1)
    absent = [np.zeros((2, 0, 0, 0)), [True, True]]
    states, actions = (np.pad(stored[name], [(0, 0), (0, 114)]) for name in ["observations/qpos", "action"])
    expected = [0, states[[0, 0]], [False, True], actions[[0, 1, -1]], [True, True, False], np.arange(128) < 14]
    expected += [*absent, stored["observations/images/cam_high"][[0, 0]], [False, True], *absent, *absent]
    expected += [states.std(0), states.mean(0), np.sqrt((states**2).mean(0))]
    with np.load("buffer/chunk_0/sample_0.npz") as archive:
        for (name, got), values in zip(archive.items(), expected, strict=True):
            assert_allclose(got.astype(float), np.asarray(values, float), rtol=1e-5, err_msg=name, strict=True)
    assert_array_equal(consumer(2, 3)[4]["states"].numpy(), states[[2, 3]], strict=True)


def test_ten_thousand_samples_reach_four_consumers_once_each():
    data = consumer(3, 4, timeout=60)
    counts = FORK.RawArray("i", 4 * 10_000)

    def consume(own):
        for index in range(2500):
            counts[10_000 * own + number_of(data[index % 12])] += 1

    with running(*(lambda own=own: consume(own) for own in range(4))) as processes:
        filled(range(10_000), 3, 4, timeout=60)
        assert [process.join() or process.exitcode for process in processes] == [0] * 4
    assert_array_equal(np.reshape(counts, (4, -1)).sum(0), 1)
    with pytest.raises(TimeoutError):
        consumer(3, 4)[0]


def test_writers_keep_to_their_own_chunks():
    for worker, numbers in enumerate([[0], [1, 2]]):
        writer = ChunkBufferWriter("buffer", 3, 1, worker=worker, workers=2, timeout=0.1)
        for number in numbers:
            writer.put(sample(number), "agilex")
        with pytest.raises(TimeoutError, match="no consumer"):
            writer.put(sample(9), "agilex")
    assert [number_of(item) for item in consumer(3, 1)] == [0, 1, 2]


def test_a_consumer_killed_while_it_reads_blocks_nobody():
    writer = filled([0, 1])
    data = consumer()
    file = Path("buffer/chunk_0/sample_0.npz")
    # A pipe that nobody writes to keeps the consumer inside its locks.
    file.unlink()
    os.mkfifo(file)
    with running(lambda: consumer(timeout=60)[0]):
        while marks() != [1, 0]:
            time.sleep(0.01)
        with pytest.raises(TimeoutError, match=r"json_content_0\.json.*locked"):
            writer.put(sample(2), "agilex")
    file.unlink()
    writer.put(sample(2), "agilex")
    assert [number_of(item) for item in data] == [2, 1]


@pytest.mark.parametrize("name", ["dirty_bit", "json_content_0.json", "sample_0.npz"])
def test_a_held_lock_times_out_and_ends_with_its_holder(name):
    filled([5])
    data = consumer()
    is_held = FORK.Semaphore(0)

    def hold():
        fcntl.flock(os.open(f"buffer/chunk_0/{name}.lock", os.O_WRONLY), fcntl.LOCK_EX)
        is_held.release()
        signal.pause()

    with running(hold):
        is_held.acquire()
        with pytest.raises(TimeoutError, match=f"{name}.*locked"):
            data[0]
    assert number_of(data[0]) == 5


def test_slots_that_are_clean_but_not_yet_written_are_passed_over():
    filled([5])
    Path("buffer/chunk_0/dirty_bit").write_bytes(bytes(2))
    data = consumer(chunks=2)
    assert number_of(data[3]) == 5
    with pytest.raises(TimeoutError, match=r"buffer.*no sample"):
        data[0]
    assert marks() == [1, 0]


def test_another_datasets_sample_is_dropped_with_a_warning():
    filled([0], name="unheard").put(sample(1), "agilex")
    with pytest.warns(epifeed.DataWarning, match="unheard"):
        assert number_of(consumer()[0]) == 1
    assert marks() == [1, 1]


@pytest.mark.parametrize("name", ["json_content_0.json", "sample_0.npz"])
def test_a_damaged_sample_is_named_and_stays_taken(name):
    filled([0, 1])
    file = Path("buffer/chunk_0", name)
    data = consumer()
    file.write_bytes(file.read_bytes()[:-30])
    with pytest.raises(ValueError, match=name):
        data[0]
    assert number_of(data[0]) == 1


def test_another_chunk_size_is_named():
    filled([0])
    with pytest.raises(ValueError, match=r"2 slots, not 3.*buf_chunk_size"):
        consumer(slots=3)[0]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"state_chunk": np.ones(128)}, "state_chunk.*offsets"),
        ({"past_frames_0": np.ones((2, 3, 8, 8), np.uint8)}, "past_frames_0.*hwc"),
        ({"task": np.array([5, 1])}, "task.*tokenize"),
    ],
)
def test_the_writer_refuses_a_sample_that_a_consumer_would_misread(change, cause):
    with pytest.raises(ValueError, match=cause):
        filled([]).put({**sample(0), **change}, "agilex")
    assert not Path("buffer").exists()


@pytest.mark.parametrize("side", ["empty buffer", "full buffer"])
def test_ctrl_c_ends_a_wait(side):
    data = consumer(timeout=1e6)
    writer = filled([0, 1] if side == "full buffer" else [], timeout=1e6)

    def wait():
        # Python's handler of Ctrl-C, set off by a timer so that it comes during the wait.
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        with pytest.raises(KeyboardInterrupt):
            writer.put(sample(2), "agilex") if side == "full buffer" else data[0]

    with running(wait) as (process,):
        process.join()
        assert process.exitcode == 0
