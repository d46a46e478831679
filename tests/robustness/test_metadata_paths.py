"""Metadata cannot lead out of its dataset, though the user's own links can."""

import hashlib
import json
import shutil
import struct
import zipfile

import h5py
import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

import epifeed
from fuzzing.targets import FRAMES, H264, TARGETS, zipped
from support.processes import command
from support.samples import fingerprints, read_all, read_field
from support.writers.hdf5s import write_h5
from support.writers.lerobot import Camera, write_lerobot
from support.writers.lmdbs import npz, write_lmdb
from support.writers.rlds import episodes, write_rlds
from support.writers.videos import write_video
from support.writers.zarrs import pattern, write_buffer, write_buffer_v3

VALUES = pattern((6, 2))


@pytest.mark.parametrize("start", ["../", "data/../../", "{root}/"])
@pytest.mark.parametrize("key", ["data_path", "video_path"])
@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_a_template_that_leads_out_is_refused(tmp_path, version, key, start):
    data = write_lerobot(tmp_path / "data set", version, {0: 6})
    shutil.copytree(data.root, tmp_path / "other")
    with data.editing() as info:
        info[key] = f"{start.format(root=tmp_path)}other/{info[key]}"
    with pytest.raises(epifeed.Error, match=r"info\.json.*leads out"):
        read_all(data)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("filepathTemplate", "../../other/1.0.0/other-train.tfrecord-{SHARD_X_OF_Y}"),
        ("filepathTemplate", "ROOT/other/1.0.0/other-train.tfrecord-{SHARD_X_OF_Y}"),
        ("name", "../../other/1.0.0/other"),
    ],
)
def test_a_shards_name_that_leads_out_is_refused(tmp_path, key, value):
    path, _ = (write_rlds(tmp_path, {"train": episodes([2])}, name) for name in ["arm", "other"])
    info = json.loads((path / "dataset_info.json").read_text())
    (info if key == "name" else info["splits"][0])[key] = value.replace("ROOT", str(tmp_path))
    (path / "dataset_info.json").write_text(json.dumps(info))
    with pytest.raises(epifeed.Error, match=r"dataset_info\.json.*outside the dataset's folder"):
        read_all(path)


def test_a_cameras_name_that_leads_out_is_refused(tmp_path):
    data = write_lerobot(tmp_path / "a", "v3.0", {0: 6}, {"../../top": Camera()})
    assert list(tmp_path.glob("top/*/*.mp4"))
    with pytest.raises(epifeed.Error, match="leads out"):
        read_all(data)


@pytest.mark.parametrize("start", ["..", "{root}"])
def test_a_pictures_path_that_leads_out_is_refused(tmp_path, start):
    Image.fromarray(FRAMES[0]).save(tmp_path / "a.png")
    cell = {"bytes": None, "path": f"{start.format(root=tmp_path)}/a.png"}
    columns = {"top": pa.array([cell], pa.struct({"bytes": pa.binary(), "path": pa.string()}))}
    data = write_lerobot(tmp_path / "a", "v2.1", {0: 1}, {}, columns, {"top": {"dtype": "image", "shape": [16, 16, 3]}})
    with pytest.raises(epifeed.Error, match="leads out"):
        read_all(data)


@pytest.mark.parametrize("way", ["link", "storage", "virtual"])
def test_hdf5_values_in_another_file_are_not_read(tmp_path, way):
    other = write_h5(tmp_path / "other.h5", {"x": VALUES})
    raw = tmp_path / "other.bin"
    VALUES.tofile(raw)
    path = write_h5(tmp_path / "a/a.h5", {"action": VALUES})
    with h5py.File(path, "a") as root:
        if way == "link":
            root["x"] = h5py.ExternalLink(other, "x")
        elif way == "storage":
            root.create_dataset("x", VALUES.shape, VALUES.dtype, external=[(raw, 0, VALUES.nbytes)])
        else:
            layout = h5py.VirtualLayout(VALUES.shape, VALUES.dtype)
            layout[:] = h5py.VirtualSource(other, "x", VALUES.shape)
            root.create_virtual_dataset("x", layout)
        assert (root["x"][:] == VALUES).all()
    with pytest.raises(epifeed.Error, match='"x"'):
        read_field(path, "x")


