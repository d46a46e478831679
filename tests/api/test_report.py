"""What `Loader.report` counts and advises, and the warning of a loop that waits for decoding."""

import json
import re
import time
import warnings

import numpy as np
import pytest

import epifeed
from support.disk_cache import run
from support.processes import command
from support.writers.videos import write_numbered

FRAMES = 61
SMALL = {"fields": {"video": {"resize": [32, 32]}}}


def advice(report):
    return "\n".join(report["advice"])


def test_it_has_the_keys_that_bench_prints(clips, tmp_path):
    _, report = run(clips, disk_cache=tmp_path)
    printed = json.loads(command("bench", clips, "--epochs", 1, "--disk-cache", tmp_path, "--json").stdout)
    assert set(report) == set(printed) >= {"waited_seconds", "thread_seconds", "frames_decoded", "advice"}
    assert set(report["thread_seconds"]) == {"reading", "decoding", "resizing", "assembling"}
    assert set(report["memory_cache"]) == {"bytes", "hits", "misses"}
    assert set(report["disk_cache"]) == {"folder", "bytes", "hits", "misses"}


def test_before_the_first_batch_it_counts_nothing(clips):
    report = epifeed.Loader(clips, threads=3, cache_bytes=5000).report()
    assert (report["threads"], report["cache_bytes"], report["disk_cache"], report["advice"]) == (3, 5000, None, [])
    assert (report["first_batch_seconds"], report["first_epoch_seconds"]) == (None, None)
    assert {report[key] for key in ["samples", "seconds", "samples_per_second", "waited_seconds", "frames_used"]} == {0}
    assert report["memory_cache"] == {"bytes": 5000, "hits": 0, "misses": 0}


def test_it_follows_the_batches_that_were_handed_out(clips):
    loader = epifeed.Loader(clips, batch_size=25)
    reports = [loader.report() for _ in range(2) for _ in loader]
    assert [report["samples"] for report in reports] == [25, 50, 61, 86, 111, 122]
    assert [report["first_epoch_seconds"] for report in reports] == [None] * 2 + [reports[2]["seconds"]] * 4
    last = reports[-1]
    assert last["first_batch_seconds"] == reports[0]["seconds"] <= last["waited_seconds"] < last["seconds"]
    assert last["samples_per_second"] == pytest.approx(122 / last["seconds"])


def test_a_rank_counts_its_own_epoch(clips):
    samples, report = run(clips, rank=1, world_size=3)
    assert (report["samples"], report["first_epoch_seconds"]) == (len(samples), report["seconds"])


def test_two_loaders_count_apart(clips):
    busy, idle = epifeed.Loader(clips), epifeed.Loader(clips)
    list(busy)
    assert (busy.report()["frames_decoded"], idle.report()["frames_decoded"]) == (FRAMES, 0)
    assert set(idle.report()["thread_seconds"].values()) == {0}


def test_each_row_comes_from_memory_the_disk_or_the_dataset(clips, tmp_path):
    _, filling = run(clips, SMALL, epochs=2, disk_cache=tmp_path, disk_cache_bytes=1e7)
    memory, disk = filling["memory_cache"], filling["disk_cache"]
    assert (disk["folder"], disk["bytes"]) == (str(tmp_path), 10_000_000)
    assert memory["hits"] + memory["misses"] == pytest.approx(filling["frames_used"], abs=5)
    assert memory["misses"] == disk["hits"] + disk["misses"]
    # There are 8 keyframe intervals.
    assert 8 <= disk["misses"] <= FRAMES <= disk["hits"] + memory["hits"]

    _, reading = run(clips, SMALL, epochs=3, disk_cache=tmp_path, cache_bytes=10_000_000)
    assert FRAMES <= reading["disk_cache"]["hits"] < 2 * FRAMES
    assert reading["memory_cache"]["hits"] > FRAMES
    assert (reading["disk_cache"]["misses"], reading["thread_seconds"]["resizing"]) == (0, 0)


def test_the_advice_follows_the_disk_cache(clips, tmp_path):
    def advised(**options):
        return advice(run(clips, SMALL, batch_size=1, **options)[1])

    assert "set disk_cache" in advised()
    assert "disk_cache" not in advised(cache_bytes=10_000_000)
    assert "raise disk_cache_bytes" in advised(disk_cache=tmp_path, disk_cache_bytes=150_000)
    filling = advised(disk_cache=tmp_path)
    assert ("epifeed cache fill" in filling, "block_shuffle" in filling) == (True, False)
    assert not re.search("disk_cache|cache fill|block_shuffle", advised(disk_cache=tmp_path))


def test_a_cache_that_cannot_be_written_is_not_said_to_be_filling(clips, tmp_path):
    loader = epifeed.Loader(clips, SMALL, batch_size=1, cache_bytes=0, disk_cache=tmp_path / "cache")
    (tmp_path / "cache").rename(tmp_path / "gone")
    (tmp_path / "cache").touch()
    with pytest.warns(epifeed.DataWarning, match="cannot be written"):
        list(loader)
    assert "being filled" not in advice(loader.report())


def test_a_loop_that_waits_for_decoding_is_told_once_of_the_disk_cache_and_the_size(tmp_path):
    path = write_numbered(tmp_path / "v.mp4", np.arange(400), "-c:v libx264 -preset ultrafast -g 400")
    loader = epifeed.Loader(path, SMALL, batch_size=1, threads=1, cache_bytes=0)
    batches = (batch for _ in iter(int, 1) for batch in loader)
    give_up = time.monotonic() + 90
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        while not caught and time.monotonic() < give_up:
            next(batches)
        for _ in range(50):
            next(batches)
    (warning,) = caught
    found = re.search(r"waiting for frames to be decoded.* of the ([\d.]+) MB .*disk_cache", str(warning.message))
    assert float(found[1]) * 1e6 == pytest.approx(400 * 32 * 32 * 3, rel=0.15)
    assert loader.report()["waited_seconds"] > 2
