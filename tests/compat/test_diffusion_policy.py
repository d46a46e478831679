"""`epifeed.compat.diffusion_policy`, called as Diffusion Policy's training code calls the original."""

import copy
import itertools
import json
import multiprocessing
import operator
import pickle
import zipfile

import imagecodecs.numcodecs
import numcodecs
import numpy as np
import pytest
import torch
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import epifeed
from epifeed.compat import diffusion_policy as dp
from epifeed.compat.diffusion_policy import ReplayBuffer, SequenceSampler, real_data_to_replay_buffer
from support.samples import fingerprint, read_field
from support.writers.videos import numbers_shown, write_numbered
from support.writers.zarrs import pattern, write_buffer, write_recording

pytestmark = pytest.mark.filterwarnings("error::epifeed.DataWarning", "error:Duplicate name")

imagecodecs.numcodecs.register_codecs(["imagecodecs_jpeg2k", "imagecodecs_jpegxl"], force=True, verbose=False)

LENGTHS = [9, 0, 1, 10]
ARRAYS = {"action": pattern((20, 6)), "stage": pattern((20,), np.int64), "image": pattern((20, 40, 48, 3), np.uint8)}
STORES = {
    "dict": lambda folder: {},
    "memory": lambda folder: zarr.MemoryStore(),
    "folder store": lambda folder: zarr.DirectoryStore(folder / "out"),
    "zip store": lambda folder: zarr.ZipStore(folder / "out.zip"),
    "folder": lambda folder: folder / "out",
    "zip": lambda folder: str(folder / "out.zip"),
}


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    folder = write_recording(tmp_path_factory.mktemp("recording"), [4, 3])
    for episode, camera in itertools.product(range(2), [0, 2]):
        write_numbered(folder / f"videos/{episode}/{camera}.mp4", 1000 * camera + 100 * episode + np.arange(12))
    return folder


@pytest.fixture
def path(tmp_path):
    return write_buffer(tmp_path / "in.zarr", LENGTHS, ARRAYS)


@pytest.fixture(params=STORES)
def store(request, tmp_path):
    return STORES[request.param](tmp_path)


@pytest.fixture(params=["numpy", "folder", "zip", "memory", "zip store", "group in a zip"])
def replay(request, path, tmp_path):
    """The same buffer, held in each way that is read differently."""
    if request.param == "numpy":
        return ReplayBuffer.copy_from_path(path)
    if request.param == "group in a zip":
        with zarr.ZipStore(tmp_path / "all.zip") as zipped:
            zarr.copy_store(zarr.DirectoryStore(path), zipped, dest_path="day")
        return ReplayBuffer.create_from_group(zarr.open_group(zarr.ZipStore(zipped.path, mode="r"), "r", path="day"))
    return ReplayBuffer.copy_from_path(path, store=STORES[request.param](tmp_path))


def by_zarr(store):
    return zarr.open_group(store if hasattr(store, "keys") else str(store), mode="r")


def assert_holds(data, arrays=ARRAYS):
    assert fingerprint({key: values[:] for key, values in data.items()}) == fingerprint(arrays)


def test_a_recording_converts_into_each_kind_of_store_replacing_what_was_there(recording, store):
    if not isinstance(store, zarr.ZipStore):
        real_data_to_replay_buffer(recording, store)
    got = real_data_to_replay_buffer(recording, store, lowdim_keys=["action"], image_keys=["wrist_camera_2"])
    for data in [got, by_zarr(store)["data"]]:
        assert set(data.keys()) == {"action", "camera_2"}
        assert numbers_shown(data["camera_2"][:]).tolist() == [2000, 2003, 2006, 2009, 2100, 2103, 2106]
        assert_array_equal(data["action"][:], pattern((7, 2)), strict=True)
        assert (data["action"].chunks, data["camera_2"].chunks) == ((7, 2), (1, 64, 64, 3))


def test_a_zip_store_is_left_open_and_the_result_outlives_its_closing(recording, tmp_path):
    with zarr.ZipStore(tmp_path / "out.zip", mode="w") as store:
        got = real_data_to_replay_buffer(recording, store)
        store["remark"] = b"still open"
        with pytest.raises(ValueError, match="already holds"):
            real_data_to_replay_buffer(recording, store)
    assert_array_equal(got["camera_0"][:], read_field(store.path, "camera_0"))


