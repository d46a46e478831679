"""RDT's `VLAConsumerDataset`."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, SupportsIndex

import numpy as np
import torch

from ... import _native
from ..._arguments import Disk, PathLike, anchored, disk, resources, to_json, whole
from ..._errors import DataError, UsageError, warn
from .._episodes import Episodes, of_arrays, overrides, picks, refuse_overrides
from .._passes import Passes, Seeded
from . import _configs
from ._collator import offer_stacked
from ._recipes import CAMERAS, LEAST_STEPS, QPOS, Recipes, picture_steps, processor_size, stored_camera
from ._sources import BUFFER_CAMERAS, Buffer, Reader, Stored

_NATIVE_METHODS = ["_load_data_from_chunk", "_safe_load", "pairwise"]
_USUAL_NAME = "agilex"


class VLAConsumerDataset(Seeded, torch.utils.data.Dataset):  # type: ignore[misc]
    """Samples from the chunk buffer, or with `use_hdf5` from ALOHA's files. The arguments are RDT's, and:

    Args:
        config: It may also have `buf_timeout`, the seconds to wait for a sample from the buffer. The default is 600.
        seed: Keys the random choices.
        hdf5_dir: Every `*.hdf5` below it is an episode.
        hdf5_dataset: A reader of your own in place of those files, as `help(epifeed.compat.rdt)` describes.
        threads: For the files. None is this process's share of the cores.
        cache_bytes: For decoded frames. A random frame seldom comes up twice, so none are kept unless asked.
        disk_cache, disk_cache_bytes: As for `epifeed.Loader`, and for the files alone. With `image_aug`, it keeps
            frames as they are before resizing.
    """

    def __init__(
        self,
        config: Mapping[str, Any],
        tokenizer: Any,
        image_processor: Any,
        num_cameras: int,
        img_history_size: int,
        image_size: int | Sequence[int] | None = None,
        auto_adjust_image_brightness: bool = False,
        image_aug: bool = False,
        dataset_type: str = "pretrain",
        cond_mask_prob: float = 0.1,
        cam_ext_mask_prob: float = -1.0,
        state_noise_snr: float | None = None,
        use_hdf5: bool = False,
        use_precomp_lang_embed: bool = False,
        task_name: str | None = None,
        *,
        seed: int = 0,
        hdf5_dir: PathLike = "data/datasets/agilex/rdt_data",
        hdf5_dataset: Any = None,
        threads: int | None = None,
        cache_bytes: int | None = 0,
        disk_cache: PathLike | None = None,
        disk_cache_bytes: int | None = None,
    ) -> None:
        refuse_overrides(self, _NATIVE_METHODS)
        self.tokenizer = tokenizer
        self.image_processor = image_processor
        self.seed = whole("seed", seed)
        self.num_cameras = whole("num_cameras", num_cameras, least=1)
        self.img_history_size = whole("img_history_size", img_history_size, least=1)
        self.use_hdf5 = use_hdf5 or hdf5_dataset is not None
        self.use_precomp_lang_embed = use_precomp_lang_embed
        self.tokenizer_max_length = whole("tokenizer_max_length", config.get("tokenizer_max_length"))
        if self.num_cameras > (most := len(CAMERAS) if self.use_hdf5 else BUFFER_CAMERAS):
            raise UsageError(f"num_cameras is {num_cameras}, but this source has {most}")
        if tokenizer is None and not use_precomp_lang_embed:
            raise UsageError("a tokenizer is needed, unless use_precomp_lang_embed is set")
        if not 0 <= cond_mask_prob <= 1 or cam_ext_mask_prob > 1:
            raise UsageError("cond_mask_prob must be from 0 to 1, and cam_ext_mask_prob at most 1")

        listing = f"configs/{'pretrain' if dataset_type == 'pretrain' else 'finetune'}_datasets.json"
        names = _configs.read_json(listing) if task_name is None else [task_name]
        self.dataset_name2id = {name: number for number, name in enumerate(names)}
        self.dataset_id2name = dict(enumerate(names))
        self.control_freq = _configs.read_json(_configs.FREQUENCIES)
        self.dataset_stat = _configs.read_json(_configs.STATISTICS)
        self._folder = os.getcwd()
        if use_precomp_lang_embed:
            self.empty_lang_embed = self._embedding(_configs.EMPTY_EMBEDDING)

        aspect_ratio = config.get("image_aspect_ratio", "")
        picture = picture_steps(image_processor, aspect_ratio, image_size, auto_adjust_image_brightness, image_aug)
        self._recipes = Recipes(picture, cond_mask_prob, cam_ext_mask_prob, state_noise_snr)
        recipe = self._recipes.of_background(processor_size(image_processor))
        self._background = self._in_memory("the background", {"frame": np.zeros((1, 1, 3), np.uint8)}, recipe)["frame"]

        self._source: Buffer | Reader | None = None
        if hdf5_dataset is not None:
            self.hdf5_dataset = hdf5_dataset
            self._source = Reader(hdf5_dataset, task_name, self.num_cameras)
        elif not use_hdf5:
            self._source = Buffer(config, names, self.num_cameras)
        if self._source is None:
            self._name = task_name or _USUAL_NAME
            settings = resources(threads, cache_bytes), disk(disk_cache, disk_cache_bytes)
            self._passes = Passes(self._open_files(anchored(hdf5_dir), *settings))
        else:
            self._passes = Passes(len(self._source))

    def _open_files(self, folder: str, share: tuple[int | None, int | None], on_disk: Disk) -> int:
        """Returns how many there are."""
        found = ((parent, name) for parent, _, names in os.walk(folder) for name in names)
        paths = sorted(
            os.path.join(parent, name) for parent, name in found if name.lower().endswith(".hdf5") and name[0] != "."
        )
        if not paths:
            raise UsageError(f"{folder}: there is no .hdf5 file below this; check hdf5_dir")
        self._episodes = Episodes("hdf5", paths, share, disk=on_disk)
        catalog = json.loads(self._episodes.recording.catalog())
        usable = [at for at, episode in enumerate(catalog["episodes"]) if episode["steps"] >= LEAST_STEPS]
        if not usable:
            raise DataError(f"{folder}: no episode has {LEAST_STEPS} steps; record longer ones")
        fields = {field["name"]: field for field in catalog["fields"]}
        for key in (QPOS, "action"):
            if key in fields and fields[key]["shape"] != [14]:
                raise DataError(f"{paths[0]}: {key} has steps of {fields[key]['shape']}, not [14]; pass hdf5_dataset")
        if "task" not in catalog["unavailable"]:
            self._require_instructions(fields.get("task", {}).get("wordings", []), usable, catalog["names"])

        cameras = dict(enumerate(CAMERAS[: self.num_cameras]))
        for at, name in list(cameras.items()):
            rows = fields.get(stored_camera(name), {}).get("lengths")
            if stored_camera(name) not in self._episodes.recording.fields():
                del cameras[at]
            if at not in cameras or (rows and not all(rows[episode] for episode in usable)):
                warn(f"{folder}: some episodes have no {name}; it is background there")
        self._recipe = self._recipes.of_files(
            cameras, self.img_history_size, _configs.action_chunk_size(), self._mean(self._name)
        )
        if len(cameras) == self.num_cameras:
            self._recipe["stacked"] = list(cameras.values())
        self._labels(self._name)
        self._episodes.bind(self._recipe)
        return len(paths)

    def _require_instructions(self, wordings: list[Any], usable: list[int], names: list[str]) -> None:
        """`wordings` has an entry for each label of `task`. An episode that is too short to be used needs none."""
        if wordings and all(wordings):
            return
        for episode in usable:
            if wordings:
                _, _, labels = self._episodes.recording.read("task", episode)
                if wordings[labels.view(np.uint32)[0]]:
                    continue
            # An episode's name is its file, and then any group within that.
            folder = next(parent for parent in Path(names[episode]).parents if parent.is_dir())
            raise DataError(f"{folder}: expanded_instruction_gpt-4-turbo.json is missing or empty; add it")

    def get_dataset_name2id(self) -> dict[str, int]:
        return self.dataset_name2id

    def get_dataset_id2name(self) -> dict[int, str]:
        return self.dataset_id2name

    def __len__(self) -> int:
        return self._passes.length

    def __getitem__(self, index: SupportsIndex) -> dict[str, Any]:
        return self._items([index])[0]

    def __getitems__(self, indices: Sequence[SupportsIndex]) -> list[dict[str, Any]]:
        """Several items in one call, which a DataLoader uses."""
        return [self[index] for index in indices] if overrides(self, "__getitem__") else self._items(indices)

    def _items(self, indices: Sequence[SupportsIndex]) -> list[dict[str, Any]]:
        items = self._passes.items(indices)
        with self._passes.fetching(items) as (epoch, keys):
            if self._source is not None:
                pairs = zip(items, keys, strict=True)
                return [self._of_stored(self._source.take(item), epoch, key) for item, key in pairs]
            batch = self._episodes.bind(self._recipe).get_any(keys, self.seed, epoch)
            if "images" in batch:
                offer_stacked(batch["images"])
            return [self._of_files({name: values[row] for name, values in batch.items()}) for row in range(len(keys))]

    def _of_files(self, sample: dict[str, Any]) -> dict[str, Any]:
        def frame(step: int, camera: int) -> Any:
            if "images" in sample:
                return sample["images"][step, camera]
            return sample[CAMERAS[camera]][step] if CAMERAS[camera] in sample else self._background.copy()

        frames = [frame(step, camera) for step in range(self.img_history_size) for camera in range(self.num_cameras)]
        return self._item(self._name, sample["task"], sample, frames)

    def _of_stored(self, stored: Stored, epoch: int, key: int) -> dict[str, Any]:
        history = self.img_history_size
        arrays = dict(stored.vectors)
        cameras = {}
        for camera, (frames, valid) in enumerate(stored.cameras):
            if min(len(frames), len(valid)) < history:
                raise UsageError(
                    f"img_history_size is {history}, but {stored.origin} holds {len(frames)} frames a camera"
                )
            if frames.size and (frames.dtype != np.uint8 or frames.ndim != 4 or frames.shape[3] != 3):
                raise DataError(
                    f"{stored.origin}: camera {camera} is {frames.dtype} {frames.shape}, not uint8 RGB frames"
                )
            for step in range(history):
                if valid[step - history] and frames.size:
                    arrays[f"{step} {camera}"] = frames[step - history]
                    cameras[f"{step} {camera}"] = camera
        mean = self._mean(stored.dataset_name)
        shapes = (arrays["states"].shape, arrays["state_std"].shape)
        if not shapes[0][1:] == shapes[1] == (len(mean),):
            raise DataError(
                f"{stored.origin}: the state and its std have the shapes {shapes}; "
                f"give [steps, {len(mean)}] and [{len(mean)}], to fit state_mean in {_configs.STATISTICS}"
            )
        recipe = self._recipes.of_sample(cameras, mean, arrays["state_std"])
        sample = self._in_memory(stored.origin, arrays, recipe, epoch, key)
        sample.update({name: arrays[name].copy() for name in ("actions", "state_norm")})
        places = (f"{step} {camera}" for step in range(history) for camera in range(self.num_cameras))
        pictures = [sample[place] if place in sample else self._background.copy() for place in places]
        return self._item(stored.dataset_name, stored.instruction, sample, pictures)

    def _in_memory(
        self, origin: str, arrays: Mapping[str, Any], recipe: dict[str, Any], epoch: int = 0, key: int = 0
    ) -> dict[str, Any]:
        episode = of_arrays(origin, {name: values[None] for name, values in arrays.items()})
        batch = episode.bind(to_json(f"{origin}: the settings", recipe)).get_picks(picks([0], [key]), self.seed, epoch)
        return {name: values[0] for name, values in batch.items()}

    def _mean(self, name: str) -> list[float]:
        statistics = _configs.entry(self.dataset_stat, name, _configs.STATISTICS)
        mean: list[float] = _configs.entry(statistics, "state_mean", f"{name!r} in {_configs.STATISTICS}")
        return mean

    def _labels(self, name: str) -> dict[str, Any]:
        return {
            "dataset_name": name,
            "data_idx": _configs.entry(self.dataset_name2id, name, "the list of datasets"),
            "ctrl_freq": _configs.entry(self.control_freq, name, _configs.FREQUENCIES),
        }

    def _item(self, name: str, instruction: str, sample: dict[str, Any], frames: list[Any]) -> dict[str, Any]:
        item = self._labels(name)
        is_silent = sample["task_is_dropped"]
        if sample["ctrl_freq_is_dropped"]:
            item["ctrl_freq"] = 0
        item.update(
            {key: torch.from_numpy(sample[key]) for key in ("states", "actions", "state_elem_mask", "state_norm")}
        )
        item["images"] = [torch.from_numpy(frame) for frame in frames]
        if self.use_precomp_lang_embed:
            item["lang_embed"] = (
                self.empty_lang_embed.clone() if is_silent else self._embedding(instruction.removesuffix("."))
            )
        else:
            item["input_ids"] = self._input_ids("" if is_silent else instruction)
        return item

    def _input_ids(self, text: str) -> Any:
        ids = self.tokenizer(text, return_tensors="pt", padding="longest", truncation=False).input_ids[0]
        if len(ids) > self.tokenizer_max_length:
            cause = f"the instruction {text[:200]!r} takes {len(ids)} tokens"
            raise DataError(
                f"{cause}, and tokenizer_max_length is {self.tokenizer_max_length}; raise it, or shorten the text"
            )
        return ids

    def _embedding(self, path: str) -> Any:
        dtype, shape, values = _native.read_embedding(os.path.join(self._folder, path))
        kind = getattr(torch, dtype)
        return torch.from_numpy(values).view(kind).reshape(shape) if values.size else torch.empty(shape, dtype=kind)
