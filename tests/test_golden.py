"""Pinned digests. One that changes means that users' runs no longer repeat across releases.

The fixtures are integer arithmetic, stored without loss, so no library's version has a say in them.
"""

import hashlib
import json
import struct

import numpy as np
import pytest

import epifeed
from support import command
from writers.videos import LOSSLESS, write_raw
from writers.zarrs import pattern, write_buffer

SEED, EPOCH = 7, 2
WINDOW = {"start": -2, "stop": 6}
IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
CASES = {
    "stored": ("buffer.zarr", None),
    "windows": (
        "buffer.zarr",
        {
            "action": {"offsets": WINDOW, "normalize": "min-max"},
            "state": {"offsets": [4, -30, 0], "pad": "zero", "normalize": "mean-std"},
            "cloud": {"offsets": [-1, 0], "normalize": "quantile", "stats_per": "channel", "dtype": "float16"},
        },
    ),
    "filters": (
        "buffer.zarr",
        {
            name: {"from": "image", "resize": [17, 53], "filter": name}
            for name in ["bilinear", "bicubic", "area", "nearest"]
        },
    ),
    "crops": (
        "buffer.zarr",
        {
            "image": {"offsets": [-1, 0], "crop": {"mode": "random", "size": [20, 33]}},
            "zoomed": {"from": "image", "crop": {"mode": "random-resized", "size": [16, 16]}, "layout": "chw"},
        },
    ),
    "colour": ("videos", {"video": {}}),
    "clips": ("videos", {"video": {"offsets": [-3, 0], "resize": [21, 37], "layout": "chw", **IMAGENET}}),
}
DIGESTS = {
    "stored": "7f701a8aca82ee9ccb83f053b90bee2dbcffb4c4ade2ad6b2cb6c8379fa3fa5d",
    "windows": "ea672eb7a8316223d51e69bbbc9f45754084cf80156ff65505650619f3afb188",
    "filters": "acf782faa30d6da4a71e4786b0163dd143e5be6d7e562d0f39544c911fb6394c",
    "crops": "1dc0d4bdf1b0891c72945f87b9de0f1a51d6913413a6b4f5483ffc4713818d18",
    "colour": "e07862a5ea0c20929f0e6063c68fca52d735b06ecd5f32163b0851b19cecc290",
    "clips": "427620de04ecbbdc271f3126975d19c4df6bc1204b2d139a0ab27f25c7fd3a69",
}
SETTINGS = [
    *({"engine": engine, "threads": threads} for engine in ["native", "wasm"] for threads in [1, 2, 5]),
    {"cache_bytes": 0, "threads": 1},
    {"cache_bytes": 0, "threads": 5},
    {"cache_bytes": 1, "threads": 2},
    {"cache_bytes": 30_000, "threads": 5},
    {"cache_bytes": 30_000, "threads": 2, "engine": "wasm"},
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("golden")
    arrays = {
        "action": pattern((33, 3)),
        "state": pattern((33, 4), np.float64, salt=1),
        "cloud": pattern((33, 700, 6), salt=2),
        "image": pattern((33, 30, 44, 3), np.uint8),
    }
    write_buffer(folder / "buffer.zarr", [12, 1, 20], arrays)
    # H.264 at quantiser 0 is lossless, and its frames still depend on each other.
    videos = [
        ("0.mp4", 14, "yuv420p", "-c:v libx264 -qp 0 -g 6", "-colorspace bt470bg -color_range tv"),
        ("1.mkv", 9, "yuv420p", LOSSLESS, "-colorspace bt709 -color_range pc"),
        ("2.mkv", 10, "yuv420p10le", LOSSLESS, "-colorspace bt2020nc -color_range tv"),
    ]
    for salt, (name, frames, pixel_format, options, tags) in enumerate(videos):
        levels = pattern((frames, 34 * 70 * 3 // 2), np.uint16, salt)
        raw = levels.astype("u1") if pixel_format == "yuv420p" else (levels % 1024).astype("<u2")
        write_raw(folder / "videos" / name, raw.tobytes(), pixel_format, 34, 70, options, tags=tags)
    return folder


def digest(batches):
    """The digest that the command prints, worked out apart from it."""
    chain = ""
    for batch in batches:
        for row in range(len(batch["frame_index"])):
            parts = [chain.encode()]
            for name, values in sorted(batch.items()):
                shape = struct.pack(f"<{values.ndim - 1}Q", *values.shape[1:])
                parts += [name.encode(), values.dtype.name.encode(), shape, values[row].tobytes()]
            chain = hashlib.sha256(b"".join(struct.pack("<Q", len(part)) + part for part in parts)).hexdigest()
    return chain


@pytest.mark.parametrize("settings", SETTINGS, ids=lambda settings: "-".join(map(str, settings.values())))
@pytest.mark.parametrize("case", CASES)
def test_a_loader_gives_the_pinned_bytes_cold_and_warm(folder, case, settings):
    name, fields = CASES[case]
    loader = epifeed.Loader(folder / name, {"fields": fields}, batch_size=4, seed=SEED, **settings)
    for _ in range(2):
        loader.set_epoch(EPOCH)
        assert digest(loader) == DIGESTS[case]


@pytest.mark.parametrize(("engine", "threads"), [("native", 1), ("wasm", 5)])
@pytest.mark.parametrize("case", CASES)
def test_the_command_prints_the_pinned_digest(folder, tmp_path, case, engine, threads):
    (name, fields), recipe = CASES[case], tmp_path / "recipe.json"
    recipe.write_text(json.dumps({"fields": fields}))
    options = f"--seed {SEED} --epoch {EPOCH} --count 33 --engine {engine} --threads {threads}".split()
    assert command("sample", folder / name, "--recipe", recipe, *options).stdout.split()[-1] == DIGESTS[case]
