"""The drop-ins when an item fails, and when their files change behind a pickle."""

import pickle
import shutil

import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

import epifeed
from epifeed import _feed
from epifeed.compat import spirl
from epifeed.compat.diffusion_policy import ReplayBuffer, SequenceSampler
from epifeed.compat.spirl import AttrDict
from epifeed.compat.vimpac import VideoTokenDataset
from support.writers.hdf5s import trajectory, write_spirl
from support.writers.lmdbs import videos, write_lmdb
from support.writers.zarrs import pattern, write_buffer


def record(folder, numbers):
    write_spirl(folder / "train/a.h5", [trajectory(number, 40) for number in numbers])


def trajectories(folder, cls=spirl.VideoDataset):
    settings = AttrDict(dataset_spec=AttrDict(crop_rand_subseq=True, subseq_len=4), device="cpu")
    return cls(folder, settings, "train", shuffle=False, resolution=8)


class WithOwnItems(spirl.VideoDataset):
    def __getitem__(self, index):
        return super().__getitem__(index)


def fail_once_at(data, first):
    """Makes the batch that begins with this trajectory fail, after it has been read."""
    translate = data._translate
    failures = [MemoryError]

    def failing(batch, keys):
        if failures and batch["states"][0, 0, 0] // 100 == first:
            raise failures.pop()
        return translate(batch, keys)

    data._translate = failing


@pytest.mark.parametrize("cls", [spirl.VideoDataset, WithOwnItems])
def test_spirls_loader_goes_on_with_the_batch_that_failed(tmp_path, cls):
    record(tmp_path, range(6))
    sound = trajectories(tmp_path, cls)
    failing = trajectories(tmp_path, cls)
    sound.n_worker = failing.n_worker = 0
    fail_once_at(failing, 2)
    batches = iter(failing.get_data_loader(2, 2))
    first = next(batches)
    with pytest.raises(MemoryError):
        next(batches)
    expected = [batch["states"] for batch in sound.get_data_loader(2, 2)]
    assert_array_equal([batch["states"] for batch in [first, *batches]], expected)


def test_an_item_that_fails_is_not_counted_as_fetched(tmp_path):
    record(tmp_path, range(3))
    data = trajectories(tmp_path)
    fail_once_at(data, 1)
    data[0]
    with pytest.raises(MemoryError):
        data.__getitems__([1, 1, 2])
    assert data.state_dict()["counts"] == [1, 0, 0]


@pytest.mark.parametrize("numbers", [range(4), range(2), range(3, 6)], ids=["grown", "shrunk", "replaced"])
def test_a_pickle_of_changed_trajectories_is_refused(tmp_path, numbers):
    record(tmp_path, range(3))
    pickled = pickle.dumps(trajectories(tmp_path))
    record(tmp_path, numbers)
    with pytest.raises(epifeed.Error, match=r"a\.h5: .*changed"):
        pickle.loads(pickled)[0]


def test_a_pickle_of_replaced_tokens_is_refused(tmp_path):
    path = write_lmdb(tmp_path / "tokens", videos([5, 6]))
    pickled = pickle.dumps(VideoTokenDataset([path], num_frames=3))
    shutil.rmtree(path)
    write_lmdb(path, videos([5, 6], variant=1))
    with pytest.raises(epifeed.Error, match=r"tokens: .*changed"):
        pickle.loads(pickled)[0]


def test_a_pickled_sampler_outlives_added_episodes_but_not_replaced_ones(tmp_path):
    def write(lengths, action):
        shutil.rmtree(tmp_path / "b.zarr", ignore_errors=True)
        return write_buffer(tmp_path / "b.zarr", lengths, {"action": action})

    action = pattern((12, 2))
    pickled = pickle.dumps(SequenceSampler(ReplayBuffer.create_from_path(write([4, 5], action[:9])), 2))
    write([4, 5, 3], action)
    assert_array_equal(pickle.loads(pickled).sample_sequence(3)["action"], action[4:6])
    for lengths, values in [([5, 4], action[:9]), ([4], action[:4]), ([4, 5], np.negative(action[:9]))]:
        write(lengths, values)
        with pytest.raises(epifeed.Error, match=r"b\.zarr: .*changed"):
            pickle.loads(pickled).sample_sequence(0)


def test_a_spawned_workers_sampler_notices_a_row_that_is_not_compared(tmp_path, monkeypatch):
    path = write_buffer(tmp_path / "b.zarr", [500, 500], {"action": np.ones((1000, 2))}, chunks=(100, 2))
    monkeypatch.setattr(_feed, "is_spawning", lambda: True)
    pickled = pickle.dumps(SequenceSampler(ReplayBuffer.create_from_path(path), 2))
    root = zarr.open(str(path))
    root["data/action"].append(np.ones((100, 2)))
    root["meta/episode_ends"].append([1100])
    assert_array_equal(pickle.loads(pickled).sample_sequence(0)["action"], np.ones((2, 2)))
    root["data/action"][0] = 7
    with pytest.raises(epifeed.Error, match=r"b\.zarr.*changed"):
        pickle.loads(pickled).sample_sequence(0)
