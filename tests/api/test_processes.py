"""Living in a training process: forks, pickles, PyTorch, signals, and what is held or let go."""

import copy
import itertools
import json
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import epifeed
from support.processes import run_python
from support.samples import fingerprint, fingerprints
from support.writers.videos import ffmpeg, write_numbered
from support.writers.zarrs import write_buffer


@pytest.fixture(scope="module")
def long_video(tmp_path_factory):
    """600 frames after one keyframe."""
    path = tmp_path_factory.mktemp("slow") / "v.mp4"
    ffmpeg("-f lavfi -i testsrc2=s=320x240:r=30:d=20 -c:v libx264 -preset ultrafast -g 9999", path)
    return path


def test_batches_outlive_their_loader_and_are_never_written_again(source):
    loader = epifeed.Loader(*source, batch_size=3, threads=2)
    kept = [(batch, fingerprints([batch])) for _ in range(2) for batch in loader]
    del loader
    assert all(fingerprints([batch]) == then for batch, then in kept)


def test_a_view_keeps_its_batch_from_being_reused(source):
    name = min(source[1]["fields"])
    loader = epifeed.Loader(*source, batch_size=3, threads=2)
    kept = [(batch[name][1:], batch[name][1:].tobytes()) for batch in loader]
    assert all(view.tobytes() == then for view, then in kept)


def test_writing_to_batches_and_items_changes_no_later_one(source):
    loader = epifeed.Loader(*source, batch_size=3)
    data = epifeed.Dataset(*source)
    want = fingerprints(epifeed.Loader(*source)), fingerprint(data[5])
    for batch in itertools.chain(loader, [data[5]]):
        for values in batch.values():
            assert (values.flags.c_contiguous, values.flags.aligned) == (True, True)
            values[...] = 1
    loader.set_epoch(0)
    assert (fingerprints(loader), fingerprint(data[5])) == want


@pytest.mark.parametrize("engine", ["native", "wasm"])
def test_python_threads_can_share_a_dataset(source, engine):
    want = [fingerprint(sample) for sample in epifeed.Dataset(*source)]
    data = epifeed.Dataset(*source, engine=engine, cache_bytes=20_000)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda index: fingerprint(data[index % 61]), range(183))) == 3 * want


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda feed: pickle.loads(pickle.dumps(feed))])
def test_a_copy_of_a_dataset_keeps_the_epoch_and_then_has_its_own(source, clone):
    data = epifeed.Dataset(*source, seed=4)
    data.set_epoch(3)
    want = list(map(fingerprint, data))
    twin = clone(data)
    data.set_epoch(4)
    assert list(map(fingerprint, twin)) == want


def test_a_pickled_loader_goes_on_where_it_was(source):
    loader = epifeed.Loader(*source, batch_size=9, seed=4)
    batches = iter(loader)
    next(batches)
    assert fingerprints(pickle.loads(pickle.dumps(loader))) == fingerprints(batches)


def test_a_pickle_is_small_and_works_from_another_folder(buffer, tmp_path, monkeypatch):
    monkeypatch.chdir(buffer.parent)
    data = epifeed.Dataset(buffer.name)
    want = fingerprint(data[9])
    pickled = pickle.dumps(data)
    monkeypatch.chdir(tmp_path)
    assert fingerprint(pickle.loads(pickled)[9]) == want
    assert len(pickled) < 2000


@pytest.mark.parametrize("engine", ["native", "wasm"])
def test_parent_and_child_both_go_on_after_a_fork_in_mid_epoch(source, engine):
    script = """
        import json, os, sys, epifeed
        from support.samples import fingerprint, fingerprints
        path, recipe, options = sys.argv[1], json.loads(sys.argv[2]), {"engine": sys.argv[3], "threads": 3}
        want = fingerprints(epifeed.Loader(path, recipe))
        data, loader = epifeed.Dataset(path, recipe, **options), epifeed.Loader(path, recipe, 2, **options)
        item, batches = fingerprint(data[30]), iter(loader)
        for taken in range(2, 12, 2):
            next(batches)
            if (child := os.fork()) == 0:
                sys.exit(fingerprints(batches) != want[taken:] or fingerprint(data[30]) != item)
            print(os.waitpid(child, 0)[1])
        print(fingerprints(batches) == want[10:])
    """
    assert run_python(script, source[0], json.dumps(source[1]), engine).split() == ["0"] * 5 + ["True"]


def test_dataloader_workers_give_the_same_samples_and_follow_set_epoch(clips):
    script = """
        import sys, epifeed
        from torch.utils.data import DataLoader
        from support.samples import fingerprints
        recipe = {"fields": {"video": {"offsets": [-1, 0], "crop": {"mode": "random", "size": [9, 9]}}}}
        data, loader = epifeed.Dataset(sys.argv[1], recipe), epifeed.Loader(sys.argv[1], recipe, shuffle=False)
        epochs = [fingerprints(loader) for _ in range(2)]
        assert epochs[0] != epochs[1]
        data[0]
        for method, count, persistent in [("fork", 2, False), ("fork", 2, True), ("spawn", 1, True)]:
            workers = DataLoader(
                data, 8, num_workers=count, multiprocessing_context=method, persistent_workers=persistent
            )
            for epoch in (1, 0):
                data.set_epoch(epoch)
                print(fingerprints(workers) == epochs[epoch])
    """
    assert run_python(script, clips).split() == ["True"] * 6


