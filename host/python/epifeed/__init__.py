"""Seeded training batches from recorded episodes, read in place."""

try:
    from ._native import VERSION as __version__
except ImportError as error:
    if "libav" not in str(error):
        raise
    raise ImportError(f"{error}; install the package `ffmpeg`, and if its version is new, epifeed again") from error

from ._dataset import Dataset
from ._errors import DataWarning, Error
from ._loader import Loader
from ._processor import Processor

__all__ = ["DataWarning", "Dataset", "Error", "Loader", "Processor", "__version__"]
