"""epifeed on a Ray cluster: a Ray Data source, and the tasks of `stats`, `convert` and `cache fill` under `--ray`.

Every worker needs the same version of epifeed, and the dataset at the same path or URL. Credentials come from the
worker's own environment, and are not sent with the tasks. See `docs/guides/ray.md`.

A command's tasks take one CPU each, and about twice as many are in flight as the cluster has CPUs. The command merges
their results in order, and it alone writes. The bytes are the same as without Ray, though a zip lists its entries in
the order in which they were finished.

When a command fails:
    - If Ray is not installed or the address is malformed, the exit status is 2. If no cluster answers, it is 1.
    - If the data is damaged or a worker cannot read it, the status is 1, and the file is named.
    - In `cache fill`, the status is 1 if a worker reads another copy of the files or has another FFmpeg. All nodes need
      one shared folder or URL, since later runs trust the entries.
    - If a worker dies, Ray runs its task again, up to three times.
    - If the cluster dies, the status is 1. Ray may first wait a minute, and then end the command with its own message.
"""

import collections
import contextlib
import dataclasses
import functools
import importlib
import itertools
import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from typing import Any, Literal

from . import _native
from ._arguments import PathLike, RecipeLike, disk, resources, whole
from ._errors import EngineError, FileError, UsageError
from ._loader import Loader

__all__ = ["read"]

_BATCH_BYTES = 4 << 20
_CONNECT_SECONDS = 10
_RENEWAL_ROUNDS = 4


def read(
    path: PathLike,
    recipe: RecipeLike = None,
    seed: int = 0,
    epoch: int = 0,
    shuffle: bool = True,
    *,
    threads: int = 1,
    cache_bytes: int = 256 << 20,
    engine: Literal["native", "wasm"] = "native",
    disk_cache: PathLike | None = None,
    disk_cache_bytes: int | None = None,
    **read_options: Any,
) -> Any:
    """One epoch as a `ray.data.Dataset`. Its rows are the samples of a `Loader`, in the same order.

    Arrays are tensor columns with their dtype and shape, and text is a string column. Ray's batches may be read-only.
    The order is kept by `preserve_order` in the dataset's own context, which you can turn off there.

    The calling process opens the dataset and makes one sample. Each read task then opens the dataset and makes one
    stretch of the order. A task raises if its copy has other episodes, or other values in the samples that a pickle
    compares.

    Args:
        path: A dataset that every worker can read at this same path or URL.
        recipe: A dict, or the path of a TOML or JSON file. Its statistics are computed here, once.
        seed: Keys the order and the random choices.
        epoch: Whose order and random choices to take.
        shuffle: False gives the stored order.
        threads: Each read task's threads, and the CPUs that it reserves.
        cache_bytes: Each read task's budget for decoded pictures.
        engine: "native", or "wasm" to run the core in a sandbox. Both give the same bytes.
        disk_cache, disk_cache_bytes: As for `Loader`. Each machine, the caller's too, has its own folder at that path.
        read_options: Passed to `ray.data.read_datasource`, such as `override_num_blocks` or `concurrency`.
    """
    data = _require("ray.data")
    threads = whole("threads", threads, least=1, bits=32)
    resources(threads, cache_bytes)
    epoch = whole("epoch", epoch)
    # Inside a Ray Train worker, a loader would otherwise take only that rank's share.
    options: dict[str, Any] = {"seed": seed, "shuffle": shuffle, "engine": engine, "rank": 0, "world_size": 1}
    options["disk_cache"], options["disk_cache_bytes"] = disk(disk_cache, disk_cache_bytes)
    loader = Loader(path, recipe, batch_size=1, cache_bytes=0, **options)
    loader.set_epoch(epoch)
    state = loader.state_dict()
    first = _table(next(iter(loader)))
    whole_epoch = _Epoch(
        options={
            "path": loader._opened.path,
            "recipe": loader.recipe,
            "threads": threads,
            "cache_bytes": cache_bytes,
            **options,
        },
        state=state,
        fingerprints=loader._opened.fingerprints,
        samples=len(loader),
        sample_bytes=first.nbytes,
    )
    dataset = data.read_datasource(_datasource(whole_epoch, first.schema), **{"num_cpus": threads, **read_options})
    # Otherwise blocks come as their tasks end, which differs from run to run.
    dataset.context.execution_options.preserve_order = True
    return dataset


