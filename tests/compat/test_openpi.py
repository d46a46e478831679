"""The two classes that openpi takes from LeRobot's old module, called as its data loader calls them."""

import pickle
import shutil

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import epifeed
from epifeed.compat.openpi import LeRobotDataset, LeRobotDatasetMetadata, blank_pictures
from support.hub import NAME
from support.processes import run_python
from support.samples import fingerprint
from support.writers.lerobot import FPS, FRONT, STATE, TASKS, VERSIONS, WRIST, picture_column, write_lerobot
from support.writers.videos import numbers_shown
from support.writers.zarrs import pattern

pytest_plugins = ["support.hub"]

HORIZON = 8
CHUNK = {"action": [step / FPS for step in range(HORIZON)]}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Where the dataset `NAME` would lie."""
    monkeypatch.setenv("HF_LEROBOT_HOME", str(tmp_path / "lerobot"))
    return tmp_path / "lerobot" / NAME


def stacked(dataset):
    items = [dataset[index] for index in range(len(dataset))]
    return {key: np.stack([item[key] for item in items]) for key in items[0]}


@pytest.mark.parametrize("version", VERSIONS)
def test_items_hold_the_chunk_the_picture_and_the_key_to_the_prompt(folder, version):
    data = write_lerobot(folder, version)
    metadata = LeRobotDatasetMetadata(NAME)
    assert (metadata.fps, metadata.tasks) == (FPS, dict(enumerate(TASKS)))

    got = stacked(LeRobotDataset(NAME, delta_timestamps=CHUNK))
    rows, padded = data.window(np.arange(HORIZON))
    assert_array_equal(got["action"], data.columns["action"][rows], strict=True)
    assert_array_equal(got["action_is_pad"], padded, strict=True)
    assert_array_equal(got[STATE], data.columns[STATE], strict=True)
    assert_array_equal(got["task_index"], data.columns["task_index"], strict=True)
    assert got[FRONT].dtype == np.uint8
    assert_array_equal(numbers_shown(np.moveaxis(got[FRONT], 1, -1)), data.numbers)


def test_pictures_in_the_tables_stay_bytes_and_doubles_become_floats(folder):
    pictures = pattern((34, 6, 8, 3), np.uint8)
    state = pattern((34, 4), np.float64)
    feature = {"dtype": "image", "shape": [6, 8, 3], "names": ["height", "width", "channel"]}
    columns = {WRIST: picture_column(pictures), STATE: state}
    write_lerobot(folder, "v2.0", cameras={}, columns=columns, features={WRIST: feature})
    got = stacked(LeRobotDataset(NAME))
    assert_array_equal(got[WRIST], np.moveaxis(pictures, -1, 1), strict=True)
    assert_array_equal(got[STATE], state.astype(np.float32), strict=True)


def test_changing_an_item_in_place_leaves_the_dataset_as_it_was(folder):
    write_lerobot(folder)
    dataset = LeRobotDataset(NAME, delta_timestamps=CHUNK)
    item = dataset[3]
    before = fingerprint(item)
    item["action"] -= item[STATE]
    item[FRONT][:] = 0
    assert fingerprint(dataset[3]) == before


def test_a_root_and_some_episodes(tmp_path):
    data = write_lerobot(tmp_path / "elsewhere", cameras={})
    got = stacked(LeRobotDataset(NAME, data.root, [3, 1]))
    assert_array_equal(got["index"], data.columns["index"][data.rows(1, 3)])


def test_spawned_workers_give_the_same_items(folder):
    write_lerobot(folder)
    dataset = LeRobotDataset(NAME, delta_timestamps=CHUNK)
    loader = torch.utils.data.DataLoader(dataset, 5, num_workers=1, multiprocessing_context="spawn", collate_fn=list)
    assert [fingerprint(item) for batch in loader for item in batch] == list(map(fingerprint, dataset))


def test_it_imports_neither_lerobot_nor_pandas_nor_torch(folder):
    write_lerobot(folder)
    script = """
        import sys

        sys.modules.update(lerobot=None, pandas=None, torch=None)
        import epifeed.compat.openpi as lerobot_dataset

        tasks = lerobot_dataset.LeRobotDatasetMetadata(sys.argv[1]).tasks
        print(tasks[int(lerobot_dataset.LeRobotDataset(sys.argv[1])[9]["task_index"])])
    """
    assert run_python(script, NAME) == f"{TASKS[1]}\n"


def test_a_key_that_the_dataset_lacks_is_refused_with_those_that_it_has(folder):
    write_lerobot(folder)
    with pytest.raises(epifeed.Error, match=r"'actions'.* only action, "):
        LeRobotDataset(NAME, delta_timestamps={"actions": [0]})


def test_blank_pictures_need_no_video_and_change_nothing_else(folder):
    data = write_lerobot(folder)
    expected = stacked(LeRobotDataset(NAME, delta_timestamps=CHUNK))
    for video in data.videos.values():
        video.write_bytes(b"not a video")

    with blank_pictures():
        dataset = LeRobotDataset(NAME, delta_timestamps=CHUNK)
    expected[FRONT] = np.zeros((34, 3, 1, 1), np.uint8)
    assert fingerprint(stacked(pickle.loads(pickle.dumps(dataset)))) == fingerprint(expected)
    with pytest.raises(epifeed.Error, match=r"\.mp4"):
        LeRobotDataset(NAME)[0]


def test_a_blank_window_keeps_its_time_axis(folder):
    write_lerobot(folder)
    with blank_pictures():
        assert LeRobotDataset(NAME, delta_timestamps={FRONT: [-0.1, 0]})[0][FRONT].shape == (2, 3, 1, 1)


def test_on_the_hub_the_tag_that_openpi_would_download_goes_first(hub, tmp_path):
    for steps, revision in enumerate(["main", "v3.0", "v2.0", "v2.1"], start=2):
        hub.push(write_lerobot(tmp_path / revision, lengths={0: steps}, cameras={}), NAME, revision)
        assert len(LeRobotDataset(NAME)) == steps
    assert len(LeRobotDataset(NAME, revision="v3.0")) == 3


def test_what_openpis_lerobot_downloaded_goes_before_the_hub(hub, folder, tmp_path):
    hub.push(write_lerobot(tmp_path / "newer", lengths={0: 3}, cameras={}), NAME, "v2.1")
    write_lerobot(folder, "v2.1", cameras={})
    (folder / ".cache/huggingface/download").mkdir(parents=True)
    assert len(LeRobotDataset(NAME)) == 34
    shutil.rmtree(folder)
    assert len(LeRobotDataset(NAME)) == 3
