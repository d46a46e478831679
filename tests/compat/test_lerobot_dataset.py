"""The drop-in for `LeRobotDataset`, against what was written. `tests/trainers` compares it with LeRobot itself."""

import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import epifeed
from epifeed.compat.lerobot import LeRobotDataset, LeRobotDatasetMetadata
from support.disk_cache import held_bytes, settle
from support.hub import NAME, TOKEN, URL
from support.processes import run_python
from support.writers.lerobot import FPS, FRONT, STATE, TASKS, VERSIONS, WRIST, Camera, write_lerobot
from support.writers.videos import numbers_shown

pytest_plugins = ["support.hub"]

WINDOWS = {"action": [-1, 0, 1, 5], FRONT: [-2, 0]}
SECONDS = {key: [step / FPS for step in steps] for key, steps in WINDOWS.items()}
WHOLE = 34
SHORTER = 8


def stacked(dataset):
    return torch.utils.data.default_collate(dataset[:])


def shown(pictures):
    return numbers_shown(pictures.movedim(-3, -1).numpy())


@pytest.mark.parametrize("episodes", [None, [3, 0, 2]])
@pytest.mark.parametrize("version", VERSIONS)
def test_items_hold_the_written_rows_in_their_stored_order(tmp_path, version, episodes):
    written = write_lerobot(tmp_path, version)
    items = stacked(LeRobotDataset(NAME, tmp_path, episodes, delta_timestamps=SECONDS, return_uint8=True))

    kept = written.rows(*episodes or written.lengths)
    assert items.keys() == {*written.columns, FRONT, "task", "action_is_pad", f"{FRONT}_is_pad"}
    for key in written.columns.keys() - WINDOWS:
        assert_array_equal(items[key].numpy(), written.columns[key][kept], strict=True)
    for key, got, stored in [
        ("action", items["action"], written.columns["action"]),
        (FRONT, shown(items[FRONT]), written.numbers),
    ]:
        rows, padded = written.window(WINDOWS[key])
        assert_array_equal(got, stored[rows[kept]])
        assert_array_equal(items[f"{key}_is_pad"], padded[kept])
    assert items["task"] == [TASKS[index] for index in written.columns["task_index"][kept]]


@pytest.mark.parametrize("version", VERSIONS)
def test_statistics_are_those_of_the_whole_dataset(tmp_path, version):
    actions = write_lerobot(tmp_path, version).columns["action"].astype(np.float64)
    stats = LeRobotDataset(NAME, tmp_path, episodes=[1]).meta.stats["action"]
    for name in ["min", "max", "mean", "std"]:
        assert_allclose(stats[name], getattr(actions, name)(0), strict=True)
    assert stats["count"].tolist() == [WHOLE]


def test_a_gap_in_the_episode_numbers_is_an_episode_of_no_steps(tmp_path):
    write_lerobot(tmp_path, "v2.1", lengths={1: 4, 2: 3, 5: 2})
    dataset = LeRobotDataset(NAME, tmp_path, episodes=[5, 3, 1])
    table = dataset.meta.episodes
    assert table["length"] == [0, 4, 3, 0, 0, 2]
    assert table[1:3]["length"] == [4, 3]
    assert table["dataset_from_index"] == [0, 0, 4, 7, 7, 7]
    assert table["dataset_to_index"] == [0, 4, 7, 7, 7, 9]
    assert (dataset.num_episodes, dataset.num_frames, dataset.meta.total_episodes) == (2, 6, 6)
    assert dataset.absolute_to_relative_idx == {0: 0, 1: 1, 2: 2, 3: 3, 7: 4, 8: 5}
    assert stacked(dataset)["episode_index"].tolist() == [1, 1, 1, 1, 5, 5]


