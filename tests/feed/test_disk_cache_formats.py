"""Every format and drop-in reads from the disk cache what it would decode, also after its files have changed."""

import contextlib
import os
import pickle
import shutil

import h5py
import numpy as np
import pyarrow as pa
import pytest
import zarr
from numpy.testing import assert_array_equal
from PIL import Image

import epifeed
from epifeed.compat import spirl
from epifeed.compat.diffusion_policy import ReplayBuffer, SequenceSampler
from epifeed.compat.vimpac import VideoTokenDataset, VideoTokenRandAugDataset
from support.disk_cache import assert_all_from_disk, decoded, flip, held_bytes, info, marks, parts, run, settle
from support.samples import fingerprint
from support.writers.hdf5s import trajectory, write_aloha, write_h5, write_robomimic, write_spirl
from support.writers.lerobot import FRONT, WRIST, Camera, picture_column, write_lerobot
from support.writers.lmdbs import video, videos, write_lmdb
from support.writers.mixtures import mixed, write_mixture
from support.writers.rdt import episode, write_project
from support.writers.rlds import Tensor, write_rlds
from support.writers.videos import numbered_frames, write_folder, write_numbered
from support.writers.zarrs import pattern, write_buffer, write_buffer_v3, write_recording

pytestmark = pytest.mark.filterwarnings("error::epifeed.DataWarning", 'ignore:leaving out "compress_len"')

LENGTHS = [9, 6, 12, 7]
ROWS = sum(LENGTHS)
SHAPE = [10, 14, 3]
DEFLATED = Tensor((1100,), encoding="zlib")


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


def pictures(salt, rows=ROWS):
    return pattern((rows, *SHAPE), np.uint8, salt)


def with_column(root, column, version="v3.0", **feature):
    features = {"extra": feature} if feature else None
    return write_lerobot(root, version, cameras={}, columns={"extra": column}, features=features)


def lerobot_video(version):
    def write(root, salt):
        cameras = {FRONT: Camera(base=500 * salt), WRIST: Camera("av1", 1000, episodes_per_file=4)}
        return write_lerobot(root, version, cameras=cameras).root

    return write


def lerobot_images(version):
    return lambda root, salt: with_column(root, picture_column(pictures(salt)), version, dtype="image", shape=SHAPE)


def named_images(root, salt):
    root.mkdir()
    for row, picture in enumerate(pictures(salt)):
        Image.fromarray(picture).save(root / f"{row}.png", compress_level=0)
    cells = [{"bytes": None, "path": f"{row}.png"} for row in range(ROWS)]
    column = pa.array(cells, pa.struct({"bytes": pa.binary(), "path": pa.string()}))
    return with_column(root, column, dtype="image", shape=SHAPE)


def depth_images(root, salt):
    column = picture_column(pattern((ROWS, 10, 14), np.uint16, salt))
    return with_column(root, column, dtype="image", shape=[10, 14, 1], info={"is_depth_map": True})


def depth_video(root, salt):
    camera = Camera("depth", frames={0: pattern((4, 64, 64), np.uint16, salt) % 4096})
    return write_lerobot(root, lengths={0: 4}, cameras={"extra": camera})


def texts(salt):
    return [f"étape {row + salt}" * (row % 3) for row in range(ROWS)]


def recording(root, salt):
    write_recording(root, [9, 6])
    for number in range(2):
        write_numbered(root / f"videos/{number}/0.mp4", 500 * salt + 100 * number + np.arange(30))
    return root


def zarr_2(name, **options):
    def write(root, salt):
        root.mkdir()
        return write_buffer(root / name, LENGTHS, {"image": pictures(salt)}, compressor=None, **options)

    return write


def zarr_3(root, salt):
    plain = {"chunks": (5, *SHAPE), "compressors": None}
    arrays = {"plain": (pictures(salt), plain), "sharded": (pictures(salt + 2), {**plain, "shards": (15, *SHAPE)})}
    return write_buffer_v3(root, LENGTHS, arrays)


def hdf5_arrays(root, salt):
    demos = [{"actions": pattern((n, 2)), "obs/top": pictures(salt + n, n)} for n in LENGTHS]
    return write_robomimic(root / "demos.hdf5", demos, chunks=4, compression="gzip")


