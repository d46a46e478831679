"""Each kind of feature that an RLDS dataset may declare gives the values that were written."""

import io
import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import epifeed
from support.processes import command
from support.rlds import assert_holds, editing
from support.samples import read_all, read_field, read_scattered
from support.writers.rlds import ClassLabel, Picture, Ragged, Tensor, Text, episodes, picture_file, write_rlds
from support.writers.zarrs import pattern

pytestmark = pytest.mark.filterwarnings("error::epifeed.DataWarning")

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
FLOATS = ["float16", "float32", "float64"]
RGBA = pattern((3, 6, 8, 4), np.uint8)
RGB = RGBA[..., :3]
GREY = RGBA[..., :1]
OPAQUE = np.full_like(GREY, 255)


def with_column(root, rows, feature=None):
    """One episode, with these rows as "x"."""
    steps = {"is_first": np.arange(len(rows)) == 0, "x": rows}
    return write_rlds(root, {"train": [{"steps": steps}]}, features={"steps/x": feature})


def declared_steps(features):
    return features["featuresDict"]["features"]["steps"]["sequence"]["feature"]["featuresDict"]["features"]


def numbers(steps):
    """A column of each type. The integers include their extremes, whose varints are the longest."""
    columns = {dtype: pattern((steps, 2, 3), dtype, steps) for dtype in ["bool", *INTEGERS, *FLOATS]}
    for dtype in INTEGERS:
        columns[dtype][-1, 0] = np.iinfo(dtype).min, np.iinfo(dtype).max, 0
    return columns


@pytest.mark.parametrize("encoding", ["none", "bytes", "zlib"])
def test_tensors_of_every_type_keep_their_values(tmp_path, encoding):
    stored = [{"steps": numbers(steps)} for steps in [5, 1, 3]]
    features = {f"steps/{dtype}": Tensor((2, 3), dtype, encoding) for dtype in numbers(1)}
    path = write_rlds(tmp_path, {"train": stored}, features=features)
    assert_holds(read_all(path), stored)
    assert_holds(read_scattered(path), stored)


@pytest.mark.parametrize(("encoding", "precision"), [("none", np.float32), ("bytes", np.float64), ("zlib", np.float64)])
def test_a_float64_has_the_precision_that_it_was_stored_at(tmp_path, encoding, precision):
    values = np.array([0.1, -1e-300, np.pi, np.inf, np.nan])
    got = read_field(with_column(tmp_path, values, Tensor((), "float64", encoding)), "x")
    assert_array_equal(got, values.astype(precision).astype(np.float64), strict=True)


@pytest.mark.parametrize("shape", [(), (1,), (1, 1), (1500,)], ids=str)
@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_a_shape_stays_as_it_is_declared(tmp_path, shape, dtype):
    values = pattern((4, *shape), dtype)
    assert_array_equal(read_scattered(with_column(tmp_path, values))["x"], values, strict=True)


@pytest.mark.parametrize(("packed", "value_first"), [(False, False), (True, True), (False, True)])
def test_numbers_may_be_unpacked_and_a_value_may_come_before_its_key(tmp_path, packed, value_first):
    stored = episodes([4, 1, 3])
    for episode in stored:
        steps = len(episode["steps"]["action"])
        episode["steps"] |= numbers(steps) | {"wide": pattern((steps, 1100)), "long": pattern((steps, 600), np.int64)}
    path = write_rlds(tmp_path, {"train": stored}, packed=packed, value_first=value_first)
    assert_holds(read_all(path), stored)
    assert_holds(read_scattered(path), stored)


def test_each_record_may_have_its_entries_in_another_order(tmp_path):
    stored = episodes([3, 2])
    stored[1]["steps"] = dict(reversed(stored[1]["steps"].items()))
    assert_holds(read_all(write_rlds(tmp_path, {"train": stored})), stored)


def test_a_class_label_is_its_number(tmp_path):
    got = read_field(with_column(tmp_path, [2, 0, -1], ClassLabel(3)), "x")
    assert_array_equal(got, np.array([2, 0, -1], np.int64), strict=True)


@pytest.mark.parametrize("feature", [Text(), Tensor((), "string")], ids=["text", "tensor"])
def test_text_may_be_empty_long_or_in_any_script(tmp_path, feature):
    texts = ["", "öffne die Tür 门", "x" * 70_000, ""]
    assert read_scattered(with_column(tmp_path, texts, feature))["x"].tolist() == texts


