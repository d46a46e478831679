"""`epifeed convert` writes a replay buffer that zarr-python opens and that gives its source's samples."""

import json
import zipfile

import imagecodecs.numcodecs
import numcodecs
import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

import epifeed
from support.processes import command
from support.samples import fingerprint, read_all, read_field, read_scattered
from support.writers.lerobot import FPS, FRONT, JOINTS, STATE, TASKS, VERSIONS, picture_column, write_lerobot
from support.writers.videos import H264, numbered_frames, numbers_shown, write_numbered
from support.writers.zarrs import pattern, write_buffer, write_buffer_v3, write_recording

pytestmark = pytest.mark.filterwarnings("error::epifeed.DataWarning")

imagecodecs.numcodecs.register_codecs(["imagecodecs_jpeg2k", "imagecodecs_jpegxl"], force=True, verbose=False)

LENGTHS = [9, 1, 6]
SHOWN = np.concatenate([100 * episode + 3 * np.arange(steps) for episode, steps in enumerate(LENGTHS)])
EXACT = ("--image-compressor", "zstd")


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    folder = write_recording(tmp_path_factory.mktemp("recording"), LENGTHS)
    for episode, steps in enumerate(LENGTHS):
        for camera, size in [(0, "64x64"), (3, "72x56")]:
            numbers = 1000 * camera + 100 * episode + np.arange(3 * steps)
            write_numbered(folder / f"videos/{episode}/{camera}.mp4", numbers, f"-s {size} {H264}")
    return folder


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.zarr"


def convert(source, destination, *options):
    """The result, as zarr-python opens it."""
    command("convert", source, destination, *options)
    return zarr.open_group(str(destination), mode="r")


def described(path):
    return json.loads(command("inspect", path, "--json").stdout)


def covering(height, width):
    return {"resize": [height, width], "fit": "cover", "filter": "area"}


@pytest.mark.parametrize("name", ["out.zarr", "out.zarr.zip", "new/folders/out"])
def test_a_recording_becomes_the_originals_layout(recording, tmp_path, name):
    done = command("convert", recording, tmp_path / name)
    assert (done.stdout, done.stderr) == (f"wrote 3 episodes, 16 steps to {tmp_path / name}\n", "")
    root = zarr.open_group(str(tmp_path / name), mode="r")
    assert set(root["data"]) == {"action", "timestamp", "camera_0", "camera_3"}
    assert_array_equal(root["meta/episode_ends"][:], np.int64([9, 10, 16]), strict=True)
    assert_array_equal(root["data/action"][:], pattern((16, 2)), strict=True)
    assert root["data/action"].compressor is None
    for number, size in [(0, (64, 64, 3)), (3, (56, 72, 3))]:
        camera = root[f"data/camera_{number}"]
        assert (camera.shape, camera.chunks, camera.dtype) == ((16, *size), (1, *size), np.uint8)
        assert_array_equal(numbers_shown(camera[:]), 1000 * number + SHOWN)


def test_a_zip_has_each_entry_once_uncompressed_and_no_top_folder(recording, tmp_path):
    command("convert", recording, tmp_path / "out.zip")
    with zipfile.ZipFile(tmp_path / "out.zip") as archive:
        assert archive.testzip() is None
        assert {entry.compress_type for entry in archive.infolist()} == {zipfile.ZIP_STORED}
        assert len(set(archive.namelist())) == len(archive.namelist())
        assert {name.split("/")[0] for name in archive.namelist()} == {".zgroup", "data", "meta"}


def test_videos_become_jpeg_2000_with_the_keys_that_the_originals_reader_takes(recording, out):
    got = convert(recording, out)["data/camera_0"][:].astype(int)
    unset = dict.fromkeys(["codecformat", "colorspace", "tile", "reversible", "bitspersample", "resolutions"])
    config = {"id": "imagecodecs_jpeg2k", "level": 50, "numthreads": None, "verbose": 0, **unset}
    assert json.loads((out / "data/camera_0/.zarray").read_text())["compressor"] == config
    assert (out / "data/camera_0/0.0.0.0").read_bytes()[4:8] == b"jP  "
    decibels = 10 * np.log10(255**2 / np.mean((got - read_field(recording, "camera_0")) ** 2))
    assert 45 < decibels < 55
    assert np.abs(read_field(out, "camera_0") - got).max() <= 1


