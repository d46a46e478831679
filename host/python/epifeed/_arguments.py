"""Checking what users pass, and putting it in the form that the native module takes."""

import json
import operator
import os
import re
from collections.abc import Mapping
from typing import Any

from . import _native
from ._errors import UsageError, warn

PathLike = str | os.PathLike[str]
RecipeLike = Mapping[str, Any] | PathLike | None
# The disk cache's folder and budget.
Disk = tuple[str | None, int | None]
NO_DISK: Disk = (None, 0)


def whole(name: str, value: Any, least: int = 0, bits: int = 64) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise UsageError(f"{name} must be a whole number, not {value!r}") from None
    if not least <= number < 2**bits:
        raise UsageError(f"{name} must be at least {least} and below 2**{bits}, not {number}")
    return number


def resources(threads: int | None, cache_bytes: Any) -> tuple[int | None, int | None]:
    return None if threads is None else whole("threads", threads, least=1, bits=32), _size("cache_bytes", cache_bytes)


def disk(disk_cache: PathLike | None, disk_cache_bytes: Any) -> Disk:
    if disk_cache is not None and not (isinstance(disk_cache, str | os.PathLike) and os.fspath(disk_cache)):
        raise UsageError(f"disk_cache must be the path of a folder, not {disk_cache!r}")
    return None if disk_cache is None else absolute(disk_cache), _size("disk_cache_bytes", disk_cache_bytes)


def still_usable(settings: Disk) -> Disk:
    """For opening a dataset again, as a worker does. By then a disk cache that fails must only cost time."""
    try:
        _native.require_disk_cache(settings)
    except OSError as error:
        warn(f"going on without the disk cache: {error}")
        return NO_DISK
    return settings


def _size(name: str, value: Any) -> int | None:
    # Sizes are often written as 4e9.
    size = int(value) if isinstance(value, float) and value.is_integer() else value
    return None if size is None else whole(name, size)


def absolute(path: PathLike) -> str:
    """Anchored now, so that a worker with another working directory opens the same files."""
    if isinstance(path, list | tuple):
        raise UsageError("give one path; to mix datasets, give their folder and list them in the recipe's `datasets`")
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise UsageError(f"a path must be a str or a Path that is not empty, not {path!r}")
    if re.match(r"(?i)(s3|gs|hf|https?):/[^/]", os.fspath(path)):
        raise UsageError("a URL needs both of its slashes, and Path removes one; give it as a str")
    if re.match(r"[a-zA-Z0-9]{2,}://", os.fspath(path)):
        return os.fspath(path)
    return os.path.join(os.getcwd(), os.path.expanduser(path))


def anchored(path: PathLike) -> str:
    """As `absolute`, for a dataset. On the Hub it names the commit, so that a worker opens the same one."""
    whole_path = absolute(path)
    return _native.anchored(whole_path) if whole_path.lower().startswith("hf://") else whole_path


def recipe_json(recipe: RecipeLike) -> str:
    if isinstance(recipe, str | os.PathLike):
        return _native.read_recipe(os.fspath(recipe))
    return to_json("the recipe", {} if recipe is None else recipe)


def to_json(name: str, value: object) -> str:
    try:
        return json.dumps(_with_plain_keys(value), default=_plain, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"{name} must be made of dicts, lists, texts and finite numbers: {error}") from None


def _with_plain_keys(value: Any) -> object:
    """`json` asks `_plain` about no key, and episode numbers are often NumPy's."""
    if isinstance(value, Mapping):
        return {key.item() if hasattr(key, "item") else key: _with_plain_keys(part) for key, part in value.items()}
    is_nested = isinstance(value, list) and value and isinstance(value[0], Mapping)
    return [_with_plain_keys(part) for part in value] if is_nested else value


def _plain(value: Any) -> object:
    """Lets NumPy and torch values, paths, ranges and configuration objects stand for their plain forms."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return _with_plain_keys(value)
    if isinstance(value, range) and value.step == 1 and value.stop - value.start > 1 << 24:
        return {"start": value.start, "stop": value.stop}
    if hasattr(value, "__iter__") and hasattr(value, "__len__") and not isinstance(value, bytes):
        return list(value)
    raise TypeError(f"{value!r} is none of these")
