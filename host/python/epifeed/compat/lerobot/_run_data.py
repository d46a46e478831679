"""The datasets that LeRobot's trainer makes for one run."""

import functools
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import torch

from ..._errors import DataError
from ..._loader import Loader
from ._dataset import LeRobotDataset
from ._metadata import LeRobotDatasetMetadata, find

_ROWS_AT_A_TIME = 1 << 16


class RunMetadata(LeRobotDatasetMetadata):
    """The trainer asks up to four times, and must get the same commit each time."""

    _find = staticmethod(functools.cache(find))


def load_metadata(repo_id: str, storage_options: Mapping[str, str] | None = None, **arguments: Any) -> RunMetadata:
    """The dataset, which is made next, refuses `storage_options`."""
    return RunMetadata(repo_id, **arguments)


class RunDataset(LeRobotDataset):
    """Describes what is to be read, and gives items only after `open`. The training loader opens the data itself."""

    _metadata_class = RunMetadata

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        if self.meta.stats is None:
            raise DataError(
                f"{self.root}: the dataset stores no statistics, and LeRobot's policies normalise with them; "
                "restore meta/stats.json, or meta/episodes_stats.jsonl for v2.1"
            )
        # The evaluation split takes these for real episodes, or else every number below `num_episodes`.
        stored = self.meta._stored.episodes
        has_gaps = len(stored) < self.meta.total_episodes
        self.episodes = self._known or (list(stored) if has_gaps else None)

    def _open(self, **resources: Any) -> None:
        pass

    def open(self, **resources: Any) -> None:
        super()._open(**resources)

    @property
    def hf_dataset(self) -> Any:
        """Only `.data.column(name).to_numpy()`, through which `--max_eval_samples` reads the tasks."""
        return SimpleNamespace(data=SimpleNamespace(column=self._column))

    def _column(self, name: str) -> Any:
        recipe = {**self._form.recipe, "fields": {name: {}}}
        rows = Loader(self.meta._stored.path, recipe, _ROWS_AT_A_TIME, shuffle=False, world_size=1, output="torch")
        return SimpleNamespace(to_numpy=torch.cat([batch[name] for batch in rows]).numpy)
