"""Which files a dataset has, in which order. Users' splits depend on Python's own shuffle, so it is used here."""

import functools
import os
import random
from collections.abc import Mapping, Sequence
from typing import Any, SupportsIndex

from ..._arguments import PathLike, whole
from ..._errors import EmptyError, UsageError
from .._passes import Passes, Seeded

PHASES = ("train", "val", "test")
# Fractions such as 0.33, 0.56 and 0.11 add up to just over 1.
ROUNDING = 1e-9


class AttrDict(dict[str, Any]):
    """A dict whose keys are attributes too."""

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


def shuffled(names: Sequence[str]) -> list[str]:
    copy = list(names)
    random.Random(1).shuffle(copy)
    return copy


class Dataset(Seeded):
    """The `*.h5` files in `data_dir/phase`. A subclass says what an item is.

    Args:
        data_dir: The folder.
        data_conf: Has `dataset_spec`, and `device` ("cpu" or "cuda").
        phase: "train", "val" or "test".
        shuffle: Whether `get_data_loader` shuffles in training.
        dataset_size: The length. -1 is the number of trajectories.
        seed: Keys the random choices. It moves no file between splits.
    """

    # SPiRL's kitchen and maze datasets derive from this class and never call its constructor.
    seed = 0

    @functools.cached_property
    def _passes(self) -> Passes:  # type: ignore[override]
        return Passes(len(self))

    def __init__(
        self,
        data_dir: PathLike,
        data_conf: Any,
        phase: str,
        shuffle: bool = True,
        dataset_size: int = -1,
        *,
        seed: int = 0,
    ) -> None:
        self.data_dir = data_dir
        self.phase = phase
        self.dataset_size = dataset_size
        self.seed = whole("seed", seed)
        self.spec = data_conf.dataset_spec
        self.device = data_conf.device
        self.shuffle = shuffle and phase == "train"
        self.n_worker = 8 if shuffle else 1
        self.filenames = self._filter_filenames(self._get_filenames())
        if not self.filenames:
            raise EmptyError(f"{data_dir}: no .h5 file is left for the phase {phase!r}; check the folder and the split")
        self._open()

    def _open(self) -> None:
        self.samples_per_file = self._get_samples_per_file(self.filenames[0])

    def __len__(self) -> int:
        return len(self.filenames) * int(self.samples_per_file) if self.dataset_size == -1 else self.dataset_size

    def __getitem__(self, index: SupportsIndex) -> Any:
        raise NotImplementedError("use VideoDataset, or derive a class that implements __getitem__")

    def _get_samples_per_file(self, path: str) -> Any:
        raise NotImplementedError("use VideoDataset, or derive a class that implements _get_samples_per_file")

    def get_data_loader(self, batch_size: int, n_repeat: int) -> Any:
        """A re-iterable of `n_repeat` passes, each with fresh draws and without its incomplete last batch."""
        from ._loader import RepeatedLoader

        return RepeatedLoader(self, whole("batch_size", batch_size, least=1), whole("n_repeat", n_repeat))

    def _get_filenames(self) -> list[Any]:
        folder = os.path.join(os.path.expanduser(self.data_dir), self.phase)
        names = os.listdir(folder) if os.path.isdir(folder) else []
        return shuffled(
            [os.path.join(folder, name) for name in sorted(names) if name.lower().endswith(".h5") and name[0] != "."]
        )

    def _filter_filenames(self, filenames: list[Any]) -> list[Any]:
        if filenames and "n_seqs" in self.spec:
            if self.phase == "train" and len(filenames) < self.spec["n_seqs"]:
                raise UsageError(
                    f"n_seqs is {self.spec['n_seqs']}, but {self.data_dir} has {len(filenames)} files to train on"
                )
            filenames = filenames[: self.spec["n_seqs"]]
        if filenames and "seq_repeat" in self.spec:
            return shuffled(filenames * int(max(self.spec["seq_repeat"], self.dataset_size / len(filenames))))
        return filenames


class GlobalSplitDataset(Dataset):
    """All `.h5` files below `data_dir`, divided by `spec.split`.

    The split follows the order in which the system lists the files, so a copy on another disk splits differently.
    `spec.sort_files = True` makes it the same everywhere, and different from the original's.
    """

    def _get_filenames(self) -> list[Any]:
        return self._split_with_percentage(self.spec["split"], shuffled(self._load_h5_files(self.data_dir)))

    def _load_h5_files(self, dir: PathLike) -> list[str]:
        found = [
            os.path.join(folder, name)
            for folder, _, names in os.walk(os.path.expanduser(dir))
            for name in names
            if name.endswith(".h5")
        ]
        return sorted(found) if self.spec.get("sort_files") else found

    def _split_with_percentage(self, frac: Mapping[str, float], filenames: list[str]) -> list[str]:
        if sum(frac.values()) > 1 + ROUNDING or min(frac.values(), default=0) < 0:
            raise UsageError(f"split must be fractions that add up to at most 1, not {dict(frac)}")
        if self.phase not in frac or self.phase not in PHASES:
            raise UsageError(
                f"the phase {self.phase!r} must be train, val or test, and a key of the split {dict(frac)}"
            )
        low = 0.0
        for earlier in PHASES[: PHASES.index(self.phase)]:
            low += frac.get(earlier, 0)
        return filenames[int(len(filenames) * low) : int(len(filenames) * (low + frac[self.phase]))]
