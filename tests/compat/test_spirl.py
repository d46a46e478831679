"""SPiRL's datasets: their items, their draws over passes and processes, and what a subclass may change."""

import json
import os
import pickle
import random

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from epifeed.compat import spirl
from epifeed.compat.spirl import AttrDict
from support.writers.hdf5s import trajectory, write_spirl
from support.writers.zarrs import pattern

CROP = {"crop_rand_subseq": True, "subseq_len": 4}
EVERYTHING = {"train": 1.0}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Six trajectories of 40 steps, 35 of them valid. Trajectory n is item n."""
    folder = tmp_path_factory.mktemp("spirl")
    write_spirl(folder / "train/a.h5", [trajectory(number, 40, 35) for number in range(6)])
    return folder


def build(folder, cls=spirl.VideoDataset, spec=CROP, phase="train", **options):
    return cls(folder, AttrDict(dataset_spec=AttrDict(spec), device="cpu"), phase, resolution=8, **options)


def starts(items):
    """100 times each item's trajectory, plus its first step."""
    return [int(item["states"][0, 0]) for item in items]


def one_pass(data):
    return starts(data[index] for index in range(len(data)))


class EveryOther(spirl.DataSubsampler):
    def __init__(self):
        super().__init__(None)

    def __call__(self, val, idxs=None):
        idxs = np.arange(0, len(val) - 1, 2) if idxs is None else idxs
        return val[idxs], idxs


@pytest.mark.parametrize("cls", [spirl.VideoDataset, spirl.PreloadVideoDataset])
def test_an_item_is_a_crop_of_the_valid_steps_with_one_action_fewer(folder, cls):
    data = build(folder, cls)
    stored = trajectory(2, 40, 35)
    seen = set()
    for item in data.__getitems__([2] * 300):
        start = starts([item])[0] - 200
        seen.add(start)
        for key, rows in {"states": 4, "actions": 3, "pad_mask": 4}.items():
            assert_array_equal(item[key], stored[key][start : start + rows].astype(np.float32), strict=True)
        assert_allclose(item.images, np.moveaxis(stored["images"][start : start + 4], -1, 1) / 127.5 - 1, atol=1e-6)
    assert seen == set(range(32))


@pytest.mark.parametrize("cls", [spirl.VideoDataset, spirl.GlobalSplitVideoDataset])
def test_a_tilde_is_the_home_folder(folder, monkeypatch, cls):
    monkeypatch.setenv("HOME", str(folder))
    spec = {**CROP, "split": EVERYTHING}
    assert one_pass(build("~", cls, spec)) == one_pass(build(folder, cls, spec))


def test_an_extension_may_be_in_upper_case(tmp_path):
    write_spirl(tmp_path / "train/a.h5", [trajectory(number, 40, 35) for number in range(2)])
    (tmp_path / "train/a.h5").rename(tmp_path / "train/a.H5")
    assert len(build(tmp_path)) == 2


def test_a_users_subsampler_gives_the_items_of_the_built_in_one(folder):
    own = build(folder, spec={**CROP, "subsampler": EveryOther, "subsample_args": {}})
    built_in = build(folder, spec={**CROP, "subsampler": spirl.FixedFreqSubsampler, "subsample_args": {"n_skip": 1}})
    for data in [own, built_in]:
        items = data.__getitems__([1] * 200)
        assert {tuple(item.states[:, 0] - 100) for item in items} == {
            tuple(range(s, s + 8, 2)) for s in range(0, 30, 2)
        }


def test_states_in_the_shape_of_a_picture_keep_their_values(tmp_path):
    grid = pattern((5, 7, 7, 3), np.uint8)
    write_spirl(tmp_path / "train/a.h5", [{"states": grid}])
    assert_array_equal(build(tmp_path, spec={"max_seq_len": 5})[0].states, grid.astype(np.float32), strict=True)


def test_the_global_split_follows_the_listing_unless_it_is_sorted(tmp_path, monkeypatch):
    names = [write_spirl(tmp_path / f"{number}.h5", [trajectory(number, 5)]).name for number in range(10)]
    monkeypatch.setattr(os, "walk", lambda folder: [(str(folder), [], names[::-1])])
    for sort_files, listing in [(False, names[::-1]), (True, list(names))]:
        spec = {**CROP, "split": {"train": 0.7, "val": 0.3}, "sort_files": sort_files}
        random.Random(1).shuffle(listing)
        files = build(tmp_path, spirl.GlobalSplitVideoDataset, spec, "val").filenames
        assert [os.path.basename(file) for file in files] == listing[7:]


def test_every_pass_draws_afresh_until_an_epoch_is_set(folder):
    data = build(folder)
    twin = build(folder)
    passes = [one_pass(data) for _ in range(3)]
    assert len({tuple(own) for own in passes}) == 3
    assert [starts(twin.__getitems__(range(6))) for _ in range(3)] == passes
    assert one_pass(build(folder, seed=1)) != passes[0]
    data.set_epoch(1)
    assert one_pass(data) == one_pass(data) == passes[1]


def test_a_saved_state_or_a_copy_goes_on_with_the_same_draws(folder):
    data = build(folder)
    resumed = build(folder)
    data.__getitems__([0, 0, 3])
    resumed.load_state_dict(json.loads(json.dumps(data.state_dict())))
    copy = pickle.loads(pickle.dumps(data))
    assert one_pass(data) == one_pass(resumed) == one_pass(copy) != one_pass(build(folder))
    with pytest.raises(ValueError, match="6 items"):
        build(folder, dataset_size=9).load_state_dict(data.state_dict())
    with pytest.raises(ValueError, match="upgrade"):
        resumed.load_state_dict({**data.state_dict(), "version": 2})


