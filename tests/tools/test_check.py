"""`epifeed check` finds each kind of fault in each format, and says where it is and what to do."""

import json
import re
import shutil

import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

from support.processes import command
from support.samples import read_all
from support.writers.lerobot import FRONT, STATE, VERSIONS, WRIST, Camera, write_lerobot
from support.writers.videos import numbered_frames, numbers_shown, packet_places, write_numbered
from support.writers.zarrs import pattern, write_buffer, write_recording


@pytest.fixture(params=["v2.1", "v3.0"])
def version(request):
    return request.param


@pytest.fixture
def recording(tmp_path):
    write_recording(tmp_path, [15, 4, 5])
    for episode, steps in enumerate([15, 4, 5]):
        write_numbered(tmp_path / f"videos/{episode}/0.mp4", np.arange(3 * steps))
    return tmp_path


def check(path, *options, status=1):
    report = json.loads(command("check", path, "--json", *options, status=status).stdout)
    assert report["sound"] == (status == 0) == (report["faults"] == [])
    return report


def assert_faults(report, *expected):
    """Exactly these, in this order: each an episode, a file and a pattern of the cause."""
    faults = report["faults"]
    assert [(fault["episode"], fault["file"]) for fault in faults] == [(e, str(file)) for e, file, _ in expected]
    for fault, (_, _, cause) in zip(faults, expected, strict=True):
        assert re.search(cause, fault["cause"])
        assert fault["remedy"]


def spoil_packet(path, number):
    position, size = packet_places(path)[number]
    with path.open("r+b") as file:
        file.seek(position)
        file.write(b"\xff" * size)


def action_with(bad):
    values = pattern((34, 4))
    values[11, 3] = bad
    return values


@pytest.mark.parametrize("version", VERSIONS)
def test_a_sound_lerobot_dataset_has_no_findings(tmp_path, version):
    report = check(write_lerobot(tmp_path, version, cameras={FRONT: Camera("av1"), WRIST: Camera()}), status=0)
    assert (report["episodes"], report["sound_episodes"], report["notes"]) == (4, [0, 1, 2, 3], [])


def test_sound_datasets_of_the_other_formats_pass(buffer, clips, recording):
    for path, episodes in [(buffer, 4), (clips, 4), (clips / "000.mp4", 1), (recording, 3)]:
        assert check(path, status=0)["sound_episodes"] == list(range(episodes))


def test_a_short_video_is_a_fault_of_its_episode(tmp_path, version):
    data = write_lerobot(tmp_path, version, cameras={FRONT: Camera(frames={1: numbered_frames(range(4))})})
    report = check(data)
    assert_faults(report, (1, data.videos[FRONT, 1], "4 frames for its 6 rows"))
    assert report["sound_episodes"] == [0, 2, 3]


def test_a_missing_shared_video_is_a_fault_of_each_episode_in_it(tmp_path):
    data = write_lerobot(tmp_path)
    data.videos[FRONT, 0].unlink()
    report = check(data)
    assert_faults(report, *[(episode, data.videos[FRONT, 0], "") for episode in [0, 1, 2]])
    assert report["sound_episodes"] == [3]


def test_a_corrupt_packet_spoils_only_its_own_episode_of_a_shared_video(tmp_path):
    data = write_lerobot(tmp_path)
    spoil_packet(data.videos[FRONT, 1], 11)
    report = check(data)
    assert_faults(report, (1, data.videos[FRONT, 1], ""))
    assert report["sound_episodes"] == [0, 2, 3]


def test_a_camera_without_files_is_one_fault_and_spoils_no_episode(tmp_path, version):
    data = write_lerobot(tmp_path, version, cameras={FRONT: Camera(), WRIST: Camera()})
    shutil.rmtree(next(folder for folder in data.videos[WRIST, 0].parents if folder.name == WRIST))
    report = check(data)
    assert_faults(report, (None, data.videos[WRIST, 0], f'"{WRIST}" is declared, but .* missing'))
    assert report["sound_episodes"] == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("cameras", "cause"), [({FRONT: Camera()}, "clock is 0.100 s late .* row 4"), ({}, "row 4 .* does not fit 10 rows")]
)
def test_a_clock_that_jumps_is_a_fault_that_leaves_the_episode_usable(tmp_path, version, cameras, cause):
    times = np.float32([0, 0.1, 0.2, 0, 0.1, 0.2, 0.3, 0.5])
    data = write_lerobot(tmp_path, version, {0: 3, 1: 5}, cameras, {"timestamp": times})
    report = check(data)
    assert_faults(report, (1, data.tables[1], cause))
    assert report["sound_episodes"] == [0, 1]


