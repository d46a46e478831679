"""Clips from whole episodes, and the keys that choose among episodes, on each format that has files for episodes."""

import itertools
import json
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import epifeed
from support.samples import fingerprints
from support.writers.hdf5s import trajectory, write_spirl
from support.writers.lmdbs import video, videos, write_lmdb
from support.writers.videos import numbers_shown, write_numbered

LENGTHS = [14, 1, 5, 9, 6, 3]
STEMS = ["a/0", "a/1", "a/2", "a/3", "b/0", "b/1"]
PAD = -1


def read_epoch(path, recipe):
    """One shuffled epoch as one batch, sorted by episode."""
    (batch,) = epifeed.Loader(path, recipe, batch_size=1000)
    order = np.argsort(batch["episode_index"], kind="stable")
    return {name: values[order] for name, values in batch.items()}


class Numbered:
    """A dataset in which step k of episode e shows 100 e + k."""

    def __init__(self, path, field, decode, suffix):
        self.path = path
        self.field = field
        self.decode = decode
        self.names = [stem + suffix for stem in STEMS]

    def read(self, clips, keys=None, **recipe):
        """Adds `steps`: the step at each position, as its value shows it, or PAD."""
        got = read_epoch(self.path, {"clips": clips, "fields": {"x": {"from": self.field, **(keys or {})}}, **recipe})
        episodes = got["episode_index"].reshape(-1, *[1] * (got["x_is_pad"].ndim - 1))
        got["shown"] = self.decode(got["x"]) - 100 * episodes
        return {**got, "steps": np.where(got["x_is_pad"], PAD, got["shown"])}

    def outcomes(self, episode, clips, repeat=200):
        steps = self.read(clips, episodes=[episode], repeat=repeat)["steps"]
        return Counter(map(tuple, steps.reshape(repeat, -1).tolist()))

    def episodes(self, **recipe):
        return self.read({"length": 1}, **recipe)["episode_index"].tolist()


