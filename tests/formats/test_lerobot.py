"""Well-formed LeRobot datasets of each version."""

import json

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import epifeed
from support.processes import command
from support.samples import fingerprint, read_all, read_field, read_scattered
from support.writers.lerobot import FRONT, STATE, TASKS, VERSIONS, WRIST, Camera, picture_column, write_lerobot
from support.writers.videos import numbered_frames, numbers_shown
from support.writers.zarrs import pattern

pytestmark = pytest.mark.filterwarnings("error::epifeed.DataWarning")

ROWS = 34
PICTURE = "observation.images.top"


@pytest.fixture(scope="module", params=VERSIONS)
def data(request, tmp_path_factory):
    """Two cameras, whose files end at other episodes than each other's and the tables'."""
    cameras = {FRONT: Camera(), WRIST: Camera(base=1000, episodes_per_file=4)}
    return write_lerobot(tmp_path_factory.mktemp("lerobot"), request.param, cameras=cameras)


def with_pictures(root, column, shape, version="v3.0", **info):
    feature = {"dtype": "image", "shape": shape, "names": None, "info": info}
    return write_lerobot(root, version, cameras={}, columns={PICTURE: column}, features={PICTURE: feature})


def test_without_a_recipe_a_sample_is_one_row_of_every_feature(data):
    got = read_all(data)
    assert set(got) == {*data.columns, FRONT, WRIST, "task"}
    for name, values in data.columns.items():
        assert_array_equal(got[name], values, strict=True)
    assert (got[FRONT].shape, got[FRONT].dtype) == ((ROWS, 64, 64, 3), np.uint8)
    assert_array_equal(numbers_shown(got[FRONT]), data.numbers)
    assert_array_equal(numbers_shown(got[WRIST]), data.numbers + 1000)
    assert got["task"].tolist() == [TASKS[index] for index in data.columns["task_index"]]


def test_inspect_names_the_version_and_the_fields(data):
    report = json.loads(command("inspect", data, "--json").stdout)
    assert (report["format"], report["episodes"], report["steps"]) == (f"lerobot-{data.version}", 4, ROWS)
    described = {name: (report["fields"][name]["dtype"], report["fields"][name]["shape"]) for name in ["action", FRONT]}
    assert described == {"action": ("float32", [4]), FRONT: ("uint8", [64, 64, 3])}


def test_windows_never_reach_a_neighbour_in_the_same_file(data):
    offsets = [-7, -1, 0, 0, 3, 1]
    got = read_scattered(data, {"fields": {"action": {"offsets": offsets}, WRIST: {"offsets": offsets}}})
    rows, padded = data.window(offsets)
    assert_array_equal(got["action"], data.columns["action"][rows])
    assert_array_equal(numbers_shown(got[WRIST]), data.numbers[rows] + 1000)
    assert_array_equal(got["action_is_pad"], padded, strict=True)
    assert_array_equal(got[f"{WRIST}_is_pad"], padded, strict=True)


def test_a_subset_keeps_stored_numbers_and_stored_order(data):
    dataset = epifeed.Dataset(data, {"episodes": [3, 1, 3], "fields": {"index": {}, FRONT: {"offsets": [1]}}})
    samples = [dataset[index] for index in range(len(dataset))]
    kept = data.rows(1, 3)
    for name in ["index", "episode_index", "frame_index"]:
        assert_array_equal([sample[name] for sample in samples], data.columns[name][kept])
    shown = numbers_shown(np.stack([sample[FRONT] for sample in samples]))
    assert_array_equal(shown, data.numbers[data.window([1])[0][kept]], strict=True)


def test_a_subset_with_an_unknown_episode_is_refused(data):
    with pytest.raises(ValueError, match="there is no episode 4"):
        epifeed.Dataset(data, {"episodes": [0, 4]})


def test_the_sandbox_gives_the_same_bytes(data):
    recipe = {"fields": {"action": {"seconds": [0, 0.1], "normalize": "mean-std"}, FRONT: {"resize": [20, 24]}}}
    assert fingerprint(read_all(data, recipe, engine="wasm")) == fingerprint(read_all(data, recipe))


