"""`epifeed cache`, and the disk cache of `sample` and `bench`."""

import datetime
import json
import os
import re
import shutil

import numpy as np
import pytest

from support.disk_cache import assert_all_from_disk, decoded, flip, held_bytes, info, marks, parts, run, settle
from support.processes import command, run_python
from support.writers.lerobot import write_lerobot
from support.writers.mixtures import mixed, write_mixture
from support.writers.zarrs import pattern, write_buffer

SMALL = {"fields": {"video": {"offsets": [-1, 0], "resize": [22, 27]}}}
ROWS = 300
ROW_BYTES = 48 * 48 * 3


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def fill(tmp_path, cache):
    def run(path, recipe=None, *options, status=0):
        if recipe:
            (tmp_path / "r.json").write_text(json.dumps(recipe))
            options += ("--recipe", tmp_path / "r.json")
        settle()
        return command("cache", "fill", path, "--disk-cache", cache, *options, status=status)

    return run


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    arrays = {"image": pattern((ROWS, 48, 48, 3), np.uint8)}
    return write_buffer(tmp_path_factory.mktemp("pictures") / "b.zarr", [100, 200], arrays)


def added(done):
    return int(re.search(r"(\d+) entries were added", done.stdout)[1])


def test_fill_states_the_size_and_then_training_decodes_nothing(fill, pictures, cache):
    done = fill(pictures)
    rows, megabytes = re.match(r"the recipe's (\d+) entries.* about ([\d.]+) MB", done.stderr).groups()
    assert (int(rows), added(done)) == (ROWS, ROWS)
    assert float(megabytes) * 1e6 == pytest.approx(held_bytes(cache), rel=0.01)
    assert decoded(pictures, None, cache) == 0


def test_fill_adds_only_what_is_lacking(fill, clips, cache):
    assert added(fill(clips, {**SMALL, "episodes": [2]})) == 13
    assert added(fill(clips, SMALL)) == 48
    filled = marks(cache)
    assert added(fill(clips, SMALL)) == 0
    assert decoded(clips, SMALL, cache) == 0
    assert marks(cache) == filled


def test_fill_stops_at_the_budget_and_goes_on_with_a_larger_one(fill, pictures, cache):
    budget = ROWS * ROW_BYTES // 2
    assert "raise --disk-cache-bytes" in fill(pictures, None, "--disk-cache-bytes", budget).stdout
    assert budget - ROW_BYTES < held_bytes(cache) <= budget
    (shelf,) = info(cache)["shelves"]
    assert added(fill(pictures)) == ROWS - shelf["entries"]
    assert decoded(pictures, None, cache) == 0


def test_fill_fails_on_a_disk_that_takes_no_more_and_keeps_what_it_wrote(fill, pictures, cache):
    script = """
        import resource, sys
        from support.processes import command
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_500_000, 1_500_000))
        print(command("cache", "fill", sys.argv[1], "--disk-cache", sys.argv[2], status=1).stderr)
    """
    settle()
    errors = run_python(script, pictures, cache)
    assert (errors.count("cannot be written"), errors.count("was not filled")) == (1, 1)
    assert 0 < added(fill(pictures)) < ROWS
    assert decoded(pictures, None, cache) == 0


def test_fill_takes_a_mixture(fill, tmp_path, cache):
    folder = write_mixture(tmp_path)
    assert added(fill(folder, mixed([5, 3, 2]))) == 33 + 2 * 34 + 23
    assert decoded(folder, mixed(), cache) == 0
    names = ["arm.zarr", "robot", "sim.hdf5"]
    assert {shelf["dataset"] for shelf in info(cache)["shelves"]} == {str(folder / name) for name in names}


def test_fill_of_a_sound_dataset_warns_of_nothing(fill, tmp_path, cache):
    data = write_lerobot(tmp_path / "data")
    done = fill(data)
    assert "warning" not in done.stderr
    assert decoded(data, None, cache) == 0


