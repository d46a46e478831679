"""The callables that `spec.subsampler` may name, and that users derive their own from."""

from typing import Any

import numpy as np


class Aggregator:
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("derive a class that implements __call__(val, idxs)")


class SumAggregator(Aggregator):
    def __call__(self, val: Any, idxs: Any) -> Any:
        """Sums the rows from each index up to the next."""
        return np.add.reduceat(val, idxs, axis=0)


class DataSubsampler:
    def __init__(self, aggregator: Aggregator | None) -> None:
        self._aggregator = aggregator

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("derive a class that implements __call__(val, idxs=None)")


class FixedFreqSubsampler(DataSubsampler):
    """Keeps one row and skips `n_skip`, and never keeps the last. A dataset has the core do the same."""

    def __init__(self, n_skip: int, aggregator: Aggregator | None = None) -> None:
        super().__init__(aggregator)
        self._n_skip = n_skip

    def __call__(self, val: Any, idxs: Any = None, aggregate: bool = False) -> tuple[Any, Any]:
        if self._n_skip == 0:
            return val, None
        idxs = np.arange(0, len(val) - 1, self._n_skip + 1) if idxs is None else idxs
        if not aggregate:
            return val[idxs], idxs
        if self._aggregator is None:
            raise ValueError("aggregate=True needs an aggregator")
        return self._aggregator(val, idxs), idxs
