"""The manual's examples of RLDS run on datasets with the published ones' names, and its rules hold."""

import contextlib
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import epifeed
from support.manual import blocks
from support.samples import read_all
from support.writers.rlds import episode, episodes, shards_of, write_rlds
from support.writers.zarrs import pattern

PAGE = "docs/guides/openvla.md"
ACTION_PARTS = {"action/world_vector": 3, "action/rotation_delta": 3, "action/gripper_closedness_action": 1}


def with_camera(number, steps, camera):
    made = episode(number, steps)
    made["steps"][f"observation/{camera}"] = made["steps"].pop("observation/image")
    return made


def kuka_episode(number):
    made = episode(number, 5)
    del made["steps"]["action"]
    made["steps"] |= {name: pattern((5, width), salt=number) for name, width in ACTION_PARTS.items()}
    return made


def droid_episode(number):
    outcome = "success" if number in (1, 2) else "failure"
    return with_camera(number, 5, "exterior_image_1_left") | {"episode_metadata/file_path": f"lab/{outcome}/run.h5"}


@pytest.fixture(scope="module", autouse=True)
def data(tmp_path_factory):
    """Stays in the folder that holds `data`."""
    with contextlib.chdir(tmp_path_factory.mktemp("rlds")):
        bridge = [with_camera(number, 12, "image_0") for number in range(5)]
        write_rlds(Path("data"), {"train": bridge[:3], "val": bridge[3:]}, "bridge_orig")
        write_rlds(Path("data"), {"train": [kuka_episode(number) for number in range(4)]}, "kuka")
        write_rlds(Path("data"), {"train": [droid_episode(number) for number in range(4)]}, "droid")
        yield


def test_both_loaders_normalise_by_the_statistics_of_all_splits():
    exec(blocks(PAGE, "python")[0], names := {})
    actions = read_all("data/bridge_orig#all", {"fields": {"action": {}}})["action"]
    for loader in (names["train"], names["validation"]):
        np.testing.assert_allclose(loader.recipe["fields"]["action"]["stats"]["q99"], np.quantile(actions, 0.99, 0))
    assert sum(len(batch["task"]) for batch in names["validation"]) == 2 * 11


def test_the_parts_of_an_action_are_joined_in_order():
    steps = kuka_episode(0)["steps"]
    data = epifeed.Dataset("data/kuka", {"fields": {"action": {"from": list(ACTION_PARTS)}}})
    assert_array_equal(data[2]["action"], np.concatenate([steps[name][2] for name in ACTION_PARTS]))


@pytest.mark.parametrize(("position", "name", "successes"), [(0, "kuka", [0, 2]), (1, "droid", [1, 2])])
def test_a_filter_keeps_only_the_successes(position, name, successes):
    Path("example.toml").write_text(blocks(PAGE, "toml")[position])
    assert epifeed.Dataset(f"data/{name}", "example.toml").episodes == successes


def test_a_window_of_is_last_marks_the_action_that_means_nothing():
    window = {"offsets": range(4)}
    recipe = {"anchors": {"drop_last": 1}, "fields": {"action": window, "final": {"is": "last", **window}}}
    samples = read_all("data/bridge_orig", recipe)
    assert_array_equal(samples["final"], samples["action"][..., 1] == 11)


def test_only_task_can_be_tokenized():
    def tokenized(source):
        ids = {task: [1] for task in ["", *epifeed.Dataset("data/kuka").info["tasks"]]}
        return epifeed.Dataset("data/kuka", {"fields": {"ids": {"from": source, "tokenize": {"ids": ids}}}})

    assert tokenized("task")[0]["ids"].tolist() == [1]
    with pytest.raises(ValueError, match="tokenize"):
        tokenized("language_instruction")


def test_damage_in_another_split_stops_statistics_until_they_follow_the_episodes(tmp_path):
    folder = write_rlds(tmp_path, {"train": episodes([6, 6, 6]), "val": episodes([6, 6], first=3)})
    shards_of(folder, "val")[1].unlink()
    recipe = {"fields": {"action": {"normalize": "min-max"}}}
    with pytest.raises(epifeed.Error, match="episode 4"):
        epifeed.Dataset(folder, recipe)
    assert len(epifeed.Dataset(folder, {**recipe, "stats_over": "episodes"})) == 18


def test_a_missing_shard_stops_the_opening_until_its_episodes_are_left_out(tmp_path):
    folder = write_rlds(tmp_path, {"train": episodes([6, 6])})
    shards_of(folder)[1].unlink()
    with pytest.raises(epifeed.Error, match="episode 1"):
        epifeed.Loader(folder, {"filter": {"min_length": 2}}, max_substitutions=5)
    data = epifeed.Dataset(folder, {"exclude": [1]})
    assert (data.episodes, data.info["steps"]) == ([0], 6 + 1)
