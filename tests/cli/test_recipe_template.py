"""`inspect --recipe-template` prints a recipe that works as it is, and with its suggestions taken up."""

import re

import numpy as np
import pytest
import tomllib

import epifeed
from support.processes import command
from support.writers.hdf5s import trajectory, write_spirl
from support.writers.shelf import LISTED, UNLISTED, write_shelf
from support.writers.zarrs import pattern, write_buffer

pytestmark = pytest.mark.filterwarnings("ignore::epifeed.DataWarning")


@pytest.fixture(scope="module")
def shelf(tmp_path_factory):
    return write_shelf(tmp_path_factory.mktemp("shelf"))


def template(*arguments):
    return command("inspect", *arguments, "--recipe-template").stdout


def with_suggestions(text):
    return re.sub(r"^#(?=\S)", "", text, flags=re.MULTILINE)


def first_sample(path, text):
    return epifeed.Dataset(path, tomllib.loads(text))[0]


@pytest.mark.parametrize("name", UNLISTED + LISTED)
def test_it_gives_samples_of_every_format(shelf, name):
    text = template(shelf / name)
    for variant in [text, with_suggestions(text)]:
        assert tomllib.loads(variant)["fields"].keys() < first_sample(shelf / name, variant).keys()


def test_it_windows_actions_and_states_resizes_pictures_and_only_suggests_the_rest(tmp_path):
    arrays = {
        "action": pattern((6, 2)),
        "robot_eef_pose": pattern((6, 7)),
        "contact": pattern((6, 3)),
        "camera": pattern((6, 240, 320, 3), np.uint8),
        "depth": pattern((6, 20, 30, 1)),
    }
    path = write_buffer(tmp_path / "a.zarr", [6], arrays)
    text = template(path)
    sample = first_sample(path, text)
    shapes = {name: sample[name].shape for name in arrays if name in sample}
    assert shapes == {"action": (16, 2), "robot_eef_pose": (2, 7), "camera": (2, 224, 298, 3), "depth": (2, 20, 30, 1)}
    assert abs(sample["action"]).max() == 1
    assert tomllib.loads(text)["fields"]["depth"]["filter"] == "nearest"
    assert "contact" in first_sample(path, with_suggestions(text))


def test_the_next_step_is_no_input_and_a_past_action_or_a_label_no_target(tmp_path):
    arrays = {name: pattern((6, 2)) for name in ["eef_pos", "next_eef_pos", "last_action", "annotation.action.task"]}
    text = template(write_buffer(tmp_path / "a.zarr", [6], arrays | {"action": pattern((6,), np.int64)}))
    fields = tomllib.loads(text)["fields"]
    assert fields.keys() == {"action", "eef_pos"}
    assert fields["action"] == {"offsets": {"start": 0, "stop": 16}}


def test_names_stay_names(tmp_path):
    names = ["a.b", 'say "state"', "état # 1", "back\tthen]"]
    path = write_buffer(tmp_path / "a.zarr", [3], {name: pattern((3, 2)) for name in names})
    assert set(names) < first_sample(path, with_suggestions(template(path))).keys()


def test_it_keeps_the_layout_that_was_asked_for(tmp_path):
    path = write_spirl(tmp_path / "a.h5", [trajectory(number, 9) for number in range(2)])
    text = template(path, "--episode-layout", "groups:traj1")
    assert epifeed.Dataset(path, tomllib.loads(with_suggestions(text))).episodes == [1]
