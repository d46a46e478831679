"""RDT's pretraining batches straight from RLDS, with no producer and no chunk buffer.

Run this in RDT's folder, whose `configs` give the weights, rates, cameras and mean states. `tokenizer.json` is T5's.
It mixes three of RDT's datasets with the settings of its `pretrain.sh`, and computes no statistics. On several ranks,
the loader takes the place of RDT's DataLoader.

Adding datasets:
    Each needs an entry in `STATES`, and these need more:

    - `bc_z` needs {"field": "observation/episode_success", "min": 0.5, "steps": "first"} in `CONDITIONS`.
    - `ucsd_pick_and_place_dataset_converted_externally_to_rlds` needs
      {"field": "episode_metadata/success", "equals": True} there.
    - `utokyo_xarm_bimanual_converted_externally_to_rlds` needs `filter.task = "Unfold a wrinkled towel."`.
    - `fmb` needs `channels = "bgr"` for each camera.
    - Where RDT's script replaces the instructions with texts of its own, put those in `choose`.

Datasets that need more than a recipe's keys can say:
    - RDT clips the position of `dobbe`, and decodes the instruction of `language_table` from integers.
    - `nyu_door_opening_surprising_effectiveness` and `imperialcollege_sawyer_wrist_cam` have no state, so RDT takes the
      previous action for it.
    - RDT reads `aloha_mobile`, `aloha_static`, `roboset`, `rh20t`, `calvin` and `bridgev2` from TFRecord files of its
      own, which are not RLDS and which epifeed does not read. A mixture can take any that you have in another format,
      such as ALOHA's HDF5.

What is not reproduced:
    - For the mobile base of `kuka` and `fractal20220817_data`, RDT puts the previous step's base action in slots 100 to
      102. Here those slots are 0 and masked, since one field cannot join two steps.
    - RDT's `states` has the last 64 steps, of which its trainer uses the newest. Here it has that step alone.
    - `ctrl_freqs` are float32, and not integers.
    - RDT's order depends on the timing of its producers and consumers, and can repeat a sample. Here the datasets take
      turns, and each goes through its steps in a shuffle.
    - Pixels differ by a few levels from TensorFlow's JPEG decoding, and at sharp edges from Pillow's resize.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch

import epifeed

ROOT = "data/datasets/openx_embod"

# Places among the 128 values of RDT's state.
JOINTS = list(range(7))
GRIPPER = 10
POSE = list(range(30, 39))  # a position, and a rotation as six numbers

CAMERAS = ["cam_high", "cam_right_wrist", "cam_left_wrist"]
DROP = {"chance": 0.1}
PICTURE = {
    "offsets": [-1, 0],
    "background": [127, 127, 127],
    "pad": "background",
    "fit": "square",
    "resize": [384, 384],
    "filter": "bicubic",
    "layout": "chw",
    "mean": 0.5,
    "std": 0.5,
    "drop": DROP,
}


def rotation(dimensions: list[int], stored: str) -> list[dict[str, Any]]:
    """The `poses` that turn a stored rotation into RDT's six numbers."""
    return [{"rotation": dimensions, "stored": stored, "as": "rot6d-columns"}]


# RDT's producer has a script for each dataset, which builds the state and places its values. These keys do the same.
STATES: dict[str, dict[str, Any]] = {
    "taco_play": {
        "from": "observation/robot_obs",
        "dimensions": {"start": 0, "stop": 14},
        "poses": rotation([3, 4, 5], "euler-xyz"),
        "divide": [1] * 9 + [1 / 12.3843] + [1] * 7,
        "slots": [*POSE, GRIPPER, *JOINTS],
    },
    "kuka": {
        "from": ["observation/clip_function_input/base_pose_tool_reached", "observation/gripper_closed"],
        "poses": rotation([3, 4, 5, 6], "quat-xyzw"),
        "subtract": [0] * 9 + [1],  # with `divide`, 1 - x: how far the gripper is open
        "divide": [1] * 9 + [-1],
        "slots": [*POSE, GRIPPER],
    },
    "droid": {
        "from": ["observation/cartesian_position", "observation/gripper_position", "observation/joint_position"],
        "poses": rotation([3, 4, 5], "euler-xyz"),
        "subtract": [0] * 9 + [1] + [0] * 7,
        "divide": [1] * 9 + [-1] + [1] * 7,
        "slots": [*POSE, GRIPPER, *JOINTS],
    },
}
# The episodes that RDT keeps. Opening reads every record of such a dataset, and the first time reads them in full.
CONDITIONS = {"kuka": [{"field": "success", "equals": True}]}


def config(file: str, name: str) -> Any:
    """A dataset's entry in one of RDT's `configs`."""
    return json.loads(Path(f"configs/{file}.json").read_text())[name]