def test_a_zarr_chunk_key_that_leads_out_is_refused(tmp_path):
    path = write_buffer_v3(tmp_path / "a.zarr", [6], {"x": (VALUES, {"chunks": (6, 2)})})
    chunk = path / "data/x/c/0/0"
    metadata = path / "data/x/zarr.json"
    chunk.rename(tmp_path / "outside")
    chunk.mkdir()
    encoding = {"name": "zarrs.default_suffix", "configuration": {"suffix": "/.." * 6 + "/outside"}}
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | {"chunk_key_encoding": encoding}))
    with pytest.raises(epifeed.Error, match="data/x"):
        read_field(path, "x")


def test_a_script_named_as_a_video_opens_no_other_file(tmp_path):
    write_video(tmp_path / "other.mp4", FRAMES, H264)
    (tmp_path / "a.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    with pytest.raises(epifeed.Error, match=r"a\.mp4"):
        read_all(tmp_path / "a.mp4")


def test_an_mp4_whose_frames_lie_in_another_file_is_refused(tmp_path):
    content = bytearray(write_video(tmp_path / "other.mp4", FRAMES, H264).read_bytes())
    start = content.index(b"mdat") + 4
    end = content.index(b"moov") - 4
    content[start:end] = bytes(end - start)
    # A Macintosh alias, one folder up and down, in place of the reference to the file itself.
    alias = bytes(130) + struct.pack(">HH16xHH", 1, 1, 2, 12) + b"a:other.mp4\0" + b"\xff\xff\0\0"
    alias = struct.pack(">I4s4x", 12 + len(alias), b"alis") + alias
    at = content.index(b"url ") - 4
    content[at : at + 12] = alias
    for box in [b"moov", b"trak", b"mdia", b"minf", b"dinf", b"dref"]:
        at = content.index(box) - 4
        struct.pack_into(">I", content, at, struct.unpack_from(">I", content, at)[0] + len(alias) - 12)
    (tmp_path / "a.mp4").write_bytes(content)
    with pytest.raises(epifeed.Error, match=r"a\.mp4"):
        read_all(tmp_path / "a.mp4")


def test_a_zip_entry_whose_name_climbs_is_no_field(tmp_path):
    with zipfile.ZipFile(write_buffer(tmp_path / "sound.zip", [6], {"x": VALUES})) as sound:
        members = {key.replace("data/x", "data/../../x"): sound.read(key) for key in sound.namelist()}
    (tmp_path / "a.zip").write_bytes(zipped(members))
    with pytest.raises(epifeed.Error, match=r"a\.zip"):
        read_field(tmp_path / "a.zip", "../../x")


WITH_FIELD = {
    "hdf5": lambda folder, name: write_h5(folder / "a.h5", {name: VALUES}),
    "lmdb": lambda folder, name: write_lmdb(folder / "db", {"a": npz({name: VALUES})}),
    "rlds": lambda folder, name: write_rlds(folder, {"train": [{"steps": {name: VALUES}}]}),
    "lerobot": lambda folder, name: write_lerobot(folder, "v2.1", {0: 6}, {}, {name: np.array(VALUES)}),
}


@pytest.mark.parametrize("kind", WITH_FIELD)
def test_a_fields_name_cannot_make_convert_write_outside_its_destination(tmp_path, kind):
    for folder in ["in", "out/deep/er"]:
        (tmp_path / folder).mkdir(parents=True)
    path = WITH_FIELD[kind](tmp_path / "in", "../../../x")
    assert "../../../x" in command("convert", path, tmp_path / "out/deep/er/a.zarr", status=2).stderr
    assert [entry.name for entry in (tmp_path / "out").rglob("*")] == ["deep", "er"]


@pytest.mark.filterwarnings("ignore::epifeed.DataWarning")
@pytest.mark.parametrize(
    "name", ["zarr-v2", "zarr-zip", "raw-recording", "mkv", "lerobot-v2.1", "lerobot-v3.0", "hdf5-gzip", "lmdb", "rlds"]
)
def test_a_hugging_face_cache_of_links_to_blobs_is_read(tmp_path, name):
    for folder in ["snapshot", "blobs"]:
        (tmp_path / folder).mkdir()
    path = TARGETS[name](tmp_path / "snapshot").path
    expected = fingerprints([read_all(path)])
    for file in [file for file in (tmp_path / "snapshot").rglob("*") if file.is_file()]:
        blob = file.rename(tmp_path / "blobs" / hashlib.sha256(file.read_bytes()).hexdigest())
        file.symlink_to(blob.relative_to(file.parent, walk_up=True))
    (tmp_path / "link").symlink_to(tmp_path / "snapshot")
    for way in [path, tmp_path / "link"]:
        assert fingerprints([read_all(way)]) == expected