def test_a_name_may_hold_a_slash(tmp_path):
    values = pattern((3, 2))
    path = write_rlds(tmp_path, {"train": [{"steps": {"clip/bounds": values}}]})
    with editing(path / "features.json") as features:
        steps = declared_steps(features)
        steps["clip/bounds"] = steps.pop("clip")["featuresDict"]["features"]["bounds"]
    assert_array_equal(read_field(path, "clip/bounds"), values)


def test_the_metadata_may_omit_defaults_and_have_plain_numbers_and_unknown_keys(tmp_path):
    stored = episodes([3, 2, 1])
    path = write_rlds(tmp_path, {"train": stored})
    with editing(path / "features.json") as features:
        action = {"tensor": {"dtype": "float32", "shape": {"dimensions": [4]}}, "pythonClassName": "lab.Image"}
        declared_steps(features)["action"] = {"description": "Joints.", **action}
    with editing(path / "dataset_info.json") as info:
        del info["fileFormat"]
        info["splits"] = [{"name": "train", "shardLengths": [2, 1], "statistics": {}}]
        info["releaseNotes"] = {"1.0.0": "First."}
    assert_holds(read_all(path), stored)


def test_a_value_of_the_episode_is_given_at_each_step(tmp_path):
    stored = episodes([3, 1, 2])
    for number, episode in enumerate(stored):
        episode["episode_metadata/goal"] = RGB[number]
        episode["episode_metadata/pose"] = pattern((4, 4), np.float64, number) / 7
        episode["episode_metadata/gains"] = pattern((3,), salt=number)
    path = write_rlds(
        tmp_path, {"train": stored}, features={"episode_metadata/pose": Tensor((4, 4), "float64", "bytes")}
    )
    assert_holds(read_all(path), stored)
    assert_holds(read_scattered(path), stored)


def test_a_steps_field_wins_over_an_episodes_of_the_same_name(tmp_path):
    path = write_rlds(tmp_path, {"train": [{"steps": {"reward": np.float32([1, 2])}, "reward": np.float32(9)}]})
    assert read_field(path, "reward").tolist() == [1, 2]


@pytest.mark.parametrize(
    "pixels",
    [RGB, RGBA, GREY, pattern((3, 6, 8, 1), np.uint16), pattern((3, 6, 8, 1)) / 7],
    ids=["RGB", "RGBA", "grey", "16-bit depth", "float depth"],
)
def test_a_png_gives_its_pixels(tmp_path, pixels):
    path = with_column(tmp_path, pixels, Picture(pixels.shape[1:], pixels.dtype.name))
    assert_array_equal(read_scattered(path)["x"], pixels, strict=True)


@pytest.mark.parametrize("pixels", [RGB, GREY], ids=["RGB", "grey"])
@pytest.mark.parametrize("declared", ["jpeg", "png", None])
def test_a_file_is_told_by_its_first_bytes_and_a_jpeg_decodes_as_in_pillow(tmp_path, pixels, declared):
    files = [picture_file(frame, kind) for frame, kind in zip(pixels, ["jpeg", "png", "jpeg"], strict=True)]
    want = np.stack([np.asarray(Image.open(io.BytesIO(file))) for file in files]).reshape(pixels.shape)
    path = with_column(tmp_path, files, Picture(pixels.shape[1:], encoding=declared))
    assert_array_equal(read_field(path, "x"), want, strict=True)


@pytest.mark.parametrize(
    ("stored", "want"),
    [
        pytest.param(GREY, GREY.repeat(3, -1), id="grey as RGB"),
        pytest.param(RGBA, RGB, id="RGBA as RGB"),
        pytest.param(RGBA[..., :2], GREY.repeat(3, -1), id="grey and alpha as RGB"),
        pytest.param(RGBA[..., :2], GREY, id="grey and alpha as grey"),
        pytest.param(GREY.repeat(3, -1), GREY, id="RGB as grey"),
        pytest.param(RGB, np.concatenate([RGB, OPAQUE], -1), id="RGB as RGBA"),
    ],
)
def test_the_declared_channels_decide(tmp_path, stored, want):
    path = with_column(tmp_path, stored, Picture(want.shape[1:]))
    assert_array_equal(read_field(path, "x"), want, strict=True)


