"""Picture files give the pixels that Pillow gives, and damaged ones give none."""

import io
import re

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image, ImageOps, PngImagePlugin

import epifeed
from support.samples import read_field
from support.writers.hdf5s import write_h5
from support.writers.lerobot import write_lerobot
from support.writers.videos import ffmpeg
from support.writers.zarrs import pattern

PICTURE = Image.fromarray(pattern((40, 56, 3), np.uint8))
END = b"\xff\xd9"


def saved(kind, picture=PICTURE, **options):
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue()


def by_pillow(file):
    return np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGB"))


def from_table(folder, file, shape=(40, 56, 3)):
    columns = {"top": pa.array([{"bytes": file, "path": "a"}])}
    features = {"top": {"dtype": "image", "shape": list(shape)}}
    return read_field(write_lerobot(folder, "v2.1", {0: 1}, {}, columns, features), "top")[0]


def from_hdf5(folder, file):
    arrays = {"action": pattern((2, 2)), "top": np.array([file, file])}
    return read_field(write_h5(folder / "a.h5", arrays), "top")[0]


def exif(orientation):
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = orientation
    return tags


@pytest.mark.parametrize("orientation", range(1, 10))
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_a_picture_in_a_table_comes_upright(tmp_path, kind, orientation):
    file = saved(kind, exif=exif(orientation), lossless=True)
    want = by_pillow(file)
    assert want.shape[0] == (56 if 5 <= orientation <= 8 else 40)
    assert_array_equal(from_table(tmp_path, file, want.shape), want)


@pytest.mark.parametrize("orientation", [2, 3, 6])
def test_motion_jpeg_comes_upright(tmp_path, orientation):
    def frames(number):
        path = tmp_path / f"{number}.avi"
        ffmpeg("-f mjpeg -i - -c copy", path, given=3 * saved("JPEG", exif=exif(number)))
        return read_field(path, "video")

    stored = frames(1)
    want = {2: stored[:, :, ::-1], 3: stored[:, ::-1, ::-1], 6: np.rot90(stored, -1, (1, 2))}[orientation]
    assert_allclose(frames(orientation), want.astype(int), atol=3)


def test_a_turn_may_be_stated_in_xmp(tmp_path):
    file = saved("JPEG", xmp=b'<rdf:Description tiff:Orientation="3"/>')
    assert_array_equal(from_table(tmp_path, file), by_pillow(saved("JPEG"))[::-1, ::-1])


@pytest.mark.parametrize("compressed", [False, True])
def test_a_turn_may_be_stated_in_the_text_of_a_png(tmp_path, compressed):
    tags = exif(3).tobytes()
    text = PngImagePlugin.PngInfo()
    text.add_text("Raw profile type exif", f"\nexif\n{len(tags):8}\n{tags.hex()}\n", zip=compressed)
    assert_array_equal(from_table(tmp_path, saved("PNG", pnginfo=text)), np.asarray(PICTURE)[::-1, ::-1])


def test_a_picture_in_hdf5_stays_as_stored(tmp_path):
    assert_array_equal(from_hdf5(tmp_path, saved("PNG", exif=exif(6))), PICTURE)


@pytest.mark.parametrize("read", [from_table, from_hdf5])
@pytest.mark.parametrize("lossless", [True, False])
@pytest.mark.parametrize("alpha", [255, 99])
def test_webp(tmp_path, read, lossless, alpha):
    picture = PICTURE.copy()
    picture.putalpha(alpha)
    file = saved("WEBP", picture, lossless=lossless)
    assert_allclose(read(tmp_path, file), by_pillow(file).astype(int), atol=0 if lossless else 1)


def test_a_webp_that_is_cut_short_is_refused(tmp_path):
    with pytest.raises(epifeed.Error, match="cut short"):
        from_table(tmp_path, saved("WEBP")[:-9])


@pytest.mark.parametrize("kind", ["BMP", "GIF"])
def test_another_kind_of_picture_is_refused_by_name(tmp_path, kind):
    with pytest.raises(epifeed.Error, match=f"{kind} format"):
        from_table(tmp_path, saved(kind))


def test_a_cmyk_jpeg_becomes_rgb(tmp_path):
    file = saved("JPEG", Image.frombytes("CMYK", PICTURE.size, pattern((40, 56, 4), np.uint8).tobytes()))
    assert_array_equal(from_table(tmp_path, file), by_pillow(file))


