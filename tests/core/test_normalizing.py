"""`clip`, `if_constant` and statistics for each step of a window, against NumPy."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import epifeed
from support.arms import (
    LENGTHS,
    ROWS,
    assert_refused,
    in_form,
    numbers,
    pose,
    read_fields,
    read_mixture,
    rotations,
    window,
)
from support.processes import command
from support.samples import read_all, read_field
from support.writers.hdf5s import trajectory, write_spirl
from support.writers.zarrs import pattern, write_buffer

MODES = ["min-max", "quantile", "mean-std"]
STATES = numbers(3, 0) ** 3
TURNS = rotations(1)
# One dimension moves, one is constant, and one trembles by less than 1e-6.
STILL = np.c_[STATES[:, 0], np.full(len(ROWS), 0.1), 2 + 1e-7 * (ROWS % 2)]
PICTURES = pattern((len(ROWS), 4, 6, 3), np.uint8)
OFFSETS = [1, 2, 3, 7]
PER_STEP = {"offsets": OFFSETS, "stats_per": "step"}


def normalised(values, mode, is_pad=False):
    """By the statistics along the first axis, padding aside."""
    real = np.where(np.expand_dims(is_pad, -1), np.nan, values)
    if mode == "mean-std":
        return (values - np.nanmean(real, 0)) / (np.nanstd(real, 0) + 1e-8)
    low, high = np.nanquantile(real, [0.01, 0.99] if mode == "quantile" else [0, 1], axis=0)
    return 2 * (values - low) / (high - low) - 1


def assert_close(got, expected):
    assert_allclose(got, expected, rtol=1e-6, atol=1e-6)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    arrays = {
        "state": STATES,
        "still": STILL,
        "faint": 2 + 1e-5 * (ROWS % 2),
        "hand": np.hstack([STATES, TURNS.as_euler("xyz")]).astype(np.float32),
        "cloud": STATES[:, None] * [[1], [5]],
        "image": PICTURES,
        "red": PICTURES * np.uint8([1, 0, 0]),
    }
    return write_buffer(tmp_path_factory.mktemp("normalizing") / "a.zarr", LENGTHS, arrays)


@pytest.mark.parametrize("mode", MODES)
def test_clip_bounds_the_normalised_values(path, mode):
    got = read_fields(path, {"state": {"normalize": mode, "clip": [-0.5, 0.75]}})["state"]
    assert (got.min(), got.max()) == (-0.5, 0.75)
    assert_close(got, np.clip(normalised(STATES, mode), -0.5, 0.75))


def test_clip_comes_after_noise_and_before_all_that_fills(path):
    keys = {"from": "state", "normalize": "mean-std", "clip": [0.25, 0.5]}
    fields = {
        "noisy": {**keys, "noise": {"snr": -20}},
        "filled": {**keys, "offsets": [3], "pad": -9, "width": 4},
        "dropped": {**keys, "drop": {"chance": 1, "to": 7}},
        "mean": {**keys, "drop": {"chance": 1, "to": "mean"}},
    }
    got = read_fields(path, fields)
    rows, is_pad = window([3])
    clipped = np.pad(np.clip(normalised(STATES, "mean-std"), 0.25, 0.5), [(0, 0), (0, 1)])
    assert (got["noisy"].min(), got["noisy"].max()) == (0.25, 0.5)
    assert_close(got["filled"], np.where(is_pad[..., None], -9, clipped[rows]))
    assert (got["dropped"] == 7).all()
    assert (got["mean"] == 0.25).all()


def test_pictures_are_clipped_and_have_constant_channels(path):
    fields = {
        "image": {"mean": 0.5, "std": 0.25, "clip": [-1, 1]},
        "red": {"normalize": "min-max", "if_constant": 0.5, "layout": "chw"},
    }
    got = read_fields(path, fields)
    assert_close(got["image"], np.clip((PICTURES / 255 - 0.5) / 0.25, -1, 1))
    assert_close(got["red"][:, 0].ravel(), normalised(PICTURES[..., 0].reshape(-1, 1) / 255, "min-max").ravel())
    assert (got["red"][:, 1:] == 0.5).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("mode", MODES)
def test_a_dimension_without_spread_becomes_the_constant_and_gets_no_warning(path, mode):
    got = read_fields(path, {"still": {"normalize": mode, "if_constant": 0.25}})["still"]
    assert_close(got[:, :1], normalised(STILL[:, :1], mode))
    assert (got[:, 1:] == 0.25).all()


def test_a_faint_spread_is_still_normalised_with_a_warning(path):
    with pytest.warns(epifeed.DataWarning, match="nearly so in dimension 0"):
        got = read_field(path, "faint", normalize="min-max", if_constant=0)
    assert_close(got, np.where(ROWS % 2, 1, -1))


def test_the_constant_stands_for_any_value_and_is_undone_to_the_stored_one(path):
    keys = {"normalize": "min-max", "stats": {"min": [-2, 3, -2], "max": [2, 3, 2]}, "if_constant": 0, "clip": [-1, 1]}
    data = epifeed.Dataset(path, {"fields": {"state": keys}})
    assert_close(read_fields(path, {"state": keys})["state"], np.clip(STATES * [0.5, 0, 0.5], -1, 1))
    assert_close(data.unnormalize("state", np.float32([[4, 0.7, -0.5]])), [[8, 3, -1]])


def test_the_constant_is_clipped_too(path):
    got = read_fields(path, {"still": {"normalize": "quantile", "if_constant": 5, "clip": [-1, 1]}})["still"]
    assert (got[:, 1:] == 1).all()


@pytest.mark.parametrize("mode", MODES)
def test_each_step_of_a_window_has_its_own_statistics(path, mode):
    keys = {**PER_STEP, "from": "state", "normalize": mode}
    fields = {"plain": keys, "relative": {**keys, "relative": {"to": "state"}}, "cloud": {**keys, "from": "cloud"}}
    got = read_fields(path, fields)
    rows, is_pad = window(OFFSETS)
    assert_close(got["plain"], normalised(STATES[rows], mode, is_pad))
    assert_close(got["relative"], normalised(STATES[rows] - STATES[:, None], mode, is_pad))
    assert_close(got["cloud"], np.stack([got["plain"]] * 2, axis=2))


def test_statistics_by_step_follow_blends_and_go_on_through_the_later_keys(path):
    keys = {
        "dimensions": [2, 0],
        "seconds": [0.05, 0.25],
        "between": "linear",
        "length": 4,
        "divide": [-1, 2],
        "normalize": "quantile",
        "stats_per": "step",
        "clip": [-1, 1],
        "width": 3,
        "slots": [2, 0],
    }
    got = read_fields(path, {"state": keys, "zero": {**keys, "from": "state", "pad": "zero"}}, fps=10)
    places, is_pad = window([0.5, 2.5])
    values = np.stack([np.interp(places, ROWS, column) for column in (STATES[:, [2, 0]] / [-1, 2]).T], axis=-1)
    expected = np.zeros((len(ROWS), 4, 3))
    expected[..., [2, 0]] = np.clip(normalised(values, "quantile", is_pad), -1, 1)[:, [0, 1, 1, 1]]
    assert_close(got["state"], expected)
    assert_close(got["zero"], np.where(got["zero_is_pad"][..., None], 0, expected))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", ["rotvec", "rot6d-rows"])
def test_a_pose_relative_to_itself_is_constant_at_the_anchor(path, form):
    keys = {
        "offsets": [0, 1],
        "poses": [pose("euler-xyz", **{"as": form})],
        "relative": {"to": "hand", "frame": "local"},
        "normalize": "mean-std",
        "stats_per": "step",
        "if_constant": 0,
    }
    got = read_fields(path, {"hand": keys})["hand"]
    rows, is_pad = (part[:, 0] for part in window([1]))
    values = np.hstack([TURNS.inv().apply(STATES[rows] - STATES), in_form(TURNS.inv() * TURNS[rows], form)])
    assert not got[:, 0].any()
    assert_allclose(got[:, 1], normalised(values, "mean-std", is_pad), atol=1e-5)


def test_statistics_by_step_leave_out_missing_rows(tmp_path):
    stored = trajectory(0, 6)
    keys = {"offsets": [0, 2], "stats_per": "step", "normalize": "mean-std"}
    got = read_fields(write_spirl(tmp_path / "a.h5", [stored]), {"actions": keys})["actions"]
    rows = np.arange(6)[:, None] + [0, 2]
    assert_close(got, normalised(stored["actions"][np.minimum(rows, 4)], "mean-std", rows > 4))


def test_literal_statistics_are_for_each_step_or_for_all(path):
    means = np.arange(12.0).reshape(4, 3)
    given = {"each": means, "all": means[1]}
    keys = {**PER_STEP, "from": "state", "normalize": "mean-std"}
    got = read_fields(
        path, {name: {**keys, "stats": {"mean": mean.tolist(), "std": 2}} for name, mean in given.items()}
    )
    for name, mean in given.items():
        assert_close(got[name], (STATES[window(OFFSETS)[0]] - mean) / 2)


def test_unnormalize_undoes_each_step_with_its_own_statistics(path):
    loader = epifeed.Loader(
        path, {"fields": {"state": {**PER_STEP, "normalize": "min-max", "length": 5}}}, shuffle=False
    )
    got = loader.unnormalize("state", next(iter(loader))["state"])
    assert_allclose(got, STATES[window([*OFFSETS, 7])[0]], atol=1e-5)


def test_saved_statistics_by_step_serve_only_their_own_window(path, tmp_path):
    keys = {**PER_STEP, "from": "state", "normalize": "quantile"}
    recipe, saved = tmp_path / "recipe.json", tmp_path / "stats.json"
    recipe.write_text(json.dumps({"fields": {"mine": keys}}))
    command("stats", path, "--recipe", recipe, "--out", saved)
    assert_array_equal(read_field(path, "mine", **keys, stats=str(saved)), read_field(path, "mine", **keys))
    for other in [{"offsets": [1, 2, 3, 4]}, {"stats_per": None}]:
        with pytest.raises(ValueError, match="mine"):
            read_field(path, "mine", **{**keys, **other}, stats=str(saved))


@pytest.mark.filterwarnings("error")
def test_datasets_with_other_horizons_have_their_own_statistics_by_step(path):
    own = [[1, 2, 3], [2]]
    datasets = [{"path": str(path), "fields": {"state": {"offsets": offsets}}} for offsets in own]
    fields = {"state": {"length": 3, "normalize": "mean-std", "stats_per": "step"}}
    got = read_mixture(datasets, fields)
    for index, offsets in enumerate(own):
        rows, is_pad = window(offsets)
        expected = np.broadcast_to(normalised(STATES[rows], "mean-std", is_pad), (len(ROWS), 3, 3))
        assert_close(got["state"][got["dataset_index"] == index], expected)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"normalize": None, "clip": [-1, 1]}, "clip: this applies only to fields with `normalize`"),
        ({"clip": [1, -1]}, "clip: give [low, high], the lower first"),
        ({"clip": [1, 1]}, "clip: give [low, high], the lower first"),
        ({"clip": 1}, "clip"),
        ({"clip": [1]}, "clip"),
        ({"normalize": None, "if_constant": 0}, "if_constant: this applies only to fields with `normalize`"),
        ({"if_constant": "zero"}, "expected a number"),
        ({"stats_per": "steps"}, 'did you mean "step"'),
        ({"stats_per": "step"}, "only to fields with `offsets` or `seconds`"),
        ({"stats_per": "step", "at": 1}, "only to fields with `offsets` or `seconds`"),
        ({**PER_STEP, "from": "image"}, 'stats_per = "step": this applies only to vectors'),
        ({**PER_STEP, "drop": {"chance": 0.1, "to": "mean"}}, "one mean for all steps"),
        ({**PER_STEP, "offsets": [0, 14]}, "no episode has values at position 1 of the window"),
        ({**PER_STEP, "stats": {"min": [0] * 6, "max": 1}}, '"min" has 6 values for 12 dimensions'),
    ],
)
def test_a_key_that_cannot_apply_is_refused_on_opening(path, keys, message):
    assert_refused(path, {"from": "state", "normalize": "min-max", **keys}, message)


def test_clip_may_have_one_end(tmp_path):
    values = np.float32([[-3], [0.5], [3]])
    path = write_buffer(tmp_path / "ends.zarr", [3], {"x": values})
    recipe = tmp_path / "recipe.toml"
    recipe.write_text('[fields.x]\nnormalize = "min-max"\nstats = { min = -1, max = 1 }\nclip = [-inf, 1]\n')
    assert read_all(path, recipe)["x"].tolist() == [[-3], [0.5], [1]]
