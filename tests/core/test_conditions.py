"""Dropping, noise, slots, still starts and language, against NumPy, tokenizers and torch."""

import collections
import json
import os
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from tokenizers import Tokenizer

import epifeed
from support.processes import command
from support.samples import fingerprints, read_all, read_field
from support.writers.hdf5s import write_aloha, write_h5
from support.writers.lerobot import STATE, write_lerobot
from support.writers.texts import INSTRUCTIONS, TEXTS, write_tasks, write_tokenizer
from support.writers.videos import numbered_frames
from support.writers.zarrs import pattern, write_buffer

LENGTHS = [700, 500]
STATES = np.concatenate([pattern((700, 4), np.float64), pattern((500, 4), np.float64, 1) / 50 + 3])
EPISODES = np.split(STATES, [700])
FRAMES = pattern((1200, 2, 3, 3), np.uint8)


def of_each_step(reduce):
    return np.repeat([reduce(episode) for episode in EPISODES], LENGTHS, 0)


def read_in_both_engines(path, fields, **top):
    native, wasm = (read_all(path, {**top, "fields": fields}, engine=name) for name in ["native", "wasm"])
    assert fingerprints([native]) == fingerprints([wasm])
    return native


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    arrays = {"state": STATES, "count": pattern((1200, 2), np.int16), "image": FRAMES}
    return write_buffer(tmp_path_factory.mktemp("steps") / "a.zarr", LENGTHS, arrays, chunks=True)


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
    return write_tasks(tmp_path_factory.mktemp("texts"), TEXTS)


@pytest.mark.parametrize(
    ("to", "substitute"), [(None, 0), (-2.5, -2.5), ([1, 2, 3, 4], [1, 2, 3, 4]), ("mean", STATES.mean(0))]
)
def test_a_dropped_step_is_replaced_and_flagged(path, to, substitute):
    got = read_in_both_engines(path, {"state": {"drop": {"chance": 0.3, "to": to}}})
    assert got["state_is_dropped"].mean() == pytest.approx(0.3, abs=0.045)
    assert_allclose(got["state"], np.where(got["state_is_dropped"][:, None], substitute, STATES), rtol=1e-12)


def test_the_mean_is_divided_normalised_and_placed_but_gets_no_noise(path):
    keys = {"divide": [1, 2, -4, 8], "noise": {"snr": 0}, "normalize": "min-max", "width": 6, "slots": [5, 0, 3, 1]}
    got = read_field(path, "state", **keys, drop={"chance": 1, "to": "mean"})
    values = STATES / [1, 2, -4, 8]
    expected = np.zeros((1200, 6))
    expected[:, [5, 0, 3, 1]] = 2 * (values.mean(0) - values.min(0)) / np.ptp(values, axis=0) - 1
    assert_allclose(got, expected, atol=1e-6)


@pytest.mark.parametrize("key", ["subtract", "divide"])
def test_stored_statistics_are_not_taken_for_those_of_values_in_other_units(tmp_path, key):
    write_lerobot(tmp_path)
    keys = {key: 100, "normalize": "min-max"}
    with pytest.raises(ValueError, match=key):
        read_field(tmp_path, STATE, **keys, stats="stored")
    (tmp_path / "theirs.json").write_text(json.dumps({STATE: {"min": -1, "max": 1}}))
    command("stats", tmp_path, "--out", tmp_path / "ours.json")
    for file in ["theirs.json", "ours.json"]:
        with pytest.raises(ValueError, match="no statistics here"):
            read_field(tmp_path, STATE, **keys, stats=tmp_path / file)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"subtract": 1.5}, STATES - 1.5),
        ({"subtract": 1, "divide": -1}, 1 - STATES),
        ({"subtract": [1, -2], "divide": [1, 2, -4, 8]}, (STATES - [1, -2, 1, -2]) / [1, 2, -4, 8]),
        ({"from": "count", "subtract": [0.5, 40_000]}, np.float32(pattern((1200, 2), np.int16) - [0.5, 40_000])),
    ],
    ids=["alone", "one minus", "repeated", "whole numbers"],
)
def test_subtracting_comes_before_dividing(path, keys, expected):
    assert_array_equal(read_in_both_engines(path, {"state": keys})["state"], expected, strict=True)


