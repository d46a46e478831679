"""`mask_tokens` chooses cells at the rates that its definition implies. Bounds are in standard errors."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import epifeed
from support.writers.lmdbs import write_lmdb
from support.writers.zarrs import pattern

VOCABULARY = 8192
PAD = 8193
MASK = 8196
IGNORED = -100


@pytest.fixture
def draw(tmp_path):
    def draw(stored, rule, repeat=1000, clips=None, **keys):
        """Returns the inputs and labels of many draws from one video."""
        path = write_lmdb(tmp_path / "db", {"a": {"tokens": stored}})
        field = {"pad": PAD, "mask_tokens": {"token": MASK, **rule}, **keys}
        recipe = {"clips": clips or {"length": len(stored)}, "repeat": repeat, "fields": {"tokens": field}}
        (got,) = epifeed.Loader(path, recipe, batch_size=repeat)
        return got["tokens"], got["tokens_labels"]

    return draw


def tokens(*shape):
    return (pattern(shape, np.int64) % VOCABULARY).astype(np.int16)


def coverage(size, longest):
    """The chance that one box covers each position of an axis."""
    x = np.arange(size)
    side = np.arange(1, max(longest, 1) + 1)[:, None]
    return ((np.minimum(x, size - side) - np.maximum(0, x - side + 1) + 1) / (size - side + 1)).mean(axis=0)


def chance_chosen(shape, blocks):
    frames, height, width = shape
    axes = coverage(frames, 2 * frames // 3), coverage(height, height // 2), coverage(width, width // 2)
    return 1 - (1 - np.einsum("f,h,w->fhw", *axes)) ** blocks


def assert_rate(events, chance, errors=4.5):
    """`events` has an independent trial along its first axis."""
    assert (np.abs(events.mean(axis=0) - chance) <= errors * np.sqrt(chance * (1 - chance) / len(events))).all()


@pytest.mark.parametrize(
    ("shape", "blocks", "share"),
    [((5, 16, 16), 5, 0.1445), ((10, 16, 16), 5, 0.1273), ((10, 32, 32), 6, 0.1344), ((4, 3, 9), 2, None)],
    ids=str,
)
def test_blocks_choose_each_cell_as_often_as_the_formula_says(draw, shape, blocks, share):
    chosen = draw(tokens(*shape), {"blocks": blocks})[1] != IGNORED
    chance = chance_chosen(shape, blocks)
    assert share is None or round(chance.mean(), 4) == share
    assert_rate(chosen, chance, errors=6)
    for axis in range(3):
        others = tuple(other for other in range(3) if other != axis)
        shares = chosen.mean(axis=tuple(other + 1 for other in others))
        assert (np.abs(shares.mean(0) - chance.mean(others)) < 4.5 * shares.std(0) / len(shares) ** 0.5).all()


@pytest.mark.parametrize(
    ("shape", "longest"), [((5, 7, 4), [3, 3, 2]), ((1, 1, 5), [1, 1, 2]), ((3, 6), [2, 3]), ((6,), [4])], ids=str
)
def test_one_block_is_a_box_with_sides_of_every_allowed_length(draw, shape, longest):
    chosen = draw(tokens(*shape), {"blocks": 1})[1] != IGNORED
    sides = np.array([np.ptp(np.argwhere(clip), axis=0) + 1 for clip in chosen])
    assert_array_equal(chosen.reshape(len(chosen), -1).sum(axis=1), sides.prod(axis=1))
    for own, most in zip(sides.T, longest, strict=True):
        assert_rate(own[:, None] == np.arange(1, most + 1), 1 / most)
        assert own.max() == most


@pytest.mark.parametrize("rule", [{"blocks": 3}, {"rate": 0.3}], ids=str)
def test_chosen_cells_are_hidden_and_labelled_and_the_others_untouched(draw, rule):
    stored = tokens(5, 8, 8).astype(np.int64)
    inputs, labels = draw(stored.astype(np.int16), rule, repeat=20)
    assert len({clip.tobytes() for clip in labels}) == 20
    assert_array_equal(inputs, np.where(labels == IGNORED, stored, MASK), strict=True)
    assert_array_equal(labels, np.where(inputs == MASK, stored, IGNORED), strict=True)


@pytest.mark.parametrize(("rule", "chance"), [({"blocks": 0}, 0), *(({"rate": r}, r) for r in [0, 0.15, 1])], ids=str)
def test_a_rate_chooses_cells_independently(draw, rule, chance):
    chosen = draw(tokens(3, 4, 4), rule)[1] != IGNORED
    assert_rate(chosen, chance)
    assert_rate(chosen.ravel(), chance)
    assert_rate(chosen.reshape(-1, 2).all(axis=1), chance**2)


def test_with_a_vocabulary_a_rate_gives_each_cell_its_own_fate(draw):
    stored = tokens(3, 4, 4) % 100 + 5
    inputs, labels = draw(stored, {"rate": 0.5, "vocabulary": 5})
    assert_array_equal(labels, draw(stored, {"rate": 0.5})[1])
    assert (inputs == stored)[labels == IGNORED].all()
    chosen = labels != IGNORED
    for fate, chance in [(inputs == MASK, 0.8), (inputs < 5, 0.1), (inputs == stored, 0.1)]:
        assert_rate(fate[chosen], chance)
    assert_rate(inputs[inputs < 5][:, None] == np.arange(5), 0.2)


def test_with_a_vocabulary_a_box_has_one_fate(draw):
    stored = tokens(3, 6, 6) % 100 + 5
    inputs, labels = draw(stored, {"blocks": 1, "vocabulary": 5}, repeat=3000)
    fates = np.stack([inputs == MASK, inputs < 5, inputs == stored], axis=1)
    whole = (fates | (labels == IGNORED)[:, None]).all(axis=(2, 3, 4))
    assert (whole.sum(axis=1) == 1).all()
    assert_rate(whole, np.array([0.8, 0.1, 0.1]))
    assert_rate(inputs[inputs < 5][:, None] == np.arange(5), 0.2)


def test_a_box_that_is_left_alone_keeps_what_earlier_boxes_did(draw):
    stored = np.full((1, 1, 1), 9, np.int16)
    inputs, labels = draw(stored, {"blocks": 2, "vocabulary": 5}, repeat=4000)
    assert (labels == 9).all()
    assert_rate(np.stack([inputs == MASK, inputs < 5, inputs == 9], axis=-1), np.array([0.88, 0.11, 0.01]))


@pytest.mark.parametrize("rule", [{"rate": 1}, {"blocks": 200}], ids=str)
@pytest.mark.parametrize("pad", [PAD, 0, "edge"])
def test_padding_is_never_chosen_or_replaced(draw, rule, pad):
    stored = tokens(2, 2, 2)
    stored[0, 0] = [PAD, 0]
    inputs, labels = draw(stored, {**rule, "vocabulary": 5}, repeat=20, clips={"length": 4}, pad=pad)
    assert (labels[:, 2:] == IGNORED).all()
    assert (inputs[:, 2:] == (stored[1] if pad == "edge" else pad)).all()
    # A stored token that equals the pad counts as padding, unless it is 0.
    assert (labels[:, :2] == np.where((stored == PAD) & (pad == PAD), IGNORED, stored)).all()


def test_padding_frames_count_towards_a_boxs_size_and_place(draw):
    chosen = draw(tokens(2, 4, 4), {"blocks": 3}, clips={"length": 6})[1] != IGNORED
    assert_rate(chosen[:, :2], chance_chosen((6, 4, 4), 3)[:2])


def test_two_clips_with_one_start_are_masked_independently(draw):
    chosen = draw(tokens(3, 4, 4), {"blocks": 3}, clips={"length": 3, "count": 2})[1] != IGNORED
    assert_rate(chosen[:, 0] & chosen[:, 1], chance_chosen((3, 4, 4), 3) ** 2)


@pytest.mark.parametrize(
    ("stored", "rule", "message"),
    [
        (tokens(2, 2), {}, "either `blocks` or `rate`"),
        (tokens(2, 2), {"blocks": 1, "rate": 0.1}, "either `blocks` or `rate`"),
        (tokens(2, 2), {"blocks": -150}, "blocks"),
        (tokens(2, 2), {"rate": 15}, "from 0 to 1"),
        (tokens(2, 2), {"rate": 0.1, "vocabulary": 0}, "vocabulary"),
        (tokens(2, 2, 2, 2), {"rate": 0.1}, "a row or a grid"),
        (pattern((2, 2)), {"rate": 0.1}, "whole numbers"),
    ],
)
def test_mistakes_are_named(draw, stored, rule, message):
    with pytest.raises(ValueError, match=f"fields.tokens.*{message}"):
        draw(stored, rule)
