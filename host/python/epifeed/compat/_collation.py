"""Items that remember the batch they were cut from, so that torch's `default_collate` need not stack them again."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils.collate import collate, default_collate_fn_map


class _Item(tuple[Any, ...]):
    """A tuple in all but its type, by which torch finds `_collate`."""

    __slots__ = ()


class Items(list[tuple[Any, ...]]):
    """The rows of `columns`, each of which is a tensor or a list of ints."""

    def __init__(self, columns: Sequence[Any]) -> None:
        rows: Iterable[Any] = zip(*(c.unbind() if torch.is_tensor(c) else c for c in columns), strict=True)
        super().__init__(map(_Item, rows))
        self.cut_from: tuple[list[Any], Sequence[Any]] | None = list(self), columns

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(map(tuple, self)),)


def _collate(batch: Sequence[Any], *, collate_fn_map: Any) -> Any:
    if isinstance(batch, Items) and batch.cut_from is not None and collate_fn_map is default_collate_fn_map:
        (items, columns) = batch.cut_from
        batch.cut_from = None
        # A worker stacks straight into shared memory, which saves as much.
        if (
            torch.utils.data.get_worker_info() is None
            and len(items) == len(batch)
            and all(map(operator.is_, items, batch))
        ):
            return [column if torch.is_tensor(column) else torch.from_numpy(np.array(column)) for column in columns]
    return collate(list(map(tuple, batch)), collate_fn_map=collate_fn_map)


default_collate_fn_map[_Item] = _collate
