"""Checking what users pass, and putting it in the form that the native module takes."""

import json
import operator
import os
import re
from collections.abc import Mapping
from typing import Any

from . import _native
from ._errors import UsageError

PathLike = str | os.PathLike[str]
RecipeLike = Mapping[str, Any] | PathLike | None


def whole(name: str, value: Any, least: int = 0, bits: int = 64) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise UsageError(f"{name} must be a whole number, not {value!r}") from None
    if not least <= number < 2**bits:
        raise UsageError(f"{name} must be at least {least} and below 2**{bits}, not {number}")
    return number


def resources(threads: int | None, cache_bytes: Any) -> tuple[int | None, int | None]:
    # Sizes are often written as 4e9.
    size = int(cache_bytes) if isinstance(cache_bytes, float) and cache_bytes.is_integer() else cache_bytes
    return (
        None if threads is None else whole("threads", threads, least=1, bits=32),
        None if size is None else whole("cache_bytes", size),
    )


def absolute(path: PathLike) -> str:
    """Anchored now, so that a worker with another working directory opens the same files."""
    if isinstance(path, list | tuple):
        raise UsageError("give one path; to mix datasets, give their folder and list them in the recipe's `datasets`")
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise UsageError(f"a path must be a str or a Path that is not empty, not {path!r}")
    if re.match(r"(?i)(s3|https?):/[^/]", os.fspath(path)):
        raise UsageError("a URL needs both of its slashes, and Path removes one; give it as a str")
    if re.match(r"[a-zA-Z0-9]{2,}://", os.fspath(path)):
        return os.fspath(path)
    return os.path.join(os.getcwd(), os.path.expanduser(path))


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
