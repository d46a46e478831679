"""Absurd claims, bombs and deep nesting are refused by name, before much is allocated."""

import bz2
import functools
import io
import json
import os
import struct
import zipfile
import zlib

import h5py
import numcodecs
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import epifeed
from fuzzing.damage import varint
from fuzzing.guard import CRAFTED_BYTES, assert_refused, run
from fuzzing.targets import FRAMES, H264, TARGETS, read, torch_members, zipped
from support.writers.hdf5s import write_h5, write_robomimic
from support.writers.lerobot import write_lerobot
from support.writers.lmdbs import write_lmdb
from support.writers.videos import write_video
from support.writers.zarrs import pattern, write_buffer, write_buffer_v3

TERA = 1 << 40
BOMB_BYTES = 128 << 20
ACTION = {"action": pattern((6, 2))}
DEEP = 100_000


def assert_unreadable(path, *words, recipe=None):
    assert_refused(lambda: read(path, recipe), *words)


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def deflated_zeros(window_bits):
    packer = zlib.compressobj(1, wbits=window_bits)
    return b"".join(packer.compress(bytes(1 << 20)) for _ in range(BOMB_BYTES >> 20)) + packer.flush()


@pytest.mark.parametrize(
    ("array", "changes"),
    [
        ("data/action", {"shape": [6, TERA]}),
        ("data/action", {"chunks": [TERA, 2]}),
        ("data/action", {"shape": [6, 1 << 24], "chunks": [1, 1]}),
        ("data/action", {"shape": [6] + [1] * DEEP, "chunks": [1] * (DEEP + 1)}),
        ("meta/episode_ends", {"shape": [TERA]}),
        ("meta/episode_ends", {"shape": [1 << 28]}),
    ],
    ids=["row", "chunk", "count of chunks", "axes", "episodes", "episodes that would fit in memory"],
)
def test_a_zarr_array_that_claims_too_much(tmp_path, array, changes):
    path = write_buffer(tmp_path / "a.zarr", [6], ACTION, chunks=(1, 1))
    edit_json(path / array / ".zarray", **changes)
    assert_unreadable(path, path, array.split("/")[1])


def test_a_shard_whose_index_would_take_terabytes(tmp_path):
    options = {"chunks": (1, 2), "shards": (6, 2)}
    path = write_buffer_v3(tmp_path / "a.zarr", [6], {"action": (ACTION["action"], options)})
    grid = {"name": "regular", "configuration": {"chunk_shape": [TERA, 2]}}
    edit_json(path / "data/action/zarr.json", chunk_grid=grid)
    assert_unreadable(path, path / "data/action")


BOMBS = {
    "gzip": (numcodecs.GZip(), lambda: deflated_zeros(31)),
    "zlib": (numcodecs.Zlib(), lambda: deflated_zeros(15)),
    "bz2": (numcodecs.BZ2(), lambda: bz2.compress(bytes(BOMB_BYTES))),
    "zstd": (numcodecs.Zstd(), lambda: numcodecs.Zstd().encode(bytes(1 << 20)) * (BOMB_BYTES >> 20)),
    "zstd header": (numcodecs.Zstd(), lambda: b"\x28\xb5\x2f\xfd\xc0\0" + struct.pack("<Q", TERA) + b"\1\0\0"),
    "blosc": (numcodecs.Blosc(), lambda: numcodecs.Blosc().encode(bytes(BOMB_BYTES))),
}


@pytest.mark.parametrize("name", BOMBS)
def test_a_chunk_that_inflates_far_past_its_shape(tmp_path, name):
    compressor, bomb = BOMBS[name]
    path = write_buffer(tmp_path / "a.zarr", [6], ACTION, compressor=compressor)
    (path / "data/action/0.0").write_bytes(bomb())
    assert_unreadable(path, path / "data/action/0.0")


def test_a_zip_entry_that_inflates_far_past_its_chunk(tmp_path):
    with zipfile.ZipFile(write_buffer(tmp_path / "sound.zip", [6], ACTION)) as sound:
        members = {name: sound.read(name) for name in sound.namelist()}
    path = tmp_path / "a.zip"
    path.write_bytes(zipped(members | {"data/action/0.0": bytes(BOMB_BYTES)}, zipfile.ZIP_DEFLATED))
    assert_unreadable(path, path / "data/action/0.0")


