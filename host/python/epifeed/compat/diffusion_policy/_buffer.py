"""Diffusion Policy's `ReplayBuffer`, for reading, copying and saving."""

import contextlib
import json
import operator
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, NoReturn, TypeVar

import numpy as np
from numpy.typing import NDArray

from ... import _native
from ..._arguments import PathLike, absolute, anchored, disk
from ..._errors import DataError, MissingKeyError, RangeError, UsageError, warn
from . import _stores
from ._arrays import Archive, Array, Group, new_layout, write_array

Self = TypeVar("Self", bound="ReplayBuffer")
Chunks = Mapping[str, tuple[int, ...]] | tuple[int, ...] | None

_ENDS = "meta/episode_ends"
# Each array keeps its own compressor. None would mean no compressor.
_OWN: Mapping[str, Any] = {}


def _leaves(path: str, group: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in group.items():
        yield from _leaves(f"{path}/{key}", value) if isinstance(value, Mapping) else [(f"{path}/{key}", value)]


def _in_memory(value: Any) -> Any:
    return {key: _in_memory(part) for key, part in value.items()} if isinstance(value, Mapping) else np.asarray(value)


def _recording(*_: object, **__: object) -> NoReturn:
    raise NotImplementedError("epifeed reads and converts; record with diffusion_policy's own ReplayBuffer")


class ReplayBuffer:
    """Arrays with a row a step under `data`, and each episode's end row in `meta/episode_ends`.

    A buffer on disk is pickled as its path. When the pickle is first read from, it compares the episodes' ends and 32
    rows of each array with what they were, and raises a ValueError if they differ. Added episodes are accepted. In a
    spawned worker, it also refuses any chunk that has been written since the buffer was opened.

    Args:
        root: A dict with those two dicts of NumPy arrays, or a zarr 2 group.
    """

    add_episode = drop_episode = pop_episode = extend = update_meta = staticmethod(_recording)
    create_empty_zarr = create_empty_numpy = staticmethod(_recording)

    def __init__(self, root: Any) -> None:
        if hasattr(root, "store") and not isinstance(root, Group):
            root = Group(Archive(root.store, root.path))
        self.root = root
        place = root.archive.place if isinstance(root, Group) else None
        where = f"{place}: " if isinstance(place, str) else ""
        if "data" not in root or "episode_ends" not in root.get("meta", ()):
            raise DataError("a replay buffer needs `data` and `meta/episode_ends`")
        ends = np.asarray(self.meta["episode_ends"])
        if ends.ndim != 1 or (ends % 1).any():
            raise DataError("episode_ends must have one axis, with a whole number for each episode")
        if (self.episode_lengths < 0).any():
            raise DataError(f"{where}episode_ends decreases; store each episode's end row, in ascending order")
        for path, values in _leaves("data", self.data):
            try:
                shape = values.shape
            except DataError:
                continue  # An array of another type than numbers is refused when it is asked for.
            if shape[:1] != (self.n_steps,):
                cause = f"episode_ends stops at row {self.n_steps}, but {path} has the shape {shape}"
                raise DataError(f"{where}{cause}; cut the arrays and episode_ends to the last whole episode")

    @classmethod
    def create_from_path(
        cls: type[Self],
        zarr_path: PathLike,
        mode: str = "r",
        *,
        threads: int | None = None,
        cache_bytes: int | None = None,
        disk_cache: PathLike | None = None,
        disk_cache_bytes: int | None = None,
    ) -> Self:
        """Opens a folder or a zip, and reads on demand. `cache_bytes` (256 MB) holds chunks of several rows.

        `disk_cache` and `disk_cache_bytes` are as for `epifeed.Loader`. The disk cache keeps the decoded rows of arrays
        with over 4 KiB a step. The other ways of opening a buffer use none.
        """
        if mode != "r":
            raise UsageError(f"mode {mode!r} is for recording, which stays with diffusion_policy's own ReplayBuffer")
        return cls(Group(Archive(anchored(zarr_path), "", threads, cache_bytes, disk(disk_cache, disk_cache_bytes))))

    @classmethod
    def create_from_group(cls: type[Self], group: Any) -> Self:
        return cls(group)

    @classmethod
    def copy_from_path(
        cls: type[Self],
        zarr_path: PathLike,
        backend: str | None = None,
        store: Any = None,
        keys: Iterable[str] | None = None,
        chunks: Chunks = None,
        compressors: Any = _OWN,
        if_exists: str = "replace",
    ) -> Self:
        """`copy_from_store` for a folder or a zip."""
        store = None if backend == "numpy" else store
        return cls.copy_from_store(absolute(zarr_path), store, keys, chunks, compressors, if_exists)

    @classmethod
    def copy_from_store(
        cls: type[Self],
        src_store: Any,
        store: Any = None,
        keys: Iterable[str] | None = None,
        chunks: Chunks = None,
        compressors: Any = _OWN,
        if_exists: str = "replace",
    ) -> Self:
        """Copies `meta` and the `keys` of `data` into `store`, or without one decodes them into NumPy arrays."""
        source = ReplayBuffer(Group(Archive(src_store)))
        data = {key: source[key] for key in (source.keys() if keys is None else keys)}
        if store is not None:
            source._save(data, store, chunks, compressors, if_exists)
            return cls(Group(Archive(store)))
        meta = {}
        for key, values in source.meta.items():
            try:
                meta[key] = _in_memory(values)
            except DataError as error:
                warn(f"leaving out meta/{key}: {error}")
        return cls({"data": _in_memory(data), "meta": meta})

    def save_to_store(
        self,
        store: Any,
        chunks: Chunks = None,
        compressors: Any = _OWN,
        if_exists: str = "replace",
    ) -> Any:
        """Writes the buffer and returns `store`.

        `chunks` and `compressors` apply to every key, or are dicts by key. A compressor is a numcodecs codec, None,
        "default" (lz4) or "disk" (zstd). A stored array for which neither changes is copied without decoding it.

        A store other than a path or a `DirectoryStore` is written in place. A failure there loses the buffer that the
        store held, and leaves nothing that opens.
        """
        self._save(self.data, store, chunks, compressors, if_exists)
        return store

    def save_to_path(
        self,
        zarr_path: PathLike,
        chunks: Chunks = None,
        compressors: Any = _OWN,
        if_exists: str = "replace",
    ) -> Any:
        """`save_to_store` for a folder or a `.zip`, which is replaced in one step."""
        return self.save_to_store(absolute(zarr_path), chunks, compressors, if_exists)

    def _save(self, data: Mapping[str, Any], store: Any, chunks: Chunks, compressors: Any, if_exists: str) -> None:
        place = _stores.destination(store)
        stored = isinstance(self.root, Group)
        if if_exists not in ("replace", "raise"):
            raise UsageError(f"if_exists must be 'replace' or 'raise', not {if_exists!r}")
        if isinstance(place, _stores.Keys):
            if stored and _stores.unwrapped(store) is _stores.unwrapped(self.root.store):
                raise UsageError("a buffer cannot be saved into the store that it is read from; give another")
            if if_exists == "raise" and place.below(_ENDS):
                raise UsageError("the store holds a replay buffer already; give another, or if_exists='replace'")

        # All is checked before anything is replaced.
        arrays = [
            (path, values, _layout(path, values, chunks, compressors)) for path, values in _leaves("data", data)
        ] + [(path, values, _layout(path, values, None, {})) for path, values in _leaves("meta", self.meta)]
        attributes = self.root.archive.native.attributes() if stored else "null"
        ends = self.episode_ends.tolist()
        with contextlib.closing(_native.Writer(place, if_exists == "replace")) as writer:
            for path, values, layout in arrays:
                if path != _ENDS and layout is None:
                    writer.copy(values.archive.native, path)
                elif path != _ENDS and layout is not None:
                    write_array(writer, layout, values)
            writer.finish(ends, attributes)
        if stored and place == self.root.archive.place:
            self.root.archive.reopen()

    @property
    def data(self) -> Any:
        return self.root["data"]

    @property
    def meta(self) -> Any:
        return self.root["meta"]

    @property
    def backend(self) -> str:
        return "zarr" if isinstance(self.root, Group) else "numpy"

    def keys(self) -> KeysView[str]:
        return KeysView(self.data)

    def values(self) -> ValuesView[Any]:
        return ValuesView(self.data)

    def items(self) -> ItemsView[str, Any]:
        return ItemsView(self.data)

    def __contains__(self, key: object) -> bool:
        return key in self.data

    def __getitem__(self, key: str) -> Any:
        try:
            return self.data[key]
        except KeyError:
            raise MissingKeyError(f"the buffer has no key {key!r}; choose from {', '.join(self.keys())}") from None

    def __repr__(self) -> str:
        return f"<ReplayBuffer of {self.n_episodes} episodes, {self.n_steps} steps: {', '.join(self.keys())}>"

    @property
    def episode_ends(self) -> NDArray[np.int64]:
        return np.asarray(self.meta["episode_ends"], np.int64)

    @property
    def episode_lengths(self) -> NDArray[np.int64]:
        return np.diff(self.episode_ends, prepend=0)

    @property
    def n_episodes(self) -> int:
        return len(self.meta["episode_ends"])

    @property
    def n_steps(self) -> int:
        return int(self.meta["episode_ends"][-1]) if self.n_episodes else 0

    def get_episode_idxs(self) -> NDArray[np.int64]:
        """Each step's episode."""
        return np.repeat(np.arange(self.n_episodes), self.episode_lengths)

    def get_episode_slice(self, idx: int) -> slice:
        ends = self.episode_ends
        if not -len(ends) <= operator.index(idx) < len(ends):
            raise RangeError(f"there is no episode {idx} among {len(ends)}")
        idx %= len(ends)
        return slice(int(ends[idx - 1]) if idx else 0, int(ends[idx]))

    def get_episode(self, idx: int, copy: bool = False) -> dict[str, Any]:
        rows = self.get_episode_slice(idx)
        return self.get_steps_slice(rows.start, rows.stop, copy=copy)

    def get_steps_slice(self, start: int, stop: int, step: int | None = None, copy: bool = False) -> dict[str, Any]:
        rows = {key: values[start:stop:step] for key, values in self.items()}
        return {key: values.copy() for key, values in rows.items()} if copy else rows


def _layout(path: str, values: Any, chunks: Chunks, compressors: Any) -> _native.Layout | None:
    """None where a stored array stays as it is."""
    key = path.split("/", 1)[1]
    stored = type(values) is Array and values.path == path
    chunk = chunks.get(key) if isinstance(chunks, Mapping) else chunks
    keeps_compressor = isinstance(compressors, Mapping) and key not in compressors
    if stored and chunk is None and keeps_compressor:
        return None
    if keeps_compressor:
        compressor = values.config if stored else "default"
    else:
        compressor = compressors[key] if isinstance(compressors, Mapping) else compressors
    if not stored:
        return new_layout(path, values if hasattr(values, "dtype") else np.asarray(values), chunk, compressor)
    chunk = values.chunks if chunk is None else tuple(chunk)
    if chunk == values.chunks and _stores.compressor_name(compressor) == json.dumps(values.config):
        return None
    return new_layout(path, values, chunk, compressor)