def test_a_camera_without_files_is_left_out_but_not_the_last_one(tmp_path):
    write_lerobot(tmp_path, cameras={FRONT: Camera(), WRIST: Camera()})
    shutil.rmtree(tmp_path / "videos" / WRIST)
    with pytest.warns(epifeed.DataWarning, match=WRIST):
        assert LeRobotDataset(NAME, tmp_path).meta.camera_keys == [FRONT]

    shutil.rmtree(tmp_path / "videos")
    with pytest.raises(epifeed.Error, match=FRONT):
        LeRobotDataset(NAME, tmp_path)
    assert not {FRONT, WRIST} & LeRobotDataset(NAME, tmp_path, download_videos=False)[0].keys()


@pytest.mark.parametrize("version", VERSIONS)
def test_a_download_of_some_episodes_gives_those(tmp_path, version):
    written = write_lerobot(tmp_path, version)
    for file in {written.tables[2], written.tables[3], written.videos[FRONT, 3]}:
        file.unlink()
    items = stacked(LeRobotDataset(NAME, tmp_path, episodes=[1], return_uint8=True))
    assert_array_equal(shown(items[FRONT]), written.numbers[written.rows(1)])
    with pytest.raises(epifeed.Error, match="parquet"):
        LeRobotDataset(NAME, tmp_path)


def test_a_subclass_changes_the_items_that_a_data_loader_gets(pick):
    class Marked(LeRobotDataset):
        def __getitem__(self, index):
            return super().__getitem__(index) | {"mark": index}

    batch = next(iter(torch.utils.data.DataLoader(Marked(NAME, pick), batch_size=3)))
    assert batch["mark"].tolist() == batch["index"].tolist() == [0, 1, 2]


def test_the_disk_cache_is_filled(pick, tmp_path):
    settle()
    stacked(LeRobotDataset(NAME, pick, disk_cache=tmp_path))
    assert held_bytes(tmp_path) >= WHOLE * 64 * 64 * 3


def test_it_needs_neither_lerobot_nor_pandas(pick):
    script = """
        import sys
        sys.modules["lerobot"] = sys.modules["pandas"] = None
        from epifeed.compat.lerobot import LeRobotDataset
        print(LeRobotDataset("lab/pick", sys.argv[1])[9]["task"])
    """
    assert run_python(script, pick).strip() == TASKS[1]


@pytest.mark.parametrize(
    ("missing", "remedy"), [("torch", "in LeRobot's environment"), ("lerobot", "pip install 'lerobot[training]==")]
)
def test_the_train_command_says_what_to_install(missing, remedy):
    script = f"import sys; sys.modules[{missing!r}] = None; from epifeed.compat.lerobot.train import main; main()"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert done.returncode != 0
    assert remedy in done.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"delta_timestamps": {"action": [0.05]}}, "between two steps"),
        ({"delta_timestamps": {"action": [float("nan")]}}, "between two steps"),
        ({"delta_timestamps": {"actions": [0]}}, f"only action, {STATE}"),
        ({"delta_timestamps": {"frame_index": [0]}}, "use 'index'"),
        ({"episodes": [9]}, "names none"),
        ({"episode_filter": lambda episode: episode["length"] > 12}, "passes no episode"),
        ({"image_transforms": "flip"}, "function of pictures"),
        ({"depth_output_unit": "cm"}, '"mm" or "m"'),
        ({"streaming_encoding": True}, "for recording"),
        ({"storage_options": {"region": "here"}}, "environment variables"),
        ({"repo_type": "bucket"}, "only datasets"),
        ({"subfolder": "../other"}, "within the dataset"),
        ({"repo_id": [NAME, NAME]}, "to mix datasets"),
    ],
)
def test_bad_arguments_are_refused_with_a_remedy(pick, arguments, message):
    with pytest.raises(ValueError, match=message):
        LeRobotDataset(**{"repo_id": NAME, "root": pick, **arguments})


