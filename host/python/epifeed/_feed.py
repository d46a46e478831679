"""What `Dataset` and `Loader` share: an open dataset that survives forks and pickling."""

import json
import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arguments import PathLike, RecipeLike, absolute, recipe_json, resources, whole
from ._ranks import local_ranks


class Opened:
    """A native dataset. It is pickled as its path and resolved recipe, so statistics are not computed again."""

    def __init__(
        self, path: PathLike, recipe: RecipeLike, engine: str, threads: int | None, cache_bytes: int | None
    ) -> None:
        self.path = absolute(path)
        self._settings = (str(engine), *resources(threads, cache_bytes), local_ranks())
        self._open(recipe_json(recipe))

    def _open(self, recipe: str) -> None:
        self._whole = self._share = _native.Dataset(self.path, recipe, *self._settings)
        self._sharer: tuple[int, int] = (os.getpid(), 1)

    @property
    def native(self) -> _native.Dataset:
        """In a DataLoader worker, it takes only that worker's share of the cores and memory."""
        workers = loader_workers()
        if workers and self._sharer != (os.getpid(), workers):
            self._share = self._whole.for_worker(workers)
            self._sharer = (os.getpid(), workers)
        return self._share

    def __getstate__(self) -> tuple[Any, ...]:
        return self.path, self._settings, self._whole.resolved_recipe()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.path, self._settings, recipe = state
        self._open(recipe)


def loader_workers() -> int:
    """How many workers this process's DataLoader has, or 0 outside a worker."""
    data = sys.modules.get("torch.utils.data")
    worker = data.get_worker_info() if data else None
    return 0 if worker is None else int(worker.num_workers)


class Feed:
    _opened: Opened

    @property
    def recipe(self) -> dict[str, Any]:
        """The recipe with its statistics and filters resolved. Save it with a checkpoint to keep them."""
        recipe: dict[str, Any] = json.loads(self._opened.native.resolved_recipe(), object_hook=_without_nulls)
        return recipe

    def normalize(self, field: str, values: Any, dataset: int | None = None) -> Any:
        """Applies the field's normalisation to values with any leading axes, such as a robot's live state.

        A mixture needs the index of the one `dataset` whose statistics apply.
        """
        index = _dataset_index(dataset)
        are_bytes = str(getattr(values, "dtype", "")).endswith("uint8")
        return _in_float64(values, lambda array: self._opened.native.normalize(field, array, index, are_bytes))

    def unnormalize(self, field: str, values: Any, dataset: int | None = None) -> Any:
        """Undoes the field's normalisation, such as for a policy's output, and drops any padding from `width`.

        A torch tensor comes back as one on the same device, without gradients. The result is float32
        unless `values` is float64. Relative values stay relative.
        """
        index = _dataset_index(dataset)
        return _in_float64(values, lambda array: self._opened.native.unnormalize(field, array, index))


def _dataset_index(dataset: int | None) -> int | None:
    return None if dataset is None else whole("dataset", dataset, bits=32)


def _in_float64(values: Any, convert: Callable[[NDArray[np.float64]], NDArray[np.float64]]) -> Any:
    """Passes an array or a tensor through `convert`, and gives the result the same kind."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(values, torch.Tensor):
        converted = torch.from_numpy(convert(values.detach().cpu().double().numpy()))
        return (converted if values.dtype == torch.float64 else converted.float()).to(values.device)
    dtype = np.float64 if np.asarray(values).dtype == np.float64 else np.float32
    return convert(np.array(values, np.float64)).astype(dtype)


def _without_nulls(table: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if value is not None}
