"""Which frame each step of a raw Diffusion Policy recording gets."""

import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

import epifeed
from support.samples import read_all, read_field, read_scattered
from support.writers.videos import H264, ffmpeg, numbers_shown, write_numbered, write_timed
from support.writers.zarrs import pattern, write_recording


def shown(path):
    return numbers_shown(read_scattered(path)["camera_0"]).tolist()


def test_steps_take_every_third_frame_of_each_camera(tmp_path):
    write_recording(tmp_path, [9, 6])
    for episode in range(2):
        for camera, size in [(0, "64x64"), (3, "72x56")]:
            numbers = 1000 * camera + 100 * episode + np.arange(40)
            write_numbered(tmp_path / f"videos/{episode}/{camera}.mp4", numbers, f"-s {size} {H264}")
    got = read_scattered(tmp_path)
    assert set(got) == {"action", "timestamp", "camera_0", "camera_3", "episode_index", "frame_index"}
    assert got["camera_3"].shape == (15, 56, 72, 3)
    assert_array_equal(got["action"], pattern((15, 2)))
    for camera in [0, 3]:
        want = 1000 * camera + 100 * got["episode_index"] + 3 * got["frame_index"]
        assert_array_equal(numbers_shown(got[f"camera_{camera}"]), want)


@pytest.mark.parametrize(
    ("milliseconds", "frames"),
    [
        pytest.param([0, 100, 520, 600, 700], [0, 1, 2, 2, 2, 2, 3, 4], id="a gap takes the frame after it"),
        pytest.param([350, 400, 500, 600], [0, 0, 0, 0, 1, 2, 3], id="a late start is not taken off"),
        pytest.param([0, 20, 99, 101, 150, 290], [0, 3, 5], id="a slot takes its first frame"),
        pytest.param([0, 100, 130, 160], [0, 1, 3, 3], id="the very last frame is held, though it was dropped"),
        pytest.param([0, 100, 200], [0, 1, 2] + [2] * 10, id="ten steps are held"),
    ],
)
def test_timing(tmp_path, milliseconds, frames):
    write_timed(write_recording(tmp_path, [len(frames)]) / "videos/0/0.mp4", milliseconds)
    assert shown(tmp_path) == frames


def test_an_eleventh_held_step_is_refused(tmp_path):
    video = write_timed(write_recording(tmp_path, [14]) / "videos/0/0.mp4", [0, 100, 200])
    with pytest.raises(epifeed.Error) as caught:
        read_all(tmp_path)
    assert str(video) in str(caught.value)


def test_the_period_is_used_as_subtracted(tmp_path):
    """At 6 Hz, Unix times make it a little too long, which in time moves every step on by a frame."""
    write_numbered(write_recording(tmp_path, [24], period=1 / 6) / "videos/0/0.mp4", range(125))
    assert shown(tmp_path) == [*range(0, 101, 5), 106, 111, 116]


def test_time_begins_where_the_edit_list_does(tmp_path):
    whole = write_numbered(tmp_path / "whole.mp4", range(60))
    recording = write_recording(tmp_path / "recording", [8])
    (recording / "videos/0").mkdir()
    ffmpeg("-ss 0.5 -i", whole, "-c copy", recording / "videos/0/0.mp4")
    assert shown(recording) == list(range(15, 39, 3))


def test_a_first_episode_of_one_step_does_not_set_the_period(tmp_path):
    write_recording(tmp_path, [1, 4])
    for episode in range(2):
        write_numbered(tmp_path / f"videos/{episode}/0.mp4", 100 * episode + np.arange(12))
    assert shown(tmp_path) == [0, 100, 103, 106, 109]


def test_later_timestamps_do_not_matter(tmp_path):
    write_numbered(write_recording(tmp_path, [5]) / "videos/0/0.mp4", range(30))
    zarr.open(str(tmp_path / "replay_buffer.zarr"))["data/timestamp"][2:] += 0.25
    assert shown(tmp_path) == [0, 3, 6, 9, 12]


@pytest.mark.parametrize("second", [1.7e9, 0, np.nan])
def test_a_clock_that_does_not_advance_is_refused(tmp_path, second):
    write_numbered(write_recording(tmp_path, [5]) / "videos/0/0.mp4", range(30))
    zarr.open(str(tmp_path / "replay_buffer.zarr"))["data/timestamp"][1] = second
    with pytest.raises(epifeed.Error, match="timestamp"):
        read_all(tmp_path)


def test_a_missing_camera_is_named_and_blocks_only_what_needs_it(tmp_path):
    write_recording(tmp_path, [3, 3])
    for name in ["0/0", "0/1", "1/0"]:
        write_numbered(tmp_path / f"videos/{name}.mp4", range(9))
    with pytest.raises(epifeed.Error, match=r"videos/1/1\.mp4"):
        read_all(tmp_path)
    assert numbers_shown(read_field(tmp_path, "camera_0")).tolist() == [0, 3, 6] * 2
    assert numbers_shown(read_all(tmp_path, {"episodes": [0]})["camera_1"]).tolist() == [0, 3, 6]


def test_stray_files_are_ignored(tmp_path):
    write_numbered(write_recording(tmp_path, [3]) / "videos/0/0.mp4", range(9))
    # Folder 1 is an episode that was filmed and then dropped.
    for stray in ["0/._0.mp4", "0/preview.mp4", "0/1.txt", "0/-1.mp4", "1/5.mp4", "old/2.mp4", ".DS_Store"]:
        (tmp_path / "videos" / stray).parent.mkdir(exist_ok=True)
        (tmp_path / "videos" / stray).write_text("no video")
    assert [name for name in epifeed.Dataset(tmp_path)[0] if "camera" in name] == ["camera_0"]
    assert shown(tmp_path) == [0, 3, 6]