def hdf5_jpeg(root, salt):
    for number, steps in enumerate(LENGTHS):
        frames = numbered_frames(500 * salt + 100 * number + np.arange(steps))
        write_aloha(root / f"episode_{number}.hdf5", frames, "variable length")
    return root


def hdf5_text(root, salt):
    said = np.array(texts(salt), h5py.string_dtype())
    return write_h5(root / "a.h5", {"action": pattern((ROWS, 2)), "say": said})


def rlds_column(root, column, feature=None):
    ends = np.cumsum(LENGTHS)
    stored = [{"steps": {"extra": column[end - steps : end]}} for steps, end in zip(LENGTHS, ends, strict=True)]
    return write_rlds(root, {"train": stored}, features={"steps/extra": feature})


# Each writes a dataset below a folder. Another salt gives other values in files of the same names.
WRITERS = {
    "LeRobot v2.1 video": lerobot_video("v2.1"),
    "LeRobot v3 video": lerobot_video("v3.0"),
    "LeRobot v2.1 images": lerobot_images("v2.1"),
    "LeRobot v3 images": lerobot_images("v3.0"),
    "LeRobot named images": named_images,
    "LeRobot depth images": depth_images,
    "LeRobot depth video": depth_video,
    "LeRobot large rows": lambda root, salt: with_column(root, pattern((ROWS, 400, 3), salt=salt)),
    "LeRobot text": lambda root, salt: with_column(root, np.array(texts(salt))),
    "raw recording": recording,
    "videos": lambda root, salt: write_numbered(root / "v.mp4", 500 * salt + np.arange(30)).parent,
    "zarr 2": zarr_2("b.zarr"),
    "zarr 2 in tiles": zarr_2("b.zarr", chunks=(5, 4, 8, 3)),
    "zarr 2 in a zip": zarr_2("b.zarr.zip"),
    "zarr 3": zarr_3,
    "zarr large rows": lambda root, salt: write_buffer(root, LENGTHS, {"points": pattern((ROWS, 1100), salt=salt)}),
    "HDF5 arrays": hdf5_arrays,
    "HDF5 JPEG": hdf5_jpeg,
    "HDF5 large rows": lambda root, salt: write_h5(root / "a.h5", {"action": pattern((ROWS, 1100), salt=salt)}),
    "HDF5 text": hdf5_text,
    "LMDB": lambda root, salt: write_lmdb(root, videos(LENGTHS, salt, grid=(48, 48)), deflated=True),
    "RLDS pictures": lambda root, salt: rlds_column(root, pictures(salt)),
    "RLDS deflated rows": lambda root, salt: rlds_column(root, pattern((ROWS, 1100), salt=salt), DEFLATED),
    "RLDS text": lambda root, salt: rlds_column(root, texts(salt)),
}


def overwrite(folder, other):
    """Writes the files that differ in place, and gives them their old times back."""
    for source in other.rglob("*"):
        file = folder / source.relative_to(other)
        if source.is_file() and source.read_bytes() != file.read_bytes():
            old = file.stat()
            file.write_bytes(source.read_bytes())
            os.utime(file, ns=(old.st_atime_ns, old.st_mtime_ns))


def swap(first, second):
    aside = first.rename(first.with_name("aside"))
    second.rename(first)
    aside.rename(second)


def assert_fills_then_hits(path, recipe, cache):
    """Returns the samples."""
    want, _ = run(path, recipe)
    filling, first = run(path, recipe, disk_cache=cache)
    reading, second = run(path, recipe, disk_cache=cache)
    assert filling == want
    assert reading == want
    assert first["disk_cache"]["misses"] > 0
    assert second["frames_decoded"] == 0
    assert second["disk_cache"]["hits"] >= len(want) // 2
    return want, second


@pytest.mark.parametrize("kind", WRITERS)
def test_a_second_run_reads_from_disk_until_the_files_are_rewritten(tmp_path, cache, kind):
    path = WRITERS[kind](tmp_path / "data", 0)
    before, report = assert_fills_then_hits(path, None, cache)
    assert_all_from_disk(report)
    WRITERS[kind](tmp_path / "other", 1)
    overwrite(tmp_path / "data", tmp_path / "other")
    after, report = assert_fills_then_hits(path, None, cache)
    assert_all_from_disk(report)
    assert after != before


