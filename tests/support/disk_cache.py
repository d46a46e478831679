"""Running through a disk cache, and looking into its folder."""

import json
import time

import epifeed
from support.processes import command
from support.samples import fingerprints


def settle():
    """Nothing is kept of a file that is under 20 ms old."""
    time.sleep(0.03)


def run(path, recipe=None, epochs=1, **options):
    """The samples of a shuffled run that keeps nothing in memory, and its report."""
    settle()
    loader = epifeed.Loader(path, recipe, **{"batch_size": 5, "threads": 2, "cache_bytes": 0, **options})
    samples = fingerprints(batch for _ in range(epochs) for batch in loader)
    return samples, loader.report()


def decoded(path, recipe, cache, **options):
    """How many frames a run with the cache decodes. It must give the samples of a run without."""
    samples, report = run(path, recipe, disk_cache=cache, **options)
    assert samples == run(path, recipe, **{**options, "disk_cache_bytes": 0})[0]
    return report["frames_decoded"]


def assert_all_from_disk(report):
    assert (report["frames_decoded"], report["disk_cache"]["misses"]) == (0, 0)
    assert report["disk_cache"]["hits"] > 0


def parts(cache):
    """The files that hold entries, the largest first."""
    return sorted(cache.rglob("*.rows"), key=lambda file: -file.stat().st_size)


def held_bytes(cache):
    return sum(file.stat().st_size for file in parts(cache))


def marks(cache):
    """Changes with every entry that is written or discarded."""
    return {file: (file.stat().st_size, file.stat().st_mtime_ns) for file in parts(cache)}


def flip(file, position):
    content = bytearray(file.read_bytes())
    content[position] ^= 1
    file.write_bytes(content)


def info(cache, *dataset):
    return json.loads(command("cache", "info", *dataset, "--disk-cache", cache, "--json").stdout)
