"""HDF5 files of each layout and each way of storing, against the values that h5py was given."""

import io
import json

import h5py
import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import epifeed
from support.processes import command
from support.samples import read_all, read_field, read_scattered
from support.writers.hdf5s import (
    JPEG_FORMS,
    demo,
    in_groups,
    jpeg,
    trajectory,
    write_aloha,
    write_h5,
    write_robomimic,
    write_spirl,
)
from support.writers.videos import numbered_frames, numbers_shown
from support.writers.zarrs import pattern

pytestmark = pytest.mark.filterwarnings("error::epifeed.DataWarning")

TOP = "observations/images/top"
LATEST = {"libver": "latest"}
V114 = {"libver": "v114"}
STORAGES = {
    "contiguous": {},
    "compact": {"compact": True},
    "chunks": {"chunks": 4},
    "gzip": {"chunks": 4, "compression": "gzip"},
    "shuffle": {"chunks": 4, "shuffle": True},
    "shuffle and gzip": {"chunks": 4, "compression": "gzip", "shuffle": True},
    "lzf": {"chunks": 4, "compression": "lzf"},
    "shuffle and lzf": {"chunks": 9, "compression": "lzf", "shuffle": True},
    "fletcher32": {"chunks": 4, "compression": "gzip", "fletcher32": True},
    "automatic chunks": {"chunks": True, "compression": "gzip"},
    "latest": {"file": LATEST},
    "latest chunks": {"file": LATEST, "chunks": 4},
    "latest gzip": {"file": LATEST, "chunks": 4, "compression": "gzip"},
    "1.14 gzip": {"file": V114, "chunks": 4, "compression": "gzip"},
    "user block": {"file": {"userblock_size": 512}},
    "user block gzip": {"file": {"userblock_size": 1024}, "chunks": 4, "compression": "gzip"},
    "creation order": {"file": {"track_order": True}},
}


def assert_holds(got, episodes, names=None):
    for name in names or episodes[0]:
        assert_array_equal(got[name], np.concatenate([arrays[name] for arrays in episodes]), name, strict=True)


def inspect(path):
    return json.loads(command("inspect", path, "--json").stdout)