@pytest.mark.parametrize(
    "kind", ["LeRobot v3 video", "LeRobot v3 images", "zarr 2", "zarr 2 in a zip", "HDF5 JPEG", "RLDS pictures"]
)
def test_a_dataset_whose_files_change_while_it_is_open_leaves_no_wrong_entry(tmp_path, cache, kind):
    path = WRITERS[kind](tmp_path / "data", 0)
    WRITERS[kind](tmp_path / "other", 1)
    settle()
    data = epifeed.Dataset(path, cache_bytes=0, disk_cache=cache)
    data[0]
    overwrite(tmp_path / "data", tmp_path / "other")
    settle()
    for index in range(len(data)):
        with contextlib.suppress(epifeed.Error):
            data[index]
    assert_fills_then_hits(path, None, cache)


def test_a_mixture_shares_entries_with_its_datasets_alone(tmp_path, cache):
    folder = write_mixture(tmp_path)
    assert_fills_then_hits(folder, mixed(), cache)
    assert decoded(folder, mixed([5, 1, 2], epoch_samples=120), cache, seed=3) == 0
    assert decoded(folder / "arm.zarr", {"fields": {"image": {"resize": [20, 24]}}}, cache) == 0


def test_a_mixture_may_name_one_dataset_twice(clips, cache):
    recipe = {"fields": {"video": {}}, "datasets": [{"path": ".", "episodes": [n, 3]} for n in [0, 2]]}
    assert_fills_then_hits(clips, recipe, cache)


def test_indexes_and_lengths_of_videos_are_kept(tmp_path, cache):
    folder = write_folder(tmp_path / "data", [26, 1, 13])
    run(folder, disk_cache=cache)
    kept = {shelf["contents"]: shelf["entries"] for shelf in info(cache)["shelves"]}
    assert (kept["video indexes"], kept["video lengths"]) == (3, 3)
    # Another size is decoded by the kept indexes.
    filled = marks(cache)
    assert decoded(folder, {"fields": {"video": {"resize": [9, 9]}}}, cache) == 40
    assert filled.items() < marks(cache).items()
    write_numbered(folder / "001.mp4", range(700, 717))
    assert len(epifeed.Dataset(folder, disk_cache=cache)) == 56


def test_a_rewritten_chunk_alone_is_decoded_again(tmp_path, cache):
    path = zarr_2("b.zarr")(tmp_path / "data", 0)
    run(path, disk_cache=cache)
    zarr.open(str(path))["data/image"][8] = 255
    assert decoded(path, None, cache) == 7


def test_a_chunk_that_is_written_late_replaces_the_fill_value(tmp_path, cache):
    path = zarr_2("b.zarr")(tmp_path / "data", 0)
    run(path, disk_cache=cache)
    chunk = path / "data/image/1.0.0.0"
    content = chunk.read_bytes()
    chunk.unlink()
    with pytest.warns(epifeed.DataWarning, match="is absent"):
        blank, _ = run(path, disk_cache=cache)
    with pytest.warns(epifeed.DataWarning, match="is absent"):
        assert blank == run(path)[0]
    chunk.write_bytes(content[::-1])
    assert decoded(path, None, cache) == 7


def test_a_zarr_arrays_metadata_counts(tmp_path, cache):
    path = zarr_2("b.zarr")(tmp_path / "data", 0)
    before, _ = run(path, disk_cache=cache)
    metadata = path / "data/image/.zarray"
    metadata.write_text(metadata.read_text().replace('"C"', '"F"'))
    assert assert_fills_then_hits(path, None, cache)[0] != before


def test_a_replaced_image_beside_its_table_alone_is_kept_anew(tmp_path, cache):
    data = named_images(tmp_path / "data", 0)
    run(data, disk_cache=cache)
    before = held_bytes(cache)
    swap(data.root / "3.png", data.root / "20.png")
    assert decoded(data, None, cache) == 2
    assert held_bytes(cache) - before == pictures(0, 2).nbytes + 2
    (data.root / "5.png").unlink()
    with pytest.raises(epifeed.Error, match=r"5\.png"):
        run(data, disk_cache=cache)


