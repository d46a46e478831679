"""A recipe on a robot."""

import struct
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arguments import PathLike, absolute
from ._arrays import as_bytes, from_bytes, in_float64
from ._errors import DataError, UsageError

# A text's bytes follow their count.
_LENGTH = struct.Struct("<I")


class Processor:
    """Turns a robot's live steps into what evaluation saw, and a policy's predictions into commands.

    Get one from `Loader.processor` or `Processor.load`. It needs no dataset. It keeps the history of one episode, so
    give each robot its own. Neither its file nor a pickle holds that history. A call that is refused raises a
    ValueError that names the cause, and changes nothing.
    """

    def __init__(self, native: _native.Processor) -> None:
        if not isinstance(native, _native.Processor):
            raise UsageError("a processor comes from `loader.processor()` or `Processor.load(path)`")
        self._native = native
        self._sources = native.sources()

    @classmethod
    def load(cls, path: PathLike) -> "Processor":
        """Reads a file that `save` wrote."""
        file = absolute(path)
        text = _native.read_text(file)
        try:
            return cls(_native.Processor(text))
        except (DataError, UsageError) as error:
            raise DataError(f"{file}: {error}") from None

    def save(self, path: PathLike) -> None:
        """Writes one JSON file, which holds nothing of the present episode."""
        self._native.save(absolute(path))

    def reset(self) -> None:
        """Begins a new episode, without a history or a goal."""
        self._native.reset()

    def observe(self, step: Mapping[str, Any]) -> dict[str, Any]:
        """Takes one raw step by stored names, and gives the fields that are known by now, without a batch axis.

        Call it once a step, at the dataset's rate. It counts calls as steps, so `seconds` is right only at that rate.

        Names that the recipe has no use for are ignored, unless the step has no known name at all, or has a field's
        name in place of its source's. For a field that is made from a group, pass the whole stored vector.

        - Numbers are an array, a tensor or a list of the stored shape, in stored units. Floats are rounded to the
          stored type, and whole numbers must fit it. A NaN is passed on, unless it is in a rotation.
        - Pictures are height, width and channels, in the stored order of channels. Any size will do if the recipe
          resizes them. Floats for 8-bit pictures are refused.
        - Text is a `str`. One that the dataset lacks passes, unless the field has `tokenize`.

        The result has each field whose sources were passed and whose window does not reach past the present, with its
        `_is_pad`, `_mask` and `_is_dropped`, as NumPy arrays or text. For a mixture it also has `dataset_index`, each
        `_is_absent`, and the fields that the dataset lacks. It has no `episode_index`, `frame_index` or `NAME_offset`.

        Steps before the reset are padding, and so are those before a source was first passed. If you leave a source out
        later, its fields are missing from that step, and a window that reaches back to the gap is an error until
        `reset`.
        """
        observed = self._native.observe(self._given(step))
        return {name: _texts(*flat[1:]) if flat[0] == "text" else from_bytes(*flat) for name, flat in observed}

    def set_goal(self, goal: Mapping[str, Any]) -> None:
        """Takes the raw step that fields with `at = "last"` or a `future` hold, until the next goal or reset."""
        self._native.set_goal(self._given(goal))

    def restore(self, field: str, values: Any) -> Any:
        """Turns a field's values, with any leading axes, into stored units, form and order, by the last observation.

        A torch tensor comes back as one on the same device, without gradients. The result is float32
        unless `values` is float64. It has the dimensions that `dimensions` picked, and is not clipped.

        For a relative field, the last observation must have had the source that `relative.to` names. Under
        `stats_per = "step"`, the values must hold the whole window. A result that is not finite, or a rotation that is
        degenerate, is an error. Pictures and text cannot be restored.
        """
        if not isinstance(field, str):
            raise UsageError(
                f'give a field\'s name and then its values, as in restore("action", values), not {field!r}'
            )
        _numbers(field, values)
        return in_float64(values, lambda array: from_bytes(*self._native.restore(as_bytes(field, array))))

    def _given(self, step: Mapping[str, Any]) -> list["_native.Given"]:
        if not isinstance(step, Mapping):
            raise UsageError(f"give a dict from stored names to values, not a {type(step).__name__}")
        # The core looks only at the names of the others, whose values may be anything.
        return [_to_given(str(name), value if name in self._sources else 0) for name, value in step.items()]

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_json, (self._native.to_json(),)

    def __repr__(self) -> str:
        return f"epifeed.Processor({', '.join(map(repr, self._sources))})"


def _from_json(saved: str) -> Processor:
    return Processor(_native.Processor(saved))


def _to_given(name: str, value: Any) -> "_native.Given":
    if not isinstance(value, str | bytes):
        return as_bytes(name, _numbers(name, value))
    # The core refuses what is no UTF-8, by the field's name.
    text = value.encode(errors="surrogatepass") if isinstance(value, str) else value
    return name, "text", [], np.frombuffer(_LENGTH.pack(len(text)) + text, np.uint8)


def _numbers(name: str, value: Any) -> NDArray[Any]:
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        value = value.detach().cpu()
        value = value.float() if value.dtype == torch.bfloat16 else value
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{name!r} is no array ({error}); pass numbers") from None
    if array.dtype.kind not in "buif":
        raise UsageError(f"{name!r} is a {type(value).__name__} of {array.dtype}; pass numbers, or for text a str")
    return array.astype(np.float64) if array.dtype == np.longdouble else array


def _texts(shape: list[int], encoded: NDArray[np.uint8]) -> str | list[str]:
    rest = encoded.tobytes()
    texts = []
    while rest:
        end = _LENGTH.size + _LENGTH.unpack_from(rest)[0]
        texts.append(rest[_LENGTH.size : end].decode())
        rest = rest[end:]
    return texts if shape else texts[0]