def with_spare_header_bytes(file):
    return file.replace(b"\xff\xdb", b"\1\2\3\xff\xdb", 1)


def without_huffman_tables(file):
    return file[: file.index(b"\xff\xc4")] + file[file.index(b"\xff\xda") :]


JPEGS = {
    "plain": saved("JPEG"),
    "grey": saved("JPEG", PICTURE.convert("L")),
    "optimised": saved("JPEG", optimize=True, subsampling=1),
    "restarts": saved("JPEG", restart_marker_blocks=5),
    "motion": without_huffman_tables(saved("JPEG")),
    "progressive": saved("JPEG", progressive=True),
}
QUIRKS = {
    "none": lambda file: file,
    "zeros before the end": lambda file: file[:-2] + bytes(40) + END,
    "bytes between headers": with_spare_header_bytes,
    "a later JFIF": lambda file: file.replace(b"JFIF\0\1", b"JFIF\0\2"),
    "text before the end": lambda file: file[:-2] + b"left in the camera's buffer" + END,
    "bytes before restarts": lambda file: re.sub(rb"(?=\xff[\xd0-\xd7])", b"\x12\x34", file),
    "a scan of no coefficients": lambda file: file.replace(b"\x11\0\x3f\0", b"\x11\0\0\0", 1),
}
DAMAGE = {
    "cut short": lambda file: file[:-200],
    "cut short and closed": lambda file: file[:-200] + END,
    "cut short and padded": lambda file: file[:-200] + bytes(9000) + END,
    "a piece missing": lambda file: file[:-400] + file[-100:],
    "a piece twice": lambda file: file[:-100] + file[-400:],
}


def test_a_jpeg_borrows_no_table_from_the_one_before(tmp_path):
    files = [JPEGS[name] for name in ["optimised", "motion", "plain", "plain", "grey", "progressive", "motion"]]
    start = JPEGS["plain"].index(b"\xff\xdb")
    unquantised = JPEGS["plain"][:start] + JPEGS["plain"][JPEGS["plain"].index(b"\xff\xc0") :]
    arrays = {"action": pattern((9, 2)), "top": np.array([*files, JPEGS["plain"], unquantised])}
    data = epifeed.Dataset(write_h5(tmp_path / "a.h5", arrays), cache_bytes=0)
    for step, file in enumerate([*files, JPEGS["plain"]]):
        assert_array_equal(data[step]["top"], by_pillow(file))
    with pytest.raises(ValueError, match="Quantization table"):
        data[8]


@pytest.mark.parametrize("quirk", QUIRKS)
@pytest.mark.parametrize("name", JPEGS)
def test_a_jpeg_with_a_harmless_quirk_is_read(tmp_path, name, quirk):
    file = QUIRKS[quirk](JPEGS[name])
    if (name, quirk) == ("progressive", "text before the end"):
        with pytest.raises(epifeed.Error, match="extraneous bytes"):
            from_table(tmp_path, file)
    else:
        assert_array_equal(from_table(tmp_path, file), by_pillow(JPEGS[name]))


@pytest.mark.parametrize("hidden", [False, True], ids=["alone", "after a quirk"])
@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", ["plain", "restarts"])
def test_a_damaged_jpeg_is_not_painted_over(tmp_path, name, damage, hidden):
    file = DAMAGE[damage](JPEGS[name])
    with pytest.raises(epifeed.Error, match="JPEG"):
        from_table(tmp_path, with_spare_header_bytes(file) if hidden else file)


@pytest.mark.parametrize("padding", [0, 40])
@pytest.mark.parametrize("name", [name for name in JPEGS if name != "progressive"])
def test_a_whole_jpeg_needs_no_end_marker(tmp_path, name, padding):
    assert_array_equal(from_table(tmp_path, JPEGS[name][:-2] + bytes(padding)), by_pillow(JPEGS[name]))


@pytest.mark.parametrize(
    "file",
    [
        JPEGS["plain"][:-3],
        JPEGS["plain"][:-200] + bytes(9000),
        JPEGS["restarts"][: JPEGS["restarts"].rindex(b"\xff\xd1")],
        JPEGS["progressive"][: JPEGS["progressive"].rindex(b"\xff\xc4")],
    ],
    ids=["a byte short", "padded", "an interval short", "a scan short"],
)
def test_a_jpeg_that_lacks_more_than_its_end_marker_is_refused(tmp_path, file):
    with pytest.raises(epifeed.Error, match="JPEG"):
        from_table(tmp_path, file)
