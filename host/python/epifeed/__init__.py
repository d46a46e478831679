"""Seeded training batches from recorded episodes, read in place."""

from ._dataset import Dataset
from ._errors import DataWarning, Error
from ._loader import Loader
from ._native import VERSION as __version__

__all__ = ["DataWarning", "Dataset", "Error", "Loader", "__version__"]
