"""What `Dataset` and `Loader` share: an open dataset that survives forks and pickling."""

import json
import os
import sys
from collections.abc import Callable
from multiprocessing import context
from typing import Any, TypeVar

from . import _native
from ._arguments import Disk, PathLike, RecipeLike, anchored, recipe_json, resources, still_usable, whole
from ._arrays import in_float64
from ._errors import UsageError, changed_data
from ._processor import Processor
from ._ranks import local_ranks

FeedT = TypeVar("FeedT", bound="Feed")


class Opened:
    """A native dataset. It is pickled as its path and resolved recipe, so statistics are not computed again.

    The pickle has fingerprints too, and a copy that would give other samples is refused.
    """

    def __init__(
        self, path: PathLike, recipe: RecipeLike, engine: str, threads: int | None, cache_bytes: int | None, disk: Disk
    ) -> None:
        self.path = anchored(path)
        self._settings = (str(engine), *resources(threads, cache_bytes), local_ranks())
        self._disk = disk
        self._open(recipe_json(recipe))

    def _open(self, recipe: str) -> None:
        self._recipe = recipe
        # Resolving keeps only the chosen episodes, so the other parts must be found from this one.
        self._given_recipe = recipe
        self._fingerprints: list[str] | None = None
        self._pinned_at: int | None = None
        self._share: tuple[tuple[int, int], _native.Dataset] | None = None
        self._whole: _native.Dataset | None = _native.Dataset(self.path, self._recipe, *self._settings, self._disk)

    def evaluation(self, part: str | None) -> "Opened":
        if part is not None and not isinstance(part, str):
            raise UsageError(f'part must be a name such as "validation", not {part!r}')
        other = object.__new__(Opened)
        other.path = self.path
        other._settings = self._settings
        other._disk = still_usable(self._disk)
        other._open(_native.evaluation_recipe(self._given_recipe, self.native.resolved_recipe(), part))
        return other

    @property
    def native(self) -> _native.Dataset:
        """In a DataLoader worker, it takes only that worker's share of the cores and memory."""
        if self._whole is None:
            self._whole = self._reopen()
        workers = loader_workers()
        if not workers:
            return self._whole
        sharer = (os.getpid(), workers)
        if self._share is None or self._share[0] != sharer:
            self._share = sharer, self._whole.for_worker(workers)
        return self._share[1]

    @property
    def fingerprints(self) -> list[str]:
        if self._fingerprints is None:
            self._fingerprints = self.native.fingerprints()
        return self._fingerprints

    def _reopen(self) -> _native.Dataset:
        try:
            whole = _native.Dataset(self.path, self._recipe, *self._settings, still_usable(self._disk))
        except UsageError as error:
            raise UsageError(
                f"{self.path}: the dataset no longer opens as it did when it was pickled ({error}); "
                "if the data has changed, make the dataset anew"
            ) from error
        whole.pin_at(self._pinned_at)
        if self._fingerprints is not None:
            self.require_same(self._fingerprints, whole.fingerprints())
        return whole

    def require_same(self, expected: list[str], found: list[str]) -> None:
        """Compares fingerprints, and names the first dataset that differs."""
        for position, (then, now) in enumerate(zip(expected, found, strict=True)):
            if then != now:
                members = json.loads(self._recipe).get("datasets")
                raise changed_data(f"{self.path}: {members[position]['path']}" if members else self.path)

    def __getstate__(self) -> tuple[Any, ...]:
        recipe = self.native.resolved_recipe()
        settings = (*self._settings, self._disk)
        return (
            self.path,
            settings,
            recipe,
            self.fingerprints,
            is_spawning(),
            time_for_worker(self.native),
            self._given_recipe,
        )

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.path, settings, self._recipe, *rest = state
        # Earlier pickles have no disk cache among their settings.
        self._settings, self._disk = settings[:4], (*settings[4:], (None, None))[0]
        # The pickles of version 0.1.0 end with the recipe.
        self._fingerprints, is_for_new_process, self._pinned_at = rest[:3] or (None, False, None)
        self._given_recipe = rest[3] if len(rest) > 3 else self._recipe
        self._share = None
        # A worker that fails while it is unpickled only dies. At its first item, the error reaches the training loop.
        self._whole = None if is_for_new_process else self._reopen()


def is_spawning() -> bool:
    """Whether what is being pickled goes to a new process of this run."""
    return context.get_spawning_popen() is not None


def time_for_worker(dataset: _native.Dataset | _native.Group) -> int | None:
    """A worker must find the files that were opened. Any other pickle may be loaded beside a copy of them."""
    return dataset.pinned_at() if is_spawning() else None


def loader_workers() -> int:
    """How many workers this process's DataLoader has, or 0 outside a worker."""
    data = sys.modules.get("torch.utils.data")
    worker = data.get_worker_info() if data else None
    return 0 if worker is None else int(worker.num_workers)


