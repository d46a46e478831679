"""The recipes of docs/guides/openvla.md give what OpenVLA's and Octo's pipelines do, as NumPy states it here."""

import contextlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import epifeed
from support.manual import EXAMPLES, blocks
from support.samples import read_all
from support.writers.rlds import write_rlds

PAGE = "docs/guides/openvla.md"
BRIDGE = "bridge_orig"
LIBERO = "libero_spatial_no_noops"
UNLABELLED = 2
STILL_DIMENSION = 4


def recording(number, steps, camera, grippers):
    """Its pictures are flat, and show ten times the step."""
    random = np.random.default_rng(number)
    action = random.standard_t(3, (steps, 7)).astype(np.float32)
    action[:, 6] = random.choice(grippers, steps)
    state = random.normal(size=(steps, 7)).cumsum(axis=0).astype(np.float32)
    action[:, STILL_DIMENSION] = state[:, STILL_DIMENSION] = 0.25
    pictures = np.broadcast_to(10 * np.arange(steps, dtype=np.uint8)[:, None, None, None], (steps, 8, 8, 3))
    task = "" if number == UNLABELLED else f"Lift block {number}"
    columns = {"action": action, "observation/state": state, f"observation/{camera}": pictures}
    return {"steps": {**columns, "language_instruction": [task] * steps}}


EPISODES = {
    BRIDGE: [recording(number, 9 + 2 * number, "image_0", [0, 1]) for number in range(7)],
    LIBERO: [recording(number, 8 + number % 5, "image", [-1, -0.3, 0.4, 1]) for number in range(10, 30)],
}


def standardized(name, episode):
    """OpenVLA's actions, and the stored step of the first."""
    action = episode["steps"]["action"]
    if name == LIBERO:
        return np.column_stack([action[:, :6], 1 - action[:, 6].clip(0, 1)]), 0
    return np.column_stack([np.diff(episode["steps"]["observation/state"][1:, :6], axis=0), action[1:-1, 6]]), 1


def all_actions(name):
    return np.concatenate([standardized(name, episode)[0] for episode in EPISODES[name]])


def scaled(actions, population):
    low, high = np.quantile(population, [0.01, 0.99], axis=0)
    result = np.clip(2 * (actions - low) / (high - low + 1e-8) - 1, -1, 1)
    result[:, np.ptp(population, axis=0) == 0] = 0
    result[:, 6] = actions[:, 6]
    return result


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    """The page's names after each of its blocks of Python. Stays in the folder where they ran."""
    with contextlib.chdir(tmp_path_factory.mktemp("openvla")):
        write_rlds(Path("data"), {"train": EPISODES[BRIDGE][:5], "val": EPISODES[BRIDGE][5:]}, BRIDGE)
        write_rlds(Path("data"), {"train": EPISODES[LIBERO]}, LIBERO)
        for file in ["openvla.toml", "octo.toml"]:
            shutil.copy(EXAMPLES / file, file)
        quantiles = {name: np.quantile(all_actions(name), [0.01, 0.99], axis=0).tolist() for name in EPISODES}
        saved = {name: {"action": {"q01": low, "q99": high}} for name, (low, high) in quantiles.items()}
        Path("dataset_statistics.json").write_text(json.dumps(saved))

        names = {}
        stages = {}
        for stage, text in zip(["computed", "saved", "octo"], blocks(PAGE, "python")[1:], strict=True):
            with pytest.warns(epifeed.DataWarning) if stage == "octo" else contextlib.nullcontext():
                exec(compile(text, PAGE, "exec"), names)
            stages[stage] = dict(names)
        yield stages


def samples_of(loader, name):
    """Each of one dataset's samples once."""
    for batch in loader.evaluation():
        for row in np.flatnonzero(batch["dataset_index"] == list(EPISODES).index(name)):
            yield {key: values[row] for key, values in batch.items()}


def assert_scaled_by(population, loader, name):
    seen = set()
    for sample in samples_of(loader, name):
        episode = EPISODES[name][sample["episode_index"]]
        actions, first = standardized(name, episode)
        step = sample["frame_index"] - first
        got = np.concatenate([sample["motion"][0], sample["gripper"][0]])
        assert_allclose(got, scaled(actions, population)[step], atol=1e-5)
        assert (sample["image"] == 10 * sample["frame_index"]).all()
        assert sample["task"] == episode["steps"]["language_instruction"][0]
        seen.add((sample["episode_index"], step))
    numbers = [0, 1, 3, 4] if name == BRIDGE else loader.episodes[1]
    lengths = {number: len(standardized(name, EPISODES[name][number])[0]) for number in numbers}
    assert seen == {(number, step) for number in numbers for step in range(lengths[number])}


@pytest.mark.parametrize("name", EPISODES)
def test_with_a_checkpoints_statistics_the_samples_are_openvlas(page, name):
    assert_scaled_by(all_actions(name), page["saved"]["loader"], name)


def test_computed_statistics_are_openvlas_where_no_step_is_dropped(page):
    assert_scaled_by(all_actions(LIBERO), page["computed"]["loader"], LIBERO)
    assert len(page["computed"]["loader"].episodes[1]) == 19


def test_computed_statistics_count_bridges_first_step_too(page):
    moves = [np.diff(episode["steps"]["observation/state"], axis=0) for episode in EPISODES[BRIDGE]]
    assert_scaled_by(np.concatenate(moves), page["computed"]["loader"], BRIDGE)


def test_the_shares_are_the_weights_times_the_transitions(page):
    balanced = np.array([weight * len(all_actions(name)) for name, weight in [(BRIDGE, 1), (LIBERO, 2)]])
    drawn = np.concatenate([batch["dataset_index"] for batch in page["computed"]["loader"]])
    assert_allclose(np.bincount(drawn), len(drawn) * balanced / balanced.sum(), atol=3)


@pytest.mark.filterwarnings("ignore:.*constant:epifeed.DataWarning")
@pytest.mark.usefixtures("page")
def test_each_observation_of_octos_window_has_its_chunk_and_a_goal_ahead():
    stored = [episode["steps"]["action"].astype(float) for episode in EPISODES[LIBERO]]
    population = np.concatenate(stored)
    samples = read_all(f"data/{LIBERO}", "octo.toml")
    goals = samples["frame_index"] + samples["goal_offset"]
    assert_array_equal(samples["goal"][:, 0, 0, 0], 10 * goals)
    assert samples["goal_offset"].min() == 0
    for row, (number, step) in enumerate(zip(samples["episode_index"], samples["frame_index"], strict=True)):
        actions = (stored[number] - population.mean(axis=0)) / (population.std(axis=0) + 1e-8)
        history = np.array([step - 1, step])
        is_real = history >= 0
        chunks = actions[np.minimum(history[is_real, None] + np.arange(4), len(actions) - 1)]
        assert_allclose(samples["action"][row].reshape(2, 4, 7)[is_real], chunks, atol=1e-5)
        assert_array_equal(samples["image_primary"][row, :, 0, 0, 0], 10 * history.clip(0))
        assert_array_equal(~samples["image_primary_is_pad"][row], is_real)
