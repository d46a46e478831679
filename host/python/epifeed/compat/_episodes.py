"""What the drop-ins share: episodes bound to a recipe, and the check of a subclass's methods."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._arguments import Disk, still_usable, to_json
from .._arrays import as_bytes, from_bytes
from .._errors import UsageError, changed_data
from .._feed import loader_workers, time_for_worker


class Episodes:
    """Opens its files when first needed, and again after being pickled or closed, unless they have changed."""

    def __init__(self, kind: str, paths: list[str], *arguments: Any, disk: Disk = (None, None)) -> None:
        self._opening = (kind, paths, *arguments)
        self._disk = disk
        self._digest: str | None = None
        # A recipe, and the fingerprints of its samples.
        self._samples: tuple[Mapping[str, Any], list[str]] | None = None
        self._pinned_at: int | None = None
        self.close()

    def close(self) -> None:
        self._recording: _native.Recording | None = None
        self._bound: tuple[Any, _native.Dataset] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        if self._samples is None and self._bound is not None:
            (recipe, _), bound = self._bound
            self._samples = recipe, bound.fingerprints()
        pinned_at = None if self._bound is None else time_for_worker(self._bound[1])
        state = {"_digest": self._digest, "_samples": self._samples, "_pinned_at": pinned_at, "_disk": self._disk}
        return Episodes, self._opening, state

    @property
    def recording(self) -> _native.Recording:
        if self._recording is None:
            self._recording = self._open()
        return self._recording

    def _open(self) -> _native.Recording:
        kind, paths, *arguments = self._opening
        opener: Callable[..., _native.Recording] = getattr(_native.Recording, f"of_{kind}")
        recording = opener(paths, *arguments, self._disk if self._digest is None else still_usable(self._disk))
        name = paths[0] if len(paths) == 1 else os.path.dirname(os.path.commonprefix(paths))
        digest = recording.episodes_digest()
        if self._digest not in (None, digest):
            raise changed_data(name)
        self._digest = digest
        if self._samples is not None:
            recipe, fingerprints = self._samples
            bound = _bind(recording, recipe)
            bound.pin_at(self._pinned_at)
            if bound.fingerprints() != fingerprints:
                raise changed_data(name)
            self._bound = (recipe, (os.getpid(), 0)), bound
        return recording

    def bind(self, recipe: Mapping[str, Any]) -> _native.Dataset:
        """In a DataLoader worker, it takes only that worker's share of the cores and memory."""
        recording = self.recording
        sharer = (os.getpid(), loader_workers())
        if self._bound is None or self._bound[0][0] != recipe:
            self._bound = (recipe, (os.getpid(), 0)), _bind(recording, recipe)
        if self._bound[0][1] != sharer and sharer[1]:
            self._bound = (recipe, sharer), self._bound[1].for_worker(sharer[1])
        return self._bound[1]

    def read(self, field: str, episode: int) -> NDArray[Any]:
        dtype, shape, values = self.recording.read(field, episode)
        return from_bytes(dtype, shape, values)


def _bind(recording: _native.Recording, recipe: Mapping[str, Any]) -> _native.Dataset:
    """Beside a recipe's keys there may be `stacked`: cameras that come as one array `images`, if they are alike."""
    keys = {key: value for key, value in recipe.items() if key != "stacked"}
    return recording.bind(to_json("the settings", keys), recipe.get("stacked", []))


def picks(samples: Sequence[int], keys: Sequence[int]) -> NDArray[np.uint64]:
    return np.ascontiguousarray(np.array([samples, keys], np.uint64).T)


def of_arrays(name: str, arrays: Mapping[str, Any]) -> _native.Recording:
    """One episode of arrays, each with a row a step."""
    return _native.Recording.of_arrays(name, flattened(name, arrays), 1)


def flattened(name: str, arrays: Mapping[str, Any]) -> list[tuple[str, str, list[int], NDArray[np.uint8]]]:
    described = []
    for key, values in arrays.items():
        array = np.asarray(values)
        if array.dtype.kind not in "biuf":
            raise UsageError(f"{name}: {key!r} is not an array of numbers")
        described.append(as_bytes(key, array))
    return described


def overrides(instance: object, name: str) -> bool:
    """Whether a class outside this package defines the method that the instance would use."""
    owner = next((cls for cls in type(instance).__mro__ if name in vars(cls)), None)
    return owner is not None and not owner.__module__.startswith(f"{__package__}.")


def refuse_overrides(instance: object, names: Iterable[str]) -> None:
    """These methods of the original have no counterpart here, and an override must not be ignored."""
    for name in names:
        if overrides(instance, name):
            raise UsageError(
                f"{type(instance).__name__} overrides {name}, which epifeed does natively and would never call; "
                "change the item in __getitem__ instead, or keep the original's class"
            )
