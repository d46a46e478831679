JOINTS = list(range(7))
GRIPPER = 10
POSE = list(range(30, 39))  # a position, and a rotation as six numbers


def rotation(dimensions, stored):
    return [{"rotation": dimensions, "stored": stored, "as": "rot6d-columns"}]


STATES = {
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
CONDITIONS = {"kuka": [{"field": "success", "equals": True}]}


import json
from pathlib import Path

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


def config(file, name):
    return json.loads(Path(f"configs/{file}.json").read_text())[name]


def tidied(task):
    for part in "_ 1f 4f - 50 55 56".split():
        task = task.replace(part, " ")
    task = task.strip()
    return task and (task[0].upper() + task[1:]).removesuffix(".") + "."


def fields(name, tasks):
    state = {**STATES[name], "width": 128, "dtype": "float32"}
    slots = state["slots"]
    keys = config("dataset_img_keys", name)
    cameras = zip(CAMERAS, keys["image_keys"], keys["image_mask"])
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


import numpy as np

import epifeed

ROOT = "data/datasets/openx_embod"


def dataset(name):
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


datasets = [dataset(name) for name in STATES]
in_use = [camera for camera in CAMERAS if any(camera in entry["fields"] for entry in datasets)]
for entry in datasets:
    entry["absent"] = [camera for camera in in_use if camera not in entry["fields"]]
recipe = {"datasets": datasets}


import torch


def for_rdt(batch):
    images = torch.full((len(batch["states"]), 2, len(CAMERAS), 3, 384, 384), 127 / 127.5 - 1)
    for camera in in_use:
        rows = ~batch.get(f"{camera}_is_absent", torch.zeros(len(images), dtype=torch.bool))
        images[rows, :, CAMERAS.index(camera)] = batch[camera][rows]
    longest = batch["input_ids_mask"].sum(dim=1).max()
    return {
        **{key: batch[key] for key in ["states", "actions", "state_norm", "state_elem_mask", "ctrl_freqs"]},
        "images": images.flatten(1, 2),  # by time, then by camera
        "input_ids": batch["input_ids"][:, :longest],
        "lang_attn_mask": batch["input_ids_mask"][:, :longest],
        "data_indices": batch["dataset_index"].tolist(),
    }


loader = epifeed.Loader(ROOT, recipe, batch_size=4, output="torch", transform=for_rdt)
batch = next(iter(loader))
assert (batch["images"].shape, batch["actions"].shape) == ((4, 6, 3, 384, 384), (4, 64, 128))
