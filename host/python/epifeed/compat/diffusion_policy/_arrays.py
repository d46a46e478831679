"""Groups and arrays that are read on demand, in place of zarr's."""

import contextlib
import hashlib
import json
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ... import _native
from ..._arguments import NO_DISK, Disk, resources, still_usable
from ..._errors import DataError, MissingFileError, RangeError, UsageError, changed_data
from ..._feed import loader_workers, time_for_worker
from . import _stores

# Rows are handed to the encoder in pieces of about this size.
_PIECE_BYTES = 32 << 20
# The rows of each array that a pickle compares. Saved pickles depend on the number.
_PROBES = 32


class Archive:
    """An open store. It is pickled as the store, with a digest of some rows if that is a path.

    Rows that were added since then change no sampler's windows, so they are let through.
    """

    def __init__(
        self,
        store: Any,
        group: str = "",
        threads: int | None = None,
        cache_bytes: int | None = None,
        disk: Disk = NO_DISK,
    ) -> None:
        self.store = store
        self._group = group
        self._resources = (*resources(threads, cache_bytes), disk)
        self.place = _stores.source(store, group)
        self.reopen()

    def reopen(self) -> None:
        self.native = _native.Group(self.place, *self._resources)
        self.paths = self.native.paths()
        self._layouts: dict[str, dict[str, Any]] = {}
        # Each array's length when the archive was first pickled, and the digest.
        self._fingerprint: tuple[dict[str, int], str] | None = None
        self._is_checked = True
        self._pinned_at: int | None = None

    def layout(self, path: str) -> dict[str, Any]:
        if path not in self._layouts:
            self._layouts[path] = json.loads(self.native.describe(path))
        return self._layouts[path]

    def take(self, path: str, rows: NDArray[Any]) -> NDArray[Any]:
        # Not while it is unpickled, since a worker that fails then cannot tell the training loop why.
        if not self._is_checked and self._fingerprint is not None:
            lengths, digest = self._fingerprint
            if self._digest(lengths) != digest:
                raise changed_data(str(self.place))
            if self._pinned_at is not None:
                # Only now, as added episodes rewrite the ends. Opening anew drops the chunks that the digest cached.
                self.native = _native.Group(self.place, *self._resources)
                self.native.pin_at(self._pinned_at)
            self._is_checked = True
        return self._read(path, rows)

    def _read(self, path: str, rows: NDArray[Any]) -> NDArray[Any]:
        layout = self.layout(path)
        out = np.empty((*rows.shape, *layout["shape"][1:]), layout["dtype"])
        self.native.take(path, rows.astype(np.uint64).ravel(), flat_bytes(out), loader_workers() > 0)
        return out

    def _lengths(self) -> dict[str, int]:
        """Of the arrays that can be read and have rows."""
        lengths = {}
        for path in self.paths:
            with contextlib.suppress(DataError, UsageError):
                if shape := self.layout(path)["shape"]:
                    lengths[path] = shape[0]
        return lengths

    def _digest(self, lengths: dict[str, int]) -> str:
        """Of every episode's end, and of rows that are spread evenly over the other arrays."""
        digest = hashlib.sha256()
        for path, length in lengths.items():
            count = length if path == "meta/episode_ends" else min(length, _PROBES)
            rows = (2 * np.arange(count) + 1) * length // max(2 * count, 1)
            try:
                digest.update(self._read(path, rows).tobytes())
            except (DataError, MissingFileError, UsageError):
                digest.update(b"unreadable")
        return digest.hexdigest()

    def __reduce__(self) -> tuple[Any, ...]:
        place = _stores.source(self.store, self._group) if isinstance(self.place, _stores.Keys) else self.place
        if not isinstance(place, str):
            return _reopened, (self.store, self._group, *self._resources)
        if self._fingerprint is None:
            lengths = self._lengths()
            self._fingerprint = lengths, self._digest(lengths)
        state = {"_fingerprint": self._fingerprint, "_is_checked": False, "_pinned_at": time_for_worker(self.native)}
        return _reopened, (place, "", *self._resources), state


def _reopened(store: Any, group: str, threads: int | None, cache_bytes: int | None, disk: Disk) -> Archive:
    return Archive(store, group, threads, cache_bytes, still_usable(disk))


class Group(Mapping[str, Any]):
    def __init__(self, archive: Archive, path: str = "") -> None:
        self.archive = archive
        self._prefix = f"{path}/" if path else ""

    @property
    def store(self) -> Any:
        return self.archive.store

    def __iter__(self) -> Iterator[str]:
        below = (path.removeprefix(self._prefix) for path in self.archive.paths if path.startswith(self._prefix))
        return iter(dict.fromkeys(path.split("/")[0] for path in below) if self._prefix else ["data", "meta"])

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, key: str) -> Any:
        path = f"{self._prefix}{key}"
        if path in self.archive.paths:
            return Array(self.archive, path)
        if path == "data" or any(known.startswith(f"{path}/") for known in self.archive.paths):
            return Group(self.archive, path)
        raise KeyError(key)


