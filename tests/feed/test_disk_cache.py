"""The disk cache changes no sample, whatever happens to its folder, and stays within its budget."""

import os
import pickle
import shutil
import signal
import subprocess
import sys
import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import epifeed
from support.disk_cache import assert_all_from_disk, decoded, flip, held_bytes, info, marks, parts, run, settle
from support.processes import command, run_python
from support.samples import fingerprint, fingerprints
from support.writers.hdf5s import write_aloha
from support.writers.videos import numbered_frames, packet_places, write_numbered
from support.writers.zarrs import pattern, write_buffer

pytestmark = pytest.mark.filterwarnings("error::epifeed.DataWarning", 'ignore:leaving out "compress_len"')

SMALL = {"fields": {"video": {"resize": [22, 27]}}}
CROPS = {"fields": {"video": {"offsets": [-2, 0], "resize": [22, 27], "crop": {"mode": "random", "size": [16, 19]}}}}
FRAMES = 61
ROWS = 200
ROW_BYTES = 48 * 48 * 3
# Enough for one dataset of `ROWS`, and not for two.
ROOM_FOR_ONE = ROWS * ROW_BYTES * 5 // 4


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


def write_pictures(path, salt=0):
    return write_buffer(path, [ROWS], {"image": pattern((ROWS, 48, 48, 3), np.uint8, salt)}, chunks=(4, 48, 48, 3))


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    """Three datasets of one size."""
    folder = tmp_path_factory.mktemp("pictures")
    return [write_pictures(folder / f"{salt}.zarr", salt) for salt in range(3)]


def fill_elsewhere(path, cache, budget):
    """In a process that has ended, so that nobody has the entries open."""
    settle()
    command("cache", "fill", path, "--disk-cache", cache, "--disk-cache-bytes", budget)


def entries(cache):
    return {shelf["dataset"]: shelf["entries"] for shelf in info(cache)["shelves"]}


@pytest.mark.parametrize(
    "options",
    [
        {"threads": 1, "batch_size": 1},
        {"threads": 5, "batch_size": 64},
        {"threads": 3, "cache_bytes": 20_000},
        {"cache_bytes": None},
        {"shuffle": False},
        {"engine": "wasm"},
    ],
    ids=str,
)
def test_each_frame_is_decoded_once_for_all_epochs_and_runs(clips, cache, options):
    assert decoded(clips, CROPS, cache, epochs=2, **options) == FRAMES
    assert decoded(clips, CROPS, cache, epochs=2, seed=9, **options) == 0


def test_either_engine_reads_the_others_entries(clips, cache):
    assert decoded(clips, CROPS, cache, engine="wasm") == FRAMES
    assert decoded(clips, CROPS, cache) == 0


def test_a_state_resumes_with_or_without_the_cache(clips, cache):
    plain = epifeed.Loader(clips, CROPS, batch_size=5)
    batches = iter(plain)
    next(batches)
    cached = epifeed.Loader(clips, CROPS, batch_size=5, disk_cache=cache)
    cached.load_state_dict(plain.state_dict())
    assert fingerprints(cached) == fingerprints(batches)
    assert cached.state_dict() == plain.state_dict()


def test_one_frame_brings_its_whole_keyframe_interval(clips, cache):
    settle()
    epifeed.Dataset(clips, SMALL, cache_bytes=0, disk_cache=cache)[13]
    assert decoded(clips, SMALL, cache) == FRAMES - 12


def test_rows_of_other_episodes_are_not_kept(buffer, cache):
    run(buffer, {"episodes": [2], "fields": {"image": {}}}, disk_cache=cache)
    assert entries(cache) == {str(buffer): 13}


@pytest.mark.parametrize(
    ("recipe", "frames"),
    [
        (CROPS, 0),
        ({**SMALL, "episodes": [2, 3]}, 0),
        ({**SMALL, "block_shuffle": {"size": 4, "blocks": 3}}, 0),
        ({"fields": {"renamed": {"from": "video", "resize": [22, 27], "dtype": "float32"}}}, 0),
        ({"fields": {"video": {"resize": [27, 22]}}}, FRAMES),
        ({"fields": {"video": {"resize": [22, 27], "layout": "chw"}}}, FRAMES),
        ({"fields": {"video": {}}}, FRAMES),
    ],
)
def test_recipes_share_entries_if_they_prepare_a_field_alike(clips, cache, recipe, frames):
    run(clips, SMALL, disk_cache=cache)
    assert decoded(clips, recipe, cache) == frames
    assert decoded(clips, SMALL, cache) == 0


