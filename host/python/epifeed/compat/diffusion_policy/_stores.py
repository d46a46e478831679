"""Where a buffer lives: a path, which the host handles alone, or any mapping that zarr 2 takes as a store."""

import os
from collections.abc import MutableMapping
from typing import Any

from ..._arguments import absolute, to_json
from ..._errors import UsageError

_ENDS = "meta/episode_ends/"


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
            return bytes(self.mapping[self._prefix + key])
        except KeyError:
            return None

    def below(self, folder: str) -> list[str]:
        start = f"{self._prefix}{folder}/"
        return sorted({key[len(self._prefix) :] for key in self.mapping if key.startswith(start)})

    def put(self, key: str, value: bytes) -> None:
        if not (key.endswith(".zgroup") and self._prefix + key in self.mapping):
            self.mapping[self._prefix + key] = value

    def remove(self, folder: str) -> None:
        """`episode_ends` goes first, so that what an interruption leaves does not open."""
        doomed = [key for key in self.below(folder) if self.can_replace or not key.endswith(".zgroup")]
        if doomed and not self.can_replace:
            raise UsageError(f"the zip already holds {doomed[0]}, and cannot replace it; open it with mode='w'")
        for key in sorted(doomed, key=lambda key: not key.startswith(_ENDS)):
            del self.mapping[self._prefix + key]
        # zarr's MemoryStore keeps folders that have no keys left.
        if doomed and hasattr(self.mapping, "rmdir"):
            self.mapping.rmdir(self._prefix + folder)


class Replacing(Keys):
    """Clears an earlier buffer away at the first write, so that a refusal before it harms nothing."""

    _cleared = False

    def put(self, key: str, value: bytes) -> None:
        if not self._cleared:
            self.remove("meta")
            self.remove("data")
            self._cleared = True
        super().put(key, value)


def _is_zarr(store: object, name: str) -> bool:
    return type(store).__name__ == name and type(store).__module__.startswith("zarr.")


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
    place = source(store)
    return place if isinstance(place, str) else Replacing(place.mapping)


def compressor_name(compressor: Any) -> str:
    """A codec object, a configuration, or one of the original's two names, as the host takes it."""
    if compressor is None:
        return "none"
    if isinstance(compressor, str):
        return {"default": "lz4", "disk": "zstd"}.get(compressor, compressor)
    return to_json("a compressor", compressor.get_config() if hasattr(compressor, "get_config") else compressor)
