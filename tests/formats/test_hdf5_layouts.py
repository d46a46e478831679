"""Where the episodes of an HDF5 file lie, and the row that follows an episode's last step."""

import json

import h5py
import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import epifeed
from support.processes import command
from support.samples import read_all, read_field, read_scattered
from support.writers.hdf5s import in_groups, write_h5
from support.writers.videos import numbered_frames, numbers_shown, write_numbered

pytestmark = pytest.mark.filterwarnings("error::epifeed.DataWarning")


def ramp(episode, rows, width=2):
    """Row k of episode e is 100 e + k."""
    return np.add.outer(100 * episode + np.arange(rows), np.zeros(width)).astype(np.float32)


def episodes(lengths, names=("actions", "obs/qpos")):
    return [{name: ramp(number, steps) for name in names} for number, steps in enumerate(lengths)]


def flat(lengths, **marks):
    return {"actions": np.concatenate([ramp(number, steps) for number, steps in enumerate(lengths)]), **marks}


def flags(rows, *set_at):
    return np.isin(np.arange(rows), set_at)


def lengths_of(path, field="actions", **recipe):
    """Checks that each sample has the row of its own episode and step."""
    got = read_scattered(path, {"fields": {field: {}}, **recipe})
    assert_array_equal(got[field][:, 0], 100 * got["episode_index"] + got["frame_index"])
    return np.bincount(got["episode_index"]).tolist()


def layouts(path, *flags):
    return json.loads(command("inspect", path, "--json", *flags).stdout)["episode_layouts"]


@pytest.mark.parametrize("prefix", ["Trial", "data/", "rollout-", "runs/2025/episodes/ep"])
def test_numbered_groups_with_actions_are_episodes_under_any_parent(tmp_path, prefix):
    path = write_h5(tmp_path / "a.h5", in_groups(prefix, episodes(12 * [3])))
    assert lengths_of(path) == lengths_of(path, "obs/qpos") == 12 * [3]
    assert layouts(path) == [f"groups:{prefix}*"]


def test_groups_of_any_name_are_episodes_if_their_actions_differ_in_length(tmp_path):
    named = dict(zip(["lift_blue", "open_door", "wipe"], episodes([4, 2, 5]), strict=True))
    path = write_h5(tmp_path / "a.h5", {**in_groups("", named), "calibration/intrinsics": np.eye(3)})
    assert lengths_of(path) == [4, 2, 5]


def test_episodes_may_lie_under_several_parents(tmp_path):
    first, second, third = episodes([3, 3, 3])
    arrays = in_groups("lift/trial_", [first, second]) | in_groups("pour/trial_", [third])
    path = write_h5(tmp_path / "a.h5", arrays)
    assert lengths_of(path) == [3, 3, 3]
    assert layouts(path) == ["groups:lift/trial_*,pour/trial_*"]


def test_groups_that_are_called_episodes_need_no_actions(tmp_path):
    assert lengths_of(write_h5(tmp_path / "a.h5", in_groups("take_", episodes([3, 3], ["pose"]))), "pose") == [3, 3]


def test_a_files_only_group_is_an_episode_beside_files_with_others(tmp_path):
    first, second, third = episodes([3, 4, 2])
    write_h5(tmp_path / "a.h5", in_groups("Trial", [first]))
    assert set(read_all(tmp_path)) >= {"Trial0/actions"}
    write_h5(tmp_path / "b.h5", in_groups("Trial", [second, third]))
    assert lengths_of(tmp_path) == [3, 4, 2]


@pytest.mark.parametrize(
    "names",
    [
        ["arm_0/action", "arm_1/action"],
        ["left/actions", "right/actions"],
        ["camera_0/pose", "camera_1/pose", "camera_2/pose"],
        ["action", "unit_0/action", "unit_1/action"],
        ["timestamp", "ur5_0/action", "ur5_1/action", "ur5_2/action"],
        ["timestamp", "action_0", "action_1"],
    ],
    ids=str,
)
def test_the_parts_of_one_episode_are_no_episodes(tmp_path, names):
    path = write_h5(tmp_path / "a.h5", {name: ramp(0, 5) for name in names})
    assert [lengths_of(path, name) for name in names] == len(names) * [[5]]
    assert layouts(path) == ["file"]


