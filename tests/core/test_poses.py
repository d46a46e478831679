"""Forms of rotation and relative poses, against SciPy."""

import itertools
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

import epifeed
from support.arms import FORMS, LENGTHS, ROWS, assert_refused, in_form, numbers, pose, read_fields, rotations, window
from support.manual import blocks
from support.paths import ROOT
from support.samples import read_all, read_field
from support.writers.hdf5s import trajectory, write_spirl
from support.writers.lerobot import STATE, write_lerobot
from support.writers.zarrs import pattern, write_buffer

EXTRINSIC = ["".join(axes) for axes in itertools.product("xyz", repeat=3) if axes[0] != axes[1] != axes[2]]
SEQUENCES = EXTRINSIC + [sequence.upper() for sequence in EXTRINSIC]
FRAMES = ["world", "local"]
OFFSETS = [-1, 0, 1, 5]

# Positions and rotations: the commands of two arms, and where those arms are.
LEFT, RIGHT, LEFT_NOW, RIGHT_NOW = ((numbers(3, seed), rotations(seed + 10)) for seed in range(4))
GRIP, GRIP_NOW = numbers(1, 20), numbers(1, 21)


def vector(arm, form):
    return np.hstack([arm[0], in_form(arm[1], form)])


def relative_to(reference, arm, frame, offsets=OFFSETS):
    """The arm's pose at each position of each window, in one long list."""
    rows = window(offsets)[0].ravel()
    anchors = ROWS.repeat(len(offsets))
    shift = arm[0][rows] - reference[0][anchors]
    back = reference[1][anchors].inv()
    return (shift, arm[1][rows] * back) if frame == "world" else (back.apply(shift), back * arm[1][rows])


def flat(windows):
    return windows.reshape(-1, windows.shape[-1])


def write(folder, **arrays):
    return write_buffer(folder / "a.zarr", [len(next(iter(arrays.values())))], arrays, chunks=True)


def converted(source, stored, form):
    rotation = list(range(len(pose(stored)["rotation"])))
    return {"from": source, "poses": [{"rotation": rotation, "stored": stored, "as": form}]}


@pytest.fixture(scope="module")
def arms(tmp_path_factory):
    arrays = {
        **{f"goal-{form}": vector(LEFT, form) for form in FORMS},
        **{f"now-{form}": vector(LEFT_NOW, form) for form in FORMS},
        "action": np.hstack([vector(LEFT, "euler-xyz"), GRIP]),
        "state": np.hstack([vector(LEFT_NOW, "euler-xyz"), GRIP_NOW]),
        "both": np.hstack([vector(LEFT, "rotvec"), GRIP, vector(RIGHT, "quat-wxyz"), -GRIP]),
        "both_now": np.hstack([GRIP_NOW, vector(RIGHT_NOW, "matrix"), vector(LEFT_NOW, "quat-xyzw")]),
        "image": pattern((len(ROWS), 4, 6, 3), np.uint8),
    }
    return write_buffer(tmp_path_factory.mktemp("arms") / "a.zarr", LENGTHS, arrays, chunks=True)


@pytest.mark.filterwarnings("ignore:Gimbal lock")
def test_every_form_becomes_every_other(arms):
    pairs = list(itertools.product(FORMS, FORMS))
    fields = {f"{old} {new}": {"from": f"goal-{old}", "poses": [pose(old, **{"as": new})]} for old, new in pairs}
    got = read_fields(arms, fields)
    for old, new in pairs:
        assert_allclose(got[f"{old} {new}"], vector(LEFT, new), atol=1e-12, err_msg=f"{old} as {new}")


