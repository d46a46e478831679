"""Poses by SciPy, windows by NumPy, and ways of reading one field, for the tests of what a policy's recipe computes."""

import re

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import epifeed
from support.samples import fingerprints, read_all
from support.writers.hdf5s import in_groups, write_h5

LENGTHS = [14, 1, 9]
STEPS = np.concatenate([np.arange(length) for length in LENGTHS])
# For each row, the steps from it to its episode's last.
TO_LAST = np.repeat(LENGTHS, LENGTHS) - 1 - STEPS
ROWS = np.arange(len(STEPS))
FORMS = ["euler-xyz", "euler-ZYZ", "rotvec", "quat-xyzw", "quat-wxyz", "rot6d-rows", "rot6d-columns", "matrix"]


def window(offsets):
    """For each row, the rows at these offsets, held within its episode, and which of them are padding."""
    held = np.clip(offsets, -STEPS[:, None], TO_LAST[:, None])
    return ROWS[:, None] + held, held != offsets


def numbers(width, seed):
    return np.random.default_rng(seed).normal(size=(len(ROWS), width))


def rotations(seed):
    return Rotation.from_quat(numbers(4, seed))


def in_form(rotation, form):
    """One row for each rotation."""
    if form.startswith("euler-"):
        return rotation.as_euler(form.removeprefix("euler-"))
    matrix = rotation.as_matrix()
    return {
        "rotvec": rotation.as_rotvec(),
        "quat-xyzw": rotation.as_quat(canonical=True),
        "quat-wxyz": rotation.as_quat(canonical=True, scalar_first=True),
        "rot6d-rows": matrix[:, :2].reshape(-1, 6),
        "rot6d-columns": matrix.transpose(0, 2, 1)[:, :2].reshape(-1, 6),
        "matrix": matrix.reshape(-1, 9),
    }[form]


def pose(form, first=0, **keys):
    """The recipe's table for a position that starts at `first`, with the rotation straight after it."""
    width = in_form(Rotation.identity(1), form).shape[1]
    dimensions = list(range(first, first + 3 + width))
    return {"position": dimensions[:3], "rotation": dimensions[3:], "stored": form, **keys}


def write_with_final_rows(path):
    """Two episodes of 3 and 2 steps, as ManiSkill writes them. Row k of `obs` in episode e is 100 e + [k, -k]."""
    episodes = [
        {"actions": np.zeros((steps, 2)), "obs": 100.0 * number + np.outer(np.arange(steps + 1), [1, -1])}
        for number, steps in enumerate([3, 2])
    ]
    return write_h5(path, in_groups("traj_", episodes))


def read_fields(path, fields, **top):
    """Every sample in stored order, which both engines must give alike."""
    native, wasm = (read_all(path, {**top, "fields": fields}, engine=name) for name in ["native", "wasm"])
    assert fingerprints([native]) == fingerprints([wasm])
    return native


def read_mixture(datasets, fields):
    """As `read_fields`. The samples of the datasets are interleaved."""
    recipe = {"datasets": datasets, "fields": fields}
    native, wasm = (read_all(".", recipe, engine=name) for name in ["native", "wasm"])
    assert fingerprints([native]) == fingerprints([wasm])
    return native


def assert_refused(path, keys, message, **top):
    """Opening a recipe with these keys for a field fails with an error that names the field and has `message`."""
    with pytest.raises(ValueError, match=rf"fields\.mine\b.*{re.escape(message)}"):
        epifeed.Dataset(path, {**top, "fields": {"mine": keys}})
