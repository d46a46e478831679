"""Fresh draws on every pass, for training scripts that never call `set_epoch`.

The drop-in state, version 1, is what `state_dict` gives for SPiRL, VIMPAC and RDT. It is a dict that JSON can hold:

    version   1. A state of another version is refused.
    epoch     What `set_epoch` was last given, or None if it has not been called.
    passes    How many passes SPiRL's `get_data_loader` has begun, since the last `set_epoch` if there was one.
    counts    For each item, how often it was fetched while no epoch was set.

All numbers are below 2**32. A state loads only into a dataset that has as many items as `counts` has entries. It holds
no seed and nothing that identifies the data.
"""

import contextlib
import ctypes
import operator
from collections.abc import Iterable, Iterator, Mapping
from multiprocessing import context, sharedctypes
from typing import Any, SupportsIndex

import numpy as np

from .._arguments import whole
from .._errors import RangeError, UsageError
from .._ranks import place_in_world

_STATE_VERSION = 1
# The words before the items' counts.
_IS_SET, _EPOCH, _PASSES, _COUNTS = range(4)
# Up to this many items, a loop is faster than NumPy.
_FEW = 16


class Passes:
    """Each item's epoch, in memory that DataLoader workers share, persistent ones too.

    Until `set_epoch` is called, it is the number of times that the item was fetched before.
    """

    def __init__(self, length: int, words: bytes | None = None) -> None:
        self.length = whole("the number of items", length, bits=32)
        self._words: Any = sharedctypes.RawArray(ctypes.c_uint32, _COUNTS + length)
        self._rank = place_in_world(None, None)[0]
        if words is not None:
            ctypes.memmove(self._words, words, len(words))

    def __reduce__(self) -> tuple[Any, ...]:
        # Shared memory can be pickled only on its way to a new process. Any other copy is independent.
        if context.get_spawning_popen() is not None:
            return Passes, (0,), self.__dict__
        return Passes, (self.length, bytes(self._words))

    def items(self, indices: Iterable[SupportsIndex]) -> list[int]:
        numbers = list(map(operator.index, indices))
        length = self.length
        if numbers and not -length <= min(numbers) <= max(numbers) < length:
            raise RangeError(f"there is no item {max(numbers, key=abs)} among {length}")
        return [number % length for number in numbers]

    def fetch(self, items: list[int]) -> tuple[int, list[int]]:
        """Counts a fetch of each item. Returns what keys their draws: one word for all, and one for each."""
        words = self._words
        if words[_IS_SET]:
            epoch = words[_EPOCH] << 32
            return max(words[_PASSES] - 1, 0), [epoch | item for item in items]
        if len(set(items)) == len(items) > _FEW:
            counts = np.frombuffer(words, np.uint32)[_COUNTS:]
            places = np.array(items)
            before = counts[places]
            counts[places] = before + 1
            return self._rank, (before.astype(np.uint64) << np.uint64(32) | places.astype(np.uint64)).tolist()
        keys = []
        for item in items:
            count = words[_COUNTS + item]
            words[_COUNTS + item] = count + 1
            keys.append(count << 32 | item)
        return self._rank, keys

    @contextlib.contextmanager
    def fetching(self, items: list[int]) -> Iterator[tuple[int, list[int]]]:
        """As `fetch`, but items that fail to be made are not counted, so trying again gives the same draws."""
        is_counted = not self._words[_IS_SET]
        keys = self.fetch(items)
        try:
            yield keys
        except BaseException:
            for item in items if is_counted else []:
                self._words[_COUNTS + item] -= 1
            raise

    def set_epoch(self, epoch: int) -> None:
        self._words[:_COUNTS] = [1, whole("epoch", epoch, bits=32), 0]

    def begin_pass(self) -> int:
        """For a loader whose every pass draws afresh, within one epoch too. Returns what keys the pass's order."""
        number: int = self._words[_PASSES]
        self._words[_PASSES] = number + 1
        return (self._rank << 48 ^ int(self._words[_EPOCH]) << 24 ^ number) % 2**64

    def state_dict(self) -> dict[str, Any]:
        words = self._words[:]
        epoch = words[_EPOCH] if words[_IS_SET] else None
        return {"version": _STATE_VERSION, "epoch": epoch, "passes": words[_PASSES], "counts": words[_COUNTS:]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if state.get("version") != _STATE_VERSION or not {"epoch", "passes", "counts"} <= state.keys():
            raise UsageError("this is not a drop-in's state, or it is a later epifeed's; upgrade epifeed")
        if len(state["counts"]) != self.length:
            raise UsageError(f"the state is of {len(state['counts'])} items, and this dataset has {self.length}")
        self._words[:] = [state["epoch"] is not None, state["epoch"] or 0, state["passes"], *state["counts"]]


class Seeded:
    """The methods that the datasets for SPiRL, VIMPAC and RDT add to the original's.

    Until `set_epoch` is first called, an item draws afresh each time that it is fetched, and each rank draws
    differently. DataLoader workers share the epoch and the counts of fetches, whether they are forked or spawned, and
    persistent or not.
    """

    _passes: Passes

    def set_epoch(self, epoch: int) -> None:
        """From now on an item depends on the seed, this epoch and its index alone, in running workers too."""
        self._passes.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The epoch, and how often each item was fetched. It is JSON-able.

        Items that were prefetched count as fetched, so save between passes to resume exactly.
        """
        return self._passes.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._passes.load_state_dict(state)
