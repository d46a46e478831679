"""Counts the frames that epifeed decodes under the uniform shuffle, against a simulated LRU cache of the same size.

The simulation has epifeed's order and the videos' keyframes. Like epifeed it decodes a keyframe interval at most once
a batch, but it never goes on from where an earlier batch left a decoder, as epifeed can. It needs videos with one
frame a step, and without B-frames.
"""

import argparse
import itertools
import json
import sys
import tempfile
from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import av
from work import BenchmarkError, Ours, Work, describe, epifeed_json, ignore_default_disk_cache

import epifeed

# A video, and a position in it.
Frame = tuple[str, int]


def lru_decodes(
    batches: Iterable[Sequence[Frame]], keyframes: Mapping[str, Sequence[int]], capacity: int, keep_passed: bool
) -> int:
    """`keyframes` has each frame's own. `keep_passed` also caches what was decoded on the way to a wanted frame."""
    cache: OrderedDict[Frame, None] = OrderedDict()
    decodes = 0
    for wanted in batches:
        furthest: dict[Frame, int] = {}
        for video, frame in wanted:
            if (video, frame) not in cache:
                start = video, keyframes[video][frame]
                furthest[start] = max(furthest.get(start, 0), frame)
        decoded = [(video, frame) for (video, first), last in furthest.items() for frame in range(first, last + 1)]
        decodes += len(decoded)
        for key in [*decoded, *wanted] if keep_passed else wanted:
            cache[key] = None
            cache.move_to_end(key)
        while len(cache) > capacity:
            cache.popitem(last=False)
    return decodes


def read_keyframes(video: str, steps: int) -> list[int]:
    with av.open(video) as container:
        packets = [(packet.pts, packet.is_keyframe) for packet in container.demux(video=0) if packet.size]
    if len(packets) != steps or packets != sorted(packets):
        raise BenchmarkError(f"{video} has B-frames, or not one frame a step, so its decodes cannot be simulated")
    return list(itertools.accumulate((frame if is_key else 0 for frame, (_, is_key) in enumerate(packets)), max))


def wanted_frames(work: Work, epochs: int) -> tuple[list[list[Frame]], dict[str, list[int]]]:
    """What each batch needs, and the videos' keyframes."""
    lengths: dict[str, int] = defaultdict(int)
    first_frames: dict[tuple[int, str], Frame] = {}
    for episode, camera in itertools.product(work.episodes, work.cameras):
        video = episode.videos[camera]
        first_frames[episode.number, camera] = video, lengths[video]
        lengths[video] += episode.steps
    last_step = {episode.number: episode.steps - 1 for episode in work.episodes}

    def window(episode: int, step: int, camera: str) -> list[Frame]:
        video, first = first_frames[episode, camera]
        return [(video, first + min(max(step + offset, 0), last_step[episode])) for offset in work.offsets(camera)]

    # The order does not depend on the fields.
    order = epifeed.Loader(work.path, {"fields": {}}, work.batch_size)
    batches = []
    for batch in itertools.chain.from_iterable([order] * epochs):
        anchors = zip(batch["episode_index"].tolist(), batch["frame_index"].tolist(), strict=True)
        batches.append([frame for anchor in anchors for camera in work.cameras for frame in window(*anchor, camera)])
    return batches, {video: read_keyframes(video, steps) for video, steps in lengths.items()}


def count(work: Work, share: float, epochs: int) -> dict[str, int]:
    batches, keyframes = wanted_frames(work, epochs)
    with tempfile.NamedTemporaryFile("w", suffix=".json") as recipe:
        json.dump(Ours().recipe(work), recipe)
        recipe.flush()
        options = ["--batch-size", work.batch_size, "--cache-bytes", work.cache_bytes(share), "--epochs", epochs]
        ours = epifeed_json("bench", work.path, "--recipe", recipe.name, *options)

    def best_lru(capacity: int) -> int:
        return min(lru_decodes(batches, keyframes, capacity, keep_passed) for keep_passed in (False, True))

    capacity = int(share * work.steps * len(work.cameras))
    # The pictures of the batches in flight lie outside epifeed's budget, which matters when the budget is small.
    in_flight = ours["threads"] * max(map(len, batches))
    return {
        "samples": ours["samples"],
        "capacity": capacity,
        "in_flight": in_flight,
        "epifeed": ours["frames_decoded"],
        "no_cache": best_lru(0),
        "lru": best_lru(capacity),
        "lru_with_in_flight": best_lru(capacity + in_flight),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--recipe", type=Path, help="as for compare.py")
    parser.add_argument("--batch-size", type=int, default=32, metavar="B")
    parser.add_argument("--cache-share", type=float, default=0.1, help="of the decoded, resized pictures (0.1)")
    parser.add_argument("--epochs", type=int, default=3, metavar="N")
    parser.add_argument("--json", action="store_true", help="print JSON in place of the table")
    arguments = parser.parse_args()
    ignore_default_disk_cache()
    try:
        work = describe(arguments.dataset, arguments.recipe, arguments.batch_size)
        counts = count(work, arguments.cache_share, arguments.epochs)
    except BenchmarkError as error:
        sys.exit(f"error: {error}")
    if arguments.json:
        print(json.dumps(counts))
        return
    print(
        f"{counts['samples']} samples. With room for {counts['capacity']} frames, epifeed decoded {counts['epifeed']}."
    )
    for key, label in [
        ("no_cache", "No cache"),
        ("lru", "LRU of that size"),
        ("lru_with_in_flight", f"LRU with room for {counts['in_flight']} more, as in epifeed's batches in flight"),
    ]:
        print(f"{label}: {counts[key]}. epifeed decodes {1 - counts['epifeed'] / counts[key]:.1%} fewer.")


if __name__ == "__main__":
    main()
