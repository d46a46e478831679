"""Batches in a seeded order."""

import json
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal

from . import _native
from ._arguments import PathLike, RecipeLike, disk, to_json, whole
from ._errors import UsageError, warn
from ._feed import Feed, Opened, loader_workers
from ._ranks import place_in_world, require_same_place


class Loader(Feed):
    """Iterates over one epoch's batches; the next pass is the next epoch. Use it in place of a DataLoader.

    A batch is a dict of arrays with the batch axis first, and text as a list of `str`. It is yours to
    keep and change.

    A batch counts only once the loop has it. If it cannot be made, if `transform` or pinning fails, if a warning is
    raised as an error, or if Ctrl-C comes first, the state stays at that batch, and the same iterator makes it again.
    A StopIteration from `transform` becomes a RuntimeError.

    Args:
        path: A dataset in any format that epifeed reads, or for a mixture the folder that its paths start from.
        recipe: A dict, or the path of a TOML or JSON file. None gives one step of every field.
        batch_size: Samples in each of this rank's batches.
        seed: Keys the order and the random choices. Give every rank the same.
        shuffle: False gives the stored order.
        drop_last: Drop an epoch's last step if it is not full. Otherwise a lone rank's last batch is
            short, and several ranks fill theirs from the start of the order.
        threads: For reading and decoding. None is this process's share of the cores.
        cache_bytes: The budget for decoded pictures. None is a quarter of this process's share of the memory.
        rank, world_size: None takes them from torch.distributed or from RANK and WORLD_SIZE, or else 0 and 1.
            `world_size=1` alone reads the whole epoch on any rank. RANK=-1 with a WORLD_SIZE of 1 or -1 means a lone
            process, and other values that name no rank are refused.
        engine: "native", or "wasm" to run the core in a sandbox. Both give the same bytes.
        output: "numpy" or "torch".
        transform: Called on each batch, in the iterating thread. Its result is what the loop gets.
        each_once: For evaluation: several ranks do not fill the last step, and so may differ by one batch.
        pin_memory: With output="torch", copy each batch to page-locked memory in the iterating thread, so that
            `tensor.to(device, non_blocking=True)` need not wait. Without CUDA it warns once and gives ordinary tensors.
        max_substitutions: How many samples with damaged or missing data may be replaced before the loader stops.
        disk_cache: A folder on a local disk that keeps decoded pictures for all epochs, ranks and runs. None is what
            EPIFEED_DISK_CACHE names, if anything.
        disk_cache_bytes: The most that the folder may hold. None is half of the room on its disk, and 0 turns it off.
    """

    # Lightning reads this from whatever has a `sampler`.
    batch_sampler = None
    # For pickles that lack it.
    _found_its_rank = False

    def __init__(
        self,
        path: PathLike,
        recipe: RecipeLike = None,
        batch_size: int = 32,
        seed: int = 0,
        shuffle: bool = True,
        drop_last: bool = False,
        threads: int | None = None,
        cache_bytes: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        engine: Literal["native", "wasm"] = "native",
        output: Literal["numpy", "torch"] = "numpy",
        transform: Callable[[dict[str, Any]], Any] | None = None,
        each_once: bool = False,
        pin_memory: bool = False,
        max_substitutions: int = 0,
        disk_cache: PathLike | None = None,
        disk_cache_bytes: int | None = None,
    ) -> None:
        if output not in ("numpy", "torch"):
            raise UsageError(f'output must be "numpy" or "torch", not {output!r}')
        if transform is not None and not callable(transform):
            raise UsageError(f"transform must be a function of a batch, not {transform!r}")
        if output == "torch":
            _torch_converter(pin_memory=False)
        elif pin_memory:
            raise UsageError('pin_memory needs output="torch"')
        self._pins = bool(pin_memory) and sys.modules["torch"].cuda.is_available()
        if pin_memory and not self._pins:
            warn("pin_memory does nothing, as there is no CUDA device")
        self._output = output
        self._transform = transform
        self._found_its_rank = rank is None
        rank, self._world_size = place_in_world(rank, world_size)
        self._found_its_world = world_size is None
        self._schedule = (
            whole("batch_size", batch_size, least=1, bits=32),
            whole("seed", seed),
            bool(shuffle),
            bool(drop_last),
            rank,
            self._world_size,
            bool(each_once),
            whole("max_substitutions", max_substitutions),
        )
        self._opened = Opened(path, recipe, engine, threads, cache_bytes, disk(disk_cache, disk_cache_bytes))
        self._native = _native.Loader(self._opened.native, self._schedule)

    def _begin_evaluation(self) -> None:
        batch_size, seed, _shuffle, _drop_last, rank, world_size, _each_once, _substitutions = self._schedule
        self._schedule = (batch_size, seed, False, False, rank, world_size, True, 0)
        self._native = _native.Loader(self._opened.native, self._schedule)

    def __len__(self) -> int:
        """The batches in a whole epoch: the same on every rank, unless `each_once`."""
        return self._native.batches()

    def __iter__(self) -> Iterator[Any]:
        if self._found_its_world and loader_workers() > 1:
            raise UsageError(
                "every DataLoader worker would give the same batches; iterate the Loader directly, as it has threads "
                "of its own, or give the DataLoader an epifeed.Dataset"
            )
        if self._found_its_world:
            require_same_place(self._schedule[4] if self._found_its_rank else None, self._world_size)
        transforms: list[Callable[[Any], Any]] = []
        if self._output == "torch":
            transforms.append(_torch_converter(self._pins))
        if self._transform is not None:
            transforms.append(self._transform)
        return self._native.begin_pass(transforms)

    @property
    def sampler(self) -> "Loader":
        """The loader itself, for trainers that call `loader.sampler.set_epoch`."""
        return self

    @property
    def threads(self) -> int:
        """As given, or as chosen for this process."""
        return self._opened.native.resources()[0]

    @property
    def cache_bytes(self) -> int:
        """As given, or as chosen for this process."""
        return self._opened.native.resources()[1]

    @property
    def substitutions(self) -> list[dict[str, Any]]:
        """The `epoch`, `position`, `sample`, `substitute` and `error` of each sample that has been replaced."""
        substitutions: list[dict[str, Any]] = json.loads(self._native.substitutions())
        return substitutions

    def report(self) -> dict[str, Any]:
        """What `epifeed bench --json` gives, for this run so far: the loop's wait, the stages, and the caches' hits.

        Times count from the first request for a batch, except for `opening_seconds`, which comes before that.
        `first_batch_seconds` and `first_epoch_seconds` are None until a batch and an epoch's worth have come.
        `samples` and `seconds` go up to the latest batch that was handed out, and `waited_seconds` is a part of
        `seconds`. The stages, frames and hits include the batches that were made ahead, and `thread_seconds` adds up
        all threads.

        `memory_cache` counts pictures and large rows. `disk_cache` counts those that were not in memory, and is None
        without a disk cache. In both, `bytes` is the budget and not what the cache holds.
        """
        report: dict[str, Any] = json.loads(self._native.report())
        return report

    def set_epoch(self, epoch: int) -> None:
        """Makes the next pass that epoch. After `load_state_dict`, the loaded epoch keeps its position."""
        self._native.set_epoch(whole("epoch", epoch))

    def state_dict(self) -> dict[str, Any]:
        """How far the run has come: small, JSON-able, and the same on every rank."""
        state: dict[str, Any] = json.loads(self._native.state())
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass go on from `state`, whatever the batch and world size were then.

        A state with another seed, `shuffle`, recipe or set of episodes is refused, and the error names what differs,
        such as `fields.action.offsets`. Datasets are told apart by their episodes' numbers and lengths and by the
        samples' shapes, and not by their values or statistics.
        """
        self._native.load_state(to_json("the state", state))

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_native": self.state_dict()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._native = _native.Loader(self._opened.native, self._schedule)
        self.load_state_dict(state["_native"])

    def __repr__(self) -> str:
        return f"epifeed.Loader({self._opened.path!r}, {len(self)} batches of {self._schedule[0]})"


def _torch_converter(pin_memory: bool) -> Callable[[dict[str, Any]], dict[str, Any]]:
    try:
        from torch import from_numpy
    except ImportError as error:
        raise UsageError(f'output="torch" needs PyTorch ({error}); install it, or use output="numpy"') from error

    def pinned(values: Any) -> Any:
        return from_numpy(values).pin_memory()

    convert = pinned if pin_memory else from_numpy

    def to_torch(batch: dict[str, Any]) -> dict[str, Any]:
        return {name: values if type(values) is list else convert(values) for name, values in batch.items()}

    return to_torch
