"""A conversion that fails, is stopped or is pointed at the wrong place harms nothing and leaves nothing that opens."""

import contextlib
import resource
import shutil
import signal
import subprocess
import sys
import time
import zipfile

import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

import epifeed
from epifeed.compat.diffusion_policy import ReplayBuffer, real_data_to_replay_buffer
from support.processes import command
from support.samples import read_field
from support.writers.videos import H264, numbers_shown, packet_places, write_numbered
from support.writers.zarrs import pattern, write_buffer, write_recording

IN_PYTHON = """
import sys
from epifeed.compat.diffusion_policy import real_data_to_replay_buffer
real_data_to_replay_buffer(*sys.argv[1:])
"""


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    folder = write_recording(tmp_path_factory.mktemp("recording"), [3, 14])
    for episode, steps in enumerate([3, 14]):
        write_numbered(folder / f"videos/{episode}/0.mp4", 100 * episode + np.arange(3 * steps))
    return folder


@pytest.fixture
def recording(sound, tmp_path):
    return shutil.copytree(sound, tmp_path / "recording")


@pytest.fixture(scope="module")
def endless(tmp_path_factory):
    """Its chunks are absent, so it takes no room, and converting it outlasts any test."""
    path = write_buffer(tmp_path_factory.mktemp("endless") / "in.zarr", [10**6], {})
    zarr.open(str(path)).zeros("data/image", shape=(10**6, 64, 64, 3), chunks=(100, 64, 64, 3), dtype="u1")
    return path


@pytest.fixture(params=["out.zarr", "out.zip"])
def vacant(request, tmp_path):
    """A destination in a folder of its own."""
    (tmp_path / "place").mkdir()
    return tmp_path / "place" / request.param


@pytest.fixture
def taken(vacant):
    return write_buffer(vacant, [2, 3], {"earlier": pattern((5, 2))})


def contents(path):
    """Every file at or below a path, with its bytes."""
    return {file: file.read_bytes() for file in [path, *path.rglob("*")] if file.is_file()}


def beside(path):
    return [other for other in path.parent.iterdir() if other != path]


@contextlib.contextmanager
def midway(destination, *words):
    """Yields a process that has written part of its result."""

    def written():
        return sum(file.stat().st_size for other in beside(destination) for file in other.rglob("*") if file.is_file())

    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
        try:
            while written() < 5000:
                assert process.poll() is None, process.stderr.read()
                time.sleep(0.005)
            yield process
        finally:
            process.kill()


def assert_nothing_opens_beside(destination):
    for path in [path for other in beside(destination) for path in [other, *other.iterdir()]]:
        with pytest.raises(epifeed.Error):
            epifeed.Dataset(path)
        with pytest.raises((KeyError, ValueError, zipfile.BadZipFile)):
            zarr.open_group(zarr.ZipStore(path, mode="r") if path.is_file() else path, mode="r")["meta/episode_ends"]


def assert_converted(destination):
    assert set(zarr.open_group(str(destination), mode="r")["data"]) == {"action", "timestamp", "camera_0"}
    assert numbers_shown(read_field(destination, "camera_0")).tolist() == [0, 3, 6, *range(100, 142, 3)]
    assert beside(destination) == []


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_conversion_leaves_the_destination_intact_and_the_next_clears_up(endless, sound, taken, stop):
    before = contents(taken)
    with midway(taken, "epifeed", "convert", endless, taken, "--overwrite") as process:
        process.send_signal(stop)
        assert process.wait() in (-stop, 128 + stop)
    assert contents(taken) == before
    assert_nothing_opens_beside(taken)
    command("convert", sound, taken, "--overwrite")
    assert_converted(taken)


def test_a_killed_first_conversion_leaves_nothing_that_opens(endless, sound, vacant):
    with midway(vacant, "epifeed", "convert", endless, vacant):
        assert not vacant.exists()
    assert not vacant.exists()
    assert_nothing_opens_beside(vacant)
    with pytest.raises(epifeed.Error):
        epifeed.Dataset(vacant.parent)
    command("convert", sound, vacant)
    assert_converted(vacant)