def test_wrong_lengths_bounds_and_totals_are_faults(tmp_path):
    data = write_lerobot(tmp_path, cameras={}, total_frames=99)
    with data.editing_episodes() as episodes:
        episodes[0]["length"] += 1
        episodes[2]["dataset_to_index"] -= 1
    assert_faults(
        check(data),
        (None, tmp_path / "meta/info.json", "total_frames is 99"),
        (0, data.tables[0], "length is given as 10"),
        (2, data.tables[2], r"indices 15\.\.27, .* 15\.\.26"),
    )


def test_a_lost_row_spoils_its_episode(tmp_path, version):
    data = write_lerobot(tmp_path, version, {0: 3, 1: 4}, {}, {"frame_index": np.array([0, 1, 2, 0, 1, 3, 4])})
    report = check(data)
    assert_faults(report, (1, data.tables[1], "frame_index goes from 1 to 3"))
    assert report["sound_episodes"] == [0]


def test_a_table_that_holds_another_episodes_rows_is_a_fault(tmp_path):
    data = write_lerobot(tmp_path, "v2.0", {0: 6, 1: 6}, {})
    (tmp_path / "meta/stats.json").unlink()
    shutil.copy(data.tables[0], data.tables[1])
    assert_faults(check(data), (1, data.tables[1], "episode_index"))


def test_rows_of_an_unlisted_episode_are_a_fault(tmp_path):
    data = write_lerobot(tmp_path, cameras={}, total_episodes=3, total_frames=27)
    (tmp_path / "meta/stats.json").unlink()
    with data.editing_episodes() as episodes:
        episodes.pop()
    assert_faults(check(data), (None, data.tables[3], "does not list, the first being 3"))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_value_that_is_not_finite_is_found_to_the_step_and_dimension(tmp_path, version, bad):
    data = write_lerobot(tmp_path, version, cameras={})
    data.edit_column("action", lambda values: np.where(values == data.columns["action"][11, 3], bad, values), 1)
    report = check(data)
    assert_faults(report, (1, data.tables[1], '"action" has NaN or infinite values: 1, .* step 2, dimension 3'))
    assert report["sound_episodes"] == [0, 2, 3]


@pytest.mark.parametrize("version", VERSIONS)
def test_wrong_stored_statistics_are_a_fault_of_their_file(tmp_path, version):
    data = write_lerobot(tmp_path, version, cameras={})
    data.edit_column(STATE, lambda values: values + np.float32([0, 0, 500, 0]))
    report = check(data)
    name = "episodes_stats.jsonl" if version == "v2.1" else "stats.json"
    assert_faults(report, (None, tmp_path / "meta" / name, f'stored min of "{STATE}" .* dimension 2'))
    assert report["sound_episodes"] == [0, 1, 2, 3]


def test_stored_statistics_of_the_wrong_width_are_a_fault(tmp_path):
    data = write_lerobot(tmp_path, cameras={})
    with data.editing("stats.json") as stored:
        stored["action"] = {name: values[:3] for name, values in stored["action"].items()}
    assert_faults(check(data), (None, tmp_path / "meta/stats.json", '"action" has 3 values for 4 dimensions'))


def test_harmless_oddities_are_notes_and_do_not_fail(tmp_path):
    data = write_lerobot(tmp_path, cameras={FRONT: Camera(info={"video.codec": "av1"})})
    with data.editing("stats.json") as stored, data.editing() as info:
        stored["action"]["q99"] = [0, 0, 0, 0]
        stored[FRONT] = {"mean": [[[0.99]]] * 3, "std": [[[0.0]]] * 3}
        info["features"][STATE]["dtype"] = "float64"
    causes = [note["cause"] for note in check(data, status=0)["notes"]]
    expected = ['stored q99 of "action"', f'stored mean of "{FRONT}"', "declared as av1", "declared as float64"]
    assert [sum(part in cause for cause in causes) for part in expected] == [1, 1, 1, 1]


