"""HDF5 episodes in the layouts of SPiRL, robomimic and ALOHA, written by h5py."""

import io
import json

import h5py
import numpy as np
from PIL import Image

from support.writers.zarrs import pattern

JPEG_FORMS = ["fixed strings", "padded uint8", "variable length"]


def write_h5(path, arrays, file=None, compact=False, **options):
    """`arrays` go by their paths. `file` has the options of the file, and the rest go to each array that has rows."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w", **(file or {})) as root:
        for name, values in arrays.items():
            own = dict(options) if np.ndim(values) else {}
            if isinstance(own.get("chunks"), int):
                own["chunks"] = (min(own["chunks"], len(values)), *(-(-side // 2) for side in values.shape[1:]))
            if compact:
                own["dcpl"] = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
                own["dcpl"].set_layout(h5py.h5d.COMPACT)
            root.create_dataset(name, data=values, **own)
    return path


def in_groups(prefix, episodes):
    """`episodes` is a list, or a dict by number."""
    numbered = episodes.items() if isinstance(episodes, dict) else enumerate(episodes)
    return {f"{prefix}{number}/{name}": values for number, arrays in numbered for name, values in arrays.items()}


def trajectory(number, steps, valid=None, side=8):
    """`states[k, 0]` is 100 number + k. `actions` is a row short, and `pad_mask` is 0 from step `valid` on."""
    states = pattern((steps, 3), np.float64, number)
    states[:, 0] = 100 * number + np.arange(steps)
    return {
        "states": states,
        "actions": pattern((steps - 1, 2), np.float64, number + 50),
        "pad_mask": (np.arange(steps) < (steps if valid is None else valid)).astype(np.float64),
        "images": pattern((steps, side, side, 3), np.uint8, number),
    }


def write_spirl(path, trajectories, **options):
    return write_h5(path, {"traj_per_file": len(trajectories), **in_groups("traj", trajectories)}, **options)


def demo(number, steps):
    return {
        "actions": pattern((steps, 7), salt=number),
        "dones": (np.arange(steps) == steps - 1).astype(np.int64),
        "obs/joints": pattern((steps, 5), np.float64, number + 1),
        "obs/wrist": pattern((steps, 6, 10, 3), np.uint8, number),
    }


def write_robomimic(path, demos, task=None, **options):
    """With `task` it is a LIBERO file, whose instruction has quotes of its own."""
    write_h5(path, in_groups("data/demo_", demos), **options)
    with h5py.File(path, "a") as root:
        root["data"].attrs["env_args"] = json.dumps({"env_name": "Lift"})
        root["mask/train"] = np.array([b"demo_0"])
        if task is not None:
            root["data"].attrs["problem_info"] = json.dumps({"language_instruction": f'"{task}"'})
    return path


def jpeg(frame):
    file = io.BytesIO()
    Image.fromarray(frame).save(file, "JPEG", quality=95, subsampling=0)
    return file.getvalue()


def write_aloha(path, frames, form="raw", **options):
    """One episode with the camera `top`. `form` is "raw" or one of `JPEG_FORMS`."""
    steps = len(frames)
    arrays = {"action": pattern((steps, 14), salt=steps), "observations/qpos": pattern((steps, 14), np.float64)}
    if form != "raw":
        files = [jpeg(frame) for frame in frames]
        arrays["compress_len"] = np.array([[len(file) for file in files]], np.float32)
        frames = np.array(files)
        if form == "padded uint8":
            frames = frames.view(np.uint8).reshape(steps, -1)
        elif form == "variable length":
            frames = np.empty(steps, h5py.vlen_dtype(np.uint8))
            for step, file in enumerate(files):
                frames[step] = np.frombuffer(file, np.uint8)
    return write_h5(path, {**arrays, "observations/images/top": frames}, **options)