def test_a_dataset_is_the_same_through_a_link_or_a_relative_path(clips, cache, tmp_path, monkeypatch):
    run(clips, SMALL, disk_cache=cache)
    (tmp_path / "link").symlink_to(clips)
    monkeypatch.chdir(tmp_path)
    assert decoded("link", SMALL, "cache") == 0


def test_rows_lie_in_few_files(tmp_path, cache):
    arrays = {"image": pattern((17_000, 4, 4, 3), np.uint8)}
    path = write_buffer(tmp_path / "b.zarr", [17_000], arrays, chunks=(900, 4, 4, 3))
    for _ in range(2):
        settle()
        loader = epifeed.Loader(path, batch_size=17_000, shuffle=False, cache_bytes=0, disk_cache=cache)
        assert_array_equal(next(iter(loader))["image"], arrays["image"])
    assert_all_from_disk(loader.report())
    assert len(parts(cache)) == 4


def test_loaders_that_are_open_together_read_each_others_entries(clips, cache):
    first, second = (epifeed.Loader(clips, CROPS, cache_bytes=0, disk_cache=cache) for _ in range(2))
    assert fingerprints(first) == fingerprints(second)
    assert_all_from_disk(second.report())


def test_ranks_fill_one_folder_at_once_and_write_no_entry_twice(pictures, cache):
    script = """
        import os, sys, epifeed
        from support.samples import fingerprints
        children = []
        for rank in range(4):
            children.append(os.fork())
            if not children[-1]:
                read = lambda **more: fingerprints(epifeed.Loader(sys.argv[1], rank=rank, world_size=4, **more))
                os._exit(read(disk_cache=sys.argv[2], cache_bytes=0, batch_size=2) != read(batch_size=2))
        print(*(os.waitpid(child, 0)[1] for child in children))
    """
    assert run_python(script, pictures[0], cache).split() == ["0"] * 4
    assert decoded(pictures[0], None, cache) == 0
    # Two may reserve room for a row in the moment before either has written it.
    assert held_bytes(cache) < ROOM_FOR_ONE


def test_dataloader_workers_fill_the_cache_and_read_it(clips, tmp_path):
    script = """
        import pathlib, sys, epifeed
        from torch.utils.data import DataLoader
        from support.disk_cache import decoded, marks
        from support.samples import fingerprints
        recipe = {"fields": {"video": {"offsets": [-1, 0], "crop": {"mode": "random", "size": [9, 9]}}}}
        want = fingerprints(epifeed.Loader(sys.argv[1], recipe, shuffle=False))
        for method, count in [("fork", 2), ("spawn", 1)]:
            cache = pathlib.Path(sys.argv[2], method)
            data = epifeed.Dataset(sys.argv[1], recipe, cache_bytes=0, disk_cache=cache)
            workers = DataLoader(data, 8, num_workers=count, multiprocessing_context=method, persistent_workers=True)
            assert fingerprints(workers) == want
            filled = marks(cache)
            assert fingerprints(workers) == want
            print(marks(cache) == filled, decoded(sys.argv[1], recipe, cache))
    """
    assert run_python(script, clips, tmp_path).split() == ["True", "0"] * 2


@pytest.mark.parametrize("kind", [epifeed.Dataset, epifeed.Loader])
def test_a_pickle_uses_the_same_folder_from_anywhere(clips, cache, tmp_path, monkeypatch, kind):
    monkeypatch.chdir(tmp_path)
    pickled = pickle.dumps(kind(clips, CROPS, disk_cache="cache"))
    shutil.rmtree(cache)
    monkeypatch.chdir(clips.parent)
    assert list(map(fingerprint, pickle.loads(pickled))) == list(map(fingerprint, kind(clips, CROPS)))
    assert decoded(clips, CROPS, cache) == 0


def test_the_environment_names_the_folder_unless_the_argument_does(clips, cache, tmp_path, monkeypatch):
    monkeypatch.setenv("EPIFEED_DISK_CACHE", str(cache))
    assert run(clips, SMALL, disk_cache=tmp_path / "other")[1]["disk_cache"]["folder"] == str(tmp_path / "other")
    assert not cache.exists()
    assert run(clips, SMALL)[1]["disk_cache"]["folder"] == str(cache)
    assert_all_from_disk(run(clips, SMALL)[1])
    monkeypatch.setenv("EPIFEED_DISK_CACHE", "")
    assert run(clips, SMALL)[1]["disk_cache"] is None


