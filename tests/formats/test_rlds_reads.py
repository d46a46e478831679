"""How little of an RLDS dataset is read, and what the cache folder saves a later run."""

import os
import shutil
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import epifeed
from support.disk_cache import flip, settle
from support.processes import command, run_python
from support.rlds import assert_holds
from support.samples import read_all, read_scattered
from support.servers import FileServer, isolate
from support.writers.rlds import Tensor, episode, episodes, shards_of, write_rlds

pytestmark = pytest.mark.filterwarnings("error::epifeed.DataWarning")

IMAGE = "observation/image"
STEPS = 20
FRAME_BYTES = 128 * 128 * 3
RECORD_BYTES = STEPS * FRAME_BYTES
# No request asks for fewer.
LEAST_BYTES = 64 << 10
# Without `resize`, opening decodes one frame for its size.
PICTURES = {"fields": {IMAGE: {"resize": [128, 128]}}}
STORED = episodes([5, 0, 7, 3])


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """The part of an empty cache folder that holds the shards' indexes and tables."""
    monkeypatch.setenv("EPIFEED_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache/rlds-1"


@pytest.fixture
def server(tmp_path_factory, tmp_path, monkeypatch):
    with FileServer(tmp_path_factory.getbasetemp()) as server:
        isolate(monkeypatch, server.url, tmp_path)
        yield server


@pytest.fixture(scope="module")
def noise(tmp_path_factory):
    """A dataset of four episodes in two shards, with pictures that do not compress, and those pictures."""
    frames = np.random.default_rng(0).integers(0, 256, (4, STEPS, 128, 128, 3), np.uint8)
    stored = episodes([STEPS] * 4)
    for one, own in zip(stored, frames, strict=True):
        one["steps"][IMAGE] = own
    return write_rlds(tmp_path_factory.mktemp("noise"), {"train": stored, "val": stored[:1]}), frames


@pytest.fixture
def arm(tmp_path):
    path = write_rlds(tmp_path / "data", {"train": STORED})
    settle()
    return path


def downloads(server):
    """The size of each piece of a shard that was sent since the last call."""
    sizes = [request.size for request in server.requests if ".tfrecord" in request.path and request.size]
    server.requests.clear()
    return sizes


def marks(folder):
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in [folder, *folder.rglob("*")]}


def test_opening_reads_no_pictures_and_no_other_split(noise, server):
    assert len(epifeed.Dataset(server.publish(noise[0]), PICTURES)) == 4 * STEPS
    assert [request.path for request in server.requests if "-val." in request.path] == []
    assert sum(downloads(server)) <= 4 * 2 * LEAST_BYTES


def test_a_record_is_read_whole_once_and_no_other_with_it(noise, server):
    path, frames = noise
    data = epifeed.Dataset(server.publish(path), PICTURES, cache_bytes=0)
    downloads(server)
    assert_array_equal(data[STEPS + 3][IMAGE], frames[1, 3])
    assert abs(sum(downloads(server)) - RECORD_BYTES) <= 2 * LEAST_BYTES
    assert_array_equal(data[STEPS + 11][IMAGE], frames[1, 11])
    assert sum(downloads(server)) <= LEAST_BYTES


def test_a_later_run_reads_nothing_to_open_and_one_range_for_a_frame(noise, server):
    script = """
        import sys, epifeed
        data = epifeed.Dataset(sys.argv[1], {"fields": {"observation/image": {"resize": [128, 128]}}})
        print(data[int(sys.argv[2])]["observation/image"].sum())
    """
    path, frames = noise
    run_python(script, server.publish(path), 3 * STEPS)
    downloads(server)
    assert int(run_python(script, server.publish(path), 3 * STEPS + 9)) == frames[3, 9].sum()
    (size,) = downloads(server)
    assert FRAME_BYTES < size <= LEAST_BYTES


def test_a_small_column_of_a_record_over_16_mib_is_read_without_the_rest(tmp_path, server):
    stored = episode(0, 17)
    stored["steps"] = {"cloud": np.zeros((17, 1 << 20), np.uint8), **stored["steps"]}
    path = write_rlds(tmp_path, {"train": [stored]}, features={"steps/cloud": Tensor((1 << 20,), "uint8", "bytes")})
    assert_array_equal(epifeed.Dataset(server.publish(path), {"fields": {"action": {}}})[16]["action"][:2], [0, 16])
    assert sum(downloads(server)) < 1 << 20