def test_statistics_and_summaries_are_of_the_values_after_subtracting(path):
    zeros = {"plain": None, "up": -5, "down": [1, 2, 3, 4]}
    fields = {name: {"from": "state", "subtract": zero, "normalize": "min-max"} for name, zero in zeros.items()}
    resolved = epifeed.Dataset(path, {"fields": fields}).recipe["fields"]
    for name, zero in zeros.items():
        assert_allclose(resolved[name]["stats"]["min"], (STATES - (zero or 0)).min(0), rtol=1e-12)
    got = read_in_both_engines(path, {"state": {"summary": "mean", "subtract": 5}})["state"]
    assert_allclose(got, of_each_step(lambda episode: (episode - 5).mean(0)), rtol=1e-12)


UNITS = {
    "divided": {"divide": [1, 2, -4, 8], "normalize": "min-max"},
    "subtracted": {"subtract": [3, -1]},
    "both": {"subtract": [3, -1], "divide": [1, 2, -4, 8], "normalize": "mean-std"},
}


@pytest.mark.parametrize("case", UNITS)
def test_a_processor_converts_units_as_in_training_and_restores_the_stored_ones(path, case):
    recipe = {"fields": {"state": UNITS[case], "action": {"from": "state", "offsets": [0, 1], **UNITS[case]}}}
    data = epifeed.Dataset(path, recipe)
    processor = data.processor()
    assert_array_equal(processor.observe({"state": STATES[7]})["state"], data[7]["state"])
    assert_allclose(processor.restore("action", data[7]["action"]), STATES[7:9], atol=1e-3)


@pytest.mark.parametrize("case", UNITS)
def test_live_values_change_units_as_in_training(path, case):
    recipe = {"fields": {"state": {"normalize": "min-max", **UNITS[case]}}}
    data = epifeed.Dataset(path, recipe)
    trained = read_all(path, recipe)["state"]
    assert_allclose(data.normalize("state", STATES), trained, atol=1e-6)
    assert_allclose(data.unnormalize("state", trained), STATES, atol=1e-3)


def test_fields_and_steps_toss_their_own_coins_unless_shared(path):
    rules = {"first": {"chance": 0.5}, "second": {"chance": 0.5}, "whole": {"chance": 0.5, "shared": True}}
    fields = {name: {"from": "state", "offsets": [0, 1, 0], "drop": rule} for name, rule in rules.items()}
    got = read_in_both_engines(path, fields)
    first, second, whole = (got[f"{name}_is_dropped"] for name in rules)
    assert_allclose(np.corrcoef(np.c_[first, second, whole[:, 0]].T), np.eye(7), atol=0.1)
    assert (whole == whole[:, :1]).all()
    assert_array_equal(~got["first"].any(axis=2), first)
    assert_array_equal(read_all(path, {"fields": {"first": fields["first"]}})["first_is_dropped"], first)


@pytest.mark.parametrize(
    "keys", [{}, {"layout": "chw"}, {"mean": 0.5, "std": 0.5}, {"layout": "chw", "dtype": "float16"}]
)
def test_dropped_and_padded_frames_become_the_background(path, keys):
    steps = {"offsets": [-1, 0], "pad": "background", "background": [9, 127, 250], "drop": {"chance": 0.25}}
    got = read_in_both_engines(path, {"image": {**steps, **keys}})
    expected = np.stack([np.roll(FRAMES, 1, 0), FRAMES], 1)
    expected[got["image_is_dropped"]] = expected[[0, 700], 0] = [9, 127, 250]
    expected = expected / 127.5 - 1 if "mean" in keys else expected / 255 if "dtype" in keys else expected
    assert_allclose(got["image"], np.moveaxis(expected, 4, 2) if "layout" in keys else expected, atol=1e-3)
    assert np.argwhere(got["image_is_pad"]).tolist() == [[0, 0], [700, 0]]


