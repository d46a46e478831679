"""Each step of `augment.steps` against torchvision, with its parameters pinned by ranges of one value."""

import itertools

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from torchvision.transforms.v2 import InterpolationMode, functional

from support.samples import read_all
from support.writers.zarrs import pattern, write_buffer

BILINEAR = InterpolationMode.BILINEAR
# The largest difference from torchvision in levels, which the recipe's reference states. Hue is in 8-bit HSV here and
# in floats there, so it also has a bound on the mean.
TOLERANCE = 1
HUE_TOLERANCE = 18
HUE_MEAN_TOLERANCE = 2

# Noise is the hardest case for sampling. The first size spans three blocks of a warp, and is a multiple of no vector.
SIZES = [(41, 139), (70, 9), (3, 3), (2, 5), (1, 7), (1, 1)]
SMALL = pattern((1, 10, 20, 3), np.uint8)


def stored(folder, frames):
    return write_buffer(folder / "frames.zarr", [len(frames)], {"image": frames})


def changed(path, step, **keys):
    """The pictures as integers, on which the engines must agree."""
    recipe = {"fields": {"image": {"augment": {"steps": [step]}}}, **keys}
    native, wasm = (read_all(path, recipe, engine=name)["image"] for name in ["native", "wasm"])
    assert_array_equal(native, wasm, strict=True)
    return native.astype(int)


def by_torchvision(frames, step, *arguments):
    return step(torch.from_numpy(frames).permute(0, 3, 1, 2).contiguous(), *arguments).permute(0, 2, 3, 1).numpy()


def assert_near(got, expected, most=TOLERANCE):
    assert got.shape == expected.shape
    assert np.abs(got - expected).max() <= most


def matches(pictures, candidates):
    """For each picture, the key of the one candidate that it is near to."""
    found = [[key for key, one in candidates.items() if np.abs(got - one).max() <= TOLERANCE] for got in pictures]
    assert {len(keys) for keys in found} == {1}
    return [keys[0] for keys in found]


def noise(size):
    """Any levels, and then only the two extremes."""
    frames = pattern((2, *size, 3), np.uint8)
    frames[1] = frames[1] // 128 * 255
    return frames


@pytest.fixture(scope="module", params=SIZES, ids=str)
def any_size(request, tmp_path_factory):
    frames = noise(request.param)
    return stored(tmp_path_factory.mktemp("sized"), frames), frames


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    frames = noise(SIZES[0])
    return stored(tmp_path_factory.mktemp("large"), frames), frames


@pytest.fixture(scope="module")
def copies(tmp_path_factory):
    return stored(tmp_path_factory.mktemp("copies"), SMALL.repeat(400, 0))


@pytest.mark.parametrize("factor", [0.0, 0.5, 1.21, 16.0])
def test_sharpness_is_torchvisions(any_size, factor):
    path, frames = any_size
    assert_near(changed(path, {"sharpness": [factor] * 2}), by_torchvision(frames, functional.adjust_sharpness, factor))


@pytest.mark.parametrize("way", ["horizontal", "vertical"])
def test_a_flip_is_exact(any_size, way):
    path, frames = any_size
    expected = by_torchvision(frames, getattr(functional, f"{way}_flip"))
    assert_array_equal(changed(path, {"flip": way, "chance": 1}), expected)


@pytest.mark.parametrize("degrees", [-5, 0.3, 90, 137])
def test_rotation_is_torchvisions_but_clockwise(any_size, degrees):
    path, frames = any_size
    assert_near(changed(path, {"rotate": [degrees] * 2}), by_torchvision(frames, functional.rotate, -degrees, BILINEAR))


@pytest.mark.parametrize(("degrees", "scale", "shear"), [(0, 0.7, 0), (0, 1, 20), (-30, 1.3, -15), (100, 0.1, 60)])
def test_an_affine_step_is_torchvisions(any_size, degrees, scale, shear):
    path, frames = any_size
    got = changed(path, {"affine": {"rotate": [degrees] * 2, "scale": [scale] * 2, "shear": [shear] * 2}})
    assert_near(got, by_torchvision(frames, functional.affine, degrees, [0, 0], scale, [shear, 0], BILINEAR))


