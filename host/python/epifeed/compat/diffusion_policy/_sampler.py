"""Windows over a replay buffer, and the masks that choose its episodes."""

import operator
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ... import _native
from ..._arguments import whole
from ..._errors import MissingKeyError, RangeError, UsageError

_ALL_ROWS = 2**63


class SequenceSampler:
    """Every window of `sequence_length` steps, which may overhang an episode by the two pads.

    Args:
        replay_buffer: This module's, or the original's.
        sequence_length: Steps in a window.
        pad_before: How far a window may start before its episode, whose first row is then repeated.
        pad_after: How far it may end after it.
        keys: The arrays to read. None is all.
        key_first_k: By key, how many stored rows to read. The rest is NaN, or 0 for types without it.
        episode_mask: One truth value an episode. None is all.
    """

    def __init__(
        self,
        replay_buffer: Any,
        sequence_length: int,
        pad_before: int = 0,
        pad_after: int = 0,
        keys: Iterable[str] | None = None,
        key_first_k: Mapping[str, int] | None = None,
        episode_mask: ArrayLike | None = None,
    ) -> None:
        self.replay_buffer = replay_buffer
        self.sequence_length = whole("sequence_length", sequence_length, least=1, bits=24)
        self.keys = list(replay_buffer.keys() if keys is None else keys)
        self.key_first_k = {key: whole(f"key_first_k[{key!r}]", k) for key, k in (key_first_k or {}).items()}
        for key in self.keys:
            if key not in replay_buffer:
                raise MissingKeyError(f"the buffer has no key {key!r}; choose from {', '.join(replay_buffer.keys())}")

        ends = np.asarray(replay_buffer.episode_ends[:], np.int64)
        mask = np.ones(len(ends), bool) if episode_mask is None else np.asarray(episode_mask, bool)
        if mask.shape != ends.shape:
            raise UsageError(
                f"episode_mask has the shape {mask.shape}; give one value for each of {len(ends)} episodes"
            )
        episodes = np.stack([ends - np.diff(ends, prepend=0), ends], axis=1)[mask].tolist()
        self.indices = _native.sequences(episodes, self.sequence_length, (pad_before, pad_after)).reshape(-1, 4)

    def __len__(self) -> int:
        return len(self.indices)

    def sample_sequence(self, idx: int) -> dict[str, NDArray[Any]]:
        """The window's rows of each key, in arrays of their own."""
        if not -len(self.indices) <= operator.index(idx) < len(self.indices):
            raise RangeError(f"there is no window {idx} among {len(self.indices)}")
        window = self.indices[idx].tolist()
        length = self.sequence_length
        sample = {}
        whole_window = _native.sequence_rows(window, length, _ALL_ROWS)
        for key in self.keys:
            first_k = self.key_first_k.get(key)
            rows = whole_window if first_k is None else _native.sequence_rows(window, length, first_k)
            array = self.replay_buffer[key]
            values = array.take(rows, axis=0) if isinstance(array, np.ndarray) else array[rows]
            if len(rows) < length:
                filler = _native.unread_value(values.dtype.kind == "f")
                padded = np.full((length, *values.shape[1:]), filler, values.dtype)
                padded[: len(rows)] = values
                values = padded
            sample[key] = values
        return sample


def get_val_mask(n_episodes: int, val_ratio: float, seed: int = 0) -> NDArray[np.bool_]:
    """True for the validation episodes. It uses NumPy's generator, so that existing splits stay as they are."""
    mask = np.zeros(n_episodes, bool)
    if val_ratio > 0 and n_episodes > 1:
        count = min(max(1, round(n_episodes * val_ratio)), n_episodes - 1)
        mask[np.random.default_rng(seed).choice(n_episodes, size=count, replace=False)] = True
    return mask


def downsample_mask(mask: NDArray[np.bool_], max_n: float | None, seed: int = 0) -> NDArray[np.bool_]:
    """Keeps at most `max_n` of the true entries."""
    chosen = np.flatnonzero(mask)
    if max_n is None or len(chosen) <= max_n:
        return mask
    kept = np.zeros_like(mask)
    kept[chosen[np.random.default_rng(seed).choice(len(chosen), size=int(max_n), replace=False)]] = True
    return kept