def test_a_dropped_frame_is_never_decoded(tmp_path):
    file = write_aloha(tmp_path / "a.hdf5", numbered_frames(np.arange(40)), "padded uint8")
    top = "observations/images/top"
    keys = {"resize": [8, 8], "drop": {"chance": 0.5}}
    sound = read_all(file, {"fields": {top: keys}})
    spoilt = np.flatnonzero(sound[f"{top}_is_dropped"][1:]) + 1
    with h5py.File(file, "a") as root:
        for step in spoilt:
            root[top][step] = 0
    assert_array_equal(read_field(file, top, **keys), sound[top])
    with pytest.raises(ValueError, match=r"a\.hdf5.*step"):
        read_field(file, top, resize=[8, 8])


@pytest.mark.parametrize(("snr", "std"), [(0, None), (40, None), (-6, [1, 2, 3, 4])])
def test_noise_lies_its_decibels_below_the_episodes_spread(path, snr, std):
    keys = {"offsets": [0] * 8, "divide": 2, "noise": {"snr": snr, "std": std}}
    noise = read_in_both_engines(path, {"state": keys})["state"] - STATES[:, None] / 2
    spread = of_each_step(lambda episode: std or (episode / 2).std(0)) / 10 ** (snr / 20)
    for part in np.split(noise / spread[:, None], [700]):
        assert_allclose([part.mean((0, 1)), part.std((0, 1))], [[0] * 4, [1] * 4], atol=0.05)
        assert (np.abs(part) < 1).mean() == pytest.approx(0.683, abs=0.015)
        assert_allclose(np.corrcoef(part.reshape(len(part), -1).T), np.eye(32), atol=0.2)


@pytest.mark.parametrize(
    ("summary", "reduce"), [("mean", np.mean), ("std", np.std), ("rms", lambda x, axis: np.sqrt((x * x).mean(axis)))]
)
def test_a_summary_is_of_the_samples_own_episode(path, summary, reduce):
    got = read_in_both_engines(path, {"figure": {"from": "state", "summary": summary, "divide": [1, 2, 3, 4]}})
    assert_allclose(got["figure"], of_each_step(lambda episode: reduce(episode / [1, 2, 3, 4], 0)), rtol=1e-12)


def test_constants_need_no_stored_field(path):
    rate = {"constant": 25, "dtype": "int64", "drop": {"chance": 0.5}}
    got = read_in_both_engines(path, {"rate": rate, "used": {"constant": [1, 2], "width": 4, "slots": [3, 1]}})
    assert_array_equal(got["rate"], np.where(got["rate_is_dropped"], 0, 25), strict=True)
    assert_array_equal(got["used"], np.tile(np.float32([0, 2, 0, 1]), (1200, 1)), strict=True)


def test_joined_values_are_divided_and_go_to_their_slots(path):
    slots = [7, 0, 2, 9, 4, 3]
    divisors = [1, 4.7908, 1, 1, 3, -1]
    got = read_in_both_engines(
        path, {"x": {"from": ["state", "count"], "divide": divisors, "width": 10, "slots": slots}}
    )
    expected = np.zeros((1200, 10))
    expected[:, slots] = np.c_[STATES, pattern((1200, 2), np.int16)] / divisors
    assert_array_equal(got["x"], expected, strict=True)
    assert_array_equal(got["x_mask"], np.tile(np.isin(range(10), slots), (1200, 1)))


def test_a_still_start_is_no_anchor_and_is_padding_but_counts_in_a_summary(tmp_path):
    # The first episode reaches the threshold at step 2, which is not yet a move.
    first = np.float32([0, 0.005, 0.01, 0.01, 0.02, 0, 1])
    second = np.float32([5, 4, 4])
    file = write_buffer(tmp_path / "a.zarr", [7, 3], {"state": np.c_[np.ones(10, np.float32), np.r_[first, second]]})
    fields = {"state": {"offsets": [-1, 0]}, "mean": {"from": "state", "summary": "mean"}}
    got = read_in_both_engines(file, fields, anchors={"skip_still": {"field": "state", "threshold": 0.01}})
    assert got["frame_index"].tolist() == [3, 4, 5, 6, 0, 1, 2]
    assert got["state_is_pad"][:, 0].tolist() == [True, False, False, False, True, False, False]
    assert_array_equal(got["state"][:, 0, 1], [*first[[3, 3, 4, 5]], *second[[0, 0, 1]]])
    assert_allclose(got["mean"][:, 1], [first.mean()] * 4 + [second.mean()] * 3, rtol=1e-6)