@pytest.mark.parametrize("name", ["none", "lz4", "zstd", "jpeg2k-lossless", "jpegxl", '{"id": "gzip", "level": 1}'])
def test_a_lossless_result_equals_the_source_read_with_cover_and_area(recording, out, name):
    root = convert(recording, out, "--resolution", "37x22", "--image-compressor", name)
    fields = {"action": {}, "timestamp": {}, "camera_0": covering(22, 37), "camera_3": covering(22, 37)}
    want = read_all(recording, {"fields": fields})
    assert fingerprint(read_scattered(out)) == fingerprint(want)
    assert_array_equal(root["data/camera_3"][:], want["camera_3"], strict=True)


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("name", ["jpeg2k-lossless", "jpegxl"])
def test_the_picture_codecs_keep_noise_of_any_channels_exact(tmp_path, out, name, channels):
    noise = pattern((3, 5, 19, channels), np.uint8)
    root = convert(write_buffer(tmp_path / "in.zarr", [3], {"image": noise}), out, "--image-compressor", name)
    assert_array_equal(root["data/image"][:], noise, strict=True)
    assert_array_equal(read_field(out, "image"), noise, strict=True)


@pytest.mark.parametrize(
    "codec", [imagecodecs.numcodecs.Jpeg2k(level=50), imagecodecs.numcodecs.Jpegxl(level=99, lossless=False)]
)
def test_lossy_chunks_from_imagecodecs_are_read_and_lose_no_more(tmp_path, out, codec):
    arrays = {"image": numbered_frames(range(5))}
    source = write_buffer(tmp_path / "in.zarr.zip", [2, 3], arrays, chunks=(1, 64, 64, 3), compressor=codec)
    got = read_field(source, "image")
    assert np.abs(got.astype(int) - zarr.open(str(source), mode="r")["data/image"][:]).max() <= 2
    assert_array_equal(convert(source, out)["data/image"][:], got)


def test_a_cameras_own_resolution_wins_in_any_order(recording, out):
    data = convert(recording, out, "--resolution", "camera_3=100x80", "--resolution", "16x32", *EXACT)["data"]
    assert_array_equal(data["camera_0"][:], read_field(recording, "camera_0", **covering(32, 16)))
    assert_array_equal(data["camera_3"][:], read_field(recording, "camera_3", **covering(80, 100)))


def test_a_camera_without_a_resolution_keeps_its_size(recording, out):
    data = convert(recording, out, "--resolution", "camera_0=8x6", *EXACT)["data"]
    assert data["camera_0"].shape == (16, 6, 8, 3)
    assert_array_equal(data["camera_3"][:], read_field(recording, "camera_3"))


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        (["--cameras", "camera_3"], {"action", "timestamp", "camera_3"}),
        (["--cameras", ""], {"action", "timestamp"}),
        (["--keys", "action,action"], {"action", "camera_0", "camera_3"}),
        (["--keys", "", "--cameras", "camera_3,camera_0"], {"camera_0", "camera_3"}),
    ],
)
def test_keys_and_cameras_choose_what_is_kept(recording, out, options, kept):
    assert set(convert(recording, out, *options, *EXACT)["data"]) == kept


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("none", None),
        ("lz4", numcodecs.Blosc("lz4", 5, shuffle=0)),
        ("zstd", numcodecs.Blosc("zstd", 5, shuffle=2)),
        *[
            (json.dumps(codec.get_config()), codec)
            for codec in [numcodecs.Blosc("zlib", 3, shuffle=1), numcodecs.Zstd(3), numcodecs.Zlib(), numcodecs.BZ2()]
        ],
    ],
)
def test_the_compressor_applies_to_the_other_fields(recording, out, name, codec):
    action = convert(recording, out, "--cameras", "", "--compressor", name)["data/action"]
    assert action.compressor == codec
    assert_array_equal(action[:], pattern((16, 2)), strict=True)


