"""Files that change on disk while a dataset is open give the old samples or an error."""

import os
import shutil
import time

import numpy as np
import pytest
import zarr

import epifeed
from support.writers.hdf5s import write_h5
from support.writers.lerobot import FRONT, Camera, write_lerobot
from support.writers.lmdbs import write_lmdb
from support.writers.rlds import write_rlds
from support.writers.videos import numbered_frames, numbers_shown, write_numbered
from support.writers.zarrs import write_buffer

STEPS = 6


def write(kind, folder, first):
    """A dataset whose pictures show `first` and the numbers after it. Returns its path and the camera's name."""
    frames = numbered_frames(first + np.arange(STEPS))
    folder.mkdir()
    if kind == "hdf5":
        return write_h5(folder / "a.h5", {"camera": frames}), "camera"
    if kind == "video":
        return write_numbered(folder / "a.mp4", first + np.arange(STEPS)), "video"
    if kind == "lmdb":
        return write_lmdb(folder / "a", {"only": {"camera": frames}}), "camera"
    if kind == "rlds":
        return write_rlds(folder, {"train": [{"steps": {"camera": frames}}]}), "camera"
    if kind == "lerobot":
        written = write_lerobot(folder / "a", "v2.1", {0: 1, 1: STEPS}, {FRONT: Camera(base=first - 100)})
        return written.root, FRONT
    return write_buffer(folder / f"a.{kind}", [STEPS], {"camera": frames}, chunks=(1, *frames.shape[1:])), "camera"