@pytest.mark.filterwarnings("ignore::epifeed.DataWarning")
def test_all_faults_are_listed_and_the_offered_episodes_make_a_working_recipe(tmp_path):
    data = write_lerobot(tmp_path / "data", "v2.1", dict.fromkeys([1, 2, 4, 5, 7, 8, 9], 6))
    data.videos[FRONT, 1].unlink()
    spoil_packet(data.videos[FRONT, 4], 2)
    data.tables[5].write_bytes(data.tables[5].read_bytes()[:-9])
    data.edit_column("action", lambda values: values * np.nan, 7)
    data.videos[FRONT, 7].write_bytes(b"")
    data.edit_column("timestamp", lambda times: times + 1, 9)
    report = check(data, "--threads", 1)
    assert_faults(
        report,
        (1, data.videos[FRONT, 1], ""),
        (4, data.videos[FRONT, 4], ""),
        (5, data.tables[5], "not a whole Parquet file"),
        (7, data.tables[7], "NaN"),
        (7, data.videos[FRONT, 7], ""),
        (9, data.tables[9], "clock"),
    )
    assert check(data, "--threads", 5) == report

    text = command("check", data, status=1).stdout
    for fault in report["faults"]:
        assert all(
            part in text for part in [f"episode {fault['episode']}: {fault['cause']}", fault["file"], fault["remedy"]]
        )
    (tmp_path / "recipe.toml").write_text(text.splitlines()[-1])
    got = read_all(data, tmp_path / "recipe.toml")
    assert_array_equal(numbers_shown(got[FRONT]), data.numbers[data.rows(2, 8, 9)])


def test_a_replay_buffers_faults_name_the_episodes_that_they_reach(tmp_path):
    arrays = {"action": action_with(np.nan), "state": pattern((34, 2))}
    path = write_buffer(tmp_path / "b.zarr", [9, 6, 8, 4, 7], arrays)
    chunk = path / "data/state/3.0"
    chunk.write_bytes(chunk.read_bytes()[:20])
    report = check(path)
    assert_faults(report, (1, path / "data/action", "step 2, dimension 3"), *[(e, chunk, "") for e in [2, 3, 4]])
    assert report["sound_episodes"] == [0]


def test_an_absent_chunk_of_pictures_is_a_fault(buffer, tmp_path):
    path = shutil.copytree(buffer, tmp_path / "b.zarr")
    (path / "data/image/1.0.0.0").unlink()
    report = check(path)
    assert_faults(report, (0, path / "data/image/1.0.0.0", "absent"))
    assert report["sound_episodes"] == [1, 2, 3]


@pytest.mark.parametrize(("ends", "episode", "cause"), [([5, 3, 9], 1, "from 5 to 3"), ([3, 6, 12], None, "row 12")])
def test_broken_episode_ends_are_a_fault(tmp_path, ends, episode, cause):
    path = write_buffer(tmp_path / "b.zarr", [3, 3, 3], {"action": pattern((9, 2))})
    zarr.open_array(str(path / "meta/episode_ends"))[:] = ends
    assert_faults(check(path), (episode, path / "meta/episode_ends", cause))


def test_a_raw_recordings_short_and_missing_videos_are_faults(recording):
    short = write_numbered(recording / "videos/0/0.mp4", np.arange(6))
    missing = recording / "videos/2/0.mp4"
    missing.unlink()
    report = check(recording)
    assert_faults(report, (0, short, "covers only 2 of the episode's 15 steps"), (2, missing, ""))
    assert report["sound_episodes"] == [1]


def test_each_bad_file_of_a_folder_of_videos_is_a_fault(clips, tmp_path):
    path = shutil.copytree(clips, tmp_path / "clips")
    (path / "001.mp4").write_bytes(b"no video")
    spoil_packet(path / "003.mp4", 14)
    report = check(path)
    assert_faults(report, (1, path / "001.mp4", ""), (3, path / "003.mp4", ""))
    assert report["sound_episodes"] == [0, 2]


def test_metadata_that_cannot_be_read_is_reported_as_a_fault(tmp_path):
    data = write_lerobot(tmp_path, cameras={})
    (tmp_path / "meta/info.json").write_text('{"fps": ')
    report = check(data)
    assert_faults(report, (None, tmp_path / "meta/info.json", ""))
    assert report["sound_episodes"] == []


def test_a_missing_dataset_is_an_error_and_a_wrong_option_bad_usage(buffer, tmp_path):
    done = command("check", tmp_path / "absent", status=1)
    assert (done.stdout, "absent" in done.stderr) == ("", True)
    assert "--json" in command("check", buffer, "--jsn", status=2).stderr
