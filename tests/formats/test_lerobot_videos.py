"""Videos that converters cut or listed in their own way, and videos that must not pass for what they are not."""

import json
import shutil

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import epifeed
from support.processes import command
from support.samples import read_all, read_field
from support.writers.lerobot import FRONT, WRIST, Camera, save, write_clips, write_lerobot
from support.writers.videos import numbered_frames, numbers_shown, write_numbered

pytestmark = pytest.mark.filterwarnings("error::epifeed.DataWarning")

FILES = ("chunk_index", "file_index")
TIMES = ("from_timestamp", "to_timestamp")


def drop_listed(data, endings):
    with data.editing_episodes() as episodes:
        episodes[:] = [{key: value for key, value in row.items() if not key.endswith(endings)} for row in episodes]


def cameras_warned_of(data, cause):
    """Of `FRONT` and `WRIST`, as often as a warning names them, after making sure that `check` names the same."""
    with pytest.warns(epifeed.DataWarning, match=cause) as caught:
        read_all(data)
    warned = [name for warning in caught for name in [FRONT, WRIST] if f'"{name}"' in str(warning.message)]
    notes = [note["cause"] for note in json.loads(command("check", data, "--json").stdout)["notes"]]
    assert all(any(cause in note and name in note for note in notes) for name in warned)
    return sorted(warned)


@pytest.mark.parametrize("absent", [FILES, TIMES, FILES + TIMES])
def test_a_listing_needs_no_files_or_times_for_a_cameras_only_video(tmp_path, absent):
    data = write_lerobot(tmp_path, cameras={FRONT: Camera(episodes_per_file=4)})
    drop_listed(data, absent)
    got = read_all(data)
    assert_array_equal(got["action"], data.columns["action"])
    assert_array_equal(numbers_shown(got[FRONT]), data.numbers)


def test_a_listing_needs_no_files_or_times_where_each_episode_has_its_video(tmp_path):
    template = "videos/{video_key}/{episode_index}.mp4"
    data = write_lerobot(tmp_path, cameras={FRONT: Camera(episodes_per_file=1)}, video_path=template)
    drop_listed(data, FILES + TIMES)
    assert_array_equal(numbers_shown(read_field(data, FRONT)), data.numbers)


def test_templates_may_name_the_chunk_and_file_after_the_episode(tmp_path):
    data = write_lerobot(tmp_path, cameras={FRONT: Camera(episodes_per_file=1)}, chunks_size=3)
    with data.editing() as info:
        for key in ["data_path", "video_path"]:
            info[key] = info[key].replace("chunk_index", "episode_chunk").replace("file_index", "episode_file")
    assert_array_equal(numbers_shown(read_field(data, FRONT)), data.numbers)


def test_a_camera_with_several_videos_is_refused_if_the_listing_names_none(tmp_path):
    data = write_lerobot(tmp_path)
    drop_listed(data, FILES)
    assert_array_equal(read_field(data, "action"), data.columns["action"])
    with pytest.raises(epifeed.Error, match="has several videos"):
        read_field(data, FRONT)


def test_without_times_a_shared_video_must_have_one_frame_a_row(tmp_path):
    data = write_lerobot(tmp_path, "v3.0", {0: 3, 1: 3}, {FRONT: Camera(frames={0: numbered_frames(range(4))})})
    drop_listed(data, TIMES)
    with pytest.raises(epifeed.Error, match="7 frames for the 6 rows"):
        read_field(data, FRONT)


def test_a_video_that_starts_late_and_runs_on_is_read_from_its_first_frame(tmp_path):
    data = write_lerobot(tmp_path, "v2.1", {0: 6})
    write_clips(data.videos[FRONT, 0], [numbered_frames(range(8))], delay=2)
    with pytest.warns(epifeed.DataWarning, match="8 frames for its 6 rows"):
        assert_array_equal(numbers_shown(read_field(data, FRONT)), range(6))


def test_spare_frames_of_each_camera_are_said_to_put_every_row_in_doubt(tmp_path):
    camera = Camera(frames=dict.fromkeys([0, 1], numbered_frames(range(8))))
    data = write_lerobot(tmp_path, "v2.1", {0: 6, 1: 6}, {FRONT: camera, WRIST: camera})
    assert cameras_warned_of(data, "may have shifted every row") == [FRONT, WRIST]


def test_each_deep_grey_camera_that_is_not_declared_as_depth_is_named(tmp_path):
    codes = np.full((3, 64, 64), 1024, np.uint16)
    camera = Camera("depth", frames={0: codes}, info={"video.is_depth_map": False})
    data = write_lerobot(tmp_path / "data", "v2.1", {0: 3}, {FRONT: camera, WRIST: camera})
    assert cameras_warned_of(data, "has 12-bit video") == [FRONT, WRIST]
    with pytest.warns(epifeed.DataWarning, match='"video" has 12-bit video'):
        read_all(data.videos[FRONT, 0])


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_videos_that_are_no_feature_are_named(tmp_path, version):
    data = write_lerobot(tmp_path, version, cameras={FRONT: Camera(), WRIST: Camera()})
    with data.editing() as info:
        del info["features"][WRIST]
    assert cameras_warned_of(data, "not among the features") == [WRIST]


@pytest.mark.parametrize("missing", [None, "meta_data", "videos"])
def test_lerobot_v1_is_refused_whole_or_in_part(tmp_path, missing):
    root = tmp_path / "old"
    save(root / "meta_data/info.json", {"codebase_version": "v1.6", "fps": 10, "video": True})
    for camera in [FRONT, WRIST]:
        write_numbered(root / f"videos/{camera}_episode_000000.mp4", range(3))
    assert len(epifeed.Dataset(root / "videos")) == 6
    if missing:
        shutil.rmtree(root / missing)
    for path in [root, tmp_path]:
        with pytest.raises(epifeed.Error, match=r"old: this is a LeRobot v1\.x dataset"):
            epifeed.Dataset(path)


def test_videos_that_only_have_episode_in_their_names_are_read(tmp_path):
    write_numbered(tmp_path / "videos/take_episode_000000.mp4", range(3))
    assert len(epifeed.Dataset(tmp_path)) == 3


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_a_download_of_only_the_videos_is_refused_unless_their_folder_is_named(tmp_path, version):
    root = tmp_path / "part"
    write_lerobot(root, version, {0: 3, 1: 4}, {FRONT: Camera(), WRIST: Camera()})
    for folder in ["meta", "data"]:
        shutil.rmtree(root / folder)
    for path in [root, tmp_path]:
        with pytest.raises(epifeed.Error, match="part: these are the videos of a LeRobot dataset"):
            epifeed.Dataset(path)
    assert len(epifeed.Dataset(root / "videos")) == 14


@pytest.mark.parametrize("extension", ["mp4", "mkv", "ts"])
def test_deep_grey_h264_is_named_though_it_is_decoded_as_yuv(tmp_path, extension):
    def read(pixels):
        path = write_numbered(tmp_path / f"{pixels}.{extension}", range(12), f"-c:v libx264 -pix_fmt {pixels}")
        assert_array_equal(numbers_shown(read_field(path, "video")), range(12))

    with pytest.warns(epifeed.DataWarning, match='"video" has 10-bit video'):
        read("gray10le")
    read("yuv420p10le")
    read("gray")
