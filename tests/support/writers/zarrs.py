"""Replay buffers and raw recordings, written by zarr-python."""

import os
import pickle
import subprocess
import sys

import numpy as np
import zarr

from support.paths import ROOT

# Versions 2 and 3 cannot share an interpreter, so the test task installs 3 apart.
ZARR_3 = ROOT / ".pixi" / "zarr3"

WRITE_V3 = """
import pickle, sys, numpy, zarr
assert zarr.__version__.startswith("3."), "zarr-python 3 is not installed"
path, lengths, arrays = pickle.load(sys.stdin.buffer)
root = zarr.open_group(path, mode="w", zarr_format=3)
root.create_array("meta/episode_ends", data=numpy.cumsum(lengths))
for name, (values, options) in arrays.items():
    root.create_array(f"data/{name}", shape=values.shape, dtype=values.dtype, **options)[...] = values
"""


def pattern(shape, dtype=np.float32, salt=0):
    """Values that look random but are plain integer arithmetic, and so the same in every NumPy."""
    count = np.arange(int(np.prod(shape)), dtype=np.int64).reshape(shape) + 1009 * salt
    mixed = (count * count * 31 + count * 7919) % 65521
    if np.dtype(dtype).kind == "f":
        return ((mixed - 30000) / 64).astype(dtype)
    return (mixed % 2 if np.dtype(dtype).kind == "b" else mixed).astype(dtype)


def write_buffer(path, lengths, arrays, **options):
    """Zarr v2, as a folder or a `.zip`. The options go to every array of `data`."""
    store = zarr.ZipStore(str(path), mode="w") if path.suffix == ".zip" else zarr.DirectoryStore(str(path))
    root = zarr.group(store)
    root.create_group("meta").array("episode_ends", np.cumsum(lengths, dtype=np.int64), compressor=None)
    data = root.create_group("data")
    for name, values in arrays.items():
        data.array(name, values, **{"chunks": (7, *values.shape[1:]), **options})
    store.close()
    return path


def write_buffer_v3(path, lengths, arrays):
    """`arrays` maps each name to its values and the options of `create_array`."""
    given = pickle.dumps((str(path), lengths, arrays))
    subprocess.run(
        [sys.executable, "-c", WRITE_V3], input=given, env={**os.environ, "PYTHONPATH": str(ZARR_3)}, check=True
    )
    return path


def write_recording(folder, lengths, period=0.1):
    """All of a raw recording but its videos. The clock is Unix time and pauses between episodes."""
    times = np.concatenate([1.7e9 + 60 * episode + period * np.arange(n) for episode, n in enumerate(lengths)])
    write_buffer(folder / "replay_buffer.zarr", lengths, {"timestamp": times, "action": pattern((len(times), 2))})
    (folder / "videos").mkdir()
    return folder
