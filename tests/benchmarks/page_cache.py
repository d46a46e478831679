"""Moves a folder's files into and out of Linux's page cache."""

import os
from collections.abc import Iterator
from pathlib import Path

import usage


def _descriptors(folder: Path) -> Iterator[int]:
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb", buffering=0) as file:
            yield file.fileno()


def flush(folder: Path) -> None:
    for descriptor in _descriptors(folder):
        os.fsync(descriptor)


def drop(folder: Path) -> None:
    """Pages that are not on the disk yet stay, and only start on their way there. `flush` waits for them."""
    for descriptor in _descriptors(folder):
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


def load(folder: Path) -> None:
    for descriptor in _descriptors(folder):
        while os.read(descriptor, usage.MIB):
            pass