@pytest.mark.filterwarnings("ignore:Gimbal lock")
def test_all_24_euler_sequences_are_read_and_written_as_scipy_does(tmp_path):
    angles = 4 * numbers(3, 0)
    path = write(tmp_path, angles=angles, quaternion=LEFT[1].as_quat())
    read = read_fields(path, {name: converted("angles", f"euler-{name}", "matrix") for name in SEQUENCES})
    written = read_fields(path, {name: converted("quaternion", "quat-xyzw", f"euler-{name}") for name in SEQUENCES})
    assert len(SEQUENCES) == 24
    for name in SEQUENCES:
        assert_allclose(read[name], in_form(Rotation.from_euler(name, angles), "matrix"), atol=1e-12, err_msg=name)
        assert_allclose(written[name], LEFT[1].as_euler(name), atol=1e-12, err_msg=name)


@pytest.mark.filterwarnings("ignore:Gimbal lock")
@pytest.mark.parametrize("gap", [0, 1e-9, 1e-6, 1e-3])
def test_all_24_euler_sequences_keep_the_rotation_in_and_near_gimbal_lock(tmp_path, gap):
    stored = {}
    for name in SEQUENCES:
        angles = numbers(3, 1)
        angles[:, 1] = np.where(ROWS % 2, gap, np.pi - gap) - (0 if name[0] == name[2] else np.pi / 2)
        stored[name] = Rotation.from_euler(name, angles)
    # A zarr's arrays are folders, whose names some file systems take in any case.
    path = write(tmp_path, **{f"q{index}": stored[name].as_quat() for index, name in enumerate(SEQUENCES)})
    fields = {name: converted(f"q{index}", "quat-xyzw", f"euler-{name}") for index, name in enumerate(SEQUENCES)}
    got = read_fields(path, fields)
    for name, rotation in stored.items():
        assert (Rotation.from_euler(name, got[name]) * rotation.inv()).magnitude().max() < 1e-8, name
        assert_allclose(got[name], rotation.as_euler(name), atol=1e-8, err_msg=name)
        assert (got[name][:, 2] == 0).all() == (gap < 1e-7), name


@pytest.mark.parametrize("angle", [0, 1e-13, 1e-7, np.pi - 1e-7, np.pi, np.pi + 1e-7])
def test_tiny_turns_and_half_turns_survive_every_form(tmp_path, angle):
    axes = np.vstack([np.eye(3), -np.eye(3), numbers(3, 2)])
    turns = Rotation.from_rotvec(angle * axes / np.linalg.norm(axes, axis=1, keepdims=True))
    forms = [form for form in FORMS if not form.startswith("euler")]
    path = write(tmp_path, **{form: in_form(turns, form) for form in forms})
    got = read_fields(path, {form: converted(form, form, "rotvec") for form in forms})
    for form in forms:
        assert (Rotation.from_rotvec(got[form]) * turns.inv()).magnitude().max() < 1e-14, form
        assert np.linalg.norm(got[form], axis=1).max() <= np.pi + 1e-14, form


def test_a_rotation_is_tidied_even_in_its_stored_form(tmp_path):
    quaternions, angles, rows = 3 * numbers(4, 3), 5 * numbers(3, 4), numbers(6, 5)
    fields = {
        "quaternions": {"poses": [{"rotation": [0, 1, 2, 3], "stored": "quat-xyzw"}]},
        "angles": {"poses": [{"rotation": [0, 1, 2], "stored": "euler-xyz"}]},
        "rows": {"poses": [{"rotation": [0, 1, 2, 3, 4, 5], "stored": "rot6d-rows"}]},
    }
    got = read_fields(write(tmp_path, quaternions=quaternions, angles=angles, rows=rows), fields)
    assert_allclose(got["quaternions"], Rotation.from_quat(quaternions).as_quat(canonical=True), atol=1e-12)
    assert_allclose(got["angles"], Rotation.from_euler("xyz", angles).as_euler("xyz"), atol=1e-12)
    q, r = np.linalg.qr(rows.reshape(-1, 2, 3).transpose(0, 2, 1))
    gram_schmidt = q * np.sign(np.diagonal(r, axis1=1, axis2=2))[:, None]
    assert_allclose(got["rows"], gram_schmidt.transpose(0, 2, 1).reshape(-1, 6), atol=1e-12)


