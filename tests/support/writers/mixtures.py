"""A zarr, a LeRobot and an HDF5 dataset with other names, widths, cameras and rates, and a recipe that mixes them."""

import numpy as np

from support.writers.hdf5s import demo, write_robomimic
from support.writers.lerobot import FRONT, LENGTHS, WRIST, picture_column, write_lerobot
from support.writers.zarrs import pattern, write_buffer

# For each dataset, its episodes' lengths by stored number.
EPISODES = [{0: 12, 1: 1, 2: 20}, LENGTHS, {2: 15, 5: 8}]
STORED = [
    (dataset, episode, step)
    for dataset, lengths in enumerate(EPISODES)
    for episode, length in lengths.items()
    for step in range(length)
]
SIZES = [sum(lengths.values()) for lengths in EPISODES]
RATES = [20, 10, 30]
ACTIONS = [
    pattern((33, 2), salt=3) / 8 + 900,
    pattern((34, 4)),
    np.concatenate([demo(number, steps)["actions"] for number, steps in EPISODES[2].items()]),
]

SHARED = {
    "action": {"seconds": [0.0, 0.1, 0.2], "normalize": "min-max", "width": 8},
    "front": {"resize": [20, 24], "crop": {"mode": "random", "size": [7, 9]}},
    "wrist": {"offsets": [-1, 0], "resize": [5, 6], "layout": "chw"},
}
DATASETS = [
    {"path": "arm.zarr", "fps": 20, "fields": {"action": {"from": "act"}, "front": {"from": "image"}}},
    {"path": "robot", "fields": {"front": {"from": FRONT}, "wrist": {"from": WRIST}}},
    {"path": "sim.hdf5", "fps": 30, "fields": {"action": {"from": "actions"}, "wrist": {"from": "obs/wrist"}}},
]
ABSENT = [["wrist"], [], ["front"]]


def write_mixture(folder):
    """All is integer arithmetic, stored without loss."""
    arrays = {"act": ACTIONS[0], "image": pattern((33, 24, 32, 3), np.uint8)}
    write_buffer(folder / "arm.zarr", list(EPISODES[0].values()), arrays)
    columns = {}
    features = {}
    for salt, (name, shape) in enumerate({FRONT: [22, 26, 3], WRIST: [10, 14, 3]}.items()):
        columns[name] = picture_column(pattern((34, *shape), np.uint8, salt + 7))
        features[name] = {"dtype": "image", "shape": shape, "names": ["height", "width", "channels"]}
    write_lerobot(folder / "robot", cameras={}, columns=columns, features=features)
    write_robomimic(folder / "sim.hdf5", {number: demo(number, steps) for number, steps in EPISODES[2].items()})
    return folder


def mixed(weights=None, fields=tuple(SHARED), own=None, **keys):
    """The mixture's recipe with some of its fields. `own` has more keys for the datasets at these indices."""
    datasets = [
        {
            **dataset,
            "fields": {name: dict(field) for name, field in dataset["fields"].items() if name in fields},
            "absent": [name for name in ABSENT[index] if name in fields],
            **({"weight": weights[index]} if weights else {}),
            **(own or {}).get(index, {}),
        }
        for index, dataset in enumerate(DATASETS)
    ]
    return {"fields": {name: dict(SHARED[name]) for name in fields}, "datasets": datasets, **keys}


def alone(index):
    """The path and the plain recipe that say of one dataset what the mixture says."""
    keys = dict(DATASETS[index])
    own = keys.pop("fields")
    fields = {name: {**field, **own.get(name, {})} for name, field in SHARED.items() if name not in ABSENT[index]}
    return keys.pop("path"), {**keys, "fields": fields}


def places(batches):
    """The dataset, episode and step of each sample of the batches, in order."""
    names = ["dataset_index", "episode_index", "frame_index"]
    return [place for batch in batches for place in zip(*(batch[name].tolist() for name in names), strict=True)]