def test_ctrl_c_in_python_raises_keyboard_interrupt_and_clears_up(tmp_path, taken):
    recording = write_recording(tmp_path / "long", [30] * 200)
    video = write_numbered(tmp_path / "clip.mp4", range(90), f"-s 640x480 {H264} -preset ultrafast")
    for episode in range(200):
        (recording / f"videos/{episode}").mkdir()
        (recording / f"videos/{episode}/0.mp4").hardlink_to(video)
    before = contents(taken.parent)
    with midway(taken, sys.executable, "-c", IN_PYTHON, recording, taken) as process:
        process.send_signal(signal.SIGINT)
        assert process.stderr.read().splitlines()[-1].startswith("KeyboardInterrupt")
    assert (contents(taken.parent), beside(taken)) == (before, [])


def test_a_second_conversion_to_the_same_place_is_refused_while_the_first_runs(endless, sound, vacant):
    with midway(vacant, "epifeed", "convert", endless, vacant) as first:
        assert "another process" in command("convert", sound, vacant, status=1).stderr
        assert first.poll() is None


def test_an_earlier_buffer_that_a_kill_left_set_aside_is_put_back(sound, tmp_path):
    """Where folders cannot be exchanged, the earlier one is first moved into the hidden folder."""
    write_buffer(tmp_path / ".out.zarr.partial/old", [5], {"earlier": pattern((5, 2))})
    assert "exists" in command("convert", sound, tmp_path / "out.zarr", status=2).stderr
    assert_array_equal(read_field(tmp_path / "out.zarr", "earlier"), pattern((5, 2)))