def test_the_new_form_stands_where_the_rotations_first_dimension_stood(tmp_path):
    values = numbers(7, 6).astype(np.float32)
    keys = {"poses": [{"position": [6, 0, 2], "rotation": [3, 5, 1], "stored": "rotvec", "as": "quat-wxyz"}]}
    got = read_fields(write(tmp_path, values=values), {"values": keys})["values"]
    quaternions = in_form(Rotation.from_rotvec(values[:, [3, 5, 1]]), "quat-wxyz")
    assert got.dtype == np.float32
    assert_array_equal(got[:, [0, 1, 6, 7]], values[:, [0, 2, 4, 6]])
    assert_allclose(got[:, 2:6], quaternions, atol=1e-7)


@pytest.mark.filterwarnings("ignore:Gimbal lock")
@pytest.mark.parametrize("frame", [None, *FRAMES])
def test_a_pose_of_any_form_is_relative_in_either_frame(arms, frame):
    fields = {
        form: {
            "from": f"goal-{form}",
            "offsets": OFFSETS,
            "poses": [pose(form)],
            "relative": {"to": f"now-{form}", "frame": frame},
        }
        for form in FORMS
    }
    got = read_fields(arms, fields)
    for form in FORMS:
        expected = vector(relative_to(LEFT_NOW, LEFT, frame or "world"), form)
        assert_allclose(flat(got[form]), expected, atol=1e-12, err_msg=form)


def test_angles_that_wrap_make_no_jump(tmp_path):
    roll = np.angle(np.exp(1j * (3 + 0.02 * np.arange(20))))
    path = write(tmp_path, hand=np.outer(roll, [1, 0, 0]))
    keys = {"offsets": [0, 1, 2], "relative": {"to": "hand"}}
    assert np.abs(read_field(path, "hand", **keys)).max() > 6
    got = read_field(path, "hand", **keys, poses=[{"rotation": [0, 1, 2], "stored": "euler-xyz"}])
    assert_allclose(got[:-2], np.tile(np.outer([0, 0.02, 0.04], [1, 0, 0]), (18, 1, 1)), atol=1e-12)


@pytest.mark.parametrize("frame", FRAMES)
def test_two_arms_follow_references_of_other_forms_and_places(arms, frame):
    keys = {
        "offsets": OFFSETS,
        "poses": [pose("quat-wxyz", 7, **{"as": "euler-XYZ"}), pose("rotvec", **{"as": "rot6d-columns"})],
        "relative": {
            "to": "both_now",
            "frame": frame,
            "poses": [pose("matrix", 1), pose("quat-xyzw", 13)],
            "absolute": [-1],
            "columns": [0],
        },
    }
    got = read_fields(arms, {"both": keys})["both"]
    grip = GRIP[window(OFFSETS)[0]]
    left = vector(relative_to(LEFT_NOW, LEFT, frame), "rot6d-columns")
    right = vector(relative_to(RIGHT_NOW, RIGHT, frame), "euler-XYZ")
    assert_allclose(flat(got), np.hstack([left, flat(grip - GRIP_NOW[:, None]), right, flat(-grip)]), atol=1e-12)


@pytest.mark.parametrize("frame", FRAMES)
def test_one_arm_is_picked_and_its_reference_is_found_by_columns(arms, frame):
    keys = {
        "from": ["goal-matrix", "goal-rotvec"],
        "dimensions": {"start": 12, "stop": 18},
        "offsets": OFFSETS,
        "poses": [pose("rotvec")],
        "relative": {"to": ["state", "now-rotvec"], "columns": list(range(7, 13)), "frame": frame},
    }
    got = read_fields(arms, {"arm": keys})["arm"]
    assert_allclose(flat(got), vector(relative_to(LEFT_NOW, LEFT, frame), "rotvec"), atol=1e-12)