def test_fill_has_nothing_to_add_for_small_numbers(fill, buffer, cache):
    assert added(fill(buffer, {"fields": {"action": {}}})) == 0
    assert parts(cache) == []


def test_fill_names_damaged_data_and_goes_on_once_it_is_mended(fill, pictures, tmp_path, cache):
    path = shutil.copytree(pictures, tmp_path / "b.zarr")
    chunk = "data/image/40.0.0.0"
    (path / chunk).write_bytes(b"rubbish")
    assert chunk in fill(path, None, "--threads", 1, status=1).stderr
    shutil.copy(pictures / chunk, path / chunk)
    assert 7 <= added(fill(path)) < ROWS / 2
    assert decoded(path, None, cache) == 0


def test_fill_counts_the_rows_of_an_absent_chunk(fill, pictures, tmp_path):
    path = shutil.copytree(pictures, tmp_path / "b.zarr")
    (path / "data/image/3.0.0.0").unlink()
    done = fill(path)
    assert (added(done), "7 rows are left out" in done.stderr) == (ROWS - 7, True)


def test_training_mends_an_entry_that_was_damaged_after_the_fill(fill, pictures, cache):
    fill(pictures)
    flip(parts(cache)[0], 100_000)
    assert [decoded(pictures, None, cache) for _ in range(2)] == [7, 0]


def test_fill_restores_a_file_that_was_cut_short(fill, pictures, cache):
    # A shuffled run leaves its entries in another order than a fill does.
    run(pictures, disk_cache=cache)
    os.truncate(parts(cache)[0], 100_000)
    assert added(fill(pictures)) > ROWS / 2
    assert decoded(pictures, None, cache) == 0


def test_info_tells_apart_the_preparations_of_a_field(fill, clips, cache):
    for layout in ["hwc", "chw"]:
        fill(clips, {"fields": {"video": {"resize": [22, 27], "layout": layout}}})
    assert len({shelf["contents"] for shelf in info(cache)["shelves"] if shelf["entries"] == 61}) == 2


def test_info_lists_each_dataset_with_its_fields(fill, clips, pictures, cache):
    fill(clips, SMALL)
    fill(pictures)
    found = info(cache)
    listed = sorted((shelf["dataset"], shelf["entries"]) for shelf in found["shelves"])
    assert listed == sorted([(str(clips), 4), (str(clips), 4), (str(clips), 61), (str(pictures), ROWS)])
    assert found["bytes"] == sum(shelf["bytes"] for shelf in found["shelves"]) == held_bytes(cache)

    (shelf,) = info(cache, pictures)["shelves"]
    assert (shelf["contents"].split(",")[0], shelf["bytes"]) == ("image", parts(cache)[0].stat().st_size)
    assert datetime.datetime.fromisoformat(shelf["last_used"]).timestamp() >= int(pictures.stat().st_mtime)
    assert info(cache, pictures.parent)["shelves"] == [shelf]
    assert info(cache, str(pictures).removesuffix(".zarr")) == {"bytes": 0, "shelves": []}

    text = command("cache", "info", "--disk-cache", cache).stdout
    assert re.search(rf"^{re.escape(str(pictures))}: 2\.11 MB\n  image.* {ROWS} entries", text, re.MULTILINE)
    assert text.splitlines()[-1] == f"in all: {found['bytes'] / 1e6:.2f} MB"


def test_clear_frees_one_dataset_or_all(fill, clips, pictures, cache, monkeypatch):
    fill(clips, SMALL)
    fill(pictures)
    monkeypatch.setenv("EPIFEED_DISK_CACHE", str(cache))
    monkeypatch.chdir(pictures.parent)
    assert command("cache", "clear", "b.zarr/").stdout == "freed 2.11 MB\n"
    assert {shelf["dataset"] for shelf in info(cache)["shelves"]} == {str(clips)}
    assert decoded(clips, SMALL, cache) == 0
    command("cache", "clear")
    assert (info(cache), parts(cache)) == ({"bytes": 0, "shelves": []}, [])