@pytest.mark.parametrize("kind", ["videos", "HDF5", "raw recording", "LeRobot", "links"])
def test_swapped_episodes_of_one_length_are_told_apart(tmp_path, cache, kind):
    root = tmp_path / "data"
    if kind == "HDF5":
        pair = [write_aloha(root / f"episode_{n}.hdf5", pictures(n, 6)) for n in range(2)]
    elif kind == "raw recording":
        # Renaming a folder does not touch the files in it.
        pair = [recording(root, 0) / "videos/0", root / "videos/1"]
    elif kind == "LeRobot":
        pair = list(write_lerobot(root, "v2.1", {0: 6, 1: 6}).videos.values())
    elif kind == "links":
        root.mkdir()
        pair = [root / "a.mp4", root / "b.mp4"]
        for link, file in zip(pair, write_folder(tmp_path / "store", [6, 6]).iterdir(), strict=True):
            link.symlink_to(file)
    else:
        pair = list(write_folder(root, [6, 6]).iterdir())
    before, _ = run(root, disk_cache=cache)
    swap(*pair)
    assert assert_fills_then_hits(root, None, cache)[0] != before


def test_episodes_that_move_up_are_told_apart(tmp_path, cache):
    folder = write_folder(tmp_path / "data", [6, 6, 6])
    run(folder, disk_cache=cache)
    (folder / "000.mp4").unlink()
    assert_fills_then_hits(folder, None, cache)


def test_other_times_in_a_shared_video_give_other_frames(tmp_path, cache):
    data = write_lerobot(tmp_path / "data", lengths={0: 6, 1: 6, 2: 6})
    before, _ = run(data, disk_cache=cache)
    with data.editing_episodes() as listed:
        for key in [f"videos/{FRONT}/from_timestamp", f"videos/{FRONT}/to_timestamp"]:
            listed[0][key], listed[1][key] = listed[1][key], listed[0][key]
    assert decoded(data, None, cache) == 12
    assert run(data, disk_cache=cache)[0] != before


def test_another_period_of_a_recording_gives_other_frames(tmp_path, cache):
    root = recording(tmp_path / "data", 0)
    recipe = {"fields": {"camera_0": {}}}
    before, _ = run(root, recipe, disk_cache=cache)
    times = zarr.open(str(root / "replay_buffer.zarr"))["data/timestamp"]
    times[:] = (times[:] - times[0]) / 2
    assert assert_fills_then_hits(root, recipe, cache)[0] != before


@pytest.mark.parametrize(
    ("write", "setting"),
    [
        (depth_images, {"depth_unit": "m"}),
        (depth_video, {"video.depth_min": 0.5}),
        (depth_video, {"video.depth_max": 3.0}),
        (depth_video, {"video.shift": 1.0}),
        (depth_video, {"video.use_log": False}),
    ],
)
def test_other_depth_settings_give_other_values(tmp_path, cache, write, setting):
    data = write(tmp_path / "data", 0)
    before, _ = run(data, disk_cache=cache)
    with data.editing() as stored:
        stored["features"]["extra"]["info"] |= setting
    assert assert_fills_then_hits(data, None, cache)[0] != before


@pytest.mark.parametrize("kind", ["videos", "HDF5", "zarr", "LeRobot"])
def test_added_episodes_alone_are_decoded(tmp_path, cache, kind):
    root = tmp_path / "data"
    if kind == "videos":
        run(write_folder(root, [9, 5]), disk_cache=cache)
        write_numbered(root / "002.mp4", range(7))
    elif kind == "HDF5":
        run(hdf5_jpeg(root, 0), disk_cache=cache)
        write_aloha(root / "episode_4.hdf5", numbered_frames(range(7)), "variable length")
    elif kind == "zarr":
        run(write_buffer(root, [9, 5], {"image": pictures(0, 14)}), disk_cache=cache)
        # Resizing also spells out the default `dimension_separator` in the metadata.
        group = zarr.open(str(root))
        group["data/image"].append(pictures(1, 7))
        group["meta/episode_ends"].append([21])
    else:
        run(write_lerobot(root, "v2.1", {0: 9, 1: 5}), disk_cache=cache)
        longer = write_lerobot(tmp_path / "longer", "v2.1", {0: 9, 1: 5, 2: 7})
        for number in range(2):
            longer.videos[FRONT, number].unlink()
        shutil.copytree(longer.root, root, dirs_exist_ok=True)
    assert decoded(root, None, cache) == 7


