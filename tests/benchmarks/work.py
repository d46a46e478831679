"""The work that both sides of a comparison do, and each side's settings. The peers' interpreter imports this too."""

import json
import math
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomllib

CORES = len(os.sched_getaffinity(0))
RAW_RECORDING = "diffusion-policy-raw"
# Above what the cache spends on keeping track of a picture.
BOOKKEEPING_BYTES = 1024


class BenchmarkError(Exception):
    """No fair figure can be given."""


@dataclass(frozen=True)
class Episode:
    number: int
    steps: int
    videos: dict[str, str]


@dataclass(frozen=True)
class Work:
    path: str
    format: str
    fps: float
    episodes: list[Episode]
    # The stored shape of every picture field, whether or not it is read.
    stored_shapes: dict[str, list[int]]
    fields: dict[str, dict[str, Any]]
    batch_size: int

    @property
    def steps(self) -> int:
        return sum(episode.steps for episode in self.episodes)

    @property
    def cameras(self) -> list[str]:
        return [name for name in self.fields if name in self.stored_shapes]

    @property
    def resize(self) -> list[int] | None:
        return next((self.fields[camera].get("resize") for camera in self.cameras), None)

    @property
    def step_bytes(self) -> int:
        """Of one step's pictures, decoded and resized."""
        return sum(3 * math.prod(self.resize or self.stored_shapes[camera][:2]) for camera in self.cameras)

    def offsets(self, field: str) -> list[int]:
        given = self.fields[field].get("offsets", [0])
        return list(range(given["start"], given["stop"]) if isinstance(given, dict) else given)

    def cache_bytes(self, share: float) -> int:
        spare = BOOKKEEPING_BYTES * len(self.cameras) if share >= 1 else 0
        return int(share * self.steps * (self.step_bytes + spare))


@dataclass(frozen=True)
class Disk:
    # "off", "empty", or "filled" by an earlier epoch.
    state: str
    folder: Path
    # Whether the cache's files are dropped from the page cache after every batch.
    dropped: bool = False

    def __str__(self) -> str:
        return f"disk cache {self.state}{', pages dropped' * self.dropped}"


@dataclass(frozen=True)
class Ours:
    cache_share: float = 0.0
    # The block shuffle's size and blocks, or None for the uniform shuffle.
    block: tuple[int, int] | None = None
    engine: str = "native"
    threads: int | None = None
    # With this, one whole epoch is timed, since a disk cache's first batches cost far more than its last.
    disk: Disk | None = None

    def recipe(self, work: Work) -> dict[str, Any]:
        return {"fields": work.fields, **block_shuffle(self.block)}

    def __str__(self) -> str:
        threads = f", threads {self.threads}" if self.threads else ""
        disk = f", {self.disk}" if self.disk else ""
        return f"epifeed, cache {self.cache_share:g}, {shuffle_name(self.block)}, {self.engine}{threads}{disk}"


@dataclass(frozen=True)
class Peer:
    # "parquet" or "lance" for LeRobot. For torchcodec, "resize-after" or "resize-inside" the decoder.
    reader: str
    workers: int
    path: str
    # torchcodec's `seek_mode`. "approximate" saves a scan of each file, and is right only for a constant frame rate.
    seek: str = "exact"

    @property
    def is_lerobot(self) -> bool:
        return self.reader in ("parquet", "lance")

    def __str__(self) -> str:
        name = "LeRobot" if self.is_lerobot else f"torchcodec, {self.seek}"
        return f"{name}, {self.reader}, workers {self.workers}"


def shuffle_argument(text: str) -> tuple[int, int] | None:
    if text == "uniform":
        return None
    size, blocks = map(int, text.split("x"))
    return size, blocks


def shuffle_name(block: tuple[int, int] | None) -> str:
    return "blocks {}x{}".format(*block) if block else "uniform"


def block_shuffle(block: tuple[int, int] | None) -> dict[str, Any]:
    """The keys of a recipe that ask for this shuffle."""
    return {"block_shuffle": {"size": block[0], "blocks": block[1]}} if block else {}


def ignore_default_disk_cache() -> None:
    """In this process and those that it starts. The user's own cache would speed up runs that are said to have none."""
    os.environ.pop("EPIFEED_DISK_CACHE", None)


def run_epifeed(*arguments: object) -> str:
    """What the command prints."""
    command = [sys.executable, "-m", "epifeed", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise BenchmarkError(done.stderr.strip())
    return done.stdout


def epifeed_json(*arguments: object) -> Any:
    return json.loads(run_epifeed(*arguments, "--json"))


def disk_cache_bytes(folder: Path) -> int:
    """What it holds. A loader's report gives only its budget."""
    return int(epifeed_json("cache", "info", "--disk-cache", folder)["bytes"])


def describe(path: Path, recipe: Path | None, batch_size: int) -> Work:
    """Without a recipe, a sample is two frames of each camera at 224x224, and 16 actions."""
    found = epifeed_json("inspect", path)
    shapes = {name: field["shape"] for name, field in found["fields"].items() if field["picture"]}
    episodes = [
        Episode(entry["episode_index"], entry["steps"], dict(zip(shapes, entry["camera_files"], strict=False)))
        for entry in found["episode_list"]
    ]
    if recipe is None:
        fields: dict[str, Any] = {name: {"offsets": [-1, 0], "resize": [224, 224], "layout": "chw"} for name in shapes}
        if "action" in found["fields"]:
            fields["action"] = {"offsets": {"start": 0, "stop": 16}}
    else:
        fields = _read_fields(recipe)
    if unknown := sorted(fields.keys() - found["fields"].keys()):
        raise BenchmarkError(f"the dataset has no field {unknown[0]!r}; it has {', '.join(found['fields'])}")
    work = Work(str(path.resolve()), found["format"], found["fps"], episodes, shapes, fields, batch_size)
    if any(fields[camera].get("resize") != work.resize for camera in work.cameras):
        raise BenchmarkError("the peers resize all cameras alike, so give each the same `resize`")
    return work


def _read_fields(recipe: Path) -> dict[str, Any]:
    try:
        text = recipe.read_text(encoding="utf-8-sig")
        keys = json.loads(text) if recipe.suffix == ".json" else tomllib.loads(text)
    except (OSError, ValueError) as error:
        raise BenchmarkError(f"{recipe}: {error}") from error
    fields: dict[str, Any] = keys.pop("fields", {})
    others = [
        f"fields.{name}.{key}" for name in fields for key in fields[name].keys() - {"offsets", "resize", "layout"}
    ]
    if keys or others or not fields:
        found = f", not {', '.join([*keys, *others])}" if keys or others else ""
        raise BenchmarkError(f"{recipe}: a comparison takes `fields` with `offsets`, `resize` and `layout`{found}")
    return fields
