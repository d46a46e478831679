"""The benchmark scripts, on tiny data. These check what they count and refuse, never how long anything takes."""

import contextlib
import importlib
import itertools
import json
import mmap
import os
import shlex
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import epifeed
from support.samples import read_all
from support.writers.lerobot import FRONT, WRIST, Camera, write_lerobot
from support.writers.videos import numbers_shown, write_numbered
from support.writers.zarrs import pattern, write_buffer, write_recording

SCRIPTS = Path(__file__).parent
LENGTHS = [9, 6]
WINDOW = {"offsets": [-1, 0], "resize": [32, 32]}
BRIEFLY = ["--seconds", 0, "--rounds", 1, "--batch-size", 5]

# What the scripts use of torchcodec and torchvision, made of PyAV and torch.
STAND_INS = {
    "torchcodec/decoders.py": """
import os, types, av, numpy, torch
class VideoDecoder:
    def __init__(self, path, num_ffmpeg_threads, transforms, seek_mode):
        with av.open(path) as video:
            self.metadata = types.SimpleNamespace(average_fps=float(video.streams.video[0].average_rate))
            frames = numpy.stack([frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)])
        self.frames = torch.from_numpy(frames).permute(0, 3, 1, 2).roll(int(os.environ["FRAMES_LATE"]), 0)
        for transform in transforms or []:
            self.frames = transform(self.frames)
    def __len__(self):
        return len(self.frames)
    def get_frames_at(self, indices):
        assert indices == sorted(set(indices))
        return types.SimpleNamespace(data=self.frames[indices])
""",
    "torchvision/transforms/v2.py": """
import torch
def Resize(size, antialias):
    return lambda pictures: torch.nn.functional.interpolate(pictures, size, mode="bilinear", antialias=antialias)
""",
}


