"""Columns and numbers as other tools than LeRobot's recorder write them."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import epifeed
from support.processes import command
from support.samples import read_all, read_field
from support.writers.lerobot import STATE, TASKS, picture_column, write_lerobot
from support.writers.zarrs import pattern

pytestmark = pytest.mark.filterwarnings("error::epifeed.DataWarning")

ROWS = 4


def with_column(root, column, dtype, shape=(1,)):
    """One episode with the feature `extra`."""
    return write_lerobot(root, "v2.1", {0: ROWS}, {}, {"extra": column}, {"extra": {"dtype": dtype, "shape": shape}})


@pytest.mark.parametrize(
    ("cell", "dtype"),
    [
        (b"\x80\xff", "binary"),
        (b"plain", "binary"),
        (b"\x80\xff", "string"),
        (bytes(4), "float32"),
        (["left", "right"], "string"),
        ({"x": 1.0, "y": 2.0}, "float64"),
        ({"bytes": b"RIFF", "path": "a.wav"}, "audio"),
    ],
)
def test_a_column_that_is_neither_numbers_nor_text_is_left_out_by_name(tmp_path, cell, dtype):
    data = with_column(tmp_path, pa.array([cell] * ROWS), dtype)
    with pytest.warns(epifeed.DataWarning, match='leaving out "extra"'):
        got = read_all(data)
    assert "extra" not in got
    assert_array_equal(got["action"], data.columns["action"])
    with pytest.raises(epifeed.Error, match='the column "extra" holds'):
        read_field(data, "extra")
    assert '"extra"' in command("check", data).stdout


def test_text_needs_no_annotation(tmp_path):
    data = with_column(tmp_path, pa.array(["étape".encode()] * ROWS), "string")
    assert read_field(data, "extra").tolist() == ["étape"] * ROWS


def test_tool_calls_are_parsed_and_other_text_is_not(tmp_path):
    call = {"function": {"name": "wave", "arguments": {"times": 2}}}
    calls = pa.ListArray.from_arrays(range(ROWS + 1), pa.array([json.dumps(call)] * ROWS, pa.json_()))
    events = pa.StructArray.from_arrays([pa.array(["[1]"] * ROWS), calls], ["content", "tool_calls"])
    data = with_column(tmp_path, pa.ListArray.from_arrays(range(ROWS + 1), events), "language")
    got = [json.loads(text) for text in read_field(data, "extra")]
    assert got == [[{"content": "[1]", "tool_calls": [call]}]] * ROWS


def test_pictures_of_dtype_depth_keep_their_values(tmp_path):
    stored = pattern((ROWS, 10, 14), np.uint16)
    data = with_column(tmp_path, picture_column(stored), "depth", [10, 14, 1])
    assert_array_equal(read_field(data, "extra"), stored[..., None].astype(np.float32), strict=True)


@pytest.mark.parametrize("shape", [(), (3,), (2, 3)])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_null_among_floats_is_nan(tmp_path, dtype, shape):
    values = pattern((ROWS, *shape), dtype)
    values[0] = np.nan
    values.flat[-1] = np.nan
    column = pa.array(values.ravel(), mask=np.isnan(values.ravel()))
    for side in reversed(shape):
        column = pa.FixedSizeListArray.from_arrays(column, side)
    data = with_column(tmp_path, column, dtype, shape or [1])
    assert_array_equal(read_field(data, "extra"), values, strict=True)


@pytest.mark.parametrize(
    ("usual", "odd"),
    [
        (1, None),
        ([1, 2], [1, None]),
        ([1.0], None),
        ([1.0], []),
        ([[1.0], [2.0]], [[1.0], None]),
        ([[1, 2], [3, 4]], [[1], [2, 3, 4]]),
        ([[1, 2], [3, 4]], [[1, 2, 3, 4]]),
        ([[1, 2, 3], [4, 5, 6]], [[1, 2], [3, 4], [5, 6]]),
        ([[[1, 2], [3, 4]], [[5, 6], [7, 8]]], [[[1, 2], [3, 4]], [[5], [6, 7, 8]]]),
    ],
)
def test_a_row_that_lacks_a_part_or_has_another_shape_is_refused(tmp_path, usual, odd):
    like = np.array(usual)
    data = with_column(tmp_path, pa.array([usual, usual, odd, usual]), like.dtype.name, like.shape or [1])
    with pytest.raises(ValueError, match=r'"extra".*a null, or other than'):
        read_field(data, "extra")


def test_a_matrix_that_is_stored_transposed_is_read_with_a_warning(tmp_path):
    values = pattern((ROWS, 3, 2))
    with pytest.warns(epifeed.DataWarning, match=r"\[2, 3\], but stored as float32 \[3, 2\]"):
        assert_array_equal(read_field(with_column(tmp_path, values, "float32", [2, 3]), "extra"), values)


def test_64_bit_integers_keep_their_values_or_are_refused_where_tables_differ(tmp_path):
    stamps = 2**60 + np.arange(1, 7)
    data = write_lerobot(tmp_path, "v2.1", {0: 3, 1: 3}, {}, {"stamp": stamps})
    data.edit_column("stamp", lambda values: values.astype(np.uint64), 1)
    assert_array_equal(read_field(data, "stamp"), stamps, strict=True)
    data.edit_column("stamp", lambda values: values.astype(np.uint64) + np.uint64(2**63), 1)
    with pytest.raises(ValueError, match=r'"stamp" is stored as uint64 here.*does not fit int64'):
        read_field(data, "stamp")


def test_large_episode_numbers_are_told_apart(tmp_path):
    data = write_lerobot(tmp_path, "v3.0", {2**60 + 1: 3, 2**60 + 2: 4}, {})
    got = read_all(data, {"fields": {"action": {}}})
    assert_array_equal(got["episode_index"], data.columns["episode_index"], strict=True)
    assert_array_equal(got["action"], data.columns["action"])


@pytest.mark.parametrize("index", [np.nan, 0.5])
def test_a_task_index_that_is_no_whole_number_is_refused(tmp_path, index):
    data = write_lerobot(tmp_path, "v2.1", {0: 2}, {}, {"task_index": np.zeros(2, np.int64)})
    data.edit_column("task_index", lambda _: np.array([0, index]))
    with pytest.warns(epifeed.DataWarning), pytest.raises(ValueError, match=r'"task_index".*does not fit int64'):
        read_field(data, "action")


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_whole_numbers_in_the_metadata_may_be_written_as_floats(tmp_path, version):
    data = write_lerobot(tmp_path, version, cameras={}, chunks_size=2)
    with data.editing() as info, data.editing_episodes() as episodes, data.editing_tasks() as tasks:
        for entry in [info, *episodes, *tasks]:
            entry |= {key: float(value) for key, value in entry.items() if isinstance(value, int)}
        info["features"]["action"]["shape"] = [4.0]
    got = read_all(data)
    assert_array_equal(got["action"], data.columns["action"])
    assert got["task"].tolist() == [TASKS[index] for index in data.columns["task_index"]]

    with data.editing_episodes() as episodes:
        episodes[1]["length"] = 4.5
    with pytest.raises(ValueError, match="not a whole number"):
        epifeed.Dataset(data)


@pytest.fixture
def matrices(tmp_path):
    data = write_lerobot(tmp_path, cameras={}, columns={"points": pattern((34, 5, 3))})
    flat = data.columns["points"].reshape(-1, 3).astype(np.float64)
    with data.editing("stats.json") as stored:
        stored["points"] |= {name: getattr(flat, name)(0).tolist() for name in ["min", "max", "mean", "std"]}
    return data


@pytest.mark.parametrize("per", ["element", "channel"])
@pytest.mark.parametrize("from_file", [False, True])
def test_stored_statistics_of_a_matrix_may_go_by_its_last_axis(matrices, per, from_file):
    points = matrices.columns["points"]
    stats = str(matrices.root / "meta/stats.json") if from_file else "stored"
    got = read_field(matrices, "points", normalize="mean-std", stats=stats, stats_per=per)
    assert_allclose(got, (points - points.mean((0, 1))) / points.std((0, 1)), atol=1e-4)


def test_such_a_matrix_may_be_joined_with_a_vector(matrices):
    points = matrices.columns["points"]
    got = read_field(matrices, "both", **{"from": ["points", STATE]}, normalize="mean-std", stats="stored")
    assert_allclose(got[:, :15], ((points - points.mean((0, 1))) / points.std((0, 1))).reshape(-1, 15), atol=1e-4)


def test_check_compares_statistics_by_the_last_axis(matrices):
    command("check", matrices)
    with matrices.editing("stats.json") as stored:
        stored["points"]["min"][2] -= 1e6
    assert "dimension 2" in command("check", matrices, status=1).stdout


def test_depth_stored_as_numbers_keeps_the_unit_of_its_stored_statistics(tmp_path):
    metres = np.arange(ROWS * 4, dtype=np.float32).reshape(ROWS, 2, 2)
    features = {"extra": {"dtype": "float32", "shape": [2, 2], "info": {"is_depth_map": True, "depth_unit": "m"}}}
    column = pa.array(metres.tolist(), pa.list_(pa.list_(pa.float32())))
    data = write_lerobot(tmp_path, "v3.0", {0: ROWS}, {}, {"extra": column}, features)
    (tmp_path / "meta/stats.json").write_text(json.dumps({"extra": {"mean": [7, 8], "std": [4, 4]}}))
    got = read_field(data, "extra", normalize="mean-std", stats="stored")
    assert_allclose(got, (metres - [7, 8]) / 4, atol=1e-6)


@pytest.mark.parametrize("episode", [0, 1])
@pytest.mark.parametrize(
    ("cell", "dtype", "null", "filler"),
    [(1.5, "float64", None, np.nan), ([1.5, 2.5], "float64", [None] * 2, [np.nan] * 2), ("go", "string", None, "")],
)
def test_an_episode_of_only_nulls_needs_no_type(tmp_path, episode, cell, dtype, null, filler):
    features = {"extra": {"dtype": dtype, "shape": [np.size(cell)]}}
    data = write_lerobot(tmp_path, "v2.1", {0: 2, 1: 2}, {}, {"extra": pa.array([cell] * 4)}, features)
    path = tmp_path / f"data/chunk-000/episode_{episode:06}.parquet"
    pq.write_table(pq.read_table(path).drop_columns("extra").append_column("extra", pa.array([null] * 2)), path)
    assert_array_equal(read_field(data, "extra"), [filler if row // 2 == episode else cell for row in range(4)])
