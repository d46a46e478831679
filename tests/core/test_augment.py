"""Each pixel step against Pillow or NumPy, with its parameters pinned by ranges of one value, in both engines."""

import itertools
import math

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageEnhance, ImageFilter

import epifeed
from support.samples import read_all, read_field
from support.writers.zarrs import pattern, write_buffer

# Wider than any vector and a multiple of none, and smaller than most kernels.
LARGE = pattern((2, 41, 75, 3), np.uint8)
TINY = pattern((2, 2, 3, 3), np.uint8, 1)
LARGE[1] = LARGE[1] // 3 + [[[120, 40, 10]]]
TEAL = [10, 127, 200]


def stored(folder, frames):
    return write_buffer(folder / "frames.zarr", [len(frames)], {"image": frames})


def changed(path, **keys):
    """The pictures as integers, on which the engines must agree."""
    native, wasm = (read_all(path, {"fields": {"image": keys}}, engine=name)["image"] for name in ["native", "wasm"])
    assert_array_equal(native, wasm, strict=True)
    return native.astype(int)


def by_pillow(frames, step):
    return np.array([np.asarray(step(Image.fromarray(frame))) for frame in frames]).astype(int)


def assert_near(got, expected, most=1, mean=0.05):
    assert got.shape == expected.shape
    assert np.abs(got - expected).max() <= most
    assert np.abs(got - expected).mean() <= mean