def test_a_second_run_on_disk_uses_the_cache_folder_and_nothing_is_written_to_the_dataset(arm, cache):
    before = marks(arm.parents[1])
    assert_holds(read_all(arm), STORED)
    assert sorted(file.suffix for file in cache.iterdir()) == [".index", ".index", ".tables", ".tables"]
    filled = marks(cache)
    settle()
    assert_holds(read_scattered(arm), STORED)
    command("check", arm)
    command("stats", arm)
    assert marks(cache) == filled
    assert marks(arm.parents[1]) == before


@pytest.mark.parametrize("place", ["disk", "web"])
def test_a_shard_that_is_replaced_by_one_of_its_size_and_time_is_noticed(arm, server, place):
    address = arm if place == "disk" else server.publish(arm)
    assert_holds(read_all(address), STORED)
    shard = shards_of(arm)[1]
    old = shard.stat()
    swapped = [*STORED[:2], STORED[3], STORED[2]]
    shard.write_bytes(shards_of(write_rlds(arm.parents[2] / "other", {"train": swapped}))[1].read_bytes())
    os.utime(shard, ns=(old.st_atime_ns, old.st_mtime_ns))
    settle()
    assert shard.stat().st_size == old.st_size
    assert_holds(read_all(address), swapped)


def test_a_record_that_is_damaged_after_its_table_was_kept_is_verified_again(arm):
    read_all(arm)
    flip(shards_of(arm)[1], -1)
    settle()
    with pytest.raises(ValueError, match=r"episode 3.*checksum"):
        read_all(arm)


def test_a_shard_that_arrives_late_is_read(arm):
    shard = shards_of(arm)[1]
    whole = shard.read_bytes()
    shard.write_bytes(whole[:-100])
    settle()
    with pytest.raises(ValueError, match="ends within"):
        read_all(arm)
    shard.write_bytes(whole)
    assert_holds(read_all(arm), STORED)


def test_a_new_features_json_is_not_read_by_the_old_tables(arm, tmp_path):
    read_all(arm)
    fewer = [{"steps": {name: one["steps"][name] for name in ["is_first", IMAGE]}} for one in STORED]
    shutil.copy(write_rlds(tmp_path / "other", {"train": fewer}) / "features.json", arm)
    settle()
    assert_holds(read_all(arm), fewer)


def by_flipping(file):
    for position in range(0, file.stat().st_size, 23):
        flip(file, position)


def by_a_folder(file):
    file.unlink()
    file.mkdir()


SPOILERS = {
    "flipped": by_flipping,
    "cut": lambda file: os.truncate(file, file.stat().st_size // 2),
    "zeros": lambda file: file.write_bytes(bytes(file.stat().st_size)),
    "ones": lambda file: file.write_bytes(b"\xff" * file.stat().st_size),
    "deleted": os.remove,
    "folder": by_a_folder,
}


@pytest.mark.parametrize("kind", ["index", "tables"])
@pytest.mark.parametrize("spoiler", SPOILERS)
def test_a_damaged_cache_file_only_costs_time(arm, cache, kind, spoiler):
    read_all(arm)
    first, second = cache.glob(f"*.{kind}")
    for file in [first, second]:
        SPOILERS[spoiler](file)
    for _ in range(2):
        assert_holds(read_scattered(arm), STORED)


def test_the_cache_folder_may_be_deleted_under_an_open_dataset(arm, cache):
    loader = epifeed.Loader(arm, batch_size=64, shuffle=False)
    shutil.rmtree(cache.parent)
    assert_holds(next(iter(loader)), STORED)


def test_a_cache_folder_that_is_read_only_and_half_filled_is_used_as_it_is(arm, cache):
    epifeed.Dataset(arm)[0]
    # Root ignores permissions until it gives up that right.
    plain = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] if os.geteuid() == 0 else []
    subprocess.run(["chmod", "-R", "a-w", cache.parent], check=True)
    before = marks(cache)
    try:
        digest = subprocess.check_output([*plain, "epifeed", "sample", arm, "--count", "15"], text=True).split()[-1]
        assert marks(cache) == before
    finally:
        subprocess.run(["chmod", "-R", "u+w", cache.parent], check=True)
    assert digest == command("sample", arm, "--count", 15).stdout.split()[-1]


def test_without_a_cache_folder_a_record_is_read_whole_once_a_run(noise, server, cache):
    path, frames = noise
    cache.parent.write_text("A file in the folder's place.")
    data = epifeed.Dataset(server.publish(path), PICTURES)
    for step in [2, 17, 9]:
        for number in range(4):
            assert_array_equal(data[number * STEPS + step][IMAGE], frames[number, step])
    assert sum(downloads(server)) < 1.3 * 4 * RECORD_BYTES