@pytest.mark.parametrize(
    ("frame", "absolute", "keys"),
    [
        ("world", [6], {}),
        ("world", [2], {}),
        ("world", [3, 4, 5], {}),
        ("world", [0, 1, 2, 3, 4, 5], {}),
        ("local", [0, 1, 2, 6], {}),
        ("local", [3, 4, 5], {}),
        ("local", [3, 4, 5], {"poses": [pose("euler-xyz")]}),
        ("local", [0, 1, 2], {"poses": [{"rotation": [3, 4, 5], "stored": "euler-xyz"}]}),
    ],
)
def test_absolute_keeps_a_position_a_rotation_or_a_gripper(arms, frame, absolute, keys):
    relative = {"to": "state", "frame": frame, "absolute": absolute, **keys}
    got = read_fields(arms, {"action": {"poses": [pose("euler-xyz")], "relative": relative}})["action"]
    expected = np.hstack([vector(relative_to(LEFT_NOW, LEFT, frame, [0]), "euler-xyz"), GRIP - GRIP_NOW])
    expected[:, absolute] = np.hstack([vector(LEFT, "euler-xyz"), GRIP])[:, absolute]
    assert_allclose(got, expected, atol=1e-12)


def test_dimensions_outside_a_pose_are_subtracted_even_in_the_local_frame(arms):
    keys = {"poses": [{"rotation": [3, 4, 5], "stored": "euler-xyz"}], "relative": {"to": "state", "frame": "local"}}
    got = read_fields(arms, {"action": keys})["action"]
    turns = (LEFT_NOW[1].inv() * LEFT[1]).as_euler("xyz")
    assert_allclose(got, np.hstack([LEFT[0] - LEFT_NOW[0], turns, GRIP - GRIP_NOW]), atol=1e-12)


def test_later_keys_count_the_dimensions_of_the_new_form(arms):
    keys = {"from": "action", "poses": [pose("euler-xyz", **{"as": "rot6d-rows"})]}
    divisors = np.arange(1.0, 11)
    slots = list(range(11, 1, -1))
    fields = {
        "placed": {**keys, "divide": divisors.tolist(), "width": 12, "slots": slots, "offsets": OFFSETS, "pad": -7},
        "summary": {**keys, "summary": "std"},
        "dropped": {**keys, "drop": {"chance": 0.5, "to": "mean"}},
        "noisy": {**keys, "noise": {"snr": 20}},
    }
    got = read_fields(arms, fields)
    values = np.hstack([vector(LEFT, "rot6d-rows"), GRIP])
    rows, is_pad = window(OFFSETS)
    placed = np.zeros((len(ROWS), 12))
    placed[:, slots] = values / divisors
    assert_allclose(got["placed"], np.where(is_pad[..., None], -7, placed[rows]), atol=1e-12)
    assert got["placed_mask"][0].tolist() == [False] * 2 + [True] * 10
    spreads = np.repeat([part.std(0) for part in np.split(values, np.cumsum(LENGTHS)[:-1])], LENGTHS, 0)
    assert_allclose(got["summary"], spreads, atol=1e-12)
    assert 0 < got["dropped_is_dropped"].mean() < 1
    assert_allclose(got["dropped"], np.where(got["dropped_is_dropped"][:, None], values.mean(0), values), atol=1e-12)
    assert np.std((got["noisy"] - values)[spreads > 0] / spreads[spreads > 0]) == pytest.approx(0.1, abs=0.02)


