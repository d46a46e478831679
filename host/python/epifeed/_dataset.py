"""Samples by index."""

import ctypes
import operator
from collections.abc import Sequence
from multiprocessing import context, sharedctypes
from typing import Any, Literal, SupportsIndex

from ._arguments import PathLike, RecipeLike, disk, whole
from ._errors import RangeError
from ._feed import Feed, Opened


class SharedEpoch:
    """An epoch number that DataLoader workers see change, persistent ones too."""

    def __init__(self, value: int = 0) -> None:
        self.cell = sharedctypes.RawValue(ctypes.c_uint64, value)

    def __reduce__(self) -> tuple[Any, ...]:
        # Shared memory can be pickled only on its way to a new process. Any other copy is independent.
        shared = {"cell": self.cell} if context.get_spawning_popen() is not None else None
        return SharedEpoch, (self.cell.value,), shared


class Dataset(Feed):
    """A map-style dataset, which works under a PyTorch DataLoader. `Loader` is faster, as it knows what comes next.

    Its samples are in stored order, unless the recipe is weighted. Under a DataLoader, each worker has its own memory
    cache, and reads its own copy of the small columns that it touches.

    Args:
        path: A dataset in any format that epifeed reads.
        recipe: A dict, or the path of a TOML or JSON file. None gives one step of every field.
        seed: Keys the random choices, with the epoch.
        engine: "native", or "wasm" to run the core in a sandbox. Both give the same bytes.
        threads: For decoding. None is this process's share of the cores.
        cache_bytes: The budget for decoded pictures. None is a quarter of this process's share of the memory.
        disk_cache: A folder on a local disk that keeps decoded pictures for all epochs, ranks and runs. None is what
            EPIFEED_DISK_CACHE names, if anything.
        disk_cache_bytes: The most that the folder may hold. None is half of the room on its disk, and 0 turns it off.
    """

    def __init__(
        self,
        path: PathLike,
        recipe: RecipeLike = None,
        seed: int = 0,
        engine: Literal["native", "wasm"] = "native",
        threads: int | None = None,
        cache_bytes: int | None = None,
        disk_cache: PathLike | None = None,
        disk_cache_bytes: int | None = None,
    ) -> None:
        self._seed = whole("seed", seed)
        self._opened = Opened(path, recipe, engine, threads, cache_bytes, disk(disk_cache, disk_cache_bytes))
        self._length = self._opened.native.samples()
        self._epoch = SharedEpoch()

    def _begin_evaluation(self) -> None:
        self._length = self._opened.native.samples()
        self._epoch = SharedEpoch()

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: SupportsIndex) -> dict[str, Any]:
        """A dict of NumPy arrays, with text as `str`."""
        return self._items([index])[0]

    def __getitems__(self, indices: Sequence[SupportsIndex]) -> list[dict[str, Any]]:
        """Several items in one call, which a DataLoader uses."""
        if type(self).__getitem__ is not Dataset.__getitem__:
            return [self[index] for index in indices]
        return self._items(indices)

    def _items(self, indices: Sequence[SupportsIndex]) -> list[dict[str, Any]]:
        numbers = [operator.index(index) for index in indices]
        for number in numbers:
            if not -self._length <= number < self._length:
                raise RangeError(f"there is no sample {number} among {self._length}")
        batch = self._opened.native.get([n % self._length for n in numbers], self._seed, self._epoch.cell.value)
        return [
            {name: values[row] if isinstance(values, list) else values[row, ...] for name, values in batch.items()}
            for row in range(len(numbers))
        ]

    def set_epoch(self, epoch: int) -> None:
        """Changes the random choices of every item, in running DataLoader workers too, even persistent ones."""
        self._epoch.cell.value = whole("epoch", epoch)

    def __repr__(self) -> str:
        return f"epifeed.Dataset({self._opened.path!r}, {self._length} samples)"
