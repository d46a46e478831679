"""Each step gets its own frame, in its true colours, wherever reading begins."""

import av
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import epifeed
from support.samples import read_all, read_field, read_scattered
from support.writers.videos import (
    H264,
    LOSSLESS,
    ffmpeg,
    numbered_frames,
    numbers_shown,
    played,
    state_turns,
    write_numbered,
    write_raw,
    write_timed,
    write_video,
)
from support.writers.zarrs import pattern

FRAMES = 50
X265 = "-c:v libx265 -crf 16 -x265-params log-level=none:pools=none:keyint=12:min-keyint=12:scenecut=0:b-adapt=0"
NO_B_FRAMES = f"{H264} -bf 0"
OPEN_H264 = f"{H264} -x264-params open-gop=1"
OPEN_HEVC = f"{X265}:open-gop=1 -pix_fmt yuv420p"
LOSSLESS_HEVC = "-c:v libx265 -x265-params log-level=none:pools=none:lossless=1"
MPEG4 = "-c:v mpeg4 -q:v 2 -g 12 -bf 2"
AV1 = "-c:v libsvtav1 -preset 10 -crf 15 -g 16 -svtav1-params lp=1 -pix_fmt yuv420p"
VP9 = "-c:v libvpx-vp9 -crf 12 -b:v 0 -g 20 -cpu-used 4 -auto-alt-ref 1 -lag-in-frames 16 -pix_fmt yuv420p"
VP8 = "-c:v libvpx -crf 6 -b:v 1M -g 20 -auto-alt-ref 1 -lag-in-frames 16 -pix_fmt yuv420p"
ENCODINGS = {
    "b-frames.mp4": H264,
    "b-frames.mov": H264,
    "b-frames.mkv": H264,
    "b-frames.avi": H264,
    "b-frames.ts": H264,
    "b-frames.flv": H264,
    "no-b-frames.mp4": NO_B_FRAMES,
    "no-b-frames-fragmented.mp4": f"{NO_B_FRAMES} -movflags frag_keyframe",
    "one-keyframe.mp4": f"{H264} -g 999",
    "all-keyframes.mp4": f"{H264} -g 1",
    "no-edit-list.mp4": f"{H264} -use_editlist 0",
    "negative-offsets.mp4": f"{H264} -movflags negative_cts_offsets",
    "fragmented.mp4": f"{H264} -movflags frag_keyframe+empty_moov",
    "fragmented-after-a-header.mp4": f"{H264} -movflags frag_keyframe",
    "interlaced.mp4": f"{H264} -flags +ildct+ilme",
    "open-gop.mp4": OPEN_H264,
    "open-gop.mkv": OPEN_H264,
    "open-gop.ts": OPEN_H264,
    "intra-refresh.mp4": f"{H264} -bf 0 -intra-refresh 1",
    "ten-bits.mp4": f"{H264} -pix_fmt yuv420p10le",
    "hevc.mp4": f"{X265}:open-gop=0 -pix_fmt yuv420p",
    "hevc-open-gop.mp4": OPEN_HEVC,
    "hevc-open-gop.ts": OPEN_HEVC,
    "hevc-intra-refresh.mp4": f"{X265}:intra-refresh=1:bframes=0 -pix_fmt yuv420p",
    "hevc-ten-bits.mkv": f"{X265} -pix_fmt yuv420p10le",
    "av1.mp4": AV1,
    "av1.mkv": AV1,
    "vp9.webm": VP9,
    "vp9.mp4": VP9,
    "vp8.webm": VP8,
    "mpeg4.mp4": MPEG4,
    "mpeg4.avi": MPEG4,
    "mpeg2.mpg": "-c:v mpeg2video -q:v 2 -g 12 -bf 2",
    "mjpeg.avi": "-c:v mjpeg -q:v 2 -pix_fmt yuvj422p",
    "prores.mov": "-c:v prores_ks",
    "ffv1.mkv": f"{LOSSLESS} -g 10 -pix_fmt yuv420p",
    "uncompressed.y4m": "-pix_fmt yuv420p",
}


