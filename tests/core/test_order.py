"""Which samples come when: the shuffle, epochs, ranks and resuming."""

import itertools
import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import epifeed
from support.samples import anchors, fingerprint, fingerprints
from support.writers.videos import numbers_shown
from support.writers.zarrs import write_buffer

STORED = [(episode, step) for episode, length in enumerate([26, 1, 13, 21]) for step in range(length)]
CROPPED = {"fields": {"video": {"offsets": [-3, 0], "resize": [12, 12], "crop": {"mode": "random", "size": [7, 7]}}}}
COUNTED = 40_000


@pytest.fixture
def loader(clips):
    """Makes loaders of the videos. The random crop shows a sample that has the wrong epoch's draws."""
    return lambda batch_size=6, **options: epifeed.Loader(clips, CROPPED, batch_size, **{"seed": 11, **options})


@pytest.fixture(scope="module")
def counter(tmp_path_factory):
    """Episodes of 4 and of very many steps, each of which holds its own row number."""
    path = tmp_path_factory.mktemp("counter") / "b.zarr"
    return write_buffer(path, [4, COUNTED - 4], {"row": np.arange(COUNTED)}, chunks=(COUNTED,))


def at_epoch(feed, epoch):
    feed.set_epoch(epoch)
    return feed


def through_json(loader):
    return json.loads(json.dumps(loader.state_dict()))


def take(loader, count):
    return list(itertools.islice(loader, count))


def shuffled(counter, seed, epoch):
    return next(iter(at_epoch(epifeed.Loader(counter, batch_size=COUNTED, seed=seed), epoch)))["row"]


def interleave(loaders):
    """One pass of each rank, as the batches of a single loader."""
    return [batch for step in zip(*loaders, strict=True) for batch in step]


def test_unshuffled_samples_come_in_stored_order(loader):
    unshuffled = loader(shuffle=False)
    assert anchors(unshuffled) == anchors(unshuffled) == STORED


@pytest.mark.parametrize(("seed", "epoch"), [(0, 0), (5, 2), (2**64 - 1, 2**64 - 1)])
def test_an_epoch_shows_every_frame_once(clips, seed, epoch):
    batches = list(at_epoch(epifeed.Loader(clips, batch_size=9, seed=seed), epoch))
    assert anchors(batches) != sorted(anchors(batches)) == STORED
    shown = np.concatenate([numbers_shown(batch["video"]) for batch in batches])
    assert shown.tolist() == [100 * episode + step for episode, step in anchors(batches)]


def test_a_subset_keeps_stored_numbers_and_order(clips):
    subset = epifeed.Loader(clips, {"episodes": [3, 1, 3]}, shuffle=False)
    assert anchors(subset) == [anchor for anchor in STORED if anchor[0] in (1, 3)]


def test_the_batch_size_only_cuts_the_order(loader):
    assert fingerprints(loader(1)) == fingerprints(loader(17)) == fingerprints(loader(1000))


@pytest.mark.parametrize("engine", ["native", "wasm"])
@pytest.mark.parametrize("epoch", [0, 3])
def test_a_loader_deals_out_the_items_of_a_dataset(source, engine, epoch):
    data = at_epoch(epifeed.Dataset(*source, seed=11, engine=engine), epoch)
    items = dict(zip(STORED, map(fingerprint, data), strict=True))
    batches = list(at_epoch(epifeed.Loader(*source, batch_size=9, seed=11), epoch))
    assert fingerprints(batches) == [items[anchor] for anchor in anchors(batches)]


def test_indices_count_from_either_end(clips):
    data = epifeed.Dataset(clips)
    assert len(data) == 61
    assert [numbers_shown(data[index]["video"]) for index in (0, np.int8(26), -1, -61)] == [0, 100, 320, 0]
    for outside in (61, -62, 2**70):
        with pytest.raises(IndexError, match=str(outside)):
            data[outside]