def test_reading_and_checking_leave_the_dataset_as_it_was(tmp_path):
    data = write_lerobot(tmp_path)
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    read_all(data, {"fields": {"action": {"normalize": "quantile"}, FRONT: {}}})
    command("check", data)
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
@pytest.mark.parametrize("codec", ["av1", "h264", "hevc"])
def test_each_row_gets_its_own_frame_in_any_order_of_reading(tmp_path, version, codec):
    data = write_lerobot(tmp_path, version, cameras={FRONT: Camera(codec)})
    recipe = {"fields": {FRONT: {}}}
    frames = read_all(data, recipe)[FRONT]
    assert_array_equal(numbers_shown(frames), data.numbers)
    assert np.abs(frames.astype(int) - numbered_frames(data.numbers)).mean() < 5
    assert_array_equal(read_scattered(data, recipe)[FRONT], frames)


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_files_roll_over_into_further_chunks(tmp_path, version):
    lengths = dict(enumerate([3, 4, 3, 5, 4, 3]))
    data = write_lerobot(tmp_path, version, lengths, {FRONT: Camera(episodes_per_file=1)}, chunks_size=2)
    assert "chunk-001" in str(data.tables[4 if version == "v3.0" else 2])
    got = read_all(data)
    assert_array_equal(got["action"], data.columns["action"])
    assert_array_equal(numbers_shown(got[FRONT]), data.numbers)


def test_episodes_may_be_listed_in_several_files(tmp_path):
    data = write_lerobot(tmp_path)
    second = "episodes/chunk-000/file-001.parquet"
    (tmp_path / "meta" / second).write_bytes((tmp_path / "meta/episodes/chunk-000/file-000.parquet").read_bytes())
    with data.editing_episodes() as head, data.editing(second) as tail:
        del head[1:], tail[:1]
    assert_array_equal(numbers_shown(read_field(data, FRONT)), data.numbers)


def test_columns_keep_their_type_and_shape(tmp_path):
    dtypes = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float16", "float64"]
    columns = {dtype: pattern((ROWS, 3), dtype) for dtype in dtypes}
    columns |= {"pose": pattern((ROWS, 2, 4, 3)), "done": pattern((ROWS,), bool), "reward": pattern((ROWS,))}
    got = read_all(write_lerobot(tmp_path, cameras={}, columns=columns))
    for name, values in columns.items():
        assert_array_equal(got[name], values, strict=True)


@pytest.mark.parametrize("compression", ["none", "snappy", "gzip", "zstd", "lz4", "brotli"])
def test_tables_may_be_compressed_in_any_way_that_pyarrow_offers(tmp_path, compression):
    data = write_lerobot(tmp_path, cameras={})
    data.edit_tables(lambda table: table, compression=compression, data_page_version="2.0", use_dictionary=False)
    assert_array_equal(read_field(data, "action"), data.columns["action"])


def test_text_and_language_columns_come_as_text(tmp_path):
    notes = np.array([f"étape {row}" * (row % 3) for row in range(ROWS)])
    events = [[{"role": "user", "content": f"go {row}"}] * (row % 3) for row in range(ROWS)]
    columns = {"note": notes, "language_events": pa.array(events)}
    features = {"language_events": {"dtype": "language", "shape": [1], "names": None}}
    got = read_all(write_lerobot(tmp_path, cameras={}, columns=columns, features=features))
    assert got["note"].tolist() == notes.tolist()
    assert [json.loads(text) for text in got["language_events"]] == events


@pytest.mark.parametrize("version", ["v2.0", "v3.0"])
def test_png_pictures_inside_the_table_are_exact(tmp_path, version):
    pictures = pattern((ROWS, 10, 14, 3), np.uint8)
    data = with_pictures(tmp_path, picture_column(pictures), [10, 14, 3], version)
    got = read_scattered(data, {"fields": {PICTURE: {"offsets": [-1, 2]}}})
    assert_array_equal(got[PICTURE], pictures[data.window([-1, 2])[0]], strict=True)


def test_jpeg_pictures_inside_the_table_are_decoded(tmp_path):
    pictures = numbered_frames(np.arange(ROWS))
    data = with_pictures(tmp_path, picture_column(pictures, "JPEG", quality=95, subsampling=0), [3, 64, 64])
    assert_allclose(read_field(data, PICTURE), pictures.astype(int), atol=8)


@pytest.mark.parametrize("channels", [1, 4])
def test_grey_and_transparent_pictures_become_rgb(tmp_path, channels):
    pictures = pattern((ROWS, 10, 14, channels), np.uint8)
    data = with_pictures(tmp_path, picture_column(pictures.squeeze()), [10, 14, channels])
    assert_array_equal(read_field(data, PICTURE), np.broadcast_to(pictures[..., :3], (ROWS, 10, 14, 3)))