def assert_frames(path, numbers):
    in_order = read_field(path, "video")
    assert numbers_shown(in_order).tolist() == list(numbers)
    assert np.abs(in_order - numbered_frames(numbers).astype(int)).mean(axis=(1, 2, 3)).max() < 5
    assert_array_equal(read_scattered(path)["video"], in_order)
    data = epifeed.Dataset(path, cache_bytes=0, threads=1)
    for step in reversed(range(len(data))):
        assert_array_equal(data[step]["video"], in_order[step])


@pytest.mark.parametrize("name", ENCODINGS)
def test_every_frame_in_any_order(tmp_path, name):
    assert_frames(write_numbered(tmp_path / name, range(FRAMES), ENCODINGS[name]), range(FRAMES))


@pytest.mark.parametrize("options", [H264, NO_B_FRAMES, OPEN_H264, OPEN_HEVC], ids=["closed", "no-b", "open", "hevc"])
@pytest.mark.parametrize("first", [5, 17, 23, 24])
def test_frames_that_an_edit_list_cuts_off_do_not_exist(tmp_path, options, first):
    whole = write_numbered(tmp_path / "whole.mp4", range(FRAMES), options, fps=10)
    cut = tmp_path / "cut.mp4"
    ffmpeg(f"-ss {first / 10} -i", whole, "-c copy", cut)
    numbers = numbers_shown(played(cut)).tolist()
    assert numbers[0] in (first, first + 1), "the cut itself went wrong"
    assert_frames(cut, numbers)


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_a_variable_rate_neither_repeats_nor_drops_frames(tmp_path, suffix):
    times = np.cumsum([(7, 33, 500, 1, 90)[frame % 5] for frame in range(40)])
    assert_frames(write_timed(tmp_path / f"uneven.{suffix}", times), range(40))


@pytest.mark.parametrize("options", [H264, NO_B_FRAMES], ids=["b-frames", "no-b"])
def test_sound_beside_the_pictures_is_ignored(tmp_path, options):
    silent = write_numbered(tmp_path / "silent.mp4", range(FRAMES), options)
    both = tmp_path / "both.mp4"
    ffmpeg("-f lavfi -i sine=d=3 -i", silent, "-map 0 -map 1 -c:v copy -c:a aac", both)
    assert_frames(both, range(FRAMES))


@pytest.mark.parametrize("suffix", ["mp4", "ts"])
def test_joined_pieces_with_different_settings(tmp_path, suffix):
    write_numbered(tmp_path / "a.ts", range(20))
    write_numbered(tmp_path / "b.ts", range(20, 45), f"{H264} -crf 10 -coder 0 -refs 1")
    (tmp_path / "list.txt").write_text("file a.ts\nfile b.ts\n")
    ffmpeg("-f concat -i", tmp_path / "list.txt", "-c copy", tmp_path / f"joined.{suffix}")
    assert_frames(tmp_path / f"joined.{suffix}", range(45))


def test_an_mp4_whose_codec_header_changes(tmp_path):
    write_numbered(tmp_path / "a.mp4", range(20), NO_B_FRAMES)
    write_numbered(tmp_path / "b.mp4", range(20, 45), f"{NO_B_FRAMES} -crf 10 -coder 0 -refs 1")
    joined = tmp_path / "joined.mp4"
    with av.open(tmp_path / "a.mp4") as first, av.open(tmp_path / "b.mp4") as second, av.open(joined, "w") as out:
        stream = out.add_stream_from_template(first.streams.video[0])
        end = 0
        for piece in first, second:
            start = end
            header = piece.streams.video[0].codec_context.extradata
            for packet in (packet for packet in piece.demux(video=0) if packet.size):
                if packet.pts == 0:
                    side = av.packet.PacketSideData(
                        av.packet.packet_sidedata_type_from_literal("new_extradata"), len(header)
                    )
                    side.update(header)
                    packet.set_sidedata(side)
                packet.pts = packet.dts = start + packet.pts
                packet.stream = stream
                end = packet.pts + packet.duration
                out.mux(packet)
    assert joined.read_bytes().count(b"avcC") == 2, "the join itself went wrong"
    assert_frames(joined, range(45))