@pytest.mark.parametrize("storage", STORAGES)
def test_every_way_of_storing_gives_h5pys_values(tmp_path, storage):
    # lzf skips the chunks that it cannot shrink, as most of the other arrays' are.
    demos = [{**demo(steps, steps), "ramp": np.arange(steps * 60).reshape(-1, 60) // 25} for steps in [14, 1, 9]]
    path = write_h5(tmp_path / "a.hdf5", in_groups("data/demo_", demos), **STORAGES[storage])
    assert_holds(read_all(path), demos)
    assert_holds(read_scattered(path), demos)


@pytest.mark.parametrize("storage", ["contiguous", "shuffle and gzip", "fletcher32"])
def test_every_type_of_number_keeps_its_values_in_either_byte_order(tmp_path, storage):
    codes = ["?", "i1", "u1", *(order + kind + size for order in "<>" for kind in "iuf" for size in "248")]
    arrays = {code: pattern((9, 3), code) for code in codes}
    got = read_all(write_h5(tmp_path / "a.h5", arrays, **STORAGES[storage]))
    assert_holds(got, [{code: values.astype(values.dtype.name) for code, values in arrays.items()}])


@pytest.mark.parametrize(
    ("file", "limit"),
    [(None, (None, None)), *((file, limit) for file in [None, V114] for limit in [(None, 3), (40, None), (40, 9)])],
    ids=str,
)
def test_an_array_that_grew_and_shrank_has_its_last_shape(tmp_path, file, limit):
    values = pattern((30, 3))
    path = tmp_path / "a.h5"
    with h5py.File(path, "w", **(file or {})) as root:
        root.create_dataset("action", data=values, maxshape=limit, chunks=(2, 2), compression="gzip").resize(21, 0)
    assert_array_equal(read_field(path, "action"), values[:21], strict=True)


def test_spirl_trajectories_come_by_number_and_as_many_as_the_file_declares(tmp_path):
    trajectories = [trajectory(number, 3 + number % 2) for number in range(13)]
    path = write_h5(tmp_path / "rollout_0.h5", {"traj_per_file": 12, **in_groups("traj", trajectories)})
    got = read_all(path, {"fields": {"states": {}, "pad_mask": {}, "images": {}}})
    assert_holds(got, trajectories[:12], ["states", "pad_mask", "images"])
    assert_array_equal(100 * got["episode_index"] + got["frame_index"], got["states"][:, 0])


def test_a_declared_trajectory_that_is_absent_is_named(tmp_path):
    path = write_h5(tmp_path / "a.h5", {"traj_per_file": 2, **in_groups("traj", [trajectory(0, 3)])})
    with pytest.raises(ValueError, match=r"a\.h5.*traj1"):
        read_field(path, "states")


def test_a_lone_files_demos_keep_their_numbers(tmp_path):
    demos = {10: demo(10, 2), 2: demo(2, 3), 1: demo(1, 1)}
    path = write_robomimic(tmp_path / "a.hdf5", demos)
    for given in [path, tmp_path]:
        got = read_all(given)
        assert got["episode_index"].tolist() == [1, 2, 2, 2, 10, 10]
        assert_holds(got, [demos[1], demos[2], demos[10]])


def test_libero_files_are_numbered_through_and_carry_their_instructions(tmp_path):
    demos = [demo(number, 2) for number in range(3)]
    write_robomimic(tmp_path / "task_10.hdf5", demos[2:], task="öffne the drawer")
    write_robomimic(tmp_path / "task_9.hdf5", demos[:2], task="lift the bowl")
    got = read_all(tmp_path)
    assert_holds(got, demos)
    assert got["episode_index"].tolist() == [0, 0, 1, 1, 2, 2]
    assert got["task"].tolist() == 4 * ["lift the bowl"] + 2 * ["öffne the drawer"]
    assert read_all(tmp_path, {"filter": {"task_contains": "drawer"}})["episode_index"].tolist() == [2, 2]
    names = [episode["name"] for episode in inspect(tmp_path)["episode_list"]]
    assert names == ["task_9.hdf5/data/demo_0", "task_9.hdf5/data/demo_1", "task_10.hdf5/data/demo_0"]


def test_arrays_that_are_not_a_row_a_step_matter_only_when_named(tmp_path):
    odd = {"initial_state/robot/pose": pattern((1, 7)), "seed": 3, "model": "<mujoco/>", "extra": pattern((9, 2))}
    demos = [{**demo(n, 5), "states/robot/pose": pattern((5, 4, 4)), "unused": np.zeros((5, 0))} for n in range(2)]
    path = write_robomimic(tmp_path / "isaac.hdf5", [{**arrays, **odd} for arrays in demos])
    with pytest.warns(epifeed.DataWarning):
        got = read_all(path)
    assert got.keys() == {*demos[0], "episode_index", "frame_index"}
    assert_holds(got, demos)
    assert_holds(read_all(path, {"fields": {"actions": {}}}), demos, ["actions"])
    assert inspect(path)["unavailable"].keys() == odd.keys()
    with pytest.raises(ValueError, match=r"isaac\.hdf5.*data/demo_0/initial_state/robot/pose.*\[1, 7\]"):
        read_field(path, "initial_state/robot/pose")


def test_aloha_episodes_take_their_files_numbers_and_videos_beside_them_are_ignored(tmp_path):
    frames = {number: numbered_frames(100 * number + np.arange(3)) for number in [2, 10, 11]}
    for number, own in frames.items():
        write_aloha(tmp_path / f"episode_{number}.hdf5", own, chunks=1)
    (tmp_path / "episode_2_video.mp4").write_bytes(b"")
    got = read_scattered(tmp_path)
    assert_array_equal(got[TOP], np.concatenate(list(frames.values())), strict=True)
    assert_array_equal(100 * got["episode_index"] + got["frame_index"], numbers_shown(got[TOP]))


@pytest.mark.parametrize("storage", ["contiguous", "gzip", "user block"])
@pytest.mark.parametrize("form", JPEG_FORMS)
def test_jpeg_frames_decode_as_pillow_decodes_them(tmp_path, form, storage):
    frames = numbered_frames(np.arange(12))
    write_aloha(tmp_path / "episode_0.hdf5", frames[:7], form, **STORAGES[storage])
    write_aloha(tmp_path / "episode_1.hdf5", frames[7:], form, **STORAGES[storage])
    expected = np.array([np.asarray(Image.open(io.BytesIO(jpeg(frame)))) for frame in frames])
    for read in [read_all, read_scattered]:
        assert_allclose(read(tmp_path, {"fields": {TOP: {}}})[TOP].astype(int), expected, atol=3)


def test_channels_mends_jpegs_with_red_and_blue_exchanged(tmp_path):
    frames = np.full((2, 8, 8, 3), [200, 90, 20], np.uint8)
    path = write_aloha(tmp_path / "episode_0.hdf5", frames[..., ::-1], "fixed strings")
    assert_allclose(read_field(path, TOP, channels="bgr").astype(int), frames, atol=3)


def test_16_bit_grey_png_frames_keep_their_values(tmp_path):
    depth = pattern((3, 18, 20), np.uint16)
    files = [io.BytesIO() for _ in range(3)]
    for frame, file in zip(depth, files, strict=True):
        Image.fromarray(frame).save(file, "PNG")
    path = write_h5(tmp_path / "a.h5", {"depth": np.array([file.getvalue() for file in files])})
    assert_array_equal(read_field(path, "depth"), depth[..., None], strict=True)


def test_a_damaged_jpeg_is_named_with_its_step(tmp_path):
    path = write_aloha(tmp_path / "episode_0.hdf5", numbered_frames(np.arange(4)), "padded uint8")
    with h5py.File(path, "a") as root:
        root[TOP][2] = 0
    with pytest.raises(ValueError, match=rf"episode_0\.hdf5.*{TOP}.*step 2"):
        read_field(path, TOP)


@pytest.mark.parametrize("storage", ["contiguous", "gzip"])
def test_pictures_with_channels_first_come_with_channels_last(tmp_path, storage):
    planes = pattern((6, 3, 5, 9), np.uint8)
    path = write_spirl(tmp_path / "a.h5", [{"images": planes}], **STORAGES[storage])
    assert_array_equal(read_field(path, "images"), np.moveaxis(planes, 1, -1), strict=True)
    assert_array_equal(read_field(path, "images", layout="chw"), planes, strict=True)


def test_pictures_whose_size_varies_need_resize(tmp_path):
    flat = [{"images": np.full((2, side, side, 3), side, np.uint8)} for side in [8, 12]]
    path = write_spirl(tmp_path / "a.h5", flat)
    assert read_field(path, "images", resize=[4, 4]).mean(axis=(1, 2, 3)).tolist() == [8, 8, 12, 12]
    with pytest.raises(ValueError, match=r"a\.h5.*resize"):
        read_field(path, "images")


def test_types_that_differ_between_episodes_widen_and_shapes_that_differ_are_refused(tmp_path):
    shapes = [((2, 3), np.float32), ((2, 3), np.float64), ((2, 4), np.float32)]
    demos = [{"actions": (pattern(shape) / 3).astype(dtype)} for shape, dtype in shapes]
    path = write_robomimic(tmp_path / "a.hdf5", demos)
    assert_holds(read_all(path, {"episodes": [0, 1]}), demos[:2])
    with pytest.raises(ValueError, match=r"a\.hdf5.*data/demo_2/actions.*\[4\]"):
        read_all(path)


def test_a_field_that_is_a_row_short_is_never_given_an_invented_row(tmp_path):
    trajectories = [trajectory(0, 4), trajectory(1, 3)]
    path = write_spirl(tmp_path / "a.h5", trajectories)
    with pytest.warns(epifeed.DataWarning, match="actions"):
        assert "actions" not in read_all(path)
    with pytest.raises(ValueError, match=r"traj0.*3 rows.*4 steps.*drop_last"):
        read_field(path, "actions")
    assert_holds(read_all(path, {"anchors": {"drop_last": 1}, "fields": {"actions": {}}}), trajectories, ["actions"])
    got = read_all(path, {"fields": {"actions": {"offsets": [0]}}})
    assert got["actions_is_pad"][:, 0].tolist() == [False, False, False, True, False, False, True]
    assert_array_equal(got["actions"][3, 0], trajectories[0]["actions"][-1])


@pytest.mark.parametrize("name", ["obs/joints", "obs/wrist"])
def test_a_field_that_an_episode_lacks_is_refused_or_marked_as_padding(tmp_path, name):
    demos = [demo(number, 3) for number in range(3)]
    del demos[1][name]
    path = write_robomimic(tmp_path / "a.hdf5", demos)
    with pytest.raises(ValueError, match=r"demo_1.*none of it"):
        read_field(path, name)
    assert_holds(read_all(path, {"episodes": [0, 2], "fields": {name: {}}}), demos[::2], [name])
    got = read_all(path, {"fields": {name: {"offsets": [0], "pad": 7}}})
    assert_array_equal(got[name][:, 0], [*demos[0][name], *np.full_like(demos[0][name], 7), *demos[2][name]])
    assert_array_equal(got[f"{name}_is_pad"][:, 0], got["episode_index"] == 1)


def test_a_linked_episode_is_not_skipped_in_silence(tmp_path):
    path = write_robomimic(tmp_path / "a.hdf5", [demo(0, 3)])
    with h5py.File(path, "a") as root:
        root["data/demo_1"] = h5py.ExternalLink(str(write_robomimic(tmp_path / "b.hdf5", [demo(1, 2)])), "data/demo_0")
    with pytest.raises(ValueError, match=r"a\.hdf5.*demo_1"):
        read_all(path)


@pytest.mark.parametrize(
    "recipe",
    [{}, {"anchors": {"drop_last": 1}}, {"clips": {"length": 2}}, {"clips": {"length": 2, "short": "refuse"}}],
    ids=["plain", "drop_last", "clips", "whole clips"],
)
def test_an_unreadable_file_is_refused_whatever_the_recipe(tmp_path, recipe):
    paths = [write_aloha(tmp_path / f"episode_{number}.hdf5", numbered_frames([0, 1, 2])) for number in range(3)]
    paths[1].write_bytes(paths[1].read_bytes()[:5000])
    assert set(read_all(tmp_path, {**recipe, "episodes": [0, 2]})["episode_index"]) == {0, 2}
    with pytest.raises(ValueError, match=r"episode_1\.hdf5.*not a whole HDF5 file"):
        read_all(tmp_path, recipe)


def spoil_chunk(path, name, number):
    with h5py.File(path) as root:
        chunk = root[name].id.get_chunk_info(number)
    with path.open("r+b") as file:
        file.seek(chunk.byte_offset + chunk.size // 2)
        file.write(b"spoilt")


@pytest.mark.parametrize("options", [{"compression": "gzip"}, {"fletcher32": True}], ids=["gzip", "fletcher32"])
def test_only_the_chunks_that_a_sample_needs_are_read(tmp_path, options):
    frames = pattern((6, 16, 16, 3), np.uint8)
    path = write_h5(tmp_path / "a.h5", {"top": frames}, chunks=(1, 16, 16, 3), **options)
    spoil_chunk(path, "top", 4)
    data = epifeed.Dataset(path)
    assert_array_equal([data[step]["top"] for step in [0, 3, 5]], frames[[0, 3, 5]])
    with pytest.raises(ValueError, match=r'a\.h5.*"top"'):
        data[4]


def test_statistics_cover_the_rows_that_exist(tmp_path):
    trajectories = [trajectory(number, 5 + number) for number in range(3)]
    del trajectories[1]["actions"]
    path = write_spirl(tmp_path / "a.h5", trajectories)
    recipe = tmp_path / "recipe.toml"
    recipe.write_text("[fields.states]\n[fields.actions]\n")
    stats = json.loads(command("stats", path, "--recipe", recipe, "--json").stdout)
    for name in ["states", "actions"]:
        rows = np.concatenate([arrays[name] for arrays in trajectories if name in arrays])
        for key, reduce in {"min": np.min, "max": np.max, "mean": np.mean, "std": np.std}.items():
            assert_allclose(stats[name][key], reduce(rows, 0), rtol=1e-9, err_msg=f"{name} {key}")


def test_check_lists_each_fault_and_the_sound_episodes(tmp_path):
    frames = numbered_frames(np.arange(4))
    paths = [write_aloha(tmp_path / f"episode_{n}.hdf5", frames, chunks=2, compression="gzip") for n in range(5)]
    assert json.loads(command("check", tmp_path, "--json").stdout)["sound"]
    paths[1].write_bytes(b"some other kind of file")
    spoil_chunk(paths[2], TOP, 3)
    with h5py.File(paths[4], "a") as root:
        del root[TOP]
        root.create_dataset(TOP, frames.shape, np.uint8, chunks=(1, 64, 64, 3))[:2] = frames[:2]
    report = json.loads(command("check", tmp_path, "--json", status=1).stdout)
    assert [(fault["episode"], fault["file"]) for fault in report["faults"]] == [(n, str(paths[n])) for n in [1, 2, 4]]
    assert report["sound_episodes"] == [0, 3]
    with pytest.warns(epifeed.DataWarning, match="never written"):
        assert not read_all(paths[4])[TOP][2:].any()


def test_conversion_keeps_values_numbers_and_tasks(tmp_path):
    demos = {3: demo(3, 4), 7: demo(7, 2)}
    path = write_robomimic(tmp_path / "a.hdf5", demos, task="lift", chunks=3)
    out = tmp_path / "out.zarr"
    command("convert", path, out)
    assert_holds({name: zarr.open(str(out), "r")["data"][name][:] for name in demos[3]}, list(demos.values()))
    got = read_all(out)
    assert (got["episode_index"].tolist(), set(got["task"])) == ([3, 3, 3, 3, 7, 7], {"lift"})