def test_a_tilde_is_the_home_folder(clips, cache, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    run(clips, SMALL, disk_cache="~/cache")
    monkeypatch.setenv("EPIFEED_DISK_CACHE", "~/cache")
    assert_all_from_disk(run(clips, SMALL)[1])
    assert list(tmp_path.iterdir()) == [cache]


def test_a_budget_of_0_turns_it_off(clips, cache, monkeypatch):
    assert run(clips, SMALL, disk_cache=cache, disk_cache_bytes=0)[1]["disk_cache"] is None
    monkeypatch.setenv("EPIFEED_DISK_CACHE", str(cache))
    assert run(clips, SMALL, disk_cache_bytes=0)[1]["disk_cache"] is None
    assert not cache.exists()


@pytest.mark.parametrize(
    "wrong",
    [
        {"disk_cache": True},
        {"disk_cache": ""},
        {"disk_cache": "http://127.0.0.1:1/cache"},
        {"disk_cache_bytes": -1},
        {"disk_cache_bytes": 1.5},
        {"disk_cache_bytes": "1 GB"},
    ],
    ids=str,
)
def test_a_wrong_argument_is_named(clips, wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        epifeed.Loader(clips, **wrong)


@pytest.mark.parametrize("kind", [epifeed.Dataset, epifeed.Loader])
@pytest.mark.parametrize("name", ["file", "file/below"])
def test_a_folder_that_cannot_be_written_is_an_error_on_opening(clips, tmp_path, kind, name):
    """A file is in the way, since permissions do not stop root."""
    (tmp_path / "file").write_text("mine")
    with pytest.raises(OSError, match=rf"{name}.*cannot be written.*disk_cache"):
        kind(clips, disk_cache=tmp_path / name)
    assert (tmp_path / "file").read_text() == "mine"


def test_a_flipped_bit_costs_one_entry_once(tmp_path, cache):
    path = write_aloha(tmp_path / "episode_0.hdf5", numbered_frames(range(9)), "variable length")
    run(path, disk_cache=cache)
    before = held_bytes(cache)
    flip(parts(cache)[0], -100)
    assert decoded(path, None, cache) > 0
    assert (decoded(path, None, cache), held_bytes(cache) - before) == (0, 64 * 64 * 3 + 1)


DAMAGE = {
    "emptied": lambda content: b"",
    "cut in its table": lambda content: content[:50],
    "cut in an entry": lambda content: content[: (len(content) + 33_000) // 2],
    "zeroed": lambda content: bytes(len(content)),
    "ones": lambda content: b"\xff" * len(content),
    "noise": lambda content: np.random.default_rng(0).bytes(len(content)),
    "entries zeroed": lambda content: content[:33_000].ljust(len(content), b"\0"),
    "table shifted by a row": lambda content: content[:32] + content[64:2048] + content[32:64] + content[2048:],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_to_every_file_costs_decodes_and_is_mended(clips, cache, damage):
    run(clips, SMALL, disk_cache=cache)
    for file in cache.rglob("*"):
        if file.is_file():
            file.write_bytes(DAMAGE[damage](file.read_bytes()))
    assert decoded(clips, SMALL, cache) > 0
    # Damage is found by reading, and a frame that was decoded along with another is not read in that run.
    assert 0 in (decoded(clips, SMALL, cache) for _ in range(20))
    assert {shelf["dataset"] for shelf in info(cache)["shelves"]} == {str(clips)}


def test_another_datasets_entries_are_not_taken_for_its_own(pictures, tmp_path, cache):
    run(pictures[0], disk_cache=cache)
    run(pictures[1], disk_cache=tmp_path / "other")
    shutil.copy(parts(tmp_path / "other")[0], parts(cache)[0])
    assert decoded(pictures[0], None, cache) == ROWS


@pytest.mark.parametrize("how", ["deleted", "cleared"])
def test_a_run_outlives_its_cache_and_fills_it_again(pictures, cache, how):
    want, _ = run(pictures[0], epochs=3)
    loader = epifeed.Loader(pictures[0], batch_size=5, cache_bytes=0, disk_cache=cache)
    got = fingerprints(loader)
    batches = iter(loader)
    got += fingerprints([next(batches)])
    if how == "deleted":
        shutil.rmtree(cache, ignore_errors=True)
    else:
        command("cache", "clear", "--disk-cache", cache)
    assert got + fingerprints(batches) + fingerprints(loader) == want
    assert loader.report()["frames_decoded"] > ROWS
    assert decoded(pictures[0], None, cache) == 0


def test_a_killed_writer_leaves_a_cache_that_others_use(pictures, cache):
    script = """if True:
        import sys, epifeed
        batches = iter(epifeed.Loader(sys.argv[1], batch_size=1, cache_bytes=0, disk_cache=sys.argv[2]))
        next(batches)
        print(flush=True)
        sys.stdin.read()
    """
    settle()
    pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", script, pictures[0], cache], **pipes) as writer:
        writer.stdout.readline()
        writer.kill()
    assert writer.returncode == -signal.SIGKILL
    assert run(pictures[0], disk_cache=cache)[0] == run(pictures[0])[0]
    assert decoded(pictures[0], None, cache) == 0


def test_a_disk_that_takes_no_more_gives_one_warning(pictures, cache):
    script = """
        import resource, sys, warnings
        from support.disk_cache import run
        want, _ = run(sys.argv[1], epochs=3)
        resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            got, report = run(sys.argv[1], epochs=3, disk_cache=sys.argv[2])
        assert got == want
        assert report["disk_cache"]["hits"] > 0
        print(*(warning.message for warning in caught), sep="\\n")
    """
    (warning,) = run_python(script, pictures[0], cache).splitlines()
    assert f"{cache}: the disk cache cannot be written" in warning


def test_a_folder_that_becomes_a_file_gives_one_warning(clips, cache):
    loader = epifeed.Loader(clips, SMALL, batch_size=5, cache_bytes=0, disk_cache=cache)
    shutil.rmtree(cache)
    cache.write_text("mine")
    with pytest.warns(epifeed.DataWarning, match="cannot be written") as caught:
        got = fingerprints(loader) + fingerprints(loader)
    assert (len(caught), cache.read_text()) == (1, "mine")
    assert got == run(clips, SMALL, epochs=2)[0]


def test_forked_workers_give_one_warning_between_them(pictures, cache):
    script = """
        import os, shutil, sys, warnings
        import epifeed
        data = epifeed.Dataset(sys.argv[1], cache_bytes=0, disk_cache=sys.argv[2])
        shutil.rmtree(sys.argv[2])
        open(sys.argv[2], "w").close()
        for index in range(3):
            if os.fork() == 0:
                with warnings.catch_warnings(record=True) as caught:
                    warnings.simplefilter("always")
                    data[index]
                print(len(caught), flush=True)
                os._exit(0)
            os.wait()
    """
    settle()
    assert run_python(script, pictures[0], cache).split() == ["1", "0", "0"]


def test_a_pickle_goes_on_without_a_folder_that_cannot_be_written(pictures, cache):
    data = epifeed.Dataset(pictures[0], disk_cache=cache)
    pickled = pickle.dumps(data)
    want = fingerprint(data[7])
    shutil.rmtree(cache)
    cache.write_text("mine")
    with pytest.warns(epifeed.DataWarning, match="going on without the disk cache"):
        assert fingerprint(pickle.loads(pickled)[7]) == want


def spoil_packet(number):
    def write(folder):
        path = write_numbered(folder / "v.mp4", range(30))
        at, size = packet_places(path)[number]
        content = path.read_bytes()
        path.write_bytes(content[:at] + b"\xff" * size + content[at + size :])
        return path

    return write


def spoil_chunk(folder):
    path = write_buffer(folder / "b.zarr", [30], {"image": pattern((30, 20, 20, 3), np.uint8)})
    (path / "data/image/1.0.0.0").write_bytes(b"rubbish")
    return path


def spoil_jpeg(folder):
    path = write_aloha(folder / "episode_0.hdf5", numbered_frames(range(30)), "padded uint8")
    before, _, after = path.read_bytes().rpartition(b"\xff\xd8\xff")
    path.write_bytes(before + bytes(303) + after[300:])
    return path


SPOILT = {
    "keyframe": spoil_packet(12),
    "reference frame": spoil_packet(17),
    "B-frame": spoil_packet(19),
    "chunk": spoil_chunk,
    "JPEG": spoil_jpeg,
}


@pytest.mark.parametrize("kind", SPOILT)
def test_damaged_data_gives_the_error_and_the_substitutions_that_it_gives_without(tmp_path, cache, kind):
    path = SPOILT[kind](tmp_path)
    settle()

    def outcome(**options):
        options |= {"batch_size": 3, "cache_bytes": 0}
        with pytest.raises(epifeed.Error) as error:
            list(epifeed.Loader(path, **options))
        loader = epifeed.Loader(path, max_substitutions=1000, **options)
        with warnings.catch_warnings(action="ignore"):
            samples = fingerprints(loader) + fingerprints(loader)
        return str(error.value), loader.substitutions, samples

    want = outcome()
    assert outcome(disk_cache=cache) == want
    assert outcome(disk_cache=cache) == want
    assert held_bytes(cache) > 0


@pytest.mark.parametrize("share", [0.25, 0.5, 0.75])
def test_hits_go_with_the_budget_and_nothing_is_written_twice(pictures, cache, share):
    budget = int(share * ROWS * ROW_BYTES)
    run(pictures[0], disk_cache=cache, disk_cache_bytes=budget)
    filled = marks(cache)
    assert budget - ROW_BYTES < held_bytes(cache) <= budget
    samples, report = run(pictures[0], epochs=3, seed=1, disk_cache=cache, disk_cache_bytes=budget)
    assert samples == run(pictures[0], epochs=3, seed=1)[0]
    counts = report["disk_cache"]
    assert counts["hits"] / (counts["hits"] + counts["misses"]) == pytest.approx(share, abs=0.08)
    assert marks(cache) == filled


def test_a_budget_too_small_for_anything_keeps_nothing(pictures, cache):
    assert decoded(pictures[0], None, cache, disk_cache_bytes=1) >= ROWS
    assert parts(cache) == []


def test_the_longest_unused_dataset_makes_way(pictures, cache):
    for path in [pictures[0], pictures[1], pictures[0]]:
        fill_elsewhere(path, cache, 2 * ROOM_FOR_ONE)
    assert decoded(pictures[2], None, cache, disk_cache_bytes=2 * ROOM_FOR_ONE) == ROWS
    assert entries(cache) == {str(pictures[0]): ROWS, str(pictures[2]): ROWS}


def test_a_dataset_in_use_does_not_make_way(pictures, cache):
    fill_elsewhere(pictures[0], cache, ROOM_FOR_ONE)
    loader = epifeed.Loader(pictures[0], cache_bytes=0, disk_cache=cache, disk_cache_bytes=ROOM_FOR_ONE)
    fill_elsewhere(pictures[1], cache, ROOM_FOR_ONE)
    assert 0 < entries(cache)[str(pictures[1])] < ROWS / 4
    assert held_bytes(cache) <= ROOM_FOR_ONE
    list(loader)
    assert_all_from_disk(loader.report())


def test_a_changed_dataset_takes_the_room_of_its_old_entries(tmp_path, cache):
    for salt in range(3):
        shutil.rmtree(tmp_path / "b.zarr", ignore_errors=True)
        path = write_pictures(tmp_path / "b.zarr", salt)
        counts = [decoded(path, None, cache, disk_cache_bytes=ROOM_FOR_ONE) for _ in range(3)]
        assert (counts[0] >= ROWS, counts[-1]) == (True, 0)
        assert held_bytes(cache) <= ROOM_FOR_ONE


def test_a_smaller_budget_shrinks_the_folder_on_opening(pictures, cache):
    for path in pictures:
        fill_elsewhere(path, cache, 3 * ROOM_FOR_ONE)
    epifeed.Dataset(pictures[2], disk_cache=cache, disk_cache_bytes=ROOM_FOR_ONE)
    assert entries(cache) == {str(pictures[2]): ROWS}


@pytest.mark.parametrize("name", ["notes.txt", "user-notes.txt"])
def test_foreign_files_are_neither_counted_nor_deleted(pictures, cache, name):
    fill_elsewhere(pictures[0], cache, ROOM_FOR_ONE)
    shelf = parts(cache)[0].parent
    foreign = [folder / name for folder in [cache, shelf.parent, shelf]]
    content = os.urandom(ROOM_FOR_ONE)
    for file in foreign:
        file.write_bytes(content)
    assert decoded(pictures[1], None, cache, disk_cache_bytes=ROOM_FOR_ONE) == ROWS
    command("cache", "clear", "--disk-cache", cache)
    assert parts(cache) == []
    assert [file for file in foreign if file.exists() and file.read_bytes() == content] == foreign
