"""The drop-in's items and metadata are those of LeRobot's own classes."""

import inspect

import lerobot.datasets as theirs
import pytest
import torch
from lerobot.scripts.convert_dataset_v21_to_v30 import convert_dataset
from numpy.testing import assert_allclose

import epifeed.compat.lerobot as ours
from support.lerobot_runs import REPO, assert_same_values
from support.writers.lerobot import FPS, FRONT, STATE, WRIST, write_lerobot

pytest_plugins = ["support.lerobot_runs"]

WINDOWS = {"action": [step / FPS for step in range(-1, 8)], STATE: [-1 / FPS, 0], FRONT: [-2 / FPS, 0]}
ATTRIBUTES = ["repo_id", "fps", "num_frames", "num_episodes", "episodes", "absolute_to_relative_idx"]
META_ATTRIBUTES = [
    *["fps", "robot_type", "total_episodes", "total_frames", "total_tasks", "names", "shapes"],
    *["camera_keys", "video_keys", "image_keys", "depth_keys", "has_language_columns"],
]


def assert_same_dataset(got, want, columns):
    for item, expected in zip(got[:], want[:], strict=True):
        assert_same_values(item, expected)
    for mine, other, names in [(got, want, ATTRIBUTES), (got.meta, want.meta, META_ATTRIBUTES)]:
        assert {name: getattr(mine, name) for name in names} == {name: getattr(other, name) for name in names}
    for column in columns:
        assert got.meta.episodes[column] == list(want.meta.episodes[column]), column
    assert got.meta.tasks["task_index"].to_dict() == want.meta.tasks["task_index"].to_dict()
    assert got.meta.stats.keys() == want.meta.stats.keys()
    for feature, stats in want.meta.stats.items():
        assert got.meta.stats[feature].keys() == stats.keys()
        for name, values in stats.items():
            assert got.meta.stats[feature][name].shape == values.shape
            assert_allclose(got.meta.stats[feature][name], values, atol=1e-9, err_msg=f"{feature} {name}")


@pytest.mark.parametrize("name", ["LeRobotDataset", "LeRobotDatasetMetadata"])
def test_the_parameters_begin_with_lerobots(name):
    got, want = (
        [(each.name, each.kind, each.default) for each in inspect.signature(getattr(side, name)).parameters.values()]
        for side in (ours, theirs)
    )
    assert got[: len(want)] == want


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"delta_timestamps": WINDOWS, "return_uint8": True},
        {"delta_timestamps": {FRONT: [0.0], WRIST: [0.0], "contacts": [0.0], "next.done": [0, 1 / FPS]}},
        {"delta_timestamps": {"index": [0, 1 / FPS]}},
        {"delta_timestamps": WINDOWS, "episodes": [3, 1]},
        {"episode_filter": lambda episode: episode["length"] > 6, "episodes": [3, 1, 0]},
        {"image_transforms": lambda pictures: pictures.flip(-1)},
    ],
    ids=["plain", "windows", "one offset", "a window of indices", "subset", "filter", "transform"],
)
def test_a_dataset_that_lerobot_recorded(recorded, arguments):
    got, want = (side.LeRobotDataset(REPO, recorded, **arguments) for side in (ours, theirs))
    assert_same_dataset(got, want, want.meta.episodes.column_names)
    assert (got.root, got.revision, got.features) == (want.root, want.revision, want.features)


@pytest.mark.parametrize("version", ["v2.0", "v2.1"])
def test_an_old_dataset_reads_as_it_does_after_lerobot_has_converted_it(tmp_path, version):
    write_lerobot(tmp_path / "old", version)
    write_lerobot(tmp_path / "converted", "v2.1", total_tasks=3, total_chunks=1, total_videos=4)
    convert_dataset(REPO, root=tmp_path / "converted", push_to_hub=False)

    arguments = {"episodes": [3, 0, 2], "delta_timestamps": WINDOWS}
    got = ours.LeRobotDataset(REPO, tmp_path / "old", **arguments)
    want = theirs.LeRobotDataset(REPO, tmp_path / "converted", **arguments)
    assert_same_dataset(got, want, ["episode_index", "tasks", "length", "dataset_from_index", "dataset_to_index"])


def test_spawned_workers_give_lerobots_batches(recorded):
    got, want = (side.LeRobotDataset(REPO, recorded, delta_timestamps=WINDOWS) for side in (ours, theirs))
    loader = torch.utils.data.DataLoader(got, batch_size=8, num_workers=2, multiprocessing_context="spawn")
    for batch, expected in zip(loader, torch.utils.data.DataLoader(want, batch_size=8), strict=True):
        assert_same_values(batch, expected)
