"""Mixtures of datasets and weighted episodes: which samples come when, and what they hold."""

import collections
import itertools
import json
import pickle
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import epifeed
from support.manual import blocks, run_commands, run_page
from support.processes import run_python
from support.samples import anchors, fingerprint, fingerprints
from support.writers.lerobot import FRONT, TASKS, write_lerobot
from support.writers.mixtures import (
    ABSENT,
    ACTIONS,
    EPISODES,
    RATES,
    SIZES,
    STORED,
    alone,
    mixed,
    places,
    write_mixture,
)
from support.writers.videos import numbers_shown
from support.writers.zarrs import pattern, write_buffer

WINDOW = 10_000
WEIGHTS = [5, 3, 2]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_mixture(tmp_path_factory.mktemp("mixture"))


@pytest.fixture
def loader(folder):
    """Makes loaders of the weighted mixture. The random crop shows a sample that has the wrong draws."""
    recipe = mixed(WEIGHTS, epoch_samples=70)
    return lambda batch_size=6, **options: epifeed.Loader(folder, recipe, batch_size, **{"seed": 11, **options})


def at_epoch(feed, epoch):
    feed.set_epoch(epoch)
    return feed


def epochs(loader, count):
    return [batch for _ in range(count) for batch in loader]


def interleave(loaders):
    return [batch for step in zip(*loaders, strict=True) for batch in step]


def window_counts(chosen, width):
    """How many are true in each stretch of this width."""
    running = np.concatenate([[0], np.cumsum(chosen)])
    return running[width:] - running[:-width]