@pytest.mark.parametrize("shape", [(-1, -1, 3), (6, -1, 3)], ids=str)
def test_an_unknown_height_or_width_is_measured(tmp_path, shape):
    stored = [{"steps": {"x": RGB[:0]}}, {"steps": {"x": RGB}}]
    path = write_rlds(tmp_path, {"train": stored}, features={"steps/x": Picture(shape)})
    assert_array_equal(read_field(path, "x"), RGB, strict=True)


def test_pictures_of_several_sizes_need_a_resize(tmp_path):
    frames = [np.full((4 + 2 * step, 8, 3), 50 * step, np.uint8) for step in range(3)]
    path = with_column(tmp_path, frames, Picture((-1, -1, 3)))
    assert_array_equal(read_field(path, "x", resize=[4, 4]), [frame[:4, :4] for frame in frames])
    with pytest.raises(epifeed.Error, match="resize"):
        read_field(path, "x")


@pytest.mark.parametrize("encoding", ["none", "zlib"])
def test_a_tensor_of_pixels_is_a_picture(tmp_path, encoding):
    path = with_column(tmp_path, RGB, Tensor((6, 8, 3), "uint8", encoding))
    assert_array_equal(read_field(path, "x", crop={"mode": "center", "size": [2, 4]}), RGB[:, 2:4, 2:6])


@pytest.mark.parametrize(
    ("rows", "feature", "reason"),
    [
        ([pattern((2, 2)), pattern((0, 2))], Ragged(Tensor((2,))), "sequence"),
        ([pattern((2,)), pattern((5,))], Tensor((-1,), encoding="bytes"), "shape may vary"),
        ([pattern((2, 1)), pattern((1, 3))], Tensor((-1, -1), encoding="zlib"), "shape may vary"),
        ([["a", "b"], ["c", "d"]], Tensor((2,), "string"), "array of strings"),
    ],
    ids=["inner sequence", "one unknown side", "two unknown sides", "strings"],
)
def test_a_feature_without_a_fixed_row_is_left_out_unless_a_recipe_names_it(tmp_path, rows, feature, reason):
    path = with_column(tmp_path, rows, feature)
    with pytest.warns(epifeed.DataWarning, match=f'"x".*{reason}'):
        assert set(read_all(path)) == {"is_first", "episode_index", "frame_index"}
    assert read_field(path, "is_first").tolist() == [True, False]
    with pytest.raises(epifeed.Error, match=f'"x".*{reason}'):
        read_field(path, "x")
    assert reason in json.loads(command("inspect", path, "--json").stdout)["unavailable"]["x"]


@pytest.mark.parametrize(
    ("stored", "declared", "cause"),
    [
        (Tensor((2,)), Tensor((3,)), "has 6 values.* 3 steps has 9"),
        (Tensor((2,)), Tensor((2,), "int32"), "another type"),
        (Tensor((2,), encoding="bytes"), Tensor((3,), encoding="bytes"), "has 8 bytes.* 12"),
        (Tensor((2,), encoding="zlib"), Tensor((3,), encoding="zlib"), "has 8 bytes.* 12"),
        (Tensor((2,), encoding="zlib"), Tensor((1,), encoding="zlib"), "step 0"),
        (Tensor((2,), encoding="bytes"), Picture((2, 2, 3)), "step 0"),
    ],
    ids=["wider", "integers", "wider bytes", "wider zlib", "narrower zlib", "picture"],
)
def test_a_column_that_is_not_as_declared_is_named_and_spoils_no_other(tmp_path, stored, declared, cause):
    path = with_column(tmp_path, pattern((3, 2)), stored)
    with editing(path / "features.json") as features:
        declared_steps(features)["x"] = declared.node()
    with pytest.raises(ValueError, match=f'tfrecord-00000-of-00001.*episode 0.*"steps/x".*{cause}'):
        read_field(path, "x")
    assert read_field(path, "is_first").tolist() == [True, False, False]


@pytest.mark.parametrize(
    ("features", "cause"),
    [
        ({"type": "tensorflow_datasets.core.features.features_dict.FeaturesDict", "content": {}}, "old form"),
        ({"featuresDict": {"features": {"image": Picture((4, 4, 3)).node()}}}, "no sequence `steps`"),
    ],
    ids=["old", "no episodes"],
)
def test_features_that_are_not_read_are_refused_by_name(tmp_path, features, cause):
    path = with_column(tmp_path, RGB)
    (path / "features.json").write_text(json.dumps(features))
    with pytest.raises(ValueError, match=rf"features\.json.*{cause}"):
        epifeed.Dataset(path)
