"""VIMPAC's video-token datasets, which read its LMDB databases without the `lmdb` package. See `docs/guides/vimpac.md`.

The datasets take the original's arguments, and add `seed`, `threads`, `cache_bytes`, `disk_cache` and
`disk_cache_bytes`. The disk cache keeps only deflated records, and only if they are too large to stay in memory as
columns. Items draw afresh on every pass until you call `set_epoch`, and `state_dict` saves how far they are. Masking
stays in your training loop.

Subclasses:
    You may override `__getitem__`, `__len__`, `key_preprocess`, `set_pad_token_id` and `close_lmdb_files`. An override
    of any other method of the original's, such as `temporal_random_sample`, is refused at construction. Changing `keys`
    after construction is an error, so choose the videos with `keys_to_use`.

Differences from the original:
    - A dataset's random choices come from `seed`, and not from Python's global generator.
    - Databases with the same base name stay apart. The original keeps only the last of them.
    - With `padding=True`, tokens are always int64. The original keeps the stored dtype if a clip needs no padding.
    - `VideoTokenRandAugDataset` accepts `sampled_frame_rate`, where the original raises a TypeError.
    - A dataset works without `torch.distributed` being initialised, can be pickled after a read, and can share a
      database with another dataset. The original fails in all three cases.
    - A key that a later database lacks raises a KeyError with the key and the path, and not an EOFError.
    - A blank line in a split list is skipped, where the original raises an IndexError.
"""

import operator
import os
import random
from collections.abc import Iterable, Sequence
from typing import Any, SupportsIndex

import torch

from .. import _native
from .._arguments import PathLike, absolute, anchored, disk, resources, whole
from .._errors import DataError, UsageError
from ._collation import Items
from ._episodes import Episodes, overrides, picks, refuse_overrides
from ._passes import Passes, Seeded

__all__ = ["VideoTokenDataset", "VideoTokenRandAugDataset", "get_start_end_idx", "load_split_video_names"]

_NATIVE_METHODS = [
    "_get_keys",
    "_getitem_test",
    "_getitem_train",
    "_open_lmdb_files",
    "concat_and_or_pad",
    "load_keys",
    "sample_frames",
    "sample_lmdb_txn",
    "temporal_random_sample",
    "temporal_uniform_sample",
]


def load_split_video_names(split_filepath: PathLike) -> set[str]:
    """Each line's first word, without its extension."""
    lines = _native.read_text(absolute(split_filepath)).splitlines()
    return {os.path.splitext(words[0])[0] for words in map(str.split, lines) if words}


def get_start_end_idx(
    video_size: int, clip_size: int, clip_idx: int, num_clips: int | None, start_idx_bound: Sequence[int] | None = None
) -> tuple[int, int]:
    """A clip's first and last frame, for callers that cut their own. -1 draws from Python's global generator."""
    latest = max(video_size - clip_size, 0)
    if clip_idx == -1:
        low, high = (0, latest) if start_idx_bound is None else start_idx_bound
        high = min(max(high, 0), latest)
        start = random.randint(min(max(low, 0), high), high)
    else:
        start = latest * clip_idx // max((num_clips or 1) - 1, 1)
    return int(start), int(start + clip_size - 1)