@pytest.mark.parametrize(
    ("batch_size", "drop_last", "sizes"),
    [(25, False, [25, 25, 11]), (25, True, [25, 25]), (61, False, [61]), (61, True, [61]), (62, False, [61])],
)
def test_the_last_batch_is_short_or_dropped(loader, batch_size, drop_last, sizes):
    batches = loader(batch_size, drop_last=drop_last)
    assert len(batches) == len(sizes)
    for _ in range(2):
        assert [len(batch["video"]) for batch in batches] == sizes


def test_dropping_every_sample_is_warned_of(loader):
    with pytest.warns(epifeed.DataWarning, match="drop_last"):
        empty = loader(62, drop_last=True)
    assert (len(empty), list(empty)) == (0, [])


@pytest.mark.parametrize("drop_last", [False, True])
def test_passes_count_epochs_and_set_epoch_goes_to_any(loader, drop_last):
    running = loader(drop_last=drop_last)
    epochs = [fingerprints(running) for _ in range(3)]
    assert len(set(map(tuple, epochs))) == 3
    for epoch in (2, 2, 0, 1):
        assert fingerprints(at_epoch(running, epoch)) == epochs[epoch]


@pytest.mark.parametrize("taken", [1, 11])
def test_a_pass_that_was_left_early_counts_as_an_epoch(loader, taken):
    running = loader()
    take(running, taken)
    assert fingerprints(running) == fingerprints(at_epoch(loader(), 1))


def test_two_passes_of_one_loader_do_not_disturb_each_other(loader):
    running = loader()
    first = iter(running)
    head = [next(first)]
    second = iter(running)
    pairs = list(zip(first, second, strict=False))
    assert fingerprints(head + [batch for batch, _ in pairs]) == fingerprints(loader())
    assert fingerprints([batch for _, batch in pairs] + list(second)) == fingerprints(at_epoch(loader(), 1))


