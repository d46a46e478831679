"""What processes use, as Linux's /proc reports it."""

import contextlib
import os
from pathlib import Path

MIB = 1 << 20


def _entry(file: str, name: str) -> int:
    lines = (line.split() for line in Path(file).read_text().splitlines())
    return next((int(words[1]) for words in lines if words[0] == f"{name}:"), 0)


def group_memory(group: int) -> int:
    """The proportional set size of a process group, in which pages that its members share count once."""
    total = 0
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(OSError):  # It ended meanwhile.
            if os.getpgid(pid) == group:
                total += 1024 * _entry(f"/proc/{pid}/smaps_rollup", "Pss")
    return total


def peak_memory() -> int:
    """The most that this process has had resident."""
    return 1024 * _entry("/proc/self/status", "VmHWM")


def resident_memory() -> int:
    return 1024 * _entry("/proc/self/status", "VmRSS")


def own_memory() -> int:
    """What this process has resident now, apart from mapped files."""
    return 1024 * _entry("/proc/self/status", "RssAnon")


def available_memory() -> int:
    return 1024 * _entry("/proc/meminfo", "MemAvailable")


def bytes_from_disk() -> int:
    """What this process has read so far that the page cache did not hold."""
    return _entry("/proc/self/io", "read_bytes")


def threads() -> int:
    return _entry("/proc/self/status", "Threads")


def descriptors() -> int:
    return len(os.listdir("/proc/self/fd"))