@pytest.mark.parametrize("codec", [imagecodecs.numcodecs.Jpegxl(level=99), numcodecs.Blosc("zstd", 1, shuffle=1)])
def test_resolutions_are_width_first_and_compressors_keep_their_configuration(recording, codec):
    sizes = {"camera_2": [32, 20], "camera_9": (1, 1), "pose": None}
    plain = numcodecs.Zlib(2)
    got = real_data_to_replay_buffer(recording, None, sizes, None, None, plain, codec, 1, -1, 1, False)
    want = read_field(recording, "camera_2", resize=[20, 32], fit="cover", filter="area")
    assert_array_equal(by_zarr(got.root.store)["data/camera_2"][:], want)
    assert got["camera_0"].shape == (7, 64, 64, 3)
    for key, given in [("camera_2", codec), ("action", plain)]:
        assert json.loads(got.root.store[f"data/{key}/.zarray"])["compressor"] == given.get_config()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"image_keys": ["wrist"]}, "camera_0"),
        ({"image_keys": ["camera_1"]}, "camera_1"),
        ({"lowdim_keys": ["acton"]}, '"action"'),
        ({"out_resolutions": (3, 96, 96)}, "width, height"),
        ({"out_store": 3}, "a path or a zarr"),
        ({"out_store": zarr.MemoryStore(dimension_separator="/")}, "dimension_separator"),
        ({"lowdim_compressor": numcodecs.LZMA()}, "lzma"),
    ],
)
def test_a_wrong_argument_of_the_conversion_is_named(recording, arguments, message):
    with pytest.raises(epifeed.Error, match=message):
        real_data_to_replay_buffer(recording, **arguments)


def test_a_buffer_describes_its_keys_and_episodes(replay):
    assert_holds(replay)
    assert_holds(replay.data)
    assert ("action" in replay, "meta" in replay, replay.n_steps, replay.n_episodes) == (True, False, 20, 4)
    assert_array_equal(replay.episode_ends[:], np.int64([9, 9, 10, 20]), strict=True)
    assert_array_equal(replay.meta["episode_ends"][:], replay.episode_ends)
    assert_array_equal(replay.episode_lengths, np.int64(LENGTHS), strict=True)
    assert replay.get_episode_idxs().tolist() == [0] * 9 + [2] + [3] * 10
    for number, rows in [(0, slice(9)), (1, slice(0)), (-1, slice(10, 20))]:
        assert_holds(replay.get_episode(number), {key: values[rows] for key, values in ARRAYS.items()})
    with pytest.raises(IndexError):
        replay.get_episode(4)
    with pytest.raises(KeyError, match="action"):
        replay["acton"]


def test_a_stored_array_is_indexed_as_in_numpy(path):
    action = ReplayBuffer.create_from_path(path)["action"]
    s = np.s_
    rows = [3, -20, np.uint8(19), s[5:16], s[::-3], s[8:99], s[4:2], [19, 0, 0, -1], [[1, 2], [9, 8]], [], ...]
    for index in [*rows, s[..., :2], s[2, 3], s[1:9, [0, 5]], s[[1, 8], [2, 3]], s[:, None], ARRAYS["stage"] > 30000]:
        assert_array_equal(action[index], ARRAYS["action"][index], strict=True)
    assert_array_equal(list(action), ARRAYS["action"])
    for index in [20, -21, [0, 20]]:
        with pytest.raises(IndexError):
            action[index]


def test_a_stored_array_serves_where_training_code_expects_zarrs(path):
    action = ReplayBuffer.create_from_path(path)["action"]
    assert isinstance(action, zarr.Array)
    assert_array_equal(np.std(action, axis=0), ARRAYS["action"].std(axis=0), strict=True)
    assert_array_equal(np.concatenate([action, action], axis=-1), np.tile(ARRAYS["action"], 2))
    assert_array_equal(torch.from_numpy(action[:]), ARRAYS["action"])


