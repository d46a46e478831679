"""Errors and warnings. Catch `epifeed.Error`, or the built-in class that fits."""

import os
import sys
import warnings
from types import FrameType


class Error(Exception):
    """The base of all that epifeed raises. Each also derives from the fitting built-in class."""


class UsageError(Error, ValueError):
    """The recipe or an argument is wrong."""


class DataError(Error, ValueError):
    """The dataset is damaged, inconsistent or of an unknown kind."""


class FileError(Error, OSError):
    """A file or URL cannot be read, or a folder such as the disk cache's cannot be written."""


class MissingFileError(FileError, FileNotFoundError):
    """A file or folder is not there."""


class WaitError(FileError, TimeoutError):
    """What was waited for did not come in time, as when RDT's chunk buffer stays empty or full."""


class EngineError(Error, RuntimeError):
    """The sandbox stopped the core, or a library failed."""


class EmptyError(Error, RuntimeError):
    """There is nothing to read where a drop-in was told to look."""


class RangeError(Error, IndexError):
    """An index lies outside the dataset."""


class MissingKeyError(Error, KeyError):
    """A name is not in the dataset."""

    def __str__(self) -> str:
        return str(self.args[0])


class DataWarning(UserWarning):
    """Something in the data is odd, but the samples are right; or a sample was substituted, as was allowed.

    It is also given when the disk cache fails, and when a loader would be faster with one.
    """


def changed_data(name: str) -> DataError:
    """For a dataset that is opened again, such as from a pickle, and would not give the samples that it gave."""
    return DataError(
        f"{name}: the episodes or their values have changed since the dataset was made; "
        "make the dataset anew, and train on a copy that nothing writes to"
    )


def warn(text: str) -> None:
    """Warns from the nearest caller outside this package."""
    level = 1
    package = os.path.dirname(__file__) + os.sep
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_filename.startswith(package):
        level = level + 1
        frame = frame.f_back
    warnings.warn(text, DataWarning, stacklevel=level)