def test_statistics_tell_frames_and_forms_apart_and_leave_out_padding(arms):
    cases = {f"{frame} {form}": (frame, form) for frame in FRAMES for form in ["rotvec", "euler-xyz", "rot6d-rows"]}
    fields = {
        name: {
            "from": "goal-rotvec",
            "offsets": OFFSETS,
            "poses": [pose("rotvec", **{"as": form})],
            "relative": {"to": "now-rotvec", "frame": frame},
            "normalize": "mean-std",
        }
        for name, (frame, form) in cases.items()
    }
    got = read_fields(arms, fields)
    for name, (frame, form) in cases.items():
        values = vector(relative_to(LEFT_NOW, LEFT, frame), form)
        real = values[~window(OFFSETS)[1].ravel()]
        assert_allclose(flat(got[name]), (values - real.mean(0)) / real.std(0), atol=1e-6, err_msg=name)


def posed(**keys):
    return {"poses": [{**pose("euler-xyz"), **keys}]}


def related(**keys):
    return {**posed(), "relative": {"to": "state", **keys}}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"poses": []}, "poses: give at least one"),
        ({"poses": pose("rotvec")}, "poses"),
        ({"poses": [{"rotation": [3, 4, 5]}]}, "missing key `stored`"),
        ({"poses": [{"position": [0, 1, 2], "stored": "rotvec"}]}, "missing key `rotation`"),
        (posed(positon=[0, 1, 2]), 'did you mean "position"'),
        (posed(stored="quat"), 'unknown form "quat"'),
        (posed(**{"as": "rot6d-row"}), 'did you mean "rot6d-rows"'),
        *((posed(stored=f"euler-{name}"), "is no sequence") for name in ["xxy", "xYz", "xy", "xyzx", "rpy", ""]),
        (posed(stored="quat-xyzw"), '"quat-xyzw" takes 4 dimensions, not 3'),
        (posed(position=[0, 1]), "position: give the three dimensions"),
        (posed(position=[0, 1, -8]), "position: there is no dimension -8 among 7"),
        (posed(rotation=[5, 6, 7]), "rotation: there is no dimension 7 among 7"),
        (posed(rotation=[3, 3, 4]), "dimension 3 is named twice"),
        (posed(rotation=[-5, 3, 4]), "dimension 2 is named twice"),
        ({"poses": [pose("rotvec"), {"rotation": [6, 5, 4], "stored": "rotvec"}]}, "poses may not overlap"),
        ({**posed(), "dimensions": [0, 1, 2, 3, 4]}, "no dimension 5 among 5"),
        ({**posed(), "from": "image"}, "poses: this applies only to vectors"),
        ({**posed(), "from": None, "constant": [0] * 6}, "poses: this applies only to"),
        ({**posed(), "dtype": "int64"}, "dtype"),
        ({**posed(**{"as": "matrix"}), "width": 12}, "12 cannot hold the field's 13 values"),
        ({**posed(**{"as": "matrix"}), "divide": [1] * 7}, "each of 13 dimensions"),
        ({"relative": {"to": "state", "frame": "local"}}, "only to a field that has `poses`"),
        ({"relative": {"to": "state", "poses": [pose("rotvec")]}}, "only to a field that has `poses`"),
        (related(frame="tool"), 'unknown value "tool"'),
        (related(to="image"), "to: name a field of numbers"),
        (related(to="now-matrix"), "7 values and `to` has 12"),
        (related(absolute=[3]), "a part of its rotation"),
        (related(absolute=[2], frame="local"), "a part of its position"),
        (related(absolute=[3, 4, 5], columns=[0, 1, 2, 6], frame="local"), "needs the rotation of `to`"),
        (related(columns=[0, 1, 2, 3, 3, 3, 6]), "twice"),
        (related(poses=[]), "give one for each of the field's 1"),
        (related(poses=[pose("matrix")]), "no dimension 7 among 7"),
        (related(poses=[pose("rotvec", **{"as": "matrix"})]), 'unknown key "as"'),
        (related(poses=[{"rotation": [3, 4, 5], "stored": "rotvec"}]), "give its `position`"),
        (related(poses=[pose("quat-xyzw")]), "dimension 6 is part of a pose in `to`"),
    ],
)
def test_a_wrong_pose_is_refused_on_opening(arms, keys, message):
    assert_refused(arms, {"from": "action", **keys}, message)


