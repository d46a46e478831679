"""Windows, padding and normalisation of random recipes, against NumPy."""

import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import epifeed
from support.samples import read_all, read_field
from support.writers.zarrs import pattern, write_buffer

MODES = ["min-max", "mean-std", "quantile"]
ENGINES = ["native", "wasm"]


def random_offsets(rng):
    """The offsets as a recipe gives them, and as a list."""
    if rng.random() < 0.4:
        start = int(rng.integers(-15, 15))
        stop = start + int(rng.integers(1, 20))
        return {"start": start, "stop": stop}, list(range(start, stop))
    # Runs of neighbours are read together, so the lists hold some, among repeats and far jumps.
    starts = rng.choice([*range(-6, 7), -(2**39), 2**39], rng.integers(1, 5))
    offsets = [int(start) + step for start in starts for step in range(rng.integers(1, 4))]
    return offsets, offsets


def windows(values, lengths, offsets, pad):
    """Each step's window and its mask, one element at a time."""
    rows = []
    masks = []
    for episode in np.split(values, np.cumsum(lengths)[:-1]):
        for anchor in range(len(episode)):
            steps = [anchor + offset for offset in offsets]
            masks.append([not 0 <= step < len(episode) for step in steps])
            rows.append([episode[min(max(step, 0), len(episode) - 1)] for step in steps])
    rows = np.array(rows)
    masks = np.array(masks)
    if pad == "zero":
        rows[masks] = 0
    return rows, masks


def normalized(values, mode, axis=0):
    values = values.astype(np.float64)
    if mode == "mean-std":
        return (values - values.mean(axis)) / (values.std(axis) + 1e-8)
    low, high = np.quantile(values, [0, 1] if mode == "min-max" else [0.01, 0.99], axis)
    return (values - low) / (high - low) * 2 - 1


@pytest.mark.parametrize("seed", range(40))
def test_random_windows_and_their_masks(tmp_path, seed):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(1, 14, rng.integers(1, 6))
    steps = lengths.sum()
    dtype = rng.choice(["f2", "f4", "f8", "i2", "i8", "u1", "b1"])
    arrays = {
        "scalar": pattern((steps,), dtype),
        "matrix": pattern((steps, 2, 3), dtype, salt=1),
        "cloud": pattern((steps, 700, 6)),
        "image": pattern((steps, 5, 4, 3), np.uint8),
    }
    path = write_buffer(tmp_path / "b.zarr", lengths, arrays, chunks=(int(rng.integers(1, 9)),))
    fields = {}
    want = {}
    for name, values in arrays.items():
        (written, offsets) = random_offsets(rng)
        pad = rng.choice(["edge", "zero"])
        fields[name] = {"offsets": written, "pad": pad}
        want[name], want[f"{name}_is_pad"] = windows(values, lengths, offsets, pad)
    options = {"batch_size": rng.integers(1, 9), "shuffle": True, "engine": ENGINES[seed % 2]}
    got = read_all(path, {"fields": fields}, cache_bytes=rng.choice([0, 40_000, 10**8]), **options)
    assert set(got) == {*want, "episode_index", "frame_index"}
    for name, values in want.items():
        assert_array_equal(got[name], values, strict=True, err_msg=f"{name} of {fields}")


def test_one_offset_keeps_its_time_axis_and_none_has_neither_axis_nor_mask(buffer):
    sample = epifeed.Dataset(buffer, {"fields": {"action": {"offsets": [0]}, "state": {}}})[3]
    shapes = {name: values.shape for name, values in sample.items()}
    assert shapes == {"action": (1, 2), "action_is_pad": (1,), "state": (5,), "episode_index": (), "frame_index": ()}


def test_padding_repeats_the_edge_unless_told_otherwise(buffer):
    want, _ = windows(pattern((61, 2)), [26, 1, 13, 21], [-2, 3], "edge")
    assert_array_equal(read_field(buffer, "action", offsets=[-2, 3]), want)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("mode", MODES)
def test_random_columns_are_normalised_and_then_padded(tmp_path, mode, seed):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(5, 60, 4)
    shape = [(), (3,), (2, 4)][seed % 3]
    values = (rng.normal(rng.uniform(-500, 500, shape), rng.uniform(3, 90, shape), (lengths.sum(), *shape))).astype(
        ["f4", "f8", "i4", "i2"][seed % 4]
    )
    path = write_buffer(tmp_path / "b.zarr", lengths, {"x": values})
    (written, offsets) = random_offsets(rng)
    pad = ["edge", "zero"][seed // 4]
    recipe = {"fields": {"x": {"offsets": written, "pad": pad, "normalize": mode}}}
    got = read_all(path, recipe, engine=ENGINES[seed % 2])["x"]
    want, padded = windows(normalized(values, mode).astype(np.float32), lengths, offsets, pad)
    assert_allclose(got, want, rtol=1e-6, atol=1e-6, strict=True)
    assert pad == "edge" or not got[padded].any()


@pytest.mark.parametrize("mode", MODES)
def test_a_subset_is_normalised_by_the_whole_dataset(buffer, mode):
    got = read_all(buffer, {"episodes": [2], "fields": {"state": {"normalize": mode}}})["state"]
    assert_allclose(got, normalized(pattern((61, 5), np.float64, salt=1), mode)[27:40], atol=1e-6)


@pytest.mark.parametrize("mode", MODES)
def test_statistics_per_channel_pool_the_other_axes(tmp_path, mode):
    cloud = pattern((9, 11, 3))
    path = write_buffer(tmp_path / "b.zarr", [9], {"cloud": cloud})
    got = read_field(path, "cloud", normalize=mode, stats_per="channel")
    assert_allclose(got, normalized(cloud, mode, axis=(0, 1)), atol=1e-6)


@pytest.mark.parametrize("mode", MODES)
def test_normalisation_can_be_applied_and_undone_by_hand(buffer, mode):
    data = epifeed.Dataset(buffer, {"fields": {"action": {"offsets": [0, 1, 2], "normalize": mode}}})
    stored = pattern((61, 2))[4:7]
    assert_array_equal(data.normalize("action", stored), data[4]["action"], strict=True)
    assert_allclose(data.unnormalize("action", data[4]["action"]), stored, atol=1e-4, strict=True)


@pytest.mark.parametrize(("mode", "level"), [("min-max", -1), ("mean-std", 0), ("quantile", -1)])
def test_a_constant_dimension_stays_finite_and_is_warned_of(tmp_path, mode, level):
    values = np.stack([pattern((30,)), np.full(30, 0.1, np.float32)], axis=1)
    with pytest.warns(epifeed.DataWarning, match="constant"):
        got = read_field(write_buffer(tmp_path / "b.zarr", [30], {"x": values}), "x", normalize=mode)
    assert_array_equal(got[:, 1], level)


def test_a_large_mean_does_not_drown_a_small_spread(tmp_path):
    times = 1.7e9 + np.arange(200) / 10
    got = read_field(write_buffer(tmp_path / "b.zarr", [200], {"t": times}), "t", normalize="mean-std")
    assert_allclose(got, normalized(times, "mean-std"), atol=1e-6)


def test_statistics_follow_a_dataset_that_was_written_again(tmp_path):
    for salt in range(2):
        values = pattern((30, 2), salt=salt)
        path = write_buffer(tmp_path / "b.zarr", [30], {"x": values}, compressor=None)
        assert_allclose(read_field(path, "x", normalize="min-max"), normalized(values, "min-max"), atol=1e-6)
        shutil.rmtree(path)
