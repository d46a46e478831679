"""Between users' arrays and the forms that the native module takes and gives."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray


def as_bytes(name: str, array: NDArray[Any]) -> tuple[str, str, list[int], NDArray[np.uint8]]:
    """An array's name, dtype and shape, and its bytes in this machine's order."""
    flat = np.ascontiguousarray(array, array.dtype.name).reshape(-1).view(np.uint8)
    return name, array.dtype.name, list(array.shape), flat


def from_bytes(dtype: str, shape: list[int], flat: NDArray[np.uint8]) -> NDArray[Any]:
    return flat.view(dtype).reshape(shape)


def in_float64(values: Any, convert: Callable[[NDArray[np.float64]], NDArray[np.float64]]) -> Any:
    """Passes an array or a tensor through `convert`, and gives the result the same kind."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(values, torch.Tensor):
        converted = torch.from_numpy(convert(values.detach().cpu().double().numpy()))
        return (converted if values.dtype == torch.float64 else converted.float()).to(values.device)
    dtype = np.float64 if np.asarray(values).dtype == np.float64 else np.float32
    return convert(np.array(values, np.float64)).astype(dtype)