def test_each_buffer_saves_to_each_kind_of_store(replay, tmp_path):
    for number, make in enumerate(STORES.values()):
        (tmp_path / str(number)).mkdir()
        store = make(tmp_path / str(number))
        assert replay.save_to_store(store) is store
        assert_holds(by_zarr(store)["data"])
        assert_holds(ReplayBuffer.copy_from_store(store))
        assert by_zarr(store)["meta/episode_ends"][:].tolist() == [9, 9, 10, 20]


def test_a_copy_takes_keys_chunks_and_compressors_and_all_of_meta(path, store):
    zarr.open(str(path)).array("meta/gain", np.float32(2.5))
    codec = imagecodecs.numcodecs.Jpeg2k(level=0)
    chunks = {"image": (1, 40, 48, 3), "action": (3, 4)}
    got = ReplayBuffer.copy_from_store(zarr.DirectoryStore(path), store, ["image", "action"], chunks, {"image": codec})
    data = by_zarr(got.root.store)["data"]
    for held in [got, data]:
        assert_holds(held, {key: ARRAYS[key] for key in chunks})
    assert {key: array.chunks for key, array in data.items()} == chunks
    assert (data["image"].compressor, data["action"].compressor) == (codec, zarr.storage.default_compressor)
    assert got.meta["gain"][()] == ReplayBuffer.copy_from_store(store).meta["gain"] == 2.5


def test_saving_to_a_path_names_compressors_and_may_refuse_to_replace(path):
    replay = ReplayBuffer.create_from_path(path)
    with pytest.raises(ValueError, match="exists"):
        replay.save_to_path(path, if_exists="raise")
    replay.save_to_path(path, compressors={"action": "disk", "stage": None})
    data = by_zarr(path)["data"]
    assert (data["action"].compressor.cname, data["stage"].compressor) == ("zstd", None)
    assert_holds(replay)


def test_a_buffer_is_not_saved_into_the_memory_that_it_is_read_from(path):
    store = ReplayBuffer.create_from_path(path).save_to_store({})
    for replay in [ReplayBuffer(zarr.group(store)), ReplayBuffer.copy_from_path(path, store=store)]:
        for destination in [store, zarr.KVStore(store)]:
            with pytest.raises(ValueError, match="read from"):
                replay.save_to_store(destination)
    assert_holds(by_zarr(store)["data"])


def test_a_conversion_is_narrowed_cached_in_a_zip_and_loaded_without_compressing_twice(recording, tmp_path):
    """The life of a buffer in the original's dataset of real recordings."""
    first = real_data_to_replay_buffer(dataset_path=str(recording), out_store=zarr.MemoryStore())
    action = first["action"]
    second_column = pattern((7, 2))[:, 1:]
    action.resize((7, 1))
    assert_array_equal(action[:], pattern((7, 2))[:, :1])
    action[:] = second_column
    with zarr.ZipStore(tmp_path / "cache.zip") as cache:
        first.save_to_store(store=cache)
    with zarr.ZipStore(tmp_path / "cache.zip", mode="r") as cache:
        loaded = ReplayBuffer.copy_from_store(src_store=cache, store=zarr.MemoryStore())
    assert zipfile.ZipFile(cache.path).testzip() is None
    (tmp_path / "cache.zip").unlink()
    assert dict(loaded.root.store) == dict(first.root.store)

    sampler = SequenceSampler(loaded, 2)
    assert_array_equal(sampler.sample_sequence(0)["action"], second_column[:2])
    loaded["action"][:] = -second_column
    assert_array_equal(sampler.sample_sequence(0)["action"], -second_column[:2])
    with pytest.raises(ValueError, match="lose quality"):
        loaded["camera_0"][0] = 0


def test_a_damaged_chunk_in_memory_is_not_called_missing(path):
    replay = ReplayBuffer.copy_from_path(path, store={})
    replay.root.store["data/action/1.0"] = b"damaged"
    with pytest.raises(ValueError, match=r"data/action/1\.0"):
        replay["action"][7]