def test_torch_output_holds_the_same_values(source):
    import torch

    batches = list(epifeed.Loader(*source, output="torch"))
    assert {type(values) for batch in batches for values in batch.values()} == {torch.Tensor}
    assert fingerprints(batches) == fingerprints(epifeed.Loader(*source))


def test_torch_is_neither_imported_nor_needed(buffer):
    script = """
        import sys, epifeed
        print(len(list(epifeed.Loader(sys.argv[1]))), len(epifeed.Dataset(sys.argv[1])[0]), "torch" in sys.modules)
        sys.modules["torch"] = None
        try:
            epifeed.Loader(sys.argv[1], output="torch")
        except epifeed.Error as error:
            print(error)
    """
    counts, refusal = run_python(script, buffer).splitlines()
    assert counts == "2 5 False"
    assert "needs PyTorch" in refusal


def test_ctrl_c_breaks_into_a_batch_which_is_not_skipped(long_video):
    """Python never switches threads here of itself, so the signal is sent only if the GIL is released."""
    script = """
        import os, signal, sys, threading, epifeed
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.setswitchinterval(1000)
        # Each size is decoded apart, which makes one batch long work.
        recipe = {"fields": {f"side_{side}": {"from": "video", "resize": [side, side]} for side in range(1, 9)}}
        loader, go = epifeed.Loader(sys.argv[1], recipe, 600, shuffle=False, threads=1), threading.Event()
        threading.Thread(target=lambda: go.wait() and os.kill(os.getpid(), signal.SIGINT)).start()
        batches = iter(loader)
        try:
            go.set()
            next(batches)
        except KeyboardInterrupt:
            print("interrupted", loader.state_dict()["position"])
        print(next(batches)["frame_index"].tolist() == list(range(600)))
    """
    assert run_python(script, long_video).split() == ["interrupted", "0", "True"]


def test_the_interpreter_exits_while_threads_work_ahead(long_video):
    script = """
        import sys, epifeed
        batches = iter(epifeed.Loader(sys.argv[1], batch_size=4, threads=3, cache_bytes=0))
        print(len(next(batches)["video"]))
    """
    assert run_python(script, long_video) == "4\n"


def test_more_videos_can_be_read_than_files_can_be_open(tmp_path):
    first = write_numbered(tmp_path / "0.mp4", range(7))
    for episode in range(1, 150):
        shutil.copy(first, tmp_path / f"{episode}.mp4")
    script = """
        import resource, sys, epifeed
        resource.setrlimit(resource.RLIMIT_NOFILE, (48, 48))
        loader, data = epifeed.Loader(sys.argv[1], threads=4, cache_bytes=0), epifeed.Dataset(sys.argv[1])
        print(sum(len(batch["video"]) for batch in loader), sum(sample["frame_index"] == 6 for sample in data))
    """
    assert run_python(script, tmp_path).split() == ["1050", "150"]


def test_dropped_loaders_leave_no_threads_or_files(clips):
    script = """
        import os, sys, time, epifeed
        def held():
            return len(os.listdir("/proc/self/task")) + len(os.listdir("/proc/self/fd"))
        before = held()
        for _ in range(30):
            next(iter(epifeed.Loader(sys.argv[1], batch_size=2, threads=4)))
        # The pool's threads end after a moment without work.
        deadline = time.monotonic() + 60
        while held() > before and time.monotonic() < deadline:
            time.sleep(0.05)
        print(held() - before)
    """
    assert int(run_python(script, clips)) == 0


def test_memory_stays_near_the_cache_budget(long_video):
    """All frames together take 140 MB."""
    script = """
        import re, sys, epifeed
        def peak():
            return int(re.search(r"VmHWM:\\s*(\\d+) kB", open("/proc/self/status").read())[1]) // 1000
        loader, before = epifeed.Loader(sys.argv[1], None, 4, shuffle=False, threads=2, cache_bytes=10e6), peak()
        print(sum(len(batch["video"]) for batch in loader), peak() - before)
    """
    frames, megabytes = map(int, run_python(script, long_video).split())
    assert frames == 600
    assert megabytes < 60


def test_the_stored_pictures_of_batches_in_flight_stay_within_the_share_of_memory(tmp_path, monkeypatch):
    """Crops are cut from whole pictures, so a batch of 0.1 MB is made from 55 MB."""
    path = write_buffer(tmp_path / "large.zarr", [600], {"image": np.zeros((600, 480, 600, 3), np.uint8)})
    share = 200_000_000
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(4 * epifeed.Loader(path).cache_bytes // share))
    script = """
        import re, sys, epifeed
        def peak():
            return int(re.search(r"VmHWM:\\s*(\\d+) kB", open("/proc/self/status").read())[1]) * 1024
        recipe = {"fields": {"image": {"crop": {"mode": "random", "size": [24, 24]}}}}
        loader = epifeed.Loader(sys.argv[1], recipe, 64, threads=8, cache_bytes=0, rank=0, world_size=1)
        before = peak()
        print(sum(len(batch["image"]) for batch in loader), peak() - before)
    """
    samples, grown = map(int, run_python(script, path).split())
    assert samples == 600
    assert grown < share
