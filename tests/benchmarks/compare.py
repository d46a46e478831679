"""Times epifeed against LeRobotDataset on a LeRobot dataset, or against torchcodec on videos or a raw recording.

Every side shuffles, runs in a fresh process and hands torch tensors to a loop that does nothing with them. The peer
gets the fastest of its settings. Options that take several values give a row for each combination.

With --disk-cache, each of epifeed's rows is one whole epoch, opening included: the first for `off` and `empty`, and the
second for `filled`. The peer is still timed for --seconds.
"""

import argparse
import contextlib
import itertools
import json
import os
import pickle
import shlex
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import page_cache
import usage
from agreement import disagreements
from work import (
    CORES,
    RAW_RECORDING,
    BenchmarkError,
    Disk,
    Ours,
    Peer,
    Work,
    describe,
    disk_cache_bytes,
    ignore_default_disk_cache,
    shuffle_argument,
)

OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
# Of one core. Reading a process's memory map is slow, and takes time from the side that is being measured.
WATCHING_SHARE = 0.02
# What a whole epoch also gives, each with its heading and its unit in the table.
COUNTS = {
    "frames_decoded": ("frames decoded", 1),
    "disk_cache_bytes": ("MiB on disk", usage.MIB),
    "bytes_from_disk": ("MiB from disk", usage.MIB),
}