def test_recording_and_changing_files_are_refused(path):
    replay = ReplayBuffer.create_from_path(path)
    with pytest.raises(NotImplementedError, match="own ReplayBuffer"):
        replay.add_episode(replay.get_episode(0))
    with pytest.raises(ValueError, match="own ReplayBuffer"):
        ReplayBuffer.create_from_path(path, mode="a")
    with pytest.raises(ValueError, match="read-only"):
        replay["action"][0] = 0


@pytest.mark.parametrize("ends", [[9, 8, 20], [9, 19], [-1, 20], [], [[9, 20]], [9.5, 20]])
def test_episode_ends_that_do_not_fit_are_refused_on_opening(path, ends):
    zarr.open(str(path)).array("meta/episode_ends", np.array(ends), overwrite=True)
    with pytest.raises(ValueError, match="episode_ends"):
        ReplayBuffer.create_from_path(path)
    with pytest.raises(ValueError, match="episode_ends"):
        ReplayBuffer({"data": ARRAYS, "meta": {"episode_ends": np.array(ends)}})


def windows(length, before, after):
    """Each window's rows, by padding each episode and sliding over it."""
    episodes = np.split(np.arange(20), np.cumsum(LENGTHS))
    pads = np.clip([before, after], 0, length - 1)
    padded = [np.pad(rows, pads, mode="edge") for rows in episodes if len(rows)]
    return [rows[start : start + length] for rows in padded for start in range(len(rows) - length + 1)]


@pytest.mark.parametrize("shape", [(1, 0, 0), (4, 1, 2), (4, 9, -2), (3, 2, 2), (12, 0, 0), (12, 1, 11)])
def test_windows_slide_over_each_padded_episode(replay, shape):
    sampler = SequenceSampler(replay, *shape)
    want = windows(*shape)
    assert (len(sampler), sampler.indices.shape, sampler.indices.dtype) == (len(want), (len(want), 4), np.int64)
    for number, (rows, (first, end, start, stop)) in enumerate(zip(want, sampler.indices, strict=True)):
        assert_holds(sampler.sample_sequence(number - len(want)), {key: ARRAYS[key][rows] for key in ARRAYS})
        assert rows[start:stop].tolist() == list(range(first, end)) == sorted(set(rows))
    with pytest.raises(IndexError):
        sampler.sample_sequence(len(want))


@pytest.mark.parametrize("count", [0, 2, 9])
def test_key_first_k_counts_stored_rows_and_fills_the_rest(replay, count):
    keys = {"action": np.nan, "stage": 0}
    sampler = SequenceSampler(replay, 4, 1, 2, keys, dict.fromkeys(keys, count), [False, True, True, True])
    want = [rows for rows in windows(4, 1, 2) if rows[0] >= 9]
    assert len(sampler) == len(want)
    for number, rows in enumerate(want):
        sample = {key: ARRAYS[key][rows] for key in keys}
        for key, filler in keys.items():
            sample[key][rows - rows[0] >= count] = filler
        assert_holds(sampler.sample_sequence(number), sample)


def test_changing_a_sample_leaves_the_buffer_as_it_was(replay):
    for values in SequenceSampler(replay, 3).sample_sequence(1).values():
        values[:] = 0
    assert_holds(replay)


