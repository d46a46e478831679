"""Datasets whose items a subclass makes up with NumPy's global generator."""

from collections.abc import Sequence
from typing import Any, SupportsIndex

import numpy as np

from .._passes import Passes
from ._base import AttrDict
from ._video import VideoDataset


class GeneratedVideoDataset(VideoDataset):
    """Reads no files. An item is what `get_sample` returns."""

    _calls_back = True

    def _get_filenames(self) -> list[Any]:
        return [None]

    def _get_samples_per_file(self, path: str) -> Any:
        return None

    def _open(self) -> None:
        self.samples_per_file = self._get_samples_per_file(self.filenames[0])
        self._read_spec()
        self._passes = Passes(len(self))

    def __len__(self) -> int:
        return self.dataset_size if self.dataset_size != -1 else 10000 if self.phase == "train" else 200

    def get_sample(self) -> Any:
        raise NotImplementedError("derive a class that implements get_sample")

    @staticmethod
    def visualize(*args: Any, **kwargs: Any) -> None:
        """A subclass may draw its own kind of item."""

    def _items(self, indices: Sequence[SupportsIndex]) -> list[Any]:
        items = self._passes.items(indices)
        samples = []
        state = np.random.get_state()
        epoch, keys = self._passes.fetch(items)
        try:
            for item, key in zip(items, keys, strict=True):
                np.random.seed(np.array([self.seed, epoch, key], "<u8").view("<u4") if self.shuffle else item)
                samples.append(self.get_sample())
        finally:
            np.random.set_state(state)
        return samples


class RandomVideoDataset(GeneratedVideoDataset):
    """Uniform noise in the shapes of an item."""

    def get_sample(self) -> AttrDict:
        steps = self.spec["max_seq_len"]
        shapes = {
            "images": (steps, 3, self.img_sz, self.img_sz),
            "states": (steps, self.spec["state_dim"]),
            "actions": (steps - 1, self.spec["n_actions"]),
        }
        return AttrDict({key: np.random.rand(*shape).astype(np.float32) for key, shape in shapes.items()})
