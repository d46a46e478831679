"""The block shuffle: what it keeps of a shuffle, what it gives up."""

import itertools
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import epifeed
from support.samples import anchors, fingerprints
from support.shuffles import ROWS, STEPS, rows, write_counter
from support.writers.mixtures import STORED, mixed, places, write_mixture


@pytest.fixture(scope="module")
def counter(tmp_path_factory):
    return write_counter(tmp_path_factory.mktemp("counter"))


def first_steps(count):
    return {"episodes": [0], "anchors": {"drop_last": STEPS - count}}


@pytest.mark.parametrize(("size", "lanes"), [(1, 1), (1, 7), (7, 1), (4, 4), (5, 3), (64, 256), (1000, 2)])
def test_every_length_is_permuted(counter, size, lanes):
    for count in [1, 2, 3, 11, 12, 13, 15, 16, 17, 63, 64, 65, 257, 400]:
        order = rows(counter, {"size": size, "blocks": lanes}, count, first_steps(count), seed=size)
        assert_array_equal(np.sort(order), np.arange(count))


def test_the_defaults_are_256_blocks_of_64(counter):
    order = rows(counter, {})
    assert_array_equal(order, rows(counter, {"size": 64, "blocks": 256}))
    assert_array_equal(np.sort(order), np.arange(ROWS))


def test_no_two_seeds_or_epochs_share_an_order(counter):
    orders = [rows(counter, {}, epoch, seed=seed) for seed, epoch in itertools.product([0, 1], repeat=2)]
    assert all(np.count_nonzero(a == b) < 30 for a, b in itertools.combinations(orders, 2))


def test_a_lane_goes_through_one_block_at_a_time_in_a_shuffled_order(counter):
    lane = rows(counter, {"size": 20, "blocks": 16})[3::16]
    runs = np.split(lane, np.flatnonzero(np.abs(np.diff(lane)) >= 20) + 1)
    whole = [run for run in runs if len(run) == 20 and np.ptp(run) == 19]
    assert len(whole) > 0.98 * len(lane) / 20
    assert len({tuple(run - run.min()) for run in whole}) > 0.98 * len(whole)
    assert abs(np.corrcoef(np.arange(len(whole)), [run[0] for run in whole])[0, 1]) < 0.1


def test_the_cuts_move_with_the_epoch(counter):
    def cut(epoch):
        order = rows(counter, {"size": 20, "blocks": 1}, epoch, {"episodes": list(range(10))})
        return np.bincount(
            [run.min() % 20 for run in np.split(order, np.flatnonzero(np.abs(np.diff(order)) >= 20) + 1)]
        ).argmax()

    assert len({cut(epoch) for epoch in range(20)}) > 8


def test_every_sample_is_as_likely_to_come_early_as_late(counter):
    loader = epifeed.Loader(counter, {"block_shuffle": {"size": 8, "blocks": 4}, **first_steps(101)}, 101)
    positions = np.array([np.argsort(batch["row"]) for _ in range(2000) for batch in loader])
    assert_allclose(positions.mean(0), 50, atol=4)


def test_a_block_goes_to_one_rank_if_the_lanes_are_a_multiple_of_a_global_step(counter):
    def changes_of_rank(lanes):
        owner = np.empty(ROWS, int)
        for rank in range(4):
            owner[rows(counter, {"size": 64, "blocks": lanes}, batch_size=50, rank=rank, world_size=4)] = rank
        return np.count_nonzero(np.diff(owner))

    assert changes_of_rank(400) < ROWS / 64 < changes_of_rank(250) / 10


def test_an_unshuffled_loader_ignores_it(counter):
    assert_array_equal(rows(counter, {}, shuffle=False), np.arange(ROWS))


@pytest.mark.parametrize(
    "settings", [{"engine": "wasm"}, {"threads": 5, "cache_bytes": 0}, {"cache_bytes": 20_000}], ids=str
)
def test_it_changes_the_order_and_no_sample(source, settings):
    path, recipe = source
    uniform = list(epifeed.Loader(path, recipe, seed=3))
    recipe = {**recipe, "block_shuffle": {"size": 6, "blocks": 4}}
    blocked = list(epifeed.Loader(path, recipe, 5, seed=3, **settings))
    assert anchors(uniform) != anchors(blocked) == anchors(epifeed.Loader(path, recipe, seed=3))
    assert sorted(fingerprints(blocked)) == sorted(fingerprints(uniform))


def test_a_state_loads_into_another_world_and_batch_size(counter):
    stopped = epifeed.Loader(counter, {"block_shuffle": {}}, 1001, rank=1, world_size=3)
    list(itertools.islice(stopped, 100))
    resumed = [epifeed.Loader(counter, {"block_shuffle": {}}, 50, rank=rank, world_size=2) for rank in range(2)]
    for rank in resumed:
        rank.load_state_dict(json.loads(json.dumps(stopped.state_dict())))
    rest = np.concatenate([batch["row"] for step in zip(*resumed, strict=True) for batch in step])
    assert_array_equal(rest, rows(counter, {})[300_300:])


@pytest.mark.parametrize("other", [None, {"size": 32}, {"blocks": 128}], ids=str)
def test_the_state_of_another_shuffle_is_refused(counter, other):
    state = epifeed.Loader(counter, {"block_shuffle": {}}).state_dict()
    with pytest.raises(epifeed.Error, match="block_shuffle"):
        epifeed.Loader(counter, {"block_shuffle": other}).load_state_dict(state)


def test_a_mixture_keeps_its_interleaving_and_its_samples(tmp_path):
    folder = write_mixture(tmp_path)
    small = {"size": 4, "blocks": 2}
    uniform, blocked = (places(epifeed.Loader(folder, mixed(block_shuffle=shuffle))) for shuffle in [None, small])
    assert uniform != blocked
    assert [place[0] for place in blocked] == [place[0] for place in uniform]
    assert sorted(blocked) == STORED


def test_episode_weights_take_numpys_numbers_as_keys(counter):
    weights = dict(zip(np.arange(2), np.array([0.0, 1.0]), strict=True))
    order = rows(counter, {}, keys={"episodes": [0, 1], "episode_weights": weights})
    assert_array_equal(np.bincount(order), np.repeat([0, 2], STEPS))


def test_weighted_episodes_keep_their_counts(counter):
    keys = {"episodes": [0, 1, 2], "episode_weights": {0: 2, 2: 0}}
    order = rows(counter, {"size": 16, "blocks": 4}, keys=keys)
    assert_array_equal(np.bincount(order, minlength=3 * STEPS), np.repeat([2, 1, 0], STEPS))
    assert np.mean(np.abs(order[4:] - order[:-4]) < 16) > 0.8


@pytest.mark.parametrize(
    ("shuffle", "named"),
    [
        ({"size": 0}, "block_shuffle.*above 0"),
        ({"blocks": 0}, "block_shuffle.*above 0"),
        ({"size": -1}, "size"),
        ({"block": 4}, "blocks"),
        (True, "block_shuffle"),
    ],
    ids=str,
)
def test_a_wrong_setting_is_refused(counter, shuffle, named):
    with pytest.raises(ValueError, match=named):
        epifeed.Loader(counter, {"block_shuffle": shuffle})
