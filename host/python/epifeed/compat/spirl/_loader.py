"""What `get_data_loader` returns."""

from collections import deque
from collections.abc import Iterator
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
            return self._from_threads(data)
        return self._from_workers()

    def _begin_pass(self) -> list[list[int]]:
        data = self.dataset
        size = self.batch_size
        epoch = self.dataset._passes.begin_pass()
        order = _native.shuffled(len(data), data.seed, epoch) if data.shuffle else list(range(len(data)))
        return [order[start : start + size] for start in range(0, len(order) - size + 1, size)]

    def _from_threads(self, data: VideoDataset) -> Iterator[AttrDict]:
        def tensors(batch: AttrDict) -> AttrDict:
            made = {key: torch.from_numpy(values) for key, values in batch.items()}
            return AttrDict({key: values.pin_memory() for key, values in made.items()} if self._pins else made)

        pending: deque[Future[AttrDict]] = deque()
        with ThreadPoolExecutor(_BATCHES_AHEAD) as threads:
            for _ in range(self.n_repeat):
                for indices in self._begin_pass():
                    pending.append(threads.submit(lambda make: tensors(make()), data._plan(indices)))
                    if len(pending) > _BATCHES_AHEAD:
                        yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()

    def _from_workers(self) -> Iterator[Any]:
        batches = list[list[int]]()
        workers = self.dataset.n_worker
        loader = torch.utils.data.DataLoader(
            self.dataset,
            batch_sampler=batches,
            num_workers=workers,
            persistent_workers=workers > 0,
            pin_memory=self._pins,
        )
        for _ in range(self.n_repeat):
            batches[:] = self._begin_pass()
            yield from loader

    @property
    def _pins(self) -> bool:
        return self.dataset.device == "cuda" and bool(torch.cuda.is_available())
