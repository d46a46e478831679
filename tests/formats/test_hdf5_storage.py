"""HDF5's links, headers, filters and types, as h5py and its plug-ins write them."""

import h5py
import hdf5plugin
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import epifeed
from support.samples import read_all, read_field, read_scattered
from support.writers.hdf5s import demo, write_h5, write_robomimic
from support.writers.zarrs import pattern

pytestmark = pytest.mark.filterwarnings("error::epifeed.DataWarning")

VERSIONS = pytest.mark.parametrize("libver", ["earliest", "v114", "latest"])
FILTERS = {
    "none": {},
    "gzip": {"compression": "gzip", "shuffle": True, "fletcher32": True},
    "szip": {"compression": "szip"},
    "scale-offset": {"scaleoffset": 2, "compression": "gzip"},
    "zstd": hdf5plugin.Zstd(),
    "lz4": hdf5plugin.LZ4(),
    "lz4 in blocks": hdf5plugin.LZ4(nbytes=100),
    "blosc": hdf5plugin.Blosc(),
    "bzip2": hdf5plugin.BZip2(),
}


def stored(path, name):
    with h5py.File(path) as root:
        return root[name][:]


@VERSIONS
@pytest.mark.parametrize("dtype", ["<f4", "<f8", ">i2", "u1"])
@pytest.mark.parametrize("filters", FILTERS)
def test_every_filter_gives_h5pys_values(tmp_path, libver, dtype, filters):
    values = (pattern((21, 50)) // 8).astype(dtype)
    path = write_h5(tmp_path / "a.h5", {"action": values}, {"libver": libver}, chunks=(8, 32), **FILTERS[filters])
    assert_array_equal(read_field(path, "action"), stored(path, "action"))


@VERSIONS
@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("largest", [None, (None, 5), (3000, None), (None, None), (3000, 9), (None, 9)], ids=str)
@pytest.mark.parametrize("chunks", [(1, 2), (2500, 5)], ids=["thousands of chunks", "one chunk"])
def test_every_index_of_chunks_gives_h5pys_values(tmp_path, libver, compression, largest, chunks):
    path = tmp_path / "a.h5"
    with h5py.File(path, "w", libver=libver) as root:
        options = {"maxshape": largest, "chunks": chunks, "compression": compression, "fillvalue": -3}
        array = root.create_dataset("action", (2500, 5), np.float32, **options)
        array[:1400] = pattern((1400, 5))
        array[2490:, 2:] = 7
    assert_array_equal(read_all(path, batch_size=2500)["action"], stored(path, "action"), strict=True)


def test_an_unknown_filter_is_named(tmp_path):
    path = write_h5(tmp_path / "a.h5", {"action": pattern((9, 8))}, chunks=True, **hdf5plugin.Blosc2())
    with pytest.raises(ValueError, match=r"a\.h5.*action.*filter 32026.*h5repack"):
        read_field(path, "action")


@VERSIONS
def test_a_group_may_have_thousands_of_attributes_of_any_type(tmp_path, libver):
    path = tmp_path / "a.h5"
    with h5py.File(path, "w", libver=libver) as root:
        for number in range(1500):
            root[f"data/demo_{number}/actions"] = np.full((1, 2), number)
            root["data"].attrs[f"success_{number}"] = True
        root["data"].attrs["phase"] = 1j
        root["data"].attrs["itself"] = root["data"].ref
    assert read_field(path, "actions")[:, 0].tolist() == list(range(1500))


@VERSIONS
def test_soft_links_are_followed_but_add_no_other_episode(tmp_path, libver):
    demos = [demo(number, 3) for number in range(2)]
    path = write_robomimic(tmp_path / "a.hdf5", demos, file={"libver": libver})
    with h5py.File(path, "a", libver=libver) as root:
        root["data/latest"] = h5py.SoftLink("demo_1")
        for number in range(2):
            episode = root[f"data/demo_{number}"]
            episode["state"] = h5py.SoftLink("sensors/joints")
            episode["sensors"] = h5py.SoftLink(f"/data/demo_{number}/obs")
            episode["other"] = h5py.SoftLink(f"/data/demo_{1 - number}")
            episode["all"] = h5py.SoftLink("/data")
    got = read_all(path)
    assert set(got) == {*demos[0], "state", "sensors/joints", "sensors/wrist", "episode_index", "frame_index"}
    assert_array_equal(got["state"], np.concatenate([arrays["obs/joints"] for arrays in demos]))


@VERSIONS
def test_an_episode_may_be_a_soft_link(tmp_path, libver):
    path = write_h5(tmp_path / "a.h5", {"raw/lift/actions": pattern((3, 2))}, {"libver": libver})
    with h5py.File(path, "a", libver=libver) as root:
        root["data/demo_4"] = h5py.SoftLink("/raw/lift")
    got = read_all(path)
    assert_array_equal(got["actions"], pattern((3, 2)))
    assert set(got["episode_index"]) == {4}


@pytest.mark.parametrize(
    ("link", "cause"),
    [
        (h5py.SoftLink("/gone"), "nothing"),
        (h5py.SoftLink("/other"), "circle"),
        (h5py.ExternalLink("b.h5", "/action"), r"b\.h5"),
    ],
    ids=["dangling", "circular", "external"],
)
def test_a_link_that_cannot_be_followed_is_named(tmp_path, link, cause):
    path = write_h5(tmp_path / "a.h5", {"action": pattern((3, 2))})
    with h5py.File(path, "a") as root:
        root["other"] = link
    with pytest.warns(epifeed.DataWarning, match=f'"other".*{cause}'):
        assert_array_equal(read_all(path)["action"], pattern((3, 2)))


def test_a_virtual_array_is_named(tmp_path):
    path = write_h5(tmp_path / "a.h5", {"action": pattern((3, 2))})
    with h5py.File(path, "a") as root:
        layout = h5py.VirtualLayout((3, 2), np.float32)
        layout[:] = h5py.VirtualSource(root["action"])
        root.create_virtual_dataset("other", layout)
    with pytest.raises(ValueError, match=r'a\.h5.*"other".*other files.*h5repack'):
        read_field(path, "other")


@pytest.mark.parametrize("is_named", [False, True])
def test_a_number_of_unusual_bits_is_not_taken_for_a_usual_one(tmp_path, is_named):
    bfloat16 = h5py.h5t.IEEE_F32LE.copy()
    bfloat16.set_fields(15, 7, 8, 0, 7)
    bfloat16.set_precision(16)
    bfloat16.set_size(2)
    twelve_bits = h5py.h5t.STD_I16LE.copy()
    twelve_bits.set_precision(12)
    path = write_h5(tmp_path / "a.h5", {"action": pattern((3, 2))})
    with h5py.File(path, "a") as root:
        for name, kind in {"bfloat": bfloat16, "narrow": twelve_bits, "plain": h5py.h5t.IEEE_F32LE.copy()}.items():
            if is_named:
                kind.commit(root.id, f"{name}_type".encode())
            array = h5py.h5d.create(root.id, name.encode(), kind, h5py.h5s.create_simple((3,)))
            array.write(h5py.h5s.ALL, h5py.h5s.ALL, np.array([-2, 0, 3], np.float32))
    assert read_field(path, "plain").tolist() == [-2, 0, 3]
    for name in ["bfloat", "narrow"]:
        with pytest.raises(ValueError, match=f"{name}.*neither plain numbers"):
            read_field(path, name)


@pytest.mark.parametrize("storage", [{}, {"chunks": 64, "compression": "gzip"}], ids=["contiguous", "gzip"])
@pytest.mark.parametrize(
    "dtype", [h5py.string_dtype(), h5py.string_dtype("ascii"), "S80"], ids=["str", "bytes", "fixed"]
)
def test_text_with_a_row_a_step_is_a_field(tmp_path, dtype, storage):
    texts = [f"öffne {step}" if step % 7 else "" for step in range(300)]
    encoded = np.array([text.encode() for text in texts], dtype)
    path = write_h5(tmp_path / "a.h5", {"action": pattern((300, 2)), "say": encoded, "task": encoded}, **storage)
    for read in [read_all, read_scattered]:
        got = read(path)
        assert got["say"].tolist() == got["task"].tolist() == texts


@pytest.mark.parametrize(
    ("padding", "text"), [(h5py.h5t.STR_SPACEPAD, b"a b     "), (h5py.h5t.STR_NULLTERM, b"a b\0old")]
)
def test_fixed_strings_lose_their_padding(tmp_path, padding, text):
    path = write_h5(tmp_path / "a.h5", {"action": pattern((3, 2))})
    kind = h5py.h5t.C_S1.copy()
    kind.set_size(8)
    kind.set_strpad(padding)
    with h5py.File(path, "a") as root:
        array = h5py.h5d.create(root.id, b"say", kind, h5py.h5s.create_simple((3,)))
        array.write(h5py.h5s.ALL, h5py.h5s.ALL, np.array(3 * [text], "S8"), kind)
    assert read_field(path, "say").tolist() == 3 * ["a b"]