@pytest.fixture(scope="module", params=["hdf5", "lmdb", "videos"])
def data(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    episodes = list(enumerate(zip(STEMS, LENGTHS, strict=True)))
    if request.param == "lmdb":
        write_lmdb(folder, {stem: video(number, steps) for number, (stem, steps) in episodes})
        return Numbered(folder, "tokens", lambda tokens: 100 * tokens[..., 0, 1] + tokens[..., 0, 0], "")
    if request.param == "hdf5":
        for number, (stem, steps) in episodes:
            write_spirl(folder / f"{stem}.h5", [trajectory(number, steps)])
        return Numbered(folder, "states", lambda states: states[..., 0].astype(int), ".h5/traj0")
    for number, (stem, steps) in episodes:
        write_numbered(folder / f"{stem}.mp4", 100 * number + np.arange(steps))
    return Numbered(folder, "video", numbers_shown, ".mp4")


@pytest.fixture(scope="module")
def masked(tmp_path_factory):
    """Twelve steps each, of which 7, 12 and 2 are valid. The first has a hole in its mask."""
    trajectories = [trajectory(number, 12, valid) for number, valid in enumerate([7, 12, 2])]
    trajectories[0]["pad_mask"][3] = 0
    path = write_spirl(tmp_path_factory.mktemp("masked") / "a.h5", trajectories)
    return Numbered(path, "states", lambda states: states[..., 0].astype(int), "")


@pytest.fixture(scope="module")
def variants(tmp_path_factory):
    folder = tmp_path_factory.mktemp("variants")
    for variant in range(3):
        write_lmdb(folder / f"crop{variant}", videos([6 + 2 * variant, 2], variant))
    return folder


def clip(steps, length):
    return (*steps[:length], *[PAD] * (length - len(steps)))


def assert_drawn_at_rates(counts, chances):
    assert counts.keys() == chances.keys()
    for outcome, chance in chances.items():
        assert abs(counts[outcome] - counts.total() * chance) <= 4.5 * (counts.total() * chance) ** 0.5


@pytest.mark.parametrize(("length", "stride"), [(1, 1), (4, 1), (5, 1), (3, 2), (2, 13)])
def test_a_random_clip_starts_anywhere_that_it_fits_and_else_at_0(data, length, stride):
    for episode, steps in enumerate(LENGTHS[:3]):
        starts = range(max(steps - (length - 1) * stride, 1))
        chances = {clip(range(start, steps, stride), length): 1 / len(starts) for start in starts}
        assert_drawn_at_rates(data.outcomes(episode, {"length": length, "stride": stride}), chances)


@pytest.mark.parametrize("count", [1, 2, 4])
def test_even_clips_run_from_the_first_start_to_the_last(data, count):
    got = data.read({"length": 3, "stride": 2, "start": "even", "count": count})
    starts = [[max(steps - 5, 0) * number // max(count - 1, 1) for number in range(count)] for steps in LENGTHS]
    expected = [[clip(range(start, n, 2), 3) for start in own] for own, n in zip(starts, LENGTHS, strict=True)]
    assert_array_equal(got["frame_index"], starts, strict=True)
    assert_array_equal(got["steps"], expected, strict=True)


def test_without_count_there_is_no_clip_axis(data):
    got = data.read({"length": 4})
    assert (got["episode_index"].tolist(), got["steps"].shape) == (list(range(6)), (6, 4))
    assert_array_equal(got["frame_index"], got["steps"][:, 0], strict=True)


@pytest.mark.parametrize("within", [None, 0, 1])
def test_each_later_clip_stays_within_range_of_the_one_before(data, within):
    def near(start):
        return [other for other in range(3) if within is None or abs(other - start) <= within]

    chances = {(a, b, c): 1 / 3 / len(near(a)) / len(near(b)) for a in range(3) for b in near(a) for c in near(b)}
    assert_drawn_at_rates(data.outcomes(5, {"length": 1, "count": 3, "within": within}, repeat=400), chances)


def test_subsampling_comes_before_the_start_and_the_stride(data):
    rule = {"length": 2, "stride": 2, "subsample": {"every": 3}}
    assert data.outcomes(0, rule).keys() == {(0, 6), (3, 9), (6, 12)}
    assert data.outcomes(0, {**rule, "subsample": {"every": 3, "drop_last": 2}}).keys() == {(0, 6), (3, 9)}
    assert data.outcomes(2, rule).keys() == {(0, PAD)}


def test_subsampling_goes_by_the_shortest_field_that_is_read(masked):
    clips = {"length": 4, "start": "even", "subsample": {"every": 5, "drop_last": 1}}
    for fields, padded in [(["states"], [0, 0, 0, 1]), (["states", "actions"], [0, 0, 1, 1])]:
        got = epifeed.Dataset(masked.path, {"clips": clips, "fields": {name: {} for name in fields}})[0]
        assert got["states_is_pad"].tolist() == padded


def test_a_random_length_is_a_stretch_before_the_clips_last_step(data):
    rule = {"length": 6, "start": "even", "random_length": {"min": 3}}
    chances = {clip(range(c, c + n), 6): 1 / 3 / (6 - n) for n in [3, 4, 5] for c in range(6 - n)}
    assert_drawn_at_rates(data.outcomes(0, rule), chances)
    assert data.outcomes(5, rule).keys() == {clip(range(3), 6)}


def test_a_valid_column_ends_clips_by_its_last_marked_step(masked):
    assert masked.outcomes(0, {"length": 5, "valid": "pad_mask"}).keys() == {clip(range(s, 7), 5) for s in range(3)}
    # The steps after it are stored, so they are not padding.
    assert masked.outcomes(2, {"length": 4, "valid": "pad_mask"}).keys() == {(0, 1, 2, 3)}
    assert masked.outcomes(2, {"length": 4, "valid": "pad_mask", "random_length": {"min": 3}}).keys() == {
        (0, 1, PAD, PAD)
    }
    with pytest.raises(ValueError, match=r'a\.h5/traj2.* 2 usable steps by "pad_mask".* needs 4'):
        masked.read({"length": 4, "valid": "pad_mask", "short": "refuse"})


def test_an_episode_shorter_than_a_clip_can_be_refused(data):
    rule = {"length": 3, "stride": 2, "short": "refuse"}
    with pytest.raises(ValueError, match=r"episode 1.* 1 usable steps.* needs 5"):
        data.read(rule)
    got = data.read(rule, filter={"min_length": 5})
    assert (got["episode_index"].tolist(), got["x_is_pad"].any()) == ([0, 2, 3, 4], False)


def test_padding_is_the_clips_last_step_or_a_number(data):
    rule = {"length": 4, "stride": 2}
    assert data.read(rule, episodes=[4])["shown"].tolist() == [[0, 2, 4, 4]]
    got = data.read(rule, {"pad": 77}, episodes=[4])
    assert (got["steps"].tolist(), set(got["x"][0, 3].flat)) == ([[0, 2, 4, PAD]], {77})


def test_offsets_count_strides_from_the_clips_start(data):
    rule = {"length": 3, "stride": 2, "start": "even", "count": 2}
    got = data.read(rule, {"offsets": [-1, 0, 3]}, episodes=[3])
    assert got["steps"].tolist() == [[[PAD, 0, 6], [2, 4, PAD]]]


def test_all_fields_share_a_clip_and_each_has_its_own_padding(masked):
    fields = {"states": {}, "actions": {"pad": "zero"}, "images": {}}
    got = read_epoch(masked.path, {"clips": {"length": 10}, "fields": fields, "episodes": [1], "repeat": 30})
    stored = trajectory(1, 12)
    rows = got["frame_index"][:, None] + np.arange(10)
    stored["actions"] = np.concatenate([stored["actions"], [[0, 0]]])
    for name in fields:
        assert_array_equal(got[name], stored[name][rows], strict=True)
        assert_array_equal(got[f"{name}_is_pad"], (rows == 11) & (name == "actions"))
    assert got["actions_is_pad"].any()


def test_one_random_variant_gives_all_of_a_samples_clips_and_its_label(variants):
    got = read_epoch(variants, {"clips": {"length": 4, "count": 2}, "episodes": [0], "repeat": 300})
    chosen = got["variant_index"][:, 0]
    assert_drawn_at_rates(Counter(chosen.tolist()), dict.fromkeys(range(3), 1 / 3))
    assert (got["tokens"][..., 0, 2] == chosen[:, None, None]).all()
    assert_array_equal(got["label"], chosen, strict=True)
    assert [got["frame_index"][chosen == variant].max() for variant in range(3)] == [2, 4, 6]


def test_all_variants_give_their_clips_in_turn_and_the_first_its_label(variants):
    got = epifeed.Dataset(variants, {"clips": {"length": 4, "count": 2, "start": "even", "variants": "all"}})[0]
    places = [(0, 0), (0, 2), (1, 0), (1, 4), (2, 0), (2, 6)]
    assert list(zip(got["variant_index"], got["frame_index"], strict=True)) == places
    assert_array_equal(got["tokens"], [video(0, 6 + 2 * v, v)["tokens"][start : start + 4] for v, start in places])
    assert got["label"].tolist() == 0


def test_int64_holds_a_pad_that_the_stored_type_cannot(variants):
    def read(**keys):
        return epifeed.Dataset(variants / "crop0", {"clips": {"length": 3}, "fields": {"tokens": keys}})[1]["tokens"]

    expected = np.concatenate([video(1, 2)["tokens"], np.full((1, 4, 4), -70000)])
    assert_array_equal(read(pad=-70000, dtype="int64"), expected, strict=True)
    with pytest.raises(ValueError, match="int16 cannot hold -70000"):
        read(pad=-70000)


def test_limit_keeps_the_first_episodes_that_are_left(data):
    assert data.episodes(limit=3, filter={"min_length": 2}) == [0, 2, 3]
    assert data.episodes(limit=99) == list(range(6))
    assert len(epifeed.Dataset(data.path, {"limit": 2, "fields": {data.field: {}}})) == 15


def test_repeat_gives_every_sample_that_often(data):
    assert data.episodes(repeat=3, limit=2) == [0, 0, 0, 1, 1, 1]
    got = read_epoch(data.path, {"repeat": 2, "episodes": [5], "fields": {data.field: {}}})
    assert sorted(data.decode(got[data.field])) == [500, 500, 501, 501, 502, 502]


def test_names_choose_episodes(data):
    assert data.episodes(filter={"names": [data.names[4], data.names[1]]}) == [1, 4]


@pytest.mark.parametrize(
    ("mix", "expected"),
    [
        ({"a/": 0.5, "b/": 0.5}, [0, 1, 4, 5]),
        ({"a/": 0.8, "b/": 0.2}, [0, 1, 2, 3, 4]),
        ({"a/": 0, "b/": 1}, [4, 5]),
        ({"a/": 0.5, "a/3": 0.5}, [0, 3]),
    ],
    ids=str,
)
def test_mix_cuts_each_group_down_to_its_share(data, mix, expected):
    assert data.episodes(mix=mix) == expected


def test_a_test_part_is_taken_from_training_and_moves_no_validation_episode(data):
    split = {"validation": 0.34, "test": 0.17, "seed": 3}
    parts = [data.episodes(split={**split, "part": part}) for part in ["train", "validation", "test"]]
    assert ([len(part) for part in parts], sorted(itertools.chain(*parts))) == ([3, 2, 1], list(range(6)))
    assert data.episodes(split={**split, "test": 0, "part": "validation"}) == parts[1]


def test_draws_follow_the_seed_and_epoch_but_no_subset(data):
    def starts(seed=0, epoch=0, **recipe):
        recipe = {"clips": {"length": 1, "count": 9}, "fields": {data.field: {}}, **recipe}
        dataset = epifeed.Dataset(data.path, recipe, seed)
        dataset.set_epoch(epoch)
        return {int(item["episode_index"]): item["frame_index"].tolist() for item in dataset}[3]

    assert starts() == starts(episodes=[3]) == starts(limit=4)
    assert starts(seed=1) != starts() != starts(epoch=1)


def test_a_resumed_loader_goes_on_with_the_same_clips_and_refuses_others(data):
    recipe = {"clips": {"length": 3, "count": 2}, "repeat": 4, "fields": {data.field: {}}}
    first = epifeed.Loader(data.path, recipe, batch_size=5, seed=1)
    first.set_epoch(3)
    batches = iter(first)
    next(batches)
    state = json.loads(json.dumps(first.state_dict()))
    second = epifeed.Loader(data.path, recipe, batch_size=2, seed=1, threads=3, cache_bytes=0)
    second.load_state_dict(state)
    rest = fingerprints(second)
    assert (len(rest), rest) == (19, fingerprints(batches))
    for change in [{"clips": {"length": 3, "count": 2, "stride": 2}}, {"repeat": 3}, {"limit": 4, "repeat": 6}]:
        with pytest.raises(ValueError, match="state"):
            epifeed.Loader(data.path, {**recipe, **change}, seed=1).load_state_dict(state)


MISTAKES = {
    "no length": ({"clips": {}}, "clips.*length"),
    "length": ({"clips": {"length": 0}}, "clips.+length"),
    "huge length": ({"clips": {"length": 2**31}}, "clips.+length"),
    "spelling": ({"clips": {"length": 2, "strides": 2}}, 'did you mean "stride"'),
    "stride": ({"clips": {"length": 2, "stride": 0}}, "stride"),
    "count": ({"clips": {"length": 2, "count": 0}}, "clips.+count"),
    "within": ({"clips": {"length": 2, "within": 3}}, "several random clips"),
    "random_length": ({"clips": {"length": 2, "random_length": {"min": 0}}}, "random_length.min"),
    "valid-picture": ({"clips": {"length": 2, "valid": "video"}}, "clips.valid.*one number a step"),
    "anchors": ({"clips": {"length": 2}, "anchors": {"drop_last": 1}}, "only without `clips`"),
    "repeat": ({"repeat": 0}, "repeat"),
    "limit": ({"limit": 0}, "no samples.*limit"),
    "shares": ({"mix": {"000": 0.5, "001": 0.6}}, "add up to 1"),
    "group": ({"mix": {"other": 1}}, 'starts with "other"'),
    "test": ({"split": {"validation": 0.5, "test": 0.5, "part": "test"}}, "split.test"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_mistakes_are_named(clips, mistake):
    recipe, message = MISTAKES[mistake]
    with pytest.raises(ValueError, match=message):
        epifeed.Dataset(clips, recipe)