@pytest.mark.parametrize(("method", "persistent"), [("fork", False), ("fork", True), ("spawn", True)])
def test_workers_give_the_passes_of_a_lone_process(folder, method, persistent):
    data = build(folder)
    twin = build(folder)
    assert one_pass(data) == one_pass(twin)
    workers = {"num_workers": 2, "multiprocessing_context": method, "persistent_workers": persistent}
    loader = torch.utils.data.DataLoader(data, batch_size=2, **workers)
    for epoch in [None, None, 7]:
        if epoch is not None:
            data.set_epoch(epoch)
            twin.set_epoch(epoch)
        assert [int(start) for batch in loader for start in batch.states[:, 0, 0]] == one_pass(twin)
    assert data.state_dict() == twin.state_dict()


class Doubled(spirl.GlobalSplitVideoDataset):
    def __getitem__(self, index):
        item = super().__getitem__(index)
        item.states = 2 * item.states
        return item


def test_the_loader_gives_the_same_batches_from_threads_and_from_workers(folder):
    def batches(cls):
        data = build(folder, cls, {**CROP, "split": EVERYTHING})
        data.n_worker = 2
        loader = data.get_data_loader(batch_size=4, n_repeat=2)
        return torch.stack([batch.states for _ in range(2) for batch in loader])

    plain = batches(spirl.GlobalSplitVideoDataset)
    assert plain.shape == (4, 4, 4, 3)
    assert len(plain.unique(dim=0)) == 4
    assert torch.equal(batches(Doubled), 2 * plain)


def test_repeats_stay_fresh_when_the_script_sets_each_epoch(folder):
    data = build(folder)
    passes = []
    for epoch in range(2):
        data.set_epoch(epoch)
        passes += [batch.states for batch in data.get_data_loader(batch_size=6, n_repeat=2)]
    assert len(torch.stack(passes).unique(dim=0)) == 4


def test_a_subclass_that_never_calls_the_constructor_has_a_loader():
    class Own(spirl.Dataset):
        def __init__(self):
            self.device = "cpu"
            self.shuffle = True
            self.n_worker = 0

        def __len__(self):
            return 8

        def __getitem__(self, index):
            return AttrDict(states=np.array([index]))

    first, second = (batch.states[:, 0].tolist() for batch in Own().get_data_loader(8, 2))
    assert first != second
    assert sorted(first) == sorted(second) == list(range(8))


def test_a_subclass_may_supply_whole_trajectories_with_arrays_of_its_own(folder):
    class WithIds(spirl.VideoDataset):
        def _get_raw_data(self, index):
            return AttrDict(super()._get_raw_data(index), ids=2**40 + np.arange(40))

    item = build(folder, WithIds)[0]
    assert_array_equal(item.ids, 2**40 + item.states[:, 0].astype(np.int64), strict=True)


HONOURED = [
    "__getitem__",
    "__len__",
    "_filter_filenames",
    "_get_filenames",
    "_get_raw_data",
    "_get_subsampler",
    "_load_h5_files",
    "_split_with_percentage",
    "_subsample_data",
]
REFUSED = [
    "_crop_rand_subseq",
    "_get_samples_per_file",
    "_load_data",
    "_maybe_pad",
    "_preprocess_images",
    "_randomize_length",
    "_sample_max_len_video",
]


@pytest.mark.parametrize("base", [spirl.GlobalSplitVideoDataset, spirl.PreloadGlobalSplitVideoDataset])
@pytest.mark.parametrize("name", HONOURED)
def test_an_override_is_called(folder, base, name):
    calls = []

    def method(self, *arguments):
        calls.append(name)
        return getattr(base, name)(self, *arguments)

    spec = {**CROP, "split": EVERYTHING, "subsampler": spirl.FixedFreqSubsampler, "subsample_args": {"n_skip": 1}}
    data = build(folder, type("Own", (base,), {name: method, "__module__": __name__}), spec)
    data.n_worker = 0
    assert [batch.states.shape for batch in data.get_data_loader(6, 1)] == [(6, 4, 3)]
    assert calls


@pytest.mark.parametrize("name", REFUSED)
def test_an_override_that_would_be_ignored_is_refused(folder, name):
    with pytest.raises(ValueError, match=f"Own overrides {name}"):
        build(folder, type("Own", (spirl.PreloadVideoDataset,), {name: print, "__module__": __name__}))


def test_changing_the_files_after_construction_is_refused(folder):
    data = build(folder)
    data.filenames *= 2
    with pytest.raises(ValueError, match="after construction"):
        data[0]


def test_generated_items_are_fresh_in_training_and_fixed_otherwise(folder):
    spec = {"max_seq_len": 3, "state_dim": 2, "n_actions": 1}
    train, val = (build(folder, spirl.RandomVideoDataset, spec, phase) for phase in ["train", "val"])
    assert not np.array_equal(train[5].states, train[5].states)
    assert_array_equal(val[5].images, np.random.RandomState(5).rand(3, 3, 8, 8).astype(np.float32))
    assert (train.crop_subseq, train.randomize_length, train.subsampler) == (False, False, None)
