"""Which files any process opens, as Linux's inotify reports it."""

import contextlib
import ctypes
import os
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path

IN_OPEN = 0x20
IN_Q_OVERFLOW = 0x4000
IN_ISDIR = 0x40000000
EVENT = struct.Struct("iIII")


@contextlib.contextmanager
def opened_files(folders: Iterable[Path]) -> Iterator[set[Path]]:
    """Once the block has ended, the set holds the files of these folders that were opened within it."""
    libc = ctypes.CDLL(None, use_errno=True)
    opened = set[Path]()

    def checked(result: int) -> int:
        if result < 0:
            raise OSError(ctypes.get_errno(), f"inotify: {os.strerror(ctypes.get_errno())}")
        return result

    with open(checked(libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)), "rb", buffering=0) as queue:
        watched = {checked(libc.inotify_add_watch(queue.fileno(), bytes(path), IN_OPEN)): path for path in folders}
        yield opened
        while events := queue.read(1 << 16):
            end = 0
            while end < len(events):
                watch, mask, _, length = EVENT.unpack_from(events, end)
                end += EVENT.size + length
                if mask & IN_Q_OVERFLOW:
                    raise OSError("more files were opened than inotify can queue")
                if not mask & IN_ISDIR:
                    opened.add(watched[watch] / os.fsdecode(events[end - length : end].rstrip(b"\0")))