def assert_drop_in_uses(cache, read):
    """A drop-in has no report. A miss would write an entry, and only a read finds a damaged one."""
    settle()
    want = read()
    assert read(disk_cache=cache) == want
    filled = marks(cache)
    assert read(disk_cache=cache) == want
    assert marks(cache) == filled != {}
    before = held_bytes(cache)
    file = parts(cache)[0]
    for position in range(33_000, file.stat().st_size, file.stat().st_size // 40):
        flip(file, position)
    assert read(disk_cache=cache) == want
    assert held_bytes(cache) > before
    return want


def test_rdt(tmp_path, cache, monkeypatch):
    from support.rdt import dataset

    monkeypatch.chdir(tmp_path)
    write_project(tmp_path)

    def read(**options):
        return [fingerprint(item) for item in dataset(**options).__getitems__([0] * 40)]

    before = assert_drop_in_uses(cache, read)
    changed = {name: 255 - values if "images" in name else values for name, values in episode(1).items()}
    write_h5(tmp_path / "aloha/episode_1.hdf5", changed)
    assert read(disk_cache=cache) == read() != before


def test_spirl(tmp_path, cache):
    def read(**options):
        conf = spirl.AttrDict(dataset_spec=spirl.AttrDict(crop_rand_subseq=True, subseq_len=4), device="cpu")
        data = spirl.VideoDataset(tmp_path / "data", conf, "train", resolution=6, cache_bytes=0, **options)
        return [fingerprint(item) for item in pickle.loads(pickle.dumps(data)).__getitems__([0, 1, 2] * 20)]

    write_spirl(tmp_path / "data/train/a.h5", [trajectory(number, 20) for number in range(3)])
    before = assert_drop_in_uses(cache, read)
    write_spirl(tmp_path / "data/train/a.h5", [trajectory(number, 20) for number in range(3, 6)])
    assert read(disk_cache=cache) == read() != before


@pytest.mark.parametrize("kind", [VideoTokenDataset, VideoTokenRandAugDataset])
def test_vimpac(tmp_path, cache, kind):
    def write(variant):
        records = {f"v{number}": video(number, 12, variant, grid=(48, 48)) for number in range(3)}
        return write_lmdb(tmp_path / "db", records, deflated=True)

    def read(**options):
        data = kind([path] if kind is VideoTokenDataset else path, num_frames=3, cache_bytes=0, **options)
        return [(tokens.numpy().tobytes(), label) for tokens, label in data.__getitems__([0, 1, 2] * 10)]

    path = write(0)
    before = assert_drop_in_uses(cache, read)
    write(1)
    assert read(disk_cache=cache) == read() != before


@pytest.mark.parametrize("name", ["b.zarr", "b.zarr.zip"])
def test_diffusion_policy(tmp_path, cache, name):
    def write(salt):
        shutil.rmtree(tmp_path / name, ignore_errors=True)
        images = pattern((ROWS, 40, 40, 3), np.uint8, salt)
        write_buffer(tmp_path / name, LENGTHS, {"action": pattern((ROWS, 2)), "image": images})
        return images

    def read(**options):
        replay = ReplayBuffer.create_from_path(tmp_path / name, cache_bytes=0, **options)
        sampler = SequenceSampler(pickle.loads(pickle.dumps(replay)), sequence_length=3, pad_before=1)
        return [fingerprint(sampler.sample_sequence(index)) for index in range(len(sampler))]

    write(0)
    assert_drop_in_uses(cache, read)
    images = write(1)
    assert_array_equal(ReplayBuffer.create_from_path(tmp_path / name, disk_cache=cache)["image"][:], images)