def script(name, *arguments, status=0):
    command = [sys.executable, SCRIPTS / f"{name}.py", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=170, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return done


@pytest.fixture
def module(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)
    return importlib.import_module


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """Step k of episode e shows 100 e + 3 k."""
    folder = write_recording(tmp_path_factory.mktemp("recording"), LENGTHS)
    for episode, length in enumerate(LENGTHS):
        write_numbered(folder / f"videos/{episode}/0.mp4", 100 * episode + np.arange(3 * length))
    return folder


def saved(folder, **recipe):
    (folder / "recipe.json").write_text(json.dumps(recipe))
    return folder / "recipe.json"


def stand_in_peer(folder, frames_late=0):
    for name, source in STAND_INS.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(source)
    return shlex.join(["env", f"PYTHONPATH={folder}", f"FRAMES_LATE={frames_late}", sys.executable])


def test_a_comparison_has_a_row_for_the_fastest_peer_and_for_each_of_our_settings(recording, tmp_path):
    recipe = saved(tmp_path, fields={"camera_0": WINDOW, "action": {"offsets": {"start": 0, "stop": 4}}})
    peer = ["--peer-python", stand_in_peer(tmp_path), "--peer-workers", 2, "--peer-seek", "approximate"]
    ours = ["--cache-share", 0.4, 1, "--shuffle", "2x3"]
    done = script("compare", recording, "--recipe", recipe, *BRIEFLY, *peer, *ours, "--json")

    assert "resize-after, workers 2: 10 samples" in done.stderr
    assert "resize-inside, workers 2: 10 samples" in done.stderr
    theirs, partial, whole = rows = json.loads(done.stdout)["rows"]
    assert theirs["side"].startswith("torchcodec, approximate")
    assert partial["side"] == "epifeed, cache 0.4, blocks 2x3, native"
    assert partial["cache_bytes"] == 6 * 32 * 32 * 3
    assert whole["cache_bytes"] > 15 * 32 * 32 * 3
    for row in rows:
        assert row["ratio"] == row["samples_per_second"] / theirs["samples_per_second"]
        assert row["samples_compared"] == 4
        assert row["peak_pss_bytes"] > 0


def test_a_peer_that_shows_the_wrong_frame_gets_no_ratio(clips, tmp_path):
    peer = ["--peer-python", stand_in_peer(tmp_path, frames_late=1), "--peer-workers", 0]
    done = script("compare", clips, *BRIEFLY, *peer, "--peer-reader", "resize-after", status=1)
    assert "gives other samples" in done.stderr
    assert "video at step" in done.stderr
    assert done.stdout == ""


def test_epifeed_can_be_timed_without_a_peer(buffer):
    table = script("compare", buffer, *BRIEFLY, "--no-peer", "--engine", "wasm", "--threads", 1).stdout.splitlines()
    assert "61 steps" in table[0]
    assert table[2].startswith("epifeed, cache 0, uniform, wasm, threads 1")
    assert len(table) == 3


def test_whole_epochs_start_from_the_disk_cache_that_their_row_names(recording, tmp_path, monkeypatch):
    monkeypatch.setenv("EPIFEED_DISK_CACHE", str(tmp_path / "own"))
    recipe = saved(tmp_path, fields={"camera_0": WINDOW})
    ours = ["--disk-cache", "filled", "empty", "off", "--pages", "dropped", "--scratch", tmp_path]
    done = script("compare", recording, "--recipe", recipe, *BRIEFLY, "--no-peer", *ours, "--json")

    # One more epoch fills the cache for the first row.
    assert done.stderr.count(": 15 samples") == 4
    filled, empty, off = json.loads(done.stdout)["rows"]
    assert filled["side"].endswith("disk cache filled, pages dropped")
    assert filled["frames_decoded"] == 0
    assert min(empty["frames_decoded"], off["frames_decoded"]) >= 15
    assert filled["disk_cache_bytes"] == empty["disk_cache_bytes"] > off["disk_cache_bytes"] == 0
    assert list(tmp_path.iterdir()) == [recipe]


def test_dropped_pages_are_read_from_the_disk_and_loaded_ones_are_not(module, tmp_path):
    page_cache = module("page_cache")
    usage = module("usage")

    def bytes_from_disk():
        before = usage.bytes_from_disk()
        page_cache.load(tmp_path)
        return usage.bytes_from_disk() - before

    if subprocess.check_output(["stat", "--file-system", "--format=%T", tmp_path]).strip() not in (
        b"ext2/ext3",
        b"xfs",
    ):
        pytest.skip("other file systems may have no disk, or a cache of their own")
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner/file").write_bytes(os.urandom(usage.MIB))
    page_cache.flush(tmp_path)
    page_cache.drop(tmp_path)
    assert bytes_from_disk() >= usage.MIB
    assert bytes_from_disk() < usage.MIB


def test_training_runs_differ_only_by_their_seed_and_shuffle(tmp_path):
    shapes = {"state": (5,), "keypoint": (9, 2), "action": (2,)}
    arrays = {name: pattern((100, *shape), salt=salt) for salt, (name, shape) in enumerate(shapes.items())}
    data = write_buffer(tmp_path / "buffer.zarr", [10] * 10, arrays)
    options = ["--shuffle", "uniform", "4x2", "uniform", "--seeds", 2, "--epochs", 2, "--batch-size", 8]
    figures = json.loads(script("learning", data, *options, "--json").stdout)

    assert [figures[key] for key in ["training_samples", "validation_samples", "steps"]] == [90, 10, 22]
    uniform, blocks, again = figures["rows"]
    assert uniform == again
    assert len({loss for row in (uniform, blocks) for loss in row["first_epoch"] + row["last_epoch"]}) == 8


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({FRONT: WINDOW}, f"LeRobot decodes every camera, so add {WRIST}"),
        ({FRONT: WINDOW, WRIST: {}}, "give each the same `resize`"),
        ({"action": {"normalize": "min-max"}}, "not fields.action.normalize"),
        ({"actions": {}}, "no field 'actions'"),
    ],
)
def test_work_that_the_sides_would_not_share_is_refused(fields, message, tmp_path):
    data = write_lerobot(tmp_path / "data", lengths={0: 4}, cameras={FRONT: Camera(), WRIST: Camera()})
    assert message in script("compare", data, "--recipe", saved(tmp_path, fields=fields), status=1).stderr


def test_an_enlarged_recording_repeats_its_episodes(recording, tmp_path):
    script("enlarge", recording, tmp_path / "large", "--times", 3)
    small = read_all(recording)
    large = read_all(tmp_path / "large")
    assert np.bincount(large["episode_index"]).tolist() == LENGTHS * 3
    assert np.array_equal(large["action"], np.tile(small["action"], (3, 1)))
    assert np.array_equal(numbers_shown(large["camera_0"]), large["episode_index"] % 2 * 100 + 3 * large["frame_index"])


@pytest.mark.parametrize(
    ("capacity", "keep_passed", "expected"),
    [(0, False, 3 + 2 + 2 + 1 + 3), (2, False, 3 + 2 + 2 + 1 + 3), (5, False, 3 + 2 + 2), (9, True, 3 + 2)],
)
def test_the_simulated_cache_decodes_from_keyframes_and_drops_the_longest_unused(
    module, capacity, keep_passed, expected
):
    batches = [[("a", frame) for frame in batch] for batch in [[0, 2], [1], [4], [0], [2]]]
    assert module("decodes").lru_decodes(batches, {"a": [0, 0, 0, 3, 3]}, capacity, keep_passed) == expected


