"""`LeRobotDatasetMetadata`."""

import copy
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from ..._arguments import PathLike
from ..._errors import UsageError
from .._lerobot.items import MILLIMETRES_IN
from .._lerobot.location import VERSIONS, Location, locate
from .._lerobot.metadata import CAMERA_DTYPES, Metadata
from ._episode_table import EpisodeTable

_LANGUAGE_COLUMNS = ("language_persistent", "language_events")


class Info(dict[str, Any]):
    """`meta/info.json`. LeRobot's older versions read it by key, and its newer ones by attribute."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"meta/info.json has no {name!r}")
        return self[name]


def find(repo_id: str, **where: Any) -> tuple[Location, Metadata]:
    """Takes the arguments of `locate`."""
    location = locate(repo_id, **where)
    return location, Metadata(location.path)


class LeRobotDatasetMetadata:
    """The metadata of a v2.0, v2.1 or v3.0 dataset, in the form that LeRobot 0.7.1 gives it.

    `root` is a `Path` for a folder, and a URL otherwise. Lengths and totals are those of the tables.

    Beside the methods and properties below, it has `repo_id`, `root`, `revision`, `info` and `episodes`. The last gives
    a row for a number and a column for a name, and has `column_names` and `to_pandas`.
    """

    storage_format = "lerobot"
    _find: Callable[..., tuple[Location, Metadata]] = staticmethod(find)

    def __init__(
        self,
        repo_id: str,
        root: PathLike | None = None,
        revision: str | None = None,
        force_cache_sync: bool = False,
        metadata_buffer_size: int = 10,
        *,
        repo_type: Literal["dataset", "bucket"] = "dataset",
        token: str | bool | None = None,
        subfolder: str | None = None,
    ) -> None:
        if repo_type != "dataset":
            raise UsageError(f"repo_type is {repo_type!r}, but only datasets are read; give a copy of it as `root`")
        location, self._stored = self._find(
            repo_id, root=root, revision=revision, force_cache_sync=force_cache_sync, subfolder=subfolder, token=token
        )
        self.repo_id = repo_id
        self.repo_type = repo_type
        self.subfolder = subfolder
        self.root = Path(location.path) if location.is_local else location.path
        self.revision = location.revision or revision or VERSIONS[0]
        self.episodes = EpisodeTable(self._stored)
        self.info = Info(
            self._stored.info,
            features=copy.deepcopy(self._stored.features),
            total_episodes=len(self.episodes),
            total_frames=self._stored.steps,
            total_tasks=len(self._stored.tasks),
        )

    @cached_property
    def stats(self) -> dict[str, Any] | None:
        """The stored statistics, by feature and then by name. None if there are none."""
        return self._stored.read_stats()

    @cached_property
    def tasks(self) -> Any:
        """A pandas DataFrame with the column `task_index`, indexed by the text."""
        import pandas

        texts = self._stored.tasks
        return pandas.DataFrame({"task_index": list(texts)}, index=pandas.Index(list(texts.values()), name="task"))

    @property
    def fps(self) -> Any:
        return self.info.fps

    @property
    def robot_type(self) -> Any:
        return self.info.get("robot_type")

    @property
    def features(self) -> Any:
        return self.info.features

    @property
    def total_episodes(self) -> int:
        """One more than the last episode's number, so gaps count."""
        return len(self.episodes)

    @property
    def total_frames(self) -> int:
        return self._stored.steps

    @property
    def total_tasks(self) -> int:
        return len(self._stored.tasks)

    @property
    def names(self) -> dict[str, Any]:
        return {key: feature.get("names") for key, feature in self.features.items()}

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {key: tuple(feature["shape"]) for key, feature in self.features.items()}

    @property
    def camera_keys(self) -> list[str]:
        return self._keys_of(*CAMERA_DTYPES)

    @property
    def video_keys(self) -> list[str]:
        return self._keys_of("video")

    @property
    def image_keys(self) -> list[str]:
        return self._keys_of("image")

    @property
    def depth_keys(self) -> list[str]:
        return [key for key in self.features if self._stored.fields.get(key, {}).get("is_depth")]

    @property
    def has_language_columns(self) -> bool:
        return any(key in self.features for key in _LANGUAGE_COLUMNS)

    def _keys_of(self, *dtypes: str) -> list[str]:
        return [key for key, feature in self.features.items() if feature.get("dtype") in dtypes]

    def get_task_index(self, task: str) -> int | None:
        return next((index for index, text in self._stored.tasks.items() if text == task), None)

    def filter_episodes(
        self, predicate: Callable[[dict[str, Any]], Any], candidates: Iterable[int] | None = None
    ) -> list[int]:
        """The numbers of the episodes whose rows pass, in ascending order."""
        numbers = self._stored.episodes.keys()
        chosen = numbers if candidates is None else sorted(numbers & set(map(int, candidates)))
        return [number for number in chosen if predicate(self.episodes[number])]

    def rescale_depth_stats(self, output_unit: str) -> None:
        """Converts the statistics of depth cameras from their stored unit."""
        for key in self.depth_keys:
            unit = self._stored.fields[key]["depth_unit"]
            if unit in MILLIMETRES_IN and unit != output_unit and self.stats and key in self.stats:
                factor = MILLIMETRES_IN[unit] / MILLIMETRES_IN[output_unit]
                stats = self.stats[key].items()
                self.stats[key] = {name: value if name == "count" else value * factor for name, value in stats}

    def __repr__(self) -> str:
        return f"LeRobotDatasetMetadata({self.repo_id!r}, root={str(self.root)!r})"
