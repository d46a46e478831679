"""The example in docs/guides/lerobot.md gives what the LeRobot call above it asks for."""

from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from support.manual import blocks
from support.samples import read_all
from support.writers.lerobot import FPS, FRONT, STATE, VERSIONS, write_lerobot
from support.writers.videos import numbers_shown

PAGE = "docs/guides/lerobot.md"


@pytest.mark.parametrize("version", VERSIONS)
def test_the_recipe_gives_the_windows_that_delta_timestamps_asks_for(tmp_path, version):
    data = write_lerobot(tmp_path, version)
    _, before, after = blocks(PAGE, "python")
    original = mock.Mock()
    names = {"root": tmp_path}
    exec(before, {"LeRobotDataset": original, "torch": mock.Mock(), "repo_id": "local", "root": tmp_path})
    exec(after, names)

    asked = original.call_args.kwargs
    got = read_all(tmp_path, names["recipe"])
    kept = data.rows(*asked["episodes"])
    assert set(asked["delta_timestamps"]) == {FRONT, STATE, "action"}
    for key, seconds in asked["delta_timestamps"].items():
        rows, padded = data.window([round(time * FPS) for time in seconds])
        values = numbers_shown(255 * np.moveaxis(got[key], 2, -1)) if key == FRONT else got[key]
        assert_array_equal(values, {**data.columns, FRONT: data.numbers}[key][rows[kept]], strict=True)
        assert_array_equal(got[f"{key}_is_pad"], padded[kept], strict=True)

    pictures = names["pictures"]
    actions = names["actions"]
    assert (pictures.shape[1:], pictures.dtype, actions.shape[1:]) == ((2, 3, 64, 64), np.float32, (16, 4))
    assert 0 <= pictures.min() < pictures.max() <= 1