def correlated(frames, kernel):
    borders = [(0, 0), *((side // 2, (side - 1) // 2) for side in kernel.shape), (0, 0)]
    windows = sliding_window_view(np.pad(frames, borders, "reflect"), kernel.shape, (1, 2))
    return np.floor(np.einsum("nyxcij,ij->nyxc", windows, kernel / kernel.sum()) + 0.5)


def blurred(path, kind, **pinned):
    ranges = {key: [value, value] for key, value in pinned.items()}
    return changed(path, augment={"blur": {"chance": 1, "kinds": [kind], **ranges}})


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    return stored(tmp_path_factory.mktemp("large"), LARGE)


@pytest.fixture(scope="module", params=[LARGE, TINY], ids=["large", "tiny"])
def either(request, tmp_path_factory):
    return stored(tmp_path_factory.mktemp("either"), request.param), request.param


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    """600 copies of one small picture."""
    return stored(tmp_path_factory.mktemp("many"), np.repeat(LARGE[1:, :6, :8], 600, 0))


@pytest.mark.parametrize("factor", [0, 0.625, 1, 1.2, 16])
@pytest.mark.parametrize(
    ("key", "enhancer"),
    [("brightness", ImageEnhance.Brightness), ("contrast", ImageEnhance.Contrast), ("saturation", ImageEnhance.Color)],
)
def test_jitter_is_pillows_enhancement(large, key, enhancer, factor):
    got = changed(large, augment={"jitter": {key: [factor, factor]}})
    # Only 1.2 has no exact binary form, so a product that is whole may be truncated either way.
    tolerance = (1, 0.15) if factor == 1.2 else (0, 0)
    assert_near(got, by_pillow(LARGE, lambda picture: enhancer(picture).enhance(factor)), *tolerance)


@pytest.mark.parametrize("turns", [-0.5, -0.03, 0, 0.02, 0.4])
def test_hue_turns_pillows_hsv(large, turns):
    def turn(picture):
        hue, *rest = picture.convert("HSV").split()
        return Image.merge("HSV", [hue.point(lambda level: (level + int(255 * turns)) % 256), *rest]).convert("RGB")

    got = changed(large, augment={"jitter": {"hue": [turns, turns]}})
    expected = by_pillow(LARGE, turn)
    # Pillow's floats put a hue that is whole one step low now and then, and a step is up to 6 levels.
    assert_near(got, expected, most=7, mean=0.03)


def test_jitter_steps_come_in_every_order_equally_often(many):
    steps = {"brightness": ImageEnhance.Brightness, "contrast": ImageEnhance.Contrast, "saturation": ImageEnhance.Color}
    got = changed(many, augment={"jitter": {key: [1.75, 1.75] for key in steps}})
    counts = []
    for order in itertools.permutations(steps.values()):
        picture = Image.fromarray(LARGE[1, :6, :8])
        for enhancer in order:
            picture = enhancer(picture).enhance(1.75)
        counts.append((got == np.asarray(picture)).all(axis=(1, 2, 3)).sum())
    assert sum(counts) == 600
    assert min(counts) > 65


@pytest.mark.parametrize(("sigma", "width"), [(0.001, 1), (0.4, 5), (1.7, 5), (1.9, 7), (3, 9)])
def test_gaussian_blur(either, sigma, width):
    path, frames = either
    weights = np.exp(-(((np.arange(width) - width // 2) / sigma) ** 2) / 2)
    # Its two passes each round, and the reference rounds once.
    assert_near(blurred(path, "gaussian", sigma=sigma), correlated(frames, np.outer(weights, weights)), mean=0.3)


@pytest.mark.parametrize("size", [1, 2, 3, 4, 7, 15])
def test_mean_blur(either, size):
    path, frames = either
    assert_near(blurred(path, "mean", mean_size=size), correlated(frames, np.ones((size, size))), mean=0.1)


@pytest.mark.parametrize("size", [3, 4, 11, 15])
def test_median_blur_is_pillows(either, size):
    path, frames = either
    expected = by_pillow(frames, lambda picture: picture.filter(ImageFilter.MedianFilter(size | 1)))
    assert_array_equal(blurred(path, "median", median_size=size), expected)


@pytest.mark.parametrize(("size", "angle", "direction"), [(3, 0, 1), (8, 90, 0.2), (15, 33, 0.9), (36, 250, 0.5)])
def test_motion_blur(either, size, angle, direction):
    (path, frames) = either
    side = size | 1
    # The margin of zeros keeps Pillow from repeating the streak's ends.
    kernel = np.zeros((side + 2, side + 2), np.float32)
    kernel[1:-1, side // 2 + 1] = np.floor(255 * np.linspace(direction, 1 - direction, side))
    turned = np.asarray(Image.fromarray(kernel).rotate(-angle, Image.Resampling.BILINEAR))[1:-1, 1:-1]
    got = blurred(path, "motion", motion_size=size, angle=angle, direction=direction)
    assert_near(got, correlated(frames, turned.round().astype(float)), mean=0.1)


@pytest.mark.parametrize("level", [0.7, 12.75])
@pytest.mark.parametrize(
    ("kind", "share_within"),
    [
        ("gaussian", lambda size, level: math.erf((size + 0.5) / level / math.sqrt(2))),
        ("laplace", lambda size, level: 1 - math.exp(-(size + 0.5) / level)),
        ("poisson", lambda size, level: sum(level**k / math.factorial(k) for k in range(size + 1)) / math.exp(level)),
    ],
    ids=["gaussian", "laplace", "poisson"],
)
def test_noise_has_its_distribution_and_no_pattern(tmp_path, kind, share_within, level):
    path = stored(tmp_path, np.full((4, 90, 101, 3), 128, np.uint8))
    noise = changed(path, augment={"noise": {"kinds": [kind], "level": [level, level], "per_channel": 1}}) - 128
    expected = [share_within(size, level) for size in range(60)]
    assert_allclose([(np.abs(noise) <= size).mean() for size in range(60)], expected, atol=0.006)
    assert (noise > 0).mean() == pytest.approx((noise < 0).mean(), abs=0.01)
    for axis in range(4):
        assert abs(np.corrcoef(noise.ravel(), np.roll(noise, 1, axis).ravel())[0, 1]) < 0.015


def test_channels_share_their_noise_half_of_the_time_and_it_never_wraps(tmp_path):
    frames = np.zeros((400, 4, 8, 3), np.uint8)
    frames[:, 2:] = 255
    got = changed(stored(tmp_path, frames), augment={"noise": {"level": [8, 8]}})
    assert (got == got[..., :1]).all(axis=(1, 2, 3)).mean() == pytest.approx(0.5, abs=0.08)
    assert got[:, :2].max() < 127 < got[:, 2:].min()


def test_a_chosen_frame_gets_jitter_or_corruption_or_both_equally_often(many):
    blur = {"chance": 1, "kinds": ["median"], "median_size": [3, 3]}
    got = changed(many, augment={"chance": 0.5, "jitter": {"brightness": [0.5, 0.5]}, "blur": blur})
    plain = LARGE[1:, :6, :8]
    median = by_pillow(plain, lambda picture: picture.filter(ImageFilter.MedianFilter(3)))
    shares = [(got == outcome).all(axis=(1, 2, 3)).mean() for outcome in [plain, plain // 2, median, median // 2]]
    assert sum(shares) == pytest.approx(1)
    assert_allclose(shares, [1 / 2, 1 / 6, 1 / 6, 1 / 6], atol=0.06)


@pytest.mark.parametrize("shared", [False, True])
def test_a_window_shares_its_draws_only_when_asked(many, shared):
    got = changed(many, offsets=[-1, 0], augment={"shared": shared, "noise": {"level": [5, 9]}, "blur": {}})
    assert (got[:, 0] == got[:, 1]).all(axis=(1, 2, 3)).mean() == shared
    assert len(np.unique(got[:, 0], axis=0)) > 550


@pytest.mark.parametrize("upright", [False, True])
def test_square_centres_the_picture_on_the_background(tmp_path, upright):
    frames = LARGE[:, :40].swapaxes(1, 2) if upright else LARGE[:, :40]
    path = stored(tmp_path, frames)
    square = np.full((2, 75, 75, 3), TEAL, np.uint8)
    (square.swapaxes(1, 2) if upright else square)[:, 17:57] = LARGE[:, :40]
    assert_array_equal(changed(path, fit="square", background=TEAL), square)
    expected = by_pillow(square, lambda picture: picture.resize((48, 32), Image.Resampling.BICUBIC))
    assert_near(changed(path, fit="square", background=TEAL, resize=[32, 48], filter="bicubic"), expected, 4, 0.45)


@pytest.mark.parametrize(("prescale", "size"), [(20, (36, 20)), (50, (91, 50)), ([30, 17], (17, 30))])
def test_prescale_is_pillows_bilinear_resize(large, prescale, size):
    expected = by_pillow(LARGE, lambda picture: picture.resize(size, Image.Resampling.BILINEAR))
    assert_near(changed(large, prescale=prescale), expected, 2, 0.45)


def test_brighten_takes_pictures_up_to_its_threshold(tmp_path):
    frames = np.full((2, 4, 5, 3), 51, np.uint8)
    frames[:, 0, :2] = [[153, 0, 0], [0, 2, 151]]
    frames[1, 3, 3, 0] += 1
    got = changed(stored(tmp_path, frames), brighten={"below": 0.2, "gain": 1.75})
    assert_array_equal(got, [np.minimum(np.floor(1.75 * frames[0]), 255), frames[1]])


def test_steps_apply_in_their_order_and_spare_the_border(tmp_path):
    dark = LARGE[:, :40] // 8
    keys = {"channels": "bgr", "brighten": {"below": 0.15, "gain": 2}, "fit": "square", "background": TEAL}
    keys |= {"augment": {"jitter": {"saturation": [0.5, 0.5]}}, "crop": {"mode": "center", "size": [61, 61]}}
    square = np.full((2, 75, 75, 3), TEAL)
    square[:, 17:57] = by_pillow(2 * dark[..., ::-1], lambda picture: ImageEnhance.Color(picture).enhance(0.5))
    got = read_field(stored(tmp_path, dark), "image", **keys, layout="chw", mean=0.5, std=0.25)
    assert_allclose(got, (np.moveaxis(square[:, 7:68, 7:68], 3, 1) / 255 - 0.5) / 0.25, atol=1e-6)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"augment": {}}, "augment.*jitter"),
        ({"augment": {"chance": 2, "noise": {}}}, "chance"),
        ({"augment": {"jitter": {"hue": [0.1, -0.1]}}}, r"jitter\.hue.*lower first"),
        ({"augment": {"jitter": {"brightness": 0.3}}}, r"jitter\.brightness"),
        ({"augment": {"blur": {"median_size": [3, 17]}}}, "median_size.*15"),
        ({"augment": {"noise": {"kinds": ["gausian"]}}}, "gaussian"),
        ({"prescale": 0}, "prescale"),
        ({"brighten": {"below": 38, "gain": 2}}, "brighten.*share"),
        ({"background": [0, 0, 256]}, "background"),
    ],
)
def test_an_impossible_setting_is_named(large, keys, cause):
    with pytest.raises(ValueError, match=rf"fields\.image.*{cause}"):
        epifeed.Dataset(large, {"fields": {"image": keys}})


def test_grey_pictures_are_refused(tmp_path):
    with pytest.raises(ValueError, match=r"augment.*8-bit colour"):
        read_field(stored(tmp_path, LARGE[..., :1]), "image", augment={"noise": {}})
