"""Single steps by `at`, and an episode's ends by `is`, against NumPy's indexing."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import chisquare

import epifeed
from support.arms import (
    LENGTHS,
    ROWS,
    STEPS,
    TO_LAST,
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
from support.samples import read_all, read_scattered
from support.writers.hdf5s import trajectory, write_spirl
from support.writers.lerobot import FRONT, TASKS, write_lerobot
from support.writers.videos import numbers_shown
from support.writers.zarrs import pattern, write_buffer

STATES = numbers(3, 0)
TURNS = rotations(1)
PICTURES = pattern((len(ROWS), 4, 6, 3), np.uint8)
CLOCK = 1_700_000_000_000_000_001 + 33_333_333 * ROWS
FUTURE = {"future": [2, 5]}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    arrays = {
        "state": STATES,
        "hand": np.hstack([STATES, TURNS.as_rotvec()]),
        "image": PICTURES,
        "clock": CLOCK,
        # It first moves at step 4, so that `skip_still` begins an episode at step 3.
        "lever": np.maximum(STEPS - 3.0, 0),
    }
    return write_buffer(tmp_path_factory.mktemp("goals") / "a.zarr", LENGTHS, arrays)


@pytest.mark.parametrize("offset", [0, 1, -2, 10, 1000])
def test_an_offset_gives_one_step_without_a_time_axis(path, offset):
    fields = {name: {"at": offset} for name in ["state", "image", "clock"]}
    fields["filled"] = {"from": "state", "at": offset, "pad": -3, "width": 4}
    fields["grey"] = {"from": "image", "at": offset, "pad": "background", "background": [9, 9, 9]}
    got = read_fields(path, fields)
    rows, is_pad = (part[:, 0] for part in window([offset]))
    for name, stored in {"state": STATES, "image": PICTURES, "clock": CLOCK}.items():
        assert_array_equal(got[name], stored[rows], strict=True)
        assert_array_equal(got[f"{name}_is_pad"], is_pad, strict=True)
    assert_array_equal(got["filled"], np.where(is_pad[:, None], -3, np.pad(STATES[rows], [(0, 0), (0, 1)])))
    assert_array_equal(got["grey"], np.where(is_pad[:, None, None, None], 9, PICTURES[rows]))
    assert "state_offset" not in got


@pytest.mark.parametrize(("end", "rows"), [("first", ROWS - STEPS), ("last", ROWS + TO_LAST)])
def test_an_episodes_ends_are_never_padding(path, end, rows):
    got = read_fields(path, {"state": {"at": end, "pad": "zero"}, "image": {"at": end}, "flag": {"is": end}})
    assert_array_equal(got["state"], STATES[rows])
    assert_array_equal(got["image"], PICTURES[rows])
    assert not got["state_is_pad"].any()
    assert_array_equal(got["flag"], rows == ROWS, strict=True)
    assert "flag_is_pad" not in got


def test_dropped_anchors_do_not_move_an_episodes_ends(path):
    fields = {"state": {"at": "first"}, "clock": {"at": "last"}, "starts": {"is": "first"}, "ends": {"is": "last"}}
    got = read_fields(path, fields, anchors={"drop_first": 1, "drop_last": 2})
    kept = (STEPS >= 1) & (TO_LAST >= 2)
    assert_array_equal(got["state"], STATES[ROWS - STEPS][kept])
    assert_array_equal(got["clock"], CLOCK[ROWS + TO_LAST][kept])
    assert not (got["starts"] | got["ends"]).any()


def test_skipping_a_still_start_moves_the_first_step(path):
    fields = {"state": {"at": "first"}, "starts": {"is": "first"}, "clock": {"at": -1}}
    got = read_fields(path, fields, episodes=[0, 2], anchors={"skip_still": {"field": "lever", "threshold": 0.5}})
    kept = STEPS >= 3
    assert_array_equal(got["state"], STATES[(ROWS - STEPS)[kept] + 3])
    assert_array_equal(got["starts"], STEPS[kept] == 3)
    assert_array_equal(got["clock_is_pad"], STEPS[kept] == 3)


def test_is_takes_a_window_a_step_and_a_type(path):
    fields = {
        "done": {"is": "last", "offsets": [0, 1, 2]},
        "once": {"is": "last", "offsets": [0, 1, 2], "pad": "zero", "dtype": "float32"},
        "next": {"is": "last", "at": 1, "pad": "zero", "dtype": "int64"},
        "reached": {"is": "last", "at": FUTURE},
    }
    got = read_fields(path, fields)
    assert_array_equal(got["done"], TO_LAST[:, None] <= [0, 1, 2], strict=True)
    assert_array_equal(got["done_is_pad"], TO_LAST[:, None] < [0, 1, 2])
    assert_array_equal(got["once"], np.float32(TO_LAST[:, None] == [0, 1, 2]), strict=True)
    assert_array_equal(got["next"], np.int64(TO_LAST == 1), strict=True)
    assert_array_equal(got["reached"], got["reached_offset"] == TO_LAST)


def test_is_follows_the_steps_of_a_clip(path):
    got = read_fields(path, {"clock": {}, "ends": {"is": "last"}}, clips={"length": 9}, episodes=[0, 2])
    assert got["ends"].any()
    assert_array_equal(got["ends"], np.isin(got["clock"], CLOCK[TO_LAST == 0]), strict=True)


def test_a_future_step_is_uniform_among_those_in_the_episode(path):
    got = read_all(path, {"repeat": 300, "fields": {"clock": {"at": FUTURE}}}, batch_size=1024)
    offsets = got["clock_offset"].reshape(len(ROWS), 300)
    assert offsets.dtype == np.int64
    assert_array_equal(got["clock"].reshape(offsets.shape), CLOCK[ROWS[:, None] + offsets])
    assert not got["clock_is_pad"].any()
    for drawn, to_last in zip(offsets, TO_LAST, strict=True):
        values, counts = np.unique(drawn, return_counts=True)
        assert values.tolist() == list(range(min(2, to_last), min(5, to_last) + 1))
        assert len(values) == 1 or chisquare(counts).pvalue > 1e-4


def test_fields_share_the_draw_only_of_the_same_table(path):
    fields = {"state": {"at": FUTURE}, "image": {"at": FUTURE}, "clock": {"at": {"future": [3, 6]}}}
    got = read_fields(path, fields)
    assert_array_equal(got["state"], STATES[ROWS + got["state_offset"]])
    assert_array_equal(got["image"], PICTURES[ROWS + got["state_offset"]])
    assert_array_equal(got["image_offset"], got["state_offset"])
    assert len(set((got["clock_offset"] - got["state_offset"])[TO_LAST >= 6])) > 1


def test_the_draw_goes_by_seed_and_epoch_and_not_by_batches_or_other_fields(path):
    recipe = {"fields": {"state": {"at": FUTURE}}}
    first = read_all(path, recipe)["state_offset"]
    assert_array_equal(read_scattered(path, {"fields": {"image": {"at": FUTURE}}})["image_offset"], first)
    assert (read_all(path, recipe, seed=1)["state_offset"] != first).any()
    loader = epifeed.Loader(path, recipe, shuffle=False)
    loader.set_epoch(1)
    assert (next(iter(loader))["state_offset"] != first).any()


def test_a_goal_is_normalised_like_the_steps_that_it_is_compared_with(path):
    got = read_fields(path, {"state": {"at": "last", "normalize": "mean-std"}})
    assert_allclose(got["state"], (STATES[ROWS + TO_LAST] - STATES.mean(0)) / STATES.std(0), atol=1e-6)


@pytest.mark.parametrize(("at", "offsets"), [("last", TO_LAST), ("first", -STEPS), (3, np.full(len(ROWS), 3))])
def test_a_relative_goal_has_the_statistics_of_its_own_values(path, at, offsets):
    got = read_fields(path, {"state": {"at": at, "relative": {"to": "state"}, "normalize": "mean-std"}})
    values = STATES[ROWS + np.minimum(offsets, TO_LAST)] - STATES
    real = values[offsets <= TO_LAST]
    assert_allclose(got["state"], (values - real.mean(0)) / real.std(0), atol=1e-6)


def test_a_drawn_goal_is_relative_to_the_anchor(path):
    fields = {
        "hand": {"at": FUTURE, "poses": [pose("rotvec")], "relative": {"to": "hand", "frame": "local"}},
        "clock": {"at": FUTURE, "relative": {"to": "clock"}, "dtype": "float64"},
    }
    got = read_fields(path, fields)
    rows = ROWS + got["hand_offset"]
    expected = [TURNS.inv().apply(STATES[rows] - STATES), in_form(TURNS.inv() * TURNS[rows], "rotvec")]
    assert_allclose(got["hand"], np.hstack(expected), atol=1e-12)
    assert_array_equal(got["clock"], 33_333_333 * got["hand_offset"])


def test_a_goal_picture_can_be_dropped(path):
    got = read_fields(path, {"image": {"at": FUTURE, "drop": {"chance": 0.5}, "layout": "chw"}})
    dropped = got["image_is_dropped"]
    assert 0 < dropped.mean() < 1
    expected = np.where(dropped[:, None, None, None], 0, PICTURES[ROWS + got["image_offset"]])
    assert_array_equal(got["image"], expected.transpose(0, 3, 1, 2))


def test_video_and_text_are_taken_at_other_steps(tmp_path):
    robot = write_lerobot(tmp_path, "v2.1", dict(enumerate(LENGTHS)), columns={"task_index": ROWS % 3})
    ids = {"": [], **{task: [index + 1] for index, task in enumerate(TASKS)}}
    fields = {
        "goal": {"from": FRONT, "at": FUTURE},
        "end": {"from": FRONT, "at": "last"},
        "plan": {"from": "task", "at": FUTURE},
        "next": {"from": "task", "at": 1, "pad": "zero"},
        "tokens": {"from": "task", "at": "last", "tokenize": {"ids": ids, "length": 2}},
    }
    got = read_fields(robot, fields)
    rows = ROWS + got["goal_offset"]
    assert_array_equal(numbers_shown(got["goal"]), robot.numbers[rows])
    assert_array_equal(numbers_shown(got["end"]), robot.numbers[ROWS + TO_LAST])
    assert got["plan"].tolist() == [TASKS[row % 3] for row in rows]
    assert got["next"].tolist() == [TASKS[(row + 1) % 3] if TO_LAST[row] else "" for row in ROWS]
    assert got["tokens"].tolist() == [[row % 3 + 1, 0] for row in ROWS + TO_LAST]


def test_only_an_offset_reaches_a_final_row(tmp_path):
    ats = {"next": 1, "beyond": 2, "last": "last", "drawn": {"future": [9, 9]}}
    fields = {name: {"from": "obs", "at": at} for name, at in ats.items()}
    got = read_fields(write_with_final_rows(tmp_path / "a.h5"), {**fields, "ends": {"is": "last"}})
    assert got["next"][:, 0].tolist() == [1, 2, 3, 101, 102]
    assert not got["next_is_pad"].any()
    assert got["beyond_is_pad"].tolist() == got["ends"].tolist() == [False, False, True, False, True]
    assert got["last"][:, 0].tolist() == got["drawn"][:, 0].tolist() == [2, 2, 2, 101, 101]


def test_a_row_that_a_field_lacks_is_padding(tmp_path):
    stored = trajectory(0, 4)
    fields = {name: {"from": "actions", "at": at} for name, at in {"now": 0, "last": "last"}.items()}
    got = read_fields(write_spirl(tmp_path / "a.h5", [stored]), fields)
    assert_array_equal(got["now"], stored["actions"][[0, 1, 2, 2]])
    assert got["now_is_pad"].tolist() == [False, False, False, True]
    assert_array_equal(got["last"], stored["actions"][[2] * 4])
    assert got["last_is_pad"].all()


def test_a_dataset_without_the_goal_gives_zeros_in_a_mixture(path):
    datasets = [{"path": str(path), "episodes": [0]}, {"path": str(path), "episodes": [2], "absent": ["image"]}]
    got = read_mixture(datasets, {"image": {"at": FUTURE}, "ends": {"is": "last"}})
    has_goal = got["dataset_index"] == 0
    assert_array_equal(got["image"][has_goal], PICTURES[np.arange(14) + got["image_offset"][has_goal]])
    assert not got["image"][~has_goal].any()
    assert not got["image_offset"][~has_goal].any()
    assert_array_equal(got["image_is_pad"], ~has_goal)
    assert got["frame_index"][got["ends"]].tolist() == [13, 8]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"at": "end"}, 'unknown value "end"'),
        ({"at": 0.5}, "a whole number of steps"),
        ({"at": [1]}, "a whole number of steps"),
        ({"at": 2**41}, "at: no step may lie over 2^40"),
        ({"at": {"past": [1, 2]}}, 'unknown key "past"'),
        ({"at": {"future": [1]}}, "future"),
        ({"at": {"future": [1, 2, 3]}}, "future"),
        ({"at": {"future": [3, 2]}}, "the lower first"),
        ({"at": {"future": [-1, 2]}}, "from 0 on"),
        ({"at": {"future": [0, 2**62]}}, "no step may lie over 2^40"),
        ({"at": 1, "offsets": [0]}, "at: this applies only to fields without `offsets` or `seconds`"),
        ({"at": 1, "seconds": [0]}, "at: this applies only to fields without `offsets` or `seconds`"),
        ({"at": 1, "summary": "mean"}, "at: this applies only to fields without `constant` or `summary`"),
        ({"at": 1, "from": None, "constant": 1}, "at: this applies only to fields without `constant`"),
        ({"is": "last"}, "is: this applies only to fields without `from`"),
        ({"from": None, "is": "middle"}, 'unknown value "middle"'),
        ({"from": None, "is": True}, "is"),
        ({"from": None, "is": "last", "constant": 1}, "is: this applies only"),
        ({"from": None, "is": "last", "normalize": "min-max"}, "is: this applies only"),
        ({"from": None, "is": "last", "divide": 2}, "divide: this applies only"),
        ({"from": None, "is": "last", "relative": {"to": "lever"}}, "relative: this applies only"),
        ({"from": None, "is": "last", "resize": [2, 2]}, "resize: this applies only"),
    ],
)
def test_a_wrong_goal_is_refused_on_opening(path, keys, message):
    assert_refused(path, {"from": "state", **keys}, message)


def test_at_is_refused_with_clips(path):
    assert_refused(path, {"from": "state", "at": "last"}, "only without `clips`", clips={"length": 1})


@pytest.mark.parametrize("name", ["goal_offset", "goal_is_pad"])
def test_a_field_may_not_take_the_name_of_a_goals_output(path, name):
    with pytest.raises(ValueError, match=name):
        epifeed.Dataset(path, {"fields": {"goal": {"from": "state", "at": FUTURE}, name: {"from": "state"}}})