@pytest.mark.parametrize("options", [H264, NO_B_FRAMES], ids=["b-frames", "no-b"])
def test_an_mp4_that_lacks_the_last_byte_its_header_lists(tmp_path, options):
    path = write_numbered(tmp_path / "cut.mp4", range(FRAMES), f"{options} -movflags faststart")
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ValueError, match=r"cut\.mp4.*cut short"):
        epifeed.Dataset(path)[0]


@pytest.mark.parametrize("flip", ["", "hflip", "vflip"])
@pytest.mark.parametrize("turns", range(4))
def test_pictures_come_upright(tmp_path, turns, flip):
    frames = pattern((2, 18, 34, 3), np.uint8)
    stored = write_video(tmp_path / "stored.mp4", frames, "-c:v libx264 -pix_fmt yuv420p")
    tagged = tmp_path / "t.mp4"
    ffmpeg(f"-display_rotation {90 * turns}", flip and f"-display_{flip}", "-i", stored, "-c copy", tagged)
    want = np.rot90(read_field(stored, "video"), turns, axes=(1, 2))
    want = {"": want, "hflip": want[:, :, ::-1], "vflip": want[:, ::-1]}[flip]
    # Turning swaps the two rounded passes that enlarge chroma, and the matrix more than doubles a difference of one.
    assert_allclose(read_field(tagged, "video"), want.astype(int), atol=3 if turns % 2 else 0)
    assert read_field(tagged, "video", resize=[8, 12]).shape == (2, 8, 12, 3)


TURNABLE = pytest.mark.parametrize("options", [H264, f"{X265}:open-gop=0 -pix_fmt yuv420p"], ids=["h264", "hevc"])


@TURNABLE
@pytest.mark.parametrize("flip", ["", "hflip", "vflip"])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_a_turn_in_the_stream_is_applied_as_ffmpeg_applies_it(tmp_path, options, degrees, flip):
    plain = write_numbered(tmp_path / "plain.mp4", [1234, 1235], options)
    turned = state_turns(plain, tmp_path / "turned.mp4", dict.fromkeys(range(2), (degrees, flip)))
    assert np.abs(read_field(turned, "video") - played(turned).astype(int)).mean() < 3


@TURNABLE
@pytest.mark.parametrize("suffix", ["mp4", "ts"])
@pytest.mark.parametrize("packets", [[0], [0, 12, 24]], ids=["first", "keyframes"])
def test_a_turn_that_few_packets_state_holds_wherever_reading_begins(tmp_path, options, packets, suffix):
    plain = write_numbered(tmp_path / "plain.mp4", range(30), options)
    turned = state_turns(plain, tmp_path / "turned.mp4", dict.fromkeys(packets, (180, "")))
    ffmpeg("-i", turned, "-c copy", tmp_path / f"copy.{suffix}")
    assert_array_equal(read_scattered(tmp_path / f"copy.{suffix}")["video"], read_field(plain, "video")[:, ::-1, ::-1])


@TURNABLE
def test_a_stream_may_change_its_turn(tmp_path, options):
    plain = write_numbered(tmp_path / "plain.mp4", range(30), options)
    turned = state_turns(plain, tmp_path / "turned.mp4", {12: (180, ""), 24: (0, "")})
    want = read_field(plain, "video")
    want[12:24] = want[12:24, ::-1, ::-1]
    assert_array_equal(read_field(turned, "video"), want)
    assert_array_equal(read_scattered(turned)["video"], want)


def test_the_containers_turn_overrules_the_streams(tmp_path):
    plain = write_numbered(tmp_path / "plain.mp4", range(3))
    turned = state_turns(plain, tmp_path / "turned.mp4", {0: (90, "")})
    ffmpeg("-display_rotation 180 -i", turned, "-c copy", tmp_path / "both.mp4")
    assert_array_equal(read_field(tmp_path / "both.mp4", "video"), read_field(plain, "video")[:, ::-1, ::-1])


