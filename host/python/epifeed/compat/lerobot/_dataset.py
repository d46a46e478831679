"""`LeRobotDataset`."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any, Literal, SupportsIndex

import numpy as np
import torch

from ..._arguments import PathLike
from ..._dataset import Dataset
from ..._errors import UsageError
from .._lerobot.items import ItemForm, known_episodes
from ._metadata import LeRobotDatasetMetadata

Transform = Callable[[Any], Any]


class LeRobotDataset(torch.utils.data.Dataset):  # type: ignore[misc]
    """Reads a v2.0, v2.1 or v3.0 dataset, with the arguments and items of LeRobot 0.7.1.

    Arguments that choose a decoder or an encoder have no effect, and those that begin a recording are refused.

    Beside the methods and properties below, it has `meta`, `repo_id`, `root`, `revision`, `episodes`,
    `delta_timestamps`, `tolerance_s`, `depth_output_unit` and `image_transforms`.

    Args:
        threads, cache_bytes, disk_cache, disk_cache_bytes: As for `epifeed.Dataset`.
    """

    _metadata_class = LeRobotDatasetMetadata

    def __init__(
        self,
        repo_id: str,
        root: PathLike | None = None,
        episodes: list[int] | None = None,
        episode_filter: Callable[[dict[str, Any]], Any] | None = None,
        image_transforms: Transform | None = None,
        delta_timestamps: Mapping[str, Iterable[float]] | None = None,
        tolerance_s: float = 1e-4,
        revision: str | None = None,
        force_cache_sync: bool = False,
        download_videos: bool = True,
        video_backend: str | None = None,
        return_uint8: bool = False,
        depth_output_unit: str = "mm",
        batch_encoding_size: int = 1,
        rgb_encoder: object = None,
        depth_encoder: object = None,
        encoder_threads: int | None = None,
        streaming_encoding: bool = False,
        encoder_queue_maxsize: int = 30,
        *,
        repo_type: Literal["dataset", "bucket"] = "dataset",
        token: str | bool | None = None,
        video_decoder_cache_size: int | None = None,
        storage_options: Mapping[str, str] | None = None,
        subfolder: str | None = None,
        threads: int | None = None,
        cache_bytes: int | None = None,
        disk_cache: PathLike | None = None,
        disk_cache_bytes: int | None = None,
    ) -> None:
        super().__init__()
        if streaming_encoding or batch_encoding_size != 1:
            raise UsageError("streaming_encoding and batch_encoding_size are for recording; use LeRobot's own class")
        if storage_options:
            raise UsageError("storage_options is not read; give the storage's settings as environment variables")
        self.set_image_transforms(image_transforms)
        self.meta = self._metadata_class(
            repo_id, root, revision, force_cache_sync, repo_type=repo_type, token=token, subfolder=subfolder
        )
        self.repo_id = repo_id
        self.root = self.meta.root
        self.revision = self.meta.revision
        self.delta_timestamps = delta_timestamps
        self.tolerance_s = tolerance_s
        self.depth_output_unit = depth_output_unit

        if episode_filter is not None:
            episodes = self.meta.filter_episodes(episode_filter, episodes)
            if not episodes:
                raise UsageError(f"{self.root}: episode_filter passes no episode; loosen it, or widen `episodes`")
        self.episodes = episodes
        stored = self.meta._stored
        self._known = None if episodes is None else known_episodes(stored, episodes)
        self._chosen = [stored.episodes[number] for number in sorted(set(self._known or stored.episodes))]
        self._length = sum(episode.steps for episode in self._chosen)

        self._form = ItemForm(
            stored, self._known, delta_timestamps, tolerance_s, return_uint8, depth_output_unit, download_videos
        )
        self.meta.rescale_depth_stats(depth_output_unit)
        cameras = [key for key in self.meta.camera_keys if key in self._form.recipe["fields"]]
        self._colour_keys = [key for key in cameras if key not in self.meta.depth_keys]
        self._open(threads=threads, cache_bytes=cache_bytes, disk_cache=disk_cache, disk_cache_bytes=disk_cache_bytes)

    def _open(self, **resources: Any) -> None:
        self._samples = Dataset(self.meta._stored.path, self._form.recipe, **resources)

    @property
    def fps(self) -> Any:
        return self.meta.fps

    @property
    def features(self) -> Any:
        return self.meta.features

    @property
    def num_frames(self) -> int:
        return self._length

    @property
    def num_episodes(self) -> int:
        return len(self._chosen)

    @cached_property
    def absolute_to_relative_idx(self) -> dict[int, int] | None:
        """With `episodes`, the item for each row of the whole dataset, as `meta.episodes` counts them."""
        if self._known is None:
            return None
        rows = (row for start, steps, _ in self._chosen for row in range(start, start + steps))
        return {row: item for item, row in enumerate(rows)}

    def set_image_transforms(self, image_transforms: Transform | None) -> None:
        if image_transforms is not None and not callable(image_transforms):
            raise UsageError(f"image_transforms must be a function of pictures or None, not {image_transforms!r}")
        self.image_transforms = image_transforms

    def clear_image_transforms(self) -> None:
        self.image_transforms = None

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, idx: SupportsIndex | slice) -> Any:
        if isinstance(idx, slice):
            return self.__getitems__(range(*idx.indices(self._length)))
        return self._items([idx])[0]

    def __getitems__(self, indices: Iterable[SupportsIndex]) -> list[Any]:
        """Several items in one call, which a DataLoader uses."""
        if type(self).__getitem__ is not LeRobotDataset.__getitem__:
            return [self[index] for index in indices]
        return self._items(list(indices))

    def _items(self, indices: list[SupportsIndex]) -> list[dict[str, Any]]:
        return [self._item(sample) for sample in self._samples.__getitems__(indices)] if indices else []

    def _item(self, sample: dict[str, Any]) -> dict[str, Any]:
        values = self._form.item(sample).items()
        item = {key: torch.from_numpy(value) if isinstance(value, np.ndarray) else value for key, value in values}
        if self.image_transforms is not None:
            item.update({key: self.image_transforms(item[key]) for key in self._colour_keys})
        return item

    def __repr__(self) -> str:
        return f"LeRobotDataset({self.repo_id!r}, {self.num_episodes} episodes, {self.num_frames} frames)"