def test_sampling_does_not_drift_across_a_cameras_picture(tmp_path):
    frames = noise((480, 640))[1:]
    got = changed(stored(tmp_path, frames), {"rotate": [4.3, 4.3]})
    assert_near(got, by_torchvision(frames, functional.rotate, -4.3, BILINEAR))


def test_the_edge_blends_into_the_fill(large):
    path, frames = large
    fill = np.array([10, 127, 200], np.float32)
    # torchvision's own `fill` weighs the pixels of the edge twice, once against black.
    expected = by_torchvision(frames - fill, functional.rotate, -20, BILINEAR) + fill
    assert_near(changed(path, {"affine": {"rotate": [20, 20], "fill": [10, 127, 200]}}), expected)


@pytest.mark.parametrize(
    "step",
    [{"sharpness": [1, 1]}, {"rotate": [0, 0]}, {"rotate": [360, 360]}, {"affine": {"shift": [0, 0]}}, {"crop": 1}],
)
def test_a_neutral_step_changes_no_level(large, step):
    path, frames = large
    assert_array_equal(changed(path, step), frames)


def test_shifts_are_whole_pixels_within_shares_of_height_and_width_and_come_last(copies):
    def shifted(down, right):
        return by_torchvision(SMALL, functional.affine, 10, [right, down], 1.2, [0, 0], BILINEAR)[0]

    got = changed(copies, {"affine": {"rotate": [10, 10], "scale": [1.2, 1.2], "shift": [0.1, 0.1]}})
    drawn = matches(got, {shift: shifted(*shift) for shift in itertools.product(range(-3, 4), repeat=2)})
    assert set(drawn) == set(itertools.product(range(-1, 2), range(-2, 3)))


def test_angles_are_uniform_in_their_range(tmp_path):
    ramp = np.broadcast_to(8 * np.arange(31, dtype=np.uint8)[:, None], (400, 31, 31, 3))
    got = changed(stored(tmp_path, ramp), {"rotate": [-10, 30]})
    # Ten pixels below the centre, a clockwise turn brings a level from the right.
    angles = np.degrees(np.arcsin((got[:, 25, 15, 0] - 120) / 80))
    assert np.abs(np.quantile(angles, [0, 0.25, 0.5, 0.75, 1]) - [-10, 0, 10, 20, 30]).max() < 3


def test_a_crop_is_resized_back_from_anywhere_in_the_picture(copies):
    def cut(top, left):
        return by_torchvision(SMALL, functional.resized_crop, top, left, 8, 16, [10, 20])[0]

    corners = list(itertools.product(range(3), range(5)))
    drawn = matches(changed(copies, {"crop": 0.8}), {corner: cut(*corner) for corner in corners})
    assert all(10 <= drawn.count(corner) <= 45 for corner in corners)


@pytest.mark.parametrize("share", [230 / 256, 0.5, 0.001])
def test_an_evaluations_crop_is_the_middle(any_size, share):
    path, frames = any_size
    size = frames.shape[1:3]
    kept = [max(1, int(side * share + 0.5)) for side in size]
    corner = [(side - part) // 2 for side, part in zip(size, kept, strict=True)]
    expected = by_torchvision(frames, functional.resized_crop, *corner, *kept, size)
    assert_near(changed(path, {"crop": share}, evaluation=True), expected)


@pytest.mark.parametrize(
    ("key", "factors"),
    [("brightness", [0.7, 0.93, 1.3]), ("contrast", [0.6, 1.13, 1.4]), ("saturation", [0.5, 0.77, 1.5])],
)
def test_the_presets_colour_factors_are_torchvisions(large, key, factors):
    path, frames = large
    for factor in factors:
        expected = by_torchvision(frames, getattr(functional, f"adjust_{key}"), factor)
        assert_near(changed(path, {"jitter": {key: [factor] * 2}}), expected)


@pytest.mark.parametrize("turns", [-0.08, -0.05, -0.013, 0.0, 0.031, 0.05, 0.08])
def test_the_presets_hues_are_near_to_torchvisions(large, turns):
    path, frames = large
    got = changed(path, {"jitter": {"hue": [turns] * 2}})
    expected = by_torchvision(frames, functional.adjust_hue, turns)
    assert_near(got, expected, HUE_TOLERANCE)
    assert np.abs(got - expected).mean() <= HUE_MEAN_TOLERANCE
