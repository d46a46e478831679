"""The parameters of Diffusion Policy's linear normaliser."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ... import _native
from ..._arguments import whole
from ..._errors import UsageError


def fit_normalizer(
    array: Any,
    mode: str = "limits",
    output_min: float = -1.0,
    output_max: float = 1.0,
    range_eps: float = 1e-4,
    fit_offset: bool = True,
    last_n_dims: int = 1,
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Returns `scale` and `offset` for `x * scale + offset`, one for each value of the last `last_n_dims` axes.

    "limits" maps each column's extremes to the output range, and "gaussian" gives it a deviation of 1.
    A column whose spread is below `range_eps` is not scaled.
    """
    if mode not in ("limits", "gaussian"):
        raise UsageError(f"mode must be 'limits' or 'gaussian', not {mode!r}")
    if not output_min < output_max:
        raise UsageError("output_max must be above output_min")
    with np.errstate(over="ignore"):
        values = np.ascontiguousarray(array, np.float32)
    width = math.prod(values.shape[-last_n_dims:]) if whole("last_n_dims", last_n_dims) else 1
    limits = (output_min, output_max) if mode == "limits" else None
    scale, offset = np.array(
        _native.fit_affine(values.ravel(), width, limits, range_eps, bool(fit_offset)), np.float32
    ).T
    return scale.copy(), offset.copy()
