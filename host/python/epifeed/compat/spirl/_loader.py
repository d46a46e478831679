"""What `get_data_loader` returns."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch

from ... import _native
from .._episodes import overrides
from ._base import AttrDict, Dataset
from ._video import VideoDataset

_BATCHES_AHEAD = 2


class RepeatedLoader:
    """Threads make the batches. Only a user's own Python runs in `n_worker` processes."""

    def __init__(self, dataset: Dataset, batch_size: int, n_repeat: int) -> None:
        self.dataset = dataset
        self.batch_size = batch_size
        self.n_repeat = n_repeat

    def __len__(self) -> int:
        return len(self.dataset) // self.batch_size * self.n_repeat

    def __iter__(self) -> Iterator[Any]:
        data = self.dataset
        if isinstance(data, VideoDataset) and not data._calls_back and not overrides(data, "__getitem__"):
            return _FromThreads(self, data)
        return _FromWorkers(self)


class _Batches(Iterator[Any]):
    """A generator would end with its first error, and lose the rest. These go on with the batch that failed."""

    def __init__(self, loader: RepeatedLoader) -> None:
        self._data = loader.dataset
        self._batch_size = loader.batch_size
        self._passes_left = loader.n_repeat
        self._pins = loader.dataset.device == "cuda" and bool(torch.cuda.is_available())
        self._waiting: deque[list[int]] = deque()

    def _has_waiting(self) -> bool:
        """Begins the next pass, if this one has no more batches."""
        data = self._data
        size = self._batch_size
        while not self._waiting and self._passes_left:
            epoch = data._passes.begin_pass()
            order = _native.shuffled(len(data), data.seed, epoch) if data.shuffle else list(range(len(data)))
            self._waiting.extend(order[start : start + size] for start in range(0, len(order) - size + 1, size))
            self._passes_left -= 1
        return bool(self._waiting)


class _FromThreads(_Batches):
    def __init__(self, loader: RepeatedLoader, data: VideoDataset) -> None:
        super().__init__(loader)
        self._plan = data._plan
        self._threads = ThreadPoolExecutor(_BATCHES_AHEAD)
        self._started: deque[tuple[Callable[[], AttrDict], Future[AttrDict]]] = deque()
        self._has_failed = False

    def __next__(self) -> AttrDict:
        while len(self._started) <= _BATCHES_AHEAD and self._has_waiting():
            make = self._plan(self._waiting[0])
            self._started.append((make, self._threads.submit(_tensors, make, self._pins)))
            self._waiting.popleft()
        if not self._started:
            self._threads.shutdown()
            raise StopIteration
        make, future = self._started[0]
        try:
            batch = _tensors(make, self._pins) if self._has_failed else future.result()
        except BaseException:
            self._has_failed = True
            raise
        self._has_failed = False
        self._started.popleft()
        return batch


def _tensors(make: Callable[[], AttrDict], pins: bool) -> AttrDict:
    made = {key: torch.from_numpy(values) for key, values in make().items()}
    return AttrDict({key: values.pin_memory() for key, values in made.items()} if pins else made)


class _FromWorkers(_Batches):
    def __init__(self, loader: RepeatedLoader) -> None:
        super().__init__(loader)
        workers = self._data.n_worker
        self._sampler: list[list[int]] = []
        self._loader = torch.utils.data.DataLoader(
            self._data,
            batch_sampler=self._sampler,
            num_workers=workers,
            persistent_workers=workers > 0,
            pin_memory=self._pins,
        )
        self._running: Iterator[Any] | None = None

    def __next__(self) -> Any:
        if not self._has_waiting():
            raise StopIteration
        # A DataLoader skips a batch that has failed, so it is kept only if this one succeeds.
        running = self._running
        self._running = None
        if running is None:
            self._sampler[:] = self._waiting
            running = iter(self._loader)
        try:
            batch = next(running)
        except StopIteration as error:
            raise RuntimeError("the dataset raised StopIteration") from error
        self._waiting.popleft()
        self._running = running if self._waiting else None
        return batch
