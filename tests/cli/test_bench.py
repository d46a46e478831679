"""What `epifeed bench` counts and advises. Its times are checked only against each other."""

import json
import re

import numpy as np
import pytest

from support.processes import command
from support.writers.mixtures import mixed, write_mixture
from support.writers.videos import write_numbered

STAGES = ["reading", "decoding", "resizing", "assembling"]
FRAMES = 600
SMALL = {"fields": {"video": {"resize": [32, 32]}}}
TIGHT = 150_000


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    """A keyframe every 10 frames and no B-frames, so frame k takes k % 10 + 1 frames to decode."""
    options = "-c:v libx264 -pix_fmt yuv420p -g 10 -bf 0 -sc_threshold 0"
    return write_numbered(tmp_path_factory.mktemp("bench") / "v.mp4", np.arange(FRAMES), options)


@pytest.fixture
def bench(tmp_path):
    def run(path, recipe, options="--epochs 1"):
        (tmp_path / "r.json").write_text(json.dumps(recipe))
        return json.loads(command("bench", path, "--recipe", tmp_path / "r.json", "--json", *options.split()).stdout)

    return run


def waste(report):
    return report["frames_decoded"] / report["frames_used"]


def advice(report):
    return "\n".join(report["advice"])


@pytest.mark.parametrize("engine", ["native", "wasm"])
def test_the_json_adds_up(bench, video, engine):
    report = bench(video, SMALL, f"--epochs 2 --threads 3 --cache-bytes 5000000 --engine {engine}")
    assert (report["samples"], report["threads"], report["cache_bytes"]) == (2 * FRAMES, 3, 5_000_000)
    assert 0 < report["first_batch_seconds"] <= report["first_epoch_seconds"] <= report["seconds"]
    assert report["opening_seconds"] > 0
    assert report["samples_per_second"] == pytest.approx(report["samples"] / report["seconds"])
    assert sorted(report["thread_seconds"]) == sorted(STAGES)
    assert min(report["thread_seconds"].values()) > 0
    assert ("native engine" in advice(report)) == (engine == "wasm")


def test_the_table_has_a_row_for_each_stage_and_their_shares_add_up(video):
    table = command("bench", video, "--epochs", 2).stdout
    rows = dict(re.findall(r"^(\w+(?: \w+)?) {2,}(.*)$", table, re.MULTILINE))
    assert list(rows) == [
        "opening",
        "first batch",
        "first epoch",
        "later epochs",
        "threads",
        *STAGES,
        "frames",
        "memory cache",
        "advice",
    ]
    assert sum(int(rows[stage].split("%")[0]) for stage in STAGES) == pytest.approx(100, abs=2)
    assert f"({FRAMES} samples in" in rows["first epoch"]


def test_data_that_fits_in_the_cache_is_decoded_once(bench, video):
    report = bench(video, {"fields": {"video": {"offsets": [-1, 0]}}}, "--epochs 3 --threads 1 --batch-size 10")
    assert report["frames_decoded"] == FRAMES
    # Up to three batches are made ahead, and the first step's window holds one frame twice.
    assert 3 * (2 * FRAMES - 1) <= report["frames_used"] <= 3 * 2 * FRAMES + 3 * 20


def test_without_a_cache_a_frame_costs_half_a_keyframe_interval(bench, video):
    report = bench(video, SMALL, "--epochs 1 --threads 1 --batch-size 1 --cache-bytes 0")
    assert waste(report) == pytest.approx(5.5, rel=0.15)


def test_a_chunk_counts_with_all_of_its_frames(bench, buffer):
    report = bench(buffer, {"fields": {"image": {}}}, "--epochs 5 --threads 1 --batch-size 1 --cache-bytes 0")
    assert waste(report) == pytest.approx(7, rel=0.15)


def test_numbers_alone_use_no_frames_and_get_no_advice_on_pictures(bench, buffer):
    report = bench(buffer, {"fields": {"action": {}}}, "--epochs 3 --threads 1")
    assert (report["samples"], report["frames_decoded"], report["frames_used"]) == (183, 0, 0)
    assert not re.search("resize|block_shuffle|cache|threads", advice(report))


def test_a_run_by_time_makes_at_least_one_batch(bench, video):
    report = bench(video, SMALL, "--seconds 1e-9 --batch-size 5")
    assert (report["samples"], report["first_epoch_seconds"]) == (5, None)


def test_a_mixture_runs_for_its_own_epochs(bench, tmp_path):
    assert bench(write_mixture(tmp_path), mixed([5, 3, 2], epoch_samples=250), "--epochs 2")["samples"] == 500


def test_the_advised_cache_holds_everything(bench, video):
    report = bench(video, SMALL, f"--epochs 1 --cache-bytes {TIGHT}")
    (needed,) = re.findall(r"raise cache_bytes to (\d+)", advice(report))
    assert FRAMES * 32 * 32 * 3 <= int(needed) < 1.2 * FRAMES * 32 * 32 * 3
    assert bench(video, SMALL, f"--epochs 3 --cache-bytes {needed}")["frames_decoded"] == FRAMES


def test_the_advised_disk_cache_decodes_each_frame_once(bench, video, tmp_path):
    options = f"--epochs 2 --cache-bytes {TIGHT}"
    (needed,) = re.findall(r"([\d.]+) MB of decoded data; set disk_cache", advice(bench(video, SMALL, options)))
    assert float(needed) * 1e6 == pytest.approx(FRAMES * 32 * 32 * 3, rel=0.1)
    report = bench(video, SMALL, f"{options} --disk-cache {tmp_path / 'cache'}")
    assert (report["frames_decoded"], "disk_cache" in advice(report)) == (FRAMES, False)


def test_the_advised_block_shuffle_decodes_each_frame_about_once(bench, video):
    options = f"--epochs 2 --threads 1 --batch-size 2 --cache-bytes {3 * TIGHT}"
    uniform = bench(video, SMALL, options)
    blocked = bench(video, {**SMALL, "block_shuffle": {"size": 30, "blocks": 4}}, options)
    assert ("block_shuffle" in advice(uniform), "block_shuffle" in advice(blocked)) == (True, False)
    assert waste(blocked) < 1.3 < waste(uniform)


def test_open_blocks_that_overflow_the_cache_are_pointed_out(bench, video):
    report = bench(video, {**SMALL, "block_shuffle": {"size": 30, "blocks": 10}}, f"--epochs 1 --cache-bytes {TIGHT}")
    assert "lower block_shuffle.blocks" in advice(report)


def test_stored_order_is_not_told_to_shuffle_in_blocks(bench, video):
    report = bench(video, SMALL, f"--epochs 1 --threads 1 --batch-size 10 --cache-bytes {TIGHT} --no-shuffle")
    assert (waste(report) < 1.2, "block_shuffle" in advice(report)) == (True, False)


def test_pictures_at_their_stored_size_that_do_not_fit_are_told_to_resize(bench, video):
    whole, small = (bench(video, recipe, f"--epochs 1 --cache-bytes {TIGHT}") for recipe in [{}, SMALL])
    assert ("`resize`" in advice(whole), "`resize`" in advice(small)) == (True, False)


@pytest.mark.parametrize("options", ["--epochs 0", "--epochs 1.5", "--epochs 1 --seconds 1"])
def test_a_wrong_number_of_epochs_is_bad_usage(buffer, options):
    done = command("bench", buffer, *options.split(), status=2)
    assert (done.stdout, "--epochs" in done.stderr) == ("", True)
