"""Resizing, layout and float output, against Pillow and NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import epifeed
from support.samples import read_all, read_field
from support.writers.videos import LOSSLESS, write_video
from support.writers.zarrs import pattern, write_buffer

NOISE = pattern((3, 36, 70, 3), np.uint8)
SIZES = [(18, 35), (11, 23), (36, 9), (5, 70), (1, 1), (50, 99), (72, 33)]
MEAN = [0.485, 0.456, 0.406]
STD = [0.229, 0.224, 0.225]


@pytest.fixture(scope="module")
def noise(tmp_path_factory):
    return store(tmp_path_factory.mktemp("noise"), NOISE)


def store(folder, pictures):
    return write_buffer(folder / "b.zarr", [len(pictures)], {"image": pictures})


def by_pillow(pictures, size, resampling=Image.Resampling.BILINEAR):
    """In floats, so that the result carries no rounding of Pillow's."""
    planes = [
        [np.asarray(Image.fromarray(plane).resize(size[::-1], resampling)) for plane in picture]
        for picture in pictures.transpose(0, 3, 1, 2).astype(np.float32)
    ]
    return np.array(planes).transpose(0, 2, 3, 1)


def assert_rounded(got, exact):
    """Each of the two passes rounds to a byte, halves upward, as in Pillow."""
    assert got.dtype == np.uint8
    assert_allclose(got, exact, rtol=0, atol=1.2)
    assert got.size < 500 or -0.1 < (got - exact).mean() < 0.55


@pytest.mark.parametrize("size", SIZES, ids=str)
def test_the_default_filter_is_antialiased_bilinear(noise, size):
    assert_rounded(read_field(noise, "image", resize=size), by_pillow(NOISE, size))


@pytest.mark.parametrize("size", SIZES, ids=str)
def test_bicubic(tmp_path, size):
    # Nearer to black and white, the first pass would be clipped.
    muted = 64 + NOISE // 2
    got = read_field(store(tmp_path, muted), "image", resize=size, filter="bicubic")
    assert_rounded(got, by_pillow(muted, size, Image.Resampling.BICUBIC))


def test_bicubic_overshoot_is_clipped_and_does_not_wrap(tmp_path):
    edge = np.zeros((1, 4, 40, 3), np.uint8)
    edge[:, :, 20:] = 255
    got = read_field(store(tmp_path, edge), "image", resize=[4, 130], filter="bicubic")
    assert_rounded(got, by_pillow(edge, (4, 130), Image.Resampling.BICUBIC).clip(0, 255))


@pytest.mark.parametrize("size", [(18, 35), (11, 23), (1, 1)], ids=str)
def test_area_averages_what_each_pixel_covers(noise, size):
    height, width = size
    rows = NOISE.repeat(height, axis=1).reshape(3, height, 36, 70, 3).mean(axis=2)
    want = rows.repeat(width, axis=2).reshape(3, height, width, 70, 3).mean(axis=3)
    assert_rounded(read_field(noise, "image", resize=size, filter="area"), want)