def tidied(task: str) -> str:
    """An instruction as RDT's producer rewrites it."""
    for part in ["_", "1f", "4f", "-", "50", "55", "56"]:
        task = task.replace(part, " ")
    task = task.strip()
    return task and (task[0].upper() + task[1:]).removesuffix(".") + "."


def fields(name: str, tasks: list[str]) -> dict[str, Any]:
    """A dataset's fields. RDT does not train on the stored actions: its action chunk is the next 64 states.

    Each condition is dropped on its own, one time in ten. For RDT's `--state_noise_snr` and `--image_aug`, add `noise`
    and `augment` as in aloha.toml.
    """
    state = {**STATES[name], "width": 128, "dtype": "float32"}
    slots = STATES[name]["slots"]
    keys = config("dataset_img_keys", name)
    # RDT lists a fourth camera, which its model does not see.
    cameras = zip(CAMERAS, keys["image_keys"], keys["image_mask"], strict=False)
    return {
        "states": {**state, "offsets": [0], "drop": {**DROP, "to": config("dataset_stat", name)["state_mean"]}},
        "actions": {**state, "offsets": {"start": 1, "stop": 65}},
        "state_norm": {**state, "summary": "rms"},
        "state_elem_mask": {"constant": [1] * len(slots), "width": 128, "slots": slots, "drop": DROP},
        "ctrl_freqs": {"constant": config("dataset_control_freq", name), "drop": DROP},
        "input_ids": {
            "from": "task",
            "at": "first",
            "choose": {task: [tidied(task)] for task in tasks},
            "drop": DROP,
            "tokenize": {"file": "tokenizer.json", "length": 1024},
        },
        **{camera: {**PICTURE, "from": f"observation/{key}"} for camera, key, is_there in cameras if is_there},
    }


def dataset(name: str) -> dict[str, Any]:
    """A dataset's entry in the mixture.

    RDT's weights are the chances of drawing an episode, from all splits. It discards an episode of under 32 steps, and
    takes at most 2,048 steps of any other. A recipe's `weight` is a share of the samples, so RDT's is multiplied by the
    steps that one draw gives on average.
    """
    path = f"{name}#all"
    where = CONDITIONS.get(name, [])
    data = epifeed.Dataset(f"{ROOT}/{path}", {"filter": {"where": where}, "fields": {"is_first": {}}})
    info = data.info
    lengths = {number: info["episode_list"][number]["steps"] for number in data.episodes}
    steps_a_draw = np.mean([min(steps, 2048) if steps >= 32 else 0 for steps in lengths.values()])
    return {
        "path": path,
        "weight": config("pretrain_sample_weights", name) * float(steps_a_draw),
        "filter": {"min_length": 32, "where": where},
        "episode_weights": {number: 2048 / steps for number, steps in lengths.items() if steps > 2048},
        "fields": fields(name, info["tasks"]),
    }


def mixture() -> dict[str, Any]:
    """The recipe, for a loader whose path is `ROOT`."""
    datasets = [dataset(name) for name in STATES]
    in_use = [camera for camera in CAMERAS if any(camera in entry["fields"] for entry in datasets)]
    for entry in datasets:
        entry["absent"] = [camera for camera in in_use if camera not in entry["fields"]]
    return {"datasets": datasets}


def for_rdt(batch: dict[str, Any]) -> dict[str, Any]:
    """Gives a batch of tensors the keys of RDT's collator. `data_indices` are positions in `STATES`.

    A camera that a dataset lacks becomes background, as do dropped frames and the one before an episode's start.
    """
    images = torch.full((len(batch["states"]), 2, len(CAMERAS), 3, 384, 384), 127 / 127.5 - 1)
    for position, camera in enumerate(CAMERAS):
        if camera in batch:
            rows = ~batch.get(f"{camera}_is_absent", torch.zeros(len(images), dtype=torch.bool))
            images[rows, :, position] = batch[camera][rows]
    longest = batch["input_ids_mask"].sum(dim=1).max()
    return {
        **{key: batch[key] for key in ["states", "actions", "state_norm", "state_elem_mask", "ctrl_freqs"]},
        "images": images.flatten(1, 2),  # by time, then by camera
        "input_ids": batch["input_ids"][:, :longest],
        "lang_attn_mask": batch["input_ids_mask"][:, :longest],
        "data_indices": batch["dataset_index"].tolist(),
    }


def main() -> None:
    loader = epifeed.Loader(ROOT, mixture(), batch_size=4, output="torch", transform=for_rdt)
    batch = next(iter(loader))
    print("images:", tuple(batch["images"].shape))
    print("actions:", tuple(batch["actions"].shape))


if __name__ == "__main__":
    main()
