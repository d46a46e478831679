"""Measures the first batch and the memory of an RLDS dataset with as many episodes and shards as Open X-Embodiment's.

The dataset and one of a tenth of its size are made once in FOLDER, and take 3.6 GB. Each figure comes from a fresh
process. Times count from the Loader's construction, and memory from the end of the imports. A first run has an empty
cache folder, and a later run has what the first left there. The marks hold for the default sizes.
"""

import argparse
import os
import statistics
import tempfile
import warnings
from collections import defaultdict
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import page_cache
import usage
from scale import dataset, in_fresh_process, take
from work import ignore_default_disk_cache

import epifeed

BATCH_SIZE = 64
MB = 10**6
ACTIONS = {"offsets": {"start": 0, "stop": 8}}
FIELDS = {"observation/image": {}, "action": ACTIONS}
RECIPES: dict[str, dict[str, Any]] = {
    "plain": {"fields": FIELDS},
    "normalised": {"fields": FIELDS | {"action": ACTIONS | {"normalize": "quantile"}}},
    "filtered": {"fields": FIELDS, "filter": {"where": [{"field": "episode_metadata/success", "equals": True}]}},
}
# Shuffling then misses about one episode in a hundred.
SAMPLES_AN_EPISODE = 5

MOST_SECONDS = {"first": 10, "later": 2}
MOST_MB = 300
MOST_GROWTH = 1.5


class Start(NamedTuple):
    seconds: float
    bytes_from_disk: int


class Stream(NamedTuple):
    episodes_read: int
    peak_bytes: int


def first_batch(path: Path, recipe: dict[str, Any], seed: int, cache: Path) -> Start:
    os.environ["EPIFEED_CACHE_DIR"] = str(cache)
    read_before = usage.bytes_from_disk()
    start = perf_counter()
    loader = epifeed.Loader(path, recipe, BATCH_SIZE, shuffle=True, seed=seed)
    batches = iter(loader)
    next(batches)
    return Start(perf_counter() - start, usage.bytes_from_disk() - read_before)


def stream(path: Path, episodes: int, batches: int, cache: Path) -> Stream:
    os.environ["EPIFEED_CACHE_DIR"] = str(cache)
    warnings.filterwarnings("ignore", "the loop is waiting", epifeed.DataWarning)  # Nothing is trained here.
    is_read = np.full(episodes, False)
    imports = usage.resident_memory()
    loader = epifeed.Loader(path, RECIPES["plain"], BATCH_SIZE, shuffle=True, cache_bytes=0)
    for batch in take(loader, batches):
        is_read[batch["episode_index"]] = True
    return Stream(int(is_read.sum()), usage.peak_memory() - imports)


def set_page_cache(state: str, *folders: Path) -> None:
    for folder in folders:
        page_cache.flush(folder)
        (page_cache.load if state == "warm" else page_cache.drop)(folder)


def verdict(figure: float, mark: float) -> str:
    return f"under {mark}: {'met' if figure < mark else 'MISSED'}"


def first_batch_table(path: Path, scratch: Path, rounds: int) -> list[list[str]]:
    """A later run has another seed, so that its first batch is not of the episodes that the first run has prepared."""
    starts = defaultdict[tuple[str, str, str], list[Start]](list)
    for name, recipe in RECIPES.items():
        for state in ["dropped", "warm"] * rounds:
            cache = Path(tempfile.mkdtemp(dir=scratch))
            for seed, run in enumerate(MOST_SECONDS):
                set_page_cache(state, path, cache)
                starts[name, run, state].append(in_fresh_process(first_batch, path, recipe, seed, cache))

    table = [["Recipe", "Run", "Page cache", "First batch, s", "Range", "MB from disk", "Mark"]]
    for (name, run, state), own in starts.items():
        seconds = [start.seconds for start in own]
        median = statistics.median(seconds)
        read = statistics.median(start.bytes_from_disk for start in own)
        figures = [f"{median:.2f}", f"{min(seconds):.2f}-{max(seconds):.2f}", f"{read / MB:.0f}"]
        table.append([name, run, state, *figures, verdict(median, MOST_SECONDS[run]) if name == "plain" else ""])
    return table


def memory_table(paths: dict[int, Path], scratch: Path) -> list[list[str]]:
    """`paths` has both datasets by their episodes, the tenth first. They give the same number of samples."""
    few, many = paths
    batches = -(-SAMPLES_AN_EPISODE * many // BATCH_SIZE)
    cache = Path(tempfile.mkdtemp(dir=scratch))
    set_page_cache("warm", *paths.values())
    table = [["Episodes", "Run", "Episodes read", "Peak MB beyond imports", "Mark", "Times the tenth", "Mark"]]
    for run in ["first", "later"]:
        tenth, whole = (in_fresh_process(stream, paths[count], count, batches, cache) for count in (few, many))
        peak = whole.peak_bytes / MB
        growth = whole.peak_bytes / tenth.peak_bytes
        judged = [f"{peak:.1f}", verdict(peak, MOST_MB), f"{growth:.2f}", verdict(growth, MOST_GROWTH)]
        table.append([str(few), run, str(tenth.episodes_read), f"{tenth.peak_bytes / MB:.1f}", "", "", ""])
        table.append([str(many), run, str(whole.episodes_read), *judged])
    return table


def print_table(table: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in [table[0], ["-" * width for width in widths], *table[1:]]:
        print("|", " | ".join(map(str.ljust, row, widths)), "|")
    print(flush=True)


def main() -> None:
    parts = ["first-batch", "memory"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--episodes", type=int, default=50_000)
    parser.add_argument("--shards", type=int, default=1024)
    parser.add_argument("--rounds", type=int, default=3, help="of which a time is the median (3)")
    arguments = parser.parse_args()
    if not 10 <= arguments.shards <= arguments.episodes or arguments.rounds < 1:
        parser.error("--shards must be from 10 to --episodes, and --rounds at least 1")
    ignore_default_disk_cache()
    sizes = [(arguments.episodes // 10, arguments.shards // 10), (arguments.episodes, arguments.shards)]
    paths = {episodes: dataset(arguments.folder, "rlds", episodes, shards) / "arm" for episodes, shards in sizes}
    with tempfile.TemporaryDirectory(dir=arguments.folder) as scratch:
        if "first-batch" in arguments.only:
            print_table(first_batch_table(paths[arguments.episodes], Path(scratch), arguments.rounds))
        if "memory" in arguments.only:
            print_table(memory_table(paths, Path(scratch)))


if __name__ == "__main__":
    main()
