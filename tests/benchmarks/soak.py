"""Runs a Loader for a long time, prints its memory, threads and descriptors, and fails if they grow.

The first quarter of the run is for caches to fill. The second quarter is compared with the last.
"""

import argparse
import itertools
import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import usage

import epifeed

READINGS = 1200
PRINTED = 40
# The allocator's free lists and the idle decoders, each with its open file, come and go.
MEMORY_SLACK = 0.03
LEAST_MEMORY_SLACK = 4 * usage.MIB
DESCRIPTOR_SLACK = 2


class Reading(NamedTuple):
    seconds: float
    epoch: int
    samples: int
    memory: int
    threads: int
    descriptors: int

    def __str__(self) -> str:
        progress = f"{self.seconds:7.0f} {self.epoch:7} {self.samples:11}"
        return f"{progress} {self.memory / usage.MIB:10.1f} {self.threads:8} {self.descriptors:12}"


def readings(loader: epifeed.Loader, every: float) -> Iterator[Reading]:
    """Goes through epoch after epoch, and saves the state at each reading, as a training run would."""
    start = time.monotonic()
    due = every
    samples = 0
    for epoch in itertools.count():
        for batch in loader:
            samples += len(batch["frame_index"])
            if (seconds := time.monotonic() - start) >= due:
                due = seconds + every
                loader.state_dict()
                yield Reading(seconds, epoch, samples, usage.own_memory(), usage.threads(), usage.descriptors())


def levels(taken: Sequence[Reading]) -> dict[str, tuple[float, float]]:
    """The medians of the second and the last quarter."""
    quarter = len(taken) // 4

    def median(name: str, part: Sequence[Reading]) -> float:
        return float(statistics.median(getattr(reading, name) for reading in part))

    return {
        name: (median(name, taken[quarter : 2 * quarter]), median(name, taken[-quarter:]))
        for name in ("memory", "threads", "descriptors")
    }


def grown(taken: Sequence[Reading]) -> list[str]:
    found = levels(taken)
    slack = {"memory": max(MEMORY_SLACK * found["memory"][0], LEAST_MEMORY_SLACK), "descriptors": DESCRIPTOR_SLACK}
    return [name for name, (early, late) in found.items() if late > early + slack.get(name, 0)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", help="for a mixture, the folder that the recipe's paths start from")
    parser.add_argument("--recipe", type=Path)
    parser.add_argument("--minutes", type=float, default=20.0)
    parser.add_argument("--batch-size", type=int, default=32, metavar="B")
    parser.add_argument("--cache-mib", type=int, default=64, help="less than the data, so that decoding goes on (64)")
    parser.add_argument("--engine", default="native", choices=["native", "wasm"])
    arguments = parser.parse_args()
    seconds = 60 * arguments.minutes
    budget = arguments.cache_mib * usage.MIB
    loader = epifeed.Loader(
        arguments.dataset, arguments.recipe, arguments.batch_size, cache_bytes=budget, engine=arguments.engine
    )

    print("seconds   epoch     samples memory MiB  threads  descriptors")
    taken: list[Reading] = []
    printed = 0
    for reading in readings(loader, seconds / READINGS):
        taken.append(reading)
        if reading.seconds >= (printed + 1) * seconds / PRINTED:
            printed += 1
            print(reading, flush=True)
        if reading.seconds >= seconds and len(taken) >= PRINTED:
            break
    for name, (early, late) in levels(taken).items():
        unit = usage.MIB if name == "memory" else 1
        print(f"{name}: {early / unit:.1f} in the second quarter, {late / unit:.1f} in the last")
    if names := grown(taken):
        sys.exit(f"error: {' and '.join(names)} grew")
    print("Nothing grew.")


if __name__ == "__main__":
    main()