def test_a_layout_in_doubt_warns_until_it_is_given(tmp_path):
    path = write_h5(tmp_path / "a.h5", in_groups("unit_", episodes([3, 3])))
    with pytest.warns(epifeed.DataWarning, match=r'a\.h5.*"groups:unit_\*".*"file".*episode_layout'):
        assert lengths_of(path) == [3, 3]
    assert lengths_of(path, episode_layout="groups:unit_*") == [3, 3]
    assert lengths_of(path, "unit_0/actions", episode_layout="file") == [3]
    assert layouts(path, "--episode-layout", "file") == ["file"]


@pytest.mark.parametrize(
    ("marks", "layout"),
    [
        ({"terminals": flags(9, 3), "timeouts": flags(9, 5)}, "end-flags:terminals,timeouts"),
        ({"dones": flags(9, 3, 5, 8).astype(np.float32)[:, None]}, "end-flags:dones"),
        ({"is_first": flags(9, 0, 4, 6)}, "start-flags:is_first"),
        ({"episode_id": np.repeat([7, 3, 9], [4, 2, 3])}, "ids:episode_id"),
        ({"frame_index": np.array([0, 1, 2, 4, 0, 1, 0, 1, 2])}, "counter:frame_index"),
        ({"meta/episode_ends": np.array([4, 6, 9])}, "ends:meta/episode_ends"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("storage", [{}, {"chunks": 5, "compression": "gzip"}], ids=["contiguous", "gzip"])
def test_flat_arrays_are_cut_where_their_marks_say(tmp_path, marks, layout, storage):
    arrays = flat([4, 2, 3], camera=numbered_frames(np.arange(9)), **marks)
    path = write_h5(tmp_path / "a.h5", arrays, **storage)
    assert lengths_of(path) == [4, 2, 3]
    assert layouts(path) == [layout]
    got = read_scattered(path, {"episodes": [1, 2], "fields": {"camera": {"offsets": [1]}}})
    assert numbers_shown(got["camera"][:, 0]).tolist() == [5, 5, 7, 8, 8]
    assert got["camera_is_pad"][:, 0].tolist() == [False, True, False, False, True]


def test_a_task_that_stays_done_is_one_episode(tmp_path):
    assert lengths_of(write_h5(tmp_path / "a.h5", flat([7], dones=flags(7, 4, 5, 6)))) == [7]


def test_any_array_can_be_named_to_cut_by_in_every_command(tmp_path):
    path = write_h5(tmp_path / "a.h5", flat([4, 2], reset=flags(6, 3)))
    assert lengths_of(path, episode_layout="end-flags:reset") == [4, 2]
    flag = ["--episode-layout", "end-flags:reset"]
    assert json.loads(command("check", path, "--json", *flag).stdout)["episodes"] == 2
    assert json.loads(command("stats", path, "--json", "--episodes", "1", *flag).stdout)["actions"]["min"] == [100, 100]
    command("convert", path, tmp_path / "a.zarr", *flag)
    assert lengths_of(tmp_path / "a.zarr") == [4, 2]


@pytest.mark.parametrize(
    ("layout", "message"),
    [("rows", "no layout.*groups:"), ("groups:runs/*", r"a\.h5.*no episodes"), ("ids:nothing", r"a\.h5.*nothing")],
)
def test_a_layout_that_does_not_fit_is_refused(tmp_path, layout, message):
    with pytest.raises(ValueError, match=message):
        read_all(write_h5(tmp_path / "a.h5", flat([4])), {"episode_layout": layout})


def test_a_format_that_lists_its_episodes_takes_no_layout(tmp_path):
    with pytest.raises(ValueError, match=r"episode_layout.*video"):
        read_all(write_numbered(tmp_path / "a.mp4", range(2)), {"episode_layout": "file"})


@pytest.mark.parametrize("form", ["{}_{}", "{}/{}", "{}/episode_{}"])
def test_numbered_arrays_are_episodes(tmp_path, form):
    arrays = {form.format(name, number): ramp(number, 3 + number) for name in ["actions", "obs"] for number in range(3)}
    path = write_h5(tmp_path / "a.h5", arrays)
    assert lengths_of(path) == lengths_of(path, "obs") == [3, 4, 5]


def test_the_episodes_that_are_read_decide_the_shape_of_a_field(tmp_path):
    demos = [
        {"actions": ramp(number, 3), "states": ramp(number, 3, width)} for number, width in enumerate([9, 5, 5, 7])
    ]
    path = write_h5(tmp_path / "a.h5", in_groups("demo_", demos))
    for chosen, width in [([1, 2], 5), ([0], 9), ([3], 7)]:
        assert read_all(path, {"episodes": chosen})["states"].shape == (3 * len(chosen), width)
    with pytest.raises(ValueError, match=r"demo_0/states.*\[9\].*others.*\[5\]"):
        read_field(path, "states")


def test_videos_among_the_files_are_named_as_left_out(tmp_path):
    write_h5(tmp_path / "take/trajectory.h5", flat([4]))
    write_numbered(tmp_path / "take/recordings/MP4/7.mp4", range(3))
    with pytest.warns(epifeed.DataWarning, match="recordings/MP4/7.mp4"):
        read_all(tmp_path)
    (note,) = json.loads(command("check", tmp_path, "--json").stdout)["notes"]
    assert "recordings/MP4/7.mp4" in note["cause"]


def write_with_final_rows(path, lengths, **options):
    """As ManiSkill writes: the observations have a row more than the actions."""
    trajectories = [
        {
            "actions": ramp(number, steps),
            "obs/state": ramp(number, steps + 1),
            "obs/cloud": ramp(number, steps + 1, 2000),
            "obs/rgb": numbered_frames(100 * number + np.arange(steps + 1)),
        }
        for number, steps in enumerate(lengths)
    ]
    return write_h5(path, in_groups("traj_", trajectories), **options)


@pytest.mark.parametrize("engine", ["native", "wasm"])
@pytest.mark.parametrize("read", [read_all, read_scattered])
@pytest.mark.parametrize("storage", [{}, {"chunks": 2, "compression": "gzip"}], ids=["contiguous", "gzip"])
def test_the_final_observation_is_the_last_steps_next_one(tmp_path, engine, read, storage):
    path = write_with_final_rows(tmp_path / "a.h5", [3, 1, 2], **storage)
    window = {"offsets": [0, 1, 2]}
    got = read(path, {"fields": dict.fromkeys(["actions", "obs/state", "obs/cloud", "obs/rgb"], window)}, engine=engine)
    rows = [[0, 1, 2], [1, 2, 3], [2, 3, 3], [100, 101, 101], [200, 201, 202], [201, 202, 202]]
    assert got["obs/state"][..., 0].tolist() == got["obs/cloud"][..., 0].tolist() == rows
    assert [numbers_shown(frames).tolist() for frames in got["obs/rgb"]] == rows
    assert got["obs/rgb_is_pad"].sum(axis=1).tolist() == [0, 0, 1, 1, 0, 1]
    assert got["actions_is_pad"].sum(axis=1).tolist() == [0, 1, 2, 2, 1, 2]


def test_a_final_row_is_no_step(tmp_path):
    path = write_with_final_rows(tmp_path / "a.h5", [3, 2])
    assert read_all(path)["obs/state"][:, 0].tolist() == [0, 1, 2, 100, 101]
    assert_allclose(read_field(path, "obs/state", normalize="min-max")[[0, -1], 0], [-1, 1])
    clips = read_all(path, {"clips": {"length": 3, "short": "pad"}, "fields": {"obs/state": {}}})
    assert clips["obs/state_is_pad"][1].tolist() == [False, False, True]
    with pytest.warns(epifeed.DataWarning, match="is constant"):
        relative = read_field(
            path, "obs/state", offsets=[1], relative={"to": "obs/state"}, normalize="mean-std", dtype="float64"
        )
    assert not relative.any()
    assert json.loads(command("check", path, "--json").stdout)["notes"] == []


def test_conversion_says_that_it_leaves_out_final_rows(tmp_path):
    path = write_with_final_rows(tmp_path / "a.h5", [3, 1, 2])
    assert "after each episode's last step" in command("convert", path, tmp_path / "a.zarr").stderr
    converted = zarr.open(str(tmp_path / "a.zarr"), "r")
    steps = [0, 1, 2, 100, 200, 201]
    assert converted["meta/episode_ends"][:].tolist() == [3, 4, 6]
    assert converted["data/obs/state"][:, 0].tolist() == converted["data/actions"][:, 0].tolist() == steps
    assert numbers_shown(converted["data/obs/rgb"][:]).tolist() == steps


def test_a_lone_episode_with_a_row_too_many_is_refused(tmp_path):
    path = write_h5(tmp_path / "a.h5", in_groups("demo_", episodes([3, 3, 3])))
    with h5py.File(path, "a") as root:
        del root["demo_1/obs/qpos"]
        root["demo_1/obs/qpos"] = ramp(1, 4)
    with pytest.raises(ValueError, match=r"demo_1/obs/qpos.*\[4, 2\].*3 steps"):
        read_field(path, "obs/qpos")


@pytest.mark.parametrize("actions", ["actions/arm", "acts"])
def test_actions_of_any_name_count_the_steps_before_a_final_observation(tmp_path, actions):
    trajectories = [
        {actions: ramp(number, steps), "obs/qpos": ramp(number, steps + 1), "obs/qvel": ramp(number, steps + 1)}
        for number, steps in enumerate([3, 1, 2])
    ]
    path = write_h5(tmp_path / "a.h5", in_groups("traj_", trajectories))
    assert lengths_of(path, actions) == lengths_of(path, "obs/qpos") == [3, 1, 2]
    assert read_field(path, "obs/qpos", offsets=[1])[:, 0, 0].tolist() == [1, 2, 3, 101, 201, 202]


def test_a_group_is_an_episode_whether_or_not_its_name_ends_in_a_digit(tmp_path):
    named = dict(zip(["a3f9", "b7bc", "ce12", "ffff"], episodes([4, 2, 5, 3]), strict=True))
    path = write_h5(tmp_path / "a.h5", {**in_groups("", named), "mean/actions": np.zeros(2)})
    assert lengths_of(path) == [4, 2, 5, 3]


@pytest.mark.parametrize(
    ("other", "layout"), [("data/demo_1_retry", "groups:data/*"), ("valid/demo_0", "groups:data/demo_*,valid/demo_*")]
)
def test_a_group_like_the_episodes_is_not_left_out_in_silence(tmp_path, other, layout):
    named = dict(zip(["data/demo_0", "data/demo_1", other], episodes([4, 2, 5]), strict=True))
    path = write_h5(tmp_path / "a.h5", in_groups("", named))
    with pytest.warns(epifeed.DataWarning) as warned:
        assert lengths_of(path) == [4, 2]
    assert f'"{layout}"' in str(warned[0].message)
    assert lengths_of(path, episode_layout=layout) == [4, 2, 5]


@pytest.mark.parametrize(
    "names", [["arms/0/action", "arms/1/action"], ["robot/action", "zed_0/pose", "zed_1/pose"]], ids=str
)
def test_the_groups_around_them_show_parts_of_one_episode(tmp_path, names):
    path = write_h5(tmp_path / "a.h5", {name: ramp(0, 5) for name in names})
    assert [lengths_of(path, name) for name in names] == len(names) * [[5]]


@pytest.mark.parametrize(
    "rows",
    [
        {"left_panda/action": 6, "left_panda/qpos": 6, "right_panda/action": 5},
        {"robot/action": 6, "robot/qpos": 6, "zed_0/pose": 9, "zed_1/pose": 12},
        {"action": 6, "trial_0/action": 3, "trial_1/action": 3},
    ],
    ids=str,
)
def test_groups_that_may_be_parts_stay_in_one_episode_with_a_warning(tmp_path, rows):
    path = write_h5(tmp_path / "a.h5", {name: ramp(0, count) for name, count in rows.items()})
    with pytest.warns(epifeed.DataWarning, match='taken to be in the layout "file"'):
        assert lengths_of(path, next(iter(rows))) == [6]


@pytest.mark.parametrize("form", ["ep{}_{}", "episode_{}_{}", "{}-{}"])
def test_an_arrays_name_may_begin_with_its_episode(tmp_path, form):
    names = ["actions", "pose_1"]
    arrays = {form.format(number, name): ramp(number, 3 + number) for name in names for number in range(3)}
    path = write_h5(tmp_path / "a.h5", arrays)
    assert lengths_of(path) == lengths_of(path, "pose_1") == [3, 4, 5]


def test_arrays_that_are_called_episodes_need_no_actions(tmp_path):
    path = write_h5(tmp_path / "a.h5", {f"traj_{number}": ramp(number, 3 + number) for number in range(3)})
    with pytest.warns(epifeed.DataWarning, match="numbered-arrays"):
        assert lengths_of(path, "traj") == [3, 4, 5]


@pytest.mark.parametrize("marks", [{"ep_idx": np.repeat([0, 1], [4, 2])}, {"next.done": flags(6, 3, 5)}])
def test_other_spellings_of_marks_cut_a_file(tmp_path, marks):
    assert lengths_of(write_h5(tmp_path / "a.h5", flat([4, 2], **marks))) == [4, 2]


@pytest.mark.parametrize("marks", [{"gripper/done": flags(7, 1, 4)}, {"done": flags(7, 3, 6), "ep_id": np.zeros(7)}])
def test_flags_within_one_episode_do_not_cut_it(tmp_path, marks):
    assert lengths_of(write_h5(tmp_path / "a.h5", flat([7], **marks))) == [7]


@pytest.mark.parametrize(
    ("marks", "message"), [({"done": flags(6, 3)}, '"file" may be meant'), ({"ep_len": np.array([4, 2])}, "several")]
)
def test_marks_that_leave_a_doubt_warn(tmp_path, marks, message):
    with pytest.warns(epifeed.DataWarning, match=message):
        read_field(write_h5(tmp_path / "a.h5", flat([4, 2], **marks)), "actions")


def test_a_goal_that_is_flagged_for_a_while_points_to_the_time_limit(tmp_path):
    path = write_h5(tmp_path / "a.h5", flat([5, 4], terminals=flags(9, 1, 2), timeouts=flags(9, 4, 8)))
    with pytest.warns(epifeed.DataWarning, match='"end-flags:timeouts" may be meant'):
        read_field(path, "actions")
    assert lengths_of(path, episode_layout="end-flags:timeouts") == [5, 4]


@pytest.mark.parametrize(
    ("shapes", "message", "layout"),
    [
        ({f"{step}/{name}": (7,) for step in range(3) for name in ["action", "qpos"]}, "may be one step", "groups:*"),
        ({"actions": (3, 10, 2), "obs": (3, 11, 5)}, "first axis may count episodes", "file"),
        ({"actions": (3, 10), "obs": (3, 10, 5)}, "first axis may count episodes", "file"),
        ({f"{field}/{name}": (4, 2) for field in ["actions", "obs"] for name in ["pick", "pour"]}, '"pick"', "file"),
    ],
    ids=["a group a step", "stacked", "stacked discrete", "under fields"],
)
def test_an_arrangement_that_no_layout_reads_warns_until_a_layout_is_given(tmp_path, shapes, message, layout):
    path = write_h5(tmp_path / "a.h5", {name: np.zeros(shape) for name, shape in shapes.items()})
    with pytest.warns(epifeed.DataWarning, match=message):
        read_all(path)
    assert len(read_all(path, {"episode_layout": layout})["frame_index"]) > 0


def test_chunks_of_actions_are_no_stacked_episodes(tmp_path):
    path = write_h5(tmp_path / "a.h5", {"actions": np.zeros((6, 10, 2)), "qpos": ramp(0, 6)})
    assert lengths_of(path, "qpos") == [6]


def test_a_group_may_hold_episodes_in_a_row(tmp_path):
    train = flat([4, 2], terminals=flags(6, 3, 5))
    valid = {"actions": ramp(2, 3), "terminals": flags(3, 2)}
    assert lengths_of(write_h5(tmp_path / "a.h5", in_groups("", {"train": train, "valid": valid}))) == [4, 2, 3]


def test_a_count_of_messages_does_not_cut_a_file(tmp_path):
    assert lengths_of(write_h5(tmp_path / "a.h5", flat([5], seq_id=np.arange(5)))) == [5]


def test_bare_numbers_under_one_robot_may_be_its_episodes(tmp_path):
    with pytest.warns(epifeed.DataWarning, match="groups:robot/"):
        assert lengths_of(write_h5(tmp_path / "a.h5", in_groups("robot/", episodes([3, 3])))) == [3, 3]


def test_a_files_only_group_may_have_any_name(tmp_path):
    for name, arrays in zip(["lift", "pour"], episodes([3, 4]), strict=True):
        write_h5(tmp_path / f"{name}.h5", in_groups("", {name: arrays}))
    assert lengths_of(tmp_path) == [3, 4]
