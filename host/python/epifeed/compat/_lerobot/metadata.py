"""A LeRobot dataset's metadata, as the native module has read it."""

import json
from typing import Any, NamedTuple

import numpy as np

from ... import _native
from ..._errors import warn

CAMERA_DTYPES = ("video", "image")


class Episode(NamedTuple):
    """`start` counts the steps of the episodes before it, and `listed` is its row in the dataset's own list."""

    start: int
    steps: int
    listed: dict[str, Any]


class Metadata:
    """Where the files and the metadata disagree, `fields` and the episodes' steps follow the files.

    Attributes:
        info: All of `meta/info.json`.
        features: The declared features, without those that cannot be read.
        fields: For all that can be read, its stored `dtype`, `is_picture`, `is_depth` and any `depth_unit`.
        tasks: The text of each `task_index`.
        episodes: By stored number, in ascending order. The numbers may have gaps.
    """

    def __init__(self, path: str) -> None:
        found = json.loads(_native.lerobot_metadata(path))
        self.path = path
        self.info: dict[str, Any] = found["info"]
        self.fps: float = self.info["fps"]
        self.fields: dict[str, dict[str, Any]] = found["fields"]
        self.features = _usable_features(self.info["features"], found["unavailable"])
        self.tasks: dict[int, str] = dict(found["tasks"])
        self.episodes: dict[int, Episode] = {}
        self.steps = 0
        for episode in found["episodes"]:
            self.episodes[episode["number"]] = Episode(self.steps, episode["steps"], episode["listed"] or {})
            self.steps += episode["steps"]

    def read_stats(self) -> dict[str, Any] | None:
        """The stored statistics, by feature and then by name. Those of v2.1 are pooled over its episodes."""
        entries = json.loads(_native.lerobot_stats(self.path))
        return {name: _as_arrays(entry) for name, entry in entries.items()} or None


def _usable_features(declared: dict[str, Any], unavailable: dict[str, str]) -> dict[str, dict[str, Any]]:
    """Where every camera is missing they all stay, so that asking for one fails and nothing trains blind."""
    cameras = [name for name, feature in declared.items() if feature.get("dtype") in CAMERA_DTYPES]
    kept = cameras if all(name in unavailable for name in cameras) else []
    features = {}
    for name, feature in declared.items():
        if name in unavailable and name not in kept:
            warn(f"the feature {name!r} is left out: {unavailable[name]}")
        else:
            features[name] = {**feature, "shape": tuple(feature.get("shape") or ())}
    return features


def _as_arrays(entry: Any) -> Any:
    if isinstance(entry, dict):
        return {name: _as_arrays(part) for name, part in entry.items()}
    values = np.atleast_1d(entry)
    # A null stands for a number that is not finite.
    return values.astype(np.float64) if values.dtype == object else values