@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize("epoch_samples", [None, 7_001, 25_000])
@pytest.mark.parametrize("weights", [WEIGHTS, [1, 1, 1], [0.9, 0.07, 0.03], [np.e, 1, np.pi]], ids=str)
def test_every_ten_thousand_consecutive_samples_keep_the_weights(folder, weights, epoch_samples, shuffle):
    loader = epifeed.Loader(folder, mixed(weights, ["action"], epoch_samples=epoch_samples), 1000, 3, shuffle)
    length = epoch_samples or sum(SIZES)
    order = np.concatenate([batch["dataset_index"] for batch in epochs(loader, -(-3 * WINDOW // length))])
    assert (len(order) % length, order.dtype) == (0, np.int64)
    for dataset, share in enumerate(np.divide(weights, sum(weights))):
        assert np.abs(window_counts(order == dataset, WINDOW) / (share * WINDOW) - 1).max() < 0.01
        for width in [1, 32, 777, WINDOW]:
            assert np.abs(window_counts(order == dataset, width) - share * width).max() <= 4


@pytest.mark.parametrize(("world_size", "batch_size"), [(2, 1), (8, 1), (4, 2)])
def test_each_rank_meets_every_dataset(folder, world_size, batch_size):
    recipe = mixed([2, 1, 1], ["action"], epoch_samples=8000)
    for rank in range(world_size):
        loader = epifeed.Loader(folder, recipe, batch_size, rank=rank, world_size=world_size)
        counts = np.bincount([dataset for dataset, _, _ in places(loader)])
        assert_allclose(counts / counts.sum(), [0.5, 0.25, 0.25], atol=0.06)


def test_weights_are_relative(folder):
    small, large = (epifeed.Loader(folder, mixed(weights, ["action"])) for weights in [[0.5, 0.25, 0.25], [8, 4, 4]])
    assert places(small) == places(large)


def test_without_weights_an_epoch_has_every_sample_once(folder):
    loader = epifeed.Loader(folder, mixed(), 16)
    orders = [places(at_epoch(loader, epoch)) for epoch in [0, 1, 2**64 - 1]]
    assert [sorted(order) for order in orders] == 3 * [STORED]
    assert (len(loader), len(set(map(tuple, orders)))) == (6, 3)


def test_ranks_that_evaluate_get_every_sample_once(folder):
    ranks = [epifeed.Loader(folder, mixed(), 7, rank=rank, world_size=4, each_once=True) for rank in range(4)]
    assert sorted(place for rank in ranks for place in places(rank)) == STORED


def test_unshuffled_and_unweighted_datasets_come_one_after_another(folder):
    loader = epifeed.Loader(folder, mixed(), shuffle=False)
    assert places(loader) == places(loader) == STORED


def test_unshuffled_and_weighted_datasets_each_keep_their_stored_order(loader):
    order = places(epochs(loader(shuffle=False), 4))
    for dataset in range(3):
        own, stored = ([place for place in some if place[0] == dataset] for some in (order, STORED))
        assert own == list(itertools.islice(itertools.cycle(stored), len(own)))


def test_a_dataset_goes_through_all_of_its_samples_in_a_fresh_order_each_round(loader):
    order = places(epochs(loader(), 9))
    for dataset, size in enumerate(SIZES):
        turns = [[at for at, place in enumerate(order) if place == own] for own in STORED if own[0] == dataset]
        rounds = np.array([positions[:5] for positions in turns]).T
        assert rounds.shape == (5, size)
        # Each 16 positions are reordered among themselves, so two rounds can overlap by that much.
        assert np.all(rounds.max(1)[:-1] < rounds.min(1)[1:] + 16)
        assert np.abs(np.corrcoef(rounds) - np.eye(5)).max() < 0.7


def test_the_length_of_an_epoch_only_cuts_the_stream(folder):
    short, long = (epifeed.Loader(folder, mixed(WEIGHTS, ["action"], epoch_samples=n), 16) for n in [37, 185])
    assert (len(short), len(long)) == (3, 12)
    for _ in range(3):
        assert sorted(places(epochs(short, 5))) == sorted(places(long))


def test_two_datasets_of_one_size_have_their_own_orders(folder):
    order = places(epifeed.Loader(folder, {"fields": {"act": {}}, "datasets": 2 * [{"path": "arm.zarr"}]}))
    first, second = ([place[1:] for place in order if place[0] == dataset] for dataset in range(2))
    assert sorted(first) == sorted(second)
    assert first != second


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=str)
def test_a_mixed_sample_is_that_of_its_dataset_alone(folder, weights):
    recipe = mixed(weights)
    recipe["fields"]["front"]["crop"] = centre = {"mode": "center", "size": [7, 9]}
    expected = {}
    for dataset in range(3):
        path, own = alone(dataset)
        own["fields"].get("front", {})["crop"] = centre
        for item in epifeed.Dataset(folder / path, own):
            absent = {f"{name}_is_absent": np.bool_(name in ABSENT[dataset]) for name in ["front", "wrist"]}
            blank = {
                "front": np.zeros((7, 9, 3), np.uint8),
                "wrist": np.zeros((2, 3, 5, 6), np.uint8),
                "wrist_is_pad": np.ones(2, bool),
                "task": "",
            }
            whole = {**blank, **absent, **item, "dataset_index": np.int64(dataset)}
            expected[dataset, int(item["episode_index"]), int(item["frame_index"])] = fingerprint(whole)
    batches = epochs(epifeed.Loader(folder, recipe, 13), 3)
    assert set(places(batches)) == set(STORED)
    assert fingerprints(batches) == [expected[place] for place in places(batches)]


def test_each_dataset_has_its_own_rate_statistics_and_tasks(folder):
    samples = iter(epifeed.Dataset(folder, mixed(None, ["action"])))
    for dataset, (stored, lengths) in enumerate(zip(ACTIONS, EPISODES, strict=True)):
        scaled = 2 * (stored - stored.min(0)) / np.ptp(stored, axis=0) - 1
        scaled = np.pad(scaled, [(0, 0), (0, 8 - stored.shape[1])])
        for number, rows in zip(lengths, np.split(scaled, np.cumsum(list(lengths.values()))[:-1]), strict=True):
            for step in range(len(rows)):
                sample = next(samples)
                steps = step + np.arange(3) * RATES[dataset] // 10
                assert_allclose(sample["action"], rows[np.minimum(steps, len(rows) - 1)], atol=1e-5)
                assert_array_equal(sample["action_is_pad"], steps >= len(rows))
                assert sample["action_mask"].sum() == stored.shape[1]
                assert sample["task"] == (TASKS[number % 3] if dataset == 1 else "")


def test_normalising_goes_by_the_dataset(folder):
    data = epifeed.Dataset(folder, mixed(None, ["action"]))
    for dataset, stored in enumerate(ACTIONS):
        action = data[sum(SIZES[:dataset])]["action"][0]
        assert_allclose(data.unnormalize("action", action, dataset=dataset), stored[0], atol=1e-3)
        assert_allclose(data.normalize("action", stored[0], dataset=dataset), action[: stored.shape[1]], atol=1e-5)


def test_a_datasets_keys_override_the_shared_ones(folder):
    own = {0: {"episodes": [2], "anchors": {"drop_last": 15}}, 2: {"episodes": [5]}}
    recipe = mixed(None, ["action"], own, episodes=[1], anchors={"drop_first": 4})
    recipe["datasets"][1]["fields"]["action"] = {"stats": {"min": -1, "max": 1}}
    (batch,) = epifeed.Loader(folder, recipe, shuffle=False)
    steps = {(0, 2): range(5), (1, 1): range(4, 6), (2, 5): range(4, 8)}
    assert places([batch]) == [(*episode, step) for episode, some in steps.items() for step in some]
    assert_allclose(batch["action"][5, 0, :4], ACTIONS[1][9 + 4], atol=1e-4)


@pytest.mark.parametrize("cache_bytes", [0, 40_000, None])
def test_videos_of_two_datasets_are_not_confused_in_the_cache(clips, tmp_path, cache_bytes):
    write_lerobot(tmp_path / "robot", lengths={5: 9, 6: 6})
    datasets = [{"path": str(clips)}, {"path": "robot", "fields": {"video": {"from": FRONT}}}]
    recipe = {"fields": {"video": {"resize": [32, 32]}}, "datasets": datasets}
    for batch in epochs(epifeed.Loader(tmp_path, recipe, 5, threads=3, cache_bytes=cache_bytes), 2):
        assert_array_equal(numbers_shown(batch["video"]), 100 * batch["episode_index"] + batch["frame_index"])
        assert_array_equal(batch["dataset_index"], batch["episode_index"] >= 5)


def test_a_path_may_be_absolute_or_start_at_home(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(folder))
    own = {0: {"path": str(folder / "arm.zarr")}, 1: {"path": "~/robot/"}, 2: {"path": "deep/sim.hdf5"}}
    (tmp_path / "deep").mkdir()
    shutil.copy(folder / "sim.hdf5", tmp_path / "deep")
    assert fingerprints(epifeed.Loader(tmp_path, mixed(own=own))) == fingerprints(epifeed.Loader(folder, mixed()))


def test_a_sample_that_comes_again_gets_fresh_draws(tmp_path):
    write_buffer(tmp_path / "b.zarr", [3, 2], {"image": pattern((5, 60, 60, 3), np.uint8)})
    fields = {f"crop_{n}": {"from": "image", "crop": {"mode": "random", "size": [2, 2]}} for n in range(3)}
    datasets = [{"path": "b.zarr", "weight": 1}, {"path": "b.zarr", "weight": 2, "episode_weights": {0: 5}}]
    recipe = {"fields": fields, "datasets": datasets, "epoch_samples": 101}
    ranks = [epifeed.Loader(tmp_path, recipe, 20, rank=rank, world_size=2) for rank in range(2)]
    batches = interleave(ranks) + interleave(ranks)
    crops = fingerprints([{name: batch[name] for name in [*fields, "frame_index"]} for batch in batches])
    assert len(set(crops)) == len(crops) == 240


def test_the_seed_moves_the_order_and_the_batch_size_only_cuts_it(loader):
    assert fingerprints(loader(1)) == fingerprints(loader(17)) == fingerprints(loader(1000))
    assert places(loader(seed=12)) != places(loader())


def test_any_epoch_can_be_gone_to(loader):
    running = loader()
    passes = [fingerprints(running) for _ in range(4)]
    assert [fingerprints(at_epoch(running, epoch)) for epoch in [3, 1, 2, 0]] == [passes[e] for e in [3, 1, 2, 0]]
    for epoch in [2**32, 2**63, 2**64 - 1]:
        counts = collections.Counter(dataset for dataset, _, _ in places(at_epoch(running, epoch)))
        assert_allclose([counts[dataset] for dataset in range(3)], [35, 21, 14], atol=2)


@pytest.mark.parametrize(("old", "new"), [((1, 5), (3, 2)), ((4, 2), (1, 7)), ((2, 3), (5, 4))], ids=str)
def test_a_state_loads_into_another_world_and_batch_size(loader, old, new):
    stopped, resumed = ([loader(size, rank=r, world_size=world) for r in range(world)] for world, size in (old, new))
    before = interleave([list(itertools.islice(at_epoch(rank, 5), 3)) for rank in stopped])
    for rank in resumed:
        rank.load_state_dict(json.loads(json.dumps(stopped[-1].state_dict())))
    unbroken = at_epoch(loader(), 5)
    assert fingerprints(before + interleave(resumed))[:70] == fingerprints(unbroken)
    assert fingerprints(interleave(resumed))[:70] == fingerprints(unbroken)


def test_an_epoch_of_a_trillion_samples_is_resumed_near_its_end(folder):
    far, near = (epifeed.Loader(folder, mixed(WEIGHTS, ["action"], epoch_samples=n)) for n in [10**12, 160])
    far.load_state_dict({**far.state_dict(), "position": 10**12 - 160})
    assert sorted(places(far)) == sorted(places(at_epoch(near, 10**12 // 160 - 1)))


def test_a_pickled_loader_goes_on_where_it_was(loader, tmp_path, monkeypatch):
    running = at_epoch(loader(), 2)
    batches = iter(running)
    next(batches)
    monkeypatch.chdir(tmp_path)
    assert fingerprints(pickle.loads(pickle.dumps(running))) == fingerprints(batches)


def test_the_resolved_recipe_gives_the_same_samples_where_the_datasets_have_moved(folder, loader, tmp_path):
    first = loader()
    recipe = json.loads(json.dumps(first.recipe))
    for dataset, stored in zip(recipe["datasets"], ACTIONS, strict=True):
        assert_array_equal(dataset["fields"]["action"]["stats"]["max"], stored.max(0))
    moved = epifeed.Loader(shutil.copytree(folder, tmp_path / "moved"), recipe, seed=11)
    moved.load_state_dict(first.state_dict())
    assert fingerprints(moved) == fingerprints(first)


def test_an_unweighted_dataset_is_its_datasets_end_to_end(folder):
    data = at_epoch(epifeed.Dataset(folder, mixed(), seed=11), 2)
    batches = list(at_epoch(epifeed.Loader(folder, mixed(), seed=11), 2))
    items = dict(zip(STORED, map(fingerprint, data), strict=True))
    assert fingerprints(batches) == [items[place] for place in places(batches)]


@pytest.mark.parametrize(
    "recipe",
    [mixed(WEIGHTS), mixed(epoch_samples=50), mixed(own={1: {"episode_weights": {2: 3}}})],
    ids=["weight", "epoch_samples", "episode_weights"],
)
def test_a_weighted_dataset_is_the_epochs_order(folder, recipe):
    data = epifeed.Dataset(folder, recipe, seed=11)
    loader = epifeed.Loader(folder, recipe, seed=11)
    for epoch in [0, 3]:
        copy = pickle.loads(pickle.dumps(at_epoch(data, epoch)))
        assert list(map(fingerprint, copy)) == fingerprints(at_epoch(loader, epoch))


def test_a_dataloader_with_workers_keeps_the_weights(folder):
    script = """
        import sys, epifeed, torch
        from support.samples import fingerprints
        from support.writers.mixtures import mixed
        recipe = mixed([5, 3, 2], epoch_samples=70)
        data, loader = epifeed.Dataset(sys.argv[1], recipe), epifeed.Loader(sys.argv[1], recipe)
        workers = torch.utils.data.DataLoader(data, 8, shuffle=True, num_workers=2, persistent_workers=True)
        for epoch in range(2):
            data.set_epoch(epoch)
            batches = list(workers)
            assert sorted(fingerprints(batches)) == sorted(fingerprints(loader))
            print(*torch.cat([batch["dataset_index"] for batch in batches]).bincount().tolist())
    """
    assert_allclose(list(map(int, run_python(script, folder).split())), 2 * [35, 21, 14], atol=2)


@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize("weights", [{0: 3}, {1: 40, 3: 0.25}, {0: 0, 2: 0.001}, {0: 2, 1: 2, 2: 2, 3: 2}], ids=str)
def test_a_sample_comes_as_often_as_its_episodes_weight_says(buffer, weights, shuffle):
    recipe = {"fields": {"action": {}}, "episode_weights": weights}
    loader = epifeed.Loader(buffer, recipe, 61, shuffle=shuffle)
    stored = anchors(epifeed.Loader(buffer, shuffle=False))
    expected = np.array([weights.get(episode, 1) for episode, _ in stored], float)
    expected /= expected.mean()
    rounds = [collections.Counter(anchors(loader)) for _ in range(400)]
    counts = np.array([[one[anchor] for anchor in stored] for one in rounds])
    assert_array_equal(counts.sum(1), 61)
    assert np.all((np.floor(expected) <= counts) & (counts <= np.ceil(expected)))
    assert_allclose(counts.mean(0), expected, atol=0.1)


def test_episode_weights_go_by_stored_number_and_leave_the_datasets_weights_alone(folder):
    recipe = mixed(WEIGHTS, ["action"], {2: {"episode_weights": {"5": 3}}}, epoch_samples=23_000)
    order = places(epifeed.Loader(folder, recipe, 1000))
    counts = collections.Counter((dataset, episode) for dataset, episode, _ in order if dataset == 2)
    assert_allclose([counts[2, 2], counts[2, 5]], 4600 * np.array([15, 3 * 8]) / 39, rtol=0.01)


def test_a_lone_dataset_with_weights_has_no_dataset_index_and_needs_none_to_normalise(buffer):
    fields = {"action": {"normalize": "min-max"}}
    plain = epifeed.Dataset(buffer, {"fields": fields})
    weighted = epifeed.Dataset(buffer, {"fields": fields, "episode_weights": {0: 0, 2: 0, 3: 0}})
    assert set(map(fingerprint, weighted)) == {fingerprint(plain[26])}
    assert_array_equal(weighted.normalize("action", [1, 2]), plain.normalize("action", [1, 2]))


def test_the_pages_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(write_mixture(tmp_path / "data").parent)
    page = "docs/guides/mixtures.md"
    (tmp_path / "mixture.toml").write_text(*blocks(page, "toml"))
    run_page(page)
    run_commands(blocks(page, "sh")[0])
    assert (tmp_path / "sheet.png").exists()


def test_datasets_switch_shared_keys_off_and_keep_horizons_of_their_own(tmp_path, monkeypatch):
    monkeypatch.chdir(write_mixture(tmp_path / "data").parent)
    switched = {
        "split": {"validation": 0.25, "part": "train"},
        "fields": {"wrist": {"flip": "vertical", "resize": [96, 96]}},
        "datasets": [
            {"path": "robot", "fields": {"wrist": {"from": "observation.images.wrist"}}},
            {"path": "sim.hdf5", "split": False, "fields": {"wrist": {"from": "obs/wrist", "flip": False}}},
        ],
    }
    chunk = {"seconds": {"start": 0.0, "stop": 0.4, "rate": 20}, "between": "linear", "length": 8, "width": 8}
    shorter = {"from": "actions", "seconds": {"start": 0.0, "stop": 0.2, "rate": 20}}
    datasets = [{"path": "robot"}, {"path": "sim.hdf5", "fps": 30, "fields": {"action": shorter}}]
    assert [len(episodes) for episodes in epifeed.Dataset("data", switched).episodes] == [3, 2]
    rates = epifeed.Dataset("data", {"fields": {"action": chunk}, "datasets": datasets})
    first, second = rates[0], rates[SIZES[1]]
    assert first["action"].shape == second["action"].shape == (8, 8)
    assert (first["action_is_pad"].tolist(), second["action_is_pad"].tolist()) == (
        [False] * 8,
        [False] * 4 + [True] * 4,
    )
