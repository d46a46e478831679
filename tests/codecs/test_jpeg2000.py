"""epifeed's lossy JPEG 2000 encoder, judged by imagecodecs' decoder and against its encoder."""

import imagecodecs
import imagecodecs.numcodecs
import numpy as np
import pytest

import epifeed
from epifeed.compat.diffusion_policy import ReplayBuffer
from support.writers.zarrs import write_buffer


def scene(shape, dtype=np.uint8):
    """Shading, edges and a little noise as from a camera, with a flat corner that leaves some blocks empty."""
    rng = np.random.default_rng(0)
    (y, x, channel) = np.indices(shape)
    levels = 0.5 + 0.25 * np.sin(x / 23 + channel) * np.cos(y / 17) + 0.15 * ((x // 37 + y // 29) % 2)
    levels += rng.normal(0, 0.006, (*shape[:2], 1)) + rng.normal(0, 0.002, shape)
    levels[: shape[0] // 2, : shape[1] // 2] = 0.5
    return np.rint(levels * np.iinfo(dtype).max).astype(dtype)


def encoded(folder, pictures, level):
    source = write_buffer(folder / "in.zarr", [len(pictures)], {"image": np.stack(pictures)})
    codec = imagecodecs.numcodecs.Jpeg2k(level=level)
    buffer = ReplayBuffer.copy_from_path(source)
    buffer.save_to_path(folder / "out.zarr", {"image": (1, *pictures[0].shape)}, {"image": codec})
    return [(folder / f"out.zarr/data/image/{row}.0.0.0").read_bytes() for row in range(len(pictures))]


def decibels(file, picture):
    decoded = imagecodecs.jpeg2k_decode(file).reshape(picture.shape)
    assert decoded.dtype == picture.dtype
    error = np.mean((decoded.astype(float) - picture) ** 2)
    return 10 * np.log10(float(np.iinfo(picture.dtype).max) ** 2 / max(error, 1e-9))


@pytest.mark.parametrize(("level", "most_size"), [(35, 1.15), (42, 1.1), (50, 1.05)])
def test_a_file_is_as_true_and_about_as_small_as_that_of_imagecodecs(tmp_path, level, most_size):
    picture = scene((240, 320, 3))
    (ours,) = encoded(tmp_path, [picture], level)
    theirs = imagecodecs.jpeg2k_encode(picture, level=level)
    assert -0.2 < decibels(ours, picture) - decibels(theirs, picture) < 0.5
    assert len(ours) < most_size * len(theirs)


# OpenJPEG decodes with an inexact constant, which alone holds a full-range chequerboard to about 90 dB.
@pytest.mark.parametrize(("dtype", "level"), [(np.uint8, 42), (np.uint16, 80)])
@pytest.mark.parametrize(
    "shape",
    [(1, 1, 3), (1, 200, 1), (131, 1, 2), (15, 67, 4), (16, 16, 3), (33, 129, 2), (130, 65, 4), (257, 523, 3)],
    ids=str,
)
def test_any_size_depth_and_content_comes_near_the_target(tmp_path, shape, dtype, level):
    rng = np.random.default_rng(0)
    peak = np.iinfo(dtype).max
    pictures = [
        scene(shape, dtype),
        rng.integers(0, peak, shape, dtype, endpoint=True),
        rng.integers(0, 2, shape, dtype) * peak,
        (np.indices(shape).sum(axis=0) % 2 * peak).astype(dtype),
        *(np.full(shape, value, dtype) for value in (0, peak // 2 + 1, peak)),
    ]
    for file, picture in zip(encoded(tmp_path, pictures, level), pictures, strict=True):
        # In a regular pattern or a single pixel, the bands' errors do not average out.
        assert decibels(file, picture) > level - 3


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize(("level", "least"), [(1, 1), (1000, 52)])
def test_the_ends_of_the_range_of_levels_give_sound_files(tmp_path, dtype, level, least):
    pictures = [scene((260, 270, 3), dtype), np.zeros((260, 270, 3), dtype)]
    for file, picture in zip(encoded(tmp_path, pictures, level), pictures, strict=True):
        assert decibels(file, picture) > least


def test_a_side_too_long_for_one_precinct_is_refused(tmp_path):
    longest = scene((1, 32768, 1))
    assert decibels(*encoded(tmp_path / "fits", [longest], 42), longest) > 41
    with pytest.raises(epifeed.Error, match="choose a lossless compressor"):
        encoded(tmp_path, [scene((1, 32769, 1))], 50)
