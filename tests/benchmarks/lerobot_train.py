"""Times the loader of `epifeed-lerobot-train` against that of `lerobot-train`, on a v3.0 dataset. It needs LeRobot.

Each side runs whole epochs in a fresh process, for a loop that does nothing with the batches. The peer gets its fastest
worker count. It keeps no pictures, so both ratios are to its better epoch, and starting its workers costs it nothing.
epifeed's first epoch includes opening the dataset. Any other flags, such as --batch_size=32, go to both commands.
"""

import argparse
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import usage
from agreement import MEAN_PIXEL
from compare import OFFLINE, say, watch_memory
from work import CORES, BenchmarkError, ignore_default_disk_cache

LEROBOTS_WORKERS = 4


@dataclass(frozen=True)
class Side:
    """`workers` is None for epifeed."""

    workers: int | None = None
    cache_bytes: int | None = None

    def __str__(self) -> str:
        if self.workers is not None:
            return f"lerobot-train, {self.workers} workers"
        return "epifeed, memory cache off" if self.cache_bytes == 0 else "epifeed"


@dataclass
class Run:
    """`first` and `later` are in samples a second."""

    first: float
    later: float
    peak_memory: int
    specimens: dict[str, Any]


def run_side(side: Side, flags: list[str], seconds: float, keeps_specimens: bool = False) -> Run:
    is_ours = side.workers is None
    job = {
        "flags": flags if is_ours else [*flags, f"--num_workers={side.workers}"],
        "epifeed": {"cache_bytes": side.cache_bytes} if is_ours else None,
        "seconds": seconds,
        "keeps_specimens": keeps_specimens,
    }
    with tempfile.TemporaryDirectory() as scratch, Path(scratch, "log").open("wb") as log:
        folder = Path(scratch)
        (folder / "job.json").write_text(json.dumps(job))
        command = [sys.executable, str(Path(__file__).with_name("lerobot_epochs.py")), scratch]
        child = subprocess.Popen(command, env=os.environ | OFFLINE, stdout=log, stderr=log, start_new_session=True)
        peak = watch_memory(child)
        if child.returncode != 0:
            output = (folder / "log").read_text(errors="replace").strip().splitlines()[-12:]
            raise BenchmarkError("\n".join([f"{side} failed with status {child.returncode}:", *output]))
        specimens = dict(np.load(folder / "specimens.npz")) if keeps_specimens else {}
        run = Run(**json.loads((folder / "rates.json").read_text()), peak_memory=peak, specimens=specimens)
    say(f"{side}: {run.first:.0f} and then {run.later:.0f} samples a second, {peak / usage.MIB:.0f} MiB")
    return run


def disagreements(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> list[str]:
    """Only a video's pictures are uint8, and those may differ a little."""

    def agree(got: Any, want: Any) -> bool:
        if (got.dtype, got.shape) != (want.dtype, want.shape):
            return False
        if want.dtype == np.uint8:
            return bool(np.abs(got.astype(np.int16) - want).mean() <= MEAN_PIXEL)
        return np.array_equal(got, want, equal_nan=True)

    shared = ours.keys() & theirs.keys()
    return sorted({name for name in shared if not agree(ours[name], theirs[name])} | (ours.keys() ^ theirs.keys()))


def measure(flags: list[str], workers: list[int], seconds: float, rounds: int) -> dict[Side, list[Run]]:
    """The peer comes first. The sides take turns, so that a drift in the machine's speed meets them all."""

    def best_rate(side: Side) -> float:
        run = run_side(side, flags, seconds)
        return max(run.first, run.later)

    peers = [Side(count) for count in workers]
    peer = max(peers, key=best_rate) if len(peers) > 1 else peers[0]
    runs: dict[Side, list[Run]] = {side: [] for side in (peer, Side(), Side(cache_bytes=0))}
    for number in range(rounds):
        say(f"Round {number + 1} of {rounds}")
        for side, own in runs.items():
            own.append(run_side(side, flags, seconds, keeps_specimens=number == 0))
            if faults := disagreements(own[0].specimens, runs[peer][0].specimens):
                raise BenchmarkError(f"{side} and {peer} differ in {', '.join(faults)}")
    return runs


def summarise(policy: str, runs: Mapping[Side, list[Run]]) -> list[dict[str, Any]]:
    def median(own: list[Run], name: str) -> Any:
        return statistics.median(getattr(run, name) for run in own)

    peer = next(iter(runs.values()))
    base = max(median(peer, "first"), median(peer, "later"))
    return [
        {
            "policy": policy,
            "side": str(side),
            "first_epoch": median(own, "first"),
            "first_ratio": median(own, "first") / base,
            "later_epochs": median(own, "later"),
            "later_ratio": median(own, "later") / base,
            "peak_pss_bytes": median(own, "peak_memory"),
            "memory_ratio": median(own, "peak_memory") / median(peer, "peak_memory"),
        }
        for side, own in runs.items()
    ]


def print_table(rows: list[dict[str, Any]]) -> None:
    print(f"{f'Samples a second on {CORES} cores':<40}{'first epoch':>18}{'later epochs':>18}{'peak MiB':>18}")
    for row in rows:
        figures = [row["first_epoch"], row["later_epochs"], row["peak_pss_bytes"] / usage.MIB]
        ratios = [row["first_ratio"], row["later_ratio"], row["memory_ratio"]]
        cells = (f"{figure:10.0f}{ratio:7.2f}x" for figure, ratio in zip(figures, ratios, strict=True))
        print(f"{row['policy']:<12}{row['side']:<28}{''.join(cells)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("dataset", type=Path)
    add("--policies", nargs="+", default=["act", "diffusion"], metavar="TYPE", help="whose windows (act diffusion)")
    add("--peer-workers", type=int, nargs="+", default=sorted({0, CORES // 2, CORES, LEROBOTS_WORKERS}), metavar="W")
    add("--seconds", type=float, default=3.0, metavar="S", help="the least that the later epochs are timed for (3)")
    add("--rounds", type=int, default=3, metavar="N", help="figures are medians over these (3)")
    add("--json", action="store_true", help="print JSON in place of the table")
    arguments, shared = parser.parse_known_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    # A side has its own session, so no signal reaches it unless this process lives to pass one on.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    ignore_default_disk_cache()

    data = ["--dataset.repo_id=local/benchmark", f"--dataset.root={arguments.dataset.resolve()}"]
    rows = []
    try:
        for policy in arguments.policies:
            flags = [*data, f"--policy.type={policy}", "--policy.device=cpu", *shared]
            rows += summarise(policy, measure(flags, arguments.peer_workers, arguments.seconds, arguments.rounds))
    except BenchmarkError as error:
        sys.exit(f"error: {error}")
    if arguments.json:
        print(json.dumps(rows))
    else:
        print_table(rows)


if __name__ == "__main__":
    main()
