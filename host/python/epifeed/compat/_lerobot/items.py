"""LeRobot's arguments as a recipe, and that recipe's samples as LeRobot's items."""

import json
import operator
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ..._errors import UsageError, warn
from .metadata import Metadata

MILLIMETRES_IN = {"mm": 1.0, "m": 1000.0}
# Every sample has these without asking.
_GIVEN = ("episode_index", "frame_index", "task")


def known_episodes(metadata: Metadata, episodes: Iterable[int]) -> list[int]:
    """Those that the dataset has, in the given order."""
    numbers = [operator.index(number) for number in episodes]
    known = [number for number in numbers if number in metadata.episodes]
    if not known:
        raise UsageError(
            f"{metadata.path}: `episodes` names none of the dataset's {len(metadata.episodes)} episodes; "
            "give some of their numbers, or None for all"
        )
    last = max(metadata.episodes)
    beyond = [number for number in numbers if not 0 <= number <= last]
    if beyond:
        warn(f"{metadata.path}: the last episode is {last}, so {beyond} are left out of `episodes`")
    return known


class ItemForm:
    """`recipe` gives LeRobot's values. What a recipe cannot say of their form, `item` and `batch` put right.

    Without `needs_videos`, cameras whose files are all missing are left out.
    """

    def __init__(
        self,
        metadata: Metadata,
        episodes: list[int] | None = None,
        delta_timestamps: Mapping[str, Iterable[float]] | None = None,
        tolerance_s: float = 1e-4,
        return_uint8: bool = False,
        depth_output_unit: str = "mm",
        needs_videos: bool = True,
    ) -> None:
        if depth_output_unit not in MILLIMETRES_IN:
            raise UsageError(f'depth_output_unit must be "mm" or "m", not {depth_output_unit!r}')
        features = metadata.features
        names = [name for name in features if needs_videos or name in metadata.fields]
        names += [name for name in metadata.fields if name not in features]
        fields = {name: _field(metadata, name, return_uint8, depth_output_unit) for name in names}

        for name, times in (delta_timestamps or {}).items():
            if name not in fields:
                raise UsageError(f"delta_timestamps names {name!r}, but the dataset has only {', '.join(fields)}")
            if name in _GIVEN:
                raise UsageError(f"delta_timestamps cannot give {name!r} a window; use 'index' or 'timestamp'")
            fields[name]["offsets"] = _offsets(name, times, metadata.fps, tolerance_s)

        fields = {name: field for name, field in fields.items() if name not in _GIVEN}
        self.recipe: dict[str, Any] = {"fields": fields}
        if episodes is not None:
            self.recipe["episodes"] = episodes

        declared = {name: features[name].get("dtype") for name in fields if name in features}
        videos = [name for name in declared if declared[name] == "video"]
        self._without_time_axis = [name for name in videos if len(fields[name].get("offsets", ())) == 1]
        self._records = [name for name in declared if declared[name] == "language"]

    def item(self, sample: dict[str, Any]) -> dict[str, Any]:
        """Changes the dict itself, and copies no array."""
        sample.update({name: sample[name][0] for name in self._without_time_axis})
        sample.update({name: _parsed(sample[name]) for name in self._records})
        return sample

    def batch(self, batch: dict[str, Any]) -> dict[str, Any]:
        """As `item`, for arrays or tensors with a batch axis."""
        batch.update({name: batch[name][:, 0] for name in self._without_time_axis})
        batch.update({name: [_parsed(text) for text in batch[name]] for name in self._records})
        return batch


def _field(metadata: Metadata, name: str, return_uint8: bool, depth_output_unit: str) -> dict[str, Any]:
    stored = metadata.fields.get(name)
    if stored is None:
        # Opening then fails with the reason.
        return {}
    if not stored["is_picture"]:
        return _widened(stored["dtype"])

    is_video = metadata.features[name]["dtype"] == "video"
    if not stored["is_depth"]:
        return {"layout": "chw"} if is_video and return_uint8 else {"layout": "chw", "dtype": "float32"}
    # Pictures that state no unit keep their stored values.
    if depth_output_unit == "mm" or not (is_video or stored["depth_unit"]):
        return {"layout": "chw"}
    return {"layout": "chw", "mean": 0, "std": MILLIMETRES_IN[depth_output_unit]}


def _widened(dtype: str) -> dict[str, Any]:
    wanted = "float32" if "float" in dtype else "int64" if "int" in dtype else dtype
    return {} if wanted == dtype else {"dtype": wanted}


def _offsets(name: str, times: Iterable[float], fps: float, tolerance_s: float) -> list[int]:
    """A recipe's `seconds` would allow only LeRobot's default tolerance."""
    steps = [float(time) * fps for time in times]
    for step in steps:
        if not abs(step - round(step, 0)) / fps <= tolerance_s:
            raise UsageError(
                f"delta_timestamps[{name!r}] has {step / fps:g} s, which lies between two steps; "
                f"give multiples of 1/{fps:g} s, or a wider tolerance_s"
            )
    return [round(step) for step in steps]


def _parsed(text: str) -> Any:
    """A row's messages. LeRobot compares their times with the row's own, so they must round to float32 as that does."""
    messages = json.loads(text) if text else None
    for message in messages or ():
        if isinstance(message, dict) and message.get("timestamp") is not None:
            message["timestamp"] = float(np.float32(message["timestamp"]))
    return messages