def test_threads_the_bound_and_the_check_change_no_byte(recording, tmp_path):
    lines = {
        "a.zarr": "--threads 1 --encode-threads 1 --max-inflight 1",
        "b.zarr": "--threads 5 --encode-threads 2 --no-verify",
        "c.zip": "--threads 2 --encode-threads 7 --max-inflight 3",
    }
    first, *others = [dict(convert(recording, tmp_path / name, *line.split()).store) for name, line in lines.items()]
    assert others == [first, first]


@pytest.mark.parametrize("version", VERSIONS)
def test_lerobot_keeps_its_tasks_episode_numbers_rate_and_names(tmp_path, out, version):
    data = write_lerobot(tmp_path / "data", version, {1: 5, 2: 7, 17: 4})
    root = convert(data, out, *EXACT)
    assert fingerprint(read_all(out)) == fingerprint(read_all(data))
    assert_array_equal(numbers_shown(root[f"data/{FRONT}"][:]), data.numbers)

    notes = root["meta"].attrs["epifeed"]
    assert {key: notes[key] for key in ["version", "fps", "episode_numbers", "names"]} == {
        "version": 1,
        "fps": FPS,
        "episode_numbers": [1, 2, 17],
        "names": {"action": JOINTS, STATE: JOINTS},
    }
    tasks = [notes["texts"]["task"][index] for index in root["data/task"][:]]
    assert tasks == [TASKS[index] for index in data.columns["task_index"]]

    action = {"seconds": [0, 0.2], "relative": {"to": STATE, "absolute": ["gripper"]}, "normalize": "min-max"}
    recipe = {"episodes": [1, 17], "filter": {"task": TASKS[2]}, "fields": {"action": action}}
    assert fingerprint(read_all(out, recipe)) == fingerprint(read_all(data, recipe))


def test_the_task_is_kept_whatever_the_keys_and_through_a_second_conversion(tmp_path, out):
    data = write_lerobot(tmp_path / "data", lengths={3: 4, 8: 2})
    convert(data, tmp_path / "first.zip", "--keys", "action", "--cameras", "")
    assert set(convert(tmp_path / "first.zip", out, "--keys", "action")["data"]) == {"action", "task"}
    assert fingerprint(read_all(out)) == fingerprint(read_all(data, {"fields": {"action": {}}}))
    assert described(out)["fps"] == FPS


def test_lerobots_text_picture_and_depth_columns_are_kept(tmp_path, out):
    colour = pattern((5, 16, 20, 3), np.uint8)
    depth = pattern((5, 16, 20), np.uint16)
    remarks = np.array(["slow", "", "größer", "slow", "fast"])
    columns = {"top": picture_column(colour), "depth": picture_column(depth), "remark": remarks}
    features = {
        "top": {"dtype": "image", "shape": [16, 20, 3]},
        "depth": {"dtype": "image", "shape": [16, 20, 1], "info": {"is_depth_map": True, "depth_unit": "mm"}},
    }
    convert(write_lerobot(tmp_path / "data", "v3.0", {0: 2, 1: 3}, {}, columns, features), out)
    got = read_all(out)
    assert got["remark"].tolist() == remarks.tolist()
    assert_array_equal(got["depth"], depth[..., None].astype(np.float32), strict=True)
    assert np.abs(got["top"].astype(int) - colour).mean() < 1


@pytest.mark.parametrize("part", [".", "002.mp4"])
def test_videos_become_a_buffer_with_a_frame_a_step(clips, out, part):
    convert(clips / part, out, "--resolution", "48x32", *EXACT)
    assert fingerprint(read_all(out)) == fingerprint(read_all(clips / part, {"fields": {"video": covering(32, 48)}}))
    assert described(out)["fps"] == described(clips / part)["fps"]


