"""What is wrong is refused by name, and no sample is skipped or invented."""

import json
import shutil

import numcodecs
import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

import epifeed
from support.samples import fingerprints, read_all, read_field
from support.writers.videos import H264, LOSSLESS, ffmpeg, numbers_shown, packet_places, write_folder, write_numbered
from support.writers.zarrs import pattern, write_buffer

ARRAYS = {"action": pattern((21, 2)), "cloud": pattern((21, 700, 6)), "image": pattern((21, 16, 16, 3), np.uint8) // 64}


def assert_refused(words, path, recipe=None, built_in=ValueError, **options):
    with pytest.raises(epifeed.Error) as caught:
        read_all(path, recipe, **options)
    assert isinstance(caught.value, built_in)
    assert [word for word in words if str(word) not in str(caught.value)] == [], caught.value


def overwrite(path, position, replacement):
    with path.open("r+b") as file:
        file.seek(position)
        file.write(replacement)


def test_a_missing_dataset(tmp_path):
    assert_refused([tmp_path / "absent.zarr"], tmp_path / "absent.zarr", built_in=FileNotFoundError)


def test_an_empty_folder(tmp_path):
    assert_refused([tmp_path, "folder of videos"], tmp_path)


@pytest.mark.parametrize("content", ["", "not what the name says\n" * 99], ids=["empty", "text"])
@pytest.mark.parametrize("name", ["notes.txt", "clip.mp4", "clip.mkv", "buffer.zip"])
def test_a_file_that_is_no_dataset(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    assert_refused([tmp_path / name], tmp_path / name)


def test_a_video_file_with_only_sound(tmp_path):
    ffmpeg("-f lavfi -i sine=d=0.2", tmp_path / "sound.mp4")
    assert_refused(["sound.mp4", "video"], tmp_path / "sound.mp4")


def test_zarr_that_is_no_replay_buffer(tmp_path):
    zarr.save_group(str(tmp_path / "b.zarr"), x=np.arange(3))
    assert_refused(["b.zarr", "episode_ends"], tmp_path / "b.zarr")


def test_a_folder_of_several_datasets(tmp_path):
    for name in ["a.zarr", "b.zarr"]:
        write_buffer(tmp_path / name, [21], ARRAYS)
    assert_refused(["several", "a.zarr"], tmp_path)


@pytest.mark.parametrize("engine", ["native", "wasm"])
@pytest.mark.parametrize(
    ("recipe", "words"),
    [
        ({"feilds": {}}, ['"feilds"', 'did you mean "fields"']),
        ({"fields": {"imgae": {}}}, ['"imgae"', 'did you mean "image"']),
        ({"fields": {"proprioception": {}}}, ["proprioception", "action", "image", "state"]),
        ({"fields": {"image": {"reszie": [8, 8]}}}, ["fields.image", 'did you mean "resize"']),
        ({"fields": {"image": {"layout": "CHW"}}}, ["layout", 'did you mean "chw"']),
        ({"fields": {"state": {"normalize": "mean_std"}}}, ["normalize", 'did you mean "mean-std"']),
        ({"fields": {"state": {"offsets": {"start": 0, "stpo": 2}}}}, ["offsets", 'did you mean "stop"']),
        ({"fields": {"state": {"offsets": {"stop": 2}}}}, ["offsets", "start"]),
        ({"fields": {"state": {"offsets": [0.5]}}}, ["offsets", "whole number"]),
        ({"fields": {"state": {"resize": [8, 8]}}}, ["state", "resize", "pictures"]),
        ({"fields": {"image": {"mean": [0.5, 0.5], "std": 1}}}, ["image", "mean", "2 values"]),
        ({"fields": {"image": {"mean": 0.5}}}, ["image", "std"]),
        ({"fields": {"image": {"dtype": "int32"}}}, ["image", "dtype", "float32"]),
        ({"fields": ["action"]}, ["fields"]),
        ({"episodes": [0, 44]}, ["episodes", "44"]),
        ({"episodes": []}, ["episodes"]),
    ],
    ids=str,
)
def test_a_wrong_recipe(buffer, recipe, words, engine):
    assert_refused(words, buffer, recipe, engine=engine)


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("r.toml", "[fields.action]\noffsets = [0,\npad = 3", ["line 2", "never closed"]),
        ("r.toml", "[fields.action]\npadd = 'zero'", ['did you mean "pad"']),
        ("r.json", '{"fields": ', ["line 1"]),
    ],
)
def test_a_wrong_recipe_file(buffer, tmp_path, name, text, words):
    assert_refused([name], buffer, tmp_path / name, built_in=(OSError, ValueError))
    (tmp_path / name).write_text(text)
    assert_refused([name, *words], buffer, tmp_path / name)