def test_an_episode_that_never_moves_is_named_unless_it_is_left_out(tmp_path):
    write_h5(tmp_path / "episode_0.hdf5", {"action": pattern((9, 2))})
    write_h5(tmp_path / "episode_1.hdf5", {"action": np.ones((4, 2), np.float32)})
    recipe = {"anchors": {"skip_still": {"field": "action", "threshold": 0.01}}}
    with pytest.raises(ValueError, match=r"episode_1\.hdf5.*never moves"):
        epifeed.Dataset(tmp_path, recipe)
    assert len(epifeed.Dataset(tmp_path, {**recipe, "filter": {"min_length": 5}})) == 9


@pytest.mark.parametrize("is_stored", [False, True])
def test_a_group_of_wordings_is_drawn_and_then_one_of_it(tmp_path, is_stored):
    groups = {"instruction": "a", "simplified_instruction": ["b"], "expanded_instruction": ["c", "d"]}
    write_h5(tmp_path / "episode_0.hdf5", {"action": pattern((1200, 1))})
    (tmp_path / INSTRUCTIONS).write_text(json.dumps(groups))
    got = read_in_both_engines(tmp_path, {"task": {"choose": is_stored or {"a": list(groups.values())}}})["task"]
    assert_allclose([(got == text).mean() for text in "abcd"], [1 / 3, 1 / 3, 1 / 6, 1 / 6], atol=0.045)
    assert set(read_all(tmp_path)["task"]) == {"a"}


@pytest.mark.parametrize(("length", "pad"), [(None, 0), (30, -1)])
def test_token_ids_are_the_tokenizers_for_the_text_that_was_drawn(tasks, tmp_path, length, pad):
    tokenizer = write_tokenizer(tmp_path / "whole.json")
    file = str(tmp_path / "cutting.json")
    cutting = Tokenizer.from_str(tokenizer.to_str())
    cutting.enable_truncation(3)
    cutting.enable_padding(length=40)
    cutting.save(file)
    steps = {"choose": {TEXTS[0]: [TEXTS[0], "lift"]}, "drop": {"chance": 0.2}}
    texts = read_field(tasks, "task", **steps)
    assert set(texts) == {*TEXTS, "lift", ""}
    got = read_in_both_engines(tasks, {"task": {**steps, "tokenize": {"file": file, "length": length, "pad": pad}}})
    ids = [tokenizer.encode(text).ids for text in texts]
    width = length or max(map(len, ids))
    assert_array_equal(got["task"], np.array([row + [pad] * (width - len(row)) for row in ids]), strict=True)
    assert_array_equal(got["task_mask"], np.arange(width) < np.c_[list(map(len, ids))], strict=True)


def test_an_overlong_text_is_refused_on_opening(tasks, tmp_path):
    file = str(tmp_path / "tokenizer.json")
    count = len(write_tokenizer(file).encode(TEXTS[1]).ids)
    assert read_field(tasks, "task", tokenize={"file": file, "length": count}).shape == (600, count)
    with pytest.raises(ValueError, match=f"drawer.*{count} tokens"):
        epifeed.Dataset(tasks, {"fields": {"task": {"tokenize": {"file": file, "length": count - 1}}}})


@pytest.fixture
def embed(tmp_path, monkeypatch):
    """Reads the embeddings of a dataset whose one text names `a.pt`."""
    monkeypatch.chdir(tmp_path)
    torch.save(torch.full((1, 4), 7, dtype=torch.bfloat16), "empty.pt")
    folder = write_tasks(tmp_path, ["a.pt."])
    rule = {"empty": "empty.pt", "length": 5}
    return lambda: read_in_both_engines(folder, {"task": {"embed": rule, "drop": {"chance": 0.3}}})


VIEWS = {
    "bare": lambda values: values[0, :3, :4].clone(),
    "offset": lambda values: values[1:, 2:5, 1:5],
    "strided": lambda values: values[::2, ::2, ::2],
    "transposed": lambda values: values[1, :4, :5].T,
    "expanded": lambda values: values[2, 3, :4].expand(2, 4),
}


