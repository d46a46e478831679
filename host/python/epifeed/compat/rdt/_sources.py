"""Samples that arrive whole: from the chunk buffer, or from a lab's own reader."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ... import _native
from ..._arguments import absolute, whole
from ..._errors import DataError, UsageError
from ._recipes import CAMERAS

BUFFER_CAMERAS = 4
_USUAL_TIMEOUT = 600


@dataclass(frozen=True)
class Stored:
    """`origin` names it in messages. Each camera is its frames, oldest first, and which of them are valid."""

    origin: str
    dataset_name: str
    instruction: str
    vectors: dict[str, NDArray[Any]]
    cameras: list[tuple[NDArray[Any], NDArray[Any]]]


def _stored(
    origin: str, name: str, text: str, arrays: Mapping[str, Any], keys: list[str], cameras: list[list[str]]
) -> Stored:
    """`keys` are the stored names of the vectors."""
    for key in [*keys, *(key for pair in cameras for key in pair)]:
        if key not in arrays:
            raise DataError(f"{origin}: the sample has no {key!r}; add it where the sample is made")
    vectors = zip(["states", "actions", "state_elem_mask", "state_std", "state_norm"], keys, strict=True)
    frames = [(np.asarray(arrays[pictures]), np.asarray(arrays[valid])) for pictures, valid in cameras]
    return Stored(origin, name, text, {own: np.asarray(arrays[key]) for own, key in vectors}, frames)


class Buffer:
    def __init__(self, config: Mapping[str, Any], names: list[str], cameras: int) -> None:
        counts = [whole(key, config.get(key), least=1, bits=32) for key in ("buf_num_chunks", "buf_chunk_size")]
        if config.get("buf_path") is None:
            raise UsageError("the config has no buf_path; give the buffer's folder, or set use_hdf5")
        timeout = float(config.get("buf_timeout", _USUAL_TIMEOUT))
        self._settings = (absolute(config["buf_path"]), counts[0], counts[1], timeout)
        self._names = names
        self._cameras = cameras
        self._native = _native.ChunkBuffer(*self._settings)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_native": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._native = _native.ChunkBuffer(*self._settings)

    def __len__(self) -> int:
        return self._settings[1] * self._settings[2]

    def take(self, index: int) -> Stored:
        file, name, text, flat = self._native.take(index, self._names)
        arrays = {key: values.view(dtype).reshape(shape) for key, (dtype, shape, values) in flat}
        cameras = [[f"past_frames_{at}", f"past_frames_{at}_time_mask"] for at in range(self._cameras)]
        keys = ["state_chunk", "action_chunk", "state_vec_mask", "state_std", "state_norm"]
        return _stored(str(file), name, text, arrays, keys, cameras)


class Reader:
    def __init__(self, reader: Any, task_name: str | None, cameras: int) -> None:
        self._reader = reader
        self._task_name = task_name
        self._cameras = cameras

    def __len__(self) -> int:
        return len(self._reader)

    def take(self, index: int) -> Stored:
        item = self._reader.get_item()
        origin = f"{type(self._reader).__name__}.get_item()"
        meta = item.get("meta", {})
        if not {"dataset_name", "instruction"} <= meta.keys():
            raise DataError(f"{origin}: the sample's meta needs `dataset_name` and `instruction`")
        cameras = [[name, f"{name}_mask"] for name in CAMERAS[: self._cameras]]
        keys = ["state", "actions", "state_indicator", "state_std", "state_norm"]
        return _stored(origin, self._task_name or meta["dataset_name"], meta["instruction"], item, keys, cameras)