@pytest.mark.parametrize("engine", ["native", "wasm"])
@pytest.mark.parametrize(
    "keys",
    [
        {"offsets": []},
        {"offsets": {"start": 3, "stop": 3}},
        {"offsets": {"start": 1 - 2**63, "stop": 2**63 - 1}},
        {"offsets": range(10**15)},
        {"offsets": [-(2**63)]},
        {"offsets": [10**30]},
        {"offsets": {"start": 0, "stop": 50_000}, "resize": [4000, 4000]},
        {"resize": [24]},
        {"resize": [24, 0]},
        {"resize": [24, -1]},
        {"resize": [500_000, 500_000]},
        {"resize": [2**32 + 24, 24]},
        {"crop": {"mode": "center", "size": [25, 32]}},
    ],
    ids=str,
)
def test_an_absurd_size(buffer, keys, engine):
    assert_refused(["image", *keys], buffer, {"fields": {"image": keys}}, engine=engine)


def test_a_batch_larger_than_any_memory(buffer):
    recipe = {"fields": {"image": {"resize": [4000, 4000]}}}
    assert_refused(["batch_size"], buffer, recipe, batch_size=10**9, rank=0, world_size=2)


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 0},
        {"batch_size": 2.5},
        {"batch_size": 2**40},
        {"seed": -1},
        {"seed": None},
        {"threads": 0},
        {"threads": 10**6},
        {"cache_bytes": -1},
        {"cache_bytes": "4 GB"},
        {"rank": 2, "world_size": 2},
        {"world_size": 2},
        {"engine": "gpu"},
        {"output": "jax"},
    ],
    ids=str,
)
def test_a_wrong_argument(buffer, options):
    assert_refused(options, buffer, **options)


@pytest.mark.parametrize("state", [{}, {"epoch": 1}, [1, 2], None], ids=str)
def test_a_state_that_is_none(buffer, state):
    with pytest.raises(epifeed.Error, match="state"):
        epifeed.Loader(buffer).load_state_dict(state)


@pytest.mark.parametrize("lengths", [[9, 13], [9, 11], [25, -4]], ids=str)
def test_episode_ends_that_do_not_fit(tmp_path, lengths):
    assert_refused(["episode_ends"], write_buffer(tmp_path / "b.zarr", lengths, ARRAYS))


@pytest.mark.parametrize(
    "change", [{"shape": [21, 2**40, 2**40]}, {"chunks": [7, 2**40, 6]}, {"shape": "big"}], ids=str
)
def test_absurd_array_metadata(tmp_path, change):
    metadata = write_buffer(tmp_path / "b.zarr", [21], ARRAYS) / "data/cloud/.zarray"
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | change))
    assert_refused(["cloud"], tmp_path / "b.zarr")


