"""Where a buffer lives: a path, which the host handles alone, or any mapping that zarr 2 takes as a store."""

import os
import struct
import zipfile
from collections.abc import MutableMapping
from typing import Any

from ..._arguments import absolute, to_json
from ..._errors import UsageError

_ENDS = "meta/episode_ends/"
# What precedes a zip entry's bytes ends in the lengths of two more parts.
_ZIP_HEADER = struct.Struct("<26xHH")


class Keys:
    """The calls that the host makes on a mapping. `group` is the buffer's path within it."""

    def __init__(self, mapping: MutableMapping[str, Any], group: str = "") -> None:
        self.mapping = mapping
        self._prefix = f"{group}/" if group else ""

    @property
    def can_replace(self) -> bool:
        return not _is_zarr(self.mapping, "ZipStore")

    def get(self, key: str) -> bytes | None:
        try:
            if _is_zarr(self.mapping, "ZipStore"):
                return _read_entry(self.mapping, self._prefix + key)
            return bytes(self.mapping[self._prefix + key])
        except KeyError as error:
            if failure := _failure_behind(error):
                raise failure from None
            return None

    def below(self, folder: str) -> list[str]:
        start = f"{self._prefix}{folder}/"
        return sorted({key[len(self._prefix) :] for key in self.mapping if key.startswith(start)})

    def put(self, key: str, value: bytes) -> None:
        if not (key.endswith(".zgroup") and self._prefix + key in self.mapping):
            self.mapping[self._prefix + key] = value

    def remove(self, folder: str) -> None:
        """`episode_ends` goes first, so that what an interruption leaves does not open."""
        doomed = self.below(folder)
        for key in sorted(doomed, key=lambda key: not key.startswith(_ENDS)):
            del self.mapping[self._prefix + key]
        # zarr's MemoryStore keeps folders that have no keys left.
        if doomed and hasattr(self.mapping, "rmdir"):
            self.mapping.rmdir(self._prefix + folder)


class Replacing(Keys):
    """Clears an earlier buffer away at the first write, so that a refusal before it harms nothing."""

    _cleared = False

    def put(self, key: str, value: bytes) -> None:
        if self.can_replace and not self._cleared:
            self.remove("meta")
            self.remove("data")
            self._cleared = True
        super().put(key, value)


def _failure_behind(error: BaseException) -> BaseException | None:
    """zarr's FSStore raises a KeyError from any OSError, so an outage would read as a chunk of fill values."""
    while error.__cause__ is not None:
        error = error.__cause__
        if isinstance(error, FileNotFoundError | IsADirectoryError | NotADirectoryError):
            return None
        if isinstance(error, OSError):
            return error
    return None


def _is_zarr(store: object, name: str) -> bool:
    return type(store).__name__ == name and type(store).__module__.startswith("zarr.")


def _read_entry(store: Any, name: str) -> bytes:
    """Through a file of its own, since forked workers share the store's position, and its owner may close it."""
    entry = store.zf.getinfo(name)
    with store.mutex:
        if store.zf.fp is not None and store.mode != "r":
            store.zf.fp.flush()
    with open(store.path, "rb") as file:
        file.seek(entry.header_offset)
        file.seek(sum(_ZIP_HEADER.unpack(file.read(_ZIP_HEADER.size))), os.SEEK_CUR)
        return zipfile.ZipExtFile(file, "r", entry).read()


def unwrapped(store: Any) -> Any:
    """zarr wraps a plain mapping anew each time that it is given one."""
    return unwrapped(store._mutable_mapping) if _is_zarr(store, "KVStore") else store


def source(store: Any, group: str = "") -> str | Keys:
    """Folders and finished zips are read by path, which is safe across a fork."""
    if isinstance(store, str | os.PathLike):
        return absolute(store)
    if _is_zarr(store, "DirectoryStore") and not store.normalize_keys:
        return os.path.join(store.path, group)
    if _is_zarr(store, "ZipStore") and not group and (store.mode == "r" or store.zf.fp is None):
        return str(store.path)
    if not isinstance(store, MutableMapping):
        raise UsageError(f"a store must be a path or a zarr 2 store, not {type(store).__name__}; give its path")
    return Keys(store, group)


def destination(store: Any) -> str | Keys:
    if _is_zarr(store, "ZipStore") and (store.mode == "r" or store.zf.fp is None):
        raise UsageError(f"{store.path} is closed or read-only; open it with mode='w', or give its path")
    if getattr(store, "_dimension_separator", None) == "/":
        raise UsageError("zarr would find no chunks through a store with dimension_separator='/'; give one without")
    place = source(store)
    if isinstance(place, str):
        return place
    if not place.can_replace:
        for key in place.below("meta") + place.below("data"):
            if not key.endswith(".zgroup"):
                raise UsageError(f"the zip already holds {key}, and cannot replace it; open it with mode='w'")
    return Replacing(place.mapping)


def compressor_name(compressor: Any) -> str:
    """A codec object, a configuration, or one of the original's two names, as the host takes it."""
    if compressor is None:
        return "none"
    if isinstance(compressor, str):
        return {"default": "lz4", "disk": "zstd"}.get(compressor, compressor)
    return to_json("a compressor", compressor.get_config() if hasattr(compressor, "get_config") else compressor)