def test_a_buffer_keeps_its_types_nested_keys_empty_episodes_and_meta(tmp_path, out):
    arrays = {dtype: pattern((9, 2), dtype) for dtype in ["bool", "int8", "uint16", "int64", "float16", "float64"]}
    arrays |= {"arm/jaw": pattern((9,)), "image": pattern((9, 6, 8, 3), np.uint8), "cloud": pattern((9, 30000, 6))}
    source = write_buffer(tmp_path / "in.zarr", [0, 4, 0, 5], arrays)
    meta = zarr.open(str(source))["meta"]
    meta.array("operator", np.array(["left", "right"]))
    meta.array("gain", np.float32(2.5))
    meta.attrs["robot"] = "arm"

    root = convert(source, out)
    for name, values in arrays.items():
        assert_array_equal(root["data"][name][:], values, strict=True)
    assert root["meta/episode_ends"][:].tolist() == [0, 4, 4, 9]
    assert (root["meta/operator"][:].tolist(), root["meta/gain"][()]) == (["left", "right"], 2.5)
    assert root["meta"].attrs["robot"] == "arm"


def test_zarr_3_becomes_zarr_2(tmp_path, out):
    image = pattern((9, 6, 8, 3), np.uint8)
    arrays = {"image": (image, {"chunks": (2, 3, 8, 3), "shards": (4, 6, 8, 3)}), "action": (pattern((9, 2)), {})}
    data = convert(write_buffer_v3(tmp_path / "in.zarr", [4, 5], arrays), out)["data"]
    assert_array_equal(data["image"][:], image, strict=True)
    assert_array_equal(data["action"][:], pattern((9, 2)), strict=True)


NOTES_1 = """{"epifeed": {"version": 1, "fps": 12.5, "episode_numbers": [4, 9],
    "texts": {"task": ["Push", "Pull"]}, "names": {"action": ["x", "y"]}}}"""


@pytest.fixture
def noted(tmp_path):
    path = write_buffer(tmp_path / "in.zarr", [1, 2], {"action": pattern((3, 2)), "task": np.int32([1, 0, 1])})
    (path / "meta/.zattrs").write_text(NOTES_1)
    return path


def test_notes_of_version_1_keep_opening(noted):
    got = read_all(noted)
    report = described(noted)
    assert (got["episode_index"].tolist(), got["task"].tolist()) == ([4, 9, 9], ["Pull", "Push", "Pull"])
    assert (report["fps"], report["fields"]["action"]["names"]) == (12.5, ["x", "y"])


def test_notes_of_another_version_are_refused(noted):
    (noted / "meta/.zattrs").write_text(NOTES_1.replace('"version": 1', '"version": 2'))
    with pytest.raises(epifeed.Error, match=r"meta/\.zattrs.*version 2"):
        epifeed.Dataset(noted)


def test_notes_that_another_tools_changes_have_outdated_do_not_apply(noted):
    root = zarr.open(str(noted))
    root.array("meta/episode_ends", [1, 2, 3], overwrite=True)
    root.array("data/action", pattern((3, 1)), overwrite=True)
    assert read_all(noted)["episode_index"].tolist() == [0, 1, 2]
    assert not described(noted)["fields"]["action"]["names"]


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("--resolution 320", "320x240"),
        ("--resolution 0x8", "0x8"),
        ("--resolution 99999x8", "16384"),
        ("--resolution camera_1=8x8", '"camera_1"'),
        ("--resolution action=8x8", "not a camera"),
        ("--cameras action", "not a camera"),
        ("--keys camera_0", "is a camera"),
        ("--keys acton", '"action"'),
        ("--compressor snappy", "lz4"),
        ("--compressor jpeg2k", "one picture"),
        ("--image-compressor png", "jpegxl"),
        ('--image-compressor {"id":"imagecodecs_png"}', "imagecodecs_png"),
        ("--encode-threads 0", "threads"),
    ],
)
def test_bad_usage_exits_with_2_and_writes_nothing(recording, tmp_path, out, line, named):
    assert named in command("convert", recording, out, *line.split(), status=2).stderr
    assert list(tmp_path.iterdir()) == []