@pytest.mark.parametrize(
    ("pushed", "asked", "found"),
    [
        (["main", "v2.1", "v3.0"], None, "v3.0"),
        (["main", "v2.0", "v2.1"], None, "v2.1"),
        (["main"], None, "main"),
        (["main", "v3.0"], "main", "main"),
        (["v3.0", "try/this"], "try/this", "try/this"),
        (["v2.0", "v3.0"], "v2.1", "v2.0"),
        (["main", "v3.0"], "3.0", "v3.0"),
    ],
)
def test_a_repo_id_is_read_at_the_revision_that_lerobot_would_take(hub, pick, shorter_pick, pushed, asked, found):
    commits = {name: hub.push(shorter_pick if name == found else pick, revision=name) for name in pushed}
    dataset = LeRobotDataset(NAME, revision=asked)
    assert (dataset.revision, dataset.root) == (found, f"{URL}@{commits[found]}")
    assert len(dataset[:]) == SHORTER


def test_a_pickle_keeps_the_commit(hub, pick, shorter_pick):
    hub.push(pick, revision="v3.0")
    saved = pickle.dumps(LeRobotDataset(NAME))
    hub.push(shorter_pick, revision="v3.0")
    assert pickle.loads(saved)[-1]["index"] == WHOLE - 1


def test_a_folder_in_lerobots_home_comes_before_the_hub_unless_it_is_an_old_download(hub, pick, shorter_pick, tmp_path):
    hub.push(pick, revision="v3.0")
    folder = shutil.copytree(shorter_pick, tmp_path / "huggingface/lerobot" / NAME)
    assert LeRobotDatasetMetadata(NAME).root == folder
    assert hub.requests == []
    assert len(LeRobotDataset(NAME, force_cache_sync=True)) == WHOLE

    (folder / ".cache/huggingface/download").mkdir(parents=True)
    assert len(LeRobotDataset(NAME)) == WHOLE
    assert len(LeRobotDataset(NAME, root=folder)) == SHORTER


def test_offline_the_snapshot_that_lerobot_downloaded_is_read(hub, pick, tmp_path, monkeypatch):
    hub.push(pick, revision="v2.1")
    hub.download(tmp_path / "huggingface/lerobot/hub", "v2.1")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert len(LeRobotDataset(NAME)[:]) == WHOLE
    assert hub.requests == []


def test_a_url_as_the_root_names_its_own_revision(hub, pick, shorter_pick):
    hub.push(pick)
    hub.push(shorter_pick, revision="short")
    assert len(LeRobotDataset(NAME, root=f"{URL}@short")) == SHORTER
    with pytest.raises(epifeed.Error, match="write it there"):
        LeRobotDataset(NAME, root=URL, revision="short")


def test_an_empty_root_reads_the_hub_and_stays_empty(hub, pick, tmp_path):
    shutil.copytree(pick, tmp_path / "collection/arm")
    hub.push(tmp_path / "collection")
    with pytest.warns(epifeed.DataWarning, match="nothing is downloaded"):
        assert len(LeRobotDataset(NAME, root=tmp_path / "copy", subfolder="arm")[:]) == WHOLE
    assert not (tmp_path / "copy").exists()


def test_a_dataset_that_is_nowhere_names_both_places(hub, pick, tmp_path):
    with pytest.raises(OSError, match=r"typo has no meta/info\.json, so the Hub was tried: .*lab/pick"):
        LeRobotDataset(NAME, root=tmp_path / "typo")
    hub.push(pick)
    with pytest.raises(FileNotFoundError, match=r"v3\.0"):
        LeRobotDataset(NAME, revision="v3.0")


def test_a_gated_dataset_takes_its_token_from_the_environment(hub, pick, monkeypatch):
    hub.push(pick)
    hub.repositories[NAME].access = "gated"
    with pytest.raises(OSError, match="gated"):
        LeRobotDataset(NAME)
    with pytest.raises(ValueError, match="set HF_TOKEN") as refusal:
        LeRobotDataset(NAME, token=TOKEN)
    assert TOKEN not in str(refusal.value)

    monkeypatch.setenv("HF_TOKEN", TOKEN)
    dataset = LeRobotDataset(NAME, token=TOKEN)
    assert len(dataset[:]) == WHOLE
    assert TOKEN.encode() not in pickle.dumps(dataset)
