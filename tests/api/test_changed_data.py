"""A pickle gives the samples that its dataset gave, or says that the data has changed."""

import pickle
import shutil

import numpy as np
import pytest
import torch

import epifeed
from epifeed import _feed
from support.samples import fingerprint
from support.writers.hdf5s import write_h5

FIELDS = {"fields": {"action": {}}}
SPLIT = {**FIELDS, "split": {"validation": 0.3, "part": "train"}}


def record(folder, episode, level=0):
    write_h5(folder / f"episode_{episode}.hdf5", {"action": np.full((3, 2), 100.0 * level + episode)})


@pytest.fixture
def folder(tmp_path):
    for episode in range(1, 11):
        record(tmp_path / "lift", episode)
    return tmp_path / "lift"


CHANGES = {
    "grown": (SPLIT, lambda folder: [record(folder, episode) for episode in range(11, 16)]),
    "shrunk": (FIELDS, lambda folder: (folder / "episode_4.hdf5").unlink()),
    "a listed one gone": ({**FIELDS, "episodes": [9, 10]}, lambda folder: (folder / "episode_10.hdf5").unlink()),
    "one put first": ({**FIELDS, "limit": 4}, lambda folder: record(folder, 0)),
    "one replaced": (FIELDS, lambda folder: record(folder, 6, level=1)),
}


@pytest.mark.parametrize("kind", [epifeed.Dataset, epifeed.Loader])
@pytest.mark.parametrize(("recipe", "change"), CHANGES.values(), ids=CHANGES)
def test_a_pickle_of_changed_data_is_refused(folder, kind, recipe, change):
    pickled = pickle.dumps(kind(folder, recipe))
    change(folder)
    with pytest.raises(epifeed.Error, match=r"lift: .*changed.*anew"):
        pickle.loads(pickled)


def test_a_mixture_names_the_dataset_that_changed(folder):
    shutil.copytree(folder, folder.with_name("push"))
    pickled = pickle.dumps(epifeed.Dataset(folder.parent, {"datasets": [{"path": "lift"}, {"path": "push"}]}))
    record(folder.with_name("push"), 11)
    with pytest.raises(epifeed.Error, match=r"push: .*changed"):
        pickle.loads(pickled)


def test_a_faithful_copy_with_episodes_that_the_recipe_leaves_out_gives_the_old_samples(folder):
    data = epifeed.Dataset(folder, {**FIELDS, "limit": 4})
    expected = list(map(fingerprint, data))
    pickled = pickle.dumps(data)
    shutil.copytree(folder.rename(folder.with_name("old")), folder, copy_function=shutil.copyfile)
    record(folder, 11)
    assert list(map(fingerprint, pickle.loads(pickled))) == expected


def test_a_spawned_worker_tells_the_training_loop(folder):
    data = epifeed.Dataset(folder, SPLIT)
    CHANGES["grown"][1](folder)
    with pytest.raises(epifeed.Error, match=r"lift.*changed"):
        next(iter(torch.utils.data.DataLoader(data, num_workers=1, multiprocessing_context="spawn")))


def test_a_spawned_worker_notices_a_change_that_no_compared_sample_shows(tmp_path):
    actions = np.zeros((1000, 2))
    data = epifeed.Dataset(write_h5(tmp_path / "long.hdf5", {"action": actions}), FIELDS)
    batches = torch.utils.data.DataLoader(data, batch_size=1000, num_workers=1, multiprocessing_context="spawn")
    assert not next(iter(batches))["action"].any()
    actions[0] = 1
    write_h5(tmp_path / "new.hdf5", {"action": actions}).replace(tmp_path / "long.hdf5")
    with pytest.raises(epifeed.Error, match=r"long.hdf5: .*changed"):
        next(iter(batches))


def test_a_pickle_without_fingerprints_loads(folder, monkeypatch):
    """Version 0.1.0 saved the path, the settings and the recipe."""
    data = epifeed.Dataset(folder, SPLIT)
    whole_state = _feed.Opened.__getstate__
    monkeypatch.setattr(_feed.Opened, "__getstate__", lambda opened: whole_state(opened)[:3])
    assert list(map(fingerprint, pickle.loads(pickle.dumps(data)))) == list(map(fingerprint, data))