def test_a_zip_that_claims_a_trillion_entries(tmp_path):
    record = struct.pack("<4sQHHIIQQQQ", b"PK\6\6", 44, 45, 45, 0, 0, TERA, TERA, TERA, 0)
    locator = struct.pack("<4sIQI", b"PK\6\7", 0, 0, 1)
    (tmp_path / "a.zip").write_bytes(record + locator + b"PK\5\6" + bytes(4) + b"\xff" * 12 + bytes(2))
    assert_unreadable(tmp_path / "a.zip", tmp_path / "a.zip")


@pytest.mark.parametrize(
    "options",
    [{"shape": (6, TERA), "chunks": (1, 64)}, {"shape": (6, 1 << 20, 1 << 20, 3)}, {"shape": (1 << 60, 1)}],
    ids=["row", "picture", "steps"],
)
def test_an_hdf5_array_that_claims_too_much(tmp_path, options):
    with h5py.File(tmp_path / "a.h5", "w") as root:
        root.create_dataset("action", dtype="u1", **options)
    assert_unreadable(tmp_path / "a.h5", tmp_path / "a.h5")


@pytest.mark.parametrize("options", [{}, {"fletcher32": True}], ids=["our filters", "the library's"])
def test_an_hdf5_chunk_that_inflates_far_past_its_shape(tmp_path, options):
    path = write_h5(tmp_path / "a.h5", ACTION, chunks=(6, 2), compression="gzip", **options)
    with h5py.File(path, "a") as root:
        # The mask skips the checksum.
        root["action"].id.write_direct_chunk((0, 0), deflated_zeros(15), filter_mask=2)
    assert_unreadable(path, path, "action")


def test_an_hdf5_file_that_claims_a_trillion_trajectories(tmp_path):
    path = write_h5(tmp_path / "a.h5", {"traj_per_file": TERA, "traj0/states": ACTION["action"]})
    assert_unreadable(path, path, "traj_per_file")


def test_hdf5_groups_that_hold_themselves(tmp_path):
    path = write_h5(tmp_path / "a.h5", ACTION)
    with h5py.File(path, "a") as root:
        for name in "abcdefgh":
            root[name] = root
    assert len(epifeed.Dataset(path)) == len(ACTION["action"])


def test_hdf5_links_that_multiply_their_groups(tmp_path):
    path = write_h5(tmp_path / "a.h5", ACTION)
    with h5py.File(path, "a") as root:
        group = root
        for _ in range(6):
            inner = group.create_group("a")
            for name in "bcdefgh":
                group[name] = inner
            group = inner
    assert_unreadable(path, path, "4096")


def test_zarr_groups_that_hold_themselves(tmp_path):
    path = write_buffer(tmp_path / "a.zarr", [6], ACTION)
    for name in "abcdefgh":
        (path / "data" / name).symlink_to(".")
    assert_unreadable(path, path / "data")


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("rows", [TERA, 1 << 30])
def test_an_npy_header_that_claims_too_much(tmp_path, rows, compression):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<i2", "fortran_order": False, "shape": (rows,)})
    record = bytearray(zipped({"tokens.npy": header.getvalue()}, compression))
    # The zip agrees with the header, as far as its field reaches.
    struct.pack_into("<I", record, record.index(b"PK\1\2") + 24, (header.tell() + 2 * rows) % 2**32)
    path = write_lmdb(tmp_path / "db", {"a": bytes(record)})
    assert_unreadable(path, path, "tokens", recipe={"clips": {"length": 1}, "fields": {"tokens": {}}})


@pytest.mark.parametrize(
    "members",
    [
        lambda: torch_members((1 << 20, 1 << 20), (0, 0)),
        lambda: torch_members() | {"a/data.pkl": bytes(BOMB_BYTES)},
        lambda: torch_members() | {"a/data.pkl": b"\x80\2)" + b"\x85" * DEEP + b"."},
    ],
    ids=["shape", "bomb", "nesting"],
)
def test_an_embedding_that_claims_too_much(tmp_path, members):
    (tmp_path / "a.pt").write_bytes(zipped(members(), zipfile.ZIP_DEFLATED))
    path = write_robomimic(tmp_path / "a.h5", [ACTION], task="a.pt")
    recipe = {"fields": {"task": {"embed": {"empty": tmp_path / "a.pt", "length": 3}}}}
    assert_unreadable(path, tmp_path / "a.pt", recipe=recipe)


