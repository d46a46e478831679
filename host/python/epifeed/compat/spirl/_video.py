"""Datasets of trajectories in HDF5. Their settings become a recipe of clips."""

import functools
import json
from collections.abc import Callable, Collection, Sequence
from typing import Any, SupportsIndex

import numpy as np

from ... import _native
from ..._arguments import PathLike, absolute, disk, resources, to_json, whole
from ..._errors import DataError, UsageError
from .._episodes import Episodes, of_arrays, overrides, picks, refuse_overrides
from .._passes import Passes
from ._base import ROUNDING, AttrDict, Dataset, GlobalSplitDataset, shuffled
from ._subsamplers import FixedFreqSubsampler

# In the order in which a subsampler sees them.
_KEYS = ["actions", "pad_mask", "states", "images"]
_NATIVE_METHODS = [
    "_crop_rand_subseq",
    "_get_samples_per_file",
    "_load_data",
    "_maybe_pad",
    "_preprocess_images",
    "_randomize_length",
    "_sample_max_len_video",
]
_UNBOUNDED = 2**62


class VideoDataset(Dataset):
    """An item is an `AttrDict` of float32 `images`, `states`, `actions` and `pad_mask`, of one length.

    Beyond `Dataset`'s arguments it takes `resolution`, the side of the images; `threads` for decoding; and
    `cache_bytes` for resized images. None is this process's share of the cores, and a quarter of its memory.
    `disk_cache` and `disk_cache_bytes` are as for `epifeed.Loader`.
    """

    # What the item calls `observations`.
    _observed: str | None = None

    def __init__(
        self,
        *args: Any,
        resolution: int,
        threads: int | None = None,
        cache_bytes: int | None = None,
        disk_cache: PathLike | None = None,
        disk_cache_bytes: int | None = None,
        **kwargs: Any,
    ) -> None:
        self.img_sz = resolution
        self._resources = resources(threads, cache_bytes)
        self._disk = disk(disk_cache, disk_cache_bytes)
        super().__init__(*args, **kwargs)

    def _read_spec(self) -> None:
        self.randomize_length = bool(self.spec.get("randomize_length"))
        self.crop_subseq = bool(self.spec.get("crop_rand_subseq"))
        self.subsampler = self._get_subsampler()

    def _open(self) -> None:
        refuse_overrides(self, _NATIVE_METHODS)
        self._read_spec()
        paths = _native.Recording.file_names([absolute(name) for name in self.filenames])
        self._episodes = Episodes("hdf5", list(dict.fromkeys(paths)), self._resources, disk=self._disk)
        catalog = json.loads(self._episodes.recording.catalog())
        self._names: list[str] = catalog["names"]
        of_file: dict[str, list[int]] = {path: [] for path in paths}
        for position, name in enumerate(self._names):
            file, _, group = name.rpartition("/")
            if file not in of_file or not group.startswith("traj"):
                self._episodes.recording.require(position)
                raise DataError(f"{name}: this is not a SPiRL file, as it has no traj0; move it out of the folder")
            of_file[file].append(position)
        if (empty := self._episodes.recording.first_empty()) is not None:
            raise DataError(f"{self._names[empty]} has no steps; move the file out of the folder")
        self._trajectories = [position for path in paths for position in of_file[path]]
        self.samples_per_file = len(of_file[paths[0]])
        self._passes = Passes(len(self))
        self._opened = (list(self.filenames), self.samples_per_file)

        self._keys = [key for key in _KEYS if key in self._episodes.recording.fields()]
        lengths = {field["name"]: field["lengths"] for field in catalog["fields"] if field["name"] in self._keys}
        self._absent = {(key, at) for key, rows in lengths.items() for at, count in enumerate(rows) if count == 0}
        if any(field["name"] == "images" and field["dtype"] != "uint8" for field in catalog["fields"]):
            raise DataError(f"{self._names[0]}: `images` must be uint8")
        # A recipe that casts a uint8 picture divides it by 255, and a grid of states only looks like one.
        pictures = {field["name"] for field in catalog["fields"] if field["kind"] == "picture"}
        self._has_grids = bool(pictures.intersection(self._keys) - {"images"})
        if not self._calls_back:
            self._episodes.bind(self._recipe(self._keys, subsamples=True))

    @property
    def _calls_back(self) -> bool:
        """Whether whole trajectories must pass through Python: through the user's own code, or as they are odd."""
        own_subsampler = self.subsampler is not None and type(self.subsampler) is not FixedFreqSubsampler
        return (
            own_subsampler
            or bool(self._absent)
            or self._has_grids
            or any(overrides(self, name) for name in ("_get_raw_data", "_subsample_data"))
        )

    def __len__(self) -> int:
        return len(self._trajectories) if self.dataset_size == -1 else self.dataset_size

    def __getitem__(self, index: SupportsIndex) -> Any:
        return self._items([index])[0]

    def __getitems__(self, indices: Sequence[SupportsIndex]) -> list[Any]:
        """Several items in one call, which a DataLoader uses."""
        return [self[index] for index in indices] if overrides(self, "__getitem__") else self._items(indices)

    def _get_subsampler(self) -> Any:
        if self.spec.get("subsampler") is None:
            return None
        if self.spec.get("subsample_args") is None:
            raise UsageError("spec.subsampler needs spec.subsample_args, which may be {}")
        return self.spec["subsampler"](**self.spec["subsample_args"])

    def _get_raw_data(self, index: int) -> AttrDict:
        """A whole trajectory. Without stored images it has black ones."""
        episode = self._trajectories[index % len(self._trajectories)]
        arrays = {key: self._read(key, episode) for key in self._keys if (key, episode) not in self._absent}
        data = AttrDict({key: rows if key == "images" else rows.astype(np.float32) for key, rows in arrays.items()})
        data.setdefault("images", np.zeros((max(map(len, arrays.values()), default=0), 2, 2, 3), np.uint8))
        return data

    def _read(self, key: str, episode: int) -> Any:
        return self._episodes.read(key, episode)

    def _subsample_data(self, data_dict: AttrDict) -> AttrDict:
        idxs = None
        for key in data_dict:
            data_dict[key], idxs = self.subsampler(data_dict[key], idxs=idxs)
        return data_dict

    @property
    def _length(self) -> int:
        key = "subseq_len" if self.crop_subseq else "max_seq_len"
        return whole(f"spec.{key}", self.spec.get(key), least=1)

    def _recipe(self, keys: Collection[str], subsamples: bool) -> dict[str, Any]:
        is_random = self.crop_subseq or (self.randomize_length and self.phase == "train")
        skipped = self.subsampler._n_skip if subsamples and self.subsampler is not None else 0
        clips = {
            "length": self._length,
            "start": "random" if is_random else "even",
            "short": "refuse" if self.crop_subseq else "pad",
            "valid": "pad_mask" if self.crop_subseq or self.randomize_length else None,
            "random_length": {"min": 3} if self.randomize_length else None,
            "subsample": {"every": skipped + 1, "drop_last": 1} if skipped else None,
        }
        images = {"resize": [self.img_sz] * 2, "layout": "chw", "mean": 0.5, "std": 0.5, "pad": -1}
        fields = {**{key: {"dtype": "float32", "pad": 0} for key in _KEYS}, "images": images}
        return {"clips": clips, "fields": {key: fields.get(key, {"pad": 0}) for key in keys}}

    def _translate(self, batch: dict[str, Any], keys: Collection[str]) -> AttrDict:
        data = AttrDict({key: batch[key] for key in keys})
        size = len(batch["frame_index"])
        if "actions" in data:
            data.actions = np.ascontiguousarray(data.actions[:, :-1])
        if "images" not in data:
            data.images = np.full((size, self._length, 3, self.img_sz, self.img_sz), -1, np.float32)
        if self.randomize_length:
            kept = ~batch["pad_mask_is_pad"]
            data.update(pad_mask=kept.astype(np.float32), start_ind=np.zeros(size, np.int64), end_ind=kept.sum(1) - 1)
        if self._observed is not None:
            data.observations = data.pop(self._observed)
        return data

    def _numbers(self, indices: Sequence[SupportsIndex]) -> list[int]:
        if (self.filenames, self.samples_per_file) != self._opened:
            raise UsageError("the files were changed after construction; choose them in _filter_filenames")
        return self._passes.items(indices)

    def _plan(self, indices: Sequence[SupportsIndex]) -> Callable[[], AttrDict]:
        """Counts the fetch now. The function makes the stacked items, on any thread and as often as it takes."""
        items = self._numbers(indices)
        bound = self._episodes.bind(self._recipe(self._keys, subsamples=True))
        return functools.partial(self._stacked, bound, items, *self._passes.fetch(items))

    def _stacked(self, bound: _native.Dataset, items: list[int], epoch: int, keys: list[int]) -> AttrDict:
        chosen = picks([self._trajectories[item % len(self._trajectories)] for item in items], keys)
        return self._translate(bound.get_picks(chosen, self.seed, epoch), self._keys)

    def _called_back(self, item: int, epoch: int, key: int) -> AttrDict:
        name = self._names[self._trajectories[item % len(self._trajectories)]]
        data = self._get_raw_data(item)
        data = AttrDict(data if self.subsampler is None else self._subsample_data(data))
        if "images" in data and data["images"].dtype != np.uint8:
            raise DataError(f"{name}: `images` must be uint8")
        if "images" in data and data["images"].shape[1] == 3 != data["images"].shape[-1]:
            data["images"] = np.moveaxis(data["images"], 1, -1)
        bound = of_arrays(name, data).bind(to_json("the spec", self._recipe(data, subsamples=False)))
        return self._translate(bound.get_picks(picks([0], [key]), self.seed, epoch), data)

    def _items(self, indices: Sequence[SupportsIndex]) -> list[AttrDict]:
        items = self._numbers(indices)
        with self._passes.fetching(items) as (epoch, keys):
            if self._calls_back:
                batches = [self._called_back(item, epoch, key) for item, key in zip(items, keys, strict=True)]
            else:
                bound = self._episodes.bind(self._recipe(self._keys, subsamples=True))
                batches = [self._stacked(bound, items, epoch, keys)]
        return [
            AttrDict(
                {
                    key: rows[row] if rows.ndim > 1 or key not in ("start_ind", "end_ind") else int(rows[row])
                    for key, rows in batch.items()
                }
            )
            for batch in batches
            for row in range(len(batch.images))
        ]