class Array:
    """Indexed like a NumPy array. Only the chunks that hold the rows asked for are decoded."""

    def __init__(self, archive: Archive, path: str) -> None:
        self.archive = archive
        self.path = path

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Diffusion Policy's normaliser reads an array with `[:]` only if `isinstance` calls it a `zarr.Array`."""
        return getattr(sys.modules.get("zarr"), "Array", Array)

    def __reduce__(self) -> tuple[Any, ...]:
        return Array, (self.archive, self.path)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.archive.layout(self.path)["shape"])

    @property
    def chunks(self) -> tuple[int, ...]:
        return tuple(self.archive.layout(self.path)["chunks"])

    @property
    def dtype(self) -> np.dtype[Any]:
        dtype: np.dtype[Any] = np.dtype(self.archive.layout(self.path)["dtype"])
        return dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def config(self) -> dict[str, Any] | None:
        """The compressor's configuration."""
        config: dict[str, Any] | None = self.archive.layout(self.path)["compressor"]
        return config

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array without axes has no length")
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<array {self.path} {self.shape} {self.dtype}>"

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[...], dtype)

    def _take(self, rows: NDArray[Any]) -> NDArray[Any]:
        return self.archive.take(self.path, rows)

    def __getitem__(self, index: Any) -> Any:
        first, *rest = index if isinstance(index, tuple) and index else (index,)
        if not self.shape:
            return self._take(np.zeros((), np.int64))[index]
        if isinstance(first, slice):
            return self._take(np.arange(*first.indices(len(self))))[(slice(None), *rest)]
        rows = np.asarray(first)
        if rows.dtype.kind not in "iu":
            return self[:][index]
        if rows.size and not -len(self) <= rows.min() <= rows.max() < len(self):
            raise RangeError(f"{self.path} has {len(self)} rows, which {first} lies outside")
        taken = self._take(rows.astype(np.int64).ravel() % max(len(self), 1))
        if rest or rows.ndim != 1:
            return taken[(np.arange(rows.size).reshape(rows.shape) if rows.ndim else 0, *rest)]
        return taken

    def __setitem__(self, index: Any, values: Any) -> None:
        self._require_changeable()
        whole = np.asarray(self)
        whole[index] = values
        self._replace(whole)

    def resize(self, *shape: Any) -> None:
        """As in zarr: values keep their places, and new places hold zero."""
        self._require_changeable()
        resized = np.zeros(shape[0] if len(shape) == 1 else shape, self.dtype)
        kept = tuple(slice(min(pair)) for pair in zip(self.shape, resized.shape, strict=True))
        resized[kept] = self[kept]
        self._replace(resized)

    def _require_changeable(self) -> None:
        place = self.archive.place
        if isinstance(place, str) or not place.can_replace:
            raise UsageError(f"{self.path} is on disk and read-only; change a copy from `copy_from_store`")
        if (self.config or {}).get("id", "").startswith("imagecodecs_"):
            raise UsageError(f"{self.path} would lose quality by being compressed again; change a NumPy copy")

    def _replace(self, values: NDArray[Any]) -> None:
        place = self.archive.place
        written = dict[str, bytes]()
        assert isinstance(place, _stores.Keys)
        layout = new_layout(self.path, values, self.chunks, self.config)
        write_array(_native.Writer(_stores.Keys(written), True), layout, values)
        attributes = place.get(f"{self.path}/.zattrs")
        place.remove(self.path)
        for key, value in {**written, f"{self.path}/.zattrs": attributes}.items():
            if value is not None:
                place.put(key, value)
        self.archive.reopen()


def flat_bytes(values: NDArray[Any]) -> NDArray[np.uint8]:
    return values.reshape(-1).view(np.uint8)


def new_layout(path: str, values: Any, chunks: Any, compressor: Any) -> _native.Layout:
    """As in zarr, a chunk size of None or -1 is the whole axis, and so are those left out."""
    shape = list(values.shape)
    if chunks is not None:
        given = [*chunks, *[None] * (len(shape) - len(chunks))]
        chunks = [side if size in (None, -1) else size for size, side in zip(given, shape + given, strict=False)]
    return _native.Layout(path, values.dtype.name, shape, chunks, _stores.compressor_name(compressor))


def write_array(writer: _native.Writer, layout: _native.Layout, values: Any) -> None:
    writer.declare(layout)
    values = values if values.shape else np.asarray(values)[None]
    block_bytes = layout.block_rows() * int(np.prod(values.shape[1:])) * values.dtype.itemsize
    step = layout.block_rows() * max(1, _PIECE_BYTES // max(block_bytes, 1))
    for start in range(0, len(values), step):
        rows = np.ascontiguousarray(values[start : start + step], values.dtype.name)
        writer.write_rows(layout, start, flat_bytes(rows))
