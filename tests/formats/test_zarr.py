"""Replay buffers give back what zarr-python stored, however it stored it."""

import shutil

import numcodecs
import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

import epifeed
from support.samples import read_all, read_field, read_scattered
from support.writers.zarrs import pattern, write_buffer, write_buffer_v3

LENGTHS = [9, 1, 20]
ARRAYS = {
    "small": pattern((30, 5, 2)),
    "cloud": pattern((30, 700, 6)),
    "image": pattern((30, 10, 14, 3), np.uint8),
}
COMPRESSORS = {
    "none": None,
    "lz4": numcodecs.Blosc("lz4", shuffle=0),
    "zstd-bit-shuffle": numcodecs.Blosc("zstd", shuffle=2),
    "zlib-byte-shuffle": numcodecs.Blosc("zlib", shuffle=1),
    "blosclz-auto-shuffle": numcodecs.Blosc("blosclz", shuffle=-1),
    "zstd": numcodecs.Zstd(),
    "gzip": numcodecs.GZip(),
    "zlib": numcodecs.Zlib(),
}


def assert_holds(path, arrays, recipe=None):
    for got in [read_all(path, recipe), read_scattered(path, recipe)]:
        assert set(got) == {*arrays, "episode_index", "frame_index"}
        for name, values in arrays.items():
            assert_array_equal(got[name], values.astype(values.dtype.newbyteorder("=")), strict=True)


@pytest.mark.parametrize("compressor", COMPRESSORS)
def test_compressors(tmp_path, compressor):
    assert_holds(write_buffer(tmp_path / "b.zarr", LENGTHS, ARRAYS, compressor=COMPRESSORS[compressor]), ARRAYS)


