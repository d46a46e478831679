"""The working directory of an RDT training script: ALOHA episodes, configuration files and a tokenizer."""

import json

import numpy as np

from support.writers.hdf5s import write_h5
from support.writers.texts import INSTRUCTIONS, write_tokenizer
from support.writers.zarrs import pattern

CAMERAS = ["cam_high", "cam_right_wrist", "cam_left_wrist"]
WORDINGS = {"instruction": "lift", "simplified_instruction": "open", "expanded_instruction": ["lift the lid", "go"]}
MEAN = np.arange(128) / 4
# Each episode's steps, and the first that it uses. The last is too short.
EPISODES = [(130, 110), (128, 0), (127, 0)]


def episode(number):
    """`qpos[k, 0]` is 1000 number + k once it moves. Frames are lossless, and the left wrist's are dark."""
    steps, first = EPISODES[number]
    qpos = pattern((steps, 14), salt=number)
    qpos[:, 0] = 1000 * number + np.arange(steps)
    qpos[::3, 6] = 0
    qpos[:, 7] = 0
    qpos[:first] = qpos[first]
    frames = [pattern((steps, 12, 20, 3), np.uint8, number + 9 * at) // (1, 1, 8)[at] for at in range(3)]
    cameras = {f"observations/images/{name}": own for name, own in zip(CAMERAS, frames, strict=True)}
    return {"observations/qpos": qpos, "action": pattern((steps, 14), salt=number + 5), **cameras}


def write_project(folder):
    """What a training script finds in its working directory."""
    files = {
        "configs/dataset_control_freq.json": {"other": 5, "agilex": 25},
        "configs/dataset_stat.json": {name: {"state_mean": MEAN.tolist()} for name in ["other", "agilex"]},
        "configs/pretrain_datasets.json": ["other", "agilex"],
        f"aloha/{INSTRUCTIONS}": WORDINGS,
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    for number in range(len(EPISODES)):
        write_h5(folder / f"aloha/episode_{number}.hdf5", episode(number))
    write_tokenizer(folder / "tokenizer.json")