@dataclasses.dataclass(frozen=True)
class _Epoch:
    """All that a worker needs to make any stretch of an epoch."""

    options: dict[str, Any]
    state: dict[str, Any]
    fingerprints: list[str]
    samples: int
    sample_bytes: int

    def cut(self, parts: int) -> list[range]:
        """For each task, the positions at which its batches begin."""
        share = -(-self.samples // parts)
        batches = -(-share // max(1, _BATCH_BYTES // self.sample_bytes))
        size = -(-share // batches)
        starts = range(0, self.samples, size)
        parts = min(parts, len(starts))
        return [starts[len(starts) * part // parts : len(starts) * (part + 1) // parts] for part in range(parts)]

    def blocks(self, starts: range) -> Iterator[Any]:
        loader = Loader(batch_size=starts.step, **self.options)
        # Both refuse a worker's copy of the dataset that is not the driver's: by its episodes, and by its values.
        loader.load_state_dict({**self.state, "position": starts.start})
        loader._opened.require_same(self.fingerprints, loader._opened.fingerprints)
        yield from map(_table, itertools.islice(loader, len(starts)))


def _table(batch: dict[str, Any]) -> Any:
    arrow = _require("pyarrow")
    tensors = _require("ray.data.extensions").ArrowTensorArray
    return arrow.table(
        {
            name: tensors.from_numpy(values) if getattr(values, "ndim", 1) > 1 else arrow.array(values)
            for name, values in batch.items()
        }
    )


def _datasource(epoch: _Epoch, schema: Any) -> Any:
    """The class is made here because Ray Data is slow to import, and the commands do not need it."""
    data = _require("ray.data")
    metadata = _require("ray.data.block").BlockMetadata

    class EpifeedDatasource(data.Datasource):  # type: ignore[misc, name-defined]
        def estimate_inmemory_data_size(self) -> int:
            return epoch.samples * epoch.sample_bytes

        def get_read_tasks(
            self, parallelism: int, per_task_row_limit: int | None = None, data_context: object = None
        ) -> list[Any]:
            tasks = []
            for starts in epoch.cut(parallelism):
                rows = min(starts.stop, epoch.samples) - starts.start
                known = metadata(num_rows=rows, size_bytes=rows * epoch.sample_bytes, exec_stats=None, input_files=None)
                blocks = functools.partial(epoch.blocks, starts)
                tasks.append(data.ReadTask(blocks, known, schema, per_task_row_limit=per_task_row_limit))
            return tasks

    return EpifeedDatasource()


def _run_tasks(address: str, tasks: list[bytes]) -> Iterator[bytes]:
    """Runs the command's tasks on the cluster, and yields their results in order."""
    ray = _require("ray")
    if not ray.is_initialized():
        _connect(ray, address)
    remote = ray.remote(num_cpus=1)(_run_task)
    waiting = iter(tasks)
    running: collections.deque[Any] = collections.deque()
    try:
        while True:
            # Results wait in the cluster's memory until their turn. The bound is renewed, as a cluster may grow.
            bound = max(2, 2 * int(ray.cluster_resources().get("CPU", 0)))
            for _ in range(_RENEWAL_ROUNDS * bound):
                running.extend(map(remote.remote, itertools.islice(waiting, max(bound - len(running), 0))))
                if not running:
                    return
                yield ray.get(running.popleft())
    except ray.exceptions.RayError as error:
        raise EngineError(f"a task failed on the Ray cluster at {address}: {getattr(error, 'cause', error)}") from error
    finally:
        for task in running:
            # A cluster that has gone cannot be told, and the first error is the one to report.
            with contextlib.suppress(Exception):
                ray.cancel(task)


def _run_task(task: bytes) -> bytes:
    return _native.run_task(task)


def _connect(ray: Any, address: str) -> None:
    if address == "auto":
        address = os.environ.get("RAY_ADDRESS") or address
    # Ray prints notices, such as of a worker's death. The command's results do not pass through `sys.stdout`.
    sys.stdout = sys.stderr
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        host, _, port = address.rpartition(":")
        if port.isdigit() and "://" not in host:
            # Ray itself tries a dead address for many minutes.
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
        ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
    except OSError as error:
        remedy = "start one with `ray start --head`, or give its address as --ray=HOST:PORT"
        raise FileError(f"no Ray cluster answers at {address} ({error}); {remedy}") from error
    except (ValueError, OverflowError) as error:
        raise UsageError(f"{address!r} is not a Ray cluster's address ({error}); give HOST:PORT, or auto") from error
    # Ray's handler is written in Python, so it would not run while the command is in native code.
    if threading.current_thread() is threading.main_thread() and on_sigterm is not None:
        signal.signal(signal.SIGTERM, on_sigterm)


def _require(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UsageError(f"this needs Ray ({error}); install it with `pip install 'ray[data]'`") from error
