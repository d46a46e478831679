"""Windows and pictures from a replay buffer and from videos."""

import numpy as np

from support.writers.videos import LOSSLESS, write_raw
from support.writers.zarrs import pattern, write_buffer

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


def write_inputs(folder):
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
