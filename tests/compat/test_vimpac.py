"""VIMPAC's datasets: their items, their draws over passes and processes, and what a subclass may change."""

import json
import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from epifeed.compat.vimpac import VideoTokenDataset, VideoTokenRandAugDataset, load_split_video_names
from support.writers.lmdbs import video, videos, write_lmdb

LENGTHS = [40, 2, 30, 35, 25, 45]


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vimpac")
    return [write_lmdb(folder / f"crop{variant}", videos(LENGTHS, variant)) for variant in range(2)]


def build(paths, cls=VideoTokenDataset, **options):
    return cls(paths, **{"num_frames": 3, "padding": True, **options})


def places(items):
    """Each item's first step, video and database."""
    return [tuple(tokens[0, 0, :3].tolist()) for tokens, _ in items]


def one_pass(data):
    return places(data[index] for index in range(len(data)))


def test_a_training_item_is_a_strided_clip_of_one_database_with_its_label(paths):
    items = build(paths, sampled_frame_rate=4, padding=False).__getitems__([4] * 400)
    for (tokens, label), (start, _, variant) in zip(items, places(items), strict=True):
        assert_array_equal(tokens.numpy(), video(4, 25, variant)["tokens"][start::4][:3], strict=True)
        assert label == 40 + variant
    assert set(places(items)) == {(start, 4, variant) for start in range(17) for variant in range(2)}


def test_a_test_item_has_even_clips_of_every_database(paths):
    data = build(paths, is_train=False, num_test_clips=3, pad_token_id=70000)
    index, tokens, label = data[2]
    expected = [video(2, 30, variant)["tokens"][start : start + 3] for variant in range(2) for start in [0, 13, 27]]
    assert (index, label) == (2, 20)
    assert_array_equal(tokens.numpy(), np.array(expected, np.int64), strict=True)
    assert (data[1][1][:, 2] == 70000).all()
    assert [len(clip) for clip in build(paths, is_train=False, num_test_clips=1, padding=False)[1][1]] == [2, 2]


@pytest.mark.parametrize("is_train", [True, False])
@pytest.mark.parametrize("change", [len, list.reverse, list.pop])
def test_fetched_items_collate_as_plain_tuples_do(paths, is_train, change):
    items = build(paths, is_train=is_train).__getitems__([3, 0, 1])
    change(items)
    want = torch.utils.data.default_collate([tuple(item) for item in items])
    first, second = (torch.utils.data.default_collate(items) for _ in range(2))
    torch.testing.assert_close([first, second], [want, want], rtol=0, atol=0)
    assert first[-2].data_ptr() != second[-2].data_ptr()
    assert {type(item) for item in pickle.loads(pickle.dumps(items))} == {tuple}


def test_a_split_list_chooses_every_augmented_copy_of_its_videos(tmp_path):
    keys = ["0_0_b_c", "0_1_a", "1_0_a", "1_1_b_c"]
    path = write_lmdb(tmp_path / "db", {key: video(number, 3) for number, key in enumerate(keys)})
    (tmp_path / "split.txt").write_bytes(b"b_c.avi 3\r\n\r\nother.avi 1\r\n")
    data = VideoTokenRandAugDataset(path, load_split_video_names(tmp_path / "split.txt"))
    assert (data.keys, [label for _, label in data]) == (["0_0_b_c", "1_1_b_c"], [0, 30])


def test_every_pass_draws_afresh_until_an_epoch_is_set(paths):
    data = build(paths)
    twin = build(paths)
    passes = [one_pass(data) for _ in range(3)]
    assert len({tuple(own) for own in passes}) == 3
    assert [places(twin.__getitems__(range(6))) for _ in range(3)] == passes
    assert one_pass(build(paths, seed=1)) != passes[0]
    data.set_epoch(1)
    assert one_pass(data) == one_pass(data) == passes[1]


def test_a_large_fetch_counts_and_draws_as_single_ones_do(tmp_path):
    path = write_lmdb(tmp_path / "many", videos(150 * [30], 0))
    whole = build([path], threads=2)
    single = build([path])
    for _ in range(2):
        assert places(whole.__getitems__(range(150))) == one_pass(single)


def test_ranks_draw_apart_until_an_epoch_is_set(paths, monkeypatch):
    first = build(paths)
    for name, value in {"TORCHELASTIC_RUN_ID": "run", "RANK": "1", "WORLD_SIZE": "2"}.items():
        monkeypatch.setenv(name, value)
    second = build(paths)
    assert one_pass(first) != one_pass(second)
    first.set_epoch(0)
    second.set_epoch(0)
    assert one_pass(first) == one_pass(second)


def test_a_saved_state_or_a_copy_goes_on_with_the_same_draws(paths):
    data = build(paths)
    resumed = build(paths)
    data.__getitems__([0, 0, 3])
    resumed.load_state_dict(json.loads(json.dumps(data.state_dict())))
    copy = pickle.loads(pickle.dumps(data))
    data.close_lmdb_files()
    assert one_pass(data) == one_pass(resumed) == one_pass(copy) != one_pass(build(paths))


@pytest.mark.parametrize(("method", "persistent"), [("fork", False), ("fork", True), ("spawn", True)])
def test_workers_give_the_passes_of_a_lone_process(paths, method, persistent):
    data = build(paths)
    twin = build(paths)
    assert one_pass(data) == one_pass(twin)
    workers = {"num_workers": 2, "multiprocessing_context": method, "persistent_workers": persistent}
    loader = torch.utils.data.DataLoader(data, batch_size=2, **workers)
    for epoch in [None, None, 7]:
        if epoch is not None:
            data.set_epoch(epoch)
            twin.set_epoch(epoch)
        assert places(item for batch in loader for item in zip(*batch, strict=True)) == one_pass(twin)
    assert data.state_dict() == twin.state_dict()


def test_overrides_of_the_item_and_of_key_preprocess_are_honoured(paths):
    class Own(VideoTokenDataset):
        @classmethod
        def key_preprocess(cls, key):
            return key.upper()

        def __getitem__(self, index):
            return super().__getitem__(index)[1] // 10

    assert [batch.tolist() for batch in torch.utils.data.DataLoader(Own(paths, ["V01", "V04"]), 2)] == [[1, 4]]


@pytest.mark.parametrize(
    "name",
    [
        "_get_keys",
        "_getitem_test",
        "_getitem_train",
        "_open_lmdb_files",
        "concat_and_or_pad",
        "load_keys",
        "sample_frames",
        "sample_lmdb_txn",
        "temporal_random_sample",
        "temporal_uniform_sample",
    ],
)
def test_an_override_that_would_be_ignored_is_refused(paths, name):
    with pytest.raises(ValueError, match=f"Own overrides {name}"):
        build(paths, type("Own", (VideoTokenDataset,), {name: print, "__module__": __name__}))


@pytest.mark.parametrize("change", [list.reverse, list.pop])
def test_changing_the_keys_after_construction_is_refused(paths, change):
    data = build(paths)
    change(data.keys)
    with pytest.raises(ValueError, match="after construction"):
        data[0]


def test_a_video_without_frames_is_named(tmp_path):
    with pytest.raises(ValueError, match="'v01' has no frames"):
        build([write_lmdb(tmp_path / "db", videos([3, 0, 3]))])
