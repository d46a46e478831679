"""A small dataset of each format and layout, side by side in one folder."""

import os
import subprocess
import sys

import numpy as np
import zarr

from support.writers.hdf5s import demo, write_aloha, write_robomimic
from support.writers.lerobot import FRONT, WRIST, Camera, picture_column, write_lerobot
from support.writers.lmdbs import videos, write_lmdb
from support.writers.rlds import episodes, write_rlds
from support.writers.videos import H264, numbered_frames, write_folder, write_numbered, write_video
from support.writers.zarrs import ZARR_3, pattern, write_buffer, write_buffer_v3, write_recording

LENGTHS = [11, 1, 14]
ARRAYS = {"action": pattern((26, 2)), "image": pattern((26, 16, 20, 3), np.uint8)}

# Those that can be found without listing a folder.
UNLISTED = [
    "v2.zarr",
    "v3.zarr",
    "buffer.zarr.zip",
    "lerobot-v2.1",
    "lerobot-v3.0",
    "pictures-v2.1",
    "pictures-v3.0",
    "videos/000.mp4",
    "header-first.mp4",
    "video.mkv",
    "demos.hdf5",
    "databases/plain",
    "lone.lmdb",
    "rlds/1.0.0",
]
LISTED = ["unconsolidated.zarr", "recording", "videos", "aloha", "databases", "rlds"]


def write_consolidated(path, lengths=LENGTHS, arrays=ARRAYS, **options):
    zarr.consolidate_metadata(str(write_buffer(path, lengths, arrays, **options)))
    return path


def write_long_video(path, first_number=0):
    """600 numbered frames over noise, which takes megabytes, with a keyframe every 10."""
    frames = numbered_frames(first_number + np.arange(600)).repeat(2, 2)
    frames[:, 48:] = np.random.default_rng(0).integers(0, 256, frames[:, 48:].shape, np.uint8)
    return write_video(path, frames, "-c:v libx264 -preset ultrafast -pix_fmt yuv444p -qp 0 -g 10")


def consolidate_v3(path):
    script = "import sys, zarr; zarr.consolidate_metadata(sys.argv[1])"
    environment = {**os.environ, "PYTHONPATH": str(ZARR_3)}
    subprocess.run([sys.executable, "-W", "ignore", "-c", script, path], env=environment, check=True)


def write_shelf(folder):
    write_buffer(folder / "unconsolidated.zarr", LENGTHS, ARRAYS)
    write_buffer(folder / "buffer.zarr.zip", LENGTHS, ARRAYS)
    write_consolidated(folder / "v2.zarr")
    sharded = {
        name: (values, {"chunks": (2, *values.shape[1:]), "shards": (10, *values.shape[1:])})
        for name, values in ARRAYS.items()
    }
    consolidate_v3(write_buffer_v3(folder / "v3.zarr", LENGTHS, sharded))

    for version in ["v2.1", "v3.0"]:
        cameras = {FRONT: Camera(), WRIST: Camera("av1", base=1000, episodes_per_file=4)}
        write_lerobot(folder / f"lerobot-{version}", version, cameras=cameras, chunks_size=2)
        columns = {FRONT: picture_column(pattern((34, 10, 14, 3), np.uint8))}
        features = {FRONT: {"dtype": "image", "shape": [10, 14, 3], "names": None}}
        write_lerobot(folder / f"pictures-{version}", version, cameras={}, columns=columns, features=features)

    write_recording(folder / "recording", [5, 4])
    for episode in range(2):
        write_numbered(folder / f"recording/videos/{episode}/0.mp4", 100 * episode + np.arange(16))
    write_folder(folder / "videos", [15, 1, 8])
    write_numbered(folder / "header-first.mp4", range(26), f"{H264} -movflags +faststart")
    write_numbered(folder / "video.mkv", range(26))

    write_robomimic(folder / "demos.hdf5", [demo(0, 9), demo(1, 12)], chunks=4, compression="gzip")
    for episode in range(2):
        frames = numbered_frames(100 * episode + np.arange(6 + episode))
        write_aloha(folder / f"aloha/day/episode_{episode}.hdf5", frames)
    for variant, name in enumerate(["plain", "flipped"]):
        write_lmdb(folder / "databases" / name, videos([3, 20, 2], variant, grid=(16, 16)))
    write_lmdb(folder / "lone.lmdb", videos([3, 5]), deflated=True, subdir=False)
    write_rlds(folder, {"train": episodes(LENGTHS), "val": episodes([4, 3], first=10)}, "rlds")
    return folder