def oversized_picture(kind):
    file = io.BytesIO()
    Image.fromarray(FRAMES[0]).save(file, kind)
    content = bytearray(file.getvalue())
    if kind == "PNG":
        struct.pack_into(">II", content, 16, 1 << 20, 1 << 20)
        struct.pack_into(">I", content, 29, zlib.crc32(content[12:29]))
    elif kind == "JPEG":
        struct.pack_into(">HH", content, content.index(b"\xff\xc0") + 5, 65000, 65000)
    else:
        for tag in [256, 257, 278]:
            struct.pack_into("<I", content, content.index(struct.pack("<HHI", tag, 4, 1)) + 8, 1 << 20)
    return bytes(content)


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "TIFF"])
def test_a_picture_that_claims_too_much(tmp_path, kind):
    columns = {"top": pa.array([{"bytes": oversized_picture(kind), "path": "a"}])}
    data = write_lerobot(tmp_path, "v2.1", {0: 1}, {}, columns, {"top": {"dtype": "image", "shape": [16, 16, 3]}})
    assert_unreadable(data, data.tables[0], "top")


def test_a_jpeg_2000_chunk_that_claims_too_much(tmp_path):
    path = TARGETS["zarr-jpeg2000"](tmp_path).path
    chunk = path / "data/image/0.0.0.0"
    content = bytearray(chunk.read_bytes())
    struct.pack_into(">II8xII", content, content.index(b"\xff\x4f\xff\x51") + 8, *[1 << 20] * 4)
    chunk.write_bytes(content[content.index(b"\xff\x4f\xff\x51") :])
    assert_unreadable(path, chunk)


@pytest.mark.parametrize("count", [1 << 25, 2**32 - 1])
def test_an_mp4_that_claims_more_frames_than_it_has_bytes(tmp_path, count):
    path = write_video(tmp_path / "a.mp4", FRAMES, H264)
    content = bytearray(path.read_bytes())
    struct.pack_into(">II", content, content.index(b"stsz") + 8, 100, count)
    for table, offset in [(b"stts", 12), (b"stsc", 16)]:
        struct.pack_into(">I", content, content.index(table) + offset, count)
    path.write_bytes(content)
    assert_unreadable(path, path)


@pytest.mark.parametrize("emptied", [None, b"moof", b"traf"])
@pytest.mark.parametrize("long_size", [False, True])
def test_an_mp4_fragment_that_claims_more_frames_than_the_file_has_bytes(tmp_path, emptied, long_size):
    path = write_video(tmp_path / "a.mp4", FRAMES, f"{H264} -movflags frag_keyframe+empty_moov")
    content = bytearray(path.read_bytes())
    start = content.index(b"trun") - 4
    size, flags = struct.unpack_from(">I4xI", content, start)
    if long_size:
        struct.pack_into(">I4sQII", content, start, 1, b"trun", size, flags, 100_000_000)
    else:
        struct.pack_into(">I", content, start + 12, 100_000_000)
    if emptied:
        # What the box held now follows it, one level up.
        struct.pack_into(">I", content, content.index(emptied) - 4, 8)
    path.write_bytes(content)
    assert_unreadable(path, path, "a fragment claims")


def test_a_video_whose_frames_would_take_a_terabyte(tmp_path):
    (tmp_path / "a.y4m").write_bytes(b"YUV4MPEG2 W1000000 H1000000 F30:1 C420\nFRAME\n" + bytes(99))
    assert_unreadable(tmp_path / "a.y4m", tmp_path / "a.y4m")


def parquet_with_schema(elements):
    """A footer with no rows. An element is a group with so many children, or with none a column."""
    group = b"\x35\0\x18\1a\x15"
    column = b"\x15\2\x25\0\x18\1a\0"
    schema = b"".join(group + varint(2 * children) + b"\0" if children else column for children in elements)
    footer = b"\x15\2\x19\xfc" + varint(len(elements)) + schema + b"\x16\0\x19\x0c\0"
    return b"PAR1" + footer + struct.pack("<I", len(footer)) + b"PAR1"