def test_a_slanted_stream_is_refused(tmp_path):
    plain = write_numbered(tmp_path / "plain.mp4", range(3))
    with pytest.raises(epifeed.Error, match=r"slanted\.mp4.*quarter turns"):
        read_all(state_turns(plain, tmp_path / "slanted.mp4", {0: (45, "")}))


def to_rgb(planes, red, blue, full_range, bits):
    """The textbook conversion, from the shares of red and blue in luma."""
    unit = 2 ** (bits - 8)
    top = 2**bits - 1
    luma = planes[0] / top if full_range else (planes[0] / unit - 16) / 219
    u, v = (planes[1:] - 128.0 * unit) / (top if full_range else 224 * unit)
    r = luma + 2 * (1 - red) * v
    b = luma + 2 * (1 - blue) * u
    return (255 * np.stack([r, (luma - red * r - blue * b) / (1 - red - blue), b], -1)).clip(0, 255)


@pytest.mark.parametrize("bits", [8, 10])
@pytest.mark.parametrize("levels", ["tv", "pc"])
@pytest.mark.parametrize(
    ("matrix", "red", "blue"),
    [("unknown", 0.299, 0.114), ("bt470bg", 0.299, 0.114), ("bt709", 0.2126, 0.0722), ("bt2020nc", 0.2627, 0.0593)],
)
def test_colour_follows_the_tags(tmp_path, matrix, red, blue, levels, bits):
    planes = pattern((3, 32, 32), np.uint16) % 2**bits
    raw, name = (planes.astype("u1"), "yuv444p") if bits == 8 else (planes.astype("<u2"), "yuv444p10le")
    tags = f"-colorspace {matrix} -color_range {levels}"
    path = write_raw(tmp_path / "v.mp4", raw.tobytes(), name, 32, 32, "-c:v libx264 -qp 0", tags=tags)
    # Ten bits are rounded to eight before the matrix, which more than doubles that rounding.
    tolerance = 0.6 if bits == 8 else 2.5
    assert_allclose(read_field(path, "video")[0], to_rgb(planes, red, blue, levels == "pc", bits), atol=tolerance)


def test_untagged_high_definition_is_still_bt601(tmp_path):
    raw = bytes([120] * 1280 * 720 + [90] * 640 * 360 + [190] * 640 * 360)
    path = write_raw(tmp_path / "v.mp4", raw, "yuv420p", 720, 1280, "-c:v libx264 -qp 0 -preset ultrafast")
    want = to_rgb(np.array([120, 90, 190]), 0.299, 0.114, False, 8).round()
    assert (read_field(path, "video") == want).all()


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv422p", "yuv411p", "yuv420p10le"])
@pytest.mark.parametrize("size", [(35, 51), (34, 50)], ids=str)
def test_chroma_lines_up_at_any_size(tmp_path, size, pixel_format):
    y, x = np.indices(size)
    frames = np.stack([40 + 2 * x, 60 + 2 * y, 200 - x - y], -1).astype(np.uint8)[None]
    path = write_video(tmp_path / "v.mkv", frames, f"{LOSSLESS} -pix_fmt {pixel_format}")
    assert_allclose(read_field(path, "video"), frames.astype(int), atol=7)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("planar.mp4", "-c:v libx264rgb -qp 0"),
        ("packed.mov", "-c:v png"),
        ("alpha.mov", "-c:v png -pix_fmt rgba"),
        ("padded.mkv", f"{LOSSLESS} -pix_fmt bgr0"),
        ("upside-down.avi", "-c:v rawvideo -pix_fmt bgr24"),
        ("run-length.mov", "-c:v qtrle"),
    ],
)
def test_rgb_codecs_give_the_stored_bytes(tmp_path, name, options):
    frames = pattern((5, 17, 23, 3), np.uint8)
    assert_array_equal(read_scattered(write_video(tmp_path / name, frames, options))["video"], frames, strict=True)