def test_with_room_for_all_both_caches_decode_about_each_frame_once(tmp_path):
    data = write_lerobot(tmp_path / "data", lengths={0: 8, 1: 6}, cameras={FRONT: Camera("av1")})
    options = ["--recipe", saved(tmp_path, fields={FRONT: WINDOW}), "--batch-size", 14, "--cache-share", 1]
    counts = json.loads(script("decodes", data, *options, "--epochs", 3, "--json").stdout)
    assert [counts[key] for key in ["samples", "capacity", "no_cache", "lru", "epifeed"]] == [42, 14, 42, 14, 14]


def test_decodes_are_not_simulated_for_b_frames(clips):
    assert "has B-frames" in script("decodes", clips, status=1).stderr


def test_scale_reads_every_video_opens_only_needed_ones_and_resumes_where_it_says(tmp_path):
    sizes = ["--videos", 20, "--episodes", 400, "--episodes-a-video", 1, "--steps", 70_001]
    parts = ["--only", "videos", "episodes", "steps"]
    lines = [json.loads(line) for line in script("scale", tmp_path, *sizes, *parts).stdout.splitlines()]
    videos, [episodes], steps = (list(part) for _, part in itertools.groupby(lines, lambda line: line["part"]))

    assert [(run["videos"], run["cache_mib"]) for run in videos[:4]] == [(2, 64), (2, 0), (20, 64), (20, 0)]
    assert all(0.9 * run["videos"] <= run["videos_read"] <= run["videos"] for run in videos[:4])
    assert episodes["videos"] == 1200
    assert 0 < episodes["videos_of_first_batch"] <= episodes["videos_opened"]
    assert episodes["videos_opened_needlessly"] == 0

    [whole] = epifeed.Loader(tmp_path / "buffer-70001", batch_size=70_001)
    assert [run["position"] for run in steps[:4]] == [0, 70, 35_000, 70_000]
    for run in steps[:4]:
        assert run["first_sample"] == [whole[name][run["position"]] for name in ["episode_index", "frame_index"]]


def test_scale_reads_a_filled_disk_cache_without_decoding(tmp_path):
    done = script("scale", tmp_path, "--only", "frames", "--frames", 5000, "--batches", 10)
    cached, plain, summary = map(json.loads, done.stdout.splitlines())
    assert cached["frames_decoded"] == 0 < plain["frames_decoded"]
    assert 5000 * 4 * 4 * 3 <= cached["disk_cache_bytes"] < 5000 * 1000
    assert summary["cache_adds_bytes_a_frame"] == round((cached["peak_bytes"] - plain["peak_bytes"]) / 5000, 2)
    assert [path.name for path in tmp_path.iterdir()] == ["pictures-5000"]


def test_the_made_up_lerobot_dataset_is_sound(module, tmp_path):
    module("synthetic").write_lerobot(tmp_path, 2, 2)
    done = subprocess.run(["epifeed", "check", tmp_path], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def test_opened_files_are_told_apart_from_their_hard_links(module, tmp_path):
    (tmp_path / "a").touch()
    os.link(tmp_path / "a", tmp_path / "b")
    with module("opened").opened_files([tmp_path]) as opened:
        subprocess.run(["cat", tmp_path / "b"], check=True)
    assert opened == {tmp_path / "b"}


@pytest.mark.parametrize("leak", [None, "memory", "threads", "descriptors"])
def test_a_soak_names_what_leaks(module, buffer, leak):
    soak = module("soak")
    done = threading.Event()
    with contextlib.ExitStack() as kept:

        def start_thread():
            thread = threading.Thread(target=done.wait)
            thread.start()
            kept.callback(thread.join)

        def leaking(batch):
            if leak == "memory":
                kept.enter_context(mmap.mmap(-1, 1 << 20, mmap.MAP_PRIVATE)).write(bytes(1 << 20))
            elif leak == "descriptors":
                kept.enter_context(Path(__file__).open())
            elif leak == "threads":
                start_thread()
            return batch

        loader = epifeed.Loader(buffer, batch_size=8, transform=leaking)
        try:
            taken = list(itertools.islice(soak.readings(loader, every=0), 64))
        finally:
            done.set()
    assert (taken[-1].epoch, taken[-1].samples) == (7, 8 * 61)
    assert soak.grown(taken) == ([leak] if leak else [])


def test_a_soak_prints_its_readings_for_a_mixture(buffer, clips, tmp_path):
    datasets = [{"path": str(buffer), "fields": {"video": {"from": "image"}}}, {"path": str(clips)}]
    recipe = saved(tmp_path, fields={"video": WINDOW}, datasets=datasets)
    lines = script("soak", tmp_path, "--recipe", recipe, "--minutes", 0, "--batch-size", 61).stdout.splitlines()
    assert [int(line.split()[2]) for line in lines[1:41]] == list(range(61, 41 * 61, 61))
    assert lines[-1] == "Nothing grew."