@pytest.mark.parametrize("byte_order", "<>")
def test_dtypes(tmp_path, byte_order):
    codes = ["b1", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8"]
    arrays = {code: pattern((30, 3), byte_order + code) for code in codes}
    arrays["huge"] = (2**63 - 1 - np.arange(30)).astype(byte_order + "i8")
    assert_holds(write_buffer(tmp_path / "b.zarr", LENGTHS, arrays), arrays)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("separator", "./")
@pytest.mark.parametrize("chunks", [(1,), (40,), (4, 3), (30, 200, 1), (7, 999, 4)], ids=str)
def test_chunks_along_any_axis(tmp_path, chunks, separator, order):
    arrays = {**ARRAYS, "cloud": ARRAYS["cloud"][:, :9]} if chunks == (4, 3) else ARRAYS
    options = {"chunks": chunks, "order": order, "dimension_separator": separator}
    assert_holds(write_buffer(tmp_path / "b.zarr", LENGTHS, arrays, **options), arrays)


@pytest.mark.parametrize("fill", [0, -2.5, np.nan, np.inf])
@pytest.mark.parametrize("zipped", [False, True])
def test_an_absent_chunk_reads_as_the_fill_value(tmp_path, zipped, fill):
    values = pattern((30, 2))
    values[7:21] = fill
    path = write_buffer(tmp_path / "b.zarr", LENGTHS, {"x": values}, fill_value=fill, write_empty_chunks=False)
    assert not (path / "data/x/1.0").exists()
    assert_holds(shutil.make_archive(tmp_path / "b", "zip", path) if zipped else path, {"x": values})


def test_a_zip(tmp_path):
    assert_holds(write_buffer(tmp_path / "b.zarr.zip", LENGTHS, ARRAYS), ARRAYS)


@pytest.mark.parametrize("inner", [".", "b.zarr"])
def test_a_folder_that_was_zipped_with_deflate(tmp_path, inner):
    path = write_buffer(tmp_path / "in" / "b.zarr", LENGTHS, ARRAYS)
    assert_holds(shutil.make_archive(tmp_path / "out", "zip", path if inner == "." else path.parent, inner), ARRAYS)


def test_a_buffer_one_folder_down_is_found(tmp_path):
    write_buffer(tmp_path / "b.zarr", LENGTHS, ARRAYS)
    assert_holds(tmp_path, ARRAYS)


BIG_ENDIAN = {"name": "bytes", "configuration": {"endian": "big"}}
TRANSPOSE = {"name": "transpose", "configuration": {"order": [2, 0, 1]}}
BLOSC = {"name": "blosc", "configuration": {"cname": "lz4", "clevel": 5, "shuffle": "shuffle", "typesize": 4}}
GAPPED = np.where((np.arange(30) // 10 == 1)[:, None, None], np.float32(3), ARRAYS["cloud"])
VERSION_3 = {
    "default": (ARRAYS["small"], {}),
    "truth": (pattern((30,), bool), {"chunks": (4,)}),
    "plain": (ARRAYS["small"], {"chunks": (4, 2, 1), "compressors": None}),
    "big_endian": (ARRAYS["small"], {"chunks": (4, 5, 2), "serializer": BIG_ENDIAN}),
    "transposed": (ARRAYS["small"], {"chunks": (4, 3, 2), "filters": [TRANSPOSE]}),
    "blosc_checked": (ARRAYS["small"], {"chunks": (4, 5, 2), "compressors": [BLOSC, {"name": "crc32c"}]}),
    "dotted": (ARRAYS["small"], {"chunks": (4, 5, 2), "chunk_key_encoding": {"name": "v2", "separator": "."}}),
    "sharded": (ARRAYS["small"], {"chunks": (4, 2, 2), "shards": (12, 4, 2)}),
    "sharded_image": (ARRAYS["image"], {"chunks": (1, 10, 14, 3), "shards": (8, 10, 14, 3)}),
    "sharded_transposed": (ARRAYS["small"], {"chunks": (4, 3, 2), "shards": (8, 6, 2), "filters": [TRANSPOSE]}),
    "sharded_with_gaps": (GAPPED, {"chunks": (2, 700, 6), "shards": (4, 700, 6), "fill_value": 3}),
}


@pytest.fixture(scope="module")
def version_3(tmp_path_factory):
    return write_buffer_v3(tmp_path_factory.mktemp("v3") / "b.zarr", LENGTHS, VERSION_3)


@pytest.mark.parametrize("name", VERSION_3)
def test_version_3(version_3, name):
    assert_holds(version_3, {name: VERSION_3[name][0]}, {"fields": {name: {}}})


def test_version_3_in_a_zip(version_3, tmp_path):
    arrays = {name: values for name, (values, _) in VERSION_3.items()}
    assert_holds(shutil.make_archive(tmp_path / "b", "zip", version_3), arrays)


@pytest.mark.parametrize("cache_bytes", [0, 50_000, None])
def test_windows_of_large_rows_cross_chunks(tmp_path, cache_bytes):
    path = write_buffer(tmp_path / "b.zarr", [30], ARRAYS)
    recipe = {"fields": {"cloud": {"offsets": {"start": -3, "stop": 9}}}}
    got = read_scattered(path, recipe, batch_size=4, cache_bytes=cache_bytes)["cloud"]
    assert_array_equal(got, ARRAYS["cloud"][(np.arange(30)[:, None] + np.arange(-3, 9)).clip(0, 29)])


def test_empty_episodes_keep_their_numbers(tmp_path):
    got = read_all(write_buffer(tmp_path / "b.zarr", [0, 2, 0, 0, 1, 0], {"x": np.arange(3)}))
    assert got["episode_index"].tolist() == [1, 1, 4]
    assert got["frame_index"].tolist() == [0, 1, 0]
    assert got["episode_index"].dtype == got["frame_index"].dtype == np.int64


def test_an_array_of_text_does_not_block_the_others(tmp_path):
    path = write_buffer(tmp_path / "b.zarr", LENGTHS, ARRAYS)
    zarr.open(str(path))["data"].array("remark", np.array(["well"] * 30))
    assert_array_equal(read_field(path, "small"), ARRAYS["small"])
    with pytest.warns(epifeed.DataWarning, match="remark"):
        assert "remark" not in epifeed.Dataset(path)[0]
    with pytest.raises(epifeed.Error, match="remark"):
        read_field(path, "remark")


def test_reading_leaves_the_dataset_as_it_was(tmp_path):
    path = write_buffer(tmp_path / "b.zarr", LENGTHS, ARRAYS)
    before = {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*")}
    read_field(path, "small", normalize="quantile")
    assert {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*")} == before


def test_an_absent_chunk_of_pictures_is_read_with_a_warning(tmp_path):
    path = write_buffer(tmp_path / "b.zarr", LENGTHS, ARRAYS)
    want = ARRAYS["image"].copy()
    (path / "data/image/1.0.0.0").unlink()
    want[7:14] = 0
    with pytest.warns(epifeed.DataWarning, match=r"data/image/1\.0\.0\.0.*absent"):
        assert_array_equal(read_field(path, "image"), want)