class VideoTokenDataset(Seeded, torch.utils.data.Dataset):  # type: ignore[misc]
    """Items are `(tokens, label)` for training, and `(index, tokens, label)` for testing.

    Args:
        lmdb_paths: Databases with the same keys, such as the crops and flips of one set of videos.
        keys_to_use: Keeps the keys whose `key_preprocess` is among these. None keeps all.
        has_label: Whether to read `label`.
        num_frames: Frames a clip.
        sampled_frame_rate: Stored frames from one frame of a clip to the next.
        padding: Fill short clips with `pad_token_id`, stack the clips, and give int64.
        pad_token_id: It may be negative, or too large for the stored dtype.
        num_train_clips: Random clips an item, all from one database.
        relevance_range: How far each may start from the one before.
        num_test_clips: Evenly spaced clips from each database.
        is_train: Which of the two kinds of item to give.
        seed: Keys the random choices.
        threads: For opening the databases. None is this process's share of the cores.
        cache_bytes: For deflated records. Others are read afresh for every item.
        disk_cache, disk_cache_bytes: As for `epifeed.Loader`, and for deflated records too.
    """

    def __init__(
        self,
        lmdb_paths: Sequence[PathLike],
        keys_to_use: Iterable[str] | None = None,
        has_label: bool = True,
        num_frames: int = 10,
        sampled_frame_rate: int = 1,
        padding: bool = False,
        pad_token_id: int = 0,
        num_train_clips: int = 1,
        relevance_range: int | None = None,
        num_test_clips: int = 5,
        is_train: bool = True,
        *,
        seed: int = 0,
        threads: int | None = None,
        cache_bytes: int | None = None,
        disk_cache: PathLike | None = None,
        disk_cache_bytes: int | None = None,
    ) -> None:
        refuse_overrides(self, _NATIVE_METHODS)
        if isinstance(lmdb_paths, str | os.PathLike) or len(lmdb_paths) == 0:
            raise UsageError(f"lmdb_paths must be a list of one or more databases, not {lmdb_paths!r}")
        self.lmdb_paths = lmdb_paths
        self.keys_to_use = keys_to_use
        self.has_label = has_label
        self.is_train = is_train
        self.num_frames = num_frames
        self.sampled_frame_rate = sampled_frame_rate
        self.relevance_range = relevance_range
        self.padding = padding
        self.pad_token_id = pad_token_id
        self.num_train_clips = num_train_clips
        self.num_test_clips = num_test_clips
        self.seed = whole("seed", seed)

        paths = [anchored(path) for path in lmdb_paths]
        self.keys = _native.Recording.lmdb_keys(paths[0])
        if keys_to_use is not None:
            wanted = set(keys_to_use)
            self.keys = [key for key in self.keys if self.key_preprocess(key) in wanted]
        self._passes = Passes(len(self.keys))
        self._opened_keys = list(self.keys)
        self._episodes = Episodes(
            "lmdb", paths, self._opened_keys, resources(threads, cache_bytes), disk=disk(disk_cache, disk_cache_bytes)
        )
        if self.keys:
            self._require_frames(paths)

    def _require_frames(self, paths: list[str]) -> None:
        """A video without frames has no sample, and so would move the indices of those after it."""
        recording = self._episodes.recording
        if (position := recording.first_empty()) is not None:
            key = self.keys[position // len(paths)]
            path = paths[position % len(paths)]
            raise DataError(f"{path}: the record {key!r} has no frames; leave it out with keys_to_use")
        self._episodes.bind(self._recipe())

    @classmethod
    def key_preprocess(cls, key: str) -> str:
        """The name under which `keys_to_use` lists a key."""
        return key

    def set_pad_token_id(self, pad_token_id: int) -> None:
        self.pad_token_id = pad_token_id

    def close_lmdb_files(self) -> None:
        """The next read opens them again."""
        self._episodes.close()

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, index: SupportsIndex) -> tuple[Any, ...]:
        return tuple(self._items([index])[0])

    def __getitems__(self, indices: Sequence[SupportsIndex]) -> list[tuple[Any, ...]]:
        """Several items in one call, which a DataLoader uses."""
        return [self[index] for index in indices] if overrides(self, "__getitem__") else self._items(indices)

    def _recipe(self) -> dict[str, Any]:
        clips: dict[str, Any] = {"length": self.num_frames, "stride": self.sampled_frame_rate}
        if not self.is_train:
            clips.update(start="even", variants="all", count=self.num_test_clips)
        elif self.num_train_clips != 1:
            if not self.padding:
                raise UsageError("several training clips are stacked, so they need padding=True")
            clips.update(count=self.num_train_clips, within=self.relevance_range)
        tokens = {"dtype": "int64", "pad": self.pad_token_id} if self.padding else {"pad": "zero"}
        return {"clips": clips, "fields": {"tokens": tokens, **({"label": {}} if self.has_label else {})}}

    def _items(self, indices: Sequence[SupportsIndex]) -> list[tuple[Any, ...]]:
        items = self._passes.items(indices)
        opened = self._opened_keys
        if not items:
            return []
        chosen = operator.itemgetter(*items)
        if len(self.keys) != len(opened) or chosen(self.keys) != chosen(opened):
            raise UsageError("`keys` was changed after construction; choose the videos with keys_to_use")
        with self._passes.fetching(items) as (epoch, keys):
            batch = self._episodes.bind(self._recipe()).get_picks(picks(items, keys), self.seed, epoch)
        tokens = torch.from_numpy(batch["tokens"])
        labels = batch["label"].tolist() if self.has_label else None
        if self.padding:
            tokens = tokens if self.is_train else tokens.squeeze(1)
        else:
            lengths = (~batch["tokens_is_pad"]).sum(axis=-1).tolist()
            tokens = [_unpadded(*pair) for pair in zip(tokens.unbind(), lengths, strict=True)]
        columns = [items, tokens, labels or [None] * len(items)][1 if self.is_train else 0 :]
        is_stackable = self.padding and self.has_label and batch["label"].ndim == 1 and batch["label"].dtype.kind == "i"
        return Items(columns) if is_stackable else list(zip(*columns, strict=True))


def _unpadded(clips: Any, lengths: int | list[int]) -> Any:
    return clips[:lengths] if isinstance(lengths, int) else [clip[:n] for clip, n in zip(clips, lengths, strict=True)]


class VideoTokenRandAugDataset(VideoTokenDataset):
    """One database of augmented copies, whose keys are `<a>_<b>_<video name>`. It always trains, with one clip."""

    def __init__(
        self,
        lmdb_path: PathLike,
        keys_to_use: Iterable[str] | None = None,
        num_epochs: int = 100,
        num_frames: int = 10,
        padding: bool = False,
        pad_token_id: int = 0,
        num_test_clips: int = 5,
        *,
        sampled_frame_rate: int = 1,
        seed: int = 0,
        threads: int | None = None,
        cache_bytes: int | None = None,
        disk_cache: PathLike | None = None,
        disk_cache_bytes: int | None = None,
    ) -> None:
        self.lmdb_path = lmdb_path
        self.total_num_epochs = num_epochs
        super().__init__(
            [lmdb_path],
            keys_to_use,
            num_frames=num_frames,
            sampled_frame_rate=sampled_frame_rate,
            padding=padding,
            pad_token_id=pad_token_id,
            num_test_clips=num_test_clips,
            seed=seed,
            threads=threads,
            cache_bytes=cache_bytes,
            disk_cache=disk_cache,
            disk_cache_bytes=disk_cache_bytes,
        )

    @classmethod
    def key_preprocess(cls, key: str) -> str:
        return "".join(key.split("_", 2)[2:])
