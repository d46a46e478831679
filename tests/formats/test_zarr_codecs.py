"""The codecs of numcodecs give the bits that zarr-python gives."""

import lzma

import numcodecs
import numpy as np
import pytest
import zarr
from numcodecs import CRC32, LZ4, LZMA, Adler32, AsType, BitRound, Delta, FixedScaleOffset, Quantize, Shuffle

import epifeed
from support.samples import read_field
from support.writers.zarrs import pattern, write_buffer, write_buffer_v3

SHAPE = (30, 5, 3)
FLOATS = pattern(SHAPE, np.float64) / 7
SINGLES = FLOATS.astype("<f4")
TIMES = 1_700_000_123.25 + FLOATS
RAW_LZMA1 = [{"id": lzma.FILTER_LZMA1, "lc": 1, "lp": 2}]
RAW_LZMA2 = [{"id": lzma.FILTER_DELTA, "dist": 4}, {"id": lzma.FILTER_LZMA2, "preset": 1}]
CHAINS = {
    "lz4": (SINGLES, [], LZ4()),
    "bz2": (SINGLES, [], numcodecs.BZ2()),
    "xz": (SINGLES, [], LZMA()),
    "xz-sha256": (SINGLES, [], LZMA(check=lzma.CHECK_SHA256)),
    "lzma-alone": (SINGLES, [], LZMA(lzma.FORMAT_ALONE)),
    "lzma1-raw": (SINGLES, [], LZMA(lzma.FORMAT_RAW, filters=RAW_LZMA1)),
    "lzma2-raw": (SINGLES, [], LZMA(lzma.FORMAT_RAW, filters=RAW_LZMA2)),
    "delta-of-floats": (SINGLES, [Delta("<f4")], None),
    "delta-of-halves": (FLOATS.astype("<f2"), [Delta("<f2")], None),
    "delta-summed-wider": (SINGLES, [Delta("<f4", "<f8")], None),
    "delta-wrapping": (pattern(SHAPE, np.uint8), [Delta("u1")], None),
    "delta-narrowed": (pattern(SHAPE, ">i8"), [Delta(">i8", "<i4")], LZ4()),
    "delta-of-huge-numbers": (2**62 + pattern(SHAPE, np.int64), [Delta("<i8")], None),
    "quantize": (FLOATS, [Quantize(1, "<f8", "<f2")], LZ4()),
    "offset": (TIMES, [FixedScaleOffset(1_700_000_023.25, 1000.1, "<f8", "<u4")], LZ4()),
    "offset-to-bytes": (SINGLES, [FixedScaleOffset(-70, 1.7, "<f4", "u1")], None),
    "offset-in-singles": (SINGLES, [FixedScaleOffset(0.1, 3.3, "<f4")], None),
    "offset-of-integers": (pattern(SHAPE, ">i4"), [FixedScaleOffset(30000, 0.3, ">i4", ">i2")], None),
    "astype": (FLOATS, [AsType(">f4", "<f8")], None),
    "bitround": (SINGLES, [BitRound(5)], LZ4()),
    "packbits": (pattern(SHAPE, bool), [numcodecs.PackBits()], LZ4()),
    "fletcher32": (pattern(SHAPE, np.uint8), [numcodecs.Fletcher32()], None),
    "long": (
        FLOATS,
        [FixedScaleOffset(0, 100, "<f8", "<i4"), Delta("<i4"), Shuffle(4), Adler32(), numcodecs.Zlib()],
        CRC32(location="end"),
    ),
}


# The zeros that pad the last chunk lie outside the range of an offset.
@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("name", CHAINS)
def test_version_2(tmp_path, name, order):
    values, filters, compressor = CHAINS[name]
    path = write_buffer(tmp_path / "b.zarr", [30], {"x": values}, filters=filters, compressor=compressor, order=order)
    want = zarr.open_array(path / "data/x", mode="r")[:].astype(values.dtype.newbyteorder("="))
    got = read_field(path, "x")
    assert (got.dtype, got.tobytes()) == (want.dtype, want.tobytes())


def test_version_3(tmp_path):
    def codec(name, **settings):
        return {"name": f"numcodecs.{name}", "configuration": settings}

    times = 1_700_000_123 + pattern(SHAPE, np.uint16) / 8
    scaled = codec("fixedscaleoffset", offset=1_700_000_123, scale=8, dtype="<f8", astype="<u4")
    packed = [codec("shuffle", elementsize=4), codec("lz4"), codec("crc32")]
    arrays = {
        "scaled": (times, {"filters": [scaled], "compressors": packed}),
        "sharded": (pattern(SHAPE, np.int32), {"filters": [codec("delta", dtype="<i4")], "shards": (14, 5, 3)}),
        "xz": (SINGLES, {"compressors": [codec("lzma"), codec("crc32c")]}),
    }
    chunked = {name: (values, {"chunks": (7, 5, 3), **options}) for name, (values, options) in arrays.items()}
    path = write_buffer_v3(tmp_path / "b.zarr", [30], chunked)
    for name, (values, _) in arrays.items():
        np.testing.assert_array_equal(read_field(path, name), values, strict=True)


@pytest.mark.parametrize("checksum", [CRC32(), Adler32(), numcodecs.Fletcher32()], ids=str)
def test_a_chunk_that_fails_its_checksum_is_refused(tmp_path, checksum):
    path = write_buffer(tmp_path / "b.zarr", [30], {"x": SINGLES}, compressor=checksum)
    content = bytearray((path / "data/x/1.0.0").read_bytes())
    content[50] ^= 1
    (path / "data/x/1.0.0").write_bytes(content)
    with pytest.raises(epifeed.Error, match=r"1\.0\.0.*checksum"):
        read_field(path, "x")


@pytest.mark.parametrize("compressor", [LZ4(), LZMA(preset=0)], ids=["lz4", "lzma"])
def test_a_chunk_is_not_inflated_past_its_shape(tmp_path, compressor):
    path = write_buffer(tmp_path / "b.zarr", [30], {"x": SINGLES}, compressor=compressor)
    (path / "data/x/1.0.0").write_bytes(compressor.encode(bytes(1 << 20)))
    with pytest.raises(epifeed.Error, match=r"1\.0\.0.*more bytes than a chunk has"):
        read_field(path, "x")


@pytest.mark.parametrize(
    "codec",
    [numcodecs.Base64(), LZMA(lzma.FORMAT_RAW, filters=[{"id": lzma.FILTER_X86}, {"id": lzma.FILTER_LZMA2}])],
    ids=["text", "program"],
)
def test_another_codec_is_refused_by_name(tmp_path, codec):
    path = write_buffer(tmp_path / "b.zarr", [30], {"x": SINGLES}, compressor=codec)
    with pytest.raises(epifeed.Error, match=f'codec "{codec.codec_id}"'):
        read_field(path, "x")