@pytest.mark.parametrize(
    "damage",
    [lambda chunk: b"", lambda chunk: chunk[: len(chunk) // 2], lambda chunk: b"\xa5" * (len(chunk) + 3)],
    ids=["emptied", "cut short", "overwritten"],
)
@pytest.mark.parametrize("compressor", [None, numcodecs.Blosc(), numcodecs.Zstd(), numcodecs.GZip()], ids=str)
@pytest.mark.parametrize("key", ["action/1.0", "cloud/1.0.0", "image/1.0.0.0"])
def test_a_corrupt_chunk(tmp_path, key, compressor, damage):
    chunk = write_buffer(tmp_path / "b.zarr", [21], ARRAYS, compressor=compressor) / "data" / key
    chunk.write_bytes(damage(chunk.read_bytes()))
    assert_refused([chunk], tmp_path / "b.zarr")


def test_a_corrupt_chunk_in_a_zip(tmp_path):
    path = write_buffer(tmp_path / "b.zip", [21], ARRAYS, compressor=None)
    overwrite(path, path.read_bytes().index(ARRAYS["cloud"][8].tobytes()), b"four")
    assert_refused([path, "cloud/1.0.0"], path)


def test_a_corrupt_chunk_blocks_only_the_fields_and_episodes_in_it(tmp_path):
    path = write_buffer(tmp_path / "b.zarr", [7, 7, 7], ARRAYS)
    (path / "data/image/1.0.0.0").write_bytes(b"rubbish")
    assert_array_equal(read_field(path, "action"), ARRAYS["action"])
    assert_array_equal(read_all(path, {"episodes": [0, 2]})["image"], np.delete(ARRAYS["image"], range(7, 14), 0))


@pytest.mark.parametrize("threads", [1, 3])
def test_a_failed_batch_comes_in_its_turn_and_is_never_skipped(tmp_path, threads):
    path = write_buffer(tmp_path / "b.zarr", [21], ARRAYS)
    chunk = path / "data/image/1.0.0.0"
    want = fingerprints([read_all(path)])
    sound = chunk.read_bytes()
    chunk.write_bytes(b"rubbish")
    loader = epifeed.Loader(path, batch_size=7, shuffle=False, threads=threads)
    batches = iter(loader)
    assert fingerprints([next(batches)]) == want[:7]
    for _ in range(2):
        with pytest.raises(epifeed.Error, match=r"1\.0\.0\.0"):
            next(batches)
    assert loader.state_dict()["position"] == 7
    chunk.write_bytes(sound)
    assert fingerprints(batches) == want[7:]


@pytest.mark.parametrize("part", ["whole", "second half"])
@pytest.mark.parametrize("packet", [12, 13, 15], ids=["keyframe", "reference", "last in line"])
def test_a_corrupt_packet_gives_errors_and_no_concealed_frame(tmp_path, packet, part):
    path = write_numbered(tmp_path / "clip.mp4", range(36))
    sound = read_field(path, "video")
    (position, size) = packet_places(path)[packet]
    kept = 0 if part == "whole" else size // 2
    overwrite(path, position + kept, b"\xff" * (size - kept))
    assert_refused([path, "frame"], path)
    data = epifeed.Dataset(path, cache_bytes=0)
    refused = set()
    for step in range(36):
        try:
            assert_array_equal(data[step]["video"], sound[step])
        except epifeed.Error:
            refused.add(step)
    # The three frames before a keyframe may still be in the decoder when it fails.
    assert set() < refused <= set(range(9, 24))


def test_a_frame_that_fails_its_checksum(tmp_path):
    path = write_numbered(tmp_path / "clip.mkv", range(3), f"{LOSSLESS} -level 3 -slicecrc 1 -pix_fmt yuv420p")
    position, size = packet_places(path)[1]
    overwrite(path, position + size // 8, b"four")
    assert_refused([path, "frame"], path)


@pytest.mark.parametrize(("name", "options"), [("a.mp4", ""), ("a.mp4", "-movflags faststart"), ("a.mkv", "")])
def test_a_video_that_was_cut_short(tmp_path, name, options):
    path = write_numbered(tmp_path / name, range(36), f"{H264} {options}")
    position, size = packet_places(path)[20]
    path.write_bytes(path.read_bytes()[: position + size // 2])
    assert_refused([path], path)


def test_a_broken_video_keeps_its_number_and_can_be_left_out(tmp_path):
    write_folder(tmp_path, [2, 2, 2])
    (tmp_path / "001.mp4").write_text("rubbish")
    assert_refused(["001.mp4", "episode 1"], tmp_path)
    assert numbers_shown(read_all(tmp_path, {"episodes": [0, 2]})["video"]).tolist() == [0, 1, 200, 201]


@pytest.mark.parametrize("replacement", [None, "000.mp4"], ids=["removed", "replaced"])
def test_a_video_that_changes_after_opening(clips, tmp_path, replacement):
    folder = shutil.copytree(clips, tmp_path / "clips")
    data = epifeed.Dataset(folder)
    (folder / "003.mp4").unlink()
    if replacement:
        shutil.copy(folder / replacement, folder / "003.mp4")
    with pytest.raises(epifeed.Error, match=r"003\.mp4"):
        data[-1]
