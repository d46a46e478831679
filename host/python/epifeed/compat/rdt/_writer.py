"""A producer for the chunk buffer."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ... import _native
from ..._arguments import PathLike, absolute, whole
from ..._errors import UsageError
from .._episodes import flattened
from ._sources import BUFFER_CAMERAS

_WINDOWS = ["state_chunk", "action_chunk"]
_CAMERAS = [f"past_frames_{number}" for number in range(BUFFER_CAMERAS)]
_FIGURES = ["state_std", "state_mean", "state_norm"]


class ChunkBufferWriter:
    """Keeps a chunk buffer full. It writes only to slots that have been taken, so no sample is lost.

    With epifeed's consumers, each sample is therefore delivered once. Leave masking, noise and augmentation to them.

    Args:
        buf_path: The buffer's folder, which is made if need be.
        buf_num_chunks: As in the consumers' config, and so is `buf_chunk_size`.
        worker: Which of `workers` writers this is. Give each writer its own, since each fills its own chunks.
        timeout: The seconds that `put` waits for a free slot, before it raises a TimeoutError.
    """

    def __init__(
        self,
        buf_path: PathLike,
        buf_num_chunks: int,
        buf_chunk_size: int,
        *,
        worker: int = 0,
        workers: int = 1,
        timeout: float = 600,
    ) -> None:
        chunks = whole("buf_num_chunks", buf_num_chunks, bits=32)
        slots = whole("buf_chunk_size", buf_chunk_size, bits=32)
        if not whole("worker", worker) < whole("workers", workers) <= chunks:
            raise UsageError(
                f"worker must be below workers, and that at most buf_num_chunks, not {worker} of {workers}"
            )
        self._native = _native.ChunkBuffer(absolute(buf_path), chunks, slots, timeout)
        self._own = (worker * chunks // workers, (worker + 1) * chunks // workers)
        self._chunk = self._own[0]

    def put(self, sample: Mapping[str, Any], dataset_name: str) -> None:
        """Writes one sample of a recipe whose fields are named as the buffer's arrays. Its text is `task`.

        The cameras `past_frames_0` to `past_frames_3` are optional, and must stay uint8 and "hwc".
        """
        missing = [key for key in [*_WINDOWS, "state_vec_mask", *_FIGURES, "task"] if key not in sample]
        if missing:
            raise UsageError(f"the sample has no {', '.join(missing)}; give the recipe fields of these names")
        if not isinstance(sample["task"], str):
            raise UsageError("task is not one text; give it no `offsets`, `tokenize` or `embed`")
        history = max((len(sample[key]) for key in _CAMERAS if key in sample), default=1)

        def window(key: str, dtype: type) -> dict[str, Any]:
            values = np.asarray(sample.get(key, np.zeros((history, 0, 0, 0), np.uint8)))
            if dtype is np.uint8 and (values.dtype != dtype or values.ndim != 4 or values.shape[3] not in (0, 3)):
                raise UsageError(
                    f"{key} is {values.dtype} {values.shape}; give it `offsets`, and leave it uint8 and hwc"
                )
            if dtype is np.float32 and values.ndim != 2:
                raise UsageError(f"{key} has the shape {values.shape}, not [steps, slots]; give it `offsets`")
            padded = np.asarray(sample.get(f"{key}_is_pad", np.zeros(len(values), bool)))
            return {key: values.astype(dtype, copy=False), f"{key}_time_mask": ~padded}

        # RDT's own consumer reads these by position.
        arrays = {"step_id": np.asarray(sample.get("frame_index", 0), np.int32)}
        for key in _WINDOWS:
            arrays.update(window(key, np.float32))
        arrays["state_vec_mask"] = np.asarray(sample["state_vec_mask"], np.float32)
        for key in _CAMERAS:
            arrays.update(window(key, np.uint8))
        arrays.update({key: np.asarray(sample[key], np.float32) for key in _FIGURES})
        content = json.dumps({"dataset_name": dataset_name, "instruction": sample["task"]})
        self._chunk = self._native.put(self._own, self._chunk, content, flattened("the sample", arrays))

    def fill(self, batches: Iterable[Mapping[str, Any]], dataset_name: str) -> int:
        """Puts every sample of these batches, such as one epoch of a `Loader`, and returns how many there were."""
        count = 0
        for batch in batches:
            for row in range(len(batch["frame_index"])):
                self.put({key: values[row] for key, values in batch.items()}, dataset_name)
                count += 1
        return count