@pytest.mark.parametrize("size", [(12, 14), (72, 140), (8, 20)], ids=str)
def test_nearest_takes_the_pixel_under_each_centre(noise, size):
    rows, columns = ((2 * np.arange(new) + 1) * old // (2 * new) for new, old in zip(size, (36, 70), strict=True))
    assert_array_equal(read_field(noise, "image", resize=size, filter="nearest"), NOISE[:, rows][:, :, columns])


@pytest.mark.parametrize("name", ["bilinear", "bicubic", "area", "nearest"])
def test_the_stored_size_changes_nothing_and_flat_stays_flat(noise, tmp_path, name):
    assert_array_equal(read_field(noise, "image", resize=[36, 70], filter=name), NOISE)
    flat = np.broadcast_to(np.uint8([0, 255, 77]), (1, 301, 17, 3))
    assert (read_field(store(tmp_path, flat), "image", resize=[7, 40], filter=name) == [0, 255, 77]).all()


def test_cover_keeps_the_shape_and_cuts_out_the_middle(noise):
    assert_rounded(read_field(noise, "image", resize=[18, 21], fit="cover"), by_pillow(NOISE, (18, 35))[:, :, 7:28])
    assert_rounded(read_field(noise, "image", resize=[10, 35], fit="cover"), by_pillow(NOISE, (18, 35))[:, 4:14])


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("keys", [{}, {"resize": [13, 41]}], ids=["stored", "resized"])
def test_chw_holds_the_same_values_as_hwc(tmp_path, channels, keys):
    pictures = pattern((3, 19, 37, channels), np.uint8)
    path = store(tmp_path, pictures)
    hwc = read_field(path, "image", **keys)
    assert_rounded(hwc, by_pillow(pictures, hwc.shape[1:3]))
    assert_array_equal(read_field(path, "image", layout="chw", **keys), hwc.transpose(0, 3, 1, 2), strict=True)


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv444p", "yuv420p10le", "gbrp"])
@pytest.mark.parametrize("size", [(16, 24), (21, 13), (70, 100)], ids=str)
def test_resizing_a_video_agrees_with_resizing_its_frames(tmp_path, pixel_format, size):
    y, x = np.indices((48, 64))
    frames = np.stack([128 + 60 * np.sin(x / 9 + phase) * np.cos(y / 7 - phase) for phase in range(3)], -1)
    path = write_video(tmp_path / "v.mkv", frames.astype(np.uint8)[None], f"{LOSSLESS} -pix_fmt {pixel_format}")
    got = read_field(path, "video", resize=size)
    # The planes are resized and rounded before the colour matrix, which magnifies that rounding.
    assert np.abs(got - by_pillow(read_field(path, "video"), size)).mean() < 1
    assert_array_equal(read_field(path, "video", resize=size, layout="chw"), got.transpose(0, 3, 1, 2))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_floats_run_from_zero_to_one(noise, dtype):
    assert_array_equal(read_field(noise, "image", dtype=dtype), (NOISE / 255).astype(dtype), strict=True)


@pytest.mark.parametrize("layout", ["hwc", "chw"])
@pytest.mark.parametrize(("mean", "std"), [(MEAN, STD), (0.5, 0.25)], ids=["per channel", "shared"])
def test_mean_and_std_apply_to_the_resized_bytes(clips, layout, mean, std):
    want = ((read_field(clips, "video", resize=[9, 14]) / 255 - mean) / std).astype(np.float32)
    got = read_field(clips, "video", resize=[9, 14], layout=layout, mean=mean, std=std)
    assert_allclose(got if layout == "hwc" else got.transpose(0, 2, 3, 1), want, atol=1e-6, strict=True)


def test_computed_statistics_of_pictures_are_per_channel(noise):
    want = (NOISE - NOISE.mean(axis=(0, 1, 2))) / NOISE.std(axis=(0, 1, 2))
    got = read_field(noise, "image", normalize="mean-std", layout="chw")
    assert_allclose(got, want.transpose(0, 3, 1, 2), atol=1e-5)


def test_zero_padding_is_zero_after_mean_and_std(noise):
    got = read_field(noise, "image", offsets=[-1, 0], pad="zero", mean=MEAN, std=STD)
    assert not got[0, 0].any()
    assert_array_equal(got[1:, 0], got[:-1, 1])
    assert_allclose(got[:, 1], (NOISE / 255 - MEAN) / STD, atol=1e-6)


def test_normalize_takes_a_picture_as_bytes_or_as_levels(noise):
    data = epifeed.Dataset(noise, {"fields": {"image": {"mean": MEAN, "std": STD}}})
    for picture in [NOISE[1], NOISE[1] / 255]:
        assert_allclose(data.normalize("image", picture), (NOISE[1] / 255 - MEAN) / STD, atol=1e-6)


def test_one_camera_can_fill_fields_of_two_sizes(clips):
    small = {"resize": [8, 8]}
    large = {"resize": [40, 30], "layout": "chw"}
    got = read_all(clips, {"fields": {"small": {"from": "video", **small}, "video": large}}, shuffle=True)
    assert_array_equal(got["small"], read_field(clips, "video", **small))
    assert_array_equal(got["video"], read_field(clips, "video", **large))
