"""Measures memory with many videos, the first batch of a huge LeRobot dataset, resuming among a billion steps, and a
disk cache of ten million frames.

The datasets are made once in FOLDER, and take about 3.5 GB at the default sizes. The disk cache takes 1 GB more while
it is measured. Each figure comes from a fresh process, and times count from the Loader's construction.
"""

import argparse
import itertools
import json
import multiprocessing
import resource
import shutil
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from time import perf_counter
from typing import Any, TypeVar

import page_cache
import usage
from opened import opened_files
from work import disk_cache_bytes, ignore_default_disk_cache, run_epifeed

import epifeed

T = TypeVar("T")
BATCH_SIZE = 32
OPEN_FILES = 128
PICTURES = {"offsets": [-1, 0], "resize": [96, 128]}
ACTIONS = {"offsets": {"start": 0, "stop": 16}}


def in_fresh_process(function: Callable[..., T], *arguments: object) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def dataset(folder: Path, kind: str, *sizes: int) -> Path:
    # A fresh process imports this module, and the writers' libraries would count towards its memory.
    import synthetic

    path = folder / "-".join([kind, *map(str, sizes)])
    if not path.exists():
        partial = path.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        getattr(synthetic, f"write_{kind}")(partial, *sizes)
        partial.rename(path)
    return path


def take(loader: epifeed.Loader, batches: int) -> Iterator[dict[str, Any]]:
    """From as many epochs as that needs."""
    return itertools.islice(itertools.chain.from_iterable(itertools.repeat(loader)), batches)