@pytest.mark.parametrize("wrong", [{"episode_mask": [True]}, {"sequence_length": 0}, {"key_first_k": {"action": -1}}])
def test_a_wrong_argument_of_the_sampler_is_named(path, wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        SequenceSampler(ReplayBuffer.create_from_path(path), **{"sequence_length": 2, **wrong})


def test_buffers_and_their_arrays_survive_pickling_and_copying(replay):
    for clone in [pickle.loads(pickle.dumps(replay)), copy.deepcopy(replay), copy.copy(replay)]:
        assert_holds(clone)
    assert_array_equal(pickle.loads(pickle.dumps(replay["action"]))[:], ARRAYS["action"])


def test_a_used_sampler_works_in_forked_workers_that_read_at_once(replay):
    class Windows(SequenceSampler):
        __getitem__ = SequenceSampler.sample_sequence

    sampler = Windows(replay, 8, 7, 7)
    want = [fingerprint(sampler[number]) for number in range(len(sampler))]
    options = {"batch_size": None, "collate_fn": fingerprint, "num_workers": 2, "multiprocessing_context": "fork"}
    assert list(torch.utils.data.DataLoader(sampler, sampler=list(range(len(want))) * 5, **options)) == want * 5


def test_samplers_work_in_a_spawned_process(path, tmp_path):
    stores = [None, *(STORES[kind](tmp_path) for kind in ["memory", "folder", "zip store"])]
    samplers = [SequenceSampler(ReplayBuffer.copy_from_path(path, store=store), 3) for store in stores]
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        for sample in pool.map(operator.methodcaller("sample_sequence", 2), samplers):
            assert_holds(sample, {key: values[2:5] for key, values in ARRAYS.items()})


def picked(among, count, seed):
    return sorted(np.random.default_rng(seed).choice(among, count, replace=False))


@pytest.mark.parametrize(
    ("episodes", "ratio", "count"), [(10, 0, 0), (10, 0.01, 1), (10, 0.25, 2), (14, 0.25, 4), (10, 1, 9), (1, 0.5, 0)]
)
def test_the_validation_mask_is_numpys_choice(episodes, ratio, count):
    want = np.isin(range(episodes), picked(episodes, count, 42))
    assert_array_equal(dp.get_val_mask(episodes, ratio, seed=42), want, strict=True)


@pytest.mark.parametrize(("most", "count"), [(None, 8), (8, 8), (3.9, 3), (0, 0)])
def test_downsampling_keeps_numpys_choice_of_the_true_entries(most, count):
    mask = np.arange(16) % 2 == 1
    assert np.flatnonzero(dp.downsample_mask(mask, most, seed=5)).tolist() == [2 * n + 1 for n in picked(8, count, 5)]
    assert mask.sum() == 8


@pytest.mark.parametrize(
    ("options", "scale", "offset"),
    [
        ({}, [0.5, 1, 1], [-0.5, -4, 0]),
        ({"output_min": 0, "output_max": 8}, [2, 1, 1], [2, 0, 4]),
        ({"range_eps": 5}, [1, 1, 1], [1, -4, 0]),
        ({"fit_offset": False, "output_min": -6, "output_max": 9}, [2, 1.5, 1], [0, 0, 0]),
        ({"mode": "gaussian"}, [0.5, 1, 1], [-0.5, -4, 0]),
        ({"mode": "gaussian", "fit_offset": False}, [0.5, 1, 1], [0, 0, 0]),
        ({"last_n_dims": 0}, [0.4], [-0.6]),
        ({"last_n_dims": 2, "mode": "gaussian"}, [1] * 9, [1, -4, 0, -1, -4, 0, -3, -4, 0]),
    ],
)
def test_the_normaliser_scales_what_varies_and_centres_what_does_not(options, scale, offset):
    got = dp.fit_normalizer([[-1, 4, 0], [1, 4, 0], [3, 4, 0]], **options)
    assert_allclose(got, np.float32([scale, offset]), atol=1e-7, strict=True)


def test_the_normaliser_reads_a_stored_array_and_rounds_to_float32_first(replay):
    scale, offset = dp.fit_normalizer(replay["action"], "gaussian")
    mapped = ARRAYS["action"] * scale + offset
    assert_allclose([mapped.mean(0), mapped.std(0, ddof=1)], [[0] * 6, [1] * 6], atol=1e-6)
    assert dp.fit_normalizer([[1.7e9], [1.7e9 + 1]])[0] == 1


@pytest.mark.parametrize(
    "wrong",
    [
        {"mode": "robust"},
        {"output_max": -1},
        {"last_n_dims": -1},
        {"fit_offset": False, "output_min": 0},
        *({"array": array} for array in [[[1], [np.nan]], [[1e39]], np.zeros((0, 2))]),
    ],
)
def test_the_normaliser_refuses_what_would_give_unusable_parameters(wrong):
    with pytest.raises(ValueError, match=r"mode|output|last_n_dims|finite|no values"):
        dp.fit_normalizer(**{"array": ARRAYS["action"], **wrong})
