"""Times between steps, and windows padded to one length, against `np.interp` and SciPy's `Slerp`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation, Slerp

import epifeed
from support.arms import (
    LENGTHS,
    ROWS,
    STEPS,
    assert_refused,
    in_form,
    numbers,
    pose,
    read_fields,
    read_mixture,
    rotations,
    window,
    write_with_final_rows,
)
from support.samples import read_all
from support.writers.hdf5s import trajectory, write_spirl
from support.writers.lerobot import FRONT, TASKS, write_lerobot
from support.writers.videos import numbers_shown
from support.writers.zarrs import pattern, write_buffer

STATES = numbers(3, 0)
TURNS = rotations(1)
PICTURES = pattern((len(ROWS), 4, 6, 3), np.uint8)
CLOCK = 1_700_000_000_000_000_001 + 33_333_333 * ROWS

# Twenty times a second, and where those fall among thirty steps a second.
SECONDS = {"start": -0.1, "stop": 0.2, "rate": 20}
PLACES = np.array([-3, -1.5, 0, 1.5, 3, 4.5])
LINEAR = {"seconds": SECONDS, "between": "linear"}


def blended(values, places=PLACES):
    return np.stack([np.interp(window(places)[0], ROWS, column) for column in values.T], axis=-1)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    arrays = {
        "state": STATES,
        # Every other quaternion has the opposite sign, which is the same rotation.
        "hand": np.hstack([STATES, TURNS.as_quat() * (-1.0) ** ROWS[:, None]]),
        "image": PICTURES,
        "clock": CLOCK,
        "step": STEPS.astype(np.int16),
        "lever": np.maximum(STEPS - 3.0, 0),
    }
    return write_buffer(tmp_path_factory.mktemp("rates") / "a.zarr", LENGTHS, arrays)


def test_linear_blends_the_two_steps_around_each_time(path):
    fields = {
        "state": LINEAR,
        "filled": {"from": "state", **LINEAR, "pad": 5},
        "listed": {"from": "state", "seconds": [0.11, -0.004, 0.11], "between": "linear"},
        "step": LINEAR,
    }
    got = read_fields(path, fields, fps=30)
    is_pad = window(PLACES)[1]
    assert_allclose(got["state"], blended(STATES), atol=1e-12)
    assert_array_equal(got["state_is_pad"], is_pad)
    assert_allclose(got["filled"], np.where(is_pad[..., None], 5, blended(STATES)), atol=1e-12)
    assert_allclose(got["listed"], blended(STATES, [3.3, -0.12, 3.3]), atol=1e-12)
    assert_array_equal(got["step"], np.float32(window(PLACES)[0] - (ROWS - STEPS)[:, None]), strict=True)


@pytest.mark.parametrize(
    ("between", "seconds", "offsets"),
    [
        ("previous", SECONDS, [-3, -2, 0, 1, 3, 4]),
        ("nearest", SECONDS, [-3, -2, 0, 1, 3, 4]),
        ("previous", [-0.01, 0.01, 0.03, 0.06], [-1, 0, 0, 1]),
        ("nearest", [-0.02, -0.01, 0.01, 0.03, 0.06], [-1, 0, 0, 1, 2]),
        ("previous", [0.0333, 0.0331], [1, 0]),
        ("previous", {"start": 0.01, "stop": 0.1}, [0, 1, 2]),
        ("previous", {"start": 0, "stop": 0.07, "rate": 60}, [0, 0, 1, 1, 2]),
        (None, {"start": 0.1, "stop": 0.4, "rate": 10}, [3, 6, 9]),
        (None, {"start": 0, "stop": 0.21, "rate": 10}, [0, 3, 6]),
    ],
)
def test_other_rules_take_a_stored_step_as_it_is(path, between, seconds, offsets):
    stored = {"state": STATES, "image": PICTURES, "clock": CLOCK}
    got = read_fields(path, {name: {"seconds": seconds, "between": between} for name in stored}, fps=30)
    rows, is_pad = window(offsets)
    for name, values in stored.items():
        assert_array_equal(got[name], values[rows], strict=True)
        assert_array_equal(got[f"{name}_is_pad"], is_pad)


def test_a_time_on_a_step_is_not_touched_by_its_neighbour(tmp_path):
    path = write_buffer(tmp_path / "a.zarr", [3], {"state": np.array([0.1, np.nan, 0.7])})
    got = read_fields(path, {"state": {"seconds": [0, 0.05, 0.20005], "between": "linear"}}, fps=10)
    assert_array_equal(got["state"][0], [0.1, np.nan, 0.7])


@pytest.mark.parametrize("frame", [None, "world", "local"])
def test_poses_turn_along_the_shortest_arc(path, frame):
    keys = {
        "seconds": [-0.04, 0.01, 0.05, 0.1],
        "between": "linear",
        "poses": [pose("quat-xyzw", **{"as": "rot6d-rows"})],
        "relative": frame and {"to": "hand", "frame": frame},
    }
    got = read_fields(path, {"hand": keys}, fps=30)["hand"].reshape(-1, 9)
    places = [-1.2, 0.3, 1.5, 3]
    positions = blended(STATES, places).reshape(-1, 3)
    turns = Slerp(ROWS, TURNS)(window(places)[0].ravel())
    shifts, back = positions - STATES.repeat(4, 0), TURNS[ROWS.repeat(4)].inv()
    expected = {None: (positions, turns), "world": (shifts, turns * back), "local": (back.apply(shifts), back * turns)}
    assert_allclose(got, np.hstack([expected[frame][0], in_form(expected[frame][1], "rot6d-rows")]), atol=1e-12)


def test_an_angle_that_wraps_is_blended_through_the_half_turn(tmp_path):
    path = write_buffer(tmp_path / "a.zarr", [2], {"turn": np.array([[0, 0, 3.0], [0, 0, -3.0]])})
    keys = {"seconds": [0.025], "between": "linear", "poses": [{"rotation": [0, 1, 2], "stored": "euler-xyz"}]}
    got = read_fields(path, {"turn": keys}, fps=10)["turn"]
    assert_allclose(got[0, 0], [0, 0, 3 + (2 * np.pi - 6) / 4], atol=1e-12)


def test_a_zero_quaternion_is_found_in_the_second_step_of_a_blend(tmp_path):
    path = write_buffer(tmp_path / "a.zarr", [2], {"turn": np.array([Rotation.identity().as_quat(), np.zeros(4)])})
    keys = {"seconds": [0.05], "between": "linear", "poses": [{"rotation": [0, 1, 2, 3], "stored": "quat-xyzw"}]}
    with pytest.raises(ValueError, match=r"fields\.turn: at step 0 of episode 0, in the step after it"):
        read_all(path, {"fps": 10, "fields": {"turn": keys}})


def test_blended_nanoseconds_are_exact_once_they_are_relative(path):
    got = read_fields(path, {"clock": {**LINEAR, "relative": {"to": "clock"}, "dtype": "float64"}}, fps=30)
    assert_allclose(got["clock"], 33_333_333 * (window(PLACES)[0] - ROWS[:, None]), rtol=0, atol=1e-3)


def test_blends_go_on_through_the_later_keys(path):
    keys = {
        **LINEAR,
        "dimensions": [2, 0],
        "relative": {"to": "state", "columns": [2, 0]},
        "divide": [2, -1],
        "normalize": "mean-std",
        "width": 3,
        "slots": [2, 1],
        "drop": {"chance": 0.3, "to": 8},
    }
    got = read_fields(path, {"state": keys}, fps=30)
    values = (blended(STATES) - STATES[:, None])[..., [2, 0]] / [2, -1]
    real = values[~window(PLACES)[1]]
    expected = np.zeros((len(ROWS), 6, 3))
    expected[..., [2, 1]] = (values - real.mean(0)) / real.std(0)
    assert 0 < got["state_is_dropped"].mean() < 1
    assert_allclose(got["state"], np.where(got["state_is_dropped"][..., None], 8, expected), atol=1e-6)


def test_nothing_is_blended_with_a_skipped_start(path):
    anchors = {"skip_still": {"field": "lever", "threshold": 0.5}}
    got = read_fields(path, {"step": LINEAR}, fps=30, episodes=[0], anchors=anchors)
    times = np.arange(3, 14)[:, None] + PLACES
    assert_array_equal(got["step"], np.clip(times, 3, 13))
    assert_array_equal(got["step_is_pad"], (times < 3) | (times > 13))


def test_a_blend_reaches_a_final_row(tmp_path):
    keys = {"seconds": [0.05, 0.15], "between": "linear", "length": 3}
    got = read_fields(write_with_final_rows(tmp_path / "a.h5"), {"obs": keys}, fps=10, episodes=[0])
    assert got["obs"][..., 0].tolist() == [[0.5, 1.5, 1.5], [1.5, 2.5, 2.5], [2.5, 3, 3]]
    assert got["obs_is_pad"].sum(axis=1).tolist() == [1, 1, 2]


def test_a_blend_with_a_missing_row_is_padding(tmp_path):
    stored = trajectory(0, 4)
    path = write_spirl(tmp_path / "a.h5", [stored])
    got = read_fields(path, {"actions": {"seconds": [0.05], "between": "linear"}}, fps=10)
    assert_allclose(got["actions"][:, 0], (stored["actions"][[0, 1, 2, 2]] + stored["actions"][[1, 2, 2, 2]]) / 2)
    assert got["actions_is_pad"][:, 0].tolist() == [False, False, True, True]


@pytest.mark.parametrize("offsets", [[0, 1, 2], [3, -1], [0], [0, 1, 2, 3, 4]])
def test_length_repeats_the_windows_last_position_or_fills(path, offsets):
    stored = {"state": STATES, "image": PICTURES, "clock": CLOCK}
    keys = {"offsets": offsets, "length": 5}
    fields = dict.fromkeys(stored, keys) | {f"zero_{name}": {**keys, "from": name, "pad": "zero"} for name in stored}
    got = read_fields(path, fields)
    rows, is_pad = window(np.pad(offsets, (0, 5 - len(offsets)), "edge"))
    is_pad[:, len(offsets) :] = True
    for name, values in stored.items():
        expected = values[rows]
        assert_array_equal(got[name], expected, strict=True)
        assert_array_equal(got[f"{name}_is_pad"], is_pad)
        expected[is_pad] = 0
        assert_array_equal(got[f"zero_{name}"], expected, strict=True)


def test_length_changes_no_statistics_and_no_draws_of_the_windows_own_steps(path):
    keys = {"offsets": [0, 2], "relative": {"to": "state"}, "normalize": "quantile", "noise": {"snr": 10}}
    keys["drop"] = {"chance": 0.3}
    short, long = (read_fields(path, {"state": {**keys, "length": length}}) for length in [None, 7])
    for name in ["state", "state_is_dropped"]:
        assert_array_equal(long[name][:, :2], short[name])


def test_video_and_text_take_other_rates_and_a_length(tmp_path):
    robot = write_lerobot(tmp_path, "v2.1", dict(enumerate(LENGTHS)), columns={"task_index": ROWS % 3})
    keys = {"seconds": {"start": 0, "stop": 0.5, "rate": 6}, "between": "nearest", "length": 4}
    ids = {"": [], **{task: [index + 1] for index, task in enumerate(TASKS)}}
    fields = {
        FRONT: keys,
        "texts": {**keys, "from": "task", "pad": "zero"},
        "tokens": {**keys, "from": "task", "pad": "zero", "tokenize": {"ids": ids}},
    }
    got = read_fields(robot, fields)
    rows, is_pad = window([0, 2, 3, 3])
    is_pad[:, 3] = True
    assert_array_equal([numbers_shown(frames) for frames in got[FRONT]], robot.numbers[rows])
    assert_array_equal(got[f"{FRONT}_is_pad"], is_pad)
    assert got["texts"].tolist() == np.where(is_pad, "", np.array(TASKS)[rows % 3]).tolist()
    assert_array_equal(got["tokens"][..., 0], np.where(is_pad, 0, rows % 3 + 1))
    assert_array_equal(got["tokens_mask"][..., 0], ~is_pad)


@pytest.fixture(scope="module")
def two_rates(tmp_path_factory):
    """A second at 30 and at 20 steps a second. Each step's `action` is its time."""
    folder = tmp_path_factory.mktemp("two")
    return [
        {"path": str(write_buffer(folder / f"{fps}.zarr", [fps + 1], {"action": np.arange(fps + 1) / fps})), "fps": fps}
        for fps in [30, 20]
    ]


