"""Times `Processor.observe` on two cameras, and the `lerobot` preset against torchvision, all on one thread.

The rounds of all rows are interleaved. For the preset, both sides take windows of the same decoded pictures from memory
and give uint8 with the channels first. torchvision gets the faster of its two memory formats, and does each choice of
three steps in turn, so that luck in the draws costs it nothing.
"""

import argparse
import itertools
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
import zarr
from numpy.typing import NDArray
from torchvision.transforms import v2
from work import BenchmarkError, ignore_default_disk_cache

import epifeed

Size = tuple[int, int]
Pictures = NDArray[np.uint8]
# Does the piece of work with this number.
Call = Callable[[int], object]

CAMERA: Size = (480, 640)
SIZES: list[Size] = [CAMERA, (224, 224)]
CAMERAS = ["front", "wrist"]
STEPS = 12
DIMENSIONS = 14
WINDOW = 2
CHOICES = list(itertools.combinations(range(6), 3))
MEMORY_FORMATS = {"contiguous": torch.contiguous_format, "channels last": torch.channels_last}
# More processor time than this for each second means that a second thread helped.
MOST_CORES = 1.1

FLOATS = {"layout": "chw", "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
CAMERA_KEYS: dict[str, dict[str, Any]] = {
    "resize to 224, floats, 2 steps": {"offsets": [-1, 0], "resize": [224, 224], **FLOATS},
    "openpi: contain in 224": {"resize": [224, 224], "fit": "contain"},
    "no resize, uint8": {"layout": "chw"},
    "no resize, floats": FLOATS,
    "groot preset, prescale to 256": {"prescale": [256, 256], "augment": {"preset": "groot"}},
    "groot preset, resize to 224": {"augment": {"preset": "groot"}, "resize": [224, 224], **FLOATS},
    "lerobot preset, resize to 224": {"augment": {"preset": "lerobot"}, "resize": [224, 224], **FLOATS},
}


def make_pictures(size: Size, seed: int) -> Pictures:
    """Patches of colour under a sensor's noise."""
    rng = np.random.default_rng(seed)
    patches: Pictures = (
        rng.integers(0, 240, (STEPS, size[0] // 16, size[1] // 16, 3), np.uint8).repeat(16, 1).repeat(16, 2)
    )
    patches += rng.integers(0, 16, patches.shape, np.uint8)
    return patches


def write_episode(path: Path, arrays: Mapping[str, NDArray[Any]]) -> Path:
    root = zarr.open_group(str(path), mode="w")
    root.array("meta/episode_ends", np.array([STEPS]))
    for name, values in arrays.items():
        root.array(f"data/{name}", values, chunks=(1, *values.shape[1:]))
    return path


def observers(folder: Path) -> dict[str, Call]:
    """For each recipe, a call that passes a raw step to its processor."""
    arrays: dict[str, NDArray[Any]] = {name: make_pictures(CAMERA, seed) for seed, name in enumerate(CAMERAS)}
    arrays["state"] = np.random.default_rng(0).normal(size=(STEPS, DIMENSIONS)).astype(np.float32)
    path = write_episode(folder / "robot.zarr", arrays)
    steps = [{name: values[step] for name, values in arrays.items()} for step in range(STEPS)]

    def observer(keys: dict[str, Any]) -> Call:
        fields = {**dict.fromkeys(CAMERAS, keys), "state": {"normalize": "quantile", "width": 32}}
        data = epifeed.Dataset(path, {"fields": fields}, threads=1)
        processor = data.processor()
        observed = processor.observe(steps[0])
        expected = data.evaluation()[0]
        if not all(np.array_equal(observed[name], expected[name]) for name in fields):
            raise BenchmarkError(f"with {keys}, the processor does not give what evaluation does")
        return lambda number: processor.observe(steps[number % STEPS])

    return {name: observer(keys) for name, keys in CAMERA_KEYS.items()}


def our_augmenter(path: Path) -> Call:
    """Once each window has been read, the pictures are in the memory cache."""
    keys = {"offsets": {"start": 0, "stop": WINDOW}, "layout": "chw", "augment": {"preset": "lerobot"}}
    data = epifeed.Dataset(path, {"fields": {"image": keys}}, threads=1, cache_bytes=1 << 28)

    def augment(number: int) -> Any:
        epoch, first = divmod(number, STEPS - WINDOW + 1)
        data.set_epoch(epoch)
        return data[first]["image"]

    for number in range(STEPS):
        augment(number)
    return augment


def peer_steps(interpolation: v2.InterpolationMode) -> list[Callable[[torch.Tensor], torch.Tensor]]:
    """Each draws once for the window that it is given."""
    return [
        v2.ColorJitter(brightness=(0.8, 1.2)),
        v2.ColorJitter(contrast=(0.8, 1.2)),
        v2.ColorJitter(saturation=(0.5, 1.5)),
        v2.ColorJitter(hue=(-0.05, 0.05)),
        lambda window: v2.functional.adjust_sharpness(window, torch.empty(1).uniform_(0.5, 1.5).item()),
        v2.RandomAffine((-5, 5), (0.05, 0.05), interpolation=interpolation, fill=None),
    ]


def peer_augmenter(pictures: Pictures, interpolation: str, memory_format: torch.memory_format) -> Call:
    tensor = torch.from_numpy(pictures).permute(0, 3, 1, 2).contiguous(memory_format=memory_format)
    steps = peer_steps(v2.InterpolationMode(interpolation))

    def augment(number: int) -> torch.Tensor:
        first = number % (STEPS - WINDOW + 1)
        window = tensor[first : first + WINDOW]
        for step in CHOICES[number % len(CHOICES)]:
            window = steps[step](window)
        return window

    return augment


def timed(calls: Mapping[str, Call], rounds: int, count: int) -> dict[str, list[list[float]]]:
    """For each call and round, the milliseconds of `count` pieces of work. A first round warms up, and is left out."""
    times: dict[str, list[list[float]]] = {name: [] for name in calls}
    began = time.perf_counter()
    busy_before = time.process_time()
    for round_number, (name, call) in itertools.product(range(rounds + 1), calls.items()):
        taken = []
        for number in range(round_number * count, (round_number + 1) * count):
            start = time.perf_counter()
            call(number)
            taken.append(1000 * (time.perf_counter() - start))
        if round_number > 0:
            times[name].append(taken)
    cores = (time.process_time() - busy_before) / (time.perf_counter() - began)
    if cores > MOST_CORES:
        raise BenchmarkError(f"the work kept {cores:.1f} cores busy, so it was not on one thread")
    return times


def observe_rows(folder: Path, rounds: int, count: int) -> list[dict[str, Any]]:
    return [
        {"recipe": name, "calls": np.size(times), "median_ms": np.median(times), "p99_ms": np.percentile(times, 99)}
        for name, times in timed(observers(folder), rounds, count).items()
    ]


def preset_rows(folder: Path, size: Size, rounds: int, count: int) -> list[dict[str, Any]]:
    pictures = make_pictures(size, 0)
    peers = {
        interpolation: {
            f"torchvision, {interpolation}, {name}": peer_augmenter(pictures, interpolation, memory_format)
            for name, memory_format in MEMORY_FORMATS.items()
        }
        for interpolation in ["bilinear", "nearest"]
    }
    ours = our_augmenter(write_episode(folder / f"{size[1]}x{size[0]}.zarr", {"image": pictures}))
    times = timed({"epifeed": ours, **peers["bilinear"], **peers["nearest"]}, rounds, count)
    # Choices differ in cost, so a round counts by its mean.
    taken = {side: statistics.median(map(statistics.fmean, each)) / WINDOW for side, each in times.items()}
    sides = ["epifeed", *(min(formats, key=taken.__getitem__) for formats in peers.values())]
    return [
        {"size": size, "side": side, "ms_a_picture": taken[side], "ratio": taken[side] / taken["epifeed"]}
        for side in sides
    ]


def print_tables(figures: Mapping[str, list[dict[str, Any]]]) -> None:
    if "observe" in figures:
        print(f"{f'observe, two cameras of {CAMERA[1]}x{CAMERA[0]}':<48}{'median ms':>12}{'99th ms':>12}")
        for row in figures["observe"]:
            print(f"{row['recipe']:<48}{row['median_ms']:>12.2f}{row['p99_ms']:>12.2f}")
    if "preset" in figures:
        print(f"{f'lerobot preset, windows of {WINDOW}':<48}{'ms a picture':>12}{'x epifeed':>12}")
        for row in figures["preset"]:
            label = f"{row['size'][1]}x{row['size'][0]} {row['side']}"
            print(f"{label:<48}{row['ms_a_picture']:>12.3f}{row['ratio']:>12.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["observe", "preset"])
    parser.add_argument("--rounds", type=int, default=7, metavar="N")
    parser.add_argument("--observations", type=int, default=300, metavar="N", help="for each recipe, a round (300)")
    parser.add_argument(
        "--windows", type=int, default=60, metavar="N", help=f"a side and round; best a multiple of {len(CHOICES)} (60)"
    )
    parser.add_argument("--json", action="store_true", help="print JSON in place of the tables")
    arguments = parser.parse_args()
    if min(arguments.rounds, arguments.observations, arguments.windows) < 1:
        parser.error("each count must be at least 1")
    ignore_default_disk_cache()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    figures = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        try:
            if arguments.only != "preset":
                figures["observe"] = observe_rows(folder, arguments.rounds, arguments.observations)
            if arguments.only != "observe":
                tables = [preset_rows(folder, size, arguments.rounds, arguments.windows) for size in SIZES]
                figures["preset"] = list(itertools.chain(*tables))
        except BenchmarkError as error:
            sys.exit(f"error: {error}")
    if arguments.json:
        print(json.dumps(figures))
    else:
        print_tables(figures)


if __name__ == "__main__":
    main()