@pytest.mark.parametrize("folder", ["real", "link"])
def test_clear_frees_a_dataset_that_has_been_deleted(fill, pictures, tmp_path, cache, folder):
    shutil.copytree(pictures, tmp_path / "real/b.zarr")
    (tmp_path / "link").symlink_to("real")
    path = tmp_path / folder / "b.zarr"
    fill(path)
    shutil.rmtree(path)
    assert command("cache", "clear", path, "--disk-cache", cache).stdout == "freed 2.11 MB\n"


def test_info_and_clear_make_no_folder(cache):
    assert info(cache) == {"bytes": 0, "shelves": []}
    assert command("cache", "clear", "--disk-cache", cache).stdout.startswith("freed 0")
    assert not cache.exists()


@pytest.mark.parametrize("action", ["fill", "info", "clear"])
def test_naming_no_folder_is_bad_usage(clips, monkeypatch, action):
    monkeypatch.delenv("EPIFEED_DISK_CACHE", raising=False)
    done = command("cache", action, clips, status=2)
    assert (done.stdout, "--disk-cache" in done.stderr, "EPIFEED_DISK_CACHE" in done.stderr) == ("", True, True)


def test_filling_no_bytes_is_bad_usage(fill, clips, cache):
    assert "--disk-cache-bytes" in fill(clips, None, "--disk-cache-bytes", 0, status=2).stderr
    assert not cache.exists()


@pytest.mark.parametrize("words", ["cache fill", "sample", "bench"])
def test_a_folder_that_cannot_be_written_fails_the_command(clips, cache, words):
    cache.write_text("mine")
    done = command(*words.split(), clips, "--disk-cache", cache, status=1)
    assert (done.stdout, f"{cache}: the disk cache cannot be written" in done.stderr) == ("", True)


def test_sample_prints_the_same_with_the_cache(clips, cache):
    settle()
    words = ["sample", clips, "--count", 61, "--seed", 3]
    want = command(*words).stdout
    assert [command(*words, "--disk-cache", cache).stdout for _ in range(2)] == [want] * 2
    assert_all_from_disk(run(clips, disk_cache=cache)[1])


def test_bench_counts_the_hits_on_disk(clips, cache):
    settle()
    words = ["bench", clips, "--epochs", 1, "--cache-bytes", 0, "--disk-cache", cache]
    assert json.loads(command(*words, "--json").stdout)["frames_decoded"] == 61
    assert_all_from_disk(json.loads(command(*words, "--json").stdout))
    assert re.search(r"^disk cache +100% hits", command(*words).stdout, re.MULTILINE)
    assert json.loads(command(*words, "--disk-cache-bytes", 0, "--json").stdout)["disk_cache"] is None


def test_fill_refuses_what_a_worker_has_made_of_another_copy(clips, cache, tmp_path):
    script = """
        import os, sys, time
        import epifeed.ray
        from epifeed import _native

        def on_a_node_with_its_own_copy(address, tasks):
            for name in os.listdir(sys.argv[1]):
                os.utime(os.path.join(sys.argv[1], name))
            time.sleep(0.03)
            return map(_native.run_task, tasks)

        epifeed.ray._run_tasks = on_a_node_with_its_own_copy
        os.dup2(1, 2)
        print(_native.run_command(["epifeed", "cache", "fill", sys.argv[1], "--disk-cache", sys.argv[2], "--ray"]))
    """
    own = shutil.copytree(clips, tmp_path / "own")
    settle()
    *_, error, status = run_python(script, own, cache).splitlines()
    assert ("a worker has another copy" in error, status) == (True, "1")
    assert [shelf["entries"] for shelf in info(cache)["shelves"] if shelf["contents"].startswith("video,")] in ([], [0])