@pytest.mark.parametrize(
    ("kind", "dtype", "unit", "factor"),
    [("PNG", np.uint16, None, 1), ("TIFF", np.uint16, "mm", 1), ("TIFF", np.float32, "m", 1000)],
)
def test_depth_pictures_come_in_millimetres(tmp_path, kind, dtype, unit, factor):
    stored = np.abs(pattern((ROWS, 10, 14), dtype))
    data = with_pictures(tmp_path, picture_column(stored, kind), [10, 14, 1], is_depth_map=True, depth_unit=unit)
    assert_array_equal(read_field(data, PICTURE), stored[..., None].astype(np.float32) * factor, strict=True)


@pytest.mark.parametrize("settings", [{}, {"depth_min": 0.2, "depth_max": 3.0, "shift": 1.0}, {"use_log": False}])
def test_the_codes_of_a_depth_video_come_in_millimetres(tmp_path, settings):
    codes = (np.arange(3 * 64 * 64) * 7 % 4096).astype(np.uint16).reshape(3, 64, 64)
    info = {f"video.{key}": value for key, value in settings.items()}
    camera = Camera("depth", frames={0: codes[:1].repeat(3, 0), 1: codes}, info=info)
    data = write_lerobot(tmp_path, lengths={0: 3, 1: 3}, cameras={"depth": camera})
    got = read_all(data, {"episodes": [1], "fields": {"depth": {"layout": "chw"}}})["depth"]

    low = settings.get("depth_min", 0.01)
    high = settings.get("depth_max", 10)
    shift = settings.get("shift", 3.5)
    share = codes[:, None] / 4095
    logarithmic = (low + shift) * ((high + shift) / (low + shift)) ** share - shift
    metres = logarithmic if settings.get("use_log", True) else low + share * (high - low)
    assert (got.shape, got.dtype) == ((3, 1, 64, 64), np.float32)
    assert_array_equal(got, got.round())
    assert_allclose(got, 1000 * metres, rtol=0, atol=0.51)


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_the_task_is_that_of_the_anchor_row(tmp_path, version):
    indices = np.arange(ROWS) // 4 % 3
    data = write_lerobot(tmp_path, version, cameras={}, columns={"task_index": indices})
    got = read_all(data, {"fields": {"action": {"offsets": [2, 3]}}})
    assert got["task"].tolist() == [TASKS[index] for index in indices]


def test_task_text_may_be_in_an_unnamed_pandas_index(tmp_path):
    data = write_lerobot(tmp_path, cameras={})
    with data.editing_tasks() as tasks:
        for entry in tasks:
            entry["__index_level_0__"] = entry.pop("task")
    assert read_all(data)["task"].tolist() == [TASKS[index] for index in data.columns["task_index"]]


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_numbers_are_read_without_opening_a_video(tmp_path, version):
    data = write_lerobot(tmp_path, version)
    for path in data.videos.values():
        path.write_bytes(b"no video")
    got = read_all(data, {"fields": {"action": {}, STATE: {"normalize": "min-max"}}})
    assert_array_equal(got["action"], data.columns["action"])


def test_numbers_are_read_without_decoding_the_tables_pictures(tmp_path):
    data = with_pictures(tmp_path, pa.array([{"bytes": b"no picture", "path": ""}] * ROWS), [10, 14, 3])
    assert_array_equal(read_field(data, "action"), data.columns["action"])
    with pytest.raises(epifeed.Error, match=r"file-000\.parquet.*episode 0.*cannot be decoded"):
        read_field(data, PICTURE)


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_a_missing_camera_matters_only_to_a_recipe_that_names_it(tmp_path, version):
    data = write_lerobot(tmp_path, version, cameras={FRONT: Camera(), WRIST: Camera()})
    for episode in data.lengths:
        data.videos[WRIST, episode].unlink(missing_ok=True)
    assert_array_equal(numbers_shown(read_field(data, FRONT)), data.numbers)
    with pytest.raises(epifeed.Error, match=rf"{WRIST}/.*\.mp4.*missing"):
        epifeed.Dataset(data, {"fields": {WRIST: {}}})
    with pytest.warns(epifeed.DataWarning, match=f'leaving out "{WRIST}"'):
        assert set(epifeed.Dataset(data)[0]) == {*data.columns, FRONT, "task"}


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_a_missing_video_is_refused_on_opening_unless_its_episode_is_left_out(tmp_path, version):
    data = write_lerobot(tmp_path, version)
    data.videos[FRONT, 3].unlink()
    with pytest.raises(FileNotFoundError, match=f"{data.videos[FRONT, 3].name}.*episode 3"):
        epifeed.Dataset(data)
    got = read_all(data, {"episodes": [0, 1, 2]})
    assert_array_equal(numbers_shown(got[FRONT]), data.numbers[data.rows(0, 1, 2)])