class _Overridable:
    """A property that a subclass may assign to, since datasets often keep an `info` or `episodes` of their own."""

    def __init__(self, get: Callable[[Any], Any]) -> None:
        self._get = get
        self.__doc__ = get.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else self._get(instance)


class Feed:
    """The members that `Dataset` and `Loader` share. A subclass may assign its own `info` or `episodes`.

    A pickle opens its path again, as a spawned DataLoader worker does in every epoch. If the data has changed, it
    raises a ValueError that names the dataset, so a `split` never moves unnoticed. An unchanged copy at the same path
    works, on another machine too, and so do added episodes that change nothing of what the recipe chooses. On the Hub,
    it opens the same commit.

    The check compares the number, length and name of every episode in use, and the bytes of 32 samples that are spread
    over the data, or of 256 if they have no pictures. A mixture's datasets divide those samples, and each gets at least
    one. They are read at the first pickling and at each loading. A spawned worker, like a forked one, also refuses any
    file on disk that has changed since the dataset was opened. Any other pickle may meet a copy whose files have new
    times, so it misses a change of values that touches none of those samples.
    """

    _opened: Opened

    @_Overridable
    def info(self) -> Any:
        """What `epifeed inspect --json` prints of the whole dataset. For a mixture, a list with one for each."""
        return self._by_dataset(json.loads(self._opened.native.info()))

    @_Overridable
    def episodes(self) -> Any:
        """The stored numbers of the episodes that the recipe chose. For a mixture, a list of them for each dataset."""
        return self._by_dataset(self._opened.native.episodes())

    def _by_dataset(self, entries: list[Any]) -> Any:
        return entries if self._opened.native.is_mixture() else entries[0]

    def evaluation(self: FeedT, part: str | None = None) -> FeedT:
        """The same fields, shapes and statistics, with every sample once and in stored order, and nothing random.

        `part` is a part of the recipe's `split`, such as "validation", or another of the dataset's masks. Without it,
        the episodes are the same. The recipe's `episodes`, `filter`, `mix` and `limit` apply to that part as they did
        to training. A resolved recipe lists only the episodes that passed a filter on tasks, columns or a mask, so take
        other parts from the recipe as you wrote it.

        The result does not depend on the seed or the epoch. A subclass keeps its class and attributes. A `Loader` keeps
        its batch size, ranks, `output` and `transform`, and has `each_once`, so it neither drops nor replaces a sample.

        A mixture's datasets come one after another. One with neither `split` nor `filter.mask` gives no samples to a
        `part`, which a warning says, and `dataset_index` keeps its numbering.
        """
        other = object.__new__(type(self))
        other.__dict__.update(self.__dict__, _opened=self._opened.evaluation(part))
        other._begin_evaluation()
        return other

    def _begin_evaluation(self) -> None:
        """Replaces what a copy must not share with the feed that it was made from."""
        raise NotImplementedError

    def processor(self, dataset: int | None = None) -> Processor:
        """The recipe's work for a robot, to save with a checkpoint. A mixture needs the robot's `dataset`."""
        return Processor(self._opened.native.processor(_dataset_index(dataset)))

    @property
    def recipe(self) -> dict[str, Any]:
        """The recipe with its statistics and filters resolved. Save it with a checkpoint to keep them."""
        recipe: dict[str, Any] = json.loads(self._opened.native.resolved_recipe(), object_hook=_without_nulls)
        return recipe

    def normalize(self, field: str, values: Any, dataset: int | None = None) -> Any:
        """Applies the field's normalisation to values with any leading axes, such as a robot's live state.

        It applies `subtract` and `divide` too, but not `relative`, `poses`, `width` or `slots`. For a picture field, it
        takes uint8 levels or floats from 0 to 1. The result has the same kind and dtype as that of `unnormalize`.

        A mixture needs the index of the one `dataset` whose statistics apply, so first select the rows of a batch that
        have that `dataset_index`.
        """
        index = _dataset_index(dataset)
        are_bytes = str(getattr(values, "dtype", "")).endswith("uint8")
        return in_float64(values, lambda array: self._opened.native.normalize(field, array, index, are_bytes))

    def unnormalize(self, field: str, values: Any, dataset: int | None = None) -> Any:
        """Undoes the field's normalisation, such as for a policy's output, and drops any padding from `width`.

        A torch tensor comes back as one on the same device, without gradients. The result is float32
        unless `values` is float64. Relative values stay relative; a `processor` undoes that too.

        `subtract` and `divide` are undone as well, but not `poses`. Values that `slots` has placed come back in stored
        order. A picture field gives floats from 0 to 1.
        """
        index = _dataset_index(dataset)
        return in_float64(values, lambda array: self._opened.native.unnormalize(field, array, index))


def _dataset_index(dataset: int | None) -> int | None:
    return None if dataset is None else whole("dataset", dataset, bits=32)


def _without_nulls(table: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if value is not None}