class PreloadVideoDataset(VideoDataset):
    """The same items, from trajectories that are read into memory at construction."""

    def _open(self) -> None:
        self._resources = (self._resources[0], _UNBOUNDED)
        self._preloaded = dict[tuple[str, int], Any]()
        super()._open()
        if self._calls_back:
            wanted = {(key, episode) for key in self._keys for episode in self._trajectories} - self._absent
            self._preloaded = {place: self._episodes.read(*place) for place in sorted(wanted)}
        else:
            self._episodes.bind(self._recipe(self._keys, subsamples=True)).preload()

    def _read(self, key: str, episode: int) -> Any:
        return self._preloaded[key, episode].copy() if self._preloaded else super()._read(key, episode)


class GlobalSplitVideoDataset(VideoDataset, GlobalSplitDataset):
    """`VideoDataset`'s items, from `GlobalSplitDataset`'s files."""


class PreloadGlobalSplitVideoDataset(PreloadVideoDataset, GlobalSplitDataset):
    """`PreloadVideoDataset`'s items, from `GlobalSplitDataset`'s files."""


class GlobalSplitStateSequenceDataset(GlobalSplitVideoDataset):
    """Items have `states` as `observations`."""

    _observed = "states"


class GlobalSplitActionSequenceDataset(GlobalSplitVideoDataset):
    """Items have `actions` as `observations`."""

    _observed = "actions"


class MixedVideoDataset(GlobalSplitVideoDataset):
    """Files from each of `spec.data_dirs`, as many as `spec.percentages` allows."""

    def _load_h5_files(self, dir: PathLike) -> list[str]:
        folders = self.spec.get("data_dirs", [])
        shares = self.spec.get("percentages", [])
        if len(folders) != len(shares) or abs(sum(shares) - 1) > ROUNDING or min(shares) < 0:
            raise UsageError(f"percentages must add up to 1, with one for each of data_dirs, not {shares}")
        listings = [shuffled(GlobalSplitDataset._load_h5_files(self, folder)) for folder in folders]
        total = min(1 / share * len(names) for share, names in zip(shares, listings, strict=True) if share > 0)
        return [name for share, names in zip(shares, listings, strict=True) for name in names[: int(total * share)]]
