"""Times one side of a comparison, in a process of its own. `compare.py` starts it on a folder that holds the job."""

import functools
import itertools
import json
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import page_cache
import peers
import torch
import usage
from work import CORES, Disk, Ours, Peer, Work

Batch = dict[str, Any]


def endless(loader: Iterable[Batch]) -> Iterator[Batch]:
    while True:
        yield from loader


def consume(batches: Iterator[Batch], until: float, together: int = 1) -> tuple[int, Batch]:
    """Takes batches, `together` at a time, until the clock passes `until`. Returns the samples, and the last batch."""
    samples = 0
    while True:
        for batch in itertools.islice(batches, together):
            samples += len(batch["frame_index"])
        if perf_counter() >= until:
            return samples, batch


def import_ours(work: Work, side: Ours) -> Callable[..., Any]:
    """Returns what opens the loader, so that the import can stay out of the timing. A peer's Python has no epifeed."""
    import epifeed

    settings: dict[str, Any] = {"engine": side.engine, "threads": side.threads, "output": "torch"}
    budget = work.cache_bytes(side.cache_share)
    return functools.partial(
        epifeed.Loader, work.path, side.recipe(work), work.batch_size, cache_bytes=budget, **settings
    )


def time_ours(work: Work, side: Ours, seconds: float) -> tuple[dict[str, float], Batch]:
    """The clock runs from before the first batch, so that reading ahead can only count against epifeed."""
    open_loader = import_ours(work, side)
    opening = perf_counter()
    loader = open_loader()
    start = perf_counter()
    batches = endless(loader)
    samples = len(next(batches)["frame_index"])
    first_batch = perf_counter() - opening
    if side.cache_share >= 1:
        # When all fits, only the first epoch decodes, and an average with it would depend on `seconds`.
        for _ in range(len(loader) - 1):
            next(batches)
        start = perf_counter()
        samples = 0
    more, batch = consume(batches, start + seconds)
    return {"samples": samples + more, "seconds": perf_counter() - start, "first_batch": first_batch}, batch


def time_epoch(work: Work, side: Ours, disk: Disk) -> tuple[dict[str, float], Batch]:
    """The clock runs from before the loader is opened to the epoch's last batch."""
    open_loader = import_ours(work, side)
    read_before = usage.bytes_from_disk()
    start = perf_counter()
    loader = open_loader(disk_cache=None if disk.state == "off" else disk.folder)
    if disk.state == "filled":
        # The entries lie in the order in which the first epoch needed them, which no later epoch has.
        loader.set_epoch(1)
    samples = 0
    arrivals = []
    for batch in loader:
        arrivals.append(perf_counter() - start)
        samples += len(batch["frame_index"])
        if disk.dropped:
            page_cache.drop(disk.folder)
    return {
        "samples": samples,
        "seconds": arrivals[-1],
        "first_batch": arrivals[0],
        "frames_decoded": loader.report()["frames_decoded"],
        "bytes_from_disk": usage.bytes_from_disk() - read_before,
    }, batch


def time_peer(work: Work, side: Peer, seconds: float) -> tuple[dict[str, float], Batch]:
    """The clock runs from when every worker has delivered, so that starting them does not count against the peer."""
    open_dataset = peers.import_libraries(side)
    torch.set_num_threads(1 if side.workers else CORES)
    opening = perf_counter()
    loader = torch.utils.data.DataLoader(
        open_dataset(work),
        work.batch_size,
        shuffle=True,
        num_workers=side.workers,
        persistent_workers=side.workers > 0,
        # Lance's threads are lost in a fork.
        multiprocessing_context=("forkserver" if side.reader == "lance" else "fork") if side.workers else None,
    )
    batches = endless(loader)
    next(batches)
    first_batch = perf_counter() - opening
    for _ in range(side.workers - 1):
        next(batches)
    start = perf_counter()
    samples, batch = consume(batches, start + seconds, together=max(side.workers, 1))
    return {"samples": samples, "seconds": perf_counter() - start, "first_batch": first_batch}, batch


def specimens(work: Work, batch: Batch) -> Batch:
    """The two most and the two least padded samples."""
    flags = [f"{name}_is_pad" for name, keys in work.fields.items() if "offsets" in keys]
    arrays = {name: np.asarray(batch[name]) for name in ["episode_index", "frame_index", *work.fields, *flags]}
    padding = sum((arrays[name].sum(axis=1) for name in flags), np.zeros(len(batch["frame_index"])))
    ranked = padding.argsort(kind="stable")
    rows = np.union1d(ranked[:2], ranked[-2:])
    return {name: values[rows] for name, values in arrays.items()}


def main(folder: Path) -> None:
    work, side, seconds = pickle.loads((folder / "job.pickle").read_bytes())
    if isinstance(side, Peer):
        figures, batch = time_peer(work, side, seconds)
    elif side.disk:
        figures, batch = time_epoch(work, side, side.disk)
    else:
        figures, batch = time_ours(work, side, seconds)
    (folder / "figures.json").write_text(json.dumps(figures))
    np.savez(folder / "specimens.npz", **specimens(work, batch))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