def stream_videos(path: Path, cache_bytes: int, batches: int) -> dict[str, int]:
    resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES, OPEN_FILES))
    loader = epifeed.Loader(path, {"fields": {"video": PICTURES}}, BATCH_SIZE, cache_bytes=cache_bytes)
    seen = set[int]()
    descriptors = 0
    for batch in take(loader, batches):
        seen.update(batch["episode_index"].tolist())
        descriptors = max(descriptors, usage.descriptors())
    return {"videos_read": len(seen), "descriptors": descriptors, "peak_mib": usage.peak_memory() // usage.MIB}


def many_videos(arguments: argparse.Namespace) -> dict[str, Any]:
    """Both folders give the same number of samples. The runs without a cache show what the cache adds."""
    few = arguments.videos // 10
    many = arguments.videos
    batches = -(-4 * many // BATCH_SIZE)
    runs = {}
    for count, budget in itertools.product([few, many], [arguments.cache_mib, 0]):
        path = dataset(arguments.folder, "videos", count)
        runs[count, budget] = in_fresh_process(stream_videos, path, budget * usage.MIB, batches)
    peak = {key: run["peak_mib"] for key, run in runs.items()}
    return {
        "runs": [{"videos": count, "cache_mib": budget, **run} for (count, budget), run in runs.items()],
        "peak_ratio": round(peak[many, arguments.cache_mib] / peak[few, arguments.cache_mib], 2),
        "peak_ratio_without_cache": round(peak[many, 0] / peak[few, 0], 2),
        "cache_adds_mib": max(peak[count, arguments.cache_mib] - peak[count, 0] for count in (few, many)),
    }


def first_batch(path: Path, recipe: dict[str, Any], state: dict[str, Any] | None = None) -> dict[str, Any]:
    start = perf_counter()
    loader = epifeed.Loader(path, recipe, BATCH_SIZE)
    opening = perf_counter() - start
    if state is not None:
        loader.load_state_dict(state)
    batch = next(iter(loader))
    return {
        "opening_seconds": round(opening, 3),
        "first_batch_seconds": round(perf_counter() - start, 3),
        "peak_mib": usage.peak_memory() // usage.MIB,
        "first_sample": [int(batch["episode_index"][0]), int(batch["frame_index"][0])],
    }


def many_episodes(arguments: argparse.Namespace) -> dict[str, Any]:
    """A video is needed if the first batch, or one of those that the threads make ahead of it, shows it."""
    path = dataset(arguments.folder, "lerobot", arguments.episodes, arguments.episodes_a_video)
    cameras = sorted((path / "videos").iterdir())
    files = [sorted(camera.glob("*/*.mp4")) for camera in cameras]
    recipe = {"fields": {"action": ACTIONS, "observation.state": {}} | {camera.name: PICTURES for camera in cameras}}
    with opened_files(path.glob("videos/*/*")) as opened:
        figures = in_fresh_process(first_batch, path, recipe)

    # The order does not depend on the fields.
    order = epifeed.Loader(path, {"fields": {}}, BATCH_SIZE)
    needs = [
        {own[episode // arguments.episodes_a_video] for episode in batch["episode_index"].tolist() for own in files}
        for batch in itertools.islice(order, 1 + order.threads + 2)
    ]
    return {
        "episodes": arguments.episodes,
        "steps": order.state_dict()["samples"],
        **figures,
        "videos": sum(map(len, files)),
        "videos_of_first_batch": len(needs[0]),
        "videos_opened": len(opened),
        "videos_opened_needlessly": len(opened.difference(*needs)),
    }


def many_steps(arguments: argparse.Namespace) -> dict[str, Any]:
    path = dataset(arguments.folder, "buffer", arguments.steps)
    recipe = {"fields": {"action": ACTIONS}}
    state = epifeed.Loader(path, recipe, BATCH_SIZE).state_dict()
    positions = [0, arguments.steps // 1000, arguments.steps // 2, arguments.steps - 1]
    runs = [
        {"position": at, **in_fresh_process(first_batch, path, recipe, state | {"position": at})} for at in positions
    ]
    return {"steps": state["samples"], "runs": runs}


def stream_pictures(path: Path, recipe: Path, disk_cache: Path | None, batches: int) -> dict[str, Any]:
    start = perf_counter()
    loader = epifeed.Loader(path, recipe, BATCH_SIZE, cache_bytes=0, disk_cache=disk_cache)
    arrivals = [perf_counter() - start for _ in take(loader, batches)]
    return {
        "disk_cache_bytes": disk_cache_bytes(disk_cache) if disk_cache else 0,
        "first_batch_seconds": round(arrivals[0], 3),
        "frames_decoded": loader.report()["frames_decoded"],
        "peak_bytes": usage.peak_memory(),
    }


def many_frames(arguments: argparse.Namespace) -> dict[str, Any]:
    """The full cache starts outside the page cache, as after a reboot. Memory counts mapped files too."""
    path = dataset(arguments.folder, "pictures", arguments.frames)
    with tempfile.TemporaryDirectory(dir=arguments.folder) as scratch:
        recipe = Path(scratch, "recipe.json")
        recipe.write_text(json.dumps({"fields": {"image": {}}}))
        cache = Path(scratch, "cache")
        start = perf_counter()
        run_epifeed("cache", "fill", path, "--recipe", recipe, "--disk-cache", cache)
        filling = perf_counter() - start
        page_cache.flush(cache)
        page_cache.drop(cache)
        cached, plain = (
            in_fresh_process(stream_pictures, path, recipe, own, arguments.batches) for own in (cache, None)
        )
    return {
        "runs": [cached, plain],
        "frames": arguments.frames,
        "filling_seconds": round(filling, 1),
        "cache_adds_bytes_a_frame": round((cached["peak_bytes"] - plain["peak_bytes"]) / arguments.frames, 2),
    }


def main() -> None:
    parts = {"videos": many_videos, "episodes": many_episodes, "steps": many_steps, "frames": many_frames}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--videos", type=int, default=2000, help="compared with a tenth as many (2000)")
    parser.add_argument("--cache-mib", type=int, default=64, help="the budget for those (64)")
    parser.add_argument("--episodes", type=int, default=100_000)
    parser.add_argument("--episodes-a-video", type=int, default=250)
    parser.add_argument("--steps", type=int, default=10**9)
    parser.add_argument("--frames", type=int, default=10**7, help="in the disk cache (ten million)")
    parser.add_argument("--batches", type=int, default=3000, help="taken from those before memory is read (3000)")
    arguments = parser.parse_args()
    if arguments.episodes % arguments.episodes_a_video or arguments.videos < 10:
        parser.error("--episodes must be a multiple of --episodes-a-video, and --videos at least 10")
    ignore_default_disk_cache()
    for name in arguments.only:
        figures = parts[name](arguments)
        for line in [*figures.pop("runs", []), figures]:
            print(json.dumps({"part": name, **line}), flush=True)


if __name__ == "__main__":
    main()
