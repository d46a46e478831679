"""`meta.episodes`."""

import operator
from collections.abc import Iterator, Mapping
from typing import Any, SupportsIndex

from ..._errors import DataError, MissingKeyError, RangeError
from .._lerobot.metadata import Episode, Metadata

MAX_ROWS = 1 << 24
_COLUMNS = ("episode_index", "tasks", "length", "dataset_from_index", "dataset_to_index")


class EpisodeTable:
    """Gives a row for a number, a column for a name and columns for a slice, as a `datasets.Dataset` does.

    LeRobot takes row e to be episode e, so a gap in the stored numbers has a row of no steps.
    """

    def __init__(self, metadata: Metadata) -> None:
        self._episodes: Mapping[int, Episode] = metadata.episodes
        self._rows = max(self._episodes, default=-1) + 1
        if self._rows > MAX_ROWS or min(self._episodes, default=0) < 0:
            raise DataError(
                f"{metadata.path}: LeRobot's classes need episode numbers from 0 and below {MAX_ROWS}; "
                "number the episodes anew, or read them with epifeed.Loader"
            )
        listed = (name for episode in self._episodes.values() for name in episode.listed)
        self.column_names = list(dict.fromkeys([*_COLUMNS, *listed]))
        self._columns: dict[str, list[Any]] = {}
        self._starts = []
        start = 0
        for number in range(self._rows):
            self._starts.append(start)
            start += self._episodes[number].steps if number in self._episodes else 0

    def __len__(self) -> int:
        return self._rows

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(self._row, range(self._rows))

    def __getitem__(self, key: str | slice | SupportsIndex) -> Any:
        if isinstance(key, str):
            if key not in self.column_names:
                raise MissingKeyError(f"the episodes have no column {key!r}, only {', '.join(self.column_names)}")
            # LeRobot's own code asks for a column anew for each episode.
            if key not in self._columns:
                self._columns[key] = [row[key] for row in self]
            return self._columns[key]
        if isinstance(key, slice):
            return {name: self[name][key] for name in self.column_names}
        number = operator.index(key)
        if not -self._rows <= number < self._rows:
            raise RangeError(f"there is no episode {number} among {self._rows}")
        return self._row(number % self._rows)

    def to_pandas(self) -> Any:
        import pandas

        return pandas.DataFrame(list(self), columns=self.column_names)

    def _row(self, number: int) -> dict[str, Any]:
        start, steps, listed = self._episodes.get(number) or Episode(self._starts[number], 0, {})
        tasks = listed.get("tasks") or []
        return {
            **dict.fromkeys(self.column_names),
            **listed,
            "episode_index": number,
            "tasks": [tasks] if isinstance(tasks, str) else list(tasks),
            "length": steps,
            "dataset_from_index": start,
            "dataset_to_index": start + steps,
        }
