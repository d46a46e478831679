"""The fixed geometry of a picture: `turn`, `flip` and `fit = "contain"`."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import epifeed
from support.disk_cache import decoded
from support.samples import read_all
from support.writers.lerobot import Camera, write_lerobot
from support.writers.videos import H264, LOSSLESS, ffmpeg, write_video
from support.writers.zarrs import pattern, write_buffer

ARRAYS = {
    "image": pattern((2, 19, 37, 3), np.uint8),
    "rgba": pattern((2, 5, 3, 4), np.uint8),
    "floats": pattern((2, 9, 4, 3)),
    "depth": pattern((2, 19, 37), np.uint16),
    "line": pattern((2, 1, 7, 3), np.uint8),
    "state": pattern((2, 4)),
}
WAYS = [
    {key: value for key, value in [("turn", turn), ("flip", flip)] if value}
    for turn, flip in itertools.product([0, 90, 180, 270], [None, "horizontal", "vertical"])
][1:]
every_way = pytest.mark.parametrize("way", WAYS, ids=lambda way: "-".join(map(str, way.values())))
TEAL = [10, 127, 200]


def oriented(frames, turn=0, flip=None):
    turned = np.rot90(frames, -turn // 90, (1, 2))
    return np.flip(turned, {None: (), "horizontal": 2, "vertical": 1}[flip])


def read(path, fields):
    """The engines must agree."""
    native, wasm = (read_all(path, {"fields": fields}, engine=name) for name in ["native", "wasm"])
    for name in fields:
        assert_array_equal(native[name], wasm[name], strict=True)
    return native


def field(path, name, **keys):
    return read(path, {name: keys})[name]


def stored(folder, frames):
    return write_buffer(folder / "frames.zarr", [len(frames)], {"image": frames})


def contained(frames, height, width, background=(0, 0, 0)):
    """Pillow resizes each frame to fit, and it is pasted in the middle, both rounded down, as openpi does."""
    ratio = max(frames.shape[1] / height, frames.shape[2] / width)
    size = [max(1, int(side / ratio)) for side in frames.shape[2:0:-1]]
    pictures = [Image.new("RGB", (width, height), tuple(background)) for _ in frames]
    for picture, frame in zip(pictures, frames, strict=True):
        resized = Image.fromarray(frame).resize(size, Image.Resampling.BILINEAR)
        picture.paste(resized, ((width - size[0]) // 2, (height - size[1]) // 2))
    return np.array(pictures, int)


@pytest.fixture(scope="module")
def arrays(tmp_path_factory):
    return write_buffer(tmp_path_factory.mktemp("arrays") / "a.zarr", [2], ARRAYS)


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    """Three frames of 32x48, whose colours change slowly and differ from corner to corner."""
    step, y, x = np.indices((3, 32, 48))
    frames = np.stack([40 + 5 * y, 40 + 3 * x + 9 * step, 220 - 2 * x - 2 * y], -1).astype(np.uint8)
    return write_video(tmp_path_factory.mktemp("video") / "a.mp4", frames, H264)


@every_way
@pytest.mark.parametrize("layout", ["hwc", "chw"])
def test_pictures_of_every_type_are_turned_clockwise_and_then_flipped(arrays, way, layout):
    names = ["image", "rgba", "floats", "depth", "line"]
    got = read(arrays, {name: {**way, "layout": layout} for name in names})
    for name in names:
        expected = oriented(ARRAYS[name].reshape(*ARRAYS[name].shape[:3], -1), **way)
        assert_array_equal(got[name], np.moveaxis(expected, 3, 1) if layout == "chw" else expected, strict=True)


@pytest.mark.parametrize("way", [{"turn": 90}, {"flip": "vertical"}])
def test_either_key_alone_makes_depth_a_picture(arrays, way):
    assert_array_equal(field(arrays, "depth", **way), oriented(ARRAYS["depth"][..., None], **way), strict=True)


def test_fields_of_one_source_each_keep_their_own_way(arrays):
    got = read(arrays, {f"way_{at}": {"from": "image", **way} for at, way in enumerate([{}, *WAYS])})
    for at, way in enumerate([{}, *WAYS]):
        assert_array_equal(got[f"way_{at}"], oriented(ARRAYS["image"], **way))


@pytest.mark.parametrize("way", [{"turn": 90}, {"turn": 270, "flip": "vertical"}, {"flip": "horizontal"}], ids=str)
def test_every_other_key_sees_the_turned_picture(arrays, tmp_path, way):
    later = [
        {"resize": [8, 14]},
        {"resize": [8, 14], "fit": "cover", "filter": "area"},
        {"resize": [15, 14], "fit": "contain", "background": TEAL},
        {"fit": "square", "channels": "bgr"},
        {"prescale": 10},
        {"prescale": [12, 7], "augment": {"preset": "lerobot"}, "layout": "chw"},
        {"augment": {"preset": "groot"}, "resize": [9, 9], "mean": 0.5, "std": 0.5},
        {"crop": {"mode": "random", "size": [5, 11]}},
    ]
    fields = {f"keys_{at}": {"from": "image", **keys} for at, keys in enumerate(later)}
    got = read(arrays, {name: {**keys, **way} for name, keys in fields.items()})
    expected = read(stored(tmp_path, oriented(ARRAYS["image"], **way)), fields)
    for name, keys in fields.items():
        assert_array_equal(got[name], expected[name], err_msg=str(keys), strict=True)


@pytest.fixture(
    scope="module", params=["", "-display_rotation 90", "-display_rotation 270 -display_hflip", "-display_vflip"]
)
def tagged(request, video, tmp_path_factory):
    path = tmp_path_factory.mktemp("tagged") / "a.mp4"
    ffmpeg(request.param, "-i", video, "-c copy", path)
    return path


@every_way
def test_a_video_is_turned_from_how_it_is_shown(tagged, way):
    got = read(tagged, {"video": {}, "turned": {"from": "video", **way}})
    # A quarter turn swaps the two rounded passes that enlarge chroma.
    assert_allclose(got["turned"], oriented(got["video"], **way).astype(int), atol=3 if way.get("turn", 0) % 180 else 0)


@pytest.mark.parametrize("way", [{"flip": "horizontal"}, {"turn": 90}, {"turn": 180}], ids=str)
@pytest.mark.parametrize("keys", [{}, {"resize": [20, 20]}], ids=["stored", "resized"])
def test_colours_stay_in_place_in_a_video_of_odd_size(tmp_path, way, keys):
    patches = pattern((1, 7, 9, 3), np.uint8).repeat(5, 1).repeat(5, 2)
    path = write_video(tmp_path / "a.mkv", patches, f"{LOSSLESS} -pix_fmt yuv420p")
    got = read(path, {"video": keys, "turned": {"from": "video", **keys, **way}})
    assert_allclose(got["turned"], oriented(got["video"], **way).astype(int), atol=3)


def test_a_depth_video_is_turned_and_contained_in_its_own_units(tmp_path):
    codes = pattern((3, 64, 64), np.uint16) % 4000 + 1
    data = write_lerobot(tmp_path, lengths={0: 3}, cameras={"depth": Camera("depth", frames={0: codes})})
    keys = {"from": "depth", "turn": 90, "flip": "vertical", "resize": [64, 96], "fit": "contain"}
    got = read(data, {"depth": {}, "changed": keys})
    expected = np.pad(oriented(got["depth"], 90, "vertical"), [(0, 0), (0, 0), (16, 16), (0, 0)])
    assert_array_equal(got["changed"], expected, strict=True)


@pytest.mark.parametrize("keys", [{}, {"augment": {"preset": "lerobot", "chance": 0}}], ids=["plain", "augment"])
@pytest.mark.parametrize("way", [{}, {"turn": 90}, {"turn": 180, "flip": "vertical"}], ids=str)
def test_a_video_is_contained_after_it_is_turned(video, way, keys):
    expected = contained(oriented(field(video, "video"), **way), 24, 24, TEAL)
    got = field(video, "video", resize=[24, 24], fit="contain", background=TEAL, **way, **keys)
    # Without `augment`, a video is resized before it becomes RGB.
    assert_allclose(got, expected, rtol=0, atol=1 if keys else 4)


@pytest.mark.parametrize(
    ("size", "target"),
    [
        ((480, 640), (224, 224)),
        ((180, 320), (224, 224)),
        ((37, 19), (16, 21)),
        ((5, 7), (40, 33)),
        ((24, 32), (12, 16)),
        ((24, 32), (24, 32)),
        ((24, 32), (33, 32)),
        # The long side comes to just under 224, so that it too gets a margin.
        ((40, 58), (224, 224)),
        ((1, 300), (8, 8)),
        ((9, 9), (1, 4)),
    ],
    ids=str,
)
def test_a_contained_picture_is_pillows_between_black_margins(tmp_path, size, target):
    frames = pattern((1, *size, 3), np.uint8) // 2 + 100
    got = field(stored(tmp_path, frames), "image", resize=target, fit="contain")
    expected = contained(frames, *target)
    assert_allclose(got, expected, rtol=0, atol=1)
    assert_array_equal(got == 0, expected == 0)


@pytest.mark.parametrize("layout", ["hwc", "chw"])
@pytest.mark.parametrize("keys", [{}, {"channels": "bgr"}, {"prescale": [19, 37]}], ids=str)
def test_margins_have_the_background_and_are_normalised_like_any_pixel(arrays, layout, keys):
    got = field(
        arrays, "image", resize=[21, 20], fit="contain", background=TEAL, layout=layout, mean=0.5, std=0.5, **keys
    )
    frames = ARRAYS["image"][..., ::-1] if "channels" in keys else ARRAYS["image"]
    expected = contained(frames, 21, 20, TEAL) / 127.5 - 1
    assert_allclose(np.moveaxis(got, 1, 3) if layout == "chw" else got, expected, rtol=0, atol=1.01 / 127.5)


@pytest.mark.parametrize("layout", ["hwc", "chw"])
@pytest.mark.parametrize(
    ("name", "inner", "margins"),
    [("depth", [6, 12], [(3, 3), (0, 0)]), ("floats", [12, 5], [(0, 0), (3, 4)]), ("rgba", [12, 7], [(0, 0), (2, 3)])],
)
def test_other_pictures_are_contained_between_zeros(arrays, name, inner, margins, layout):
    expected = np.pad(field(arrays, name, resize=inner, filter="nearest"), [(0, 0), *margins, (0, 0)])
    got = field(arrays, name, resize=[12, 12], fit="contain", filter="nearest", layout=layout)
    assert_array_equal(np.moveaxis(got, 1, 3) if layout == "chw" else got, expected, strict=True)


def test_videos_of_different_shapes_are_each_contained(tmp_path):
    for name, size in [("a", (16, 32)), ("b", (32, 16))]:
        write_video(tmp_path / f"{name}.mp4", np.full((1, *size, 3), 200, np.uint8))
    wide, tall = field(tmp_path, "video", resize=[8, 8], fit="contain")[..., 0] > 0
    assert_array_equal(wide, np.pad(np.ones((4, 8), bool), [(2, 2), (0, 0)]))
    assert_array_equal(tall, wide.T)


@pytest.mark.parametrize("engine", ["native", "wasm"])
@pytest.mark.parametrize("augment", [{}, {"augment": {"preset": "groot"}}], ids=["plain", "augment"])
def test_a_live_frame_of_another_size_is_turned_and_contained(arrays, augment, engine):
    keys = {"turn": 90, "flip": "horizontal", "resize": [20, 20], "fit": "contain"}
    data = epifeed.Dataset(arrays, {"fields": {"image": {**keys, **augment}}}, engine=engine)
    assert_array_equal(data.processor().observe({"image": ARRAYS["image"][0]})["image"], data.evaluation()[0]["image"])
    if not augment:
        live = pattern((1, 50, 30, 3), np.uint8)
        expected = contained(oriented(live, 90, "horizontal"), 20, 20)[0]
        assert_allclose(data.processor().observe({"image": live[0]})["image"], expected, rtol=0, atol=1)


def test_recipes_that_turn_flip_or_contain_differently_share_nothing_in_a_disk_cache(video, tmp_path):
    ways = [{}, {"turn": 90}, {"turn": 180}, {"flip": "horizontal"}, {"turn": 90, "flip": "horizontal"}]
    fits = [{"fit": "contain"}, {"fit": "contain", "background": TEAL}, {"fit": "contain", "turn": 90}]
    augmented = [{**way, "augment": {"preset": "groot"}} for way in ways]
    recipes = [{"fields": {"video": {"resize": [16, 16], **keys}}} for keys in [*ways, *fits, *augmented]]
    assert [decoded(video, recipe, tmp_path) for recipe in recipes] == [3] * len(recipes)
    assert [decoded(video, recipe, tmp_path) for recipe in recipes] == [0] * len(recipes)


def test_recipes_that_differ_only_after_augmenting_share_a_disk_cache(video, tmp_path):
    later = [{"augment": {"preset": "groot"}}, {"augment": {"preset": "lerobot"}, "fit": "contain", "background": TEAL}]
    recipes = [{"fields": {"video": {"turn": 90, "resize": [16, 16], **keys}}} for keys in later]
    assert [decoded(video, recipe, tmp_path) for recipe in recipes] == [3, 0]


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("image", {"turn": 45}, "turn: give 90, 180 or 270.*`rotate`"),
        ("image", {"turn": 360}, "turn: give 90, 180 or 270"),
        ("image", {"turn": -90}, "turn: .*not negative"),
        ("image", {"flip": "both"}, "flip: .*horizontal, vertical"),
        ("image", {"turn": 90, "crop": {"mode": "center", "size": [19, 37]}}, "crop"),
        ("image", {"fit": "contain"}, "fit: .*with `resize`"),
        ("state", {"turn": 90}, "turn: this applies only to pictures"),
        ("state", {"flip": "vertical"}, "flip: this applies only to pictures"),
        ("depth", {"resize": [4, 4], "fit": "contain", "background": TEAL}, "background: .*8-bit colour"),
    ],
)
def test_a_key_that_cannot_apply_is_refused(arrays, name, keys, message):
    with pytest.raises(ValueError, match=rf"fields\.{name}.*{message}"):
        epifeed.Dataset(arrays, {"fields": {name: keys}})
