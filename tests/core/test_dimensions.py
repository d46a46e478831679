"""Picking dimensions by position, by name and by GR00T's groups, against NumPy's indexing."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import epifeed
from support.arms import LENGTHS, ROWS, assert_refused, numbers, read_fields, window
from support.samples import read_all, read_field
from support.writers.lerobot import STATE, picture_column, save, write_lerobot
from support.writers.zarrs import pattern

ACTIONS = numbers(8, 0).astype(np.float32)
STATES = numbers(8, 1).astype(np.float32)
HAND = numbers(6, 2)
CLOUD = numbers(20, 3).reshape(-1, 5, 4)
# float64 holds only every 256th number of this size.
CLOCKS = 1_700_000_000_000_000_001 + np.outer(ROWS, [3, 33_333_333, 7])
COLUMNS = {
    "action": ACTIONS,
    STATE: STATES,
    "hand": HAND,
    "cloud": CLOUD,
    "clocks": CLOCKS,
    "counts": pattern((len(ROWS), 3), np.int16),
    "photo": picture_column(pattern((len(ROWS), 4, 6, 3), np.uint8)),
}
NAMES = ["l0", "l1", "l2", "l_grip", "r0", "r1", "r2", "r_grip"]
FEATURES = {
    "action": {"dtype": "float32", "shape": [8], "names": NAMES},
    STATE: {"dtype": "float32", "shape": [8], "names": NAMES[4:] + NAMES[:4]},
    "hand": {"dtype": "float64", "shape": [6], "names": {"motors": list("xyzrpy")}},
    "photo": {"dtype": "image", "shape": [4, 6, 3], "names": ["height", "width", "channels"]},
}
MODALITY = {
    "action": {"left": {"start": 0, "end": 4}, "right": {"start": 4, "end": 8}},
    "state": {
        "left": {"start": 4, "end": 8},
        "right": {"start": 0, "end": 4},
        "place": {"start": 0, "end": 3, "original_key": "hand"},
    },
    "video": {"ego": {"original_key": "photo"}},
}


def write_robot(root, modality=MODALITY, **columns):
    written = write_lerobot(root, "v2.0", dict(enumerate(LENGTHS)), {}, {**COLUMNS, **columns}, FEATURES)
    save(root / "meta/modality.json", modality)
    return written


@pytest.fixture(scope="module")
def robot(tmp_path_factory):
    return write_robot(tmp_path_factory.mktemp("robot"))


@pytest.mark.parametrize(
    ("dimensions", "positions"),
    [
        ({"start": 0, "stop": 8}, range(8)),
        ({"start": 2, "stop": 5}, [2, 3, 4]),
        ({"start": -4, "stop": -1}, [4, 5, 6]),
        ([7, 0, 1, 5], [7, 0, 1, 5]),
        ([3], [3]),
        ([2, 2, -1], [2, 2, 7]),
        (["r_grip", 1, "l0"], [7, 1, 0]),
    ],
)
def test_dimensions_are_picked_in_the_order_given(robot, dimensions, positions):
    picked = {"from": "action", "dimensions": dimensions}
    got = read_fields(robot, {"step": picked, "steps": {**picked, "offsets": [-1, 0, 1, 4]}})
    assert_array_equal(got["step"], ACTIONS[:, positions], strict=True)
    assert_array_equal(got["steps"], ACTIONS[:, positions][window([-1, 0, 1, 4])[0]], strict=True)


def test_dimensions_count_through_joined_fields(robot):
    got = read_fields(
        robot, {"joined": {"from": ["action", "hand", "counts"], "dimensions": [15, "l_grip", 7, 8, "p"]}}
    )
    assert_array_equal(got["joined"], np.hstack([ACTIONS, HAND, COLUMNS["counts"]])[:, [15, 3, 7, 8, 12]], strict=True)


def test_a_point_cloud_is_picked_along_its_last_axis(robot):
    picked = {"from": "cloud", "dimensions": [2, 0]}
    got = read_fields(robot, {"plain": picked, "scaled": {**picked, "normalize": "mean-std", "stats_per": "channel"}})
    points = CLOUD[..., [2, 0]]
    assert_array_equal(got["plain"], points, strict=True)
    assert_allclose(got["scaled"], (points - points.mean((0, 1))) / points.std((0, 1)), atol=1e-6)


def test_whole_numbers_keep_every_digit(robot):
    fields = {
        "clocks": {"dimensions": [2, 0]},
        "placed": {"from": "clocks", "dimensions": [1], "width": 2},
        "counts": {"dimensions": [2, 0], "dtype": "int64"},
    }
    got = read_fields(robot, fields)
    assert_array_equal(got["clocks"], CLOCKS[:, [2, 0]], strict=True)
    assert_array_equal(got["placed"], CLOCKS[:, 1:2] * [1, 0], strict=True)
    assert_array_equal(got["counts"], COLUMNS["counts"][:, [2, 0]].astype(np.int64), strict=True)


def test_whole_numbers_keep_every_digit_in_their_slots(robot):
    got = read_fields(robot, {"clocks": {"dimensions": [1], "width": 2, "slots": [1]}})
    assert_array_equal(got["clocks"], CLOCKS[:, 1:2] * [0, 1], strict=True)


def test_differences_of_picked_nanoseconds_are_exact(robot):
    keys = {
        "dimensions": [2, 1],
        "offsets": [0, 2],
        "relative": {"to": "clocks", "columns": [2, 1]},
        "dtype": "float64",
    }
    got = read_fields(robot, {"clocks": keys})["clocks"]
    assert_array_equal(got, (CLOCKS[window([0, 2])[0]] - CLOCKS[:, None])[..., [2, 1]])


def test_later_keys_count_the_picked_dimensions(robot):
    picked = {"from": "hand", "dimensions": [5, 1]}
    fields = {
        "placed": {**picked, "divide": [2, -4], "width": 4, "slots": [3, 0], "offsets": [0, 3], "pad": 9},
        "summary": {**picked, "summary": "rms"},
        "dropped": {**picked, "drop": {"chance": 1, "to": "mean"}},
        "noisy": {**picked, "noise": {"snr": 20, "std": [0, 1]}},
    }
    got = read_fields(robot, fields)
    values = HAND[:, [5, 1]]
    rows, is_pad = window([0, 3])
    placed = np.zeros((len(ROWS), 4))
    placed[:, [3, 0]] = values / [2, -4]
    assert_array_equal(got["placed"], np.where(is_pad[..., None], 9, placed[rows]))
    assert got["placed_mask"][0].tolist() == [True, False, False, True]
    episodes = np.split(values, np.cumsum(LENGTHS)[:-1])
    assert_allclose(got["summary"], np.repeat([np.sqrt(np.mean(part**2, 0)) for part in episodes], LENGTHS, 0))
    assert_allclose(got["dropped"], np.broadcast_to(values.mean(0), values.shape))
    assert_array_equal(got["noisy"][:, 0], values[:, 0])
    assert 0.05 < np.std(got["noisy"][:, 1] - values[:, 1]) < 0.15


@pytest.mark.parametrize("stats", ["computed", "stored"])
def test_statistics_are_those_of_the_picked_dimensions(robot, stats):
    sources = {
        "picked": ({"from": "action", "dimensions": [6, 1]}, ACTIONS[:, [6, 1]]),
        "others": ({"from": "action", "dimensions": [1, 6]}, ACTIONS[:, [1, 6]]),
        "group": ({"from": "state.left"}, STATES[:, 4:]),
        "groups": ({"from": ["action.right", "state.right"], "dimensions": [4, 0]}, np.c_[STATES[:, 0], ACTIONS[:, 4]]),
    }
    got = read_fields(
        robot, {name: {**keys, "normalize": "min-max"} for name, (keys, _) in sources.items()}, stats=stats
    )
    for name, (_, values) in sources.items():
        assert_allclose(got[name], 2 * (values - values.min(0)) / np.ptp(values, axis=0) - 1, atol=1e-6, err_msg=name)


def test_columns_and_not_dimensions_pick_from_the_reference(robot):
    left = {"from": "action", "dimensions": {"start": 0, "stop": 4}}
    columns = {"short": [4, 5, 6], "full": [4, 5, 6, 0], "named": ["l0", "l1", "l2"]}
    relative = {"to": STATE, "absolute": ["l_grip"]}
    got = read_fields(
        robot, {name: {**left, "relative": {**relative, "columns": own}} for name, own in columns.items()}
    )
    for name in columns:
        assert_array_equal(got[name], ACTIONS[:, :4] - STATES[:, 4:] * np.float32([1, 1, 1, 0]), err_msg=name)


def test_a_group_is_its_part_of_the_stored_field(robot):
    fields = {
        "action.right": {},
        "place": {"from": "state.place"},
        "joined": {"from": ["state.left", "hand", "action.left"]},
        "narrowed": {"from": "state.left", "dimensions": ["l_grip", 0]},
    }
    got = read_fields(robot, fields)
    assert_array_equal(got["action.right"], ACTIONS[:, 4:], strict=True)
    assert_array_equal(got["place"], HAND[:, :3], strict=True)
    assert_array_equal(got["joined"], np.hstack([STATES[:, 4:], HAND, ACTIONS[:, :4]]), strict=True)
    assert_array_equal(got["narrowed"], STATES[:, [7, 4]], strict=True)


def test_groups_can_be_relative_to_groups(robot):
    relative = {"to": ["state.left", "state.right"], "absolute": ["l_grip", "r_grip"]}
    fields = {
        "both": {"from": ["action.left", "action.right"], "offsets": [0, 2], "relative": relative},
        "one": {"from": "action.left", "dimensions": [2], "relative": {"to": "state.left", "columns": [1]}},
    }
    got = read_fields(robot, fields)
    reference = np.roll(STATES, 4, axis=1) * np.float32([1, 1, 1, 0] * 2)
    assert_array_equal(got["both"], ACTIONS[window([0, 2])[0]] - reference[:, None])
    assert_array_equal(got["one"], ACTIONS[:, 2:3] - STATES[:, 5:6])


def test_groups_add_nothing_to_samples_without_a_recipe(robot, tmp_path):
    plain = write_robot(tmp_path)
    (tmp_path / "meta/modality.json").unlink()
    assert read_all(robot).keys() == read_all(plain).keys()


def test_a_stored_field_goes_before_a_group_of_its_name(tmp_path):
    assert_array_equal(read_field(write_robot(tmp_path, **{"action.left": HAND}), "action.left"), HAND)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"dimensions": [8]}, "dimensions: there is no dimension 8 among 8"),
        ({"dimensions": [-9]}, "dimensions: there is no dimension -9 among 8"),
        ({"dimensions": []}, "dimensions: pick at least one"),
        ({"dimensions": {"start": 3, "stop": 3}}, "dimensions: pick at least one"),
        ({"dimensions": {"start": 5, "stop": 2}}, "dimensions: pick at least one"),
        ({"dimensions": {"start": 0, "stop": 9}}, "`stop` is 9, and there are 8 dimensions"),
        ({"dimensions": {"start": "l0", "stop": "r0"}}, "give names as a list"),
        ({"dimensions": {"start": 0, "stop": 4, "rate": 2}}, "a range has only the positions"),
        ({"dimensions": {"start": 0, "end": 4}}, 'unknown key "end"'),
        ({"dimensions": [1.5]}, "a dimension's position or name"),
        ({"dimensions": ["l_gripp"]}, 'did you mean "l_grip"'),
        ({"from": "hand", "dimensions": ["x", "y"]}, 'the dimensions [1, 5] are all named "y"'),
        ({"from": ["action", STATE], "dimensions": ["l0"]}, 'the dimensions [0, 12] are all named "l0"'),
        ({"from": "hand", "relative": {"to": "hand", "absolute": ["y"]}}, 'are all named "y"'),
        ({"dimensions": [0], "relative": {"to": "hand", "columns": ["y"]}}, 'are all named "y"'),
        ({"from": "photo", "dimensions": [0]}, "dimensions: this applies only to vectors"),
        ({"from": "task", "dimensions": [0]}, "dimensions: this applies only to vectors"),
        ({"from": None, "constant": [1, 2], "dimensions": [0]}, "dimensions: this applies only to"),
        ({"dimensions": [0, 1], "relative": {"to": STATE}}, "this field has 2 values and `to` has 8"),
        ({"dimensions": [0, 1], "relative": {"to": STATE, "columns": [0]}}, "one for each of the 2 relative"),
        ({"dimensions": [0, 1], "relative": {"to": STATE, "absolute": [2]}}, "no dimension 2 among 2"),
        ({"dimensions": [1, 0, 2, 3], "relative": {"to": "state.left"}}, '"l1" lies at another position'),
        ({"dimensions": [0, 1, 2], "width": 2}, "cannot hold the field's 3 values"),
        ({"from": "action.lfet"}, 'did you mean "action.left"'),
        ({"from": "action.left", "dimensions": [4]}, "no dimension 4 among 4"),
        ({"from": "action.left", "relative": {"to": "state.rigt"}}, 'did you mean "state.right"'),
        ({"from": "action.left", "relative": {"to": "state.place"}}, "4 values and `to` has 3"),
    ],
)
def test_a_wrong_pick_is_refused_on_opening(robot, keys, message):
    assert_refused(robot, {"from": "action", **keys}, message)


@pytest.mark.parametrize(
    ("group", "message"),
    [
        ({"start": 4, "end": 9}, '"action.odd" runs from 4 to 9, and "action" has 8 values'),
        ({"start": 4, "end": 4}, '"action.odd" runs from 4 to 4'),
        ({"start": 0, "end": 2, "original_key": "photo"}, "a group must be part of a field of numbers"),
        ({"start": 0, "end": 2, "original_key": "gone"}, 'no field "gone"'),
    ],
)
def test_a_wrong_group_stops_only_the_recipe_that_names_it(tmp_path, group, message):
    robot = write_robot(tmp_path, {"action": {**MODALITY["action"], "odd": group}})
    assert_array_equal(read_field(robot, "action.left"), ACTIONS[:, :4])
    assert_refused(robot, {"from": "action.odd"}, message)


def test_a_damaged_list_of_groups_only_warns(tmp_path):
    robot = write_robot(tmp_path, {"action": {"left": {"start": "zero"}}})
    with pytest.warns(epifeed.DataWarning, match="modality.json"):
        assert_array_equal(read_field(robot, "action"), ACTIONS)