def files_of(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def by_renaming_files(new, live):
    for file in files_of(new):
        file.replace(live / file.relative_to(new))


def by_renaming_the_folder(new, live):
    live.rename(live.with_name("old"))
    new.rename(live)


def by_overwriting(new, live):
    shutil.copytree(new, live, dirs_exist_ok=True, copy_function=shutil.copyfile)


def by_overwriting_with_old_times(new, live):
    shutil.copytree(new, live, dirs_exist_ok=True)


def opened(path, camera):
    return epifeed.Dataset(path, {"fields": {camera: {"resize": [64, 64]}}}, cache_bytes=0)


def last_shown(data, camera):
    return numbers_shown(data[-1][camera][None])[0]


KINDS = ["hdf5", "zarr", "zarr.zip", "video", "lerobot", "lmdb", "rlds"]


@pytest.mark.parametrize(
    "replace", [by_renaming_files, by_renaming_the_folder, by_overwriting, by_overwriting_with_old_times]
)
@pytest.mark.parametrize("kind", KINDS)
def test_a_replaced_dataset_gives_the_old_sample_or_an_error(tmp_path, kind, replace):
    path, camera = write(kind, tmp_path / "live", 100)
    time.sleep(0.03)
    write(kind, tmp_path / "new", 200)
    data = opened(path, camera)
    replace(tmp_path / "new", tmp_path / "live")
    try:
        outcome = last_shown(data, camera)
    except OSError as error:
        outcome = "live" in str(error) and "changed since the dataset was opened" in str(error)
    assert outcome is True or outcome == 100 + STEPS - 1
    assert last_shown(opened(path, camera), camera) == 200 + STEPS - 1


@pytest.mark.parametrize("kind", KINDS)
def test_new_permissions_and_hard_links_are_no_change(tmp_path, kind):
    path, camera = write(kind, tmp_path / "live", 100)
    data = opened(path, camera)
    shutil.copytree(tmp_path / "live", tmp_path / "backup", copy_function=os.link)
    for file in files_of(tmp_path / "live"):
        file.chmod(0o444)
    assert last_shown(data, camera) == 100 + STEPS - 1


def test_chunks_that_are_replaced_straight_after_opening_are_refused(tmp_path):
    """File times move in ticks of a few milliseconds, and a small zarr opens in less than one."""
    path = write_buffer(tmp_path / "a.zarr", [4], {"action": np.ones((4, 2))}, chunks=(2, 2))
    chunk, other = path / "data/action/1.0", tmp_path / "other"
    for _ in range(30):
        shutil.copy(chunk, other)
        data = epifeed.Dataset(path, cache_bytes=0)
        other.replace(chunk)
        with pytest.raises(OSError, match="has changed"):
            data[3]


def test_a_zarr_may_grow_but_its_chunks_may_not_change(tmp_path):
    path, camera = write("zarr", tmp_path / "live", 100)
    data = opened(path, camera)
    root = zarr.open(str(path))
    root["data/camera"].append(numbered_frames([7]))
    root["meta/episode_ends"].append([STEPS + 1])
    assert last_shown(data, camera) == 100 + STEPS - 1
    root["data/camera"][STEPS - 1] = numbered_frames([7])[0]
    with pytest.raises(OSError, match="has changed"):
        data[-1]


def test_a_changed_file_is_never_substituted(tmp_path):
    path, _ = write("hdf5", tmp_path / "live", 100)
    loader = epifeed.Loader(path, max_substitutions=100)
    write("hdf5", tmp_path / "new", 200)[0].replace(path)
    with pytest.raises(OSError, match="has changed"):
        list(loader)


def test_a_file_that_an_error_named_may_be_restored(tmp_path):
    path, camera = write("zarr", tmp_path / "live", 100)
    chunk = path / f"data/camera/{STEPS - 1}.0.0.0"
    sound = chunk.read_bytes()
    chunk.write_bytes(sound[:20])
    data = opened(path, camera)
    with pytest.raises(ValueError, match="restore"):
        data[-1]
    chunk.write_bytes(sound)
    assert last_shown(data, camera) == 100 + STEPS - 1


def by_copying_with_its_times(new, live):
    shutil.copy2(new, live)


def as_rsync_does(new, live):
    """It renames a copy into place, and gives the folder its old time back."""
    folder = live.parent.stat()
    shutil.copy2(new, live.with_name(".copy")).replace(live)
    os.utime(live.parent, ns=(folder.st_atime_ns, folder.st_mtime_ns - 1))


def by_linking(new, live):
    live.unlink()
    live.symlink_to(new)


@pytest.mark.parametrize("replace", [by_copying_with_its_times, as_rsync_does, by_linking])
@pytest.mark.parametrize(("kind", "name"), [("zarr", f"{STEPS - 1}.0.0.0"), ("lerobot", "episode_000001.mp4")])
def test_one_unread_file_may_not_give_way_to_an_older_one(tmp_path, kind, name, replace):
    path, camera = write(kind, tmp_path / "live", 100)
    time.sleep(0.03)
    write(kind, tmp_path / "new", 200)
    data = opened(path, camera)
    replace(*(next((tmp_path / folder).rglob(name)) for folder in ["new", "live"]))
    with pytest.raises(OSError, match=f"{name}.*has changed"):
        data[-1]


@pytest.mark.parametrize("event", ["chmod", "link", "chmod -R has begun"])
def test_one_chunk_may_be_touched(tmp_path, event):
    path, camera = write("zarr", tmp_path / "live", 100)
    chunk = path / f"data/camera/{STEPS - 1}.0.0.0"
    data = opened(path, camera)
    if event == "chmod":
        chunk.chmod(0o400)
    elif event == "link":
        os.link(chunk, tmp_path / "backup")
    else:
        for entry in [chunk.parent, chunk]:
            entry.chmod(entry.stat().st_mode)
    assert last_shown(data, camera) == 100 + STEPS - 1


def test_videos_may_get_new_permissions_while_episodes_are_added(tmp_path):
    path, camera = write("lerobot", tmp_path / "live", 100)
    data = opened(path, camera)
    video = next(path.rglob("episode_000001.mp4"))
    shutil.copy(video, video.with_name("episode_000002.mp4"))
    with (path / "meta/info.json").open("a") as info:
        info.write("\n")
    for file in files_of(path):
        file.chmod(0o444)
    assert last_shown(data, camera) == 100 + STEPS - 1


@pytest.mark.parametrize("separator", [".", "/"])
def test_a_chunk_that_is_removed_is_not_read_as_the_fill_value(tmp_path, separator):
    root = zarr.open_group(str(tmp_path / "a.zarr"), "w")
    root.array("data/action", np.ones((4, 2)), chunks=(2, 2), dimension_separator=separator)
    root.array("meta/episode_ends", [4])
    data = epifeed.Dataset(tmp_path / "a.zarr")
    (tmp_path / f"a.zarr/data/action/1{separator}0").unlink()
    with pytest.raises(OSError, match=r"absent.*has changed"):
        data[3]
    assert not epifeed.Dataset(tmp_path / "a.zarr")[3]["action"].any()


def test_times_that_lie_ahead_are_no_change(tmp_path):
    path = write_buffer(tmp_path / "a.zarr", [4], {"action": np.ones((4, 2))}, chunks=(2, 2))
    (path / "data/action/1.0").unlink()
    for entry in path.rglob("*"):
        os.utime(entry, (time.time() + 3600,) * 2)
    assert [sample["action"][0] for sample in epifeed.Dataset(path)] == [1, 1, 0, 0]