@pytest.mark.parametrize("limit", [0, 5000])
def test_a_full_disk_is_one_message_and_leaves_the_destination_intact(sound, taken, limit):
    before = contents(taken.parent)
    done = subprocess.run(
        ["epifeed", "convert", sound, taken, "--overwrite", "--image-compressor", "none"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
        capture_output=True,
        text=True,
        check=False,
    )
    assert (done.returncode, done.stdout, contents(taken.parent), beside(taken)) == (1, "", before, [])
    (message,) = done.stderr.splitlines()
    assert str(taken) in message
    assert "too large" in message


class FillingStore(dict):
    def __init__(self, room):
        self.room = room

    def __setitem__(self, key, value):
        if len(self) >= self.room:
            raise OSError("No space left on device")
        super().__setitem__(key, value)


def test_a_store_that_fills_up_at_any_key_holds_nothing_that_opens(sound):
    keys = len(real_data_to_replay_buffer(sound, out_resolutions=(8, 8)).root.store)
    for store in map(FillingStore, range(keys)):
        with pytest.raises(OSError, match="No space left"):
            real_data_to_replay_buffer(sound, store, out_resolutions=(8, 8))
        assert "meta/episode_ends/.zarray" not in store
        with pytest.raises(epifeed.Error, match="not a replay buffer"):
            ReplayBuffer.copy_from_store(store)


def test_the_command_overwrites_only_when_told_to(sound, taken):
    before = contents(taken.parent)
    message = command("convert", sound, taken, status=2).stderr
    assert str(taken) in message
    assert "overwrite" in message
    assert (contents(taken.parent), beside(taken)) == (before, [])
    command("convert", sound, taken, "--overwrite")
    assert_converted(taken)


def test_overwriting_keeps_a_private_destination_private(sound, taken):
    taken.chmod(0o700)
    command("convert", sound, taken, "--overwrite")
    assert taken.stat().st_mode & 0o777 == 0o700


def test_an_empty_destination_is_filled_without_overwrite(sound, vacant):
    (vacant.touch if vacant.suffix == ".zip" else vacant.mkdir)()
    command("convert", sound, vacant)
    assert_converted(vacant)


def test_other_files_in_an_overwritten_folder_are_kept(sound, tmp_path):
    out = write_buffer(tmp_path / "out.zarr", [5], {"earlier": pattern((5, 2))})
    root = zarr.open(str(out))
    root.array("calibration/matrix", np.eye(3))
    root.array("meta/earlier", np.ones(1))
    root.attrs["robot"] = "arm"
    zarr.consolidate_metadata(str(out))
    (out / "notes/data").mkdir(parents=True)
    (out / "notes/data/day.txt").write_text("kept")
    (out / "latest").symlink_to("notes")

    command("convert", sound, out, "--overwrite")
    assert_converted(out)
    root = zarr.open(str(out))
    assert_array_equal(root["calibration/matrix"][:], np.eye(3))
    assert (root.attrs["robot"], list(root["meta"])) == ("arm", ["episode_ends"])
    assert ((out / "latest").is_symlink(), (out / "latest/data/day.txt").read_text()) == (True, "kept")
    assert not (out / ".zmetadata").exists()


def test_through_a_link_it_is_the_target_that_is_replaced(sound, taken, tmp_path):
    link = tmp_path / taken.name
    link.symlink_to(taken)
    command("convert", sound, link, "--overwrite")
    assert link.is_symlink()
    assert_converted(taken)


@pytest.mark.parametrize("name", ["thesis", "thesis/data/draft.txt", "thesis.zip", "folder.zip"])
def test_what_is_no_zarr_is_never_replaced(sound, tmp_path, name):
    (tmp_path / "thesis/data").mkdir(parents=True)
    (tmp_path / "thesis/data/draft.txt").write_text("the only copy")
    shutil.make_archive(tmp_path / "thesis", "zip", tmp_path / "thesis")
    shutil.copytree(tmp_path / "thesis", tmp_path / "folder.zip")
    before = contents(tmp_path)
    assert "other than a zarr" in command("convert", sound, tmp_path / name, "--overwrite", status=2).stderr
    with pytest.raises(ValueError, match="other than a zarr"):
        real_data_to_replay_buffer(sound, tmp_path / name)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("part", [".", "videos", *(f"replay_buffer.zarr/{group}" for group in ["", "data", "meta"])])
def test_no_part_of_a_recording_is_replaced_by_its_conversion(recording, part):
    before = contents(recording.parent)
    command("convert", recording, recording / part, "--overwrite", "--keys", "", status=2)
    with pytest.raises(ValueError, match="choose another path"):
        real_data_to_replay_buffer(recording, zarr.DirectoryStore(recording / part))
    assert contents(recording.parent) == before


def test_a_buffer_is_not_converted_onto_itself_by_any_name(taken, tmp_path):
    link = tmp_path / taken.name
    link.symlink_to(taken)
    before = contents(taken.parent)
    for source, destination in [(taken, taken), (link, taken), (taken, link)]:
        assert "being converted" in command("convert", source, destination, "--overwrite", status=2).stderr
    assert contents(taken.parent) == before


def test_a_buffer_is_not_converted_into_its_own_data(tmp_path):
    source = write_buffer(tmp_path / "in.zarr", [5], {"action": pattern((5, 2))})
    before = contents(tmp_path)
    command("convert", source, source / "data/new", status=2)
    assert contents(tmp_path) == before


def spoil_a_late_keyframe(video):
    position, size = packet_places(video)[36]
    with video.open("r+b") as file:
        file.seek(position)
        file.write(b"\xff" * size)


SPOILS = {
    "missing": lambda video: video.unlink(),
    "empty": lambda video: video.write_bytes(b""),
    "short": lambda video: write_numbered(video, range(4)),
    "resized": lambda video: write_numbered(video, range(42), f"-s 48x32 {H264}"),
    "damaged": spoil_a_late_keyframe,
}


@pytest.mark.parametrize("spoil", SPOILS.values(), ids=SPOILS)
def test_a_bad_video_is_refused_by_its_path_and_harms_nothing(recording, taken, spoil):
    video = recording / "videos/1/0.mp4"
    before = contents(taken.parent)
    spoil(video)
    assert str(video) in command("convert", recording, taken, "--overwrite", status=1).stderr
    with pytest.raises(epifeed.Error) as caught:
        real_data_to_replay_buffer(recording, taken)
    assert str(video) in str(caught.value)
    assert (contents(taken.parent), beside(taken)) == (before, [])


def test_a_camera_that_changes_size_converts_once_it_has_a_resolution(recording, vacant):
    SPOILS["resized"](recording / "videos/1/0.mp4")
    assert "resolution" in command("convert", recording, vacant, status=1).stderr
    command("convert", recording, vacant, "--resolution", "24x16")
    assert read_field(vacant, "camera_0").shape == (17, 16, 24, 3)


@pytest.mark.parametrize("kind", ["missing", "short"])
def test_a_refusal_before_the_work_starts_leaves_a_store_as_it_was(recording, kind):
    store = real_data_to_replay_buffer(recording).root.store
    before = dict(store)
    SPOILS[kind](recording / "videos/1/0.mp4")
    with pytest.raises(epifeed.Error, match=r"videos/1/0\.mp4"):
        real_data_to_replay_buffer(recording, store)
    assert store == before