def test_a_reference_that_lacks_rows_is_refused(tmp_path):
    path = write_spirl(tmp_path / "a.h5", [trajectory(0, 5)])
    keys = {"from": "states", "dimensions": [0, 1], "relative": {"to": "actions"}}
    assert_refused(path, keys, "name a field that has a row at every step")


def test_stored_statistics_are_refused_for_poses(tmp_path):
    keys = {"from": "action", "poses": [{"rotation": [0, 1, 2], "stored": "rotvec"}], "normalize": "min-max"}
    assert_refused(write_lerobot(tmp_path, cameras={}), keys, "before `poses`", stats="stored")


@pytest.mark.parametrize("engine", ["native", "wasm"])
@pytest.mark.parametrize(
    ("form", "values"),
    [
        ("quat-xyzw", [0, 0, 0, 0]),
        ("quat-wxyz", [1, np.inf, 0, 0]),
        ("euler-xyz", [0, np.nan, 0]),
        ("rotvec", [1e200, 0, 0]),
        ("rot6d-rows", [1, 2, 3, 2, 4, 6]),
        ("rot6d-columns", [0, 0, 0, 0, 1, 0]),
        ("matrix", [1, 0, 0, 0, 1, 0, 0, 0, -1]),
    ],
)
def test_values_that_are_no_rotation_are_named_with_their_step(tmp_path, engine, form, values):
    sound = in_form(LEFT[1], form)
    flawed = sound.copy()
    flawed[19] = values
    path = write_buffer(tmp_path / "a.zarr", LENGTHS, {"sound": sound, "flawed": flawed})
    own = converted("flawed", form, "matrix")
    referring = {**converted("sound", form, "matrix"), "relative": {"to": "flawed"}}
    for keys, place in [({**own, "offsets": [0, 1, 2]}, ""), (referring, "in `relative.to`, ")]:
        with pytest.raises(ValueError, match=f"fields.mine: at step 4 of episode 2, {place}.* no {form} rotation"):
            read_all(path, {"fields": {"mine": keys}}, engine=engine)
    assert len(read_all(path, {"exclude": [2], "fields": {"mine": own}}, engine=engine)["mine"]) == 15


def test_computing_statistics_finds_a_zero_quaternion_on_opening(tmp_path):
    path = write(tmp_path, turn=np.array([[0.0, 0, 0, 1], [0, 0, 0, 0]]))
    assert_refused(path, {**converted("turn", "quat-xyzw", "rotvec"), "normalize": "min-max"}, "step 1 of episode 0")


def test_the_references_example_gives_what_it_says(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    columns = {
        "action": np.hstack([vector(LEFT, "euler-xyz"), GRIP, vector(RIGHT, "euler-xyz"), -GRIP]),
        STATE: np.hstack([vector(LEFT_NOW, "quat-xyzw"), GRIP_NOW, vector(RIGHT_NOW, "quat-xyzw"), -GRIP_NOW]),
    }
    write_lerobot(Path("robot"), "v2.1", {0: len(ROWS)}, {}, columns)
    (text,) = (text for text in blocks("docs/reference/recipe.md", "toml") if "poses" in text)
    Path("example.toml").write_text(text)
    assert f"[fields.action]  # {list(epifeed.Dataset('robot', 'example.toml')[0]['action'].shape)}" in text


def test_the_reference_and_the_schema_name_every_form():
    forms = re.findall(r'\(RotationForm::\w+, (".*")\)', (ROOT / "core/src/rotation/form.rs").read_text())
    assert '"rotvec"' in forms
    for file in ["docs/reference/recipe.md", "host/python/epifeed/recipe.schema.json"]:
        assert [form for form in forms if form not in (ROOT / file).read_text()] == []