@dataclass
class Run:
    rate: float
    first_batch: float
    peak_memory: int
    specimens: dict[str, Any]
    counts: dict[str, int]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("dataset", type=Path)
    add("--recipe", type=Path, help="fields with offsets, resize and layout (2 frames at 224x224, and 16 actions)")
    add("--batch-size", type=int, default=32, metavar="B")
    add("--seconds", type=float, default=5.0, metavar="S", help="the least that each side is timed for in a round (5)")
    add("--rounds", type=int, default=3, metavar="N", help="figures are medians over these (3)")
    add("--json", action="store_true", help="print JSON in place of the table")

    add = parser.add_argument_group("epifeed").add_argument
    add("--cache-share", type=float, nargs="+", default=[0.0], help="of the decoded, resized pictures; 1 holds all (0)")
    add("--shuffle", type=shuffle_argument, nargs="+", default=[None], help="uniform, or SIZExBLOCKS such as 64x256")
    add("--engine", nargs="+", default=["native"], choices=["native", "wasm"])
    add("--threads", type=int, nargs="+", default=[None], metavar="T")
    add(
        "--disk-cache", nargs="+", default=[], choices=["off", "empty", "filled"], help="its state before a whole epoch"
    )
    add("--pages", nargs="+", default=["kept"], choices=["kept", "dropped"], help="its page cache, after each batch")
    add("--scratch", type=Path, metavar="FOLDER", help="on the disk to measure (the folder for temporary files)")

    add = parser.add_argument_group("the peer").add_argument
    add("--peer-python", default=shlex.quote(sys.executable), metavar="COMMAND", help="starts a Python that has it")
    add("--lance", type=Path, metavar="DATASET", help="a copy in LeRobot's Lance format, to try that reader too")
    add("--peer-workers", type=int, nargs="+", default=sorted({0, CORES // 2, CORES} - {1}), metavar="W")
    add(
        "--peer-reader", nargs="+", choices=["parquet", "lance", "resize-after", "resize-inside"], help="try only these"
    )
    add("--peer-seek", nargs="+", default=["exact"], choices=["exact", "approximate"], help="torchcodec's (exact)")
    add("--no-peer", action="store_true", help="time epifeed alone; ratios are then to the first row")
    arguments = parser.parse_args()
    if min(arguments.rounds, arguments.batch_size) < 1 or min(arguments.cache_share) < 0:
        parser.error("--rounds and --batch-size must be at least 1, and --cache-share at least 0")
    if "dropped" in arguments.pages and set(arguments.disk_cache) <= {"off"}:
        parser.error("--pages dropped needs --disk-cache empty or filled")
    return arguments


def our_sides(work: Work, arguments: argparse.Namespace, disk_cache: Path) -> list[Ours]:
    disks: list[Disk | None] = [
        Disk(state, disk_cache, dropped=pages == "dropped" and state != "off")
        for state, pages in itertools.product(arguments.disk_cache, arguments.pages)
    ]
    choices = arguments.cache_share, arguments.shuffle, arguments.engine, arguments.threads, disks or [None]
    sides = list(dict.fromkeys(itertools.starmap(Ours, itertools.product(*choices))))
    for side in sides:
        budget = work.cache_bytes(side.cache_share)
        held = int(side.cache_share * work.steps)
        if budget > usage.available_memory():
            raise BenchmarkError(f"a cache of {budget // usage.MIB} MiB does not fit in memory; lower --cache-share")
        if side.block and side.cache_share < 1 and side.block[0] * side.block[1] > held:
            say(f"{side}: the cache holds only {held} steps, fewer than the open blocks have")
    return sides


def peer_sides(work: Work, arguments: argparse.Namespace) -> list[Peer]:
    if work.format in ("video", RAW_RECORDING):
        paths = dict.fromkeys(["resize-after", "resize-inside"] if work.resize else ["resize-after"], work.path)
    elif work.format != "lerobot-v3.0":
        raise BenchmarkError(
            f"the peers read LeRobot v3.0, videos and raw recordings, not {work.format}; use --no-peer"
        )
    elif unread := sorted(work.stored_shapes.keys() - work.cameras):
        raise BenchmarkError(f"LeRobot decodes every camera, so add {', '.join(unread)} to the recipe")
    else:
        paths = {"parquet": work.path} | ({"lance": str(arguments.lance.resolve())} if arguments.lance else {})
    readers = arguments.peer_reader or list(paths)
    if unfit := set(readers) - paths.keys():
        raise BenchmarkError(f"--peer-reader can be {' or '.join(paths)} with these arguments, not {unfit.pop()}")
    seeks = ["exact"] if "parquet" in paths else arguments.peer_seek
    choices = itertools.product(readers, arguments.peer_workers, seeks)
    return [Peer(reader, workers, paths[reader], seek) for reader, workers, seek in choices]


def run_trial(work: Work, side: Ours | Peer, seconds: float = 0, peer_python: str = "") -> Run:
    python = [sys.executable] if isinstance(side, Ours) else shlex.split(peer_python)
    with tempfile.TemporaryDirectory() as scratch, Path(scratch, "log").open("wb") as log:
        folder = Path(scratch)
        (folder / "job.pickle").write_bytes(pickle.dumps((work, side, seconds)))
        command = [*python, str(Path(__file__).with_name("trial.py")), scratch]
        child = subprocess.Popen(command, env=os.environ | OFFLINE, stdout=log, stderr=log, start_new_session=True)
        peak = watch_memory(child)
        if child.returncode != 0:
            output = (folder / "log").read_text(errors="replace").strip().splitlines()[-12:]
            lacking = isinstance(side, Peer) and any("ModuleNotFoundError" in line for line in output)
            hint = ["Give --peer-python an environment with torchcodec, torchvision, and LeRobot or zarr."] * lacking
            raise BenchmarkError("\n".join([f"{side} failed with status {child.returncode}:", *output, *hint]))
        figures = json.loads((folder / "figures.json").read_text())
        counts = {name: figures[name] for name in COUNTS if name in figures}
        with np.load(folder / "specimens.npz") as specimens:
            run = Run(figures["samples"] / figures["seconds"], figures["first_batch"], peak, dict(specimens), counts)
    say(f"{side}: {figures['samples']} samples in {figures['seconds']:.2f} s")
    return run


def watch_memory(child: subprocess.Popen[bytes]) -> int:
    """Waits for the leader of a process group, and returns the group's peak. No worker outlives the call."""
    peak = 0
    try:
        while child.poll() is None:
            before = time.process_time()
            peak = max(peak, usage.group_memory(child.pid))
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(max((time.process_time() - before) / WATCHING_SHARE, 0.05))
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
    return peak


def run_on_disk(work: Work, side: Ours, disk: Disk) -> Run:
    """Puts the disk cache and its pages in the state that the side names, whichever side ran before."""
    folder = disk.folder
    if disk.state != "filled" and folder.exists():
        shutil.rmtree(folder)
    elif disk.state == "filled" and not folder.exists():
        run_on_disk(work, side, Disk("empty", folder))
    if disk.dropped:
        page_cache.drop(folder)
    else:
        page_cache.load(folder)
    run = run_trial(work, replace(side, disk=disk))
    # The next side would otherwise share the disk with these writes.
    page_cache.flush(folder)
    run.counts["disk_cache_bytes"] = disk_cache_bytes(folder)
    return run


def measure(work: Work, arguments: argparse.Namespace, disk_cache: Path) -> dict[Ours | Peer, list[Run]]:
    """The sides take turns, so that a drift in the machine's speed meets them all."""

    def trial(side: Ours | Peer) -> Run:
        if isinstance(side, Ours) and side.disk:
            return run_on_disk(work, side, side.disk)
        return run_trial(work, side, arguments.seconds, arguments.peer_python)

    ours = our_sides(work, arguments, disk_cache)
    peers = [] if arguments.no_peer else peer_sides(work, arguments)
    if len(peers) > 1:
        say("Finding the peer's fastest settings")
        peers = [max(peers, key=lambda peer: trial(peer).rate)]
    sides: list[Ours | Peer] = [*peers, *ours]
    runs: dict[Ours | Peer, list[Run]] = {side: [] for side in sides}
    for number in range(arguments.rounds):
        say(f"Round {number + 1} of {arguments.rounds}")
        for side in sides:
            runs[side].append(run := trial(side))
            if number == 0 and (faults := disagreements(work, run.specimens, from_peer=isinstance(side, Peer))):
                raise BenchmarkError("\n".join([f"{side} gives other samples than epifeed.Dataset:", *faults]))
    return runs


def summarise(work: Work, runs: dict[Ours | Peer, list[Run]]) -> list[dict[str, Any]]:
    rates = {side: [run.rate for run in own] for side, own in runs.items()}
    base = statistics.median(next(iter(rates.values())))
    return [
        {
            "side": str(side),
            "samples_per_second": statistics.median(rates[side]),
            "rounds": rates[side],
            "ratio": statistics.median(rates[side]) / base,
            "first_batch_seconds": statistics.median(run.first_batch for run in own),
            "peak_pss_bytes": max(run.peak_memory for run in own),
            "cache_bytes": work.cache_bytes(side.cache_share) if isinstance(side, Ours) else 0,
            "samples_compared": len(own[0].specimens["frame_index"]),
            **{name: statistics.median(run.counts[name] for run in own) for name in own[0].counts},
        }
        for side, own in runs.items()
    ]


def print_table(work: Work, rows: list[dict[str, Any]]) -> None:
    decoded = work.steps * work.step_bytes / usage.MIB
    print(f"{work.format}, {work.steps} steps, {decoded:.0f} MiB decoded and resized, {CORES} cores. Samples agree.")
    width = max(len(row["side"]) for row in rows)
    headings = [heading for name, (heading, _) in COUNTS.items() if name in rows[-1]]
    print(" " * width, "samples/s", "  slowest", "  fastest", "   ratio", " first batch", " peak PSS", *headings)
    for row in rows:
        rates = (f"{rate:9.1f}" for rate in (row["samples_per_second"], min(row["rounds"]), max(row["rounds"])))
        costs = f"{row['first_batch_seconds']:10.2f} s {row['peak_pss_bytes'] / usage.MIB:5.0f} MiB"
        counts = (f"{row[name] / unit:{len(heading)}.0f}" for name, (heading, unit) in COUNTS.items() if name in row)
        print(row["side"].ljust(width), *rates, f"{row['ratio']:7.2f}x", costs, *counts)


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def main() -> None:
    arguments = parse_arguments()
    # A side has its own session, so no signal reaches it unless this process lives to pass one on.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    ignore_default_disk_cache()
    try:
        work = describe(arguments.dataset, arguments.recipe, arguments.batch_size)
        with tempfile.TemporaryDirectory(dir=arguments.scratch) as scratch:
            rows = summarise(work, measure(work, arguments, Path(scratch, "cache")))
    except (BenchmarkError, OSError) as error:
        sys.exit(f"error: {error}")
    if arguments.json:
        print(json.dumps({"format": work.format, "steps": work.steps, "cores": CORES, "rows": rows}))
    else:
        print_table(work, rows)


if __name__ == "__main__":
    main()