@pytest.mark.parametrize(
    "pixel_format",
    ["rgb565le", "bgr565le", "rgb555le", "rgb444le", "bgr444be", "rgb8", "bgr8", "rgb4_byte", "monob", "monow"],
)
def test_components_of_fewer_than_8_bits_span_the_full_range(tmp_path, pixel_format):
    path = write_numbered(tmp_path / "v.nut", range(3), f"-c:v rawvideo -pix_fmt {pixel_format}")
    # FFmpeg's white is 252 for three bits, and 240 for four.
    atol = {"rgb444le": 15, "bgr444be": 15, "rgb8": 3, "bgr8": 3}.get(pixel_format, 0)
    assert_allclose(read_field(path, "video"), played(path).astype(int), atol=atol)


@pytest.mark.parametrize("levels", ["tv", "pc"])
@pytest.mark.parametrize("options", [LOSSLESS, LOSSLESS_HEVC], ids=["ffv1", "hevc"])
def test_grey_keeps_its_levels_whatever_range_it_states(tmp_path, options, levels):
    frames = pattern((3, 64, 64), np.uint8)
    path = write_raw(tmp_path / "v.mkv", frames.tobytes(), "gray", 64, 64, options, tags=f"-color_range {levels}")
    assert_array_equal(played(path)[..., 0], frames)
    assert_array_equal(read_field(path, "video"), played(path))


def test_grey_fills_three_channels(tmp_path):
    frames = pattern((3, 17, 23), np.uint8)
    path = write_raw(tmp_path / "v.mkv", frames.tobytes(), "gray", 17, 23, LOSSLESS)
    assert_array_equal(read_field(path, "video"), np.stack([frames] * 3, -1))


@pytest.mark.parametrize(("name", "codec"), [("v.mov", "png"), ("v.avi", "rawvideo"), ("v.mov", "qtrle")])
def test_a_palette_is_looked_up(tmp_path, name, codec):
    indices = pattern((4, 16, 24), np.uint8)
    bgra = pattern((256, 4), np.uint8, salt=1)
    bgra[:, 3] = 255
    raw = b"".join(frame.tobytes() + bgra.tobytes() for frame in indices)
    if codec == "qtrle":
        # This encoder takes grey, and stores it as indices into a palette that the container holds.
        path = write_raw(tmp_path / name, indices.tobytes(), "gray", 16, 24, "-c:v qtrle")
        want = np.stack([indices] * 3, -1)
    else:
        path = write_raw(tmp_path / name, raw, "pal8", 16, 24, f"-c:v {codec}")
        want = bgra[indices][..., 2::-1]
    assert_array_equal(read_scattered(path)["video"], want)


def test_a_folder_has_an_episode_a_file(tmp_path):
    files = {"take1.mp4": H264, "take2.MKV": f"{H264} -f matroska", "take10.webm": VP9, "zoo/é 1%d.avi": MPEG4}
    for episode, (name, options) in enumerate(files.items()):
        write_numbered(tmp_path / name, 100 * episode + np.arange(14 + episode), options)
    for stray in ["notes.txt", "._take1.mp4"]:
        (tmp_path / stray).write_text("no video")
    got = read_scattered(tmp_path)
    assert np.bincount(got["episode_index"]).tolist() == [14, 15, 16, 17]
    assert_array_equal(numbers_shown(got["video"]), 100 * got["episode_index"] + got["frame_index"])


def test_videos_of_different_sizes_need_a_resize(tmp_path):
    write_numbered(tmp_path / "a.mp4", range(3))
    write_numbered(tmp_path / "b.mp4", range(3, 6), f"-s 96x80 {H264}")
    assert numbers_shown(read_field(tmp_path, "video", resize=[32, 32])).tolist() == [0, 1, 2, 3, 4, 5]
    with pytest.raises(epifeed.Error, match="resize") as caught:
        read_all(tmp_path)
    assert "b.mp4" in str(caught.value)


def test_windows_stay_inside_their_video(clips):
    got = read_scattered(clips, {"fields": {"video": {"offsets": [-13, 0, 0, 14, -1]}}}, batch_size=3)
    episode = got["episode_index"][:, None]
    step = got["frame_index"][:, None]
    last = np.bincount(got["episode_index"])[episode] - 1
    assert_array_equal(numbers_shown(got["video"]), 100 * episode + np.add(step, [-13, 0, 0, 14, -1]).clip(0, last))