@pytest.mark.parametrize("seed", range(3))
def test_a_large_shuffle_has_no_structure(counter, seed):
    order = shuffled(counter, seed, 0)
    assert_array_equal(np.sort(order), np.arange(COUNTED))
    # In a 16 by 16 table of two independent quantities, chi-square is 225 give or take 21.
    for a, b in [(np.arange(COUNTED), order), (order, np.roll(order, 1))]:
        for cell in [lambda x: x * 16 // COUNTED, lambda x: x % 16]:
            counts = np.bincount(16 * cell(a) + cell(b), minlength=256)
            assert 120 < ((counts - counts.mean()) ** 2 / counts.mean()).sum() < 350


def test_no_two_seeds_or_epochs_share_an_order_or_its_neighbours(counter):
    orders = [shuffled(counter, seed, epoch) for seed, epoch in itertools.product([0, 1, 2**32], repeat=2)]
    for a, b in itertools.combinations(orders, 2):
        assert np.count_nonzero(a == b) < 10
        assert len(np.intersect1d(a[:-1] * COUNTED + a[1:], b[:-1] * COUNTED + b[1:])) < 10


def test_four_samples_come_in_all_orders_about_equally_often(counter):
    tiny = epifeed.Loader(counter, {"episodes": [0]})
    _, counts = np.unique([batch["row"] for _ in range(2400) for batch in tiny], axis=0, return_counts=True)
    assert len(counts) == 24
    assert 60 < counts.min() <= counts.max() < 145


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize(("world_size", "batch_size"), [(2, 4), (3, 7), (5, 1), (2, 30)])
def test_ranks_take_turns_in_one_order(loader, world_size, batch_size, drop_last):
    ranks = [loader(batch_size, rank=rank, world_size=world_size, drop_last=drop_last) for rank in range(world_size)]
    stride = world_size * batch_size
    steps = 61 // stride + (not drop_last)
    assert {len(rank) for rank in ranks} == {steps}
    for epoch in range(2):
        batches = interleave(ranks)
        whole = list(at_epoch(loader(), epoch))
        assert {len(batch["video"]) for batch in batches} == {batch_size}
        assert anchors(batches) == (2 * anchors(whole))[: steps * stride]
        assert fingerprints(batches)[:61] == fingerprints(whole)[: steps * stride]


def test_ranks_that_outnumber_the_samples_all_get_a_batch(clips):
    ranks = [epifeed.Loader(clips, {"episodes": [1]}, 2, rank=rank, world_size=3) for rank in range(3)]
    assert anchors(interleave(ranks)) == [(1, 0)] * 6


def test_the_rank_comes_from_torchrun_unless_it_is_given(loader, monkeypatch):
    alone = anchors(loader())
    second = anchors(loader(rank=1, world_size=3))
    for name, value in {"TORCHELASTIC_RUN_ID": "none", "RANK": "1", "WORLD_SIZE": "3"}.items():
        monkeypatch.setenv(name, value)
    assert anchors(loader()) == second
    assert anchors(loader(world_size=1)) == alone


@pytest.mark.parametrize("taken", [0, 1, 4, 10, 11])
def test_a_resumed_run_goes_on_as_an_unbroken_one(loader, taken):
    unbroken = loader()
    stopped = at_epoch(loader(threads=3), 2)
    resumed = loader(threads=1)
    before = take(stopped, taken)
    resumed.load_state_dict(through_json(stopped))
    assert fingerprints(before + list(resumed)) == fingerprints(at_epoch(unbroken, 2))
    assert fingerprints(resumed) == fingerprints(unbroken)


def test_a_state_saved_after_a_pass_begins_the_next(loader):
    finished = loader()
    resumed = loader()
    list(finished)
    resumed.load_state_dict(through_json(finished))
    assert fingerprints(resumed) == fingerprints(finished) == fingerprints(at_epoch(loader(), 1))


def test_a_run_can_be_resumed_after_every_batch(loader):
    batches = []
    state = through_json(loader(16))
    for _ in range(4):
        fresh = loader(16)
        fresh.load_state_dict(state)
        batches += take(fresh, 1)
        state = through_json(fresh)
    assert fingerprints(batches) == fingerprints(loader())
    assert len(json.dumps(state)) < 300


@pytest.mark.parametrize(("old", "new"), [((1, 5), (3, 2)), ((4, 2), (1, 7)), ((2, 3), (5, 4))], ids=str)
def test_a_state_loads_into_another_world_and_batch_size(loader, old, new):
    stopped, resumed = ([loader(size, rank=r, world_size=world) for r in range(world)] for world, size in (old, new))
    before = interleave([take(rank, 3) for rank in stopped])
    assert all(through_json(rank) == through_json(stopped[0]) for rank in stopped)
    for rank in resumed:
        rank.load_state_dict(through_json(stopped[0]))
    assert fingerprints(before + interleave(resumed))[:61] == fingerprints(loader())


def test_set_epoch_keeps_a_loaded_position_only_in_its_epoch(loader):
    stopped = at_epoch(loader(), 7)
    resumed = loader()
    take(stopped, 2)
    for epoch, skipped in [(7, 12), (8, 0), (0, 0)]:
        resumed.load_state_dict(through_json(stopped))
        assert fingerprints(at_epoch(resumed, epoch)) == fingerprints(at_epoch(loader(), epoch))[skipped:]


def test_a_running_loader_can_be_wound_back(loader):
    running = loader()
    batches = iter(running)
    next(batches)
    state = through_json(running)
    rest = fingerprints(batches)
    running.load_state_dict(state)
    assert fingerprints(running) == rest


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"seed": 12}, "seed"),
        ({"shuffle": False}, "shuffle"),
        ({"recipe": {**CROPPED, "episodes": [0, 2]}}, "episodes"),
        ({"recipe": None}, "fields"),
    ],
)
def test_the_state_of_another_run_is_refused(clips, loader, options, named):
    other = epifeed.Loader(clips, **{"recipe": CROPPED, "seed": 11, **options})
    with pytest.raises(epifeed.Error, match=named):
        other.load_state_dict(through_json(loader()))
