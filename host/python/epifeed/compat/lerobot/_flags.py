"""The flags `--epifeed.*`. LeRobot never sees them, so its checkpoints do not hold them."""

import argparse
from typing import Any

PREFIX = "--epifeed."


def byte_count(text: str) -> int:
    number = float(text)
    if not (number >= 0 and number.is_integer()):
        raise ValueError(text)
    return int(number)


_FLAGS: dict[str, tuple[Any, str, str]] = {
    "threads": (int, "N", "threads that read and decode on each rank; by default its share of the cores"),
    "cache_bytes": (byte_count, "BYTES", "memory for decoded pictures on each rank, such as 8e9; 0 turns it off"),
    "disk_cache": (str, "FOLDER", "keeps decoded pictures for all ranks and runs; by default EPIFEED_DISK_CACHE"),
    "disk_cache_bytes": (byte_count, "BYTES", "the most that the folder may hold"),
}


def split_flags(arguments: list[str]) -> tuple[dict[str, Any], list[str]]:
    """Arguments for `epifeed.Loader`, and the flags that are left for LeRobot."""
    parser = argparse.ArgumentParser(
        prog="epifeed-lerobot-train",
        usage="%(prog)s [--epifeed.NAME=VALUE ...] [lerobot-train's flags]",
        add_help=False,
        allow_abbrev=False,
    )
    for name, (kind, metavar, meaning) in _FLAGS.items():
        parser.add_argument(PREFIX + name, dest=name, type=kind, metavar=metavar, help=meaning)
    settings, rest = parser.parse_known_args(arguments)
    for flag in rest:
        if flag.startswith(PREFIX):
            parser.error(f"there is no flag {flag}; use {', '.join(PREFIX + name for name in _FLAGS)}")
    if "--help" in rest or "-h" in rest:
        print(parser.format_help())
    return vars(settings), rest
