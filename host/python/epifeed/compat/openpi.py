"""What openpi takes from LeRobot's old module `lerobot_dataset`. It needs only NumPy. See `docs/guides/openpi.md`.

openpi makes these calls:

    metadata = LeRobotDatasetMetadata("lab/aloha")
    times = [step / metadata.fps for step in range(50)]
    dataset = LeRobotDataset("lab/aloha", delta_timestamps={"action": times})
    prompt = metadata.tasks[int(dataset[0]["task_index"])]

Both classes also take `root` and `revision`. The dataset takes `episodes` and `tolerance_s` too, and adds `threads`,
`cache_bytes`, `disk_cache` and `disk_cache_bytes`. Each of openpi's workers has a memory cache of its own, so set
EPIFEED_DISK_CACHE to let them share decoded pictures.

A `repo_id` is a folder in $HF_LEROBOT_HOME, or else a dataset on the Hub. There the tag v2.1 is tried first, as in
openpi, and then v2.0, v3.0 and the default branch. Opening asks the Hub for each table three times, and once more in
each worker, so download a v2 dataset of many episodes, which would wait at the Hub's rate limits.

Differences from the original:
    - It opens v2.0, v2.1 and v3.0, and reads the Hub in place without downloading.
    - Items hold NumPy arrays in place of tensors, and colour pictures are uint8 of the shape (3, H, W) in place of
      floats. openpi's transforms take both forms. One of your own that needs floats must divide by 255.
    - A video's pixels differ by about one level on average, as epifeed converts colour itself.
    - The classes only read, so openpi's conversion scripts still need LeRobot.
"""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, SupportsIndex

import numpy as np

from .._arguments import PathLike
from .._dataset import Dataset
from ._lerobot.items import ItemForm, known_episodes
from ._lerobot.location import locate
from ._lerobot.metadata import CAMERA_DTYPES, Metadata

__all__ = ["LeRobotDataset", "LeRobotDatasetMetadata", "blank_pictures"]

# openpi's version of LeRobot asks the Hub for the first, and a later one may hold other episodes.
_USUAL_TAGS = ("v2.1", "v2.0", "v3.0")

_pictures_are_blank = ContextVar("pictures_are_blank", default=False)


@contextlib.contextmanager
def blank_pictures() -> Iterator[None]:
    """Datasets made inside decode nothing, and give one black pixel for each picture. It is for taking statistics.

    They go on doing so in DataLoader workers.
    """
    token = _pictures_are_blank.set(True)
    try:
        yield
    finally:
        _pictures_are_blank.reset(token)


class LeRobotDatasetMetadata:
    """The metadata of a v2.0, v2.1 or v3.0 dataset. `tasks` maps each `task_index` to its text.

    It also has `repo_id`, `root`, `fps`, `features` and `camera_keys`.
    """

    def __init__(self, repo_id: str, root: PathLike | None = None, revision: str | None = None) -> None:
        location = locate(repo_id, root, revision, trusts_old_downloads=True, usual_tags=_USUAL_TAGS)
        self._stored = Metadata(location.path)
        self.repo_id = repo_id
        self.root = self._stored.path
        self.fps = self._stored.fps
        self.tasks = self._stored.tasks
        self.features = self._stored.features
        self.camera_keys = [key for key, feature in self.features.items() if feature.get("dtype") in CAMERA_DTYPES]


class LeRobotDataset:
    """LeRobot's items as NumPy arrays, with colour pictures as uint8 of the shape (3, H, W).

    Args:
        video_backend: Has no effect.
        threads, cache_bytes, disk_cache, disk_cache_bytes: As for `epifeed.Dataset`.
    """

    def __init__(
        self,
        repo_id: str,
        root: PathLike | None = None,
        episodes: list[int] | None = None,
        *,
        delta_timestamps: Mapping[str, Iterable[float]] | None = None,
        tolerance_s: float = 1e-4,
        revision: str | None = None,
        video_backend: str | None = None,
        threads: int | None = None,
        cache_bytes: int | None = None,
        disk_cache: PathLike | None = None,
        disk_cache_bytes: int | None = None,
    ) -> None:
        self.meta = LeRobotDatasetMetadata(repo_id, root, revision)
        stored = self.meta._stored
        known = None if episodes is None else known_episodes(stored, episodes)
        self._form = ItemForm(stored, known, delta_timestamps, tolerance_s, return_uint8=True)

        fields = self._form.recipe["fields"]
        self._blank_shapes: dict[str, tuple[int, ...]] = {}
        for key in self.meta.camera_keys:
            if _pictures_are_blank.get():
                offsets = fields.pop(key).get("offsets")
                self._blank_shapes[key] = (3, 1, 1) if offsets is None else (len(offsets), 3, 1, 1)
            elif stored.fields.get(key, {}).get("dtype") == "uint8":
                # LeRobot gives `image` features as floats, which openpi only turns back into bytes.
                fields[key].pop("dtype", None)

        self._samples = Dataset(
            stored.path,
            self._form.recipe,
            threads=threads,
            cache_bytes=cache_bytes,
            disk_cache=disk_cache,
            disk_cache_bytes=disk_cache_bytes,
        )

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, index: SupportsIndex) -> dict[str, Any]:
        blanks = {key: np.zeros(shape, np.uint8) for key, shape in self._blank_shapes.items()}
        return self._form.item(self._samples[index] | blanks)

    def __repr__(self) -> str:
        return f"LeRobotDataset({self.meta.repo_id!r}, {len(self)} frames)"