def test_30_hz_and_20_hz_mix_at_one_rate(two_rates):
    keys = {"seconds": {"start": 0, "stop": 0.4, "rate": 20}, "between": "linear"}
    got = read_mixture(two_rates, {"action": keys})
    times = (got["frame_index"] / np.array([30, 20])[got["dataset_index"]])[:, None] + np.arange(8) / 20
    assert set(got["dataset_index"]) == {0, 1}
    assert_allclose(got["action"], np.minimum(times, 1), atol=1e-12)
    assert_array_equal(got["action_is_pad"], times > 1 + 1e-9)


def test_30_hz_and_20_hz_mix_at_their_own_rates_with_one_length(two_rates):
    keys = {"seconds": {"start": 0, "stop": 0.2}, "pad": -1}
    with pytest.raises(ValueError, match=r"action.*`length`"):
        read_all(".", {"fields": {"action": keys}, "datasets": two_rates})
    got = read_mixture(two_rates, {"action": {**keys, "length": 6}})
    fps = np.array([30, 20])[got["dataset_index"], None]
    steps = got["frame_index"][:, None] + np.arange(6)
    is_pad = (steps > fps) | (np.arange(6) >= fps // 5)
    assert set(got["dataset_index"]) == {0, 1}
    assert_array_equal(got["action_is_pad"], is_pad)
    assert_array_equal(got["action"], np.where(is_pad, -1, steps / fps))


def test_a_rate_that_misses_one_datasets_steps_names_that_dataset(two_rates):
    fields = {"action": {"seconds": {"start": 0, "stop": 0.4, "rate": 20}}}
    with pytest.raises(ValueError, match=r"datasets\[0\].*fields\.action.*`between`"):
        epifeed.Dataset(".", {"fields": fields, "datasets": two_rates})


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"seconds": SECONDS}, "falls between steps at 30 a second"),
        ({"seconds": SECONDS, "between": "cubic"}, 'unknown value "cubic"'),
        ({"between": "linear"}, "between: this applies only to fields with `seconds`"),
        ({"offsets": [0], "between": "nearest"}, "between: this applies only to fields with `seconds`"),
        ({**LINEAR, "from": "image"}, 'between = "linear": this applies only to vectors'),
        ({**LINEAR, "from": None, "is": "last"}, 'between = "linear": this applies only to'),
        ({**LINEAR, "from": "step", "dtype": "int64"}, "dtype"),
        ({**LINEAR, "seconds": {**SECONDS, "rate": 0}}, "must be above 0"),
        ({**LINEAR, "seconds": {**SECONDS, "rate": -20}}, "must be above 0"),
        ({**LINEAR, "seconds": {**SECONDS, "rate": 1e300}}, "from 1 to 65536 steps"),
        ({**LINEAR, "seconds": {**SECONDS, "stop": -0.1}}, "must lie after `start`"),
        ({**LINEAR, "seconds": {"start": 0, "rate": 20}}, "missing key `stop`"),
        ({**LINEAR, "seconds": [1e300]}, "over 2^40"),
        ({**LINEAR, "seconds": []}, "from 1 to 65536 steps"),
        ({"offsets": {"start": 0, "stop": 4, "rate": 2}}, "a range of steps has no `rate`"),
        ({"length": 4}, "length: this applies only to fields with `offsets` or `seconds`"),
        ({"at": 1, "length": 4}, "length: this applies only to fields with `offsets` or `seconds`"),
        ({**LINEAR, "length": 5}, "length: give from the window's own 6 steps"),
        ({"offsets": [0], "length": 0}, "length: give from the window's own 1"),
        ({"offsets": [0], "length": 65537}, "to 65536"),
        ({"offsets": [0], "length": -1}, "not negative"),
    ],
)
def test_wrong_times_are_refused_on_opening(path, keys, message):
    assert_refused(path, {"from": "state", **keys}, message, fps=30)


def test_a_rate_does_not_stand_in_for_the_datasets_own(path):
    assert_refused(path, {"from": "state", **LINEAR}, "the dataset states no rate")