@pytest.mark.parametrize(
    ("dtype", "view", "protocol"),
    [(dtype, "offset", 2) for dtype in ["float16", "float32", "float64"]] + [("bfloat16", view, 4) for view in VIEWS],
)
def test_an_embedding_is_torchs_tensor_with_zeros_after_it(embed, dtype, view, protocol):
    tensor = VIEWS[view](torch.from_numpy(pattern((3, 6, 8))).to(getattr(torch, dtype)))
    saved = tensor if tensor.ndim == 2 else collections.OrderedDict(name="a", other=torch.ones(2), embeddings=tensor)
    torch.save(saved, "a.pt", pickle_protocol=protocol)
    got = embed()
    rows = (tensor if tensor.ndim == 2 else tensor[0]).float().numpy()
    expected = np.zeros((300, 5, 4), np.float32)
    dropped = got["task_is_dropped"]
    expected[dropped, 0] = 7
    expected[~dropped, : len(rows)] = rows
    assert 0 < dropped.sum() < 300
    assert_array_equal(got["task"], expected, strict=True)
    assert_array_equal(got["task_mask"], np.arange(5) < np.where(dropped, 1, len(rows))[:, None], strict=True)


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_code_in_a_pickle_is_never_run(embed):
    torch.save({"extra": MakesAFolder(), "embeddings": torch.ones(1, 5, 4)}, "a.pt")
    assert set(embed()["task"][:, 0, 0]) == {1, 7}
    torch.save({"embeddings": MakesAFolder()}, "a.pt")
    with pytest.raises(ValueError, match=r"a\.pt.*no float tensor"):
        embed()
    assert not Path("ran").exists()
    torch.load("a.pt", weights_only=False)
    assert Path("ran").exists()


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (torch.ones(6, 4), "does not fit"),
        (torch.ones(2, 3), "does not fit"),
        (torch.ones(4), "shape"),
        (torch.ones(2, 4, dtype=torch.int64), "no float tensor"),
    ],
)
def test_an_unfit_embedding_is_named(embed, saved, cause):
    torch.save(saved, "a.pt")
    with pytest.raises(ValueError, match=rf"a\.pt.*{cause}"):
        embed()


def test_a_missing_or_cut_embedding_is_named(embed):
    with pytest.raises(FileNotFoundError, match=r"a\.pt"):
        embed()
    Path("a.pt").write_bytes(Path("empty.pt").read_bytes()[:-40])
    with pytest.raises(ValueError, match=r"a\.pt.*not a whole file"):
        embed()


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"drop": {"chance": 1.5}}, r"drop\.chance"),
        ({"drop": 0.1}, "drop.*chance = "),
        ({"drop": {"chance": 1, "to": [1, 2, 3]}}, r"drop\.to"),
        ({"divide": [1, 0, 1, 1]}, "divide"),
        ({"divide": [1, 2, 3]}, "divide"),
        ({"subtract": [1, 2, 3]}, "subtract"),
        ({"from": "image", "subtract": 1}, "subtract: this applies only"),
        ({"noise": {"snr": -9000}}, "snr"),
        ({"slots": [0, 1, 2, 3]}, "slots.*width"),
        ({"width": 5, "slots": [0, 1, 2, 2]}, "slots"),
        ({"width": 5, "slots": [0, 1, 2, 5]}, "slots"),
        ({"summary": "std", "offsets": [0]}, "offsets.*summary"),
        ({"summary": "std", "drop": {"chance": 1, "to": "mean"}}, r"drop\.to.*summary"),
        ({"constant": 1, "from": "state"}, "constant.*from"),
        ({"constant": 2.5, "dtype": "int64"}, "int64"),
        ({"pad": "background"}, "pad.*colour"),
        ({"choose": True}, "choose.*text"),
    ],
)
def test_an_impossible_setting_is_named(path, keys, cause):
    with pytest.raises(ValueError, match=rf"fields\.state.*{cause}"):
        epifeed.Dataset(path, {"fields": {"state": keys}})


@pytest.mark.parametrize(("choose", "cause"), [(True, "no other wordings"), ({"lift the bowel": ["a"]}, TEXTS[0])])
def test_wordings_that_do_not_exist_are_refused(tmp_path, tasks, choose, cause):
    write_lerobot(tmp_path)
    with pytest.raises(ValueError, match=f"choose.*{cause}"):
        read_field(tmp_path if choose is True else tasks, "task", choose=choose)