@pytest.mark.parametrize(
    "content",
    [b"PAR1" + bytes(99) + b"\xff\xff\xff\x7fPAR1", parquet_with_schema([2**31 - 1, 0])],
    ids=["footer", "columns"],
)
def test_a_parquet_footer_that_claims_too_much(tmp_path, content):
    data = write_lerobot(tmp_path, "v2.1", {0: 6}, {})
    data.tables[0].write_bytes(content)
    assert_unreadable(data, data.tables[0])


def test_a_deep_parquet_schema(tmp_path):
    data = write_lerobot(tmp_path, "v2.1", {0: 6}, {})
    data.tables[0].write_bytes(parquet_with_schema([1, 1, 0]))
    assert pq.read_schema(data.tables[0]).types == [pa.struct([pa.field("a", pa.int32(), nullable=False)])]
    data.tables[0].write_bytes(parquet_with_schema([1] * DEEP + [0]))
    assert_unreadable(data, data.tables[0])


@pytest.mark.parametrize("claim", ["bytes", "values"])
def test_a_parquet_page_that_claims_too_much(tmp_path, claim):
    data = write_lerobot(tmp_path, "v3.0", {0: 6}, {})
    path = tmp_path / "meta/tasks.parquet"
    pq.write_table(pa.table({"task": ["lift the cube"]}), path)
    content = path.read_bytes()
    # The dictionary page's header: its kind, 17 bytes, 19 when compressed, and one value.
    assert content[4:13] == b"\x15\4\x15\x22\x15\x26\x4c\x15\2"
    at = {"bytes": 7, "values": 12}[claim]
    path.write_bytes(content[:at] + varint(2 * (2**31 - 1)) + content[at + 1 :])
    assert_unreadable(data, path)


def test_an_episode_whose_length_is_a_trillion_and_whose_table_is_missing(tmp_path):
    data = write_lerobot(tmp_path, "v2.1", {0: 6, 1: 6}, {})
    with data.editing_episodes() as episodes:
        episodes[1]["length"] = TERA
    data.tables[1].unlink()
    assert_unreadable(data, data.tables[1])


TEXT_FILES = [
    ("zarr-v2", ".zarray"),
    ("lerobot-v2.1", "info.json"),
    ("lerobot-v2.1", "episodes.jsonl"),
    ("instructions", ".json"),
    ("statistics", ".json"),
]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: path.write_text('{"episode_index": 0, "instruction": ' + "[" * DEEP),
        lambda path: os.truncate(path, 2 << 30),
    ],
    ids=["deep", "huge"],
)
@pytest.mark.parametrize(("name", "ending"), TEXT_FILES)
def test_metadata_that_is_too_deep_or_too_large(tmp_path, name, ending, spoil):
    target = TARGETS[name](tmp_path)
    path = tmp_path / min(file for file in target.files if file.endswith(ending))
    spoil(path)
    assert_refused(target.read, path)


@pytest.mark.parametrize(
    "text",
    ["a = " + "[" * DEEP, "a = " + "{a=" * DEEP, "a." * DEEP + "a = 1", "[" + "a." * DEEP + "a]", '{"a":' * DEEP],
    ids=["lists", "tables", "dotted key", "heading", "JSON"],
)
def test_a_deep_recipe_file(buffer, tmp_path, text):
    (tmp_path / "recipe").write_text(text)
    outcome = run(lambda: read(buffer, tmp_path / "recipe"), CRAFTED_BYTES)
    assert (outcome.kind, str(tmp_path / "recipe") in outcome.text) == ("refused", True)
    assert len(outcome.text) < 2000


@pytest.mark.parametrize("depth", [200, DEEP])
def test_a_deep_dict_as_recipe_or_state(buffer, depth):
    deep = {"fields": functools.reduce(lambda inner, _: [inner], range(depth), [])}
    assert_unreadable(buffer, "recursion", recipe=deep)
    assert_refused(lambda: epifeed.Loader(buffer, threads=1).load_state_dict(deep), "state")


def test_a_huge_chunk_file(tmp_path):
    path = write_buffer(tmp_path / "a.zarr", [6], ACTION)
    os.truncate(path / "data/action/0.0", 2 << 30)
    assert_unreadable(path, path / "data/action/0.0")
